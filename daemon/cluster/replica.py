"""A shard's partition together with its copy on this member: following the one into the other, and writing to both."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import partial

import msgspec

from postline.adapters.contract import Unavailable
from postline.adapters.kafka.lasting import LastingPartition
from postline.daemon.cluster.membership import Membership
from postline.daemon.cluster.mirror import Chunk, Mirror, Pieces, Position, read_chunk
from postline.daemon.surroundings import Backoff, run_on

Chunks = Sequence[tuple[Chunk, Pieces]]
_WAIT_MS = 100  # A standby learns no sooner that it is to take over.
_logger = logging.getLogger(__name__)


class Lost(Exception):
    """Another member owns the shard, or did for a while. What was being written may be in the log, or may not."""


class Replica:
    """One call at a time. Each but `pull` waits for as long as Kafka is away."""

    def __init__(
        self, shard: str, partition: LastingPartition, mirror: Mirror, membership: Membership, disk: Executor
    ) -> None:
        self.mirror = mirror
        self.problem: str | None = None
        self._shard, self._partition, self._membership, self._disk = shard, partition, membership, disk
        self._backoff = Backoff()

    async def pull(self) -> bool:
        """Copy some more of the partition, after a short wait if there is none. Say whether that was all."""
        try:
            end = await self._pull()
        except Unavailable as error:
            await self._recover_from(error)
            return False
        self._note_success()
        return self.mirror.position.offset >= end

    async def take_over(self, opening: Callable[[Position], Chunks]) -> None:
        """Fence every other writer, copy all that they wrote, and open the next epoch with these. Raises Lost."""
        while True:
            try:
                await self._fence()
                return await self._write(opening(self.mirror.position))
            except Unavailable as error:
                await self._recover_from(error)

    async def write(self, chunks: Chunks, *, is_on_disk: bool = False) -> None:
        """In one transaction, and then to the copy. Commits are written once, whatever fails. Raises Lost."""
        last, is_doubtful = chunks[-1][0], False
        while True:
            try:
                if is_doubtful:
                    await self._fence(last if is_on_disk else None)
                if self.mirror.position.epoch != last.epoch:
                    raise Lost
                if last.commit is None or last.commit > self.mirror.position.commit:
                    await self._write(chunks, is_on_disk)
                return
            except Unavailable as error:
                is_doubtful = True
                await self._recover_from(error)

    def close(self) -> None:
        self._partition.close()

    async def _fence(self, on_disk: Chunk | None = None) -> None:
        if not await self._membership.confirm(self._shard):
            raise Lost
        self._partition.close()
        end = await self._partition.fence()
        while self.mirror.position.offset < end:
            await self._pull(on_disk)
        self._note_success()

    async def _write(self, chunks: Chunks, is_on_disk: bool = False) -> None:
        offset = await self._partition.write((msgspec.msgpack.encode(key), value) for key, value in chunks)
        self._note_success()
        await run_on(self._disk, partial(self.mirror.write, [] if is_on_disk else chunks, offset))

    async def _pull(self, on_disk: Chunk | None = None) -> int:
        """`on_disk` is of a file that is being sent from here. To copy its start back would cut off the rest."""
        records, offset, end = await self._partition.read(self.mirror.position.offset, _WAIT_MS)
        chunks = [(read_chunk(key, self.mirror.folder), [value]) for key, value, _ in records]
        if on_disk:
            chunks = [each for each in chunks if (each[0].epoch, each[0].file) != (on_disk.epoch, on_disk.file)]
        if offset > self.mirror.position.offset:
            await run_on(self._disk, partial(self.mirror.write, chunks, offset))
        return end

    async def _recover_from(self, error: Unavailable) -> None:
        if str(error) != self.problem:
            _logger.warning("The log of shard %s cannot be reached, and will be tried again: %s", self._shard, error)
        self.problem = str(error)
        self._partition.close()
        await self._backoff.wait()

    def _note_success(self) -> None:
        self.problem = None
        self._backoff.reset()
