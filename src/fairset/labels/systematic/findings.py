"""What a systematic error is, and how it is told to people."""

import hashlib
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from fairset.data.boxes import Boxes
from fairset.data.schema import EDGES, Dataset
from fairset.labels.kinds import KINDS
from fairset.labels.verdict import Issues

EXAMPLES = 4
Kind = Literal["shifted_classes", "misplaced_boxes", "twin_classes", "stray_class", "partial_class", "outlier"]


@dataclass(frozen=True)
class Finding:
    kind: Kind
    subject: str  # What it is about, in words that a later run would choose too.
    message: str
    remedy: str
    boxes: Boxes  # The labels, or the unlabelled objects, that it concerns.
    fixed: Boxes | None = None  # The same rows as they should be, where that is known.
    unlabelled: bool = False  # Whether `boxes` are objects that lack a label.
    classes: tuple[int, ...] = ()
    source: np.ndarray | None = None  # For a faulty batch, each label's position among its image's.

    @property
    def id(self) -> str:
        return hashlib.sha256(f"{self.kind} {self.subject}".encode()).hexdigest()[:16]

    @property
    def images(self) -> np.ndarray:
        return np.unique(self.boxes.image)

    def _example_rows(self) -> np.ndarray:
        """Spread over the images, and taking the classes in turn."""
        rows = np.random.default_rng(0).permutation(len(self.boxes))
        rows = rows[np.sort(np.unique(self.boxes.image[rows], return_index=True)[1])]
        by_class = [rows[self.boxes.label[rows] == label][:EXAMPLES] for label in np.unique(self.boxes.label[rows])]
        turn = np.concatenate([np.arange(len(own)) for own in by_class])
        return np.concatenate(by_class)[np.argsort(turn, kind="stable")][:EXAMPLES]

    def describe(self, dataset: Dataset) -> dict[str, Any]:
        """As `summary.json` holds it. Examples have the columns of an issue."""

        def edges(boxes: Boxes, row: int) -> list[float]:
            return boxes.xyxy[row].astype(float).round(1).tolist()

        def columns(boxes: Boxes | None, row: int, prefix: str) -> dict[str, Any]:
            values = [None] * 5 if boxes is None else [dataset.classes[boxes.label[row]], *edges(boxes, row)]
            return {prefix + name: value for name, value in zip(("label", *EDGES), values, strict=True)}

        def example(row: int) -> dict[str, Any]:
            kind = "missing" if self.unlabelled else None
            kind = KINDS[self.boxes.kind[row]] if isinstance(self.boxes, Issues) else kind
            fixed = {"missing": self.boxes, "spurious": None}.get(kind or "", self.fixed)
            place = {"image": dataset.names[self.boxes.image[row]], "kind": kind}
            return place | columns(self.boxes, row, "") | columns(fixed, row, "fix_")

        examples = [example(row) for row in self._example_rows()]
        words = {name: getattr(self, name) for name in ("id", "kind", "subject", "message", "remedy")}
        return words | {"images": len(self.images), "boxes": len(self.boxes), "examples": examples}
