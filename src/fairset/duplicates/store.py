"""Thumbnails and embeddings on disk, a file for each shard, so that workers exchange them without the driver."""

import functools
import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
from PIL import Image

from fairset.data.images import decode, probe
from fairset.duplicates import thumbnails
from fairset.duplicates.alignment import Picture
from fairset.duplicates.verification import compare

PICTURES_KEPT = 512
REGION_SIDE = 32


@dataclass(frozen=True)
class Glimpse:
    """All that duplicate search keeps of an image."""

    digest: str
    size: tuple[int, int]
    pixels: np.ndarray

    @classmethod
    def of(cls, content: bytes) -> "Glimpse":
        pixels = thumbnails.thumbnail(decode(content, thumbnails.PIXELS))
        return cls(hashlib.sha256(content).hexdigest(), probe(content)[:2], pixels)

    @classmethod
    def of_region(cls, content: bytes, box: list[float]) -> "Glimpse":
        crop = _decoded(content).crop(box).resize((REGION_SIDE,) * 2, Image.Resampling.BICUBIC)  # type: ignore[arg-type]
        return cls(hashlib.sha256(crop.tobytes()).hexdigest(), crop.size, np.asarray(crop))


_decoded = functools.lru_cache(1)(decode)  # An image's regions come one after another.


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def shard(self, first_row: int) -> pa.Table | None:
        file = self.folder / f"{first_row}.arrow"
        return pa.ipc.open_file(pa.memory_map(str(file))).read_all() if file.exists() else None

    def write(self, shard: pa.Table) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        partial = self.folder / f"{shard['row'][0]}.{os.getpid()}"
        with pa.ipc.new_file(partial, shard.schema) as writer:
            writer.write(shard)
        partial.replace(partial.with_suffix(".arrow"))

    def reader(self) -> "Reader":
        return Reader(self)


class Reader:
    def __init__(self, store: Store) -> None:
        self._starts = np.sort([int(file.stem) for file in store.folder.glob("*.arrow")])
        self._shard = functools.cache(store.shard)
        self.picture = functools.lru_cache(PICTURES_KEPT)(self._picture)

    def entry(self, row: int) -> tuple[bytes, tuple[int, int]]:
        """An image's stored thumbnail, and its own size."""
        shard = self._shard(self._starts[self._starts.searchsorted(row, "right") - 1])
        assert shard is not None
        at = shard["row"].to_numpy().searchsorted(row)
        return shard["thumbnail"][at].as_py(), (shard["width"][at].as_py(), shard["height"][at].as_py())

    def _picture(self, row: int) -> Picture:
        content, size = self.entry(row)
        return Picture(thumbnails.from_bytes(content), size)

    def pixels(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        return (thumbnails.from_bytes(self.entry(row)[0]) for row in rows)


def verify(store: Store, images: np.ndarray, matches: np.ndarray, likeness: np.ndarray) -> np.ndarray:
    """The similarity of each pair, on aligned pixels."""
    cv2.setNumThreads(1)  # Other workers have the other cores.
    picture, pairs = store.reader().picture, zip(images.tolist(), matches.tolist(), likeness.tolist(), strict=True)
    return np.array([compare(picture(a), picture(b), cosine).similarity for a, b, cosine in pairs])
