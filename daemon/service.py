"""The service: recovered books, joined to their sources, sinks and snapshots by the commit loop."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from postline.adapters.arrivals import Arrival
from postline.adapters.contract import Adapter
from postline.daemon.books import Books
from postline.daemon.commit_loop import CommitLoop
from postline.daemon.configuration import Configuration, Home
from postline.daemon.connection import State
from postline.daemon.copying import nothing
from postline.daemon.delivery import Delivery
from postline.daemon.diagnostic_context import working_on
from postline.daemon.edges import Inward, Outward, end, writer_of
from postline.daemon.errors import UserError
from postline.daemon.history.reviser import Reviser
from postline.daemon.housekeeping import Housekeeper
from postline.daemon.intake import Intake
from postline.daemon.jobs.local_ledger import local_jobs
from postline.daemon.local_books import LocalBooks
from postline.daemon.log_settings import KEEP_ALL, LogSettings
from postline.daemon.memory_limit import MemoryLimit
from postline.daemon.shelver import Shelver
from postline.daemon.snapshotting import Snapshotter
from postline.daemon.storage.folder import DataFolder
from postline.daemon.storage.recovery import Recovery
from postline.daemon.subscriptions import Subscriptions
from postline.daemon.surroundings import Clock, Executors
from postline.daemon.timekeeping import Timekeeper
from postline.daemon.workshop import Workshop
from postline.views.plan.program import Program
from postline.views.runtime.buffer import Memory


def new_books(
    program: Program, adapters: Mapping[str, Adapter], show_local: bool = False, cold_memory: Memory | None = None
) -> Books:
    workshop = Workshop(adapters, show_local, cold_memory)
    return (LocalBooks if show_local else Books)(program, workshop.engine(program), workshop)


class Service:
    def __init__(
        self,
        books: Books,
        adapters: Mapping[str, Adapter] | None,
        folder: DataFolder,
        recovery: Recovery,
        clock: Clock,
        executors: Executors,
        log_settings: LogSettings = KEEP_ALL,
        loop: CommitLoop | None = None,
    ) -> None:
        """One with no `adapters` is there only to be read, or to have a program applied. A standby has a `loop`."""
        self.folder, self._adapters, self._log_settings = folder, adapters, log_settings
        self.writer = writer_of(folder, recovery.commit)
        self.loop = loop or CommitLoop(books, folder.log, clock, executors, recovery.commit, recovery.progress)
        self._inward = Inward(self.loop, adapters, recovery.progress)
        self._outward = Outward(self.loop, adapters or {}, folder, log_settings, recovery.watched_since)
        self.shelver = Shelver(books.spills, self.loop)
        self.snapshotter = Snapshotter(self.loop, folder.snapshots, recovery, self.deliveries, self.shelver)
        self.memory = MemoryLimit(self.loop)
        self.housekeeper = Housekeeper(folder, self.loop, self.deliveries, log_settings)
        self.reviser = Reviser(self.loop, folder, self._handing_over, self.snapshotter.hasten)
        self.jobs = local_jobs(self)
        self.home = Home(Path(), {})
        self.other_problems: Callable[[], Iterable[str | None]] = tuple  # Those of a shard's owner.
        self.is_stopping = False
        self.flushed = asyncio.Event()  # It has stopped, but for its last snapshot.
        self._tasks = asyncio.TaskGroup()

    @property
    def program(self) -> Program:
        return self.loop.books.program

    @property
    def intake(self) -> Intake:
        return self._inward.intake

    @property
    def timekeeper(self) -> Timekeeper | None:
        return self._inward.timekeeper

    @property
    def deliveries(self) -> Sequence[Delivery]:
        return self._outward.deliveries

    @property
    def subscriptions(self) -> Subscriptions:
        return self._outward.subscriptions

    def obstacles(self) -> list[str]:
        """Why it is not ready. An adapter that is merely down is no reason, since posting goes on without it."""
        connections = [each.connection for each in self.intake.feeds] + [each.connection for each in self.deliveries]
        halts = [f"{each.title} has halted: {each.problem}" for each in connections if each.state is State.HALTED]
        halts += filter(None, [self.memory.problem, *self.other_problems()])
        return ["It is stopping.", *halts] if self.is_stopping else halts

    async def run(self, stop: asyncio.Event) -> None:
        """Serve until told to stop. Then end intake, commit what was taken in, flush the sinks and take a snapshot."""
        working_on(commit=lambda: self.loop.durable)
        try:
            async with self._tasks as tasks:
                committing = tasks.create_task(self.loop.run())
                shelving = tasks.create_task(self.shelver.run())
                housekeeping = tasks.create_task(self.housekeeper.run())
                snapshotting = tasks.create_task(self.snapshotter.run())
                revising = tasks.create_task(self.reviser.run())
                controlling = tasks.create_task(self.jobs.run())
                self._outward.start(tasks)
                self._inward.start(tasks)
                try:
                    await stop.wait()
                except asyncio.CancelledError:  # The group would cancel them only once.
                    await end([*self._inward.tasks, *self._outward.tasks])
                    raise
                self.is_stopping = True
                async with self.reviser.swapping:
                    revising.cancel()
                    await asyncio.gather(end([housekeeping, controlling]), self._inward.end(), asyncio.wait([revising]))
                await self.loop.drain()
                await self._outward.flush()
                self.snapshotter.finish()
                await self._outward.end()
                self.flushed.set()
                await snapshotting
                shelving.cancel()
                committing.cancel()
        except BaseExceptionGroup as failures:
            raise _first(failures) from None

    @asynccontextmanager
    async def _handing_over(self, since: int, configuration: Configuration | None) -> AsyncIterator[None]:
        """A new program's sinks connect once it is live. Sources go on meanwhile, and only then connect anew."""
        if configuration is None:
            await self._outward.reach(since)
            self._outward.rewatch(since)
            yield
            return
        await self._outward.flush()
        await self._outward.end()
        ended_at, _ = await self.loop.read(nothing)
        since = max(since, ended_at)  # Until then they took changed rows from the engine, and may not have shown them.
        try:
            yield
        except (UserError, OSError):
            self._connect_sinks(since)
            raise
        self._adapters, self._log_settings = configuration.adapters, configuration.log
        self.housekeeper.use(configuration.log)
        self._connect_sinks(since)
        await self._inward.end()
        await (await self.loop.submit(Arrival({})))
        _, progress = await self.loop.read(lambda _: self.loop.progress())
        self._inward = Inward(self.loop, self._adapters if configuration.home else None, progress)
        self._inward.start(self._tasks)
        await self.jobs.use(configuration.jobs)

    def _connect_sinks(self, since: int) -> None:
        self._outward.renew(self._adapters or {}, self._log_settings, since)
        self._outward.start(self._tasks)


def _first(failure: BaseException) -> BaseException:
    return _first(failure.exceptions[0]) if isinstance(failure, BaseExceptionGroup) else failure
