"""The clock and the threads that the daemon is handed, and the means by which its tasks wait for each other."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")
_BACKOFF_SECONDS_MIN, _BACKOFF_SECONDS_MAX = 0.05, 2.0


@dataclass(frozen=True)
class Clock:
    """In seconds. `wall` is what gets logged, and `steady` measures waits, at the event loop's pace."""

    wall: Callable[[], float] = time.time
    steady: Callable[[], float] = time.monotonic


@dataclass(frozen=True)
class Executors:
    engine: Executor  # One thread: the only one that touches the books.
    log: Executor  # One thread, kept free so that no commit queues behind other work.
    background: Executor


def run_on(executor: Executor, work: Callable[[], T]) -> asyncio.Future[T]:
    return asyncio.get_running_loop().run_in_executor(executor, work)


async def unless(event: asyncio.Event, work: Awaitable[T]) -> T:
    """The work is cancelled if the event comes first."""
    running, waiting = asyncio.ensure_future(work), asyncio.create_task(event.wait())
    waiting.add_done_callback(lambda _: running.cancel())
    try:
        return await running
    finally:
        waiting.cancel()


async def seen_through(awaitable: Awaitable[T], stop: Callable[[], object] = bool) -> T:
    """On a cancellation, tell the work to stop and wait until it has, however often this is cancelled again."""
    work = asyncio.ensure_future(awaitable)
    cancellation: asyncio.CancelledError | None = None
    while not work.done():
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError as error:
            if cancellation is None:
                stop()
            cancellation = error
    if cancellation:
        if not work.cancelled():
            work.exception()  # Or the event loop would log it.
        raise cancellation
    return work.result()


class Signal:
    """Wakes the tasks that wait for some state to change."""

    def __init__(self) -> None:
        self._changed = asyncio.Event()

    def notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._changed.wait()

    async def within(self, seconds: float, condition: Callable[[], object]) -> bool:
        """As `until`, but give up after a time. Say whether the condition holds."""
        if not condition():
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self.until(condition)
        return bool(condition())


class Backoff:
    def __init__(self) -> None:
        self._seconds = _BACKOFF_SECONDS_MIN

    def reset(self) -> None:
        self._seconds = _BACKOFF_SECONDS_MIN

    async def wait(self) -> None:
        await asyncio.sleep(self._seconds)
        self._seconds = min(2 * self._seconds, _BACKOFF_SECONDS_MAX)
