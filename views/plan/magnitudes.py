"""How large the exact numbers in a view of windows can get, given how large those in its sources are."""

import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from postline.views.plan.expressions import Call, ColumnRef, Expression, Function, Literal
from postline.views.plan.program import Element
from postline.views.plan.selects import Aggregate, AggregateFunction, Filter, values_of
from postline.views.plan.types import BIGINT, DOUBLE, QUOTIENT_BITS, TEXT, Kind, Type

_ROUNDINGS = {Function.ROUND, Function.ROUND_EVEN, Function.FLOOR, Function.CEIL, Function.TRUNC}
_CHOICES = {Function.COALESCE, Function.CASE, Function.GREATEST, Function.LEAST}
_NEVER_TOO_LARGE = {
    *(Function.EQUAL, Function.NOT_EQUAL, Function.LESS, Function.LESS_OR_EQUAL),
    *(Function.GREATER, Function.GREATER_OR_EQUAL, Function.AND, Function.OR, Function.NOT, Function.IS_NULL),
    *(Function.SIGN, Function.DATE_PART, Function.BOUNDARIES, Function.LENGTH, Function.SUBSTRING),
    *(Function.LEFT, Function.RIGHT, Function.STARTS_WITH, Function.ENDS_WITH),
}


class MayOverflow(Exception):
    """Or it is not known that it cannot."""


class Magnitude(NamedTuple):
    """Bounds on a fraction: on its size, and on the denominator that it is carried with."""

    size: Fraction
    denominator: Fraction = Fraction(1)

    @staticmethod
    def of(kind: Type, unscaled: int | None = None) -> "Magnitude":
        """By default, that of any value of the type."""
        largest = 2**63 if kind == BIGINT else 10**kind.precision - 1
        unit = Fraction(10**kind.scale)
        return Magnitude((largest if unscaled is None else min(unscaled, largest)) / unit, unit)


Magnitudes = Sequence[Magnitude]  # Of a row's columns. They mean nothing where a column is no exact number.


def magnitudes_of(view: Element, sources: Mapping[str, Magnitudes], rows: int) -> Magnitudes:
    """Raises MayOverflow. `rows` is the most that one of its totals can hold."""
    if join := view.join:
        left, right = sources[join.left], sources[join.right]
        _each((value for value, _ in join.equal), left)
        _each((value for _, value in join.equal), right)
        _each(filter(None, [join.condition]), [*left, *right])
        return [*left, *right, *(Magnitude.of(column.type) for column in view.columns[-2:])]
    branches = []
    for select in view.selects:
        _each((step.condition for step in select.steps if isinstance(step, Filter)), sources[select.source])
        branches.append(_each(select.columns, sources[select.source]))
    row = [*map(_greatest, zip(*branches, strict=True))]
    if top := view.top:
        _each([*top.partition, *(key.value for key in top.order)], row)
        return [*row, Magnitude.of(BIGINT, top.limit)]
    if grouping := view.grouping:
        group = [*_each(grouping.keys, row), *(_of_total(each, row, rows) for each in grouping.aggregates)]
        _each(filter(None, [grouping.having]), group)
        return _each(grouping.columns, group)
    return row


def _each(values: Iterable[Expression], row: Magnitudes) -> list[Magnitude]:
    return [_of_value(value, row) for value in values]


def _greatest(magnitudes: Sequence[Magnitude]) -> Magnitude:
    return Magnitude(*map(max, zip(*magnitudes, strict=True)))


def _of_total(aggregate: Aggregate, row: Magnitudes, rows: int) -> Magnitude:
    values = _each(values_of(aggregate), row)
    if aggregate.function is AggregateFunction.COUNT:
        return Magnitude.of(BIGINT, rows)
    if aggregate.function is AggregateFunction.SUM:
        return _fitted(Magnitude(values[0].size * rows), aggregate.type)
    return values[0]


def _of_value(value: Expression, row: Magnitudes) -> Magnitude:
    if isinstance(value, ColumnRef):
        return row[value.index]
    if isinstance(value, Literal):
        return Magnitude.of(value.type, abs(value.value) if isinstance(value.value, int) else 0)
    arguments = _each(value.arguments, row)
    exact = [each for each, given in zip(arguments, value.arguments, strict=True) if given.type.is_exact]
    if value.function in _CHOICES:
        return _greatest(exact) if value.type.is_exact else Magnitude.of(value.type)
    if value.function in _NEVER_TOO_LARGE or _only_converts(value):
        return Magnitude.of(value.type)
    if len(exact) < len(arguments):
        raise MayOverflow
    return _fitted(_computed(value, arguments[0], arguments[-1]), value.type)


def _only_converts(call: Call) -> bool:
    return call.function is Function.CAST and call.arguments[0].type != TEXT and not call.type.is_exact


def _computed(call: Call, first: Magnitude, last: Magnitude) -> Magnitude:
    common = first.denominator * last.denominator
    match call.function, call.arguments[-1]:
        case Function.ADD | Function.SUBTRACT, _:
            return Magnitude(first.size + last.size, common)
        case Function.MULTIPLY, _:
            return Magnitude(first.size * last.size, common)
        case Function.DIVIDE, _:  # The least divisor is one over its denominator.
            return Magnitude(first.size * last.denominator, max(common * last.size, Fraction(1)))
        case Function.MODULO, _:
            return Magnitude(first.size, common)
        case Function.CAST | Function.NEGATE | Function.ABS, _:
            return first
        case function, Literal(int(places)) if function in _ROUNDINGS:
            return _rounded_up(first, places)
    raise MayOverflow


def _rounded_up(magnitude: Magnitude, places: int) -> Magnitude:
    unit = Fraction(10) ** places
    return Magnitude(math.ceil(magnitude.size * unit) / unit, max(unit, magnitude.denominator))


def _fitted(magnitude: Magnitude, kind: Type) -> Magnitude:
    if kind.kind is Kind.QUOTIENT:
        if max(magnitude.size, Fraction(1)) * magnitude.denominator >= 2 ** (QUOTIENT_BITS - 1):
            raise MayOverflow
        return magnitude
    size, largest = _rounded_up(magnitude, kind.scale).size, Magnitude.of(kind, 2**63 - 1 if kind == BIGINT else None)
    if kind == DOUBLE or size > largest.size:
        raise MayOverflow
    return Magnitude(size, largest.denominator)
