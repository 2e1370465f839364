"""From keys and values to the records of batches, laid out as `unframing` describes.

A key chooses its partition as in Java's client. Within a partition, records keep their order.
"""

from collections.abc import Sequence
from functools import cache, partial

import pyarrow as pa

from postline.adapters.kafka.batches import HEADER_BYTES, Framed
from postline.adapters.kafka.compression import LZ4, PLAIN, lz4_frame
from postline.adapters.sharding import partition_of
from postline.views.runtime.arrays import Array, pack_arrays
from postline.views.staging import Arguments, Int, Kernel, Span, Var, count, loop, select, when

_COMPRESSED_BYTES_MIN = 512  # Fewer are not worth the reader's trouble.
_RECORD_OVERHEAD_MAX = 4 * 5 + 3  # Four varints and three bytes.
_HEADER_OVERHEAD_MAX = 3 * 5  # Two lengths, and its share of the count.
_ROW_BYTES = 24  # In the kernel's table, a batch has its partition, its count of records and where it ends.


def frame(
    keys: pa.Array | None,
    values: pa.Array,
    partitions: int,
    batch_bytes_max: int,
    headers: Sequence[tuple[str, pa.Array]] = (),
) -> list[Framed]:
    """All arrays are binary, and a null value is a tombstone. Without keys, every batch is for partition 0.

    Only a batch of one record can exceed the limit.
    """
    names, rows = tuple(name.encode() for name, _ in headers), len(values)
    arrays = [values, values if keys is None else keys, *(array for _, array in headers)]
    overhead = _RECORD_OVERHEAD_MAX + sum(_HEADER_OVERHEAD_MAX + len(name) for name in names)
    data_bytes = sum(array.get_total_buffer_size() for array in arrays[keys is None :])
    out = pa.allocate_buffer(rows * overhead + data_bytes)
    links, table = pa.allocate_buffer(4 * (rows + partitions)), pa.allocate_buffer(_ROW_BYTES * rows)
    limit = batch_bytes_max - HEADER_BYTES
    made = framer(names)(pack_arrays(arrays), rows, keys is not None, partitions, limit, links, out, table)
    fields, data, start, batches = memoryview(table).cast("q"), memoryview(out), 0, []
    for at in range(0, 3 * made, 3):
        partition, records, end = fields[at : at + 3]
        batches.append(Framed(partition, records, *_smallest(data[start:end])))
        start = end
    return batches


def _smallest(records: memoryview) -> tuple[int, bytes]:
    if len(records) >= _COMPRESSED_BYTES_MIN and len(compressed := lz4_frame(records)) < len(records):
        return LZ4, compressed
    return PLAIN, bytes(records)


def _zigzag(number: Int) -> Int:
    return select(number < 0, Int.of(1), number << 1)  # The only negative number written is -1.


def _number_bytes(number: Int) -> Int:
    return (70 - (_zigzag(number) | 1).leading_zeros()) * 37 >> 8  # The bits, divided by 7 and rounded up.


class _Pen:
    def __init__(self, out: Span) -> None:
        self._out, self.at = out, Var(Int.of(0))

    def byte(self, value: Int | int) -> None:
        self._out.set_byte(self.at.value, value)
        self.at.value += 1

    def number(self, number: Int) -> None:
        bits = Var(_zigzag(number))
        with loop() as more:
            more.leave(bits.value < 0x80)
            self.byte(bits.value | 0x80)
            bits.value >>= 7
        self.byte(bits.value)

    def field(self, data: Span, start: Int, length: Int) -> None:
        self.number(length)
        with when(length > 0):
            self._out.write(self.at.value, data.part(start, length))
            self.at.value += length


def _frame(names: Sequence[bytes], arguments: Arguments) -> Int:
    """Give the count of batches."""
    arrays = arguments.packed()
    values, keys, headers = Array(arrays), Array(arrays), [Array(arrays) for _ in names]
    rows, keyed, partitions, limit = (arguments.integer() for _ in range(4))
    links, pen, table = arguments.span(), _Pen(arguments.span()), arguments.span()

    # `links` threads a list through the rows of each partition, and after the rows holds each list's head.
    links.fill(-1)
    with count(-1, start=rows - 1, step=-1) as row:
        head = Var(rows)
        with when(keyed != 0):
            head.value += partition_of(keys.data.part(*keys.extent(row)), partitions).unsigned(64)
        links.set(row, links.get(head.value, 32))
        links.set(head.value, row.unsigned(32))

    made, records, batch_start = Var(Int.of(0)), Var(Int.of(0)), Var(Int.of(0))

    def end_batch(partition: Int) -> None:
        for index, value in enumerate((partition, records.value, pen.at.value)):
            table.part(made.value * _ROW_BYTES, _ROW_BYTES).set(index, value)
        made.value, records.value, batch_start.value = made.value + 1, Int.of(0), pen.at.value

    with count(partitions) as partition:
        next_row = Var(links.get(rows + partition, 32).signed(64))
        with loop() as walk:
            row = next_row.value
            walk.leave(row < 0)
            key_start, key_length = keys.extent(row)
            fields = [(keys.data, key_start, select(keyed != 0, key_length, Int.of(-1))), _nullable(values, row)]
            for name, header in zip(names, headers, strict=True):
                fields += (Span.constant(name), Int.of(0), Int.of(len(name))), _nullable(header, row)
            size = 2 + _number_bytes(records.value) + _number_bytes(Int.of(len(names)))
            size += sum(_number_bytes(length) + length.max(0) for *_, length in fields)
            with when((pen.at.value - batch_start.value + _number_bytes(size) + size > limit) & (records.value > 0)):
                end_batch(partition)
                walk.repeat()
            pen.number(size)
            pen.byte(0)  # Attributes.
            pen.byte(0)  # The time is the batch's.
            pen.number(records.value)
            for field in fields[:2]:
                pen.field(*field)
            pen.number(Int.of(len(names)))
            for field in fields[2:]:
                pen.field(*field)
            records.value += 1
            next_row.value = links.get(row, 32).signed(64)
        with when(records.value > 0):
            end_batch(partition)
    return made.value


def _nullable(array: Array, row: Int) -> tuple[Span, Int, Int]:
    start, length = array.extent(row)
    return array.data, start, select(array.is_null(row), Int.of(-1), length)


@cache
def framer(header_names: tuple[bytes, ...]) -> Kernel:
    return Kernel(partial(_frame, header_names))
