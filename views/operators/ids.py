"""The ids that a stream has seen. Each keeps one word: a digest of its record's values, over a byte of its verdict."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from postline.views.events import Code
from postline.views.functions.reason import Reason, listing
from postline.views.operators.answers import DUPLICATE
from postline.views.operators.clocks import NO_TIME, Clocks, time_of
from postline.views.plan.program import Element
from postline.views.plan.types import BIGINT, TIMESTAMP, Column
from postline.views.runtime.arrays import pack_arrays
from postline.views.runtime.buffer import OK, PARKED, Arena
from postline.views.runtime.datum import Datum, Row
from postline.views.runtime.hashing import digest
from postline.views.runtime.id_entries import FINGERPRINT_BYTES, IdTable, fingerprint
from postline.views.runtime.layout import Record
from postline.views.runtime.schedule import ScheduledRows
from postline.views.runtime.transfer import read_arrays
from postline.views.staging import Arguments, Bool, Int, count, either, loop, routine, select, when

_VERDICT = 0xFF


@dataclass(frozen=True, eq=False)
class Sighting:
    is_seen: Bool
    word: Int  # That of the earlier record, if there was one.
    digest: Int
    store: Callable[[Row, Int], None]

    @property
    def was_rejected(self) -> Bool:
        return self.word.signed(8).signed(64) > OK

    def remember(self, row: Row, status: Int) -> None:
        """No other id may have been remembered since."""
        self.store(row, self.digest | status & _VERDICT)


class Ids:
    """A verdict of `bad_value` uses up no id."""

    def __init__(self, reason: Reason, stream: Element) -> None:
        self._reason, self._stream = reason, stream

    def id_of(self, row: Row) -> Row:
        return [row[column].not_null() for column in self._stream.key]

    def digest_of(self, row: Row) -> Int:
        """By name and leaving out NULLs, so that adding a nullable column changes no digest."""
        total = Int.of(0)
        for index, (column, value) in enumerate(zip(self._stream.columns, row, strict=True)):
            if index not in self._stream.key:
                total += select(value.null, Int.of(0), digest(column.name, [value]))
        return total & ~_VERDICT

    def look_for(self, row: Row) -> Sighting:
        """Also makes room to remember the id, and so may give FULL."""
        raise NotImplementedError

    def recall(self, sighting: Sighting, row: Row) -> tuple[Int, Bool]:
        """The status for a record whose id has been seen, and whether that repeats an earlier answer."""
        verdict, repeats = sighting.word.signed(8).signed(64), sighting.word & ~_VERDICT == sighting.digest
        with when(~repeats | (verdict != OK), likely=False):
            named = [*listing((column.name for column in self._stream.key_columns), self.id_of(row))]
            for condition, words in (
                (verdict == PARKED, " is already parked"),
                (verdict != PARKED, " has already been rejected or dropped, so a corrected record needs a new id"),
                (~repeats, " was already sent with other values"),
            ):
                with when(condition):
                    self._reason.say("the record with ", *named, words)
        status = select(verdict == OK, Int.of(DUPLICATE), verdict)
        return select(repeats, status, Int.of(Code.ID_REUSED)), repeats & (verdict != OK)

    def refuse_late(self, row: Row) -> Int:
        """The status for a record whose id is not remembered."""
        return Int.of(OK)

    def forget_old(self) -> None:
        """Called between events."""

    def revise(self, sighting: Sighting, row: Row, status: Int) -> None:
        """A parked event has come to its end."""
        sighting.remember(row, status)


class LastingIds(Ids):
    """Kept for ever. Its owner may take the table's entries away, and then gives back those that a batch needs."""

    def __init__(self, arena: Arena, reason: Reason, stream: Element) -> None:
        super().__init__(reason, stream)
        self.table = IdTable(arena)
        self.key = arena.cell(arena.seed.held)  # Of the fingerprints, so it must outlast them.
        self.spills = arena.cell()  # How often the entries have been taken away.
        self.fingerprint_kernel = arena.kernel(self._fingerprint_all)

    def fingerprint_of(self, row: Row) -> Int:
        return fingerprint(self.key.value, self.id_of(row))

    def look_for(self, row: Row) -> Sighting:
        self.table.reserve()
        entry = self.table.find(mark := self.fingerprint_of(row))
        is_seen = (entry.get(0) != 0) & (entry.get(2) & _VERDICT != Code.BAD_VALUE)
        return Sighting(is_seen, entry.get(2), self.digest_of(row), lambda _, word: self.table.set(entry, mark, word))

    def fingerprints(self, records: pa.RecordBatch) -> pa.Buffer:
        marks = pa.allocate_buffer(FINGERPRINT_BYTES * records.num_rows)
        self.fingerprint_kernel(marks, pack_arrays(map(records.column, self._stream.key)))
        return marks

    def _fingerprint_all(self, arguments: Arguments) -> None:
        marks, arrays = arguments.span(), arguments.span()
        with count(marks.length >> 4) as index:
            values = read_arrays(Arguments(arrays), index, self._stream.key_columns)
            marks.set(index, fingerprint(self.key.value, values))


class RecentIds(Ids):
    """Forgets an id once its event time and its arrival are both old. An event that might repeat one is too late."""

    def __init__(self, arena: Arena, reason: Reason, stream: Element, clocks: Clocks, age_us: int, time: int) -> None:
        super().__init__(reason, stream)
        self._clocks, self._clock, self._age_us, self._time = clocks, clocks.all[stream.name], age_us, time
        self._word = len(stream.key)
        columns = [Column(name, BIGINT, nullable=False) for name in ("_verdict", "_time", "_arrival", "_write")]
        self.rows = ScheduledRows(arena, [*stream.key_columns, *columns], range(self._word))
        self._schedule = self.rows.add_schedule("forgetting", self._due)
        self.forgotten = arena.cell(NO_TIME)  # The latest event time among them.

    def _due(self, record: Record) -> tuple[Datum, Int]:
        is_parked = record.get(self._word).number.signed(8) == PARKED
        return record.get(-3).null_if(is_parked), record.get(-1).number

    def look_for(self, row: Row) -> Sighting:
        self.rows.reserve(self.id_of(row))
        probe = self.rows.probe(self.id_of(row))

        def store(row: Row, word: Int) -> None:
            with when(word & _VERDICT != Code.BAD_VALUE):
                numbers = word, time_of(row[self._time]), self._clocks.now.value, self._clock.next_write()
                with either(probe.row == 0, likely=True) as (fresh, retried):
                    with fresh:
                        self.rows.put([*self.id_of(row), *map(Datum.of_int, numbers)], probe)
                    with retried:
                        record = self.rows.change(probe.row)
                        for column, number in enumerate(numbers, self._word):
                            record.set(column, Datum.of_int(number))
                        self.rows.reschedule(probe.row)

        return Sighting(probe.row != 0, self.rows.at(probe.row).get(self._word).number, self.digest_of(row), store)

    def revise(self, sighting: Sighting, row: Row, status: Int) -> None:
        seen = self.rows.find(self.id_of(row))
        self.rows.change(seen).set(self._word, Datum.of_int(sighting.digest | status & _VERDICT))
        self.rows.reschedule(seen)
        with when(status == Code.BAD_VALUE):
            self.rows.remove(seen)

    def refuse_late(self, row: Row) -> Int:
        return self._refuse_late(time_of(row[self._time]))

    @routine
    def _refuse_late(self, time: Int) -> None:
        stream = self._stream
        words = f"{stream.columns[self._time].name} is missing or NULL, and {stream.name} must have it to forget ids"
        self._reason.reject(time == NO_TIME, Code.BAD_VALUE, words)
        forgotten, moment = (Datum(TIMESTAMP, (micros,)) for micros in (self.forgotten.value, time))
        doubt = ", so it cannot tell whether this record of ", moment, " is a repeat"
        is_late = time <= forgotten.number
        self._reason.reject(is_late, Code.TOO_LATE, f"{stream.name} has forgotten ids up to ", forgotten, *doubt)

    def forget_old(self) -> None:
        with loop() as forgetting:
            oldest, time = self._schedule.first.value, self._schedule.due.value
            forgetting.leave(time > self._clock.reading.value - self._age_us, likely=True)
            forgetting.leave(self.rows.at(oldest).get(-2).number > self._clocks.now.value - self._age_us)
            self.forgotten.value = self.forgotten.value.max(time)
            self.rows.remove(oldest)
