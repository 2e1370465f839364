"""Functions of numbers, which are computed either exactly or on DOUBLEs. A DOUBLE is always finite."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from postline.views.functions.exact import Exact, Rounding, Whole
from postline.views.functions.step import Computation, Evaluate, constant, fail
from postline.views.plan.expressions import Call, Expression, Function, Literal
from postline.views.plan.types import DOUBLE, QUOTIENT, Kind, Type
from postline.views.runtime.datum import Datum
from postline.views.staging import FALSE, TRUE, Bool, Float, any_of, select
from postline.views.staging.libc import mathematical

_ARITHMETIC: dict[Function, Callable[..., Any]] = {
    Function.ADD: operator.add,
    Function.SUBTRACT: operator.sub,
    Function.MULTIPLY: operator.mul,
    Function.DIVIDE: operator.truediv,
    Function.MODULO: operator.mod,
    Function.NEGATE: operator.neg,
    Function.ABS: abs,
}
_DIVISIONS = (Function.DIVIDE, Function.MODULO)
_IN_LIBRARY = {
    Function.MODULO: "fmod",
    Function.POWER: "pow",
    Function.SQRT: "sqrt",
    Function.LN: "log",
    Function.LOG10: "log10",
    Function.EXP: "exp",
}
_ROUNDING: dict[Function, tuple[Rounding, Callable[[Float], Float]]] = {
    Function.ROUND: (Rounding.HALF_AWAY, partial(Float.rounded, to_even=False)),
    Function.ROUND_EVEN: (Rounding.HALF_EVEN, partial(Float.rounded, to_even=True)),
    Function.FLOOR: (Rounding.FLOOR, partial(mathematical, "floor")),
    Function.CEIL: (Rounding.CEILING, partial(mathematical, "ceil")),
    Function.TRUNC: (Rounding.DOWN, partial(mathematical, "trunc")),
}
_NUMERIC = (*_ARITHMETIC, *_IN_LIBRARY, *_ROUNDING)


def is_numeric(expression: Expression) -> bool:
    """Whether it computes a number from numbers."""
    if isinstance(expression, Call) and expression.function is Function.CAST:
        return all(kind.is_exact or kind == DOUBLE for kind in (expression.type, expression.arguments[0].type))
    return isinstance(expression, Call) and expression.function in _NUMERIC


def number(evaluate: Evaluate, call: Call) -> Datum:
    if call.type == DOUBLE:
        return _double(evaluate, call)
    exact, null = exactly(evaluate, call)
    datum, fits = exact.as_datum(call.type, null)
    return datum.null_if(fail(evaluate.site, ~fits & ~null, call, _overflows(call.type)))


def exactly(evaluate: Evaluate, expression: Expression) -> tuple[Exact, Bool]:
    """A value, and whether it is NULL. Nested arithmetic stays in this form, which keeps its bounds tight."""
    if isinstance(expression, Literal) and isinstance(expression.value, int):
        return Exact(Whole.of(expression.value), expression.type.scale), FALSE
    if not isinstance(expression, Call) or not is_numeric(expression):
        datum = evaluate(expression)
        return Exact.of(datum), datum.null
    call, first, carried = expression, expression.arguments[0], TRUE
    if first.type == DOUBLE:
        source = evaluate(first)
        (result, carried), null = _from_double(source.double, call.type), source.null
    else:
        operands, nulls = zip(*(exactly(evaluate, argument) for argument in call.arguments), strict=True)
        result, null = operands[0], any_of(nulls)
        if call.function in _DIVISIONS:
            null |= fail(evaluate.site, (operands[1].numerator.value == 0) & ~null, call, "divides by zero")
        if call.function in _ARITHMETIC:
            result = _ARITHMETIC[call.function](*operands)
        elif call.function in _ROUNDING:
            result = result.rounded(int(constant(call, 1)), _ROUNDING[call.function][0])
        elif call.function is Function.POWER:
            result, carried = _power(result, int(constant(call, 1)))
    result, fits = result.narrowed(call.type)
    return result, null | fail(evaluate.site, ~(carried & fits) & ~null, call, _overflows(call.type))


def is_finite(value: Float) -> Bool:
    return abs(value) < Float.of(math.inf)


def sign(value: Datum) -> Datum:
    if value.type == DOUBLE:
        above, below = Float.of(0) < value.double, value.double < Float.of(0)
    else:
        above, below = value.number > 0, value.number < 0  # Of a quotient, this is the numerator.
    return Datum.of_int(above.as_int() - below.as_int(), value.null)


def _power(base: Exact, exponent: int) -> tuple[Exact, Bool]:
    """By squaring. Also gives whether every step could be carried exactly."""
    result, carried = base, TRUE
    for bit in f"{exponent:b}"[1:]:
        squared = result * result
        result, fits = (squared * base if bit == "1" else squared).narrowed(QUOTIENT)
        carried &= fits
    return result, carried


def _from_double(source: Float, kind: Type) -> tuple[Exact, Bool]:
    scaled = (source * Float.of(10**kind.scale)).rounded(to_even=kind.kind is Kind.INTEGER)
    fits = abs(scaled) < Float.of(2**127)
    return Exact(Whole(select(fits, scaled, Float.of(0)).truncated(192), 2**127), kind.scale), fits


def _double(evaluate: Evaluate, call: Call) -> Datum:
    first = call.arguments[0]
    if first.type.is_exact:
        exact, null = exactly(evaluate, first)
        return Datum(DOUBLE, (exact.as_float().to_bits(),), null)
    operands = [evaluate(argument) for argument in call.arguments]
    result, null = operands[0].double, any_of(operand.null for operand in operands)
    if call.function in _DIVISIONS:
        null |= fail(evaluate.site, (operands[1].double == Float.of(0)) & ~null, call, "divides by zero")
    fault = _overflows(DOUBLE)
    if call.function in _IN_LIBRARY:
        result = mathematical(_IN_LIBRARY[call.function], *(operand.double for operand in operands))
        fault = "has no finite value"
    elif call.function in _ARITHMETIC:
        result = _ARITHMETIC[call.function](*(operand.double for operand in operands))
    elif call.function in _ROUNDING:
        places, to_whole = int(constant(call, 1)), _ROUNDING[call.function][1]
        unit = Float.of(10 ** abs(places))
        if places < 0:
            result = to_whole(result / unit) * unit
        else:
            rounded = to_whole(result * unit) / unit
            result = select(is_finite(rounded), rounded, result)
    null |= fail(evaluate.site, ~is_finite(result) & ~null, call, fault)
    return Datum(DOUBLE, (result.to_bits(),), null)


def _overflows(kind: Type) -> str:
    return "has too many digits to carry exactly" if kind == QUOTIENT else f"does not fit {kind}"


COMPUTATIONS: dict[Function, Computation] = {
    **dict.fromkeys(_NUMERIC, number),
    Function.SIGN: lambda evaluate, call: sign(evaluate(call.arguments[0])),
}
