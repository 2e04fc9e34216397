"""What is to be served: the runs and indexes that the settings name, checked before any model is loaded."""

import hashlib
import re
from dataclasses import dataclass, field
from pathlib import Path

from fairset.data import storage
from fairset.duplicates.index import DATABASE, DuplicateIndex
from fairset.errors import InputError
from fairset.jobs.run_folder import finished_run
from fairset.jobs.settings.serve import AppSettings


@dataclass(frozen=True)
class Run:
    folder: Path
    version: str

    @classmethod
    def at(cls, folder: Path) -> "Run":
        return cls(folder, f"{folder.name}@{hashlib.sha256((folder / 'summary.json').read_bytes()).hexdigest()[:12]}")


@dataclass(frozen=True)
class Collection:
    folder: Path
    writable: bool


def _named(entry: str) -> tuple[str, Path]:
    """From FOLDER or NAME=FOLDER. Links are followed now, so that a replica that starts later loads the same."""
    match = re.fullmatch(r"([\w.-]+)=(.+)", entry)
    folder = storage.location(match[2] if match else entry)
    if storage.is_remote(folder):
        return match[1] if match else folder.name, folder
    return match[1] if match else folder.absolute().name, folder.expanduser().resolve()


def _command(folder: Path) -> str | None:
    """The command that made a run. None for a bare index."""
    return None if (folder / DATABASE).is_file() else finished_run(folder).header["command"]


def _index_folder(folder: Path) -> Path:
    return folder if (folder / DATABASE).is_file() else folder / "index"


@dataclass
class Catalogue:
    scoring: Run | None = None
    generation: Run | None = None
    collections: dict[str, Collection] = field(default_factory=dict)

    @classmethod
    def of(cls, settings: AppSettings) -> "Catalogue":
        """Makes the writable collections that do not exist yet, and changes nothing else."""
        if not settings.runs and not settings.writable:
            raise InputError("Name a clean, dedup or synth run to serve, or a new collection with --writable FOLDER.")
        catalogue = cls()
        for entry in settings.runs:
            catalogue._add(*_named(entry))
        for entry in settings.writable:
            catalogue._add_writable(*_named(entry))
        for collection in catalogue.collections.values():
            try:
                DuplicateIndex(storage.local(collection.folder), read_only=not collection.writable).close()
            except OSError as error:
                raise InputError(f"{collection.folder} can't be opened: {error.strerror}.") from None
        return catalogue

    def _add(self, name: str, folder: Path) -> None:
        command = _command(folder)
        if command in (None, "dedup"):
            self._add_collection(name, Collection(_index_folder(folder), writable=False))
        elif command == "clean" and not self.scoring:
            if not (folder / "model" / "images.parquet").is_file():
                raise InputError(f"{folder} was cleaned with --predictions, so it has no detectors to serve.")
            self.scoring = Run.at(folder)
        elif command == "synth" and not self.generation:
            from fairset.jobs.on_demand import check_servable

            check_servable(folder)
            self.generation = Run.at(folder)
        elif command in ("clean", "synth"):
            raise InputError(f"{folder} is a second {command} run, and a service takes one. Start another service.")
        else:
            raise InputError(f"{folder} is a {command} run. Only clean, dedup and synth runs can be served.")

    def _add_writable(self, name: str, folder: Path) -> None:
        if storage.is_remote(folder):
            raise InputError(f"{folder} is a URI, and a writable collection needs a file system with locks.")
        is_new = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
        if not is_new and not (_index_folder(folder) / DATABASE).is_file():
            raise InputError(f"{folder} holds no duplicate index. Name a dedup run, an index or a new folder.")
        self._add_collection(name, Collection(folder if is_new else _index_folder(folder), writable=True))

    def _add_collection(self, name: str, collection: Collection) -> None:
        if name in self.collections:
            raise InputError(f"Two collections are called {name}. Name each as NAME=FOLDER.")
        self.collections[name] = collection
