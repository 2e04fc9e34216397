"""Compares a redelivery with the last run. The labels decide who changed what, so the models' noise blames no one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairset.data.boxes import Boxes, iou, max_by, same_image_pairs
from fairset.labels.kinds import BAD_BOX, MISSING, SPURIOUS, WRONG_CLASS
from fairset.labels.policy import FLAG_PROBABILITY
from fairset.labels.stored import Numbering, StoredIssues, copies

OLD_STATUSES = ("fixed", "not_fixed", "not_delivered")
NEW_STATUSES = ("newly_broken", "newly_noticed", "in_new_image")
SAME_PLACE_IOU = 0.5
# A person's box for an object overlaps ours at least so well.
SAME_OBJECT_IOU = 0.35
# A box that was only nudged is not redrawn.
MIN_IOU_GAIN = 0.1
# A label that changed unasked is far likelier to be wrong than most, so a doubt counts if the old one would end it.
UNDO_PROBABILITY = 0.2


@dataclass(frozen=True)
class Delivery:
    """A run's tables: the labels as given, the names of the judged images, and the issues that need work."""

    labels: pa.Table
    images: list[str]
    issues: pa.Table
    findings: list[dict[str, Any]]


def _at_one_place(old: StoredIssues, new: StoredIssues) -> tuple[np.ndarray, np.ndarray]:
    i, j = same_image_pairs(old.image, new.image)
    overlap = np.maximum(iou(old.xyxy[i], new.xyxy[j]), iou(old.fix_xyxy[i], new.fix_xyxy[j]))
    # Once a second label on an object is gone, an issue of the other one is another matter.
    same = (overlap >= SAME_PLACE_IOU) & ((old.kind[i] != SPURIOUS) | (new.kind[j] == SPURIOUS))
    return i[same], j[same]


def _attended_to(issues: StoredIssues, before: Boxes, now: Boxes) -> np.ndarray:
    """Whether the labels changed as each issue asked."""
    fresh = now[copies(now, before) == 0]
    i, j = same_image_pairs(issues.image, fresh.image)
    overlap, kind = iou(issues.fix_xyxy[i], fresh.xyxy[j]), issues.kind[i]
    needed = np.where(kind == BAD_BOX, np.minimum(iou(issues.fix_xyxy, issues.xyxy)[i] + MIN_IOU_GAIN, 0.9), 0)
    answers = overlap >= np.maximum(needed, SAME_OBJECT_IOU)
    answers &= (kind != WRONG_CLASS) | (fresh.label[j] != issues.label[i])
    gone = (issues.kind == MISSING) | (copies(issues, now) < copies(issues, before))
    return gone & ((issues.kind == SPURIOUS) | max_by(i, answers, len(issues)))


def _caused(issues: StoredIssues, before: Boxes, now: Boxes) -> np.ndarray:
    """Whether each issue is on a label that is new or changed, or where one was taken away."""
    removed = before[copies(before, now) == 0]
    i, j = same_image_pairs(issues.image, removed.image)
    bared = max_by(i, iou(issues.xyxy[i], removed.xyxy[j]), len(issues)) >= SAME_OBJECT_IOU
    return np.where(issues.kind == MISSING, bared, copies(issues, now) > copies(issues, before))


def _classes(labels: pa.Table) -> list[str]:
    return pc.unique(labels["labels"].combine_chunks().flatten().field("label")).to_pylist()


def compare(last: Delivery, new: Delivery) -> tuple[pa.Table, dict[str, Any]]:
    """Every issue of the last run and each new one, with its `status`; and the counts.

    `new` lists its issues down to UNDO_PROBABILITY.
    """
    named = [name for table in (last.issues, new.issues) for name in pc.unique(table["label"]).to_pylist()]
    classes = [*_classes(last.labels), *_classes(new.labels), *named]
    numbering = Numbering(list(dict.fromkeys([*last.images, *new.images])), list(dict.fromkeys(classes)))
    before, now = (numbering.labels(delivery.labels) for delivery in (last, new))
    before, now = before[~before.ignore], now[~now.ignore]
    old, found = numbering.issues(last.issues), numbering.issues(new.issues)
    delivered = np.array(list(map(set(new.images).__contains__, numbering.names)))

    i, j = _at_one_place(old, found)
    likely = new.issues["probability"].to_numpy()[found.row] > FLAG_PROBABILITY
    fixed = _attended_to(old, before, now) & (np.bincount(i[likely[j]], minlength=len(old)) == 0)
    old_status = np.select([~delivered[old.image], fixed], ["not_delivered", "fixed"], "not_fixed")
    undoes = _attended_to(found, now, before) & (found.kind != SPURIOUS)
    found = found[(likely | undoes) & (np.bincount(j, minlength=len(found)) == 0)]
    is_new, caused = found.image >= len(last.images), _caused(found, before, now)
    new_status = np.select([is_new, caused], ["in_new_image", "newly_broken"], "newly_noticed")

    parts = ((last, old, old_status), (new, found, new_status))
    tables = [
        delivery.issues.take(issues.row).add_column(0, "status", pa.array(status, pa.string()))
        for delivery, issues, status in parts
    ]
    counts = {
        name: int((old_status == name).sum() + (new_status == name).sum()) for name in OLD_STATUSES + NEW_STATUSES
    }
    return pa.concat_tables(tables), counts | {"findings": _findings(last.findings, new.findings)}


def _findings(last: list[dict[str, Any]], new: list[dict[str, Any]]) -> dict[str, list[str]]:
    before, now = ({finding["id"]: finding["message"] for finding in findings} for findings in (last, new))
    return {
        "gone": [message for id, message in before.items() if id not in now],
        "still_there": [message for id, message in now.items() if id in before],
        "new": [message for id, message in now.items() if id not in before],
    }
