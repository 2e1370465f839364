"""One shard on one member, for as long as the plan has it here.

    restoring -> standby -> owner

An owner that loses the shard may have posted what the log lacks. So it drops its books, and begins again.
"""

import asyncio
import gc
import logging
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager

from postline.daemon.cluster.context import Context
from postline.daemon.cluster.mirror import Mirror
from postline.daemon.cluster.owner import Owner, configuration_of, take_over
from postline.daemon.cluster.replica import Lost, Replica
from postline.daemon.cluster.standby import restore
from postline.daemon.diagnostic_context import working_on
from postline.daemon.edges import end
from postline.daemon.http.access import Route
from postline.daemon.process import threads
from postline.daemon.service import Service
from postline.daemon.storage.folder import lay_out
from postline.daemon.surroundings import Executors

_SAVE_SECONDS = 2.0
_logger = logging.getLogger(__name__)


class Shard:
    def __init__(self, name: str, context: Context) -> None:
        self.name, self._context = name, context
        self.service: Service | None = None  # While it can be read.
        self.owner: Owner | None = None
        self.routes: list[Route] = []  # The service's API, once anyone has asked for it.
        self.stop = asyncio.Event()
        self.dropped = asyncio.Event()  # Then what was asked of the service will never be answered.
        self._applied = context.programs.last

    @property
    def state(self) -> str:
        return "owner" if self.owner else "standby" if self.service else "restoring"

    async def run(self) -> None:
        """Until `stop` is set. A failure that another life would meet again is final."""
        working_on(shard=self.name)
        context = self._context
        lay_out(folder := context.folder(self.name))
        mirror = Mirror(folder, context.settings.topic, context.topic_id)
        saving = asyncio.create_task(_keep_saving(mirror))
        try:
            while not self.stop.is_set():
                try:
                    async with self._life(mirror) as (replica, executors):
                        await self._live(replica, executors, saving)
                except Lost:
                    fate = "is left without a last flush" if self.stop.is_set() else "has another owner now"
                    _logger.warning("Shard %s %s.", self.name, fate)
                if not context.stop.is_set():
                    gc.unfreeze()
                    gc.collect()
                    gc.freeze()
        finally:
            await end([saving])
            mirror.close()
        await asyncio.to_thread(mirror.save)

    async def _live(self, replica: Replica, executors: Executors, saving: asyncio.Task[None]) -> None:
        waiting = asyncio.create_task(self._stand_by(replica, executors))
        stopping = asyncio.create_task(self.stop.wait())
        try:
            await asyncio.wait([waiting, stopping, saving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            await end([waiting, stopping])
        if saving.done():
            saving.result()
        if not waiting.cancelled() and (owner := waiting.result()):
            self.owner, self.service, self.routes = owner, owner.service, []
            _logger.info("This member owns shard %s, from commit %d.", self.name, owner.service.loop.durable)
            try:
                await owner.run(self.stop)
            finally:
                self._applied = owner.applied

    async def _stand_by(self, replica: Replica, executors: Executors) -> Owner | None:
        """Until it has taken over. It gives none if the log turns out to have another program than these books."""
        name, context, applied = self.name, self._context, self._applied
        configuration = configuration_of(name, await context.programs.configuration(applied), context)
        if (standby := await restore(name, context, replica, configuration, executors, self.stop.is_set)) is None:
            return None
        gc.freeze()  # Or each full collection would pause the loop to walk the compiler's objects.

        async def is_current() -> bool:
            self._applied = await context.programs.running(name, standby.service.program.fingerprint)
            return self._applied.id == applied.id

        shelving = asyncio.create_task(standby.service.shelver.run())
        try:
            while await is_current() and not context.membership.owns(name):
                if await standby.follow() and not self.service:
                    self.service = standby.service
                    context.membership.note_warm(name, True)
            if self._applied.id == applied.id:
                await take_over(name, context, standby)
        finally:
            await end([shelving])
        context.membership.note_warm(name, True)
        return Owner(name, context, standby, applied, configuration) if await is_current() else None

    @asynccontextmanager
    async def _life(self, mirror: Mirror) -> AsyncIterator[tuple[Replica, Executors]]:
        """Its threads have ended before the next begins, so nothing of it touches the folder any more."""
        stack, self.dropped = ExitStack(), asyncio.Event()
        membership, partition = self._context.membership, self._context.partition(self.name)
        membership.note_warm(self.name, False)
        try:
            disk = stack.enter_context(ThreadPoolExecutor(1, "mirror"))
            yield Replica(self.name, partition, mirror, membership, disk), stack.enter_context(threads())
        finally:
            self.owner, self.service, self.routes = None, None, []
            self.dropped.set()
            membership.note_warm(self.name, False)
            partition.close()
            await asyncio.to_thread(stack.close)


async def _keep_saving(mirror: Mirror) -> None:
    while True:
        await asyncio.sleep(_SAVE_SECONDS)
        await asyncio.to_thread(mirror.save)
