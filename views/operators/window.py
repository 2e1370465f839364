"""A window that is stored: its table, the ways in which rows change, and what readers see of them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from postline.views.events import Code, Op
from postline.views.functions.comparison import less
from postline.views.functions.evaluator import Evaluator
from postline.views.functions.reason import Reason, listing
from postline.views.operators.aggregate import Totals
from postline.views.plan.program import Element
from postline.views.plan.types import Column
from postline.views.runtime.buffer import Arena
from postline.views.runtime.datum import Datum, Row, same_rows
from postline.views.runtime.layout import Record
from postline.views.runtime.rows import LIVE, VACANT, is_live
from postline.views.runtime.table import Ordering, Table
from postline.views.staging import FALSE, TRUE, Block, Bool, Int, Span, Var, block, select, when


def refuse_null(reason: Reason, element: Element, column: Column, null: Bool) -> None:
    if not column.nullable:
        words = f"{column.name} is missing or NULL, and {element.name} must have it"
        reason.reject(null, Code.BAD_VALUE, words)


class Window:
    """Holds its rows as they are."""

    def __init__(self, arena: Arena, reason: Reason, element: Element) -> None:
        self.element, self._reason = element, reason
        self.table = self._make_table(arena)

    def _make_table(self, arena: Arena) -> Table:
        return Table(arena, self.element.columns, self.element.key)

    def stored_index(self, column: int) -> int:
        """Where the table keeps a column of the key."""
        return self.table.key[self.element.key.index(column)]

    def ordered_by(self, column: int) -> Ordering:
        stored = self.stored_index(column)
        if stored not in self.table.orderings:
            self.table.orderings[stored] = Ordering(self.table, stored, precedes)
        return self.table.orderings[stored]

    def show(self, record: Record, showing: Block) -> Row:
        """The row that readers see of a live record. Leaves the block if there is none."""
        return record.in_place()

    def verify(self, record: Record) -> None:
        """Reject the event if a round has left this record out of range."""

    def take(self, row: Row, retracts: Bool) -> None:
        """Add or remove a row that the view's selects gave."""
        record = self.table.obtain([row[column].canonical() for column in self.element.key])
        record["state"] = select(retracts, Int.of(VACANT), Int.of(LIVE))
        with when(~retracts):
            for column, value in enumerate(row):
                if column not in self.element.key:
                    record.set(column, value)

    def apply(self, row: Row, op: Int, given: Span) -> None:
        """Carry out a record from outside."""
        element = self.element
        for index in element.key:
            refuse_null(self._reason, element, element.columns[index], row[index].null)
        key = [row[index].not_null().canonical() for index in element.key]
        record = self.table.obtain(key)
        exists, named = is_live(record), [*listing((column.name for column in element.key_columns), key)]
        self._reason.reject((op == Op.INSERT) & exists, Code.KEY_EXISTS, f"{element.name} already has ", *named)
        self._reason.reject((op == Op.UPDATE) & ~exists, Code.KEY_MISSING, f"{element.name} has no row with ", *named)
        record["state"] = select(op == Op.DELETE, Int.of(VACANT), Int.of(LIVE))
        with when(op != Op.DELETE):
            for index, column in enumerate(element.columns):
                if index not in element.key:
                    with when((op != Op.UPDATE) | (given.byte(index) != 0)):
                        refuse_null(self._reason, element, column, (value := row[index]).null)
                        record.set(index, value if column.nullable else value.not_null())

    @contextmanager
    def shown(self, record: Record) -> Iterator[Row]:
        """Runs only if readers see the record."""
        with block() as showing:
            showing.leave(~is_live(record))
            yield self.show(record, showing)

    def is_shown(self, record: Record) -> Bool:
        seen = Var(FALSE)
        with self.shown(record):
            seen.value = TRUE
        return seen.value

    def _is_shown_as(self, record: Record, row: Row) -> Bool:
        alike = Var(FALSE)
        with self.shown(record) as shown:
            alike.value = same_rows([value.canonical() for value in shown], [value.canonical() for value in row])
        return alike.value

    def end_of_round(self, pass_on: Callable[[Row, Bool], None] | None) -> None:
        """Compute each changed row, so that a fault shows now. Pass on its retraction and then the row."""
        with self.table.each_change(of_round=True) as (before, after):
            self.verify(after)
            if pass_on:
                with self.shown(before) as row:
                    pass_on(row, TRUE)
            with self.shown(after) as row:
                if pass_on:
                    pass_on(row, FALSE)

    @contextmanager
    def each_written(self) -> Iterator[Row]:
        """The rows that the event has added or changed."""
        with self.table.each_change() as (before, after), self.shown(after) as row:
            with when(~self._is_shown_as(before, row)):
                yield row

    @contextmanager
    def each_deleted(self) -> Iterator[Row]:
        """The keys that the event has removed."""
        with self.table.each_change() as (before, after), when(~self.is_shown(after), likely=False):
            with when(self.is_shown(before)):
                yield self.table.key_of(before)


class GroupedWindow(Window):
    """Holds each group's totals, and computes its row from them whenever it is read."""

    def _make_table(self, arena: Arena) -> Table:
        if self.element.grouping is None:
            raise TypeError(f"{self.element.name} has no grouping")
        self._grouping = self.element.grouping
        self._totals = Totals(self._reason, self.element.name, self._grouping)
        return Table(arena, self._totals.columns, self._totals.key)

    def show(self, record: Record, showing: Block) -> Row:
        evaluate = Evaluator(self._reason, self.element.name, self._totals.read(record))
        if self._grouping.having:
            showing.leave(~evaluate(self._grouping.having).is_true)
        return [evaluate(column) for column in self._grouping.columns]

    def verify(self, record: Record) -> None:
        self._totals.verify(record)

    def take(self, row: Row, retracts: Bool) -> None:
        evaluate = Evaluator(self._reason, self.element.name, row)
        arguments = self._totals.arguments_of(evaluate)
        group = self.table.obtain(self._totals.key_of(evaluate))
        self._totals.fold(group, arguments, retracts)
        empties = retracts & self._totals.is_empty(group) if self.element.key else FALSE
        group["state"] = select(empties, Int.of(VACANT), Int.of(LIVE))

    def begin(self) -> None:
        """With no key, there is a row before any event."""
        self.table.obtain([])["state"] = LIVE


def precedes(left: Datum, right: Datum) -> Bool:
    """The order of a key's values, with NULL first."""
    return ~right.null & (left.null | less(left, right))
