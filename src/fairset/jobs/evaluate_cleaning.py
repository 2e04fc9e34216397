"""`fairset evaluate` for a clean run: trains a new detector on each round's data, and tests them all alike."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairset.actors.detection import EncodeImages, PredictOutOfFold, Training, steps_for, train_fold
from fairset.data import storage
from fairset.data.columns import pack, unpack
from fairset.data.formats import read_dataset
from fairset.data.opinions import Detections, Predictions
from fairset.data.schema import Labels
from fairset.duplicates.store import Store
from fairset.errors import InputError
from fairset.jobs import stages
from fairset.jobs.ensemble import IMAGES_PER_SHARD, resolve_detectors, signature
from fairset.jobs.locks import locked
from fairset.jobs.progress import Advance, Reporter
from fairset.jobs.run_folder import RUN_FORMAT, RunFolder, finished_run
from fairset.jobs.session import on_cluster
from fairset.jobs.settings.clean import CleanSettings
from fairset.jobs.settings.evaluate import EvaluateSettings
from fairset.jobs.settings.job import ClusterSettings
from fairset.labels import setup
from fairset.labels.detection_scores import detection_scores
from fairset.labels.ensemble import Panel
from fairset.labels.stored import Numbering, copies, repaired
from fairset.models.cache import FeatureCache
from fairset.models.profiles import DetectorProfile, HeadsProfile
from fairset.review.corrections import label_table

MAX_TEST_IMAGES = 5000
BOXES = 1000
# The cleaning models' seeds lie far from these.
FIRST_SEED = 1 << 20


@dataclass(frozen=True)
class Version:
    """One state of the training data."""

    name: str
    labels: Labels
    kept: np.ndarray


def _rounds(run: RunFolder, numbering: Numbering, given: Labels) -> list[Version]:
    issues, images = (storage.read_table(run.path / f"{name}.parquet") for name in ("rounds", "images"))
    word, versions = {"fix": "repaired", "drop": "dropped"}[run.header["settings"]["policy"]], []
    for number in range(1, len((run.summary or {})["rounds"]) + 1):
        repairs = numbering.issues(issues.filter((pc.field("round") == number) & pc.field("applied")))
        dropped = set(images.filter(pc.field("dropped_in_round") <= number)["image"].to_pylist())
        kept = np.array([name not in dropped for name in numbering.names])
        versions.append(Version(f"{word}, round {number}", repaired(given, repairs), kept))
    return versions


def _versions(
    run: RunFolder, numbering: Numbering, cleaning: CleanSettings, settings: EvaluateSettings
) -> list[Version]:
    """The labels as given come first, and the trusted ones last."""
    table, everything = storage.read_table(run.path / "labels.parquet"), np.ones(len(numbering.names), bool)
    given = numbering.labels(table)
    versions = [Version("as given", given, everything), *_rounds(run, numbering, given)]
    for other in (finished_run(path) for path in settings.beside):
        if other.header["command"] != "clean" or not storage.read_table(other.path / "labels.parquet").equals(table):
            raise InputError(f"{other.path} is no clean run on the same labels as {run.path}.")
        versions += [replace(own, name=f"{other.path.name}: {own.name}") for own in _rounds(other, numbering, given)]
    if settings.trusted:
        trusted = read_dataset(cleaning.source_at(settings.trusted, cleaning.images))
        if absent := set(numbering.names) - set(trusted.names):
            raise InputError(f"{settings.trusted} lacks {len(absent):,} of the run's images, such as {min(absent)}.")
        if not len(labels := numbering.labels(label_table(trusted))):
            raise InputError(f"{settings.trusted} has no label of the run's classes: {', '.join(numbering.classes)}.")
        versions.append(Version("trusted", labels, everything))
    return versions


def _held_out(images: pa.Table) -> tuple[str, np.ndarray, np.ndarray]:
    """What is tested on, in words and as images; and the images to train on."""
    split, fold = images["split"].to_numpy(), images["fold"].to_numpy()
    train = ~np.isin(split, ("val", "test"))
    for name in ("val", "test") if train.any() else ():
        if (split == name).any():
            return f"the {name} split", split == name, train
    return "one fold, held out", fold == 0, fold != 0


@dataclass(frozen=True)
class Bench:
    """What all versions share: the detector, its schedule and the images."""

    profile: DetectorProfile
    classes: list[str]
    cache: FeatureCache
    files: pa.Table
    train: np.ndarray
    work: Path

    def trainings(self, version: Version, seeds: int) -> list[Training]:
        """Files are named by all that shapes them, so equal versions train once and a new attempt resumes."""
        images, labels = self.files, version.labels
        for column, boxes in {"labels": labels[~labels.ignore], "ignored": labels[labels.ignore]}.items():
            images = images.append_column(column, pack(boxes.bare(), boxes.image, len(images)))
        images, steps = images.filter(self.train & version.kept), steps_for(self.profile, int(self.train.sum()))
        key = hashlib.sha256(f"{images.to_pydict()} {signature([self.profile])}".encode()).hexdigest()[:24]
        files = [self.work / f"{key}-{seed}.safetensors" for seed in range(seeds)]
        return [
            Training(images, len(self.classes), steps, FIRST_SEED + seed, None, file, self.profile)
            for seed, file in enumerate(files)
        ]

    def predictions(self, jobs: list[Training], test: np.ndarray, advance: Advance) -> list[Predictions]:
        seed = np.tile(np.arange(len(jobs)), len(test))
        shown = self.files.take(np.repeat(test, len(jobs)))
        shown = shown.append_column("row", pa.array(np.arange(len(seed)))).append_column("fold", pa.array(seed))
        model = self.cache, self.profile, [job.save_to for job in jobs], self.classes, 0
        found = stages.through(shown, 2 * IMAGES_PER_SHARD, advance, PredictOutOfFold, *model)["detections0"]
        boxes: Predictions = (detections := unpack(Detections, found))
        if len(self.profile.voters) > 1:
            boxes = Panel.of([self.profile], self.classes).merge(detections).predictions()
        return [replace(boxes, image=test[boxes.image // len(jobs)])[seed[boxes.image] == n] for n in range(len(jobs))]


def _spread(values: list[float]) -> dict[str, Any]:
    deviation = round(float(np.std(values, ddof=1)), 4) if len(values) > 1 else None
    return {"mean": round(float(np.mean(values)), 4), "deviation": deviation, "seeds": np.round(values, 4).tolist()}


def _row(version: Version, given: Labels, train: np.ndarray, scores: list[dict[str, float]]) -> dict[str, Any]:
    changed = ~version.kept
    for ours, theirs in ((version.labels, given), (given, version.labels)):
        changed[ours.image[copies(ours, theirs) < copies(ours, ours)]] = True
    return {
        "data": version.name,
        "images_left": int((train & version.kept).sum()),
        "cleaning_ratio": round(float(changed[train].mean()), 4),
        **{name: _spread([own[name] for own in scores]) for name in scores[0]},
    }


def _detector(name: str, classes: list[str]) -> DetectorProfile:
    if len(detectors := resolve_detectors([name], classes)) != 1:
        raise InputError(f"{name} is not one detector that learns. Choose heads, faster-rcnn, retinanet or fcos.")
    return detectors[0]


def evaluate_cleaning(run: RunFolder, settings: EvaluateSettings) -> dict[str, Any]:
    reporter, summary, rng = Reporter(settings.quiet), run.summary or {}, np.random.default_rng(0)
    placement = settings.model_dump(include=set(ClusterSettings.model_fields))
    cleaning = CleanSettings(**run.header["settings"] | placement | {"out": run.path})
    images = storage.read_table(run.path / "images.parquet").sort_by("image")
    if not len(images := images.filter(images["path"].is_valid())):
        raise InputError(f"{run.path} was made without its images, and a detector needs them. Clean with --images.")
    numbering = Numbering(
        images["image"].to_pylist(), [row["name"] for row in summary["classes"] if not row["left_alone"]]
    )
    profile, versions = _detector(settings.profile, numbering.classes), _versions(run, numbering, cleaning, settings)
    given, truth = versions[0].labels, versions[-1 if settings.trusted else 0].labels
    tested_on, test, train = _held_out(images)
    test &= np.isin(np.arange(len(test)), rng.permutation(np.flatnonzero(test))[:MAX_TEST_IMAGES])
    sizes = np.stack([images["width"], images["height"]], 1)
    pixels = (summary["input_size"] or setup.input_side(given, sizes, len(numbering.classes))) ** 2
    cache, on_features = (
        FeatureCache(settings.cache_dir, int(settings.cache_gb * 1e9), pixels),
        profile == HeadsProfile(),
    )
    sample = setup.training_sample(given, train, pixels, rng) if on_features else train
    work, files = run.path / "evaluating", images.select(["path", "position"])

    with locked(run.path), on_cluster(cleaning, reporter):
        rows = np.flatnonzero(sample | test)
        wanted = files.take(rows).append_column("row", pa.array(rows))
        wanted = wanted.append_column("sampled", pa.repeat(on_features, len(rows)))
        with reporter.stage("Encoding images", len(rows)) as advance:
            seen = stages.through(wanted, IMAGES_PER_SHARD, advance, EncodeImages, Store(work / "thumbnails"), cache)
        if len(lost := seen.filter(seen["error"].is_valid())):
            name, cause = numbering.names[lost["row"][0].as_py()], lost["error"][0]
            raise InputError(f"{len(lost):,} of the run's images can't be read now, such as {name}: {cause}.")
        digests = np.full(len(files), None, object)
        digests[rows] = seen["digest"].to_numpy()
        files = files.append_column("digest", pa.array(digests, pa.string()))
        bench = Bench(profile, numbering.classes, cache, files, sample, work)
        jobs = [bench.trainings(version, settings.seeds) for version in versions]
        due = {job.save_to: job for own in jobs for job in own if not job.save_to.exists()}.values()
        with reporter.stage(f"Training {len(due)} detectors", sum(job.steps for job in due)) as advance:
            stages.side_by_side(train_fold, [(cache, job) for job in due], advance)
        tested, truth = np.flatnonzero(test), truth[test[truth.image]]
        with reporter.stage("Testing", len(tested) * len(versions) * settings.seeds) as advance:
            scores = [
                [detection_scores(found, truth, tested, BOXES) for found in bench.predictions(own, tested, advance)]
                for own in jobs
            ]
        evaluation = {
            "format": RUN_FORMAT,
            "detector": profile.voters[0] if len(profile.voters) == 1 else profile.kind,
            "tested_on": tested_on,
            "test_labels": "trusted" if settings.trusted else "as given",
            "test_images": len(tested),
            "images_sampled": int(sample.sum()),
            "rows": [_row(version, given, train, own) for version, own in zip(versions, scores, strict=True)],
        }
        run.write_json("evaluation.json", evaluation)
        storage.remove(work)
    return evaluation
