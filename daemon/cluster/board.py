"""The board: a partition for posts to the inputs that every shard takes. The head writes it, and each shard reads it.

So such a post reaches all shards or none, and all in one order, whoever crashes. A notice is known by the offset at
which it ends, and a shard's log holds that of the last one that it has posted.
"""

import asyncio
from collections.abc import Awaitable, Callable

import msgspec

from postline.adapters.contract import Halted, Unavailable
from postline.adapters.kafka.lasting import VALUE_BYTES_MAX, LastingPartition
from postline.daemon.cluster.portions import Portion, Receipt
from postline.daemon.commits import Progress
from postline.daemon.connection import Connection, State
from postline.daemon.http.replies import Refusal
from postline.daemon.storage.files import FORMAT
from postline.daemon.surroundings import Signal

BOARD = "(board)"
_OFFSET, _MORE, _LAST = "offset", b"more", b"last"
_WAIT_MS, _RECEIPTS_KEPT = 500, 8


class _Heading(msgspec.Struct):
    format: int


def read_notice(data: bytes) -> Portion:
    """Raises Halted, since a shard that skipped one would differ from the others."""
    try:
        if (version := msgspec.msgpack.decode(data, type=_Heading).format) > FORMAT:
            raise Halted(f"A notice has format {version}, and this Postline reads up to {FORMAT}. Run a newer release.")
        return msgspec.msgpack.decode(data, type=Portion)
    except msgspec.DecodeError:
        raise Halted("The last partition of the cluster's topic holds a record that Postline did not write.") from None


class BoardWriter:
    """One call at a time."""

    def __init__(self, partition: LastingPartition) -> None:
        self._partition, self._is_fenced = partition, False

    async def write(self, portion: Portion) -> int:
        """Returns the notice's offset. Raises Refusal."""
        data = memoryview(msgspec.msgpack.encode(portion))
        *starts, last = range(0, len(data), VALUE_BYTES_MAX)
        records = [*((_MORE, [data[at : at + VALUE_BYTES_MAX]]) for at in starts), (_LAST, [data[last:]])]
        try:
            if not self._is_fenced:
                await self._partition.fence()
                self._is_fenced = True
            return await self._partition.write(records)
        except Unavailable as error:
            was_sent = self._is_fenced
            self.close()
            fate = "It is not known whether this was posted" if was_sent else "Nothing in this request was posted"
            raise Refusal(502 if was_sent else 503, f"{fate}. {error}") from None
        except asyncio.CancelledError:
            self.close()
            raise

    def close(self) -> None:
        self._is_fenced = False
        self._partition.close()


class BoardReader:
    def __init__(
        self, partition: LastingPartition, progress: Progress, post: Callable[[Portion, Progress], Awaitable[Receipt]]
    ) -> None:
        self._changed = Signal()
        self.connection = Connection("The board", self._changed)
        self._partition, self._post = partition, post
        self._posted = progress.get(BOARD, {}).get(_OFFSET, 0)
        self._receipts: dict[int, Receipt] = {}

    async def run(self) -> None:
        await self.connection.maintain(self._follow, self._close)

    async def receipt(self, offset: int) -> Receipt | None:
        """Once the notice is posted. There is none if an earlier owner posted it. Raises Refusal."""
        await self._changed.until(lambda: self._posted >= offset or self.connection.state is State.HALTED)
        if self._posted < offset:
            raise Refusal(503, f"It has stopped reading such posts. {self.connection.problem}")
        return self._receipts.get(offset)

    async def _follow(self) -> None:
        offset, pieces = self._posted, list[bytes]()
        while True:
            records, offset, _ = await self._partition.read(offset, _WAIT_MS)
            self.connection.backoff.reset()
            self.connection.problem = None
            for key, value, end in records:
                pieces.append(value)
                if key == _LAST:
                    portion, pieces = read_notice(b"".join(pieces)), []
                    self._receipts[end] = await self._post(portion, {BOARD: {_OFFSET: end}})
                    self._receipts = dict([*self._receipts.items()][-_RECEIPTS_KEPT:])
                    self._posted = end
                    self._changed.notify()

    async def _close(self) -> None:
        self._partition.close()
