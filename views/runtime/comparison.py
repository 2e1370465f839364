"""A window's rows beside another version of them, which comes as Arrow."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from postline.views.plan.types import Column
from postline.views.runtime.arrays import pack_arrays
from postline.views.runtime.buffer import attempt
from postline.views.runtime.datum import same_rows
from postline.views.runtime.rows import is_live
from postline.views.runtime.table import Table
from postline.views.runtime.transfer import Show, read_arrays
from postline.views.staging import FALSE, Arguments, Int, Kernel, Span, block, count, give, routine, when

SAME, CHANGED, GONE = 0, 1, 2


class Comparer:
    def __init__(self, table: Table, columns: Sequence[Column], key: Sequence[int], show: Show) -> None:
        self._table, self._key, self._show = table, key, show
        self._columns = [replace(column, nullable=True) for column in columns]
        self._next = table.arena.cell()
        self.kernel = table.arena.kernel(self._compare_all)

    def compare(self, other: pa.Table, *, is_whole: bool) -> pa.Array:
        """Mark the rows that differ, for every watcher, and say what became of each of the other's.

        `other` has the window's columns, or else just its key's, and then no row is the same. If it `is_whole`, any
        row that it lacks differs.
        """
        table, names = self._table, [column.name for column in self._columns]
        differing = pa.py_buffer(bytearray([0xFF * is_whole]) * (table.top.held // 8 + 1))
        fates = pa.allocate_buffer(other.num_rows)
        start = 0
        for batch in other.to_batches():
            keys = pack_arrays(batch[names[column]] for column in self._key)
            values = pack_arrays(batch.columns) if batch.schema.names == names else None
            self._next.held = 0
            table.arena.run(self.kernel, keys, values, differing, fates.slice(start, batch.num_rows))
            start += batch.num_rows
        for marks in table.marks.values():
            _unite(marks.view(), differing, table.top.held)
        return pa.Array.from_buffers(pa.uint8(), other.num_rows, [None, fates])

    def _compare_all(self, arguments: Arguments) -> None:
        keys, values, differing, fates = (arguments.span() for _ in range(4))
        with count(fates.length, start=self._next.value) as index:
            self._next.value = index
            attempt(self._compare(keys, values, differing, fates, index))

    @routine
    def _compare(self, keys: Span, values: Span, differing: Span, fates: Span, index: Int) -> None:
        self._table.arena.scratch_size.value = Int.of(0)
        row = self._table.find(read_arrays(Arguments(keys), index, [self._columns[column] for column in self._key]))
        fates.set_byte(index, GONE)
        with block() as showing:
            showing.leave(~is_live(record := self._table.at(row)))
            shown = [value.canonical() for value in self._show(record, showing)]
            with when(values.length != 0), when(same_rows(shown, read_arrays(Arguments(values), index, self._columns))):
                fates.set_byte(index, SAME)
                differing.set_bit(row, FALSE)
                give(0)
            fates.set_byte(index, CHANGED)
            differing.set_bit(row)


@Kernel
def _unite(arguments: Arguments) -> None:
    """No bit is set past the last row."""
    marks, more, rows = arguments.span(), arguments.span(), arguments.integer()
    with count(rows >> 3) as n:
        marks.set_byte(n, marks.byte(n) | more.byte(n))
    with count(rows, start=rows & ~7) as row, when(more.bit(row)):
        marks.set_bit(row)
