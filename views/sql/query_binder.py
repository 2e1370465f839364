"""Binds what only a query's expressions can hold: OVER, allocate, GROUPING and subqueries."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from sqlglot import exp

from postline.views.plan.expressions import Expression, Function, Literal
from postline.views.plan.program import Element
from postline.views.plan.selects import Aggregate, AggregateFunction, SortKey, values_of
from postline.views.plan.types import BIGINT, Column
from postline.views.sql import operations
from postline.views.sql.aggregate_calls import is_aggregate, sort_keys
from postline.views.sql.aggregates import Aggregates, has_aggregate
from postline.views.sql.binder import Binder
from postline.views.sql.conversions import FAULTY, NULL, describe, settle
from postline.views.sql.limits import GROUPING_KEYS_MAX, LAG_MAX, SUBQUERIES_MAX
from postline.views.sql.literals import integer
from postline.views.sql.parser import span_of
from postline.views.sql.parts import Parts
from postline.views.sql.rewrites import substituted
from postline.views.sql.rows import COUNT_ROWS, Deferred, Rows
from postline.views.sql.scope import Scope
from postline.views.sql.source import Refusal, Span
from postline.views.sql.unsupported import only

_DEFERRED = "subqueries, OVERs and allocates, counting each PRIOR and each lookup with a date or symbols"
_FRAMES = (("ROWS", "UNBOUNDED", "PRECEDING", ""), ("ROWS", "UNBOUNDED", "PRECEDING", "CURRENT ROW"))


class Queries(Protocol):
    """Plans the queries that another holds."""

    parts: Parts

    def table(self, query: exp.Expr, limits: Mapping[str, int]) -> Element:
        """A query's rows as a part. Of those columns that `limits` names, no greater value is needed."""

    def subquery(self, node: exp.Expr, subject: Expression | None, outer: QueryBinder) -> Expression:
        """The value of an EXISTS, of `subject` IN a query, or of a query in parentheses."""


@dataclass(frozen=True)
class RunningTotal:
    partition: tuple[Expression, ...]
    aggregate: Aggregate

    @property
    def reads(self) -> Sequence[Expression]:
        return [*self.partition, *values_of(self.aggregate)]

    def attach(self, rows: Rows) -> Sequence[int]:
        if rows.source.is_window:
            raise Refusal(
                rows.numbering.spans[self],
                "OVER runs in the order of a stream, and these are the rows of a window. Use GROUP BY or a correlated "
                "subquery, or rank them with QUALIFY row_number() OVER (ORDER BY ...) <= n.",
            )
        rows.run(tuple(map(rows.read, self.partition)), rows.read_aggregates([self.aggregate]))
        return rows.widen(rows.numbering.results[self])


@dataclass(frozen=True)
class Previous:
    """A value of the record before, and the count of records. It is attached before any filter, to see them all."""

    value: Expression

    @property
    def reads(self) -> Sequence[Expression]:
        return [self.value]

    def attach(self, rows: Rows) -> Sequence[int]:
        if rows.source.is_window:
            raise Refusal(rows.numbering.spans[self], "A group has no PRIOR. Put it in GROUP BY, or in an aggregate.")
        lag = Aggregate(AggregateFunction.LAG, rows.read(self.value), self.value.type, distance=1)
        rows.run((), (lag, COUNT_ROWS))
        return rows.widen(rows.numbering.results[self])


@dataclass(frozen=True)
class Rank:
    """A row_number() with an ORDER BY. The SELECT that bounds it plans it, and so it is never attached."""

    partition: tuple[Expression, ...]
    order: tuple[SortKey, ...]

    @property
    def reads(self) -> Sequence[Expression]:
        return [*self.partition, *(key.value for key in self.order)]

    def attach(self, rows: Rows) -> Sequence[int]:
        raise Refusal(
            rows.numbering.spans[self],
            "A SELECT can have one row_number() with ORDER BY, and it needs a bound: QUALIFY row_number() OVER (...) "
            "<= n. To number a stream's records as they arrive, leave ORDER BY out.",
        )


@dataclass(frozen=True)
class Portion:
    """A call of allocate. It is planned with the joins, and so it is attached only where there are none."""

    amount: Expression
    weight: Expression
    span: Span = field(compare=False)

    @property
    def reads(self) -> Sequence[Expression]:
        return self.amount, self.weight

    def attach(self, rows: Rows) -> Sequence[int]:
        raise Refusal(
            self.span,
            "allocate splits an amount over the rows that one record of a stream joined to. SELECT FROM a stream and "
            "JOIN the weights; under GROUP BY, put allocate inside SUM.",
        )


class QueryBinder(Binder):
    def __init__(self, queries: Queries, outer: QueryBinder | None = None) -> None:
        super().__init__(queries.parts.catalog, Scope(outer.scope if outer else None), Aggregates())
        self.queries, self.numbering = queries, self.scope.numbering
        self.depth = outer.depth if outer else 0

    def of_one_row(self, value: Expression, span: Span, place: str) -> Expression:
        """The value, unless it needs the rows that this place helps to choose."""
        if any(isinstance(each, RunningTotal | Rank | Portion) for each in self.numbering.deferred_in(value)):
            cure = "Compute it in a subquery or a LOCAL VIEW, or filter with QUALIFY."
            self.catalog.faults.add(span, f"OVER and allocate cannot be used in {place}. {cure}")
            return FAULTY
        return self.without_aggregate(value, span, place)

    def defer(self, deferred: Deferred, results: Sequence[Column | Expression], span: Span) -> Sequence[Expression]:
        if len(self.numbering.results) == SUBQUERIES_MAX and deferred not in self.numbering.results:
            raise Refusal(span, f"A SELECT has at most {SUBQUERIES_MAX} {_DEFERRED}. Split it.")
        return self.numbering.defer(deferred, results, span)

    def _build(self, node: exp.Expr, sql: str) -> Expression:
        kind, name = type(node), node.name.upper() if type(node) is exp.Anonymous else ""
        if kind is exp.Window:
            return self._over(node, sql)
        if kind in (exp.Exists, exp.Subquery):
            return self.queries.subquery(node, None, self)
        if kind is exp.In and node.args.get("query"):
            only(node, "this", "query")
            return self.queries.subquery(node, self._bind_arguments(node.this)[0], self)
        if name == "ALLOCATE":
            return self._allocate(node)
        if name in ("GROUPING", "GROUPING_ID"):
            only(node, "this", "expressions")
            if not 1 <= len(node.expressions) <= GROUPING_KEYS_MAX:
                raise Refusal(span_of(node), f"GROUPING takes 1 to {GROUPING_KEYS_MAX} keys of the GROUP BY.")
            self.saw_aggregate = True
            return self.mention(self.aggregates.level(self._bind_arguments(*node.expressions)), span_of(node))
        if name in ("ROW_NUMBER", "LAG"):
            raise Refusal(span_of(node), f"{name} needs OVER (), or OVER (PARTITION BY ...).")
        return super()._build(node, sql)

    def _bind_arguments(self, *nodes: exp.Expr) -> list[Expression]:
        values = super()._bind_arguments(*nodes)
        for node, value in zip(nodes, values, strict=True):
            if any(isinstance(each, RunningTotal | Rank) for each in self.numbering.deferred_in(value)):
                raise Refusal(span_of(node), "OVER cannot be used here. Compute it in a subquery or a LOCAL VIEW.")
        return values

    def _allocate(self, node: exp.Expr) -> Expression:
        only(node, "this", "expressions")
        span = span_of(node)
        if len(node.expressions) != 2:
            raise Refusal(span, "This call has the wrong number of arguments. Write allocate(amount, weight).")
        amount, weight = (self.of_one_row(each, span, "allocate") for each in self._bind_arguments(*node.expressions))
        if FAULTY in (amount, weight):
            return FAULTY
        if not amount.type.is_exact or settle(amount) is not amount:
            cure = "ROUND it, or CAST it AS DECIMAL(p, s)."
            raise Refusal(span, f"allocate splits an amount at its own places, not {describe(amount.type)}. {cure}")
        if not weight.type.is_exact:
            raise Refusal(span, f"A weight is an exact number, not {weight.type}. CAST it AS DECIMAL(p, s).")
        return self.defer(Portion(amount, settle(weight), span), [amount], span)[0]

    def _over(self, node: exp.Expr, sql: str) -> Expression:
        span, call, order, frame = span_of(node), node.this, node.args.get("order"), node.args.get("spec")
        if node.args.get("alias"):
            raise Refusal(span, "A named WINDOW is not supported. Write it out after OVER, in parentheses.")
        only(node, "this", "partition_by", "order", "spec", "over")
        name = call.name.upper() if type(call) is exp.Anonymous else ""
        if name not in ("ROW_NUMBER", "LAG") and not is_aggregate(call):
            raise Refusal(
                span_of(call), f"{span_of(call)} is not supported. OVER follows an aggregate, ROW_NUMBER or LAG."
            )
        partition = tuple(map(settle, self._bind_arguments(*node.args.get("partition_by") or ())))
        if order and name != "ROW_NUMBER":
            raise Refusal(
                span_of(order), "OVER runs in the order in which a stream's records post. Leave ORDER BY out."
            )
        if frame and not is_aggregate(call):
            raise Refusal(span, f"{name} takes no ROWS or RANGE. Leave it out.")
        if is_aggregate(call) and not (frame and _frame_words(frame) in _FRAMES):
            raise Refusal(
                span,
                "A running aggregate takes all the rows so far: end its OVER with ROWS UNBOUNDED PRECEDING. "
                "For a sliding total, group a view that has a retention.",
            )
        if name == "ROW_NUMBER":
            only(call, "this")
            ranked = Rank(partition, sort_keys(order, self._bind_arguments)) if order else None
            counted = ranked or RunningTotal(partition, COUNT_ROWS)
            return self.defer(counted, [Column("", BIGINT, nullable=False)], span)[0]
        if name == "LAG":
            return self._lag(call, partition, sql)
        totals = Aggregates()
        value = self._aggregate(call, totals, sql)
        running: dict[Expression, Expression] = {
            result: self.defer(RunningTotal(partition, aggregate), [result], span)[0]
            for aggregate, result in totals.references.items()
        }
        return substituted(value, running)

    def _lag(self, call: exp.Expr, partition: tuple[Expression, ...], sql: str) -> Expression:
        only(call, "this", "expressions")
        span, values = span_of(call), self._bind_arguments(*call.expressions)
        value, distance, default = (*values, *(NULL, integer(1), NULL)[len(values) :])[:3]
        rows = distance.value if isinstance(distance, Literal) and distance.type == BIGINT else None
        if not 1 <= len(values) <= 3 or not isinstance(rows, int) or not 0 <= rows <= LAG_MAX or has_aggregate(value):
            raise Refusal(span, f"Write LAG(column, rows, default), where rows is a whole number from 0 to {LAG_MAX}.")
        value = settle(value)
        lag = Aggregate(AggregateFunction.LAG, value, value.type, distance=rows)
        [earlier] = self.defer(RunningTotal(partition, lag), [Column("", value.type)], span)
        if default is NULL:
            return earlier
        [count] = self.defer(RunningTotal(partition, COUNT_ROWS), [Column("", BIGINT, nullable=False)], span)
        return operations.case([(operations.compare(Function.GREATER, count, distance, sql), earlier)], default, sql)


def _frame_words(frame: exp.Expr) -> tuple[str, ...]:
    only(frame, "kind", "start", "start_side", "end", "end_side")
    return tuple(str(frame.args.get(part) or "").upper() for part in ("kind", "start", "start_side", "end"))
