"""A shard's books on a member that does not lead it: restored, and then kept up with the log as others write it.

The engine marks each row that changes, so that a sink can be sent those. If the marks were never cleared, a takeover
would begin by sending every row that had changed since the restore. So a standby clears them whenever it stands at a
commit that all sinks are known to have passed, and now and then it waits for that to be so.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from functools import partial

from postline.adapters.contract import Adapter
from postline.daemon.books import Books
from postline.daemon.cluster.context import Context
from postline.daemon.cluster.guard import ShardBooks
from postline.daemon.cluster.programs import layout_of
from postline.daemon.cluster.replica import Replica
from postline.daemon.cluster.settings import FORMAT_SHARD
from postline.daemon.cluster.shard_log import ShardLog, begin_log
from postline.daemon.cluster.shared_files import SharedSnapshots
from postline.daemon.commits import Progress
from postline.daemon.configuration import Configuration
from postline.daemon.http.posts import read_post
from postline.daemon.service import Service, new_books
from postline.daemon.storage.disk_memory import DiskMemory
from postline.daemon.storage.folder import DataFolder
from postline.daemon.storage.recovery import Recovery, recover, replay
from postline.daemon.surroundings import Clock, Executors, run_on
from postline.daemon.workshop import Workshop

_CLEARING_SECONDS_MIN, _CLEARING_SECONDS_MAX, _HOLDING_SECONDS_MAX = 1.0, 5.0, 1.5
_logger = logging.getLogger(__name__)


class Standby:
    def __init__(self, replica: Replica, log: ShardLog, service: Service, recovery: Recovery) -> None:
        """The service has no adapters and does not run. It is there to be read."""
        self.replica, self.log, self.service, self.recovery = replica, log, service, recovery
        self._cleared_at = service.loop.clock.steady()

    async def follow(self) -> bool:
        """Take one step along the log, and say whether that reached its end."""
        is_all, position = await self.replica.pull(), self.replica.mirror.position
        recovery, loop = self.recovery, self.service.loop
        waited = loop.clock.steady() - self._cleared_at
        if waited > _CLEARING_SECONDS_MAX + _HOLDING_SECONDS_MAX or recovery.watched_since == recovery.commit:
            self._cleared_at = loop.clock.steady()
        elif waited > _CLEARING_SECONDS_MIN and position.delivered >= recovery.commit:
            recovery.forgotten_commit, _ = await loop.read(lambda books: books.engine.forget_all_changes())
            self._cleared_at = loop.clock.steady()
        elif waited > _CLEARING_SECONDS_MAX:
            return False
        await self.catch_up()
        return is_all

    async def catch_up(self) -> None:
        """With all that the copy holds."""

        def advance(books: Books) -> tuple[int, Progress]:
            replay(self.service.folder, books, self.recovery, bool)
            return self.recovery.commit, self.recovery.progress

        self.log.last_commit = self.replica.mirror.position.commit
        if self.log.last_commit > self.recovery.commit:
            await self.service.loop.follow(advance)


async def restore(
    shard: str,
    context: Context,
    replica: Replica,
    configuration: Configuration,
    executors: Executors,
    is_stopping: Callable[[], bool],
) -> Standby | None:
    """Copy the log, or begin it, and recover to its end. The configuration is the shard's own. Raises Lost."""
    path, mirror = context.folder(shard), replica.mirror
    compiling = run_on(executors.engine, partial(_new_books, shard, configuration, DiskMemory(path)))
    try:
        while not (await replica.pull() and mirror.position.epoch):
            if not mirror.position.epoch and context.membership.owns(shard):
                await begin_log(replica, configuration.program)
        books = await compiling
    finally:
        compiling.cancel()
    log = await run_on(executors.log, partial(ShardLog, replica, asyncio.get_running_loop()))
    snapshots = SharedSnapshots(path, log.log_id, context.storage)
    await run_on(executors.background, partial(snapshots.fetch, log.last_commit))
    folder = DataFolder(log.log_id, log.epoch, log, snapshots, path)
    if (recovery := await run_on(executors.engine, partial(recover, folder, books, is_stopping))) is None:
        return None
    replayed = recovery.commit - recovery.snapshot_commit
    _logger.info("Shard %s is restored to commit %d, by replaying %d.", shard, recovery.commit, replayed)
    await run_on(executors.background, partial(_prepare, books, configuration.adapters))
    return Standby(replica, log, Service(books, None, folder, recovery, Clock(), executors), recovery)


def _new_books(shard: str, configuration: Configuration, cold_memory: DiskMemory) -> Books:
    program, adapters, settings = configuration.program, configuration.adapters, layout_of(configuration).settings
    if not settings.is_split or shard == FORMAT_SHARD:
        return new_books(program, adapters, configuration.show_local, cold_memory)
    return ShardBooks(program, Workshop(adapters, False, cold_memory), int(shard), settings.count)


def _prepare(books: Books, adapters: Mapping[str, Adapter]) -> None:
    """Compile now what the first moments as owner would wait for."""
    for adapter in adapters.values():
        adapter.prepare()
    for element in books.program.inputs:
        if not element.part_of:
            read_post(element, b"{}")
