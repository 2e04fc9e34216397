"""Reads files alike from a disk and from a URI, where every request is a round trip."""

import io
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

from fairset.data.storage import is_remote, location

T = TypeVar("T")
R = TypeVar("R")
REQUESTS_AT_ONCE = 32


def _remote(path: Path | str) -> tuple[Any, str]:
    uri = cast(Any, location(path) if isinstance(path, str) else path)
    return uri.fs, uri.path


def joined(folder: Path, name: str) -> str:
    return f"{str(folder).rstrip('/')}/{name}"


def cause(error: OSError) -> str:
    """fsspec's errors have no `strerror`."""
    return error.strerror or ("No such file or directory" if isinstance(error, FileNotFoundError) else str(error))


def open_binary(path: Path | str) -> BinaryIO:
    if not is_remote(path):
        return open(path, "rb")  # noqa: PTH123 (it may be text)
    system, name = _remote(path)
    return system.open(name, "rb", cache_type="none")  # Reading ahead would fetch all of a Parquet file.


def read_up_to(path: Path | str, limit: int) -> bytes | None:
    """The whole file, or None if it is larger."""
    with open_binary(path) if is_remote(path) else io.FileIO(path) as stream:
        if stream.seek(0, os.SEEK_END) > limit:
            return None
        stream.seek(0)
        return stream.read()


def _piece(path: Path | str, count: int, from_end: bool) -> bytes:
    if is_remote(path):
        with open_binary(path) as stream:
            stream.seek(max(0, stream.seek(0, os.SEEK_END) - count) if from_end else 0)
            return stream.read(count)
    descriptor = os.open(path, os.O_RDONLY)  # A file object takes as long again, for each of many images.
    try:
        return os.pread(descriptor, count, max(0, os.lseek(descriptor, 0, os.SEEK_END) - count) if from_end else 0)
    finally:
        os.close(descriptor)


def opening(path: Path | str, count: int) -> bytes:
    return _piece(path, count, from_end=False)


def ending(path: Path | str, count: int) -> bytes:
    return _piece(path, count, from_end=True)


def remote_opening(uri: str, count: int) -> bytes:
    """In one request, which fails on an empty file."""
    system, name = _remote(uri)
    return system.cat_file(name, start=0, end=count)


def remote_files(folder: Path) -> list[str]:
    """Relative paths of all files, from one listing."""
    system, name = _remote(folder)
    prefix = f"{name.rstrip('/')}/"
    # Consoles mark a folder with an empty object whose name ends in a slash.
    return [file.removeprefix(prefix) for file in system.find(name) if file.startswith(prefix) and file[-1] != "/"]


def copy(source: Path | str, target: Path) -> None:
    if is_remote(source):
        system, name = _remote(source)
        system.get_file(name, str(target))
    else:
        shutil.copyfile(source, target)


def each(function: Callable[[T], R], items: Iterable[T], where: object) -> Iterator[R]:
    """Results in order. If `where` is a URI, many calls wait for their answers at once."""
    if not is_remote(where):
        yield from map(function, items)
        return
    rest = iter(items)
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        while batch := list(islice(rest, 16 * REQUESTS_AT_ONCE)):
            yield from pool.map(function, batch)


def stamps(paths: Iterable[Path | str]) -> list[str]:
    """Each file's size and version, as text that changes when the file does. URIs take a listing for each folder."""

    def listed(folder: str) -> dict[str, str]:
        system, name = _remote(folder)
        return {
            f"{folder}/{about['name'].rpartition('/')[2]}": f"{about['size']} {version(about)}"
            for about in system.ls(name, detail=True)
        }

    def version(about: dict[str, Any]) -> object:
        return next(filter(None, map(about.get, ("ETag", "etag", "mtime", "created"))), None)

    def stamp(name: str) -> str:
        if not is_remote(name):
            return f"{(status := Path(name).stat()).st_size} {status.st_mtime_ns}"
        if name not in known:
            raise FileNotFoundError(2, "No such file or directory", name)
        return known[name]

    names = list(map(str, paths))
    folders = sorted({name.rpartition("/")[0] for name in names if is_remote(name)})
    known = {name: text for found in each(listed, folders, folders) for name, text in found.items()}
    return list(map(stamp, names))
