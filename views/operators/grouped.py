"""A window of groups. It holds each group's totals, and computes its row from them whenever it is read."""

from collections.abc import Sequence

from postline.views.functions.evaluator import Evaluator
from postline.views.functions.site import Site
from postline.views.operators.clocks import NO_TIME, Clock, time_of
from postline.views.operators.totals import Totals
from postline.views.operators.window import Window, state_unless
from postline.views.plan.expressions import Call
from postline.views.plan.program import Element
from postline.views.plan.selects import Grouping
from postline.views.plan.types import Column
from postline.views.runtime.datum import Datum, LazyRow, Row
from postline.views.runtime.layout import Record
from postline.views.runtime.rows import LIVE, VACANT, is_live
from postline.views.runtime.table import Reach
from postline.views.staging import FALSE, TRUE, Block, Bool, Int, when


class GroupedWindow(Window):
    def __init__(
        self, site: Site, element: Element, clock: Clock | None, grouping: Grouping, *, append_only: bool
    ) -> None:
        self._grouping = grouping
        self.totals = Totals(site, grouping.keys, grouping.aggregates, retractable=not append_only)
        super().__init__(site, element, clock, append_only=append_only)
        self.tables += self.totals.bags
        self._bags = [(bag, bag.ordered(self.totals.key)) for bag in self.totals.bags if element.retention]

    def _stored(self) -> tuple[Sequence[Column], Sequence[int]]:
        return self.totals.columns, self.totals.key

    def reaches(self) -> list[Reach]:
        return self.totals.reaches(self.table)

    def show(self, record: Record, showing: Block, again: Bool = TRUE) -> Row:
        if self.ageing:
            showing.leave(self.ageing.is_open(record))
        evaluate = Evaluator(self._site.repeating(again), self.totals.read(record))
        if self._grouping.having:
            showing.leave(~evaluate(self._grouping.having).is_true)
        return [evaluate(column) for column in self._grouping.columns]

    def latest(self, record: Record, showing: Block) -> Row:
        """Whether or not it is shown, so that a group which is open or fails HAVING expires too."""
        evaluate = Evaluator(Site(self._site.workspace, self._site.owner, True, TRUE), self.totals.read(record))
        return LazyRow(len(self._grouping.columns), lambda column: evaluate(self._grouping.columns[column]))

    def take(self, row: Row, retracts: Bool, time: Int) -> None:
        key = self.totals.key_of(row, retracts)
        group = self.table.obtain(key)
        if self.ageing:
            self.ageing.stamp(group, time, keeps_latest=is_live(group))
            if self.element.closes_at:
                with when(~is_live(group)):
                    self.ageing.open_until(group, time_of(Evaluator(self._site, key)(self.element.closes_at), NO_TIME))
        self.totals.fold(group, key, row, retracts)
        group["state"] = state_unless(retracts & self.totals.is_empty(group) if self.element.key else FALSE)

    def _finish_round(self) -> None:
        """Also computes each changed row, so that a fault shows now."""
        computes = any(isinstance(value, Call) for value in (self._grouping.having, *self._grouping.columns))
        if computes or self.totals.need_finishing:
            with self.table.each_of_round() as (_, group):
                self.totals.finish(group)
                with self.shown(group, again=FALSE):
                    pass

    def expire(self, record: Record) -> None:
        """A row that comes later starts the group afresh."""
        super().expire(record)
        for index, column in enumerate(self.totals.columns[len(self.totals.key) :], len(self.totals.key)):
            record.set(index, Datum.null_of(column.type))
        for bag, ordering in self._bags:
            with ordering.each_live(self.table.key_of(record)) as (row, _):
                entry = bag.touch(row)
                entry["state"] = VACANT
                entry.set(len(bag.key), Datum.of_int(0))

    def begin(self) -> None:
        """With no key, there is a row before any event."""
        self.table.obtain([])["state"] = LIVE
