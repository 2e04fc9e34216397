"""What the service tells Prometheus and health checks."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection

import ray
from grpc import StatusCode
from ray import serve
from ray._private.authentication.http_token_authentication import get_auth_headers_if_auth_enabled
from ray.serve import metrics

from fairset.v1 import fairset_pb2 as pb

CALL_SECONDS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120, 600]
# Anyone may ask for health, so the controller is asked no more often than this.
STATUS_SECONDS = 1


def _counter(name: str, description: str, *tags: str) -> metrics.Counter:
    return metrics.Counter(name, description, tags)  # type: ignore[arg-type]


class Metrics:
    def __init__(self) -> None:
        self._calls = _counter("fairset_calls", "Calls, by gRPC status.", "method", "code")
        self._seconds = metrics.Histogram("fairset_call_seconds", "Calls that succeeded.", CALL_SECONDS, ("method",))
        self._images = _counter("fairset_images", "Images, by what became of them.", "model", "outcome")

    def count_call(self, method: str, code: StatusCode, seconds: float) -> None:
        self._calls.inc(1, {"method": method, "code": code.name})
        if code == StatusCode.OK:
            self._seconds.observe(seconds, {"method": method})

    def _count_images(self, model: str, outcomes: Iterable[str]) -> None:
        for outcome, count in Counter(outcomes).items():
            self._images.inc(count, {"model": model, "outcome": outcome})

    def count_scores(self, response: pb.ScoreImagesResponse) -> None:
        self._count_images("scoring", map(_score_outcome, response.results))

    def count_checks(self, response: pb.CheckDuplicatesResponse) -> None:
        self._count_images("duplicates", map(_check_outcome, response.results))

    def count_generated(self, item: pb.GenerateBatchResponse) -> None:
        if item.HasField("image"):
            self._count_images("generation", ["accepted"])
        else:
            self._count_images("generation", ["rejected"] * sum(item.summary.rejected.values()))


def _score_outcome(result: pb.ImageScore) -> str:
    if result.HasField("error"):
        return "error"
    if not result.HasField("quality"):
        return "proposed"
    return "flagged" if result.flagged else "clean"


def _check_outcome(result: pb.DuplicateCheck) -> str:
    if result.HasField("error"):
        return "error"
    if result.added:
        return "added"
    return "new" if result.is_new else "duplicate"


class Replicas:
    """Of the application that this replica belongs to."""

    def __init__(self) -> None:
        self._application = serve.get_replica_context().app_name
        self._asked = -float("inf")

    def _count(self) -> dict[str, int]:
        deployments = serve.status().applications[self._application].deployments
        return {name: status.replica_states.get("RUNNING", 0) for name, status in deployments.items()}  # type: ignore[call-overload]

    async def running(self) -> dict[str, int]:
        if time.monotonic() - self._asked > STATUS_SECONDS:
            self._asked, self._answer = time.monotonic(), asyncio.create_task(asyncio.to_thread(self._count))
        return await asyncio.shield(self._answer)


def node_metrics() -> bytes:
    """Ray's and ours, from this node's agent. In an embedded Ray that listens on loopback, at a random port."""
    here = ray.get_runtime_context().get_node_id()
    (port,) = (node["MetricsExportPort"] for node in ray.nodes() if node["NodeID"] == here)
    with closing(HTTPConnection("127.0.0.1", port, timeout=10)) as agent:
        agent.request("GET", "/metrics", headers=get_auth_headers_if_auth_enabled({}))
        if (response := agent.getresponse()).status != HTTPStatus.OK:
            raise OSError(response.reason)
        return response.read()
