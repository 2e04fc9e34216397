"""The ways in which files spell a box with four numbers, and how the numbers show which one a file uses."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairset.errors import InputError

BOX_FORMATS = ("xywh", "xyxy", "cxcywh")
NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
# A style needs this many fewer boxes that leave the image than the next, to be more than a guess.
CLEAR_LEAD = 3


@dataclass(frozen=True)
class BoxStyle:
    format: str = "xyxy"
    relative: bool = False  # Shares of the image's size, and not pixels.

    def corners(self, numbers: np.ndarray, size: np.ndarray) -> np.ndarray:
        xyxy = numbers * np.tile(np.maximum(size, 1), 2) if self.relative else numbers.copy()
        if self.format == "cxcywh":
            xyxy[:, :2] -= xyxy[:, 2:] / 2
        if self.format != "xyxy":
            xyxy[:, 2] += xyxy[:, 0]  # By column, which is several times faster.
            xyxy[:, 3] += xyxy[:, 1]
        return xyxy

    def numbers(self, xyxy: Sequence[float], size: np.ndarray) -> list[float]:
        x1, y1, x2, y2 = (np.array(xyxy) / np.tile(np.maximum(size, 1), 2)).tolist() if self.relative else xyxy
        spelt = {
            "xyxy": (x1, y1, x2, y2),
            "xywh": (x1, y1, x2 - x1, y2 - y1),
            "cxcywh": ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1),
        }
        return [round(float(value), 8 if self.relative else 4) for value in spelt[self.format]]


def are_shares(numbers: np.ndarray) -> bool:
    return bool(np.count_nonzero(numbers > 1) < 0.05 * numbers.size and ((numbers > 0) & (numbers < 1)).any())


def infer_style(
    numbers: np.ndarray, size: np.ndarray, formats: Sequence[str], relative: bool | None
) -> tuple[BoxStyle, bool]:
    """Of `formats`, the one under which the boxes lie in their images, and whether the evidence is clear."""
    relative = are_shares(numbers) if relative is None else relative
    if len(formats) == 1 or not len(numbers):
        return BoxStyle(formats[0], relative), True
    limit = np.ones_like(size) if relative else np.where(size > 0, size, np.inf)
    slack = 0.01 if relative else 2

    def misfits(format: str) -> int:
        xyxy = BoxStyle(format).corners(numbers, size)
        start, end = xyxy[:, :2], xyxy[:, 2:]
        return int(((start < -slack) | (end > limit + slack) | (end < start)).any(1).sum())

    counts = {format: misfits(format) for format in formats}
    # Centres in pixels are so rare that they are never guessed.
    best, *others = sorted((f for f in formats if relative or f != "cxcywh"), key=counts.__getitem__)
    lead = min((counts[format] for format in others), default=np.inf) - counts[best]
    rivalled = 5 * min(counts.values()) + CLEAR_LEAD < counts[best]
    if rivalled or (relative and lead <= counts[best]) or counts[best] > max(CLEAR_LEAD, len(numbers) / 2):
        raise InputError(
            f"The boxes do not show how their numbers are meant, as in {numbers[0].tolist()}. "
            f"Say it with --field-map 'box_format: {best}', where the choices are {', '.join(formats)}."
        )
    return BoxStyle(best, relative), lead >= CLEAR_LEAD


def decimals(texts: Sequence[str]) -> list[float]:
    """Numbers with a decimal point or comma."""
    try:
        return list(map(float, texts))
    except ValueError:
        try:
            return [float(text.replace(",", ".")) for text in texts]
        except ValueError:
            raise ValueError(f"expected numbers, got {' '.join(texts)[:80]!r}") from None


def numbers_in(value: Any) -> list[float]:
    """The numbers of a list, of a list of points, or of text such as "[1, 2, 3, 4]"."""
    if isinstance(value, str):
        if NUMBER.sub("", value).strip("[](), ;x×*\t"):
            raise ValueError(value)
        return list(map(float, NUMBER.findall(value)))
    if isinstance(value, list):
        return [float(number) for item in value for number in (item if isinstance(item, list) else [item])]
    return [float(value)]


def four_numbers(*values: Any) -> list[float]:
    with suppress(TypeError, ValueError, OverflowError):  # Plain numbers, as nearly all are.
        if len(plain := values[0] if isinstance(values[0], list) and len(values) == 1 else values) == 4:
            return list(map(float, plain))
    try:
        numbers = [number for value in values for number in numbers_in(value)]
    except (TypeError, ValueError, OverflowError):
        numbers = []
    if len(numbers) != 4:
        raise ValueError(f"expected a box of 4 numbers, got {str(values[0] if len(values) == 1 else values)[:60]}")
    return numbers


def respelt(value: Any, numbers: Iterator[float]) -> Any:
    """`value` with the next of `numbers` in the place of each of its own."""
    if isinstance(value, list):
        return [respelt(item, numbers) for item in value]
    if isinstance(value, str):
        return NUMBER.sub(lambda _: np.format_float_positional(next(numbers), trim="-"), value)
    number = next(numbers)
    return int(number) if isinstance(value, int) and number.is_integer() else number
