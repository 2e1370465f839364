"""Shards on threads. A pass and the cutting of its pieces release the GIL."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor

from postline.daemon.batch.pieces import Cut
from postline.daemon.batch.shard import Shard, Tables
from postline.views.events import Events
from postline.views.split import Split


class Threads:
    def __init__(self, split: Split, wanted: Sequence[str], count: int, pool: Executor) -> None:
        self._count, self._keys, self._pool = count, split.keys, pool
        self._shards = [Shard(split, split.extract, wanted) for _ in range(count)]

    def post(self, events: Events, first_event: int) -> Sequence[Tables]:
        cut = Cut(events, first_event, self._keys, self._count)
        return [*self._pool.map(lambda number: self._shards[number].post(cut.piece(number)), range(self._count))]

    def closing(self) -> Iterator[tuple[int, Tables]]:
        return ((number, tables) for number, shard in enumerate(self._shards) for tables in shard.closing())
