"""People's rulings on labels, as a table that holds for the run's input, its cleaned copy and its export alike."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa

from fairset.data.boxes import iou, max_by, same_image_pairs
from fairset.data.schema import EDGES, Dataset, Edit

# Formats round their edges, VOC to whole pixels.
SAME_EDGE_PIXELS, UNMOVED_PIXELS = 1.01, 0.05
SAME_OBJECT_IOU = 0.5
DROP_FRAME, KEEP_FRAME, RULE = "drop frame", "keep frame", "rule"
Label = dict[str, Any]  # A class name in `label`, and four edges in `box`.


def _label_fields(prefix: str) -> list[tuple[str, pa.DataType]]:
    return [(f"{prefix}label", pa.string()), *((prefix + edge, pa.float64()) for edge in EDGES)]


CORRECTIONS = pa.schema([
    ("image", pa.string()),
    ("action", pa.string()),
    ("id", pa.string()),  # The issue's.
    ("annotation_id", pa.string()),
    *_label_fields(""),  # As given. Null for a missing label.
    ("copies", pa.int64()),  # How many labels just like it the image had, itself included.
    *_label_fields("fix_"),  # As the run suggested. Null for a deletion.
    ("fix_copies", pa.int64()),  # How many labels just like the suggestion the image had already.
    *_label_fields("new_"),  # As people ruled. Null if no label belongs there.
])  # fmt: skip


def label_in(row: dict[str, Any], prefix: str = "") -> Label | None:
    name = row[f"{prefix}label"]
    return None if name is None else {"label": name, "box": [row[prefix + edge] for edge in EDGES]}


def as_columns(label: Label | None, prefix: str = "") -> dict[str, Any]:
    values = [label["label"], *label["box"]] if label else [None] * 5
    return {prefix + name: value for name, value in zip(("label", *EDGES), values, strict=True)}


def same_box(a: Label, b: Label, pixels: float = SAME_EDGE_PIXELS) -> bool:
    return all(abs(ours - theirs) <= pixels for ours, theirs in zip(a["box"], b["box"], strict=True))


def alike(labels: list[Label], wanted: Label | None) -> list[Label]:
    named = [label for label in labels if wanted and label["label"] == wanted["label"] and not label["ignore"]]
    return [label for label in named if wanted and same_box(label, wanted)]


def label_table(dataset: Dataset) -> pa.Table:
    """The labels as given, a row for each image, so that a run can be reviewed without its input."""
    labels = dataset.visible_labels()
    columns = {
        "id": dataset.label_ids,
        "label": pa.array(dataset.classes, pa.string()).take(labels.label),
        "box": pa.FixedSizeListArray.from_arrays(labels.xyxy.astype(float).round(3).ravel(), 4),
        "ignore": labels.ignore,
        "outlined": labels.outlined,
    }
    starts = np.searchsorted(labels.image, np.arange(len(dataset) + 1)).astype(np.int32)
    nested = pa.ListArray.from_arrays(starts, pa.StructArray.from_arrays(list(columns.values()), list(columns)))
    table = dataset.table.select(["image", "place", "doubtful"]).append_column("labels", nested)
    return table.replace_schema_metadata({"classes": json.dumps(dataset.classes)})


def _subject(labels: list[Label], taken: list[int], row: dict[str, Any]) -> Label | None:
    """The label that a ruling is about: as it was given, as it was ruled to be, or as the run repaired it."""
    given = alike(labels, label_in(row))
    if len(given) < row["copies"]:  # One of two twins has gone already, and the other must stay.
        given = []
    given.sort(key=lambda label: label["id"] != row["annotation_id"])
    repaired = alike(labels, label_in(row, "fix_"))[row["fix_copies"] :]
    candidates = given + alike(labels, label_in(row, "new_")) + repaired
    return next((label for label in candidates if label["at"] not in taken), None)


def changes(labels: list[Label], rows: list[dict[str, Any]]) -> list[tuple[Label | None, Label | None, dict[str, Any]]]:
    """For one image, each ruling that finds its place: the label that is there, the one that should be, and the row.

    Later rows outrank earlier ones. The labels come back with their place in the list as `at`.
    """
    labels = [label | {"at": at} for at, label in enumerate(labels) if not label["ignore"]]
    found: list[tuple[Label | None, Label | None, dict[str, Any]]] = []
    for row in reversed([row for row in rows if row["action"] == RULE]):
        given, new = label_in(row), label_in(row, "new_")
        if old := _subject(labels, [old["at"] for old, _, _ in found if old], row):
            found.append((old, new, row))
        elif given is None or row["fix_label"] is None:
            # It was never there, or the run deleted it. But the object may have got another label since.
            others = [*labels, *(label for _, label, _ in found if label)] if given is None else []
            rivals = [other["box"] for other in others if new and other["label"] == new["label"]]
            if not new or (iou(np.reshape(rivals, (-1, 4)), np.array(new["box"])) < 0.8).all():
                found.append((None, new, row))
    return found


def corrected(labels: list[Label], rows: list[dict[str, Any]]) -> list[Label]:
    """One image's labels after the rulings."""
    found = changes(labels, rows)
    replaced = {old["at"]: new and old | new for old, new, _ in found if old}
    added = [new | {"id": None, "ignore": False, "outlined": False} for old, new, _ in found if new and not old]
    return [label for at, old in enumerate(labels) if (label := replaced.get(at, old))] + added


def obstacle(labels: list[Label], doubtful: bool, old: Label | None, new: Label | None) -> str | None:
    """Why Fairset can't make a change itself."""
    redraws = new and not (old and same_box(old, new, UNMOVED_PIXELS))
    if doubtful and (redraws or (old and old["label"]) != (new and new["label"])):
        return "this image's labels could not be read in full, so they are never edited"
    if redraws and (old["outlined"] if old else any(label["outlined"] for label in labels)):
        return "the labels here have polygons, masks or key points, which Fairset can't draw"
    return None


@dataclass
class Rulings:
    """Corrections, found again in one data set. Images are its rows."""

    edits: list[Edit] = field(default_factory=list)  # What is not yet as people ruled.
    dropped: list[int] = field(default_factory=list)
    kept: list[int] = field(default_factory=list)  # Frames that a run dropped, and people brought back.
    labels: set[tuple[int, int]] = field(default_factory=set)  # Image and position of each label that was ruled on.
    places: list[tuple[int, list[float]]] = field(default_factory=list)  # Where people ruled on a label's presence.
    not_applied: list[dict[str, str]] = field(default_factory=list)

    @classmethod
    def on(cls, dataset: Dataset, corrections: pa.Table) -> Self:
        rulings, by_image = cls(), defaultdict(list)
        for row in corrections.to_pylist():
            by_image[row["image"]].append(row)
        if not by_image:
            return rulings
        rows, given = {name: row for row, name in enumerate(dataset.names)}, label_table(dataset)
        for name in sorted(by_image.keys() & rows.keys(), key=rows.__getitem__):
            frame_actions = [row["action"] for row in by_image[name] if row["action"] != RULE]
            if frame_actions:
                (rulings.dropped if frame_actions[-1] == DROP_FRAME else rulings.kept).append(rows[name])
            rulings._take(dataset, rows[name], given.slice(rows[name], 1).to_pylist()[0], by_image[name])
        return rulings

    def _take(self, dataset: Dataset, image: int, frame: dict[str, Any], rows: list[dict[str, Any]]) -> None:
        positions = [label["position"] for label in dataset.table["labels"][image].as_py()]
        for old, new, row in changes(frame["labels"], rows):
            position = positions[old["at"]] if old else None
            if position is not None:
                self.labels.add((image, position))
            places = (new, old) if label_in(row) else (new, label_in(row, "fix_"))
            self.places += [(image, label["box"]) for label in places if label]
            cause = obstacle(frame["labels"], frame["doubtful"], old, new)
            if new and new["label"] not in dataset.classes:
                cause = f"the data set has no class {new['label']}"
            if cause:
                self.not_applied.append({"image": frame["image"], "id": row["id"], "cause": cause})
            elif new:
                label = None if old and old["label"] == new["label"] else dataset.classes.index(new["label"])
                box = None if old and same_box(old, new, UNMOVED_PIXELS) else tuple(new["box"])
                if label is not None or box:
                    self.edits.append(Edit(image, position, label, box))
            elif old:
                self.edits.append(Edit(image, position))

    def cover(self, image: np.ndarray, position: np.ndarray, xyxy: np.ndarray) -> np.ndarray:
        """Which issues people have ruled on. `position` is that of an issue's label, or -1 for a missing one."""
        on_label = np.array([key in self.labels for key in zip(image.tolist(), position.tolist(), strict=True)], bool)
        i, j = same_image_pairs(image, np.array([row for row, _ in self.places], int))
        overlap = iou(xyxy[i], np.reshape([box for _, box in self.places], (-1, 4))[j])
        return np.where(position >= 0, on_label, max_by(i, overlap, len(image)) >= SAME_OBJECT_IOU)
