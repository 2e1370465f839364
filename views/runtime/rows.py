"""Rows that outlast an event, by number. Row 0 is all zeros and stands for none; freed numbers are used again.

Adding comes in two steps, so that a caller can finish refusing before it starts changing: `reserve` may give FULL,
and after it adding cannot.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import pyarrow as pa

from postline.views.plan.types import ROWS_MAX, Column
from postline.views.runtime.buffer import Arena, Buffer
from postline.views.runtime.datum import Row, same_rows
from postline.views.runtime.frozen import Frozen
from postline.views.runtime.hash_index import HashIndex, Probe
from postline.views.runtime.hashing import hash_row
from postline.views.runtime.heap import Heap
from postline.views.runtime.layout import Layout, Record
from postline.views.staging import FALSE, Bool, Int, Var, either, ensure

VACANT, LIVE, FREE = 0, 1, 2  # A row's state. One that is vacant holds only its key, for the rest of an event.
_NEXT_FREE = 1  # Where a free row names the next one, just after its state.


def is_live(record: Record) -> Bool:
    return record["state"] == LIVE


def _holds(new: Column, old: Column) -> bool:
    widened = replace(old.type, precision=max(old.type.precision, new.type.precision))
    return (new.name, new.type, new.nullable) == (old.name, widened, old.nullable)


class Rows:
    def __init__(self, arena: Arena, columns: Sequence[Column], **slot_bits: int) -> None:
        self.arena = arena
        self.layout = Layout(columns, state=8, **slot_bits)
        self.heap = Heap(arena)
        self._buffer = Buffer(arena, arena.capacity * self.layout.width)
        self.top, self.count, self._free = arena.cell(1), arena.cell(), arena.cell()
        self.frozen = Frozen(arena, self.layout.width)
        self._text_offsets = self.layout.text_offsets

    def at(self, row: Int) -> Record:
        return Record(self.layout, self._buffer.span.item(row, self.layout.width), self.heap)

    def change(self, row: Int) -> Record:
        """As `at`, for a row that is about to change."""
        self.frozen.preserve(row, (record := self.at(row)).span)
        return record

    def view(self) -> pa.Buffer:
        return self._buffer.view().slice(0, self.top.held * self.layout.width)

    def reserve(self, values: Row, rows: Int | int = 1) -> None:
        """Make sure of room for more rows, and for the text among these values."""
        ensure(self.top.value + rows < ROWS_MAX)
        self._buffer.require((self.top.value + rows) * self.layout.width)
        self.heap.reserve([datum.canonical().text for datum in values if datum.type.is_bytes])

    def allocate(self) -> Int:
        """A row of zeros, which is vacant."""
        row = Var(self._free.value)
        with either(row.value == 0) as (fresh, reused):
            with fresh:
                row.value = self.top.value
                self.top.value += 1
            with reused:
                span = self.change(row.value).span
                self._free.value = span.load(_NEXT_FREE, 32).unsigned(64)
                span.fill()
        self.count.value += 1
        return row.value

    def put(self, values: Row) -> Int:
        """Add a whole, live row."""
        row = self.allocate()
        record = self.at(row)
        record.write(values)
        record["state"] = LIVE
        return row

    def remove(self, row: Int) -> None:
        record = self.change(row)
        record["state"] = FREE
        record.span.store(_NEXT_FREE, self._free.value.unsigned(32))
        self._free.value = row
        self.count.value -= 1

    def prefetch(self, row: Int) -> None:
        width = self.layout.width
        for offset in (*range(0, min(width - 1, 256), 64), width - 1):
            self._buffer.span.prefetch(row * width + offset)

    def is_like(self, old: Self) -> bool:
        """Whether it can take the other's memory over as it is."""
        mine, theirs = self.layout.columns, old.layout.columns
        return (
            self.layout.offsets == old.layout.offsets
            and self.layout.width == old.layout.width
            and all(map(_holds, mine, theirs))
        )

    def take_over(self, old: Self) -> None:
        self._buffer.take_over(old._buffer)
        self.heap.take_over(old.heap)
        self.top.held, self.count.held, self._free.held = old.top.held, old.count.held, old._free.held

    def tidy(self) -> None:
        """Called between passes, to do a slice of any work that would otherwise hold one up."""
        if self._text_offsets and not self.frozen.top.held:  # Rows that are set aside point at their text too.
            self.heap.compact(self._buffer, self.top.held, self.layout.width, self._text_offsets)

    @property
    def size_bytes(self) -> int:
        return self.top.held * self.layout.width + self.heap.size_bytes


class KeyedRows(Rows):
    """Rows with a hash index on some columns. Keys must be canonical."""

    def __init__(self, arena: Arena, columns: Sequence[Column], key: Sequence[int], **slot_bits: int) -> None:
        super().__init__(arena, columns, **slot_bits)
        self.key = tuple(key)
        self.index = HashIndex(arena)

    def key_of(self, record: Record) -> Row:
        return [record.get(column) for column in self.key]

    def hash(self, key: Row) -> Int:
        return hash_row(self.arena.seed.value, key)

    def probe(self, key: Row) -> Probe:
        return self.index.probe(self.hash(key), lambda row: same_rows(self.key_of(self.at(row)), key))

    def find(self, key: Row) -> Int:
        return self.probe(key).row

    def reserve(self, values: Row, rows: Int | int = 1) -> None:
        super().reserve(values, rows)
        self.index.reserve(self.count.value + rows)

    def add(self, key: Row, missed: Probe) -> Int:
        """A row with only its key set, which is vacant."""
        row = self.allocate()
        record = self.at(row)
        for column, datum in zip(self.key, key, strict=True):
            record.set(column, datum)
        self.index.add(missed, row)
        return row

    def put(self, values: Row, missed: Probe | None = None) -> Int:
        key = [values[column].canonical() for column in self.key]
        row = self.add(key, missed or self.index.probe(self.hash(key), lambda _: FALSE))
        record = self.at(row)
        for column, datum in enumerate(values):
            if column not in self.key:
                record.set(column, datum)
        record["state"] = LIVE
        return row

    def remove(self, row: Int) -> None:
        self.index.remove(self.hash(self.key_of(self.at(row))), row)
        super().remove(row)

    def take_over(self, old: Self) -> None:
        super().take_over(old)
        self.index.take_over(old.index)

    def tidy(self) -> None:
        super().tidy()
        self.index.grow_ahead(self.count.held)

    @property
    def size_bytes(self) -> int:
        return super().size_bytes + self.index.size_bytes
