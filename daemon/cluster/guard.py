"""The books of one shard among several. However a record came, it posts here only if its common key belongs here."""

from collections.abc import Collection
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from postline.adapters.arrivals import REFUSALS, Decoded
from postline.adapters.sharding import shards_of
from postline.daemon.books import Books
from postline.daemon.entry import Entry
from postline.daemon.interventions import Carried
from postline.daemon.register import of_others
from postline.daemon.workshop import Workshop
from postline.views.events import Code, Op, Time
from postline.views.plan.program import Element, Program

_CURE = "Give it its common key as its Kafka key, with Java's partitioner: in librdkafka that is murmur2_random."


class ShardBooks(Books):
    def __init__(self, program: Program, workshop: Workshop, number: int, count: int) -> None:
        super().__init__(program, workshop.engine(program), workshop)
        self._number, self._count_of_shards = number, count

    @property
    def unlisted(self) -> Collection[str]:
        """Every shard gives a change to reference data the same answer, so only the format shard's is shown."""
        return [each.name for each in self.program.inputs if each.is_window and not each.common_key]

    def _post(self, carried: Carried, time: Time, is_followed: bool = False) -> Entry:
        parts = {
            name: replace(part, decoded=self._guarded(self.program[name], part.decoded))
            for name, part in carried.arrival.parts.items()
        }
        entry = super()._post(replace(carried, arrival=replace(carried.arrival, parts=parts)), time, is_followed)
        if entry.rejects is None:
            return entry
        own = of_others(entry.rejects, self.unlisted)
        return replace(entry, rejects=own if own.num_rows else None)

    def _guarded(self, element: Element, decoded: Decoded) -> Decoded:
        records, key = decoded.records, [element.columns[n] for n in element.common_key]
        if not key:
            return decoded
        shards = shards_of(records, [column.name for column in key], self._count_of_shards)
        is_stray = pc.not_equal(shards, pa.scalar(self._number, pa.int32()))
        if not is_stray.true_count:
            return decoded
        refused = pa.scalar(Op.REFUSED, pa.uint8())
        is_stray = pc.and_(is_stray, pc.not_equal(records["_op"], refused))
        for column in (column for column in key if not column.nullable):  # The engine has a better reason for those.
            is_stray = pc.and_(is_stray, records[column.name].is_valid())
        rows = pc.indices_nonzero(is_stray).cast(pa.int64())
        told = f"its {', '.join(column.name for column in key)} belongs to shard"
        reasons = pa.array(
            [f"{told} {n}, and it came to {self._number}. {_CURE}" for n in range(self._count_of_shards)]
        )
        codes = pa.repeat(int(Code.BAD_VALUE), len(rows))
        strays = pa.table([rows, codes, reasons.take(shards.take(rows))], schema=REFUSALS)
        place = records.schema.get_field_index("_op")
        return replace(
            decoded,
            records=records.set_column(place, records.field(place), pc.if_else(is_stray, refused, records["_op"])),
            refusals=pa.concat_tables([decoded.refusals, strays]).sort_by("row"),
        )
