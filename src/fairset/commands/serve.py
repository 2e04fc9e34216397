"""`fairset serve`."""

import os
import signal
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from fairset.commands.app import command
from fairset.commands.terminal import say
from fairset.errors import InputError
from fairset.jobs.settings.serve import ServeSettings
from fairset.serve import tokens

if TYPE_CHECKING:
    from fairset.serve.catalogue import Catalogue


def _show_models(catalogue: "Catalogue") -> None:
    if catalogue.scoring:
        say(f"ScoreImages:     {catalogue.scoring.version}")
    for name, collection in catalogue.collections.items():
        say(f"CheckDuplicates: {name} ({'writable' if collection.writable else 'read-only'})")
    if catalogue.generation:
        say(f"GenerateBatch:   {catalogue.generation.version}")


def _show_access(settings: ServeSettings) -> None:
    origin = settings.token_file or (tokens.VARIABLE if tokens.from_environment() else tokens.default_file())
    say(f"Token:           {origin}")
    say(f"Health, metrics: http://{settings.http_host}:{settings.http_port}/ready and /metrics")
    say(f"Serving gRPC on port {settings.port} of every interface, without TLS.", "bold")
    say(f"Ctrl-C stops it, and `kill -USR1 {os.getpid()}` loads the folders anew.")


@command(ServeSettings)
def serve(**options: Any) -> None:
    """Serve a cleaning model, duplicate indexes and a generator over gRPC."""
    settings = ServeSettings.checked(**options)
    from fairset.serve import service

    reloads = []
    signal.signal(signal.SIGUSR1, lambda *_: reloads.append(True))
    with service.running(settings) as catalogue, suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Ray's own handler would cut calls short.
        _show_models(catalogue)
        _show_access(settings)
        while True:
            time.sleep(0.2)
            if not reloads:
                continue
            reloads.clear()
            try:
                _show_models(service.roll_out(settings))
                say("Rolled out.", "bold")
            except (InputError, OSError) as error:
                say(f"Not rolled out. {error}", "bold red")
