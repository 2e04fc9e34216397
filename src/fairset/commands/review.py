"""`fairset review` and `fairset export`."""

import os
import sys
import webbrowser
from typing import Any

import typer

from fairset import api
from fairset.commands.app import MISSED_BAR, command
from fairset.commands.terminal import PROBLEMS_SHOWN, say, show_not_carried, show_results
from fairset.jobs.settings.review import ExportSettings, ReviewSettings


def _has_desktop() -> bool:
    """Without one, a text browser would take over the terminal."""
    return sys.stdout.isatty() and (sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)))


@command(ReviewSettings)
def review(**options: Any) -> None:
    """Decide on a run's findings in the browser."""
    settings = ReviewSettings.checked(**options)
    from fairset.jobs.review import review

    def announce(link: str) -> None:
        say(f"Review at {link}", "bold")
        say("Whoever has the link can see the run's images. Decisions are saved as they are made. Ctrl+C stops.")
        if not settings.no_browser and _has_desktop():
            webbrowser.open(link)

    show_results(review(settings, announce, lambda text: say(text, "yellow")))
    say(f"Next: fairset export {options['run']} --out DIR")


@command(ExportSettings)
def export(**options: Any) -> None:
    """Write a run's data set with people's decisions applied."""
    settings = ExportSettings.checked(**options)
    outcome = api.export(**options)
    show_results(outcome["review"])
    if not outcome["review"]:
        say("No decisions have been made on this run.")
    if not outcome["written"]:
        say(f"Nothing was written. {outcome['reason']}.", "bold red")
        raise typer.Exit(MISSED_BAR)
    if settings.flagged or settings.rework:
        files = "rework.csv, findings.csv and crops/" if settings.rework else "flagged.csv, decisions.csv and cvat/"
        say(f"Wrote {outcome['items']:,} items to {settings.out}: {files}.", "bold")
        if outcome["images_not_found"]:
            say(f"{outcome['images_not_found']:,} images could not be read, and have no picture there.", "yellow")
        return
    changed = f", {outcome['labels_changed']:,} labels changed" if "labels_changed" in outcome else ""
    say(
        f"Wrote {outcome['images']:,} images to {settings.out}: {outcome['images_dropped']:,} left out{changed}.",
        "bold",
    )
    if fair := outcome.get("fair_test"):
        say(f"Fair test set: {fair['images']:,} images; {fair['removed']:,} removed, {fair['replaced']:,} replaced.")
        show_not_carried(fair["not_carried"])
    if left := outcome.get("not_applied"):
        say(f"{len(left):,} decisions need an annotation tool, for which --flagged writes them:", "yellow")
        for decision in left[:PROBLEMS_SHOWN]:
            say(f"  {decision['image']}: {decision['cause']}")
