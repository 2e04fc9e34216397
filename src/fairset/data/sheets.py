"""Reads tables as people save them: Parquet, or CSV with any separator, titles above it and blank rows."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairset.data.files import read_text
from fairset.data.parquet import checked_parquet, is_parquet
from fairset.errors import InputError

SEPARATORS = ",;\t|"
TITLE_LINES = 50
FORMULA = re.compile(r"'*[=+@\t\r-]")
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?P<mark>[,.' \xa0\u202f])\d{3}((?P=mark)\d{3})*(?P<end>(?!(?P=mark))[.,]\d+)?")


def column_key(name: str) -> str:
    """The same for `x_min`, `X Min` and `xmin`."""
    return re.sub(r"[\W_]+", "", name.casefold())


def find_header(lines: list[str], fits: Callable[[list[str]], Any]) -> tuple[int, str] | None:
    """The first line that `fits` takes for a header, and the separator under which it does."""
    for number, line in enumerate(lines[:TITLE_LINES]):
        for separator in SEPARATORS:
            if fits([cell.strip().strip('"').strip() for cell in line.split(separator)]):
                return number, separator
    return None


def split_lines(text: str) -> list[str]:
    """With their endings, and only at real ones."""
    return list(io.StringIO(text, newline=""))


def records(lines: list[str], separator: str, name: str) -> Iterator[tuple[list[str], int]]:
    """Each row's cells, and the number of lines up to its end."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            yield cells, reader.line_num
    except csv.Error as error:
        raise InputError(f"{name} can't be read near line {reader.line_num}: {error}.") from error


def csv_line(cells: list[Any], separator: str = ",", ending: str = "\n") -> str:
    csv.writer(line := io.StringIO(), delimiter=separator).writerow(cells)
    return line.getvalue().removesuffix("\r\n") + ending


def as_text(text: str) -> str:
    """So that no spreadsheet takes it for a formula."""
    return f"'{text}" if FORMULA.match(text) else text


def cell_text(cell: Any) -> str:
    text = "" if cell is None or cell != cell else str(cell).strip()
    return text[1:] if text[:1] == "'" and FORMULA.match(text) else text


def cell_number(cell: Any, separator: str) -> float:
    """With a decimal point or comma. Where 1,280 could be either, only a semicolon between cells says which."""
    try:
        return float(cell)
    except TypeError:
        raise ValueError("expected a number, got nothing") from None
    except ValueError:
        text = cell.strip().replace("\u2212", "-")
    if (grouped := GROUPED.fullmatch(text)) and (grouped["end"] or grouped["mark"] != ","):
        text = text.replace(grouped["mark"], "")
    elif grouped and separator != ";":
        raise ValueError(f"the comma in {text} may mark decimals or thousands; save numbers without separators")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError(f"expected a number, got {text[:40]!r}") from None


@dataclass(frozen=True)
class Sheet:
    header: list[str]
    rows: list[list[Any]]


def _load(path: Path, encoding: str, fits: Callable[[list[str]], Any]) -> Sheet:
    if is_parquet(path.name):
        with checked_parquet(path) as file:
            table = file.read()
        return Sheet(table.column_names, [list(row.values()) for row in table.to_pylist()])
    lines = split_lines(read_text(path, encoding))
    if not (found := find_header(lines, fits)):
        return Sheet([], [])
    header, *rows = (cells for cells, _ in records(lines[found[0] :], found[1], path.name))
    return Sheet(header, rows)


def read_sheet(path: Path, columns: tuple[str, ...], encoding: str) -> list[tuple[str, ...]]:
    """The named columns of the rows that have all of them filled."""

    def fits(header: list[str]) -> bool:
        return set(map(column_key, columns)) <= set(map(column_key, header))

    sheet = _load(path, encoding, fits)
    if not fits(sheet.header):
        raise InputError(f"{path.name} needs a header with the columns {', '.join(columns)}.")
    places = [list(map(column_key, sheet.header)).index(column_key(name)) for name in columns]
    cells = (tuple(cell_text(row[place]) for place in places) for row in sheet.rows if len(row) > max(places))
    return list(filter(all, cells))
