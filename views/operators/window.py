"""A window that is stored: its table, the ways in which rows change, and what readers see of them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from postline.views.events import Code, Op
from postline.views.functions.reason import Reason, listing
from postline.views.functions.site import Site
from postline.views.operators.ageing import AGE_COLUMNS, Ageing
from postline.views.operators.clocks import Clock, time_of
from postline.views.operators.uses import Uses, use_columns
from postline.views.plan.derived import references
from postline.views.plan.program import Element
from postline.views.plan.selects import Lookup
from postline.views.plan.types import Column
from postline.views.runtime.datum import DatumVar, Row, same_rows
from postline.views.runtime.layout import Record
from postline.views.runtime.rows import LIVE, VACANT, is_live
from postline.views.runtime.schedule import END_OF_TIME
from postline.views.runtime.table import Reach, Table
from postline.views.staging import FALSE, TRUE, Block, Bool, Int, Span, Var, block, select, when


def refuse_null(reason: Reason, element: Element, column: Column, null: Bool) -> None:
    if not column.nullable:
        reason.reject(null, Code.BAD_VALUE, f"{column.name} is missing or NULL, and {element.name} must have it")


def state_unless(is_gone: Bool) -> Int:
    return select(is_gone, Int.of(VACANT), Int.of(LIVE))


def put_or_vacate(table: Table, row: Row, retracts: Bool) -> Record:
    """A record that is vacated keeps the values that it had."""
    record = table.obtain([row[column].canonical() for column in table.key])
    record["state"] = state_unless(retracts)
    with when(~retracts):
        for column, value in enumerate(row):
            if column not in table.key:
                record.set(column, value)
    return record


@dataclass(frozen=True, eq=False)
class Difference:
    """What readers saw of a row, and what they see now."""

    was_shown: Bool
    before: Row
    is_shown: Bool
    after: Row

    def pass_on(self, take: Callable[[Row, Bool], None]) -> None:
        """Its retraction, and then the row."""
        with when(self.was_shown):
            take(self.before, TRUE)
        with when(self.is_shown):
            take(self.after, FALSE)


class Window:
    """Holds its rows as they are. A subclass that keeps something else says so in `_stored`."""

    def __init__(
        self, site: Site, element: Element, clock: Clock | None, *, append_only: bool, as_of_lookups: int = 0
    ) -> None:
        self.element, self._site, self._append_only = element, site, append_only
        columns, key = self._stored()
        self.table = Table(site.arena, [*columns, *use_columns(as_of_lookups), *(AGE_COLUMNS if clock else ())], key)
        self.tables = [self.table]
        self.uses: dict[Lookup, Uses] = {}
        self.ageing = Ageing(element, self.table, clock) if clock else None
        self.unchecked = site.arena.cell()  # The images that an expiry left, before its generated event.

    def _stored(self) -> tuple[Sequence[Column], Sequence[int]]:
        return self.element.columns, self.element.key

    def stored_index(self, column: int) -> int:
        """Where the table keeps a column of the key."""
        return self.table.key[self.element.key.index(column)]

    def reaches(self) -> list[Reach]:
        """Those of a row that it takes."""
        row = references(self.element)
        return [(self.table, {column: row[column] for column in self.element.key})]

    def show(self, record: Record, showing: Block, again: Bool = TRUE) -> Row:
        """The row that readers see of a live record. Leaves the block if there is none."""
        return record.in_place()[: len(self.element.columns)]

    def take(self, row: Row, retracts: Bool, time: Int) -> None:
        """Add or remove a row that the view's sources gave."""
        record = put_or_vacate(self.table, row, retracts)
        with when(~retracts):
            self.stamp(record, time)

    def apply(self, row: Row, op: Int, given: Span, time: Int) -> None:
        """Carry out a record from outside, or from a posting rule."""
        element, reason = self.element, self._site.reason
        for index in element.key:
            refuse_null(reason, element, element.columns[index], row[index].null)
        # Only a partial's key can be NULL.
        key = [(row[n] if element.columns[n].nullable else row[n].not_null()).canonical() for n in element.key]
        record = self.table.obtain(key)
        exists, named = is_live(record), [*listing((column.name for column in element.key_columns), key)]
        reason.reject((op == Op.INSERT) & exists, Code.KEY_EXISTS, f"{element.name} already has ", *named)
        reason.reject((op == Op.UPDATE) & ~exists, Code.KEY_MISSING, f"{element.name} has no row with ", *named)
        record["state"] = state_unless(op == Op.DELETE)
        with when(op != Op.DELETE):
            for index, column in enumerate(element.columns):
                if index not in element.key:
                    with when((op != Op.UPDATE) | (given.byte(index) != 0)):
                        refuse_null(reason, element, column, (value := row[index]).null)
                        record.set(index, value if column.nullable else value.not_null())
            self.stamp(record, time)

    def stamp(self, record: Record, time: Int) -> None:
        if self.ageing:
            self.ageing.stamp(record, time)

    def expire(self, record: Record) -> None:
        """Remove a row that has been touched."""
        record["state"] = VACANT

    @contextmanager
    def shown(self, record: Record, again: Bool = TRUE) -> Iterator[Row]:
        """Runs only if readers see the record."""
        with block() as showing:
            showing.leave(~is_live(record))
            yield self.show(record, showing, again)

    def is_shown(self, record: Record) -> Bool:
        seen = Var(FALSE)
        with self.shown(record):
            seen.value = TRUE
        return seen.value

    def _appearance(self, record: Record) -> tuple[Bool, Row]:
        seen, row = Var(FALSE), [DatumVar(column.type, nullable=column.nullable) for column in self.element.columns]
        with self.shown(record) as shown:
            seen.value = TRUE
            for variable, value in zip(row, shown, strict=True):
                variable.value = value.canonical()
        return seen.value, [variable.value for variable in row]

    @contextmanager
    def difference(self, before: Record, after: Record) -> Iterator[Difference]:
        """Runs only if readers can tell the two apart."""
        seen = Difference(*self._appearance(before), *self._appearance(after))
        with when(seen.was_shown ^ seen.is_shown | seen.is_shown & ~same_rows(seen.before, seen.after)):
            yield seen

    @contextmanager
    def each_difference(self, since: Int) -> Iterator[Difference]:
        with self.table.each_change(since) as change, self.difference(*change) as seen:
            yield seen

    def _finish_round(self) -> None:
        """Bring the changed records up to date, once the round has made all its changes."""

    def latest(self, record: Record, showing: Block) -> Row:
        """The row from which the record's own times are read."""
        return self.show(record, showing)

    def end_of_round(self) -> None:
        self._finish_round()
        if self.ageing:
            with self.table.each_of_round() as (_, record), when(is_live(record)):
                self._set_due(self.ageing, record)

    def pass_on_differences(self, pass_on: Callable[[Row, Bool], None]) -> None:
        with self.each_difference(self.table.images.start.value) as seen:
            seen.pass_on(pass_on)

    def _set_due(self, ageing: Ageing, record: Record) -> None:
        element, deadline = self.element, Var(Int.of(END_OF_TIME))
        column = element.retention and element.retention.deadline
        with block() as showing:
            row = self.latest(record, showing)
            if element.event_time is not None:
                ageing.set_time(record, row[element.event_time])
            if isinstance(column, int):
                deadline.value = time_of(row[column], END_OF_TIME)
        ageing.set_due(record, deadline.value)

    @contextmanager
    def each_written(self) -> Iterator[Row]:
        """The rows that the event has added or changed."""
        with self.each_difference(self.unchecked.value) as seen, when(seen.is_shown):
            yield seen.after

    @contextmanager
    def each_deleted(self) -> Iterator[Row]:
        """The keys that the event has removed."""
        with self.table.each_change() as (before, after), when(~self.is_shown(after), likely=False):
            with when(self.is_shown(before)):
                yield self.table.key_of(before)
