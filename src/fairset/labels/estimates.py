"""The audit figures, as expected from the issues' probabilities."""

from dataclasses import dataclass

import numpy as np

from fairset.labels.kinds import MISSING, SPURIOUS
from fairset.labels.verdict import Issues

DRAWS = 4000


@dataclass(frozen=True)
class Interval:
    """An estimate, with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Estimates:
    labels: int
    wrong_labels: float
    missing_labels: float
    semantic_accuracy: Interval
    mislabel_rate: Interval
    missing_label_rate: Interval
    frames_without_error: float


def _count(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The expected count of errors, then draws of it.

    Beside each issue's own chance, all share one scale, which was set from about half of the errors.
    """
    mean = probabilities.sum() + 1e-9
    variance = (probabilities * (1 - probabilities)).sum() + 2 * mean + 1
    return np.concatenate([[mean], rng.gamma((mean + 0.5) ** 2 / variance, variance / (mean + 0.5), DRAWS)])


def _interval(values: np.ndarray) -> Interval:
    low, high = np.quantile(values[1:], [0.025, 0.975])
    return Interval(*(round(float(value), 5) for value in (values[0], min(low, values[0]), max(high, values[0]))))


def estimate(issues: Issues, applied: np.ndarray, labels_per_image: np.ndarray, kept: np.ndarray) -> Estimates:
    """For the `kept` images, after the `applied` repairs. A repair may itself be wrong, and counts for that."""
    applied, issues = applied[kept[issues.image]], issues[kept[issues.image]]
    added, deleted = applied & (issues.kind == MISSING), applied & (issues.kind == SPURIOUS)
    labels = int(labels_per_image[kept].sum() + added.sum() - deleted.sum())
    chance = np.where(applied, 1 - issues.certainty, issues.probability)
    is_missing = ((issues.kind == MISSING) & ~applied) | deleted
    rng = np.random.default_rng(0)
    wrong, missing = _count(chance[~is_missing], rng).clip(max=labels), _count(chance[is_missing], rng)
    correct = np.maximum(labels - wrong, 1)
    flawless = np.exp(np.bincount(issues.image, np.log1p(-chance.clip(max=1 - 1e-9)), len(kept)))[kept]
    return Estimates(
        labels,
        round(float(wrong[0]), 1),
        round(float(missing[0]), 1),
        _interval((labels - wrong) / np.maximum(labels + missing, 1)),
        _interval(wrong / correct),
        _interval(missing / correct),
        round(float(flawless.mean()), 5),
    )
