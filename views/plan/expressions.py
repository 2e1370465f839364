"""Typed expressions over one row."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING

from postline.views.plan.types import Kind, Type

if TYPE_CHECKING:
    from postline.views.plan.procedures import Body

LOCAL_TIME = Type(Kind.TIMESTAMP, precision=1)  # What a wall clock shows in some zone. No column holds one.


class Function(Enum):
    """Unless it says otherwise, a function gives NULL for a NULL argument.

    Exact arguments (integers, decimals, quotients) may be mixed freely, and so may DATE and TIMESTAMP in a
    comparison. Any other arguments that meet have one type. A result that does not fit the call's type, and a
    division by zero, reject the event `arithmetic`. In a lenient element they may give NULL, so its calls are nullable.
    """

    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()  # A QUOTIENT, or a DOUBLE.
    MODULO = auto()  # With the sign of the dividend.
    POWER = auto()  # Of DOUBLEs, or (exact base, literal exponent that is positive).
    NEGATE = auto()
    ABS = auto()
    ROUND = auto()  # (value, literal places), halves away from zero. Places may be negative.
    ROUND_EVEN = auto()
    FLOOR = auto()  # These three take places too.
    CEIL = auto()
    TRUNC = auto()
    SIGN = auto()
    SQRT = auto()
    LN = auto()
    LOG10 = auto()
    EXP = auto()
    CAST = auto()  # Numbers round as ROUND does, and times are in UTC.
    TRY_CAST = auto()  # NULL where the CAST itself would fail.
    TRY = auto()  # Its argument, or NULL if any part of that fails.
    EQUAL = auto()
    NOT_EQUAL = auto()
    LESS = auto()
    LESS_OR_EQUAL = auto()
    GREATER = auto()
    GREATER_OR_EQUAL = auto()
    AND = auto()  # Three-valued, over two or more arguments, left to right, stopping once the result is known.
    OR = auto()
    NOT = auto()
    IS_NULL = auto()
    COALESCE = auto()  # Lazy. Each argument has the call's type.
    CASE = auto()  # Lazy: (condition, result, ..., otherwise). Each result has the call's type.
    GREATEST = auto()  # Of the arguments that are not NULL. Each has the call's type.
    LEAST = auto()
    PYTHON = auto()  # The call's `body`, which takes a NULL as None.

    # A time is a DATE, a TIMESTAMP or a LOCAL_TIME. Months, microseconds, origins, parts and zones are literals.
    SHIFT = auto()  # (time, count, months, microseconds): the time plus `count` such intervals.
    BUCKET = auto()  # (time, months, microseconds, origin): the start of its bucket. One of the two widths is 0.
    BOUNDARIES = auto()  # (start, end, months, microseconds): how many buckets of that width begin in between.
    DATE_PART = auto()  # (time, the name of a Part)
    MAKE_DATE = auto()
    TO_LOCAL = auto()  # (instant, zone)
    TO_INSTANT = auto()  # (local time, zone)
    RUN_DATE = auto()  # (literal days to add): the day of the logged time, in UTC. Only a stream's rows read it.

    # Positions and lengths count code points.
    CONCAT = auto()
    LENGTH = auto()
    UPPER = auto()
    LOWER = auto()
    LTRIM = auto()  # (text, characters)
    RTRIM = auto()
    SUBSTRING = auto()  # (text, start, length)
    LEFT = auto()
    RIGHT = auto()
    LPAD = auto()
    RPAD = auto()
    REPLACE = auto()
    SPLIT_PART = auto()
    STRPOS = auto()
    CONTAINS = auto()
    STARTS_WITH = auto()
    ENDS_WITH = auto()
    LIKE = auto()  # (text, pattern, literal byte that escapes, or -1)
    PADDED_EQUAL = auto()  # Of two texts, the shorter filled out with blanks.
    PADDED_ORDER = auto()  # Likewise: a BIGINT that is negative, zero or positive.
    DIGITS = auto()  # Its text, which fails unless it is one or more digits.


class Part(Enum):
    YEAR = auto()
    QUARTER = auto()
    MONTH = auto()
    DAY = auto()
    DOY = auto()
    DOW = auto()  # Sunday is 0.
    ISODOW = auto()  # Sunday is 7.
    WEEK = auto()
    ISOYEAR = auto()
    HOUR = auto()
    MINUTE = auto()
    SECOND = auto()
    MILLISECOND = auto()  # Of the minute, as is the next.
    MICROSECOND = auto()


@dataclass(frozen=True)
class ColumnRef:
    index: int
    type: Type
    nullable: bool


@dataclass(frozen=True)
class Literal:
    """A decimal is its unscaled integer, a date is days since 1970, and a timestamp is microseconds."""

    value: bool | int | float | str | None
    type: Type

    @property
    def nullable(self) -> bool:
        return self.value is None


@dataclass(frozen=True)
class Call:
    function: Function
    arguments: tuple["Expression", ...]
    type: Type
    nullable: bool
    sql: str = field(default="", compare=False)  # A short spelling, for the reason of a reject.
    body: "Body | None" = None


Expression = ColumnRef | Literal | Call


def columns_read(expression: Expression) -> list[int]:
    """The indexes of the columns that an expression reads, each once, in order of appearance."""
    if isinstance(expression, Call):
        return list(dict.fromkeys(index for argument in expression.arguments for index in columns_read(argument)))
    return [expression.index] if isinstance(expression, ColumnRef) else []
