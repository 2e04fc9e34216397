"""The one table that every format is read into: a row per image."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from fairset.data.box_styles import BoxStyle
from fairset.data.boxes import Boxes, clip
from fairset.data.class_map import ClassChange
from fairset.data.images import QUARTER_TURNS
from fairset.data.source import Source

UNLISTED = -1
EDGES = ("x1", "y1", "x2", "y2")
LABEL = pa.struct([
    ("id", pa.string()),  # The input's own id, or the label's line or place in its file.
    ("position", pa.int64()),  # Where the format's module finds it again.
    ("label", pa.int64()),  # Position in the list of classes.
    *((edge, pa.float64()) for edge in EDGES),
    ("ignore", pa.bool_()),  # A crowd, DontCare or difficult region.
    ("outlined", pa.bool_()),  # The box comes with a polygon, mask or key points.
])  # fmt: skip
IMAGES = pa.schema([
    ("image", pa.string()),  # Unique, and as the data set gives it.
    ("path", pa.string()),  # Null if the file was not found.
    ("place", pa.string()),  # Where it goes in a copy of the data set.
    ("source", pa.string()),  # The file that holds its labels, relative to the root.
    ("position", pa.int64()),  # Its place in that file, where one holds many. UNLISTED if the file omits it.
    ("id", pa.string()),  # The input's own, where it has one.
    ("split", pa.string()),
    ("width", pa.int64()),  # Upright.
    ("height", pa.int64()),
    ("turn", pa.int64()),  # The EXIF orientation that was applied to the labels: 1 if they were upright already.
    ("readable", pa.bool_()),  # The image's header and its label file could be read.
    ("doubtful", pa.bool_()),  # Its labels may have been misread or are incomplete, so nothing edits them.
    ("category", pa.string()),  # The whole image's class, in a set without boxes.
    ("fields", pa.map_(pa.string(), pa.string())),  # What else the input says about it, such as its annotator.
    ("labels", pa.list_(LABEL)),
])  # fmt: skip


@dataclass(slots=True)
class Entry:
    """A row of the table without its labels: an image as its label file describes it."""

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


@dataclass(frozen=True)
class Labels(Boxes):
    """A table's labels as flat arrays, sorted by image."""

    position: np.ndarray
    ignore: np.ndarray
    outlined: np.ndarray

    @classmethod
    def plain(cls, boxes: Boxes) -> "Labels":
        no = np.zeros(len(boxes), bool)
        return cls(boxes.image, boxes.xyxy, boxes.label, np.arange(len(boxes)), no, no)

    def in_classes(self, own: list[str], other: list[str]) -> "Labels":
        """The labels whose class the other list has too, numbered as there."""
        label = np.array([other.index(name) if name in other else -1 for name in own], int)[self.label]
        return replace(self, label=label)[label >= 0]


@dataclass(frozen=True)
class Problem:
    file: str
    kind: str
    cause: str
    skipped: bool  # Otherwise it was read, in the way that `cause` says.


@dataclass(frozen=True)
class Dataset:
    source: Source
    format: str
    table: pa.Table
    classes: list[str]
    problems: list[Problem] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # All that belongs to it but the images, relative to the root.
    extras: frozenset[str] = frozenset()  # What it holds beyond boxes and classes.
    class_ids: dict[str, int] = field(default_factory=dict)  # Class by the input's own id, where it has those.
    box_style: BoxStyle = field(default_factory=BoxStyle)  # How its files spell a box.
    class_change: ClassChange | None = None  # What the class mapping did.

    def __len__(self) -> int:
        return len(self.table)

    def column(self, name: str) -> np.ndarray:
        return self.table[name].to_numpy()

    @cached_property
    def names(self) -> list[str]:
        return self.table["image"].to_pylist()

    @cached_property
    def present(self) -> np.ndarray:
        """Which images have a file, and could be read so far."""
        return self.column("readable") & self.table["path"].is_valid().to_numpy()

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.stack([self.column("width"), self.column("height")], 1)

    def spelt(self, row: int, xyxy: tuple[float, ...]) -> list[float]:
        """The four numbers that its files would hold for a box in the pixels that an image was labelled in."""
        turned = self.table["turn"][row].as_py() in QUARTER_TURNS
        return self.box_style.numbers(xyxy, self.sizes[row, ::-1] if turned else self.sizes[row])

    @cached_property
    def fields(self) -> dict[str, np.ndarray]:
        """What else the input says about its images, by name: text, or None, for each image."""
        columns: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(self), None, object))
        for row, pairs in enumerate(self.table["fields"].to_pylist()):
            for name, value in pairs or ():
                columns[name][row] = value
        return dict(columns)

    @cached_property
    def labels(self) -> Labels:
        nested = self.table["labels"].combine_chunks()
        flat = nested.flatten()
        columns = {name: flat.field(name).to_numpy(False) for name in ("label", "position", "ignore", "outlined")}
        image = np.repeat(np.arange(len(self)), nested.value_lengths().to_numpy())
        return Labels(image=image, xyxy=np.stack([flat.field(edge).to_numpy() for edge in EDGES], 1), **columns)

    def visible_labels(self) -> Labels:
        """Cut to their images, as models take them."""
        return replace(self.labels, xyxy=clip(self.labels.xyxy, self.sizes[self.labels.image]).astype(np.float32))

    @cached_property
    def label_ids(self) -> pa.Array:
        return self.table["labels"].combine_chunks().flatten().field("id")


@dataclass(frozen=True)
class Edit:
    """A change to one label. What is None stays as it is; with neither a class nor a box, the label is deleted."""

    image: int
    position: int | None  # None adds a label.
    label: int | None = None
    xyxy: tuple[float, ...] | None = None

    @property
    def deletes(self) -> bool:
        return self.label is None and self.xyxy is None
