"""`fairset evaluate`."""

from typing import Any

from fairset import api
from fairset.commands.app import command
from fairset.commands.terminal import interval, say, table
from fairset.jobs.settings.evaluate import EvaluateSettings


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
            *(interval(row[name], 2) if row[name] else "none" for name in figures),
            f"{row['old_rank']} → {row['fair_rank']}",
        ]
        for row in evaluation["models"]
    ]
    table(["Model", *figures.values(), "Rank"], rows)
    say(f"The ranking {'changed' if evaluation['ranking_changed'] else 'did not change'}.", "bold")


@command(EvaluateSettings)
def evaluate(**options: Any) -> None:
    """Compare models on the old and the fair test set of a dedup run."""
    show_evaluation(api.evaluate(**options))
