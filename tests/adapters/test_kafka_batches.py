"""Framing, unframing and merging with no broker, judged by aiokafka's own record classes and by a small model."""

import random
from dataclasses import replace

import cramjam
import pyarrow as pa
import pytest
from aiokafka.partitioner import murmur2
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec import structs

from postline.adapters.kafka import compression, merging
from postline.adapters.kafka.batches import HEADER_BYTES, Unreadable, seal, split
from postline.adapters.kafka.framing import frame
from postline.adapters.kafka.line import FlatProduceRequest
from postline.adapters.kafka.merging import Waiting, merge
from postline.adapters.kafka.unframing import keys_or_headers, tombstones
from postline.adapters.kafka.wire import Identity, Partition

PARTITION = Partition("topic", 0)
CODECS = range(5)
BYTES = st.binary(max_size=70) | st.builds(lambda n: b"ab" * n, st.integers(30, 40) | st.integers(4090, 4100))


def built(records, first_offset=0, codec=0):
    """A batch of (offset delta, time, key, value), as another client writes it."""
    builder = DefaultRecordBatchBuilder(2, codec, 0, -1, -1, -1, 1 << 30)
    for delta, time, key, value in records:
        builder.append(delta, time, key, value, [("header", key)])
    return first_offset.to_bytes(8) + bytes(builder.build())[8:]


def waiting(batches, position=0, *, partition=PARTITION, input="input", behind=False):
    return Waiting(partition, input, position, batches, sum(len(batch.data) for batch in batches), behind)


def contents(piece):
    """The position and value of each record, in the order in which they would post."""
    shares = []
    for share in piece.shares.values():
        rows = pa.array(range(len(share.messages)), pa.int64())
        shares.append(zip(share.positions(rows).to_pylist(), share.messages.take(rows).to_pylist(), strict=True))
    if piece.order is None:
        return [record for share in shares for record in share]
    return [next(shares[index]) for index in piece.order.to_pylist()]


@given(
    st.lists(st.tuples(BYTES, st.none() | BYTES), min_size=2, max_size=80),
    st.booleans(),
    st.integers(1, 9),
    st.integers(HEADER_BYTES, 600) | st.just(1 << 20),
)
@example([(b"", None)] * 9000, True, 1, 1 << 20)
@example([(b"k", random.Random(1).randbytes(1 << 16) + bytes(1 << 20))] * 2, True, 2, 1 << 20)
def test_framed_records_reach_their_keys_partition_in_order_and_within_the_limit(records, keyed, partitions, limit):
    keys, values = (pa.array(column, pa.binary()).slice(1) for column in zip(*records, strict=True))
    expected, found = [[] for _ in range(partitions)], [[] for _ in range(partitions)]
    for key, value in records[1:]:
        expected[(murmur2(key) & 0x7FFFFFFF) % partitions if keyed else 0].append((key if keyed else None, value))
    headers = [("key", keys), ("value", values)] if partitions % 2 else []
    for framed in frame(keys if keyed else None, values, partitions, limit, headers):
        data = seal(framed, Identity("name", 5, 6, 1), 7, 8)
        batch = DefaultRecordBatch(data)
        assert batch.validate_crc()
        assert len(data) <= limit or framed.count == 1
        read = list(batch)
        assert [(record.offset, record.timestamp) for record in read] == [(n, 8) for n in range(framed.count)]
        for record in read if keyed else ():
            assert record.headers == [("key", record.key), ("value", record.value)][: len(headers)]
        found[framed.partition] += [(record.key, record.value) for record in read]
    assert found == expected


@given(
    st.lists(st.tuples(st.integers(1, 200), st.integers(0, 2**62), st.none() | BYTES, st.none() | BYTES), min_size=1),
    st.sampled_from(CODECS),
    st.integers(0, 500),
)
@example([(1, 5, None, bytes(100_000)), (1, 0, None, random.Random(1).randbytes(300_000))], compression.LZ4, 0)
def test_unframing_finds_each_value_from_the_position_on(steps, codec, position):
    records, delta = [], -1
    for step, *rest in steps:
        delta += step
        records.append((delta, *rest))
    (piece,) = merge([waiting(split(PARTITION, built(records, 100, codec)), position)])
    wanted = [(f"topic[0]@{100 + delta}", value or b"") for delta, _, _, value in records if 100 + delta >= position]
    assert (contents(piece), piece.positions) == (wanted, {PARTITION: 101 + delta})


HEADERS = st.lists(st.tuples(st.sampled_from(["a", "ab", "b"]), st.none() | BYTES), max_size=4)


@given(st.lists(st.tuples(st.none() | BYTES, st.none() | BYTES, HEADERS), min_size=1, max_size=20))
def test_keys_tombstones_and_the_last_header_of_a_name_are_found(records):
    builder = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, 1 << 30)
    for number, record in enumerate(records):
        builder.append(number, 0, *record)
    (piece,) = merge([waiting(split(PARTITION, bytes(builder.build())))])
    share = piece.shares["input"]
    arena, places = share.messages.data, share.own(share.records.keys)
    assert keys_or_headers(arena, places).to_pylist() == [key for key, _, _ in records]
    assert keys_or_headers(arena, places, "a").to_pylist() == [dict(headers).get("a") for *_, headers in records]
    assert tombstones(share.messages).to_pylist() == [value is None for _, value, _ in records]


@settings(max_examples=1000)
@given(st.sampled_from(CODECS), st.dictionaries(st.integers(0, 400), st.integers(0, 255), max_size=3), st.data())
def test_damaged_records_are_an_error_or_lie_within_their_batch(codec, damage, data):
    (batch,) = split(PARTITION, built([(n, n, b"key", b"value" * 10) for n in range(5)], codec=codec))
    body = bytearray(batch.data[HEADER_BYTES:])
    for at, byte in damage.items():
        body[at % len(body)] = byte
    body = body[: data.draw(st.none() | st.integers(0, len(body)))]
    count = data.draw(st.just(5) | st.integers(-(2**31), 2**31 - 1))
    damaged = structs.replace(batch, count=count, data=memoryview(bytes(HEADER_BYTES) + body))
    try:
        (piece,) = merge([waiting([damaged])])
    except Unreadable as error:
        assert "topic[0]@0" in str(error)
    else:
        assert len(contents(piece)) == count
        for share in piece.shares.values():
            keys_or_headers(share.messages.data, share.own(share.records.keys), "header").validate(full=True)
        for messages in (share.messages for share in piece.shares.values()):
            bounds = [
                n for pair in zip(messages.starts.to_pylist(), messages.ends.to_pylist(), strict=True) for n in pair
            ]
            assert [0, *bounds, messages.data.size] == sorted([0, *bounds, messages.data.size])


def test_a_fetch_cut_off_anywhere_gives_its_whole_batches():
    first, second = (built([(0, 0, None, b"value")], offset) for offset in (3, 4))
    for length in range(len(first + second) + 1):
        offsets = [batch.first_offset for batch in split(PARTITION, (first + second)[:length])]
        assert offsets == [3, 4][: length // len(first)]


@pytest.mark.parametrize(
    ("at", "reason"), [(16, "record format 3"), (17, "checksum"), (30, "checksum"), (-3, "checksum")]
)
def test_a_damaged_batch_is_named(at, reason):
    data = bytearray(built([(0, 0, None, b"value")], 3))
    data[at] ^= 1
    with pytest.raises(Unreadable, match=rf"topic\[0\]@3 .*{reason}"):
        split(PARTITION, bytes(data))


@pytest.mark.parametrize("codec", CODECS)
def test_decompression_stops_at_its_bound(codec, monkeypatch):
    monkeypatch.setattr(compression, "BATCH_BYTES_MAX", 200_000)
    with pytest.raises(Unreadable, match="decompresses to over"):
        next(merge([waiting(split(PARTITION, built([(0, 0, None, bytes(200_000))], codec=codec)))]))


def test_an_lz4_frame_with_linked_blocks_and_checksums_is_read():
    plain, arena = b"0123456789" * 20_000, compression.Arena(1)
    arena.add(compression.LZ4, memoryview(cramjam.lz4.compress(plain)))
    assert arena.buffer[: arena.length] == plain


def partition_of(record):
    return record[0].split("@")[0]


TIMES = st.lists(st.lists(st.integers(1, 20), min_size=1, max_size=6), min_size=1, max_size=6)


@settings(max_examples=300)
@given(st.lists(st.tuples(st.sampled_from("abc"), TIMES), min_size=1, max_size=5), st.integers(1, 12), st.randoms())
def test_inputs_merge_in_one_order_however_the_batches_come_and_are_sliced(partitions, limit, generator):
    queues, unfetched, model = [], [], []
    for number, (input, batches) in enumerate(partitions):
        partition, data, records = Partition(input, number), b"", []
        for times in batches:
            data += built([(n, time, None, b"%d" % time) for n, time in enumerate(times)], len(records))
            records += [(f"{partition}@{len(records) + n}", b"%d" % time) for n, time in enumerate(times)]
        queues.append(waiting([], partition=partition, input=input))
        unfetched.append(split(partition, data))
        model.append(records)
    expected = []
    while any(model):
        expected.append(min(filter(None, model), key=lambda records: int(records[0][1])).pop(0))

    merged = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(merging, "SLICE_RECORDS_MAX", limit)
        patch.setattr(merging, "_RECORDS_WANTED", limit)
        while any(unfetched) or any(queue.batches for queue in queues):
            for queue, rest in zip(queues, unfetched, strict=True):
                while rest and (not queue.batches or generator.random() < 0.3):
                    queue.batches.append(rest.pop(0))
            before = queues
            ready = [replace(q, behind=bool(rest)) for q, rest in zip(queues, unfetched, strict=True) if q.batches]
            for piece in merge(ready):
                assert len(contents(piece)) <= limit
                merged += contents(piece)
                queues = [replace(q, position=piece.positions.get(q.partition, q.position)) for q in queues]
            assert queues != before
            queues = [replace(q, batches=[b for b in q.batches if b.next_offset > q.position]) for q in queues]
    inputs = [position[0] for position, _ in expected]
    contested = sum(len(set(inputs[index:])) > 1 for index in range(len(inputs)))
    assert merged[:contested] == expected[:contested]
    assert sorted(merged, key=partition_of) == sorted(expected, key=partition_of)


@given(
    st.lists(st.tuples(st.text(max_size=5), st.lists(st.tuples(st.integers(0, 99), BYTES), max_size=3)), max_size=3),
    st.integers(3, 8),
)
def test_a_flat_produce_request_has_the_bytes_of_aiokafkas_own(topics, version):
    versions = {ProduceRequest.API_KEY: (3, version)}
    ours, theirs = (kind("who", -1, 500, topics).prepare(versions) for kind in (FlatProduceRequest, ProduceRequest))
    assert ours.encode() == theirs.encode()
