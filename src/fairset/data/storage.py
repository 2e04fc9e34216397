"""Files on a local disk or at a URI. A URI is a UPath, which has Path's methods but which no library can open."""

import hashlib
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    import pyarrow as pa


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fairset"


def is_remote(path: object) -> bool:
    return "://" in str(path)


def location(name: str | os.PathLike[str]) -> Path:
    if not is_remote(text := str(name).removeprefix("file://")):
        return Path(text)
    from upath import UPath

    # Other processes write there too, so a remembered listing would go stale.
    return cast(Path, UPath(re.sub(r"(?<=[^:/])/+", "/", text).rstrip("/"), use_listings_cache=False))


def _remote(path: Path) -> tuple[Any, str]:
    """The fsspec file system of a URI, and its name there."""
    return cast(Any, path).fs, cast(Any, path).path


def make_folder(path: Path) -> None:
    if not is_remote(path):  # Object stores have no folders, and would try to make a bucket.
        path.mkdir(parents=True, exist_ok=True)


def remove(path: Path) -> None:
    """A file or a whole folder, if it is there."""
    with suppress(FileNotFoundError):
        if is_remote(path):
            system, name = _remote(path)
            system.rm(name, recursive=True)
        elif path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def write_whole(path: Path, content: bytes) -> None:
    """No reader ever sees a part of the file."""
    if is_remote(path):
        path.write_bytes(content)
        return
    make_folder(path.parent)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """A local folder that replaces `out` once it is whole. At a URI its files then arrive one by one."""
    if is_remote(out):
        with tempfile.TemporaryDirectory(prefix="fairset-") as name:
            yield Path(name)
            remove(out)
            system, target = _remote(out)
            if files := [file for file in Path(name).rglob("*") if file.is_file()]:
                system.put(list(map(str, files)), [f"{target}/{file.relative_to(name).as_posix()}" for file in files])
        return
    partial = out.absolute().with_name(f".{out.absolute().name}.partial")
    remove(partial)
    partial.mkdir(parents=True)
    try:
        yield partial
        remove(out)
        partial.rename(out)
    finally:
        remove(partial)


def local(path: Path) -> Path:
    """A file or folder as libraries can open it. One at a URI is fetched once for each node and version."""
    if not is_remote(path):
        return path
    system, name = _remote(path)
    if not (found := system.find(name, detail=True)):
        raise FileNotFoundError(2, "No such file or directory", str(path))
    versions = sorted(
        (file, about["size"], str(about.get("ETag") or about.get("mtime"))) for file, about in found.items()
    )
    home = cache_folder() / "fetched" / hashlib.sha256(f"{path} {versions}".encode()).hexdigest()[:32]
    if not (home / path.name).exists():
        partial = home / uuid.uuid4().hex
        partial.mkdir(parents=True)
        system.get(list(found), [f"{partial}/{path.name}{file.removeprefix(name)}" for file in found])
        with suppress(OSError):  # Another process was quicker.
            (partial / path.name).rename(home / path.name)
        remove(partial)
    return home / path.name


def read_table(path: Path, **options: Any) -> "pa.Table":
    import pyarrow as pa
    import pyarrow.parquet as pq

    return pq.read_table(pa.BufferReader(path.read_bytes()) if is_remote(path) else path, **options)


def write_table(path: Path, table: "pa.Table") -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(table, buffer := pa.BufferOutputStream())
    write_whole(path, buffer.getvalue().to_pybytes())


def read_shard(path: Path) -> "pa.Table | None":
    import pyarrow as pa

    try:
        return pa.ipc.open_file(path.read_bytes()).read_all()
    except FileNotFoundError:
        return None


def write_shard(path: Path, table: "pa.Table") -> None:
    import pyarrow as pa

    with pa.ipc.new_file(buffer := pa.BufferOutputStream(), table.schema) as writer:
        writer.write(table)
    write_whole(path, buffer.getvalue().to_pybytes())


def read_range(path: Path, start: int, end: int) -> bytes:
    if is_remote(path):
        system, name = _remote(path)
        return system.cat_file(name, start=start, end=end)
    with path.open("rb", buffering=0) as stream:
        stream.seek(start)
        return stream.read(end - start)
