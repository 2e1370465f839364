"""Finds the values inside decompressed batches, and leaves them where they lie.

A record is its length, a byte of attributes, its time and offset as differences from its batch's, its key, its value
and its headers. Numbers are zigzag varints, and a key or value is a length, -1 for null, and then the bytes.
"""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from postline.adapters.kafka.batches import APPEND_TIME, Batch, Unreadable
from postline.adapters.kafka.wire import Partition
from postline.views.staging import Arguments, Bool, Int, Kernel, Span, Var, count, give, loop, when

_RECORD_BYTES_MIN = 7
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

    starts: pa.Buffer  # These four hold an int64 for each record.
    ends: pa.Buffer
    offsets: pa.Buffer
    times: pa.Buffer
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
    starts, ends, offsets, times = (pa.allocate_buffer(8 * total) for _ in range(4))
    if faulty := UNFRAME(arena, pa.py_buffer(table), starts, ends, offsets, times):
        places = [(run.partition, batch.first_offset) for run in runs for batch, _, _ in run.batches]
        raise Unreadable(*places[faulty - 1], _MALFORMED)
    return Records(starts, ends, offsets, times, [table[row - 1] for row in last_rows])


class _Cursor:
    """Reads one batch. Whatever leads outside it makes the kernel give `fault`."""

    def __init__(self, data: Span, fault: Int) -> None:
        self._data, self._fault, self.at = data, fault, Var(Int.of(0))

    def require(self, condition: Bool) -> None:
        with when(~condition, likely=False):
            give(self._fault)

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


def _unframe(arguments: Arguments) -> Int:
    """Give 0, or the number of the faulty batch from 1. Each row's count becomes the records found so far."""
    arena, table, starts, ends, offsets, times = (arguments.span() for _ in range(6))
    found = Var(Int.of(0))
    with count(table.length.divided(8 * _FIELDS)[0]) as index:
        row = table.part(index * 8 * _FIELDS, 8 * _FIELDS)
        start, end, first_offset, next_offset, position, first_time, ticks, records = map(row.get, range(_FIELDS))
        cursor, previous = _Cursor(arena.part(start, end - start), index + 1), Var(first_offset - 1)
        with count(records):
            length = cursor.length(lowest=0)
            record_end = cursor.at.value + length
            cursor.at.value += 1
            time = first_time + cursor.number() * ticks
            offset = first_offset + cursor.number()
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


UNFRAME = Kernel(_unframe)
