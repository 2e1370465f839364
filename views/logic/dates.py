"""Dates with a format. Two dates meet at the coarser precision, and anything else meets the format's digits."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import reduce

from postline.views.faults import did_you_mean
from postline.views.plan.expressions import Call, Expression, Function, Literal
from postline.views.plan.types import BIGINT, DATE, TEXT
from postline.views.sql import operations, times
from postline.views.sql.conversions import TIMES, cast, convert, describe
from postline.views.sql.intervals import UNITS
from postline.views.sql.literals import Mistyped, integer, moment
from postline.views.sql.operations import call

FULL, QUARTER = "CCYYMMDD", "CCYYQ"
FORMATS = (
    *(FULL, "CCYYMM", "CCYY", "CCYYDDD", "YYMMDD", "YYDDD", "YY"),
    *("MMDDCCYY", "MMDDYY", "MMDD", "MM", "DDMMCCYY", "DDMMYY", "DD"),
)
_FIELD = re.compile("CCYY|YY|MM|DDD|DD|Q")
_PARTS = {"CCYY": "year", "YY": "year", "Q": "quarter", "MM": "month", "DD": "day", "DDD": "doy"}
# What each field tells, from the coarsest to the finest.
_TELLS = {"CCYY": ("CCYY", "YY"), "YY": ("YY",), "Q": ("Q",), "MM": ("Q", "MM"), "DD": ("DD",)}
_TELLS["DDD"] = ("Q", "MM", "DD")
_PERIODS = {"DAY": (FULL, "day"), "MONTH": ("CCYYMM", "month"), "YEAR": ("CCYY", "year")}
_PERIODS |= {"PERIOD": _PERIODS["MONTH"], "QUARTER": (QUARTER, "quarter")}
RUN_FUNCTIONS = {origin + period: period for origin in ("RUN", "FISCAL") for period in _PERIODS} | {"BATCHDATE": "DAY"}


@dataclass(frozen=True)
class Dated:
    """`day` is a DATE or a TIMESTAMP, of which only what the format shows means anything."""

    day: Expression
    format: str = FULL

    @property
    def tells(self) -> set[str]:
        return {told for field in _FIELD.findall(self.format) for told in _TELLS[field]}

    @property
    def is_full(self) -> bool:
        return self.tells == set(_TELLS) - {"DDD"}

    def digits(self, sql: str) -> Expression:
        return _digits(self.day, _FIELD.findall(self.format), sql)

    def text(self, sql: str) -> Expression:
        arguments = cast(self.digits(sql), TEXT, sql), integer(len(self.format)), Literal("0", TEXT)
        return call(Function.LPAD, arguments, TEXT, sql)


Value = Expression | Dated


def dated(value: Value) -> Dated | None:
    return value if isinstance(value, Dated) else Dated(value) if value.type in TIMES else None


def plain(value: Value, sql: str) -> Expression:
    """As a column holds it: a whole date is a DATE, and a part of one is its digits."""
    if not isinstance(value, Dated):
        return value
    return value.day if value.is_full else value.digits(sql)


def constant(digits: str, written: str = FULL) -> Dated:
    if (picture := written.upper()) not in FORMATS:
        cure = did_you_mean(picture, FORMATS) or f" The formats are {', '.join(FORMATS)}."
        raise Mistyped(f"{written[:40]} is not a date format.{cure}")
    mistyped = Mistyped(f'"{digits[:40]}" is not a date in the format {picture}.')
    if not re.fullmatch("[0-9]" * len(picture), digits):
        raise mistyped
    parts = {field[0]: int(digits[field.start() : field.end()]) for field in _FIELD.finditer(picture)}
    year = parts.get("CCYY", 2000 + parts.get("YY", 0))  # A leap year, unless it says otherwise.
    try:
        day = date(year, parts.get("MM", 1), parts.get("DD", 1)) + timedelta(parts.get("DDD", 1) - 1)
    except (ValueError, OverflowError):
        raise mistyped from None
    if day.year != year:
        raise mistyped
    return Dated(moment(day.isoformat(), DATE), picture)


def moved(day: Expression, period: str, count: int, sql: str) -> Dated:
    """The period that lies so many after the one which holds the day."""
    picture, unit = _PERIODS[period]
    if unit == "day" and isinstance(day, Call) and day.function is Function.RUN_DATE:
        return Dated(replace(day, arguments=(integer(count),)))
    start = day if unit == "day" else times.date_trunc((Literal(unit, TEXT), day), sql)
    return Dated(convert(times.shifted(start, UNITS[unit] * count, sql) if count else start, DATE), picture)


def quarter(number: int, year: Expression, sql: str) -> Dated:
    return Dated(times.make_date((year, integer(3 * number - 2), integer(1)), sql), QUARTER)


def as_day(value: Value, sql: str) -> Expression:
    """Text or a number is read as CCYYMMDD."""
    if isinstance(value, Dated):
        if "CCYY" not in value.tells:
            raise Mistyped(f"This needs a date with its century, not one in the format {value.format}.")
        return value.day
    if value.type in TIMES:
        return convert(value, DATE)
    if isinstance(value, Literal):
        if value.type != TEXT:
            raise Mistyped('A bare number is not a date. Write it like "20260131".')
        return constant(str(value.value)).day
    if value.type == TEXT:
        value = cast(call(Function.DIGITS, (value,), TEXT, sql), BIGINT, sql)
    elif not value.type.is_exact or value.type.scale:
        raise Mistyped(f"This needs a date, not {describe(value.type)}.")
    year, months = (operations.divide_whole(operations.whole(value), integer(size), sql) for size in (10_000, 100))
    month, day = (operations.arithmetic(Function.MODULO, each, integer(100), sql) for each in (months, value))
    return times.make_date((year, month, day), sql)


def between(unit: str, start: Value, end: Value, sql: str) -> Expression:
    return times.date_diff((Literal(unit, TEXT), as_day(start, sql), as_day(end, sql)), sql)


def compare(function: Function, left: Dated, right: Dated, sql: str) -> Expression:
    if QUARTER in (left.format, right.format) and function not in (Function.EQUAL, Function.NOT_EQUAL):
        raise Mistyped("A quarter is compared only with = or <>.")
    if left.is_full and right.is_full:
        days = [each.day if left.day.type == right.day.type else convert(each.day, DATE) for each in (left, right)]
        return operations.compare(function, days[0], days[1], sql)
    shared = left.tells & right.tells
    if shared not in (left.tells, right.tells):
        raise Mistyped(f"Neither of the formats {left.format} and {right.format} can be derived from the other.")
    shared -= {implied for field in shared for implied in _TELLS[field] if implied != field}
    fields = [field for field in _TELLS if field in shared]
    return operations.compare(function, _digits(left.day, fields, sql), _digits(right.day, fields, sql), sql)


def _digits(day: Expression, fields: Iterable[str], sql: str) -> Expression:
    def part(field: str) -> Expression:
        number = times.date_part(_PARTS[field], day, sql)
        return operations.arithmetic(Function.MODULO, number, integer(100), sql) if field == "YY" else number

    def appended(number: Expression, field: str) -> Expression:
        shifted = operations.arithmetic(Function.MULTIPLY, number, integer(10 ** len(field)), sql)
        return operations.arithmetic(Function.ADD, shifted, part(field), sql)

    first, *rest = fields
    return reduce(appended, rest, part(first))
