"""Fetches the rows that coming events will need into the cache, while earlier ones post.

It covers each table whose key an input's record holds unchanged: first the index slot, and some events later the row
that the slot names. It changes no result.
"""

from collections.abc import Iterator

from postline.views.operators.dataflow import Dataflow
from postline.views.operators.inputs import Input
from postline.views.plan.lineage import Paths, copied
from postline.views.runtime.buffer import Buffer
from postline.views.runtime.rows import KeyedRows
from postline.views.staging import Int, when

DISTANCE = 4  # In events, between the two steps and from the second to the event itself.


class Prefetcher:
    def __init__(self, dataflow: Dataflow, source: Input) -> None:
        self._element, self._ids, self._inbox = source.element, source.ids, source.inbox
        self._probes = [probe for probe in dict.fromkeys(_probes(dataflow, source)) if self._serves(*probe)]
        self._hashes = Buffer(dataflow.arena, 8 * DISTANCE * len(self._probes))

    def _serves(self, rows: KeyedRows, columns: tuple[int | None, ...]) -> bool:
        types = [None if column is None else self._element.columns[column].type for column in columns]
        return bool(columns) and types == [rows.layout.columns[column].type for column in rows.key]

    def look_ahead(self, index: Int) -> None:
        if not self._probes:
            return
        with when(index + 2 * DISTANCE < self._inbox.end.value, likely=True):
            record = self._inbox.at(index + 2 * DISTANCE)
            hashes = self._hashes.span.item(index & (DISTANCE - 1), 8 * len(self._probes))
            for number, (rows, columns) in enumerate(self._probes):
                if rows is not self._ids:  # Most ids are new, and have no row.
                    rows.prefetch(rows.index.guess(hashes.get(number)))
                hashes.set(number, hashed := rows.hash([record.get(n) for n in columns if n is not None]))
                rows.index.prefetch(hashed)


def _probes(dataflow: Dataflow, source: Input) -> Iterator[tuple[KeyedRows, tuple[int | None, ...]]]:
    start, paths = source.element, Paths(dataflow.program, source.element)
    if start.is_window:
        yield dataflow.windows[start.name].table, start.key
    if source.ids:
        yield source.ids, start.key
    for pipe in dataflow.pipes:
        for step in (step for step in pipe.lookups if step.by_whole_key):
            values = dict(step.lookup.keys)
            for path in paths.to(pipe.select.source):
                yield step.window.table, tuple(copied(values[column], path) for column in step.window.element.key)
    for window in dataflow.windows.values():
        if grouping := window.element.grouping:
            for path in paths.through_selects(window.element):
                yield window.table, tuple(copied(key, path) for key in grouping.keys)
