"""An exit, from the side of the pass: it is handed its record, asks for rows, and replies with its effects.

No table changes while Python runs. The effects are carried out afterwards, exactly as a compiled rule's are.
"""

from collections.abc import Mapping
from functools import partial

from postline.views.functions.site import Site
from postline.views.operators.nodes import Node
from postline.views.operators.opened import OpenedWindow
from postline.views.operators.procedure import RuleOperator
from postline.views.operators.queue import Queue
from postline.views.plan.procedures import Procedure
from postline.views.plan.types import BIGINT, TEXT
from postline.views.rules.exit_records import Asking, Doing
from postline.views.rules.exits import ExitFunction, Exits
from postline.views.runtime.buffer import FULL
from postline.views.runtime.datum import Row
from postline.views.runtime.messages import MessageReader, write_message
from postline.views.staging import Arguments, Callback, Int, Var, give, loop, when


class ExitOperator(RuleOperator):
    def __init__(self, site: Site, procedure: Procedure, nodes: Mapping[str, Node], queue: Queue, exits: Exits) -> None:
        super().__init__(site, procedure, nodes, queue)
        self._elements = [nodes[parameter.element].element for parameter in procedure.parameters]
        function = ExitFunction(procedure, self.source.element, self._elements, self._ask)
        self._callback, self._exits = Callback(partial(exits.answer, function)), exits
        self._reading = site.arena.kernel(self._read)

    def _call(self, record: Row, time: Int) -> None:
        effects = MessageReader(self._callback(write_message(self.site.arena, record)))
        with loop() as doing:
            doing.leave(effects.is_done)
            self.site.fan_out()
            kind, number = effects.value(BIGINT).number, effects.value(BIGINT).number
            with when(kind == Doing.REJECT, likely=False):
                self.site.reason.say(f"in {self.site.owner}, ", effects.value(TEXT).text.bytes)
                give(number)
            for place, element in enumerate(self._elements):
                if element.name in self.procedure.targets:
                    with when((number == place) & (kind == Doing.PUT)):
                        self.put(element.name, effects.row(element.columns), time)
                    if window := self.windows.get(element.name):
                        with when((number == place) & (kind == Doing.DELETE)):
                            window.delete(window.find([each.not_null() for each in effects.row(element.key_columns)]))

    def _read(self, arguments: Arguments) -> Int:
        """Gives the length of the row that it has left at the end of the scratch, or 0 for none, or FULL."""
        request = MessageReader(arguments.span())
        kind, number = request.value(BIGINT).number, request.value(BIGINT).number
        for place, element in enumerate(self._elements):
            if window := self.windows.get(element.name):
                with when(number == place):
                    row = _sought(window, kind, request.row(element.key_columns))
                    with when(row != 0):
                        values = [window.read(row, column) for column in range(len(element.columns))]
                        give(write_message(self.site.arena, values).length)
        return Int.of(0)

    def _ask(self, request: bytes) -> bytes:
        arena = self.site.arena
        taken = arena.scratch_size.held
        while (length := self._reading(request)) == FULL:
            # The event under way points into the scratch, which therefore cannot move.
            self._exits.kept.append(arena.scratch.memory)
            arena.scratch.replace(2 * arena.wanted_bytes.held)
            arena.scratch_size.held = taken
        start, arena.scratch_size.held = arena.scratch_size.held, taken
        return arena.scratch.memory[start : start + length]


def _sought(window: OpenedWindow, kind: Int, key: Row) -> Int:
    common_key, row = [key[window.element.key.index(column)] for column, _ in window.common], Var(Int.of(0))
    with when((kind != Asking.FIRST) & (kind != Asking.LAST)):
        row.value = window.find(key)
    for backwards, kinds in enumerate(((Asking.FIRST, Asking.NEXT), (Asking.LAST, Asking.PREVIOUS))):
        with when((kind == kinds[0]) | (kind == kinds[1])):
            row.value = window.seek(common_key, row.value, backwards=bool(backwards))
    return row.value
