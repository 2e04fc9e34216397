"""How many workers a stage gets, and what each reserves."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import ray

# Each worker holds its own models, so a large machine gets several threads a worker.
MAX_WORKERS_PER_NODE = 8
# A pool that reserved every CPU would starve the stage behind it.
POOL_CPU_SHARE = 0.8
# For GPU nodes that are yet to start, whose cores can't be counted.
THREADS_ON_UNSEEN_NODES = 2
# Without this, glibc hands every large tensor back to the kernel and faults it in again.
MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(1 << 28), "MALLOC_TRIM_THRESHOLD_": str(1 << 28)}


@dataclass(frozen=True)
class Placement:
    gpus: int | None = None  # None takes all that the cluster has.
    gpu_share: float = 1
    inline: int = 0  # With this many threads, everything runs in the calling process, as in a Serve replica.


DEFAULT_PLACEMENT = Placement()
placement = ContextVar("placement", default=DEFAULT_PLACEMENT)


@contextmanager
def placed(wanted: Placement) -> Iterator[None]:
    before = placement.set(wanted)
    try:
        yield
    finally:
        placement.reset(before)


def inline(threads: int = 1) -> AbstractContextManager[None]:
    return placed(Placement(inline=threads))


def working_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


def _cores() -> list[int]:
    return [max(1, int(node["Resources"]["CPU"])) for node in working_nodes()] or [1]


@dataclass(frozen=True)
class Pool:
    workers: int
    threads: float
    gpus: float  # For each worker.

    @classmethod
    def of_cores(cls) -> "Pool":
        """One worker for each few cores."""
        threads = math.ceil(min(cores := _cores()) / MAX_WORKERS_PER_NODE)
        return cls(sum(count // threads for count in cores), threads, 0)

    @classmethod
    def of_cluster(cls) -> "Pool":
        """One worker for each GPU or share of one, or without GPUs one for each few cores."""
        wanted, holders = placement.get(), [n["Resources"] for n in working_nodes() if n["Resources"].get("GPU")]
        gpus = int(sum(node["GPU"] for node in holders)) if wanted.gpus is None else wanted.gpus
        if not gpus:
            return cls.of_cores()
        per_gpu = int(1 / wanted.gpu_share)
        cores = min((node["CPU"] / node["GPU"] for node in holders), default=THREADS_ON_UNSEEN_NODES)
        return cls(gpus * per_gpu, cores / per_gpu, wanted.gpu_share)

    @classmethod
    def of_nodes(cls) -> "Pool":
        """For work that uses all of a node's cores by itself: one worker for each GPU, or else for each node."""
        pool = cls.of_cluster()
        return pool if pool.gpus else cls(len(cores := _cores()), min(cores), 0)

    def options(self, share: float = POOL_CPU_SHARE, threads: float | None = None) -> dict[str, Any]:
        """Ray hands a task to a warm worker only if their variables are equal, so these vary as little as they can."""
        variables = MALLOC | {"OMP_NUM_THREADS": str(max(1, int(threads or self.threads)))}
        if not self.gpus:
            variables["CUDA_VISIBLE_DEVICES"] = ""
        cpus = self.threads * share
        return {
            "num_cpus": int(cpus) if cpus > 1 else math.floor(cpus * 1000) / 1000,
            "num_gpus": self.gpus,
            "runtime_env": {"env_vars": variables},
        }
