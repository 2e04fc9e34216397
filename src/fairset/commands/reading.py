"""`fairset inspect` and `fairset convert`."""

import json
from typing import Annotated, Any

import typer

from fairset import api
from fairset.commands.app import command
from fairset.commands.terminal import (
    counts,
    say,
    show_not_carried,
    show_problems,
    table,
)
from fairset.jobs.settings.reading import ConvertSettings, ReadSettings


def show_overview(found: dict[str, Any]) -> None:
    say(
        f"{found['format']}: {found['images']:,} images, {found['boxes']:,} boxes, {len(found['classes'])} classes",
        "bold",
    )
    say(f"Splits: {counts(found['splits']) or 'none'}")
    if found["boxes"] or found["ignored_regions"]:
        say(f"Images without a box: {found['images_without_boxes']:,}; ignored regions: {found['ignored_regions']:,}")
        say("Box sizes: " + "; ".join(f"{band}: {count:,}" for band, count in found["box_sizes"].items()))
        table(["Class", "Boxes", "Images"], [[name, *row.values()] for name, row in found["classes"].items()])
    elif found["classes"]:
        table(["Class", "Images"], [[name, row["images"]] for name, row in found["classes"].items()])
    show_problems(found["problems"], "which --json lists")


@command(ReadSettings)
def inspect(*, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False, **options: Any) -> None:
    """Show a data set's counts, classes, box sizes and problems."""
    found = api.inspect(**options)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        show_overview(found)


@command(ConvertSettings)
def convert(**options: Any) -> None:
    """Write a data set in another format."""
    lost = api.convert(**options)
    say(f"Wrote {options['to']} to {options['out']}.")
    show_not_carried(lost)
