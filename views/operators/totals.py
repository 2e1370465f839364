"""The running totals of a group, in one record: its keys, a count of its rows, and each aggregate's own columns."""

from collections.abc import Hashable, Iterator, Sequence

from postline.views.functions.evaluator import Evaluator
from postline.views.functions.site import Site
from postline.views.operators.accumulators import Accumulator, Bag, Best, Change, Lag, Ranked, Tally
from postline.views.plan.expressions import Expression
from postline.views.plan.selects import Aggregate, AggregateFunction
from postline.views.plan.types import BIGINT, Column, Type
from postline.views.runtime.datum import Datum, Row
from postline.views.runtime.layout import Layout, Record
from postline.views.runtime.table import Reach, Table
from postline.views.staging import FALSE, Bool, Span

_TALLIES = (AggregateFunction.SUM, AggregateFunction.COUNT)


class Totals:
    def __init__(
        self, site: Site, keys: Sequence[Expression], aggregates: Sequence[Aggregate], *, retractable: bool = False
    ) -> None:
        self._site, self._keys, self._aggregates, self._retractable = site, keys, aggregates, retractable
        self.columns = [Column(f"key{n}", key.type, key.nullable) for n, key in enumerate(keys)]
        self.key = range(len(keys))
        self._rows = self._add_column(BIGINT, False)
        self._ranked_bags: dict[Hashable, Bag] = {}
        self._accumulators: dict[Hashable, Accumulator] = {}
        self._stored: dict[Hashable, range] = {}
        self._counts_last = sorted(aggregates, key=lambda each: each.function is AggregateFunction.COUNT)
        for aggregate in self._counts_last:
            if aggregate.argument and _identity(aggregate) not in self._accumulators:  # A SUM counts too.
                first = len(self.columns)
                self._accumulators[_identity(aggregate)] = self._accumulator(aggregate, aggregate.argument)
                self._stored[_identity(aggregate)] = range(first, len(self.columns))
        self.bags = [each.bag for each in self._accumulators.values() if each.bag]

    @property
    def need_finishing(self) -> bool:
        return self._retractable or any(each.argument and each.argument.type.is_wide for each in self._aggregates)

    def shares(self) -> Iterator[tuple[list[Aggregate], range]]:
        """The aggregates that share some of the columns, and those columns."""
        for identity, stored in self._stored.items():
            if stored:
                yield [each for each in self._counts_last if _identity(each) == identity], stored

    def _add_column(self, kind: Type, nullable: bool) -> int:
        self.columns.append(Column(f"total{len(self.columns)}", kind, nullable))
        return len(self.columns) - 1

    def _accumulator(self, aggregate: Aggregate, argument: Expression) -> Accumulator:
        add, arena, key = self._add_column, self._site.arena, self.columns[: len(self.key)]
        if aggregate.function in _TALLIES:
            rows = None if argument.nullable or aggregate.distinct else self._rows
            total = aggregate.type if aggregate.function is AggregateFunction.SUM else None
            tally = Tally(add, argument, rows, total, Bag(arena, key, [argument]) if aggregate.distinct else None)
            if self._retractable:
                tally.allow_wrapping(add)
            return tally
        if aggregate.function is AggregateFunction.LAG:
            return Lag(add, aggregate, argument, self._rows)
        if self._retractable:
            return Ranked(add, aggregate, argument, arena, key, self._ranked_bags)
        return Best(add, aggregate, argument)

    def reaches(self, table: Table) -> list[Reach]:
        """Those of `fold`, where `table` holds the groups."""
        bags = ((bag, dict(enumerate([*self._keys, *bag.values]))) for bag in self.bags)
        return [(table, dict(enumerate(self._keys))), *bags]

    def scratch(self) -> Record:
        """An empty group that lasts as long as the compiled function."""
        layout = Layout(self.columns)
        group = Record(layout, Span.scratch(layout.width))
        group.span.fill()
        return group

    def key_of(self, row: Row, retracts: Bool = FALSE) -> Row:
        return [Evaluator(self._site.repeating(retracts), row)(key).canonical() for key in self._keys]

    def fold(self, group: Record, key: Row, row: Row, retracts: Bool = FALSE) -> None:
        change = Change(self._site.repeating(retracts), row, group, key, retracts)
        group.set(self._rows, Datum.of_int(group.get(self._rows).number + change.step))
        for accumulator in self._accumulators.values():
            accumulator.fold(change)

    def finish(self, group: Record) -> None:
        for accumulator in self._accumulators.values():
            accumulator.finish(self._site, group, group.in_place()[: len(self.key)])

    def is_empty(self, group: Record) -> Bool:
        return group.get(self._rows).number == 0

    def read(self, group: Record) -> Row:
        """The keys, then the aggregates."""
        return [*map(group.get, self.key), *(self._result(group, aggregate) for aggregate in self._aggregates)]

    def _result(self, group: Record, aggregate: Aggregate) -> Datum:
        if aggregate.argument is None:
            return group.get(self._rows)
        result = self._accumulators[_identity(aggregate)].result(group, aggregate.function)
        is_sure = (
            aggregate.function in _TALLIES and self.key and not (aggregate.argument.nullable or self._site.lenient)
        )
        return result.not_null() if is_sure else result


def _identity(aggregate: Aggregate) -> Hashable:
    return (aggregate.argument, aggregate.distinct) if aggregate.function in _TALLIES else aggregate
