"""Candidate pairs, and which of them are worth comparing on pixels."""

from dataclasses import dataclass, replace

import numpy as np

from fairset.data.boxes import Rows
from fairset.duplicates.verification import grade, unverified

NEIGHBOURS = 10
# A copy stands out from a picture's other neighbours, or has so many fellow copies that all of them are close.
# Tiny copies stand out less than copies of photos do, and cost less to compare.
STANDS_OUT, TINY_STANDS_OUT, VERY_CLOSE, ALWAYS_TRIED = 0.2, 0.16, 0.8, 3
# A leak costs more than a duplicate within a split, so such pairs are tried sooner.
ACROSS_BONUS = 0.08


@dataclass(frozen=True)
class Pairs(Rows):
    image: np.ndarray
    match: np.ndarray
    likeness: np.ndarray  # The cosine of their embeddings.
    similarity: np.ndarray
    verified: np.ndarray

    @classmethod
    def of(cls, image: np.ndarray, match: np.ndarray, likeness: np.ndarray) -> "Pairs":
        return cls(image, match, likeness, unverified(likeness).astype(np.float64), np.zeros(len(image), bool))

    @classmethod
    def identical(cls, image: np.ndarray, match: np.ndarray) -> "Pairs":
        return cls(image, match, np.ones(len(image), np.float32), np.ones(len(image)), np.ones(len(image), bool))

    @property
    def grade(self) -> np.ndarray:
        return grade(self.similarity)

    @property
    def links(self) -> np.ndarray:
        return np.stack([self.image, self.match], 1)

    @property
    def keys(self) -> np.ndarray:
        """The same for a pair whichever image comes first."""
        return np.maximum(self.image, self.match).astype(np.int64) << 32 | np.minimum(self.image, self.match)

    def swapped(self) -> "Pairs":
        return replace(self, image=self.match, match=self.image)

    def unique(self) -> "Pairs":
        order = np.lexsort((-self.similarity, ~self.verified))
        return self[order[np.unique(self.keys[order], return_index=True)[1]]]


@dataclass(frozen=True)
class Candidates(Rows):
    image: np.ndarray
    match: np.ndarray
    likeness: np.ndarray
    rank: np.ndarray
    promise: np.ndarray

    @classmethod
    def of(cls, queries: np.ndarray, likeness: np.ndarray, matches: np.ndarray, across: bool) -> "Candidates":
        """From a search's results, in which a query may have found itself."""
        other = (matches >= 0) & (matches != queries[:, None])
        far = other & (np.arange(matches.shape[1]) >= NEIGHBOURS // 2)
        promise = likeness - ((likeness * far).sum(1) / np.maximum(far.sum(1), 1))[:, None] + ACROSS_BONUS * across
        image, rank = np.broadcast_to(queries[:, None], matches.shape), other.cumsum(1, dtype=np.int8) - 1
        return cls(*(values[other] for values in (image, matches, likeness, rank, promise)))

    def shortlist(self, cost: np.ndarray, allowance: float) -> np.ndarray:
        """The likely pairs, and then the next most promising ones while their total cost is within `allowance`."""
        stands_out = self.promise >= np.where(cost < 1, TINY_STANDS_OUT, STANDS_OUT)
        likely = self.rank < np.select([stands_out, self.likeness >= VERY_CLOSE], [ALWAYS_TRIED, ALWAYS_TRIED - 1])
        order = np.lexsort((-self.promise, ~likely))
        likely[order[np.cumsum(cost[order]) <= allowance]] = True
        return likely

    def pairs(self) -> Pairs:
        return Pairs.of(self.image, self.match, self.likeness)
