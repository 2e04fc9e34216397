"""Decisions in SQLite. Rows are only ever added, so the files of several copies of a run merge without conflict."""

import hashlib
import json
import sqlite3
import uuid
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from fairset.data import storage
from fairset.errors import InputError

DECISIONS_FORMAT = 1
FOLDER = "review"
UNDO = "undo"
SCHEMA = f"""
CREATE TABLE IF NOT EXISTS decisions (
    id TEXT PRIMARY KEY, flow TEXT NOT NULL, item TEXT NOT NULL, rater TEXT NOT NULL,
    answer TEXT NOT NULL, detail TEXT NOT NULL, time TEXT NOT NULL
);
PRAGMA user_version = {DECISIONS_FORMAT};
"""
INSERT = "INSERT OR IGNORE INTO decisions VALUES (?, ?, ?, ?, ?, ?, ?)"


class Decision(NamedTuple):
    id: str
    flow: str
    item: str
    rater: str
    answer: str
    detail: str  # JSON. That of an undo is the id of the decision that it takes back.
    time: str

    @property
    def details(self) -> Any:
        return json.loads(self.detail)


def _refuse_later(database: sqlite3.Connection, file: Path) -> int:
    if (format := database.execute("PRAGMA user_version").fetchone()[0]) > DECISIONS_FORMAT:
        raise InputError(f"{file} has format {format}, from a later Fairset. Upgrade to open it.")
    return format


def _rows(file: Path) -> list[tuple[str, ...]]:
    try:
        with closing(sqlite3.connect(":memory:" if storage.is_remote(file) else file, timeout=30)) as database:
            if storage.is_remote(file):
                database.deserialize(file.read_bytes())
            return database.execute("SELECT * FROM decisions").fetchall() if _refuse_later(database, file) else []
    except sqlite3.Error as error:
        raise InputError(f"{file} is no readable file of decisions: {error}.") from None


def _working_folder(run: Path) -> Path:
    """SQLite needs a local file, so a run at a URI has its own in the cache, and gets copies of it."""
    if not storage.is_remote(run):
        return run / FOLDER
    identity = hashlib.sha256(str(run).encode() + (run / "summary.json").read_bytes()).hexdigest()[:32]
    return storage.cache_folder() / FOLDER / identity


class Decisions:
    """All decisions on a run. Unless `writable`, it leaves the run as it is. One thread may use it at a time."""

    def __init__(self, run: Path, writable: bool = False) -> None:
        self._run, folder = run, _working_folder(run)
        files = sorted(folder.glob("*.sqlite"))
        if storage.is_remote(run):
            self.file = files[0] if files else folder / f"decisions-{uuid.uuid4().hex[:12]}.sqlite"
            files += (run / FOLDER).glob("*.sqlite")
        else:
            self.file = folder / "decisions.sqlite"
        try:
            if writable:
                storage.make_folder(folder)
            self._database = sqlite3.connect(self.file if writable else ":memory:", timeout=30, check_same_thread=False)
            _refuse_later(self._database, self.file)
            self._database.executescript(SCHEMA)
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"Decisions can't be stored in {self.file}: {error}.") from None
        with self._database:
            for file in files:
                if not writable or file != self.file:
                    self._database.executemany(INSERT, _rows(file))

    def add(self, flow: str, item: str, rater: str, answer: str, detail: Any = None) -> None:
        """Returns once the decision is on the disk."""
        time = datetime.now(UTC).isoformat(timespec="microseconds")
        row = uuid.uuid4().hex, flow, item, rater, answer, json.dumps(detail, ensure_ascii=False), time
        with self._database:
            self._database.execute(INSERT, row)

    def undo(self, decision: Decision) -> None:
        self.add(decision.flow, decision.item, decision.rater, UNDO, decision.id)

    @property
    def version(self) -> int:
        """Grows with each row, whichever process wrote it."""
        return self._database.execute("SELECT coalesce(max(rowid), 0) FROM decisions").fetchone()[0]

    def between(self, flow: str, after: int, until: int) -> list[Decision]:
        """A flow's rows that came between two versions."""
        query = "SELECT * FROM decisions WHERE rowid > ? AND rowid <= ? AND flow = ? ORDER BY time"
        return list(map(Decision._make, self._database.execute(query, (after, until, flow))))

    def snapshot(self) -> bytes | None:
        """The copy that a run at a URI needs."""
        return self._database.serialize() if storage.is_remote(self._run) else None

    def publish(self, snapshot: bytes | None) -> None:
        """Any thread may call this, so that no rater waits for the upload."""
        if snapshot:
            storage.write_whole(self._run / FOLDER / self.file.name, snapshot)

    def close(self) -> None:
        self._database.close()
