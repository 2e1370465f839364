"""An exit's values and records, and the words in which it asks the pass for rows and tells it of effects."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Context, Decimal
from enum import IntEnum
from typing import Any

from postline.views.events import Code
from postline.views.plan.program import Element
from postline.views.plan.types import BIGINT, DIGITS_MAX, Column, Kind
from postline.views.rules.values import column_named
from postline.views.runtime.messages import encode
from postline.views.sql.literals import Mistyped

Update = Callable[[list[Any], str, object], None]  # Takes a row's values, a column's name and its new value.
HEADING = struct.Struct("<xqxq")  # Of a request or an effect: two BIGINTs, as a message has them.
_WIDE = Context(prec=4 * DIGITS_MAX)
_CLASSES: dict[Kind, tuple[type, ...]] = {
    Kind.BOOLEAN: (bool,),
    Kind.INTEGER: (int, Decimal),
    Kind.DECIMAL: (int, Decimal),
    Kind.DOUBLE: (float, int),
    Kind.TEXT: (str,),
    Kind.DATE: (date,),
    Kind.TIMESTAMP: (datetime,),
}


class Asking(IntEnum):
    """Followed by a parameter's place and a key. The numbers are stored, as are those of Doing."""

    FIND = 0
    FIRST = 1
    NEXT = 2
    LAST = 3
    PREVIOUS = 4


class Doing(IntEnum):
    PUT = 0  # A parameter's place, and a row.
    DELETE = 1  # A parameter's place, and a key.
    REJECT = 2  # A code, and the reason.


class Refusal(Exception):
    """What a window or stream refuses. Unless the exit catches it, the event is rejected with this code."""

    def __init__(self, code: Code, reason: str) -> None:
        super().__init__(reason)
        self.code = code


def message(kind: int, number: int, values: Sequence[object], columns: Sequence[Column]) -> bytes:
    parts = (encode(value, column.type) for value, column in zip(values, columns, strict=True))
    return b"".join([HEADING.pack(kind, number), *parts])


def held(value: Any, column: Column) -> object:
    """The value as it would be read back."""
    kind = column.type
    if value is None:
        return None
    is_mistaken = kind.kind is not Kind.BOOLEAN and issubclass(
        type(value), datetime if kind.kind is Kind.DATE else bool
    )
    if is_mistaken or not issubclass(type(value), _CLASSES[kind.kind]):
        raise TypeError(f"{column.name} is {kind}, and cannot hold a {type(value).__name__}")
    if kind.is_exact:
        exact = Decimal(value)
        if not exact.is_finite() or (exact and exact.adjusted() >= kind.precision - kind.scale):
            raise Refusal(Code.ARITHMETIC, f"a value for {column.name} does not fit {kind}")
        if (kept := exact.quantize(Decimal(1).scaleb(-kind.scale, _WIDE), context=_WIDE)) != exact:
            raise Refusal(Code.BAD_VALUE, f"{column.name} has {kind.scale} places, and is given more. Round it.")
        if kind == BIGINT and not -(2**63) <= kept < 2**63:
            raise Refusal(Code.ARITHMETIC, f"a value for {column.name} does not fit {kind}")
        return int(kept) if kind.kind is Kind.INTEGER else kept or kept.copy_abs()
    if kind.kind is Kind.DOUBLE and not math.isfinite(value := value + 0.0):
        raise Refusal(Code.ARITHMETIC, f"a value for {column.name} does not fit {kind}")
    if kind.kind is Kind.TIMESTAMP:
        if value.utcoffset() is None:
            raise TypeError(f"{column.name} is an instant, so its datetime needs a time zone")
        return value.astimezone(UTC)
    return str.__str__(value) if kind.kind is Kind.TEXT else value


def stored(value: object, element: Element, column: Column) -> object:
    if value is None and not column.nullable:
        raise Refusal(Code.BAD_VALUE, f"{column.name} is missing or NULL, and {element.name} must have it")
    return held(value, column)


@dataclass
class Session:
    """One call. Once it is over, the pass has gone on, and nothing may be asked."""

    ask: Callable[[bytes], bytes]
    effects: list[bytes] = field(default_factory=list)
    is_over: bool = False

    def require_open(self) -> None:
        if self.is_over:
            raise RuntimeError("a window or stream can be used only during the call that it was handed to")


class Record:
    __slots__ = ("_Record__columns", "_Record__title", "_Record__update", "_Record__values")

    def __init__(self, title: str, columns: Sequence[Column], values: list[Any], update: Update | None = None):
        for name, value in (("title", title), ("columns", columns), ("values", values), ("update", update)):
            object.__setattr__(self, f"_Record__{name}", value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_Record__"):  # As `copy` asks, before there is anything.
            raise AttributeError(name)
        try:
            index = column_named(self.__columns, self.__title, name)
        except Mistyped as error:
            raise AttributeError(str(error)) from None
        value, fields = self.__values[index], self.__columns[index].type.fields
        return [Record("An item of this list", fields, item) for item in value] if fields and value else value

    def __setattr__(self, name: str, value: object) -> None:
        if self.__update is None:
            raise AttributeError("Only a row of a window can be changed, not a record.")
        self.__update(self.__values, name, value)

    def __repr__(self) -> str:
        shown = (f"{c.name}={value!r}" for c, value in zip(self.__columns, self.__values, strict=True) if not c.hidden)
        return f"{self.__title}({', '.join(shown)})"
