"""Which rows of a window ASOF lookups have used, and so whether a change to one comes too late for some event.

A row keeps the first event that it served and the latest moment. An event that is undone still counts, which can
only make a change seem late that was not.
"""

from collections.abc import Sequence

from postline.views.functions.comparison import micros
from postline.views.plan.expressions import Function
from postline.views.plan.selects import AsOf
from postline.views.plan.types import BIGINT, DATE, TIMESTAMP, Column
from postline.views.runtime.buffer import Arena
from postline.views.runtime.datum import Datum, same_rows
from postline.views.runtime.layout import Record
from postline.views.runtime.ordering import Ordering
from postline.views.runtime.rows import is_live
from postline.views.runtime.schedule import END_OF_TIME
from postline.views.runtime.table import Table
from postline.views.staging import Cell, Int, Var, either, routine, select, when

USE_PREFIX = "_use "  # Of the stored columns. They are a guide to restating, and no part of any result.


def use_columns(lookups: int) -> list[Column]:
    """For each lookup: the first event plus one, or 0; the latest moment's rank; and whether it came late."""
    return [Column(f"{USE_PREFIX}{n}", BIGINT, nullable=False) for n in range(3 * lookups)]


class Lateness:
    """What all the windows of an engine share."""

    def __init__(self, arena: Arena) -> None:
        self.event = arena.cell()  # The one under way.
        self.first_affected = arena.cell(END_OF_TIME)  # By a late row of a window that restates.
        self.late_rows: dict[str, Cell] = {}  # By the window's title.


class Uses:
    """Of one window by one lookup. Its columns start at `column`, and the window's own end at `width`."""

    def __init__(
        self, lateness: Lateness, table: Table, ordering: Ordering, as_of: AsOf, width: int, column: int
    ) -> None:
        self._lateness, self._table, self._ordering = lateness, table, ordering
        self._as_of, self._width, self._first, self._latest = as_of, width, column, column + 1
        self._came_late = column + 2
        self._backwards = as_of.comparison in (Function.GREATER, Function.GREATER_OR_EQUAL)
        types = {as_of.value.type, table.layout.columns[as_of.column].type}
        self._is_ranked = types <= {DATE, TIMESTAMP} or types == {BIGINT}
        self.cells: Sequence[Cell] = table.arena.cell(), table.arena.cell()  # The same two, for events that found none.

    def _rank(self, moment: Datum) -> Int:
        if not self._is_ranked:
            return Int.of(0)
        return micros(moment) if self._backwards else ~micros(moment)

    def note(self, row: Int, moment: Datum) -> None:
        record, rank = self._table.at(row), self._rank(moment)
        first = record.get(self._first).number
        with when((first == 0) | (rank > record.get(self._latest).number)):
            self._table.frozen.preserve(row, record.span)
            self._set(record, select(first == 0, self._lateness.event.value + 1, first), rank)

    def note_miss(self, moment: Datum) -> None:
        first, latest = self.cells
        latest.value = select(first.value == 0, rank := self._rank(moment), latest.value.max(rank))
        first.value = select(first.value == 0, self._lateness.event.value + 1, first.value)

    def _set(self, record: Record, first: Int, latest: Int) -> None:
        record.set(self._first, Datum.of_int(first))
        record.set(self._latest, Datum.of_int(latest))

    @routine
    def first_served(self, image: Int, restates: bool) -> Int:
        """For a change that an event is about to keep: the first event that it would have served, or END_OF_TIME."""
        before = self._table.images.at(image)
        after, first = self._table.at(row := before["twin"]), Var(before.get(self._first).number)
        with either(is_live(before)) as (changed, added):
            with changed, when(is_live(after)):
                is_same = same_rows(before.in_place()[: self._width], after.in_place()[: self._width])
                was_refused = before.get(self._came_late).number != 0  # Or restating would have cleared it.
                first.value = select(is_same & ~was_refused, Int.of(0), first.value)
            with added, when(is_live(after)):
                group = self._ordering.group([after.get(column) for column in self._ordering.group_key])
                earlier = self._ordering.neighbour(group["root"], row, self._backwards)
                its_first, its_latest = (
                    select(earlier == 0, cell.value, self._table.at(earlier).get(column).number)
                    for cell, column in zip(self.cells, (self._first, self._latest), strict=True)
                )
                with when(its_latest >= self._rank(after.get(self._as_of.column))):
                    first.value = its_first
                    self._set(after, its_first, its_latest)
        if restates:
            with when(first.value != 0):
                after.set(self._came_late, Datum.of_int(1))
        return select(first.value == 0, Int.of(END_OF_TIME), first.value - 1)
