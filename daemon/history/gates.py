"""Adjustments are posted today, so the events that they adjust must pass today's gates, such as an open period."""

from collections.abc import Collection, Iterable, Iterator

import pyarrow as pa

from postline.views.engine import Engine
from postline.views.events import Code, Events, Time
from postline.views.excerpts import gates, load_copies
from postline.views.plan.program import Program


class Gates:
    def __init__(self, program: Program, streams: Collection[str]) -> None:
        names = [name for name in streams if (each := program.find(name)) and not each.is_window]
        self._excerpt = gates(program, names) if names else None
        self._engine: Engine | None = None

    def __bool__(self) -> bool:
        return self._excerpt is not None

    def refusals(self, today: Engine, now_us: int, causes: Iterable[tuple[str, pa.Table]]) -> Iterator[str]:
        """`causes` are records of inputs, with their `_event`. The windows are copied when first needed."""
        for name, records in causes:
            engine = self._loaded(today)
            for batch in records.to_batches() if name in (each.name for each in engine.program.inputs) else ():
                answers = engine.post(Events({name: batch.drop_columns("_event")}, time=Time(now_us))).answers
                for answer in answers.to_pylist():
                    if answer["code"] == Code.CHECK_FAILED:
                        yield f"event {batch['_event'][answer['row']]} of {name} cannot be adjusted: {answer['reason']}"

    def _loaded(self, today: Engine) -> Engine:
        if self._engine is None:
            program, windows = self._excerpt or (today.program, [])
            self._engine = Engine(program, outputs=())
            load_copies(self._engine, {name: today.rows(name) for name in windows})
        return self._engine
