"""Operators, comparisons and truth, as Python computes them. `sql` is the spelling for the reason of a reject.

Sums and products of Decimals are exact. A quotient is only ever rounded, which gives the same whether it was carried
as a fraction or to hundreds of digits.
"""

import ast
from collections.abc import Sequence
from decimal import Context, Decimal, Inexact
from functools import reduce

from postline.views.plan.expressions import Expression, Function, Literal
from postline.views.plan.types import BIGINT, BOOLEAN, DIGITS_MAX, DOUBLE, MICROS_PER_DAY, TEXT, decimal
from postline.views.rules.flow import Flow, common_class, inverse, is_none
from postline.views.rules.values import EXACT, Class, Fields, Scalar, Value, constant, describe, scalar
from postline.views.sql import operations
from postline.views.sql.conversions import convert, digits
from postline.views.sql.literals import Mistyped, integer, number

_EXPONENT_MAX = DIGITS_MAX
_ZERO = integer(0)
_SUMS = {ast.Add: Function.ADD, ast.Sub: Function.SUBTRACT}
_PLAIN = _SUMS | {ast.Mult: Function.MULTIPLY}
_ORDERS = {
    ast.Lt: Function.LESS,
    ast.LtE: Function.LESS_OR_EQUAL,
    ast.Gt: Function.GREATER,
    ast.GtE: Function.GREATER_OR_EQUAL,
}
_ORDERED = (*EXACT, Class.FLOAT, Class.BOOL, Class.STR, Class.DATE, Class.DATETIME, Class.TIMEDELTA)


def binary(flow: Flow, operator: ast.operator, first: Value, second: Value, sql: str) -> Scalar:
    left, right = flow.present(first, sql), flow.present(second, sql)
    classes, kind = {left.cls, right.cls}, type(operator)
    result = None
    if classes <= {*EXACT}:
        result = _exact(flow, kind, left, right, sql)
    elif classes <= {Class.FLOAT, Class.INT} and (function := (_PLAIN | {ast.Div: Function.DIVIDE}).get(kind)):
        result = Scalar(operations.arithmetic(function, left.expression, right.expression, sql), Class.FLOAT)
    elif classes == {Class.STR} and kind is ast.Add:
        result = concatenated([left.expression, right.expression], sql)
    elif not classes.isdisjoint((Class.DATE, Class.DATETIME, Class.TIMEDELTA)):
        result = _of_times(kind, left, right, sql)
    if result is None:
        cure = ' Write a number as Decimal("0.5").' if classes == {Class.FLOAT, Class.DECIMAL} else ""
        raise Mistyped(f"This operator is not compiled for {describe(left)} and {describe(right)}.{cure}")
    return result


def _exact(flow: Flow, kind: type[ast.operator], left: Scalar, right: Scalar, sql: str) -> Scalar | None:
    classes = {left.cls, right.cls}
    cls = Class.DECIMAL if Class.DECIMAL in classes else Class.NUMBER if Class.NUMBER in classes else Class.INT
    if kind in _PLAIN:
        return Scalar(_plain(_PLAIN[kind], left.expression, right.expression, sql), cls)
    if kind is ast.Pow:
        if right.cls is not Class.INT or not isinstance(times := right.known, int) or not 0 < times <= _EXPONENT_MAX:
            raise Mistyped(f"Write an exponent as a whole number from 1 to {_EXPONENT_MAX}.")
        if cls is Class.INT and isinstance(left.known, int):
            return constant(left.known**times)
        factors = [flow.computed(left).expression] * times
        return Scalar(reduce(lambda a, b: _plain(Function.MULTIPLY, a, b, sql), factors), cls)
    if kind not in (ast.Div, ast.FloorDiv, ast.Mod):
        return None
    if cls is Class.NUMBER or (cls is Class.INT and kind is ast.Div):
        raise Mistyped("An int divides otherwise than a Decimal, and / makes a float of it. Write Decimal(x).")
    if kind is ast.Div:
        if reciprocal := _reciprocal(right, DIGITS_MAX - left.expression.type.scale):
            return Scalar(_plain(Function.MULTIPLY, left.expression, reciprocal, sql), cls)
        return Scalar(operations.arithmetic(Function.DIVIDE, left.expression, right.expression, sql), Class.QUOTIENT)
    if kind is ast.FloorDiv:
        if cls is Class.INT:
            return Scalar(floored(left.expression, right.expression, sql), cls)
        quotient = operations.arithmetic(Function.DIVIDE, left.expression, right.expression, sql)
        return Scalar(operations.rounded(Function.TRUNC, [quotient], sql), cls)
    divisor = flow.computed(right).expression
    rest = flow.computed(Scalar(operations.arithmetic(Function.MODULO, left.expression, divisor, sql), cls))
    if cls is Class.DECIMAL:  # It has the sign of the dividend, and that of ints has the sign of the divisor.
        return rest
    signs = _plain(Function.MULTIPLY, operations.sign(rest.expression, sql), operations.sign(divisor, sql), sql)
    moved = operations.compare(Function.LESS, signs, _ZERO, sql), _plain(Function.ADD, rest.expression, divisor, sql)
    return Scalar(operations.case([moved], rest.expression, sql), cls)


def _plain(function: Function, left: Expression, right: Expression, sql: str) -> Expression:
    if function is Function.MULTIPLY and left.type.scale + right.type.scale > DIGITS_MAX:
        raise Mistyped(f"This product could have over {DIGITS_MAX} places. Round a factor: round(x, 6).")
    return operations.arithmetic(function, left, right, sql)


def floored(dividend: Expression, divisor: Expression, sql: str) -> Expression:
    quotient = operations.arithmetic(Function.DIVIDE, dividend, divisor, sql)
    return operations.call(Function.FLOOR, (quotient, _ZERO), dividend.type, sql)


def _reciprocal(divisor: Scalar, places_max: int) -> Expression | None:
    """Of a constant such as 100, by which every division comes out."""
    if not isinstance(divisor.known, int) or not divisor.known:
        return None
    context = Context(prec=DIGITS_MAX)
    result = context.divide(Decimal(10**divisor.expression.type.scale), Decimal(divisor.known))
    if context.flags[Inexact] or len(f"{result:f}".partition(".")[2]) > places_max:
        return None
    return as_decimal(number(f"{result:f}")).expression


def as_decimal(exact: Expression) -> Scalar:
    return Scalar(convert(exact, decimal(digits(exact), exact.type.scale)), Class.DECIMAL)


def _of_times(kind: type[ast.operator], left: Scalar, right: Scalar, sql: str) -> Scalar | None:
    a, b, classes, times = left.expression, right.expression, (left.cls, right.cls), (Class.DATE, Class.DATETIME)
    if kind is ast.Add and left.cls is Class.TIMEDELTA and right.cls in times:
        return _of_times(kind, right, left, sql)
    if kind in _SUMS and left.cls in times and right.cls is Class.TIMEDELTA:
        unit = MICROS_PER_DAY if left.cls is Class.DATE else 1  # A date takes only the whole days.
        steps = b if unit == 1 else floored(b, integer(unit), sql)
        length = integer(unit if kind is ast.Add else -unit)
        return left.holding(operations.call(Function.SHIFT, (a, steps, _ZERO, length), a.type, sql))
    if kind is ast.Sub and left.cls in times and right.cls is left.cls:
        return Scalar(operations.call(Function.BOUNDARIES, (b, a, _ZERO, integer(1)), BIGINT, sql), Class.TIMEDELTA)
    are_spans = classes == (Class.TIMEDELTA, Class.TIMEDELTA)
    if (kind in _SUMS and are_spans) or (kind is ast.Mult and {*classes} == {Class.TIMEDELTA, Class.INT}):
        return Scalar(convert(_plain(_PLAIN[kind], a, b, sql), BIGINT), Class.TIMEDELTA)
    return Scalar(floored(a, b, sql), Class.INT) if kind is ast.FloorDiv and are_spans else None


def concatenated(parts: Sequence[Expression], sql: str) -> Scalar:
    if len(parts) < 2:
        return Scalar(parts[0], Class.STR) if parts else constant("")
    return Scalar(operations.call(Function.CONCAT, tuple(parts), TEXT, sql), Class.STR)


def truth(flow: Flow, value: Value) -> Expression:
    if isinstance(value, tuple | Fields):
        return constant(bool(value)).expression
    given = scalar(value)
    if given.cls in (Class.NONE, Class.ROW, Class.DATE, Class.DATETIME):
        return inverse(is_none(given))
    if isinstance(expression := given.expression, Literal):
        return constant(bool(expression.value)).expression
    if given.cls is Class.LIST:
        raise Mistyped("A list can only be looped over. Use any(True for item in items).")
    if given.cls is not Class.BOOL:
        empty = Literal("", TEXT) if given.cls is Class.STR else _ZERO
        expression = operations.compare(Function.NOT_EQUAL, expression, empty, "")
    return operations.is_true(expression)


def comparison(flow: Flow, operator: ast.cmpop, first: Value, second: Value, sql: str) -> Expression:
    if opposite := {ast.NotEq: ast.Eq, ast.IsNot: ast.Is, ast.NotIn: ast.In}.get(type(operator)):
        return inverse(comparison(flow, opposite(), first, second, sql))
    if isinstance(operator, ast.In):
        if isinstance(second, tuple):
            tests = [comparison(flow, ast.Eq(), first, item, sql) for item in second]
            return operations.logic(Function.OR, tests) if tests else operations.FALSE
        texts = (flow.present(each, sql, Class.STR).expression for each in (second, first))
        return operations.call(Function.CONTAINS, tuple(texts), BOOLEAN, sql)
    if type(operator) in _ORDERS:
        left, right = (flow.present(each, sql, *_ORDERED) for each in (first, second))
        return operations.compare(_ORDERS[type(operator)], *_comparable(left, right), sql)
    for one, other in ((first, second), (second, first)):
        if isinstance(one, Scalar) and one.cls is Class.NONE:
            return is_none(scalar(other)) if isinstance(other, Scalar) else operations.FALSE
    left, right = scalar(first), scalar(second)
    if isinstance(operator, ast.Is) and not (left.cls is right.cls and left.cls in (Class.BOOL, Class.ROW)):
        raise Mistyped("`is` is for None, bools and rows. To compare values, use ==.")
    return operations.is_not_distinct(*_comparable(left, right), sql)


def _comparable(left: Scalar, right: Scalar) -> tuple[Expression, Expression]:
    for one, other in ((left, right), (right, left)):
        if (one.cls, other.cls) == (Class.FLOAT, Class.INT) and float(other.known or 0) == other.known:
            return convert(left.expression, DOUBLE), convert(right.expression, DOUBLE)
    if common_class([left, right]) in (None, Class.LIST):
        raise Mistyped(f"Comparing {describe(left)} with {describe(right)} is not compiled.")
    return left.expression, right.expression


def extreme(flow: Flow, function: Function, values: Sequence[Value], sql: str) -> Scalar:
    given = [flow.present(value, sql, *_ORDERED) for value in values]
    if (cls := common_class(given)) is None:
        raise Mistyped(f"Comparing {' with '.join(dict.fromkeys(map(describe, given)))} is not compiled.")
    return Scalar(operations.extreme(function, [each.expression for each in given], sql), cls)
