"""The Redis sink, against a real server."""

import asyncio
import json
import re
import signal
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
import redis
import uvloop
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from postline.adapters.contract import Halted, Place, SettingsError, Unavailable, WindowChange, Writer
from postline.adapters.redis import build, connection
from postline.adapters.redis import sink as sink_module
from postline.views.plan.program import Access, Element, Program
from postline.views.plan.types import BIGINT, TEXT, Column, decimal

BALANCES = Element(
    "balances",
    Access.OUTPUT,
    True,
    (Column("account", TEXT), Column("balance", decimal(38, 2)), Column("book", TEXT, hidden=True)),
    key=(0, 2),
)
TOTAL = Element("total", Access.OUTPUT, True, (Column("n", BIGINT),))
JOURNAL = Element("journal", Access.OUTPUT, False, (Column("n", BIGINT),))
SCRATCH = Element("scratch", Access.LOCAL, True, (Column("n", BIGINT),))
PROGRAM = Program((BALANCES, TOTAL, JOURNAL, SCRATCH), (), (), (), "")
WRITER = Writer("log-a", epoch=2, commit=100)


def table(columns, rows):
    return pa.Table.from_pylist(rows, pa.schema(column.arrow for column in columns))


def balances(amounts, deleted=()):
    rows = [{"account": account, "balance": Decimal(amount), "book": "EUR"} for account, amount in amounts.items()]
    keys = [{"account": account, "book": "EUR"} for account in deleted]
    return WindowChange("balances", table(BALANCES.key_columns, keys), table(BALANCES.columns, rows), False)


def total(*values):
    return WindowChange("total", pa.table({}), table(TOTAL.columns, [{"n": n} for n in values]), True)


def many(count):
    return {f"AC{n}": n for n in range(count)}


class Rig:
    """A sink whose methods are called without `await`, and a second client to look with."""

    def __init__(self, runner, url, outputs=("balances", "total"), **more):
        self.run, self.url, self.runner = runner.run, url, runner
        self.sink = build("live", {"url": url, "outputs": {name: {} for name in outputs}, **more}, PROGRAM).sink
        self.client = redis.Redis.from_url(url)
        self.others = []

    def another(self, url=None, **more):
        self.others.append(Rig(self.runner, url or self.url, **more))
        return self.others[-1]

    def connect(self, writer=WRITER):
        return self.run(self.sink.connect(writer))

    def publish(self, commit, *changes):
        self.run(self.sink.publish(dict.fromkeys(self.sink.outputs, commit), changes))

    def probe(self):
        self.run(self.sink.probe())

    def get(self, key):
        return json.loads(self.client.get(f"postline:{key}") or "null")

    def close(self):
        for rig in [self, *self.others]:
            rig.run(rig.sink.close())
            rig.client.close()


@pytest.fixture
def rig(redis_server):
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        rig = Rig(runner, redis_server.url)
        assert rig.connect() == {}
        yield rig
        rig.close()


def test_rows_are_json_under_their_keys(rig):
    assert rig.get("_meta")["partial"] is True
    rig.publish(7, balances({"AC1": "12.50", "a:b%": "-1", None: "0"}), total(3))
    assert rig.client.get("postline:balances:AC1:EUR") == b'{"account":"AC1","balance":"12.50"}'
    assert rig.get("balances:a%3Ab%25:EUR") == {"account": "a:b%", "balance": "-1.00"}
    assert rig.get("balances:%00:EUR") == {"account": None, "balance": "0.00"}
    assert rig.get("total") == {"n": 3}
    assert (rig.get("_meta")["commit"], rig.get("_meta")["partial"]) == (7, False)
    assert rig.connect() == {"balances": Place(7), "total": Place(7)}


def test_deletions_come_before_rows(rig):
    rig.publish(1, balances({"gone": 1, "back": 1}), total(2))
    rig.publish(2, balances({"back": 2}, deleted=["gone", "back", "never"]), total())
    assert sorted(rig.client.keys()) == [b"postline:_meta", b"postline:balances:back:EUR"]


ACCOUNTS = st.text("a:%0\r\n$*é\0", max_size=4)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.dictionaries(ACCOUNTS, st.integers(-99, 99)), st.lists(ACCOUNTS)), max_size=4))
def test_redis_follows_a_dictionary_whatever_the_text(rig, steps):
    rig.client.flushall()
    rig.connect()
    model = {}
    for commit, (amounts, deleted) in enumerate(steps):
        rig.publish(commit, balances(amounts, deleted))
        model = {account: amount for account, amount in model.items() if account not in deleted} | amounts
    rows = [json.loads(rig.client.get(key)) for key in rig.client.keys("postline:balances:*")]
    assert sorted((row["account"], Decimal(row["balance"])) for row in rows) == sorted(model.items())


def test_a_large_commit_is_still_one_multi(rig):
    rig.client.config_resetstat()
    rig.publish(1, balances(many(150_000)), total(150_000))
    assert rig.client.info("commandstats")["cmdstat_exec"]["calls"] == 1
    assert rig.client.dbsize() == 150_002
    assert rig.get("balances:AC149999:EUR")["balance"] == "149999.00"


def test_an_oversized_commit_is_split_and_ends_whole(rig, monkeypatch):
    monkeypatch.setattr(sink_module, "MULTI_BYTES_MAX", 1)
    rig.client.config_resetstat()
    rig.publish(1, balances(many(20_000)))
    assert rig.client.info("commandstats")["cmdstat_exec"]["calls"] == 3
    assert rig.client.dbsize() == 20_001
    assert rig.connect()["balances"] == Place(1)


def test_an_oversized_commit_that_breaks_off_is_recorded_as_partial(rig, monkeypatch):
    monkeypatch.setattr(sink_module, "MULTI_BYTES_MAX", 1)
    rig.publish(1, balances({"AC0": 5}), total(1))
    rig.client.config_set("maxmemory", rig.client.info("memory")["used_memory"] + (5 << 20))
    with pytest.raises(Unavailable, match="out of memory"):
        rig.publish(2, balances(many(100_000)))
    assert rig.get("balances:AC0:EUR")["balance"] == "0.00"
    assert (rig.get("_meta")["commit"], rig.get("_meta")["partial"]) == (1, True)
    rig.client.config_set("maxmemory", 0)
    assert rig.connect() == {"balances": Place(1, partial=True), "total": Place(1)}


def test_a_window_that_changes_but_keeps_its_place_is_partial(rig):
    rig.publish(1, balances({"AC1": 1}), total(1))
    rig.run(rig.sink.publish({}, [balances({}, deleted=["AC1"])]))
    assert rig.get("_meta")["outputs"]["balances"] == {"commit": 1, "partial": True}
    rig.publish(2)
    assert rig.get("_meta")["partial"] is False


def test_out_of_memory_writes_nothing(rig):
    rig.publish(1, total(1))
    rig.client.config_set("maxmemory", 1)
    with pytest.raises(Unavailable, match="out of memory"):
        rig.publish(2, total(2))
    rig.client.config_set("maxmemory", 0)
    assert (rig.get("total"), rig.connect()["total"]) == ({"n": 1}, Place(1))


def test_a_later_start_fences_this_one(rig):
    rig.publish(1, total(1))
    rig.another().connect(Writer("log-a", epoch=3, commit=100))
    with pytest.raises(Halted, match="later start"):
        rig.publish(2, total(2))
    with pytest.raises(Unavailable, match="not connected"):
        rig.publish(2, total(2))
    assert rig.get("total") == {"n": 1}


@pytest.mark.parametrize(
    ("writer", "reason"),
    [
        (Writer("log-b", 9, 100), "belongs to the log log-a"),
        (Writer("log-a", 1, 100), "later start"),
        (Writer("log-a", 3, 6), "at commit 7, and this log ends at 6"),
    ],
)
def test_a_writer_that_does_not_own_the_rows_halts(rig, writer, reason):
    rig.publish(7, total(1))
    with pytest.raises(Halted, match=reason):
        rig.another().connect(writer)
    rig.publish(8, total(2))
    assert rig.get("total") == {"n": 2}


@pytest.mark.parametrize("words", [("SET", "postline:_meta", b"\xff"), ("HSET", "postline:_meta", "a", "b")])
def test_a_foreign_meta_key_halts(rig, words):
    rig.client.flushall()
    rig.client.execute_command(*words)
    with pytest.raises(Halted, match="not written by Postline"):
        rig.connect()


@pytest.mark.parametrize("notice", [Rig.probe, lambda rig: rig.publish(2, total(2))], ids=["probe", "publish"])
def test_a_flush_is_noticed(rig, notice):
    rig.publish(1, total(1))
    rig.probe()
    rig.client.flushall()
    with pytest.raises(Unavailable, match="flush"):
        notice(rig)
    assert rig.client.dbsize() == 0
    assert rig.connect() == {}


def test_a_restart_from_an_older_dump_gives_the_older_place(rig, redis_server):
    rig.publish(1, total(1))
    rig.client.save()
    rig.publish(2, total(2))
    redis_server.kill()
    with pytest.raises(Unavailable):
        rig.probe()
    with pytest.raises(Unavailable, match=str(redis_server.port)):
        rig.connect()
    redis_server.start()
    assert rig.connect()["total"] == Place(1)


def evict_some(rig, policy):
    rig.client.config_set("maxmemory-policy", policy)
    rig.client.config_set("maxmemory", rig.client.info("memory")["used_memory"] - 100_000)
    assert rig.client.info("stats")["evicted_keys"]
    rig.client.config_set("maxmemory", 0)


@pytest.mark.parametrize("running", [True, False])
def test_evicted_rows_are_noticed(rig, running):
    rig.publish(1, balances(many(20_000)))
    evict_some(rig, "allkeys-random")
    if running:
        with pytest.raises(Unavailable, match="evicted"):
            rig.probe()
    assert rig.connect().get("balances") in (Place(1, partial=True), None)  # The meta key itself may have gone.
    assert rig.get("_meta")["partial"] is True


def test_the_eviction_of_a_neighbouring_cache_is_no_loss(rig):
    rig.client.set("page", bytes(1 << 20), ex=600)
    evict_some(rig, "volatile-lru")
    rig.publish(1, total(1))
    rig.publish(2, total(2))
    assert rig.connect()["total"] == Place(2)


def test_rows_that_no_place_accounts_for_are_swept_and_no_others(rig):
    others = {"pXs:balances:1": 1, "p*s:balances_old:1": 1, "p*s:total:1": 1, "session": 1}
    rig.client.flushall()
    rig.client.mset(others | {"p*s:total": 1} | {f"p*s:balances:{n}": 1 for n in range(10_000)})
    rig.another(prefix="p*s").connect()
    assert {key.decode() for key in rig.client.keys("*")} == {*others, "p*s:_meta"}


def test_an_output_that_comes_back_resumes_from_its_place(rig):
    rig.publish(1, balances({"AC1": 1}), total(1))
    narrower = rig.another(outputs=["total"])
    assert narrower.connect() == {"total": Place(1)}
    narrower.publish(5, total(2))
    assert rig.get("_meta")["commit"] == 5
    assert rig.connect() == {"balances": Place(1), "total": Place(5)}


def test_a_frozen_server_meets_a_deadline(rig, redis_server, monkeypatch):
    monkeypatch.setattr(connection, "STEP_SECONDS_MAX", 0.2)
    redis_server.process.send_signal(signal.SIGSTOP)
    with pytest.raises(Unavailable, match="did not answer"):
        rig.publish(1, balances(many(100_000)))
    with pytest.raises(Unavailable, match="did not answer"):
        rig.connect()


def test_a_password_is_used_and_never_shown(rig, redis_server):
    rig.client.config_set("requirepass", "right/one")
    assert rig.another(f"redis://:right%2Fone@127.0.0.1:{redis_server.port}/3").connect() == {}
    with pytest.raises(Unavailable, match="password") as refusal:
        rig.another(f"redis://:hunter2@127.0.0.1:{redis_server.port}").connect()
    assert "hunter2" not in str(refusal.value)


def test_the_documented_acl_is_enough(rig, redis_server):
    page = (Path(__file__).parents[2] / "docs/redis.md").read_text()
    rules = " ".join(re.findall(r"\| (?:Everything|Outputs) \| `(.*?)`", page))
    rig.client.execute_command("ACL", "SETUSER", "poster", "on", ">secret", *rules.split())
    poster = rig.another(f"redis://poster:secret@127.0.0.1:{redis_server.port}/1")
    poster.connect()
    poster.publish(1, balances({"AC1": 1}, deleted=["AC2"]), total(1))
    poster.probe()
    assert poster.get("total") == {"n": 1}


@pytest.mark.parametrize(
    ("change", "path", "message"),
    [
        ({"outputs": {"journal": {"notify": True}}}, ("outputs", "journal", "notify"), "journal is a stream"),
        ({"outputs": {"journal": {"format": "msgpack"}}}, ("outputs", "journal", "format"), "field ="),
        ({"outputs": {"total": {"maxlen": 5}}}, ("outputs", "total"), "only setting is notify"),
        ({"tls": {}}, ("url",), "rediss://"),
        ({"url": "redis://books:6379", "sentinels": ["redis://localhost"]}, ("url",), "their service"),
        ({"outputs": {"balance": {}}}, ("outputs", "balance"), "Did you mean balances?"),
        ({"outputs": {"scratch": {}}}, ("outputs", "scratch"), "LOCAL"),
        ({"outputs": {"total": {}, "TOTAL": {}}}, ("outputs", "TOTAL"), "twice"),
        ({"outputs": {"total": {"ttl": 5}}}, ("outputs", "total", "ttl"), "no setting ttl"),
        ({"outputs": {"total": True}}, ("outputs", "total"), "must be a table"),
        ({"outputs": {}}, ("outputs",), "at least one"),
        ({"prefx": "a"}, ("prefx",), "Did you mean prefix?"),
        ({"url": 6379}, ("url",), "Expected string, got integer."),
        ({"url": "localhost:6379"}, ("url",), "redis://"),
        ({"url": "redis://:hunter2/x@localhost"}, ("url",), "Percent-encode"),
        ({"url": "redis://hunter2:1?x@localhost"}, ("url",), "Percent-encode"),
        ({"url": "redis://:hunter2@localhost?colour=red"}, ("url",), "redis://"),
    ],
)
def test_faulty_settings_are_refused(change, path, message):
    with pytest.raises(SettingsError) as refusal:
        build("live", {"url": "redis://localhost", "outputs": {"total": {}}} | change, PROGRAM)
    assert refusal.value.path == path
    assert message in str(refusal.value)
    assert "hunter2" not in str(refusal.value)
