"""Clients of `fairset serve`. They speak in the messages of proto/fairset/v1, and import neither torch nor Ray."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Generator, Iterable, Iterator
from contextlib import aclosing
from typing import Any, Self

import grpc

from fairset.serve.connection import (
    Attempts,
    Bulk,
    Connection,
    ServiceError,
    check_request,
    require_small,
    score_request,
)
from fairset.v1 import fairset_pb2 as pb
from fairset.v1.fairset_pb2 import BatchSummary, Box, GeneratedImage, Image, Label, LabelledImage
from fairset.v1.fairset_pb2_grpc import FairsetStub

__all__ = [
    "AsyncClient",
    "BatchSummary",
    "Box",
    "Client",
    "GeneratedImage",
    "Image",
    "Label",
    "LabelledImage",
    "ServiceError",
]
# A generator that was scaled to zero may first need a node, and then its weights.
GENERATION_TIMEOUT = 3600


def _generated(response: pb.GenerateBatchResponse) -> GeneratedImage | BatchSummary:
    return response.image if response.HasField("image") else response.summary


class Client(Connection):
    """Threads may share one. A failed call raises ServiceError, and a bad image has `error` set in its result."""

    def _open(self, address: str, credentials: grpc.ChannelCredentials | None, options: list[Any]) -> None:
        if credentials:
            self._channel = grpc.secure_channel(address, credentials, options)
        else:
            self._channel = grpc.insecure_channel(address, options)
        self._stub = FairsetStub(self._channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def _unary(self, method: Any, request: Any, timeout: float | None) -> Any:
        require_small(request)
        attempts = self._attempts(timeout)
        while True:
            try:
                return method(request, timeout=attempts.seconds_left, metadata=self._metadata)
            except grpc.RpcError as error:
                time.sleep(attempts.pause_after(error))

    def _streamed(self, method: Any, request: Any, attempts: Attempts) -> Iterator[Any]:
        """`request` makes what to send, anew for each attempt."""
        while True:
            call = method(request(), timeout=attempts.seconds_left, metadata=self._metadata)
            try:
                for response in call:
                    attempts.progressed()
                    yield response
                return
            except grpc.RpcError as error:
                time.sleep(attempts.pause_after(error))
            finally:
                call.cancel()

    def _bulk(self, method: Any, bulk: Bulk, images: Iterable[Any], timeout: float | None) -> Iterator[Any]:
        def send() -> Iterator[Any]:
            bulk.make_requests()
            if bulk.unanswered:
                attempts = self._attempts(timeout, len(bulk.unanswered))
                for response in self._streamed(method, lambda: iter(list(bulk.unanswered)), attempts):
                    yield from bulk.results(response)

        for image in images:
            if bulk.add(image):
                yield from send()
        yield from send()

    def describe(self, *, timeout: float | None = None) -> pb.DescribeResponse:
        return self._unary(self._stub.Describe, pb.DescribeRequest(), timeout)

    def score(
        self, images: Iterable[LabelledImage | bytes], *, propose: bool = False, timeout: float | None = None
    ) -> pb.ScoreImagesResponse:
        """Judges the labels, or with `propose` suggests some. Bare bytes are an image with nothing labelled."""
        return self._unary(self._stub.ScoreImages, score_request(images, propose), timeout)

    def score_all(
        self, images: Iterable[LabelledImage | bytes], *, propose: bool = False, timeout: float | None = None
    ) -> Iterator[pb.ImageScore]:
        """`score` for any number of images, in order."""
        return self._bulk(self._stub.ScoreImagesStream, Bulk.of_scores(propose), images, timeout)

    def check(
        self,
        collection: str,
        images: Iterable[Image | bytes],
        *,
        add_if_new: bool = False,
        timeout: float | None = None,
    ) -> pb.CheckDuplicatesResponse:
        return self._unary(self._stub.CheckDuplicates, check_request(collection, images, add_if_new), timeout)

    def check_all(
        self,
        collection: str,
        images: Iterable[Image | bytes],
        *,
        add_if_new: bool = False,
        timeout: float | None = None,
    ) -> Iterator[pb.DuplicateCheck]:
        """`check` for any number of images, in order."""
        return self._bulk(self._stub.CheckDuplicatesStream, Bulk.of_checks(collection, add_if_new), images, timeout)

    def remove(self, collection: str, *ids: str, timeout: float | None = None) -> pb.RemoveImagesResponse:
        return self._unary(self._stub.RemoveImages, pb.RemoveImagesRequest(collection=collection, ids=ids), timeout)

    def generate(
        self, count: int, *, seed: int | None = None, prompt: str = "", timeout: float = GENERATION_TIMEOUT
    ) -> Generator[GeneratedImage | BatchSummary, None, None]:
        """Images, and last the summary. Closing the iterator cancels the work."""
        request, attempts = pb.GenerateBatchRequest(count=count, seed=seed, prompt=prompt), self._attempts(timeout)
        for response in self._streamed(self._stub.GenerateBatch, lambda: request, attempts):
            attempts.forbid_retries()  # Another attempt would start the batch again.
            yield _generated(response)


async def _each(images: Iterable[Any] | AsyncIterable[Any]) -> AsyncIterator[Any]:
    if isinstance(images, AsyncIterable):
        async for image in images:
            yield image
    else:
        for image in images:
            yield image


class AsyncClient(Connection):
    """Client for asyncio. Make it inside the event loop that will use it."""

    def _open(self, address: str, credentials: grpc.ChannelCredentials | None, options: list[Any]) -> None:
        if credentials:
            self._channel = grpc.aio.secure_channel(address, credentials, options)
        else:
            self._channel = grpc.aio.insecure_channel(address, options)
        self._stub = FairsetStub(self._channel)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._channel.close(None)

    async def _unary(self, method: Any, request: Any, timeout: float | None) -> Any:
        require_small(request)
        attempts = self._attempts(timeout)
        while True:
            try:
                return await method(request, timeout=attempts.seconds_left, metadata=self._metadata)
            except grpc.RpcError as error:
                await asyncio.sleep(attempts.pause_after(error))

    async def _streamed(self, method: Any, request: Any, attempts: Attempts) -> AsyncGenerator[Any, None]:
        while True:
            call = method(request(), timeout=attempts.seconds_left, metadata=self._metadata)
            try:
                async for response in call:
                    attempts.progressed()
                    yield response
                return
            except grpc.RpcError as error:
                await asyncio.sleep(attempts.pause_after(error))
            finally:
                call.cancel()

    async def _bulk(
        self, method: Any, bulk: Bulk, images: Iterable[Any] | AsyncIterable[Any], timeout: float | None
    ) -> AsyncGenerator[Any, None]:
        source, ended = _each(images), False
        while not ended:
            async for image in source:
                if bulk.add(image):
                    break
            else:
                ended = True
            bulk.make_requests()
            if not bulk.unanswered:
                return
            attempts = self._attempts(timeout, len(bulk.unanswered))
            async with aclosing(self._streamed(method, lambda: iter(list(bulk.unanswered)), attempts)) as responses:
                async for response in responses:
                    for result in bulk.results(response):
                        yield result

    async def describe(self, *, timeout: float | None = None) -> pb.DescribeResponse:
        return await self._unary(self._stub.Describe, pb.DescribeRequest(), timeout)

    async def score(
        self, images: Iterable[LabelledImage | bytes], *, propose: bool = False, timeout: float | None = None
    ) -> pb.ScoreImagesResponse:
        return await self._unary(self._stub.ScoreImages, score_request(images, propose), timeout)

    def score_all(
        self,
        images: Iterable[LabelledImage | bytes] | AsyncIterable[LabelledImage | bytes],
        *,
        propose: bool = False,
        timeout: float | None = None,
    ) -> AsyncGenerator[pb.ImageScore, None]:
        return self._bulk(self._stub.ScoreImagesStream, Bulk.of_scores(propose), images, timeout)

    async def check(
        self,
        collection: str,
        images: Iterable[Image | bytes],
        *,
        add_if_new: bool = False,
        timeout: float | None = None,
    ) -> pb.CheckDuplicatesResponse:
        return await self._unary(self._stub.CheckDuplicates, check_request(collection, images, add_if_new), timeout)

    def check_all(
        self,
        collection: str,
        images: Iterable[Image | bytes] | AsyncIterable[Image | bytes],
        *,
        add_if_new: bool = False,
        timeout: float | None = None,
    ) -> AsyncGenerator[pb.DuplicateCheck, None]:
        return self._bulk(self._stub.CheckDuplicatesStream, Bulk.of_checks(collection, add_if_new), images, timeout)

    async def remove(self, collection: str, *ids: str, timeout: float | None = None) -> pb.RemoveImagesResponse:
        request = pb.RemoveImagesRequest(collection=collection, ids=ids)
        return await self._unary(self._stub.RemoveImages, request, timeout)

    async def generate(
        self, count: int, *, seed: int | None = None, prompt: str = "", timeout: float = GENERATION_TIMEOUT
    ) -> AsyncGenerator[GeneratedImage | BatchSummary, None]:
        """To cancel the work, cancel the task or `aclose` the iterator."""
        request, attempts = pb.GenerateBatchRequest(count=count, seed=seed, prompt=prompt), self._attempts(timeout)
        async with aclosing(self._streamed(self._stub.GenerateBatch, lambda: request, attempts)) as responses:
            async for response in responses:
                attempts.forbid_retries()
                yield _generated(response)
