"""Encoder features on disk, keyed by the image's content and the model, with a cap on their total size."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import fsspec  # type: ignore[import-untyped]
from safetensors import SafetensorError
from torch import Tensor

from fairset.data import storage
from fairset.data.collections import image_bytes
from fairset.data.images import decode, probe
from fairset.models.device import device, precision
from fairset.models.encoder import ENCODER, Encoder, Features, batches_of_one_shape, resized, shared_encoder
from fairset.models.tensor_files import read_tensors, write_tensors

# Several processes fill one cache, so each measures it again after writing this share of the cap.
MEASURE_EVERY = 0.01
GPU_BATCH = 16
# A shard may have thousands of images, and each one's features take megabytes.
IMAGES_AT_ONCE = 32


def _stored(file: Path) -> Features | None:
    with suppress(OSError, SafetensorError):
        if not storage.is_remote(file):  # An object store keeps no time of last use, so there the oldest go first.
            os.utime(file)
        return Features(read_tensors(file))
    return None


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
        return self.features_of([{"path": path, "digest": digest, "position": position}], evict)[0]

    def features_of(self, images: Sequence[Mapping[str, Any]], evict: bool = False) -> list[Features]:
        """From the cache, or else from the encoder. Only with `evict` do they push older ones out.

        Each image has a `path`, a `digest` and perhaps a `position`.
        """
        files = [self.file_for(image["digest"]) for image in images]
        found = {row: features for row, file in enumerate(files) if (features := _stored(file))}
        if missing := [row for row in range(len(images)) if row not in found]:
            # A CPU gains nothing from batches, and its other cores have workers of their own.
            batch = GPU_BATCH if device().type == "cuda" else 1
            with ThreadPoolExecutor(batch) as threads:
                inputs, sizes = zip(*threads.map(self._input, (images[row] for row in missing)), strict=True)
            for rows in batches_of_one_shape(inputs, batch):
                encoded = self.encoder.encode_batch([inputs[row] for row in rows], [sizes[row] for row in rows])
                for row, features in zip(rows, encoded, strict=True):
                    found[missing[row]] = features
                    with suppress(OSError, SafetensorError):  # A full or read-only cache costs time, not the run.
                        self._store(files[missing[row]], features, evict)
        return [found[row] for row in range(len(images))]

    def _input(self, image: Mapping[str, Any]) -> tuple[Tensor, tuple[int, int]]:
        size = probe(content := image_bytes(image["path"], image.get("position")))[:2]
        return resized(decode(content, self.pixels), size, self.pixels), size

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
