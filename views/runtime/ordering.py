"""A table's rows, grouped by some columns of its key and ordered by the rest.

Only the key is used, so a row has one place for as long as it exists. A group lasts while it has a withdrawn row
that could come back, so putting one back needs no room.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from postline.views.runtime.datum import RANK_MIN, Datum, Row
from postline.views.runtime.layout import Record
from postline.views.runtime.ordered_index import Cursor, OrderedIndex
from postline.views.runtime.rows import KeyedRows, is_live
from postline.views.staging import FALSE, Bool, Int, Var, block, loop, routine, select, when


class Sort(NamedTuple):
    column: int
    descending: bool = False
    nulls_first: bool = True


def precedes(left: Row, right: Row, sorts: Sequence[Sort]) -> Bool:
    before = Var(FALSE)
    with block() as comparing:
        for column, descending, nulls_first in sorts:
            a, b = left[column], right[column]
            order = b.compare(a) if descending else a.compare(b)
            if a.null is not FALSE or b.null is not FALSE:
                by_nulls = b.null.as_int() - a.null.as_int()
                order = select(a.null | b.null, by_nulls if nulls_first else -by_nulls, order)
            before.value = order < 0
            comparing.leave(order != 0)
    return before.value


class Ordering:
    def __init__(self, rows: KeyedRows, group_key: Sequence[int], sorts: Sequence[Sort]) -> None:
        self._rows, self.group_key = rows, group_key
        decided = {*group_key, *(sort.column for sort in sorts)}
        self._sorts = [*sorts, *(Sort(column) for column in rows.key if column not in decided)]
        columns = [rows.layout.columns[index] for index in group_key]
        self.groups = KeyedRows(rows.arena, columns, range(len(columns)), root=32, last=32, first=32)
        self._index = OrderedIndex(rows.arena, lambda a, b: self._precedes(a, b) != 0, self._rank)

    def _rank(self, row: Int) -> Int:
        if not self._sorts:
            return Int.of(0)
        column, descending, nulls_first = self._sorts[0]
        value = self._rows.at(row).get(column)
        null_rank = Int.of(RANK_MIN if nulls_first else ~RANK_MIN)
        return select(value.null, null_rank, ~value.rank() if descending else value.rank())

    @routine
    def _precedes(self, a: Int, b: Int) -> Int:
        return precedes(self._rows.at(a).in_place(), self._rows.at(b).in_place(), self._sorts).as_int()

    def group(self, key: Row) -> Record:
        return self.groups.at(self.groups.find(key))

    def cursor(self, key: Row, *, unless: Bool = FALSE, backwards: bool = False) -> Cursor:
        """Over a group's rows, vacant ones included. No row may be added to the table meanwhile."""
        return Cursor(self._index, select(unless, Int.of(0), self.group(key)["root"]), backwards=backwards)

    @contextmanager
    def each_live(self, key: Row, *, backwards: bool = False) -> Iterator[tuple[Int, Callable[[Bool], None]]]:
        """Each row, and a way to stop."""
        cursor = self.cursor(key, backwards=backwards)
        with loop() as scanning:
            scanning.leave((row := cursor.next()) == 0)
            scanning.repeat(~is_live(self._rows.at(row)))
            yield row, scanning.leave

    def split(self, group: Record, is_early: Callable[[Int], Bool]) -> tuple[Int, Int]:
        """As in OrderedIndex. A group remembers its latest split, since events tend to come in order of time."""
        last, first = group["last"], group["first"]
        still_right = (last | first != 0) & ((last == 0) | is_early(last)) & ((first == 0) | ~is_early(first))
        with when(~still_right):
            group["last"], group["first"] = self._index.split(group["root"], is_early)
        return group["last"], group["first"]

    @routine
    def end(self, root: Int, backwards: bool) -> Int:
        """The first row, or backwards the last."""
        return self._index.split(root, lambda _: Bool.of(backwards))[0 if backwards else 1]

    @routine
    def neighbour(self, root: Int, row: Int, backwards: bool) -> Int:
        if backwards:
            return self._index.split(root, lambda node: self._index.precedes(node, row))[0]
        return self._index.split(root, lambda node: ~self._index.precedes(row, node))[1]

    def take_over(self, old: "Ordering") -> None:
        self.groups.take_over(old.groups)
        self._index.take_over(old._index)

    def prefetch(self, group: Int) -> None:
        self._index.prefetch(root := self.groups.at(group)["root"])
        self._rows.prefetch(root)

    @property
    def size_bytes(self) -> int:
        return self._index.size_bytes(self._rows.top.held) + self.groups.size_bytes

    def _group_key_of(self, row: Int) -> list[Datum]:
        record = self._rows.at(row)
        return [record.get(index) for index in self.group_key]

    def reserve(self, values: Row) -> None:
        self.groups.reserve(values)
        self._index.reserve(self._rows.top.value + 1)

    @routine
    def insert(self, row: Int) -> None:
        key = self._group_key_of(row)
        probe = self.groups.probe(key)
        group = Var(probe.row)
        with when(group.value == 0):
            group.value = self.groups.put(key, probe)
        record = self.groups.at(group.value)
        record["root"], record["last"], record["first"] = self._index.insert(record["root"], row), 0, 0

    def is_withdrawn(self, row: Int) -> Bool:
        return self._index.was_removed(row)

    @routine
    def withdraw(self, row: Int) -> Int:
        """Gives the row's group, which is 0 if it was withdrawn before and the group has gone since."""
        group = self.groups.find(self._group_key_of(row))
        with when(~self.is_withdrawn(row)):
            record = self.groups.at(group)
            record["root"], record["last"], record["first"] = self._index.remove(record["root"], row), 0, 0
        return group

    def remove(self, row: Int) -> None:
        group = self.withdraw(row)
        with when((group != 0) & (self.groups.at(group)["root"] == 0)):
            self.groups.remove(group)
