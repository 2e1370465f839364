"""What runs on Spark's workers. A task starts from nothing and reads no clock, so its retry gives the same rows."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

import pyarrow as pa

from postline.daemon.batch.exchange import Parcel, packed, packed_piece, parcels_in, unpacked_piece
from postline.daemon.batch.pieces import Cut
from postline.daemon.batch.shard import Shard
from postline.daemon.configuration import import_exits
from postline.views.split import Split

Batches = Iterator[pa.RecordBatch]


def cut_passes(keys: Mapping[str, Sequence[str]], count: int, passes: Batches) -> Batches:
    for parcel in parcels_in(passes):
        whole = unpacked_piece(parcel.tables)
        cut = Cut(whole.events, whole.first_event, keys, count)
        yield from (Parcel(shard, parcel.number, packed_piece(cut.piece(shard))).row for shard in range(count))


def post_pieces(split: Split, wanted: Sequence[str], passes: int, pieces: Batches) -> Batches:
    import_exits(split.extract)
    for number, parcels in groupby(parcels_in(pieces), lambda parcel: parcel.shard):
        shard = Shard(split, split.extract, wanted)
        for expected, parcel in zip(range(passes), parcels, strict=True):
            if parcel.number != expected:
                raise RuntimeError(f"shard {number} was given pass {parcel.number} in place of {expected}")
            yield Parcel(number, expected, packed(shard.post(unpacked_piece(parcel.tables)))).row
        yield from (Parcel(number, n, packed(tables)).row for n, tables in enumerate(shard.closing(), passes))
