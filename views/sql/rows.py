"""The rows of a SELECT while it is being lowered: a source, the steps so far, and where each named value stands.

The binder numbers columns as it meets them, which says nothing of where they will be. `Rows.read` turns a value that
was bound so into one that reads the actual row. A column, once there, never moves.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from typing import Protocol

from postline.views.plan.derived import references
from postline.views.plan.expressions import Call, ColumnRef, Expression, Function, Literal, columns_read
from postline.views.plan.program import Element
from postline.views.plan.selects import Aggregate, AggregateFunction, Filter, Running, Select, SortKey, Step
from postline.views.plan.types import BIGINT, QUOTIENT, Column
from postline.views.sql import operations
from postline.views.sql.conversions import FAULTY, convert, is_faulty, settle
from postline.views.sql.parts import Parts
from postline.views.sql.rewrites import rewritten_aggregates, with_arguments
from postline.views.sql.source import Name, Span

COUNT_ROWS = Aggregate(AggregateFunction.COUNT, None, BIGINT)
_NO_RUN_DATE = (
    "The run date is the day on which a record posts, and a row of a window or a group has none. "
    "Compute this in a view of the stream, or give logic() a run_date := of its own."
)


class Deferred(Protocol):
    """A value that needs a step or a join of its own, which is added when the value is first read."""

    @property
    def reads(self) -> Sequence[Expression]: ...

    def attach(self, rows: Rows) -> Sequence[int]:
        """Extend the rows, and say where its results stand."""


class Numbering:
    """The numbers that the binder has given to columns, in one SELECT and its correlated subqueries."""

    def __init__(self) -> None:
        self.count = 0
        self.deferred: dict[int, Deferred] = {}
        self.results: dict[Deferred, list[ColumnRef]] = {}
        self.spans: dict[Deferred, Span] = {}
        self.mentions: dict[int, tuple[ColumnRef, Name]] = {}  # By identity, and so it keeps each reference alive.
        self.run_date: Span | None = None  # Where Logic Text last read it.

    def allot(self, count: int) -> int:
        self.count += count
        return self.count - count

    def defer(self, deferred: Deferred, results: Iterable[Column | Expression], span: Span) -> list[ColumnRef]:
        """References to its results, which have the types of those given."""
        if deferred not in self.results:
            self.results[deferred] = [ColumnRef(self.allot(1), like.type, like.nullable) for like in results]
            self.deferred |= {result.index: deferred for result in self.results[deferred]}
            self.spans[deferred] = span
        return self.results[deferred]

    def deferred_in(self, *values: Expression) -> list[Deferred]:
        return [self.deferred[index] for value in values for index in columns_read(value) if index in self.deferred]

    def roots(self, *values: Expression) -> set[int]:
        """The columns that the values read, directly or through what is deferred."""
        direct = {index for value in values for index in columns_read(value) if index not in self.deferred}
        return direct.union(*(self.roots(*deferred.reads) for deferred in set(self.deferred_in(*values))))


class Rows:
    def __init__(self, parts: Parts, numbering: Numbering, source: Element) -> None:
        self.parts, self.numbering, self.source = parts, numbering, source
        self.steps: list[Step] = []
        self.columns = list(references(source))
        self.key = source.key  # Of a window's rows: columns that tell them apart.
        self.places: dict[int, int] = {}  # By the binder's number.
        self.computed: dict[Expression, Expression] = {}  # In groups: their keys and aggregates, as bound.
        self.groups: Element | None = None  # The part that this SELECT made for its groups.
        self.is_summary = False  # Whether each row stands for several, or outranks them.
        self._is_beside_window = False

    def select(self, columns: Iterable[Expression] = ()) -> Select:
        return Select(self.source.name, tuple(self.steps), tuple(columns))

    def knows(self, value: Expression) -> bool:
        return self.numbering.roots(value) <= self.places.keys()

    def read(self, value: Expression) -> Expression:
        if isinstance(value, Literal):
            return value
        if self.computed and (known := self.computed.get(settle(value))):
            return convert(known, QUOTIENT) if value.type == QUOTIENT else known
        if isinstance(value, Call):
            if value.function is Function.RUN_DATE and (self.source.is_window or self._is_beside_window):
                self.parts.catalog.faults.add(self.numbering.run_date or self.parts.span, _NO_RUN_DATE)
                return FAULTY
            arguments = list(map(self.read, value.arguments))
            return FAULTY if is_faulty(*arguments) else with_arguments(value, arguments)
        if value.index not in self.places:
            self._find(value)
        return self.columns[self.places[value.index]] if value.index in self.places else FAULTY

    def _find(self, column: ColumnRef) -> None:
        faults = self.parts.catalog.faults
        if deferred := self.numbering.deferred.get(column.index):
            with faults.recovering():
                results = (result.index for result in self.numbering.results[deferred])
                self.places |= zip(results, deferred.attach(self), strict=True)
        elif not is_faulty(column, *self.computed):
            _, name = self.numbering.mentions.get(id(column), (column, Name("A column", self.parts.span)))
            if self.is_summary:
                faults.add(name.span, f"{name} is neither in GROUP BY nor inside an aggregate. Put it in one.")
            else:
                faults.add(name.span, f"{name} is from an outer query. Use it in the WHERE of the subquery next to it.")

    def read_aggregates(self, aggregates: Iterable[Aggregate]) -> tuple[Aggregate, ...]:
        read = rewritten_aggregates(aggregates, self.read)
        return tuple(map(self._by_value, read)) if self.source.is_window else read

    def _by_value(self, aggregate: Aggregate) -> Aggregate:
        """A window's rows have no order of arrival: they go by their key, and the last is the first from the end."""
        if aggregate.function not in (AggregateFunction.FIRST, AggregateFunction.LAST):
            return aggregate
        order = aggregate.order or tuple(SortKey(self.columns[index]) for index in self.key)
        if aggregate.function is AggregateFunction.LAST:
            order = tuple(SortKey(key.value, not key.descending, not key.nulls_first) for key in order)
        return replace(aggregate, function=AggregateFunction.FIRST, order=order)

    def widen(self, columns: Iterable[Column | Expression], *, outer: bool = False) -> range:
        start = len(self.columns)
        self.columns += [ColumnRef(n, each.type, each.nullable or outer) for n, each in enumerate(columns, start)]
        return range(start, len(self.columns))

    def place(self, first_number: int, indexes: Iterable[int]) -> None:
        self.places |= enumerate(indexes, first_number)

    def beside(self, other: Rows) -> Rows:
        """For reading values over a row of these and then one of the others."""
        both = copy(self)
        both.source, both.columns = other.source, list(self.columns)
        both._is_beside_window = self.source.is_window
        added = both.widen(other.columns)
        both.key = tuple(added[index] for index in other.key)
        both.places = self.places | {number: added[index] for number, index in other.places.items()}
        return both

    def filter(self, terms: Iterable[Expression]) -> None:
        """Keep the rows that pass terms as bound. Plain terms go first, to spare the rows that fail them a subquery."""
        given = list(terms)
        for needs_step in (False, True):
            self.keep([self.read(term) for term in given if bool(self.numbering.deferred_in(term)) is needs_step])

    def keep(self, conditions: Iterable[Expression]) -> None:
        if condition := all_of(conditions):
            self.steps.append(Filter(condition))

    def run(self, partition: tuple[Expression, ...], aggregates: tuple[Aggregate, ...]) -> None:
        """Add running aggregates, to the last step if that has the same partition."""
        if self.steps and isinstance(last := self.steps[-1], Running) and last.partition == partition:
            aggregates = (*last.aggregates, *aggregates)
            self.steps.pop()
        self.steps.append(Running(partition, aggregates))

    def number(self) -> ColumnRef:
        """Give a stream's rows their place in it, by which a window can tell them apart."""
        self.steps.append(Running((), (COUNT_ROWS,), numbers=True))
        return self.columns[self.widen([Column("", BIGINT, nullable=False)])[0]]


def all_of(conditions: Iterable[Expression]) -> Expression | None:
    terms = [term for term in conditions if not is_faulty(term) and term != operations.TRUE]
    return operations.logic(Function.AND, terms) if terms else None


def conjuncts(condition: Expression) -> list[Expression]:
    if isinstance(condition, Call) and condition.function is Function.AND:
        return [term for argument in condition.arguments for term in conjuncts(argument)]
    return [condition]
