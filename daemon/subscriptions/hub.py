"""The subscriptions of a service, and the changes that each is handed."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from postline.daemon.commit_loop import CommitLoop, Durable
from postline.daemon.commits import Outbound, size_of
from postline.daemon.copying import nothing, read_window
from postline.daemon.errors import UserError
from postline.daemon.history.shapes import Records, Shapes
from postline.daemon.subscriptions.history import History, Step
from postline.daemon.subscriptions.logged import Logged
from postline.daemon.surroundings import Signal, run_on
from postline.views.plan.program import Element

SUBSCRIBERS_MAX = 100
SNAPSHOTS_BYTES_MAX = 256 << 20  # While so much is being sent, the next snapshot waits.
_REST_PER_COPY = 50  # One that keeps falling behind pauses posting for a fiftieth of the time at most.
_IDLE_SECONDS = 0.4  # How soon one that has hung up is noticed.
_FINISH_SECONDS_MAX = 1.0


@dataclass(frozen=True)
class Change:
    """A change is whole once its `rows` are given. Deleted keys come first, and may take several parts."""

    commit: int
    deleted: Sequence[pa.Table] = ()
    rows: Sequence[pa.Table] | None = None
    is_snapshot: bool = False
    reason: str | None = None  # Why a snapshot comes in place of changes.


class Subscriptions:
    def __init__(self, loop: CommitLoop, restored_commit: int) -> None:
        """The engine has watched its windows since `restored_commit`."""
        self.executor = ThreadPoolExecutor(2, "subscribers")  # Their own, so that no post queues behind their work.
        self._loop, self._restored_commit = loop, restored_commit
        self._changed = Signal()
        self._counts = Counter[str]()
        self._logged: dict[str, Logged] = {}  # Of the elements that have subscribers.
        self._histories: dict[str, History] = {}  # Of the windows that ever had any.
        self._copying = asyncio.Lock()
        self._snapshots_bytes = 0
        self.is_finishing = self._is_closed = False

    @property
    def count(self) -> int:
        return self._counts.total()

    def offer(self, durable: Durable) -> None:
        if self._logged:
            for logged in self._logged.values():
                logged.offer(durable.commit)
            self._changed.notify()

    async def keep_up(self) -> None:
        """Never waits. As the last follower it is called just before a pass, so a capture queues right behind that."""
        for name in self._logged:
            if (history := self._histories.get(name)) and history.is_kept_up_with:
                history.capture()

    async def finish(self) -> None:
        """Call after the last commit. Those who get that far can resume from it after a restart."""
        self.is_finishing = True
        self._changed.notify()
        await self._changed.within(_FINISH_SECONDS_MAX, lambda: not self._logged)

    def rewatch(self, since: int) -> None:
        """The engine may forget which rows changed before this commit."""
        self._restored_commit = max(self._restored_commit, since)
        for history in self._histories.values():
            history.rewatch(since)

    def close(self) -> None:
        """Later commits may be another program's, and are not offered here. Subscribers must come again for those."""
        self.is_finishing = self._is_closed = True
        for history in self._histories.values():
            history.is_closed = True

    @contextmanager
    def seat(self, element: Element) -> Iterator[None]:
        """Surrounds a subscriber's use of `records` or `rows`."""
        name = element.name
        if name not in self._logged:
            self._logged[name] = Logged(name, self._loop, self.executor)
        if element.is_window and name not in self._histories:
            self._histories[name] = History(element, self._loop, self._changed, self._restored_commit)
        self._counts[name] += 1
        try:
            yield
        finally:
            self._counts[name] -= 1
            if not self._counts[name]:
                del self._logged[name]
                if element.is_window:
                    self._histories[name].skip()
            self._changed.notify()

    async def records(self, stream: Element, cursor: int) -> AsyncGenerator[list[Change], None]:
        """A stream's changes, a few at a time, and none now and then while idle. It ends as the service stops."""
        joined = Records(self._loop.books.timeline, stream).joined
        yield [Change(cursor, rows=())]
        while not self._is_over(cursor):
            if not await self._wait(cursor):
                yield []
                continue
            async for reached, commits in self._logged[stream.name].between(cursor, self._loop.durable):
                cursor = reached
                yield [
                    *(Change(each.commit, rows=[joined(_tables(each))]) for each in commits),
                    Change(cursor, rows=()),
                ]

    async def rows(
        self, window: Element, cursor: int | None, keys: pa.RecordBatch | None, reason: str | None
    ) -> AsyncGenerator[list[Change], None]:
        """As `records`, for a window. With no cursor it starts with a snapshot, of any `keys` alone."""
        history, copy_seconds = self._histories[window.name], 0.0
        if cursor is not None and cursor >= history.since and (changed_at := await self._reshaped(window, cursor)):
            cursor, reason = None, f"The program changed {window.name} at commit {changed_at}."
        if cursor is not None and cursor >= history.since:
            await history.catch_up()  # Or the marks of commits that it already has would come with the next one.
            yield [Change(cursor, rows=())]
        while not self._is_over(cursor):
            if cursor is None or cursor < history.since:
                reason = reason if cursor is None else f"The changes since commit {cursor} are no longer known."
                await asyncio.sleep(_REST_PER_COPY * copy_seconds)
                started = self._loop.clock.steady()
                async with self._snapshot(window, keys) as (cursor, tables):
                    copy_seconds = self._loop.clock.steady() - started
                    yield [Change(cursor, rows=tables, is_snapshot=True, reason=reason)]
            elif cursor < history.commit:
                steps = history.after(cursor)
                try:
                    async for changes in self._with_deletions(window, cursor, steps):
                        cursor = max([cursor, *(each.commit for each in changes if each.rows is not None)])
                        yield changes
                except (UserError, OSError):
                    cursor, reason = None, f"The log of the changes since commit {cursor} cannot be read."
            elif await self._wait(cursor):
                await history.catch_up()
            else:
                yield []

    async def _reshaped(self, window: Element, cursor: int) -> int:
        timeline = self._loop.books.timeline
        if not timeline.applies:
            return 0
        return (await run_on(self.executor, partial(Shapes, timeline, window, cursor))).changed_at

    async def _with_deletions(self, window: Element, cursor: int, steps: list[Step]) -> AsyncIterator[list[Change]]:
        async for reached, commits in self._logged[window.name].between(cursor, steps[-1].commit):
            changes = [Change(each.commit, deleted=_tables(each)) for each in commits]
            changes += [Change(step.commit, rows=[step.rows]) for step in steps if cursor < step.commit <= reached]
            cursor = reached
            yield sorted(changes, key=lambda change: change.commit)

    @asynccontextmanager
    async def _snapshot(
        self, window: Element, keys: pa.RecordBatch | None
    ) -> AsyncIterator[tuple[int, list[pa.Table]]]:
        async with self._copying:
            await self._changed.until(lambda: self._snapshots_bytes < SNAPSHOTS_BYTES_MAX)
            await self._histories[window.name].capture()
            self._histories[window.name].skip()
            self._check_open()
            commit, rows, _ = await read_window(self._loop, window.name, keys, nothing)
            self._check_open()
            tables, size = [rows], size_of(rows)
            del rows
            self._snapshots_bytes += size
        try:
            yield commit, tables
        finally:
            tables.clear()
            self._snapshots_bytes -= size
            self._changed.notify()

    def _check_open(self) -> None:
        if self._is_closed:
            raise ConnectionResetError("The program has changed.")

    def _is_over(self, cursor: int | None) -> bool:
        return self._is_closed or (self.is_finishing and cursor is not None and cursor >= self._loop.durable)

    async def _wait(self, cursor: int) -> bool:
        """Wait a while for a commit past the cursor, and say whether there is one."""
        await self._changed.within(_IDLE_SECONDS, lambda: cursor < self._loop.durable or self.is_finishing)
        return cursor < self._loop.durable and not self._is_closed


def _tables(outbound: Outbound) -> list[pa.Table]:
    return [table for _, table in outbound.tables]
