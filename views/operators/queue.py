"""Records that wait their turn within an event: from posting rules, and from what an expiry changed."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from postline.views.events import Code
from postline.views.functions.site import Site, Workspace
from postline.views.operators.clocks import Clocks
from postline.views.operators.nodes import Node
from postline.views.operators.pipe import Pipe
from postline.views.operators.window import refuse_null
from postline.views.plan.program import Rule
from postline.views.runtime.buffer import attempt
from postline.views.runtime.datum import Row
from postline.views.runtime.layout import Layout, Record
from postline.views.runtime.spool import Spool
from postline.views.staging import Int, Span, loop, routine, when


class Queue:
    def __init__(self, workspace: Workspace, clocks: Clocks, targets: Iterable[Node]) -> None:
        arena, self._workspace, self._clocks = workspace.arena, workspace, clocks
        self._order = Spool(arena, Layout([], target=32, depth=32, time=64))
        self._depth = arena.cell()  # How many times the current record has been round a loop.
        self._waiting: dict[Node, Spool] = {}
        for node in targets:
            columns = node.element.columns
            layout = Layout([replace(column, nullable=True) for column in columns], op=8, given=8 * len(columns))
            self._waiting[node] = Spool(arena, layout if node.window else Layout(columns))

    def clear(self, reached: Collection[Node]) -> None:
        if waiting := [spool for node, spool in self._waiting.items() if node in reached]:
            for spool in (self._order, *waiting):
                spool.clear()
            self._depth.value = Int.of(0)

    def add(self, target: Node, row: Row, time: Int, depth: Int | int = 0) -> Record:
        entry, record = self._order.append(), self._waiting[target].append()
        entry["target"], entry["depth"], entry["time"] = list(self._waiting).index(target), depth, time
        record.write(row)
        return record

    @routine
    def run_rule(self, rule: Rule, pipe: Pipe, source: Node, target: Node) -> None:
        element, reason = target.element, self._workspace.reason
        with source.each_through(pipe) as (row, _, time):
            depth = self._depth.value + int(rule.max_depth is not None)
            if rule.max_depth is not None:
                words = f"{element.name} has fed itself more than {rule.max_depth} rounds deep"
                reason.reject(depth > rule.max_depth, Code.TOO_DEEP, words)
                Site(self._workspace, element.title).fan_out()
            if target.window:
                words = f"an _op for {element.name} is not upsert, insert, update or delete"
                reason.reject(row[-1].null, Code.BAD_VALUE, words)
                record = self.add(target, row[:-1], time, depth)
                record["op"] = row[-1].number
                record.bytes_of("given").write(0, Span.constant(bytes(n in rule.given for n in range(len(row) - 1))))
            else:
                for column, value in zip(element.columns, row, strict=True):
                    refuse_null(reason, element, column, value.null)
                self.add(target, row, time, depth)

    def drain(self, reached: Collection[Node], run_round: Callable[[Node], Int]) -> None:
        targets = [(number, node) for number, node in enumerate(self._waiting) if node in reached]
        if not targets:
            return
        with loop() as draining:
            draining.leave(self._order.start.value == self._order.count.value)
            entry = self._order.pop()
            self._depth.value, target, time = entry["depth"], entry["target"], entry["time"]
            for number, node in targets:
                with when(target == number):
                    record = self._waiting[node].pop()
                    self._clocks.record_time.value = node.time_of(record.in_place(), time)
                    if node.window:
                        node.window.apply(record.in_place(), record["op"], record.bytes_of("given"), time)
                    else:
                        node.pass_on(record.in_place())
                    attempt(run_round(node))
