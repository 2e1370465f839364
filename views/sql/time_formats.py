"""strftime, lowered to the parts of a time and functions of text."""

import re
from collections.abc import Sequence

from postline.views.plan.expressions import Expression, Function, Literal
from postline.views.plan.types import TEXT
from postline.views.sql import operations, texts, times
from postline.views.sql.conversions import cast
from postline.views.sql.literals import Mistyped, integer
from postline.views.sql.operations import call, quoted_text

_MONTHS = "January February March April May June July August September October November December"
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
# The part, and how many of its last digits are shown.
_DIGITS = {
    "%Y": ("year", 4),
    "%y": ("year", 2),
    "%m": ("month", 2),
    "%d": ("day", 2),
    "%j": ("doy", 3),
    "%H": ("hour", 2),
    "%M": ("minute", 2),
    "%S": ("second", 2),
    "%g": ("millisecond", 3),
    "%f": ("microsecond", 6),
    "%G": ("isoyear", 4),
    "%V": ("week", 2),
    "%u": ("isodow", 1),
    "%w": ("dow", 1),
}
_UNPADDED = {"%-m": "month", "%-d": "day", "%-H": "hour"}
_NAMES = {
    "%B": ("month", _MONTHS),
    "%b": ("month", " ".join(name[:3] for name in _MONTHS.split())),
    "%A": ("isodow", _DAYS),
    "%a": ("isodow", " ".join(name[:3] for name in _DAYS.split())),
}
_FIELDS_MAX = 32


def strftime(values: Sequence[Expression], sql: str) -> Expression:
    time, picture = sorted(values, key=lambda value: value.type == TEXT)  # They may come in either order.
    time, pieces = times.as_time(time), re.findall(r"%-?.?|[^%]+", quoted_text(picture, "format", "%Y-%m"), re.DOTALL)
    if sum(piece[0] == "%" for piece in pieces) > _FIELDS_MAX:
        raise Mistyped(f"A format has at most {_FIELDS_MAX} fields.")
    parts = [formatted(time, piece, sql) for piece in pieces]
    if all(isinstance(part, Literal) for part in parts):
        raise Mistyped("This format shows no part of the time. Give it a field, such as %Y.")
    return texts.join(parts, sql)


def formatted(time: Expression, piece: str, sql: str) -> Expression:
    """One field, or the text between fields."""
    if piece in _DIGITS:
        part, width = _DIGITS[piece]
        after_zeros = operations.arithmetic(Function.ADD, times.date_part(part, time, sql), integer(10**width), sql)
        return call(Function.RIGHT, (cast(after_zeros, TEXT, sql), integer(width)), TEXT)
    if piece in _UNPADDED:
        return cast(times.date_part(_UNPADDED[piece], time, sql), TEXT, sql)
    if piece in _NAMES:
        part, names = _NAMES[piece]
        return call(
            Function.SPLIT_PART, (Literal(names, TEXT), Literal(" ", TEXT), times.date_part(part, time, sql)), TEXT
        )
    if piece[0] == "%" and piece != "%%":
        raise Mistyped(
            f"The field {piece} is not supported. The fields are {' '.join((*_DIGITS, *_UNPADDED, *_NAMES))}."
        )
    return Literal(piece.removeprefix("%"), TEXT)
