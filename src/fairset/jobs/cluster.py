"""Connects to Ray, or starts an embedded one that talks to nothing outside this machine."""

import functools
import logging
import os
import secrets
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import ray
from ray._private import ray_constants

from fairset.errors import InputError

OBJECT_STORE_BYTES = 1 << 30
# Ray would end a spare worker after a second, with the models that it has loaded.
WARM_WORKERS = {"RAY_idle_worker_killing_time_threshold_ms": "60000", "RAY_enable_worker_prestart": "0"}

_embedded_ray = threading.Event()


@contextmanager
def environment(**values: str) -> Iterator[None]:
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
def private_head() -> Iterator[str]:
    """Keeps a Ray head on loopback, behind a token. It must also be started with HOME set to the yielded folder."""
    private = environment(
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
        yield home


@contextmanager
def _ended_with_us(processes: set[psutil.Process]) -> Iterator[None]:
    """Ray's agents would outlive a killed driver by a minute. This shell ends them when its input closes."""
    line = ["sh", "-c", 'read _; kill -9 "$@"', "sh", *(str(process.pid) for process in processes)]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True) as guard:
        try:
            yield
        finally:
            guard.kill()


@contextmanager
def _embedded() -> Iterator[None]:
    workers, earlier = {"env_vars": {"HOME": str(Path.home())}}, psutil.Process().children(recursive=True)
    with private_head() as home, environment(**WARM_WORKERS):
        try:
            with environment(HOME=home), _native_stderr_muted():
                ray.init(
                    "local",
                    include_dashboard=False,
                    object_store_memory=OBJECT_STORE_BYTES,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                    runtime_env=workers,
                )
            _embedded_ray.set()
            started = set(psutil.Process().children(recursive=True)) - set(earlier)
            with _ended_with_us({process for process in started if _is_agent(process)}):
                yield
        finally:
            _embedded_ray.clear()
            ray.shutdown()


def _is_agent(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return "agent" in " ".join(process.cmdline()[:3]).lower()
    return False


def is_embedded() -> bool:
    return _embedded_ray.is_set()


@contextmanager
def _attached(address: str) -> Iterator[None]:
    if "://" in address:
        raise InputError(f"{address} is no cluster's own host:port. For a dashboard's address, use `fairset submit`.")
    try:
        context = ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"Ray at {address} can't be joined: {str(error).splitlines()[0]}") from None
    with context:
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
