"""The detectors that Fairset runs itself: any mix of heads, detectron2 models and pretrained ones."""

import hashlib
from pathlib import Path

import numpy as np
import pyarrow as pa

from fairset.actors.detection import EncodeImages, PredictOutOfFold, Training, steps_for, train_fold
from fairset.data import storage
from fairset.data.boxes import Boxes
from fairset.data.columns import pack
from fairset.data.schema import Dataset
from fairset.duplicates.index import write_index
from fairset.duplicates.store import Store
from fairset.duplicates.verification import FLOORS, NEAR
from fairset.errors import InputError
from fairset.jobs import stages
from fairset.jobs.matching import Matcher
from fairset.jobs.progress import Advance, Reporter
from fairset.jobs.settings.clean import CleanSettings
from fairset.jobs.voters import Lesson, Voters
from fairset.labels import setup
from fairset.labels.earlier import EarlierHeads
from fairset.labels.ensemble import Panel, first_voters
from fairset.labels.model import PROFILES, weights_file
from fairset.models import detectron_config
from fairset.models.cache import FeatureCache
from fairset.models.class_mapping import map_classes
from fairset.models.profiles import DetectorProfile, Detectron2Profile, HeadsProfile, PretrainedProfile, read_detectors

IMAGES_PER_SHARD = 16
RETRAINING_SHARE = 0.5
# Pairs of photos to compare at least, for a model must not meet a copy of what it trained on.
ALLOWANCE = 500


def _mapped(profile: PretrainedProfile, classes: list[str]) -> PretrainedProfile:
    from fairset.models.foreign_detector import class_names  # transformers takes seconds.

    mapping = map_classes(profile.classes, classes, class_names(profile.model), profile.model)
    return profile.model_copy(update={"classes": mapping})


def resolve_detectors(profiles: list[str], classes: list[str], thorough: bool = False) -> list[DetectorProfile]:
    """The detectors with their configs and class mappings. Pretrained ones are extra voters, beside one that learns."""
    if all(isinstance(detector, PretrainedProfile) for detector in read_detectors(profiles)):
        profiles = [*profiles, "heads"]
    detectors: list[DetectorProfile] = []
    for detector in read_detectors(profiles):
        if isinstance(detector, Detectron2Profile):
            detector = detectron_config.resolve(detector)
        elif isinstance(detector, PretrainedProfile) and not (detector := _mapped(detector, classes)).classes:
            raise InputError(f"{detector.model} knows no class of this set by name. Map them in a profile's `classes`.")
        detectors.append(detector)
    if thorough and (extra := _mapped(PretrainedProfile(), classes)).classes and extra not in detectors:
        detectors.insert(0, extra)
    return detectors


def signature(detectors: list[DetectorProfile]) -> str:
    return hashlib.sha256(PROFILES.dump_json(detectors)).hexdigest()[:16]


def weight_files(detectors: list[DetectorProfile]) -> list[Path]:
    """The user's own, which are inputs of the run."""
    return [storage.location(d.weights) for d in detectors if isinstance(d, Detectron2Profile) and d.weights]


class Ensemble(Voters):
    learns = True
    detectors: list[DetectorProfile]

    def __init__(
        self,
        dataset: Dataset,
        labels: Boxes,
        detectors: list[DetectorProfile],
        settings: CleanSettings,
        work: Path,
        reporter: Reporter,
    ) -> None:
        self.dataset, self.labels, self.settings, self.work, self.reporter = dataset, labels, settings, work, reporter
        self.detectors, self.panel, self.problems = detectors, Panel.of(detectors, dataset.classes), []
        self.names = [name for detector in detectors for name in detector.voters]
        self.learners = [n for n, detector in enumerate(detectors) if not isinstance(detector, PretrainedProfile)]
        self.input_pixels = (settings.input_size or setup.input_side(labels, dataset.sizes, len(dataset.classes))) ** 2
        self.cache = FeatureCache(settings.cache_dir, int(settings.cache_gb * 1e9), self.input_pixels)
        self.trained, self.round = np.zeros(len(dataset), bool), 0
        self.earlier: EarlierHeads | None = None

    def survey(self, judged: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, rng = np.flatnonzero(judged), np.random.default_rng(self.settings.seed)
        eligible = setup.learnable(judged, self.dataset.column("doubtful")) & (HeadsProfile() in self.detectors)
        self.sample = setup.training_sample(self.labels, eligible, self.cache.pixels, rng)
        images = self.dataset.table.select(["path", "position"]).take(rows)
        images = images.append_column("row", pa.array(rows)).append_column("sampled", pa.array(self.sample[rows]))
        store = Store(self.work / "thumbnails")
        with self.reporter.stage("Encoding images", len(images)) as advance:
            seen = stages.through(images, IMAGES_PER_SHARD, advance, EncodeImages, store, self.cache)
        self.matcher = matcher = Matcher.of(seen, len(judged), store, self.reporter)
        self.problems = matcher.problems(self.dataset.names)
        if not matcher.usable.any():
            return matcher.usable, np.zeros((0, 2), int)
        pairs = matcher.search(np.zeros(len(judged), int), ALLOWANCE, FLOORS[NEAR])
        return matcher.usable, setup.fold_links(pairs, matcher.usable)

    def _file_for_later_runs(self) -> Path | None:
        """Only heads are kept: whole detectors would crowd the features out of the cache."""
        if [self.detectors[n] for n in self.learners] != [HeadsProfile()] or not self.cache.max_bytes:
            return None
        shaping = self.settings.model_dump(include={"folds", "seed", "policy", "max_drop", "edit_eval_splits"})
        # The lowest digest names the set, and seldom changes when a few images do.
        return self.cache.file_for(f"heads {shaping} {self.dataset.classes} {min(filter(None, self.matcher.digest))}")

    def folds(self, group: np.ndarray, proposed: np.ndarray) -> np.ndarray:
        """An earlier run's folds, if its heads will serve. It is stored, for a resumed run must choose alike."""
        choice, digests = self.work / "earlier-heads.safetensors", self.matcher.digest
        if not choice.exists():
            file = None if self.settings.retrain else self._file_for_later_runs()
            storage.write_whole(choice, EarlierHeads.content(file))
        self.fold, earlier = proposed, EarlierHeads.load(choice)
        if earlier and (fold := earlier.folds_for(digests, self.labels, group, proposed)) is not None:
            self.earlier, self.reused, self.fold, self.trained = earlier, True, fold, earlier.trained_on(digests)
        return self.fold

    def _files(self) -> dict[str, pa.Array]:
        places = {name: self.dataset.table[name] for name in ("path", "position")}
        return places | {"digest": pa.array(self.matcher.digest, pa.string())}

    def _weights(self, detector: int, round: int) -> list[Path]:
        folder = self.work / f"round-{round}"
        return [weights_file(folder, self.detectors, detector, fold) for fold in range(self.settings.folds)]

    def learn(self, lesson: Lesson) -> None:
        self.round = lesson.number
        if self.earlier and self.earlier.restore(self.round, self._weights(self.learners[0], self.round)):
            return
        count, jobs = len(self.dataset), []
        boxes = {"labels": lesson.labels.bare(), "ignored": lesson.ignored.bare()}
        images = pa.table(self._files() | {name: pack(rows, rows.image, count) for name, rows in boxes.items()})
        for number in self.learners:
            profile = self.detectors[number]
            usable = lesson.images & self.sample if isinstance(profile, HeadsProfile) else lesson.images
            setup.require_separate(self.fold, usable & np.isin(np.arange(count), lesson.labels.image))
            self.trained = self.trained | usable
            for fold, file in enumerate(self._weights(number, self.round)):
                if file.exists():
                    continue
                own = images.filter(usable & (self.fold != fold))
                start = self._weights(number, self.round - 1)[fold] if self.round > 1 else None
                steps = max(1, int(steps_for(profile, len(own)) * (RETRAINING_SHARE if start else 1)))
                seed = self.settings.seed + 100 * self.round + fold
                jobs.append(Training(own, len(self.dataset.classes), steps, seed, start, file, profile))
        title = f"Round {self.round}: training {self.settings.folds} folds"
        with self.reporter.stage(title, sum(job.steps for job in jobs)) as advance:
            stages.side_by_side(train_fold, [(self.cache, job) for job in jobs], advance)

    def cases(self, images: pa.Table, advance: Advance) -> pa.Table:
        """One detector after another, so that however many there are, each has the whole cluster."""
        for name, column in self._files().items():
            images = images.append_column(name, column.take(images["row"]))
        bare = images.drop_columns(["labels", "planted"])
        for number, first_voter in enumerate(first_voters(self.detectors)):
            model = self.cache, self.detectors[number], self._weights(number, self.round), self.dataset.classes
            # A pretrained detector says the same in every round, so the first one's shards serve them all.
            keep = self.work / f"round-{self.round if number in self.learners else 1}" / f"opinions-{number}"
            shown = images if isinstance(self.detectors[number], HeadsProfile) else bare
            found = stages.through(
                shown, 2 * IMAGES_PER_SHARD, advance, PredictOutOfFold, *model, first_voter, keep=keep
            )
            for name in found.column_names[shown.num_columns :]:
                images = images.append_column(name, found[name])
        return self.scored(images, lambda count: None)

    def save(self, folder: Path) -> None:
        for file in (file for number in self.learners for file in self._weights(number, self.round)):
            storage.write_whole(folder / file.name, file.read_bytes())
        others = [[k for k in range(self.settings.folds) if k != fold] for fold in range(self.settings.folds)]
        trained_by = [others[fold] if used else [] for fold, used in zip(self.fold, self.trained, strict=True)]
        table = pa.table({
            "image": self.dataset.table["image"],
            "sha256": self._files()["digest"],
            "fold": self.fold,
            "trained_by": pa.array(trained_by, pa.list_(pa.int64())),
        })  # fmt: skip
        storage.write_table(folder / "images.parquet", table.filter(table["sha256"].is_valid()))
        rows = np.flatnonzero(self.trained)
        names, splits = self.dataset.column("image")[rows], np.full(len(rows), None)
        write_index(folder / "index", "default", self.matcher.store, rows, names, splits, self.matcher.embeddings[rows])
        if not self.reused and (kept := self._file_for_later_runs()):
            rounds = [self._weights(self.learners[0], number + 1) for number in range(self.round)]
            EarlierHeads.of(self.matcher.digest, self.labels, self.fold, self.trained, rounds).save(kept)
        self.cache.trim(self.cache.max_bytes)
