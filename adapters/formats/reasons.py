"""The words for a value that is refused: its column, the value, and the cure."""

import re
from collections.abc import Callable
from functools import cache
from json.encoder import encode_basestring

from postline.views.functions.scalars import Flaw
from postline.views.plan.program import Element
from postline.views.plan.types import Column, Kind

_SHOWN_BYTES_MAX = 60
_NUMBER = re.compile(rb"-?[0-9]+(\.[0-9]+)?")
_SHORT_YEAR = re.compile(rb"[0-9]{1,2}[-/.][0-9A-Za-z]{1,3}[-/.][0-9]{2}( |$)")
_SPELLINGS = {
    Kind.BOOLEAN: "write true or false",
    Kind.INTEGER: "write a whole number, such as 1234",
    Kind.DECIMAL: "write a plain number, such as -1234.5",
    Kind.DOUBLE: "write a finite number, such as -1234.5 or 1.2e-3",
    Kind.TEXT: "send a string",
    Kind.DATE: "write a day of the calendar as YYYY-MM-DD, such as 2026-06-30",
    Kind.TIMESTAMP: "write a time of the calendar in ISO 8601, such as 2026-06-30T14:05:00Z",
}


def bad_values(column: Column, timestamp_unit: str | None) -> Callable[[bytes, int], str]:
    """Gives the reason for a text and its Flaw. A feed may have many, so each complaint is worded only once."""
    name, is_time = column.name, column.type.kind in (Kind.DATE, Kind.TIMESTAMP)
    complaint = cache(lambda flaw, *looks: _complaint(column, Flaw(flaw), timestamp_unit, *looks))

    def reason(text: bytes, flaw: int) -> str:
        is_number, has_short_year = is_time and bool(_NUMBER.fullmatch(text)), is_time and bool(_SHORT_YEAR.match(text))
        return f"{name}: {shown(text)} {complaint(flaw, is_number, has_short_year)}"

    return reason


def bad_op(element: Element, text: bytes) -> str:
    if element.is_window:
        return f"_op: {shown(text)} is not an operation: write upsert, insert, update or delete"
    return (
        f"_op: {shown(text)} cannot be done to the stream {element.name}, which is only added to: "
        "post a reversing record, or declare a WINDOW"
    )


def shown(text: bytes) -> str:
    head = encode_basestring(text[:_SHOWN_BYTES_MAX].decode(errors="ignore"))
    return head if len(text) <= _SHOWN_BYTES_MAX else f"{head}... ({len(text):,} bytes)"


def _complaint(column: Column, flaw: Flaw, timestamp_unit: str | None, is_number: bool, has_short_year: bool) -> str:
    kind = column.type
    match flaw, kind.kind:
        case Flaw.SPELLING, Kind.TIMESTAMP if not timestamp_unit and is_number:
            return (
                "is a number, not a TIMESTAMP: send ISO 8601, or say what it counts, as in WITH (timestamp_unit = 'ms')"
            )
        case Flaw.SPELLING, Kind.DATE | Kind.TIMESTAMP if has_short_year:
            return "has a year of two digits, which leaves its century open: write all four"
        case Flaw.SPELLING, Kind.DATE if is_number:
            return "is a number, not a DATE: write YYYY-MM-DD, or in a spreadsheet format the column as dates"
        case Flaw.SPELLING, _:
            return f"is not a {kind}: {_SPELLINGS[kind.kind]}"
        case Flaw.PLACES, Kind.DATE:
            return "has a time of day: send the day alone, or declare the column TIMESTAMP"
        case Flaw.PLACES, Kind.TIMESTAMP:
            return "is finer than a microsecond, which is all that a TIMESTAMP holds: round it before sending"
        case Flaw.PLACES, Kind.INTEGER:
            return "is not a whole number: round it before sending, or declare the column DECIMAL"
        case Flaw.PLACES, _:
            return f"has more decimal places than {kind} holds: round it before sending, or declare more places"
        case _, Kind.TIMESTAMP:
            unit = f", and that numbers count '{timestamp_unit}'" if timestamp_unit else ""
            return f"is outside the years 1 to 9999: check the value{unit}"
        case _, Kind.DOUBLE:
            return "is too large for a DOUBLE: check the value"
        case _:
            return f"is too large for {kind}: check the value, or declare a DECIMAL with more digits"
