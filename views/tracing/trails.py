"""Which reference rows each row in an event is made from.

A trail is a link, and all the links that it leads back to. A link notes one row that a lookup found, or joins two
trails. There is always a current trail: writing a row to a spool stores it, and reading the row takes it up again.
So a trail follows its row through views, posting rules and totals, and nothing lasts beyond the event.
"""

from postline.views.plan.program import Element
from postline.views.plan.types import BIGINT, Column
from postline.views.runtime.buffer import Arena, Buffer
from postline.views.runtime.datum import Datum, Row, joined, same_rows
from postline.views.runtime.layout import Layout, Record
from postline.views.runtime.outbox import Outbox
from postline.views.runtime.spool import Spool
from postline.views.runtime.table import Table
from postline.views.staging import FALSE, TRUE, Bool, Int, Var, block, count, select, when

REFERENCES_MAX = 100  # For one event.
CHANGE = Column("_change", BIGINT, nullable=False)


class References:
    """Of one window: the rows that the event has found, and those that bear on a change, after its number."""

    def __init__(self, arena: Arena, window: Element) -> None:
        self.window, layout = window, Layout(window.visible_columns)
        self.found, self.reported = Spool(arena, layout), Spool(arena, layout)
        self.outbox = Outbox(arena, [CHANGE, *window.visible_columns])


class Trails:
    def __init__(self, arena: Arena) -> None:
        self.arena, self.current = arena, arena.cell()
        self.references: dict[str, References] = {}
        # Links and windows are numbered from 1, and 0 is none.
        self._links = Spool(arena, Layout([], left=32, right=32, window=16, row=32, is_reached=8))

    def add_window(self, window: Element) -> None:
        """Call before any code is staged."""
        if window.name not in self.references:
            self.references[window.name] = References(self.arena, window)

    def note(self, window: Element, row: Row) -> None:
        """Add a row to the current trail."""
        found = self.references[window.name].found
        found.append().write([row[index] for index, column in enumerate(window.columns) if not column.hidden])
        number = [*self.references].index(window.name) + 1
        self.current.value = self._link(self.current.value, 0, number, found.count.value - 1)

    def both(self, left: Int, right: Int) -> Int:
        trail = Var(select(left == 0, right, left))
        with when((left != 0) & (right != 0) & (left != right)):
            trail.value = self._link(left, right, 0, 0)
        return trail.value

    def _link(self, left: Int, right: Int | int, window: int, row: Int | int) -> Int:
        link = self._links.append()
        link["left"], link["right"], link["window"], link["row"], link["is_reached"] = left, right, window, row, 0
        return self._links.count.value

    def reach(self, trail: Int) -> None:
        """Have it reported."""
        with when(trail != 0):
            self._links.at(trail - 1)["is_reached"] = 1

    def report(self, change: Int) -> Bool:
        """Hand out each distinct row of the trails that were reached, and say whether there were too many."""
        with count(-1, start=self._links.count.value - 1, step=-1) as index:
            with when((link := self._links.at(index))["is_reached"] != 0):
                self.reach(link["left"])
                self.reach(link["right"])
        reported, has_more = Var(Int.of(0)), Var(FALSE)
        with block() as reporting, self._links.each_of_event() as link, when(link["is_reached"] != 0):
            for number, references in enumerate(self.references.values(), 1):
                with when(link["window"] == number), block() as adding:
                    row = references.found.at(link["row"]).in_place()
                    with references.reported.each_of_event() as earlier:
                        adding.leave(same_rows(earlier.in_place(), row))
                    with when(reported.value == REFERENCES_MAX):
                        has_more.value = TRUE
                        reporting.leave()
                    references.reported.append().write(row)
                    references.outbox.append(joined([Datum.of_int(change)], row))
                    reported.value += 1
        return has_more.value

    def clear(self) -> None:
        self.current.value = Int.of(0)
        self._links.clear()
        for references in self.references.values():
            references.found.clear()
            references.reported.clear()


class TrailSpool(Spool):
    """Takes the place of a spool that is still empty."""

    def __init__(self, trails: Trails, plain: Spool) -> None:
        vars(self).update(vars(plain))
        self._trails, self._stored = trails, Buffer(trails.arena, 8 * trails.arena.capacity)

    def reserve(self) -> None:
        super().reserve()
        self._stored.require(8 * (self.count.value + 1))

    def append(self) -> Record:
        self.reserve()
        self._stored.span.set(self.count.value, self._first_trail())
        return super().append()

    def _first_trail(self) -> Int:
        return self._trails.current.value

    def at(self, index: Int | int) -> Record:
        self._trails.current.value = self._stored.span.get(index)
        return super().at(index)


class TrailImages(TrailSpool):
    """A row's change has the trails of all that touched it in the round."""

    def _first_trail(self) -> Int:
        return Int.of(0)

    def extend_trail(self, index: Int, trail: Int) -> None:
        self._stored.span.set(index, self._trails.both(self._stored.span.get(index), trail))


def follow(trails: Trails, table: Table) -> None:
    """Have trails pass through a table, from what touches a row to what reads its change."""
    images, touch = TrailImages(trails, table.images), table.touch

    def touch_on_trail(row: Int) -> Record:
        trail = trails.current.value
        record = touch(row)
        images.extend_trail(record["twin"], trail)
        trails.current.value = trail
        return record

    vars(table).update(images=images, touch=touch_on_trail)
