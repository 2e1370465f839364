"""The bound of a pass: the event time that no clock may pass, because earlier events may still be on their way.

A partition stands at the latest event time seen from it. It bounds the clocks there while it is behind, and also
within an arrival in which a later record of another partition comes before one of its own. So a partition never
bounds itself, and partitions that are merged in order of event time move the clocks record by record.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa

from postline.adapters.arrivals import Arrival
from postline.views.operators.clocks import AHEAD_US_MAX, NO_TIME
from postline.views.plan.expressions import ColumnRef
from postline.views.plan.lineage import Paths, reached_in_event
from postline.views.plan.program import Element, Program
from postline.views.plan.types import BIGINT, TIMESTAMP
from postline.views.runtime.arrays import ARRAY_BYTES, pack_arrays, unpack_arrays
from postline.views.runtime.schedule import END_OF_TIME
from postline.views.staging import Arguments, Int, Kernel, Var, count, when


class Awaited(NamedTuple):
    """Where records wait, or may."""

    source: str
    input: str
    partition: str | None  # None for any of them.


class Bounds:
    """Belongs to the engine's thread. It starts knowing nothing, which holds the clocks for whatever is behind."""

    def __init__(self, program: Program) -> None:
        columns = {element.name: _time_column(program, element) for element in program.inputs}
        self._columns = {name: column for name, column in columns.items() if column is not None}
        self._latest: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)  # By source and input, then partition.
        if self._columns:
            _SURVEY.compile()

    def of(
        self, arrival: Arrival, source: str | None, awaited: Iterable[Awaited], withheld: int | None, now_us: int
    ) -> int | None:
        """`awaited` is what follows the arrival, and `withheld` a time that an earlier bound keeps from a clock."""
        overtaken_at = END_OF_TIME if source is None else self._see(arrival, source, withheld, now_us)
        bound = min([overtaken_at, *map(self._standing, awaited)])
        return None if bound == END_OF_TIME else bound

    def _standing(self, awaited: Awaited) -> int:
        if awaited.input not in self._columns:
            return END_OF_TIME
        latest = self._latest[awaited.source, awaited.input]
        if awaited.partition is None:
            return min(latest.values(), default=NO_TIME)
        return latest.get(awaited.partition, NO_TIME)

    def _see(self, arrival: Arrival, source: str, withheld: int | None, now_us: int) -> int:
        """Move each partition on, and give the earliest time at which one was overtaken."""
        if self._columns.keys().isdisjoint(arrival.parts):
            return END_OF_TIME
        arrays: list[pa.Array] = []
        lanes: list[tuple[str, str]] = []
        cursors = []
        for name, part in arrival.parts.items():
            records = part.decoded.records
            cursors += [0, len(lanes)]
            if name in self._columns:
                partitions, indexes = part.partitions() if part.partitions else ([name], _repeat(0, len(records), 4))
                arrays += records.column(self._columns[name]).cast(TIMESTAMP.arrow), indexes
                lanes += [(name, partition) for partition in partitions]
            else:
                arrays += [pa.nulls(len(records), pa.int64())] * 2
        order = arrival.order
        if order is None:
            order = pa.concat_arrays([_repeat(n, len(times), 2) for n, times in enumerate(arrays[::2])])
        latest = array("q", [self._latest[source, name].get(partition, NO_TIME) for name, partition in lanes])
        tables = pa.py_buffer(array("q", cursors)), pa.py_buffer(latest)
        front = NO_TIME if withheld is None else withheld
        bound = _SURVEY(len(order), pack_arrays([order]), pack_arrays(arrays), *tables, front, now_us + AHEAD_US_MAX)
        for (name, partition), time in zip(lanes, latest, strict=True):
            if time != NO_TIME:
                self._latest[source, name][partition] = time
        return bound


def _time_column(program: Program, start: Element) -> int | None:
    """An input's event time, or else the column that becomes that of an element which it feeds."""
    paths = Paths(program, start)
    copies = (
        path[element.event_time]
        for element in reached_in_event(program, start)
        if element.event_time is not None and element.grouping is None
        for path in paths.into(element.name)
        if element.event_time < len(path)
    )
    columns = (start.event_time, *(copy.index for copy in copies if isinstance(copy, ColumnRef)))
    return next((column for column in columns if column is not None), None)


def _repeat(number: int, times: int, width: int) -> pa.Array:
    kind = pa.uint16() if width == 2 else pa.int32()
    return pa.Array.from_buffers(kind, times, [None, pa.py_buffer(number.to_bytes(width, "little") * times)])


def _survey(arguments: Arguments) -> Int:
    """For each part, `arrays` has its records' times and partitions, and `cursors` its next row and its first lane."""
    total, (order,), arrays = arguments.integer(), unpack_arrays(arguments.span(), 1), arguments.span()
    cursors, latest = arguments.span(), arguments.span()
    front, credible, bound = Var(arguments.integer()), arguments.integer(), Var(Int.of(END_OF_TIME))
    with count(total) as event:
        part = order.item(event, 2).load(0, 16).unsigned(64)
        (times, partitions), cursor = unpack_arrays(arrays.item(part, 2 * ARRAY_BYTES), 2), cursors.item(part, 16)
        time = times.datum(row := cursor.get(0), BIGINT)
        cursor.set(0, row + 1)
        with when(~time.null & (time.number <= credible)):
            lane = cursor.get(1) + partitions.item(row, 4).load(0, 32).unsigned(64)
            latest.set(lane, standing := latest.get(lane).max(time.number))
            with when(standing < front.value):
                bound.value = bound.value.min(standing)
            front.value = front.value.max(time.number)
    return bound.value


_SURVEY = Kernel(_survey)
