"""What the sync and the async client share: the channel's settings, the requests, and when to try again."""

import ipaddress
import random
import time
import uuid
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc
from grpc import StatusCode

from fairset.errors import InputError
from fairset.serve import limits, tokens
from fairset.v1 import fairset_pb2 as pb

# Serve's proxy says INTERNAL when the replica that held a call dies, and NOT_FOUND while the service starts or stops.
WORTH_RETRYING = (StatusCode.UNAVAILABLE, StatusCode.RESOURCE_EXHAUSTED, StatusCode.INTERNAL, StatusCode.NOT_FOUND)
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 5
# A bulk call goes out in streams of this size. The client holds one at a time, so that it can send the rest again.
STREAM_IMAGES, STREAM_BYTES = 512, 128 << 20
SCORED_PER_REQUEST, CHECKED_PER_REQUEST, REQUEST_BYTES = 4, 32, 4 << 20
# Room for a request's other fields.
ENVELOPE_BYTES = 8192


class ServiceError(Exception):
    """A call that failed as a whole, after any retries."""

    def __init__(self, code: StatusCode, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = code, message

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"


class Attempts:
    """One call's deadline, which covers its retries too."""

    def __init__(self, timeout: float, retries: int) -> None:
        self._deadline, self._retries, self._failures = time.monotonic() + timeout, retries, 0

    @property
    def seconds_left(self) -> float:
        return max(0, self._deadline - time.monotonic())

    def progressed(self) -> None:
        self._failures = 0

    def forbid_retries(self) -> None:
        self._retries = 0

    def pause_after(self, error: grpc.RpcError) -> float:
        """The seconds to wait before the next attempt. Raises ServiceError if there is to be none."""
        pause = min(LONGEST_PAUSE, FIRST_PAUSE * 2 ** min(self._failures, 20)) * random.uniform(0.5, 1)
        self._failures += 1
        if error.code() not in WORTH_RETRYING or self._failures > self._retries or pause >= self.seconds_left:
            raise ServiceError(error.code(), error.details() or "") from None
        return pause


def is_local(address: str) -> bool:
    host = urlsplit(f"//{address}").hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class Connection(ABC):
    """
    `token`: by default FAIRSET_TOKEN, or for a loopback address the one that `fairset serve` stored.
    `tls`: True, False, or the PEM file of the authority to trust. By default on, except for a loopback address.
    `timeout`: seconds for a call with its retries; in a bulk call, for each request.
    `retries`: how often in a row to try again after overload or a lost replica.
    """

    def __init__(
        self,
        address: str = "127.0.0.1:9000",
        *,
        token: str | None = None,
        tls: bool | str | PathLike[str] | None = None,
        timeout: float = 60,
        retries: int = 10,
    ) -> None:
        if "/" in address:
            raise InputError(f"Expected an address as HOST:PORT, got {address}.")
        local = is_local(address)
        token = tokens.checked(token, "the argument") if token else tokens.from_environment()
        if not token and not local:
            raise InputError(f"{address} needs its token. Pass token=, or set {tokens.VARIABLE}.")
        token = token or tokens.read(tokens.default_file())
        self._metadata = (("authorization", f"Bearer {token}"), ("application", "fairset"))
        self._timeout, self._retries = timeout, retries
        tls = not local if tls is None else tls
        authority = None if isinstance(tls, bool) else Path(tls).read_bytes()
        options = [
            ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
            ("grpc.max_reconnect_backoff_ms", 2000),
            ("grpc.enable_http_proxy", int(not local)),
        ]
        self._open(address, grpc.ssl_channel_credentials(authority) if tls else None, options)

    @abstractmethod
    def _open(self, address: str, credentials: grpc.ChannelCredentials | None, options: list[Any]) -> None: ...

    def _attempts(self, timeout: float | None, requests: int = 1) -> Attempts:
        return Attempts((self._timeout if timeout is None else timeout) * requests, self._retries)


def score_request(images: Iterable[pb.LabelledImage | bytes], propose: bool) -> pb.ScoreImagesRequest:
    mode = pb.ScoreImagesRequest.MODE_PROPOSE if propose else pb.ScoreImagesRequest.MODE_UNSPECIFIED
    messages = [pb.LabelledImage(content=image) if isinstance(image, bytes) else image for image in images]
    return pb.ScoreImagesRequest(images=messages, mode=mode)


def check_request(collection: str, images: Iterable[pb.Image | bytes], add_if_new: bool) -> pb.CheckDuplicatesRequest:
    messages = [pb.Image(content=image) if isinstance(image, bytes) else image for image in images]
    return pb.CheckDuplicatesRequest(
        collection=collection, images=messages, add_if_new=add_if_new, retry_key=uuid.uuid4().hex
    )


def require_small(request: Any) -> None:
    """The server would refuse it with RESOURCE_EXHAUSTED, which reads as a reason to try again."""
    if (size := request.ByteSize()) > limits.MESSAGE_BYTES:
        cause = f"images: expected at most {limits.MESSAGE_BYTES:,} bytes in a request, got {size:,}."
        raise ServiceError(StatusCode.INVALID_ARGUMENT, cause)


class Bulk:
    """A bulk call's images, from when they are handed over until they have their results."""

    def __init__(self, kind: type, make_request: Callable[[list[Any]], Any], per_request: int) -> None:
        self._kind, self._make_request, self._per_request = kind, make_request, per_request
        self._images: list[Any] = []
        self._bytes = 0
        self._oversized: deque[bool] = deque()
        self.unanswered: deque[Any] = deque()

    @classmethod
    def of_scores(cls, propose: bool) -> "Bulk":
        return cls(pb.LabelledImage, lambda images: score_request(images, propose), SCORED_PER_REQUEST)

    @classmethod
    def of_checks(cls, collection: str, add_if_new: bool) -> "Bulk":
        return cls(pb.Image, lambda images: check_request(collection, images, add_if_new), CHECKED_PER_REQUEST)

    def add(self, image: Any) -> bool:
        """Says whether there is now enough for a stream."""
        message = self._kind(content=image) if isinstance(image, bytes) else image
        self._oversized.append(message.ByteSize() > limits.MESSAGE_BYTES - ENVELOPE_BYTES)
        if self._oversized[-1]:  # It would end the stream. An empty one keeps its place, and fails alone.
            message = self._kind(id=message.id)
        self._images.append(message)
        self._bytes += message.ByteSize()
        return len(self._images) >= STREAM_IMAGES or self._bytes >= STREAM_BYTES

    def make_requests(self) -> None:
        group, size = list[Any](), 0
        for image in self._images:
            if group and (len(group) == self._per_request or size + image.ByteSize() > REQUEST_BYTES):
                self.unanswered.append(self._make_request(group))
                group, size = [], 0
            group.append(image)
            size += image.ByteSize()
        if group:
            self.unanswered.append(self._make_request(group))
        self._images, self._bytes = [], 0

    def results(self, response: Any) -> list[Any]:
        """Takes the response to the first unanswered request."""
        self.unanswered.popleft()
        for position, result in enumerate(response.results):
            if self._oversized.popleft():
                result.error.message = f"images[{position}].content: expected under {limits.MESSAGE_BYTES:,} bytes."
        return list(response.results)
