"""Records on their way into compiled code: turned from Arrow's columns into rows, a block at a time."""

from collections.abc import Sequence
from dataclasses import replace

from postline.views.plan.types import BIGINT, HUGEINT, TEXT, Column, Kind, Type
from postline.views.runtime.arrays import ARRAY_BYTES, unpack_arrays
from postline.views.runtime.buffer import Arena, Buffer
from postline.views.runtime.layout import Layout, Record
from postline.views.staging import Int, Span, count, routine, shared, when

BLOCK_ROWS = 512


class Inbox:
    """Rows from `start` up to `end` are at hand. Any column may be NULL, and long text stays in the batch."""

    def __init__(self, arena: Arena, columns: Sequence[Column]) -> None:
        self._layout = Layout([replace(column, nullable=True) for column in columns], op=8)
        self._buffer = Buffer(arena, BLOCK_ROWS * self._layout.width)
        self.start, self.end = arena.cell(), arena.cell()

    def at(self, index: Int) -> Record:
        return Record(self._layout, self._buffer.span.item(index - self.start.value, self._layout.width))

    def given(self, records: Span, index: Int) -> Span:
        """The `_given` of a window's record."""
        columns = len(self._layout.columns)
        return unpack_arrays(records.rest((columns + 1) * ARRAY_BYTES), 1)[0].item(index, columns)

    def reach(self, records: Span, index: Int, total: Int) -> None:
        """Make sure that this row, which follows the last one reached, is at hand."""
        with when(index == self.end.value, likely=False):
            self._fill(records, index, (total - index).min(BLOCK_ROWS))

    @routine
    def _fill(self, records: Span, start: Int, rows: Int) -> None:
        layout, block = self._layout, self._buffer.span
        for number, (column, offset) in enumerate(zip(layout.columns, layout.offsets, strict=True)):
            array = records.part(number * ARRAY_BYTES, ARRAY_BYTES)
            _copy_column(array, start, rows, block.rest(offset - 1), Int.of(layout.width), _stored_as(column.type))
        self.start.value, self.end.value = start, start + rows
        (ops,) = unpack_arrays(records.rest(len(layout.columns) * ARRAY_BYTES), 1)
        with count(start + rows, start=start) as index:
            self.at(index)["op"] = ops.item(index, 1).byte(0)


def _stored_as(kind: Type) -> Type:
    """One type for each way of copying, so that few are compiled."""
    if kind.kind in (Kind.INTEGER, Kind.DECIMAL, Kind.TIMESTAMP):
        return HUGEINT if kind.is_wide else BIGINT
    return TEXT if kind.is_bytes else kind


@shared
def _copy_column(packed: Span, start: Int, rows: Int, target: Span, width: Int, kind: Type) -> None:
    (array,), field = unpack_arrays(packed, 1), Layout([Column("", kind)])
    with count(rows) as n:
        Record(field, target.part(n * width, field.width)).set(0, array.datum(start + n, kind))
