"""Where a cleaning run's opinions come from: heads trained for each fold, or the user's own predictions."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import ray.data

from fairset.actors.detection import EncodeImages, PredictOutOfFold, Training, train_fold
from fairset.data import storage
from fairset.data.boxes import Boxes
from fairset.data.columns import pack
from fairset.data.opinions import Detections
from fairset.data.schema import Dataset, Problem
from fairset.duplicates.store import Store
from fairset.duplicates.verification import FLOORS, NEAR
from fairset.jobs import stages
from fairset.jobs.matching import Matcher
from fairset.jobs.progress import Reporter
from fairset.jobs.settings.clean import CleanSettings
from fairset.labels import setup
from fairset.labels.model import heads_file
from fairset.labels.scoring import score_batch
from fairset.models.cache import FeatureCache
from fairset.models.heads import BOX_WEIGHTS, VOTERS
from fairset.models.training import training_steps

IMAGES_PER_SHARD = 16
PREDICTED_IMAGES_PER_SHARD = 256
RETRAINING_SHARE = 0.5
# Pairs of photos to compare at least, for a model must not meet a copy of what it trained on.
ALLOWANCE = 500


@dataclass(frozen=True)
class Lesson:
    """What a round's models may learn from."""

    number: int
    labels: Boxes
    ignored: Boxes
    images: np.ndarray  # For each image, whether it may be trained on.
    fold: np.ndarray


class Voters(ABC):
    """A set of detectors. None of them gives an opinion on an image that it trained on."""

    names: list[str]
    problems: list[Problem]
    learns: bool
    input_pixels: int | None = None

    def survey(self, judged: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of the images can be judged, and the pairs of them that must share a fold."""
        return judged, np.zeros((0, 2), int)

    def learn(self, lesson: Lesson) -> None:  # noqa: B027 (not all do)
        """Trains for a round."""

    @abstractmethod
    def cases(self, images: pa.Table) -> ray.data.Dataset:
        """The pipeline that ends in `score_batch`."""

    def save(self, folder: Path) -> None:  # noqa: B027
        """Stores what `learn` made."""


class GivenPredictions(Voters):
    learns = False

    def __init__(self, dataset: Dataset, files: list[Path], read: list[tuple[Detections, list[Problem]]]) -> None:
        self.dataset, self.names = dataset, [file.name for file in files]
        self.detections = Detections.concat([detections for detections, _ in read])
        self.problems = [problem for _, problems in read for problem in problems]

    def survey(self, judged: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Leaves out a split that a detector was never run on, where every label would look spurious."""
        split, judged = self.dataset.column("split"), judged.copy()
        for voter, file in enumerate(self.names):
            predicted = np.unique(self.detections.image[self.detections.voter == voter])
            for name in sorted(set(split[judged]) - set(split[predicted]), key=str):
                self.problems.append(
                    Problem(file, "no predictions", f"none for the {name} split, so it was not judged", True)
                )
                judged &= split != name
        return super().survey(judged)

    def cases(self, images: pa.Table) -> ray.data.Dataset:
        detections = pack(self.detections, self.detections.image, len(self.dataset)).take(images["row"])
        data = stages.shards(images.append_column("detections", detections), PREDICTED_IMAGES_PER_SHARD)
        return stages.on_tasks(data, score_batch, np.ones(len(self.names)), len(self.dataset.classes))


class FoldHeads(Voters):
    learns = True

    def __init__(
        self, dataset: Dataset, labels: Boxes, settings: CleanSettings, work: Path, reporter: Reporter
    ) -> None:
        self.dataset, self.labels, self.settings, self.work, self.reporter = dataset, labels, settings, work, reporter
        self.names, self.problems = list(VOTERS), []
        self.input_pixels = (settings.input_size or setup.input_side(labels, dataset.sizes, len(dataset.classes))) ** 2
        self.cache = FeatureCache(settings.cache_dir, int(settings.cache_gb * 1e9), self.input_pixels)
        self.folder: Path | None = None

    def survey(self, judged: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, rng = np.flatnonzero(judged), np.random.default_rng(self.settings.seed)
        self.sample = setup.training_sample(
            self.labels, setup.learnable(judged, self.dataset.column("doubtful")), self.cache.pixels, rng
        )
        images = self.dataset.table.select(["path", "position"]).take(rows)
        images = images.append_column("row", pa.array(rows)).append_column("sampled", pa.array(self.sample[rows]))
        store = Store(self.work / "thumbnails")
        with self.reporter.stage("Encoding images", len(images)) as advance:
            data = stages.on_actors(stages.shards(images, IMAGES_PER_SHARD), EncodeImages, store, self.cache)
            matcher = Matcher.of(stages.collect(data, advance), len(judged), store, self.reporter)
        self.digests, self.problems = matcher.digest, matcher.problems(self.dataset.names)
        if not matcher.usable.any():
            return matcher.usable, np.zeros((0, 2), int)
        pairs = matcher.search(np.zeros(len(judged), int), ALLOWANCE, FLOORS[NEAR])
        return matcher.usable, setup.fold_links(pairs, matcher.usable)

    def _files(self) -> dict[str, pa.Array]:
        places = {name: self.dataset.table[name] for name in ("path", "position")}
        return places | {"digest": pa.array(self.digests, pa.string())}

    def learn(self, lesson: Lesson) -> None:
        previous, self.folder = self.folder, self.work / f"round-{lesson.number}"
        usable, folds = lesson.images & self.sample, self.settings.folds
        setup.require_separate(lesson.fold, usable & np.isin(np.arange(len(usable)), lesson.labels.image))
        boxes = {"labels": lesson.labels.bare(), "ignored": lesson.ignored.bare()}
        images = pa.table(self._files() | {name: pack(rows, rows.image, len(usable)) for name, rows in boxes.items()})
        if previous is None:  # Later rounds go on from these heads, with the same images or fewer.
            self.fold, self.trained = lesson.fold, usable
        jobs = []
        for fold in (fold for fold in range(folds) if not heads_file(self.folder, fold).exists()):
            own = images.filter(usable & (lesson.fold != fold))
            steps = int(training_steps(len(own)) * (RETRAINING_SHARE if previous else 1))
            start, seed = previous and heads_file(previous, fold), self.settings.seed + 100 * lesson.number + fold
            jobs.append(Training(own, len(self.dataset.classes), steps, seed, start, heads_file(self.folder, fold)))
        with self.reporter.stage(
            f"Round {lesson.number}: training {folds} folds", sum(job.steps for job in jobs)
        ) as advance:
            stages.side_by_side(train_fold, [(self.cache, job) for job in jobs], advance)

    def cases(self, images: pa.Table) -> ray.data.Dataset:
        for name, column in self._files().items():
            images = images.append_column(name, column.take(images["row"]))
        classes = len(self.dataset.classes)
        data = stages.shards(images, 2 * IMAGES_PER_SHARD)
        data = stages.on_actors(data, PredictOutOfFold, self.cache, self.folder, self.settings.folds, classes)
        return stages.on_tasks(data, score_batch, BOX_WEIGHTS, classes, light=True)

    def save(self, folder: Path) -> None:
        assert self.folder is not None
        for fold in range(self.settings.folds):
            storage.write_whole(heads_file(folder, fold), heads_file(self.folder, fold).read_bytes())
        others = [[k for k in range(self.settings.folds) if k != fold] for fold in range(self.settings.folds)]
        trained_by = [others[fold] if used else [] for fold, used in zip(self.fold, self.trained, strict=True)]
        table = pa.table({
            "image": self.dataset.table["image"],
            "sha256": self._files()["digest"],
            "fold": self.fold,
            "trained_by": pa.array(trained_by, pa.list_(pa.int64())),
        })  # fmt: skip
        storage.write_table(folder / "images.parquet", table.filter(table["sha256"].is_valid()))
        self.cache.trim(self.cache.max_bytes)
