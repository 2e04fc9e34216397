"""A finished run's labels and issues, from its tables back into flat arrays."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairset.data.boxes import Boxes, same_image_pairs
from fairset.data.columns import owners, to_numpy
from fairset.data.schema import EDGES, Labels
from fairset.labels.kinds import KINDS, MISSING, SPURIOUS

# Saving labels in another format moves their edges by less.
SAME_EDGE_PIXELS = 1.01


def same_labels(ours: Boxes, theirs: Boxes, pixels: float = SAME_EDGE_PIXELS) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of rows with one image, class and box. `theirs` is sorted by image."""
    i, j = same_image_pairs(ours.image, theirs.image)
    near = np.abs(ours.xyxy[i, 0] - theirs.xyxy[j, 0]) <= pixels  # Spares most pairs the rest.
    i, j = i[near], j[near]
    same = (ours.label[i] == theirs.label[j]) & (np.abs(ours.xyxy[i] - theirs.xyxy[j]).max(1) <= pixels)
    return i[same], j[same]


def copies(ours: Boxes, theirs: Boxes) -> np.ndarray:
    """For each of our labels, how many of theirs are just like it."""
    return np.bincount(same_labels(ours, theirs)[0], minlength=len(ours))


@dataclass(frozen=True)
class StoredIssues(Boxes):
    kind: np.ndarray
    fix_xyxy: np.ndarray  # A spurious label's own box.
    fix_label: np.ndarray
    row: np.ndarray  # In its table.


def _positions(values: pa.Array | pa.ChunkedArray, known: list[str] | tuple[str, ...]) -> np.ndarray:
    return pc.index_in(values, pa.array(known, pa.string())).fill_null(-1).to_numpy().astype(np.int64)


@dataclass(frozen=True)
class Numbering:
    """Numbers images and classes by these lists. Rows with other names are left out, and the rest sorted by image."""

    names: list[str]
    classes: list[str]

    def _known(self, boxes: Boxes) -> np.ndarray:
        rows = np.flatnonzero((boxes.image >= 0) & (boxes.label >= 0))
        return rows[np.argsort(boxes.image[rows], kind="stable")]

    def labels(self, table: pa.Table) -> Labels:
        """From a run's labels.parquet."""
        flat = table["labels"].combine_chunks().flatten()
        image = _positions(table["image"], self.names)[owners(table["labels"])]
        boxes = Boxes(
            image, to_numpy(flat.field("box")).astype(np.float32), _positions(flat.field("label"), self.classes)
        )
        return replace(Labels.plain(boxes), ignore=to_numpy(flat.field("ignore")))[self._known(boxes)]

    def issues(self, table: pa.Table) -> StoredIssues:
        xyxy, fix_xyxy = (
            np.stack([pc.coalesce(table[prefix + edge], table[edge]).to_numpy() for edge in EDGES], 1).astype(
                np.float32
            )
            for prefix in ("", "fix_")
        )
        image, kind = _positions(table["image"], self.names), _positions(table["kind"], KINDS)
        label, fix_label = (_positions(table[name], self.classes) for name in ("label", "fix_label"))
        issues = StoredIssues(image, xyxy, label, kind, fix_xyxy, fix_label, np.arange(len(table)))
        return issues[self._known(issues)]


def repaired(labels: Labels, repairs: StoredIssues) -> Labels:
    """The labels with the repairs made."""
    i, j = same_labels(repairs[repairs.kind != MISSING], labels, pixels=0.01)
    kept = np.ones(len(labels), bool)
    kept[j[np.unique(i, return_index=True)[1]]] = False  # Of two labels just alike, one stays.
    fixes = Boxes(repairs.image, repairs.fix_xyxy, repairs.fix_label)[repairs.kind != SPURIOUS]
    labels = Labels.concat([labels[kept], Labels.plain(fixes)])
    return labels[np.argsort(labels.image, kind="stable")]
