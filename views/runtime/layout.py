"""Rows of fixed width: a few slots for their owner's bookkeeping, then the columns, packed with no padding."""

from collections.abc import Sequence

from postline.views.plan.types import Column, Kind, Type
from postline.views.runtime.datum import Datum, LazyRow, Row, word_bits
from postline.views.runtime.heap import Heap
from postline.views.staging import FALSE, Int, Span


def _stored_bits(kind: Type) -> tuple[int, ...]:
    return {Kind.BOOLEAN: (8,), Kind.DATE: (32,)}.get(kind.kind) or word_bits(kind)


class Layout:
    def __init__(self, columns: Sequence[Column], **slot_bits: int) -> None:
        self.columns = tuple(columns)
        self.slots: dict[str, tuple[int, int]] = {}
        self.offsets: list[int] = []
        self.width = 0
        for name, bits in slot_bits.items():
            self.slots[name] = self.width, bits
            self.width += bits // 8
        for column in columns:
            self.width += column.nullable  # A byte that says NULL, just before the value.
            self.offsets.append(self.width)
            self.width += sum(_stored_bits(column.type)) // 8

    @property
    def text_offsets(self) -> list[int]:
        return [offset for offset, column in zip(self.offsets, self.columns, strict=True) if column.type.is_bytes]


class Record:
    """One row's bytes. Without a heap it only points at long text, and so must not outlast the event."""

    def __init__(self, layout: Layout, span: Span, heap: Heap | None = None) -> None:
        self.layout, self.span, self._heap = layout, span, heap

    def __getitem__(self, slot: str) -> Int:
        return self.span.load(*self.layout.slots[slot]).unsigned(64)

    def __setitem__(self, slot: str, value: Int | int) -> None:
        offset, bits = self.layout.slots[slot]
        self.span.store(offset, Int.of(value, bits).unsigned(bits))

    def bytes_of(self, slot: str) -> Span:
        offset, bits = self.layout.slots[slot]
        return self.span.part(offset, bits // 8)

    def get(self, index: int) -> Datum:
        column, offset = self.layout.columns[index], self.layout.offsets[index]
        null = self.span.load(offset - 1, 8) != 0 if column.nullable else FALSE
        words = (self.span.load(offset + 8 * n, bits) for n, bits in enumerate(_stored_bits(column.type)))
        return Datum(column.type, tuple(word.signed(max(word.bits, 64)) for word in words), null)

    def set(self, index: int, datum: Datum) -> None:
        """May give FULL, leaving the column as it was."""
        column, offset = self.layout.columns[index], self.layout.offsets[index]
        datum = datum.canonical()
        if self._heap and column.type.is_bytes:
            self._heap.store(self.span.part(offset, 16), datum.text)
        else:
            for n, (word, bits) in enumerate(zip(datum.words, _stored_bits(column.type), strict=True)):
                self.span.store(offset + 8 * n, word.signed(bits))
        if column.nullable:
            self.span.store(offset - 1, datum.null.as_int(8))

    def read(self) -> list[Datum]:
        return [self.get(index) for index in range(len(self.layout.columns))]

    def in_place(self) -> Row:
        """As `read`, but each use loads its value anew. That keeps the code small while the record does not change."""
        return LazyRow(len(self.layout.columns), self.get)

    def write(self, row: Row) -> None:
        for index, datum in enumerate(row):
            self.set(index, datum)
