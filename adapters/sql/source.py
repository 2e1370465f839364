"""The source: on one connection, it does in turn whatever is due for its mirrors and its tails.

So a row that is fetched on demand is never overtaken by an older one from a refresh.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping, Sequence

from postline.adapters.arrivals import Arrival
from postline.adapters.contract import Unavailable
from postline.adapters.holdings import Holdings
from postline.adapters.sql.database import QueryDatabase, Session
from postline.adapters.sql.mirror import Mirror
from postline.adapters.sql.settings import Input, can_fetch
from postline.adapters.sql.tail import BEFORE_ALL, Tail
from postline.views.plan.program import Element, Program

PROBE_SECONDS = 5.0
_REST_SECONDS_MIN, _REST_SECONDS_MAX = 0.02, 2.0
_REST_PER_LOOK = 10  # Looking for missing keys takes the engine's thread, and longer the more events are parked.


class SqlSource:
    def __init__(
        self, session: Session[QueryDatabase], inputs: Sequence[tuple[Element, Input]], program: Program
    ) -> None:
        self.inputs = [element.name for element, _ in inputs]
        self._session = session
        self._mirrors = [
            Mirror(session, element, given, given.fetch_missing is not False and can_fetch(element, program))
            for element, given in inputs
            if element.is_window
        ]
        self._tails = [Tail(element, given) for element, given in inputs if not element.is_window]
        self._holdings: Holdings | None = None  # Only if it fetches missing keys.
        self._look_at = 0.0

    def compare_with(self, holdings: Holdings) -> None:
        for mirror in self._mirrors:
            mirror.holdings = holdings
            if mirror.fetches:
                self._holdings = holdings

    async def connect(self, progress: Mapping[str, int]) -> None:
        def prepare(database: QueryDatabase) -> None:
            for mirror in self._mirrors:
                mirror.prepare(database)
            for tail in self._tails:
                tail.prepare(database, progress.get(tail.partition, BEFORE_ALL))

        await self._session.open()
        await self._session.run(prepare)

    async def read_waiting(self, *, streams: bool) -> AsyncGenerator[Arrival, None]:
        for mirror in self._mirrors:
            async for arrival in mirror.refresh():
                yield arrival
        for tail in self._tails if streams else ():
            async for arrival in self._poll(tail):
                yield arrival
            end, moved_at = tail.highest, time.monotonic()
            while tail.position < min(end, tail.highest):
                if time.monotonic() - moved_at > self._session.timeout_seconds:
                    raise Unavailable(f"A transaction that adds rows for {tail.stream.name} has not ended in time.")
                await asyncio.sleep(tail.poll_at - time.monotonic())
                async for arrival in self._poll(tail):
                    yield arrival
                    moved_at = time.monotonic()

    async def follow(self) -> AsyncGenerator[Arrival, None]:
        probe_at = time.monotonic() + PROBE_SECONDS
        while True:
            now = time.monotonic()
            due = [mirror.refresh() for mirror in self._mirrors if mirror.refresh_at <= now]
            due += [self._fetch(self._holdings)] if self._holdings and self._look_at <= now else []
            for arrivals in (*due, *(self._poll(tail) for tail in self._tails if tail.poll_at <= now)):
                async for arrival in arrivals:
                    yield arrival
            if probe_at <= now:
                await self._session.run(lambda database: database.execute("SELECT 1").fetchall())
                probe_at = now + PROBE_SECONDS
            refreshes, polls = [each.refresh_at for each in self._mirrors], [each.poll_at for each in self._tails]
            await self._wait(min(probe_at, *refreshes, *polls))

    async def _wait(self, until: float) -> None:
        """Or less, if a key may have gone missing or is to be asked for again."""
        if self._holdings is None or until <= self._look_at:
            await asyncio.sleep(until - time.monotonic())
        else:
            await asyncio.sleep(self._look_at - time.monotonic())
            await self._holdings.wait_for_commit(
                min(until, *(each.ask_at for each in self._mirrors)) - time.monotonic()
            )

    async def _fetch(self, holdings: Holdings) -> AsyncGenerator[Arrival, None]:
        started = time.monotonic()
        wanted = [(mirror, await mirror.due_keys(holdings)) for mirror in self._mirrors if mirror.fetches]
        now = time.monotonic()
        self._look_at = now + min(max(_REST_SECONDS_MIN, _REST_PER_LOOK * (now - started)), _REST_SECONDS_MAX)
        for mirror, batches in wanted:
            for typed, keys in batches:
                for arrival in await mirror.fetch(holdings, typed, keys):
                    yield arrival

    async def _poll(self, tail: Tail) -> AsyncGenerator[Arrival, None]:
        for arrival in await self._session.run(lambda _: tail.poll()):
            tail.position = arrival.progress[tail.partition]
            yield arrival

    def lag(self) -> Mapping[str, int]:
        return {each.window.name: each.lag for each in self._mirrors} | {e.stream.name: e.lag for e in self._tails}

    def behind(self) -> Mapping[str, str]:
        return {tail.stream.name: tail.stream.name for tail in self._tails if tail.position < tail.highest}

    async def close(self) -> None:
        self._session.close()
