"""What each command prints when it is done."""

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
    console.print(shown)


def counts(values: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in values.items())


def _interval(figure: dict[str, float]) -> str:
    return f"{figure['value']:.1%} ({figure['low']:.1%} to {figure['high']:.1%})"


def show_problems(problems: list[dict[str, Any]], rest: str) -> None:
    for (kind, skipped), count in Counter((problem["kind"], problem["skipped"]) for problem in problems).items():
        say(f"{'Skipped' if skipped else 'Noted'}: {kind} ({count:,})", "yellow")
        for problem in [problem for problem in problems if problem["kind"] == kind][:PROBLEMS_SHOWN]:
            say(f"  {problem['file']}: {problem['cause']}")
        if count > PROBLEMS_SHOWN:
            say(f"  and {count - PROBLEMS_SHOWN:,} more, {rest}")


def show_overview(found: dict[str, Any]) -> None:
    say(
        f"{found['format']}: {found['images']:,} images, {found['boxes']:,} boxes, {len(found['classes'])} classes",
        "bold",
    )
    say(f"{found['images_without_boxes']:,} images have no box; {found['ignored_regions']:,} regions are ignored")
    say(f"Splits: {counts(found['splits']) or 'none'}")
    say("Box sizes: " + "; ".join(f"{band}: {count:,}" for band, count in found["box_sizes"].items()))
    table(["Class", "Boxes", "Images"], [[name, *row.values()] for name, row in found["classes"].items()])
    show_problems(found["problems"], "which --json lists")


def show_clean(summary: dict[str, Any], run: Path) -> None:
    settings, before, after = summary["settings"], summary["before"], summary["after"]
    say(f"Judged {before['labels']:,} labels in {summary['images_judged']:,} of {summary['images']:,} images.")
    kinds = counts(summary["flagged_by_kind"])
    say(f"Flagged {summary['flagged']:,} issues in {summary['images_flagged']:,} images: {kinds}.")
    if settings["policy"] == "fix":
        say(f"Repaired {summary['applied']:,}, and left {summary['flagged'] - summary['applied']:,} for review.")
    else:
        say(f"Deleted {summary['images_dropped']:,} frames.")
    if protected := summary["flagged_in_protected_splits"]:
        say(f"{protected:,} are in validation or test splits, which only --edit-eval-splits edits.")
    names = {
        "semantic_accuracy": "Semantic accuracy",
        "mislabel_rate": "Mislabel rate",
        "missing_label_rate": "Missing-label rate",
    }
    table(
        ["Estimate", "As given", "Cleaned"],
        [[title, _interval(before[n]), _interval(after[n])] for n, title in names.items()],
    )
    outcome = "reached" if summary["target_reached"] else f"not reached ({summary['stopped_because']})"
    say(f"Target of {settings['target']:.1%} after round {len(summary['rounds'])}: {outcome}.", "bold")
    for row in summary["classes"]:
        if row["left_alone"]:
            say(f"Left alone: {row['name']}, which is {row['left_alone']}.")
    show_problems(summary["problems"], "in summary.json")
    say(f"Report:       {run / 'report.html'}")
    say(f"Cleaned set:  {run / 'cleaned'}")
    say(f"Every issue:  {run / 'issues.parquet'}")
