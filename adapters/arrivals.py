"""Records on their way in: as bytes, then decoded, then gathered for one pass."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from postline.views.events import Events

REFUSALS = pa.schema([("row", pa.int64()), ("code", pa.int64()), ("reason", pa.string())])


@dataclass(frozen=True)
class Messages:
    """Undecoded records, left where they lie: the nth is `data[starts[n]:ends[n]]`. The bounds are int64."""

    data: pa.Buffer
    starts: pa.Array
    ends: pa.Array

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, rows: pa.Array) -> pa.Array:
        """Copies of some messages, as binary."""
        data = memoryview(self.data)
        bounds = zip(self.starts.take(rows).to_pylist(), self.ends.take(rows).to_pylist(), strict=True)
        return pa.array([bytes(data[start:end]) for start, end in bounds], pa.binary())


@dataclass(frozen=True)
class Decoded:
    """A row in `records` for each record, in the input's `record_schema`. `refusals` has the REFUSED ones, in order."""

    records: pa.RecordBatch
    refusals: pa.Table
    ignored_fields: int
    messages: pa.Array | None = None  # For each row, the int64 index of its message. None if they go one to one.


@dataclass(frozen=True)
class Part:
    """One input's share of an arrival. The functions take int64 rows, and are asked only of rejects and parks."""

    decoded: Decoded
    originals: Callable[[pa.Array], pa.Array]  # Binary: each record as it came.
    positions: Callable[[pa.Array], pa.Array]  # Text, such as "payments[1]@42" or "june.csv:17".
    # Some partitions, and for each record the int32 index of its own. Without it there is one, named as the input is.
    partitions: Callable[[], tuple[Sequence[str], pa.Array]] | None = None
    original_bytes: int = 0  # What `originals` holds on to, if that may include fields which no column takes.


@dataclass(frozen=True)
class Arrival:
    """What a source hands over at once. It may hold no records and only move `progress` on."""

    parts: Mapping[str, Part]  # By the input's declared name.
    order: pa.Array | None = None  # As in Events.
    progress: Mapping[str, int] = field(default_factory=dict)  # Where to resume each partition that moved.
    sent_at: float | None = None  # When the oldest record was produced, in Unix seconds, if the source knows.
    backlog: bool = False  # The source is far behind, so throughput matters more than latency.
    # Called on the event loop once it is committed, in order of arrival, and perhaps after the source was closed.
    on_durable: Callable[[], None] | None = None

    @property
    def events(self) -> Events:
        return Events({name: part.decoded.records for name, part in self.parts.items()}, self.order)

    @property
    def original_bytes(self) -> int:
        return sum(part.original_bytes for part in self.parts.values())
