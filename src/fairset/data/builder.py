"""Turns what a format's reader found into a data set."""

from array import array
from collections import Counter
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from fairset.data import access
from fairset.data.box_styles import are_shares, infer_style
from fairset.data.checks import check_boxes, settle_size
from fairset.data.class_map import ClassChange, new_names
from fairset.data.images import QUARTER_TURNS, Header, header_or_cause
from fairset.data.schema import IMAGES, LABEL, Dataset, Entry, Problem
from fairset.data.source import Source
from fairset.errors import InputError

MAX_BOXES_PER_IMAGE = 5000


class Builder:
    def __init__(self, source: Source, format: str) -> None:
        self.source, self.format = source, format
        self.entries: list[Entry] = []
        self.classes: dict[str, int] = {}
        self.class_ids: dict[str, int] = {}
        self.problems: list[Problem] = []
        self.extras: set[str] = set()
        self.headers: dict[int, Header | str] = {}  # By row, for images that a reader has had in hand.
        # What a label's four numbers may mean. They decide between several formats, and where `relative` is None.
        self.box_formats: Sequence[str] = ("xyxy",)
        self.relative: bool | None = False
        self._class_change: ClassChange | None = None
        self._id_chunks: list[pa.Array] = []
        self._ids: list[str] = []
        self._facts = array("i")  # Image, position, class, ignore, outlined.
        self._numbers = array("d")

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
        numbers: list[float],
        ignore: bool = False,
        outlined: bool = False,
    ) -> None:
        self._numbers.fromlist(numbers)
        self._facts.fromlist([image, position, label, ignore, outlined])
        self._ids.append(id)

    def add_labels(self, ids: pa.Array, numbers: np.ndarray, facts: np.ndarray) -> None:
        """Many at once. The columns of `facts` are image, position, class, and the flags `ignore` and `outlined`."""
        self._id_chunks += [pa.array(self._ids, pa.string()), ids]
        self._ids = []
        self._numbers.frombytes(numbers.astype(np.float64).tobytes())
        self._facts.frombytes(facts.astype(np.intc).tobytes())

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

    def skip_crowded(self, entry: Entry, boxes: int) -> None:
        self.skip_image(
            entry, entry.image, "too many boxes", f"{boxes} boxes, above the limit of {MAX_BOXES_PER_IMAGE}"
        )

    def declare_size(self, entry: Entry, width: Any, height: Any) -> None:
        """Leaves zeros where a label file gives no size that can be used."""
        try:
            size = int(float(width)), int(float(height))
        except (TypeError, ValueError, OverflowError):
            size = 0, 0
        if 0 < min(size) <= max(size) < 1 << 31:
            entry.width, entry.height = size
        else:
            self.note(entry.image, "no size", f"declared as {width or 0}×{height or 0}; the file's own size is used")

    def settle_names(self) -> None:
        """Where one name stands for several files, their folders tell them apart. One file listed twice is skipped."""
        uses = Counter(map(attrgetter("image"), self.entries))
        seen: dict[str, Entry] = {}
        for row, entry in enumerate(self.entries):
            first = seen.setdefault(entry.path or f"{entry.source}:{entry.place}", entry)
            if first is not entry:
                first.doubtful = True
                cause = f"{entry.image} is in {first.source} already"
                self.skip_image(entry, str(entry.source), "repeated image", cause)
                entry.image = f"{entry.image} ({row + 1})"
            elif uses[entry.image] > 1:
                entry.image = entry.place if entry.path else f"{entry.source}:{entry.place}"

    def _columns(self) -> np.ndarray:
        return np.frombuffer(self._facts, np.intc).reshape(-1, 5).T

    def sort_classes(self) -> None:
        """For formats without a list of classes, so that their order does not depend on which file came first."""
        numbered = all(name.isdecimal() and len(name) < 10 for name in self.classes)
        ordered = {name: label for label, name in enumerate(sorted(self.classes, key=int if numbered else str))}
        labels = self._columns()[2]
        labels[:] = np.array([ordered[name] for name in self.classes], np.int64)[labels]
        self.classes, self.class_ids = ordered, dict(ordered) if numbered else {}

    def map_classes(self) -> None:
        given = list(self.classes)
        names, unknown = new_names(given, self.source.class_map)
        if unknown:
            self.note("--class-map", "unknown class", unknown)
        if list(names.values()) == given:
            return
        image, position, label, *_ = self._columns()
        lookup = ClassChange(names, np.zeros((0, 3))).lookup
        # Some formats name a label's class and others number it.
        changed = np.array([old != new for old, new in names.items()]) | (lookup != np.arange(len(given)))
        self._class_change = ClassChange(names, np.column_stack([image, position, lookup[label]])[changed[label]])
        label[:] = lookup[label]
        self.classes = {name: number for number, name in enumerate(self._class_change.classes)}
        self.class_ids = {id: int(lookup[old]) for id, old in self.class_ids.items()}

    def build(self, files: list[str]) -> Dataset:
        image, position, label, ignore, outlined = self._columns()
        ids = pa.concat_arrays([*self._id_chunks, pa.array(self._ids, pa.string())])
        counts = np.bincount(image, minlength=len(self.entries))
        self._probe(counts > 0)
        for row in np.flatnonzero(counts > MAX_BOXES_PER_IMAGE):
            self.skip_crowded(self.entries[row], counts[row])
        shapes = np.array([(entry.width, entry.height, entry.turn) for entry in self.entries], np.intc).reshape(-1, 3)
        size, turn = shapes[:, :2][image], shapes[:, 2][image]
        stored = np.where(np.isin(shapes[:, 2:], QUARTER_TURNS), shapes[:, 1::-1], shapes[:, :2]).take(image, 0)
        numbers = np.frombuffer(self._numbers).reshape(-1, 4)
        style, is_clear = infer_style(numbers, stored, self.box_formats, self.relative)
        if not is_clear:
            cause = f"few boxes show how their numbers are meant; read as {style.format} (see --field-map)"
            self.note(self.source.path.name, "unclear box format", cause)
        if self.relative is False and size.any() and are_shares(numbers):
            raise InputError(
                f"The boxes of {self.source.path} look like shares of the image's size, as in {numbers[0].tolist()}, "
                "and must be pixels here. Multiply them by the size."
            )
        xyxy = style.corners(numbers, stored)
        wanted = (label >= 0) & (counts <= MAX_BOXES_PER_IMAGE)[image]

        def report(rows: np.ndarray, kind: str, cause: str, skipped: bool) -> None:
            rows = np.flatnonzero(rows & wanted)
            for row, id in zip(image[rows].tolist(), ids.take(rows).to_pylist(), strict=True):
                entry = self.entries[row]
                entry.doubtful |= kind == "malformed label"
                where = f"label {id} of {entry.image}"
                self.problems.append(Problem(entry.source or entry.image, kind, f"{where}: {cause}", skipped))

        rows = np.flatnonzero(check_boxes(image, label, xyxy, size, turn, report) & wanted)
        rows = rows[np.argsort(image[rows], kind="stable")]
        edges = (xyxy[rows, edge] for edge in range(4))
        values = (position[rows].astype(np.int64), label[rows].astype(np.int64), *edges)
        flat = pa.StructArray.from_arrays(
            [ids.take(rows), *values, ignore[rows] > 0, outlined[rows] > 0], fields=list(LABEL)
        )
        labels = pa.ListArray.from_arrays(np.searchsorted(image[rows], np.arange(len(self.entries) + 1)), flat)
        columns = {name: list(map(attrgetter(name), self.entries)) for name in IMAGES.names[:-1]}
        return Dataset(
            self.source,
            self.format,
            pa.table(columns | {"labels": labels}, IMAGES),
            list(self.classes),
            self.problems,
            files,
            frozenset(self.extras),
            self.class_ids,
            style,
            self._class_change,
        )

    def _probe(self, labelled: np.ndarray) -> None:
        paths = {row: entry.path for row, entry in enumerate(self.entries) if entry.path and row not in self.headers}
        probed = access.each(header_or_cause, paths.values(), self.source.images or self.source.path)
        for row, found in (*self.headers.items(), *zip(paths, probed, strict=True)):
            entry = self.entries[row]
            if isinstance(found, str):
                self.skip_image(entry, entry.image, "unreadable image", found)
            elif doubt := settle_size(entry, found, labelled[row]):
                entry.doubtful = True
                self.note(entry.image, *doubt)
