"""`fairset clean`."""

from pathlib import Path
from typing import Any

import typer

from fairset import api
from fairset.commands.app import MISSED_BAR, command
from fairset.commands.terminal import counts, interval, say, show_paths, show_problems, table
from fairset.data.storage import location
from fairset.jobs.settings.clean import CleanSettings


def show_clean(summary: dict[str, Any], run: Path) -> None:
    settings, before, after = summary["settings"], summary["before"], summary["after"]
    say(f"Judged {before['labels']:,} labels in {summary['images_judged']:,} of {summary['images']:,} images.")
    kinds = counts(summary["flagged_by_kind"])
    say(f"Flagged {summary['flagged']:,} issues in {summary['images_flagged']:,} images: {kinds}.")
    if settings["policy"] == "fix":
        left = summary["flagged"] - summary["applied"]
        say(f"Repaired {summary['applied']:,}, and left {left:,} for `fairset review`.")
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
        [[title, interval(before[n]), interval(after[n])] for n, title in names.items()],
    )
    outcome = "reached" if summary["target_reached"] else f"not reached ({summary['stopped_because']})"
    say(f"Target of {settings['target']:.1%} after round {len(summary['rounds'])}: {outcome}.", "bold")
    for row in summary["classes"]:
        if row["left_alone"]:
            say(f"Left alone: {row['name']}, which is {row['left_alone']}.")
    for finding in summary["findings"]:
        say(f"Systematic: {finding['message']}", "yellow")
        say(f"  {finding['remedy']}")
    if comparison := summary["comparison"]:
        statuses = {name: count for name, count in comparison.items() if name != "findings"}
        say(f"Since the last delivery: {counts(statuses)}.", "bold")
        for message in comparison["findings"]["gone"]:
            say(f"No longer found: {message}")
    show_problems(summary["problems"], "in summary.json")
    names = {"Report": "report.html", "Cleaned set": "cleaned", "Every issue": "issues.parquet"}
    show_paths(run, names | {"Comparison": "comparison.parquet"})


@command(CleanSettings)
def clean(*, context: typer.Context = None, **options: Any) -> None:  # type: ignore[assignment]
    """Find and repair errors in detection labels."""

    def is_default(name: str) -> bool:
        return bool(context and (source := context.get_parameter_source(name)) and source.name == "DEFAULT")

    # Defaults are left out, so that a profile's settings can take their place.
    summary = api.clean(**{name: value for name, value in options.items() if not is_default(name)})
    show_clean(summary, location(options["out"]))
    for breach in summary["limits_passed"]:
        say(f"Refused: {breach}", "bold red")
    if summary["limits_passed"]:
        raise typer.Exit(MISSED_BAR)
