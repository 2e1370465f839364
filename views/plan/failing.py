"""Expressions that some values make fail, other than by outgrowing their type.

One process rejects the event that leads to such a value. Where no event can be refused, that would be another result.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from postline.views.plan.expressions import Call, ColumnRef, Expression, Function, Literal
from postline.views.plan.program import Element, Program
from postline.views.plan.selects import AggregateFunction, Filter, Grouping, values_of
from postline.views.plan.types import TEXT

Guards = frozenset[tuple[Expression | None, Expression]]
"""Pairs of a dividend, or None for any, and a divisor that is not zero unless one of them is NULL."""

_PARTIAL = {Function.SQRT, Function.LN, Function.LOG10, Function.MAKE_DATE, Function.DIGITS, Function.PYTHON}
_NO_GUARDS: Guards = frozenset()


def failing_calls(program: Program, view: Element, *, from_groups: bool = False) -> Iterator[Call]:
    """With `from_groups`, only those that read a group's totals."""
    for select in () if from_groups else view.selects:
        guards = _averages(program, program[select.source])
        for step in select.steps:
            if isinstance(step, Filter):
                yield from _failing([step.condition], guards)
                guards |= _known(step.condition, True)
        yield from _failing(select.columns, guards)
    if join := view.join:
        yield from _failing([*(value for pair in join.equal for value in pair), *filter(None, [join.condition])])
    if top := view.top:
        yield from _failing([*top.partition, *(key.value for key in top.order)])
    if grouping := view.grouping:
        if not from_groups:
            yield from _failing([*grouping.keys, *(v for each in grouping.aggregates for v in values_of(each))])
        guards = _counted(grouping)
        if grouping.having:
            yield from _failing([grouping.having], guards)
            guards |= _known(grouping.having, True)
        yield from _failing(grouping.columns, guards)


def _failing(values: Iterable[Expression], guards: Guards = _NO_GUARDS) -> Iterator[Call]:
    for call in (value for value in values if isinstance(value, Call) and value.function is not Function.TRY):
        if _can_fail(call, guards):
            yield call
        known = guards
        for number, argument in enumerate(call.arguments):
            if call.function is Function.CASE and number % 2:
                yield from _failing([argument], known | _known(call.arguments[number - 1], True))
                known |= _known(call.arguments[number - 1], False)
            else:
                yield from _failing([argument], known)
                known |= _known(argument, True) if call.function is Function.AND else _NO_GUARDS


def _can_fail(call: Call, guards: Guards) -> bool:
    first, last = call.arguments[0], call.arguments[-1]
    match call.function:
        case Function.DIVIDE | Function.MODULO:
            return not (_is_never_zero(last, guards) or (_plain(first), _plain(last)) in guards)
        case Function.CAST:
            return first.type == TEXT and call.type != TEXT and not isinstance(first, Literal)
        case Function.POWER:
            return not (isinstance(last, Literal) and last.value and float(last.value) % 1 == 0 < float(last.value))
        case Function.LPAD | Function.RPAD:
            return not (isinstance(last, Literal) and last.value)
        case Function.LIKE:
            return not isinstance(call.arguments[1], Literal) and last != Literal(-1, last.type)
    return call.function in _PARTIAL


def _is_never_zero(value: Expression, guards: Guards) -> bool:
    if isinstance(value, Literal):
        return value.value != 0
    if (None, _plain(value)) in guards:
        return True
    if not isinstance(value, Call):
        return False
    if value.function is Function.CASE:  # As NULLIF is.
        *choices, otherwise = value.arguments
        for condition, result in zip(choices[::2], choices[1::2], strict=True):
            if not _is_never_zero(result, guards | _known(condition, True)):
                return False
            guards |= _known(condition, False)
        return _is_never_zero(otherwise, guards)
    keeps = value.function in (Function.ABS, Function.NEGATE) or (
        value.function is Function.MULTIPLY and value.type.is_exact
    )
    return keeps and all(_is_never_zero(argument, guards) for argument in value.arguments)


def _plain(value: Expression) -> Expression:
    """Without what has no bearing on whether it is zero."""
    if isinstance(value, Call) and value.function is Function.CAST:
        (inner,) = value.arguments
        if inner.type.precision and (not value.type.is_exact or value.type.scale >= inner.type.scale):
            return _plain(inner)
    return ColumnRef(value.index, value.type, True) if isinstance(value, ColumnRef) else value


def _known(condition: Expression, holds: bool) -> Guards:
    """What is not zero if the condition is true, or if it is not."""
    if not isinstance(condition, Call):
        return _NO_GUARDS
    if condition.function is (Function.AND if holds else Function.OR):
        return _NO_GUARDS.union(*(_known(term, holds) for term in condition.arguments))
    value, bound = condition.arguments[0], _plain(condition.arguments[-1])
    if not isinstance(bound, Literal) or not isinstance(bound.value, int | float):
        return _NO_GUARDS
    at_zero = {
        Function.EQUAL: bound.value == 0,
        Function.NOT_EQUAL: bound.value != 0,
        Function.LESS: bound.value > 0,
        Function.LESS_OR_EQUAL: bound.value >= 0,
        Function.GREATER: bound.value < 0,
        Function.GREATER_OR_EQUAL: bound.value <= 0,
    }
    return frozenset([(None, _plain(value))]) if at_zero.get(condition.function, holds) != holds else _NO_GUARDS


def _counted(grouping: Grouping) -> Guards:
    """A sum is NULL where the count of its values is zero, and a group that has keys has rows."""
    totals = [(ColumnRef(n, each.type, True), each) for n, each in enumerate(grouping.aggregates, len(grouping.keys))]
    sums = [pair for pair in totals if pair[1].function is AggregateFunction.SUM]
    counts = [pair for pair in totals if pair[1].function is AggregateFunction.COUNT]
    pairs = {(a, b) for (a, total), (b, count) in product(sums, counts) if count.argument in (None, total.argument)}
    return frozenset([*pairs, *((None, b) for b, count in counts if grouping.keys and count.argument is None)])


def _averages(program: Program, window: Element) -> Guards:
    """The guards among a window's columns. Subtotals unite their groups before they divide."""
    if window.grouping:
        return _passed_on(_counted(window.grouping), window.grouping.columns)
    if not window.selects or not window.is_window or window.is_ancestry:
        return _NO_GUARDS
    known = {source: _averages(program, program[source]) for source in set(window.sources)}
    return frozenset.intersection(*(_passed_on(known[each.source], each.columns) for each in window.selects))


def _passed_on(guards: Guards, columns: Sequence[Expression]) -> Guards:
    places: dict[Expression | None, Expression | None] = {None: None}
    places |= {_plain(value): ColumnRef(n, value.type, True) for n, value in enumerate(columns)}
    return frozenset((places[a], moved) for a, b in guards if a in places and (moved := places.get(b)))
