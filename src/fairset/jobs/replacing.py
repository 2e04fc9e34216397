"""Picks images from a pool to stand in for the test images that were removed."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from fairset.duplicates.fair_test import write_fair_test
from fairset.duplicates.findings import POOL, Collection
from fairset.duplicates.groups import keepers
from fairset.duplicates.pairs import ALWAYS_TRIED
from fairset.duplicates.verification import SIMILAR
from fairset.jobs.matching import Matcher
from fairset.jobs.run_folder import RunFolder
from fairset.jobs.settings.dedup import DedupSettings

# Candidates are tried in waves, a little more than are still needed, because most pass.
SPARE = 2
# A review may skip candidates or find more duplicates, so each class has this many more, and half its need again.
RESERVE = 3
NEIGHBOURS_SHOWN = 3
CANDIDATES = pa.schema([
    ("image", pa.string()),
    ("label", pa.string()),
    ("path", pa.string()),
    ("position", pa.int64()),
    ("row", pa.int64()),
    ("neighbours", pa.list_(pa.struct([("row", pa.int64()), ("similarity", pa.float64())]))),
    ("thumbnail", pa.binary()),
])  # fmt: skip


def _links(matcher: Matcher, queries: np.ndarray, base: np.ndarray, across: bool) -> np.ndarray:
    """Pairs that are even very similar: a replacement must be beyond doubt."""
    candidates = matcher.candidates(queries, base, across)
    pairs = matcher.verified(candidates[candidates.rank < ALWAYS_TRIED].pairs(), "Checking replacements")
    return pairs[pairs.grade <= SIMILAR].links


def _candidates(matcher: Matcher, collection: Collection, needed: Counter[str | None], seed: int) -> np.ndarray:
    """Pool images that match nothing else, nor each other: of each class what is needed, if the pool has it."""
    category, everything = collection.category, np.arange(len(collection.stage))
    members = np.flatnonzero(matcher.usable & (collection.stage != POOL))
    untried = (
        np.random.default_rng(seed).permutation(np.flatnonzero(matcher.usable & (collection.stage == POOL))).tolist()
    )
    chosen, spare = np.zeros(0, int), SPARE
    while lacking := needed - Counter(category[chosen]):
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
    return chosen


def _candidate_table(matcher: Matcher, collection: Collection, rows: np.ndarray) -> pa.Table:
    """Each with its thumbnail and its nearest images in the run, so that a review needs no model and no pool."""
    near = matcher.candidates(rows, np.flatnonzero(matcher.usable & (collection.stage != POOL)), across=True)
    pairs = matcher.verified(near[near.rank < NEIGHBOURS_SHOWN].pairs(), "Comparing replacements with neighbours")
    neighbours: dict[int, list[dict[str, Any]]] = {row: [] for row in rows.tolist()}
    for n in np.argsort(-pairs.similarity, kind="stable"):
        neighbours[pairs.image[n]].append({"row": pairs.match[n], "similarity": pairs.similarity[n]})
    reader = matcher.store.reader()
    columns = {
        "image": collection.names[rows],
        "label": collection.category[rows],
        "path": collection.column("path")[rows],
        "position": pa.array(collection.column("position")[rows], pa.int64(), from_pandas=True),
        "row": rows,
        "neighbours": list(neighbours.values()),
        "thumbnail": [reader.entry(row)[0] for row in rows],
    }
    return pa.table(columns, CANDIDATES)


def fair_test(
    matcher: Matcher, collection: Collection, removed: np.ndarray, settings: DedupSettings, run: RunFolder
) -> dict[str, Any]:
    """Writes the fair test set and its tables, and returns its figures. `removed` has a row for each image."""
    candidates, is_test = np.zeros(0, int), collection.split == "test"
    if collection.pool:
        gone = Counter(collection.category[is_test & removed])
        needed = Counter({name: gone[name] + gone[name] // 2 + RESERVE for name in collection.category[is_test]})
        candidates = _candidates(matcher, collection, needed, settings.seed)
        run.write_table("candidates", _candidate_table(matcher, collection, candidates))
    table, figures = write_fair_test(collection, removed, candidates, run.path / "fair_test", settings.link_images)
    run.write_table("replacements", table)
    return figures
