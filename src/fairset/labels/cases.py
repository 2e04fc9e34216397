"""Gathers the judge's cases for a batch of images: the labels as given, and each planted error in its own copy."""

from dataclasses import dataclass, replace

import numpy as np

from fairset.data.boxes import Boxes, best_by, iou, same_image_pairs
from fairset.data.opinions import Looks
from fairset.labels.ensemble import Objects
from fairset.labels.evidence import LABELLED_IOU, Findings, label_findings, object_findings
from fairset.labels.kinds import BAD_BOX, MISSING, NO_ERROR, WRONG_CLASS
from fairset.labels.planting import Planted

# A redrawn box is a repair if it overlaps the true one this well.
REPAIRED_IOU = 0.65


@dataclass(frozen=True)
class Cases(Findings):
    planted: np.ndarray  # The kind of error planted, or NO_ERROR for the data as given.
    repaired: np.ndarray  # Whether the fix undoes the planted error.
    true_label: np.ndarray  # The class before the error was planted.

    @classmethod
    def given(cls, findings: Findings) -> "Cases":
        planted, repaired = np.full(len(findings), NO_ERROR), np.zeros(len(findings), bool)
        return cls(**findings.columns(), planted=planted, repaired=repaired, true_label=findings.label)


def gather_cases(
    labels: Boxes, planted: Planted, objects: Objects, looks: Looks | None, sizes: np.ndarray
) -> tuple[Cases, Cases]:
    """Cases on labels and cases on unlabelled objects. `looks` covers the labels, then the planted boxes."""
    on_labels = label_findings(
        labels, np.arange(len(labels)), objects, looks[: len(labels)] if looks is not None else None, sizes
    )
    on_objects = object_findings(labels, np.arange(len(objects)), objects, sizes)

    first_label = np.searchsorted(labels.image, planted.image)
    copy, row = same_image_pairs(planted.image, labels.image)
    untouched = row - first_label[copy] != planted.replaces[copy]
    drawn = np.flatnonzero(planted.kind != MISSING)
    copied_labels = Boxes.concat([
        replace(labels[row], image=copy)[untouched],
        Boxes(drawn, planted.xyxy[drawn], planted.label[drawn]),
    ])  # fmt: skip
    order = np.argsort(copied_labels.image, kind="stable")
    copied_labels, asked = copied_labels[order], np.flatnonzero(order >= untouched.sum())
    copy, row = same_image_pairs(planted.image, objects.image)
    copied_objects, copied_sizes = replace(objects[row], image=copy), sizes[planted.image]

    def cases(findings: Findings) -> Cases:
        errors = planted[findings.image]
        originals = Boxes.concat([labels, errors])  # A spurious label stands in for the original that it lacks.
        own_row = len(labels) + np.arange(len(errors))
        true = originals[np.where(errors.replaces >= 0, first_label[findings.image] + errors.replaces, own_row)]
        class_ok = ~np.isin(errors.kind, (MISSING, WRONG_CLASS)) | (findings.fix_label == true.label)
        box_ok = ~np.isin(errors.kind, (MISSING, BAD_BOX)) | (iou(findings.fix_xyxy, true.xyxy) >= REPAIRED_IOU)
        columns = replace(findings, image=errors.image).columns()
        return Cases(**columns, planted=errors.kind, repaired=class_ok & box_ok, true_label=true.label)

    planted_looks = looks[len(labels) + drawn] if looks is not None else None
    damaged = label_findings(copied_labels, asked, copied_objects, planted_looks, copied_sizes)
    bared = (planted.kind[copy] == MISSING) & (iou(planted.xyxy[copy], copied_objects.xyxy) >= LABELLED_IOU)
    uncovered = best_by(copy, copied_objects.score * bared, np.arange(len(copy)), len(planted))
    lost = object_findings(copied_labels, uncovered[uncovered >= 0], copied_objects, copied_sizes)
    return Cases.concat([Cases.given(on_labels), cases(damaged)]), Cases.concat([Cases.given(on_objects), cases(lost)])
