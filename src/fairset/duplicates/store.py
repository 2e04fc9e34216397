"""Thumbnails and embeddings in storage, by shard, so that workers exchange them without the driver."""

import functools
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
from PIL import Image

from fairset.data import storage
from fairset.data.images import decode, probe
from fairset.duplicates import thumbnails
from fairset.duplicates.alignment import Picture
from fairset.duplicates.verification import on_pixels

PICTURES_KEPT = 128
REGION_SIDE = 32


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@dataclass(frozen=True)
class Glimpse:
    """All that duplicate search keeps of an image."""

    digest: str
    size: tuple[int, int]
    pixels: np.ndarray

    @property
    def thumbnail(self) -> bytes:
        return thumbnails.to_bytes(self.pixels)

    @classmethod
    def of(cls, content: bytes) -> "Glimpse":
        pixels = thumbnails.thumbnail(decode(content, thumbnails.PIXELS))
        return cls(digest(content), probe(content)[:2], pixels)

    @classmethod
    def of_region(cls, content: bytes, box: list[float]) -> "Glimpse":
        crop = _decoded(content).crop(box).resize((REGION_SIDE,) * 2, Image.Resampling.BICUBIC)  # type: ignore[arg-type]
        return cls(digest(crop.tobytes()), crop.size, np.asarray(crop))


_decoded = functools.lru_cache(1)(decode)  # An image's regions come one after another.


class Store:
    """A shard is a table, and a file of thumbnails that is named by its first row and read a range at a time."""

    def __init__(self, folder: Path, earlier: Path | None = None) -> None:
        """`earlier` holds the rows before ours, and is only read."""
        self.folder, self.earlier = folder, earlier

    def _table_file(self, images: pa.Table) -> Path:
        return self.folder / f"{hashlib.sha256(repr(images.to_pydict()).encode()).hexdigest()[:24]}.arrow"

    def shard(self, images: pa.Table) -> pa.Table | None:
        """What was stored for just these images."""
        return storage.read_shard(self._table_file(images))

    def write(self, images: pa.Table, shard: pa.Table, pictures: Sequence[bytes]) -> None:
        """`shard` has the columns row, width and height."""
        places = np.stack([shard["row"], shard["width"], shard["height"], np.cumsum(list(map(len, pictures)))])
        header = np.append(len(shard), places).astype(np.int64).tobytes()
        storage.write_whole(self.folder / f"{shard['row'][0]}.thumbnails", b"".join([header, *pictures]))
        storage.write_shard(self._table_file(images), shard)

    def reader(self) -> "Reader":
        return Reader(*filter(None, (self.earlier, self.folder)))


class Reader:
    def __init__(self, *folders: Path) -> None:
        self._files = {int(file.stem): file for folder in folders for file in folder.glob("*.thumbnails")}
        self._starts = np.sort(list(self._files))
        self._places: dict[int, tuple[Path, np.ndarray]] = {}
        self._pictures: dict[int, Picture] = {}

    def _header(self, start: int) -> tuple[Path, np.ndarray]:
        if start not in self._places:
            file = self._files[start]
            (count,) = np.frombuffer(storage.read_range(file, 0, 8), np.int64).tolist()
            places = np.frombuffer(storage.read_range(file, 8, 8 + 32 * count), np.int64).reshape(4, count)
            self._places[start] = file, places
        return self._places[start]

    def entry(self, row: int) -> tuple[bytes, tuple[int, int]]:
        """An image's stored thumbnail, and its own size."""
        file, places = self._header(int(self._starts[self._starts.searchsorted(row, "right") - 1]))
        at, offset = places[0].searchsorted(row), 8 + places.nbytes
        _, width, height, end = places[:, at].tolist()
        start = int(places[3, at - 1]) if at else 0
        if len(content := storage.read_range(file, offset + start, offset + end)) < end - start:
            raise OSError(f"{file} was cut short")
        return content, (width, height)

    def picture(self, row: int) -> Picture:
        if (picture := self._pictures.pop(row, None)) is None:
            content, size = self.entry(row)
            picture = Picture(thumbnails.from_bytes(content), size)
        self._pictures[row] = picture
        if len(self._pictures) > PICTURES_KEPT:
            del self._pictures[next(iter(self._pictures))]
        return picture

    def pixels(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        return (thumbnails.from_bytes(self.entry(row)[0]) for row in rows)


def verify(store: Store, images: np.ndarray, matches: np.ndarray) -> pa.Table:
    """Each pair's `score` on aligned pixels, and whether it is `tiny`. A resumed run finds them stored."""
    key = hashlib.sha256(images.tobytes() + matches.tobytes()).hexdigest()[:24]
    if (table := storage.read_shard(file := store.folder / "pairs" / f"{key}.arrow")) is None:
        cv2.setNumThreads(1)  # Other workers have the other cores.
        picture = store.reader().picture
        found = [on_pixels(picture(a), picture(b)) for a, b in zip(images.tolist(), matches.tolist(), strict=True)]
        table = pa.table({"score": [float(pair.similarity) for pair in found], "tiny": [pair.tiny for pair in found]})
        storage.write_shard(file, table)
    return table
