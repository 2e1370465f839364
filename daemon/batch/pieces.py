"""A pass, cut by common key into a piece for each shard. Events keep their order, and the numbers that they have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from postline.adapters.sharding import shards_of
from postline.views.events import Events, order_of


@dataclass(frozen=True)
class Piece:
    events: Events
    first_event: int  # Of the whole pass.
    places: pa.Array  # Of its events in the whole pass, as int64.


class Cut:
    """Shards are numbered from 0. Any other number has no keys, and so gets only the shared events."""

    def __init__(self, events: Events, first_event: int, keys: Mapping[str, Sequence[str]], count: int) -> None:
        self._events, self._first_event = events, first_event
        self._homes = {
            name: shards_of(batch, keys[name], count) for name, batch in events.records.items() if name in keys
        }
        self._places = dict(zip(events.records, places_by_input(events), strict=True))

    def piece(self, shard: int) -> Piece:
        records, places = {}, []
        for name, batch in self._events.records.items():
            own = self._places[name]
            if name in self._homes:
                rows = pc.indices_nonzero(pc.equal(self._homes[name], pa.scalar(shard, pa.int32())))
                batch, own = batch.take(rows), own.take(rows)
            if len(batch):
                records[name] = batch
                places.append(own)
        events, joined = Events(records, time=self._events.time), pa.concat_arrays([pa.arange(0, 0), *places])
        if self._events.order is None or len(records) < 2:
            return Piece(events, self._first_event, joined)
        way = pc.sort_indices(joined)
        return Piece(Events(records, order_of(events).take(way), events.time), self._first_event, joined.take(way))


def places_by_input(events: Events) -> list[pa.Array]:
    """For each input, the places of its records in the pass."""
    if events.order is not None:
        return [pc.indices_nonzero(pc.equal(events.order, n)).cast(pa.int64()) for n in range(len(events.records))]
    places, before = [], 0
    for batch in events.records.values():
        places.append(pa.arange(before, before := before + len(batch)))
    return places
