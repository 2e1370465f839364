"""The values of literals. A number is exact unless it has an exponent, as in DuckDB."""

import math
import re
from datetime import UTC, date, datetime, timedelta

from postline.views.plan.expressions import Literal
from postline.views.plan.types import (
    BIGINT,
    DATE,
    DAY_MAX,
    DAY_MIN,
    DIGITS_MAX,
    DOUBLE,
    HUGEINT,
    MICROS_PER_DAY,
    Type,
    decimal,
)

_NUMBER = re.compile(r"([+-]?)(?=\.?[0-9])([0-9]*)(\.[0-9]*)?([eE][+-]?[0-9]+)?")
_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_TIMESTAMP = _DATE + r"([ T][0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]{1,6})?)?(Z|[+-][0-9]{2}(:?[0-9]{2})?)?)?"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Mistyped(Exception):
    """Values do not suit what is done with them. Whoever catches this knows where they were written."""


def integer(value: int) -> Literal:
    return Literal(value, BIGINT if -(2**63) <= value < 2**63 else HUGEINT)


def number(text: str) -> Literal:
    match = _NUMBER.fullmatch(text)
    if not match:
        raise Mistyped("This is not a number.")
    sign, whole, fraction, exponent = match.groups()
    if exponent:
        if not math.isfinite(float(text)):
            raise Mistyped("This number is too large for a DOUBLE.")
        return Literal(float(text), DOUBLE)
    places = (fraction or ".")[1:]
    digits = whole.lstrip("0") + places
    if len(digits) > DIGITS_MAX:
        raise Mistyped(f"A number has at most {DIGITS_MAX} digits, and this one has {len(digits)}.")
    value = int(sign + (digits or "0"))
    return Literal(value, decimal(max(len(digits), 1), len(places))) if fraction else integer(value)


def moment(text: str, target: Type) -> Literal:
    """A DATE or a TIMESTAMP, from ISO 8601."""
    example = "2026-01-31" if target == DATE else "2026-01-31 09:30:00"
    mistyped = Mistyped(f"{text[:40]!r} is not a {target}. Write it like '{example}'.")
    if not re.fullmatch(_DATE if target == DATE else _TIMESTAMP, text):
        raise mistyped
    try:
        if target == DATE:
            return Literal((date.fromisoformat(text) - _EPOCH.date()).days, target)
        instant = datetime.fromisoformat(text)
    except ValueError:
        raise mistyped from None
    micros = (instant.replace(tzinfo=instant.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    if not DAY_MIN <= micros // MICROS_PER_DAY <= DAY_MAX:
        raise mistyped
    return Literal(micros, target)
