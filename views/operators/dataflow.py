"""A program's views, and the way of one record through them.

A round takes one record through every view that it can change, in dataflow order: each view reads its sources'
spools and fills its own. So a lookup sees a window after all that the record did to it. Posting rules then queue rows,
and each of those gets a round of its own, in the same event.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial

from postline.views.functions.evaluator import Evaluator
from postline.views.functions.reason import Reason
from postline.views.operators.check import GroupCheck, RowCheck
from postline.views.operators.lookup import LookupStep
from postline.views.operators.waits import Awaited
from postline.views.operators.window import GroupedWindow, Window, refuse_null
from postline.views.plan.lineage import leading_lookups, loses_rows, reached_in_round, selects_into
from postline.views.plan.program import Access, Check, Element, Filter, Lookup, Program, Rule, Select
from postline.views.plan.types import BIGINT, Column
from postline.views.runtime.buffer import Arena, attempt
from postline.views.runtime.datum import Datum, Row, joined
from postline.views.runtime.layout import Layout
from postline.views.runtime.outbox import Outbox
from postline.views.runtime.spool import Spool
from postline.views.staging import FALSE, Bool, Int, block, loop, routine, when

EVENT_COLUMN = Column("_event", BIGINT, nullable=False)


class Dataflow:
    def __init__(self, arena: Arena, program: Program, outputs: Collection[str]) -> None:
        self.arena, self.program, self.reason = arena, program, Reason(arena)
        self.awaited = Awaited(arena)
        selects = [(element, select) for element in program.elements for select in selects_into(program, element)]
        self.windows = {
            e.name: (GroupedWindow if e.grouping else Window)(arena, self.reason, e) for e in _stored(program)
        }
        sources = {select.source for _, select in selects}
        self.spools = {
            element.name: Spool(arena, Layout(element.columns, **({"retracts": 8} if element.is_window else {})))
            for element in program.elements
            if element.name in sources or not element.is_window
        }
        leading = leading_lookups(program)
        self.lookups = {
            (element.name, select, step): LookupStep(
                arena, self.reason, element.name, step, self.windows[step.window], self.awaited, step in leading
            )
            for element, select in selects
            for step in select.steps
            if isinstance(step, Lookup)
        }
        self.checks = [(check.element, self._make_check(check)) for check in program.checks]
        self.queue = Spool(arena, Layout([], target=32))
        self.queued = {rule.target: Spool(arena, Layout(program[rule.target].columns)) for rule in program.rules}
        self.outboxes = {
            element.name: Outbox(arena, element.key_columns if element.is_window else [*element.columns, EVENT_COLUMN])
            for element in map(program.__getitem__, outputs)
            if not element.is_window or (element.key and loses_rows(program, element))
        }

    def _make_check(self, check: Check) -> RowCheck:
        element = self.program[check.element]
        written = self.windows[element.name].each_written if element.is_window else partial(self._each_row, element)
        if check.grouping:
            return GroupCheck(self.arena, self.reason, check, check.grouping, element, written)
        return RowCheck(self.reason, check, element, written)

    @contextmanager
    def _each_row(self, stream: Element) -> Iterator[Row]:
        with self.spools[stream.name].each_of_event() as record:
            yield record.in_place()

    def pass_on(self, name: str, row: Row, retracts: Bool = FALSE) -> None:
        record = self.spools[name].append()
        record.write(row)
        if self.program[name].is_window:
            record["retracts"] = retracts.as_int()

    def run_rounds(self, start: str, reached: Collection[str]) -> None:
        """Run the record that `start` has just taken, and then all that it queues."""
        attempt(self._run_round(start))
        targets = [(number, name) for number, name in enumerate(self.queued) if name in reached]
        if not targets:
            return
        with loop() as draining:
            draining.leave(self.queue.start.value == self.queue.count.value)
            target = self.queue.pop()["target"]
            for number, name in targets:
                with when(target == number):
                    self.pass_on(name, self.queued[name].pop().in_place())
                    attempt(self._run_round(name))

    @routine
    def _run_round(self, start: str) -> None:
        views = [view.name for view in reached_in_round(self.program, self.program[start])]
        self._end_window_round(start)
        for name in views:
            attempt(self._run_view(name))
        for rule in self.program.rules:
            if rule.select.source in (start, *views):
                attempt(self._run_rule(rule))
        if self.program.rules:  # Without them an event is one round.
            for name in (start, *views):
                for spool in self.spools_of(name):
                    spool.end_round()

    def spools_of(self, name: str) -> list[Spool]:
        window = self.windows.get(name)
        return list(filter(None, [self.spools.get(name), window.table.images if window else None]))

    @routine
    def _run_view(self, name: str) -> None:
        window = self.windows.get(name)
        for select in self.program[name].selects:
            with self._each_selected(name, select) as (row, retracts):
                if window:
                    window.take(row, retracts)
                elif name in self.spools:
                    self.pass_on(name, row, retracts)
        self._end_window_round(name)

    def _end_window_round(self, name: str) -> None:
        if window := self.windows.get(name):
            window.end_of_round(partial(self.pass_on, name) if name in self.spools else None)

    @routine
    def _run_rule(self, rule: Rule) -> None:
        target = self.program[rule.target]
        with self._each_selected(target.name, rule.select) as (row, _):
            for column, value in zip(target.columns, row, strict=True):
                refuse_null(self.reason, target, column, value.null)
            self.queued[target.name].append().write(row)
            self.queue.append()["target"] = list(self.queued).index(target.name)

    @contextmanager
    def _each_selected(self, owner: str, select: Select) -> Iterator[tuple[Row, Bool]]:
        with self.spools[select.source].each_of_round() as record, block() as selecting:
            row = record.in_place()
            for step in select.steps:
                if isinstance(step, Filter):
                    selecting.leave(~Evaluator(self.reason, owner, row)(step.condition).is_true)
                else:
                    row = self.lookups[owner, select, step].extend(row)
            evaluate = Evaluator(self.reason, owner, row)
            retracts = record["retracts"] != 0 if self.program[select.source].is_window else FALSE
            yield [evaluate(column) for column in select.columns], retracts

    @routine
    def emit(self, name: str, event: Int) -> None:
        """Hand out a stream's records, or the keys that have left a window."""
        if window := self.windows.get(name):
            with window.each_deleted() as key:
                self.outboxes[name].append(key)
        else:
            with self._each_row(self.program[name]) as row:
                self.outboxes[name].append(joined(row, [Datum.of_int(event)]))


def _stored(program: Program) -> list[Element]:
    """The windows whose rows someone needs. Any other only passes its changes on."""
    steps = (step for element in program.elements for select in selects_into(program, element) for step in select.steps)
    needed = {step.window for step in steps if isinstance(step, Lookup)} | {check.element for check in program.checks}
    return [
        element
        for element in program.elements
        if element.is_window and (element.access is not Access.LOCAL or element.grouping or element.name in needed)
    ]
