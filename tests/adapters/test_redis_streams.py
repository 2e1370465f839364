"""Redis Streams in and out, notifications and TLS, against a real server."""

import asyncio
import json
import re
from contextlib import aclosing
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import msgpack
import pyarrow as pa
import pytest
import redis
import uvloop
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from postline.adapters.contract import Halted, Place, Unavailable, WindowChange, Writer
from postline.adapters.redis import build, sentinel, source
from postline.adapters.redis.entries_in import take_apart
from postline.views.sql import compile_program
from tests.servers.redis import RedisServer, SentinelServer

PROGRAM = compile_program(
    {
        "views.sql": """
        CREATE STREAM sales (n BIGINT, note TEXT, amount DECIMAL(9, 2), at TIMESTAMP, rate DOUBLE);
        CREATE STREAM refunds (n BIGINT);
        CREATE WINDOW shops (n BIGINT PRIMARY KEY);
        """
    }
)
WRITER = Writer("log-a", epoch=1, commit=100)


class Rig:
    def __init__(self, runner, url):
        self.run, self.url, self.client, self.ends = runner.run, url, redis.Redis.from_url(url), []
        self.progress = {}

    def adapter(self, **settings):
        adapter = build("live", {"url": self.url} | settings, PROGRAM)
        self.ends += filter(None, (adapter.source, adapter.sink))
        return adapter

    def source(self, *names, **options):
        return self.adapter(inputs={name: {"stream": name, **options} for name in names}).source

    def sink(self, **outputs):
        sink = self.adapter(outputs=outputs).sink
        self.run(sink.connect(WRITER))
        return sink

    def read(self, source):
        """What waits, on a new connection that goes on from the last read."""

        async def arrivals():
            await source.connect(self.progress)
            return [arrival async for arrival in source.read_waiting(streams=True)]

        found = self.run(arrivals())
        for arrival in found:
            self.progress |= arrival.progress
        return found

    def numbers(self, source):
        return [n for arrival in self.read(source) for n in in_order(arrival)]

    def add(self, key, *numbers):
        for n in numbers:
            self.client.xadd(key, {"n": n}, id=f"{n}-0")

    def publish(self, sink, commit, *rows):
        self.run(sink.send("sales", table("sales", rows)))
        self.run(sink.publish({"sales": commit}, []))


def table(name, rows):
    return pa.Table.from_pylist(list(rows), pa.schema(column.arrow for column in PROGRAM[name].columns))


def in_order(arrival):
    parts = [iter(part.decoded.records["n"].to_pylist()) for part in arrival.parts.values()]
    return (
        [n for part in parts for n in part]
        if arrival.order is None
        else [next(parts[each.as_py()]) for each in arrival.order]
    )


@pytest.fixture
def rig(redis_server):
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        rig = Rig(runner, redis_server.url)
        yield rig
        for end in rig.ends:
            runner.run(end.close())
        rig.client.close()


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(
    st.lists(
        st.fixed_dictionaries(
            {
                "n": st.none() | st.integers(-(2**63), 2**63 - 1),
                "note": st.none() | st.text() | st.just('\r\n-ERR "\\\r\n*-1\r\n'),
                "amount": st.none() | st.decimals(-1000, 1000, places=2),
                "at": st.none() | st.datetimes(timezones=st.just(UTC)),
                "rate": st.none() | st.floats(allow_nan=False, allow_infinity=False),
            }
        ),
        min_size=1,
        max_size=5,
    ),
    st.sampled_from([{}, {"field": "data"}]),
)
def test_what_goes_out_comes_back_the_same(rig, rows, options):
    rig.client.flushall()
    rig.progress.clear()
    rig.publish(rig.sink(sales={"stream": "sales", **options}), 1, *rows)
    (arrival,) = rig.read(rig.source("sales", **options))
    assert arrival.parts["sales"].decoded.records.drop_columns("_op").to_pylist() == rows


def test_entries_have_a_field_for_each_value_and_are_numbered(rig):
    sink = rig.sink(sales={"maxlen": 2})
    rig.publish(sink, 1, {"n": 1}, {"n": 2})
    rig.run(sink.send("sales", table("sales", [{"n": 99}])))
    assert rig.run(sink.connect(WRITER)) == {"sales": Place(1)}
    rig.publish(sink, 2, {"amount": Decimal("1.5"), "at": datetime(2026, 6, 30, tzinfo=UTC)})
    assert rig.client.xrange("postline:sales") == [
        (b"2-0", {b"n": b"2"}),
        (b"3-0", {b"amount": b"1.50", b"at": b"2026-06-30T00:00:00Z"}),
    ]


@pytest.mark.parametrize("words", [("SET", "postline:sales", "x"), ("XADD", "postline:sales", "*", "a", "b")])
def test_a_stream_that_something_else_writes_to_keeps_its_place_and_halts(rig, words):
    sink = rig.sink(sales={})
    rig.publish(sink, 1, {"n": 1})
    rig.client.execute_command(*words)
    with pytest.raises(Unavailable):
        rig.publish(sink, 2, {"n": 2})
    with pytest.raises(Halted, match="does not account for"):
        rig.run(sink.connect(WRITER))
    rig.client.delete("postline:sales")
    assert rig.run(sink.connect(WRITER)) == {"sales": Place(1)}
    rig.publish(sink, 2, {"n": 2})
    assert rig.client.xrange("postline:sales") == [(b"2-0", {b"n": b"2"})]
    rig.client.delete("postline:_meta")
    with pytest.raises(Halted, match="does not account for"):
        rig.run(sink.connect(WRITER))


def test_a_bad_entry_costs_only_itself(rig):
    for n, fields in enumerate([{"data": msgpack.packb({"n": 1})}, {"date": "x"}, {"data": b"\xc1"}], 1):
        rig.client.xadd("sales", fields, id=f"{n}-{2**64 - 1}")
    (arrival,) = rig.read(rig.source("sales", field="data", format="msgpack"))
    part = arrival.parts["sales"]
    assert (in_order(arrival)[0], part.decoded.refusals["row"].to_pylist()) == (1, [1, 2])
    assert part.decoded.refusals["reason"][0].as_py() == "the entry has no field data"
    assert part.positions(pa.array([1])).to_pylist() == [f"sales@2-{2**64 - 1}"]
    assert b"date" in part.originals(pa.array([1]))[0].as_py()


def test_windows_go_first_and_streams_merge_by_time(rig, monkeypatch):
    monkeypatch.setattr(source, "FETCH_ENTRIES_MAX", 7)
    rig.add("sales", *(n for n in range(1, 200) if n % 5))
    rig.add("refunds", *range(5, 200, 5))
    rig.add("shops", 500)
    reader = rig.source("sales", "refunds", "shops")
    rig.run(reader.connect({}))
    assert (reader.lag(), len(reader.behind())) == ({"sales": 160, "refunds": 39, "shops": 1}, 3)
    assert rig.numbers(reader) == [500, *range(1, 200)]
    assert (rig.numbers(reader), reader.behind()) == ([], {})


@pytest.mark.parametrize(
    ("removal", "left"),
    [
        (("XTRIM", "sales", "MAXLEN", 1), [6]),
        (("XTRIM", "sales", "MAXLEN", 0), []),
        (("XDEL", "sales", "5-0"), [4, 6]),
    ],
)
def test_entries_removed_unread_are_noticed(rig, removal, left):
    reader = rig.source("sales")
    assert rig.numbers(reader) == []
    rig.add("sales", 1, 2, 3)
    assert rig.numbers(reader) == [1, 2, 3]
    rig.add("sales", 4, 5, 6)
    rig.client.xtrim("sales", 4, approximate=False)
    rig.client.execute_command(*removal)
    with pytest.raises(Halted, match=f"lost {3 - len(left)} entr"):
        rig.read(reader)
    assert rig.numbers(rig.source("sales", removed="skip")) == left
    rig.add("sales", 7)
    assert rig.numbers(reader) == [7]


def test_what_was_removed_before_the_first_read_or_after_reading_is_no_loss(rig):
    rig.add("sales", 1, 2, 3, 4)
    rig.client.xdel("sales", "1-0", "3-0")
    reader = rig.source("sales")
    assert rig.numbers(reader) == [2, 4]
    rig.add("sales", 5)
    rig.client.xtrim("sales", 1, approximate=False)
    assert rig.numbers(reader) == [5]
    rig.client.delete("sales")
    assert rig.numbers(reader) == []
    rig.add("sales", 1)
    with pytest.raises(Halted, match="ids not after 5-0"):
        rig.read(reader)


def test_changes_are_announced_on_the_channel_of_their_key(rig):
    sink = rig.sink(shops={"notify": True})
    with rig.client.pubsub() as listener:
        listener.psubscribe("postline:shops:*")
        listener.get_message(timeout=60)
        rig.run(
            sink.publish(
                {"shops": 1}, [WindowChange("shops", table("shops", [{"n": 1}]), table("shops", [{"n": 2}]), False)]
            )
        )
        heard = [listener.get_message(timeout=60) for _ in range(2)]
    assert [(each["channel"], json.loads(each["data"])) for each in heard] == [
        (b"postline:shops:1", None),
        (b"postline:shops:2", {"n": 2}),
    ]


def test_tls_and_the_documented_acl(rig, tmp_path, certificates):
    page = (Path(__file__).parents[2] / "docs/redis.md").read_text()
    rules = " ".join(re.findall(r"`([~&+][^`]*)`", page)).split()
    users = ["--user", "default", "off", "--user", "poster", "on", ">a/b@c", *rules]
    tls = {name: str(getattr(certificates, name)) for name in ("ca", "certificate", "key")}

    async def round_trip(adapter):
        await adapter.sink.connect(WRITER)
        await adapter.source.connect({})
        async with aclosing(adapter.source.follow()) as arrivals:
            await anext(arrivals)
            waiting = asyncio.ensure_future(anext(arrivals))
            await adapter.sink.send("sales", table("sales", [{"n": 7}]))
            await adapter.sink.publish({"sales": 1}, [WindowChange("shops", *[table("shops", [{"n": 1}])] * 2, False)])
            return in_order(await waiting)

    with RedisServer(tmp_path / "secure", *users, certificates=certificates) as server:
        good = {"url": server.url, "tls": tls, "username": "poster", "password": "a/b@c"}
        good["inputs"] = {"refunds": {"stream": "postline:sales"}}
        good["outputs"] = {"sales": {"maxlen": 9}, "shops": {"notify": True}}
        assert rig.run(round_trip(rig.adapter(**good))) == [7]
        for change, problem in [({"password": "hunter2"}, "password"), ({"tls": {}}, "certificate verify failed")]:
            with pytest.raises(Unavailable, match=problem) as refusal:
                rig.run(rig.adapter(**good | change).source.connect({}))
            assert "hunter2" not in str(refusal.value)


def test_a_master_that_still_answers_is_left_once_the_sentinels_name_another(rig, redis_server, tmp_path, monkeypatch):
    monkeypatch.setattr(sentinel, "ASK_SECONDS", 0.01)

    async def probe_on(sink):
        async with asyncio.timeout(60):
            while True:
                await sink.probe()
                await asyncio.sleep(0.01)

    with SentinelServer(tmp_path / "sentinel", redis_server) as watcher, RedisServer(tmp_path / "other") as other:
        sink = rig.adapter(url="redis://Books", sentinels=[watcher.url], outputs={"sales": {}}).sink
        rig.run(sink.connect(WRITER))
        rig.publish(sink, 1, {"n": 1})
        with redis.Redis.from_url(watcher.url) as client:
            client.sentinel_remove("Books")
            client.sentinel_monitor("Books", "127.0.0.1", other.port, 1)
        with pytest.raises(Unavailable, match="replaced as the master of Books"):
            rig.run(probe_on(sink))
        assert rig.run(sink.connect(WRITER)) == {}
        with pytest.raises(Unavailable, match="No sentinel names a master for books"):
            rig.run(
                rig.adapter(url="redis://books", sentinels=[watcher.url], outputs={"sales": {}}).sink.connect(WRITER)
            )


@pytest.mark.parametrize(
    "reply", [b"*%d\r\n" % (2**64 - 2), b"*%d\r\n" % 2**64, b"*99\r\n" + b"*\r\n$\r\n-\r\n*\r\n" * 99]
)
def test_a_reply_whose_numbers_are_too_long_or_absent_is_malformed(reply):
    assert take_apart(reply, b"") is None
