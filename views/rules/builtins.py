"""The functions, methods and attributes of Python's own types that compile, each as Python computes it.

Each takes a Use and then Python's arguments, so its signature says which of them it accepts.
"""

import ast
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from postline.views.plan.expressions import Expression, Function, Literal, Part
from postline.views.plan.types import BIGINT, BOOLEAN, DATE, DIGITS_MAX, MICROS_PER_DAY, TEXT, Kind, Type, decimal
from postline.views.rules.arithmetic import as_decimal, binary, concatenated, extreme, floored
from postline.views.rules.flow import Flow
from postline.views.rules.library import Imported
from postline.views.rules.values import EXACT, NONE, Class, Scalar, Value, constant, describe, scalar
from postline.views.sql import operations
from postline.views.sql.conversions import convert
from postline.views.sql.literals import Mistyped, integer, number

_BLANKS = constant("".join(filter(str.isspace, map(chr, range(0x3001)))))
_ZERO = constant(0)
_MICROS = {"days": MICROS_PER_DAY, "seconds": 10**6, "microseconds": 1, "milliseconds": 10**3}
_MICROS |= {"minutes": 60 * 10**6, "hours": 3600 * 10**6, "weeks": 7 * MICROS_PER_DAY}
_ROUNDINGS = {
    "ROUND_HALF_EVEN": Function.ROUND_EVEN,
    "ROUND_HALF_UP": Function.ROUND,
    "ROUND_DOWN": Function.TRUNC,
    "ROUND_UP": None,
    "ROUND_FLOOR": Function.FLOOR,
    "ROUND_CEILING": Function.CEIL,
}


@dataclass(frozen=True)
class Use:
    flow: Flow
    sql: str

    def of(self, value: Value, *classes: Class) -> Expression:
        return self.flow.present(value, self.sql, *classes).expression

    def whole(self, value: Value) -> Expression:
        return convert(self.of(value, Class.INT), BIGINT, self.sql)

    def call(self, function: Function, result: Type, *arguments: Expression) -> Expression:
        return operations.call(function, arguments, result, self.sql)

    def apply(self, build: Callable[..., Value], given: Sequence[Value], by_name: Mapping[str, Value]) -> Value:
        try:
            inspect.signature(build).bind(self, *given, **by_name)
        except TypeError as error:
            raise Mistyped(f"These arguments are not compiled: {error}.") from None
        return build(self, *given, **by_name)


def _decimal(use: Use, value: Value = _ZERO, /) -> Scalar:
    if isinstance(value, Scalar) and value.cls is Class.STR:
        if not re.fullmatch(r"[+-]?[0-9]+(_[0-9]+)*(\.[0-9]+)?", text := str(value.known)):
            raise Mistyped('Write the number in place, in plain digits: Decimal("0.25"). For other text, CAST in SQL.')
        return as_decimal(number(text.replace("_", "")))
    return as_decimal(use.of(value, *EXACT))


def _to_int(function: Function, use: Use, value: Value, /) -> Scalar:
    whole = operations.rounded(function, [use.of(value, *EXACT, Class.QUOTIENT)], use.sql)
    return Scalar(whole if whole.type.kind is Kind.INTEGER else convert(whole, BIGINT, use.sql), Class.INT)


def _rounded(use: Use, function: Function, value: Scalar, places: Expression) -> Expression:
    """A constant gains the places too, since `quantize` may go by them."""
    rounded = operations.rounded(function, [value.expression, places], use.sql)
    if isinstance(rounded, Literal) and isinstance(places, Literal) and value.cls is Class.DECIMAL:
        return convert(rounded, decimal(DIGITS_MAX, int(places.value or 0)))
    return rounded


def _round(use: Use, number: Value, ndigits: Value = NONE) -> Scalar:
    if ndigits == NONE:
        return _to_int(Function.ROUND_EVEN, use, number)
    given = use.flow.present(number, use.sql, *EXACT, Class.QUOTIENT)
    rounded = _rounded(use, Function.ROUND_EVEN, given, use.whole(ndigits))
    return Scalar(rounded, Class.DECIMAL if given.cls is Class.QUOTIENT else given.cls)


def _quantize(use: Use, value: Scalar, /, exp: Value, rounding: Value = NONE) -> Scalar:
    if (unit := scalar(exp, Class.DECIMAL, Class.INT)).known is None:
        raise Mistyped('Give quantize a constant, such as Decimal("0.01").')
    name = rounding.name.removeprefix("decimal.") if isinstance(rounding, Imported) else scalar(rounding).known
    if (name := "ROUND_HALF_EVEN" if rounding == NONE else str(name)) not in _ROUNDINGS:
        raise Mistyped(f"The roundings that compile are {', '.join(_ROUNDINGS)}.")
    places = integer(unit.expression.type.scale)
    if function := _ROUNDINGS[name]:
        return Scalar(_rounded(use, function, value, places), Class.DECIMAL)
    down, up = (_rounded(use, each, value, places) for each in (Function.FLOOR, Function.CEIL))
    is_negative = operations.compare(Function.LESS, value.expression, integer(0), use.sql)
    return use.flow.computed(Scalar(operations.case([(is_negative, down)], up, use.sql), Class.DECIMAL))


def _absolute(use: Use, value: Value, /) -> Scalar:
    given = use.flow.present(value, use.sql, *EXACT, Class.FLOAT, Class.TIMEDELTA)
    return given.holding(operations.absolute(given.expression, use.sql))


def _extreme(function: Function, use: Use, first: Value, second: Value, /, *rest: Value) -> Scalar:
    return extreme(use.flow, function, [first, second, *rest], use.sql)


def _length(use: Use, value: Value, /) -> Scalar:
    if isinstance(value, tuple):
        return constant(len(value))
    return Scalar(use.call(Function.LENGTH, BIGINT, use.of(value, Class.STR)), Class.INT)


def spelt(use: Use, value: Value, /, *, is_reason: bool = False) -> Scalar:
    """As `str`. Python keeps places and a sign of zero that a column does not, so only a reason may spell a Decimal."""
    given = scalar(value)
    spellable = (Class.NONE, Class.STR, Class.INT, Class.DATE, *((*EXACT, Class.DATETIME) if is_reason else ()))
    if given.cls not in spellable:
        raise Mistyped(f"Making text of {describe(given)} is not compiled. Post it, and CAST it in a view.")
    return Scalar(operations.coalesce([convert(given.expression, TEXT), constant("None").expression], ""), Class.STR)


def _timedelta(use: Use, /, days: Value = _ZERO, seconds: Value = _ZERO, **others: Value) -> Scalar:
    if unknown := others.keys() - _MICROS.keys():
        raise Mistyped(f"timedelta has no {min(unknown)}.")
    counts = {unit: use.whole(count) for unit, count in {"days": days, "seconds": seconds, **others}.items()}
    parts = [use.call(Function.MULTIPLY, BIGINT, count, integer(_MICROS[unit])) for unit, count in counts.items()]
    return Scalar(reduce(partial(use.call, Function.ADD, BIGINT), parts), Class.TIMEDELTA)


def _date(use: Use, /, year: Value, month: Value, day: Value) -> Scalar:
    return Scalar(use.call(Function.MAKE_DATE, DATE, *map(use.whole, (year, month, day))), Class.DATE)


def _part(part: Part, use: Use, time: Scalar, /) -> Scalar:
    return Scalar(use.call(Function.DATE_PART, BIGINT, time.expression, constant(part.name).expression), Class.INT)


def _weekday(use: Use, time: Scalar, /) -> Scalar:
    return binary(use.flow, ast.Sub(), _part(Part.ISODOW, use, time), constant(1), use.sql)


def _at_an_end(function: Function, use: Use, text: Scalar, wanted: Value, /) -> Scalar:
    whole, choices = use.flow.computed(text).expression, wanted if isinstance(wanted, tuple) else (wanted,)
    tests = [use.call(function, BOOLEAN, whole, use.of(choice, Class.STR)) for choice in choices]
    return Scalar(operations.logic(Function.OR, tests or [operations.FALSE]), Class.BOOL)


def _strip(functions: Sequence[Function], use: Use, text: Scalar, characters: Value = _BLANKS, /) -> Scalar:
    unwanted = operations.coalesce([scalar(characters, Class.STR).expression, _BLANKS.expression], use.sql)
    for function in functions:
        text = text.holding(use.call(function, TEXT, text.expression, unwanted))
    return use.flow.computed(text)


def _replace(use: Use, text: Scalar, old: Value, new: Value, /) -> Scalar:
    if not scalar(old, Class.STR).known:
        raise Mistyped("Write the text to be replaced as a constant that is not empty.")
    return text.holding(use.call(Function.REPLACE, TEXT, text.expression, *(use.of(t, Class.STR) for t in (old, new))))


def _find(use: Use, text: Scalar, wanted: Value, /) -> Scalar:
    position = use.call(Function.STRPOS, BIGINT, text.expression, use.of(wanted, Class.STR))
    return Scalar(use.call(Function.SUBTRACT, BIGINT, position, integer(1)), Class.INT)


def sliced(use: Use, value: Value, start: Value, stop: Value) -> Scalar:
    text = use.flow.computed(use.flow.present(value, use.sql, Class.STR))
    length = use.flow.computed(_length(use, text)).expression

    def place(index: Value, default: Expression) -> Expression:
        given = convert(use.flow.computed(scalar(index, Class.INT)).expression, BIGINT, use.sql)
        given = operations.coalesce([given, default], use.sql)
        from_end = use.call(Function.GREATEST, BIGINT, use.call(Function.ADD, BIGINT, length, given), integer(0))
        is_negative = operations.compare(Function.LESS, given, integer(0), use.sql)
        return operations.case([(is_negative, from_end)], use.call(Function.LEAST, BIGINT, given, length), use.sql)

    head = use.call(Function.LEFT, TEXT, text.expression, place(stop, length))
    first = use.call(Function.ADD, BIGINT, place(start, integer(0)), integer(1))
    return use.flow.computed(text.holding(use.call(Function.SUBSTRING, TEXT, head, first, length)))


def joined_text(use: Use, parts: Sequence[Value], *, is_reason: bool = False) -> Scalar:
    return concatenated([spelt(use, part, is_reason=is_reason).expression for part in parts], use.sql)


Build = Callable[..., Value]
FUNCTIONS: dict[str, Build] = {
    "builtins.abs": _absolute,
    "builtins.int": partial(_to_int, Function.TRUNC),
    "builtins.len": _length,
    "builtins.max": partial(_extreme, Function.GREATEST),
    "builtins.min": partial(_extreme, Function.LEAST),
    "builtins.round": _round,
    "builtins.str": lambda use, value, /: spelt(use, value),
    "datetime.date": _date,
    "datetime.timedelta": _timedelta,
    "decimal.Decimal": _decimal,
    "math.ceil": partial(_to_int, Function.CEIL),
    "math.floor": partial(_to_int, Function.FLOOR),
    "math.trunc": partial(_to_int, Function.TRUNC),
}
_OF_DAYS: dict[str, Build] = {"weekday": _weekday, "isoweekday": partial(_part, Part.ISODOW)}
METHODS: dict[Class, dict[str, Build]] = {
    Class.DECIMAL: {"quantize": _quantize},
    Class.QUOTIENT: {"quantize": _quantize},
    Class.STR: {
        "endswith": partial(_at_an_end, Function.ENDS_WITH),
        "find": _find,
        "lstrip": partial(_strip, [Function.LTRIM]),
        "replace": _replace,
        "rstrip": partial(_strip, [Function.RTRIM]),
        "startswith": partial(_at_an_end, Function.STARTS_WITH),
        "strip": partial(_strip, [Function.LTRIM, Function.RTRIM]),
    },
    Class.DATE: _OF_DAYS | {"isoformat": lambda use, day, /: spelt(use, day)},
    Class.DATETIME: _OF_DAYS | {"date": lambda _, time, /: Scalar(convert(time.expression, DATE), Class.DATE)},
}
ATTRIBUTES: dict[Class, dict[str, Build]] = {
    Class.DATE: {name: partial(_part, Part[name.upper()]) for name in ("year", "month", "day")},
    Class.DATETIME: {
        name: partial(_part, Part[name.upper()]) for name in ("year", "month", "day", "hour", "minute", "second")
    },
    Class.TIMEDELTA: {
        "days": lambda use, span: Scalar(floored(span.expression, integer(MICROS_PER_DAY), use.sql), Class.INT)
    },
}
