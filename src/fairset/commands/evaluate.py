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


def show_cleaning(evaluation: dict[str, Any]) -> None:
    def score(figure: dict[str, Any]) -> str:
        return f"{100 * figure['mean']:.1f}" + (
            "" if figure["deviation"] is None else f" ± {100 * figure['deviation']:.1f}"
        )

    say("Tested {detector} on {test_images:,} images: {tested_on}, with the labels {test_labels}.".format(**evaluation))
    rows = [
        [
            row["data"],
            row["images_left"],
            f"{row['cleaning_ratio']:.1%}",
            *(score(row[n]) for n in ("ar", "ap", "ap50")),
        ]
        for row in evaluation["rows"]
    ]
    table(["Training data", "Images left", "Cleaning ratio", "AR@1000", "AP", "AP50"], rows)
    say("± is the standard deviation over seeds. The cleaning ratio is the share of images deleted or edited.")


@command(EvaluateSettings)
def evaluate(**options: Any) -> None:
    """Train a detector on each round of a clean run, or compare models on a dedup run's old and fair test set."""
    evaluation = api.evaluate(**options)
    (show_cleaning if "rows" in evaluation else show_evaluation)(evaluation)
