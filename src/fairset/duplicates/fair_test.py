"""Writes the test set without its duplicates, and with pool images of the same classes in their places."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fairset.data.columns import only
from fairset.data.selection import adopt, write_selection
from fairset.duplicates.findings import Collection


def _assigned(category: np.ndarray, removed: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """For each removed row, the next candidate of its class, or -1 where they ran out."""
    by_class: dict[str | None, list[int]] = {}
    for row in candidates[::-1].tolist():
        by_class.setdefault(category[row], []).append(row)
    return np.array([by_class[name].pop() if by_class.get(name) else -1 for name in category[removed]], int)


def write_fair_test(
    collection: Collection, is_removed: np.ndarray, candidates: np.ndarray, out: Path, link: bool
) -> tuple[pa.Table, dict[str, Any]]:
    """Returns what stands in for each removed image, and the figures. `candidates` are rows, in order of preference."""
    dataset = collection.test or collection.main
    rows = collection.rows(dataset)
    is_test = collection.split[rows] == "test"
    removed, kept = rows[is_test & is_removed[rows]], is_test & ~is_removed[rows]
    chosen, names, added = _assigned(collection.category, removed, candidates), np.full(len(removed), None), None
    replaced = chosen >= 0
    if collection.pool and replaced.any():
        pool_rows = chosen[replaced] - collection.rows(collection.pool)[0]
        added = adopt(dataset, collection.pool, pool_rows, removed[replaced] - rows[0])
        names[replaced] = added.names
    columns = {
        "image": collection.names[removed],
        "label": collection.category[removed],
        "replacement": names,
        "pool_image": only(replaced, collection.names[chosen]),
    }
    unreplaced = Counter(name or "no class" for name in collection.category[removed[~replaced]])
    figures = {
        "images": int(kept.sum() + replaced.sum()),
        "removed": len(removed),
        "replaced": int(replaced.sum()),
        "pool_ran_out": dict(unreplaced) if collection.pool else {},
        "not_carried": write_selection(dataset, kept, out, link, added),
    }
    return pa.table({name: pa.array(values, pa.string()) for name, values in columns.items()}), figures
