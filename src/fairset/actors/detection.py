"""The workers of a cleaning run: they encode images, train a fold's heads, and predict out of fold."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from PIL import Image

from fairset.data.boxes import Boxes
from fairset.data.columns import pack, to_arrow, unpack
from fairset.data.images import UnreadableImage, decode, read_bytes
from fairset.data.opinions import Detections, Looks
from fairset.labels.model import heads_file
from fairset.labels.planting import Planted
from fairset.models.cache import FeatureCache
from fairset.models.embedder import Embedder
from fairset.models.heads import Heads
from fairset.models.training import Example, train

REPORT_EVERY_STEPS = 10
RETRAINING_PACE = 0.5


class EncodeImages:
    """Reads every image once: fills the feature cache for the training sample, and describes each for grouping."""

    def __init__(self, cache: FeatureCache) -> None:
        self.cache = cache

    @cached_property
    def embedder(self) -> Embedder:
        return Embedder()

    def __call__(self, batch: pa.Table) -> pa.Table:
        digests, errors, images = [], [], []
        for path, sampled in zip(batch["path"].to_pylist(), batch["sampled"].to_pylist(), strict=True):
            try:
                content = read_bytes(path)
                image, digest, error = decode(content, 112 * 112), hashlib.sha256(content).hexdigest(), None
                if sampled:
                    self.cache.features(path, digest, evict=True)
            except UnreadableImage as cause:
                image, digest, error = Image.new("RGB", (1, 1)), None, str(cause)
            images.append(image)
            digests.append(digest)
            errors.append(error)
        texts = {"digest": pa.array(digests, pa.string()), "error": pa.array(errors, pa.string())}
        return pa.table({"row": batch["row"], **texts, "embedding": to_arrow(self.embedder.embed(images))})


@dataclass(frozen=True)
class Training:
    images: pa.Table  # path, digest, labels and ignored.
    classes: int
    steps: int
    seed: int
    start_from: Path | None
    save_to: Path


def train_fold(cache: FeatureCache, job: Training) -> Iterator[int]:
    """Yields the number of steps taken since it last did."""
    labels, ignored = (unpack(Boxes, job.images[name]) for name in ("labels", "ignored"))
    examples = []
    for row, image in enumerate(job.images.select(["path", "digest"]).to_pylist()):
        own = labels[labels.image == row]
        features = cache.features(image["path"], image["digest"], evict=True)
        examples.append(Example(features, own.xyxy, own.label, ignored.xyxy[ignored.image == row]))
    torch.manual_seed(job.seed)
    heads = Heads.load(job.start_from, job.classes) if job.start_from else Heads(job.classes)
    for step in train(heads, examples, job.steps, job.seed, RETRAINING_PACE if job.start_from else 1):
        if step % REPORT_EVERY_STEPS == 0:
            yield REPORT_EVERY_STEPS
    heads.save(job.save_to)
    yield job.steps % REPORT_EVERY_STEPS


class PredictOutOfFold:
    """Adds the opinions of the heads that never trained on an image."""

    def __init__(self, cache: FeatureCache, folder: Path, folds: int, classes: int) -> None:
        self.cache = cache
        self.heads = [Heads.load(heads_file(folder, fold), classes) for fold in range(folds)]

    def __call__(self, batch: pa.Table) -> pa.Table:
        shown = Boxes.concat([unpack(Boxes, batch["labels"]), unpack(Planted, batch["planted"])])
        found, looks = [], []
        for row, image in enumerate(batch.select(["path", "digest", "fold"]).to_pylist()):
            features = self.cache.features(image["path"], image["digest"])
            detections, look = self.heads[image["fold"]].examine(features, shown.xyxy[shown.image == row])
            found.append(replace(detections, image=detections.image + row))
            looks.append(look)
        detections = Detections.concat(found)
        batch = batch.append_column("detections", pack(detections, detections.image, len(batch)))
        return batch.append_column("looks", pack(Looks.concat(looks), np.sort(shown.image), len(batch)))
