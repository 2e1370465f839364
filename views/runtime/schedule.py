"""Rows in the order in which they fall due. It follows their table between events, and so needs no undo."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Self

from postline.views.runtime.buffer import Buffer
from postline.views.runtime.datum import Datum, Row
from postline.views.runtime.hash_index import Probe
from postline.views.runtime.layout import Record
from postline.views.runtime.ordered_index import OrderedIndex
from postline.views.runtime.rows import VACANT, KeyedRows, Rows, is_live
from postline.views.staging import FALSE, Bool, Int, Span, routine, select, when

END_OF_TIME = 2**62


class Schedule:
    def __init__(self, rows: Rows, due_of: Callable[[Record], tuple[Datum, Int]]) -> None:
        """`due_of` gives a row's time, NULL for never, and a positive number of its own that settles ties."""
        self._rows, self._due_of = rows, due_of
        self._filed = Buffer(rows.arena, 16 * rows.arena.capacity)  # For each row those two numbers, or zeros.
        self._index = OrderedIndex(rows.arena, self._precedes, lambda row: self._entry(row).get(1))
        self._root, self.first, self.due = rows.arena.cell(), rows.arena.cell(), rows.arena.cell(END_OF_TIME)
        self.count = rows.arena.cell()

    def _entry(self, row: Int) -> Span:
        return self._filed.span.item(row, 16)

    def _precedes(self, a: Int, b: Int) -> Bool:
        return self._entry(a).load(0, 128) < self._entry(b).load(0, 128)

    def reserve(self, top: Int) -> None:
        self._filed.require(16 * top)
        self._index.reserve(top)

    def take_over(self, old: "Schedule") -> None:
        self._filed.take_over(old._filed)
        self._index.take_over(old._index)
        self._root.held, self.first.held = old._root.held, old.first.held
        self.due.held, self.count.held = old.due.held, old.count.held

    @routine
    def follow(self, row: Int) -> None:
        """Call after a row has changed, and before it is removed."""
        record, entry = self._rows.at(row), self._entry(row)
        due, place = self._due_of(record)
        filed = entry.load(0, 128)
        wanted = select(is_live(record) & ~due.null, due.number.signed(128) << 64 | place.unsigned(128), Int.of(0, 128))
        with when(wanted != filed):
            with when(filed != 0):
                self._root.value = self._index.remove(self._root.value, row)
            entry.store(0, wanted)
            self.count.value += (wanted != 0).as_int() - (filed != 0).as_int()
            with when(wanted != 0):
                self._root.value = self._index.insert(self._root.value, row)
            with when((row == self.first.value) | (wanted != 0) & (due.number <= self.due.value)):
                self.first.value = first = self._index.split(self._root.value, lambda _: FALSE)[1]
                self.due.value = select(first == 0, Int.of(END_OF_TIME), self._entry(first).get(1))


class ScheduledRows(KeyedRows):
    """Keeps its schedules right as rows come and go. Whoever changes a row in place calls `reschedule`."""

    _schedules: Mapping[str, Schedule] = MappingProxyType({})

    def add_schedule(self, name: str, due_of: Callable[[Record], tuple[Datum, Int]]) -> Schedule:
        self._schedules = {**self._schedules, name: Schedule(self, due_of)}
        return self._schedules[name]

    def reschedule(self, row: Int) -> None:
        for schedule in self._schedules.values():
            schedule.follow(row)

    def reserve(self, values: Row, rows: Int | int = 1) -> None:
        super().reserve(values, rows)
        for schedule in self._schedules.values():
            schedule.reserve(self.top.value + rows)

    def is_like(self, old: Self) -> bool:
        return super().is_like(old) and self._schedules.keys() == old._schedules.keys()

    def take_over(self, old: Self) -> None:
        super().take_over(old)
        for name, schedule in self._schedules.items():
            schedule.take_over(old._schedules[name])

    def put(self, values: Row, missed: Probe | None = None) -> Int:
        self.reschedule(row := super().put(values, missed))
        return row

    def remove(self, row: Int) -> None:
        self.change(row)["state"] = VACANT
        self.reschedule(row)
        super().remove(row)
