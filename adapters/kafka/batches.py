"""Kafka's record batches, format 2: a header, then the records, which may be compressed.

Producers often send a few records at a time, so the work for one batch is kept to a few calls.
"""

import struct
from collections.abc import Iterable

import msgspec
from crc32c import crc32c

from postline.adapters.contract import Halted
from postline.adapters.kafka.wire import Identity, Partition, keys_and_values

_FRONT = struct.Struct(">qiibI")  # First offset, length, leader's epoch, format, checksum.
_CHECKED = struct.Struct(">hiqqqhii")  # Attributes, last offset delta, two times, producer, epoch, sequence, count.
_HEADER = struct.Struct(_FRONT.format + _CHECKED.format[1:])
HEADER_BYTES = _HEADER.size
_LENGTH_FROM, _FORMAT_AT, _CHECKED_FROM, _FORMAT = 12, 16, _FRONT.size, 2
_SEQUENCE_MASK = 2**31 - 1
_KEEP_GIL = 0  # A checksum is over sooner than the GIL would come back.
_COMMIT_KEY_END = b"\x00\x01"

CODEC, APPEND_TIME, TRANSACTIONAL, CONTROL = 0x07, 0x08, 0x10, 0x20  # Attributes.


class Unreadable(Halted):
    def __init__(self, partition: Partition, offset: int, reason: object) -> None:
        super().__init__(
            f"The record batch at {partition}@{offset} cannot be read: {reason}. Repair the partition from a replica,"
            " or send its unposted records to a new topic and read that."
        )


class Batch(msgspec.Struct, gc=False):
    first_offset: int
    next_offset: int  # Compaction leaves gaps, so this may lie further on than `count` says.
    attributes: int
    first_time: int  # Unix milliseconds.
    last_time: int
    producer: int
    count: int
    data: memoryview  # With the header.

    def commits(self) -> bool:
        """Whether this control batch commits its producer's transaction, rather than aborts it."""
        return any(key and key.endswith(_COMMIT_KEY_END) for key, _ in keys_and_values(self.data))


def split(partition: Partition, data: bytes) -> list[Batch]:
    """The whole batches of a fetch, with their checksums tested."""
    view, size, start, batches = memoryview(data), len(data), 0, []
    while start + HEADER_BYTES <= size and data[start + _FORMAT_AT] == _FORMAT:
        offset, length, _, _, checksum, attributes, span, first, last, producer, _, _, count = _HEADER.unpack_from(
            data, start
        )
        end = start + _LENGTH_FROM + length
        if end > size:
            break
        if end < start + HEADER_BYTES or crc32c(view[start + _CHECKED_FROM : end], 0, _KEEP_GIL) != checksum:
            raise Unreadable(partition, offset, "its checksum is wrong")
        batches.append(Batch(offset, offset + span + 1, attributes, first, last, producer, count, view[start:end]))
        start = end
    if start + _FORMAT_AT < size and data[start + _FORMAT_AT] != _FORMAT:
        offset = int.from_bytes(data[start : start + 8])
        raise Unreadable(partition, offset, f"it has record format {data[start + _FORMAT_AT]}, not {_FORMAT}")
    return batches


def committed(batches: Iterable[Batch], aborted: Iterable[tuple[int, int]]) -> list[Batch]:
    """Those that hold records for a reader. An aborted transaction runs from its first offset to its control batch."""
    waiting = sorted(((offset, producer) for producer, offset in aborted), reverse=True)
    aborting: set[int] = set()
    kept = []
    for batch in batches:
        while waiting and waiting[-1][0] < batch.next_offset:
            aborting.add(waiting.pop()[1])
        if batch.attributes & CONTROL:
            if batch.producer in aborting and not batch.commits():
                aborting.remove(batch.producer)
        elif batch.count and not (batch.attributes & TRANSACTIONAL and batch.producer in aborting):
            kept.append(batch)
    return kept


class Framed(msgspec.Struct, gc=False):
    """A batch to be written, less its header."""

    partition: int
    count: int
    codec: int
    records: bytes


def seal(framed: Framed, who: Identity, sequence: int, time_ms: int) -> bytes:
    """`sequence` counts the records that this producer has written to the partition. Kafka wraps it at 31 bits."""
    attributes, count, sequence = TRANSACTIONAL | framed.codec, framed.count, sequence & _SEQUENCE_MASK
    checked = _CHECKED.pack(attributes, count - 1, time_ms, time_ms, who.id, who.epoch, sequence, count)
    checksum = crc32c(framed.records, crc32c(checked), _KEEP_GIL)
    front = _FRONT.pack(0, HEADER_BYTES - _LENGTH_FROM + len(framed.records), -1, _FORMAT, checksum)
    return b"".join((front, checked, framed.records))
