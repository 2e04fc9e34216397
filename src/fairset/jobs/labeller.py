"""The cleaning heads as plain detectors: they label synthetic images, and measure what those are worth."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from fairset.actors.detection import Training, train_fold
from fairset.actors.labelling import DetectWithForeign, DetectWithHeads
from fairset.data.columns import pack, unpack
from fairset.data.opinions import Predictions
from fairset.data.schema import Labels
from fairset.jobs import stages
from fairset.jobs.gate import Gate
from fairset.labels import setup
from fairset.models.cache import FeatureCache
from fairset.models.training import training_steps

IMAGES_PER_SHARD = 16
REAL = "real"


@dataclass(frozen=True)
class Labeller:
    """Images are rows of the gate. `foreign` names a pretrained detector that stands in for the one called REAL."""

    gate: Gate
    classes: list[str]
    cache: FeatureCache
    folder: Path
    foreign: str | None = None

    def _images(self, rows: np.ndarray) -> pa.Table:
        digests = pa.array(self.gate.gallery.matcher.digest[rows], pa.string())
        return self.gate.files.take(rows).append_column("row", pa.array(rows)).append_column("digest", digests)

    def _file(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"

    def _training(self, name: str, labels: Labels, rows: np.ndarray, seed: int) -> Training:
        count = len(self.gate.files)
        eligible, rng = np.isin(np.arange(count), rows), np.random.default_rng(seed)
        images = self._images(rows := np.flatnonzero(setup.training_sample(labels, eligible, self.cache.pixels, rng)))
        for column, boxes in {"labels": labels[~labels.ignore], "ignored": labels[labels.ignore]}.items():
            images = images.append_column(column, pack(boxes.bare(), boxes.image, count).take(rows))
        return Training(images, len(self.classes), training_steps(len(rows)), seed, None, self._file(name))

    def train(self, labels: Labels, sets: dict[str, np.ndarray], seed: int) -> None:
        """A detector for each set of rows, unless it is there already."""
        jobs = [
            self._training(name, labels, rows, seed) for name, rows in sets.items() if not self._file(name).exists()
        ]
        if jobs:
            self.detect(np.unique(np.concatenate([job.images["row"] for job in jobs])), [], "Encoding images")
            with self.gate.reporter.stage("Training detectors", sum(job.steps for job in jobs)) as advance:
                stages.side_by_side(train_fold, [(self.cache, job) for job in jobs], advance)

    def detect(self, rows: np.ndarray, names: list[str], title: str) -> dict[str, Predictions]:
        if not len(rows):
            return dict.fromkeys(names, Predictions.empty())
        files = {name: self._file(name) for name in names}
        work = (
            (DetectWithForeign, self.foreign, REAL)
            if self.foreign
            else (DetectWithHeads, self.cache, files, self.classes)
        )
        with self.gate.reporter.stage(title, len(rows)) as advance:
            columns = stages.through(self._images(rows), IMAGES_PER_SHARD, advance, *work)
        found, order = {name: unpack(Predictions, columns[name]) for name in names}, columns["row"].to_numpy()
        return {name: replace(boxes, image=order[boxes.image]) for name, boxes in found.items()}
