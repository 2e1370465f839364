"""Checks, which judge what one event wrote once it has been through every view."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from postline.views.events import Code
from postline.views.functions.evaluator import Evaluator
from postline.views.functions.reason import Phrase, listing
from postline.views.functions.site import Site
from postline.views.operators.totals import Totals
from postline.views.plan.expressions import columns_read
from postline.views.plan.program import Check, Element
from postline.views.plan.selects import Grouping
from postline.views.runtime.datum import Row
from postline.views.runtime.layout import Record
from postline.views.runtime.table import Table
from postline.views.staging import Bool, routine, when

EachRow = Callable[[], AbstractContextManager[Row]]


class RowCheck:
    def __init__(self, site: Site, check: Check, element: Element, written: EachRow) -> None:
        self._site, self._check, self._element, self._written = site, check, element, written
        self.scratch: list[Table] = []  # The end of every event must undo these.

    @routine
    def run(self) -> None:
        with self._written() as row:
            columns = self._element.columns
            telling = dict.fromkeys([*self._element.key, *columns_read(self._check.condition)])
            self._judge(row, {columns[n].name: n for n in telling if not columns[n].hidden})

    def _judge(self, row: Row, telling: dict[str, int]) -> None:
        fails = ~Evaluator(self._site, row)(self._check.condition).is_true
        self._fail(fails, " for " if telling else "", *listing(telling, [row[n] for n in telling.values()]))

    def _fail(self, condition: Bool, *details: Phrase) -> None:
        words = f"check {self._check.name} on {self._element.name} ({self._check.sql}) fails"
        self._site.reason.reject(condition, Code.CHECK_FAILED, words, *details)


class GroupCheck(RowCheck):
    """Judges totals of the rows, as double entry does."""

    def __init__(self, site: Site, check: Check, grouping: Grouping, element: Element, written: EachRow) -> None:
        super().__init__(site, check, element, written)
        self._grouping, self._totals = grouping, Totals(site, grouping.keys, grouping.aggregates)
        self._groups = Table(site.arena, self._totals.columns, self._totals.key) if grouping.keys else None
        self.scratch += filter(None, [self._groups, *self._totals.bags])

    @routine
    def run(self) -> None:
        if self._groups:
            self._fold(self._groups.obtain)
            with self._groups.each_change() as (_, group):
                self._judge_group(group)
        else:
            only = self._totals.scratch()
            self._fold(lambda _: only)
            with when(~self._totals.is_empty(only)):
                self._judge_group(only)

    def _fold(self, group_of: Callable[[Row], Record]) -> None:
        with self._written() as row:
            names = self._check.names[len(self._totals.key) :]
            for aggregate, name in zip(self._grouping.aggregates, names, strict=True):
                if aggregate.argument and aggregate.argument.nullable:
                    self._fail(
                        Evaluator(self._site, row)(aggregate.argument).null, f", because a row gives {name} a NULL"
                    )
            key = self._totals.key_of(row)
            self._totals.fold(group_of(key), key, row)

    def _judge_group(self, group: Record) -> None:
        self._totals.finish(group)
        self._judge(self._totals.read(group), {name: n for n, name in enumerate(self._check.names)})
