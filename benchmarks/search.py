"""Recall, time and memory of the approximate search, from 100,000 to a million vectors.

No million real images are at hand, so the vectors are drawn: from a mixture of Gaussians fitted to the embeddings in
a dedup run's index, with one in ten a disturbed copy of another. Every vector is a query, as in a real run.
"""

import argparse
import sqlite3
import sys
import time
from pathlib import Path

import faiss
import numpy as np
from measure import report, report_machine, timed

from fairset.duplicates.pairs import NEIGHBOURS
from fairset.duplicates.search import DIMENSIONS, Whitening
from fairset.jobs.cluster import connected
from fairset.jobs.matching import nearest

COMPONENTS, CHECKED, COPY_SHARE = 64, 3000, 0.1


def draw(index: Path, count: int, rng: np.random.Generator) -> np.ndarray:
    stored = sqlite3.connect(index / "index.sqlite").execute("SELECT vector FROM images")
    real = np.stack([np.frombuffer(vector, np.float16) for (vector,) in stored])
    real = Whitening.fit(real).apply(real)
    clusters = faiss.Kmeans(DIMENSIONS, COMPONENTS, niter=10)
    clusters.train(real)
    real_part, part = clusters.assign(real)[1], rng.choice(clusters.assign(real)[1], count)
    vectors = np.empty((count, DIMENSIONS), np.float32)
    for n in range(COMPONENTS):
        own = real[real_part == n]
        vectors[part == n] = rng.multivariate_normal(own.mean(0), np.cov(own.T), (part == n).sum(), method="eigh")
    faiss.normalize_L2(vectors)
    # The cosines between ciFAIR's duplicates: most are above 0.8, and a few in a hundred near 0.6.
    copies = int(COPY_SHARE * count)
    cosine = 1 - rng.gamma(2, 0.065, (copies, 1)).clip(max=0.5)
    vectors[:copies] = cosine * vectors[copies : 2 * copies] + np.sqrt(1 - cosine**2) * vectors[-copies:][
        ::-1
    ] * rng.choice([-1, 1], (copies, DIMENSIONS))
    faiss.normalize_L2(vectors)
    return vectors


def measure(index: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    vectors = draw(index, count, rng)
    with connected():
        started = time.monotonic()
        found = nearest(vectors, vectors, NEIGHBOURS + 1)[1]
        seconds = time.monotonic() - started

    def recall(rows: np.ndarray) -> float:
        exact = faiss.knn(vectors[rows], vectors, 2, faiss.METRIC_INNER_PRODUCT)[1][:, 1:]
        return round(float((found[rows] == exact).any(1).mean()), 4)

    copies = int(COPY_SHARE * count)
    recalls = {
        "recall_for_copies": recall(rng.choice(copies, CHECKED)),
        "recall_for_any": recall(rng.choice(count, CHECKED)),
    }
    report(f"search of {count:,} vectors", recalls | {"search_seconds": round(seconds, 1)}, sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path, help="the index folder of a dedup run on real images")
    parser.add_argument("--counts", nargs="+", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--one", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        measure(arguments.index, arguments.one)
        return
    report_machine()
    for count in arguments.counts:
        report(
            f"whole process for {count:,} vectors", timed([sys.executable, __file__, arguments.index, "--one", count])
        )


if __name__ == "__main__":
    main()
