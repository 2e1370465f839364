"""Fetches the rows that coming events will need into the cache, while earlier ones post.

It covers each large table whose key follows from an input's record alone: first the index slot, some events later
the row that the slot names, and then, if that is a group of an ordering, the root of its tree. It changes no result.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from postline.views.functions.evaluator import Evaluator
from postline.views.functions.site import Site
from postline.views.operators.dataflow import Dataflow
from postline.views.operators.ids import LastingIds, RecentIds
from postline.views.operators.inputs import Input
from postline.views.plan.derived import references
from postline.views.plan.expressions import Call, Expression
from postline.views.plan.lineage import Path, Paths, substituted
from postline.views.runtime.buffer import Buffer
from postline.views.runtime.ordering import Ordering
from postline.views.runtime.rows import KeyedRows
from postline.views.runtime.table import Reach
from postline.views.staging import TRUE, Int, when

DISTANCE = 4  # In events, between the steps and from the last to the event itself.
PROBES_MAX = 16  # The processor fetches little more at once.
_RING = 4 * DISTANCE


@dataclass(frozen=True)
class _Probe:
    rows: KeyedRows
    key: tuple[Expression, ...]  # Over the input's record.
    ordering: Ordering | None = field(default=None, compare=False)  # If the rows are its groups.


class Prefetcher:
    def __init__(self, dataflow: Dataflow, source: Input) -> None:
        self._ids, self._inbox = source.ids, source.inbox
        self._site = Site(dataflow.workspace, source.element.title, lenient=True, again=TRUE)
        self._probes = [*dict.fromkeys(_probes(dataflow, source))][:PROBES_MAX]
        self._hashes = Buffer(dataflow.arena, 8 * _RING * len(self._probes))

    def look_ahead(self, index: Int) -> None:
        with when(index + 3 * DISTANCE < self._inbox.end.value, likely=True):
            if isinstance(self._ids, LastingIds):
                self._ids.table.prefetch(self._ids.fingerprint_of(self._inbox.at(index + 3 * DISTANCE).in_place()))
            for number, probe in enumerate(self._probes):
                with when(probe.rows.count.value > 2 * probe.rows.arena.capacity):  # Fewer stay in the cache.
                    self._advance(probe, number, index)

    def _advance(self, probe: _Probe, number: int, index: Int) -> None:
        rows, hashes = probe.rows, self._hashes.span.item(number, 8 * _RING)
        evaluate = Evaluator(self._site, self._inbox.at(index + 3 * DISTANCE).in_place())
        hashed = rows.hash([evaluate(value).canonical() for value in probe.key])
        hashes.set(index & _RING - 1, hashed)
        rows.index.prefetch(hashed)
        rows.prefetch(rows.index.guess(hashes.get(index - DISTANCE & _RING - 1)))
        if probe.ordering:
            probe.ordering.prefetch(rows.index.guess(hashes.get(index - 2 * DISTANCE & _RING - 1)))


def _probes(dataflow: Dataflow, source: Input) -> Iterator[_Probe]:
    if isinstance(source.ids, RecentIds):
        yield _Probe(source.ids.rows, tuple(references(source.element)[column] for column in source.element.key))
    for (table, values), path in _reaches(dataflow, source):
        known = {
            column: value
            for column, given in values.items()
            if (value := substituted(given, path)) and _is_cheap(value)
            if value.type == table.layout.columns[column].type
        }
        for rows, key, ordering in (
            (table, table.key, None),
            *((each.groups, each.group_key, each) for each in table.orderings.values()),
        ):
            if key and all(column in known for column in key):
                yield _Probe(rows, tuple(known[column] for column in key), ordering)


def _reaches(dataflow: Dataflow, source: Input) -> Iterator[tuple[Reach, Path]]:
    paths = Paths(dataflow.program, source.element)
    for pipe in dataflow.pipes:
        yield from ((reach, path) for path in paths.to(pipe.select.source) for reach in pipe.reaches)
    for procedure in dataflow.procedures:
        yield from ((reach, path) for path in paths.to(procedure.source.element.name) for reach in procedure.reaches)
    for name, node in dataflow.nodes.items():
        if node.window:
            yield from ((reach, path) for path in paths.into(name) for reach in node.window.reaches())
        if node.join:
            for side, reaches in node.join.reaches():
                yield from ((reach, path) for path in paths.to(side) for reach in reaches)


def _is_cheap(value: Expression) -> bool:
    """Work on text takes as long as a miss of the cache, and may need room."""
    if not isinstance(value, Call):
        return True
    if value.body or value.type.is_bytes:
        return False
    return all(not each.type.is_bytes and _is_cheap(each) for each in value.arguments)
