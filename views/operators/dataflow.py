"""A program's nodes, and the way of one record through them.

A round takes one record through every view that it can change, in dataflow order: each view reads its sources'
spools and fills its own. So a lookup sees a window after all that the record did to it. Posting rules then queue rows,
and each of those gets a round of its own, in the same event. A Python rule's record queues too, and the changes that
the rule makes to windows then share one round.
"""

from collections.abc import Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING

from postline.views.events import Code
from postline.views.functions.site import Site, Workspace
from postline.views.operators.ancestry import AncestryWindow
from postline.views.operators.arrears import Arrears
from postline.views.operators.check import GroupCheck, RowCheck
from postline.views.operators.clocks import Clocks
from postline.views.operators.grouped import GroupedWindow
from postline.views.operators.join import JoinOperator
from postline.views.operators.lookup import LookupStep
from postline.views.operators.nodes import Node, tables_of
from postline.views.operators.pipe import Pipe
from postline.views.operators.procedure import RuleOperator
from postline.views.operators.queue import Queue
from postline.views.operators.top import TopWindow
from postline.views.operators.uses import Lateness, Uses, use_columns
from postline.views.operators.waits import Awaited
from postline.views.operators.window import Window
from postline.views.plan import lineage
from postline.views.plan.deferrable import Deferrable, deferrable
from postline.views.plan.origins import Origins
from postline.views.plan.procedures import Body, Procedure
from postline.views.plan.program import Check, Element, Program
from postline.views.plan.selects import Lookup, Select
from postline.views.plan.types import BIGINT, Column
from postline.views.runtime.buffer import Arena, attempt
from postline.views.runtime.datum import Datum, Row, joined
from postline.views.runtime.outbox import Outbox
from postline.views.staging import TRUE, Int, Var, routine, when

if TYPE_CHECKING:
    from postline.views.rules.exits import Exits

EVENT_COLUMN = Column("_event", BIGINT, nullable=False)
EVENT_TEXT_BYTES_MAX = 1 << 30  # In one output stream.


class Dataflow:
    lookup_step = LookupStep
    may_defer = True

    def __init__(self, arena: Arena, program: Program, outputs: Collection[str], keeps_parked: Collection[str]) -> None:
        self.keeps_parked, self.verdicts_stand, self.lateness = keeps_parked, arena.cell(), Lateness(arena)
        plan = deferrable(program) if self.may_defer else Deferrable()
        self.arena, self.program, self.workspace = arena, program, Workspace(arena, can_defer=bool(plan.views))
        self.reason, self.awaited = self.workspace.reason, Awaited(arena)
        self.clocks = Clocks(arena, self.workspace.now)
        self._leading, timed = Origins(program).leading, lineage.timed_elements(program)
        for element in program.elements:
            if element.retention or element.closes_at:
                self.clocks.add(element.name, is_timed=element.name in timed)
        self.windows = {element.name: self._make_window(element) for element in lineage.stored_windows(program)}
        self.deferred, self.arrears = plan.views, {name: self._make_arrears(name, plan) for name in plan.feeders}
        readers = [element for element in program.elements if not element.changes_of]
        read = {source for element in readers for source in element.sources}
        self.nodes: dict[str, Node] = {}
        for element in program.elements:
            self.nodes[element.name] = self._make_node(element, element.name in read)
        read_at_once = {source for element in readers if element.name not in plan.views for source in element.sources}
        for name, arrears in self.arrears.items():
            self.nodes[name].arrears, self.nodes[name].only_feeds_deferred = arrears, name not in read_at_once
        self.rules = [(rule, self._make_pipe(program[rule.target], rule.select)) for rule in program.rules]
        self.checks = [(self.nodes[check.element], self._make_check(check)) for check in program.checks]
        targets = {rule.target for rule in program.rules}
        targets |= {name for _, name in program.postings if not program[name].is_window}
        generates = [node for name, node in self.nodes.items() if name in targets or node.element.changes_of]
        self.queue = Queue(self.workspace, self.clocks, generates)
        self.exits: Exits | None = None
        self.procedures = [*map(self._make_procedure, program.procedures)]
        self.outboxes = {
            element.name: Outbox(arena, element.key_columns if element.is_window else [*element.columns, EVENT_COLUMN])
            for element in map(program.__getitem__, outputs)
            if not element.is_window or (element.key and lineage.loses_rows(program, element))
        }

    def _site(self, element: Element) -> Site:
        return Site(self.workspace, element.title, element.lenient, refuses=element.refuses)

    def _make_window(self, element: Element) -> Window:
        site, clock = self._site(element), self.clocks.all.get(element.name)
        append_only = lineage.is_append_only(self.program, element)
        if element.grouping:
            return GroupedWindow(site, element, clock, element.grouping, append_only=append_only)
        if element.top:
            return TopWindow(site, element, element.top, append_only=append_only)
        if element.is_ancestry:
            return AncestryWindow(site, element)
        as_of_lookups = len(lineage.as_of_lookups(self.program, element.name))
        return Window(site, element, clock, append_only=append_only, as_of_lookups=as_of_lookups)

    def _make_arrears(self, feeder: str, plan: Deferrable) -> Arrears:
        def fan_out() -> Int:
            counts = (self.windows[name].table.count.value for name in plan.feeders if plan.fan_out)
            return sum(counts, Int.of(1)) * plan.fan_out

        limits = {column: limit for (window, column), limit in plan.limits.items() if window == feeder}
        return Arrears(Site(self.workspace, self.program[feeder].title), self.windows[feeder], limits, fan_out)

    def _make_node(self, element: Element, is_read: bool) -> Node:
        node = Node(self._site(element), element, self.clocks, self.windows.get(element.name), is_read)
        node.sources = {name: self.nodes[name] for name in element.sources}
        node.pipes = [self._make_pipe(element, select) for select in element.selects]
        if join := element.join:
            node.join = JoinOperator(
                self._site(element), element, join, *map(self.program.__getitem__, element.sources)
            )
        return node

    def _make_pipe(self, owner: Element, select: Select) -> Pipe:
        return Pipe(self._site(owner), select, self.program[select.source], self._make_lookup)

    def _make_lookup(self, site: Site, lookup: Lookup) -> LookupStep:
        window = self.windows[lookup.window]
        step = self.lookup_step(site, lookup, window, self.awaited, lookup in self._leading)
        if lookup.as_of and step.ordering and type(window) is Window and lookup not in window.uses:
            width = len(window.element.columns)
            column = width + len(use_columns(len(window.uses)))
            window.uses[lookup] = Uses(self.lateness, window.table, step.ordering, lookup.as_of, width, column)
            self.lateness.late_rows.setdefault(window.element.title, self.arena.cell())
        return step

    def _make_procedure(self, procedure: Procedure) -> RuleOperator:
        site = Site(self.workspace, procedure.name)
        if isinstance(procedure.code, Body):
            return RuleOperator(site, procedure, self.nodes, self.queue)
        from postline.views.operators.exit import ExitOperator  # Only a program that has an exit pays to load these.
        from postline.views.rules.exits import Exits

        self.exits = self.exits or Exits(self.arena)
        return ExitOperator(site, procedure, self.nodes, self.queue, self.exits)

    def _make_check(self, check: Check) -> RowCheck:
        node, site = self.nodes[check.element], Site(self.workspace, f"check {check.name}")
        written = node.window.each_written if node.window else node.each_of_event
        if check.grouping:
            return GroupCheck(site, check, check.grouping, node.element, written)
        return RowCheck(site, check, node.element, written)

    @property
    def pipes(self) -> list[Pipe]:
        return [*(pipe for node in self.nodes.values() for pipe in node.pipes), *(pipe for _, pipe in self.rules)]

    @routine
    def run_round(self, start: Node) -> None:
        """Run the record that a node has just taken."""
        self._run_round([start])

    @routine
    def call(self, procedure: RuleOperator, time: Int) -> None:
        self.clocks.record_time.value = time
        attempt(procedure.run(time))
        self._run_round(procedure.changed)

    def _run_round(self, starts: Sequence[Node]) -> None:
        reached = {view.name for start in starts for view in lineage.reached_in_round(self.program, start.element)}
        views = [node for name, node in self.nodes.items() if name in reached]
        for start in starts:
            start.end_round()
        for view in views:
            self._run_view(view)
        rules = [(rule, pipe) for rule, pipe in self.rules if self.nodes[rule.select.source] in (*starts, *views)]
        for rule, pipe in rules:
            attempt(self.queue.run_rule(rule, pipe, self.nodes[rule.select.source], self.nodes[rule.target]))
        for operator in (each for each in self.procedures if each.source in (*starts, *views)):
            # One that writes nothing only judges, and a verdict that stands is not judged again.
            with when(TRUE if operator.procedure.targets else self.verdicts_stand.value == 0):
                attempt(operator.enqueue())
        if self.rules or self.procedures or self.clocks.all:  # Otherwise an event is one round.
            self._end_round([*starts, *views], [pipe for _, pipe in rules])

    def _run_view(self, view: Node) -> None:
        with when(~self.workspace.is_deferring if view.element.name in self.deferred else TRUE):
            attempt(view.run())

    def run_deferred(self, feeder: Node) -> None:
        """Take what a feeder has passed on through the deferred views, whose events have all posted."""
        self.workspace.unrefusable.value = Int.of(1)
        for view in lineage.reached_in_round(self.program, feeder.element):
            if view.name in self.deferred:
                attempt(self.nodes[view.name].run())
        self.workspace.unrefusable.value = Int.of(0)

    def run_unrefusable_round(
        self, start: Node, within: Collection[str] | None = None, *, is_refusable: bool = False
    ) -> None:
        """Pass on a change that no event made, through windows alone. What it means for streams is queued."""
        reached = lineage.reached_in_round(self.program, start.element, lambda source: source.is_window)
        views = [self.nodes[view.name] for view in reached if within is None or view.name in within]
        self.workspace.unrefusable.value = Int.of(not is_refusable)
        start.end_round()
        for view in views:
            if view.element.changes_of:
                view.describe_changes("expire", partial(self._generate, view))
            else:
                self._run_view(view)
        self.workspace.unrefusable.value = Int.of(0)
        self._end_round([start, *views], [])
        for window in filter(None, (node.window for node in (start, *views))):
            window.unchecked.value = window.table.images.count.value

    def _generate(self, changes: Node, row: Row) -> None:
        self.queue.add(changes, row, self.clocks.record_time.value)

    @staticmethod
    def _end_round(nodes: Sequence[Node], pipes: Sequence[Pipe]) -> None:
        for table in tables_of(nodes, pipes):
            table.withdraw_vacated()
            table.images.end_round()
        for spool in (spool for node in nodes for spool in node.spools):
            spool.end_round()

    @routine
    def emit(self, node: Node, event: Int) -> None:
        """Hand out a stream's records, or the keys that have left a window."""
        outbox = self.outboxes[node.element.name]
        if node.window:
            with node.window.each_deleted() as key:
                outbox.append(key)
        else:
            if lineage.fans_out(self.program):
                self._limit_text(node)
            with node.each_of_event() as row:
                outbox.append(joined(row, [Datum.of_int(event)]))

    def conclude(self, reached: Collection[Node], event: Int) -> None:
        """The last step of an event that posts. Only a dataflow that traces has anything to do here."""

    def end_event(self) -> None:
        """Likewise, once any event has been kept or undone."""

    def _limit_text(self, stream: Node) -> None:
        size = Var(Int.of(0))
        with stream.each_of_event() as row:
            for index, column in enumerate(stream.element.columns):
                if column.type.is_bytes:
                    size.value += row[index].text.length
        words = f"the event writes more than {EVENT_TEXT_BYTES_MAX:,} bytes of text to {stream.element.title}"
        self.reason.reject(size.value > EVENT_TEXT_BYTES_MAX, Code.TOO_LARGE, words)
