"""Runs work on Ray: models over tables that are cut into shards, and plain calls side by side."""

import hashlib
import logging
import math
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import ray

from fairset.data import storage
from fairset.errors import InputError
from fairset.jobs.pools import POOL_CPU_SHARE, Pool, placement
from fairset.jobs.progress import Advance

if TYPE_CHECKING:
    from ray.data import Dataset

MAX_SHARDS = 2000
Work = Callable[[pa.Table], pa.Table]


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Raises a worker's InputError or OSError as itself, without Ray's wrapping and traceback."""
    try:
        yield
    except ray.exceptions.RayError as error:
        cause: BaseException | None = error
        while isinstance(cause, ray.exceptions.RayError) or not isinstance(cause, InputError | OSError | None):
            cause = getattr(cause, "cause", None) or cause.__cause__
        raise (cause or error) from None


class Step:
    """One worker's part in a stage. It is built when it first has work, and skips shards that `keep` holds."""

    def __init__(self, build: Callable[[], Work], keep: Path | None) -> None:
        self.build, self.keep = build, keep

    @cached_property
    def work(self) -> Work:
        return self.build()

    def __call__(self, batch: pa.Table) -> pa.Table:
        if self.keep is None:
            return self.work(batch)
        file = self.keep / f"{hashlib.sha256(batch['row'].to_numpy().tobytes()).hexdigest()[:24]}.arrow"
        if (result := storage.read_shard(file)) is None:
            storage.write_shard(file, result := self.work(batch))
        return result


_current_step: dict[str, Step] = {}


def _in_warm_worker(batch: pa.Table, stage: str, build: Callable[[], Work], keep: Path | None) -> pa.Table:
    if stage not in _current_step:
        _current_step.clear()
        _current_step[stage] = Step(build, keep)
    return _current_step[stage](batch)


def _applied(batch: pa.Table, function: Callable[..., pa.Table], arguments: tuple, keep: Path | None) -> pa.Table:
    return Step(lambda: lambda rows: function(rows, *arguments), keep)(batch)


def _cut(table: pa.Table, rows: int) -> list[pa.Table]:
    rows = max(rows, math.ceil(len(table) / MAX_SHARDS))
    table = table.combine_chunks()
    # A slice would carry the whole table's buffers along.
    return [table.take(pa.array(range(n, min(n + rows, len(table))))) for n in range(0, len(table), rows)]


def shards(table: pa.Table, rows: int) -> "Dataset":
    import ray.data  # Takes a second, and workers import this module too.

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.raise_original_map_exception = True
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "The maximum number of concurrent tasks")  # A small table has few shards.
    return ray.data.from_arrow(_cut(table, rows))


def on_actors(
    data: "Dataset", actor: type, *arguments: Any, pool: Pool | None = None, keep: Path | None = None
) -> "Dataset":
    """On GPUs a pool of actors, each pinned to its device. On CPUs, workers that stay warm from stage to stage.

    With `keep`, each shard's result is stored in that folder, and a resumed run reads it from there.
    """
    import ray.data

    pool, build = pool or Pool.of_cluster(), partial(actor, *arguments)
    options: dict[str, Any] = {"batch_format": "pyarrow", "batch_size": None} | pool.options()
    if pool.gpus:
        actors = ray.data.ActorPoolStrategy(
            min_size=1, initial_size=pool.workers, max_size=pool.workers, max_tasks_in_flight_per_actor=2
        )
        # With GPUs, `map_batches` insists on cutting batches of its own, and a stored shard must stay as it was cut.
        return data.map_batches_internal(Step, fn_constructor_args=(build, keep), compute=actors, **options)
    tasks = ray.data.TaskPoolStrategy(size=pool.workers)
    return data.map_batches(
        partial(_in_warm_worker, stage=uuid.uuid4().hex, build=build, keep=keep), compute=tasks, **options
    )


def on_tasks(
    data: "Dataset", function: Callable[..., pa.Table], *arguments: Any, light: bool = False, keep: Path | None = None
) -> "Dataset":
    """`light` work follows `on_actors`: on CPUs in the same task, beside GPU actors on the share that they leave."""
    import ray.data

    cores, beside_gpus = Pool.of_cores(), light and Pool.of_cluster().gpus
    options = cores.options((1 - POOL_CPU_SHARE) / 2 / cores.threads if beside_gpus else POOL_CPU_SHARE)
    return data.map_batches(
        partial(_applied, function=function, arguments=arguments, keep=keep),
        batch_format="pyarrow",
        batch_size=None,
        compute=ray.data.TaskPoolStrategy(size=cores.workers),
        **options,
    )


def collect(data: "Dataset", advance: Advance) -> pa.Table:
    """The stages' results in the order of their `row` column, which Ray does not keep."""
    parts = []
    with _plain_errors():
        for part in data.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            parts.append(part)
            advance(len(part))
    return pa.concat_tables(parts).sort_by("row")


def _here(function: Callable[..., Any], calls: Sequence[tuple], on_result: Callable[[Any], None]) -> list[Any]:
    threads, results = ThreadPoolExecutor(placement.get().inline), []
    try:
        for future in [threads.submit(copy_context().run, function, *arguments) for arguments in calls]:
            results.append(future.result())
            on_result(results[-1])
    finally:
        threads.shutdown(cancel_futures=True)
    return results


def through(
    table: pa.Table,
    rows: int,
    advance: Advance,
    actor: type,
    *arguments: Any,
    whole_nodes: bool = False,
    keep: Path | None = None,
) -> pa.Table:
    """A stage with one step, over shards of `rows` rows."""
    if placement.get().inline:
        step, parts = Step(partial(actor, *arguments), keep), [(part,) for part in _cut(table, rows)]
        return pa.concat_tables(_here(step, parts, lambda part: advance(len(part)))).sort_by("row")
    pool = Pool.of_nodes() if whole_nodes else None
    return collect(on_actors(shards(table, rows), actor, *arguments, pool=pool, keep=keep), advance)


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
    if placement.get().inline:
        return _here(function, calls, on_result)
    options = pool.options(1) if pool else Pool.of_cores().options() | {"num_cpus": 1}
    remote = ray.remote(function).options(**options)
    results = [remote.remote(*arguments) for arguments in calls]
    with _plain_errors():
        for result in results:
            on_result(ray.get(result))
        return ray.get(results)


def in_worker(function: Callable[..., Any], *arguments: Any) -> Any:
    return in_parallel(function, [arguments])[0]
