"""The bases of simple adapters, and the manual's example of them, found through a real entry point."""

import asyncio
import json
import re
import sys
import tempfile
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from tomllib import loads
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postline.adapters.contract import Halted, Unavailable, Writer
from postline.adapters.simple import SimpleSink, SimpleSource, guard
from postline.daemon.configuration import load
from postline.daemon.process import threads
from postline.daemon.service import Service, new_books
from postline.daemon.storage.folder import open_folder
from postline.daemon.storage.recovery import recover
from postline.daemon.surroundings import Clock
from tests.adapters.messaging import PROGRAM, alerts, connected, in_uvloop, notes
from tests.servers.receivers import web_server

MANUAL = Path(__file__).parents[2] / "docs" / "own-adapter.md"


def recorder(output, failures=()):
    """A sink that fails at each true one of `failures`, after it has taken the parcel."""
    parcels, failures = [], iter(failures)

    class Recorder(SimpleSink):
        records_max = 2

        async def deliver(self, parcel):
            parcels.append(parcel)
            if next(failures, False):
                raise OSError("no answer")

    return Recorder.build("way/1", {"outputs": {output: {}}}, PROGRAM, Path()).sink, parcels


@settings(max_examples=30)
@given(st.lists(st.integers(0, 4), min_size=1, max_size=5), st.lists(st.booleans(), max_size=6), st.data())
@in_uvloop
async def test_a_stream_resumes_at_its_last_parcel_however_commits_are_grouped(sizes, failures, data):
    ends = [sum(sizes[:commit]) for commit in range(len(sizes) + 1)]
    sink, parcels = recorder("alerts", failures)
    with tempfile.TemporaryDirectory() as folder:
        commit = 0
        while commit < len(sizes):
            with suppress(Unavailable):
                async with connected(sink, Path(folder)) as places:
                    start = places["alerts"].commit
                    last = data.draw(st.integers(start + 1, len(sizes)))
                    for each in range(start, last):
                        await sink.send("alerts", alerts(*range(ends[each], ends[each + 1])))
                    await sink.publish({"alerts": last}, [])
                    commit = last
    taken = [parcel for parcel, failed in zip(parcels, failures + [False] * 20, strict=False) if not failed]
    records = [json.loads(record) for parcel in taken for record in parcel.records]
    assert [(each["id"], each["_sequence"]) for each in records] == [(n, n + 1) for n in range(ends[-1])]
    assert len({each.key for each in parcels}) == len({each.lines for each in parcels})


@in_uvloop
async def test_a_window_is_told_only_its_news_and_a_row_that_returns_has_a_new_key(tmp_path):
    sink, parcels = recorder("notes")
    for change in [
        notes({"a": 1, "b": 1}, deleted=["never told"]),
        notes({"a": 1, "b": 2}, deleted=["a"], refill=True),
        notes({}, deleted=["a", "a", "b"]),
        notes({"a": 1, "b": 1}),
    ]:
        async with connected(sink, tmp_path):
            await sink.publish({"notes": 1}, [change])
    both = b'{"note":"a","n":1}\n{"note":"b","n":1}\n'
    gone = b'{"note":"a","_op":"delete"}\n{"note":"b","_op":"delete"}\n'
    assert [parcel.lines for parcel in parcels] == [both, b'{"note":"b","n":2}\n', gone, both]
    assert parcels[0].key != parcels[-1].key
    with pytest.raises(Halted, match="this log ends at 0"):
        await sink.connect(Writer("log", 1, 0, tmp_path))
    await sink.close()


@pytest.mark.parametrize(
    ("fetched", "failure", "words"),
    [([(5, "{}")], Halted, "5 after 5"), ([("6", "{}")], Halted, "pairs"), (None, Unavailable, "in time")],
)
@in_uvloop
async def test_a_faulty_source_posts_nothing(monkeypatch, fetched, failure, words):
    class Faulty(SimpleSource):
        async def fetch(self, after):
            return fetched or await asyncio.Future()

    monkeypatch.setattr(guard, "CALL_SECONDS_MAX", 0.01)
    source = Faulty.build("way", {"inputs": {"payments": {}}}, PROGRAM, Path()).source
    async with connected(source, {"Faulty:payments": 5}):
        with pytest.raises(failure, match=words):
            await anext(source.follow())


class Feed(BaseHTTPRequestHandler):
    def do_GET(self):
        after = int(parse_qs(urlsplit(self.path).query)["after"][0])
        self.send_response(200)
        self.end_headers()
        self.wfile.write("\n".join(self.server.taken[after : after + 2]).encode())

    def log_message(self, *_):
        pass


@in_uvloop
async def test_the_manuals_example_resumes_after_a_crash(tmp_path, monkeypatch):
    code, package, wiring = (block for _, block in re.findall(r"```(python|toml)\n(.*?)```", MANUAL.read_text(), re.S))
    (tmp_path / "my_adapters.py").write_text(code)
    (listing := tmp_path / "my_adapters-1.dist-info").mkdir()
    (listing / "METADATA").write_text("Name: my-adapters\nVersion: 1\n")
    ((group, offers),) = loads(package)["project"]["entry-points"].items()
    (listing / "entry_points.txt").write_text(f"[{group}]\n" + "".join(f"{a} = {b}\n" for a, b in offers.items()))
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    (tmp_path / "postline.toml").write_text(wiring)
    (tmp_path / "views.sql").write_text(
        "CREATE STREAM payments (n BIGINT); CREATE VIEW alerts AS SELECT n FROM payments;"
    )
    (spool := tmp_path / "spool").mkdir()

    def spooled():
        records = [json.loads(line) for file in spool.iterdir() for line in file.read_text().splitlines()]
        return sorted({(each["_sequence"], each["n"]) for each in records})

    with web_server(handler=Feed) as web:
        for count in (3, 8):
            web.taken = [f'{{"n": {n}}}' for n in range(1, count + 1)]
            configuration = load(tmp_path, {"FEED_URL": f"http://127.0.0.1:{web.port}/"})
            with open_folder(tmp_path / "data", configuration.program) as data, threads() as executors:
                books = new_books(configuration.program, configuration.adapters)
                recovery = recover(data, books, lambda: False)
                service = Service(books, configuration.adapters, data, recovery, Clock(), executors)
                async with asyncio.TaskGroup() as tasks:
                    running = tasks.create_task(service.run(asyncio.Event()))
                    while len(spooled()) < count:
                        await asyncio.sleep(0.005)
                    running.cancel()
            assert spooled() == [(n, n) for n in range(1, count + 1)]
