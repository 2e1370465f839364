"""Expressions, staged. A value that cannot be computed rejects the event `arithmetic`."""

import math
import operator
from collections.abc import Callable
from typing import Any

from postline.views.functions.comparison import COMPARISONS, compare, micros
from postline.views.functions.exact import Exact, Rounding, Whole
from postline.views.functions.site import Site
from postline.views.plan.expressions import Call, ColumnRef, Expression, Function, Literal
from postline.views.plan.types import DATE, DOUBLE, MICROS_PER_DAY, QUOTIENT, TIMESTAMP, Kind
from postline.views.runtime.datum import Datum, DatumVar, Row, word_bits
from postline.views.runtime.text import Text
from postline.views.staging import FALSE, Bool, Float, Int, Var, any_of, block, select, when

_ARITHMETIC: dict[Function, Callable[..., Any]] = {
    Function.ADD: operator.add,
    Function.SUBTRACT: operator.sub,
    Function.MULTIPLY: operator.mul,
    Function.DIVIDE: operator.truediv,
    Function.NEGATE: operator.neg,
    Function.ABS: abs,
}
_ROUNDING = {Function.ROUND: Rounding.HALF_AWAY, Function.ROUND_EVEN: Rounding.HALF_EVEN}
_NUMERIC = (*_ARITHMETIC, *_ROUNDING, Function.CAST)


class Evaluator:
    def __init__(self, site: Site, row: Row) -> None:
        self._site, self._row = site, row

    def __call__(self, expression: Expression) -> Datum:
        if isinstance(expression, ColumnRef):
            return self._row[expression.index]
        if isinstance(expression, Literal):
            return _constant(expression)
        datum = self._call(expression)
        return datum if expression.nullable else datum.not_null()

    def _call(self, call: Call) -> Datum:
        function, first = call.function, call.arguments[0]
        if function in _NUMERIC and call.type.is_exact:
            exact, null = self._exact(call)
            return self._fitted(call, exact, null)
        if function in _NUMERIC and call.type == DOUBLE:
            return self._double(call)
        if function in COMPARISONS:
            return self._comparison(function, *call.arguments)
        match function:
            case Function.AND | Function.OR:
                return self._connective(call, decisive=function is Function.OR)
            case Function.NOT:
                truth = self(first)
                return Datum.of_bool(truth.number == 0, truth.null)
            case Function.IS_NULL:
                return Datum.of_bool(self(first).null)
            case Function.COALESCE:
                return self._coalesce(call)
            case Function.CASE:
                return self._case(call)
            case Function.CAST if call.type == first.type:
                return self(first)
            case Function.CAST if call.type in (DATE, TIMESTAMP):
                moment = self(first)
                number = moment.number.floored(MICROS_PER_DAY)[0] if call.type == DATE else micros(moment)
                return Datum(call.type, (number,), moment.null)
        raise NotImplementedError(f"{function.name} to {call.type}")

    def _fail(self, condition: Bool, call: Call, fault: str) -> Bool:
        return self._site.fail(condition, f"{call.sql or 'a value'} {fault}")

    def _fitted(self, call: Call, exact: Exact, null: Bool) -> Datum:
        datum, fits = exact.as_datum(call.type, null)
        return datum.null_if(self._fail(~fits & ~null, call, _overflows(call)))

    def _exact(self, expression: Expression) -> tuple[Exact, Bool]:
        """Nested arithmetic stays in this form, which keeps its bounds tight."""
        if isinstance(expression, Literal) and isinstance(expression.value, int):
            return Exact(Whole.of(expression.value), expression.type.scale), FALSE
        if not isinstance(expression, Call) or expression.function not in _NUMERIC:
            datum = self(expression)
            return Exact.of(datum), datum.null
        call, first = expression, expression.arguments[0]
        if first.type == DOUBLE:
            result, null = self._from_double(call, self(first))
        else:
            operands, nulls = zip(*map(self._exact, call.arguments), strict=True)
            result, null = operands[0], any_of(nulls)
            if call.function is Function.DIVIDE:
                null |= self._fail((operands[1].numerator.value == 0) & ~null, call, "divides by zero")
            if call.function in _ARITHMETIC:
                result = _ARITHMETIC[call.function](*operands)
            elif call.function in _ROUNDING:
                result = result.rounded(_places(call), _ROUNDING[call.function])
        result, fits = result.narrowed(call.type)
        return result, null | self._fail(~fits & ~null, call, _overflows(call))

    def _from_double(self, cast: Call, source: Datum) -> tuple[Exact, Bool]:
        scaled = (source.double * Float.of(10**cast.type.scale)).rounded(to_even=cast.type.kind is Kind.INTEGER)
        fits = abs(scaled) < Float.of(2**127)
        null = source.null | self._fail(~fits & ~source.null, cast, _overflows(cast))
        whole = Whole(select(fits, scaled, Float.of(0)).truncated(192), 2**127)
        return Exact(whole, cast.type.scale), null

    def _double(self, call: Call) -> Datum:
        first = call.arguments[0]
        if first.type.is_exact:
            exact, null = self._exact(first)
            return Datum(DOUBLE, (exact.as_float().to_bits(),), null)
        operands = [self(argument) for argument in call.arguments]
        result, null = operands[0].double, any_of(operand.null for operand in operands)
        if call.function is Function.DIVIDE:
            null |= self._fail((operands[1].double == Float.of(0)) & ~null, call, "divides by zero")
        if call.function in _ARITHMETIC:
            result = _ARITHMETIC[call.function](*(operand.double for operand in operands))
        elif call.function in _ROUNDING:
            places, to_even = _places(call), call.function is Function.ROUND_EVEN
            unit = Float.of(10 ** abs(places))
            if places < 0:
                result = (result / unit).rounded(to_even=to_even) * unit
            else:
                rounded = (result * unit).rounded(to_even=to_even) / unit
                result = select(is_finite(rounded), rounded, result)
        null |= self._fail(~is_finite(result) & ~null, call, _overflows(call))
        return Datum(DOUBLE, (result.to_bits(),), null)

    def _comparison(self, function: Function, left: Expression, right: Expression) -> Datum:
        if left.type.is_exact:
            (a, a_null), (b, b_null) = self._exact(left), self._exact(right)
            return Datum.of_bool(COMPARISONS[function](*a.comparable(b)), a_null | b_null)
        first, second = self(left), self(right)
        return Datum.of_bool(compare(function, first, second), first.null | second.null)

    def _connective(self, call: Call, *, decisive: bool) -> Datum:
        truth, null = Var(Bool.of(decisive)), Var(FALSE)
        with block() as deciding:
            unknown = FALSE
            for argument in call.arguments:
                term = self(argument)
                deciding.leave(term.is_true if decisive else term.is_false)
                unknown |= term.null
            truth.value, null.value = Bool.of(not decisive), unknown
        return Datum.of_bool(truth.value, null.value)

    def _coalesce(self, call: Call) -> Datum:
        result = DatumVar(call.type)
        with block() as choosing:
            for argument in call.arguments:
                result.value = choice = self(argument)
                choosing.leave(~choice.null)
        return result.value

    def _case(self, call: Call) -> Datum:
        result = DatumVar(call.type)
        with block() as choosing:
            for condition, choice in zip(call.arguments[:-1:2], call.arguments[1::2], strict=True):
                with when(self(condition).is_true):
                    result.value = self(choice)
                    choosing.leave()
            result.value = self(call.arguments[-1])
        return result.value


def is_finite(number: Float) -> Bool:
    return abs(number) < Float.of(math.inf)


def _overflows(call: Call) -> str:
    return "has too many digits to carry exactly" if call.type == QUOTIENT else f"does not fit {call.type}"


def _places(call: Call) -> int:
    places = call.arguments[1]
    if not isinstance(places, Literal) or not isinstance(places.value, int):
        raise TypeError(f"the places of {call.sql} are not a literal")
    return places.value


def _constant(literal: Literal) -> Datum:
    value, kind = literal.value, literal.type
    if value is None:
        return Datum.null_of(kind)
    if isinstance(value, str):
        return Datum.of_text(Text.of(value))
    if kind == DOUBLE:
        return Datum(kind, (Float.of(value).to_bits(),))
    return Datum(kind, (Int.of(int(value), word_bits(kind)[0]),))
