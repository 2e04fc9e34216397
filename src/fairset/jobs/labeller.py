"""The cleaning heads as plain detectors: they label synthetic images, and measure what those are worth."""

from dataclasses import replace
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


class Labeller:
    """Images are rows of the gate. `foreign` names a pretrained detector that stands in for the one called `real`."""

    def __init__(
        self, gate: Gate, classes: list[str], cache: FeatureCache, folder: Path, seed: int, foreign: str | None = None
    ) -> None:
        self.gate, self.classes, self.cache, self.folder, self.seed, self.foreign = (
            gate,
            classes,
            cache,
            folder,
            seed,
            foreign,
        )

    def _images(self, rows: np.ndarray) -> pa.Table:
        return pa.table(
            {"row": rows, "path": self.gate.files["path"].take(rows), "digest": self.gate.matcher.digest[rows].tolist()}
        )

    def _file(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"

    def train(self, labels: Labels, sets: dict[str, np.ndarray]) -> None:
        """A detector for each set of rows, unless it is there already."""
        self.folder.mkdir(parents=True, exist_ok=True)
        count, jobs = len(self.gate.files), []
        for name, rows in sets.items():
            if self._file(name).exists():
                continue
            eligible, rng = np.isin(np.arange(count), rows), np.random.default_rng(self.seed)
            images = self._images(
                rows := np.flatnonzero(setup.training_sample(labels, eligible, self.cache.pixels, rng))
            )
            for column, boxes in {"labels": labels[~labels.ignore], "ignored": labels[labels.ignore]}.items():
                images = images.append_column(column, pack(boxes.bare(), boxes.image, count).take(rows))
            jobs.append(
                Training(images, len(self.classes), training_steps(len(rows)), self.seed, None, self._file(name))
            )
        if jobs:
            self.detect(np.unique(np.concatenate([job.images["row"] for job in jobs])), [], "Encoding images")
            with self.gate.reporter.stage(
                f"Training detectors on: {', '.join(sets)}", sum(job.steps for job in jobs)
            ) as advance:
                stages.side_by_side(train_fold, [(self.cache, job) for job in jobs], advance)

    def detect(self, rows: np.ndarray, names: list[str], title: str) -> dict[str, Predictions]:
        if not len(rows):
            return dict.fromkeys(names, Predictions.empty())
        data = stages.shards(self._images(rows), IMAGES_PER_SHARD)
        if self.foreign:
            data = stages.on_actors(data, DetectWithForeign, self.foreign)
        else:
            data = stages.on_actors(
                data, DetectWithHeads, self.cache, {name: self._file(name) for name in names}, len(self.classes)
            )
        with self.gate.reporter.stage(title, len(rows)) as advance:
            columns = stages.collect(data, advance)
        found = {name: unpack(Predictions, columns[name]) for name in names}
        return {name: replace(boxes, image=rows[boxes.image]) for name, boxes in found.items()}
