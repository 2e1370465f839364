"""What all jobs are handed, and share."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TypeVar

from postline.daemon.jobs.ledger import Ledger
from postline.daemon.jobs.store import Store
from postline.daemon.surroundings import Clock, run_on

T = TypeVar("T")


@dataclass(frozen=True)
class Workplace:
    ledger: Ledger
    store: Store
    clock: Clock
    background: Executor
    lineage: int  # Each restore begins another.
    holders: dict[str, str] = field(default_factory=dict)  # By exclusive resource, the step that has it.

    def now(self) -> datetime:
        return datetime.fromtimestamp(round(self.clock.wall(), 3), UTC)

    async def do(self, work: Callable[[], T]) -> T:
        """On another thread. It is over by the time that a cancellation gets through."""
        return await seen_through(run_on(self.background, work), lambda: None)


async def seen_through(work: asyncio.Future[T], stop: Callable[[], object]) -> T:
    """On a cancellation, tell the work to stop and wait until it has, however often this is cancelled again."""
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
