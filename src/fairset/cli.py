"""The command line."""

import json
import signal
import sys
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import typer

from fairset import api, terminal
from fairset.errors import InputError
from fairset.jobs.settings import (
    CleanSettings,
    ConvertSettings,
    DedupSettings,
    EvaluateSettings,
    ReadSettings,
    Settings,
)

BAD_INPUT, MISSED_BAR = 2, 3
app = typer.Typer(
    help="Makes image data sets fit to train and test on.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def command(settings: type[Settings]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Registers a function that takes each setting as a keyword: the first as its argument, the others as options."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        parameters: list[Parameter] = []
        for name, field in settings.model_fields.items():
            flag = f"--{name.replace('_', '-')}"
            usage = typer.Option(flag, help=field.description) if parameters else typer.Argument(help=field.description)
            default = Parameter.empty if field.is_required() else field.get_default(call_default_factory=True)
            kind = get_type_hints(settings)[name]
            parameters.append(
                Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, usage])
            )
        own = [p for p in signature(function).parameters.values() if p.kind == Parameter.KEYWORD_ONLY]
        function.__signature__ = Signature(parameters + own)  # type: ignore[attr-defined]
        function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters + own}
        return app.command()(function)

    return register


@app.command()
def demo(out: Annotated[Path, typer.Option(help="The run's folder.")] = Path("runs/demo")) -> None:
    """Draw a small road-scene data set, damage some labels, and clean it."""
    import pyarrow.parquet as pq

    from fairset.demo import found_errors, write_road_scenes
    from fairset.jobs.settings import cache_folder

    folder = cache_folder() / "demo"
    planted = write_road_scenes(folder)
    terminal.say(f"Drew road scenes in {folder}, and planted {len(planted)} label errors.")
    clean(dataset=folder, out=out)
    flagged = pq.read_table(out / "issues.parquet", filters=[("flagged", "=", True)]).to_pylist()
    found = len(found_errors(planted, flagged))
    terminal.say(f"Found {found} of the {len(planted)} planted errors, among {len(flagged)} flagged issues.", "bold")


@command(ReadSettings)
def inspect(*, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False, **options: Any) -> None:
    """Show a data set's counts, classes, box sizes and problems."""
    found = api.inspect(**options)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        terminal.show_overview(found)


@command(ConvertSettings)
def convert(**options: Any) -> None:
    """Write a data set in another format."""
    lost = api.convert(**options)
    terminal.say(f"Wrote {options['to']} to {options['out']}.")
    terminal.show_not_carried(lost)


@command(CleanSettings)
def clean(**options: Any) -> None:
    """Find and repair errors in detection labels."""
    terminal.show_clean(api.clean(**options), options["out"])


@command(DedupSettings)
def dedup(**options: Any) -> None:
    """Find near-duplicates and train/test leaks, and write a fair test set."""
    summary = api.dedup(**options)
    terminal.show_dedup(summary, options["out"])
    if summary["limits_passed"]:
        raise typer.Exit(MISSED_BAR)


@command(EvaluateSettings)
def evaluate(**options: Any) -> None:
    """Compare models on the old and the fair test set of a dedup run."""
    terminal.show_evaluation(api.evaluate(**options))


def main() -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that an embedded Ray is stopped too.
    try:
        app()
    except InputError as error:
        print(f"Error: {terminal.plain(str(error))}", file=sys.stderr)
        sys.exit(BAD_INPUT)
