"""`fairset dedup`."""

from pathlib import Path
from typing import Any

import typer

from fairset import api
from fairset.commands.app import MISSED_BAR, command
from fairset.commands.terminal import (
    PROBLEMS_SHOWN,
    counts,
    say,
    show_not_carried,
    show_paths,
    show_problems,
    show_results,
    table,
)
from fairset.data.storage import location
from fairset.jobs.settings.dedup import DedupSettings


def show_dedup(summary: dict[str, Any], run: Path) -> None:
    found = f"{summary['duplicates']:,} duplicates in {summary['images']:,} images, in {summary['groups']:,} groups"
    say(found + (f"; {summary['leaks']:,} leak across splits." if len(summary["splits"]) > 1 else "."), "bold")
    rows = [
        [row["name"] or "no split", row["images"], *row["grades"].values(), row["leaked"]] for row in summary["splits"]
    ]
    table(["Split", "Images", "Removed as exact", "near", "similar", "Leaked"], rows)
    if summary["label_conflicts"]:
        say(f"The labels of {summary['label_conflicts']:,} pairs of copies disagree.")
    if summary["source_leaks"]:
        say(f"{summary['source_leaks']:,} videos or scenes lie in several splits:", "yellow")
        for scene in summary["leaking_scenes"][:PROBLEMS_SHOWN]:
            say(f"  {scene['name']}: {counts(scene['splits'])}")
        if summary["source_leaks"] > PROBLEMS_SHOWN:
            say(f"  and {summary['source_leaks'] - PROBLEMS_SHOWN:,} more")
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
    show_results(summary.get("review", {}))
    for limit in summary["limits_passed"]:
        say(f"Failed: --fail-on {limit}", "bold red")


@command(DedupSettings)
def dedup(**options: Any) -> None:
    """Find near-duplicates and train/test leaks, and write a fair test set."""
    summary = api.dedup(**options)
    show_dedup(summary, location(options["out"]))
    if summary["limits_passed"]:
        raise typer.Exit(MISSED_BAR)
