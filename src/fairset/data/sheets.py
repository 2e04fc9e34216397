"""Reads the small tables that users hand in, such as predictions and captions: CSV or Parquet."""

import csv
from pathlib import Path

import pyarrow as pa

from fairset.data.files import read_text
from fairset.data.storage import read_table
from fairset.errors import InputError

SEPARATORS = ",;\t|"


def _rows(path: Path, columns: tuple[str, ...], encoding: str) -> list[list[str]]:
    """From the header on. Titles above it are passed over, and it shows which separator the file uses."""
    if path.suffix.lower() == ".parquet":
        table = read_table(path)
        return [
            table.column_names,
            *(["" if cell is None else str(cell) for cell in row.values()] for row in table.to_pylist()),
        ]
    lines = read_text(path, encoding).splitlines(keepends=True)
    for number, line in enumerate(lines):
        for separator in SEPARATORS:
            if set(columns) <= {cell.strip().strip('"').strip().lower() for cell in line.split(separator)}:
                return list(csv.reader(lines[number:], delimiter=separator, skipinitialspace=True))
    return [[]]


def read_sheet(path: Path, columns: tuple[str, ...], encoding: str) -> list[tuple[str, ...]]:
    """The named columns of the rows that have all of them filled."""
    try:
        header, *rows = _rows(path, columns, encoding)
    except (OSError, pa.ArrowException, csv.Error) as error:
        raise InputError(f"{path} can't be read: {error}") from error
    header = [name.strip().lower() for name in header]
    if not set(columns) <= set(header):
        raise InputError(f"{path.name} needs a header with the columns {', '.join(columns)}.")
    cells = (tuple([*row, *[""] * len(header)][header.index(name)].strip() for name in columns) for row in rows)
    return list(filter(all, cells))
