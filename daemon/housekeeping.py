"""What a service does for its data folder beside posting: syncing the watermark at rest, retention, and backups."""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from postline.daemon.commit_loop import CommitLoop
from postline.daemon.delivery import Delivery
from postline.daemon.errors import UserError
from postline.daemon.log_settings import LogSettings
from postline.daemon.storage.backups import Copied, back_up
from postline.daemon.storage.folder import DataFolder
from postline.daemon.storage.retention import Retention
from postline.daemon.storage.transfer import read_places
from postline.daemon.surroundings import run_on

REST_SECONDS = 0.2
RETENTION_SECONDS = 60.0  # Longer than the kernel keeps a sink's unsynced place from the disk.
_logger = logging.getLogger(__name__)


class Housekeeper:
    def __init__(
        self, folder: DataFolder, loop: CommitLoop, deliveries: Sequence[Delivery], settings: LogSettings
    ) -> None:
        self.holding_log = asyncio.Lock()  # Retention removes nothing while another holds this.
        self._folder, self._loop, self._deliveries = folder, loop, deliveries
        self._has_stopped = False
        self.use(settings)

    def use(self, settings: LogSettings) -> None:
        self._retention = Retention(self._folder, settings) if settings.has_retention else None

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._keep_resting())
                tasks.create_task(self._keep_removing())
        finally:
            self._has_stopped = True

    async def back_up(self, target: Path) -> Copied:
        async with self.holding_log:
            path, log = self._folder.path, self._folder.log
            work = partial(back_up, path, log, read_places(path), target, lambda: self._has_stopped)
            return await run_on(self._loop.executors.background, work)

    async def _keep_resting(self) -> None:
        loop = self._loop
        rested = seen = loop.durable
        while True:
            await asyncio.sleep(REST_SECONDS)  # Waiting for the loop's signal would cost each commit a wake-up.
            if rested != seen == loop.durable:
                await run_on(loop.executors.background, self._folder.log.rest)
                rested = seen
            seen = loop.durable

    async def _keep_removing(self) -> None:
        while True:
            earlier = self._delivered()
            await asyncio.sleep(RETENTION_SECONDS)
            if not (retention := self._retention):
                continue
            async with self.holding_log:
                work = partial(retention.apply, min(earlier, self._delivered()), self._loop.clock.wall())
                try:
                    await run_on(self._loop.executors.background, work)
                except (UserError, OSError) as error:
                    _logger.error("Retention failed, and will be tried again: %s", error)

    def _delivered(self) -> int:
        return min((each.needs_log_after for each in self._deliveries), default=self._loop.durable)
