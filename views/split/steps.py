"""A row's way through a SELECT, on a shard."""

from collections.abc import Sequence

from postline.views.plan.program import Element
from postline.views.plan.selects import Allocate, Lookup, Running, Select, Step, Unnest
from postline.views.split.holding import NOTHING, Held, computed, held_by, whole_key
from postline.views.split.places import Place, Places, Rows


def selected(places: Places, owner: Element, select: Select) -> Rows:
    walk = _Walk(places, owner, places.rows[select.source])
    walk.through(select.steps)
    return Rows(walk.place, computed(select.columns, walk.row))


class _Walk:
    def __init__(self, places: Places, owner: Element, source: Rows) -> None:
        self._places, self._owner = places, owner
        self.place, self.row = source.place, [*source.holding]

    def through(self, steps: Sequence[Step]) -> None:
        for step in steps:
            match step:
                case Lookup():
                    self._look_up(step)
                case Unnest():
                    self.row += [NOTHING] * len(step.items.type.fields)
                case Running():
                    self._run(step)
                case Allocate():
                    self._allocate(step)

    def _refuse(self, message: str, *near: str) -> None:
        self._places.refuse(self._owner, f"{self._owner.title} {message}", *near)

    def _look_up(self, lookup: Lookup) -> None:
        window, found = self._places.program[lookup.window], self._places.rows[lookup.window]
        holding: list[Held] = [*found.holding]
        named = (window.title, *(self._places.program[name].title for name in window.sources), "JOIN")
        name = "a subquery" if window.title == self._owner.title else window.title
        if found.place is Place.MERGED:
            cure = "Keep it by common key, or join it to a window instead of a stream."
            self._refuse(f"looks up {name}, which spans keys, so that no shard has its rows. {cure}", *named)
        elif found.place is Place.SHARDED and self.place is Place.SHARED:
            if not lookup.cross or lookup.aggregates:
                cure = "Give its stream a common_key and join by that, or visit the rows by CROSS JOIN and WHERE."
                self._refuse(f"looks up {name}, of which each shard has only its own keys. {cure}", *named)
        elif found.place is Place.SHARDED and not whole_key(holding[n] & held_by(v, self.row) for n, v in lookup.keys):
            cure = "Join by the whole common key, unchanged"
            cure += f", or take common_key off {name} to give every shard a copy." if window.common_key else "."
            self._refuse(f"looks up rows of {name} that may belong to another common key. {cure}", *named)
        if found.place is not Place.SHARED:
            self.place = Place.SHARDED
        for column, value in lookup.keys:
            if value.type == window.columns[column].type:
                holding[column] |= held_by(value, self.row)
        if lookup.aggregates or lookup.outer:
            holding = [NOTHING] * len(lookup.aggregates or holding)
        self.row += holding

    def _run(self, running: Running) -> None:
        if self.place is Place.SHARDED and not (running.numbers or whole_key(computed(running.partition, self.row))):
            self._refuse("runs OVER the records of several keys. Add the common key to PARTITION BY.", "OVER")
        self.row += [NOTHING] * len(running.aggregates)

    def _allocate(self, allocate: Allocate) -> None:
        before = self.place
        self.through(allocate.steps)
        if self.place is not before:
            cure = "Allocate over a window that has no common_key, or post the shares as keyed events."
            self._refuse(f"allocates one amount over the rows of several keys. {cure}", "ALLOCATE")
        self.row += [NOTHING] * len(allocate.shares)
