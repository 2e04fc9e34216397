"""`fairset demo`."""

from pathlib import Path
from typing import Annotated

import typer

from fairset.commands.app import app
from fairset.commands.clean import clean
from fairset.commands.terminal import say


@app.command()
def demo(out: Annotated[Path, typer.Option(help="The run's folder.")] = Path("runs/demo")) -> None:
    """Draw a small road-scene data set, damage some labels, and clean it."""
    import pyarrow.parquet as pq

    from fairset.data.storage import cache_folder
    from fairset.demo import found_errors, write_road_scenes

    folder = cache_folder() / "demo"
    planted = write_road_scenes(folder)
    say(f"Drew road scenes in {folder}, and planted {len(planted)} label errors.")
    clean(dataset=folder, out=out)
    flagged = pq.read_table(out / "issues.parquet", filters=[("flagged", "=", True)]).to_pylist()
    found = len(found_errors(planted, flagged))
    say(f"Found {found} of the {len(planted)} planted errors, among {len(flagged)} flagged issues.", "bold")
