"""The part of a data set that is judged, and what people have already ruled on."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from fairset.data.boxes import Boxes
from fairset.data.schema import Dataset, Edit, Labels
from fairset.labels import policy
from fairset.labels.verdict import Issues


class Rulings(Protocol):
    """What people decided in a review."""

    edits: list[Edit]
    dropped: list[int]
    kept: list[int]

    def cover(self, image: np.ndarray, position: np.ndarray, xyxy: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Subject:
    dataset: Dataset
    judged: np.ndarray
    labels: Labels
    label_ids: pa.Array
    ignored: Labels
    rulings: Rulings

    @classmethod
    def of(cls, dataset: Dataset, judged: np.ndarray, rulings: Rulings) -> "Subject":
        every = dataset.visible_labels()
        own = judged[every.image] & ~every.ignore
        return cls(dataset, judged, every[own], dataset.label_ids.filter(own), every[every.ignore], rulings)

    def uncut_labels(self) -> Boxes:
        """As the files have them, where `labels` are cut to their images."""
        every = self.dataset.labels
        return every.bare()[self.judged[every.image] & ~every.ignore]

    def still_open(self, issues: Issues) -> Issues:
        """The issues that no person has ruled on."""
        rows = policy.label_rows(issues, self.labels)
        position = np.where(rows >= 0, self.labels.position[rows], -1)
        return issues[~self.rulings.cover(issues.image, position, issues.xyxy)]

    def _row_of(self, image: int, position: int | None) -> int | None:
        start, end = np.searchsorted(self.labels.image, [image, image + 1])
        rows = np.flatnonzero(self.labels.position[start:end] == position)
        return int(start + rows[0]) if len(rows) else None

    def ruled_labels(self) -> Labels:
        """The labels with people's edits made. Each keeps its row; a deleted one is marked `ignore`."""
        xyxy, label, deleted = self.labels.xyxy.copy(), self.labels.label.copy(), self.labels.ignore.copy()
        for edit in self.rulings.edits:
            if (row := self._row_of(edit.image, edit.position)) is not None:
                deleted[row] = edit.deletes
                xyxy[row] = edit.xyxy or xyxy[row]
                label[row] = label[row] if edit.label is None else edit.label
        return replace(self.labels, xyxy=xyxy, label=label, ignore=deleted)

    def added_labels(self) -> Boxes:
        added = [edit for edit in self.rulings.edits if edit.position is None]
        xyxy = np.array([edit.xyxy for edit in added], np.float32).reshape(-1, 4)
        return Boxes(np.array([edit.image for edit in added], int), xyxy, np.array([edit.label for edit in added], int))

    def ruled_changes(self) -> list[dict[str, Any]]:
        """People's changes, as lines of the change log."""
        names, classes, lines = self.dataset.names, self.dataset.classes, []
        for edit in self.rulings.edits:
            line: dict[str, Any] = {"image": names[edit.image], "annotation_id": None, "before": None, "after": None}
            if (row := self._row_of(edit.image, edit.position)) is not None:
                line["annotation_id"] = self.label_ids[row].as_py()
                line["before"] = {"label": classes[self.labels.label[row]], "box": self.labels.xyxy[row].tolist()}
            if not edit.deletes:
                line["after"] = dict(line["before"] or {})
                line["after"] |= {"label": classes[edit.label]} if edit.label is not None else {}
                line["after"] |= {"box": list(edit.xyxy)} if edit.xyxy else {}
            change = "move box" if edit.xyxy else "delete label" if edit.deletes else "change class"
            lines.append(line | {"action": "add label" if edit.position is None else change, "by": "review"})
        return lines + [{"image": names[row], "action": "drop image", "by": "review"} for row in self.rulings.dropped]
