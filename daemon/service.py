"""The service: recovered books, joined to their sources, sinks and snapshots by the commit loop."""

import asyncio
import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from postline.adapters.contract import Adapter, Writer
from postline.daemon.books import Books
from postline.daemon.commit_loop import CommitLoop
from postline.daemon.connection import State
from postline.daemon.delivery import Delivery
from postline.daemon.housekeeping import Housekeeper
from postline.daemon.intake import Intake
from postline.daemon.local_books import LocalBooks
from postline.daemon.log_settings import KEEP_ALL, LogSettings
from postline.daemon.memory_limit import MemoryLimit
from postline.daemon.shelver import Shelver
from postline.daemon.snapshotting import Snapshotter
from postline.daemon.storage.folder import DataFolder
from postline.daemon.storage.recovery import Recovery
from postline.daemon.storage.restores import Restores
from postline.daemon.storage.unmet import UnmetSinks
from postline.daemon.subscriptions import Subscriptions, watches_of
from postline.daemon.surroundings import Clock, Executors
from postline.daemon.timekeeping import Timekeeper
from postline.views.engine import Engine
from postline.views.locals import with_local_streams
from postline.views.plan.program import Program
from postline.views.runtime.buffer import Memory

FLUSH_SECONDS_MAX = 5.0
_CLOSE_SECONDS_MAX = 1.0
_logger = logging.getLogger(__name__)


def new_books(
    program: Program, adapters: Mapping[str, Adapter], show_local: bool = False, cold_memory: Memory | None = None
) -> Books:
    """Compile an engine that watches the windows of each sink, and all of them for subscribers."""
    watches = watches_of(program) + [
        (name, output)
        for name, adapter in adapters.items()
        for output in (adapter.sink.outputs if adapter.sink else ())
        if program[output].is_window
    ]
    engine = Engine(with_local_streams(program) if show_local else program, watches=watches, cold_memory=cold_memory)
    return (LocalBooks if show_local else Books)(program, engine)


class Service:
    def __init__(
        self,
        books: Books,
        adapters: Mapping[str, Adapter],
        folder: DataFolder,
        recovery: Recovery,
        clock: Clock,
        executors: Executors,
        log_settings: LogSettings = KEEP_ALL,
    ) -> None:
        self.program = books.program
        self.writer = Writer(folder.log_id, folder.epoch, recovery.commit, folder.places)
        self.loop = CommitLoop(books, folder.log, clock, executors, recovery.commit, recovery.progress)
        sources = {name: adapter.source for name, adapter in adapters.items() if adapter.source is not None}
        self.intake = Intake(self.program, sources, self.loop, recovery.progress)
        self.timekeeper = Timekeeper(books.engine, self.loop, self.intake) if books.engine.has_clocks else None
        self.loop.timekeeper = self.timekeeper
        restores = Restores(folder.path, folder.epoch, self.program)
        unmet = UnmetSinks(folder.path, (name for name in adapters if adapters[name].sink), recovery.commit)
        self.deliveries = [
            Delivery(
                name,
                adapter.sink,
                self.program,
                self.loop,
                replace(self.writer, rewind=partial(restores.rewind, name)),
                recovery.snapshot_commit,
                name in log_settings.may_skip,
                unmet,
            )
            for name, adapter in adapters.items()
            if adapter.sink is not None
        ]
        self.subscriptions = Subscriptions(self.loop, recovery.snapshot_commit)
        self.loop.followers += [*self.deliveries, self.subscriptions]
        self.shelver = Shelver(books.spills, self.loop)
        self.snapshotter = Snapshotter(self.loop, folder.snapshots, recovery, self.deliveries, self.shelver)
        self.memory = MemoryLimit(self.loop)
        self.housekeeper = Housekeeper(folder, self.loop, self.deliveries, log_settings)
        self.is_stopping = False

    def obstacles(self) -> list[str]:
        """Why it is not ready. An adapter that is merely down is no reason, since posting goes on without it."""
        connections = [each.connection for each in self.intake.feeds] + [each.connection for each in self.deliveries]
        halts = [f"{each.title} has halted: {each.problem}" for each in connections if each.state is State.HALTED]
        halts += filter(None, [self.memory.problem])
        return ["It is stopping.", *halts] if self.is_stopping else halts

    async def run(self, stop: asyncio.Event) -> None:
        """Serve until told to stop. Then end intake, commit what was taken in, flush the sinks and take a snapshot."""
        try:
            async with asyncio.TaskGroup() as tasks:
                committing = tasks.create_task(self.loop.run())
                shelving = tasks.create_task(self.shelver.run())
                housekeeping = tasks.create_task(self.housekeeper.run())
                snapshotting = tasks.create_task(self.snapshotter.run())
                delivering = [tasks.create_task(delivery.run()) for delivery in self.deliveries]
                feeding = [tasks.create_task(feed.run()) for feed in self.intake.feeds]
                ticking = [tasks.create_task(self.timekeeper.run())] if self.timekeeper else []
                await stop.wait()
                self.is_stopping = True
                await _end([*ticking, *feeding, housekeeping])
                if self.timekeeper:
                    await self.timekeeper.flush()
                await self.loop.drain()
                await asyncio.gather(self._flush(), self.subscriptions.finish())
                self.snapshotter.finish()
                await _end(delivering)
                await snapshotting
                shelving.cancel()
                committing.cancel()
        except BaseExceptionGroup as failures:
            raise _first(failures) from None

    async def _flush(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_SECONDS_MAX):
                await asyncio.gather(*(delivery.flush() for delivery in self.deliveries))
        for delivery in self.deliveries:
            if delivery.delivered != self.loop.durable:
                _logger.warning("Sink %s is behind. It will catch up after the next start.", delivery.name)


async def _end(tasks: Collection[asyncio.Task[None]]) -> None:
    """Cancel again and again, since a client library may swallow a cancellation or be slow to close."""
    while tasks:
        for task in tasks:
            task.cancel()
        _, tasks = await asyncio.wait(tasks, timeout=_CLOSE_SECONDS_MAX)


def _first(failure: BaseException) -> BaseException:
    return _first(failure.exceptions[0]) if isinstance(failure, BaseExceptionGroup) else failure
