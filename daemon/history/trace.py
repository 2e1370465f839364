"""The events behind one row: a replay under the whole timeline, in engines that report what touches it.

It starts from the beginning or, if retention has removed that, from the oldest snapshot that will do. What the row
holds at the start, and what a new program does to it at once, are changes too, so the sum is always the row.
"""

import time
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal, localcontext
from functools import partial
from typing import Any, cast

import pyarrow as pa

from postline.daemon.errors import UserError
from postline.daemon.history.as_of import STEP_SECONDS, can_resume
from postline.daemon.history.replay import Replay, Replayed, read_log
from postline.daemon.history.timeline import Timeline
from postline.daemon.history.trace_lines import EXACT, Lines
from postline.daemon.storage.folder import DataFolder
from postline.daemon.storage.snapshots import Snapshot
from postline.views.engine import Engine
from postline.views.plan.program import Access, Program
from postline.views.plan.types import DIGITS_MAX
from postline.views.tracing.dataflow import Target, TracingDataflow, behind

_PIECE_CHANGES = 4096


class Trace:
    """Its methods block, and may be called from any thread, one at a time."""

    def __init__(self, folder: DataFolder, timeline: Timeline, commit: int, target: Target, seed: int) -> None:
        self._log, self._timeline, self._commit, self._target = folder.log, timeline, commit, target

        def new_engine(program: Program, begins: bool) -> Engine:
            dataflow = partial(TracingDataflow, target)
            return Engine(program, outputs=(), seed=seed, begins=begins, new_dataflow=dataflow)

        self._replay = Replay(timeline, folder.log, _base(folder, timeline, commit), new_engine, (), commit)
        self._lines = Lines(target.amounts)

    @property
    def _dataflow(self) -> TracingDataflow:
        return cast(TracingDataflow, self._replay.engine.dataflow)

    def pieces(self, row: pa.Table) -> Iterator[bytes]:
        """JSON Lines, a short while's work at a time, so some are empty. The last has the sum and the live `row`."""
        replay, lines = self._replay, self._lines
        lines.discard(self._dataflow)  # Restated rows are there from the start.
        yield self._jump("opening", {}, replay.commit, None)
        deadline = time.monotonic() + STEP_SECONDS
        for read in read_log(self._log, replay.commit, self._commit):
            if replay.changes_program_at(read.commit):
                self._gather(replay.flush())
                yield lines.take()
                before = self._dataflow.held()
                replay.enter(read.commit)
                yield self._jump("program", before, read.commit, read.entry.events.time.now)
            self._gather(replay.feed(read))
            if lines.waiting >= _PIECE_CHANGES or time.monotonic() > deadline:
                yield lines.take()
                deadline = time.monotonic() + STEP_SECONDS
        self._gather(replay.flush())
        yield lines.take()
        self._check(row)
        yield lines.total(self._target.window, row, self._commit)

    def _gather(self, passes: Iterable[Replayed]) -> None:
        for replayed in passes:
            self._replay.check()
            if self._dataflow.has_overflowed.held:
                raise UserError(f"An event adds an amount of over {DIGITS_MAX} digits, which cannot be shown.")
            self._lines.add(self._dataflow, replayed)

    def _jump(self, cause: str, before: Mapping[str, Any], commit: int, time_us: int | None) -> bytes:
        """Where an era begins."""
        program = self._replay.engine.program
        elements = behind(program, own.name) if (own := program.find(self._target.window.name)) else []
        written = {target for _, target in program.postings}
        names = [e.name for e in elements if not e.part_of and (e.access is not Access.INPUT or e.name in written)]
        self._lines.rules = {name: self._timeline.version_at(name, commit) for name in names}
        with localcontext(EXACT):
            added = {name: value - before.get(name, 0) for name, value in self._dataflow.held().items()}
        return self._lines.of_no_event(cause, commit, time_us, added) if any(added.values()) else b""

    def _check(self, row: pa.Table) -> None:
        """A group that HAVING hides, or that is still open, has totals all the same."""
        window, sums = self._target.window, self._lines.sums
        if row.num_rows or not (window.closes_at or (window.grouping and window.grouping.having)):
            for name in (column.name for column in self._target.amounts if column.type.is_exact):
                if (held := (row[name][0].as_py() if row.num_rows else None) or Decimal(0)) != sums[name]:
                    raise UserError(
                        f"The events add up to {sums[name]} in {name}, but {window.name} has {held}. "
                        "Run `postline verify` on a backup."
                    )


def _base(folder: DataFolder, timeline: Timeline, last: int) -> Snapshot | None:
    usable: list[int] = []

    def note(commit: int, next_event: int) -> bool:
        if folder.log.first_commit - 1 <= commit <= last and can_resume(timeline, commit, next_event):
            usable.append(commit)
        return False

    if folder.log.first_commit > 1:
        folder.snapshots.latest(note)
    bases = (folder.snapshots.read_latest(partial(_is_at, commit)) for commit in sorted(usable))
    return next(filter(None, bases), None)


def _is_at(wanted: int, commit: int, _next_event: int) -> bool:
    return commit == wanted
