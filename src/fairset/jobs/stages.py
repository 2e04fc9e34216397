"""Runs work on Ray: actor pools that fit the cluster, over tables that are cut into shards."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import ray
import ray.data

from fairset.errors import InputError
from fairset.jobs.progress import Advance

# Each worker holds its own models, so a large machine gets several threads a worker.
MAX_WORKERS_PER_NODE = 8
MAX_SHARDS = 2000
# A pool that reserved every CPU would starve the stage behind it.
POOL_CPU_SHARE = 0.8
# Without this, glibc hands every large tensor back to the kernel and faults it in again.
MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(1 << 28), "MALLOC_TRIM_THRESHOLD_": str(1 << 28)}


def _nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


@dataclass(frozen=True)
class Pool:
    workers: int
    threads: int
    gpus: int

    @classmethod
    def of_cluster(cls) -> "Pool":
        """One worker for each GPU, or without GPUs one for each few cores."""
        nodes = _nodes()
        if holders := [node for node in nodes if node.get("GPU")]:
            threads = min(int(node["CPU"] // node["GPU"]) for node in holders)
            return cls(int(sum(node["GPU"] for node in holders)), threads, 1)
        cores = [int(node["CPU"]) for node in nodes] or [1]
        threads = math.ceil(min(cores) / MAX_WORKERS_PER_NODE)
        return cls(sum(count // threads for count in cores), threads, 0)

    @classmethod
    def of_nodes(cls) -> "Pool":
        """For work that uses all of a node's cores by itself: one worker for each GPU, or else for each node."""
        if (pool := cls.of_cluster()).gpus:
            return pool
        cores = [int(node["CPU"]) for node in _nodes()] or [1]
        return cls(len(cores), min(cores), 0)

    def options(self, share: float = POOL_CPU_SHARE, threads: int | None = None) -> dict[str, Any]:
        variables = MALLOC | {"OMP_NUM_THREADS": str(max(1, threads or self.threads))}
        if not self.gpus:
            variables["CUDA_VISIBLE_DEVICES"] = ""
        cpus = self.threads * share
        return {
            "num_cpus": int(cpus) if cpus > 1 else cpus,
            "num_gpus": self.gpus,
            "runtime_env": {"env_vars": variables},
        }


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Raises a worker's InputError as itself, without Ray's wrapping and traceback."""
    try:
        yield
    except ray.exceptions.RayError as error:
        cause: BaseException | None = error
        while cause is not None and type(cause) is not InputError:
            cause = getattr(cause, "cause", None) or cause.__cause__
        raise (cause or error) from None


def shards(table: pa.Table, rows: int) -> ray.data.Dataset:
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.raise_original_map_exception = True
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    rows = max(rows, math.ceil(len(table) / MAX_SHARDS))
    # A slice would carry the whole table's buffers along.
    return ray.data.from_arrow(
        [table.take(list(range(n, min(n + rows, len(table))))) for n in range(0, len(table), rows)]
    )


def on_actors(data: ray.data.Dataset, actor: type, *arguments: Any, pool: Pool | None = None) -> ray.data.Dataset:
    pool = pool or Pool.of_cluster()
    compute = ray.data.ActorPoolStrategy(
        min_size=1, initial_size=pool.workers, max_size=pool.workers, max_tasks_in_flight_per_actor=2
    )
    return data.map_batches(
        actor,
        fn_constructor_args=arguments,
        batch_format="pyarrow",
        batch_size=None,
        compute=compute,
        **pool.options(),
    )


def on_tasks(
    data: ray.data.Dataset, function: Callable[..., pa.Table], *arguments: Any, light: bool = False
) -> ray.data.Dataset:
    """`light` work runs beside an actor pool, on the CPU share that the pool leaves."""
    pool = Pool.of_cluster()
    compute = ray.data.TaskPoolStrategy(size=math.ceil(pool.workers / 2) if light else None)
    cpus = (1 - POOL_CPU_SHARE) / 2 if light else 1
    return data.map_batches(
        function, fn_args=arguments, batch_format="pyarrow", batch_size=None, compute=compute, num_cpus=cpus
    )


def collect(data: ray.data.Dataset, advance: Advance) -> pa.Table:
    """The stages' results in the order of their `row` column, which Ray does not keep."""
    parts = []
    with _plain_errors():
        for part in data.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            parts.append(part)
            advance(len(part))
    return pa.concat_tables(parts).sort_by("row")


def side_by_side(function: Callable[..., Iterator[int]], calls: Sequence[tuple[Any, ...]], advance: Advance) -> None:
    """Runs long calls that yield their progress. On CPUs, a call too many shares the cores and leaves none idle."""
    pool = Pool.of_cluster()
    if pool.gpus:
        options = pool.options(1)
    elif len(calls) <= pool.workers:
        options = pool.options(1, pool.threads * min(4, pool.workers // max(1, len(calls))))
    else:
        options = pool.options(0.5)
    remote = ray.remote(function).options(**options)
    streams = [remote.remote(*arguments) for arguments in calls]

    def follow(stream: Any) -> None:
        for done in stream:
            advance(ray.get(done))

    threads = ThreadPoolExecutor(len(calls) or 1)
    try:
        with _plain_errors():
            list(threads.map(follow, streams))
    except BaseException:
        for stream in streams:
            ray.cancel(stream, force=True)
        raise
    finally:
        threads.shutdown(wait=False)


def in_parallel(
    function: Callable[..., Any],
    calls: Sequence[tuple[Any, ...]],
    pool: Pool | None = None,
    on_result: Callable[[Any], None] = lambda result: None,
) -> list[Any]:
    """The results, in the order of the calls. Each takes one core, or one of the pool's workers."""
    remote = ray.remote(function).options(**(pool.options(1) if pool else {}))
    results = [remote.remote(*arguments) for arguments in calls]
    with _plain_errors():
        for result in results:
            on_result(ray.get(result))
        return ray.get(results)


def in_worker(function: Callable[..., Any], *arguments: Any) -> Any:
    return in_parallel(function, [arguments])[0]
