"""A Python rule. Each record of its source waits in the queue, and the rule then runs on it."""

from collections.abc import Mapping

from postline.views.functions.evaluator import Evaluator
from postline.views.functions.site import Site
from postline.views.functions.statements import Frame
from postline.views.operators.lookup import as_key
from postline.views.operators.nodes import Node
from postline.views.operators.opened import OpenedWindow
from postline.views.operators.queue import Queue
from postline.views.plan.derived import references
from postline.views.plan.procedures import Body, Delete, Effect, Find, Procedure, Put, Read, Seek, Update
from postline.views.runtime.datum import Datum, Row
from postline.views.runtime.table import Reach
from postline.views.staging import Int, all_of, any_of, routine, select, when


class RuleOperator:
    def __init__(self, site: Site, procedure: Procedure, nodes: Mapping[str, Node], queue: Queue) -> None:
        self.site, self.procedure, self._nodes, self._queue = site, procedure, nodes, queue
        self.source = nodes[procedure.source]
        self._waiting = queue.add_caller(self)
        self._depths = {parameter.element: parameter.max_depth for parameter in procedure.parameters}
        self.windows = {
            parameter.element: OpenedWindow(site, window, parameter)
            for parameter in procedure.parameters
            if (window := nodes[parameter.element].window)
        }
        self.changed = [nodes[name] for name in procedure.targets if name in self.windows]

    @property
    def reaches(self) -> list[Reach]:
        record = references(self.source.element)
        return [window.reach(record) for window in self.windows.values()]

    @routine
    def enqueue(self) -> None:
        with self.source.each_of_round() as (row, time):
            self._queue.add(self, row, time, self._queue.depth.value)

    @routine
    def run(self, time: Int) -> None:
        """On the record that has waited longest. A round must then take the windows' changes on."""
        record = self._waiting.pop().in_place()
        for window in self.windows.values():
            window.refuse_null_key(record)
        self._call(record, time)
        depth = self._queue.depth.value
        for node in self.changed:
            if node.window and (max_depth := self._depths[node.element.name]) is not None:
                images = node.window.table.images
                with when(images.count.value != images.start.value):
                    self._queue.depth.value = self._queue.deeper(depth, node.element, max_depth)

    def _call(self, record: Row, time: Int) -> None:
        if isinstance(body := self.procedure.code, Body):
            _RuleFrame(self, body, record, time).run(body.statements)

    def put(self, target: str, values: Row, time: Int, *, must_be_new: bool = False) -> None:
        if target in self.windows:
            self.windows[target].put(values, time, must_be_new=must_be_new)
        else:
            node = self._nodes[target]
            depth = self._queue.deeper(self._queue.depth.value, node.element, self._depths[target])
            self._queue.post(node, values, time, depth)


class _RuleFrame(Frame):
    def __init__(self, rule: RuleOperator, body: Body, record: Row, time: Int) -> None:
        super().__init__(rule.site, body, record, Evaluator)
        self._rule, self._record, self._time = rule, record, time

    def count_turn(self) -> None:
        self.site.fan_out()

    def carry_out(self, effect: Effect) -> None:
        evaluate = self.evaluate
        if isinstance(effect, Put):
            return self._rule.put(
                effect.target, [*map(evaluate, effect.values)], self._time, must_be_new=effect.must_be_new
            )
        window = self._rule.windows[effect.window]
        match effect:
            case Seek(_, slot, after, backwards):
                common_key = window.common_key(self._record)
                self._hold(slot, window.seek(common_key, evaluate(after).canonical().number, backwards=backwards))
            case Find(_, slot, key):
                given = [*map(evaluate, key)]
                stored = [
                    as_key(value, each.type) for value, each in zip(given, window.element.key_columns, strict=True)
                ]
                is_possible = ~any_of(value.null for value in given) & all_of(fits for _, fits in stored)
                self._hold(slot, select(is_possible, window.find([value for value, _ in stored]), Int.of(0)))
            case Read(_, slot, row, column):
                self.slots[slot].value = window.read(evaluate(row).number, column)
            case Update(_, row, column, value):
                window.update(evaluate(row).number, column, evaluate(value), self._time)
            case Delete(_, row):
                window.delete(evaluate(row).number)
        return None

    def _hold(self, slot: int, row: Int) -> None:
        self.slots[slot].value = Datum.of_int(row, null=row == 0)
