"""The command line."""

import importlib
import signal
import sys

from fairset.commands import terminal
from fairset.commands.app import BAD_INPUT, app
from fairset.errors import InputError

# Each registers its commands, and the help lists them in this order.
for module in ("reading", "clean", "dedup", "synthesis", "evaluate", "review", "serve", "submit", "demo"):
    importlib.import_module(f"fairset.commands.{module}")


def main() -> None:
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
