"""A run's folder: who owns it, whether it is finished, and files that appear whole or not at all."""

import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from fairset.data.files import walk
from fairset.data.schema import Dataset
from fairset.errors import InputError
from fairset.jobs.settings.job import JobSettings

RUN_FORMAT = 1
LOCK = ".lock"
TEXT_SUFFIXES = (".json", ".txt", ".xml", ".yaml", ".yml", ".csv")


def fingerprint(datasets: Iterable[Dataset], others: Iterable[Path] = ()) -> str:
    """Changes when any input does: label files by their content, images and the rest by their size and time."""
    digest = hashlib.sha256()
    files = [file for path in others for file in ([path / name for name in walk(path)] if path.is_dir() else [path])]
    for dataset in datasets:
        files += [dataset.source.root / file for file in dataset.files]
        files += map(Path, dict.fromkeys(filter(None, dataset.column("path"))))
    for file in files:
        if file.suffix.lower() in TEXT_SUFFIXES:
            with file.open("rb") as stream:
                digest.update(bytes(file) + hashlib.file_digest(stream, "sha256").digest())
        else:
            digest.update(bytes(file) + f"{(status := file.stat()).st_size} {status.st_mtime_ns}".encode())
    return digest.hexdigest()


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
        partial = self.path / f".{name}"
        partial.write_text(json.dumps(content, indent=2, ensure_ascii=False), encoding="utf-8")
        partial.replace(self.path / name)

    def write_lines(self, name: str, rows: Iterable[Any]) -> None:
        (self.path / name).write_text(
            "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8"
        )

    def write_table(self, name: str, table: pa.Table) -> None:
        pq.write_table(table, partial := self.path / f".{name}")
        partial.replace(self.path / f"{name}.parquet")

    def finish(self, summary: dict[str, Any], keep_work: bool = False) -> None:
        self.write_json("summary.json", summary)
        if not keep_work:
            shutil.rmtree(self.work, ignore_errors=True)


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
    elif path.exists() and (path.is_file() or any(file.name not in (LOCK, ".run.json") for file in path.iterdir())):
        raise InputError(f"{path} is not empty, and holds no run to resume. Choose a new folder with --out.")


@contextmanager
def open_run(command: str, settings: JobSettings, inputs: str) -> Iterator[RunFolder]:
    header = {
        "format": RUN_FORMAT,
        "command": command,
        "fairset": version("fairset"),
        "settings": settings.model_dump(mode="json", exclude=settings.incidental),
        "input": inputs,
    }
    run = RunFolder(settings.out, header)
    _refuse_other_use(run.path, header)
    try:
        lock = FileLock(run.path / LOCK).acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another process is running in {run.path}. Wait for it, or choose a new folder.") from None
    except OSError as error:
        raise InputError(f"{run.path} can't be written: {error.strerror}. Choose another folder with --out.") from None
    with lock:
        _refuse_other_use(run.path, header)  # Another run may have come and gone since.
        is_new = not (run.path / "run.json").exists()
        if is_new:
            run.write_json("run.json", header)
        try:
            yield run
        except InputError:
            # The user will change the input and try again, so an early refusal must not claim the folder.
            if is_new and {file.name for file in run.path.iterdir()} <= {LOCK, "run.json", "work"}:
                shutil.rmtree(run.work, ignore_errors=True)
                (run.path / "run.json").unlink()
            raise


def finished_run(path: Path) -> RunFolder:
    if not (path / "summary.json").is_file() or not (path / "run.json").is_file():
        raise InputError(f"{path} holds no finished run. Run its command again to finish it.")
    header = json.loads((path / "run.json").read_bytes())
    if header["format"] > RUN_FORMAT:
        raise InputError(f"{path} has format {header['format']}, from a later Fairset. Upgrade to open it.")
    return RunFolder(path, header)
