"""How a service's engines are made: the first, and those that take its place as history changes."""

import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from postline.adapters.contract import Adapter
from postline.views.engine import Engine
from postline.views.locals import with_local_streams
from postline.views.plan.program import Access, Program
from postline.views.runtime.buffer import Memory

SUBSCRIBERS, HISTORY = "(subscribers)", "(history)"  # These watch every window. A sink watches under its own name.


@dataclass(frozen=True)
class Workshop:
    adapters: Mapping[str, Adapter] = field(default_factory=dict)
    show_local: bool = False
    cold_memory: Memory | None = None
    seed: int = field(default_factory=lambda: secrets.randbits(63))  # One for all, so that tables can change hands.

    def engine(self, program: Program, begins: bool = True, keeps_parked: Collection[str] = ()) -> Engine:
        windows = readable_windows(program)
        sinks = {name: adapter.sink.outputs for name, adapter in self.adapters.items() if adapter.sink}
        watches = [(watcher, window) for watcher in (SUBSCRIBERS, HISTORY) for window in windows]
        watches += [(name, output) for name, outputs in sinks.items() for output in outputs if output in windows]
        return Engine(
            with_local_streams(program) if self.show_local else program,
            watches=watches,
            seed=self.seed,
            cold_memory=self.cold_memory,
            keeps_parked=keeps_parked,
            begins=begins,
        )


def readable_windows(program: Program) -> list[str]:
    return [each.name for each in program.elements if each.is_window and each.access is not Access.LOCAL]
