"""What goes into the engine and what comes out, as Arrow."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

import pyarrow as pa

from postline.views.plan.program import Element


class Op(IntEnum):
    """What a record asks for. A stream's records are UPSERT or RETRY. The numbers are stored."""

    UPSERT = 0
    INSERT = 1
    UPDATE = 2
    DELETE = 3
    REFUSED = 4  # Its decoder rejected it. It takes an event number, and the engine says nothing of it.
    RETRY = 5  # An operator's, to a stream. It takes its id over from an event that was rejected or dropped.
    PASSED_OVER = 6  # In a replay, one that did not post. It only moves the clocks.


class Outcome(IntEnum):
    """The numbers are stored."""

    POSTED = 0
    DUPLICATE = 1
    PARKED = 2
    REJECTED = 3


class Code(IntEnum):
    """Why an event was rejected. Users see the name in lower case. The numbers are stored."""

    UNREADABLE = 1
    BAD_VALUE = 2
    ID_REUSED = 3
    CHECK_FAILED = 4
    ARITHMETIC = 5
    KEY_EXISTS = 6
    KEY_MISSING = 7
    TOO_LARGE = 8
    TOO_LATE = 9
    TOO_DEEP = 10
    CYCLE = 11
    RAISED = 12
    DROPPED = 20  # An operator dropped the parked event that had its id.


def record_schema(element: Element) -> pa.Schema:
    """An input's columns, then `_op`. A window adds `_given`: a byte a column, 1 where an UPDATE sets it.

    Any column may be NULL, since the engine judges NOT NULL. Every other value must fit its declared type.
    """
    fields = [*(column.arrow for column in element.columns), pa.field("_op", pa.uint8())]
    if element.is_window:
        fields.append(pa.field("_given", pa.binary(len(element.columns))))
    return pa.schema(fields)


@dataclass(frozen=True)
class Time:
    """What the engine is told of time with a pass, in microseconds. It is logged, like any other input."""

    now: int = 0  # The wall clock: the events' time of arrival.
    elapsed: int = 0  # How far the clocks move by themselves first: a tick, while no source is down or behind.
    bound: int | None = None  # No event moves a clock past this, since a source that is behind may have earlier ones.
    is_final: bool = False  # No event will follow, so every bucket closes after these.


@dataclass(frozen=True)
class Events:
    """Records of one or more inputs, by declared name.

    They post input by input, unless there is an `order`: uint16, for each event its input's position in `records`.
    """

    records: Mapping[str, pa.RecordBatch]
    order: pa.Array | None = None
    time: Time = Time()
    recalled: Mapping[str, pa.Array] = field(default_factory=dict)  # By input: the spilled entries of these ids.
    # An operator's doing, before any record posts. Both are the int64 numbers of parked events.
    dropped: Mapping[str, pa.Array] = field(default_factory=dict)  # By input. They get no answer.
    woken: pa.Array | None = None  # They are tried again.
    verdicts_stand: bool = False  # They have posted before, so no id is looked for and no row is checked.

    def __len__(self) -> int:
        return sum(batch.num_rows for batch in self.records.values())


def order_of(events: Events) -> pa.Array:
    """Their `order`, also if they have none."""
    if events.order is not None:
        return events.order
    runs = (position.to_bytes(2, "little") * len(batch) for position, batch in enumerate(events.records.values()))
    return pa.Array.from_buffers(pa.uint16(), len(events), [None, pa.py_buffer(b"".join(runs))])


def stream_schema(stream: Element) -> pa.Schema:
    """That of its records in a Posting."""
    return pa.schema([*((column.name, column.type.arrow) for column in stream.columns), ("_event", pa.int64())])


ANSWERS = pa.schema(
    [
        ("event", pa.int64()),  # Its place among all the events that the engine was ever given, from 0.
        ("input", pa.int64()),  # A position in Program.inputs.
        ("row", pa.int64()),  # Its row in that input's records. NULL for the retry of a parked event.
        ("outcome", pa.int64()),
        ("code", pa.int64()),  # NULL unless rejected.
        ("repeat", pa.bool_()),  # Its id already had this answer, so it is not filed again.
        ("reason", pa.string()),
    ]
)


RETRIES = pa.schema(  # Where each parked event posted.
    [
        ("event", pa.int64()),
        ("after", pa.int64()),  # So many of the pass's events.
        ("has_clocks_moved", pa.bool_()),  # For the next of them.
    ]
)


EXIT_CALLS = pa.schema(  # In the order in which they were made. See `rules.exits`.
    [
        ("given", pa.binary()),  # A digest of the exit's code and its record.
        ("requests", pa.list_(pa.binary())),  # For rows.
        ("seen", pa.binary()),  # A digest of those rows.
        ("effects", pa.binary()),
        ("is_void", pa.bool_()),  # Its event was rejected or parked.
    ]
)


GENERATED_REJECTS = pa.schema(
    [
        ("event", pa.int64()),  # The one that moved the clock or, after a tick, the latest.
        ("window", pa.string()),
        ("key", pa.string()),  # Of the row that expired or closed, in words.
        ("code", pa.int64()),
        ("reason", pa.string()),
    ]
)


@dataclass(frozen=True)
class Posting:
    """What one pass did. The mappings leave out elements for which there is nothing.

    `answers` lists, in order, each event that did not simply post, and each retry that posted or was rejected.
    `streams` holds the records of output streams: their columns, then `_event`. `deletions` holds the key columns
    of rows that left a readable window that has a key. `generated_rejects`, if any, lists the events that
    an expiry generated and that were rejected. The expiry itself stands.
    """

    first_event: int
    answers: pa.Table
    streams: Mapping[str, pa.Table]
    deletions: Mapping[str, pa.Table]
    generated_rejects: pa.Table | None = None
    retries: pa.Table | None = None  # As RETRIES.
    exit_calls: pa.Table | None = None  # As EXIT_CALLS.
