"""The mark of an adjustment in each format, and former keys at a sink that cannot be cleared."""

import json
from dataclasses import replace

import duckdb
import msgspec
import pyarrow as pa
import pytest
import redis

from postline.adapters import formats
from postline.adapters.adjustments import runs
from postline.adapters.contract import FormerKeys, Halted
from postline.adapters.simple import SimpleSink
from postline.daemon.cli import watch
from postline.daemon.client import Change
from postline.views.plan.types import BIGINT, Column
from tests.adapters.messaging import PROGRAM, adapter, alerts, connected, in_uvloop, notes

RECORDS = [{"id": 1, "note": "a"}, {"id": None, "note": "b", "_adjustment": "reversal"}, {"id": 3, "note": None}]
MARKED = pa.table({name: [record.get(name) for record in RECORDS] for name in RECORDS[1]})


class Keeping(SimpleSink):
    async def deliver(self, parcel):
        self.taken += map(json.loads, parcel.records)


@pytest.mark.parametrize("format", ["json", "msgpack"])
def test_only_an_adjustment_has_the_mark_and_it_may_lack_any_column(format):
    encoded = formats.encoder(PROGRAM["alerts"], formats.Writing(format=format), "").encode(MARKED)
    assert list(map(getattr(msgspec, format).decode, encoded.to_pylist())) == RECORDS
    assert [(len(run), is_marked) for run, is_marked in runs(MARKED)] == [(1, False), (1, True), (1, False)]


def test_avro_leaves_the_mark_out_and_invents_no_value():
    encoder = formats.encoder(PROGRAM["alerts"], formats.Writing(format="avro"), "")
    assert encoder.encode(MARKED[:1]) == encoder.encode(MARKED[:1].drop_columns("_adjustment"))
    with pytest.raises(Halted, match="id"):
        encoder.encode(MARKED)


@in_uvloop
async def test_a_simple_sink_gets_marks_and_the_deletions_of_former_keys(tmp_path):
    Keeping.taken = taken = []
    sink = Keeping.build("own", {"outputs": {"alerts": {}, "notes": {}}}, PROGRAM, tmp_path).sink
    async with connected(sink, tmp_path):
        await sink.send("alerts", MARKED)
        assert taken == [record | {"_sequence": n} for n, record in enumerate(RECORDS, 1)]
        await sink.publish({"notes": 1}, [notes({"7": 1, "8": 1})])
        taken.clear()
        former = FormerKeys([Column("day", BIGINT)], pa.table({"day": [7, 8, 9]}))
        await sink.publish({"notes": 2}, [replace(notes({"7": 1}, refill=True), former=[former])])
    assert taken == [{"day": 7, "_op": "delete"}, {"day": 8, "_op": "delete"}, {"note": "7", "n": 1}]


@pytest.mark.parametrize(("format", "reader"), [("parquet", "read_parquet"), ("jsonl", "read_json")])
@in_uvloop
async def test_files_show_the_mark(tmp_path, format, reader):
    sink = adapter("files", outputs={"alerts": {"folder": str(tmp_path), "format": format}}).sink
    async with connected(sink, tmp_path):
        for commit, records in enumerate([alerts(0), MARKED, alerts(4)], 1):
            await sink.send("alerts", records)
            await sink.publish({"alerts": commit}, [])
    query = f"SELECT id, _adjustment FROM {reader}(?, union_by_name = true) ORDER BY id"
    with duckdb.connect() as database:
        found = database.execute(query, [f"{tmp_path}/date=*/*"]).fetchall()
    assert found == [(0, None), (1, None), (3, None), (4, None), (None, "reversal")]


@in_uvloop
async def test_a_redis_entry_has_the_mark_beside_an_encoded_record(redis_server, tmp_path):
    sink = adapter("redis", url=redis_server.url, outputs={"alerts": {"stream": "s", "field": "data"}}).sink
    async with connected(sink, tmp_path):
        await sink.send("alerts", MARKED)
        await sink.publish({"alerts": 1}, [])
    entries = [fields for _, fields in redis.Redis.from_url(redis_server.url).xrange("s")]
    assert [json.loads(each[b"data"]) for each in entries] == RECORDS
    assert [each.get(b"_adjustment") for each in entries] == [None, b"reversal", None]


def test_watch_shows_the_mark_among_ordinary_records():
    lines = watch._text(Change(key=[], rows=RECORDS)).splitlines()
    assert [line.split()[2:] for line in lines[1:]] == [["_adjustment"], [], ["reversal"], []]
