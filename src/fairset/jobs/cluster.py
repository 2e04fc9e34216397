"""Connects to Ray, or starts an embedded one that talks to nothing outside this machine."""

import functools
import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ray
import ray.data
from ray._private import ray_constants

OBJECT_STORE_BYTES = 1 << 30


@contextmanager
def _environment(**values: str) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def _native_stderr_muted() -> Iterator[None]:
    """Ray's C++ side announces, on the file descriptor itself, that it was told to be quiet."""
    saved = os.dup(2)
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@functools.cache
def _token() -> str:
    """One for the life of the process, because Ray keeps the first that it reads."""
    return os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32)


@contextmanager
def _embedded() -> Iterator[None]:
    private = _environment(
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # Loopback only, on Linux too.
        RAY_BACKEND_LOG_LEVEL="fatal",  # Ray Data's own actors draw a warning from it on every start.
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=_token(),
    )
    with tempfile.TemporaryDirectory(prefix="fairset-") as home, private:
        # Without this file in its home folder, a Ray head asks cloud metadata addresses where it is.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        ray_constants.ENABLE_RAY_CLUSTER = False  # Ray read the variable above when it was imported.
        workers = {"env_vars": {"HOME": str(Path.home())}}
        try:
            with _environment(HOME=home), _native_stderr_muted():
                ray.init(
                    "local",
                    include_dashboard=False,
                    object_store_memory=OBJECT_STORE_BYTES,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                    runtime_env=workers,
                )
            yield
        finally:
            ray.shutdown()


@contextmanager
def _attached(address: str) -> Iterator[None]:
    with ray.init(address, logging_level=logging.ERROR, log_to_driver=False):
        yield


@contextmanager
def connected(address: str | None = None) -> Iterator[None]:
    """Uses the caller's Ray if there is one, else the cluster at `address` or RAY_ADDRESS, else an embedded one."""
    address = address or os.environ.get("RAY_ADDRESS", "local")
    if ray.is_initialized():
        yield
        return
    with _embedded() if address == "local" else _attached(address):
        yield
