"""A job's time on the cluster: it checks that the nodes can do the work, and says so while it waits for them."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fairset.data.storage import is_remote
from fairset.errors import InputError
from fairset.jobs.cluster import connected, is_embedded
from fairset.jobs.pools import MAX_WORKERS_PER_NODE, Placement, Pool, inline, placed, working_nodes
from fairset.jobs.progress import Reporter
from fairset.jobs.settings.job import JobSettings

PATIENCE_SECONDS, REMINDER_SECONDS = 5, 30
# Ray unpacks a submitted job's files here, on each node, and deletes them when the job ends.
RAY_JOB_FOLDER = "runtime_resources"


def _first_unseen(paths: list[Path]) -> Path | None:
    return next((path for path in paths if not path.exists()), None)


def _refuse_private_paths(settings: JobSettings) -> None:
    if RAY_JOB_FOLDER in settings.out.parts:
        raise InputError(f"{settings.out} would be deleted with the Ray job. Give `out` a URI or a shared path.")
    # A model's folder is named by text. The cache may be each node's own.
    values = [Path(v) if isinstance(v, str) and v.startswith("/") else v for name, v in settings if name != "cache_dir"]
    paths = [path for path in values if isinstance(path, Path) and not is_remote(path) and path.exists()]
    paths += [settings.out / "run.json"]
    check, options = ray.remote(_first_unseen), Pool.of_cores().options(0)
    checks = {
        f"{node['NodeManagerHostname']} ({node['NodeID'][:8]})": check.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True), **options
        ).remote(paths)
        for node in working_nodes()
    }
    for node, result in checks.items():
        if unseen := ray.get(result):
            raise InputError(f"The node {node} can't see {unseen}. Use a URI, or a folder that every node has mounted.")


def _say_waiting(pool: Pool, reporter: Reporter) -> None:
    kind = "GPU" if pool.gpus else "CPU"
    free, total = (resources.get(kind, 0) for resources in (ray.available_resources(), ray.cluster_resources()))
    wanted = f"{pool.gpus:g} GPU and " * bool(pool.gpus) + f"{pool.options()['num_cpus']:g} CPU"
    reporter.say(f"Waiting for a node with {wanted} free. The cluster has {total:g} {kind}s, {free:g} of them free.")


def _wait_for_room(pool: Pool, reporter: Reporter) -> None:
    """The request also makes an autoscaler start a node."""
    trial, patience = ray.remote(lambda: None).options(**pool.options()).remote(), PATIENCE_SECONDS
    while not ray.wait([trial], timeout=patience)[0]:
        if ray.available_resources().get("GPU" if pool.gpus else "CPU", 0) < (pool.gpus or pool.options()["num_cpus"]):
            _say_waiting(pool, reporter)
            patience = REMINDER_SECONDS


@contextmanager
def _watching(pool: Pool, reporter: Reporter) -> Iterator[None]:
    """Ray waits in silence once the last node that fits is lost."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(REMINDER_SECONDS):
            if not ray.cluster_resources().get("GPU" if pool.gpus else "CPU"):
                _say_waiting(pool, reporter)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()


@contextmanager
def on_cluster(settings: JobSettings, reporter: Reporter) -> Iterator[None]:
    """For a job whose run folder is open."""
    with connected(settings.address), placed(Placement(settings.gpus, settings.gpu_share)):
        pool = Pool.of_cluster()
        if not is_embedded():
            _wait_for_room(pool, reporter)
            _refuse_private_paths(settings)
        elif (settings.gpus or 0) > (present := ray.cluster_resources().get("GPU", 0)):
            raise InputError(f"--gpus asks for {settings.gpus}, and this machine has {present:g}.")
        with _watching(pool, reporter):
            yield


def names_no_cluster(settings: JobSettings) -> bool:
    return not (settings.address or os.environ.get("RAY_ADDRESS") or ray.is_initialized()) and settings.gpus is None


@contextmanager
def without_ray() -> Iterator[None]:
    """For work that is too short to be worth Ray's start."""
    import cv2

    callers_threads = cv2.getNumThreads()  # Our workers lower it.
    try:
        with inline(min(os.cpu_count() or 1, MAX_WORKERS_PER_NODE)):
            yield
    finally:
        cv2.setNumThreads(callers_threads)
