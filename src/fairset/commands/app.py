"""Turns settings into a command."""

from collections.abc import Callable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import typer

from fairset.jobs.settings.common import Settings

BAD_INPUT, MISSED_BAR = 2, 3
app = typer.Typer(
    help="Makes image data sets fit to train and test on.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
COMMANDS: dict[str, tuple[type[Settings], Callable[..., None]]] = {}


def _as_typed(kind: Any) -> Any:
    """Locations stay text, because a Path would fold the two slashes of a URI."""
    return {Path: str, Path | None: str | None, list[Path]: list[str]}.get(kind, kind)


def command(settings: type[Settings]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Registers a function that takes each setting as a keyword: the first as its argument, the others as options."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        parameters: list[Parameter] = []
        for name, field in settings.model_fields.items():
            flag = f"--{name.replace('_', '-')}"
            hints: dict[str, Any] = {"help": field.description}
            hints |= {"metavar": "PATH"} if parameters and "Path" in str(field.annotation) else {}
            usage = typer.Option(flag, **hints) if parameters else typer.Argument(**hints)
            default = Parameter.empty if field.is_required() else field.get_default(call_default_factory=True)
            kind = _as_typed(get_type_hints(settings)[name])
            parameters.append(
                Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, usage])
            )
        own = [p for p in signature(function).parameters.values() if p.kind == Parameter.KEYWORD_ONLY]
        function.__signature__ = Signature(parameters + own)  # type: ignore[attr-defined]
        function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters + own}
        COMMANDS[function.__name__] = settings, function
        return app.command()(function)

    return register
