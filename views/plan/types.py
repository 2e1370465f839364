"""The types of values, and how each is laid out in Arrow."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

import pyarrow as pa

DIGITS_MAX = 38
DIGITS_IN_64_BITS = 18
QUOTIENT_SCALE = 12
QUOTIENT_BITS = 256  # Of its numerator, and of its denominator.
ROWS_MAX = 1 << 31  # In one window.
MICROS_PER_DAY = 86_400_000_000
DAY_MIN, DAY_MAX = -719_162, 2_932_896  # 0001-01-01 and 9999-12-31, in days since 1970.


class Kind(Enum):
    BOOLEAN = auto()
    INTEGER = auto()
    DECIMAL = auto()
    QUOTIENT = auto()  # An exact fraction. It exists inside an expression, never in a column.
    DOUBLE = auto()
    TEXT = auto()
    DATE = auto()
    TIMESTAMP = auto()
    LIST = auto()  # Of flat structs. It can only be passed on and unnested, and no window or output holds one.


@dataclass(frozen=True)
class Type:
    kind: Kind
    precision: int = 0
    scale: int = 0
    fields: tuple[Column, ...] = ()  # Of a list's structs, each nullable.

    def __str__(self) -> str:
        if self.kind is Kind.DECIMAL:
            return f"DECIMAL({self.precision}, {self.scale})"
        if self.kind is Kind.INTEGER:
            return "BIGINT" if self == BIGINT else "HUGEINT"
        if self.kind is Kind.LIST:
            return f"STRUCT({', '.join(f'{field.name} {field.type}' for field in self.fields)})[]"
        return self.kind.name

    @property
    def is_bytes(self) -> bool:
        """Whether compiled code holds a value as it does text."""
        return self.kind in (Kind.TEXT, Kind.LIST)

    @property
    def is_exact(self) -> bool:
        return self.kind in (Kind.INTEGER, Kind.DECIMAL, Kind.QUOTIENT)

    @property
    def is_wide(self) -> bool:
        """Whether a value needs 128 bits."""
        return self.precision > DIGITS_IN_64_BITS and (
            self.kind is not Kind.INTEGER or self.precision != BIGINT.precision
        )

    @property
    def arrow(self) -> pa.DataType:
        if self.is_wide:
            return pa.decimal128(self.precision, self.scale)
        if self.kind is Kind.DECIMAL:
            return pa.decimal64(self.precision, self.scale)
        if self.kind is Kind.LIST:
            return pa.list_(pa.struct([field.arrow for field in self.fields]))
        return _ARROW[self.kind]


def decimal(precision: int, scale: int) -> Type:
    return Type(Kind.DECIMAL, precision, scale)


BOOLEAN = Type(Kind.BOOLEAN)
BIGINT = Type(Kind.INTEGER, 19)
HUGEINT = Type(Kind.INTEGER, DIGITS_MAX)  # What a SUM of integers widens to.
QUOTIENT = Type(Kind.QUOTIENT)
DOUBLE = Type(Kind.DOUBLE)
TEXT = Type(Kind.TEXT)
DATE = Type(Kind.DATE)
TIMESTAMP = Type(Kind.TIMESTAMP)

_ARROW = {
    Kind.BOOLEAN: pa.bool_(),
    Kind.INTEGER: pa.int64(),
    Kind.DOUBLE: pa.float64(),
    Kind.TEXT: pa.string(),
    Kind.DATE: pa.date32(),
    Kind.TIMESTAMP: pa.timestamp("us", "UTC"),
}


@dataclass(frozen=True)
class Column:
    """A hidden column completes a window's key where the SELECT left part of it out. Readers never see it."""

    name: str
    type: Type
    nullable: bool = True
    hidden: bool = False

    @property
    def arrow(self) -> pa.Field:
        return pa.field(self.name, self.type.arrow)
