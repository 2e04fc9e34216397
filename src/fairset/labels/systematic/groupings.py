"""The ways in which a data set's images fall into batches, and which batch a fault belongs to."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fairset.data.schema import Dataset
from fairset.duplicates.groups import named_groups

# A field whose values have fewer images than this, on average, names images and not batches.
MIN_MEAN_IMAGES = 5
FRAME_NUMBER = re.compile(r"[-_. ]+\d|\d+\.|^\d")  # A digit that ends a word, as in cam2_0017, is no such thing.


@dataclass(frozen=True)
class Grouping:
    field: str
    values: list[str]
    member: np.ndarray  # For each image, the position of its value.


@dataclass(frozen=True)
class Part:
    name: str
    images: np.ndarray  # For each image, whether it belongs.


def _grouping(field: str, values: list[str | None] | np.ndarray) -> Grouping:
    """Values are numbered as they first appear, so fields that split the set alike get equal `member`s."""
    numbers: dict[str, int] = {}
    member = [numbers.setdefault(value or "(none)", len(numbers)) for value in values]
    return Grouping(field, list(numbers), np.array(member))


class Groupings:
    def __init__(self, dataset: Dataset, group_by: str | None) -> None:
        self.names = dataset.names
        folders, _, files = zip(*(name.replace("\\", "/").rpartition("/") for name in self.names), strict=True)
        candidates = dataset.fields | {
            "group": np.array(named_groups(self.names, group_by), object),
            "split": dataset.column("split"),
            "folder": np.array(folders, object),
            "name prefix": np.array([FRAME_NUMBER.split(file, maxsplit=1)[0] for file in files], object),
        }
        self.all: list[Grouping] = []
        for grouping in (_grouping(field, values) for field, values in candidates.items()):
            is_new = not any(np.array_equal(grouping.member, other.member) for other in self.all)
            if is_new and 2 <= len(grouping.values) <= len(self.names) / MIN_MEAN_IMAGES:
                self.all.append(grouping)
        numbered = [re.sub(r"\d+", lambda digits: digits[0].zfill(12), name) for name in self.names]
        self.orders = {"by name": np.argsort(numbered), "as listed": np.arange(len(self.names))}

    def _parts(self, evidence: np.ndarray, purity: float, least: int) -> Iterator[Part]:
        for grouping in self.all:
            hits, misses = (np.bincount(grouping.member, side) for side in (evidence > 0, evidence < 0))
            if len(chosen := np.flatnonzero((hits >= least) & (hits >= purity * (hits + misses)))):
                names = ", ".join(grouping.values[value] for value in chosen[:5]) + " and more" * (len(chosen) > 5)
                yield Part(f"{grouping.field} {names}", np.isin(grouping.member, chosen))
        for order_name, order in self.orders.items():
            # The stretch in which hits outweigh misses most.
            totals = np.cumsum([0, *np.where(evidence[order] < 0, -purity / (1 - purity), evidence[order])])
            end = int(np.argmax(totals - np.minimum.accumulate(totals)))
            start = end - int(np.argmin(totals[end::-1]))
            if totals[end] - totals[start] >= least:
                name = f"the images from {self.names[order[start]]} to {self.names[order[end - 1]]}, {order_name}"
                yield Part(name, np.isin(np.arange(len(order)), order[start:end]))

    def locate(self, evidence: np.ndarray, purity: float, least: int) -> Part | None:
        """The part of the set in which a fault lies. For each image, `evidence` is 1 (has it), -1 (has not) or 0."""
        parts = list(self._parts(evidence, purity, least))
        net = [evidence[part.images].sum() for part in parts]
        # A field comes first among near equals: a stretch is cut to fit, and says less.
        return next((part for part, own in zip(parts, net, strict=True) if own >= 0.8 * max(net)), None)
