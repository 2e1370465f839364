"""A hierarchy's closure: a row for each node and each of its ancestors, itself included.

Linking a node to its parent pairs everything from the node down with everything from the parent up. Unlinking it
removes the same pairs. A parent needs no row of its own to count as an ancestor. A link that would
make a loop, where there is no event to refuse, is left out as if the parent were NULL.
"""

from postline.views.events import Code
from postline.views.functions.site import Site
from postline.views.operators.window import Window, state_unless
from postline.views.plan.derived import references
from postline.views.plan.program import Element
from postline.views.runtime.datum import Datum, Row
from postline.views.runtime.layout import Layout
from postline.views.runtime.ordering import Ordering
from postline.views.runtime.rows import is_live
from postline.views.runtime.spool import Spool
from postline.views.runtime.table import Reach
from postline.views.staging import Bool, Int, block, when

_NODE, _ANCESTOR, _DEPTH = range(3)


class AncestryWindow(Window):
    def __init__(self, site: Site, element: Element) -> None:
        super().__init__(site, element, None, append_only=False)
        self._by_node, self._by_ancestor = self.table.ordered([_NODE]), self.table.ordered([_ANCESTOR])
        self._above, self._below = (Spool(site.arena, Layout(element.columns[1:])) for _ in range(2))

    def reaches(self) -> list[Reach]:
        node, parent, _ = references(self.element)
        return [(self.table, {_NODE: node, _ANCESTOR: ancestor}) for ancestor in (node, parent)]

    def take(self, row: Row, retracts: Bool, time: Int) -> None:
        node, given = row[0].canonical(), row[1]
        self._write(node, node, Int.of(0), retracts)
        with block() as linking:
            linking.leave(given.null)
            parent = given.not_null().canonical()
            is_below = is_live(self.table.at(self.table.find([parent, node])))
            words = "in ", self._site.owner, ", ", parent, " cannot be the parent of ", node, ", which is above it"
            with when(~retracts & is_below, likely=False):
                workspace = self._site.workspace
                workspace.reason.reject(workspace.unrefusable.value == 0, Code.CYCLE, *words)
                workspace.values_nulled.value += 1
                linking.leave()
            linking.leave(retracts & ~is_live(self.table.at(self.table.find([node, parent]))) | is_below)
            self._gather(self._above, parent, self._by_node, _ANCESTOR)
            self._gather(self._below, node, self._by_ancestor, _NODE)
            with self._below.each_of_event() as lower, self._above.each_of_event() as upper:
                self._site.fan_out()
                self._write(lower.get(0), upper.get(0), lower.get(1).number + upper.get(1).number + 1, retracts)

    def _gather(self, relatives: Spool, start: Datum, ordering: Ordering, column: int) -> None:
        """Copied out, because the table grows while they are paired."""
        relatives.clear()
        relatives.append().write([start, Datum.of_int(0)])
        with ordering.each_live([start]) as (row, _), when((record := self.table.at(row)).get(_DEPTH).number > 0):
            relatives.append().write([record.get(column), record.get(_DEPTH)])

    def _write(self, node: Datum, ancestor: Datum, depth: Int, retracts: Bool) -> None:
        record = self.table.obtain([node, ancestor])
        record["state"] = state_unless(retracts)
        record.set(_DEPTH, Datum.of_int(depth))
