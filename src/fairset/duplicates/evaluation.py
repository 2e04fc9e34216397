"""The ciFAIR paper's table: each model's error on the old test set and on the fair one."""

from typing import Any

import numpy as np
from scipy.stats import binomtest, rankdata

DRAWS = 10_000


def _figure(value: float, low: float, high: float) -> dict[str, float]:
    return {"value": round(float(value), 6), "low": round(float(low), 6), "high": round(float(high), 6)}


def _error(*parts: np.ndarray) -> dict[str, float] | None:
    """With its Wilson interval."""
    wrong = np.concatenate(parts)
    return (
        _figure(wrong.mean(), *binomtest(int(wrong.sum()), len(wrong)).proportion_ci(method="wilson"))
        if len(wrong)
        else None
    )


def _row(kept: np.ndarray, removed: np.ndarray, added: np.ndarray) -> dict[str, Any]:
    """The gaps' intervals are a bootstrap in which both sets share their draw of the kept images."""
    rng = np.random.default_rng(0)
    shared, old_only, fair_only = (
        np.append(part.sum(), rng.binomial(len(part), (part.sum() + 0.5) / (len(part) + 1), DRAWS))
        for part in (kept, removed, added)
    )
    old, fair = (shared + old_only) / (len(kept) + len(removed)), (shared + fair_only) / (len(kept) + len(added))

    def drawn(values: np.ndarray) -> dict[str, float]:
        return _figure(values[0], *np.quantile(values, [0.025, 0.975]))

    return {
        "old_error": _error(kept, removed),
        "fair_error": _error(kept, added),
        "duplicate_error": _error(removed),
        "gap": drawn(fair - old),
        "relative_gap": drawn(fair[old > 0] / old[old > 0] - 1) if old[0] else None,
    }


def compare_models(wrong: dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]]) -> dict[str, Any]:
    """`wrong` says for each model where it errs: on the test images that were kept, removed and added."""
    rows: list[dict[str, Any]] = [{"model": name} | _row(*parts) for name, parts in wrong.items()]
    for name in ("old", "fair"):
        for row, rank in zip(rows, rankdata([row[f"{name}_error"]["value"] for row in rows], "min"), strict=True):
            row[f"{name}_rank"] = int(rank)
    changed = any(row["old_rank"] != row["fair_rank"] for row in rows)
    return {"models": sorted(rows, key=lambda row: row["old_rank"]), "ranking_changed": changed}
