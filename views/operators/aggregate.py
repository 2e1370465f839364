"""Running totals of a group, kept in one record so that a row can be added or taken away."""

from postline.views.events import Code
from postline.views.functions.evaluator import Evaluator, is_finite
from postline.views.functions.exact import Exact, Whole
from postline.views.functions.reason import Reason
from postline.views.plan.expressions import Expression
from postline.views.plan.program import Aggregate, AggregateFunction, Grouping
from postline.views.plan.types import BIGINT, DOUBLE, Column
from postline.views.runtime.datum import Datum, Row
from postline.views.runtime.layout import Record
from postline.views.staging import FALSE, TRUE, Bool, Float, Int, select


class Totals:
    """The stored columns are the keys, a count of rows, and then each distinct sum and count of non-NULLs."""

    def __init__(self, reason: Reason, owner: str, grouping: Grouping) -> None:
        self._reason, self._owner, self._grouping = reason, owner, grouping
        self.columns = [Column(f"key{n}", key.type, key.nullable) for n, key in enumerate(grouping.keys)]
        self.key = range(len(self.columns))
        self._rows = self._add_column(Column("rows", BIGINT, nullable=False))
        self._counts: dict[Expression, int] = {}
        self._sums: dict[Expression, int] = {}
        for n, aggregate in enumerate(grouping.aggregates):
            argument = aggregate.argument
            if argument and argument.nullable and argument not in self._counts:
                self._counts[argument] = self._add_column(Column(f"count{n}", BIGINT, nullable=False))
            if argument and aggregate.function is AggregateFunction.SUM and argument not in self._sums:
                self._sums[argument] = self._add_column(Column(f"sum{n}", aggregate.type, nullable=False))

    def _add_column(self, column: Column) -> int:
        self.columns.append(column)
        return len(self.columns) - 1

    def key_of(self, evaluate: Evaluator) -> Row:
        return [evaluate(key).canonical() for key in self._grouping.keys]

    def arguments_of(self, evaluate: Evaluator) -> dict[Expression, Datum]:
        return {argument: evaluate(argument) for argument in self._counts | self._sums}

    def fold(self, group: Record, arguments: dict[Expression, Datum], retracts: Bool = FALSE) -> None:
        step = select(retracts, Int.of(-1), Int.of(1))
        group.set(self._rows, Datum.of_int(group.get(self._rows).number + step))
        for argument, column in self._counts.items():
            change = select(arguments[argument].null, Int.of(0), step)
            group.set(column, Datum.of_int(group.get(column).number + change))
        for argument, column in self._sums.items():
            total, value = group.get(column), arguments[argument].canonical()
            if total.type == DOUBLE:
                added = total.double + select(retracts, -value.double, value.double)
                fits = is_finite(added)
                word = select(self._count(group, argument) == 0, Float.of(0), added).to_bits()  # Drops stray rounding.
            else:
                change = value.number.signed(128)
                change = select(retracts, -change, change)
                word, fits = total.number + change, ~total.number.add_overflows(change) if value.type.is_wide else TRUE
            self._reason.reject(~fits, Code.ARITHMETIC, self._too_large(total))
            group.set(column, Datum(total.type, (word,)))

    def verify(self, group: Record) -> None:
        """A sum may pass 38 digits between two rows of a round, but not end there."""
        for argument, column in self._sums.items():
            if argument.type.is_wide:  # Narrower values would need more rows than can be counted.
                total = group.get(column)
                fits = Exact(Whole(total.number, 2**127), total.type.scale).narrowed(total.type)[1]
                self._reason.reject(~fits, Code.ARITHMETIC, self._too_large(total))

    def _too_large(self, total: Datum) -> str:
        return f"in {self._owner}, a SUM does not fit {total.type}"

    def _count(self, group: Record, argument: Expression | None) -> Int:
        return group.get(self._counts.get(argument, self._rows) if argument else self._rows).number

    def is_empty(self, group: Record) -> Bool:
        return self._count(group, None) == 0

    def read(self, group: Record) -> Row:
        """The keys, then the aggregates."""
        return [*map(group.get, self.key), *(self._result(group, each) for each in self._grouping.aggregates)]

    def _result(self, group: Record, aggregate: Aggregate) -> Datum:
        argument, counted = aggregate.argument, self._count(group, aggregate.argument)
        if argument is None or aggregate.function is AggregateFunction.COUNT:
            return Datum.of_int(counted)
        total = group.get(self._sums[argument])
        return total.null_if(counted == 0) if argument.nullable or not self.key else total
