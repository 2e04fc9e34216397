"""Writes CSV files that spreadsheets open as they were meant."""

import csv
import io
from collections.abc import Iterable, Sequence

FORMULA_STARTS = ("=", "+", "-", "@")


def _cell(value: object) -> object:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    is_risky = isinstance(value, str) and (value.lstrip().startswith(FORMULA_STARTS) or value.startswith(("\t", "\r")))
    return f"'{value}" if is_risky else value


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """With a byte order mark, without which Excel garbles Korean names.

    All text is quoted, so that it stays in one cell where a spreadsheet splits at semicolons too.
    """
    text = io.StringIO()
    csv.writer(text).writerow(map(_cell, header))
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode("utf-8-sig")
