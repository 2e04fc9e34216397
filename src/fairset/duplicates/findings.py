"""From graded pairs to groups, leaks and shared sources."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairset.data.collections import categories, label_content
from fairset.data.schema import Dataset
from fairset.duplicates.groups import components, keepers, split_groups
from fairset.duplicates.pairs import Pairs

STAGES = ("train", "val", "test")
POOL = -1


@dataclass(frozen=True)
class Collection:
    """The images of one run, numbered through: the data set's, then the test set's, then the pool's."""

    main: Dataset
    test: Dataset | None
    pool: Dataset | None

    @property
    def datasets(self) -> list[Dataset]:
        return [dataset for dataset in (self.main, self.test, self.pool) if dataset is not None]

    def rows(self, dataset: Dataset) -> np.ndarray:
        position = next(n for n, other in enumerate(self.datasets) if other is dataset)
        return sum(map(len, self.datasets[:position])) + np.arange(len(dataset))

    def column(self, name: str) -> np.ndarray:
        return np.concatenate([dataset.column(name) for dataset in self.datasets])

    @cached_property
    def names(self) -> np.ndarray:
        return self.column("image")

    @cached_property
    def split(self) -> np.ndarray:
        split = self.column("split")
        for dataset, name in ((self.test and self.main, "train"), (self.test, "test"), (self.pool, "pool")):
            if dataset:
                split[self.rows(dataset)] = name
        return split

    @cached_property
    def stage(self) -> np.ndarray:
        """An image leaks if it copies one of an earlier stage. Images without a split count as training data."""
        return np.select([self.split == "pool", self.split == "val", self.split == "test"], [POOL, 1, 2], 0)

    @cached_property
    def category(self) -> np.ndarray:
        return np.concatenate([categories(dataset) for dataset in self.datasets])

    def label_content(self, row: int) -> str | None:
        for dataset in self.datasets:
            if row < len(dataset):
                return label_content(dataset, row)
            row -= len(dataset)
        raise IndexError(row)

    def keeping_order(self, pixels: np.ndarray) -> np.ndarray:
        """Which of two copies to keep: the one in the earlier split, then the larger, then the one with more boxes."""
        boxes = np.concatenate([np.bincount(d.labels.image, minlength=len(d)) for d in self.datasets])
        return np.lexsort((-boxes, -pixels, self.stage))


@dataclass(frozen=True)
class Findings:
    pairs: Pairs  # Best first. The image of the later split comes first, or in one split the later image.
    flagged: np.ndarray
    keeper: np.ndarray  # This and the rest have a row for each image.
    leaked: np.ndarray
    scene: np.ndarray
    has_source: np.ndarray  # Its name or its view ties it to a video or scene.

    @property
    def removed(self) -> np.ndarray:
        return self.leaked | (self.keeper != np.arange(len(self.keeper)))


def conclude(pairs: Pairs, floor: float, stage: np.ndarray, order: np.ndarray, same_source: np.ndarray) -> Findings:
    """`same_source` links images that are no copies, but come from one video or scene."""
    # Which of two images found the other can turn on rounding, so it must not show.
    place = stage * len(stage) + np.arange(len(stage))
    swap = place[pairs.image] < place[pairs.match]
    image, match = np.where(swap, pairs.links.T[::-1], pairs.links.T)
    pairs = Pairs(image, match, pairs.likeness, pairs.similarity, pairs.verified)[
        np.argsort(-pairs.similarity, kind="stable")
    ]
    flagged = pairs.similarity >= floor
    copies, leaked = pairs[flagged], np.zeros(len(stage), bool)
    leaked[copies.image[stage[copies.image] != stage[copies.match]]] = True
    scene, has_source = components(len(stage), copies.links, same_source), np.isin(np.arange(len(stage)), same_source)
    return Findings(pairs, flagged, keepers(order, copies.links), leaked, scene, has_source)


def leaking_scenes(findings: Findings, stage: np.ndarray) -> np.ndarray:
    """The scenes that would span several splits even with every copy removed, largest first."""
    kept = ~findings.removed & (stage != POOL)
    spread = np.bincount(np.unique(np.stack([findings.scene[kept], stage[kept]], 1), axis=0)[:, 0])
    scenes = np.intersect1d(np.flatnonzero(spread > 1), findings.scene[findings.has_source])
    return scenes[np.argsort(-np.bincount(findings.scene)[scenes], kind="stable")]


def new_split(collection: Collection, scene: np.ndarray, seed: int) -> np.ndarray:
    """Splits of the old sizes, as near as whole scenes allow, with every class spread alike."""
    members = np.flatnonzero(collection.stage != POOL)
    present, sizes = np.unique(collection.stage[members], return_counts=True)
    owners, names = [], []
    for dataset in filter(None, (collection.main, collection.test)):
        rows, category = collection.rows(dataset), dataset.column("category")
        owners += [rows[dataset.labels.image], rows[category != None]]  # noqa: E711 (elementwise)
        names += [np.array(dataset.classes, object)[dataset.labels.label], category[category != None]]  # noqa: E711
    group, label = (np.unique(values, return_inverse=True)[1] for values in (scene[members], np.concatenate(names)))
    part = split_groups(group, np.concatenate(owners), label, sizes / sizes.sum(), np.random.default_rng(seed))
    split = collection.split.copy()
    split[members] = np.array(STAGES)[present[part]]
    return split
