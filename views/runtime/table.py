"""Keyed rows that an event can change and take back.

A row's before-image is saved when a round first touches it. That one list gives the changes to pass on, the rows to
check, and the undo. A row that is vacated keeps its number and its key until the event is over, so undoing
is little more than copying the images back.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Self

from postline.views.plan.expressions import Expression
from postline.views.plan.types import Column
from postline.views.runtime.buffer import Arena, Buffer
from postline.views.runtime.datum import Row
from postline.views.runtime.hash_index import Probe
from postline.views.runtime.layout import Record
from postline.views.runtime.ordering import Ordering, Sort
from postline.views.runtime.rows import VACANT
from postline.views.runtime.schedule import ScheduledRows
from postline.views.runtime.spool import Spool
from postline.views.staging import Int, Var, block, count, routine, when

Reach = tuple["Table", Mapping[int, Expression]]
"""A table that a row will visit, and how some columns of its key follow from that row."""


class Table(ScheduledRows):
    def __init__(self, arena: Arena, columns: Sequence[Column], key: Sequence[int]) -> None:
        # A row's `twin` is its image's place in the list, and an image's is its row. Only a pair that agrees counts.
        super().__init__(arena, columns, key, twin=32)
        self.images = Spool(arena, self.layout)
        self.orderings: dict[Hashable, Ordering] = {}
        self.marks: dict[str, Buffer] = {}  # By watcher: a bit for each row, set whenever an event has changed it.

    def add_marks(self, watcher: str) -> Buffer:
        self.marks[watcher] = Buffer(self.arena, 8)
        return self.marks[watcher]

    def mark_all(self) -> None:
        for marks in self.marks.values():
            self._fill(marks)

    def _fill(self, marks: Buffer) -> None:
        whole_bytes, rest = divmod(self.top.held, 8)
        marks.replace(whole_bytes + 8)
        marks.memory[: whole_bytes + 1] = b"\xff" * whole_bytes + bytes([(1 << rest) - 1])

    def ordered(self, group_key: Sequence[int], sorts: Sequence[Sort] = ()) -> Ordering:
        """Call before any code is staged."""
        if (signature := (tuple(group_key), tuple(sorts))) not in self.orderings:
            self.orderings[signature] = Ordering(self, group_key, sorts)
        return self.orderings[signature]

    def reserve(self, values: Row, rows: Int | int = 1) -> None:
        super().reserve(values, rows)
        for ordering in self.orderings.values():
            ordering.reserve(values)
        for marks in self.marks.values():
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
        self._reinstate(row.value)
        return self.touch(row.value)

    def withdraw_vacated(self) -> None:
        """Take the rows that this round has vacated out of the orderings, or each later walk would step over them."""
        if self.orderings:
            with count(self.images.count.value, start=self.images.start.value) as index:
                row = self.images.at(index)["twin"]
                with when(self.at(row)["state"] == VACANT):
                    for ordering in self.orderings.values():
                        ordering.withdraw(row)

    def _reinstate(self, row: Int) -> None:
        for ordering in self.orderings.values():
            with when(ordering.is_withdrawn(row), likely=False):
                ordering.insert(row)

    def change(self, row: Int) -> Record:
        """Here every change starts with `touch`."""
        return self.at(row)

    def touch(self, row: Int) -> Record:
        """Call before changing a row. May give FULL."""
        record, images = self.at(row), self.images
        with block() as saving:
            twin = record["twin"]
            with when((twin >= images.start.value) & (twin < images.count.value)):
                saving.leave(images.at(twin)["twin"] == row)
            image = images.append()
            self.frozen.preserve(row, record.span)
            image.span.write(0, record.span)
            image["twin"], record["twin"] = row, images.count.value - 1
        return record

    @contextmanager
    def each_change(self, since: Int | int = 0) -> Iterator[tuple[Record, Record]]:
        """A row before a round changed it, and as it is now. `since` is a place in the list of images."""
        with count(self.images.count.value, start=since) as index:
            image = self.images.at(index)
            yield image, self.at(image["twin"])

    def each_of_round(self) -> AbstractContextManager[tuple[Record, Record]]:
        return self.each_change(self.images.start.value)

    def settle(self) -> None:
        """End the event, keeping its changes."""
        with self.images.each_of_event() as image:
            row = image["twin"]
            for marks in self.marks.values():
                marks.span.set_bit(row)
            self.reschedule(row)
            self._sweep(row)
        self.images.clear()

    @routine
    def undo(self) -> None:
        with count(-1, start=self.images.count.value - 1, step=-1) as index:
            image = self.images.at(index)
            self.at(image["twin"]).span.write(0, image.span)
            self._reinstate(image["twin"])
        with self.images.each_of_event() as image:
            self._sweep(image["twin"])
        self.images.clear()

    def _sweep(self, row: Int) -> None:
        with when(self.at(row)["state"] == VACANT, likely=False):
            self.remove(row)

    def is_like(self, old: Self) -> bool:
        return super().is_like(old) and self.orderings.keys() <= old.orderings.keys()

    def take_over(self, old: Self) -> None:
        super().take_over(old)
        for signature, ordering in self.orderings.items():
            ordering.take_over(old.orderings[signature])
        for watcher, marks in self.marks.items():
            marks.take_over(old.marks[watcher]) if watcher in old.marks else self._fill(marks)

    def tidy(self) -> None:
        super().tidy()
        for ordering in self.orderings.values():
            ordering.groups.tidy()

    @property
    def size_bytes(self) -> int:
        return super().size_bytes + sum(ordering.size_bytes for ordering in self.orderings.values())
