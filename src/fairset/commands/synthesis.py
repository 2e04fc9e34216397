"""`fairset validate` and `fairset synth`."""

from pathlib import Path
from typing import Any

import typer

from fairset import api
from fairset.commands.app import MISSED_BAR, command
from fairset.commands.terminal import say, show_paths, show_problems, show_results
from fairset.data.storage import location
from fairset.jobs.settings.synthesis import SynthSettings, ValidateSettings


def show_validation(summary: dict[str, Any], run: Path) -> None:
    say(f"Accepted {summary['accepted']:,} of {summary['images']:,} images.", "bold")
    if summary.get("shortfall"):
        say(f"That is {summary['shortfall']:,} too few, and --max-attempts is spent.", "bold red")
    for reason, count in summary["rejected"].items():
        say(f"  Rejected {count:,}: {reason}")
    for check in summary["checks"]:
        rule = f" (needs: {check['rule']})" if check["status"] == "failed" else ""
        say(f"{check['status']:<14}{check['name']}: {check['result']}{rule}", "red" if rule else None)
    show_results(summary.get("review", {}))
    if summary["release"] == "withheld":
        say("Nothing was released, because a check failed.", "bold red")
    elif summary["release"] == "waiting":
        say(
            "No faces could be compared, so the release waits for the privacy review in `fairset review`, "
            "or for --no-one-to-protect, if you can state that.",
            "yellow",
        )
    show_problems(summary["problems"], "in summary.json")
    show_paths(run, {"Evidence": "report.html", "To share": "release", "Every image": "images.parquet"})
    if not summary["passed"] or summary.get("shortfall"):
        raise typer.Exit(MISSED_BAR)


@command(ValidateSettings)
def validate(**options: Any) -> None:
    """Check synthetic images against the originals, and release those that pass."""
    show_validation(api.validate(**options), location(options["out"]))


@command(SynthSettings)
def synth(**options: Any) -> None:
    """Generate labelled synthetic images from originals, and validate them."""
    if stage := (summary := api.synth(**options)).get("stopped_after"):
        say(f"Stopped after the stage `{stage}`. Nothing in {options['out']} is checked yet, so share none of it.")
    else:
        show_validation(summary, location(options["out"]))
