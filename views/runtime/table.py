"""Keyed rows that an event can change and take back.

A row's before-image is saved when a round first touches it. That one list gives the changes to pass on, the rows to
check, and the undo. A row that is vacated keeps its place in the indexes until the event is over, so undoing
is only copying the images back.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from postline.views.plan.types import Column
from postline.views.runtime.buffer import Arena, Buffer
from postline.views.runtime.datum import Datum, Row
from postline.views.runtime.hash_index import Probe
from postline.views.runtime.layout import Record
from postline.views.runtime.ordered_index import OrderedIndex
from postline.views.runtime.rows import VACANT, KeyedRows
from postline.views.runtime.spool import Spool
from postline.views.staging import Bool, Int, Var, block, count, routine, when


class Table(KeyedRows):
    def __init__(self, arena: Arena, columns: Sequence[Column], key: Sequence[int]) -> None:
        # A row's `twin` is its image's place in the list, and an image's is its row. Only a pair that agrees counts.
        super().__init__(arena, columns, key, twin=32)
        self.images = Spool(arena, self.layout, self.heap)
        self.orderings: dict[int, Ordering] = {}
        self._marks: list[Buffer] = []

    def add_marks(self) -> Buffer:
        """A bit for each row, which is set whenever an event has changed the row."""
        self._marks.append(Buffer(self.arena, 8))
        return self._marks[-1]

    def reserve(self, values: Row, rows: Int | int = 1) -> None:
        super().reserve(values, rows)
        for ordering in self.orderings.values():
            ordering.reserve(values)
        for marks in self._marks:
            marks.require(((self.top.value + rows) >> 3) + 8)

    def add(self, key: Row, missed: Probe) -> Int:
        row = super().add(key, missed)
        for ordering in self.orderings.values():
            ordering.insert(row)
        return row

    def remove(self, row: Int) -> None:
        self._remove(row)

    @routine
    def _remove(self, row: Int) -> None:
        for ordering in self.orderings.values():
            ordering.remove(row)
        super().remove(row)

    def obtain(self, key: Row) -> Record:
        """The row of this key, made if need be, and ready to be changed. May give FULL."""
        probe = self.probe(key)
        row = Var(probe.row)
        with when(row.value == 0, likely=False):
            self.images.reserve()
            self.reserve(key)
            row.value = self.add(key, probe)
        return self.touch(row.value)

    def touch(self, row: Int) -> Record:
        """Call before changing a row. May give FULL."""
        record, images = self.at(row), self.images
        with block() as saving:
            twin = record["twin"]
            with when((twin >= images.start.value) & (twin < images.count.value)):
                saving.leave(images.at(twin)["twin"] == row)
            image = images.append()
            image.span.write(0, record.span)
            image["twin"], record["twin"] = row, images.count.value - 1
        return record

    @contextmanager
    def each_change(self, *, of_round: bool = False) -> Iterator[tuple[Record, Record]]:
        """A row before a round changed it, and as it is now."""
        with self.images.each_of_round() if of_round else self.images.each_of_event() as image:
            yield image, self.at(image["twin"])

    def settle(self) -> None:
        """End the event, keeping its changes."""
        with self.images.each_of_event() as image:
            row = image["twin"]
            for marks in self._marks:
                marks.span.set_bit(row)
            self._sweep(row)
        self.images.clear()

    @routine
    def undo(self) -> None:
        with count(-1, start=self.images.count.value - 1, step=-1) as index:
            image = self.images.at(index)
            self.at(image["twin"]).span.write(0, image.span)
        with self.images.each_of_event() as image:
            self._sweep(image["twin"])
        self.images.clear()

    def _sweep(self, row: Int) -> None:
        with when(self.at(row)["state"] == VACANT, likely=False):
            self.remove(row)

    def compact(self) -> None:
        super().compact()
        for ordering in self.orderings.values():
            ordering.groups.compact()

    @property
    def size_bytes(self) -> int:
        return super().size_bytes + sum(8 * self.top.held + o.groups.size_bytes for o in self.orderings.values())


class Ordering:
    """A table's rows, grouped by all of the key but one column, and ordered by that one."""

    def __init__(self, table: Table, column: int, less: Callable[[Datum, Datum], Bool]) -> None:
        self._table = table
        self._group_key = [index for index in table.key if index != column]
        columns = [table.layout.columns[index] for index in self._group_key]
        self.groups = KeyedRows(table.arena, columns, range(len(columns)), root=32, last=32, first=32)
        self.index = OrderedIndex(table.arena, lambda a, b: less(table.at(a).get(column), table.at(b).get(column)))

    def group(self, key: Row) -> Record:
        return self.groups.at(self.groups.find(key))

    def split(self, group: Record, is_early: Callable[[Int], Bool]) -> tuple[Int, Int]:
        """As in OrderedIndex. A group remembers its latest split, since events tend to come in order of time."""
        last, first = group["last"], group["first"]
        still_right = (last | first != 0) & ((last == 0) | is_early(last)) & ((first == 0) | ~is_early(first))
        with when(~still_right):
            group["last"], group["first"] = self.index.split(group["root"], is_early)
        return group["last"], group["first"]

    @routine
    def neighbour(self, root: Int, row: Int, backwards: bool) -> Int:
        if backwards:
            return self.index.split(root, lambda node: self.index.precedes(node, row))[0]
        return self.index.split(root, lambda node: ~self.index.precedes(row, node))[1]

    def _group_key_of(self, row: Int) -> Row:
        record = self._table.at(row)
        return [record.get(index) for index in self._group_key]

    def reserve(self, values: Row) -> None:
        self.groups.reserve(values)
        self.index.reserve(self._table.top.value + 1)

    def insert(self, row: Int) -> None:
        key = self._group_key_of(row)
        probe = self.groups.probe(key)
        group = Var(probe.row)
        with when(group.value == 0):
            group.value = self.groups.put(key, probe)
        record = self.groups.at(group.value)
        record["root"], record["last"], record["first"] = self.index.insert(record["root"], row), 0, 0

    def remove(self, row: Int) -> None:
        group = self.groups.find(self._group_key_of(row))
        record = self.groups.at(group)
        record["root"], record["last"], record["first"] = self.index.remove(record["root"], row), 0, 0
        with when(record["root"] == 0):
            self.groups.remove(group)
