"""What runs on Spark's workers. A task starts from nothing and reads no clock, so its retry gives the same rows."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

import pyarrow as pa

from postline.daemon.batch.exchange import Packet, packed, packed_piece, packets_in, unpacked_piece
from postline.daemon.batch.pieces import Cut
from postline.daemon.batch.shard import Shard
from postline.daemon.configuration import import_exits
from postline.views.split import Split

Batches = Iterator[pa.RecordBatch]


def cut_passes(keys: Mapping[str, Sequence[str]], count: int, passes: Batches) -> Batches:
    for packet in packets_in(passes):
        whole = unpacked_piece(packet.tables)
        cut = Cut(whole.events, whole.first_event, keys, count)
        yield from (Packet(shard, packet.number, packed_piece(cut.piece(shard))).row for shard in range(count))


def post_pieces(split: Split, wanted: Sequence[str], passes: int, pieces: Batches) -> Batches:
    import_exits(split.extract)
    for number, packets in groupby(packets_in(pieces), lambda packet: packet.shard):
        shard = Shard(split, split.extract, wanted)
        for expected, packet in zip(range(passes), packets, strict=True):
            if packet.number != expected:
                raise RuntimeError(f"shard {number} was given pass {packet.number} in place of {expected}")
            yield Packet(number, expected, packed(shard.post(unpacked_piece(packet.tables)))).row
        yield from (Packet(number, n, packed(tables)).row for n, tables in enumerate(shard.closing(), passes))
