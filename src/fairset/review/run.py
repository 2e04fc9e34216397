"""A finished run as a review sees it: its tables, and its input wherever that lies now."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
from PIL import Image

from fairset.data import storage
from fairset.data.collections import image_bytes
from fairset.data.files import suffix
from fairset.data.images import UnreadableImage, decode
from fairset.errors import InputError

# Each input's setting, and that of its images' folder.
INPUTS = {"dataset": "images", "test": "test_images", "replace_from": None, "real": "real_images"}
FILE_SUFFIXES = (".json", ".yaml", ".yml", ".parquet")


def _folder(location: str) -> str:
    return location.rpartition("/")[0] if suffix(location) in FILE_SUFFIXES else location


def option(setting: str) -> str:
    return "--" + setting.replace("_", "-")


@dataclass(frozen=True)
class Run:
    path: Path
    moved: dict[str, Path] = field(default_factory=dict)  # New places of its inputs, by their settings' names.

    @cached_property
    def summary(self) -> dict[str, Any]:
        return json.loads((self.path / "summary.json").read_bytes())

    @property
    def settings(self) -> dict[str, Any]:
        return self.summary["settings"]

    def has(self, table: str) -> bool:
        return (self.path / f"{table}.parquet").exists()

    def table(self, name: str) -> pa.Table:
        try:
            return storage.read_table(self.path / f"{name}.parquet").combine_chunks()
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{name}.parquet of {self.path} can't be read. Copy the whole run. ({error})") from None

    def _location(self, setting: str | None) -> Path | None:
        recorded = self.settings.get(setting or "")
        return self.moved.get(setting or "") or (storage.location(recorded) if recorded else None)

    def input(self, setting: str) -> tuple[Path, Path | None] | None:
        """One of the run's inputs and its images' folder, if the run had that one."""
        if not self.settings.get(setting):
            return None
        folder = INPUTS[setting] if setting != "test" or self._location("test_images") else "images"
        path, images = self._location(setting), self._location(folder)
        for name, location in ((setting, path), (folder, images)):
            if name and location and not location.exists():
                raise InputError(f"The run's input {location} is not there. Name its new place with {option(name)}.")
        assert path is not None
        return path, images

    def _candidates(self, path: str) -> list[str]:
        """Where a recorded image may lie: under an input's new place, or else where it was."""
        found = []
        for setting, new in self.moved.items():
            owner = next((name for name, images in INPUTS.items() if images == setting), setting)
            old = self.settings.get(setting) or self.settings.get(owner) or ""
            if path == old and suffix(str(new)) == ".parquet":
                found.append(str(new))
            elif old and path.startswith(_folder(old) + "/"):
                parts = PurePosixPath(path.removeprefix(_folder(old) + "/")).parts
                # An images' folder that the run did not name may stand for any folder of the set.
                starts = [0] if self.settings.get(setting) else range(len(parts))
                found += ["/".join([_folder(str(new)), *parts[start:]]) for start in starts]
        return [*found, path]

    def find(self, path: str | None) -> str | None:
        return (
            next((place for place in self._candidates(path) if storage.location(place).is_file()), None)
            if path
            else None
        )

    def content(self, image: dict[str, Any], copy: str | None = None) -> bytes:
        """The file of a table's row. `copy` is where the run holds one of its own."""
        if place := self.find(image["path"]):
            return image_bytes(place, image.get("position"))
        if copy and (self.path / copy).is_file():
            return (self.path / copy).read_bytes()
        raise UnreadableImage(f"{image['path'] or image['image']} is not there")

    def picture(self, image: dict[str, Any], copy: str | None = None, pixels: int | None = None) -> Image.Image:
        return decode(self.content(image, copy), pixels)
