"""A real service in the test's own process, with sources and sinks that live in memory."""

import asyncio
import functools
import json
from contextlib import asynccontextmanager

import pyarrow as pa

from postline.adapters import formats
from postline.adapters.arrivals import Arrival
from postline.adapters.contract import Adapter, Halted, Place, Unavailable
from postline.daemon.log_settings import KEEP_ALL
from postline.daemon.process import threads
from postline.daemon.service import Service, new_books
from postline.daemon.storage.folder import open_folder
from postline.daemon.storage.recovery import recover
from postline.daemon.surroundings import Clock
from postline.views.sql import compile_program

SQL = """
CREATE STREAM moves (id BIGINT PRIMARY KEY, account TEXT NOT NULL, amount BIGINT NOT NULL);
CREATE WINDOW accounts (account TEXT PRIMARY KEY, owner TEXT);
CREATE VIEW journal AS SELECT m.id, m.account, m.amount FROM moves m JOIN accounts a ON a.account = m.account;
CREATE VIEW balances AS SELECT account, SUM(amount) AS balance FROM journal GROUP BY account;
CREATE VIEW riches AS SELECT SUM(amount) AS total FROM journal HAVING SUM(amount) > 1000000;
CREATE CHECK no_overdraft ON balances (balance >= 0);
"""
PROGRAM = compile_program({"views.sql": SQL})


def in_loop(test):
    @functools.wraps(test)
    def run(*arguments, **named):
        asyncio.run(asyncio.wait_for(test(*arguments, **named), 60))

    return run


async def eventually(condition):
    while not condition():
        await asyncio.sleep(0.002)


def account(name, **rest):
    return {"account": name, "owner": "someone"} | rest


def move(number, name="A", amount=1):
    return {"id": number, "account": name, "amount": amount}


def part(name, records, program=PROGRAM):
    body = b"\n".join(each if isinstance(each, bytes) else json.dumps(each).encode() for each in records)
    messages, lines = formats.split_lines(body)
    decoded = formats.decoder(program[name]).decode(messages)
    return formats.part(decoded, messages, lambda rows: pa.array([f"{name}:{line}" for line in lines.take(rows)]))


def arrival(name, *records, **details):
    return Arrival({name: part(name, records)}, **details)


async def post(service, name, *records, **details):
    commit, _ = await (await service.loop.submit(arrival(name, *records, **details)))
    return commit


async def delivered(service):
    await eventually(lambda: all(each.is_idle for each in service.deliveries))


async def settle(service):
    """Give the engine's thread and the loop several turns, so that whatever can happen does."""
    for _ in range(20):
        await asyncio.wrap_future(service.loop.executors.engine.submit(int))


@asynccontextmanager
async def running(folder, *, sinks=(), sources=(), crash=False, clock=None, program=PROGRAM, log=KEEP_ALL):
    """With `crash` it ends with no drain, flush or snapshot."""
    adapters = {f"sink{number}": Adapter(None, sink) for number, sink in enumerate(sinks)}
    adapters |= {f"source{number}": Adapter(source, None) for number, source in enumerate(sources)}
    with open_folder(folder, program) as data, threads() as executors:
        books = new_books(program, adapters)
        service = Service(books, adapters, data, recover(data, books, lambda: False), clock or Clock(), executors, log)
        stop = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            task = tasks.create_task(service.run(stop))
            yield service
            if crash:
                task.cancel()
            stop.set()


class MemorySink:
    """Keeps the contract strictly. It refuses work while `is_down`, and each call first waits for `gate`."""

    def __init__(self, *outputs):
        self.outputs = outputs
        self.is_down = False
        self.loses_next_reply = False
        self.gate = asyncio.Event()
        self.gate.set()
        self.calls_waiting = 0
        self.publications = []
        self.flush()

    def flush(self):
        self.places, self.journal, self.windows, self._sent, self._is_connected = {}, [], {}, [], False

    def balances(self):
        return {name: int(row["balance"]) for name, row in self.windows.get("balances", {}).items()}

    async def connect(self, writer):
        self._is_connected = True
        await self._call()
        if any(place.commit > writer.commit for place in self.places.values()):
            raise Halted("It is ahead of the log.")
        return dict(self.places)

    async def send(self, stream, records):
        await self._call()
        self._sent += records["id"].to_pylist()

    async def publish(self, places, changes):
        await self._call()
        for change in changes:
            if not PROGRAM[change.window].key:
                self.windows[change.window] = change.rows.to_pylist()
                continue
            rows = self.windows.setdefault(change.window, {})
            for key in change.deleted["account"].to_pylist():
                rows.pop(key, None)
            rows |= {row["account"]: row for row in change.rows.to_pylist()}
        self.publications.append((places, self._sent, changes))
        self.journal, self._sent = self.journal + self._sent, []
        self.places |= {output: Place(commit) for output, commit in places.items()}
        if self.loses_next_reply:
            self.loses_next_reply = False
            raise Unavailable("The reply was lost.")

    async def probe(self):
        await self._call()

    async def close(self):
        self._sent, self._is_connected = [], False

    async def _call(self):
        self.calls_waiting += 1
        try:
            await self.gate.wait()
        finally:
            self.calls_waiting -= 1
        if self.is_down or not self._is_connected:
            raise Unavailable("It is down.")


class MemorySource:
    """One partition of one input. An exception among its records is raised once, in its turn."""

    def __init__(self, name, *records, program=PROGRAM):
        self.inputs, self._program = [name], program
        self.records = list(records)
        self.is_down = False
        self.resumed_at = []

    async def connect(self, progress):
        if self.is_down:
            raise Unavailable("It is down.")
        self._next = progress.get("partition", 0)
        self.resumed_at.append(self._next)

    async def read_waiting(self, *, streams):
        while self._program[self.inputs[0]].is_window and self._next < len(self.records):
            yield self._take()

    async def follow(self):
        while True:
            await eventually(lambda: self._next < len(self.records))
            yield self._take()

    def lag(self):
        return {self.inputs[0]: len(self.records) - getattr(self, "_next", 0)}

    def behind(self):
        return {name: name for name, lag in self.lag().items() if lag}

    async def close(self):
        pass

    def _take(self):
        if isinstance(self.records[self._next], Exception):
            raise self.records.pop(self._next)
        self._next += 1
        parts = {name: part(name, [self.records[self._next - 1]], self._program) for name in self.inputs}
        return Arrival(parts, progress={"partition": self._next})
