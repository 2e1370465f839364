"""When the rows of a window expire, and when its buckets close. Each row ends with the four columns that say so."""

from collections.abc import Sequence
from functools import partial

from postline.views.operators.clocks import NO_TIME, Clock, time_of
from postline.views.plan.program import Element, Retention
from postline.views.plan.types import BIGINT, Column
from postline.views.runtime.datum import Datum
from postline.views.runtime.layout import Record
from postline.views.runtime.rows import is_live
from postline.views.runtime.schedule import END_OF_TIME
from postline.views.runtime.table import Table
from postline.views.staging import FALSE, Bool, Int, select, when

AGE_COLUMNS: Sequence[Column] = [
    Column(name, BIGINT, nullable=False) for name in ("_time", "_write", "_due", "_closes")
]
_TIME, _WRITE, _DUE, _CLOSES = range(-4, 0)


def _due_by(column: int, record: Record) -> tuple[Datum, Int]:
    time = record.get(column)
    return time.null_if(time.number == END_OF_TIME), record.get(_WRITE).number


class Ageing:
    def __init__(self, element: Element, table: Table, clock: Clock) -> None:
        self.clock, self._retention = clock, element.retention or Retention()
        self.is_ending = table.arena.cell()  # No event will follow.
        self._has_own_time = element.event_time is not None
        self._latest = table.arena.cell(NO_TIME)  # Of the times that this event has written.
        by_age = self._retention.age_us is not None or self._retention.deadline is not None
        self._expiries = table.add_schedule("expiry", partial(self._expires_by, _DUE)) if by_age else None
        self._surplus = (
            table.add_schedule("surplus", partial(self._expires_by, _WRITE)) if self._retention.rows else None
        )
        self._closings = table.add_schedule("closing", partial(_due_by, _CLOSES)) if element.closes_at else None

    @property
    def quiet_us(self) -> int:
        """How far the clock can move before a row is due."""
        dues = (schedule.due.held for schedule in (self._expiries, self._closings) if schedule)
        return min(dues, default=END_OF_TIME) - self.clock.reading.held

    def _expires_by(self, column: int, record: Record) -> tuple[Datum, Int]:
        """A bucket that is still open never does, or its total would be lost unseen."""
        time, place = _due_by(column, record)
        return time.null_if(self.is_open(record)), place

    def stamp(self, record: Record, time: Int, *, keeps_latest: Bool = FALSE) -> None:
        if not self._has_own_time:
            self._note(time)
        time, earlier = self.clock.stamp(time), record.get(_TIME).number
        record.set(_TIME, Datum.of_int(select(keeps_latest, earlier.max(time), time)))
        record.set(_WRITE, Datum.of_int(self.clock.next_write()))

    def set_time(self, record: Record, moment: Datum) -> None:
        """From a column of the window's own, unless that is NULL."""
        record.set(_TIME, Datum.of_int(time_of(moment, record.get(_TIME).number)))
        self._note(time_of(moment))

    def _note(self, time: Int) -> None:
        if self.clock.is_timed:
            with when(self.clock.believes(time)):
                self._latest.value = self._latest.value.max(time)

    def set_due(self, record: Record, deadline: Int) -> None:
        age = self._retention.age_us
        record.set(_DUE, Datum.of_int(deadline if age is None else deadline.min(record.get(_TIME).number + age)))

    def open_until(self, record: Record, time: Int) -> None:
        record.set(_CLOSES, Datum.of_int(select(time <= self.clock.reading.value, Int.of(END_OF_TIME), time)))

    def close(self, record: Record) -> None:
        record.set(_CLOSES, Datum.of_int(END_OF_TIME))

    def is_open(self, record: Record) -> Bool:
        return record.get(_CLOSES).number != END_OF_TIME if self._closings else FALSE

    def end_event(self, is_kept: Bool) -> None:
        """The clock shows the latest time posted, also where a posting rule gave it."""
        if self.clock.is_timed:
            with when(is_kept):
                self.clock.see(self._latest.value)
            self._latest.value = Int.of(NO_TIME)

    def repeats(self, before: Record, after: Record, since: Int, *, is_counted: bool) -> Bool:
        """Whether a row that an expiry generated leads straight to another, without time moving on.

        That expiry was due `since` then, and `is_counted` if its window keeps a number of rows.
        """
        is_due = after.get(_DUE).number <= since.min(self.clock.reading.value)
        return (
            is_live(after)
            & ~self.is_open(after)
            & (is_due | ~is_live(before) & Bool.of(is_counted and self._surplus is not None))
        )

    def next_due(self) -> tuple[Int, Int, Bool]:
        """A row that is due or 0, since when, and whether it closes rather than expires."""
        reading, row, since, closes = self.clock.reading.value, Int.of(0), Int.of(END_OF_TIME), FALSE
        if self._expiries:
            is_due = self._expiries.due.value <= reading
            row, since = (
                select(is_due, self._expiries.first.value, row),
                select(is_due, self._expiries.due.value, since),
            )
        if self._surplus and self._retention.rows:
            is_due = (row == 0) & (self._surplus.count.value > self._retention.rows)
            row, since = select(is_due, self._surplus.first.value, row), select(is_due, reading, since)
        if self._closings:
            due = self._closings.due.value
            closes = ((due <= reading) | (self.is_ending.value != 0)) & (due <= since) & (due != END_OF_TIME)
            row, since = select(closes, self._closings.first.value, row), select(closes, due, since)
        return row, since, closes
