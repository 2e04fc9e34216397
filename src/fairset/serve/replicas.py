"""The deployments that hold models. Each works on one thread, so that its event loop stays free to take calls."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import cv2
from ray import serve

from fairset.serve.catalogue import Collection, Run
from fairset.serve.checks import Refusal
from fairset.v1 import fairset_pb2 as pb

T = TypeVar("T")
# Requests in a batch. A batch takes what came while the last one ran, and never waits for more.
SCORING_BATCH, DUPLICATES_BATCH = 2, 8

# Models are imported where they are built: the driver needs these classes only to name them.


class ModelThread:
    def __init__(self) -> None:
        cv2.setNumThreads(1)  # Other replicas have the other cores.
        self._executor = ThreadPoolExecutor(1, "model")

    async def run(self, function: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._executor, function, *arguments)


class Scoring:
    async def __init__(self, run: Run) -> None:  # type: ignore[misc]
        from fairset.serve.scoring import Scorer

        self.thread = ModelThread()
        self.scorer = await self.thread.run(Scorer, run)

    async def describe(self) -> pb.ScoringModel:
        return self.scorer.describe()

    @serve.batch(max_batch_size=SCORING_BATCH, batch_wait_timeout_s=0)
    async def score(self, requests: list[pb.ScoreImagesRequest]) -> list[pb.ScoreImagesResponse]:
        return await self.thread.run(lambda: [self.scorer.score(request) for request in requests])


class Duplicates:
    async def __init__(self, collections: dict[str, Collection]) -> None:  # type: ignore[misc]
        from fairset.serve.duplicates import Collections

        self.thread = ModelThread()
        self.collections = await self.thread.run(Collections, collections)

    async def describe(self) -> list[pb.Collection]:
        return await self.thread.run(self.collections.describe)

    @serve.batch(max_batch_size=DUPLICATES_BATCH, batch_wait_timeout_s=0)
    async def check(self, requests: list[pb.CheckDuplicatesRequest]) -> list[pb.CheckDuplicatesResponse | Refusal]:
        return await self.thread.run(self.collections.check, requests)

    async def remove(self, request: pb.RemoveImagesRequest) -> pb.RemoveImagesResponse | Refusal:
        return await self.thread.run(self.collections.remove, request)


class Generation:
    async def __init__(self, run: Run) -> None:  # type: ignore[misc]
        from fairset.serve.generation import Generator

        self.thread = ModelThread()
        self.generator = await self.thread.run(Generator, run)

    async def generate(self, request: pb.GenerateBatchRequest) -> AsyncIterator[pb.GenerateBatchResponse | Refusal]:
        stop = threading.Event()
        items = self.generator.generate(request, stop)
        try:
            while (item := await self.thread.run(next, items, None)) is not None:
                yield item
        finally:
            stop.set()  # Cancelling reaches this coroutine, but not the thread.
