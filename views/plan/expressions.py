"""Typed expressions over one row."""

from dataclasses import dataclass, field
from enum import Enum, auto

from postline.views.plan.types import Type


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
    NEGATE = auto()
    ABS = auto()
    ROUND = auto()  # (value, literal places), halves away from zero. Places may be negative.
    ROUND_EVEN = auto()
    CAST = auto()  # Between numbers, rounding as ROUND does, and between DATE and TIMESTAMP, in UTC.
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


Expression = ColumnRef | Literal | Call


def columns_read(expression: Expression) -> list[int]:
    """The indexes of the columns that an expression reads, each once, in order of appearance."""
    if isinstance(expression, Call):
        return list(dict.fromkeys(index for argument in expression.arguments for index in columns_read(argument)))
    return [expression.index] if isinstance(expression, ColumnRef) else []
