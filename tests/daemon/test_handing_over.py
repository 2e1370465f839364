"""A change that is on its way to a sink or a subscriber when a program is applied still gets there."""

import asyncio
from contextlib import aclosing, asynccontextmanager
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


@asynccontextmanager
async def serving(folder, sink):
    program, adapters = compiled(TIERS), {"out": Adapter(None, sink)}
    with open_folder(folder, program) as data, threads() as executors:
        books = await run_on(executors.engine, partial(new_books, program, adapters, False, DiskMemory(folder)))
        service, stop = Service(books, adapters, data, recover(data, books, bool), Clock(), executors), asyncio.Event()
        running = asyncio.create_task(service.run(stop))
        yield service
        stop.set()
        await running


async def post(service, account):
    await feed(service, [arrival(service.program["tiers"], [pa.array([account]), pa.array([7])])])


async def apply(service, adapters):
    wider = compiled(TIERS + "CREATE STREAM notes (note TEXT);")
    await service.reviser.apply(Configuration(wider, adapters, home=Home(Path(), {})), None, is_dry=False)


async def rows_after_apply(folder, new_name):
    """The second row is committed once the apply has begun to wait for the sink, whose connection then fails."""
    async with serving(folder, sink := Sink()) as service:
        (delivery,), has_failed = service.deliveries, asyncio.Event()
        flush = delivery.flush

        async def fail():
            sink.before_publishing = None
            has_failed.set()
            raise Unavailable("The connection was lost.")

        async def flush_and_fall_behind(commit):
            await flush(commit)
            sink.before_publishing = fail
            await post(service, 2)
            await has_failed.wait()

        await post(service, 1)
        await flush(service.loop.durable)
        delivery.flush = flush_and_fall_behind
        await apply(service, {new_name: Adapter(None, sink)})
    return sink.rows


@pytest.mark.parametrize("new_name", ["out", "renamed"])
def test_a_row_that_a_sink_had_not_yet_shown_reaches_it(tmp_path, new_name):
    assert asyncio.run(rows_after_apply(tmp_path / "data", new_name)) == {1: 7, 2: 7}


async def next_rows(changes):
    """The accounts in the next change that has any, and its commit."""
    async for some in changes:
        for change in some:
            if accounts := {row["account"] for rows in change.rows or () for row in rows.to_pylist()}:
                return accounts, change.commit
    pytest.fail("The subscription ended.")


async def accounts_after_resuming(folder):
    """The second row is taken for a subscriber during the apply, and never reaches it. A third follows the apply."""
    async with serving(folder, sink := Sink()) as service:
        await post(service, 1)
        window, before, finish = service.program["tiers"], service.subscriptions, service.subscriptions.finish

        async def lose_a_row_and_finish():
            await post(service, 2)
            assert 2 in (await next_rows(changes))[0]
            await finish()

        with before.seat(window):
            async with aclosing(before.rows(window, None, None, None)) as changes:
                seen, cursor = await next_rows(changes)
                before.finish = lose_a_row_and_finish
                await apply(service, {"out": Adapter(None, sink)})
        await post(service, 3)
        with service.subscriptions.seat(window := service.program["tiers"]):
            async with aclosing(service.subscriptions.rows(window, cursor, None, None)) as changes:
                while 3 not in seen:
                    seen |= (await next_rows(changes))[0]
    return seen


def test_a_row_that_a_subscriber_had_not_yet_received_reaches_it(tmp_path):
    assert asyncio.run(accounts_after_resuming(tmp_path / "data")) == {1, 2, 3}
