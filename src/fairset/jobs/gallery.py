"""Images that are numbered through as they are added, and the search for each one's closest among the first ones."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from fairset.duplicates.pairs import ALWAYS_TRIED, Pairs
from fairset.duplicates.search import Whitening
from fairset.duplicates.store import Store
from fairset.jobs import stages
from fairset.jobs.matching import Matcher
from fairset.jobs.progress import Reporter

# Beyond each image's three nearest, those that stand out most are compared, up to this many for each image.
EXTRA_PAIRS_PER_IMAGE, MAX_EXTRA_PAIRS = 3, 1500


@dataclass(frozen=True)
class Closest:
    """For each query its three closest matches, best first and filled up with -1, and the best one's similarity."""

    matches: np.ndarray
    similarity: np.ndarray

    @classmethod
    def of(cls, pairs: Pairs, queries: np.ndarray) -> "Closest":
        pairs = pairs[np.isin(pairs.image, queries)]
        pairs = pairs[np.lexsort((-pairs.similarity, pairs.image))]
        query, rank = np.searchsorted(queries, pairs.image), _ranks(pairs.image)
        matches, similarity = np.full((len(queries), ALWAYS_TRIED), -1), np.zeros(len(queries))
        listed = rank < ALWAYS_TRIED
        matches[query[listed], rank[listed]] = pairs.match[listed]
        similarity[query[rank == 0]] = pairs.similarity[rank == 0]
        return cls(matches, similarity)


def _ranks(owners: np.ndarray) -> np.ndarray:
    return np.arange(len(owners)) - np.searchsorted(owners, owners)


class Gallery:
    """It starts with the originals, and they alone decide what counts as alike."""

    def __init__(
        self, store: Store, reporter: Reporter, seen: pa.Table, originals: int, reader: tuple[Any, ...]
    ) -> None:
        """`seen` is what `reader`, a kind of EmbedImages and its further arguments, said about the originals."""
        self.store, self.reporter, self.seen, self._reader = store, reporter, seen, reader
        self.originals = self.size = originals
        self.matcher = Matcher.of(seen, originals, store, reporter)
        self._whitening: Whitening = self.matcher.whitening

    def add(self, images: pa.Table, present: np.ndarray, per_shard: int, title: str) -> np.ndarray:
        rows = self.size + np.arange(len(images))
        if present.any():
            images = images.append_column("row", pa.array(rows)).filter(present)
            self.seen = pa.concat_tables(
                [self.seen, read(images, self.store, self._reader, per_shard, title, self.reporter)]
            )
        self.size += len(rows)
        self.matcher = replace(Matcher.of(self.seen, self.size, self.store, self.reporter), fitted=self._whitening)
        return rows

    def closest(self, queries: np.ndarray, base: np.ndarray, title: str, group: np.ndarray | None = None) -> Closest:
        """On aligned pixels. With `group`, the queries are among the base, and skip those of their own group."""
        found = self.matcher.candidates(queries, base, across=group is None)
        found = found if group is None else found[group[found.image] != group[found.match]]
        chosen = _ranks(found.image) < ALWAYS_TRIED
        if group is None:
            rest, extra = np.flatnonzero(~chosen), min(MAX_EXTRA_PAIRS, EXTRA_PAIRS_PER_IMAGE * len(queries))
            chosen[rest[np.argsort(-found.promise[rest])[:extra]]] = True
        pairs = self.matcher.verified(found[chosen].pairs(), title)
        # A pair within one set is compared once, and counts for both of its images.
        return Closest.of(pairs if group is None else Pairs.concat([pairs, pairs.swapped()]), queries)


def read(
    images: pa.Table, store: Store, reader: tuple[Any, ...], per_shard: int, title: str, reporter: Reporter
) -> pa.Table:
    with reporter.stage(title, len(images)) as advance:
        return stages.through(images, per_shard, advance, reader[0], store, *reader[1:])
