"""Checks, which judge what one event wrote once it has been through every view."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from postline.views.events import Code
from postline.views.functions.evaluator import Evaluator
from postline.views.functions.reason import Phrase, Reason, listing
from postline.views.operators.aggregate import Totals
from postline.views.plan.expressions import columns_read
from postline.views.plan.program import Check, Element, Grouping
from postline.views.runtime.buffer import Arena
from postline.views.runtime.datum import Row
from postline.views.runtime.layout import Layout, Record
from postline.views.runtime.table import Table
from postline.views.staging import Bool, Span, routine, when

EachRow = Callable[[], AbstractContextManager[Row]]


class RowCheck:
    table: Table | None = None  # Scratch rows, which the end of every event must undo.

    def __init__(self, reason: Reason, check: Check, element: Element, written: EachRow) -> None:
        self._reason, self._check, self._element, self._written = reason, check, element, written

    @routine
    def run(self) -> None:
        with self._written() as row:
            columns = self._element.columns
            telling = dict.fromkeys([*self._element.key, *columns_read(self._check.condition)])
            self._judge(row, {columns[n].name: n for n in telling if not columns[n].hidden})

    def _evaluator(self, row: Row) -> Evaluator:
        return Evaluator(self._reason, f"check {self._check.name}", row)

    def _judge(self, row: Row, telling: dict[str, int]) -> None:
        fails = ~self._evaluator(row)(self._check.condition).is_true
        self._fail(fails, " for " if telling else "", *listing(telling, [row[n] for n in telling.values()]))

    def _fail(self, condition: Bool, *details: Phrase) -> None:
        words = f"check {self._check.name} on {self._element.name} ({self._check.sql}) fails"
        self._reason.reject(condition, Code.CHECK_FAILED, words, *details)


class GroupCheck(RowCheck):
    """Judges totals of the rows, as double entry does."""

    def __init__(
        self, arena: Arena, reason: Reason, check: Check, grouping: Grouping, element: Element, written: EachRow
    ) -> None:
        super().__init__(reason, check, element, written)
        self._grouping, self._totals = grouping, Totals(reason, f"check {check.name}", grouping)
        self.table = Table(arena, self._totals.columns, self._totals.key) if grouping.keys else None

    @routine
    def run(self) -> None:
        if self.table:
            self._fold(self.table.obtain)
            with self.table.each_change() as (_, group):
                self._judge_group(group)
        else:
            layout = Layout(self._totals.columns)
            only = Record(layout, Span.scratch(layout.width))
            only.span.fill()
            self._fold(lambda _: only)
            with when(~self._totals.is_empty(only)):
                self._judge_group(only)

    def _fold(self, group_of: Callable[[Row], Record]) -> None:
        with self._written() as row:
            evaluate = self._evaluator(row)
            arguments = self._totals.arguments_of(evaluate)
            for aggregate, name in zip(
                self._grouping.aggregates, self._check.names[len(self._totals.key) :], strict=True
            ):
                if aggregate.argument in arguments:
                    self._fail(arguments[aggregate.argument].null, f", because a row gives {name} a NULL")
            self._totals.fold(group_of(self._totals.key_of(evaluate)), arguments)

    def _judge_group(self, group: Record) -> None:
        self._totals.verify(group)
        self._judge(self._totals.read(group), {name: n for n, name in enumerate(self._check.names)})
