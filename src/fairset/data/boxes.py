"""Boxes of many images in flat arrays, and geometry on them. A box is x1, y1, x2, y2 in upright pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Rows:
    """Arrays of one length that are indexed together."""

    def __post_init__(self) -> None:
        lengths = {name: len(column) for name, column in self.columns().items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"Expected columns of one length, got {lengths}")

    def columns(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(**{name: column[rows] for name, column in self.columns().items()})

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        return cls(**{field.name: np.concatenate([getattr(p, field.name) for p in parts]) for field in fields(cls)})


@dataclass(frozen=True)
class Boxes(Rows):
    image: np.ndarray  # Row of the box's image.
    xyxy: np.ndarray
    label: np.ndarray  # Position in the list of classes.

    def bare(self) -> "Boxes":
        """Without the columns that a subclass adds."""
        return Boxes(self.image, self.xyxy, self.label)


def extent(xyxy: np.ndarray) -> np.ndarray:
    """Width and height."""
    return xyxy[..., 2:] - xyxy[..., :2]


def centre(xyxy: np.ndarray) -> np.ndarray:
    return (xyxy[..., 2:] + xyxy[..., :2]) / 2


def area(xyxy: np.ndarray) -> np.ndarray:
    return np.maximum(xyxy[..., 2] - xyxy[..., 0], 0) * np.maximum(xyxy[..., 3] - xyxy[..., 1], 0)


def side(xyxy: np.ndarray) -> np.ndarray:
    """The side of a square of the same area: our measure of a box's size."""
    return np.sqrt(area(xyxy))


def intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0])
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union, broadcast over the leading axes."""
    shared = intersection(a, b)
    return shared / (area(a) + area(b) - shared + 1e-9)


def share_inside(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """How much of `a` lies in `b`."""
    return intersection(a, b) / (area(a) + 1e-9)


def clip(xyxy: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Boxes cut to images of `size` (width, height)."""
    return np.clip(xyxy, 0, np.concatenate([size, size], axis=-1))


def same_image_pairs(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every (i, j) with left[i] == right[j], ordered by i. `right` is sorted."""
    start = np.searchsorted(right, left, "left")
    count = np.searchsorted(right, left, "right") - start
    i = np.repeat(np.arange(len(left)), count)
    return i, np.arange(len(i)) + np.repeat(start - (np.cumsum(count) - count), count)


def max_by(group: np.ndarray, values: np.ndarray, groups: int) -> np.ndarray:
    """The largest value in each group, and at least 0."""
    result = np.zeros(groups, values.dtype)
    np.maximum.at(result, group, values)
    return result


def best_by(group: np.ndarray, values: np.ndarray, choices: np.ndarray, groups: int) -> np.ndarray:
    """The choice with the largest value in each group, or -1 where no value is above 0."""
    winners = np.flatnonzero((values > 0) & (values == max_by(group, values, groups)[group]))[::-1]
    result = np.full(groups, -1)
    result[group[winners]] = choices[winners]
    return result
