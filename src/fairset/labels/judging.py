"""From the evidence on a whole data set to its issues and its systematic findings."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fairset.data.opinions import Predictions
from fairset.labels.cases import Cases
from fairset.labels.setup import common_classes
from fairset.labels.subject import Subject
from fairset.labels.systematic.findings import Finding
from fairset.labels.systematic.groupings import Groupings
from fairset.labels.systematic.rates import error_rates
from fairset.labels.systematic.survey import Survey
from fairset.labels.verdict import MIN_FOUND_SHARE, Issues, Judges, found_share, outside


@dataclass(frozen=True)
class Evidence:
    on_labels: Cases
    on_objects: Cases
    predictions: Predictions


@dataclass(frozen=True)
class Verdict:
    judges: Judges
    issues: Issues
    findings: list[Finding]
    error_rates: list[dict[str, Any]]
    found_share: np.ndarray  # For each class, the share of its labels that the detectors find.
    labels_per_image: np.ndarray  # Of the classes that can be judged.
    broken: np.ndarray  # For each image, whether it is in a faulty batch.


def judge(
    subject: Subject, evidence: Evidence, fold: np.ndarray, groupings: Groupings, seed: int, last: Verdict | None = None
) -> Verdict | None:
    """None if no class can be judged. A later round judges the same classes, so that its figures compare."""
    labels, class_count = subject.labels, len(subject.dataset.classes)
    on_labels, on_objects = evidence.on_labels, outside(evidence.on_objects, subject.ignored)
    survey = Survey.of(subject, on_labels, on_objects, outside(evidence.predictions, subject.ignored), groupings)
    if survey.broken.any():
        on_labels, on_objects = (cases[~survey.broken[cases.image]] for cases in (on_labels, on_objects))
    share = found_share(on_labels, class_count)
    classes = last.judges.classes if last else common_classes(labels, class_count) & (share >= MIN_FOUND_SHARE)
    if not classes.any():
        return None
    judges = Judges.fit(on_labels, on_objects, classes, fold, seed)
    issues = subject.still_open(survey.file(judges.issues(on_labels, on_objects, fold), classes))
    per_image = np.bincount(labels.image, classes[labels.label] | survey.broken[labels.image], len(fold))
    rates, outliers = error_rates(issues, per_image, subject.judged, groupings)
    return Verdict(judges, issues, survey.findings + outliers, rates, share, per_image, survey.broken)
