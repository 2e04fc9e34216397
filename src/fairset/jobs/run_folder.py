"""A run's folder: who owns it, whether it is finished, and files that appear whole or not at all."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from fairset import __version__
from fairset.data import access, storage
from fairset.data.files import walk
from fairset.data.schema import Dataset
from fairset.errors import InputError
from fairset.jobs.locks import LOCK, locked
from fairset.jobs.settings.job import JobSettings

RUN_FORMAT = 1
TEXT_SUFFIXES = (".json", ".txt", ".xml", ".yaml", ".yml", ".csv")


def _checksum(file: str) -> str:
    with Path(file).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def fingerprint(datasets: Iterable[Dataset], others: Iterable[Path] = ()) -> str:
    """Changes when any input does: label files by their content, images and the rest by their size and time."""
    files = [
        str(file) for path in others for file in ([path / name for name in walk(path)] if path.is_dir() else [path])
    ]
    for dataset in datasets:
        files += [access.joined(dataset.source.root, str(file)) for file in dataset.files]
        files += dict.fromkeys(filter(None, dataset.column("path")))
    # An object store's stamp is a checksum already.
    texts = [file for file in files if file.lower().endswith(TEXT_SUFFIXES) and not storage.is_remote(file)]
    rest = sorted(set(files) - set(texts))
    marks = [*map(_checksum, texts), *access.stamps(rest)]
    return hashlib.sha256(json.dumps([texts, rest, marks]).encode()).hexdigest()


class RunFolder:
    def __init__(self, path: Path, header: dict[str, Any]) -> None:
        self.path, self.header = path, header
        self.work = path / "work"  # What a resumed run picks up. It goes when the run finishes.

    @property
    def summary(self) -> dict[str, Any] | None:
        """None until the run has finished."""
        file = self.path / "summary.json"
        return json.loads(file.read_bytes()) if file.exists() else None

    def write_json(self, name: str, content: Any) -> None:
        storage.write_whole(self.path / name, json.dumps(content, indent=2, ensure_ascii=False).encode())

    def write_lines(self, name: str, rows: Iterable[Any]) -> None:
        lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        storage.write_whole(self.path / name, "".join(lines).encode())

    def write_table(self, name: str, table: pa.Table) -> None:
        storage.write_table(self.path / f"{name}.parquet", table)

    def finish(self, summary: dict[str, Any], keep_work: bool = False) -> None:
        self.write_json("summary.json", summary)
        if not keep_work:
            storage.remove(self.work)


def _contents(path: Path) -> set[str]:
    return {file.name for file in path.iterdir() if file.name != LOCK and not file.name.endswith(".partial")}


def _refuse_other_use(path: Path, header: dict[str, Any]) -> None:
    if (path / "run.json").is_file():
        try:
            stored = json.loads((path / "run.json").read_bytes())
            changed = [name for name in ("format", "command", "input") if stored[name] != header[name]]
            changed = [
                name for name, value in stored["settings"].items() if header["settings"].get(name) != value
            ] or changed
        except (ValueError, KeyError, TypeError):
            changed = ["format"]
        if changed:
            raise InputError(
                f"{path} holds a different run (its {changed[0]} differs). Choose a new folder with --out."
            )
    elif path.exists() and (path.is_file() or _contents(path)):
        raise InputError(f"{path} is not empty, and holds no run to resume. Choose a new folder with --out.")


@contextmanager
def open_run(command: str, settings: JobSettings, inputs: str) -> Iterator[RunFolder]:
    header = {
        "format": RUN_FORMAT,
        "command": command,
        "fairset": __version__,
        "settings": settings.model_dump(mode="json", exclude=settings.incidental),
        "input": inputs,
    }
    run = RunFolder(settings.out, header)
    _refuse_other_use(run.path, header)
    with locked(run.path):
        _refuse_other_use(run.path, header)  # Another run may have come and gone since.
        is_new = not (run.path / "run.json").exists()
        if is_new:
            run.write_json("run.json", header)
        try:
            yield run
        except InputError:
            # The user will change the input and try again, so an early refusal must not claim the folder.
            if is_new and _contents(run.path) <= {"run.json", "work"}:
                storage.remove(run.work)
                (run.path / "run.json").unlink()
            raise


def finished_run(path: Path) -> RunFolder:
    if not (path / "summary.json").is_file() or not (path / "run.json").is_file():
        raise InputError(f"{path} holds no finished run. Run its command again to finish it.")
    header = json.loads((path / "run.json").read_bytes())
    if header["format"] > RUN_FORMAT:
        raise InputError(f"{path} has format {header['format']}, from a later Fairset. Upgrade to open it.")
    return RunFolder(path, header)
