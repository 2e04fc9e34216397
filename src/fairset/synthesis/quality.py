"""How close a synthetic set's features are to the real set's, at sample sizes of a few hundred."""

import numpy as np
from scipy.spatial.distance import cdist

from fairset.synthesis.checks import Check

MIN_SAMPLE = 10
REAL_REPEATS, SYNTHETIC_SETS = 40, 10
COVERAGE_NEIGHBOURS, MIN_COVERAGE_SHARE = 5, 0.5


def frechet_distance(a: np.ndarray, b: np.ndarray) -> float:
    """From the samples' singular values, which stays exact where there are fewer images than dimensions."""
    x, y = ((v - v.mean(0, dtype=np.float64)) / np.sqrt(len(v) - 1) for v in (a, b))
    shared = np.linalg.svd(x @ y.T, compute_uv=False).sum()
    return float(np.square(a.mean(0) - b.mean(0)).sum() + np.square(x).sum() + np.square(y).sum() - 2 * shared)


def kernel_distance(a: np.ndarray, b: np.ndarray) -> float:
    """KID: the unbiased squared MMD under the cubic kernel."""

    def mean_kernel(x: np.ndarray, y: np.ndarray) -> float:
        values = (x.astype(np.float64) @ y.T / x.shape[1] + 1) ** 3
        return values[~np.eye(len(x), dtype=bool)].mean() if x is y else values.mean()

    return float(mean_kernel(a, a) + mean_kernel(b, b) - 2 * mean_kernel(a, b))


def coverage(real: np.ndarray, other: np.ndarray) -> float:
    """The share of real images with one of `other` among their nearest neighbours (Naeem et al., 2020)."""
    radius = np.sort(cdist(real, real), axis=1)[:, COVERAGE_NEIGHBOURS]
    return float((cdist(real, other).min(1) < radius).mean())


def _draws(real: np.ndarray, synthetic: np.ndarray, seed: int) -> tuple[list[tuple[np.ndarray, np.ndarray]], ...]:
    """Pairs of samples, all of one size: real against other real, and real against synthetic."""
    rng, size = np.random.default_rng(seed), min(len(real) // 2, len(synthetic))
    halves = [(order[:size], order[size : 2 * size]) for order in (rng.permutation(real) for _ in range(REAL_REPEATS))]
    return halves, [(half, rng.permutation(synthetic)[:size]) for half, _ in halves[:SYNTHETIC_SETS]]


def too_few(real: int, synthetic: int) -> str | None:
    enough = min(real // 2, synthetic) >= MIN_SAMPLE
    return None if enough else f"it needs {2 * MIN_SAMPLE} real and {MIN_SAMPLE} accepted images"


def distance_check(name: str, real: np.ndarray, synthetic: np.ndarray, seed: int, slack: float) -> Check:
    """The study's protocol, at equal sample sizes. Ten real samples miss its bar four times in ten, hence `slack`."""
    among_real, across = _draws(real, synthetic, seed)
    bar = float(np.quantile([frechet_distance(*pair) for pair in among_real], 0.95))
    distances, size = [frechet_distance(*pair) for pair in across], len(across[0][0])
    met = sum(distance < bar for distance in distances)
    return Check.judged(
        name,
        max(distances) < slack * bar,
        f"{min(distances):.1f} to {max(distances):.1f} in {len(across)} draws of {size}; {met} meet the study's bar",
        f"each under {slack * bar:.1f}: {slack:g} times the study's bar, the 95th percentile among real samples",
        distances=distances,
        real_95th_percentile=bar,
        sample_size=size,
    )


def kid_check(name: str, real: np.ndarray, synthetic: np.ndarray, seed: int) -> Check:
    ours, theirs = (
        float(np.mean([kernel_distance(*pair) for pair in pairs])) for pairs in _draws(real, synthetic, seed)[::-1]
    )
    return Check(name, "reported", f"{ours:.3f}; among real samples {theirs:.3f}", figures={"kid": ours})


def coverage_check(name: str, real: np.ndarray, synthetic: np.ndarray, seed: int) -> Check:
    ours, theirs = (
        float(np.mean([coverage(*pair) for pair in pairs])) for pairs in _draws(real, synthetic, seed)[::-1]
    )
    rule = f"at least {MIN_COVERAGE_SHARE:.0%} of the {theirs:.2f} that other real images reach"
    return Check.judged(name, ours >= MIN_COVERAGE_SHARE * theirs, f"{ours:.2f}", rule, coverage=ours)
