"""Nearest-neighbour search on embeddings."""

from dataclasses import dataclass

import faiss
import numpy as np

DIMENSIONS = 128
MAX_FITTED = 50_000
# FAISS takes several kilobytes for each query in a call.
QUERIES_AT_ONCE = 10_000
# Full whitening (0.5) would blow up directions that hold only noise.
WHITENING_POWER = 0.375
MAX_EXACT_COMPARISONS, MIN_INDEXED = 50_000**2, 10_000
# The approximate index: vectors in a cell, cells that a query visits, and candidates rescored for each result.
CELL_SIZE, PROBES, RESCORED, TRAINING_PER_CELL = 256, 64, 3, 24


@dataclass(frozen=True)
class Whitening:
    """Plays down what all of a set's pictures share, so that what tells them apart decides the search."""

    mean: np.ndarray
    matrix: np.ndarray

    @classmethod
    def fit(cls, vectors: np.ndarray) -> "Whitening":
        sample = vectors[:: len(vectors) // MAX_FITTED + 1].astype(np.float32)
        count, width = sample.shape
        # With few pictures, lean on no whitening at all: it would make every pair of them equally far apart.
        trust = count / (count + DIMENSIONS)
        mean = trust * sample.mean(0)
        covariance = ((sample - mean).T @ (sample - mean) / count).astype(np.float64)
        variances, directions = (values[..., ::-1][..., :DIMENSIONS] for values in np.linalg.eigh(covariance))
        variances = trust * variances.clip(0) + (1 - trust) * np.trace(covariance) / width + 1e-12
        matrix = np.pad(directions / variances**WHITENING_POWER, ((0, 0), (0, DIMENSIONS - len(variances))))
        return cls(mean.astype(np.float32), matrix.astype(np.float32))

    def apply(self, vectors: np.ndarray) -> np.ndarray:
        whitened = np.empty((len(vectors), DIMENSIONS), np.float32)
        for start in range(0, len(vectors), MAX_FITTED):
            whitened[start : start + MAX_FITTED] = (vectors[start : start + MAX_FITTED] - self.mean) @ self.matrix
        faiss.normalize_L2(whitened)
        return whitened


def _index(base: np.ndarray, exact: bool, gpus: bool) -> faiss.Index:
    cells = max(1, min(len(base) // CELL_SIZE, int(4 * len(base) ** 0.5)))
    if on_gpu := gpus and faiss.get_num_gpus() > 0:
        layout = "Flat"  # A GPU compares a shard with every query sooner than a CPU searches an index.
    else:
        layout = "Flat" if exact else f"IVF{cells},PQ{DIMENSIONS // 2}x4fs,RFlat"
    index = faiss.index_factory(base.shape[1], layout, faiss.METRIC_INNER_PRODUCT)
    if on_gpu:
        index = faiss.index_cpu_to_all_gpus(index)
    elif not exact:
        clustered = faiss.extract_index_ivf(index)
        clustered.nprobe, clustered.cp.niter, clustered.cp.min_points_per_centroid = PROBES, 8, 1
        faiss.ParameterSpace().set_index_parameter(index, "k_factor_rf", RESCORED)
        index.train(base[:: max(1, len(base) // (TRAINING_PER_CELL * cells))])
    index.add(base)
    return index


def is_small(base: int, queries: int) -> bool:
    """Whether exact search is about as quick as building an index."""
    return base * queries <= MAX_EXACT_COMPARISONS or min(base, queries) < MIN_INDEXED


def nearest(
    base: np.ndarray, queries: np.ndarray, count: int, exact: bool = True, gpus: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Cosines and rows of each query's nearest vectors, best first. Where there are too few, the row is -1."""
    index = _index(base, exact, gpus)
    blocks = np.array_split(queries, len(queries) // QUERIES_AT_ONCE + 1)
    likeness, rows = map(np.concatenate, zip(*(index.search(block, count) for block in blocks), strict=True))
    return np.where(rows >= 0, likeness, -1), rows
