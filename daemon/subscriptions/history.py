"""A window's recently changed rows, in steps.

The engine marks each row that changes, at the cost of a bit. A capture takes the marked rows, and makes a step of
them. While some subscriber keeps up there is one after every pass. Otherwise the marks pile up for nothing, and the
next step spans many commits. A cursor may lie within such a step: it then gets some rows as it already had them.
"""

import asyncio
from bisect import bisect_right
from collections import deque
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from postline.daemon.books import Books
from postline.daemon.commit_loop import CommitLoop
from postline.daemon.commits import size_of
from postline.daemon.subscriptions.logged import COMMIT_BYTES_MIN, KEPT_BYTES_MAX, STEP_BYTES
from postline.daemon.surroundings import Signal
from postline.daemon.workshop import SUBSCRIBERS
from postline.views.plan.program import Element


class Step(NamedTuple):
    commit: int
    rows: pa.Table  # Of a window with no key: its one row, if it has it, changed or not.
    end: int  # The bytes of all steps so far.


class History:
    def __init__(self, window: Element, loop: CommitLoop, changed: Signal, restored_commit: int) -> None:
        self.since = self.commit = restored_commit  # The steps lead from the one to the other.
        self._window, self._loop, self._changed = window, loop, changed
        self.is_closed = False
        self._steps: deque[Step] = deque()
        self._dropped_to = self._read_to = self._end = 0  # As in Step.end.
        self._capturing: asyncio.Task[None] | None = None

    @property
    def is_kept_up_with(self) -> bool:
        return self._end - self._read_to < KEPT_BYTES_MAX // 2

    def capture(self) -> asyncio.Future[None]:
        """Add a step. It goes on if the caller is cancelled, since the marks are gone once read."""
        self._capturing = asyncio.create_task(self._capture(self._capturing))
        return asyncio.shield(self._capturing)

    async def catch_up(self) -> None:
        await (asyncio.shield(self._capturing) if self._capturing else self.capture())

    def after(self, cursor: int) -> list[Step]:
        """The next few steps, for a cursor from `since` to just before `commit`."""
        steps: list[Step] = []
        for step in islice(self._steps, bisect_right(self._steps, cursor, key=lambda each: each.commit), None):
            if steps and step.end - steps[0].end > STEP_BYTES:
                break
            steps.append(step)
        self._read_to = max(self._read_to, steps[-1].end)
        return steps

    def rewatch(self, since: int) -> None:
        if self.commit < since:
            self.since = self.commit = since
            self._steps.clear()
            self._dropped_to = self._read_to = self._end

    def skip(self) -> None:
        """Count every step as read."""
        self._read_to = self._end
        self._trim()

    async def _capture(self, previous: asyncio.Task[None] | None) -> None:
        commit, rows = await self._loop.read(self._changed_rows)
        if previous:
            await previous  # Readers run in order, but may be released out of it.
        if rows is not None and commit > self.commit:
            self.commit, self._end = commit, self._end + size_of(rows) + COMMIT_BYTES_MIN
            self._steps.append(Step(commit, rows, self._end))
            self._trim()
            self._changed.notify()
        if self._capturing is asyncio.current_task():
            self._capturing = None

    def _changed_rows(self, books: Books) -> pa.Table | None:
        if self.is_closed:  # The marks are now those of another program's subscribers.
            return None
        name = self._window.name
        return books.engine.changed_rows(SUBSCRIBERS, name) if self._window.key else books.engine.rows(name)

    def _trim(self) -> None:
        """Only what the foremost subscriber has read, so that a lone one never needs a second snapshot."""
        while self._end - self._dropped_to > KEPT_BYTES_MAX and self._steps[0].end <= self._read_to:
            self.since, _, self._dropped_to = self._steps.popleft()
