"""Reads a classifier's predictions: a table with the columns `image` and `prediction`."""

import csv
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from fairset.data.files import read_text
from fairset.errors import InputError

COLUMNS = ("image", "prediction")
SEPARATORS = ",;\t|"


def _rows(path: Path, encoding: str) -> list[list[str]]:
    """From the header on. Titles above it are passed over, and it shows which separator the file uses."""
    if path.suffix.lower() == ".parquet":
        table = pq.read_table(path)
        return [
            table.column_names,
            *(["" if cell is None else str(cell) for cell in row.values()] for row in table.to_pylist()),
        ]
    lines = read_text(path, encoding).splitlines()
    for number, line in enumerate(lines):
        for separator in SEPARATORS:
            if set(COLUMNS) <= {cell.strip(' "').lower() for cell in line.split(separator)}:
                return list(csv.reader(lines[number:], delimiter=separator, skipinitialspace=True))
    return [[]]


def read_answers(path: Path, encoding: str) -> dict[str, str]:
    try:
        header, *rows = _rows(path, encoding)
    except (OSError, pa.ArrowException, csv.Error) as error:
        raise InputError(f"{path} can't be read: {error}") from error
    header = [name.strip().lower() for name in header]
    if not set(COLUMNS) <= set(header):
        raise InputError(f"{path.name} needs a header with the columns `image` and `prediction`.")
    answers: dict[str, str] = {}
    for row in rows:
        image, answer = ([*row, *[""] * len(header)][header.index(name)].strip() for name in COLUMNS)
        if image and answer and answers.setdefault(image, answer) != answer:
            raise InputError(f"{path.name} has two predictions for {image}: {answers[image]} and {answer}.")
    return answers
