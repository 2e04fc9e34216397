"""Turns what a format's reader found into a data set. Every check that formats share is made here, once."""

from array import array
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from fairset.data import access
from fairset.data.boxes import area, clip
from fairset.data.images import QUARTER_TURNS, UnreadableImage, probe, turn_boxes
from fairset.data.schema import EDGES, IMAGES, LABEL, Dataset, Problem
from fairset.data.source import Source

MAX_BOXES_PER_IMAGE = 5000
# Tools round sizes and edges differently.
SLACK_PIXELS = 1.5


@dataclass(slots=True)
class Entry:
    """An image as its label file describes it."""

    image: str
    path: str | None
    place: str
    source: str | None = None
    position: int = 0
    split: str | None = None
    width: int = 0  # As declared, until the file has been probed.
    height: int = 0
    id: str | None = None
    turn: int = 1
    readable: bool = True
    doubtful: bool = False
    category: str | None = None
    fields: dict[str, str] | None = None


class Builder:
    def __init__(self, source: Source, format: str) -> None:
        self.source, self.format = source, format
        self.entries: list[Entry] = []
        self.classes: dict[str, int] = {}
        self.class_ids: dict[str, int] = {}
        self.problems: list[Problem] = []
        self.extras: set[str] = set()
        self._ids: list[str] = []
        self._numbers = array("q")
        self._edges = array("d")

    def class_of(self, name: str) -> int:
        return self.classes.setdefault(name, len(self.classes))

    def add_image(self, entry: Entry) -> int:
        self.entries.append(entry)
        return len(self.entries) - 1

    def add_label(
        self,
        image: int,
        id: str,
        position: int,
        label: int,
        xyxy: list[float],
        ignore: bool = False,
        outlined: bool = False,
    ) -> None:
        self._edges.fromlist(xyxy)
        self._numbers.fromlist([image, position, label, ignore, outlined])
        self._ids.append(id)

    def skip(self, file: str, kind: str, cause: str) -> None:
        self.problems.append(Problem(file, kind, cause, skipped=True))

    def note(self, file: str, kind: str, cause: str) -> None:
        self.problems.append(Problem(file, kind, cause, skipped=False))

    def skip_label(self, image: int, where: str, cause: str) -> None:
        entry = self.entries[image]
        entry.doubtful = True
        self.skip(entry.source or entry.image, "malformed label", f"{where}: {cause}")

    def skip_image(self, entry: Entry, file: str, kind: str, cause: str) -> None:
        entry.readable = False
        self.skip(file, kind, cause)

    def declared_size(self, entry: Entry, width: Any, height: Any) -> tuple[int, int]:
        """Zeros where a label file gives no size that can be used."""
        try:
            size = int(float(width)), int(float(height))
        except (TypeError, ValueError, OverflowError):
            size = 0, 0
        if 0 < min(size) <= max(size) < 1 << 31:
            return size
        self.note(entry.image, "no size", f"declared as {width or 0}×{height or 0}; the file's own size is used")
        return 0, 0

    def settle_names(self) -> None:
        """Where one name stands for several files, their folders tell them apart. One file listed twice is skipped."""
        uses = Counter(entry.image for entry in self.entries)
        seen: dict[str, Entry] = {}
        for row, entry in enumerate(self.entries):
            first = seen.setdefault(entry.path or f"{entry.source}:{entry.place}", entry)
            if first is not entry:
                first.doubtful = True
                self.skip_image(
                    entry, str(entry.source), "repeated image", f"{entry.image} is in {first.source} already"
                )
                entry.image = f"{entry.image} ({row + 1})"
            elif uses[entry.image] > 1:
                entry.image = entry.place if entry.path else f"{entry.source}:{entry.place}"

    def sort_classes(self) -> None:
        """For formats without a list of classes, so that their order does not depend on which file came first."""
        ordered = {name: label for label, name in enumerate(sorted(self.classes))}
        labels = np.frombuffer(self._numbers, np.int64)[2::5]
        labels[:] = np.array([ordered[name] for name in self.classes], np.int64)[labels]
        self.classes = ordered

    def build(self, files: list[str], relative: bool = False) -> Dataset:
        """`relative` says that the boxes are shares of the image's size."""
        image, position, label, ignore, outlined = np.frombuffer(self._numbers, np.int64).reshape(-1, 5).T
        counts = np.bincount(image, minlength=len(self.entries))
        self._probe(counts > 0)
        for row in np.flatnonzero(counts > MAX_BOXES_PER_IMAGE):
            cause = f"{counts[row]} boxes, above the limit of {MAX_BOXES_PER_IMAGE}"
            self.skip_image(self.entries[row], self.entries[row].image, "too many boxes", cause)
        columns = {name: [getattr(entry, name) for entry in self.entries] for name in IMAGES.names[:-1]}
        size = np.array([columns["width"], columns["height"]], np.float64).T[image]
        xyxy = np.frombuffer(self._edges).reshape(-1, 4)
        xyxy = xyxy * np.tile(np.maximum(size, 1), 2) if relative else xyxy
        xyxy, kept = self._check_boxes(image, label, xyxy, size, np.array(columns["turn"], np.int64)[image])
        rows = np.flatnonzero(kept)[np.argsort(image[kept], kind="stable")]
        values = (position[rows], label[rows], *xyxy[rows].T, ignore[rows] > 0, outlined[rows] > 0)
        flat = pa.StructArray.from_arrays([pa.array(self._ids, pa.string()).take(rows), *values], fields=list(LABEL))
        labels = pa.ListArray.from_arrays(np.searchsorted(image[rows], np.arange(len(self.entries) + 1)), flat)
        columns["doubtful"] = [entry.doubtful for entry in self.entries]
        table = pa.table(columns | {"labels": labels}, IMAGES)
        classes, extras = list(self.classes), frozenset(self.extras)
        return Dataset(self.source, self.format, table, classes, self.problems, files, extras, self.class_ids)

    def _probe(self, labelled: np.ndarray) -> None:
        def header(path: str | None) -> tuple[int, int, int] | str:
            try:
                return probe(str(path))
            except UnreadableImage as error:
                return str(error)

        present = [row for row, entry in enumerate(self.entries) if entry.path]
        headers = access.each(
            header, (self.entries[row].path for row in present), self.source.images or self.source.path
        )
        for row, found in zip(present, headers, strict=True):
            if isinstance(found, str):
                self.skip_image(self.entries[row], self.entries[row].image, "unreadable image", found)
            else:
                self._settle_size(self.entries[row], *found, labelled[row])

    def _settle_size(self, entry: Entry, width: int, height: int, orientation: int, labelled: bool) -> None:
        def declares(w: int, h: int) -> bool:
            return abs(entry.width - w) <= SLACK_PIXELS and abs(entry.height - h) <= SLACK_PIXELS

        upright = declares(width, height)
        stored = declares(height, width) if orientation in QUARTER_TURNS else upright
        if entry.width and entry.height and not upright and not stored:
            entry.doubtful = True
            cause = (
                f"declared as {entry.width}×{entry.height} but is {width}×{height}; boxes are read as its own pixels"
            )
            self.note(entry.image, "wrong size", cause)
        elif stored and not upright:
            entry.turn = orientation
        elif orientation != 1 and stored == upright and labelled:
            entry.doubtful = True
            cause = f"EXIF orientation {orientation}, and no size tells which way up it was labelled; read as upright"
            self.note(entry.image, "unclear rotation", cause)
        entry.width, entry.height = width, height

    def _check_boxes(
        self, image: np.ndarray, label: np.ndarray, xyxy: np.ndarray, size: np.ndarray, turn: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The boxes upright with their corners in order, and which of them to keep."""

        def report(rows: Any, kind: str, cause: str, skipped: bool) -> None:
            for row in np.flatnonzero(rows):
                entry = self.entries[image[row]]
                entry.doubtful |= kind == "malformed label"
                where = f"label {self._ids[row]} of {entry.image}"
                self.problems.append(Problem(entry.source or entry.image, kind, f"{where}: {cause}", skipped))

        finite = np.isfinite(xyxy).min(1)
        report(~finite, "malformed label", "an edge is not a number", True)
        xyxy = np.where(finite[:, None], xyxy, 0)
        inverted = (xyxy[:, 2:] < xyxy[:, :2]).any(1)
        report(inverted, "inverted box", "its corners were put in order", False)
        xyxy[inverted] = np.sort(xyxy[inverted].reshape(-1, 2, 2), 1).reshape(-1, len(EDGES))
        for orientation in np.unique(turn[turn != 1]):
            rows = turn == orientation
            xyxy[rows] = turn_boxes(xyxy[rows], size[rows, None], orientation)
        filled = area(xyxy) > 0
        report(finite & ~filled, "empty box", "it has no area", True)
        visible = np.where(size.all(1, keepdims=True), clip(xyxy, size), xyxy)
        kept = area(visible) > 0
        report(filled & ~kept, "malformed label", "it lies outside the image", True)
        report(kept & (np.abs(visible - xyxy) > SLACK_PIXELS).any(1), "box partly outside", "kept as it is", False)
        report(kept & _repeats(image, label, xyxy), "doubled box", "the same as an earlier one", False)
        return xyxy, kept


def _repeats(image: np.ndarray, label: np.ndarray, xyxy: np.ndarray) -> np.ndarray:
    order = np.lexsort((xyxy @ [1, np.e, np.pi, 2**0.5] + label * 7**0.5, image))
    a, b = order[:-1], order[1:]
    repeats = np.zeros(len(image), bool)
    repeats[b] = (image[a] == image[b]) & (label[a] == label[b]) & (xyxy[a] == xyxy[b]).all(1)
    return repeats
