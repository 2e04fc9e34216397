"""Parquet files, and the images that Hugging Face keeps in their rows."""

import functools
import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fairset.data import access
from fairset.data.files import suffix
from fairset.data.images import UnreadableImage, read_bytes
from fairset.data.storage import is_remote
from fairset.errors import InputError

MAX_ROWS = 20_000_000
MAX_VALUES = 500_000_000
MAX_ROW_GROUP_BYTES = 4 << 30
ROWS_AT_ONCE = 256
_last = threading.local()  # The row group that each thread read last.


def is_parquet(name: str) -> bool:
    return suffix(name) == ".parquet"


def open_parquet(path: Path | str) -> pq.ParquetFile:
    # With its buffer, reading in batches would hold the whole file.
    return pq.ParquetFile(access.open_binary(path) if is_remote(path) else path, pre_buffer=False)


@contextmanager
def checked_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    """A user's file. A small one can unpack to any size, so its footer is checked first."""
    try:
        file = open_parquet(path)
        groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
        values = sum(group.column(column).num_values for group in groups for column in range(group.num_columns))
        largest = max((group.total_byte_size for group in groups), default=0)
        if file.metadata.num_rows > MAX_ROWS or values > MAX_VALUES or largest > MAX_ROW_GROUP_BYTES:
            limit = f"{MAX_ROWS:,} rows, {MAX_VALUES:,} values, and {MAX_ROW_GROUP_BYTES >> 30} GiB in a row group"
            raise InputError(f"{path.name} is larger than the limit of {limit}. Split it.")
        yield file
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path.name} is not a readable Parquet file: {error}") from error


def image_column(file: pq.ParquetFile) -> pa.Field | None:
    def holds_images(kind: pa.DataType) -> bool:
        return (
            kind.get_field_index("bytes") >= 0 if pa.types.is_struct(kind) else kind in (pa.binary(), pa.large_binary())
        )

    return next((field for field in file.schema_arrow if holds_images(field.type)), None)


def description(schema: pa.Schema) -> dict[str, Any]:
    """What Hugging Face says about the columns, such as the names of classes."""
    return json.loads((schema.metadata or {}).get(b"huggingface", "{}"))


def fitted(value: Any, kind: pa.DataType) -> Any:
    """A value as a column of this type can hold it: rounded where that has whole numbers."""
    if isinstance(value, list) and not pa.types.is_map(kind):
        return [fitted(item, kind.value_type) for item in value]
    if isinstance(value, dict):
        return {field.name: fitted(value.get(field.name), field.type) for field in kind}
    return round(float(value)) if pa.types.is_integer(kind) and isinstance(value, float | bool | str) else value


def _row_group(path: str, version: str, group: int) -> pa.ChunkedArray:
    if getattr(_last, "key", None) != (path, version, group):
        file = open_parquet(path)
        column = file.read_row_group(group, [image_column(file).name], use_threads=False)[0]  # type: ignore[union-attr]
        _last.images = pc.struct_field(column, "bytes") if pa.types.is_struct(column.type) else column
        _last.key = path, version, group
    return _last.images


@functools.lru_cache(8)
def _group_starts(path: str, _version: str) -> np.ndarray:
    metadata = open_parquet(path).metadata
    return np.cumsum([0, *(metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))])


@functools.lru_cache(8)
def _version(uri: str, _period: float) -> str:
    """Asked for again only now and then, because it costs a request."""
    return access.stamps([uri])[0]


def image_bytes(path: str, position: int | None) -> bytes:
    """An image file, or the image in a row of a Parquet file."""
    if not is_parquet(path):
        return read_bytes(path)
    try:
        version = _version(path, time.monotonic() // 10) if is_remote(path) else access.stamps([path])[0]
    except FileNotFoundError as error:
        raise UnreadableImage(access.cause(error)) from error
    group = int(np.searchsorted(starts := _group_starts(path, version), position or 0, "right")) - 1
    if not (content := _row_group(path, version, group)[(position or 0) - starts[group]].as_py()):
        raise UnreadableImage("the row holds no image bytes")
    return content
