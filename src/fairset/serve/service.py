"""Starts the application on Ray Serve, rolls new models out, and stops it."""

import logging
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from ray import serve

from fairset.errors import InputError
from fairset.jobs.cluster import connected, is_embedded
from fairset.jobs.settings.serve import ServeSettings
from fairset.serve import app, tokens
from fairset.serve.catalogue import Catalogue


def _bound(host: str, port: int, option: str) -> socket.socket:
    both = not host and socket.has_dualstack_ipv6()
    try:
        family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, dualstack_ipv6=both)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise InputError(f"Port {port} can't be used: {cause}. Choose another with {option}.") from None


def start(port: int, http_port: int, http_host: str) -> None:
    """Serve's controller and proxies, without an application."""
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    serve.start(
        http_options={"host": http_host, "port": http_port},
        grpc_options={"port": port, "grpc_servicer_functions": app.SERVICERS},
        logging_config={"enable_access_log": False},
        controller_options={"runtime_env": {"env_vars": app.SERVE_VARIABLES}},
    )


def _failures() -> Iterator[str]:
    """Serve keeps a replica's failure to start as the text of a traceback, whose last line is the cause."""
    for name, deployment in serve.status().applications[app.NAME].deployments.items():
        if deployment.status == "DEPLOY_FAILED":
            cause = deployment.message.strip().splitlines()[-1].removeprefix("fairset.errors.InputError: ")
            yield f"The {name} replica did not start: {cause}"


def roll_out(settings: ServeSettings, catalogue: Catalogue | None = None) -> Catalogue:
    """Loads the folders and the token as they are now. Replicas of an earlier call serve until the new ones do."""
    catalogue = catalogue or Catalogue.of(settings)
    try:
        serve.run(app.application(settings, catalogue, tokens.service_digest(settings.token_file)), name=app.NAME)
    except RuntimeError as error:
        raise InputError(" ".join(_failures()) or str(error)) from None
    return catalogue


@contextmanager
def running(settings: ServeSettings) -> Iterator[Catalogue]:
    """Serves while it is open. On leaving, calls under way are finished first."""
    with ExitStack() as stack:
        with _bound("", settings.port, "--port"), _bound(settings.http_host, settings.http_port, "--http-port"):
            catalogue = Catalogue.of(settings)
            tokens.service_digest(settings.token_file)  # A bad token is refused before Ray starts.
            stack.enter_context(connected(settings.address))
        if serve.status().proxies:
            raise InputError("Serve already runs on this cluster, with its own ports. Use `serve deploy` there.")
        if not is_embedded():
            stack.callback(serve.shutdown)
        start(settings.port, settings.http_port, settings.http_host)
        yield roll_out(settings, catalogue)
        with suppress(TimeoutError):  # After a minute.
            serve.delete(app.NAME)
