"""A service's edges: the sources, clock, sinks and subscribers of one program. Another program gets new ones."""

import asyncio
import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from postline.adapters.contract import Adapter, Writer
from postline.daemon.commit_loop import CommitLoop
from postline.daemon.commits import Progress
from postline.daemon.delivery import Delivery
from postline.daemon.intake import Intake
from postline.daemon.log_settings import LogSettings
from postline.daemon.storage.folder import DataFolder
from postline.daemon.storage.restores import Restores
from postline.daemon.storage.unmet import UnmetSinks
from postline.daemon.subscriptions import Subscriptions
from postline.daemon.timekeeping import Timekeeper

FLUSH_SECONDS_MAX = 5.0
_CLOSE_SECONDS_MAX = 1.0
_logger = logging.getLogger(__name__)


class Inward:
    def __init__(self, loop: CommitLoop, adapters: Mapping[str, Adapter] | None, progress: Progress) -> None:
        """With no `adapters` it is not known what is behind, so the clocks do not tick."""
        sources = {name: adapter.source for name, adapter in (adapters or {}).items() if adapter.source is not None}
        self.intake = Intake(loop.books.program, sources, loop, progress)
        self.timekeeper = Timekeeper(loop, self.intake) if loop.engine.has_clocks else None
        loop.timekeeper, self._ticks = self.timekeeper, adapters is not None
        self.tasks: list[asyncio.Task[None]] = []

    def start(self, tasks: asyncio.TaskGroup) -> None:
        self.tasks = [tasks.create_task(feed.run()) for feed in self.intake.feeds]
        self.tasks += [tasks.create_task(self.timekeeper.run())] if self.timekeeper and self._ticks else []

    async def end(self) -> None:
        await end(self.tasks)
        if self.timekeeper:
            await self.timekeeper.flush()


class Outward:
    def __init__(
        self, loop: CommitLoop, adapters: Mapping[str, Adapter], folder: DataFolder, log: LogSettings, since: int
    ) -> None:
        self._loop, self._folder = loop, folder
        self.deliveries: list[Delivery] = []  # It stays one list, which others hold.
        self.tasks: list[asyncio.Task[None]] = []
        self.renew(adapters, log, since)

    def renew(self, adapters: Mapping[str, Adapter], log: LogSettings, since: int) -> None:
        """Call after `end`, and then `start` again. The engine knows which rows have changed `since` this commit."""
        loop, folder, program = self._loop, self._folder, self._loop.books.program
        writer, restores = writer_of(folder, loop.durable), Restores(folder.path, folder.epoch, program)
        unmet = UnmetSinks(folder.path, (name for name in adapters if adapters[name].sink), loop.durable)
        self.deliveries[:] = [
            Delivery(name, sink, program, loop, replace(writer, rewind=rewind), since, name in log.may_skip, unmet)
            for name, adapter in adapters.items()
            for sink, rewind in [(adapter.sink, partial(restores.rewind, name))]
            if sink is not None
        ]
        self.subscriptions = Subscriptions(loop, since)
        loop.followers = [*self.deliveries, self.subscriptions]

    def start(self, tasks: asyncio.TaskGroup) -> None:
        self.tasks = [tasks.create_task(delivery.run()) for delivery in self.deliveries]

    async def reach(self, commit: int) -> None:
        """Give each sink that is up a while to show a commit, and to note that it has."""
        with suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_SECONDS_MAX):
                await asyncio.gather(*(delivery.flush(commit) for delivery in self.deliveries))

    def rewatch(self, since: int) -> None:
        """Call before the engine is replaced by one that knows only which rows have changed since this commit."""
        self.subscriptions.rewatch(since)
        for delivery in self.deliveries:
            delivery.rewatch(since)

    async def flush(self) -> None:
        await asyncio.gather(self.reach(commit := self._loop.durable), self.subscriptions.finish())
        for delivery in self.deliveries:
            if (delivery.delivered or 0) < commit:
                _logger.warning("Sink %s is behind. It will catch up from the log.", delivery.name)

    async def end(self) -> None:
        self.subscriptions.close()
        await end(self.tasks)


def writer_of(folder: DataFolder, commit: int) -> Writer:
    return Writer(folder.log_id, folder.epoch, commit, folder.places)


async def end(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancel again and again, since a client library may swallow a cancellation or be slow to close."""
    while tasks:
        for task in tasks:
            task.cancel()
        _, tasks = await asyncio.wait(tasks, timeout=_CLOSE_SECONDS_MAX)
