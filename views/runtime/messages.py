"""Rows as bytes, between compiled code and an exit. Both sides are here, since they must agree.

Each value is a byte that says NULL, and then a word, or a length and text. A list has a 1 before each struct, and a 0
after the last. The log holds these bytes.
"""

import struct
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

from postline.views.plan.types import Column, Kind, Type
from postline.views.runtime.buffer import Arena
from postline.views.runtime.datum import Datum, Row, word_bits
from postline.views.runtime.lists import each_struct
from postline.views.runtime.text import Text
from postline.views.staging import Bool, Int, Span, Var

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


def write_message(arena: Arena, row: Row) -> Span:
    """At the end of the scratch, which it does not keep: it must be read before any text is computed. May give FULL."""
    taken, size = arena.scratch_size.value, Var(Int.of(0))

    def measure(part: Span) -> None:
        size.value += part.length

    def append(part: Span) -> None:
        out.write(size.value, part)
        size.value += part.length

    _each_part(row, measure)
    out, size.value = arena.take_scratch(size.value), Int.of(0)
    _each_part(row, append)
    arena.scratch_size.value = taken
    return out


def _each_part(row: Row, take: Callable[[Span], None]) -> None:
    for value in (each.canonical() for each in row):
        word = value.text.length if value.type.is_bytes else value.number
        head = Span.scratch(1 if value.type.kind is Kind.LIST else 1 + word.bits // 8)
        head.set_byte(0, value.null.as_int())
        if value.type.kind is not Kind.LIST:
            head.store(1, word)
        take(head)
        if value.type.kind is Kind.TEXT:
            take(value.text.bytes)
        elif value.type.kind is Kind.LIST:
            with each_struct(value, value.type, at_least_one=False) as fields:
                take(Span.constant(b"\1"))
                _each_part(fields, take)
            take(Span.constant(b"\0"))


class MessageReader:
    """For compiled code. Long text is not copied."""

    def __init__(self, message: Span) -> None:
        self._message, self._at = message, Var(Int.of(0))

    @property
    def is_done(self) -> Bool:
        return self._at.value >= self._message.length

    def value(self, kind: Type) -> Datum:
        at, bits = self._at.value, word_bits(kind)[0]
        null, word = self._message.byte(at) != 0, self._message.load(at + 1, bits)
        self._at.value = start = at + (1 + bits // 8)
        if not kind.is_bytes:
            return Datum(kind, (word,), null)
        self._at.value = start + word
        return Datum.of_text(Text.within(self._message, start, word), null)

    def row(self, columns: Sequence[Column]) -> list[Datum]:
        return [self.value(column.type) for column in columns]


def encode(value: Any, kind: Type) -> bytes:
    """A value that the type can hold exactly, and no list."""
    width = 16 if kind.is_wide else 8
    if value is None:
        return b"\1" + bytes(width)
    match kind.kind:
        case Kind.TEXT:
            return b"\0" + len(data := value.encode()).to_bytes(8, "little") + data  # type: ignore[no-any-return]
        case Kind.DOUBLE:
            return struct.pack("<xd", value)
        case Kind.DECIMAL:
            top, bottom = value.as_integer_ratio()
            value = top * 10**kind.scale // bottom
        case Kind.DATE:
            value = (value - _EPOCH.date()).days
        case Kind.TIMESTAMP:
            value = (value - _EPOCH) // _MICROSECOND
    return b"\0" + int(value).to_bytes(width, "little", signed=True)


def decode(message: bytes, columns: Sequence[Column], at: int = 0) -> tuple[list[Any], int]:
    """Python's values, and where they end. A list is a list of each struct's values."""
    values: list[Any] = []
    for column in columns:
        kind, is_null, start = column.type, message[at], at + 1
        if kind.kind is Kind.LIST:
            items, at = [], start + 1
            while message[at - 1]:
                item, end = decode(message, kind.fields, at)
                items.append(item)
                at = end + 1
            values.append(None if is_null else items)
            continue
        at = start + (16 if kind.is_wide else 8)
        word = int.from_bytes(message[start:at], "little", signed=True)
        if is_null:
            values.append(None)
        elif kind.kind is Kind.TEXT:
            values.append(message[at : (at := at + word)].decode())
        else:
            values.append(_FROM_WORD[kind.kind](word, kind))
    return values, at


_FROM_WORD: dict[Kind, Callable[[int, Type], object]] = {
    Kind.BOOLEAN: lambda word, _: bool(word),
    Kind.INTEGER: lambda word, _: word,
    Kind.DECIMAL: lambda word, kind: Decimal(f"{word}e-{kind.scale}"),
    Kind.DOUBLE: lambda word, _: struct.unpack("d", struct.pack("q", word))[0],
    Kind.DATE: lambda word, _: date.fromordinal(_EPOCH.toordinal() + word),
    Kind.TIMESTAMP: lambda word, _: _EPOCH + word * _MICROSECOND,
}
