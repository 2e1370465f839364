"""A change that is on its way to a sink when a program is applied still gets there."""

import asyncio
from functools import partial
from pathlib import Path

import pyarrow as pa
import pytest

from benchmarks.rig import arrival, compiled, feed
from postline.adapters.contract import Adapter, Place, Unavailable
from postline.daemon.configuration import Configuration, Home
from postline.daemon.process import threads
from postline.daemon.service import Service, new_books
from postline.daemon.storage.disk_memory import DiskMemory
from postline.daemon.storage.folder import open_folder
from postline.daemon.storage.recovery import recover
from postline.daemon.surroundings import Clock, run_on

TIERS = "CREATE WINDOW tiers (account BIGINT PRIMARY KEY, tier BIGINT);"


class Sink:
    outputs = ("tiers",)

    def __init__(self):
        self.places, self.rows, self.before_publishing = {}, {}, None

    async def connect(self, writer):
        return {output: Place(commit) for output, commit in self.places.items()}

    async def publish(self, places, changes):
        if self.before_publishing:
            await self.before_publishing()
        self.rows |= {row["account"]: row["tier"] for change in changes for row in change.rows.to_pylist()}
        self.places |= places

    async def probe(self):
        pass

    close = probe


async def rows_after_apply(folder, new_name):
    """The second row is committed once the apply has begun to wait for the sink, whose connection then fails."""
    program, sink = compiled(TIERS), Sink()
    adapters = {"out": Adapter(None, sink)}
    with open_folder(folder, program) as data, threads() as executors:
        books = await run_on(executors.engine, partial(new_books, program, adapters, False, DiskMemory(folder)))
        service, stop = Service(books, adapters, data, recover(data, books, bool), Clock(), executors), asyncio.Event()
        running = asyncio.create_task(service.run(stop))
        (delivery,), has_failed = service.deliveries, asyncio.Event()
        flush = delivery.flush

        async def post(account):
            await feed(service, [arrival(program["tiers"], [pa.array([account]), pa.array([7])])])

        async def fail():
            sink.before_publishing = None
            has_failed.set()
            raise Unavailable("The connection was lost.")

        async def flush_and_fall_behind(commit):
            await flush(commit)
            sink.before_publishing = fail
            await post(2)
            await has_failed.wait()

        await post(1)
        await flush(service.loop.durable)
        delivery.flush = flush_and_fall_behind
        wider = compiled(TIERS + "CREATE STREAM notes (note TEXT);")
        configuration = Configuration(wider, {new_name: Adapter(None, sink)}, home=Home(Path(), {}))
        await service.reviser.apply(configuration, None, is_dry=False)
        stop.set()
        await running
    return sink.rows


@pytest.mark.parametrize("new_name", ["out", "renamed"])
def test_a_row_that_a_sink_had_not_yet_shown_reaches_it(tmp_path, new_name):
    assert asyncio.run(rows_after_apply(tmp_path / "data", new_name)) == {1: 7, 2: 7}
