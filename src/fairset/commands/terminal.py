"""Text and tables on the terminal."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Column, Table

PROBLEMS_SHOWN = 5
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def plain(text: str) -> str:
    """Names come from label files, and must not steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", "\ufffd", text)


def say(text: str = "", style: str | None = None) -> None:
    console.print(plain(text), style=style)


def table(headers: list[str], rows: list[list[Any]]) -> None:
    shown = Table(headers[0], *(Column(header, justify="right") for header in headers[1:]), box=None, pad_edge=False)
    for row in rows:
        shown.add_row(*(f"{cell:,}" if isinstance(cell, int) else plain(cell) for cell in row))
    console.print(shown, soft_wrap=False)


def counts(values: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in values.items())


def interval(figure: dict[str, float], digits: int = 1) -> str:
    value, low, high = (f"{figure[name]:.{digits}%}" for name in ("value", "low", "high"))
    return f"{value} ({low} to {high})"


def show_paths(run: Path, names: dict[str, str]) -> None:
    for title, name in names.items():
        if (run / name).exists():
            say(f"{title + ':':<15}{run / name}")


def show_not_carried(lost: list[str] | None) -> None:
    if lost:
        say(f"Not carried over: {'; '.join(lost)}.", "yellow")


def show_problems(problems: list[dict[str, Any]], rest: str) -> None:
    for (kind, skipped), count in Counter((problem["kind"], problem["skipped"]) for problem in problems).items():
        say(f"{'Skipped' if skipped else 'Noted'}: {kind} ({count:,})", "yellow")
        for problem in [problem for problem in problems if problem["kind"] == kind][:PROBLEMS_SHOWN]:
            say(f"  {problem['file']}: {problem['cause']}")
        if count > PROBLEMS_SHOWN:
            say(f"  and {count - PROBLEMS_SHOWN:,} more, {rest}")


def show_results(results: dict[str, Any]) -> None:
    """What people's decisions on a run come to."""
    for result in results.values():
        say(f"After review, {result['title']}: {result['headline']}.", "bold")
        for note in result["notes"]:
            say(f"  {note}")
        for header, *rows in result["tables"]:
            table(header, rows)
