"""`fairset demo`."""

from pathlib import Path
from typing import Annotated

import typer

from fairset import api
from fairset.commands.app import app
from fairset.commands.clean import clean
from fairset.commands.dedup import dedup
from fairset.commands.synthesis import show_validation
from fairset.commands.terminal import say

# Their weights are several times those of the rest, and drawn scenes show no one.
WITHOUT_LARGE_DOWNLOADS = {"fid_weights": "off", "lpips_weights": "off", "face_detector": "off"}


def _labels(folder: Path, out: Path) -> None:
    from fairset.data.storage import read_table
    from fairset.demo import found_errors, write_road_scenes

    planted = write_road_scenes(folder)
    say(f"1. Labels. Drew road scenes in {folder}, and planted {len(planted)} label errors.", "bold cyan")
    clean(dataset=folder, out=out)
    flagged = read_table(out / "issues.parquet", filters=[("flagged", "=", True)]).to_pylist()
    found = len(found_errors(planted, flagged))
    say(f"Found {found} of the {len(planted)} planted errors, among {len(flagged)} flagged issues.", "bold")


def _copies(folder: Path, out: Path) -> None:
    from fairset.demo import write_copies

    copies = write_copies(folder)
    say()
    say(f"2. Duplicates. Drew two sets in {folder}. The test set has {copies} edited training images.", "bold cyan")
    dedup(dataset=folder / "train", test=folder / "test", out=out / "duplicates")
    say()
    say("3. Synthetic images. That test set now stands in for a generator's output.", "bold cyan")
    options = WITHOUT_LARGE_DOWNLOADS | {"no_one_to_protect": True}
    summary = api.validate(folder / "test", real=folder / "train", out=out / "synthetic", **options)
    show_validation(summary, out / "synthetic")


@app.command()
def demo(out: Annotated[Path, typer.Option(help="The run's folder.")] = Path("runs/demo")) -> None:
    """On drawn scenes: repair labels, find leaked copies, and check a stand-in for synthetic images."""
    from fairset.data.storage import cache_folder
    from fairset.jobs.cluster import connected

    with connected():
        _labels(cache_folder() / "demo/labelled", out)
        _copies(cache_folder() / "demo/copied", out)
    say()
    say(f"Go through the findings:  fairset review {out}")
    say("Generate, best on a GPU:  fairset synth DATASET --prompt TEXT --count N --out RUN")
