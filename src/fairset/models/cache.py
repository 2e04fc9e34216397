"""Encoder features on disk, keyed by the image's content and the model, with a cap on their total size."""

import hashlib
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from fairset.data.images import decode, probe, read_bytes
from fairset.models.device import precision
from fairset.models.encoder import ENCODER, Encoder, Features

# Several processes fill one cache, so each measures it again after writing this share of the cap.
MEASURE_EVERY = 0.01


class FeatureCache:
    def __init__(self, folder: Path, max_bytes: int, pixels: int) -> None:
        self.folder, self.max_bytes, self.pixels = folder / "features", max_bytes, pixels
        self._room = 0.0
        self._full = False

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder()

    def features(self, path: str, digest: str, evict: bool = False) -> Features:
        """Features from the cache, or else from the encoder. Only with `evict` do they push older ones out."""
        key = hashlib.sha256(f"{digest} {ENCODER} {self.pixels} {precision()}".encode()).hexdigest()[:32]
        file = self.folder / f"{key}.safetensors"
        with suppress(OSError, SafetensorError):
            os.utime(file)
            return Features(load_file(file))
        content = read_bytes(path)
        features = self.encoder.encode(decode(content, self.pixels), probe(content)[:2], self.pixels)
        with suppress(OSError, SafetensorError):  # A full or read-only cache costs time, not the run.
            self._store(file, features, evict)
        return features

    def _store(self, file: Path, features: Features, evict: bool) -> None:
        size = sum(tensor.nbytes for tensor in features.tensors.values())
        if self._room < size and (evict or not self._full):
            self.folder.mkdir(parents=True, exist_ok=True)
            wanted = max(size, MEASURE_EVERY * self.max_bytes)
            self._room = min(wanted, self.max_bytes - self.trim(self.max_bytes - wanted if evict else self.max_bytes))
            self._full = self._room < size
        if self._room >= size:
            self._room -= size
            partial = file.with_suffix(f".{os.getpid()}")
            save_file(features.tensors, partial)
            partial.replace(file)

    def trim(self, max_bytes: float) -> int:
        """Deletes the files unused for longest until the rest fit, and returns their size."""
        entries = []
        for file in self.folder.glob("*"):
            with suppress(FileNotFoundError):
                entries.append(((status := file.stat()).st_mtime, status.st_size, file))
        used = sum(size for _, size, _ in entries)
        for _, size, file in sorted(entries):
            if used <= max_bytes:
                break
            file.unlink(missing_ok=True)
            used -= size
        return used
