"""Rows on their way out of compiled code, written straight into Arrow's layout."""

from collections.abc import Collection, Sequence
from functools import partial

import pyarrow as pa

from postline.views.plan.types import BIGINT, BOOLEAN, TEXT, Column, Kind
from postline.views.runtime.buffer import Arena, Buffer
from postline.views.runtime.datum import Row
from postline.views.runtime.text import INLINE_BYTES, Text
from postline.views.staging import Span, either, when

CHUNK_BYTES = 3 << 20
_TEXT_BYTES_MAX = 2**31 - 1  # Of a column in one chunk, whose offsets have 32 bits.


def _item_bytes(column: Column) -> int:
    return 4 if column.type.is_bytes else max(int(column.type.arrow.bit_width) // 8, 1)


class Outbox:
    """One buffer is divided among the columns, and text has its own. When one is full, its rows leave as a chunk.

    Setting `count` back takes rows back, so long as Python has not been called on in between.
    """

    def __init__(self, arena: Arena, columns: Sequence[Column]) -> None:
        self._columns, self._event_rows = tuple(columns), arena.event_rows
        self.schema = pa.schema([(c.name, pa.binary() if c.type.kind is Kind.LIST else c.type.arrow) for c in columns])
        self._types, self._item_bytes = self.schema.types, [*map(_item_bytes, columns)]
        self._starts: list[int] = []  # In bytes a row. A nullable column's validity lies just before its values.
        self._row_bytes = 0
        for column in columns:
            self._starts.append(self._row_bytes + column.nullable)
            self._row_bytes = self._starts[-1] + _item_bytes(column)
        self.count, self._stride = arena.cell(), arena.cell(arena.capacity + 1)  # Text has one offset more than rows.
        self._fixed = Buffer(arena, self._stride.held * self._row_bytes, self._widen)
        self._texts = {
            index: Buffer(arena, arena.capacity, partial(self._lengthen, index))
            for index, column in enumerate(columns)
            if column.type.is_bytes
        }
        self._chunks: list[pa.RecordBatch] = []

    @classmethod
    def of(cls, arena: Arena, schema: pa.Schema, nullable: Collection[str] = ()) -> "Outbox":
        kinds = {kind.arrow: kind for kind in (BIGINT, BOOLEAN, TEXT)}
        return cls(arena, [Column(field.name, kinds[field.type], field.name in nullable) for field in schema])

    def append(self, row: Row) -> None:
        """May give FULL, and then adds nothing."""
        at, stride, fixed = self.count.value, self._stride.value, self._fixed.span
        with when(at + 1 >= stride, likely=False):
            self._fixed.give_full(stride)
        for index, (column, datum) in enumerate(zip(self._columns, row, strict=True)):
            start, datum = stride * self._starts[index], datum.canonical()
            if column.nullable:
                fixed.set_bit(((start - stride) << 3) + at, ~datum.null)
            if column.type.is_bytes:
                self._append_text(self._texts[index], fixed.part(start + (at << 2), 8), datum.text)
            elif column.type == BOOLEAN:
                fixed.set_bit((start << 3) + at, datum.is_true)
            else:
                fixed.store(start + at * _item_bytes(column), datum.number.signed(8 * _item_bytes(column)))
        self.count.value = at + 1

    @staticmethod
    def _append_text(data: Buffer, offsets: Span, text: Text) -> None:
        start = offsets.get(0, 32).unsigned(64)
        end = start + text.length
        data.require(end + INLINE_BYTES)
        with either(text.is_long, likely=False) as (long, short):
            with long:
                data.span.write(start, text.long_bytes)
            with short:
                text.store_inline(data.span.part(start, INLINE_BYTES))
        offsets.set(1, end.signed(32))

    def take(self) -> pa.Table | None:
        """The rows added since last time, if there are any."""
        if self.count.held:
            self._cut_chunk()
        chunks, self._chunks = self._chunks, []
        return pa.Table.from_batches(chunks) if chunks else None

    def _cut_chunk(self) -> bool:
        rows, self.count.held = self.count.held, 0
        if rows:
            arrays = [self._array(index, rows) for index in range(len(self._columns))]
            self._chunks.append(pa.RecordBatch.from_arrays(arrays, schema=self.schema))
        return rows > 0

    def _array(self, index: int, rows: int) -> pa.Array:
        column, stride, fixed = self._columns[index], self._stride.held, self._fixed.memory
        start, bitmap_bytes = stride * self._starts[index], (rows + 7) // 8
        is_text = index in self._texts
        size = bitmap_bytes if column.type.kind is Kind.BOOLEAN else (rows + is_text) * self._item_bytes[index]
        parts = [fixed[start - stride : start - stride + bitmap_bytes] if column.nullable else None]
        parts.append(values := fixed[start : start + size])
        if is_text:
            parts.append(self._texts[index].memory[: int.from_bytes(values[-4:], "little")])
        buffers = [None if part is None else pa.py_buffer(part) for part in parts]
        return pa.Array.from_buffers(self._types[index], rows, buffers)

    def _widen(self, _wanted: int) -> None:
        stride, was_cut = 4 * self._stride.held + self._event_rows.held, self._cut_chunk()
        if not was_cut or self._fixed.capacity.held < CHUNK_BYTES:
            self._stride.held = min(stride, CHUNK_BYTES // self._row_bytes + 1) if was_cut else stride
            self._fixed.replace(self._stride.held * self._row_bytes)

    def _lengthen(self, index: int, wanted_bytes: int) -> None:
        was_cut = self._cut_chunk()
        if not was_cut and wanted_bytes > _TEXT_BYTES_MAX:
            raise OverflowError(f"one event has put over 2 GB of text in {self._columns[index].name}")
        if not was_cut or wanted_bytes < CHUNK_BYTES:
            self._texts[index].replace(min(4 * wanted_bytes + 32 * self._event_rows.held, _TEXT_BYTES_MAX))
