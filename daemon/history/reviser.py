"""Revises a running service, one revision at a time: when it is asked to apply a program, and when rows come late.

The replay runs in the background until it is a few commits behind. Only those, and the swap, hold up posting.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Literal, TypeVar

from msgspec.structs import replace as revised

from postline.daemon.books import Books
from postline.daemon.commit_loop import CommitLoop
from postline.daemon.configuration import Configuration
from postline.daemon.copying import read_windows
from postline.daemon.entry import Entry
from postline.daemon.errors import UserError
from postline.daemon.history.pins import pins_of
from postline.daemon.history.publishing import Publisher
from postline.daemon.history.replay import Obstacles
from postline.daemon.history.reports import Activity, Report
from postline.daemon.history.revision import Revision
from postline.daemon.history.rework import Rework
from postline.daemon.storage.folder import DataFolder
from postline.daemon.surroundings import run_on, seen_through, unless
from postline.daemon.workshop import HISTORY, readable_windows
from postline.views.sql.versions import texts_of

T = TypeVar("T")
History = Literal["keep", "rebuild"]
HandOver = Callable[[int, Configuration | None], AbstractAsyncContextManager[None]]
"""Surrounds a swap. The new engine knows which rows have changed since the commit that it is given."""

QUIET_SECONDS, PATIENCE_SECONDS = 0.25, 2.0  # A burst of late rows is waited out, but not for ever.
_STEP_SECONDS, _NEAR_SECONDS, _ROUNDS_MAX = 0.25, 0.02, 50
_RETRY_SECONDS = 10.0
_logger = logging.getLogger(__name__)


class Reviser:
    def __init__(self, loop: CommitLoop, folder: DataFolder, hand_over: HandOver, snapshot: Callable[[], None]) -> None:
        self.activity: Activity | None = None
        self.swapping = asyncio.Lock()  # A service that stops takes it, so that no swap is cut short.
        self.publisher = Publisher(loop, folder)
        self._loop, self._folder, self._hand_over, self._snapshot = loop, folder, hand_over, snapshot
        self._revising = asyncio.Lock()
        self._applying: asyncio.Task[object] | None = None
        self._is_ending = False

    async def run(self) -> None:
        """Restate, and publish adjustments. When this is cancelled, so is an `apply`."""
        try:
            await self._keep_restating()
        finally:
            self._is_ending = True
            if self._applying:
                self._applying.cancel()
                await asyncio.wait([self._applying])

    async def _keep_restating(self) -> None:
        loop = self._loop
        while True:
            await loop.changed.until(lambda: self.publisher.frames_left or loop.engine.first_affected is not None)
            try:
                await self.publisher.publish()
                if loop.engine.first_affected is not None:
                    await self._wait_out_burst()
                    async with self._revising:
                        await self._restate()
            except OSError as error:
                _logger.error("History cannot be revised, and will be tried again: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)

    async def apply(self, configuration: Configuration, history: History | None, *, is_dry: bool) -> Report:
        """Returns once the program is live. Raises UserError, and then nothing has changed."""
        if self._applying:
            raise UserError("Another program is being applied. Wait for it to finish.")
        applies = len(self._loop.books.timeline.applies)
        self._applying = applying = asyncio.create_task(self._apply(configuration, history, is_dry=is_dry))
        try:
            await asyncio.wait([applying])
        finally:
            applying.cancel()
            try:
                await seen_through(asyncio.gather(applying, return_exceptions=True))
            finally:
                self._applying = None
        if applying.cancelled():
            fate = "is live" if len(self._loop.books.timeline.applies) > applies else "was not applied"
            raise UserError(f"The service is stopping, and the new program {fate}.")
        return applying.result()

    async def _apply(self, configuration: Configuration, history: History | None, *, is_dry: bool) -> Report:
        async with self._revising:
            revision = Revision(history or "keep", texts=texts_of(configuration.program))
            workshop = replace(self._loop.books.workshop, adapters=configuration.adapters)
            rework = await self._in_background(partial(Rework, self._folder, self._loop.books, revision, workshop))
            if rework.scope.changed and not history:
                raise UserError(
                    f"This changes {', '.join(rework.scope.changed)}. Say what becomes of the past: --history "
                    "rebuild computes it again by the new rule, and --history keep carries its totals forward."
                )
            async with nullcontext() if is_dry else self._attempt(configuration.program.fingerprint, revision.kind):
                return await self._revise(rework, "applying a program", configuration, is_dry=is_dry)

    @asynccontextmanager
    async def _attempt(self, fingerprint: str, history: str) -> AsyncIterator[None]:
        """The next start finishes one that a stop or a crash cut short, but none that was refused or called off."""
        try:
            await self._in_background(partial(self._folder.note_attempt, fingerprint, history))
            yield
        except (UserError, asyncio.CancelledError):
            if not self._is_ending:
                await self._in_background(partial(self._folder.note_attempt, "", ""))
            raise

    async def _wait_out_burst(self) -> None:
        deadline, seen = self._loop.clock.steady() + PATIENCE_SECONDS, None
        while seen != (seen := self._loop.engine.late_rows) and self._loop.clock.steady() < deadline:
            await asyncio.sleep(QUIET_SECONDS)

    async def _restate(self) -> None:
        loop, books = self._loop, self._loop.books
        windows = [element.name for element in books.program.inputs if element.restates]
        cut, rows, (first, late) = await read_windows(
            loop, windows, lambda b: (b.engine.first_affected, b.engine.late_rows)
        )
        if first is None:
            return
        try:
            draft = Revision("restate", cut=cut, first_affected=first)
            pins = await self._in_background(partial(pins_of, books.timeline, draft, rows, self._folder))
            revision = revised(draft, pins=pins)
            rework = await self._in_background(partial(Rework, self._folder, books, revision, books.workshop))
            report = await self._revise(rework, "restating", None, is_dry=False)
            _logger.info("Restated at commit %d, by replaying %d events.", report.commit, report.events_replayed)
        except UserError as error:
            _logger.error("A late row of %s could not be restated. %s", " or ".join(windows), error)
            reasons = error.reasons if isinstance(error, Obstacles) else [str(error)]

            def refuse(books: Books, commit: int, _: int) -> Entry:
                is_settled = books.engine.late_rows == late
                return books.refuse(Revision("refused", commit, cut=cut, reasons=reasons, is_settled=is_settled))

            await self.publisher.publish()
            await loop.perform(refuse)

    async def _revise(self, rework: Rework, doing: str, configuration: Configuration | None, *, is_dry: bool) -> Report:
        loop = self._loop
        self.activity = Activity(doing)
        try:
            await self.publisher.publish()
            await self._in_background(rework.begin)
            compared = loop.durable
            if rework.replay:
                await self._catch_up(rework)
                compared = await self._compare(rework)
                await self._catch_up(rework)
            async with self.swapping:
                swap = self._swap(rework, compared, configuration, is_dry=is_dry)
                commit = await seen_through(unless(loop.ended, swap))
        finally:
            self.activity = None
            await self._in_background(rework.close)
        scope, events = rework.scope, rework.replay.events if rework.replay else 0
        streams = rework.adjuster.counts if rework.adjuster else {}
        version, windows = len(rework.timeline.versions), rework.differences.windows
        return Report(commit, version, scope.added, scope.changed, scope.removed, events, windows, streams)

    async def _catch_up(self, rework: Rework) -> None:
        """Round after round, each for the commits that came during the last."""
        loop, clock = self._loop, self._loop.clock
        for _ in range(_ROUNDS_MAX):
            last, started = loop.durable, clock.steady()
            while rework.replay and self.activity and rework.replay.commit < last:
                await self._in_background(
                    partial(rework.advance, last, partial(self._is_past, clock.steady() + _STEP_SECONDS))
                )
                self.activity = Activity(self.activity.doing, rework.replay.commit, loop.durable, rework.replay.events)
            if rework.compared is not None:
                await self._in_background(partial(rework.settle, loop.books.now_us))
            if clock.steady() - started < _NEAR_SECONDS or loop.durable == last:
                return

    def _is_past(self, deadline: float) -> bool:
        return self._loop.clock.steady() > deadline

    async def _compare(self, rework: Rework) -> int:
        windows = readable_windows(self._loop.books.program)

        def watch(books: Books) -> int:
            for window in windows:
                books.engine.forget_changes(HISTORY, window)
            return books.now_us

        commit, rows, now_us = await read_windows(self._loop, windows, watch)
        await self._in_background(partial(rework.compare, commit, rows, now_us))
        return commit

    async def _swap(
        self, rework: Rework, compared: int, configuration: Configuration | None, *, is_dry: bool
    ) -> int | None:
        failure: UserError | OSError | None = None

        def swap(books: Books, commit: int, now_us: int) -> Entry:
            nonlocal failure
            try:
                engine = rework.finish(commit - 1, books.now_us)
                if is_dry:
                    return books.nothing()
                revision = rework.keep(commit)
            except (UserError, OSError) as error:
                failure = error
                return books.nothing()
            rework.hand_over(engine)
            if configuration:
                books.workshop = replace(books.workshop, adapters=configuration.adapters)
            books.adopt(rework.program, engine)
            return books.revise(revision, rework.differences.deletions(), now_us)

        async with nullcontext() if is_dry else self._hand_over(compared, configuration):
            async with self._loop.copying:  # A copy that is under way would not notice the new engine's changes.
                await self._catch_up(rework)
                commit = await self._loop.perform(swap, self.publisher.first_slice, after_all=True)
            if failure:
                raise failure
        if is_dry:
            return None
        self._snapshot()
        return commit

    async def _in_background(self, work: Callable[[], T]) -> T:
        return await seen_through(run_on(self._loop.executors.background, work))
