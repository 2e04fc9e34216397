"""A stored index of images that takes additions and removals, and answers without embedding the old ones again."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Self

import faiss
import numpy as np

from fairset.data.images import UnreadableImage
from fairset.duplicates import thumbnails
from fairset.duplicates.alignment import Picture
from fairset.duplicates.search import DIMENSIONS, Whitening
from fairset.duplicates.store import Glimpse, Store
from fairset.duplicates.verification import DIFFERENT, GRADES, NEAR, compare, grade
from fairset.errors import InputError

INDEX_FORMAT = 1
DATABASE, TRAINED_CNN = "index.sqlite", "cnn.safetensors"
# Change the default's version whenever its vectors change.
DEFAULT_ENCODER = "default/1"
SHORTLIST = 8
SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS about (encoder TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS images (
    key INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, split TEXT,
    width INTEGER NOT NULL, height INTEGER NOT NULL, vector BLOB NOT NULL, thumbnail BLOB NOT NULL
);
PRAGMA user_version = {INDEX_FORMAT};
COMMIT;
"""

# id, split, size, stored thumbnail, vector
Entry = tuple[str, str | None, tuple[int, int], bytes, np.ndarray]


@dataclass(frozen=True)
class Match:
    id: str
    split: str | None
    similarity: float
    grade: str
    flagged: bool


class DuplicateIndex:
    """Opens the index in `folder`, or starts an empty one. `encoder` must be the one that it was made with."""

    def __init__(self, folder: str | PathLike[str], encoder: str | None = None) -> None:
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._database = sqlite3.connect(self.folder / DATABASE, timeout=60)
        self._database.execute("PRAGMA secure_delete = ON")  # A removed image leaves no bytes behind.
        if (format := self._database.execute("PRAGMA user_version").fetchone()[0]) > INDEX_FORMAT:
            raise InputError(f"{folder} has format {format}, from a later Fairset. Upgrade to open it.")
        if not format:
            self._database.executescript(SCHEMA)
            with self._database:
                first = "INSERT INTO about SELECT ? WHERE NOT EXISTS (SELECT * FROM about)"
                self._database.execute(first, [self._identity(encoder or "default")])
        self.encoder: str = self._database.execute("SELECT encoder FROM about").fetchone()[0]
        if encoder:
            self._refuse_other(self._identity(encoder))
        self._keys, self._fitted_on, self._seen_version = np.zeros(0, np.int64), 0, None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.close()

    def __len__(self) -> int:
        return self._database.execute("SELECT count(*) FROM images").fetchone()[0]

    def _identity(self, encoder: str) -> str:
        if encoder != "cnn":
            return DEFAULT_ENCODER if encoder == "default" else encoder
        if not (self.folder / TRAINED_CNN).exists():
            raise InputError(f"{self.folder} holds no trained CNN. `fairset dedup --encoder cnn` makes such an index.")
        return "cnn/" + hashlib.sha256((self.folder / TRAINED_CNN).read_bytes()).hexdigest()[:16]

    def _refuse_other(self, identity: str) -> None:
        if identity != self.encoder:
            raise InputError(f"{self.folder} holds vectors of {self.encoder}, which those of {identity} can't join.")

    @cached_property
    def _embed(self) -> Callable[[Sequence[np.ndarray]], np.ndarray]:
        from fairset.models.embedder import load_embedder

        if self.encoder.startswith("cnn/"):
            self._refuse_other(self._identity("cnn"))
            return load_embedder(str(self.folder / TRAINED_CNN)).embed
        return load_embedder("default" if self.encoder == DEFAULT_ENCODER else self.encoder).embed

    def _describe(self, image: bytes) -> tuple[tuple[int, int], bytes, np.ndarray]:
        try:
            glimpse = Glimpse.of(image)
        except UnreadableImage as error:
            raise InputError(f"The image can't be read: {error}.") from None
        return glimpse.size, thumbnails.to_bytes(glimpse.pixels), self._embed([glimpse.pixels])[0]

    def add(self, id: str, image: bytes, split: str | None = None) -> None:
        """Stores an image file's content under `id`, in place of any that had it."""
        self.add_embedded([(id, split, *self._describe(image))], self.encoder)

    def add_embedded(self, entries: Iterable[Entry], encoder: str) -> None:
        self._refuse_other(self._identity(encoder))
        rows = (
            (id, split, *size, vector.astype(np.float16).tobytes(), content)
            for id, split, size, content, vector in entries
        )
        with self._database:
            self._database.executemany("REPLACE INTO images VALUES (NULL, ?, ?, ?, ?, ?, ?)", rows)

    def remove(self, id: str) -> bool:
        """Erases an image's id, tag, vector and thumbnail. Says whether it was there."""
        with self._database:
            removed = self._database.execute("DELETE FROM images WHERE id = ?", [id]).rowcount > 0
        if self._fitted_on:
            self._catch_up()
        return removed

    def _stored_vectors(self, after: int) -> tuple[np.ndarray, np.ndarray]:
        rows = self._database.execute("SELECT key, vector FROM images WHERE key > ? ORDER BY key", [after]).fetchall()
        vectors = np.frombuffer(b"".join(vector for _, vector in rows), np.float16)
        return np.array([key for key, _ in rows], np.int64), vectors.reshape(len(rows) or 1, -1)[: len(rows)]

    def _catch_up(self) -> None:
        """Brings the vectors in memory in line with the file, which other processes may have changed too."""
        version = self._database.execute("PRAGMA data_version").fetchone()[0], self._database.total_changes
        if version == self._seen_version:
            return
        self._seen_version = version  # type: ignore[assignment]
        if len(self) > 1.5 * self._fitted_on:  # The whitening is fitted anew as the index grows.
            self._keys, vectors = self._stored_vectors(0)
            self._whitening, self._fitted_on = Whitening.fit(vectors), len(vectors)
            self._vectors = faiss.index_factory(DIMENSIONS, "IDMap,Flat", faiss.METRIC_INNER_PRODUCT)
            self._vectors.add_with_ids(self._whitening.apply(vectors), self._keys)
        elif self._fitted_on:
            keys, vectors = self._stored_vectors(int(self._keys.max(initial=0)))
            self._vectors.add_with_ids(self._whitening.apply(vectors), keys)
            self._keys = np.concatenate([self._keys, keys])
            if len(self._keys) != len(self):
                present = np.isin(self._keys, [key for (key,) in self._database.execute("SELECT key FROM images")])
                self._vectors.remove_ids(faiss.IDSelectorBatch(self._keys[~present]))
                self._keys = self._keys[present]

    def query(self, image: bytes) -> list[Match]:
        """The stored images that are at least very similar to an image file's content, best first."""
        size, content, vector = self._describe(image)
        self._catch_up()
        if not len(self._keys):
            return []
        picture, matches = Picture(thumbnails.from_bytes(content), size), []
        likeness, keys = self._vectors.search(self._whitening.apply(vector[None]), SHORTLIST)
        for key, cosine in zip(keys[0].tolist(), likeness[0].tolist(), strict=True):
            stored = self._database.execute(
                "SELECT id, split, width, height, thumbnail FROM images WHERE key = ?", [key]
            )
            for id, split, width, height, thumbnail in stored.fetchall():
                similarity = compare(
                    picture, Picture(thumbnails.from_bytes(thumbnail), (width, height)), cosine
                ).similarity
                if (graded := grade(np.array([similarity]))[0]) != DIFFERENT:
                    matches.append(Match(id, split, similarity, GRADES[graded], bool(graded <= NEAR)))
        return sorted(matches, key=lambda match: -match.similarity)


def write_index(
    folder: Path, encoder: str, store: Store, rows: np.ndarray, ids: np.ndarray, splits: np.ndarray, vectors: np.ndarray
) -> None:
    """A run's images as an index."""
    stored = (entry[::-1] for entry in map(store.reader().entry, rows))
    entries = (
        (id, split, *entry, vector) for id, split, entry, vector in zip(ids, splits, stored, vectors, strict=True)
    )
    with DuplicateIndex(folder, encoder) as index:
        index.add_embedded(entries, encoder)
