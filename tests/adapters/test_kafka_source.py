"""The source on a real broker, reading what librdkafka wrote."""

import asyncio
import json
import re
import time
from contextlib import aclosing, closing

import msgpack
import pyarrow as pa
import pytest
import uvloop
from confluent_kafka import Consumer

from postline.adapters.contract import Halted, Unavailable
from postline.adapters.kafka import build, compression, envelopes, group, metadata, reader
from postline.adapters.kafka.merging import SLICE_RECORDS_MAX
from postline.views.events import Code
from postline.views.sql import compile_program
from tests.kafka_client import KafkaClient, eventually, unique

PROGRAM = compile_program(
    {
        "views.sql": """
            CREATE STREAM holds (id BIGINT, note TEXT);
            CREATE STREAM captures (id BIGINT, note TEXT);
            CREATE WINDOW accounts (id BIGINT PRIMARY KEY, note TEXT);
        """
    }
)


@pytest.fixture
def client(kafka):
    return KafkaClient(kafka.address)


def record(number, note=""):
    return json.dumps({"id": number, "note": note}).encode()


def source_of(client, table=None, **topics):
    inputs = {name: {"topic": topic, **(table or {})} for name, topic in topics.items()}
    return build("bus", {"brokers": client.address, "inputs": inputs}, PROGRAM).source


class Taken:
    """What a caller has taken from a source. `arrivals` leaves out those that only moved the progress."""

    def __init__(self, progress=None):
        self.arrivals, self.events, self.progress = [], [], dict(progress or {})

    @property
    def ids(self):
        return [number for _, number in self.events]

    @property
    def offsets(self):
        return {key: offset for key, offset in self.progress.items() if not key.endswith("#id")}

    def add(self, arrival):
        self.arrivals += [arrival] if arrival.parts else []
        self.progress |= arrival.progress
        ids = [(name, iter(part.decoded.records["id"].to_pylist())) for name, part in arrival.parts.items()]
        if arrival.order is None:
            self.events += [(name, number) for name, numbers in ids for number in numbers]
        else:
            self.events += [(ids[index][0], next(ids[index][1])) for index in arrival.order.to_pylist()]

    async def until(self, arrivals, done):
        async with asyncio.timeout(60):
            while not done():
                self.add(await anext(arrivals))


def drain(source, progress=None):
    """Follow until nothing is known to wait."""
    taken = Taken(progress)

    async def run():
        try:
            await source.connect(dict(taken.progress))
            async with aclosing(source.follow()) as arrivals:
                await taken.until(arrivals, lambda: not any(source.lag().values()))
        finally:
            await source.close()

    uvloop.run(run())
    return taken


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_each_codec_is_read_whether_the_producer_or_the_broker_compressed(client, codec):
    by_producer = client.create(unique("holds"))
    by_broker = client.create(unique("captures"), compression_type=codec.replace("none", "uncompressed"))
    records = [{"value": record(n, "x" * (n % 300)), "key": b"k" * (n % 3), "headers": {"h": "v"}} for n in range(3000)]
    client.write(by_producer, records, client.producer(compression_type=codec))
    client.write(by_broker, records)
    taken = drain(source_of(client, holds=by_producer, captures=by_broker))
    for input in ("holds", "captures"):
        assert [number for name, number in taken.events if name == input] == list(range(3000))
    assert taken.offsets == {f"{by_producer}[0]": 3000, f"{by_broker}[0]": 3000}


def test_msgpack_is_read(client):
    topic = client.create(unique("holds"))
    client.write(topic, [msgpack.packb({"id": n, "note": "é\n"}) for n in range(3)])
    (arrival,) = drain(source_of(client, {"format": "msgpack"}, holds=topic)).arrivals
    assert arrival.parts["holds"].decoded.records["note"].to_pylist() == ["é\n"] * 3


def test_reading_resumes_inside_a_batch_and_a_new_partition_starts_at_its_earliest(client):
    topic = client.create(unique("holds"), 2)
    records = [{"value": record(n), "partition": n // 10, "timestamp": 1000 + n} for n in range(20)]
    client.write(topic, records, client.producer(compression_type="lz4", linger_ms=100))
    client.expire(topic, before=8, partition=1)
    taken = drain(source_of(client, holds=topic), {f"{topic}[0]": 7})
    assert taken.ids == [7, 8, 9, 18, 19]
    assert taken.arrivals[0].sent_at == 1.007


def test_aborted_and_open_transactions_are_not_read(client):
    topic = client.create(unique("holds"))
    first, second = (client.producer(transactional_id=unique("writer")) for _ in range(2))
    for producer in (first, second):
        producer.begin_transaction()
    for number, producer in enumerate([first, second, first, second]):
        client.write(topic, [record(number)], producer)
    first.abort_transaction()
    second.commit_transaction()
    client.write(topic, [record(4)])
    for number, end in [(5, first.commit_transaction), (6, first.abort_transaction), (7, lambda: None)]:
        first.begin_transaction()
        client.write(topic, [record(number)], first)
        end()
    taken = drain(source_of(client, holds=topic))
    assert (taken.ids, taken.offsets) == ([1, 3, 4, 5], {f"{topic}[0]": 11})
    assert drain(source_of(client, holds=topic), {f"{topic}[0]": 2}).ids == [3, 4, 5]


def test_windows_are_read_to_their_end_though_the_last_write_was_aborted(client):
    accounts, holds = client.create(unique("accounts"), 2), client.create(unique("holds"))
    client.write(holds, [record(9)])
    client.write(accounts, [{"value": record(n), "partition": 0} for n in range(3)])
    producer = client.producer(transactional_id=unique("writer"))
    for _ in range(2):  # The second cannot begin until the first has reached its partitions.
        producer.begin_transaction()
        client.write(accounts, [{"value": record(8), "partition": n} for n in range(2)], producer)
        producer.abort_transaction()
    source, taken = source_of(client, holds=holds, accounts=accounts), Taken()

    async def run():
        await source.connect({})
        async with asyncio.timeout(60):
            async for arrival in source.read_waiting(streams=False):
                taken.add(arrival)
        assert (taken.ids, source.lag()) == ([0, 1, 2], {"holds": 1, "accounts": 0})
        assert taken.progress[f"{accounts}[1]"] >= 2
        async with aclosing(source.follow()) as arrivals:
            await taken.until(arrivals, lambda: len(taken.ids) > 3)
        await source.close()

    uvloop.run(run())
    assert taken.ids == [0, 1, 2, 9]


def test_reference_records_that_wait_go_before_older_stream_records(client):
    accounts, holds = client.create(unique("accounts")), client.create(unique("holds"))
    client.write(holds, [record(n) for n in range(5)])
    client.write(accounts, [record(n, "x" * 1000) for n in range(4000)])
    names = [name for name, _ in drain(source_of(client, holds=holds, accounts=accounts)).events]
    assert names == ["accounts"] * 4000 + ["holds"] * 5


def test_backlogs_are_merged_by_time_and_an_idle_partition_holds_nothing_back(client):
    holds, captures = client.create(unique("holds"), 3), client.create(unique("captures"), 2)
    numbers = range(90_000)
    for topic, wanted, note in [(captures, {2}, ""), (holds, {0, 1}, "x" * 100)]:
        chosen = (n for n in numbers if n % 3 in wanted)
        client.write(topic, ({"value": record(n, note), "partition": n % 2, "timestamp": 1 + n} for n in chosen))
    taken = drain(source_of(client, captures=captures, holds=holds))
    assert taken.events == [("captures" if n % 3 == 2 else "holds", n) for n in numbers]
    assert max(len(arrival.events) for arrival in taken.arrivals) <= SLICE_RECORDS_MAX
    assert (taken.arrivals[0].backlog, taken.arrivals[-1].backlog) == (True, False)


def test_a_partition_counts_as_behind_while_its_last_records_are_decoded(client, monkeypatch):
    holds, seen, decode = client.create(unique("holds")), [], envelopes.Opener.decode
    client.write(holds, ({"value": record(n, "x" * 100)} for n in range(80_000)))
    source = source_of(client, holds=holds)
    monkeypatch.setattr(envelopes.Opener, "decode", lambda *given: seen.append(source.behind()) or decode(*given))
    monkeypatch.setattr("postline.adapters.kafka.source._INLINE_BYTES_MAX", 0)
    assert drain(source).ids == [*range(80_000)]
    assert seen == [{f"{holds}[0]": "holds"}] * max(len(seen), 3)


def test_a_topic_that_stamps_records_on_arrival_is_merged_by_those_stamps(client):
    holds, captures = client.create(unique("holds"), message_timestamp_type="LogAppendTime"), client.create(unique("c"))
    client.write(holds, [{"value": record(1), "timestamp": 1}])
    client.write(captures, [{"value": record(0), "timestamp": int(1000 * time.time()) - 600_000}])
    assert drain(source_of(client, holds=holds, captures=captures)).ids == [0, 1]


def test_a_streams_tombstone_is_refused_with_what_to_send_and_where_it_lies(client):
    topic = client.create(unique("holds"))
    client.write(topic, [record(0), {"key": b"1", "value": None}, b"{", record(3)])
    (arrival,) = drain(source_of(client, holds=topic)).arrivals
    part = arrival.parts["holds"]
    tombstone, broken = part.decoded.refusals.to_pylist()
    assert (tombstone["row"], tombstone["code"]) == (1, Code.UNREADABLE)
    assert "one that reverses it" in tombstone["reason"]
    assert "tombstone" not in broken["reason"]
    assert part.positions(pa.array([1, 2])).to_pylist() == [f"{topic}[0]@1", f"{topic}[0]@2"]
    assert part.originals(pa.array([1, 2])).to_pylist() == [b"", b"{"]


@pytest.mark.parametrize(("position", "message"), [(2, r"expired.*@2-5"), (11, "ends at offset 10.* 11")])
def test_an_offset_that_is_gone_halts_and_names_the_gap(client, position, message):
    topic = client.create(unique("holds"))
    client.write(topic, [record(n) for n in range(10)])
    client.expire(topic, before=6)
    with pytest.raises(Halted, match=message):
        drain(source_of(client, holds=topic), {f"{topic}[0]": position})


def test_only_the_gap_that_the_operator_names_is_passed_over(client):
    topic = client.create(unique("holds"), 2)
    client.write(topic, [{"value": record(n), "partition": n // 10} for n in range(20)])
    for partition in range(2):
        client.expire(topic, before=8, partition=partition)
    progress, both = {f"{topic}[0]": 2, f"{topic}[1]": 3}, [f"{topic}[0]@2-7", f"{topic}[1]@3-7"]
    with pytest.raises(Halted, match=re.escape(f"inputs.holds.accept_gaps = {json.dumps(both)}")):
        drain(source_of(client, holds=topic), progress)
    for wrong in (both[:1], [both[0], f"{topic}[1]@4-7"], [both[0], f"{topic}[1]@3-6"]):
        with pytest.raises(Halted, match=re.escape(f'["{both[1]}"]')):
            drain(source_of(client, {"accept_gaps": wrong}, holds=topic), progress)
    generous = [both[0], f"{topic}[1]@0-99"]
    assert sorted(drain(source_of(client, {"accept_gaps": generous}, holds=topic), progress).ids) == [8, 9, 18, 19]


def test_a_topic_made_anew_halts_though_it_is_longer_until_its_id_is_accepted(client):
    topic = client.create(unique("holds"), 2)
    client.write(topic, [{"value": record(n), "partition": n % 2} for n in range(4)])
    progress = drain(source_of(client, holds=topic)).progress
    client.delete(topic)
    client.write(client.create(topic), [record(n) for n in range(10, 15)])
    with pytest.raises(Halted, match="made anew") as halt:
        drain(source_of(client, holds=topic), progress)
    accepting = source_of(client, {"accept_topic_id": str(halt.value).split('"')[1]}, holds=topic)
    taken = drain(accepting, progress)
    assert taken.ids == list(range(10, 15))
    client.grow(topic, 2)
    client.write(topic, [{"value": record(15 + n), "partition": n} for n in range(2)])
    assert sorted(drain(accepting, taken.progress).ids) == [15, 16]


def test_a_broker_too_old_for_topic_ids_is_read_without_them(client, monkeypatch):
    monkeypatch.setattr(metadata, "_VERSION", 1000)
    topic = client.create(unique("holds"))
    client.write(topic, [record(0)])
    assert drain(source_of(client, holds=topic)).progress == {f"{topic}[0]": 1}


def test_a_batch_run_reads_windows_and_then_streams_to_their_present_end(client):
    accounts, holds, idle = (client.create(unique("topic"), 2) for _ in range(3))
    client.write(holds, [{"value": record(n, "x" * 1000), "partition": 0} for n in range(5000)])
    client.write(accounts, [record(-1)])
    source, taken = source_of(client, holds=holds, captures=idle, accounts=accounts), Taken()

    async def run():
        await source.connect({})
        async with asyncio.timeout(60):
            async for arrival in source.read_waiting(streams=True):
                taken.add(arrival)
        await source.close()

    uvloop.run(run())
    assert taken.ids == list(range(-1, 5000))


def test_a_group_is_shown_only_what_is_durable(client, monkeypatch):
    monkeypatch.setattr(group, "COMMIT_SECONDS", 0.01)
    topic, name, taken = client.create(unique("holds")), unique("group"), Taken()
    source = build(
        "bus", {"brokers": client.address, "group": name, "inputs": {"holds": {"topic": topic}}}, PROGRAM
    ).source
    client.write(topic, [record(n) for n in range(5)])

    async def run():
        await source.connect({f"{topic}[0]": 2})
        async with aclosing(source.follow()) as arrivals:
            await taken.until(arrivals, lambda: 4 in taken.ids)
        await source.connect(taken.progress)
        assert await asyncio.to_thread(eventually, lambda: client.committed(name)) == {(topic, 0): 2}
        taken.arrivals[-1].on_durable()
        await asyncio.to_thread(eventually, lambda: client.committed(name) == {(topic, 0): 5})
        await source.close()

    uvloop.run(run())


def test_a_group_that_refuses_the_offsets_is_logged_and_reading_goes_on(client, caplog):
    topic, name, taken = client.create(unique("holds")), unique("group"), Taken()
    settings = {"brokers": client.address, "group": name, "inputs": {"holds": {"topic": topic}}}
    source = build("bus", settings, PROGRAM).source

    async def run():
        await source.connect({f"{topic}[0]": 0})
        await asyncio.to_thread(eventually, lambda: "UNKNOWN_MEMBER_ID" in caplog.text)
        client.write(topic, [record(1)])
        async with aclosing(source.follow()) as arrivals:
            await taken.until(arrivals, lambda: taken.ids == [1])
        await source.close()

    with closing(Consumer({"bootstrap.servers": client.address, "group.id": name})) as member:
        member.subscribe([topic])
        eventually(lambda: member.poll(0.01) or member.assignment())
        uvloop.run(run())


def test_records_that_expire_while_the_caller_is_slow_halt_it(client):
    topic = client.create(unique("holds"))
    client.write(topic, [record(n, "x" * 1000) for n in range(10_000)])
    source, taken = source_of(client, holds=topic), Taken()

    async def run():
        await source.connect({})
        async with aclosing(source.follow()) as arrivals:
            await taken.until(arrivals, lambda: taken.ids)
            client.expire(topic, before=9_999)
            with pytest.raises(Halted, match="-9998"):
                await taken.until(arrivals, lambda: 9_999 in taken.ids)
        await source.close()

    uvloop.run(run())
    assert taken.ids == list(range(len(taken.ids)))


def test_a_partition_added_while_running_is_read_from_its_start(client, monkeypatch):
    monkeypatch.setattr(reader, "SURVEY_SECONDS", 0.05)
    topic = client.create(unique("holds"))
    source, taken = source_of(client, holds=topic), Taken()

    async def run():
        await source.connect({})
        async with aclosing(source.follow()) as arrivals:
            await taken.until(arrivals, lambda: taken.offsets == {f"{topic}[0]": 0})
            client.grow(topic, 2)
            client.write(topic, [{"value": record(n), "partition": n} for n in range(2)])
            await taken.until(arrivals, lambda: len(taken.ids) == 2)
        await source.close()

    uvloop.run(run())
    assert taken.offsets == {f"{topic}[0]": 1, f"{topic}[1]": 1}


def test_a_batch_larger_than_a_fetch_is_read_and_one_past_the_limit_halts(client, monkeypatch):
    topic = client.create(unique("holds"), 2, max_message_bytes=5_000_000)
    large = client.producer(message_max_bytes=5_000_000, batch_size=4_000_000, linger_ms=500)
    client.write(topic, [{"value": record(n, "x" * 1000), "partition": n % 2} for n in range(6000)], large)
    assert sorted(drain(source_of(client, holds=topic)).ids) == list(range(6000))
    monkeypatch.setattr(compression, "BATCH_BYTES_MAX", 1 << 20)
    with pytest.raises(Halted, match=rf"{topic}\[\d\]@\d+ cannot be read: it decompresses to over"):
        drain(source_of(client, holds=topic))


def test_a_missing_topic_is_unavailable(client):
    with pytest.raises(Unavailable, match=r"topic nowhere does not exist.*inputs\.holds\.topic"):
        drain(source_of(client, holds="nowhere"))
