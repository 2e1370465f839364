"""The books of `postline run --show-local`. They log and snapshot exactly what plain books do.

The latest records of each LOCAL stream are taken out of a posting before it is logged, and kept in memory.
"""

from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa

from postline.daemon.books import Books
from postline.daemon.entry import Entry
from postline.daemon.interventions import Carried
from postline.daemon.workshop import Workshop
from postline.views.engine import Engine
from postline.views.events import Time
from postline.views.locals import can_show, window_reader
from postline.views.plan.program import Element, Program

RECORDS_KEPT = 1_000


class LocalBooks(Books):
    def __init__(self, program: Program, engine: Engine, workshop: Workshop) -> None:
        """The engine runs the program `with_local_streams`."""
        super().__init__(program, engine, workshop)
        self.adopt(program, engine)

    def adopt(self, program: Program, engine: Engine) -> None:
        super().adopt(program, engine)
        self._latest = {
            element.name: pa.schema([column.arrow for column in element.columns]).empty_table()
            for element in program.elements
            if can_show(element) and not element.is_window
        }

    def _post(self, carried: Carried, time: Time, is_followed: bool = False) -> Entry:
        entry = super()._post(carried, time, is_followed)
        streams = dict(entry.posting.streams)
        for name in self._latest.keys() & streams.keys():
            records = pa.concat_tables([self._latest[name], streams.pop(name).drop_columns("_event")])
            self._latest[name] = records.slice(max(0, len(records) - RECORDS_KEPT)).combine_chunks()
        return replace(entry, posting=replace(entry.posting, streams=streams))

    def reader(self, element: Element) -> Callable[[], pa.Table]:
        """As `window_reader`, for any element that can be shown."""
        if element.is_window:
            return window_reader(self.engine, element.name)
        records = self._latest[element.name]
        return lambda: records
