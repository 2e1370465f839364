"""Records that wait their turn within an event: from rules, for Python rules, and from what an expiry changed."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import Protocol

from postline.views.events import Code
from postline.views.functions.site import Site, Workspace
from postline.views.operators.clocks import Clocks
from postline.views.operators.nodes import Node
from postline.views.operators.pipe import Pipe
from postline.views.operators.window import refuse_null
from postline.views.plan.program import Element, Rule
from postline.views.runtime.buffer import attempt
from postline.views.runtime.datum import Row
from postline.views.runtime.layout import Layout, Record
from postline.views.runtime.spool import Spool
from postline.views.staging import Int, Span, loop, routine, when


class Caller(Protocol):
    """A Python rule, whose records wait here too."""

    source: Node


class Queue:
    def __init__(self, workspace: Workspace, clocks: Clocks, targets: Iterable[Node]) -> None:
        arena, self._workspace, self._clocks = workspace.arena, workspace, clocks
        self.order = Spool(arena, Layout([], target=32, depth=32, time=64))
        self.depth = arena.cell()  # How many times the current record has been round a loop.
        self._waiting: dict[Node | Caller, Spool] = {}
        for node in targets:
            columns = node.element.columns
            layout = Layout([replace(column, nullable=True) for column in columns], op=8, given=8 * len(columns))
            self._waiting[node] = Spool(arena, layout if node.window else Layout(columns))

    def add_caller(self, caller: Caller) -> Spool:
        self._waiting[caller] = Spool(self._workspace.arena, Layout(caller.source.element.columns))
        return self._waiting[caller]

    def _within(self, reached: Collection[Node]) -> list[tuple[int, Node | Caller]]:
        numbered = enumerate(self._waiting)
        return [(n, each) for n, each in numbered if (each if isinstance(each, Node) else each.source) in reached]

    def clear(self, reached: Collection[Node]) -> None:
        if waiting := [self._waiting[target] for _, target in self._within(reached)]:
            for spool in (self.order, *waiting):
                spool.clear()
            self.depth.value = Int.of(0)

    def add(self, target: Node | Caller, row: Row, time: Int, depth: Int | int = 0) -> Record:
        entry, record = self.order.append(), self._waiting[target].append()
        entry["target"], entry["depth"], entry["time"] = list(self._waiting).index(target), depth, time
        record.write(row)
        return record

    def deeper(self, depth: Int, target: Element, max_depth: int | None) -> Int:
        """The depth of what a rule writes, which has a `max_depth` if that closes a loop."""
        if max_depth is None:
            return depth
        words = f"{target.name} has fed itself more than {max_depth} rounds deep"
        self._workspace.reason.reject(depth >= max_depth, Code.TOO_DEEP, words)
        Site(self._workspace, target.title).fan_out()
        return depth + 1

    def post(self, stream: Node, row: Row, time: Int, depth: Int) -> None:
        for column, value in zip(stream.element.columns, row, strict=True):
            refuse_null(self._workspace.reason, stream.element, column, value.null)
        self.add(stream, row, time, depth)

    @routine
    def run_rule(self, rule: Rule, pipe: Pipe, source: Node, target: Node) -> None:
        with source.each_through(pipe) as (row, _, time):
            depth = self.deeper(self.depth.value, target.element, rule.max_depth)
            if target.window:
                words = f"an _op for {target.element.name} is not upsert, insert, update or delete"
                self._workspace.reason.reject(row[-1].null, Code.BAD_VALUE, words)
                record = self.add(target, row[:-1], time, depth)
                record["op"] = row[-1].number
                record.bytes_of("given").write(0, Span.constant(bytes(n in rule.given for n in range(len(row) - 1))))
            else:
                self.post(target, row, time, depth)

    def drain(self, reached: Collection[Node], run_round: Callable[[Node], Int], call: Callable[..., Int]) -> None:
        """`call` takes a caller, and the time of its record."""
        if not (targets := self._within(reached)):
            return
        with loop() as draining:
            draining.leave(self.order.start.value == self.order.count.value)
            entry = self.order.pop()
            self.depth.value, target, time = entry["depth"], entry["target"], entry["time"]
            for number, each in targets:
                with when(target == number):
                    attempt(self._take(each, time, run_round) if isinstance(each, Node) else call(each, time))

    def _take(self, node: Node, time: Int, run_round: Callable[[Node], Int]) -> Int:
        record = self._waiting[node].pop()
        self._clocks.record_time.value = node.time_of(record.in_place(), time)
        if node.window:
            node.window.apply(record.in_place(), record["op"], record.bytes_of("given"), time)
        else:
            node.pass_on(record.in_place())
        return run_round(node)
