"""The workers of a cleaning run: they encode images, train a fold's detector, and predict out of fold."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from fairset.actors.duplicates import EmbedImages
from fairset.data.boxes import Boxes, extent
from fairset.data.collections import image_bytes
from fairset.data.columns import pack, unpack
from fairset.data.opinions import Detections, Looks, Predictions
from fairset.duplicates.store import Store
from fairset.models.cache import IMAGES_AT_ONCE, FeatureCache
from fairset.models.detectors import Detector, Opinion, Photo, load_detector
from fairset.models.heads import Heads
from fairset.models.profiles import DetectorProfile, Detectron2Profile, HeadsProfile
from fairset.models.training import Example, train, training_steps

REPORT_EVERY_STEPS = 10
RETRAINING_PACE = 0.5
HEADS = HeadsProfile()


class EncodeImages(EmbedImages):
    """Embeds every image for duplicate search, and fills the feature cache for those of the training sample."""

    def __init__(self, store: Store, cache: FeatureCache) -> None:
        super().__init__(store, "default")
        self.cache = cache

    def __call__(self, batch: pa.Table) -> pa.Table:
        seen = super().__call__(batch)
        wanted = batch.append_column("digest", seen["digest"]).filter(pc.field("sampled") & (pc.field("digest") != ""))
        for part in wanted.to_batches(IMAGES_AT_ONCE):
            self.cache.features_of(part.to_pylist(), evict=True)
        return seen


@dataclass(frozen=True)
class Training:
    images: pa.Table  # path, digest, labels and ignored; and position, for images in Parquet files.
    classes: int
    steps: int
    seed: int
    start_from: Path | None
    save_to: Path
    profile: DetectorProfile = HEADS

    @property
    def pace(self) -> float:
        return RETRAINING_PACE if self.start_from else 1

    def rows(self) -> Iterator[tuple[dict[str, Any], Boxes, np.ndarray]]:
        """Each image, with its labels and the regions to ignore."""
        labels, ignored = (_by_image(unpack(Boxes, self.images[n]), len(self.images)) for n in ("labels", "ignored"))
        images = self.images.drop_columns(["labels", "ignored"]).to_pylist()
        return zip(images, labels, (boxes.xyxy for boxes in ignored), strict=True)


def _by_image(boxes: Boxes, images: int) -> list[Boxes]:
    starts = np.searchsorted(boxes.image, np.arange(images + 1))
    return [boxes[starts[row] : starts[row + 1]] for row in range(images)]


def steps_for(profile: DetectorProfile, images: int) -> int:
    if isinstance(profile, Detectron2Profile):
        return min(profile.max_steps, math.ceil(profile.epochs * images / profile.batch))
    return training_steps(images)


def _train_heads(cache: FeatureCache, job: Training) -> Iterator[int]:
    examples = []
    for image, labels, ignored in job.rows():
        features = cache.features(image["path"], image["digest"], image.get("position"), evict=True)
        examples.append(Example(features, labels.xyxy, labels.label, ignored))
    torch.manual_seed(job.seed)
    heads = Heads.load(job.start_from, job.classes) if job.start_from else Heads(job.classes)
    yield from train(heads, examples, job.steps, job.seed, job.pace)
    heads.save(job.save_to)


def _train_detectron2(profile: Detectron2Profile, pixels: int, job: Training) -> Iterator[int]:
    from fairset.models import detectron

    examples = []
    for image, labels, ignored in job.rows():
        if len(labels := labels[extent(labels.xyxy).min(1) >= 1]):
            content = functools.partial(image_bytes, image["path"], image.get("position"))
            examples.append(detectron.Example(content, labels.xyxy, labels.label, ignored))
    torch.manual_seed(job.seed)
    if job.start_from:
        detector = detectron.Detectron2Detector.load(profile, job.start_from, job.classes, pixels)
    else:
        detector = detectron.Detectron2Detector(profile, job.classes, pixels)
        detector.load_first_weights()
    yield from detector.train(examples, job.steps, job.seed, job.pace)
    detector.save(job.save_to)


def train_fold(cache: FeatureCache, job: Training) -> Iterator[int]:
    """Yields the number of steps taken since it last did."""
    if isinstance(job.profile, Detectron2Profile):
        steps = _train_detectron2(job.profile, cache.pixels, job)
    else:
        steps = _train_heads(cache, job)
    for step in steps:
        if step % REPORT_EVERY_STEPS == 0:
            yield REPORT_EVERY_STEPS
    yield job.steps % REPORT_EVERY_STEPS


class PredictOutOfFold:
    """Adds a column of one detector's opinions. An image's `fold` picks the weights, which never trained on it."""

    def __init__(
        self, cache: FeatureCache, profile: DetectorProfile, weights: list[Path], classes: list[str], first_voter: int
    ) -> None:
        self.cache, self.profile, self.weights, self.classes = cache, profile, weights, classes
        self.first_voter, self.loaded = first_voter, dict[int, Detector]()

    def _detector(self, fold: int) -> Detector:
        if fold not in self.loaded:
            self.loaded[fold] = load_detector(self.profile, self.weights[fold], self.classes, self.cache.pixels)
        return self.loaded[fold]

    def _opinions(self, batch: pa.Table, shown: Boxes, rows: range) -> dict[int, Opinion]:
        images = batch.select(["path", "digest", "position"]).slice(rows.start, len(rows)).to_pylist()
        features = functools.cache(functools.partial(self.cache.features_of, images))

        def photo(row: int) -> Photo:
            content = functools.partial(image_bytes, *(images[row - rows.start][n] for n in ("path", "position")))
            return Photo(content, lambda: features()[row - rows.start], shown.xyxy[shown.image == row])

        opinions, folds = dict[int, Opinion](), batch["fold"].to_numpy()
        for fold in np.unique(folds[rows]).tolist():
            own = [row for row in rows if folds[row] == fold]
            opinions.update(zip(own, self._detector(fold).examine(list(map(photo, own))), strict=True))
        return opinions

    def __call__(self, batch: pa.Table) -> pa.Table:
        columns = [name for name in ("labels", "planted") if name in batch.column_names]
        shown = Boxes.concat([Predictions.empty(), *(unpack(Boxes, batch[name]) for name in columns)])
        opinions: dict[int, Opinion] = {}
        for start in range(0, len(batch), IMAGES_AT_ONCE):
            opinions |= self._opinions(batch, shown, range(len(batch))[start : start + IMAGES_AT_ONCE])
        ordered = [opinions[row] for row in range(len(batch))]
        found = Detections.concat([replace(own, image=own.image + row) for row, (own, _) in enumerate(ordered)])
        found = replace(found, voter=found.voter + self.first_voter)
        batch = batch.append_column(f"detections{self.first_voter}", pack(found, found.image, len(batch)))
        if columns and (looks := [look for _, look in ordered if look is not None]):
            batch = batch.append_column("looks", pack(Looks.concat(looks), np.sort(shown.image), len(batch)))
        return batch
