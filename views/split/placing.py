"""Works out where the rows of each element lie.

What no keyed input influences is shared. The rest is sharded for as long as each row can be made from one shard's rows,
and merged from there on. Rules can close loops, so their targets start by holding the key in every column, and lose
that until nothing changes.
"""

from collections.abc import Sequence

from postline.views.plan.expressions import ColumnRef
from postline.views.plan.program import Access, Element, Join, Program
from postline.views.split.crossings import Crossing
from postline.views.split.holding import NOTHING, Holding, computed, declared, held_by, in_all, parts_of, whole_key
from postline.views.split.places import Place, Places, Rows
from postline.views.split.rules import written_by_rules
from postline.views.split.steps import selected


class Placing(Places):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        anything = frozenset(part for source in self.keyed for part in parts_of(source))
        for element in (each for each in program.elements if not each.sources):
            if element.name not in self.unshared:
                self.rows[element.name] = Rows.without_key(Place.SHARED, len(element.columns))
            elif element.access is Access.INPUT:
                self.rows[element.name] = Rows(Place.SHARDED, declared(element))
            else:
                self.rows[element.name] = Rows(Place.SHARDED, (anything,) * len(element.columns))
        while self._place_all():
            pass

    def _place_all(self) -> bool:
        """Whether a rule's target turned out to hold less than was assumed."""
        self.crossings, self.folded = [], set()
        for view in (each for each in self.program.elements if each.sources):
            self.rows[view.name] = self._place(view)
        before = dict(self.rows)
        for target, holding in written_by_rules(self):
            self.rows[target] = Rows(self[target], in_all([self.rows[target].holding, holding]))
        return self.rows != before

    def _place(self, view: Element) -> Rows:
        if view.changes_of:
            window = self.rows[view.changes_of]
            if window.place is Place.MERGED:
                cause = f"{self.program[view.changes_of].title} spans keys, so shards would change it in other steps"
                owner = next((rule.name for rule in self.program.procedures if rule.source == view.name), view.title)
                cure = "Take changes() of a window by common key."
                self.crossings.append(Crossing(owner, f"{cause} than one process. {cure}", ("CHANGES",)))
            place = Place.SHARED if window.place is Place.SHARED else Place.SHARDED
            return Rows(place, (*window.holding, NOTHING))
        rows = (
            self._joined(view.join)
            if view.join
            else self._united(view, [selected(self, view, s) for s in view.selects])
        )
        if rows.place is Place.SHARDED:
            rows = self._arranged(view, rows.holding)
        if rows.place is Place.SHARDED and (not view.is_window or self._stays(view, rows.holding)):
            return rows
        return Rows.without_key(Place.SHARED if rows.place is Place.SHARED else Place.MERGED, len(view.columns))

    def _stays(self, window: Element, row: Holding) -> bool:
        """Whether a row's own key decides its shard. Otherwise two shards could each publish it in turn."""
        return bool(whole_key(row[n] for n in window.key)) or any(self.numbers[window.name][n] for n in window.key)

    def _united(self, view: Element, branches: Sequence[Rows]) -> Rows:
        places, holding = {rows.place for rows in branches}, in_all(rows.holding for rows in branches)
        if len(places) == 1:
            return Rows(branches[0].place, holding)
        if self.program[view.sources[0]].is_window:
            return Rows(Place.MERGED, holding)
        shared = next(name for name, rows in zip(view.sources, branches, strict=True) if rows.place is Place.SHARED)
        self.refuse(view, self.mixing(view, shared), "UNION")
        return Rows(Place.SHARDED, in_all(rows.holding for rows in branches if rows.place is not Place.SHARED))

    def _joined(self, join: Join) -> Rows:
        left, right = self.rows[join.left], self.rows[join.right]
        places, width = {left.place, right.place}, len(left.holding) + len(right.holding) + 2
        if Place.MERGED in places or places == {Place.SHARED}:
            return Rows.without_key(Place.MERGED if Place.MERGED in places else Place.SHARED, width)
        pairs = [(held_by(a, left.holding), held_by(b, right.holding)) for a, b in join.equal]
        if places == {Place.SHARDED}:
            is_local = bool(whole_key(a & b for a, b in pairs))
        else:  # No shard can tell that a shared row has no partner anywhere.
            is_local = not (join.keeps_left if left.place is Place.SHARED else join.keeps_right)
        if not is_local:
            return Rows.without_key(Place.MERGED, width)
        sides = [[*left.holding], [*right.holding]]
        for values, held in zip(join.equal, pairs, strict=True):
            for side, value in zip(sides, values, strict=True):
                if isinstance(value, ColumnRef) and not (join.keeps_left or join.keeps_right):
                    side[value.index] = side[value.index].union(*held)
        absent = join.keeps_right, join.keeps_left
        holding = (NOTHING if can_lack else held for side, can_lack in zip(sides, absent, strict=True) for held in side)
        return Rows(Place.SHARDED, (*holding, NOTHING, NOTHING))

    def _arranged(self, view: Element, row: Holding) -> Rows:
        """What a grouping, a ranking or a hierarchy makes of sharded rows."""
        if grouping := view.grouping:
            keys = computed(grouping.keys, row)
            if whole_key(keys):
                return Rows(Place.SHARDED, computed(grouping.columns, keys))
            self.folded.add(view.name)
        elif view.top:
            if whole_key(computed(view.top.partition, row)):
                return Rows(Place.SHARDED, (*row, NOTHING))
        elif not view.is_ancestry:
            return Rows(Place.SHARDED, row)
        return Rows(Place.MERGED, ())
