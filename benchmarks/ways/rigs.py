"""Postline's side of a case. `serving` gives one of two rigs, which a case uses alike:

    await rig.committed()                A source: wait until every event that the trial gave out is durable.
    await rig.post(arrival)              A format: make durable what the case has decoded.
    deliver = rig.outbound(batch)        A sink: get ready, untimed. Then time `await deliver()`.

`Alone` does the plain script's job with an adapter: it syncs each arrival or publication, and times no views.
`InService` is the whole service. Either ends by checking that each event was read, and each bad one refused.
"""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import cache, partial

import pyarrow as pa

from benchmarks.ways.harness import BAD_EVERY, PAYMENTS
from postline.adapters import formats
from postline.adapters.arrivals import Arrival
from postline.adapters.contract import WindowChange, Writer
from postline.daemon.adapter_types import builder
from postline.daemon.connection import State
from postline.daemon.process import threads
from postline.daemon.service import Service, new_books
from postline.daemon.storage.folder import open_folder
from postline.daemon.storage.recovery import recover
from postline.daemon.surroundings import Clock
from postline.views.events import Outcome
from postline.views.sql import compile_program

_NAME = "way"


@asynccontextmanager
async def serving(trial, settings=None, *, sql=PAYMENTS):
    """`settings` is an adapter's table, with its `type`."""
    program, adapters = _program(sql), {}
    if settings:
        rest = {key: value for key, value in settings.items() if key != "type"}
        adapters[_NAME] = builder(settings["type"])(_NAME, rest, program, trial.folder)
    rig = (InService if trial.in_service else Alone)(trial, program, adapters)
    async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
        running = await rig.start(stack, tasks)
        yield rig
        bad = trial.events // BAD_EVERY if trial.has_bad_records else 0
        if (found := await rig.counts()) != (trial.events - bad, bad):
            raise SystemExit(f"Of {trial.events:,} events, {bad:,} bad, {found[0]:,} posted and {found[1]:,} did not.")
        if running:
            running.cancel()


class Alone:
    def __init__(self, trial, program, adapters):
        self.program = program
        self._trial, self._adapters = trial, adapters
        self._events = self._refused = self._commit = 0
        self._arrived = asyncio.Event()

    async def start(self, stack, tasks):
        adapter = self._adapters.get(_NAME)
        if adapter and adapter.sink:
            self._sink, self._engine = adapter.sink, new_books(self.program, self._adapters).engine
            stack.push_async_callback(self._sink.close)
            await self._sink.connect(Writer(self._trial.folder.name, 1, 0, self._trial.folder))
        if adapter and adapter.source:
            stack.push_async_callback(adapter.source.close)
            await adapter.source.connect({})
            return tasks.create_task(self._read(adapter.source))
        return None

    async def _read(self, source):
        for read in (partial(source.read_waiting, streams=False), source.follow):
            async with aclosing(read()) as arrivals:
                async for arrival in arrivals:
                    await self.post(arrival)

    async def post(self, arrival):
        for part in arrival.parts.values():
            self._trial.sync(part.decoded.records.serialize())
            self._events += part.decoded.records.num_rows
            self._refused += part.decoded.refusals.num_rows
        if arrival.on_durable:
            arrival.on_durable()
        self._arrived.set()

    async def committed(self):
        while self._events < self._trial.events:
            self._arrived.clear()
            await self._arrived.wait()

    def outbound(self, batch):
        arrival, outputs = _arrival(batch), self._sink.outputs
        streams = self._engine.post(arrival.events).streams
        changes = [self._change(self.program[name]) for name in outputs if self.program[name].is_window]
        self._commit += 1

        async def deliver():
            await self.post(arrival)
            for name in streams.keys() & outputs:
                await self._sink.send(name, streams[name])
            await self._sink.publish(dict.fromkeys(outputs, self._commit), changes)

        return deliver

    def _change(self, window):
        no_keys = pa.schema(column.arrow for column in window.key_columns).empty_table()
        return WindowChange(window.name, no_keys, self._engine.changed_rows(_NAME, window.name), refill=False)

    async def counts(self):
        return self._events - self._refused, self._refused


class InService:
    def __init__(self, trial, program, adapters):
        self.program = program
        self._trial, self._adapters = trial, adapters
        self._events = 0

    async def start(self, stack, tasks):
        data = stack.enter_context(open_folder(self._trial.folder / "data", self.program))
        books = new_books(self.program, self._adapters)
        recovery, executors = recover(data, books, lambda: False), stack.enter_context(threads())
        self._service = service = Service(books, self._adapters, data, recovery, Clock(), executors)
        service.loop.followers.append(self)
        running = tasks.create_task(service.run(asyncio.Event()))
        for connection in (each.connection for each in (*service.intake.feeds, *service.deliveries)):
            while connection.state is not State.UP:
                if connection.state is State.HALTED:
                    raise SystemExit(connection.problem)
                await asyncio.sleep(0.005)
        return running

    def offer(self, durable):
        self._events += durable.events

    async def keep_up(self):
        pass

    async def post(self, arrival):
        await (await self._service.loop.submit(arrival))
        for delivery in self._service.deliveries:
            await delivery._changed.until(lambda each=delivery: each.is_idle)  # `flush` would force a publication.

    async def committed(self):
        await self._service.loop.changed.until(lambda: self._events >= self._trial.events)

    def outbound(self, batch):
        return partial(self.post, _arrival(batch))

    async def counts(self):
        _, outcomes = await self._service.loop.read(lambda books: sum(books.outcomes.values(), Counter()))
        return outcomes[Outcome.POSTED], outcomes.total() - outcomes[Outcome.POSTED]


@cache
def _program(sql):
    return compile_program({"views.sql": sql})


@cache
def _decoder():
    return formats.decoder(_program(PAYMENTS)["payments"])


def _arrival(batch):
    messages, lines = formats.split_lines(batch.json_lines())
    part = formats.part(_decoder().decode(messages), messages, lambda rows: lines.take(rows).cast(pa.string()))
    return Arrival({"payments": part})
