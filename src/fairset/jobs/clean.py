"""`fairset clean`: finds and repairs label errors, round by round."""

import hashlib
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairset.data import export, storage
from fairset.data.boxes import Boxes
from fairset.data.columns import pack, to_arrow, unpack
from fairset.data.opinions import Predictions
from fairset.data.predictions import read_predictions
from fairset.data.schema import Dataset, Problem
from fairset.duplicates.groups import components, links_between_equal, named_groups, split_groups
from fairset.errors import InputError
from fairset.jobs import stages
from fairset.jobs.ensemble import Ensemble, resolve_detectors, signature, weight_files
from fairset.jobs.progress import Reporter
from fairset.jobs.run_folder import RunFolder, fingerprint, finished_run, open_run
from fairset.jobs.session import on_cluster
from fairset.jobs.settings.clean import CleanSettings
from fairset.jobs.voters import GivenPredictions, Lesson, Voters
from fairset.labels import limits, policy, setup, tables
from fairset.labels.cases import Cases
from fairset.labels.comparison import UNDO_PROBABILITY, Delivery, compare
from fairset.labels.judging import Evidence, judge
from fairset.labels.model import CleaningModel
from fairset.labels.planting import plant
from fairset.labels.rounds import Round, Rules, lessons, play_round, reason_to_stop
from fairset.labels.subject import Subject
from fairset.labels.summary import summarise
from fairset.labels.systematic.groupings import Groupings
from fairset.models.profiles import HeadsProfile
from fairset.review.corrections import Rulings, label_table
from fairset.review.labels import LabelFlow, load_corrections
from fairset.review.rework import delivery
from fairset.review.run import Run
from fairset.review.store import Decisions
from fairset.web.clean_report import write_clean_report

B = TypeVar("B", bound=Boxes)
PLANTED_PER_KIND = 2500


def _judgeable(dataset: Dataset, needs_pixels: bool) -> tuple[np.ndarray, list[Problem]]:
    if needs_pixels and len(dataset) and not dataset.table["path"].drop_null():
        raise InputError(f"None of the images in {dataset.source.path} was found. Name their folder with --images.")
    judged = dataset.present if needs_pixels else dataset.column("readable") & dataset.sizes.all(1)
    split, problems = dataset.column("split"), []
    for name in sorted(set(split) - set(split[dataset.labels.image]) - {None}):
        # Test labels are often withheld, and such images are not background.
        problems.append(Problem(name, "unlabelled split", "it has no labels at all, so it was not judged", True))
        judged = judged & (split != name)
    return judged, problems


def _protected(dataset: Dataset, settings: CleanSettings) -> np.ndarray:
    return np.isin(dataset.column("split"), ("val", "test")) & (not settings.edit_eval_splits)


def _rounds(
    subject: Subject, voters: Voters, fold: np.ndarray, settings: CleanSettings, reporter: Reporter
) -> tuple[list[Round], str, Predictions]:
    """The rounds, why they ended, and the detectors' last predictions."""
    dataset, labels, rows = subject.dataset, subject.labels, np.flatnonzero(subject.judged)
    sound = setup.learnable(subject.judged, doubtful := dataset.column("doubtful"))
    setup.require_separate(fold, np.isin(np.arange(len(dataset)), labels.image))
    editable = sound & ~doubtful & ~_protected(dataset, settings)
    editable[subject.rulings.kept] &= settings.policy != "drop"
    # Only the heads look inside each label. To other detectors, an object that they overlooked is a label on nothing.
    deletes_labels = HeadsProfile() in voters.detectors
    rules = Rules(settings.policy, settings.max_drop, subject.judged, editable, deletes_labels)
    common = setup.common_classes(labels, len(dataset.classes))
    rng = np.random.default_rng(settings.seed)
    planted = plant(labels, common[labels.label] & sound[labels.image], dataset.sizes, PLANTED_PER_KIND, rng)
    planted = planted[subject.judged[planted.image]]
    images = pa.table({
        "row": np.arange(len(dataset)),
        "fold": fold,
        "size": to_arrow(dataset.sizes),
        "labels": pack(labels.bare(), labels.image, len(dataset)),
        "planted": pack(planted, planted.image, len(dataset)),
    }).take(rows)  # fmt: skip

    def gathered(kind: type[B], column: pa.ChunkedArray) -> B:
        boxes = unpack(kind, column)
        return replace(boxes, image=rows[boxes.image])

    rounds, groupings = list[Round](), Groupings(dataset, settings.group_by)
    while True:
        last, number = rounds[-1] if rounds else None, len(rounds) + 1
        taught = sound & ~last.dropped & ~last.verdict.broken if last else sound
        voters.learn(Lesson(number, *lessons(subject, last), taught, fold))
        with reporter.stage(f"Round {number}: judging labels", len(images) * max(1, len(voters.detectors))) as advance:
            scored = voters.cases(images, advance)
            cases = gathered(Cases, scored["on_labels"]), gathered(Cases, scored["on_objects"])
            evidence = Evidence(*cases, gathered(Predictions, scored["predictions"]))
            del scored
            verdict = judge(subject, evidence, fold, groupings, settings.seed, last.verdict if last else None)
            if verdict is None:
                remedy = (
                    "Add labelled images." if voters.learns else "Check the predictions' image ids, classes and units."
                )
                raise InputError(f"The detectors find too few of the labelled objects to judge any class. {remedy}")
            rounds.append(play_round(verdict, labels, rules, last))
        if reason := reason_to_stop(rounds, settings.target, settings.rounds if voters.learns else 1):
            return rounds, reason, evidence.predictions


def _write_results(
    run: RunFolder, subject: Subject, voters: Voters, fold: np.ndarray, rounds: list[Round], settings: CleanSettings
) -> None:
    dataset, result = subject.dataset, rounds[-1]
    issues = [tables.issue_table(dataset, subject.labels, subject.label_ids, past) for past in rounds]
    images = tables.image_table(dataset, subject.judged, fold, rounds)
    run.write_table("issues", issues[-1])
    run.write_table("images", images)
    run.write_table("rounds", tables.round_table(issues))
    run.write_table("labels", label_table(dataset))
    run.write_lines("changes.jsonl", tables.change_log(issues[-1], images) + subject.ruled_changes())
    edits = policy.edits(result.issues[result.applied], subject.labels) + subject.rulings.edits
    cleaned = export.edited_copy(dataset, edits, np.flatnonzero(result.dropped).tolist() + subject.rulings.dropped)
    export.write_files(run.path / "cleaned", *cleaned, link=settings.link_images)
    with storage.new_folder(run.path / "model") as folder:
        voters.save(folder)
        CleaningModel(
            folder,
            dataset.classes,
            result.verdict.judges,
            voters.names,
            list(voters.detectors),
            settings.folds,
            voters.input_pixels,
        ).save()


def _last_delivery(path: Path, dataset: Dataset) -> Delivery:
    if (command := finished_run(path).header["command"]) != "clean":
        raise InputError(f"{path} is a {command} run. --compare takes the clean run of the last delivery.")
    last = delivery(LabelFlow(Run(path), Decisions(path)))
    if set(last.images).isdisjoint(dataset.names):
        raise InputError(
            f"{path} has no image of this set. Its names look like {last.images[0]}, and these like {dataset.names[0]}."
        )
    return last


def _compared(run: RunFolder, last: Delivery, findings: list[dict[str, Any]]) -> dict[str, Any]:
    labels, images, issues = (storage.read_table(run.path / f"{n}.parquet") for n in ("labels", "images", "issues"))
    doubts = issues.filter(pc.field("probability") > UNDO_PROBABILITY)
    table, figures = compare(last, Delivery(labels, images["image"].to_pylist(), doubts, findings))
    run.write_table("comparison", table)
    return figures


def _with_limits(summary: dict[str, Any], settings: CleanSettings) -> dict[str, Any]:
    """Limits are not stored, so a finished run can be held against others."""
    return summary | {"limits_passed": limits.passed(settings.fail_on, summary)}


def clean(dataset: Dataset, settings: CleanSettings) -> dict[str, Any]:
    """Runs the job, or resumes it, and returns its summary."""
    started, reporter = time.monotonic(), Reporter(settings.quiet)
    export.refuse_inside(settings.out, dataset.source)
    judged, problems = _judgeable(dataset, needs_pixels=not settings.predictions)
    corrections = load_corrections(finished_run(settings.decisions).path) if settings.decisions else None
    rulings = Rulings() if corrections is None else Rulings.on(dataset, corrections)
    problems += [Problem(row["image"], "decision not applied", row["cause"], True) for row in rulings.not_applied]
    judged = judged & ~np.isin(np.arange(len(dataset)), rulings.dropped)
    subject = Subject.of(dataset, judged, rulings)
    setup.require_enough(subject.labels, len(dataset.classes))
    last = _last_delivery(settings.compare, dataset) if settings.compare else None
    named = links_between_equal(named_groups(dataset.names, settings.group_by))
    given = [read_predictions(dataset, file, voter) for voter, file in enumerate(settings.predictions)]
    detectors = [] if given else resolve_detectors(settings.profile, dataset.classes, settings.thorough)
    inputs = fingerprint([dataset], [*settings.predictions, *weight_files(detectors)]) + signature(detectors)
    if corrections is not None:  # People may decide more while the folder stays the same.
        inputs += hashlib.sha256(str(corrections.to_pylist()).encode()).hexdigest()[:16]
    with open_run("clean", settings, inputs) as run:
        if run.summary:
            return _with_limits(run.summary, settings)
        with on_cluster(settings, reporter):
            voters = (
                GivenPredictions(dataset, settings.predictions, given, run.work)
                if given
                else Ensemble(dataset, subject.labels, detectors, settings, run.work, reporter)
            )
            judged, alike = voters.survey(judged)
            subject = Subject.of(dataset, judged, rulings)
            setup.require_enough(subject.labels, len(dataset.classes))
            group, labels = components(len(dataset), named, alike), subject.labels
            shares, rng = np.full(settings.folds, 1 / settings.folds), np.random.default_rng(settings.seed)
            fold = voters.folds(group, split_groups(group, labels.image, labels.label, shares, rng))
            rounds, reason, predictions = _rounds(subject, voters, fold, settings, reporter)
            _write_results(run, subject, voters, fold, rounds, settings)
            if corrections is not None:
                run.write_table("corrections", corrections)
            run.write_table("predictions", tables.prediction_table(dataset, predictions))
            flagged = rounds[-1].issues[policy.flagged(rounds[-1].issues)]
            summary: dict[str, Any] = run.header | {
                "input_format": dataset.format,
                "target_reached": rounds[-1].achievement >= settings.target,
                "stopped_because": reason,
                **summarise(dataset, labels, judged, rounds),
                "flagged_in_protected_splits": int(_protected(dataset, settings)[flagged.image].sum()),
                "changes_by_review": len(rulings.edits) + len(rulings.dropped),
                "voters": voters.names,
                "reused_earlier_heads": voters.reused,
                "input_size": voters.input_pixels and round(voters.input_pixels**0.5),
                "groups": len(np.unique(group[judged])),
                "problems": [asdict(problem) for problem in dataset.problems + problems + voters.problems],
                "seconds": reporter.seconds | {"total": round(time.monotonic() - started, 1)},
            }
            summary["comparison"] = _compared(run, last, summary["findings"]) if last else None
            stages.in_worker(write_clean_report, run.path, summary)
        run.finish(summary)
        return _with_limits(summary, settings)
