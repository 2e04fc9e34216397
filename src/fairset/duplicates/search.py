"""Nearest-neighbour search on embeddings."""

from dataclasses import dataclass

import faiss
import numpy as np

DIMENSIONS = 128
MAX_FITTED = 50_000
# Full whitening (0.5) would blow up directions that hold only noise.
WHITENING_POWER = 0.375


@dataclass(frozen=True)
class Whitening:
    """Plays down what all of a set's pictures share, so that what tells them apart decides the search."""

    mean: np.ndarray
    matrix: np.ndarray

    @classmethod
    def fit(cls, vectors: np.ndarray) -> "Whitening":
        sample = np.unique(vectors[:: len(vectors) // MAX_FITTED + 1], axis=0).astype(np.float64)
        count, width = sample.shape
        # With few pictures, lean on no whitening at all: it would make every pair of them equally far apart.
        trust = count / (count + DIMENSIONS)
        mean = trust * sample.mean(0)
        covariance = (sample - mean).T @ (sample - mean) / count
        variances, directions = (values[..., ::-1][..., :DIMENSIONS] for values in np.linalg.eigh(covariance))
        variances = trust * variances.clip(0) + (1 - trust) * np.trace(covariance) / width + 1e-12
        return cls(mean.astype(np.float32), (directions / variances**WHITENING_POWER).astype(np.float32))

    def apply(self, vectors: np.ndarray) -> np.ndarray:
        whitened = (vectors - self.mean) @ self.matrix
        faiss.normalize_L2(whitened)
        return whitened


def nearest(base: np.ndarray, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Cosine similarities and rows of each query's nearest vectors, best first."""
    return faiss.knn(queries, base, min(count, len(base)), faiss.METRIC_INNER_PRODUCT)
