"""Picks images from a pool to stand in for the test images that were removed."""

from collections import Counter

import numpy as np

from fairset.duplicates.findings import POOL, Collection
from fairset.duplicates.groups import keepers
from fairset.duplicates.pairs import ALWAYS_TRIED
from fairset.duplicates.verification import SIMILAR
from fairset.jobs.matching import Matcher

# Candidates are tried in waves, a little more than are still needed, because most pass.
SPARE = 2


def _links(matcher: Matcher, queries: np.ndarray, base: np.ndarray, across: bool) -> np.ndarray:
    """Pairs that are even very similar: a replacement must be beyond doubt."""
    candidates = matcher.candidates(queries, base, across)
    pairs = matcher.verified(candidates[candidates.rank < ALWAYS_TRIED].pairs(), "Checking replacements")
    return pairs[pairs.grade <= SIMILAR].links


def choose_replacements(matcher: Matcher, collection: Collection, removed: np.ndarray, seed: int) -> np.ndarray:
    """For each removed row, a pool image of its class that matches nothing else; or -1 where the pool ran out."""
    category, everything = collection.category, np.arange(len(collection.stage))
    members = np.flatnonzero(matcher.usable & (collection.stage != POOL))
    untried = (
        np.random.default_rng(seed).permutation(np.flatnonzero(matcher.usable & (collection.stage == POOL))).tolist()
    )
    chosen, spare = np.zeros(0, int), SPARE
    while lacking := Counter(category[removed]) - Counter(category[chosen]):
        wanted, wave, rest = {name: count + spare for name, count in lacking.items()}, list[int](), list[int]()
        for row in untried:
            wanted[category[row]] = wanted.get(category[row], 0) - 1
            (wave if wanted[category[row]] >= 0 else rest).append(row)
        if not wave:
            break
        untried, spare = rest, 4 * spare
        fresh = np.setdiff1d(wave, _links(matcher, np.array(wave), np.concatenate([members, chosen]), across=True))
        while len(links := _links(matcher, fresh, fresh, across=False)):
            fresh = fresh[keepers(everything, links)[fresh] == fresh]
        chosen = np.concatenate([chosen, fresh])
    by_class: dict[str | None, list[int]] = {}
    for row in chosen[::-1].tolist():
        by_class.setdefault(category[row], []).append(row)
    return np.array([by_class[name].pop() if by_class.get(name) else -1 for name in category[removed]], int)
