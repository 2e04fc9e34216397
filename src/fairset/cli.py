"""The command line."""

import importlib
import importlib.abc
import signal
import sys

from fairset.commands import terminal
from fairset.commands.app import BAD_INPUT, app
from fairset.errors import InputError

# Each registers its commands, and the help lists them in this order.
for module in ("reading", "clean", "dedup", "synthesis", "evaluate", "review", "serve", "submit", "demo"):
    importlib.import_module(f"fairset.commands.{module}")


class _WithoutPandas(importlib.abc.MetaPathFinder):
    """Arrow imports pandas wherever it can, which takes a third of the time of reading a small data set."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def main() -> None:
    if sys.argv[1:2] in (["inspect"], ["convert"]):
        sys.meta_path.insert(0, _WithoutPandas())
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that an embedded Ray is stopped too.
    try:
        app()
    except InputError as error:
        print(f"Error: {terminal.plain(str(error))}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except OSError as error:  # Such as a full disk, or storage that can't be reached.
        print(f"Error: {terminal.plain(str(error))}. Put that right, and the same command goes on.", file=sys.stderr)
        sys.exit(1)
