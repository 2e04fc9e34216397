"""A finished run as a review sees it: its tables, and its input wherever that lies now."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa

from fairset.data import storage
from fairset.data.collections import image_bytes
from fairset.data.files import suffix
from fairset.data.images import UnreadableImage
from fairset.errors import InputError

# Each input's setting, and that of its images' folder.
INPUTS = {"dataset": "images", "test": "test_images", "replace_from": None, "real": "real_images"}
MOVABLE = (*INPUTS, *filter(None, INPUTS.values()))
FILE_SUFFIXES = (".json", ".yaml", ".yml", ".parquet", ".xml", ".csv", ".txt")
# A store that can't be reached takes seconds to say so, and is left alone for this long.
RETRY_SECONDS = 60


def _folder(location: str) -> str:
    return location.rpartition("/")[0] if suffix(location) in FILE_SUFFIXES else location


def option(setting: str) -> str:
    return "--" + setting.replace("_", "-")


@dataclass(frozen=True)
class Run:
    path: Path
    moved: dict[str, Path] = field(default_factory=dict)  # New places of its inputs, by their settings' names.
    _outages: dict[str, tuple[float, str]] = field(default_factory=dict)  # By URI scheme: until when, and why.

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

    def location(self, setting: str | None) -> Path | None:
        recorded = self.settings.get(setting or "")
        return self.moved.get(setting or "") or (storage.location(recorded) if recorded else None)

    def input(self, setting: str) -> tuple[Path, Path | None] | None:
        """One of the run's inputs and its images' folder, if the run had that one."""
        if not self.settings.get(setting):
            return None
        folder = INPUTS[setting] if setting != "test" or self.location("test_images") else "images"
        path, images = self.location(setting), self.location(folder)
        for name, location in ((setting, path), (folder, images)):
            if name and location and not location.exists():
                raise InputError(f"The run's input {location} is not there. Name its new place with {option(name)}.")
        assert path is not None
        return path, images

    def _candidates(self, path: str) -> list[str]:
        """Where a recorded image may lie under an input's new place."""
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
        return found

    def place(self, path: str) -> str:
        """Where a recorded image lies now."""
        return next((place for place in self._candidates(path) if storage.location(place).is_file()), path)

    def own_copy(self, name: str) -> bytes | None:
        with suppress(OSError):
            return (self.path / name).read_bytes()
        return None

    def content(self, image: dict[str, Any]) -> bytes:
        """The file of a table's row."""
        if not image["path"]:
            raise UnreadableImage(f"the run did not find {image['image']}")
        place = self.place(image["path"])
        until, cause = self._outages.get(scheme := place.partition("://")[0], (0, ""))
        if time.monotonic() >= until:
            try:
                return image_bytes(place, image["position"])
            except UnreadableImage as error:
                cause = str(error)
            except Exception as error:  # Each store's client has errors of its own, such as for missing credentials.
                if not storage.is_remote(place):
                    raise
                self._outages[scheme] = time.monotonic() + RETRY_SECONDS, (cause := str(error))
        raise UnreadableImage(f"{place} can't be read ({cause})")
