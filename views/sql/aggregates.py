"""The aggregates of one SELECT, check or OVER, each made of the plan's few.

Until its groups are planned, an expression reads an aggregate, or a GROUPING, as a column with a negative number.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from postline.views.plan.expressions import ColumnRef, Expression, Function, Literal, columns_read
from postline.views.plan.selects import Aggregate, AggregateFunction, SortKey
from postline.views.plan.types import BIGINT, DIGITS_MAX, DOUBLE, HUGEINT, Kind, Type, decimal
from postline.views.sql import operations
from postline.views.sql.conversions import NULL, convert, settle
from postline.views.sql.literals import integer


def has_aggregate(value: Expression) -> bool:
    return any(index < 0 for index in columns_read(value))


@dataclass(frozen=True)
class Use:
    """A call of an aggregate. `condition` is its FILTER."""

    arguments: Sequence[Expression]
    sql: str
    condition: Expression | None = None
    distinct: bool = False
    order: tuple[SortKey, ...] = ()


class Aggregates:
    """In a check a NULL fails the sum, so there a row that FILTER leaves out counts as zero."""

    def __init__(self, *, in_check: bool = False) -> None:
        self.in_check = in_check
        self.sums_can_be_null = True  # As in the one group that there is without keys, while it has no rows.
        self.references: dict[Aggregate, ColumnRef] = {}
        self.levels: dict[tuple[Expression, ...], ColumnRef] = {}  # By the arguments of GROUPING.
        self.spellings: list[str] = []

    def sum(self, use: Use) -> Expression:
        operations.require_number(value := use.arguments[0])
        value = settle(value)
        wide = decimal(DIGITS_MAX, value.type.scale)
        result = {Kind.INTEGER: HUGEINT, Kind.DOUBLE: DOUBLE}.get(value.type.kind, wide)
        if use.condition:
            otherwise = convert(integer(0), value.type) if self.in_check else NULL
            value = operations.case([(use.condition, value)], otherwise, use.sql)
        aggregate = Aggregate(AggregateFunction.SUM, value, result, use.distinct)
        return self._add(aggregate, value.nullable or self.sums_can_be_null, use.sql)

    def count(self, use: Use) -> Expression:
        value = use.arguments[0] if use.arguments else None
        if isinstance(value, Literal) and not value.nullable and not use.distinct:
            value = None
        if use.condition and self.in_check:
            return self.sum(Use([integer(1)], use.sql, _where(use.condition, *use.arguments)))
        if use.condition:
            value = operations.case([(use.condition, settle(value or operations.TRUE))], NULL, use.sql)
        aggregate = Aggregate(AggregateFunction.COUNT, value and settle(value), BIGINT, use.distinct)
        return self._add(aggregate, False, use.sql)

    def count_if(self, use: Use) -> Expression:
        ones = operations.case([(use.arguments[0], integer(1))], integer(0), use.sql)
        return self.sum(replace(use, arguments=[ones], condition=_where(use.condition, *use.arguments)))

    def average(self, use: Use) -> Expression:
        return operations.arithmetic(Function.DIVIDE, self.sum(use), self.count(use), use.sql)

    def least(self, use: Use, *, descending: bool = False) -> Expression:
        """The first argument, in the row where the last is least, of those in which neither is NULL."""
        order = (SortKey(settle(use.arguments[-1]), descending, nulls_first=descending),)  # MAX mirrors MIN.
        return self.first(replace(use, order=order, condition=_where(use.condition, *use.arguments)))

    def greatest(self, use: Use) -> Expression:
        return self.least(use, descending=True)

    def first(self, use: Use, function: AggregateFunction = AggregateFunction.FIRST) -> Expression:
        value = settle(use.arguments[0])
        return self._add(Aggregate(function, value, value.type, False, use.order, use.condition), True, use.sql)

    def last(self, use: Use) -> Expression:
        return self.first(use, AggregateFunction.LAST)

    def any_value(self, use: Use) -> Expression:
        return self.first(replace(use, condition=_where(use.condition, *use.arguments)))

    def all_true(self, use: Use) -> Expression:
        return self.least(replace(use, arguments=[operations.condition(use.arguments[0])]))

    def any_true(self, use: Use) -> Expression:
        return self.greatest(replace(use, arguments=[operations.condition(use.arguments[0])]))

    def level(self, keys: Sequence[Expression]) -> ColumnRef:
        return self.levels.setdefault(tuple(map(settle, keys)), self._next(BIGINT, False))

    def _add(self, aggregate: Aggregate, nullable: bool, sql: str) -> ColumnRef:
        if aggregate not in self.references:
            self.references[aggregate] = self._next(aggregate.type, nullable)
            self.spellings.append(sql)
        return self.references[aggregate]

    def _next(self, result: Type, nullable: bool) -> ColumnRef:
        return ColumnRef(-1 - len(self.references) - len(self.levels), result, nullable)


def _where(condition: Expression | None, *present: Expression) -> Expression | None:
    """The condition, and that none of the values is NULL."""
    tests = [operations.inverse(operations.is_null(value)) for value in dict.fromkeys(present)]
    return operations.logic(Function.AND, [*filter(None, [condition]), *tests])


@dataclass(frozen=True)
class Form:
    build: Callable[[Aggregates, Use], Expression]
    arguments: int = 1
    takes_distinct: bool = False
    takes_order: bool = False


AGGREGATES = {
    "SUM": Form(Aggregates.sum, takes_distinct=True),
    "COUNT": Form(Aggregates.count, takes_distinct=True),
    "COUNT_IF": Form(Aggregates.count_if),
    "AVG": Form(Aggregates.average, takes_distinct=True),
    "MIN": Form(Aggregates.least, takes_distinct=True),
    "MAX": Form(Aggregates.greatest, takes_distinct=True),
    **dict.fromkeys(("ARG_MIN", "MIN_BY"), Form(Aggregates.least, 2)),
    **dict.fromkeys(("ARG_MAX", "MAX_BY"), Form(Aggregates.greatest, 2)),
    "FIRST": Form(Aggregates.first, takes_order=True),
    "LAST": Form(Aggregates.last, takes_order=True),
    "ANY_VALUE": Form(Aggregates.any_value, takes_order=True),
    "BOOL_AND": Form(Aggregates.all_true),
    "BOOL_OR": Form(Aggregates.any_true),
}
