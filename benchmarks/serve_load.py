"""Ways to load a service, and what they measure."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from statistics import median

import numpy as np
import psutil
from served import Service, keep_calling

from fairset.client import AsyncClient, ServiceError

CLIENTS, WARM_UP_SECONDS = 16, 3
MEMORY_EVERY_SECONDS = 10


def seconds_of(call: Callable, *arguments: object) -> float:
    started = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - started


def median_ms(seconds: list[float]) -> float:
    return round(1000 * median(seconds), 1)


def rate_between(finished: list[float]) -> float:
    """Per second. Answers come in bursts, so it is the slope through all of them, not a count between two."""
    return float(np.polyfit(sorted(finished), np.arange(len(finished)), 1)[0])


def requests_per_second(call: Callable[[int], object], seconds: float) -> float:
    def finish(number: int) -> float:
        if any(result.HasField("error") for result in call(number).results):
            raise RuntimeError("An image failed, so its time would not count.")
        return time.monotonic()

    start = time.monotonic() + WARM_UP_SECONDS
    with keep_calling(finish, CLIENTS) as finished:
        time.sleep(WARM_UP_SECONDS + seconds)
    return rate_between([moment for moment in finished if start <= moment <= start + seconds])


def memory_gb(service: Service) -> float:
    total = 0
    for process in [service.process, *service.process.children(recursive=True)]:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return round(total / 1e9, 2)


async def flood(service: Service, call: Callable, per_second: float, seconds: float) -> dict:
    """Sends at a fixed rate, whatever comes back, and never retries."""
    outcomes, memory = [], []

    async def send(client: AsyncClient, number: int) -> None:
        started, code = time.monotonic(), "OK"
        try:
            await call(client, number)
        except ServiceError as error:
            code = error.code.name
        outcomes.append((code, time.monotonic() - started))

    async def watch_memory() -> None:
        for _ in range(int(seconds / MEMORY_EVERY_SECONDS)):
            await asyncio.sleep(started + (len(memory) + 1) * MEMORY_EVERY_SECONDS - time.monotonic())
            memory.append(await asyncio.to_thread(memory_gb, service))

    before = memory_gb(service)
    async with AsyncClient(service.address, retries=0, timeout=30) as client, asyncio.TaskGroup() as tasks:
        started, count = time.monotonic(), int(per_second * seconds)
        tasks.create_task(watch_memory())
        for number in range(count):
            await asyncio.sleep(max(0, started + number / per_second - time.monotonic()))
            tasks.create_task(send(client, number))
        sending = time.monotonic() - started
    refusals = [took for code, took in outcomes if code == "RESOURCE_EXHAUSTED"] or [np.nan]
    return {
        "sent_per_second": round(count / sending, 1),
        "outcomes": Counter(code for code, _ in outcomes),
        "refusal_ms": {"median": median_ms(refusals), "99%": round(1000 * np.quantile(refusals, 0.99), 1)},
        "longest_call_seconds": round(max(took for _, took in outcomes), 1),
        "memory_gb": {"before": before, "during": memory},
    }
