"""Rows as JSON objects and as keys, written by compiled code for every sink.

In JSON a decimal, a date and a time are strings. A key is its values joined by colons, as in `AC0000042:EUR`, with
`%` and `:` inside a value percent-encoded and `%00` for NULL, so that distinct keys are spelled differently.

Output comes in chunks of bounded size, which need not match those of the input, or of another encoding of it.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import pyarrow as pa

from postline.views.functions.spelling import SPELLING_BYTES_MAX, spell
from postline.views.plan.types import Column, Kind
from postline.views.runtime.arrays import Array, pack_arrays
from postline.views.staging import (
    Arguments,
    Int,
    Kernel,
    Span,
    Var,
    block,
    count,
    either,
    give,
    loop,
    select,
    shared,
    when,
)

CHUNK_BYTES = 4 << 20  # Only a chunk of one row is ever larger.
_CHUNK_ROWS_MAX = 1 << 16
_ROW_BYTES_MAX = 2**31 - 1  # What Arrow's offsets can count.
_SMALL_BATCH_ROWS = 1024  # Batches smaller than this on average are cheaper to join than to encode one by one.
_STRIDE = 16  # Bytes are tested and copied this many at a time, so a write may run that far past its end.
_ESCAPE_BYTES_MAX = 6

Rows: TypeAlias = pa.Table | pa.RecordBatch


def json_rows(columns: Sequence[Column], rows: Rows, suffix: bytes = b"") -> pa.ChunkedArray:
    """A JSON object of these columns for each row, as binary."""
    return pa.chunked_array(list(_encoder(_write_object, tuple(columns)).chunks(rows, suffix)), pa.binary())


def json_lines(columns: Sequence[Column], rows: Rows) -> Iterator[pa.Buffer]:
    """JSON Lines, in pieces that end with a line."""
    return (chunk.buffers()[2] for chunk in _encoder(_write_object, tuple(columns)).chunks(rows, b"\n"))


def keys(columns: Sequence[Column], rows: Rows, prefix: bytes = b"") -> pa.ChunkedArray:
    """The key made of these columns for each row, as binary."""
    return pa.chunked_array(list(_encoder(_write_key, tuple(columns)).chunks(rows, prefix)), pa.binary())


def prepare(columns: Sequence[Column], key_columns: Sequence[Column]) -> None:
    """Compile now what the first use would."""
    _encoder(_write_object, tuple(columns)).kernel.compile()
    _encoder(_write_key, tuple(key_columns)).kernel.compile()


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

    def suspects(self, stride: Span) -> Int:
        """A bit for each byte that may need an escape."""
        return stride.matches(0, _STRIDE, any_of=self.special, below=32 if self.controls else 0)


_JSON = _Escapes.of(b'"\\', lambda character: json.dumps(character)[1:-1], controls=True)
_PERCENT = _Escapes.of(b"%:", lambda character: f"%{ord(character):02X}", controls=False)


@shared
def _escape(data: Span, start: Int, length: Int, out: Span, escapes: _Escapes) -> Int:
    """Copy a part of `data`, and give the length written. Reading on past the part keeps short text to one step."""
    table, read, written = Span.constant(escapes.table), Var(Int.of(0)), Var(Int.of(0))
    with loop():
        with when(data.holds(start + read.value, _STRIDE), likely=True):
            stride = data.part(start + read.value, _STRIDE)
            out.write(written.value, stride)
            plain = (escapes.suspects(stride) | 1 << _STRIDE).trailing_zeros().min(length - read.value)
            read.value += plain
            written.value += plain
        with when(read.value == length, likely=True):
            give(written.value)
        spelling = table.get(data.byte(start + read.value))
        out.store(written.value, spelling)
        read.value += 1
        written.value += spelling >> 56
    return written.value


class _Line:
    """The output, with room for the row being written."""

    def __init__(self, out: Span, at: Int, affix: Span) -> None:
        self._out, self._affix, self.at = out, affix, Var(at)

    def literal(self, text: bytes) -> None:
        if text:
            self._out.write(self.at.value, Span.constant(text.ljust(len(text) + -len(text) % 8)))
            self.at.value += len(text)

    def affix(self) -> None:
        length = self._affix.length - _STRIDE
        with count(length, step=_STRIDE) as offset:
            self._out.write(self.at.value + offset, self._affix.part(offset, _STRIDE))
        self.at.value += length

    def text(self, data: Span, start: Int, length: Int, escapes: _Escapes) -> None:
        self.at.value += _escape(data, start, length, self._out.rest(self.at.value), escapes)

    def spelled(self, column: Column, array: Array, row: Int) -> None:
        datum = array.datum(row, column.type, nullable=False)
        self.at.value += spell(datum, self._out.part(self.at.value, SPELLING_BYTES_MAX))


_Field = tuple[Column, Array]
_RowWriter = Callable[[_Line, Sequence[_Field], Int], None]


def _write_object(line: _Line, fields: Sequence[_Field], row: Int) -> None:
    pending = b"{"  # Literal text is held back, so that neighbouring pieces are written as one.
    for index, (column, array) in enumerate(fields):
        pending += (b"," if index else b"") + _json_name(column)
        quote = b"" if column.type.kind in (Kind.BOOLEAN, Kind.INTEGER, Kind.DOUBLE) else b'"'
        if not column.nullable:
            line.literal(pending + quote)
            _write_json_value(line, column, array, row)
            pending = quote
            continue
        with either(array.is_null(row), likely=False) as (null, present):
            with null:
                line.literal(pending + b"null")
            with present:
                line.literal(pending + quote)
                _write_json_value(line, column, array, row)
                line.literal(quote)
        pending = b""
    line.literal(pending + b"}")
    line.affix()


def _json_name(column: Column) -> bytes:
    return json.dumps(column.name, ensure_ascii=False).encode() + b":"


def _write_json_value(line: _Line, column: Column, array: Array, row: Int) -> None:
    if column.type.kind is Kind.TEXT:
        line.text(array.data, *array.extent(row), _JSON)
    elif column.type.kind is Kind.DOUBLE:
        start, length = array.extent(row)
        is_word = array.data.byte(start + length - 1) > ord("9")  # JSON has no number for inf or nan.
        with when(is_word):
            line.literal(b'"')
        line.text(array.data, start, length, _JSON)
        with when(is_word):
            line.literal(b'"')
    else:
        line.spelled(column, array, row)


def _write_key(line: _Line, fields: Sequence[_Field], row: Int) -> None:
    line.affix()
    for index, (column, array) in enumerate(fields):
        line.literal(b":" if index else b"")
        with block() as value:
            if column.nullable:
                with when(array.is_null(row), likely=False):
                    line.literal(b"%00")
                    value.leave()
            if _comes_as_text(column):
                line.text(array.data, *array.extent(row), _PERCENT)
            elif column.type.kind is Kind.TIMESTAMP:
                time = Span.scratch(SPELLING_BYTES_MAX)
                line.text(time, Int.of(0), spell(array.datum(row, column.type, nullable=False), time), _PERCENT)
            else:
                line.spelled(column, array, row)


def _comes_as_text(column: Column) -> bool:
    return column.type.kind in (Kind.TEXT, Kind.DOUBLE)  # Arrow finds a double's shortest digits.


class _Encoder:
    """Compiled code fills a chunk for as long as the next row is sure to fit."""

    def __init__(self, write_row: _RowWriter, columns: tuple[Column, ...]) -> None:
        self._write_row, self._columns = write_row, columns
        self._names = [column.name for column in columns]
        self._schema = pa.schema(column.arrow for column in columns)
        self._doubles = [index for index, column in enumerate(columns) if column.type.kind is Kind.DOUBLE]
        self._texts = [index for index, column in enumerate(columns) if _comes_as_text(column)]
        self._fixed_bytes_max = _STRIDE + sum(len(_json_name(column)) + 3 + SPELLING_BYTES_MAX for column in columns)
        self.kernel = Kernel(self._fill)

    def _fill(self, arguments: Arguments) -> Int:
        """Give the count of rows written or, if not even one fits, minus the bytes that it may need."""
        arrays = arguments.packed()
        fields = [(column, Array(arrays)) for column in self._columns]
        first, stop = arguments.integer(), arguments.integer()
        affix, offsets, out = arguments.span(), arguments.span(), arguments.span()
        line = _Line(out, Int.of(0), affix)
        offsets.set(0, Int.of(0, 32))
        with count(stop, start=first) as row:
            text_bytes = sum((fields[index][1].extent(row)[1] for index in self._texts), Int.of(0))
            needed = affix.length + self._fixed_bytes_max + text_bytes * _ESCAPE_BYTES_MAX
            with when(line.at.value + needed > out.length, likely=False):
                give(select(row == first, -needed, row - first))
            self._write_row(line, fields, row)
            offsets.set(row - first + 1, line.at.value.unsigned(32))
        return stop - first

    def chunks(self, rows: Rows, affix: bytes) -> Iterator[pa.Array]:
        affix += bytes(_STRIDE)
        for batch in _batches(rows.select(self._names)):
            arrays = batch.columns
            if not batch.schema.equals(self._schema) and batch.schema.types != self._schema.types:
                raise TypeError(f"expected columns of {self._schema.types}, not {batch.schema.types}")
            for index in self._doubles:
                arrays[index] = arrays[index].cast(pa.string())
            yield from self._encode(arrays, batch.num_rows, affix)

    def _encode(self, arrays: list[pa.Array], rows: int, affix: bytes) -> Iterator[pa.Array]:
        packed, done, needed = pack_arrays(arrays), 0, 0
        text_bytes = sum(arrays[index].get_total_buffer_size() for index in self._texts)
        bytes_max = rows * (self._fixed_bytes_max + len(affix)) + text_bytes * _ESCAPE_BYTES_MAX
        while done < rows:
            stop = min(rows, done + (1 if needed else _CHUNK_ROWS_MAX))
            offsets = pa.allocate_buffer(4 * (stop - done + 1))
            out = pa.allocate_buffer(needed or min(bytes_max, CHUNK_BYTES))
            written = self.kernel(packed, done, stop, affix, offsets, out)
            needed = max(-written, 0)
            if needed > _ROW_BYTES_MAX:
                raise ValueError(
                    f"a row with over {_ROW_BYTES_MAX // _ESCAPE_BYTES_MAX >> 20} MiB of text is too large"
                )
            if not needed:
                length = memoryview(offsets).cast("i")[written]
                yield pa.Array.from_buffers(pa.binary(), written, [None, offsets, out.slice(0, length)], 0)
                done += written


_encoder = cache(_Encoder)


def _batches(rows: Rows) -> list[pa.RecordBatch]:
    if isinstance(rows, pa.RecordBatch):
        return [rows]
    batches: list[pa.RecordBatch] = rows.to_batches()
    if len(batches) > 1 + rows.num_rows // _SMALL_BATCH_ROWS:
        batches = rows.combine_chunks().to_batches()
    return batches
