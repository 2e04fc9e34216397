"""The workers of a cleaning run: they encode images, train a fold's heads, and predict out of fold."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from fairset.actors.duplicates import EmbedImages
from fairset.data.boxes import Boxes
from fairset.data.columns import pack, unpack
from fairset.data.opinions import Detections, Looks
from fairset.duplicates.store import Store
from fairset.labels.model import heads_file
from fairset.labels.planting import Planted
from fairset.models.cache import FeatureCache
from fairset.models.heads import Heads
from fairset.models.training import Example, train

REPORT_EVERY_STEPS = 10
RETRAINING_PACE = 0.5


class EncodeImages(EmbedImages):
    """Embeds every image for duplicate search, and fills the feature cache for those of the training sample."""

    def __init__(self, store: Store, cache: FeatureCache) -> None:
        super().__init__(store, "default")
        self.cache = cache

    def __call__(self, batch: pa.Table) -> pa.Table:
        seen = super().__call__(batch)
        for image, digest in zip(batch.to_pylist(), seen["digest"].to_pylist(), strict=True):
            if image["sampled"] and digest:
                self.cache.features(image["path"], digest, image["position"], evict=True)
        return seen


@dataclass(frozen=True)
class Training:
    images: pa.Table  # path, digest, labels and ignored; and position, for images in Parquet files.
    classes: int
    steps: int
    seed: int
    start_from: Path | None
    save_to: Path


def train_fold(cache: FeatureCache, job: Training) -> Iterator[int]:
    """Yields the number of steps taken since it last did."""
    labels, ignored = (unpack(Boxes, job.images[name]) for name in ("labels", "ignored"))
    examples = []
    for row, image in enumerate(job.images.drop_columns(["labels", "ignored"]).to_pylist()):
        own = labels[labels.image == row]
        features = cache.features(image["path"], image["digest"], image.get("position"), evict=True)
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
        for row, image in enumerate(batch.select(["path", "digest", "position", "fold"]).to_pylist()):
            features = self.cache.features(image["path"], image["digest"], image["position"])
            detections, look = self.heads[image["fold"]].examine(features, shown.xyxy[shown.image == row])
            found.append(replace(detections, image=detections.image + row))
            looks.append(look)
        detections = Detections.concat(found)
        batch = batch.append_column("detections", pack(detections, detections.image, len(batch)))
        return batch.append_column("looks", pack(Looks.concat(looks), np.sort(shown.image), len(batch)))
