"""An operator's intervention to retry or drop some events, on its way to the books.

It is drawn up from the register as it stood earlier. So in its pass it is cut down to the events that are still
filed, and however many operators retry one event, only the first does.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa

from postline.adapters.arrivals import REFUSALS, Arrival, Decoded, Part
from postline.daemon.register import WITHDRAWALS, Filed, by_input


@dataclass(frozen=True)
class Carried:
    """What an intervention comes to."""

    arrival: Arrival
    withdrawals: pa.Table | None = None
    dropped: Mapping[str, pa.Array] = field(default_factory=dict)  # These two are as in Events.
    woken: pa.Array | None = None


@dataclass(frozen=True, kw_only=True)
class Intervention(Arrival):
    """It has no parts of its own. With no `records`, a retry only wakes parked events where they are."""

    chosen: pa.Table  # Rows of the register, in its order, with the evidence that their retries are to have.
    is_retry: bool
    records: Mapping[str, pa.RecordBatch] = field(default_factory=dict)  # By input, one for each that is chosen.

    def carried(self, filed: Filed) -> Carried:
        import pyarrow.compute as pc

        is_parked = "place" not in self.chosen.column_names
        keys = self.chosen.column(0).combine_chunks()
        still = (filed.parked if is_parked else filed.rejects).find(keys).column(0)
        marked = self.chosen.append_column("still", [pc.is_in(keys, value_set=still)])
        chosen = marked.filter(marked["still"])
        if not (count := chosen.num_rows):
            return Carried(Arrival({}))
        if self.is_retry and not self.records:
            return Carried(Arrival({}), woken=chosen["event"].combine_chunks())
        places = pa.nulls(count, pa.int64()) if is_parked else chosen["place"]
        columns = [chosen["event"], chosen["input"], places, pa.repeat(self.is_retry, count)]
        carried = Carried(self._arrival(marked), pa.table(columns, schema=WITHDRAWALS))
        if is_parked:
            return replace(carried, dropped={name: own["event"].combine_chunks() for name, own in by_input(chosen)})
        return carried

    def _arrival(self, marked: pa.Table) -> Arrival:
        import pyarrow.compute as pc

        parts = {}
        for name, own in by_input(marked) if self.is_retry else ():
            records, own = self.records[name].filter(own["still"].combine_chunks()), own.filter(own["still"])
            if own.num_rows:
                originals, positions = (own[column].combine_chunks().take for column in ("original", "position"))
                parts[name] = Part(Decoded(records, REFUSALS.empty_table(), 0), originals, positions)
        if len(parts) < 2:
            return Arrival(parts)
        inputs = marked["input"].filter(marked["still"]).combine_chunks()
        return Arrival(parts, pc.index_in(inputs, value_set=pa.array([*parts])).cast(pa.uint16()))
