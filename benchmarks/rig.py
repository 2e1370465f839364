"""A real service in the benchmark's own process, fed typed records, and a probe that times small posts to it."""

import asyncio
import time
from contextlib import asynccontextmanager
from functools import partial

import pyarrow as pa

from postline.adapters.arrivals import REFUSALS, Arrival, Decoded, Part
from postline.daemon.process import threads
from postline.daemon.service import Service, new_books
from postline.daemon.storage.disk_memory import DiskMemory
from postline.daemon.storage.folder import open_folder
from postline.daemon.storage.recovery import recover
from postline.daemon.surroundings import Clock, run_on
from postline.views.events import record_schema
from postline.views.sql import compile_program

BATCH_ROWS = 30_000


def compiled(sql):
    return compile_program({"views.sql": sql})


@asynccontextmanager
async def running(folder, program, *, crash=False):
    with open_folder(folder, program) as data, threads() as executors:
        books = await run_on(executors.engine, partial(new_books, program, {}, False, DiskMemory(folder)))
        service = Service(books, {}, data, recover(data, books, bool), Clock(), executors)
        stop = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            task = tasks.create_task(service.run(stop))
            yield service
            task.cancel() if crash else stop.set()


def arrival(element, columns, op=0):
    schema, count = record_schema(element), len(columns[0])
    arrays = [column.cast(kind) for column, kind in zip(columns, schema.types, strict=False)]
    arrays.append(pa.repeat(pa.scalar(op, pa.uint8()), count))
    if element.is_window:
        arrays.append(pa.repeat(pa.scalar(b"\1" * len(columns), schema.types[-1]), count))
    decoded = Decoded(pa.record_batch(arrays, schema=schema), REFUSALS.empty_table(), 0)
    return Arrival({element.name: Part(decoded, partial(_blanks, pa.binary()), partial(_blanks, pa.string()))})


def _blanks(kind, rows):
    return pa.repeat(pa.scalar("", kind), len(rows))


async def feed(service, arrivals):
    """As fast as the service takes them. Gives the seconds until the last is durable."""
    started = time.perf_counter()
    for each in arrivals:
        receipt = await service.loop.submit(each)
    await receipt
    return time.perf_counter() - started


class Probe:
    """Sends an arrival every few milliseconds, whatever became of the last, and times each from when it was due."""

    def __init__(self, service, arrival_for, seconds=0.005):
        self._service, self._arrival_for, self._seconds = service, arrival_for, seconds
        self.latencies = []

    async def __aenter__(self):
        self._task = asyncio.create_task(self._run())
        return self

    async def __aexit__(self, *_):
        self._task.cancel()
        await self._receipt

    async def _run(self):
        started = time.perf_counter()
        for number in range(1 << 60):
            due = started + number * self._seconds
            await asyncio.sleep(max(due - time.perf_counter(), 0))
            self._receipt = await self._service.loop.submit(self._arrival_for(number))
            self._receipt.add_done_callback(lambda _, due=due: self.latencies.append(time.perf_counter() - due))

    def milliseconds(self, share):
        return 1000 * sorted(self.latencies)[round(share * (len(self.latencies) - 1))]
