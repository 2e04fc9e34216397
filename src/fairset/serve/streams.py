"""Works on several requests of a stream at once, and answers them in order."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from typing import Any, TypeVar

Q = TypeVar("Q")
R = TypeVar("R")
AT_ONCE = 4


async def answered_in_order(
    requests: AsyncIterator[Q], answer: Callable[[Q], Coroutine[Any, Any, R]], goes_alone: Callable[[Q], bool]
) -> AsyncGenerator[R, None]:
    """No later request starts before one that `goes_alone` has been answered. The first failure ends the stream."""
    room = asyncio.Semaphore(AT_ONCE)
    started: asyncio.Queue[asyncio.Task[R] | None] = asyncio.Queue()

    async def read() -> None:
        try:
            async for request in requests:
                await room.acquire()
                started.put_nowait(task := asyncio.create_task(answer(request)))
                if goes_alone(request):
                    await asyncio.wait([task])
                    if task.cancelled() or task.exception():
                        return
        finally:
            started.put_nowait(None)

    reader = asyncio.create_task(read())
    try:
        while task := await started.get():
            yield await task
            room.release()
        await reader
    finally:
        unfinished: list[asyncio.Task] = [reader]
        while not started.empty():
            unfinished += filter(None, [started.get_nowait()])
        for left in unfinished:
            left.cancel()
        await asyncio.gather(*unfinished, return_exceptions=True)
