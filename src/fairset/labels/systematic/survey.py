"""Looks for every kind of systematic error, and files the issues that each one explains under it."""

from dataclasses import dataclass, replace

import numpy as np

from fairset.data.boxes import Boxes, iou, max_by, same_image_pairs
from fairset.data.opinions import Predictions
from fairset.labels.cases import Cases
from fairset.labels.kinds import BAD_BOX, MISSING, NO_ERROR, WRONG_CLASS
from fairset.labels.subject import Subject
from fairset.labels.systematic.batches import find_batches
from fairset.labels.systematic.classes import partial_classes, stray_classes, twin_classes
from fairset.labels.systematic.findings import Finding
from fairset.labels.systematic.groupings import Groupings
from fairset.labels.verdict import Issues

# The judge weighs each label alone, and knows neither. That a label in a faulty batch is wrong:
IN_BATCH_PROBABILITY = 0.95
# And that an object of a class which annotators skipped is real:
SKIPPED_PROBABILITY = 0.7


def _issues(boxes: Boxes, fixed: Boxes, kind: int, probability: float, source: np.ndarray, number: int) -> Issues:
    kinds, chance, finding = (np.full(len(boxes), value) for value in (kind, probability, number))
    return Issues(boxes.image, boxes.xyxy, boxes.label, kinds, chance, chance, source, fixed.xyxy, fixed.label, finding)


def _only_trades(batch: Finding, twins: set[tuple[int, ...]]) -> bool:
    if batch.fixed is None:
        return False
    return set(map(tuple, np.sort([batch.boxes.label, batch.fixed.label], axis=0).T.tolist())) <= twins


@dataclass(frozen=True)
class Survey:
    findings: list[Finding]
    broken: np.ndarray  # For each image, whether it is in a faulty batch. Nothing learns from those.

    @classmethod
    def of(
        cls, subject: Subject, on_labels: Cases, on_objects: Cases, found: Predictions, groupings: Groupings
    ) -> "Survey":
        dataset, classes = subject.dataset, subject.dataset.classes
        batches = find_batches(subject.uncut_labels(), found, dataset.sizes, classes, groupings)
        # Where two names mean one thing, trading them fits some images by chance.
        alike = {twin.classes for twin in twin_classes(on_labels[on_labels.planted == NO_ERROR], classes)}
        batches = [batch for batch in batches if not _only_trades(batch, alike)]
        broken = np.zeros(len(dataset), bool)
        for batch in batches:
            broken[batch.images] = True
        given, bare = (cases[(cases.planted == NO_ERROR) & ~broken[cases.image]] for cases in (on_labels, on_objects))
        twins = list(twin_classes(given, classes))
        paired = {label for twin in twins for label in twin.classes}
        partial = partial_classes(
            given, bare, found[~broken[found.image]], subject.judged & ~broken, classes, groupings
        )
        others = (
            finding for finding in (*stray_classes(given, classes), *partial) if paired.isdisjoint(finding.classes)
        )
        return cls([*batches, *twins, *others], broken)

    def file(self, issues: Issues, judged_classes: np.ndarray) -> Issues:
        """The issues, with those that a finding explains marked as its own, and with those that it adds."""
        owner, kept, added = issues.finding.copy(), np.ones(len(issues), bool), []
        for number, finding in enumerate(self.findings):
            boxes, about = finding.boxes, np.isin(issues.label, finding.classes)
            if finding.source is not None and finding.fixed is not None:
                kind = WRONG_CLASS if finding.kind == "shifted_classes" else BAD_BOX
                added.append(_issues(boxes, finding.fixed, kind, IN_BATCH_PROBABILITY, finding.source, number))
            elif finding.kind == "twin_classes":
                owner[about & (issues.kind == WRONG_CLASS) & np.isin(issues.fix_label, finding.classes)] = number
            elif finding.unlabelled and judged_classes[boxes.label].all():
                i, j = same_image_pairs(issues.image, boxes.image)
                same = max_by(i, iou(issues.xyxy[i], boxes.xyxy[j]), len(issues)) > 0.9
                kept &= ~(same & about & (issues.kind == MISSING))
                added.append(_issues(boxes, boxes, MISSING, SKIPPED_PROBABILITY, np.full(len(boxes), -1), number))
        issues = Issues.concat([replace(issues, finding=owner)[kept], *added])
        return issues[np.argsort(issues.image, kind="stable")]
