"""Keeps two processes out of one run folder."""

import itertools
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fairset.data import storage
from fairset.errors import InputError

LOCK = ".lock"
HEARTBEAT_SECONDS, MISSED_BEATS = 2, 3


def _taken(folder: Path) -> InputError:
    return InputError(f"Another process is running in {folder}. Wait for it, or choose a new folder.")


@contextmanager
def _lease(file: Path) -> Iterator[None]:
    """An object store has no locks, so the holder keeps rewriting a file. One that stands still was abandoned."""

    def read() -> bytes | None:
        with suppress(FileNotFoundError):
            return file.read_bytes()
        return None

    if (before := read()) is not None:
        time.sleep(MISSED_BEATS * HEARTBEAT_SECONDS)
        if read() not in (before, None):
            raise _taken(file.parent)
    file.write_bytes(owner := uuid.uuid4().hex.encode())
    time.sleep(HEARTBEAT_SECONDS / 4)  # Of two that start at once, the later write stands.
    if read() != owner:
        raise _taken(file.parent)
    done = threading.Event()

    def beat() -> None:
        for count in itertools.count():
            if done.wait(HEARTBEAT_SECONDS):
                return
            with suppress(OSError):
                file.write_bytes(b"%s %d" % (owner, count))

    (heart := threading.Thread(target=beat, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        heart.join()
        storage.remove(file)


def locked(folder: Path) -> AbstractContextManager[object]:
    if storage.is_remote(folder):
        return _lease(folder / LOCK)
    try:
        return FileLock(folder / LOCK).acquire(timeout=0)
    except Timeout:
        raise _taken(folder) from None
    except OSError as error:
        raise InputError(f"{folder} can't be written: {error.strerror}. Choose another folder with --out.") from None
