"""What a Python expression stands for while it is compiled.

The plan's type says how a value is held. Its class says what Python would do with it: an int and a Decimal may be
held alike, and still divide differently.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum

from postline.views.faults import did_you_mean
from postline.views.plan.expressions import Expression, Literal
from postline.views.plan.program import Element
from postline.views.plan.types import BOOLEAN, DIGITS_MAX, DOUBLE, TEXT, Column, Kind
from postline.views.rules.library import Definition, Imported
from postline.views.sql.conversions import NULL
from postline.views.sql.literals import Mistyped, integer


class Class(Enum):
    NONE = "None"
    BOOL = "a bool"
    INT = "an int"
    DECIMAL = "a Decimal"
    NUMBER = "a number that is sometimes an int and sometimes a Decimal"
    QUOTIENT = "a quotient that is not yet rounded"
    FLOAT = "a float"
    STR = "a str"
    DATE = "a date"
    DATETIME = "a datetime"
    TIMEDELTA = "a timedelta"  # Held as microseconds.
    LIST = "a list"
    ROW = "a row"


EXACT = (Class.INT, Class.DECIMAL, Class.NUMBER)
CLASSES = {
    Kind.BOOLEAN: Class.BOOL,
    Kind.INTEGER: Class.INT,
    Kind.DECIMAL: Class.DECIMAL,
    Kind.DOUBLE: Class.FLOAT,
    Kind.TEXT: Class.STR,
    Kind.DATE: Class.DATE,
    Kind.TIMESTAMP: Class.DATETIME,
    Kind.LIST: Class.LIST,
}


@dataclass(frozen=True)
class Scalar:
    """A value that exists when the rule runs. NULL is None."""

    expression: Expression
    cls: Class
    window: Named | None = None  # Of a row.

    def holding(self, expression: Expression) -> Scalar:
        return replace(self, expression=expression)

    @property
    def known(self) -> bool | int | float | str | None:
        """The value of a literal, and otherwise None."""
        return self.expression.value if isinstance(self.expression, Literal) else None


@dataclass(frozen=True, eq=False)
class Fields:
    """A record, or a struct in a list."""

    title: str
    values: Mapping[str, Scalar]


@dataclass(frozen=True, eq=False)
class Named:
    """A window or a stream, and what the record gives the columns of its common key."""

    element: Element
    common: Mapping[int, Scalar]


@dataclass(frozen=True)
class Unusable:
    """A variable that cannot be read, for this reason."""

    why: str


Value = Scalar | Fields | Named | Definition | Imported | Unusable | tuple["Value", ...]
NONE = Scalar(NULL, Class.NONE)


def of_column(expression: Expression) -> Scalar:
    return Scalar(expression, CLASSES[expression.type.kind])


def constant(value: object) -> Scalar:
    if value is None:
        return NONE
    if isinstance(value, bool):
        return Scalar(Literal(value, BOOLEAN), Class.BOOL)
    if isinstance(value, int) and abs(value) < 10**DIGITS_MAX:
        return Scalar(integer(value), Class.INT)
    if isinstance(value, float) and value - value == 0:
        return Scalar(Literal(value, DOUBLE), Class.FLOAT)
    if isinstance(value, str) and value == value.encode(errors="replace").decode():
        return Scalar(Literal(value, TEXT), Class.STR)
    raise Mistyped("No column can hold this value.")


def describe(value: Value) -> str:
    match value:
        case Scalar():
            return value.cls.value
        case Named():
            return f"the {'window' if value.element.is_window else 'stream'} {value.element.name}"
        case Fields():
            return "a record"
        case Imported():
            return value.name.removeprefix("builtins.")
    return "a tuple" if isinstance(value, tuple) else "a function"


def scalar(value: Value, *classes: Class) -> Scalar:
    """It may be None. With no classes, any will do that is not a quotient."""
    if isinstance(value, Scalar) and value.cls is Class.QUOTIENT and value.cls not in classes:
        raise Mistyped("A quotient may never end. Divide last, and round it there: round(a * b / c, 2).")
    if not isinstance(value, Scalar) or (classes and value.cls not in (*classes, Class.NONE)):
        names = [each.value for each in classes if each not in (Class.NUMBER, Class.QUOTIENT)] or ["a plain value"]
        cure = " Start it as Decimal(0)." if isinstance(value, Scalar) and value.cls is Class.NUMBER else ""
        raise Mistyped(f"This needs {' or '.join(names)}, not {describe(value)}.{cure}")
    return value


def column_named(columns: Sequence[Column], title: str, name: str) -> int:
    """As in SQL, case does not count."""
    folded = name.lower()
    for index, column in enumerate(columns):
        if column.name.lower() == folded and not column.hidden:
            return index
    names = [column.name for column in columns if not column.hidden]
    raise Mistyped(f"{title} has no column {name}.{did_you_mean(name, names)}")
