"""Finds the values inside decompressed batches, and leaves them where they lie. Keys and headers are copied if asked.

A record is its length, a byte of attributes, its time and offset as differences from its batch's, its key, its value
and its headers. Numbers are zigzag varints, and a key or value is a length, -1 for null, and then the bytes.
"""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from postline.adapters.arrivals import Messages
from postline.adapters.kafka.batches import APPEND_TIME, Batch, Unreadable
from postline.adapters.kafka.wire import Partition
from postline.views.runtime.arrays import Array, pack_arrays
from postline.views.staging import Arguments, Bool, Int, Kernel, Span, Var, block, count, give, loop, when

_RECORD_BYTES_MIN = 7
_AHEAD_BYTES = range(2048, 2304, 64)  # Each record's place follows from the last, so the processor cannot guess it.
_FIELDS = 8  # In a row of the kernel's table, which describes a batch.
_MALFORMED = "its records do not match their lengths or offsets"


@dataclass(frozen=True)
class Run:
    """Consecutive batches of a partition, each with its bounds in the arena. Records before `position` are dropped."""

    partition: Partition
    position: int
    batches: list[tuple[Batch, int, int]]


@dataclass(frozen=True)
class Records:
    """The records of some runs, one run after another. A null value is empty."""

    starts: pa.Buffer  # These five hold an int64 for each record.
    ends: pa.Buffer
    offsets: pa.Buffer
    times: pa.Buffer
    keys: pa.Buffer  # Where the key's length lies.
    stops: list[int]  # Where each run's records end.


def unframe(arena: pa.Buffer, runs: Sequence[Run]) -> Records:
    fields: list[int] = []
    total, last_rows = 0, []
    for run in runs:
        for batch, start, end in run.batches:
            if not 0 <= batch.count * _RECORD_BYTES_MIN <= end - start:
                raise Unreadable(run.partition, batch.first_offset, _MALFORMED)
            time, ticks = (batch.last_time, 0) if batch.attributes & APPEND_TIME else (batch.first_time, 1)
            fields += start, end, batch.first_offset, batch.next_offset, run.position, time, ticks, batch.count
            total += batch.count
        last_rows.append(len(fields))
    table = array("q", fields)
    starts, ends, offsets, times, keys = (pa.allocate_buffer(8 * total) for _ in range(5))
    if faulty := UNFRAME(arena, pa.py_buffer(table), starts, ends, offsets, times, keys):
        places = [(run.partition, batch.first_offset) for run in runs for batch, _, _ in run.batches]
        raise Unreadable(*places[faulty - 1], _MALFORMED)
    return Records(starts, ends, offsets, times, keys, [table[row - 1] for row in last_rows])


def keys_or_headers(arena: pa.Buffer, keys: pa.Array, header: str | None = None) -> pa.Array:
    """Copies of the keys that lie at these places or, given a name, of those records' last headers of that name."""
    rows, name = len(keys), (header or "").encode()
    valid, offsets = pa.allocate_buffer(rows // 8 + 1), pa.allocate_buffer(8 * rows + 8)
    data = pa.allocate_buffer(arena.size)
    size = GATHER(pack_arrays([keys]), rows, arena, header is not None, name, valid, offsets, data)
    return pa.Array.from_buffers(pa.large_binary(), rows, [valid, offsets, data.slice(0, size)])


def tombstones(messages: Messages) -> pa.Array:
    """Whether each value is null, and not merely empty."""
    bits = pa.allocate_buffer(len(messages) // 8 + 1)
    FIND_NULLS(pack_arrays([messages.starts, messages.ends]), len(messages), messages.data, bits)
    return pa.Array.from_buffers(pa.bool_(), len(messages), [None, bits])


class _Cursor:
    """Reads one batch. Whatever leads outside it runs `fault`, which does not come back."""

    def __init__(self, data: Span, fault: Callable[[], object]) -> None:
        self._data, self._fault, self.at = data, fault, Var(Int.of(0))

    def require(self, condition: Bool) -> None:
        with when(~condition, likely=False):
            self._fault()

    def number(self) -> Int:
        bits, shift = Var(Int.of(0)), Var(Int.of(0))
        with loop() as more:
            self.require(self._data.holds(self.at.value, 1) & (shift.value < 64))
            byte = self._data.byte(self.at.value)
            self.at.value += 1
            bits.value |= (byte & 0x7F) << shift.value
            more.leave(byte < 0x80)
            shift.value += 7
        return bits.value >> 1 ^ -(bits.value & 1)

    def length(self, lowest: int) -> Int:
        """Of what comes next."""
        length = self.number()
        self.require((length >= lowest) & self._data.holds(self.at.value, length.max(0)))
        return length.max(0)

    def field(self) -> tuple[Int, Int]:
        """Pass over one. Gives its start and its length, which is negative for null."""
        length, start = self.number(), self.at.value
        self.require(self._data.holds(start, length.max(0)))
        self.at.value += length.max(0)
        return start, length


def _unframe(arguments: Arguments) -> Int:
    """Give 0, or the number of the faulty batch from 1. Each row's count becomes the records found so far."""
    arena, table, starts, ends, offsets, times, keys = (arguments.span() for _ in range(7))
    found = Var(Int.of(0))
    with count(table.length.divided(8 * _FIELDS)[0]) as index:
        row = table.part(index * 8 * _FIELDS, 8 * _FIELDS)
        start, end, first_offset, next_offset, position, first_time, ticks, records = map(row.get, range(_FIELDS))
        cursor, previous = _Cursor(arena.part(start, end - start), lambda: give(index + 1)), Var(first_offset - 1)
        with count(records):
            length = cursor.length(lowest=0)
            record_end = cursor.at.value + length
            for ahead in _AHEAD_BYTES:
                arena.prefetch(start + record_end + ahead)
            cursor.at.value += 1
            time = first_time + cursor.number() * ticks
            offset = first_offset + cursor.number()
            keys.set(found.value, start + cursor.at.value)
            key_length = cursor.length(lowest=-1)
            cursor.at.value += key_length
            value_length = cursor.length(lowest=-1)
            value = cursor.at.value
            cursor.require((value + value_length < record_end) & (offset > previous.value) & (offset < next_offset))
            cursor.at.value, previous.value = record_end, offset
            starts.set(found.value, start + value)
            ends.set(found.value, start + value + value_length)
            offsets.set(found.value, offset)
            times.set(found.value, time)
            found.value += (offset >= position).as_int()
        cursor.require(cursor.at.value == end - start)
        row.set(_FIELDS - 1, found.value)
    return Int.of(0)


def _gather(arguments: Arguments) -> Int:
    """Give the bytes copied. Unframing has checked keys and values. Headers end at the first that is malformed."""
    places, rows, arena = Array(arguments.packed()), arguments.integer(), arguments.span()
    wants_header, name = arguments.integer() != 0, arguments.span()
    valid, offsets, out = (arguments.span() for _ in range(3))
    size = Var(Int.of(0))
    valid.fill()
    offsets.set(0, size.value)
    with count(rows) as row:
        start, length = Var(Int.of(0)), Var(Int.of(-1))
        with block() as record:
            data = arena.rest(places.item(row, 8).load(0))
            cursor = _Cursor(data, record.leave)
            key = cursor.field()
            with when(~wants_header):
                start.value, length.value = key
                record.leave()
            cursor.field()
            with count(cursor.number()):
                (name_start, name_length), value = cursor.field(), cursor.field()
                with when(name_length == name.length):
                    with when(data.part(name_start, name_length).compare(name) == 0):
                        start.value, length.value = value
        with when((length.value >= 0) & out.holds(size.value, length.value)):
            out.write(size.value, arena.part(places.item(row, 8).load(0) + start.value, length.value))
            valid.set_bit(row)
            size.value += length.value
        offsets.set(row + 1, size.value)
    return size.value


def _find_nulls(arguments: Arguments) -> Int:
    """The length before an empty value is 0, and before a null one -1, whose zigzag is the byte 1."""
    arrays = arguments.packed()
    starts, ends, rows = Array(arrays), Array(arrays), arguments.integer()
    arena, bits = arguments.span(), arguments.span()
    bits.fill()
    with count(rows) as row:
        start = starts.item(row, 8).load(0)
        bits.set_bit(row, (start == ends.item(row, 8).load(0)) & (arena.byte(start - 1) == 1))
    return rows


UNFRAME, GATHER, FIND_NULLS = Kernel(_unframe), Kernel(_gather), Kernel(_find_nulls)
