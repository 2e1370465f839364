"""When to take a snapshot: on demand, at a clean stop, and once the log since the last far outweighs the state."""

import asyncio
import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import pyarrow as pa

from postline.daemon.commit_loop import CommitLoop
from postline.daemon.copying import copying
from postline.daemon.delivery import Delivery
from postline.daemon.shelver import Shelver
from postline.daemon.storage.recovery import Recovery
from postline.daemon.storage.snapshots import Snapshot, Snapshots
from postline.daemon.surroundings import run_on
from postline.views.runtime.transfer import Copy

LOG_TO_STATE = 2
LOG_BYTES_MIN = 512 << 20
BACKLOG_PATIENCE = 4  # While the sources are far behind, catching up matters more than a quick start.
_BYTES_PER_ENTRY = 16 << 10  # A small entry takes longer to replay than its bytes suggest.
_logger = logging.getLogger(__name__)


class Snapshotter:
    def __init__(
        self, loop: CommitLoop, store: Snapshots, recovery: Recovery, deliveries: Sequence[Delivery], shelver: Shelver
    ) -> None:
        self.commit = recovery.snapshot_commit
        self.failures = 0
        self._loop, self._store, self._deliveries, self._shelver = loop, store, deliveries, shelver
        self._state_bytes = recovery.snapshot_bytes
        self._weight_before = -_weight(recovery.replayed_bytes, recovery.replayed_entries)
        self._is_finishing, self._is_hastened = False, bool(recovery.revised_commit)
        self._taking = asyncio.Lock()

    async def run(self) -> None:
        """Take snapshots as they fall due. After `finish`, take a last one and return."""
        while True:
            await self._loop.changed.until(lambda: self._is_finishing or self._is_hastened or self._is_due())
            is_last, self._is_hastened = self._is_finishing, False
            await self.take()
            if is_last:
                return

    async def take(self) -> OSError | None:
        """See to it that there is a snapshot of the last durable commit, or give the reason why there is none."""
        async with self._taking:
            return await self._take() if self._loop.durable > self.commit else None

    def hasten(self) -> None:
        """Take the next one at once, since recovery would otherwise have to do a revision again."""
        self._is_hastened = True
        self._loop.changed.notify()

    def finish(self) -> None:
        self._is_finishing = True
        self._loop.changed.notify()

    def _is_due(self) -> bool:
        since = _weight(self._loop.written_bytes, self._loop.written_entries) - self._weight_before
        patience = BACKLOG_PATIENCE if self._loop.has_backlog else 1
        return since >= max(patience * LOG_BYTES_MIN, LOG_TO_STATE * self._state_bytes)

    async def _take(self) -> OSError | None:
        loop = self._loop
        await run_on(loop.executors.background, partial(loop.engine.compile_copy, None))
        async with copying(
            loop, lambda books: (books.copy_state(), (loop.progress(), books.spills.counts(), books.engine.next_event))
        ) as begun:
            commit, copies, (progress, spills, next_event) = begun
            self._weight_before = _weight(loop.written_bytes, loop.written_entries)
            for delivery in self._deliveries:
                delivery.advance_places(commit)
            write = partial(self._store.write, Snapshot(commit, progress, spills, self._slices(copies), next_event))
            try:
                await self._shelver.flush()
                self._state_bytes = await run_on(loop.executors.background, write)
            except OSError as error:
                self.failures += 1
                _logger.error("A snapshot failed, which loses nothing but makes the next start slower: %s", error)
                return error
        self.commit = commit
        return None

    def _slices(self, copies: Mapping[str, Copy]) -> Iterator[tuple[str, pa.Table]]:
        """Each is written before the next is taken, so a snapshot needs little memory."""
        for name, copy in copies.items():
            while (rows := self._loop.executors.engine.submit(copy.next).result()) is not None:
                yield name, rows


def _weight(log_bytes: int, entries: int) -> int:
    return log_bytes + entries * _BYTES_PER_ENTRY
