"""A logged entry, as the events that a replay posts: those that posted, each where it did.

The rest are passed over, which still moves the clocks. A parked event is held until the entry in which it posted.
"""

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from postline.daemon.entry import Entry
from postline.daemon.history.pins import Pins
from postline.views.conforming import conformed_records
from postline.views.events import Events, Op, Outcome, order_of, record_schema
from postline.views.plan.program import Program


@dataclass(frozen=True)
class Standing:
    """The nth of the events had the number `numbers[n]`, or else its place in the entry."""

    events: Events
    first_event: int
    numbers: pa.Array | None = None

    def renumbered(self, table: pa.Table, column: str) -> pa.Table:
        """From the numbers that the replay's engine gave, starting at `first_event`."""
        if self.numbers is None or not table.num_rows:
            return table
        import pyarrow.compute as pc

        numbers = self.numbers.take(pc.subtract(table[column], pa.scalar(self.first_event - 1, pa.int64())))
        return table.set_column(table.column_names.index(column), column, numbers)


def as_one(standings: Sequence[Standing]) -> Standing:
    """Of entries that follow each other, and have no retries."""
    if len(standings) == 1:
        return standings[0]
    batches: dict[str, list[pa.RecordBatch]] = {}
    order = array("H")
    for standing in standings:
        for name, records in standing.events.records.items():
            batches.setdefault(name, []).append(records)
        positions = [[*batches].index(name) for name in standing.events.records]
        if standing.events.order is None:
            for position, records in zip(positions, standing.events.records.values(), strict=True):
                order += array("H", [position]) * len(records)
        else:
            order.extend(map(positions.__getitem__, standing.events.order.to_pylist()))
    whole = {name: pa.concat_batches(each) for name, each in batches.items()}
    places = pa.Array.from_buffers(pa.uint16(), len(order), [None, pa.py_buffer(order)])
    return Standing(replace(standings[-1].events, records=whole, order=places), standings[0].first_event)


class Verdicts:
    def __init__(self, program: Program, pins: Pins, parked: Mapping[str, pa.Table]) -> None:
        """`parked` has, by input, the `_event` and the columns of those that were parked before the first entry."""
        self._names, self._pins = [element.name for element in program.inputs], pins
        self._schemas = {element.name: record_schema(element) for element in program.inputs}
        self._held: dict[int, tuple[str, pa.RecordBatch, int]] = {}
        for name, table in parked.items():
            for batch in table.to_batches():
                ops = pa.repeat(pa.scalar(Op.UPSERT, pa.uint8()), len(batch))
                records = conformed_records(batch.append_column("_op", ops), self._schemas[name])
                self._held |= {event: (name, records, row) for row, event in enumerate(batch["_event"].to_pylist())}

    def standing(self, entry: Entry, commit: int) -> Standing:
        logged, first_event = entry.events, entry.posting.first_event
        records = {name: conformed_records(batch, self._schemas[name]) for name, batch in logged.records.items()}
        unposted = {name: self._pins.overridden(name, batch, commit) for name, batch in records.items()}
        ended = [event for events in logged.dropped.values() for event in events.to_pylist()]
        parked: dict[str, dict[int, int]] = {}
        answers = entry.posting.answers
        columns = [answers[name].to_pylist() for name in ("event", "input", "row", "outcome", "repeat") if len(answers)]
        for event, number, row, outcome, repeat in zip(*columns, strict=True):
            if row is None:
                ended.append(event)
                continue
            unposted[self._names[number]].append(row)
            if outcome == Outcome.PARKED and not repeat:
                parked.setdefault(self._names[number], {})[event] = row
        for name, rows in parked.items():
            copies = records[name].take(pa.array(rows.values(), pa.int64()))
            self._held |= {event: (name, copies, row) for row, event in enumerate(rows)}
        records = {name: _passing_over(batch, unposted[name]) for name, batch in records.items()}
        standing = Standing(Events(records, logged.order, logged.time, verdicts_stand=True), first_event)
        if (retries := entry.posting.retries) is not None:
            standing = self._with_retries(standing, retries)
        for event in ended:
            del self._held[event]
        return standing

    def _with_retries(self, standing: Standing, retries: pa.Table) -> Standing:
        records = standing.events.records
        names = [*dict.fromkeys([*records, *(self._held[event][0] for event in retries["event"].to_pylist())])]
        added: dict[str, list[pa.RecordBatch]] = {name: [] for name in names}
        places: dict[str, list[int]] = {name: [] for name in names}  # In its records, followed by those added.
        own, taken = order_of(standing.events).to_pylist(), dict.fromkeys(names, 0)
        order, numbers = [], [standing.first_event - 1]
        done = 0

        def add(name: str, number: int, extra: pa.RecordBatch | None) -> None:
            order.append(names.index(name))
            numbers.append(number)
            if extra is None:
                places[name].append(taken[name])
                taken[name] += 1
            else:
                places[name].append(len(records.get(name, ())) + len(added[name]))
                added[name].append(extra)

        for event, after, has_clocks_moved in [*zip(*retries.to_pydict().values(), strict=True), (None, len(own), 0)]:
            for index in range(done, after):
                add(names[own[index]], standing.first_event + index, None)
            done = after
            if has_clocks_moved:
                name = names[own[done]]
                add(name, standing.first_event + done, _passing_over(records[name].slice(taken[name], 1), [0]))
            if event is not None:
                name, held, row = self._held[event]
                add(name, event, held.slice(row, 1))
        spliced = {
            name: pa.concat_batches([*filter(len, [records.get(name, ())]), *added[name]]).take(
                pa.array(places[name], pa.int64())
            )
            if places[name]
            else records[name]
            for name in names
        }
        events = replace(standing.events, records=spliced, order=pa.array(order, pa.uint16()))
        # Numbered from earlier, since a row must never seem to have been first used later than it was.
        return Standing(events, max(standing.first_event - len(order) + len(own), 0), pa.array(numbers, pa.int64()))


def _passing_over(records: pa.RecordBatch, rows: Sequence[int]) -> pa.RecordBatch:
    if not rows:
        return records
    column = records["_op"]
    ops = bytearray(column.buffers()[1][column.offset : column.offset + len(column)])
    for row in rows:
        ops[row] = Op.PASSED_OVER
    changed = pa.Array.from_buffers(pa.uint8(), len(ops), [None, pa.py_buffer(ops)])
    return records.set_column(records.schema.get_field_index("_op"), "_op", changed)
