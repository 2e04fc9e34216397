"""The statistics of a review. SciPy loads its parts on first use, which keeps them out of the start-up time."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import scipy

DRAWS = 20_000


def interval(value: float, low: float, high: float) -> dict[str, float]:
    return {"value": round(float(value), 5), "low": round(float(low), 5), "high": round(float(high), 5)}


def clustered_share(hits: np.ndarray, totals: np.ndarray) -> dict[str, float]:
    """A share of things that were sampled in clusters, such as labels in frames, with its 95% interval.

    Errors come in heaps, so this is Korn and Graubard's interval: Clopper-Pearson at the effective sample size.
    """
    share, size = hits.sum() / totals.sum(), float(totals.sum())
    spread = np.square(hits - share * totals).sum() / totals.sum() ** 2 * len(hits) / max(len(hits) - 1, 1)
    if spread > 0:
        widening = scipy.special.stdtrit(len(hits) - 1, 0.975) / scipy.special.ndtri(0.975)
        size = min(size, share * (1 - share) / spread / widening**2)
    low = scipy.special.betaincinv(share * size, (1 - share) * size + 1, 0.025) if share > 0 else 0
    high = scipy.special.betaincinv(share * size + 1, (1 - share) * size, 0.975) if share < 1 else 1
    return interval(share, low, high)


def stratified_count(bands: Sequence[tuple[int, int, int]]) -> dict[str, float]:
    """How many hits there are, from each band's size, sample size and hits. The interval has Jeffreys' priors."""
    rng, (size, seen, hits) = np.random.default_rng(0), np.array(bands).T
    shares = rng.beta(hits + 0.5, seen - hits + 0.5, (DRAWS, len(bands)))
    low, high = np.quantile((hits + rng.binomial(size - seen, shares)).sum(1), [0.025, 0.975])
    value = (size * hits / seen).sum()
    return interval(round(value), min(round(low), round(value)), max(round(high), round(value)))


def picking_p_value(hits: int, half: int) -> float:
    """Two-sided and exact: the chance that blind picks of half the images are at least this far from half right."""
    outcomes = np.arange(half + 1)
    chances = scipy.special.comb(half, outcomes) ** 2 / scipy.special.comb(2 * half, half)
    return min(1.0, float(chances[abs(2 * outcomes - half) >= abs(2 * hits - half)].sum()))


def agreement(votes: Iterable[dict[str, str]]) -> list[dict[str, Any]]:
    """For each two raters, from each item's votes: the items in common, the share alike, and Cohen's kappa."""
    shared: dict[tuple[str, str], list[tuple[str, str]]] = {}
    for item in votes:
        for a, b in combinations(sorted(item), 2):
            shared.setdefault((a, b), []).append((item[a], item[b]))
    rows = []
    for raters, pairs in sorted(shared.items()):
        alike = sum(ours == theirs for ours, theirs in pairs) / len(pairs)
        first, second = (Counter(side) for side in zip(*pairs, strict=True))
        chance = sum(first[vote] * second[vote] for vote in first) / len(pairs) ** 2
        kappa = round((alike - chance) / (1 - chance), 3) if chance < 1 else None
        rows.append({"raters": list(raters), "items": len(pairs), "agreement": round(alike, 4), "kappa": kappa})
    return rows
