"""What a batch and Spark's tasks hand each other: rows of a shard, a number, and some Arrow tables as bytes.

Spark sees only the bytes, so every type arrives as it left. The number is that of a pass, and goes on past the last
for a shard's closing.
"""

import heapq
from collections.abc import Iterator, Mapping
from dataclasses import astuple
from pathlib import Path
from typing import NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from postline.daemon.batch.pieces import Piece
from postline.daemon.packing import packed_buffer, unpacked_table
from postline.views.events import Events, Time

SCHEMA = pa.schema([("shard", pa.int32()), ("number", pa.int64()), ("tables", pa.binary())])
SPARK_SCHEMA = "shard int, number long, tables binary"
_ORDER, _PLACES = "/order", "/places"


class Packet(NamedTuple):
    shard: int
    number: int
    tables: bytes

    @property
    def row(self) -> pa.RecordBatch:
        return pa.record_batch([[value] for value in self], SCHEMA)


def packets_in(batches: Iterator[pa.RecordBatch]) -> Iterator[Packet]:
    return (Packet(**row) for batch in batches for row in batch.to_pylist())


def packets_of(folder: Path) -> Iterator[Packet]:
    """Those of the files that a job wrote, each in order of number, in that order."""
    files = (pq.ParquetFile(path, pre_buffer=False) for path in sorted(folder.glob("part-*.parquet")))
    return heapq.merge(*(packets_in(file.iter_batches(1)) for file in files), key=lambda packet: packet.number)


def packed(tables: Mapping[str, pa.Table | pa.RecordBatch]) -> bytes:
    return msgspec.msgpack.encode({name: memoryview(packed_buffer(rows)) for name, rows in tables.items()})


def unpacked(data: bytes) -> dict[str, pa.Table]:
    streams = msgspec.msgpack.decode(data, type=dict[str, bytes])
    return {name: unpacked_table(stream) for name, stream in streams.items()}


def packed_piece(piece: Piece) -> bytes:
    events = piece.events
    order = {} if events.order is None else {_ORDER: pa.table([events.order], [_ORDER])}
    tables = packed({**events.records, **order, _PLACES: pa.table([piece.places], [_PLACES])})
    return msgspec.msgpack.encode((piece.first_event, astuple(events.time), tables))


def unpacked_piece(data: bytes) -> Piece:
    first_event, time, tables = msgspec.msgpack.decode(data)
    batches = {
        name: pa.record_batch([column.combine_chunks() for column in rows.columns], rows.schema)
        for name, rows in unpacked(tables).items()
    }
    places, order = batches.pop(_PLACES)[0], batches.pop(_ORDER)[0] if _ORDER in batches else None
    return Piece(Events(batches, order, Time(*time)), first_event, places)
