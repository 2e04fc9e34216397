"""A stored index of images that takes additions and removals, and answers without embedding the old ones again."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Literal, Self

import numpy as np

from fairset.data.images import UnreadableImage
from fairset.duplicates import thumbnails
from fairset.duplicates.alignment import Picture
from fairset.duplicates.index_vectors import StoredVectors
from fairset.duplicates.pairs import NEIGHBOURS, Candidates
from fairset.duplicates.store import Glimpse, Store
from fairset.duplicates.verification import DIFFERENT, GRADES, NEAR, compare, grade
from fairset.errors import InputError
from fairset.models.embedder import DEFAULT_ENCODER, Embed, load_embedder

INDEX_FORMAT = 1
DATABASE, TRAINED_CNN = "index.sqlite", "cnn.safetensors"
# Beside the likely neighbours, the nearest are compared on pixels: this many divided by the index's size, at least 1.
# So a small index is searched deeply, as a small set is by `fairset dedup`.
ALLOWANCE = 2000
# Tiny pictures are compared in this share of the time that photos take.
TINY_COST = 1 / 8
SCHEMA = (
    "CREATE TABLE about (encoder TEXT NOT NULL, removals INTEGER NOT NULL DEFAULT 0)",
    """CREATE TABLE images (
        key INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, split TEXT,
        fingerprint BLOB NOT NULL, retry_key TEXT,
        width INTEGER NOT NULL, height INTEGER NOT NULL, vector BLOB NOT NULL, thumbnail BLOB NOT NULL
    )""",
    "CREATE INDEX by_fingerprint ON images (fingerprint)",
    "CREATE TRIGGER removal AFTER DELETE ON images BEGIN UPDATE about SET removals = removals + 1; END",
    f"PRAGMA user_version = {INDEX_FORMAT}",
)

# id, split, size, stored thumbnail, vector
Entry = tuple[str, str | None, tuple[int, int], bytes, np.ndarray]


@dataclass(frozen=True)
class Match:
    id: str
    split: str | None
    similarity: float
    grade: str
    flagged: bool


@dataclass(frozen=True)
class Probe:
    """An image as the index takes it."""

    size: tuple[int, int]
    thumbnail: bytes
    vector: np.ndarray
    similarities: dict[int, float] = field(default_factory=dict)  # To the stored images compared so far, by key.

    @cached_property
    def fingerprint(self) -> bytes:
        return hashlib.sha256(f"{self.size[0]} {self.size[1]} ".encode() + self.thumbnail).digest()

    @cached_property
    def picture(self) -> Picture:
        return Picture(thumbnails.from_bytes(self.thumbnail), self.size)


@dataclass(frozen=True)
class Offer:
    """An image to store if it is new. Offered again with the same `retry_key`, it gets the same answer."""

    probe: Probe
    id: str
    split: str | None = None
    retry_key: str | None = None


@dataclass(frozen=True)
class Outcome:
    status: Literal["added", "duplicate", "id taken"]
    matches: list[Match]


class DuplicateIndex:
    """Opens the index in `folder`, or starts an empty one. `encoder` must be the one that it was made with."""

    def __init__(self, folder: str | PathLike[str], encoder: str | None = None, read_only: bool = False) -> None:
        self.folder = Path(folder)
        if not read_only:
            self.folder.mkdir(parents=True, exist_ok=True)
        address = (self.folder / DATABASE).absolute().as_uri() + ("?mode=ro" if read_only else "")
        try:
            self._database = sqlite3.connect(address, uri=True, timeout=60, isolation_level=None)
            self._vectors = StoredVectors(self._database)
            self._prepare(encoder)
        except sqlite3.DatabaseError as error:
            raise InputError(f"{folder} can't be opened as a duplicate index: {error}.") from None
        if encoder:
            self._refuse_other(self._identity(encoder))

    def _prepare(self, encoder: str | None) -> None:
        self._database.execute("PRAGMA secure_delete = ON")  # A removed image leaves no bytes behind.
        self._database.execute("PRAGMA synchronous = EXTRA")  # A commit survives a loss of power.
        self._database.execute("PRAGMA recursive_triggers = ON")  # A replaced image counts as a removal.
        if (format := self._format()) > INDEX_FORMAT:
            raise InputError(f"{self.folder} has format {format}, from a later Fairset. Upgrade to open it.")
        if not format:
            with self._transaction("IMMEDIATE"):
                if not self._format():  # Another process may have been quicker.
                    for statement in SCHEMA:
                        self._database.execute(statement)
                    self._database.execute("INSERT INTO about VALUES (?, 0)", [self._identity(encoder or "default")])
        self.encoder: str = self._database.execute("SELECT encoder, removals FROM about").fetchone()[0]

    def _format(self) -> int:
        return self._database.execute("PRAGMA user_version").fetchone()[0]

    @contextmanager
    def _transaction(self, kind: Literal["DEFERRED", "IMMEDIATE"]) -> Iterator[None]:
        """An IMMEDIATE one keeps every other writer waiting, in whichever process."""
        self._database.execute(f"BEGIN {kind}")
        try:
            yield
            self._database.commit()
        except BaseException:
            self._database.rollback()
            self._vectors = StoredVectors(self._database)  # They may hold rows that were never stored.
            raise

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
    def _embed(self) -> Embed:
        if self.encoder.startswith("cnn/"):
            self._refuse_other(self._identity("cnn"))
            return load_embedder(str(self.folder / TRAINED_CNN))
        return load_embedder("default" if self.encoder == DEFAULT_ENCODER else self.encoder)

    def probes(self, glimpses: Sequence[Glimpse]) -> list[Probe]:
        """Embeds the images in one batch."""
        if not glimpses:
            return []
        vectors = self._embed([glimpse.pixels for glimpse in glimpses])
        return [
            Probe(glimpse.size, thumbnails.to_bytes(glimpse.pixels), vector)
            for glimpse, vector in zip(glimpses, vectors, strict=True)
        ]

    def _probe(self, image: bytes) -> Probe:
        try:
            return self.probes([Glimpse.of(image)])[0]
        except UnreadableImage as error:
            raise InputError(f"The image can't be read: {error}.") from None

    def _store(self, offer: Offer) -> None:
        probe = offer.probe
        vector = probe.vector.astype(np.float16).tobytes()
        row = offer.id, offer.split, probe.fingerprint, offer.retry_key, *probe.size, vector, probe.thumbnail
        self._database.execute("REPLACE INTO images VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def add(self, id: str, image: bytes, split: str | None = None) -> None:
        """Stores an image file's content under `id`, in place of any that had it."""
        self._store(Offer(self._probe(image), id, split))

    def add_embedded(self, entries: Iterable[Entry], encoder: str) -> None:
        self._refuse_other(self._identity(encoder))
        with self._transaction("IMMEDIATE"):
            for id, split, size, thumbnail, vector in entries:
                self._store(Offer(Probe(size, thumbnail, vector), id, split))

    def add_if_new(self, id: str, image: bytes, split: str | None = None, retry_key: str | None = None) -> Outcome:
        """Stores an image unless it has a flagged match or its id is taken. Of two that race, just one is added."""
        return self.admit([Offer(self._probe(image), id, split, retry_key)])[0]

    def admit(self, offers: Sequence[Offer]) -> list[Outcome]:
        """`add_if_new` for each in turn, in one commit."""
        if not offers:
            return []
        # Pixels are compared before the lock is taken. Under it, only what has arrived since is left to compare.
        self.matches([offer.probe for offer in offers])
        with self._transaction("IMMEDIATE"):
            return [self._admit(offer) for offer in offers]

    def _admit(self, offer: Offer) -> Outcome:
        self._vectors.catch_up()
        found = self._matches(offer.probe, *self._vectors.nearest([offer.probe.vector], NEIGHBOURS))
        holder = "SELECT key, fingerprint = ? AND retry_key = ? FROM images WHERE id = ?"
        held = self._database.execute(holder, [offer.probe.fingerprint, offer.retry_key, offer.id]).fetchone()
        own_key, is_retry = held or (0, False)
        if is_retry:
            return Outcome("added", [match for key, match in found.items() if key < own_key and not match.flagged])
        matches = list(found.values())
        if any(match.flagged for match in matches):
            return Outcome("duplicate", matches)
        if held:
            return Outcome("id taken", matches)
        self._store(offer)
        return Outcome("added", matches)

    def remove(self, id: str) -> bool:
        """Erases an image's id, tag, vector and thumbnail. Says whether it was there."""
        return bool(self.remove_all([id]))

    def remove_all(self, ids: Iterable[str]) -> list[str]:
        """Removes images in one commit, and returns the ids of those that were there."""
        with self._transaction("IMMEDIATE"):
            removed = [id for id in ids if self._database.execute("DELETE FROM images WHERE id = ?", [id]).rowcount]
            self._vectors.forget_removed()
        return removed

    def query(self, image: bytes) -> list[Match]:
        """The stored images that are at least very similar to an image file's content, best first."""
        return self.matches([self._probe(image)])[0]

    def matches(self, probes: Sequence[Probe]) -> list[list[Match]]:
        """`query` for each."""
        if not probes:
            return []
        with self._transaction("DEFERRED"):
            self._vectors.catch_up()
        likeness, keys = self._vectors.nearest([probe.vector for probe in probes], NEIGHBOURS)
        return [list(self._matches(probe, likeness[[n]], keys[[n]]).values()) for n, probe in enumerate(probes)]

    def _matches(self, probe: Probe, likeness: np.ndarray, keys: np.ndarray) -> dict[int, Match]:
        """By key, best first. `likeness` and `keys` are one row of a search."""
        # The same file again is known by its fingerprint, also where it has nothing to align.
        twins = "SELECT key, id, split FROM images WHERE fingerprint = ? ORDER BY key LIMIT ?"
        rows = self._database.execute(twins, [probe.fingerprint, NEIGHBOURS]).fetchall()
        found = {key: _match(id, split, 1.0) for key, id, split in rows}
        candidates = Candidates.of(np.array([-1]), likeness, keys, across=True)
        cost = np.full(len(candidates), TINY_COST if probe.size[0] * probe.size[1] <= thumbnails.TINY_PIXELS else 1)
        likely = candidates.shortlist(cost, max(1, ALLOWANCE / max(1, len(self._vectors))))
        copies_in_a_row = 0
        for key, cosine, is_likely in zip(candidates.match.tolist(), candidates.likeness.tolist(), likely, strict=True):
            # The copies of one picture lie side by side, so a run of them is followed to its end.
            if not is_likely and copies_in_a_row < 2:
                break
            if key not in found and (match := self._compare(probe, key, cosine)):
                found[key] = match
            copies_in_a_row = copies_in_a_row + 1 if key in found and found[key].flagged else 0
        alike = [(key, match) for key, match in found.items() if match.grade != GRADES[DIFFERENT]]
        return dict(sorted(alike, key=lambda item: -item[1].similarity))

    def _compare(self, probe: Probe, key: int, cosine: float) -> Match | None:
        stored = "SELECT id, split, width, height, thumbnail FROM images WHERE key = ?"
        if not (rows := self._database.execute(stored, [key]).fetchall()):
            return None  # It was removed since the search.
        id, split, width, height, thumbnail = rows[0]
        if key not in probe.similarities:
            other = Picture(thumbnails.from_bytes(thumbnail), (width, height))
            probe.similarities[key] = compare(probe.picture, other, cosine).similarity
        return _match(id, split, probe.similarities[key])


def _match(id: str, split: str | None, similarity: float) -> Match:
    graded = grade(np.array([similarity]))[0]
    return Match(id, split, similarity, GRADES[graded], bool(graded <= NEAR))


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
