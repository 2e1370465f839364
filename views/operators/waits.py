"""What parked events wait for.

A wait names a cause, which is a digest of a window and a key, and for an ASOF lookup a rank, so that a new rate wakes
only the events that it could serve. Waking one needlessly is harmless: it parks again. A woken wait has cause 0, so
those sort first, in the order in which their events arrived. An event's last wait also spells the key that it missed.
"""

from collections.abc import Sequence
from typing import Self

from postline.views.functions.comparison import micros
from postline.views.functions.reason import Reason
from postline.views.operators.window import Window
from postline.views.plan.expressions import Function
from postline.views.plan.selects import Lookup
from postline.views.plan.types import BIGINT, DATE, TEXT, TIMESTAMP, Column
from postline.views.runtime.buffer import Arena
from postline.views.runtime.datum import Datum, Row
from postline.views.runtime.hashing import digest
from postline.views.runtime.layout import Layout, Record
from postline.views.runtime.ordered_index import OrderedIndex
from postline.views.runtime.rows import Rows
from postline.views.runtime.spool import Spool
from postline.views.staging import Bool, Int, Var, ensure, loop, routine

_COLUMNS = [Column(name, BIGINT, nullable=False) for name in ("cause", "rank", "event", "input")]
_CAUSE, _RANK, _EVENT, _INPUT, MISSED_KEY = range(5)


class Cause:
    """How one lookup and the rows of its window name each other. A row can serve waits of its own rank or higher."""

    def __init__(self, window: Window, lookup: Lookup) -> None:
        self.window, self._columns = window, sorted((c for c, _ in lookup.keys), key=window.element.key.index)
        as_of = lookup.as_of
        types = {as_of.value.type, window.element.columns[as_of.column].type} if as_of else set()
        self._ranked = as_of.column if as_of and (types <= {DATE, TIMESTAMP} or types == {BIGINT}) else None
        self._forwards = bool(as_of and as_of.comparison in (Function.LESS, Function.LESS_OR_EQUAL))
        self.name = f"{window.element.name} {self._columns} {self._ranked} {self._forwards}"

    def sought(self, key: Row, moment: Datum | None) -> tuple[Int, Int]:
        rank = micros(moment) if moment and self._ranked is not None else Int.of(0)
        return digest(self.name, key) >> 1 | 1, ~rank if self._forwards else rank

    def supplied(self, record: Record) -> tuple[Int, Int]:
        key = [record.get(self.window.stored_index(column)) for column in self._columns]
        return self.sought(key, None if self._ranked is None else record.get(self.window.stored_index(self._ranked)))


class Awaited(Spool):
    """What the event under way will wait for, if it parks."""

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena, Layout(_COLUMNS[:_EVENT]))
        self.forbidden = arena.cell()  # Set where a later retry would not be the same event: a miss then rejects.
        self.missed_key = Reason(arena)  # Said by the miss that parks it.

    def clear(self) -> None:
        super().clear()
        self.forbidden.value = Int.of(0)

    def note(self, cause: Int, rank: Int) -> None:
        self.append().write([Datum.of_int(cause), Datum.of_int(rank)])


class _Order:
    """The waits, in the order of some of their columns."""

    def __init__(self, waits: Rows, columns: Sequence[int]) -> None:
        self._waits, self._columns = waits, columns
        self._root = waits.arena.cell()
        self.index = OrderedIndex(waits.arena, lambda a, b: _sorts_before([*self._of(a), a], [*self._of(b), b]))

    def _of(self, wait: Int) -> list[Int]:
        record = self._waits.at(wait)
        return [record.get(column).number for column in self._columns]

    def take_over(self, old: "_Order") -> None:
        self.index.take_over(old.index)
        self._root.held = old._root.held

    def insert(self, wait: Int) -> None:
        self._root.value = self.index.insert(self._root.value, wait)

    def remove(self, wait: Int) -> None:
        self._root.value = self.index.remove(self._root.value, wait)

    def first(self, leading: Int, *least: Int) -> Int:
        """The first wait that has this leading column and, after it, at least these values. Otherwise 0."""
        bound = [leading, *least]
        _, wait = self.index.split(self._root.value, lambda node: _sorts_before(self._of(node)[: len(bound)], bound))
        return wait * (self._of(wait)[0] == leading).as_int()


def _sorts_before(left: Sequence[Int], right: Sequence[Int]) -> Bool:
    before = left[0] < right[0]
    return before | (left[0] == right[0]) & _sorts_before(left[1:], right[1:]) if left[1:] else before


class Waits(Rows):
    def __init__(self, arena: Arena, awaited: Awaited) -> None:
        super().__init__(arena, [*_COLUMNS, Column("missed_key", TEXT, nullable=False)])
        self._by_cause, self._by_event = _Order(self, (_CAUSE, _RANK, _EVENT)), _Order(self, (_EVENT,))
        self._awaited, self.any_woken = awaited, arena.cell()

    def reserve(self, values: Row, rows: Int | int = 1) -> None:
        """With no values, it makes room to file the event under way."""
        super().reserve(values or [self._awaited.missed_key.text()], rows)
        for order in (self._by_cause, self._by_event):
            order.index.reserve(self.top.value + rows)

    def take_over(self, old: Self) -> None:
        super().take_over(old)
        self._by_cause.take_over(old._by_cause)
        self._by_event.take_over(old._by_event)
        self.any_woken.held = old.any_woken.held

    def put(self, values: Row) -> Int:
        wait = super().put(values)
        self._by_cause.insert(wait)
        self._by_event.insert(wait)
        return wait

    def remove(self, row: Int) -> None:
        self._by_cause.remove(row)
        self._by_event.remove(row)
        super().remove(row)

    @routine
    def file(self, event: Int, input_number: Int) -> None:
        last = Var(Int.of(0))
        with self._awaited.each_of_event() as record:
            last.value = self.put([*record.read(), Datum.of_int(event), Datum.of_int(input_number)])
        self.at(last.value).set(MISSED_KEY, self._awaited.missed_key.text())

    @routine
    def forget(self, event: Int) -> None:
        with loop() as forgetting:
            forgetting.leave((wait := self._by_event.first(event)) == 0)
            self.remove(wait)

    @routine
    def wake(self, cause: Int, rank: Int) -> None:
        with loop() as waking:
            waking.leave((wait := self._by_cause.first(cause, rank)) == 0)
            self._wake(wait)

    def wake_event(self, event: Int) -> None:
        ensure((wait := self._by_event.first(event)) != 0)
        self._wake(wait)

    def _wake(self, wait: Int) -> None:
        self._by_cause.remove(wait)
        self.change(wait).write([Datum.of_int(0), Datum.of_int(0)])
        self._by_cause.insert(wait)
        self.any_woken.value = Int.of(1)

    def first_woken(self) -> tuple[Bool, Int, Int]:
        """Whether there is one, its event and its input."""
        wait = self._by_cause.first(Int.of(0))
        self.any_woken.value = (wait != 0).as_int()
        return wait != 0, self.at(wait).get(_EVENT).number, self.at(wait).get(_INPUT).number
