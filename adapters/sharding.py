"""The shard of a common key: the partition that Kafka's Java client gives a record with that key.

A key of one column is the text of its value, in UTF-8. One of several columns is spelled as in a Redis key, with
colons between the values, and `%` and `:` percent-encoded inside them. NULL is `%00`.
"""

from collections.abc import Sequence
from functools import cache

import pyarrow as pa

from postline.adapters.formats import encode
from postline.views.plan.types import BIGINT, BOOLEAN, DATE, TEXT, TIMESTAMP, Column, Type, decimal
from postline.views.runtime.arrays import Array, pack_arrays
from postline.views.staging import Arguments, Int, Kernel, Span, Var, count, when

_MURMUR_SEED, _MURMUR_FACTOR = 0x9747B28C - (1 << 32), 0x5BD1E995
_NULL = b"%00"
_TYPES = {each.arrow: each for each in (BIGINT, BOOLEAN, DATE, TEXT, TIMESTAMP)}


def shards_of(records: pa.RecordBatch | pa.Table, key_columns: Sequence[str], count: int) -> pa.Array:
    """For each record, its shard among so many, as int32."""
    shards, done = pa.allocate_buffer(4 * records.num_rows), 0
    for keys in _spelled(records, key_columns):
        _kernel()(pack_arrays([keys]), len(keys), count, shards.slice(4 * done))
        done += len(keys)
    return pa.Array.from_buffers(pa.int32(), records.num_rows, [None, shards])


def _spelled(records: pa.RecordBatch | pa.Table, names: Sequence[str]) -> list[pa.Array]:
    columns = [Column(name, _type_of(records.schema.field(name).type)) for name in names]
    kinds = [column.type for column in columns]
    keys = records[names[0]] if kinds == [TEXT] else encode.keys(columns, records)
    if kinds == [TIMESTAMP]:
        import pyarrow.compute as pc

        keys = pc.replace_substring(keys, "%3A", ":")
    return [chunk for chunk in (keys.chunks if isinstance(keys, pa.ChunkedArray) else [keys]) if len(chunk)]


def _type_of(arrow: pa.DataType) -> Type:
    return decimal(arrow.precision, arrow.scale) if pa.types.is_decimal(arrow) else _TYPES[arrow]


def partition_of(key: Span, partitions: Int) -> Int:
    """In 32 bits."""
    return (_murmur2(key) & 0x7FFFFFFF).divided(partitions.unsigned(32))[1]


def _murmur2(key: Span) -> Int:
    state, whole = Var(key.length.unsigned(32) ^ _MURMUR_SEED), key.length & ~3
    with count(whole, step=4) as at:
        word = key.load(at, 32) * _MURMUR_FACTOR
        state.value = state.value * _MURMUR_FACTOR ^ (word ^ word >> 24) * _MURMUR_FACTOR
    with when(whole < key.length):
        with count(key.length, start=whole) as at:
            state.value ^= (key.byte(at) << (at - whole) * 8).unsigned(32)
        state.value *= _MURMUR_FACTOR
    mixed = (state.value ^ state.value >> 13) * _MURMUR_FACTOR
    return mixed ^ mixed >> 15


def _assign(arguments: Arguments) -> None:
    keys = Array(arguments.packed())
    rows, partitions, shards = arguments.integer(), arguments.integer(), arguments.span()
    with count(rows) as row:
        shards.set(row, partition_of(keys.data.part(*keys.extent(row)), partitions))
        with when(keys.is_null(row), likely=False):
            shards.set(row, partition_of(Span.constant(_NULL), partitions))


@cache
def _kernel() -> Kernel:
    return Kernel(_assign)
