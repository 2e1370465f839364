"""Delivery: brings one sink's outputs from their places up to the last durable commit, and keeps them there.

Streams' records, rejects and windows' deletions come from the outbox, commit by commit. Windows' rows come from the
engine, which knows only which changed since it was last asked. A window whose place is older than that gets every row.
A publication shows all of these at one commit. Only a long catch-up publishes streams ahead of windows.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from postline.adapters.contract import Halted, Sink, Stamp, Trailing, WindowChange, Writer
from postline.adapters.rejects import REJECTS, TakesRejects
from postline.daemon.books import Books
from postline.daemon.commit_loop import CommitLoop, Durable
from postline.daemon.commits import size_of
from postline.daemon.connection import Connection, State
from postline.daemon.copying import read_windows
from postline.daemon.deletions import Deletions
from postline.daemon.diagnostic_context import working_on
from postline.daemon.errors import UserError
from postline.daemon.history.shapes import Records, Shapes
from postline.daemon.outbox import Outbox
from postline.daemon.register import as_text
from postline.daemon.sink_lag import SinkLag
from postline.daemon.storage.unmet import UnmetSinks
from postline.daemon.surroundings import Signal, run_on
from postline.views.plan.program import Program

BACKLOG_PUBLISH_SECONDS = 1.0
PROBE_SECONDS = 1.0
DELETED_BYTES_MAX = 64 << 20
CATCH_UP_BYTES = 16 << 20  # Of records, before a catch-up publishes them.
_logger = logging.getLogger(__name__)


class Delivery:
    def __init__(
        self,
        name: str,
        sink: Sink,
        program: Program,
        loop: CommitLoop,
        writer: Writer,
        restored_commit: int,
        may_skip: bool,
        unmet: UnmetSinks,
    ) -> None:
        """The engine watches this sink's windows under `name`, and has done since `restored_commit`."""
        self.name = name
        self._changed = Signal()
        self.connection = Connection(f"Sink {name}", self._changed)
        self.delivered: int | None = None  # The commit that all outputs show, once known.
        self.publications = 0
        self._lag = SinkLag(loop)
        self.latency = self._lag.latency
        self._sink, self._loop, self._writer = sink, loop, writer
        rejects = [REJECTS.name] if isinstance(sink, TakesRejects) and sink.takes_rejects else []
        self._outputs = [*sink.outputs, *rejects]
        self._outbox = Outbox(self._outputs, loop, self._changed)
        self._may_skip, self._unmet = may_skip, unmet
        self._streams = [output for output in sink.outputs if not program[output].is_window] + rejects
        self._windows = {name: program[name] for name in sink.outputs if program[name].is_window}
        self._timeline = loop.books.timeline
        self._records = {name: Records(self._timeline, program[name]) for name in self._streams if name not in rejects}
        self._keyless = [window for window in self._windows if not program[window].key]
        self._watched_since = dict.fromkeys(self._windows, restored_commit)
        self._backlog = False
        self._place_min = self._rewatched_at = self._taken_at = 0
        # The rest is set anew with each connection.
        self._places: dict[str, int] = {}
        self._refills: set[str] = set()
        self._empty_keyless: set[str] = set()
        self._is_new = True  # A first round refills, and spares a sink that is up to date the rows of the replay.
        self._deletions = Deletions((), {})
        self._sent_bytes = 0  # Since the last publication.
        self._published_at = 0.0

    @property
    def lag_seconds(self) -> float:
        return self._lag.seconds

    @property
    def is_stalled(self) -> bool:
        return self._outbox.is_stalled

    @property
    def is_idle(self) -> bool:
        return self.connection.state is State.UP and not self._has_work()

    @property
    def needs_log_after(self) -> int:
        """The commit from which it would catch up if it connected again. Until it has connected, that may be any."""
        if self.delivered is None:
            return 0
        stored = [self._sink.stored_commit] if isinstance(self._sink, Trailing) else []
        return min([self._outbox.taken, *self._places.values(), *stored])

    def offer(self, durable: Durable) -> None:
        self._outbox.offer(durable)
        self._backlog = durable.backlog
        self._lag.offer(durable, is_timed=self.connection.state is State.UP and not self._outbox.is_stalled)
        self._changed.notify()

    async def keep_up(self) -> None:
        await self._outbox.keep_up()

    def advance_places(self, commit: int) -> None:
        """Have even a quiet sink record that it reached a snapshot's commit, to spare it a refill after a restart."""
        self._place_min = max(commit, self._place_min)
        self._changed.notify()

    async def flush(self, commit: int) -> None:
        """Wait until the sink shows a durable commit and has it as its place, or fails."""
        self._backlog = False
        self.advance_places(commit)
        await self._changed.until(lambda: self._shows(commit) or self.connection.state in (State.DOWN, State.HALTED))

    def _shows(self, commit: int) -> bool:
        is_up = self.connection.state is State.UP and not self._is_new
        return is_up and (self.delivered or 0) >= commit and not self._places_are_old()

    def rewatch(self, since: int) -> None:
        """The engine may forget which rows changed before this commit."""
        self._rewatched_at = since
        self._watched_since = {window: max(commit, since) for window, commit in self._watched_since.items()}

    async def run(self) -> None:
        working_on(adapter=self.name, commit=lambda: self._loop.durable)
        await self.connection.maintain(self._serve, self._close)

    async def _serve(self) -> None:
        await self._loop.changed.until(self._loop.is_whole)
        await self._connect()
        while True:
            if not await self._changed.within(PROBE_SECONDS, self._has_work):
                with self._outbox.busy(0):
                    await self._sink.probe()
            else:
                await self._send_backlog()
                await self._publish()
            self.connection.backoff.reset()

    async def _connect(self) -> None:
        shown_max = self._unmet.since.get(self.name, self._loop.durable)
        places = await self._sink.connect(replace(self._writer, commit=shown_max, rewind=self._rewind))
        if self.name in self._unmet.since:
            await run_on(self._loop.executors.background, partial(self._unmet.note_met, self.name))
        self._places = dict.fromkeys(self._streams, 0) | {
            output: places[output].commit for output in self._outputs if output in places
        }
        self._pass_removed()
        shapes = await self._shapes()
        self._deletions = Deletions([*self._windows.values()], shapes)
        self._refills = {
            window
            for window, since in self._watched_since.items()
            if window not in places or places[window].partial or places[window].commit < since
        } | {window for window, each in shapes.items() if each.changed_at}
        self._outbox.open(min(self._places.values(), default=self._loop.durable))
        self._taken_at = self._rewatched_at
        self._is_new, self._published_at = True, -math.inf
        self._note_delivered(0 if self._refills else self._outbox.taken)
        self.connection.mark_up()

    def _rewind(self, stamps: Mapping[str, Stamp]) -> Mapping[str, int | None]:
        """A window that was removed and has come back is cleared too."""
        windows = (self._windows[name] for name in stamps if name in self._windows)
        cleared = (each.name for each in windows if Shapes(self._timeline, each, stamps[each.name].commit).was_absent)
        return {**self._writer.rewind(stamps), **dict.fromkeys(cleared)}

    async def _shapes(self) -> dict[str, Shapes]:
        def find() -> dict[str, Shapes]:
            placed = (window for name, window in self._windows.items() if name in self._places)
            return {window.name: Shapes(self._timeline, window, self._places[window.name]) for window in placed}

        return await run_on(self._loop.executors.background, find) if self._timeline.applies else {}

    def _pass_removed(self) -> None:
        first = self._loop.log.first_commit
        for output, place in [(output, place) for output, place in self._places.items() if place + 1 < first]:
            gap = f"{output} lacks commits {place + 1} to {first - 1}, which log retention has removed."
            if output in self._windows:
                raise Halted(f"{gap} Delete its rows and its place at the other end, to have it written anew.")
            if not self._may_skip:
                raise Halted(f'{gap} To go on without them, set may_skip = ["{self.name}"] under [log].')
            _logger.warning("Sink %s: %s It goes on without them.", self.name, gap)
            self._places[output] = first - 1

    async def _close(self) -> None:
        self._outbox.close()
        self._deletions = Deletions((), {})
        self._empty_keyless.clear()
        self._lag.forget_timings()
        self._sent_bytes = 0
        self._changed.notify()
        await self._sink.close()

    def _has_work(self) -> bool:
        return self._is_new or self.delivered != self._loop.durable or self._places_are_old()

    def _places_are_old(self) -> bool:
        return any(place < self._place_min for place in self._places.values())

    async def _send_backlog(self) -> None:
        """Put the publication off while the sources are far behind, so that a busy row is written once in a while."""
        while self._backlog and (left := self._published_at + BACKLOG_PUBLISH_SECONDS - self._loop.clock.steady()) > 0:
            if self._outbox.taken < self._loop.durable:
                await self._send_step(self._loop.durable)
            else:
                await self._changed.within(left, lambda: self._outbox.taken < self._loop.durable or not self._backlog)

    async def _publish(self) -> None:
        commit = self._loop.durable
        while self._outbox.is_catching_up and self._outbox.taken < commit:  # First, so that the rows are fresh.
            await self._send_step(commit)
        commit, rows = await self._take_rows()
        while self._outbox.taken < commit:
            await self._send_step(commit)
        changes = self._deletions.take(rows, self._refills)
        has_news = self._sent_bytes or any(change.rows.num_rows for change in changes)
        if changes or has_news or self._places_are_old():
            await self._show(self._outputs, changes)
        if has_news and not self._is_new:  # So the first records of a backlog are shown at once.
            self._published_at = self._loop.clock.steady()
        self._refills, self._is_new = set(), False
        self._note_delivered(commit)

    async def _take_rows(self) -> tuple[int, dict[str, pa.Table]]:
        """A durable commit, and the rows that each window lacks as of it."""
        if not self._windows:
            return self._loop.durable, {}
        if self._taken_at < self._rewatched_at:
            self._refills |= self._windows.keys()
        commit, whole, (rows, empty_keyless) = await read_windows(self._loop, [*self._refills], self._read_changes)
        self._taken_at = commit
        rows |= whole
        # When the one row of a window with no key goes, there is no key to delete. So it is refilled with nothing.
        self._refills |= empty_keyless - self._empty_keyless
        self._empty_keyless = empty_keyless
        for window in [window for window, table in rows.items() if table.num_rows or window in self._refills]:
            self._watched_since[window] = commit
            if window not in self._refills and self._places[window] == commit:
                del rows[window]  # They changed only in the replay of a recovery.
        return commit, rows

    def _read_changes(self, books: Books) -> tuple[dict[str, pa.Table], set[str]]:
        engine = books.engine
        for window in self._refills:
            engine.forget_changes(self.name, window)
        rows = {window: engine.changed_rows(self.name, window) for window in self._windows}
        return rows, {each for each in self._keyless if not rows[each].num_rows and not engine.rows(each).num_rows}

    async def _send_step(self, last: int) -> None:
        """Take some commits from the outbox: send their records, and gather their deletions."""
        records = defaultdict(list)
        for outbound in await self._outbox.take(last):
            for output, table in outbound.tables:
                if output not in self._places or outbound.commit <= self._places[output]:
                    continue
                if output in self._windows:
                    self._deletions.add(output, outbound.commit, table)
                else:
                    records[output].append(table)
        for stream, tables in records.items():
            table = self._as_one(stream, tables)
            with self._outbox.busy(table.num_rows):
                await self._sink.send(stream, as_text(table) if stream == REJECTS.name else table)
            self._sent_bytes += size_of(table)
        if self._deletions.size > DELETED_BYTES_MAX:
            # The windows keep their places, so that after a failure they still get the rows that go with these.
            await self._show(self._streams, self._deletions.take({}, refills=()))
        elif self._outbox.is_catching_up and self._sent_bytes >= CATCH_UP_BYTES:
            await self._show(self._streams, [])

    def _as_one(self, stream: str, tables: Sequence[pa.Table]) -> pa.Table:
        if stream == REJECTS.name:
            return pa.concat_tables(tables)
        try:
            return self._records[stream].joined(tables)
        except UserError as error:
            raise Halted(str(error)) from None

    async def _show(self, outputs: Sequence[str], changes: Sequence[WindowChange]) -> None:
        places = {output: max(self._places.get(output, 0), self._outbox.taken) for output in outputs}
        with self._outbox.busy(sum(change.deleted.num_rows + change.rows.num_rows for change in changes)):
            await self._sink.publish(places, changes)
        self._places |= places
        self._sent_bytes = 0
        self.publications += 1
        if not self._windows:
            self._note_delivered(self._outbox.taken)

    def _note_delivered(self, commit: int) -> None:
        self.delivered = commit
        self._lag.note_delivered(commit)
        self._changed.notify()
