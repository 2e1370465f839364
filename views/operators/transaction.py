"""One event as a whole: all of its effects happen, or none."""

from postline.views.operators.dataflow import Dataflow
from postline.views.operators.waits import Waits
from postline.views.plan.lineage import reached_in_event
from postline.views.plan.program import Element
from postline.views.runtime.buffer import FULL, OK, attempt
from postline.views.staging import Int, either, routine, when


class Transaction:
    """For the events that start at one element. Call `begin`, hand the element its record, `run`, and `end`."""

    def __init__(self, dataflow: Dataflow, waits: Waits, start: Element) -> None:
        self._dataflow, self._waits, self._start = dataflow, waits, start
        self.reached = [element.name for element in reached_in_event(dataflow.program, start)]
        self._tables = [dataflow.windows[name].table for name in self.reached if name in dataflow.windows]
        self._checks = [check for name, check in dataflow.checks if name in self.reached]
        self._outputs = [name for name in self.reached if name in dataflow.outboxes]
        steps = [step for (_, select, _), step in dataflow.lookups.items() if select.source in self.reached]
        self.can_park = any(step.cause for step in steps)
        causes = (step.cause for step in dataflow.lookups.values() if step.cause)
        self._causes = {cause.name: cause for cause in causes if cause.window.element.name in self.reached}
        self._emitted = [(dataflow.outboxes[name].count, dataflow.arena.cell()) for name in self._outputs]
        self._tallies = [(tally, dataflow.arena.cell()) for step in steps for tally in (step.found, step.missed)]

    def begin(self) -> None:
        for counter, at_start in (*self._emitted, *self._tallies):
            at_start.value = counter.value

    @routine
    def run(self, event: Int) -> None:
        self._dataflow.run_rounds(self._start.name, self.reached)
        for check in self._checks:
            attempt(check.run())
        for name in self._outputs:
            attempt(self._dataflow.emit(name, event))

    @routine
    def end(self, status: Int) -> None:
        dataflow = self._dataflow
        with either(status == OK, likely=True) as (keep, undo):
            with keep:
                self._wake()
                for table in self._tables:
                    table.settle()
            with undo:
                self._undo(status)
        for check in self._checks:
            if check.table:
                check.table.undo()
        queues = [dataflow.queued[name] for name in self.reached if name in dataflow.queued]
        spools = [dataflow.spools[name] for name in self.reached if name in dataflow.spools]
        for spool in (*spools, *queues, dataflow.queue, dataflow.awaited):
            spool.clear()

    def _wake(self) -> None:
        for cause in self._causes.values():
            with when(self._waits.count.value != 0), cause.window.table.each_change() as (_, record):
                self._waits.wake(*cause.supplied(record))

    def _undo(self, status: Int) -> None:
        for table in self._tables:
            table.undo()
        for counter, at_start in self._emitted:
            counter.value = at_start.value
        with when(status == FULL):  # The event will run again, and must not count twice.
            for counter, at_start in self._tallies:
                counter.value = at_start.value
