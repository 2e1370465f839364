"""A shard's log. It is read from the copy on this member, and a commit is durable once Kafka has it."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from postline.daemon.cluster.mirror import Chunk, Pieces, Position, chunks_of
from postline.daemon.cluster.replica import Chunks, Lost, Replica
from postline.daemon.commits import Commit
from postline.daemon.history.adjustments import ADJUSTMENTS
from postline.daemon.storage.files import FORMAT, numbered, numbered_path
from postline.daemon.storage.folder import IDENTITY, new_identity, read_identity, write_identity
from postline.daemon.storage.frames import Framer, new_heading
from postline.daemon.storage.log import SEGMENT_BYTES, SegmentLog, write_commits
from postline.daemon.storage.segments import SEGMENT, Segments
from postline.views.plan.program import Program

_TRANSACTION_BYTES = 32 << 20  # Of a file of adjustments.


async def begin_log(replica: Replica, program: Program) -> None:
    """Unless another member has just done so. Raises Lost."""

    def opening(position: Position) -> Chunks:
        folder, epoch = replica.mirror.folder, position.epoch + 1
        if position.epoch:
            return [(Chunk(FORMAT, position.epoch), [])]
        write_identity(folder, identity := new_identity(program, epoch))
        first = Chunk(FORMAT, epoch, _segment(1), commit=0)
        identified = chunks_of(Chunk(FORMAT, epoch, IDENTITY), [(folder / IDENTITY).read_bytes()])
        return [*identified, (first, [new_heading(identity.log_id)[0]])]

    await replica.take_over(opening)


class ShardLog(SegmentLog):
    """Only its owner may append, after `take_over`. Anyone else moves `last_commit` on as the copy grows."""

    def __init__(self, replica: Replica, loop: asyncio.AbstractEventLoop) -> None:
        folder, commit = replica.mirror.folder, replica.mirror.position.commit
        Segments.__init__(self, folder / "log", read_identity(folder).log_id, commit)
        self.last_commit, self.epoch = commit, replica.mirror.position.epoch
        self.delivered: int | None = None  # As in Chunk. It goes with the next commit.
        self._replica, self._loop = replica, loop
        self._writing: asyncio.Task[None] | None = None
        self._is_abandoned = False
        self._file, self._buffers = "", list[bytes | pa.Buffer]()
        self._framer: Framer

    async def take_over(self) -> None:
        """Each epoch begins a segment. Raises Lost."""

        def opening(position: Position) -> Chunks:
            self.epoch = position.epoch + 1
            self._begin_segment(position.commit + 1)
            return self._chunks(0, position.commit)

        await self._replica.take_over(opening)
        self.last_commit = self._replica.mirror.position.commit

    def append(self, commits: Sequence[Commit]) -> int:
        if any(entry.revision and entry.revision.frames for commit in commits for entry in commit.entries):
            self._send_adjustments()
        if (start := self._framer.offset) >= SEGMENT_BYTES:
            self._begin_segment(self.last_commit + 1)
            start = 0
        written = write_commits(self._framer, commits, self.last_commit)
        self._send(self._chunks(start, commits[-1].number))
        self.last_commit = commits[-1].number
        return written

    async def tell_delivered(self) -> None:
        """Without waiting for a commit. Raises Lost."""
        await self._write([(Chunk(FORMAT, self.epoch, delivered=self.delivered), [])], False)

    def abandon(self) -> None:
        """Make the write that is under way, and any later one, raise Lost."""
        self._is_abandoned = True
        if self._writing:
            self._writing.cancel()

    def rest(self) -> None:
        """The copy is synced by its shard."""

    def _begin_segment(self, first_commit: int) -> None:
        heading, marker = new_heading(self.log_id)
        self._file, self._buffers = _segment(first_commit), [heading]
        self._framer = Framer(lambda buffers: self._buffers.extend(buffers), marker, len(heading))

    def _chunks(self, start: int, commit: int) -> list[tuple[Chunk, Pieces]]:
        buffers, self._buffers = self._buffers, []
        return [*chunks_of(Chunk(FORMAT, self.epoch, self._file, start, commit, self.delivered), buffers)]

    def _send_adjustments(self) -> None:
        """Ahead of their revision, since the next owner may have to publish the rest of them, or replay over them."""
        folder = self._replica.mirror.folder
        *_, path = numbered(folder / "history", ADJUSTMENTS).values()
        with path.open("rb") as file:
            for start in range(0, path.stat().st_size, _TRANSACTION_BYTES):
                first = Chunk(FORMAT, self.epoch, path.relative_to(folder).as_posix(), start)
                self._send([*chunks_of(first, [file.read(_TRANSACTION_BYTES)])], is_on_disk=True)

    def _send(self, chunks: Chunks, *, is_on_disk: bool = False) -> None:
        asyncio.run_coroutine_threadsafe(self._write(chunks, is_on_disk), self._loop).result()

    async def _write(self, chunks: Chunks, is_on_disk: bool) -> None:
        """Only `abandon` ends a write. If its caller is cancelled it goes on, and the next still waits for it."""
        while self._writing and not self._writing.done():
            await asyncio.wait([self._writing])
        if self._is_abandoned:
            raise Lost
        self._writing = writing = asyncio.create_task(self._replica.write(chunks, is_on_disk=is_on_disk))
        writing.add_done_callback(lambda _: writing.cancelled() or writing.exception())
        await asyncio.wait([writing])
        if writing.cancelled():
            raise Lost
        writing.result()


def _segment(first_commit: int) -> str:
    return numbered_path(Path("log"), first_commit, SEGMENT).as_posix()
