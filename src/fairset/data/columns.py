"""Moves flat arrays into and out of Arrow columns that hold one list for each image."""

from dataclasses import fields
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from fairset.data.boxes import Rows

R = TypeVar("R", bound=Rows)


def only(rows: np.ndarray, values: ArrayLike) -> np.ndarray:
    """The values at `rows`, and None elsewhere."""
    return np.where(rows, np.asarray(values, object), np.array(None))


def to_arrow(values: np.ndarray) -> pa.Array:
    flat = pa.array(values.ravel())
    return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])


def to_numpy(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    if pa.types.is_fixed_size_list(values.type):
        return values.flatten().to_numpy(zero_copy_only=False).reshape(-1, values.type.list_size)
    return values.to_numpy(zero_copy_only=False)


def pack(rows: Rows, image: np.ndarray, images: int) -> pa.Array:
    """One list for each of `images`. `image` says where each row belongs."""
    order = np.argsort(image, kind="stable")
    columns = {name: to_arrow(values) for name, values in rows[order].columns().items() if name != "image"}
    offsets = np.searchsorted(image[order], np.arange(images + 1))
    return pa.LargeListArray.from_arrays(offsets, pa.StructArray.from_arrays(columns.values(), list(columns)))


def owners(column: pa.ChunkedArray) -> np.ndarray:
    """For each packed row, the position of its image in the column."""
    return np.repeat(np.arange(len(column)), column.combine_chunks().value_lengths().to_numpy())


def unpack(kind: type[R], column: pa.ChunkedArray) -> R:
    flat = column.combine_chunks().flatten()
    return kind(**{f.name: owners(column) if f.name == "image" else to_numpy(flat.field(f.name)) for f in fields(kind)})
