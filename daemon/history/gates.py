"""Adjustments are posted today, so the events that they adjust must pass today's gates, such as an open period."""

from collections.abc import Collection, Iterator

import pyarrow as pa

from postline.daemon.history.adjustments import Adjuster
from postline.views.engine import Engine
from postline.views.events import Code, Events, Time
from postline.views.excerpts import gates, load_copies
from postline.views.plan.program import Program


class Gates:
    def __init__(self, program: Program, streams: Collection[str]) -> None:
        names = [name for name in streams if (each := program.find(name)) and not each.is_window]
        self._excerpt = gates(program, names) if names else None
        self._engine: Engine | None = None
        self._judged_by: dict[str, pa.Table] = {}
        self._judged = 0  # Frames.

    def __bool__(self) -> bool:
        return self._excerpt is not None

    def refusals(self, today: Engine, now_us: int, adjuster: Adjuster) -> Iterator[str]:
        """Of the adjustments since the last call or, if a period has been closed meanwhile, of them all."""
        if not (self._excerpt and adjuster.frames):
            return
        deciding = {name: today.rows(name) for name in self._excerpt.deciding}
        if self._engine is None or deciding != self._judged_by:
            self._engine, self._judged_by, self._judged = Engine(self._excerpt.program, outputs=()), deciding, 0
            load_copies(self._engine, {name: today.rows(name) for name in self._excerpt.windows})
        judged, self._judged = self._judged, adjuster.frames
        inputs = {element.name for element in self._excerpt.program.inputs}
        for name, records in adjuster.causes(judged):
            for batch in records.to_batches() if name in inputs else ():
                posting = self._engine.post(Events({name: batch.drop_columns("_event")}, time=Time(now_us)))
                for answer in posting.answers.to_pylist():
                    if answer["code"] == Code.CHECK_FAILED:
                        yield f"event {batch['_event'][answer['row']]} of {name} cannot be adjusted: {answer['reason']}"
