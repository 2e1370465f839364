"""The aggregates of one SELECT or check.

Until its groups are planned, an expression reads the nth aggregate as column -1 - n of the row.
"""

from postline.views.plan.expressions import ColumnRef, Expression, Function, Literal, columns_read
from postline.views.plan.selects import Aggregate, AggregateFunction
from postline.views.plan.types import BIGINT, DIGITS_MAX, DOUBLE, HUGEINT, Kind, decimal
from postline.views.sql import operations
from postline.views.sql.conversions import NULL, convert, settle
from postline.views.sql.literals import integer


def has_aggregate(value: Expression) -> bool:
    return any(index < 0 for index in columns_read(value))


class Aggregates:
    """In a check a NULL fails the sum, so there a row that FILTER leaves out counts as zero."""

    def __init__(self, *, in_check: bool) -> None:
        self._in_check = in_check
        self.has_keys = False  # Without keys there is a group even when there are no rows, and its sums are NULL.
        self.references: dict[Aggregate, ColumnRef] = {}
        self.spellings: list[str] = []

    def sum(self, value: Expression, condition: Expression | None, sql: str) -> Expression:
        operations.require_number(value)
        value = settle(value)
        result = {Kind.INTEGER: HUGEINT, Kind.DOUBLE: DOUBLE}.get(
            value.type.kind, decimal(DIGITS_MAX, value.type.scale)
        )
        if condition:
            value = operations.case(
                [(condition, value)], convert(integer(0), value.type) if self._in_check else NULL, sql
            )
        return self._add(Aggregate(AggregateFunction.SUM, value, result), value.nullable or not self.has_keys, sql)

    def count(self, value: Expression | None, condition: Expression | None, sql: str) -> Expression:
        if isinstance(value, Literal) and not value.nullable:
            value = None
        if condition and self._in_check:
            present = [operations.inverse(operations.is_null(value))] if value else []
            return self.sum(integer(1), operations.logic(Function.AND, [condition, *present]), sql)
        if condition:
            value = operations.case([(condition, value or operations.TRUE)], NULL, sql)
        return self._add(Aggregate(AggregateFunction.COUNT, value and settle(value), BIGINT), False, sql)

    def _add(self, aggregate: Aggregate, nullable: bool, sql: str) -> ColumnRef:
        if aggregate not in self.references:
            self.references[aggregate] = ColumnRef(-1 - len(self.spellings), aggregate.type, nullable)
            self.spellings.append(sql)
        return self.references[aggregate]
