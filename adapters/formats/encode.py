"""Rows as JSON objects and as keys, written by compiled code for every sink.

In JSON a decimal, a date and a time are strings. A key is its values joined by colons, as in `AC0000042:EUR`, with
`%` and `:` inside a value percent-encoded and `%00` for NULL, so that distinct keys are spelled differently.

An adjustment's object or map ends with its mark, and no other has that field.

Output comes in chunks of bounded size, which need not match those of the input, or of another encoding of it.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import TypeAlias

import pyarrow as pa

from postline.adapters.adjustments import is_marked, shown
from postline.adapters.formats.encode_row import (
    ESCAPE_BYTES_MAX,
    STRIDE,
    Field,
    Line,
    RowWriter,
    comes_as_text,
    fixed_bytes_max,
    write_key,
    write_object,
)
from postline.adapters.formats.msgpack_row import write_map
from postline.views.plan.types import Column, Kind
from postline.views.runtime.arrays import Array, pack_arrays
from postline.views.staging import Arguments, Int, Kernel, count, give, select, when

CHUNK_BYTES = 4 << 20  # Only a chunk of one row is ever larger.
_CHUNK_ROWS_MAX = 1 << 16
_ROW_BYTES_MAX = 2**31 - 1  # What Arrow's offsets can count.
_SMALL_BATCH_ROWS = 1024  # Batches smaller than this on average are cheaper to join than to encode one by one.

Rows: TypeAlias = pa.Table | pa.RecordBatch


class JsonEncoder:
    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = tuple(columns)
        _encoder(write_object, self._columns).kernel.compile()

    def encode(self, rows: Rows, suffix: bytes = b"") -> pa.ChunkedArray:
        return json_rows(self._columns, rows, suffix)


class MsgpackEncoder:
    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = tuple(columns)
        self._encoder = _encoder(write_map, self._columns, spells_doubles=False)
        self._encoder.kernel.compile()

    def encode(self, rows: Rows, suffix: bytes = b"") -> pa.ChunkedArray:
        encoder = self._encoder
        if is_marked(rows):
            encoder = _encoder(write_map, shown(self._columns, rows), spells_doubles=False)
        return pa.chunked_array(list(encoder.chunks(rows, suffix)), pa.binary())


def json_rows(columns: Sequence[Column], rows: Rows, suffix: bytes = b"") -> pa.ChunkedArray:
    """A JSON object of these columns for each row, as binary."""
    return pa.chunked_array(list(_encoder(write_object, shown(columns, rows)).chunks(rows, suffix)), pa.binary())


def json_lines(columns: Sequence[Column], rows: Rows) -> Iterator[pa.Buffer]:
    """JSON Lines, in pieces that end with a line."""
    return (chunk.buffers()[2] for chunk in _encoder(write_object, shown(columns, rows)).chunks(rows, b"\n"))


def keys(columns: Sequence[Column], rows: Rows, prefix: bytes = b"") -> pa.ChunkedArray:
    """The key made of these columns for each row, as binary."""
    return pa.chunked_array(list(_encoder(write_key, tuple(columns)).chunks(rows, prefix)), pa.binary())


def prepare(columns: Sequence[Column], key_columns: Sequence[Column]) -> None:
    """Compile now what the first use would."""
    _encoder(write_object, tuple(columns)).kernel.compile()
    _encoder(write_key, tuple(key_columns)).kernel.compile()


class _Encoder:
    """Compiled code fills a chunk for as long as the next row is sure to fit."""

    def __init__(self, write_row: RowWriter, columns: tuple[Column, ...], *, spells_doubles: bool = True) -> None:
        self._write_row, self._columns = write_row, columns
        self._names = [column.name for column in columns]
        self._schema = pa.schema(column.arrow for column in columns)
        self._texts = [
            index
            for index, column in enumerate(columns)
            if comes_as_text(column) and (spells_doubles or column.type.kind is not Kind.DOUBLE)
        ]
        self._doubles = [index for index in self._texts if columns[index].type.kind is Kind.DOUBLE]
        self._fixed_bytes_max = fixed_bytes_max(columns)
        self.kernel = Kernel(self._fill)

    def _fill(self, arguments: Arguments) -> Int:
        """Give the count of rows written or, if not even one fits, minus the bytes that it may need."""
        arrays = arguments.packed()
        fields = [Field(column, Array(arrays), is_text=n in self._texts) for n, column in enumerate(self._columns)]
        first, stop = arguments.integer(), arguments.integer()
        affix, offsets, out = arguments.span(), arguments.span(), arguments.span()
        line = Line(out, affix)
        offsets.set(0, Int.of(0, 32))
        with count(stop, start=first) as row:
            text_bytes = sum((field.move_to(row) for field in fields), Int.of(0))
            needed = affix.length + self._fixed_bytes_max + text_bytes * ESCAPE_BYTES_MAX
            with when(line.at.value + needed > out.length, likely=False):
                give(select(row == first, -needed, row - first))
            self._write_row(line, fields)
            offsets.set(row - first + 1, line.at.value.unsigned(32))
        return stop - first

    def chunks(self, rows: Rows, affix: bytes) -> Iterator[pa.Array]:
        affix += bytes(STRIDE)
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
        bytes_max = rows * (self._fixed_bytes_max + len(affix)) + text_bytes * ESCAPE_BYTES_MAX
        while done < rows:
            stop = min(rows, done + (1 if needed else _CHUNK_ROWS_MAX))
            offsets = pa.allocate_buffer(4 * (stop - done + 1))
            out = pa.allocate_buffer(needed or min(bytes_max, CHUNK_BYTES))
            written = self.kernel(packed, done, stop, affix, offsets, out)
            needed = max(-written, 0)
            if needed > _ROW_BYTES_MAX:
                raise ValueError(f"a row with over {_ROW_BYTES_MAX // ESCAPE_BYTES_MAX >> 20} MiB of text is too large")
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
