"""The log once more, under a timeline, in an engine of its own. Verdicts stand, so it has no ids and parks nothing."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pyarrow as pa

from postline.daemon.books import under
from postline.daemon.entry import Entry
from postline.daemon.errors import UserError
from postline.daemon.history.pins import Pins
from postline.daemon.history.revision import NOT_YET
from postline.daemon.history.standing import Standing, Verdicts, as_one
from postline.daemon.history.timeline import Timeline
from postline.daemon.storage import entries
from postline.daemon.storage.segments import Removed, Segments
from postline.daemon.storage.snapshots import Snapshot
from postline.views.engine import Engine
from postline.views.events import Code, Outcome, Posting
from postline.views.plan.program import Program
from postline.views.succession import CannotCarry, Succession

LISTED_MAX = 20
_SHARED_EVENTS_MAX, _ENTRY_EVENTS_MIN = 16_000, 16
NewEngine = Callable[[Program, bool], Engine]
"""Compiles a program. The flag says whether the engine begins empty, or will take over from another."""


class Obstacles(UserError):
    """Why history cannot be changed as asked."""

    def __init__(self, reasons: list[str], count: int) -> None:
        self.reasons = reasons + [f"And {count - len(reasons):,} more."] * (count > len(reasons))
        super().__init__("\n  ".join(["Nothing was changed, because of these events:", *self.reasons]))


class Read(NamedTuple):
    """An entry of the log, and the records that it gave at the time."""

    commit: int
    position: int  # Among its commit's entries.
    is_last: bool
    entry: Entry
    logged: Mapping[str, list[pa.RecordBatch]]


@dataclass(frozen=True)
class Replayed:
    """One pass. Small entries share one, where time plays no part in the program."""

    reads: Sequence[Read]
    standing: Standing
    posting: Posting


def read_log(log: Segments, after: int, last: int, streams: Collection[str] = ()) -> Iterator[Read]:
    names, position = {entries.stream_part(name): name for name in streams}, 0
    for reader, frame in log.frames(after, last):
        parts = reader.batches(frame, lambda part: part in names or entries.is_replayed(part))
        entry = entries.entry_from(frame.notes, parts)
        logged = {name: parts[part] for part, name in names.items() if part in parts}
        yield Read(frame.commit, position, frame.is_last, entry, logged if entry.adjusted is None else {})
        position = 0 if frame.is_last else position + 1


class Replay:
    def __init__(
        self,
        timeline: Timeline,
        log: Segments,
        base: Snapshot | None,
        new_engine: NewEngine,
        streams: Collection[str],
        last: int = NOT_YET,
    ) -> None:
        """It starts from `base`, which must be of the last era, and reads what was logged for these streams.

        It needs no log beyond the commit `last`.
        """
        self.commit, self.events = base.commit if base else 0, 0
        if self.commit < last and self.commit + 1 < log.first_commit:
            raise Removed(self.commit + 1, log.first_commit)
        self._log, self._timeline, self._new_engine = log, timeline, new_engine
        self._streams, self._size = streams, 0
        self._shared: list[Read] = []  # These wait for a pass.
        first, *later = timeline.eras[-1:] if base else timeline.eras
        self._eras = [(era.start, timeline.program_of(era)) for era in later if era.start != NOT_YET]
        self.engine = new_engine(first_program := timeline.program_of(first), True)
        self.last_program = self._eras[-1][1] if self._eras else first_program
        parked = self.engine.restore_views(under("engine/", dict(base.slices))) if base else {}
        pins = Pins(self.engine.program, (each for each in timeline.revisions if each.commit > self.commit))
        self._verdicts, self._cuts = Verdicts(self.engine.program, pins, parked), {r.cut for r in timeline.revisions}
        self._reasons: list[str] = []
        self._obstacles = 0
        for events in pins.events():
            self.note([f"a restated row: {each}" for each in self.engine.post(events).answers["reason"].to_pylist()])

    def advance(self, last: int) -> Iterator[Replayed]:
        """Up to a commit. It can be left, and called again, after a pass that ends one."""
        self._shared, self._size = [], 0  # If it was left, they are read again.
        for read in read_log(self._log, self.commit, last, self._streams):
            yield from self.feed(read)
        yield from self.flush()

    def feed(self, read: Read) -> Iterator[Replayed]:
        """The next entry, for a caller that reads the log itself. It may wait for more, or for `flush`."""
        enters = self.changes_program_at(read.commit)
        is_plain = read.entry.posting.retries is None and read.entry.adjusted is None and not enters
        if not is_plain:
            yield from self.flush()
        self.enter(read.commit)
        self._shared.append(read)
        self._size += _ENTRY_EVENTS_MIN + len(read.entry.events)
        is_due = self._size >= _SHARED_EVENTS_MAX or (read.is_last and read.commit in self._cuts)
        if is_due or not (is_plain and self.engine.can_share_passes):
            yield from self.flush()

    def flush(self) -> list[Replayed]:
        shared, self._shared, self._size = self._shared, [], 0
        return [self._post(shared)] if shared else []

    def changes_program_at(self, commit: int) -> bool:
        return bool(self._eras) and self._eras[0][0] <= commit

    def enter(self, commit: int) -> None:
        """Take up the program of the commit that comes next. No entry may be waiting."""
        while self.changes_program_at(commit):
            self._enter(self._eras.pop(0)[1])

    def check(self) -> None:
        """Raises Obstacles if an event that posted has not posted again."""
        if self._obstacles:
            raise Obstacles(self._reasons, self._obstacles)

    def _enter(self, program: Program) -> None:
        old, self.engine = self.engine, self._new_engine(program, False)
        try:
            Succession(self.engine, old).carry_out()
        except CannotCarry as error:
            raise UserError(f"An earlier change, made with --history keep, no longer fits: {error}") from None

    def _post(self, reads: Sequence[Read]) -> Replayed:
        entry = reads[-1].entry
        if entry.adjusted is None:
            standing = as_one([self._verdicts.standing(read.entry, read.commit) for read in reads])
            if calls := [*filter(None, (read.entry.posting.exit_calls for read in reads))]:
                entry = replace(entry, posting=replace(entry.posting, exit_calls=pa.concat_tables(calls)))
            replayed = Replayed(reads, standing, self._post_again(standing, entry))
        else:
            replayed = Replayed(reads, Standing(entry.events, entry.posting.first_event), entry.posting)
        self.events += sum(len(read.entry.events) for read in reads)
        self.commit = reads[-1].commit - (not reads[-1].is_last)
        if reads[-1].is_last and self.commit in self._cuts:
            self.engine.forget_lateness()
        return replayed

    def _post_again(self, standing: Standing, entry: Entry) -> Posting:
        """`entry` is the last of those that it stands for, with the calls that all of them made to exits."""
        self.engine.next_event = standing.first_event
        posting = self.engine.post(standing.events, entry.posting)
        self.engine.next_event = entry.posting.first_event + len(entry.events)
        if posting.answers.num_rows:
            failed = standing.renumbered(posting.answers, "event")
            self.note(map(self._described, failed[:LISTED_MAX].to_pylist()), max(len(failed) - LISTED_MAX, 0))
        if (rejects := posting.generated_rejects) is not None:
            before = entry.posting.generated_rejects
            known = {(each["window"], each["key"]) for each in before.to_pylist()} if before else set()
            fresh = (each for each in rejects.to_pylist() if (each["window"], each["key"]) not in known)
            self.note([f"the expiry of {e['key']} in {e['window']} would be rejected: {e['reason']}" for e in fresh])
        streams = {name: standing.renumbered(records, "_event") for name, records in posting.streams.items()}
        return replace(posting, streams=streams)

    def _described(self, answer: Mapping[str, Any]) -> str:
        fate = "park" if answer["outcome"] == Outcome.PARKED else f"be rejected {Code(answer['code']).name.lower()}"
        name = self.engine.program.inputs[answer["input"]].name
        return f"event {answer['event']} of {name} would {fate}: {answer['reason']}"

    def note(self, reasons: Iterable[str], unlisted: int = 0) -> None:
        """Add obstacles."""
        self._obstacles += unlisted
        for reason in reasons:
            self._obstacles += 1
            self._reasons += [reason] * (len(self._reasons) < LISTED_MAX)
