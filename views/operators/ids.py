"""The ids that a stream has seen. Each keeps one word: a digest of its record's values, over a byte of its verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

from postline.views.events import Code
from postline.views.functions.reason import Reason, listing
from postline.views.operators.answers import DUPLICATE
from postline.views.operators.clocks import NO_TIME, Clocks, time_of
from postline.views.plan.program import Element
from postline.views.plan.types import BIGINT, TIMESTAMP, Column
from postline.views.runtime.buffer import OK, PARKED, Arena
from postline.views.runtime.datum import Datum, Row
from postline.views.runtime.hash_index import Probe
from postline.views.runtime.hashing import digest
from postline.views.runtime.layout import Record
from postline.views.runtime.schedule import ScheduledRows
from postline.views.staging import Bool, Int, loop, routine, select, when

_VERDICT = 0xFF


@dataclass(frozen=True, eq=False)
class Sighting:
    probe: Probe
    digest: Int


class Ids(ScheduledRows):
    def __init__(self, arena: Arena, reason: Reason, stream: Element, extra: Sequence[Column] = ()) -> None:
        self._reason, self._stream, self._word = reason, stream, len(stream.key)
        super().__init__(
            arena, [*stream.key_columns, Column("_verdict", BIGINT, nullable=False), *extra], range(self._word)
        )

    def id_of(self, row: Row) -> Row:
        return [row[column].not_null() for column in self._stream.key]

    def _digest(self, row: Row) -> Int:
        """By name and leaving out NULLs, so that adding a nullable column changes no digest."""
        total = Int.of(0)
        for index, (column, value) in enumerate(zip(self._stream.columns, row, strict=True)):
            if index not in self._stream.key:
                total += select(value.null, Int.of(0), digest(column.name, [value]))
        return total & ~_VERDICT

    def look_for(self, row: Row) -> Sighting:
        """Also makes room to remember the id, and so may give FULL."""
        self.reserve(self.id_of(row))
        return Sighting(self.probe(self.id_of(row)), self._digest(row))

    def recall(self, sighting: Sighting, row: Row) -> tuple[Int, Bool]:
        """The status for a record whose id has been seen, and whether that repeats an earlier answer."""
        word = self.at(sighting.probe.row).get(self._word).number
        verdict, repeats = word.signed(8).signed(64), word & ~_VERDICT == sighting.digest
        with when(~repeats | (verdict != OK), likely=False):
            named = [*listing((column.name for column in self._stream.key_columns), self.id_of(row))]
            for condition, words in (
                (verdict == PARKED, " is already parked"),
                (verdict != PARKED, " has already been rejected, so a corrected record needs a new id"),
                (~repeats, " was already sent with other values"),
            ):
                with when(condition):
                    self._reason.say("the record with ", *named, words)
        status = select(verdict == OK, Int.of(DUPLICATE), verdict)
        return select(repeats, status, Int.of(Code.ID_REUSED)), repeats & (verdict != OK)

    def remember(self, sighting: Sighting, row: Row, status: Int) -> None:
        with when(status != Code.BAD_VALUE):
            self.put(
                [*self.id_of(row), Datum.of_int(sighting.digest | status & _VERDICT), *self._extra(row)], sighting.probe
            )

    def _extra(self, row: Row) -> Row:
        return []

    def refuse_late(self, row: Row) -> Int:
        """The status for a record whose id is not remembered."""
        return Int.of(OK)

    def forget_old(self) -> None:
        """Called between events."""

    def revise(self, row: Row, status: Int) -> None:
        """A parked event has come to its end."""
        seen = self.find(self.id_of(row))
        record = self.at(seen)
        record.set(self._word, Datum.of_int(record.get(self._word).number & ~_VERDICT | status & _VERDICT))
        self.reschedule(seen)
        with when(status == Code.BAD_VALUE):
            self.remove(seen)


class RecentIds(Ids):
    """Forgets an id once its event time and its arrival are both old. An event that might repeat one is too late."""

    def __init__(self, arena: Arena, reason: Reason, stream: Element, clocks: Clocks, age_us: int, time: int) -> None:
        columns = [Column(name, BIGINT, nullable=False) for name in ("_time", "_arrival", "_write")]
        super().__init__(arena, reason, stream, columns)
        self._clocks, self._clock, self._age_us, self._time = clocks, clocks.all[stream.name], age_us, time
        self._schedule = self.add_schedule(self._due)
        self.forgotten = arena.cell(NO_TIME)  # The latest event time among them.

    def _due(self, record: Record) -> tuple[Datum, Int]:
        is_parked = record.get(self._word).number.signed(8) == PARKED
        return record.get(-3).null_if(is_parked), record.get(-1).number

    def _extra(self, row: Row) -> Row:
        return [Datum.of_int(n) for n in (time_of(row[self._time]), self._clocks.now.value, self._clock.next_write())]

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
            forgetting.leave(self.at(oldest).get(-2).number > self._clocks.now.value - self._age_us)
            self.forgotten.value = self.forgotten.value.max(time)
            self.remove(oldest)
