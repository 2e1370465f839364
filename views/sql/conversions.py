"""When a value of one type may stand as another.

A conversion that the program did not write never rounds, and never mixes a float with money. The one exception is a
quotient, which has 12 places once it leaves its expression.
"""

from collections.abc import Sequence
from fractions import Fraction

from postline.views.plan.expressions import LOCAL_TIME, Call, Expression, Function, Literal
from postline.views.plan.types import (
    BIGINT,
    BOOLEAN,
    DATE,
    DIGITS_MAX,
    DOUBLE,
    HUGEINT,
    MICROS_PER_DAY,
    QUOTIENT,
    QUOTIENT_SCALE,
    TEXT,
    TIMESTAMP,
    Kind,
    Type,
    decimal,
)
from postline.views.sql.literals import Mistyped, moment, number

UNKNOWN = Type(Kind.QUOTIENT, precision=-1)  # The type of whatever has a fault. No plan that holds it is returned.
FAULTY = Literal(None, UNKNOWN)
NULL = Literal(None, BIGINT)  # The bare keyword, known by identity: it takes the type of whatever it meets.
TIMES = (DATE, TIMESTAMP)
_KEEP_ZONE = (
    Function.SHIFT,
    Function.BUCKET,
    Function.CAST,
    Function.CASE,
    Function.COALESCE,
    Function.GREATEST,
    Function.LEAST,
    Function.TRY,
)


def is_faulty(*values: Expression) -> bool:
    return any(value.type == UNKNOWN for value in values)


def is_number(value_type: Type) -> bool:
    return value_type.is_exact or value_type == DOUBLE


def describe(value_type: Type) -> str:
    return {QUOTIENT: "a quotient", LOCAL_TIME: "a local time"}.get(value_type, str(value_type))


def is_time(value_type: Type) -> bool:
    return value_type in (*TIMES, LOCAL_TIME)


def is_zoneless(value: Expression) -> bool:
    """Whether it is a local time, a date, or computed from those, and so names no instant until it is given a zone."""
    if value.type in (DATE, LOCAL_TIME):
        return True
    if not isinstance(value, Call) or value.function not in _KEEP_ZONE:
        return False
    times = (each for each in value.arguments if is_time(each.type))
    return {is_zoneless(each) for each in times if each.type == DATE or not isinstance(each, Literal)} == {True}


def digits(value: Expression) -> int:
    """An integer literal counts by its own digits, so that `amount * 2` stays narrow."""
    if isinstance(value, Literal) and value.type.kind is Kind.INTEGER:
        return len(str(value.value or 0).lstrip("-"))
    return value.type.precision


def common_type(values: Sequence[Expression]) -> Type:
    """The narrowest type that holds each of the values."""
    typed = [value for value in values if value is not NULL] or [NULL]
    if any(value.type == LOCAL_TIME for value in typed):
        for value in typed:
            if not (is_zoneless(value) or (isinstance(value, Literal) and value.type in (TEXT, TIMESTAMP))):
                cure = "Give both the same AT TIME ZONE." if value.type == TIMESTAMP else "EXTRACT a part of it."
                raise Mistyped(f"A local time and {describe(value.type)} do not mix. {cure}")
        return LOCAL_TIME
    if any(value.type in TIMES for value in typed):
        quoted = [str(value.value) for value in typed if _is_quoted(value) and isinstance(value, Literal)]
        types = {value.type for value in typed if not _is_quoted(value)}
        types |= {TIMESTAMP for text in quoted if len(text) > len("2026-01-31")}
    else:
        types = {value.type for value in typed}
    if types == set(TIMES):
        return TIMESTAMP
    if len(types) == 1:
        return types.pop()
    if not all(map(is_number, types)):
        names = " and ".join(sorted(map(describe, types)))
        cure = "Quote text and times, and not numbers." if TEXT in types else "Give them one type."
        raise Mistyped(f"{names} do not mix. {cure}")
    if DOUBLE in types:
        for value in typed:
            _refuse_inexact(value)
        return DOUBLE
    if QUOTIENT in types:
        return QUOTIENT
    if types == {BIGINT, HUGEINT}:
        return HUGEINT
    scale = max(value.type.scale for value in typed)
    return decimal(min(DIGITS_MAX, max(digits(value) - value.type.scale for value in typed) + scale), scale)


def convert(value: Expression, target: Type, sql: str = "") -> Expression:
    """The value as a type that it is known to convert to. A literal is converted now, where that needs no rounding."""
    if value.type == target and value is not NULL:
        return value
    if isinstance(value, Literal) and (literal := _convert_literal(value, target)):
        return literal
    sql = sql or (value.sql if isinstance(value, Call) else "")
    return Call(Function.CAST, (value,), target, value.nullable, sql)


def storable(value: Expression) -> Expression:
    """The value of a whole expression."""
    if value.type == LOCAL_TIME:
        raise Mistyped(
            "A local time is not an instant, so no column holds one. CAST it to DATE or TEXT, EXTRACT a part, "
            "or turn it back with a second AT TIME ZONE."
        )
    return value


def settle(value: Expression) -> Expression:
    """The value as a column, a key or an aggregate's argument."""
    return convert(value, decimal(DIGITS_MAX, QUOTIENT_SCALE)) if value.type == QUOTIENT else value


def cast(value: Expression, target: Type, sql: str) -> Expression:
    """A CAST that the program wrote."""
    if isinstance(value, Literal) and isinstance(value.value, str) and is_number(target):
        written = number(value.value.strip())
        value = value if written.type == DOUBLE and target != DOUBLE else written
    return convert(_castable(value, target), target, sql)


def try_cast(value: Expression, target: Type, sql: str) -> Expression:
    value = _castable(value, target)
    if value is NULL or value.type == target:
        return convert(value, target)
    return Call(Function.TRY_CAST, (value,), target, nullable=True, sql=sql)


def _castable(value: Expression, target: Type) -> Expression:
    """The value as a type from which the plan casts to the target."""
    source = value.type
    if value is NULL or source == target:
        return value
    if target == TEXT and source.kind is not Kind.LIST:
        return convert(value, LOCAL_TIME) if source == TIMESTAMP and is_zoneless(value) else settle(value)
    if source == BOOLEAN and is_number(target):
        return convert(value, BIGINT)
    if (source, target) == (LOCAL_TIME, TIMESTAMP):
        raise Mistyped("A local time needs a zone to be a TIMESTAMP. Use AT TIME ZONE.")
    if not (
        (source == TEXT and target.kind is not Kind.LIST)
        or (is_number(source) and (is_number(target) or target == BOOLEAN))
        or (is_time(source) and is_time(target))
    ):
        cure = " Use to_timestamp, make_date or EXTRACT." if is_time(source) or is_time(target) else ""
        raise Mistyped(f"CAST from {describe(source)} to {target} is not supported.{cure}")
    return value


def store(value: Expression, target: Type, sql: str) -> Expression:
    """The value for a declared column. Whether its digits fit is found out when it is posted."""
    if value is NULL or value.type == target or (target in TIMES and _is_quoted(value)):
        return convert(value, target)
    if target.is_exact and value.type.is_exact:
        literal = _convert_literal(value, target) if isinstance(value, Literal) else None
        if not literal and (value.type == QUOTIENT or value.type.scale > target.scale):
            raise Mistyped(
                f"Storing {describe(value.type)} as {target} would lose places. "
                f"Say how to round it: ROUND({sql}, {target.scale})."
            )
    elif target == DOUBLE and value.type.is_exact:
        _refuse_inexact(value)
    elif (value.type, target) != (DATE, TIMESTAMP):
        castable = (value.type, target) == (TIMESTAMP, DATE) or (value.type == DOUBLE and target.is_exact)
        cure = f"Write CAST({sql} AS {target})." if castable else "Check the order of the columns."
        raise Mistyped(f"A column of {target} cannot store {describe(value.type)}. {cure}")
    return convert(value, target, sql)


def _is_quoted(value: Expression) -> bool:
    return isinstance(value, Literal) and isinstance(value.value, str)


def is_inexact_as_double(value: Expression) -> bool:
    return value.type.kind in (Kind.DECIMAL, Kind.QUOTIENT) and not isinstance(value, Literal)


def _refuse_inexact(value: Expression) -> None:
    if is_inexact_as_double(value):
        raise Mistyped(
            f"Mixing DOUBLE and {describe(value.type)} would make an exact number inexact. CAST one of them."
        )


def _convert_literal(literal: Literal, target: Type) -> Literal | None:
    value = literal.value
    if value is None:
        return Literal(None, target)
    if isinstance(value, str):
        return moment(value, target) if is_time(target) else None
    if BOOLEAN in (literal.type, target) or target == TEXT:
        return None
    if is_time(literal.type):
        micros = value * MICROS_PER_DAY if literal.type == DATE else value
        return Literal(micros // MICROS_PER_DAY if target == DATE else micros, target)
    if literal.type == DOUBLE or target == QUOTIENT:
        return None
    exact = Fraction(value) / 10**literal.type.scale
    if target == DOUBLE:
        return Literal(float(exact), target)
    unscaled = exact * 10**target.scale
    if not (-(2**63) <= unscaled < 2**63 if target == BIGINT else abs(unscaled) < 10**target.precision):
        raise Mistyped(f"A number here has too many digits for {target}.")
    return Literal(int(unscaled), target) if unscaled.denominator == 1 else None
