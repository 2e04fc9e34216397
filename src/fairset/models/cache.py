"""Encoder features on disk, keyed by the image's content and the model, with a cap on their total size."""

import hashlib
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import fsspec  # type: ignore[import-untyped]
from safetensors import SafetensorError

from fairset.data import storage
from fairset.data.collections import image_bytes
from fairset.data.images import decode, probe
from fairset.models.device import precision
from fairset.models.encoder import ENCODER, Encoder, Features, shared_encoder
from fairset.models.tensor_files import read_tensors, write_tensors

# Several processes fill one cache, so each measures it again after writing this share of the cap.
MEASURE_EVERY = 0.01


class FeatureCache:
    def __init__(self, folder: Path, max_bytes: int, pixels: int) -> None:
        self.folder, self.max_bytes, self.pixels = folder / "features", max_bytes, pixels
        self._room = 0.0
        self._full = False

    @cached_property
    def encoder(self) -> Encoder:
        return shared_encoder()

    def file_for(self, name: str) -> Path:
        """Where to keep something that was made with this encoder and input size."""
        key = hashlib.sha256(f"{name} {ENCODER} {self.pixels} {precision()}".encode()).hexdigest()[:32]
        return self.folder / f"{key}.safetensors"

    def features(self, path: str, digest: str, position: int | None = None, evict: bool = False) -> Features:
        """Features from the cache, or else from the encoder. Only with `evict` do they push older ones out."""
        file = self.file_for(digest)
        with suppress(OSError, SafetensorError):
            if not storage.is_remote(file):  # An object store keeps no time of last use, so there the oldest go first.
                os.utime(file)
            return Features(read_tensors(file))
        content = image_bytes(path, position)
        features = self.encoder.encode(decode(content, self.pixels), probe(content)[:2], self.pixels)
        with suppress(OSError, SafetensorError):  # A full or read-only cache costs time, not the run.
            self._store(file, features, evict)
        return features

    def _store(self, file: Path, features: Features, evict: bool) -> None:
        size = sum(tensor.nbytes for tensor in features.tensors.values())
        if self._room < size and (evict or not self._full):
            wanted = max(size, MEASURE_EVERY * self.max_bytes)
            self._room = min(wanted, self.max_bytes - self.trim(self.max_bytes - wanted if evict else self.max_bytes))
            self._full = self._room < size
        if self._room >= size:
            self._room -= size
            write_tensors(file, features.tensors)

    def trim(self, max_bytes: float) -> int:
        """Deletes the files unused for longest until the rest fit, and returns their size."""
        system, folder = fsspec.url_to_fs(str(self.folder), use_listings_cache=False)
        listing = system.find(folder, detail=True).values()
        entries = [(about.get("mtime") or about.get("LastModified"), about["size"], about["name"]) for about in listing]
        used = sum(size for _, size, _ in entries)
        for _, size, file in sorted(entries):
            if used <= max_bytes:
                break
            with suppress(FileNotFoundError):
                system.rm_file(file)
            used -= size
        return used
