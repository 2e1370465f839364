"""One event as a whole: all of its effects happen, or none."""

from collections.abc import Collection
from functools import reduce

from postline.views.operators.check import GroupCheck
from postline.views.operators.dataflow import Dataflow
from postline.views.operators.nodes import Node, scratch_of, tables_of
from postline.views.operators.waits import Waits
from postline.views.operators.window import Window
from postline.views.plan.lineage import fans_out, opened_windows, reached_in_event, upstream_windows
from postline.views.runtime.buffer import FULL, OK, attempt
from postline.views.runtime.schedule import END_OF_TIME
from postline.views.staging import FALSE, TRUE, Bool, Int, count, either, routine, when


class Transaction:
    """For the events that start at one node. Call `begin`, hand the node its record, `run`, and `end`."""

    def __init__(
        self,
        dataflow: Dataflow,
        waits: Waits,
        start: Node,
        *,
        is_generated: bool = False,
        within: Collection[str] | None = None,
    ) -> None:
        """A replay tries what a clock has generated again, even if it was rejected. `within` limits the views."""
        self._dataflow, self._waits, self.start = dataflow, waits, start
        reached = (dataflow.nodes[each.name] for each in reached_in_event(dataflow.program, start.element))
        self._nodes = nodes = [n for n in reached if within is None or n is start or n.element.name in within]
        names = {node.element.name for node in nodes}
        rules = [pipe for rule, pipe in dataflow.rules if rule.select.source in names]
        self._tables = tables_of(nodes, rules)
        self._checks = [check for node, check in dataflow.checks if node in nodes]
        self._scratch = scratch_of(nodes, self._checks)
        self._outputs = [node for node in nodes if node.element.name in dataflow.outboxes]
        steps = [step for pipe in dataflow.pipes if pipe.select.source in names for step in pipe.lookups]
        self.can_park = any(step.cause for step in steps)
        causes = (step.cause for pipe in dataflow.pipes for step in pipe.lookups if step.cause)
        self._causes = {cause.name: cause for cause in causes if cause.window.element.name in names}
        opened = opened_windows(
            dataflow.program, (each for each in dataflow.program.procedures if each.source in names)
        )
        touched = names | upstream_windows(dataflow.program, opened.union(step.window.element.name for step in steps))
        self.clocks = [clock for name, clock in dataflow.clocks.all.items() if name in touched and clock.is_timed]
        self._taken_back = [
            (dataflow.outboxes[node.element.name].count, dataflow.arena.cell()) for node in self._outputs
        ]
        tallies = [tally for step in steps for tally in (step.found, step.missed)]
        tallies += [node.window.ageing.clock.writes for node in nodes if node.window and node.window.ageing]
        can_null = dataflow.clocks.all or not all(node.element.refuses for node in nodes)
        self._taken_back += [(dataflow.workspace.values_nulled, dataflow.arena.cell())] if can_null else []
        self._tallies = [(tally, dataflow.arena.cell()) for tally in tallies]
        self._exit_calls = dataflow.arena.cell()  # Those made before the event.
        self._tallies += [(dataflow.exits.made, self._exit_calls)] if dataflow.exits else []
        self._is_generated = is_generated

    def begin(self) -> None:
        for counter, at_start in (*self._taken_back, *self._tallies):
            at_start.value = counter.value

    @routine
    def run(self, event: Int) -> None:
        self.number(event)
        attempt(self._dataflow.run_round(self.start))
        self.run_queued(self._dataflow.verdicts_stand.value != 0)
        self.emit(event)

    def number(self, event: Int) -> None:
        if self._dataflow.lateness.late_rows:
            self._dataflow.lateness.event.value = event

    def run_queued(self, has_posted_before: Bool = FALSE) -> None:
        self._dataflow.queue.drain(self._nodes, self._dataflow.run_round, self._dataflow.call)
        for check in self._checks:
            with when(TRUE if isinstance(check, GroupCheck) else ~has_posted_before):
                attempt(check.run())

    def emit(self, event: Int) -> None:
        for node in self._outputs:
            attempt(self._dataflow.emit(node, event))
        self._dataflow.conclude(self._nodes, event)

    @routine
    def end(self, status: Int) -> None:
        dataflow = self._dataflow
        with either(status == OK, likely=True) as (keep, undo):
            with keep:
                self._keep()
            with undo:
                self._undo(status)
        for table in self._scratch:
            table.undo()
        for spool in (dataflow.awaited, *(spool for node in self._nodes for spool in node.spools)):
            spool.clear()
        dataflow.queue.clear(self._nodes)
        dataflow.arena.scratch_size.value = Int.of(0)
        dataflow.end_event()
        if fans_out(dataflow.program):
            dataflow.workspace.fanned_out.value = dataflow.workspace.reckoned.value = Int.of(0)
        for window in (node.window for node in self._nodes if node.window and dataflow.clocks.all):
            window.unchecked.value = Int.of(0)
            if window.ageing:
                window.ageing.end_event(status == OK)

    def _keep(self) -> None:
        for cause in self._causes.values():
            with when(self._waits.count.value != 0), cause.window.table.each_change() as (_, record):
                self._waits.wake(*cause.supplied(record))
        for window in (node.window for node in self._nodes if node.window and node.window.uses):
            self._note_late_rows(window)
        for table in self._tables:
            table.settle()

    def _note_late_rows(self, window: Window) -> None:
        program, lateness = self._dataflow.program, self._dataflow.lateness
        restates = any(program[name].restates for name in upstream_windows(program, [window.element.name]))
        with count(window.table.images.count.value) as image:
            firsts = [uses.first_served(image, restates) for uses in window.uses.values()]
            with when((first := reduce(Int.min, firsts)) != END_OF_TIME):
                lateness.late_rows[window.element.title].value += 1
                if restates:
                    lateness.first_affected.value = lateness.first_affected.value.min(first)

    def _undo(self, status: Int) -> None:
        for table in self._tables:
            table.undo()
        for counter, at_start in self._taken_back:
            counter.value = at_start.value
        self._dataflow.workspace.unrefusable.value = Int.of(0)
        with when(status == FULL):  # The event will run again, and must not count twice.
            self._dataflow.arena.event_rows.value = self._dataflow.workspace.fanned_out.value
            for counter, at_start in self._tallies:
                counter.value = at_start.value
        if (exits := self._dataflow.exits) and not self._is_generated:
            exits.void_since(self._exit_calls.value)
