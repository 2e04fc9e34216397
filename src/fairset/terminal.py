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
    console.print(shown, soft_wrap=False)


def counts(values: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in values.items())


def _interval(figure: dict[str, float], digits: int = 1) -> str:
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
    show_paths(run, {"Report": "report.html", "Cleaned set": "cleaned", "Every issue": "issues.parquet"})


def show_dedup(summary: dict[str, Any], run: Path) -> None:
    found = f"{summary['duplicates']:,} duplicates in {summary['images']:,} images, in {summary['groups']:,} groups"
    say(found + (f"; {summary['leaks']:,} leak across splits." if len(summary["splits"]) > 1 else "."), "bold")
    rows = [
        [row["name"] or "no split", row["images"], *row["grades"].values(), row["leaked"]] for row in summary["splits"]
    ]
    table(["Split", "Images", "Exact", "Near", "Similar", "Leaked"], rows)
    if summary["label_conflicts"]:
        say(f"The labels of {summary['label_conflicts']:,} pairs of copies disagree.")
    if summary["source_leaks"]:
        say(f"{summary['source_leaks']:,} videos or scenes lie in several splits:", "yellow")
        for scene in summary["leaking_scenes"][:PROBLEMS_SHOWN]:
            say(f"  {scene['name']}: {counts(scene['splits'])}")
        say(f"A split that keeps each whole has {counts(summary['new_split'])}. --resplit writes it.")
    if fair := summary["fair_test"]:
        say(f"Fair test set: {fair['images']:,} images; {fair['removed']:,} removed, {fair['replaced']:,} replaced.")
        if fair["pool_ran_out"]:
            say(f"The pool ran out, and these were not replaced: {counts(fair['pool_ran_out'])}.", "yellow")
    show_not_carried(summary["resplit_not_carried"] or (fair and fair["not_carried"]))
    show_problems(summary["problems"], "in summary.json")
    show_paths(
        run,
        {
            "Report": "report.html",
            "Deduplicated": "deduplicated",
            "Fair test set": "fair_test",
            "New split": "resplit",
            "Every pair": "pairs.parquet",
        },
    )
    for limit in summary["limits_passed"]:
        say(f"Failed: --fail-on {limit}", "bold red")


def show_evaluation(evaluation: dict[str, Any]) -> None:
    say(f"Old test set: {evaluation['old_images']:,} images, {evaluation['duplicates']:,} of them duplicates.")
    say(f"Fair test set: {evaluation['fair_images']:,} images. Brackets hold 95% intervals.")
    figures = {
        "old_error": "Old error",
        "fair_error": "Fair error",
        "duplicate_error": "On duplicates",
        "gap": "Gap",
        "relative_gap": "Relative gap",
    }
    rows = [
        [
            row["model"],
            *(_interval(row[name], 2) if row[name] else "none" for name in figures),
            f"{row['old_rank']} → {row['fair_rank']}",
        ]
        for row in evaluation["models"]
    ]
    table(["Model", *figures.values(), "Rank"], rows)
    say(f"The ranking {'changed' if evaluation['ranking_changed'] else 'did not change'}.", "bold")
