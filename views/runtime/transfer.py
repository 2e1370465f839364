"""Copies between stored rows and Arrow: for readers, for sinks and for snapshots. Each compiles when first used."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import pyarrow as pa

from postline.views.plan.types import Column
from postline.views.runtime.arrays import Array, pack_arrays
from postline.views.runtime.buffer import Buffer, attempt
from postline.views.runtime.datum import Row
from postline.views.runtime.layout import Record
from postline.views.runtime.outbox import Outbox
from postline.views.runtime.rows import KeyedRows, Rows, is_live
from postline.views.staging import Arguments, Block, Int, Kernel, Packed, Span, Var, block, count, loop, routine, when

Show = Callable[[Record, Block], Row]
"""What readers see of a live record. It leaves the block if they see nothing."""


def read_arrays(arrays: Arguments, index: Int, columns: Sequence[Column]) -> Row:
    return [Array(arrays).datum(index, column.type, nullable=column.nullable).canonical() for column in columns]


class Copy:
    """Some rows at one moment, a slice at a time, with passes in between. There is at least one slice."""

    def __init__(self, slices: Iterator[pa.Table], release: Callable[[], None] | None = None) -> None:
        self._slices, self._release, self._is_closed = slices, release, False

    @staticmethod
    def of(rows: pa.Table) -> "Copy":
        return Copy(iter([rows]))

    def next(self) -> pa.Table | None:
        if self._is_closed:
            raise RuntimeError("the copy was given up")
        if (rows := next(self._slices, None)) is None:
            self.close()
        return rows

    def rest(self) -> pa.Table:
        with closing(self):
            return pa.concat_tables([*self._slices])

    def close(self) -> None:
        if self._release and not self._is_closed:
            self._release()
        self._slices, self._is_closed = iter(()), True


class Copier:
    def __init__(self, rows: Rows, columns: Sequence[Column], show: Show = lambda record, _: record.in_place()) -> None:
        self.rows, self._show, self._slice_bytes = rows, show, rows.arena.capacity << 12
        self._outbox, self._next = Outbox(rows.arena, columns), rows.arena.cell()
        self.schema = self._outbox.schema
        self._nothing = self.schema.empty_table()
        self.every_kernel, self.found_kernel = rows.arena.kernel(self._copy_every), rows.arena.kernel(self._copy_found)
        self.marked_kernel = rows.arena.kernel(self._copy_marked)

    def every(self) -> pa.Table:
        return self._nothing if self.is_empty else self._run(self.every_kernel, self.rows.view(), 0, None)

    @property
    def is_empty(self) -> bool:
        return not self.rows.count.held

    @property
    def is_large(self) -> bool:
        return self.rows.size_bytes > self._slice_bytes

    def slices(self) -> Copy:
        """The rows as they stand now. A small table is copied at once, and a large one can have one Copy at a time."""
        rows = self.rows
        if not self.is_large:
            return Copy.of(self.every())
        if rows.frozen.top.held:
            raise RuntimeError("these rows are already being copied")
        rows.frozen.begin(rows.top.held)
        return Copy(self._sliced(self._slice_bytes * rows.top.held // rows.size_bytes + 1), rows.frozen.end)

    def _sliced(self, step: int) -> Iterator[pa.Table]:
        frozen, width = self.rows.frozen, self.rows.layout.width
        for start in range(0, top := frozen.top.held, step):
            stop = min(start + step, top)
            yield self._run(self.every_kernel, self.rows.view().slice(0, stop * width), start, frozen.taken())
        for start in range(0, (aside := frozen.aside()).size // width, step):
            yield self._run(self.every_kernel, aside.slice(0, min((start + step) * width, aside.size)), start, None)

    def marked(self, marks: Buffer) -> pa.Table:
        """The rows whose bits are set, which clears them."""
        return self._run(self.marked_kernel, marks.view())

    def found(self, keys: pa.RecordBatch) -> pa.Table:
        return self._run(self.found_kernel, keys.num_rows, pack_arrays(keys.columns))

    def _run(self, kernel: Kernel, *arguments: int | pa.Buffer | Packed | None) -> pa.Table:
        self._next.held = 0
        if self.rows.arena.run(kernel, *arguments):
            raise RuntimeError("a stored row cannot be computed")
        table = self._outbox.take()
        return self._nothing if table is None else table

    @routine
    def _copy(self, row: Span) -> None:
        self.rows.arena.scratch_size.value = Int.of(0)
        with block() as showing:
            record = Record(self.rows.layout, row.part(0, self.rows.layout.width))
            showing.leave(~is_live(record))
            self._outbox.append(self._show(record, showing))

    def _copy_every(self, arguments: Arguments) -> None:
        """From some row on. If there are bits that say which are taken, it passes those over and marks the others."""
        rows, start, taken, width = arguments.span(), arguments.integer(), arguments.span(), self.rows.layout.width
        with count(rows.length.divided(width)[0], start=self._next.value.max(start)) as row, block() as taking:
            self._next.value = row
            with when(taken.length != 0):
                taking.leave(taken.bit(row))
            attempt(self._copy(rows.item(row, width)))
            with when(taken.length != 0):
                taken.set_bit(row)

    def _copy_marked(self, arguments: Arguments) -> None:
        marks = arguments.span()
        with count((self.rows.top.value + 63) >> 6, start=self._next.value) as word:
            self._next.value = word
            self._prefetch_marked(marks, word + 1)
            with loop() as bits:
                bits.leave((pending := marks.get(word)) == 0)
                attempt(self._copy(self.rows.at((word << 6) + pending.trailing_zeros()).span))
                marks.set(word, pending & (pending - 1))

    def _prefetch_marked(self, marks: Span, word: Int) -> None:
        with block() as within:
            within.leave(~marks.holds(word << 3, 8))
            pending = Var(marks.get(word))
            with loop() as bits:
                bits.leave(pending.value == 0)
                self.rows.prefetch((word << 6) + pending.value.trailing_zeros())
                pending.value &= pending.value - 1

    def _copy_found(self, arguments: Arguments) -> None:
        rows = self.rows
        if not isinstance(rows, KeyedRows):
            raise TypeError("these rows have no key")
        with count(arguments.integer(), start=self._next.value) as index:
            self._next.value = index
            columns = [replace(rows.layout.columns[column], nullable=True) for column in rows.key]
            attempt(self._copy(rows.at(rows.find(read_arrays(arguments.packed(), index, columns))).span))


class Saver(Copier):
    """Copies rows out in their stored columns, and back in."""

    def __init__(self, rows: Rows) -> None:
        super().__init__(rows, rows.layout.columns)
        self._clear, self._add = rows.arena.kernel(self._remove_all), rows.arena.kernel(self._add_all)

    def load(self, table: pa.Table) -> None:
        """Replace the rows."""
        if not table.schema.equals(self.schema):
            raise ValueError(f"a snapshot has other columns than the program: {table.schema.names}")
        if self.rows.count.held:
            self._clear()
        for batch in filter(len, table.to_batches()):
            self._run(self._add, table.num_rows - self.rows.count.held, batch.num_rows, pack_arrays(batch.columns))

    def _remove_all(self, _: Arguments) -> None:
        with count(self.rows.top.value) as row, when(is_live(self.rows.at(row))):
            self.rows.remove(row)

    def _add_all(self, arguments: Arguments) -> None:
        to_come = arguments.integer()  # Room is made for all at once, and not by doubling.
        with count(arguments.integer(), start=self._next.value) as index:
            self._next.value = index
            values = read_arrays(arguments.packed(), index, self.rows.layout.columns)
            self.rows.reserve(values, to_come - index)
            self.rows.put(values)
