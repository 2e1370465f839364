"""What a group keeps for one aggregate, so that a row can be added to it or taken away."""

from collections.abc import Callable, Hashable, Sequence
from itertools import pairwise

from postline.views.functions.evaluator import Evaluator
from postline.views.functions.exact import Exact, Whole
from postline.views.functions.numbers import is_finite
from postline.views.functions.site import Site
from postline.views.plan.expressions import Expression
from postline.views.plan.selects import Aggregate, AggregateFunction
from postline.views.plan.types import BIGINT, BOOLEAN, DOUBLE, Column, Type
from postline.views.runtime.buffer import Arena
from postline.views.runtime.datum import Datum, Row
from postline.views.runtime.layout import Record
from postline.views.runtime.ordering import Sort, precedes
from postline.views.runtime.rows import LIVE, VACANT
from postline.views.runtime.table import Table
from postline.views.staging import FALSE, TRUE, Bool, Float, Int, Var, select, when

AddColumn = Callable[[Type, bool], int]
"""Gives the group a column of a type, nullable or not. It starts as zeros, so a nullable one starts as a zero too."""


class Change:
    """One row on its way into a group, or out of it."""

    def __init__(self, site: Site, row: Row, group: Record, key: Row, retracts: Bool) -> None:
        self.site, self.group, self.key, self.retracts = site, group, key, retracts
        self.evaluate = Evaluator(site, row)
        self.step = select(retracts, Int.of(-1), Int.of(1))


class Bag(Table):
    """How many times each group has each combination of some values."""

    def __init__(self, arena: Arena, group_key: Sequence[Column], values: Sequence[Expression]) -> None:
        self.values = values
        columns = [*group_key, *(Column(f"value{n}", value.type) for n, value in enumerate(values))]
        super().__init__(arena, [*columns, Column("times", BIGINT, nullable=False)], range(len(columns)))

    def take(self, change: Change, values: Row) -> Bool:
        """Whether this was the first of them, or the last."""
        record = self.obtain([*change.key, *(value.canonical() for value in values)])
        before = record.get(len(self.key)).number
        record.set(len(self.key), Datum.of_int(after := before + change.step))
        record["state"] = select(after == 0, Int.of(VACANT), Int.of(LIVE))
        return (before == 0) | (after == 0)


class Accumulator:
    bag: Bag | None = None

    def fold(self, change: Change) -> None:
        raise NotImplementedError

    def finish(self, site: Site, group: Record, key: Row) -> None:
        """Called once a round has made all its changes to a group."""

    def result(self, group: Record, function: AggregateFunction) -> Datum:
        raise NotImplementedError


class Tally(Accumulator):
    """The count of an argument's values that are not NULL and, if it has a `total` type, their sum."""

    def __init__(
        self, add: AddColumn, argument: Expression, rows: int | None, total: Type | None, bag: Bag | None
    ) -> None:
        """`rows` is the group's count of rows, if that can serve."""
        self._argument, self.bag, self._counts = argument, bag, rows is None
        self._count = add(BIGINT, False) if rows is None else rows
        self._sum = add(total, False) if total else None
        self._carry: int | None = None

    def allow_wrapping(self, add: AddColumn) -> None:
        """Taking a row back can carry a sum past 128 bits on its way to a value that fits."""
        if self._sum is not None and self._argument.type.is_wide:
            self._carry = add(BIGINT, False)

    def fold(self, change: Change) -> None:
        value, group = change.evaluate(self._argument), change.group
        counts = Var(~value.null)
        if self.bag:
            with when(counts.value):
                counts.value = self.bag.take(change, [value])
        with when(counts.value):
            if self._counts:
                group.set(self._count, Datum.of_int(group.get(self._count).number + change.step))
            if self._sum is not None:
                group.set(self._sum, self._added(group.get(self._sum), value, change))

    def _added(self, total: Datum, value: Datum, change: Change) -> Datum:
        if total.type == DOUBLE:
            added = total.double + select(change.retracts, -value.double, value.double)
            is_empty = change.group.get(self._count).number == 0  # Starting afresh drops stray rounding.
            word, fits = select(is_empty, Float.of(0), added).to_bits(), is_finite(added)
        else:
            amount = select(change.retracts, -value.number.signed(128), value.number.signed(128))
            word, fits = total.number + amount, ~total.number.add_overflows(amount) if value.type.is_wide else TRUE
            if self._carry is not None:
                carried = select(amount < 0, Int.of(-1), Int.of(1)) * (~fits).as_int()
                change.group.set(self._carry, Datum.of_int(change.group.get(self._carry).number + carried))
                fits = TRUE
        change.site.repeating(FALSE).fail(~fits, f"a SUM does not fit {total.type}")
        return Datum(total.type, (word,))

    def _fits(self, group: Record, total: Datum) -> Bool:
        if not self._argument.type.is_wide:  # Narrower values would need more rows than can be counted.
            return TRUE
        fits = Exact(Whole(total.number, 2**127), total.type.scale).narrowed(total.type)[1]
        return fits if self._carry is None else fits & (group.get(self._carry).number == 0)

    def finish(self, site: Site, group: Record, key: Row) -> None:
        """A sum may pass 38 digits between two rows of a round, but not end there."""
        if self._sum is not None:
            total = group.get(self._sum)
            site.fail(~self._fits(group, total), f"a SUM does not fit {total.type}")

    def result(self, group: Record, function: AggregateFunction) -> Datum:
        counted = group.get(self._count).number
        if self._sum is None or function is AggregateFunction.COUNT:
            return Datum.of_int(counted)
        total = group.get(self._sum)
        return total.null_if((counted == 0) | ~self._fits(group, total))


def _sorts(aggregate: Aggregate, start: int = 0) -> list[Sort]:
    return [Sort(start + n, key.descending, key.nulls_first) for n, key in enumerate(aggregate.order)]


def _passes(aggregate: Aggregate, change: Change) -> Bool:
    return change.evaluate(aggregate.filter).is_true if aggregate.filter else TRUE


class _Chosen(Accumulator):
    """Holds the argument of one row."""

    def __init__(self, add: AddColumn, aggregate: Aggregate, argument: Expression) -> None:
        self._aggregate, self._argument = aggregate, argument
        self._is_set, self._value = add(BOOLEAN, False), add(argument.type, True)

    def _choose(self, group: Record, value: Datum) -> None:
        group.set(self._value, value)
        group.set(self._is_set, Datum.of_bool(TRUE))

    def result(self, group: Record, function: AggregateFunction) -> Datum:
        return group.get(self._value).null_if(~group.get(self._is_set).is_true)


class Best(_Chosen):
    """FIRST or LAST of rows that are never taken back: only the best so far is kept."""

    def __init__(self, add: AddColumn, aggregate: Aggregate, argument: Expression) -> None:
        super().__init__(add, aggregate, argument)
        self._order = [self._value if key.value == argument else add(key.value.type, True) for key in aggregate.order]

    def fold(self, change: Change) -> None:
        group, sorts = change.group, _sorts(self._aggregate)
        with when(_passes(self._aggregate, change)):
            new, old = [change.evaluate(key.value) for key in self._aggregate.order], [*map(group.get, self._order)]
            is_last = self._aggregate.function is AggregateFunction.LAST
            wins = ~precedes(new, old, sorts) if is_last else precedes(new, old, sorts)
            with when(wins | ~group.get(self._is_set).is_true):
                self._choose(group, change.evaluate(self._argument))
                for column, value in zip(self._order, new, strict=True):
                    group.set(column, value)


class Ranked(_Chosen):
    """FIRST of rows that can be taken back: all are kept, in order. MIN and MAX read one bag from its two ends."""

    def __init__(
        self,
        add: AddColumn,
        aggregate: Aggregate,
        argument: Expression,
        arena: Arena,
        key: Sequence[Column],
        bags: dict[Hashable, Bag],
    ) -> None:
        """`bags` are those of the group's other such aggregates. The one that makes a bag fills it."""
        super().__init__(add, aggregate, argument)
        values, sorts = [sort.value for sort in aggregate.order], _sorts(aggregate, len(key))
        self._backwards = argument in values and sorts[0].descending  # Otherwise ties would go the other way.
        if self._backwards:
            sorts = [Sort(column, not descending, not nulls_first) for column, descending, nulls_first in sorts]
        values += [argument] if argument not in values else []
        if (contents := (*values, aggregate.filter)) not in bags:
            bags[contents] = self.bag = Bag(arena, key, values)
        self._rows, self._column = bags[contents], len(key) + values.index(argument)
        self._ordering = self._rows.ordered(range(len(key)), sorts)

    def fold(self, change: Change) -> None:
        if self.bag:
            with when(_passes(self._aggregate, change)):
                self.bag.take(change, [*map(change.evaluate, self.bag.values)])

    def finish(self, site: Site, group: Record, key: Row) -> None:
        group.set(self._is_set, Datum.of_bool(FALSE))
        with self._ordering.each_live(key, backwards=self._backwards) as (row, stop):
            self._choose(group, self._rows.at(row).get(self._column))
            stop(TRUE)
        with when(~group.get(self._is_set).is_true):  # So that what is stored follows from the rows alone.
            group.set(self._value, Datum.null_of(self._argument.type))


class Lag(Accumulator):
    def __init__(self, add: AddColumn, aggregate: Aggregate, argument: Expression, rows: int) -> None:
        self._argument, self._rows = argument, rows
        self._history = [add(argument.type, True) for _ in range(aggregate.distance + 1)]  # The oldest first.

    def fold(self, change: Change) -> None:
        for older, newer in pairwise(self._history):
            change.group.set(older, change.group.get(newer))
        change.group.set(self._history[-1], change.evaluate(self._argument))

    def result(self, group: Record, function: AggregateFunction) -> Datum:
        return group.get(self._history[0]).null_if(group.get(self._rows).number < len(self._history))
