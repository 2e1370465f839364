"""Keeps time for a program that has clocks.

Time counts only while the service runs and every source is up and has been read to its end. What has been counted
goes with the next pass, whatever that posts. A pass of its own, a tick, is made only when something falls due, and
otherwise just often enough that a crash forgets little.
"""

import asyncio
from collections.abc import Callable
from functools import partial

from postline.adapters.arrivals import Arrival
from postline.daemon.bounds import Awaited, Bounds
from postline.daemon.commit_loop import CommitLoop
from postline.daemon.connection import State
from postline.daemon.entry import Entry
from postline.daemon.intake import Intake
from postline.views.events import Time

STEP_SECONDS = 0.25
UNLOGGED_SECONDS_MAX = 5.0
_STEP_SECONDS_MAX = 1.0  # After a longer step the process is taken to have been suspended.


class Timekeeper:
    def __init__(self, loop: CommitLoop, intake: Intake) -> None:
        self._loop, self._feeds = loop, intake.feeds
        self._counted_at = loop.clock.steady()
        self._unlogged_seconds = 0.0
        self._has_caught_up = False  # At some moment of this step. Under load, some record waits at most moments.
        self._tick: asyncio.Future[tuple[int, Entry]] | None = None
        # These belong to the engine's thread, though the loop reads the last.
        self._bounds = Bounds(loop.engine.program)
        self._due_at_us = 0

    async def run(self) -> None:
        while True:
            await asyncio.sleep(STEP_SECONDS)
            await self.step()

    async def step(self) -> None:
        """Count the time since the last step, and queue a tick if one is called for."""
        clock = self._loop.clock
        since, self._counted_at = self._counted_at, clock.steady()
        has_caught_up, self._has_caught_up = self._has_caught_up or not self._awaited(), False
        if not has_caught_up or any(feed.connection.state is not State.UP for feed in self._feeds):
            return
        seconds = self._counted_at - since
        self._unlogged_seconds += seconds if seconds <= _STEP_SECONDS_MAX else STEP_SECONDS
        is_due = clock.wall() * 1e6 >= self._due_at_us or self._unlogged_seconds >= UNLOGGED_SECONDS_MAX
        if is_due and (self._tick is None or self._tick.done()):
            await self.flush()

    async def flush(self) -> None:
        """Queue a tick for the time that has been counted and not yet logged."""
        if self._unlogged_seconds:
            self._tick = await self._loop.submit(Arrival({}))

    def timing(self, arrival: Arrival, source: str | None) -> Callable[[int], Time]:
        elapsed, self._unlogged_seconds = round(self._unlogged_seconds * 1e6), 0.0
        awaited = self._awaited(source)
        self._has_caught_up |= not awaited
        return partial(self._time, arrival, source, awaited, elapsed)

    def passed(self, now_us: int) -> None:
        self._due_at_us = now_us + (self._loop.engine.quiet_us if self._loop.engine.withheld_time is None else 0)

    def _awaited(self, submitter: str | None = None) -> list[Awaited]:
        return [each for feed in self._feeds for each in feed.awaited(is_submitting=feed.name == submitter)]

    def _time(self, arrival: Arrival, source: str | None, awaited: list[Awaited], elapsed: int, now_us: int) -> Time:
        return Time(now_us, elapsed, self._bounds.of(arrival, source, awaited, self._loop.engine.withheld_time, now_us))
