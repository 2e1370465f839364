"""Where events enter: each gets one verdict, which is filed with its id and, if it parks, with the event itself.

Filing can need room too. It asks for all of it before changing anything, so that FULL leaves no trace.
"""

from postline.views.events import Code, Op
from postline.views.operators.answers import Answers
from postline.views.operators.clocks import NO_TIME
from postline.views.operators.dataflow import Dataflow
from postline.views.operators.ids import Ids, LastingIds, RecentIds
from postline.views.operators.transaction import Transaction
from postline.views.operators.waits import Waits
from postline.views.operators.window import refuse_null
from postline.views.plan.program import Element
from postline.views.plan.types import BIGINT, TEXT, Column
from postline.views.runtime.buffer import FULL, OK, PARKED, Arena, attempt
from postline.views.runtime.datum import Datum, Row
from postline.views.runtime.inbox import Inbox
from postline.views.runtime.layout import Record
from postline.views.runtime.rows import KeyedRows
from postline.views.runtime.schedule import ScheduledRows
from postline.views.staging import FALSE, Bool, Int, Span, Var, any_of, either, ensure, give, routine, select, when


class Parked(ScheduledRows):
    """Each parked event of an input: its number, its reason and its record."""

    def __init__(self, arena: Arena, stream: Element) -> None:
        columns = [Column("_event", BIGINT, nullable=False), Column("_reason", TEXT, nullable=False)]
        super().__init__(arena, [*columns, *stream.columns], [0])
        self.oldest = self.add_schedule("arrival", lambda record: (record.get(0), Int.of(1))).due


def _is_skipped(record: Record) -> Bool:
    return (record["op"] == Op.REFUSED) | (record["op"] == Op.PASSED_OVER)


class Input:
    """`arrive` and `retry` give FULL or OK."""

    ids: Ids | None = None
    parked: Parked | None = None

    def __init__(self, dataflow: Dataflow, waits: Waits, answers: Answers, element: Element) -> None:
        self.element, self.number = element, dataflow.program.inputs.index(element)
        self._dataflow, self._waits, self._answers = dataflow, waits, answers
        self.inbox = Inbox(dataflow.arena, element.columns)
        self.transaction = Transaction(dataflow, waits, dataflow.nodes[element.name])

    def move_clocks(self, index: Int) -> None:
        """A timed event does this first, whatever its verdict. Doing it twice does no more."""
        clocks, record = self._dataflow.clocks, self.inbox.at(index)
        if clocks.all:
            for clock in self.transaction.clocks if self.element.event_time is not None else ():
                with when(record["op"] != Op.REFUSED):
                    clock.see(self._time_of(record.in_place()))

    def _time_of(self, row: Row) -> Int:
        return self.transaction.start.time_of(row, Int.of(NO_TIME))

    def _answer(self, event: Int, index: Int | int, status: Int, repeat: Bool = FALSE) -> Int:
        return self._answers.give(event, Int.of(self.number), Int.of(index), status, repeat)

    def _end(self, event: Int, index: Int, outcome: Int) -> Int:
        """For an event of which nothing is filed but its answer."""
        status = Var(outcome)
        with when((status.value != OK) & (status.value != FULL), likely=False):
            status.value = select(self._answer(event, index, status.value) == FULL, Int.of(FULL), status.value)
        self.transaction.end(status.value)
        return select(status.value == FULL, status.value, Int.of(OK))

    def arrive(self, records: Span, index: Int, event: Int) -> Int:
        raise NotImplementedError


class WindowInput(Input):
    @routine
    def arrive(self, records: Span, index: Int, event: Int) -> Int:
        self.transaction.begin()
        return self._end(event, index, self._post(records, index, event))

    @routine
    def _post(self, records: Span, index: Int, event: Int) -> Int:
        record = self.inbox.at(index)
        with when(_is_skipped(record), likely=False):
            give(OK)
        clocks, row = self._dataflow.clocks, record.in_place()
        clocks.record_time.value = time = self._time_of(row)
        self._dataflow.awaited.forbidden.value = Int.of(1)  # A later change to its row would overtake a parked one.
        self._dataflow.windows[self.element.name].apply(row, record["op"], self.inbox.given(records, index), time)
        return self.transaction.run(event)


class StreamInput(Input):
    def __init__(self, dataflow: Dataflow, waits: Waits, answers: Answers, element: Element) -> None:
        super().__init__(dataflow, waits, answers, element)
        self._spool = dataflow.nodes[element.name].spool  # Its first row is the event's record.
        age_us = element.retention and element.retention.age_us
        if age_us and element.event_time is not None:
            self.ids = RecentIds(dataflow.arena, dataflow.reason, element, dataflow.clocks, age_us, element.event_time)
        elif element.key:
            self.ids = LastingIds(dataflow.arena, dataflow.reason, element)
        if self.transaction.can_park or element.name in dataflow.keeps_parked:
            self.parked = Parked(dataflow.arena.cold, element)

    @routine
    def arrive(self, records: Span, index: Int, event: Int) -> Int:
        record, columns = self.inbox.at(index), self.element.columns
        with when(_is_skipped(record), likely=False):
            give(OK)
        with when(any_of(record.get(n).null for n, column in enumerate(columns) if not column.nullable), likely=False):
            give(self._answer(event, index, self._refuse_nulls(index)))
        row = self._row_of(record)
        if self.ids or self.parked:
            with when(self._dataflow.verdicts_stand.value != 0, likely=False):
                give(self._post_again(index, event))
        if self.ids:
            sighting = self.ids.look_for(row)
            with when(sighting.is_seen, likely=False), when((record["op"] != Op.RETRY) | ~sighting.was_rejected):
                give(self._answer(event, index, *self.ids.recall(sighting, row)))
            late = self.ids.refuse_late(row)
            with when(late != OK, likely=False), when((late != Code.TOO_LATE) | ~sighting.is_seen):
                give(self._answer(event, index, late))
        status = Var(self._run(row, event))
        with when((status.value != OK) & (status.value != FULL), likely=False):
            status.value = select(self._file(event, index, status.value) == FULL, Int.of(FULL), status.value)
        self.transaction.end(status.value)
        with when(status.value == FULL, likely=False):
            give(FULL)
        if self.ids:
            sighting.remember(self._spool.at(0).read(), status.value)
        return Int.of(OK)

    def _row_of(self, record: Record) -> Row:
        values = zip(self.element.columns, record.read(), strict=True)
        return [value if column.nullable else value.not_null() for column, value in values]

    @routine
    def _post_again(self, index: Int, event: Int) -> Int:
        return self._end(event, index, self._run(self._row_of(self.inbox.at(index)), event))

    @routine
    def _refuse_nulls(self, index: Int) -> None:
        for column, value in zip(self.element.columns, self.inbox.at(index).read(), strict=True):
            refuse_null(self._dataflow.reason, self.element, column, value.null)

    def _run(self, row: Row, event: Int) -> Int:
        clocks = self._dataflow.clocks
        if clocks.all:
            clocks.record_time.value = self._time_of(row)
        self.transaction.start.pass_on(row)
        self.transaction.begin()
        return self.transaction.run(event)

    @routine
    def _file(self, event: Int, index: Int, status: Int) -> None:
        """Answer an event that did not post, and park it if it must wait."""
        if self.parked:
            with when(status == PARKED):
                values = [Datum.of_int(event), self._dataflow.reason.text(), *self._spool.at(0).in_place()]
                self.parked.reserve(values)
                self._waits.reserve([], self._dataflow.awaited.count.value)
                attempt(self._answer(event, index, status))
                self.parked.put(values)
                self._waits.file(event, Int.of(self.number))
                give(OK)
        attempt(self._answer(event, index, status))

    @routine
    def retry(self, parked: KeyedRows, event: Int) -> Int:
        filed = parked.find([Datum.of_int(event)])
        status = self._run(parked.at(filed).read()[2:], event)
        status = select(self._file_again(parked, filed, event, status) == FULL, Int.of(FULL), status)
        self.transaction.end(status)
        return select(status == FULL, status, Int.of(OK))

    @routine
    def drop(self, parked: KeyedRows, event: Int) -> None:
        """Its id stays taken, so that a source which sends it again does not bring it back."""
        filed = parked.find([Datum.of_int(event)])
        ensure(filed != 0)
        if self.ids:
            row = parked.at(filed).read()[2:]
            self.ids.revise(self.ids.look_for(row), row, Int.of(Code.DROPPED))
        self._waits.forget(event)
        parked.remove(filed)

    @routine
    def _file_again(self, parked: KeyedRows, filed: Int, event: Int, status: Int) -> None:
        with when(status == FULL):
            give(FULL)
        with either(status == PARKED) as (waits_on, ends):
            with waits_on:
                self._waits.reserve([], self._dataflow.awaited.count.value)
                parked.change(filed).set(1, self._dataflow.reason.text())
                self._waits.forget(event)
                self._waits.file(event, Int.of(self.number))
            with ends:
                row = self._spool.at(0).read()
                sighting = self.ids and self.ids.look_for(row)
                attempt(self._answers.give_retry(event, Int.of(self.number), status))
                self._waits.forget(event)
                if self.ids and sighting:
                    self.ids.revise(sighting, row, status)
                parked.remove(filed)
