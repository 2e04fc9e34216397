"""The deployment that Serve's proxy calls. It checks the token and the request, and hands it to a model."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager
from importlib.metadata import version
from typing import Any, TypeVar

from grpc import StatusCode
from grpc_health.v1 import health_pb2
from ray.exceptions import RayActorError
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError
from ray.serve.grpc_util import RayServegRPCContext as Context
from ray.serve.handle import DeploymentHandle
from starlette.requests import Request
from starlette.responses import PlainTextResponse

from fairset.serve import checks, limits, tokens
from fairset.serve.checks import OUR_FAULT, Refusal, logger
from fairset.serve.monitoring import Metrics, Replicas, node_metrics
from fairset.serve.streams import answered_in_order
from fairset.v1 import fairset_pb2 as pb

R = TypeVar("R")
SCORING, DUPLICATES, GENERATION = "scoring", "duplicates", "generation"
NEEDS_TOKEN = "Send the service's token as `authorization: Bearer TOKEN`."


def as_refusal(error: Exception) -> Refusal:
    """The one map from exceptions to statuses. Ray's own messages hold tracebacks, so none is passed on."""
    if isinstance(error, BackPressureError):
        return Refusal(StatusCode.RESOURCE_EXHAUSTED, "The model's queue is full. Try again later.")
    if isinstance(error, RayActorError | DeploymentUnavailableError):
        return Refusal(StatusCode.UNAVAILABLE, "The model's replica was lost, or could not start. Try again.")
    if isinstance(error, Refusal):
        return error
    logger.error("A call failed.", exc_info=error)
    return Refusal(StatusCode.UNKNOWN, OUR_FAULT)


class Allowance:
    """Bounds what is held at once."""

    def __init__(self, limit: int, refusal: str) -> None:
        self.left, self.refusal = limit, refusal

    @contextmanager
    def taken(self, amount: int) -> Iterator[None]:
        if amount > self.left:
            raise Refusal(StatusCode.RESOURCE_EXHAUSTED, f"{self.refusal} Try again later.")
        self.left -= amount
        try:
            yield
        finally:
            self.left += amount


class Ingress:
    """Serve finds the methods by the names of the calls, and passes the context by the name `grpc_context`."""

    def __init__(
        self, models: dict[str, DeploymentHandle], token_digest: str, generator_version: str | None, queue: int
    ) -> None:
        self.models, self.token_digest = models, token_digest
        self.generator_version, self.queue = generator_version, queue
        self.held = Allowance(limits.HELD_BYTES, "Too many bytes are waiting.")
        self.streams = Allowance(limits.OPEN_STREAMS, "Too many streams are open.")
        self.metrics, self.replicas = Metrics(), Replicas()

    @contextmanager
    def _call(self, method: str, context: Context) -> Iterator[None]:
        """Admits a call, and turns whatever it raises into its status, and a Refusal."""
        started, code = time.monotonic(), StatusCode.CANCELLED
        try:
            if not tokens.authorises(dict(context.invocation_metadata()).get("authorization", ""), self.token_digest):
                raise Refusal(StatusCode.UNAUTHENTICATED, NEEDS_TOKEN)
            yield
            code = StatusCode.OK
        except Exception as error:
            refusal = as_refusal(error)
            context.set_code(code := refusal.code)
            context.set_details(refusal.message)
            raise refusal from None
        finally:
            self.metrics.count_call(method, code, time.monotonic() - started)

    async def _unary(self, method: str, context: Context, answer: Callable[[], Awaitable[R]], empty: type[R]) -> R:
        try:
            with self._call(method, context):
                return await answer()
        except Refusal:
            return empty()  # The status is set. Raising would cost two logged tracebacks, just when load is highest.

    def _model(self, name: str) -> DeploymentHandle:
        if name not in self.models:
            raise Refusal(StatusCode.UNIMPLEMENTED, f"This service was started without {name}.")
        return self.models[name]

    async def _ask(self, model: str, method: str, request: Any) -> Any:
        if (size := request.ByteSize()) > limits.MESSAGE_BYTES:  # On a cluster whose proxy has Serve's own limit.
            raise checks.invalid("images", f"expected at most {limits.MESSAGE_BYTES:,} bytes, got {size:,}")
        with self.held.taken(size):
            answer = await getattr(self._model(model), method).remote(request)
        if isinstance(answer, Refusal):
            raise answer
        return answer

    async def _score(self, request: pb.ScoreImagesRequest) -> pb.ScoreImagesResponse:
        checks.check_scoring(request)
        response = await self._ask(SCORING, "score", request)
        self.metrics.count_scores(response)
        return response

    async def _check(self, request: pb.CheckDuplicatesRequest) -> pb.CheckDuplicatesResponse:
        checks.check_duplicates(request)
        response = await self._ask(DUPLICATES, "check", request)
        self.metrics.count_checks(response)
        return response

    async def _remove(self, request: pb.RemoveImagesRequest) -> pb.RemoveImagesResponse:
        checks.check_removal(request)
        return await self._ask(DUPLICATES, "remove", request)

    async def _describe(self) -> pb.DescribeResponse:
        async def loaded(model: str) -> Any:
            return await self.models[model].describe.remote() if model in self.models else None

        return pb.DescribeResponse(
            fairset_version=version("fairset"),
            scoring=await loaded(SCORING),
            collections=await loaded(DUPLICATES),
            # Asking the generator itself would wake it.
            generator=pb.GeneratorModel(version=self.generator_version) if self.generator_version else None,
            limits=pb.Limits(
                message_bytes=limits.MESSAGE_BYTES,
                images_per_request=limits.IMAGES_PER_REQUEST,
                pixels_per_image=limits.PIXELS_PER_IMAGE,
                labels_per_image=limits.LABELS_PER_IMAGE,
                generated_per_call=limits.GENERATED_PER_CALL,
                queued_requests=self.queue,
            ),
            replicas=await self.replicas.running(),
        )

    async def Describe(self, request: pb.DescribeRequest, grpc_context: Context) -> pb.DescribeResponse:
        return await self._unary("Describe", grpc_context, self._describe, pb.DescribeResponse)

    async def ScoreImages(self, request: pb.ScoreImagesRequest, grpc_context: Context) -> pb.ScoreImagesResponse:
        return await self._unary("ScoreImages", grpc_context, lambda: self._score(request), pb.ScoreImagesResponse)

    async def CheckDuplicates(
        self, request: pb.CheckDuplicatesRequest, grpc_context: Context
    ) -> pb.CheckDuplicatesResponse:
        empty = pb.CheckDuplicatesResponse
        return await self._unary("CheckDuplicates", grpc_context, lambda: self._check(request), empty)

    async def RemoveImages(self, request: pb.RemoveImagesRequest, grpc_context: Context) -> pb.RemoveImagesResponse:
        return await self._unary("RemoveImages", grpc_context, lambda: self._remove(request), pb.RemoveImagesResponse)

    async def ScoreImagesStream(
        self, requests: AsyncIterator[pb.ScoreImagesRequest], grpc_context: Context
    ) -> AsyncIterator[pb.ScoreImagesResponse]:
        with self._call("ScoreImagesStream", grpc_context), self.streams.taken(1):
            async with aclosing(answered_in_order(requests, self._score, lambda request: False)) as responses:
                async for response in responses:
                    yield response

    async def CheckDuplicatesStream(
        self, requests: AsyncIterator[pb.CheckDuplicatesRequest], grpc_context: Context
    ) -> AsyncIterator[pb.CheckDuplicatesResponse]:
        with self._call("CheckDuplicatesStream", grpc_context), self.streams.taken(1):
            async with aclosing(answered_in_order(requests, self._check, lambda asked: asked.add_if_new)) as responses:
                async for response in responses:
                    yield response

    async def GenerateBatch(
        self, request: pb.GenerateBatchRequest, grpc_context: Context
    ) -> AsyncIterator[pb.GenerateBatchResponse]:
        with self._call("GenerateBatch", grpc_context):
            checks.check_generation(request)
            items: Any = self._model(GENERATION).options(stream=True).generate.remote(request)
            try:
                async for item in items:
                    if isinstance(item, Refusal):
                        raise item
                    self.metrics.count_generated(item)
                    yield item
            finally:
                items.cancel()

    async def _is_ready(self, models: set[str]) -> bool:
        """Generation is left out, because having no replica is its resting state."""
        try:
            running = await self.replicas.running()
        except Exception as error:
            logger.warning("Serve's controller did not answer.", exc_info=error)
            return True  # Replicas go on serving while it restarts.
        return all(running.get(model) for model in models - {GENERATION})

    # grpc.health.v1 takes no token, because a Kubernetes probe can't send one.

    async def Check(self, request: health_pb2.HealthCheckRequest, grpc_context: Context) -> Any:
        answer = health_pb2.HealthCheckResponse
        if request.service not in ("", "fairset.v1.Fairset", *self.models):
            grpc_context.set_code(StatusCode.NOT_FOUND)
            return answer()
        models = {request.service} if request.service in self.models else set(self.models)
        return answer(status=answer.SERVING if await self._is_ready(models) else answer.NOT_SERVING)

    async def List(self, request: Any, grpc_context: Context) -> Any:
        grpc_context.set_code(StatusCode.UNIMPLEMENTED)
        grpc_context.set_details("Use Check.")
        return health_pb2.HealthCheckResponse()

    async def Watch(self, request: Any, grpc_context: Context) -> AsyncIterator[Any]:
        yield await self.List(request, grpc_context)

    async def __call__(self, request: Request) -> PlainTextResponse:
        if request.url.path == "/ready":
            ready = await self._is_ready(set(self.models))
            return PlainTextResponse("ready\n" if ready else "not ready\n", 200 if ready else 503)
        if request.url.path != "/metrics":
            return PlainTextResponse("This port has /ready and /metrics.\n", 404)
        if not tokens.authorises(request.headers.get("authorization", ""), self.token_digest):
            return PlainTextResponse(f"{NEEDS_TOKEN}\n", 401, {"WWW-Authenticate": "Bearer"})
        try:
            return PlainTextResponse(await asyncio.to_thread(node_metrics), media_type="text/plain; version=0.0.4")
        except OSError:
            return PlainTextResponse("Ray's metrics agent does not answer.\n", 503)
