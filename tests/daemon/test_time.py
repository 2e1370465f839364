"""Ticks, bounds and what the clocks generate, in a service whose clock is fake."""

import asyncio
import json
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path

import pytest

from postline.adapters.arrivals import Arrival
from postline.adapters.contract import Halted, Unavailable
from postline.adapters.kafka import build
from postline.daemon import timekeeping
from postline.daemon.cli import main
from postline.daemon.connection import State
from postline.daemon.metrics import scrape
from postline.daemon.status import status_of
from postline.daemon.surroundings import Clock
from postline.views.sql import compile_program
from tests.daemon.harness import MemorySink, MemorySource, delivered, eventually, in_loop, part, running
from tests.kafka_client import KafkaClient, unique

SQL = """
CREATE STREAM auths (id BIGINT, ts TIMESTAMP, amount BIGINT) WITH (event_time = ts);
CREATE STREAM notes (id BIGINT);
CREATE OUTPUT WINDOW holds (id BIGINT PRIMARY KEY, ts TIMESTAMP, amount BIGINT)
WITH (event_time = ts, retention = INTERVAL '10 seconds');
INSERT INTO holds SELECT id, ts, amount FROM auths;
CREATE VIEW journal AS SELECT id, amount FROM changes(holds) WHERE _op = 'expire';
CREATE CHECK positive ON journal (amount > 0);
"""
TIMED = compile_program({"views.sql": SQL})
START = datetime(2026, 1, 1, tzinfo=UTC).timestamp()


def auth(number, second, amount=1):
    return {"id": number, "ts": datetime.fromtimestamp(START + second, UTC).isoformat(), "amount": amount}


class Rig:
    """The wall clock starts a day after the events' times, and moves only when told."""

    def __init__(self, folder):
        self.folder, self.wall, self.steady = folder, START + 86_400, 0.0

    @asynccontextmanager
    async def running(self, **details):
        clock = Clock(lambda: self.wall, lambda: self.steady)
        async with running(self.folder, program=TIMED, clock=clock, **details) as self.service:
            await asyncio.sleep(0)
            yield self.service

    def skip(self, seconds):
        self.wall, self.steady = self.wall + seconds, self.steady + seconds

    async def wait(self, seconds, meanwhile=None):
        for _ in range(int(seconds * 4)):
            self.skip(0.25)
            await self.service.timekeeper.step()
            await (meanwhile() if meanwhile else self.quiet())

    async def quiet(self):
        await self.service.loop.changed.until(lambda: not self.service.loop._unanswered)

    async def post(self, *records, name="auths"):
        _, entry = await (await self.service.loop.submit(Arrival({name: part(name, records, TIMED)})))
        return entry.events.time

    async def read(self, reader):
        return (await self.service.loop.read(reader))[1]

    async def holds(self):
        return sorted(await self.read(lambda books: books.engine.rows("holds")["id"].to_pylist()))

    async def caught_up(self, source):
        await eventually(lambda: self.service.intake.feeds[0].connection.state is State.UP and not source.behind())
        await self.quiet()


@pytest.fixture
def rig(tmp_path, monkeypatch):
    async def leave_the_steps_to_the_test(_):
        pass

    monkeypatch.setattr(timekeeping.Timekeeper, "run", leave_the_steps_to_the_test)
    return Rig(tmp_path)


@in_loop
async def test_a_row_expires_on_time_whether_idle_or_busy_and_an_idle_service_is_quiet(rig):
    sink = MemorySink("journal")
    async with rig.running(sinks=[sink]) as service:
        await rig.post(auth(1, 0))
        await rig.wait(9.75)
        assert (await rig.holds(), service.loop.durable) == ([1], 2)
        await rig.wait(0.25)
        await delivered(service)
        assert (await rig.holds(), sink.journal) == ([], [1])

        before = service.loop.durable
        await rig.wait(60)
        await delivered(service)
        assert (service.loop.durable - before, len(sink.publications)) == (12, 1)

        await rig.post(auth(2, 100))
        await rig.wait(9.75, lambda: rig.post({"id": 0}, name="notes"))
        assert await rig.holds() == [2]
        await rig.wait(0.25, lambda: rig.post({"id": 0}, name="notes"))
        assert await rig.holds() == []


@in_loop
async def test_no_time_counts_while_stopped_or_suspended_and_the_wall_clock_never_goes_back(rig):
    async with rig.running(crash=True):
        await rig.post(auth(1, 0))
        await rig.wait(5)
    rig.skip(3600)
    async with rig.running():
        await rig.wait(2)
        rig.skip(3600)
        await rig.wait(1)
    latest = round(rig.wall * 1e6)
    rig.wall -= 60
    async with rig.running():
        assert (await rig.post({"id": 0}, name="notes")).now == latest
        rig.wall += 60
        await rig.wait(1.75)
        assert await rig.holds() == [1]
        await rig.wait(0.25)
        assert await rig.holds() == []


@in_loop
async def test_a_source_that_is_down_or_halted_stops_the_ticks_and_bounds_the_clock(rig):
    source = MemorySource("auths", auth(1, 0), auth(2, 5), program=TIMED)
    source.is_down = True
    async with rig.running(sources=[source], crash=True) as service:
        connection = service.intake.feeds[0].connection
        await rig.post(auth(8, -100), auth(9, 12))
        await rig.wait(30)
        assert (await rig.holds(), service.loop.durable) == ([8, 9], 1)

        source.is_down = False
        await rig.caught_up(source)
        await rig.wait(0.25)
        assert await rig.holds() == [2, 9]

        for failure, state in ((Unavailable("It is down."), State.DOWN), (Halted("It has halted."), State.HALTED)):
            source.is_down = state is State.DOWN
            source.records.append(failure)
            await eventually(lambda: connection.state is state)  # noqa: B023
            assert (await rig.post(auth(10, 500))).bound == (START + 5) * 1e6
            await rig.wait(30)
            assert await rig.holds() == [2, 9, 10]
    async with rig.running(sources=[MemorySource("auths", program=TIMED)]) as service:
        assert await rig.holds() == [2, 9, 10]


@in_loop
async def test_a_rejected_release_is_filed_counted_and_recovered(rig):
    async def standing():
        status = await status_of(rig.service)
        return await rig.read(lambda books: books.rejects().to_pylist()), status.generated_rejects, status.inputs

    async with rig.running(crash=True):
        await rig.post(b"{", auth(7, 0, amount=-1))
        await rig.wait(10)
        await rig.post(b"[")
        rejects, generated, inputs = before = await standing()
        assert await rig.holds() == []
    assert [(each["input"], each["code"], each["original"]) for each in rejects] == [
        ("auths", "unreadable", b"{"),
        ("changes(holds)", "check_failed", b""),
        ("auths", "unreadable", b"["),
    ]
    assert rejects[1]["reason"].startswith("id = 7: ")
    assert (generated, inputs["auths"].posted, inputs["auths"].rejected) == ({"changes(holds)": 1}, 1, 2)
    for _ in ("from the log", "from a snapshot"):
        async with rig.running() as service:
            assert await standing() == before
            assert b'postline_generated_rejects_total{input="changes(holds)"} 1.0' in await scrape(service)


def kafka_source(client, partitions):
    """Each partition's records are stamped later than those of the one before, so they are read in that order."""
    topic = client.create(unique("auths"), len(partitions))
    for number, records in enumerate(partitions):
        client.write(topic, [{"value": json.dumps(each).encode(), "partition": number} for each in records])
    return build("bus", {"brokers": client.address, "inputs": {"auths": {"topic": topic}}}, TIMED).source


@in_loop
async def test_a_partition_that_is_behind_holds_the_clock_and_one_alone_moves_it(rig, kafka):
    client, sink = KafkaClient(kafka.address), MemorySink("journal")
    late, early = ([auth(first + n, first + n // 100) for n in range(40_000)] for first in (50_000, 0))
    source, expired_early = kafka_source(client, [late, early, []]), []

    class Watcher:
        """After each pass, no hold may be gone that is not yet due by the partition that is read last."""

        posted = 0

        def offer(self, durable):
            for entry in durable.commit.entries:
                ids = [number for batch in entry.events.records.values() for number in batch["id"].to_pylist()]
                self.posted += sum(number < 50_000 for number in ids)
                gone = entry.posting.streams["journal"]["id"].to_pylist() if entry.posting.streams else []
                if self.posted < len(early):
                    assert all(number // 100 + 10 <= (self.posted - 1) // 100 for number in gone)
                    expired_early.extend(gone)

        async def keep_up(self):
            pass

    async with rig.running(sources=[source], sinks=[sink]) as service:
        service.loop.followers.append(Watcher())
        await rig.caught_up(source)
        await rig.wait(0.25)
        await delivered(service)
        assert sink.journal == [each["id"] for each in early + late[:39_000]]

    rig.folder, source = rig.folder / "alone", kafka_source(client, [[], early])
    async with rig.running(sources=[source]) as service:
        expired_early.clear()
        service.loop.followers.append(Watcher())
        await rig.caught_up(source)
        assert expired_early
        assert await rig.holds() == list(range(39_000, 40_000))


def test_a_batch_ends_by_closing_its_buckets_and_reports_what_the_clock_generated(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("views.sql").write_text(f"""{SQL}
        CREATE VIEW hourly WITH (emit = 'final') AS
        SELECT date_trunc('hour', ts) AS hour, SUM(amount) AS amount FROM auths GROUP BY 1;
        CREATE VIEW closings AS SELECT amount FROM changes(hourly);""")
    Path("auths.jsonl").write_text("\n".join(map(json.dumps, [auth(1, 0, -1), auth(2, 1, 5), auth(3, 3600, 7)])))
    assert main(["batch", ".", "auths=auths.jsonl", "--out", "out"]) == 3
    assert "1 rejected that a clock generated in changes(holds)" in capsys.readouterr().out
    assert Path("out/closings.csv").read_text() == "amount\n4\n7\n"
    assert len(Path("out/hourly.csv").read_text().splitlines()) == 3
    assert ",changes(holds),check_failed," in Path("out/rejects.csv").read_text()
