"""How compiled code writes one row, as a JSON object or as a key. The caller makes sure of the room."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from postline.adapters.adjustments import ADJUSTMENT
from postline.views.functions.spelling import SPELLING_BYTES_MAX, spell
from postline.views.plan.types import Column, Kind
from postline.views.runtime.arrays import Array
from postline.views.runtime.datum import Datum
from postline.views.staging import Bool, Int, Span, Var, block, count, either, give, loop, shared, when

STRIDE = 16  # Bytes are tested and copied this many at a time, so a write may run that far past its end.
ESCAPE_BYTES_MAX = 6


@dataclass(frozen=True)
class _Escapes:
    special: bytes
    controls: bool
    table: bytes  # Eight bytes for each byte: what stands for it, and last the length of that.

    @staticmethod
    def of(special: bytes, escape: Callable[[str], str], *, controls: bool) -> "_Escapes":
        escaped = special + bytes(range(32 if controls else 0))
        spellings = [escape(chr(byte)).encode() if byte in escaped else bytes([byte]) for byte in range(256)]
        return _Escapes(special, controls, b"".join(text.ljust(7, b"\0") + bytes([len(text)]) for text in spellings))

    def plain_bytes(self, stride: Span) -> Int:
        """How many bytes come before the first that may need an escape."""
        suspects = stride.matches(0, STRIDE, any_of=self.special, below=32 if self.controls else 0)
        return (suspects | 1 << STRIDE).trailing_zeros()


JSON_ESCAPES = _Escapes.of(b'"\\', lambda character: json.dumps(character)[1:-1], controls=True)
_PERCENT = _Escapes.of(b"%:", lambda character: f"%{ord(character):02X}", controls=False)


@shared
def _escape(data: Span, start: Int, length: Int, out: Span, escapes: _Escapes) -> Int:
    """Copy a part of `data`, and give the length written. It reads on past the part where it can, in whole strides."""
    table, read, written = Span.constant(escapes.table), Var(Int.of(0)), Var(Int.of(0))
    with loop():
        with when(data.holds(start + read.value, STRIDE), likely=True):
            stride = data.part(start + read.value, STRIDE)
            out.write(written.value, stride)
            plain = escapes.plain_bytes(stride).min(length - read.value)
            read.value += plain
            written.value += plain
        with when(read.value == length, likely=True):
            give(written.value)
        spelling = table.get(data.byte(start + read.value))
        out.store(written.value, spelling)
        read.value += 1
        written.value += spelling >> 56
    return written.value


class Line:
    """The output. The affix ends each object or starts each key, and comes with STRIDE bytes of padding."""

    def __init__(self, out: Span, affix: Span) -> None:
        self._out, self._affix, self.at = out, affix, Var(Int.of(0))

    def room(self, length: Int | int) -> Span:
        return self._out.part(self.at.value, length)

    def literal(self, text: bytes) -> None:
        if text:
            self._out.write(self.at.value, Span.constant(text.ljust(len(text) + -len(text) % 8)))
            self.at.value += len(text)

    def affix(self) -> None:
        length = self._affix.length - STRIDE
        with count(length, step=STRIDE) as offset:
            self._out.write(self.at.value + offset, self._affix.part(offset, STRIDE))
        self.at.value += length

    def text(self, data: Span, start: Int, length: Int, escapes: _Escapes) -> None:
        written = Var(length)
        with block() as copy:
            with when(data.holds(start, STRIDE), likely=True):  # Most text is short and plain, and needs no call.
                stride = data.part(start, STRIDE)
                plain = escapes.plain_bytes(stride)
                self.room(STRIDE).write(0, stride)
                copy.leave(plain >= length, likely=True)
            written.value = _escape(data, start, length, self._out.rest(self.at.value), escapes)
        self.at.value += written.value


class Field:
    """A column, and its value in the row being written."""

    def __init__(self, column: Column, array: Array, *, is_text: bool) -> None:
        self.column, self._array, self._is_text = column, array, is_text
        if column.type.kind is Kind.DATE:  # A date is dear to spell, and is mostly that of the row before.
            self._day, self._date = Var(Int.of(1 << 32)), Span.scratch(SPELLING_BYTES_MAX)

    def move_to(self, row: Int) -> Int:
        """Give the bytes of text that the value has."""
        self._row = row
        self._start, self._length = self._array.extent(row) if self._is_text else (Int.of(0), Int.of(0))
        return self._length

    @property
    def is_null(self) -> Bool:
        return self._array.is_null(self._row)

    @property
    def text(self) -> Span:
        return self._array.data.part(self._start, self._length)

    @property
    def datum(self) -> Datum:
        """Of a value that is neither NULL nor text."""
        return self._array.datum(self._row, self.column.type, nullable=False)

    @property
    def ends_in_letter(self) -> Bool:
        return self._array.data.byte(self._start + self._length - 1) > ord("9")

    def write(self, line: Line, escapes: _Escapes) -> None:
        if self._is_text:
            line.text(self._array.data, self._start, self._length, escapes)
            return
        datum = self.datum
        if datum.type.kind is Kind.DATE:
            with when(datum.number != self._day.value):
                self._day.value = datum.number
                spell(datum, self._date)
            line.room(STRIDE).write(0, self._date.part(0, STRIDE))
            line.at.value += len("2025-06-30")
        elif datum.type.kind is Kind.TIMESTAMP and b":" in escapes.special:
            time = Span.scratch(SPELLING_BYTES_MAX)
            line.text(time, Int.of(0), spell(datum, time), escapes)
        else:
            line.at.value += spell(datum, line.room(SPELLING_BYTES_MAX))


RowWriter = Callable[[Line, Sequence[Field]], None]


def write_object(line: Line, fields: Sequence[Field]) -> None:
    pending = b"{"  # Literal text is held back, so that neighbouring pieces are written as one.
    for index, field in enumerate(fields):
        name = (b"," if index else b"") + _json_name(field.column)
        if field.column == ADJUSTMENT:
            line.literal(pending)
            with when(~field.is_null):
                line.literal(name + b'"')
                field.write(line, JSON_ESCAPES)
                line.literal(b'"')
            pending = b""
            continue
        pending += name
        quote = b"" if field.column.type.kind in (Kind.BOOLEAN, Kind.INTEGER, Kind.DOUBLE) else b'"'
        if not field.column.nullable:
            line.literal(pending + quote)
            _write_json_value(line, field)
            pending = quote
            continue
        with either(field.is_null, likely=False) as (null, present):
            with null:
                line.literal(pending + b"null")
            with present:
                line.literal(pending + quote)
                _write_json_value(line, field)
                line.literal(quote)
        pending = b""
    line.literal(pending + b"}")
    line.affix()


def _json_name(column: Column) -> bytes:
    return json.dumps(column.name, ensure_ascii=False).encode() + b":"


def _write_json_value(line: Line, field: Field) -> None:
    if field.column.type.kind is not Kind.DOUBLE:
        field.write(line, JSON_ESCAPES)
        return
    is_word = field.ends_in_letter  # JSON has no number for inf or nan.
    with when(is_word):
        line.literal(b'"')
    field.write(line, JSON_ESCAPES)
    with when(is_word):
        line.literal(b'"')


def write_key(line: Line, fields: Sequence[Field]) -> None:
    line.affix()
    for index, field in enumerate(fields):
        line.literal(b":" if index else b"")
        with block() as value:
            if field.column.nullable:
                with when(field.is_null, likely=False):
                    line.literal(b"%00")
                    value.leave()
            field.write(line, _PERCENT)


def comes_as_text(column: Column) -> bool:
    return column.type.kind in (Kind.TEXT, Kind.DOUBLE)  # Arrow finds a double's shortest digits.


def fixed_bytes_max(columns: Sequence[Column]) -> int:
    """The room that a row may need, apart from its text and its affix."""
    return STRIDE + sum(len(_json_name(column)) + len(',""') + SPELLING_BYTES_MAX for column in columns)
