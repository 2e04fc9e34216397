"""A stored index's vectors in memory, kept in line with a file that other processes change too."""

import sqlite3
from collections.abc import Sequence

import faiss
import numpy as np

from fairset.duplicates.search import DIMENSIONS, Whitening

# The whitening is fitted anew whenever the index has grown by this factor.
REFIT_GROWTH = 1.5


class StoredVectors:
    """Keys only ever grow and removals are counted, so two look-ups tell whether anything has changed."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._index = faiss.IndexIDMap(faiss.IndexFlatIP(DIMENSIONS))
        self._fitted_on = self._last_key = self._removals = 0

    def __len__(self) -> int:
        return self._index.ntotal

    def _read(self, after: int) -> tuple[np.ndarray, np.ndarray]:
        rows = self._database.execute("SELECT key, vector FROM images WHERE key > ? ORDER BY key", [after]).fetchall()
        vectors = np.frombuffer(b"".join(vector for _, vector in rows), np.float16)
        return np.array([key for key, _ in rows], np.int64), vectors.reshape(len(rows) or 1, -1)

    def forget_removed(self) -> None:
        removals = self._database.execute("SELECT removals FROM about").fetchone()[0]
        if removals != self._removals and len(self):
            held = faiss.vector_to_array(self._index.id_map)
            stored = [key for (key,) in self._database.execute("SELECT key FROM images")]
            self._index.remove_ids(faiss.IDSelectorBatch(held[~np.isin(held, stored)]))
        self._removals = removals

    def catch_up(self) -> None:
        """Call it inside a transaction."""
        self.forget_removed()
        keys, vectors = self._read(self._last_key)
        if not len(keys):
            return
        if len(self) + len(keys) > REFIT_GROWTH * self._fitted_on:
            if len(self):
                keys, vectors = self._read(0)
            self._whitening, self._fitted_on = Whitening.fit(vectors), len(keys)
            self._index.reset()
        self._index.add_with_ids(self._whitening.apply(vectors), keys)
        self._last_key = int(keys[-1])

    def nearest(self, vectors: Sequence[np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
        """Cosines and keys of each vector's nearest, best first. Where there are too few, both are -1."""
        if not len(self):
            return np.full((len(vectors), count), -1.0), np.full((len(vectors), count), -1)
        likeness, keys = self._index.search(self._whitening.apply(np.stack(vectors)), count)
        return np.where(keys >= 0, likeness, -1), keys
