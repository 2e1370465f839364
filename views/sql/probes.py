"""Aggregates, for each row of a query, over the rows of a subquery that go with it.

Where only equalities tie the two, the subquery is grouped by them once for all, and each row finds its group.
Otherwise a stream's row visits the window's rows, and a window is joined to them and grouped again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from postline.views.plan.derived import references
from postline.views.plan.expressions import Call, Expression, Function, Literal, columns_read
from postline.views.plan.selects import Aggregate, AggregateFunction, Filter, Lookup, SortKey, values_of
from postline.views.plan.types import BIGINT, BOOLEAN, DOUBLE, TEXT, Kind, Type
from postline.views.sql import operations
from postline.views.sql.conversions import TIMES, is_faulty
from postline.views.sql.lookups import finds_one_row, plan_lookup
from postline.views.sql.parts import grouped
from postline.views.sql.rewrites import rewritten_aggregates, shifted
from postline.views.sql.rows import Rows, conjuncts
from postline.views.sql.source import Abandoned, Refusal, Span
from postline.views.sql.window_joins import Pair, join_window, split_equalities

_NEVER_FAIL = (
    *(Function.EQUAL, Function.NOT_EQUAL, Function.LESS, Function.LESS_OR_EQUAL, Function.GREATER),
    *(Function.GREATER_OR_EQUAL, Function.AND, Function.OR, Function.NOT, Function.IS_NULL),
    *(Function.COALESCE, Function.CASE, Function.PADDED_EQUAL, Function.PADDED_ORDER),
)


@dataclass(frozen=True, eq=False)
class Probe:
    """`terms` and `aggregates` are as bound, over both rows. `reads` has what they read of the outer one."""

    inner: Rows
    terms: Sequence[Expression]
    aggregates: Sequence[Aggregate]
    reads: Sequence[Expression]
    span: Span
    needs_one_row: bool = False

    def attach(self, rows: Rows) -> Sequence[int]:
        offset, both, window = len(rows.columns), rows.beside(self.inner), self.inner.source
        terms, aggregates = list(map(both.read, self.terms)), both.read_aggregates(self.aggregates)
        values = [value for aggregate in aggregates for value in values_of(aggregate)]
        if is_faulty(*terms, *values):
            raise Abandoned
        filters = [step.condition for step in self.inner.steps if isinstance(step, Filter)]
        conditions = [*(shifted(term, offset) for each in filters for term in conjuncts(each)), *terms]
        lookup = plan_lookup(window, conditions, offset) if window.is_window else None
        is_direct = lookup is not None and finds_one_row(lookup, window)
        if self.needs_one_row and not is_direct:
            raise Refusal(
                self.span,
                "This subquery could give several rows. Select an aggregate, set its window's whole key equal to "
                "something, or end it with ORDER BY ... LIMIT 1.",
            )
        equal, rest = split_equalities(terms, offset)
        can_group = not rest and all(index >= offset for value in values for index in columns_read(value))
        if not rows.source.is_window:
            can_group &= not self._could_reject([*filters, *(right for _, right in equal), *values], aggregates)
        if any(aggregate.distinct for aggregate in aggregates) and not rows.source.is_window:
            lookup = None
        if can_group and (rows.source.is_window or not (lookup and is_direct)):
            return self._through_groups(
                rows, equal, rewritten_aggregates(aggregates, partial(shifted, distance=-offset))
            )
        if lookup is None:
            raise Refusal(
                self.span,
                "A subquery that reads a stream, or has DISTINCT in an aggregate, must be tied to this query only by "
                "equalities, and compute nothing that could fail. Read a view that has a retention or a GROUP BY.",
            )
        if rows.source.is_window:
            return self._through_pairs(rows, conditions, aggregates)
        rows.steps.append(replace(lookup, aggregates=tuple(map(_with_tie_broken, aggregates))))
        return rows.widen(rows.numbering.results[self])

    def _could_reject(self, values: Sequence[Expression], aggregates: Sequence[Aggregate]) -> bool:
        """Whether keeping groups could refuse a change to the subquery's rows, for the sake of no reader."""
        summed = [each.argument for each in aggregates if each.argument and each.function is AggregateFunction.SUM]
        has_steps = not all(isinstance(step, Filter) for step in self.inner.steps)
        return has_steps or any(map(could_fail, values)) or any(v.type.is_wide or v.type == DOUBLE for v in summed)

    def _through_groups(self, rows: Rows, equal: Sequence[Pair], aggregates: Sequence[Aggregate]) -> Sequence[int]:
        groups = rows.parts.add(grouped(self.inner.select(), [right for _, right in equal], aggregates))
        sought = [left for left, _ in equal]
        if rows.source.is_window:
            pairs = list(zip(sought, references(groups), strict=False))
            return join_window(rows, groups, pairs, (), keeps_left=True, matches_once=True)[len(equal) :]
        rows.steps.append(Lookup(groups.name, tuple(enumerate(sought)), None, None, outer=True))
        return rows.widen(groups.columns, outer=True)[len(equal) :]

    def _through_pairs(
        self, rows: Rows, conditions: Sequence[Expression], aggregates: Sequence[Aggregate]
    ) -> Sequence[int]:
        offset, key = len(rows.columns), [rows.columns[index] for index in rows.source.key]
        pairs = Rows(rows.parts, rows.numbering, rows.source)
        pairs.steps = list(rows.steps)
        join_window(pairs, self.inner.source, *split_equalities(conditions, offset), keeps_left=False)
        groups = rows.parts.add(grouped(pairs.select(), key, aggregates))
        same = list(zip(key, references(groups), strict=False))
        equal = [(_filled(left), _filled(right)) for left, right in same]  # A part of a key can be NULL.
        rest = [operations.is_not_distinct(left, shifted(right, offset), "") for left, right in same if left.nullable]
        return join_window(rows, groups, equal, rest, keeps_left=True, matches_once=True)[len(key) :]


def _with_tie_broken(aggregate: Aggregate) -> Aggregate:
    """As in a group of a window's rows, where a tie goes to the least argument."""
    if not aggregate.argument or not aggregate.order or any(k.value == aggregate.argument for k in aggregate.order):
        return aggregate
    return replace(aggregate, order=(*aggregate.order, SortKey(aggregate.argument)))


def _filled(value: Expression) -> Expression:
    fillers: dict[Type, bool | float | str] = {TEXT: "", BOOLEAN: False, DOUBLE: 0.0}
    return operations.coalesce((value, Literal(fillers.get(value.type, 0), value.type)), "")


def could_fail(value: Expression) -> bool:
    if not isinstance(value, Call):
        return False
    is_safe = value.function in _NEVER_FAIL
    if value.function is Function.CAST:
        given, result = value.arguments[0].type, value.type
        is_widened = given.scale <= result.scale and given.precision - given.scale <= result.precision - result.scale
        is_number = {given.kind, result.kind} <= {Kind.INTEGER, Kind.DECIMAL} and result != BIGINT
        is_safe = (given in TIMES and result in TIMES) or (is_number and is_widened)
    return not is_safe or any(map(could_fail, value.arguments))
