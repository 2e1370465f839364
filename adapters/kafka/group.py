"""Shows a consumer group how far the log has got, for lag dashboards. The offsets are never read back.

So nothing waits for them, and a failure is only logged. They are never ahead of the log.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Mapping
from functools import partial

from postline.adapters.contract import Unavailable
from postline.adapters.kafka.access import Access
from postline.adapters.kafka.wire import Cluster, Partition, patiently

COMMIT_SECONDS = 1.0
_REFRESH_SECONDS = 600.0  # A broker forgets the offsets of a group with no members, by default after a week.
_logger = logging.getLogger(__name__)


class Group:
    def __init__(self, name: str, access: Access, partitions: Callable[[], Collection[Partition]]) -> None:
        self._name, self._access, self._partitions = name, access, partitions
        self._durable: dict[str, int] = {}
        self._task: asyncio.Task[None] | None = None
        self._has_started = False
        self._problem: str | None = None

    def note_durable(self, progress: Mapping[str, int]) -> None:
        self._durable |= progress

    def start(self, progress: Mapping[str, int]) -> None:
        if not self._has_started:  # Only the first progress comes from the log. A later one may not be durable yet.
            self.note_durable(progress)
        self._has_started, self._task = True, asyncio.create_task(self._keep_committing())

    async def stop(self) -> None:
        if task := self._task:
            self._task = None
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    async def _keep_committing(self) -> None:
        while True:
            cluster = Cluster(self._access)
            try:
                await self._commit_changes(cluster)
            except Unavailable as error:
                if str(error) != self._problem:
                    _logger.warning("The offsets of group %s are out of date. Posting goes on. %s", self._name, error)
                self._problem = str(error)
            finally:
                cluster.close()
            await asyncio.sleep(5 * COMMIT_SECONDS)

    async def _commit_changes(self, cluster: Cluster) -> None:
        await cluster.locate([])
        coordinator = await patiently(lambda: cluster.group_coordinator(self._name))
        shown: dict[Partition, int] = {}
        shown_at = time.monotonic()
        while True:
            offsets = {at: self._durable[str(at)] for at in self._partitions() if str(at) in self._durable}
            if offsets and (offsets != shown or time.monotonic() > shown_at + _REFRESH_SECONDS):
                await patiently(partial(cluster.commit_offsets, coordinator, self._name, offsets))
                shown, shown_at, self._problem = offsets, time.monotonic(), None
            await asyncio.sleep(COMMIT_SECONDS)
