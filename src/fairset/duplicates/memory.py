"""What earlier runs learnt about images and pairs, by content, so that a set which has grown costs little again."""

import hashlib
import shutil
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from fairset import __version__
from fairset.data import storage
from fairset.duplicates.store import Reader, Store, digest

RUNS_KEPT = 8
COMPARED = np.dtype([("key", np.uint64), ("score", np.float64), ("tiny", bool)])


def pair_keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """From the images' digests. Each side gives other digits, so that the order counts."""
    return np.array([int(a[:16], 16) ^ int(b[16:32], 16) for a, b in zip(first, second, strict=True)], np.uint64)


@dataclass
class Comparisons:
    """The results on pixels: those of earlier runs, and those that this run has needed."""

    earlier: np.ndarray = field(default_factory=lambda: np.zeros(0, COMPARED))
    needed: list[np.ndarray] = field(default_factory=list)

    def recall(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A record for each key, and the places of those that the caller must fill in."""
        records, known = np.zeros(len(keys), COMPARED), np.isin(keys, self.earlier["key"])
        records[known] = self.earlier[self.earlier["key"].searchsorted(keys[known])]
        records["key"] = keys
        self.needed.append(records)
        return records, np.flatnonzero(~known)


@dataclass(frozen=True)
class Recalled:
    digest: str
    thumbnail: bytes
    size: tuple[int, int]
    vector: np.ndarray


class _EarlierRun:
    def __init__(self, folder: Path) -> None:
        self.digests, self.rows, self.vectors, self.pairs = (
            np.asarray(np.load(folder / f"{name}.npy", "r")) for name in ("digests", "rows", "vectors", "pairs")
        )
        self.reader = Reader(folder)


class Memory:
    """A folder for each of the latest runs, which never changes. It is a cache: what can't be read is done again."""

    def __init__(self, cache: Path, max_bytes: float) -> None:
        self.folder, self.max_bytes = cache / "duplicates", max_bytes

    def __reduce__(self) -> tuple:
        return Memory, (self.folder.parent, self.max_bytes)  # Without the open files.

    @cached_property
    def _runs(self) -> list[_EarlierRun]:
        runs = []
        for folder in self.folder.glob(f"{__version__}-*"):
            with suppress(OSError, ValueError, EOFError):
                runs.append(_EarlierRun(folder))
        return runs

    def recall(self, content: bytes) -> Recalled | None:
        key = digest(content) if self._runs else ""
        for run in self._runs:
            with suppress(OSError, ValueError, IndexError):
                if run.digests[at := run.digests.searchsorted(key.encode())] == key.encode():
                    return Recalled(key, *run.reader.entry(run.rows[at]), run.vectors[at])
        return None

    def comparisons(self) -> Comparisons:
        return Comparisons(_by_key([run.pairs for run in self._runs]))

    def keep(self, name: str, store: Store, digests: np.ndarray, vectors: np.ndarray, compared: Comparisons) -> None:
        """Takes a finished run's thumbnails, in place of the last run's of that name. Unread rows have no digest."""
        prefix, partial = f"{__version__}-{hashlib.sha256(name.encode()).hexdigest()[:16]}", f".{uuid.uuid4().hex}"
        files, rows = list(store.folder.glob("*.thumbnails")), np.flatnonzero(digests.astype(bool))
        known, first = np.unique(digests[rows].astype("S64"), return_index=True)
        arrays = {"digests": known, "rows": rows[first], "vectors": vectors[rows[first]]}
        if _size(files) + sum(values.nbytes for values in arrays.values()) > self.max_bytes:
            return
        with suppress(OSError):  # A full or read-only cache costs time, not the run.
            try:
                (folder := self.folder / partial).mkdir(mode=0o700, parents=True)
                for kind, values in (arrays | {"pairs": _by_key(compared.needed)}).items():
                    np.save(folder / kind, values)
                for file in files:
                    shutil.move(file, folder)
                for earlier in self.folder.glob(f"{prefix}*"):
                    storage.remove(earlier)
                folder.rename(self.folder / f"{prefix}{partial}")
            finally:
                storage.remove(folder)
            self._trim()

    def _trim(self) -> None:
        used = 0
        for age, run in enumerate(sorted(self.folder.iterdir(), key=lambda folder: -folder.stat().st_mtime)):
            used += _size(list(run.iterdir()))
            if used > self.max_bytes or age >= RUNS_KEPT:
                storage.remove(run)


def _size(files: list[Path]) -> int:
    return sum(file.stat().st_size for file in files)


def _by_key(parts: list[np.ndarray]) -> np.ndarray:
    records = np.concatenate([np.zeros(0, COMPARED), *parts])
    return records[np.unique(records["key"], return_index=True)[1]]
