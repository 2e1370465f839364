"""Writes batches in transactions. Nothing is retried: after any failure the next producer fences this one.

Batches queue until there are enough to be worth a request, so a small transaction is three round trips: one to name its
partitions, one to write, and one to commit. A large one keeps several writes in flight.
"""

import asyncio
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from postline.adapters.contract import Unavailable
from postline.adapters.kafka.batches import Framed, seal
from postline.adapters.kafka.wire import Cluster, Edge, Identity, Partition

_QUEUED_BYTES_MAX, _REQUEST_BYTES_MAX, _IN_FLIGHT_BYTES_MAX = 256 << 10, 2 << 20, 4 << 20
_ABORT_SECONDS_MAX = 2


class Producer:
    def __init__(self, cluster: Cluster, who: Identity, ends: Mapping[Partition, int]) -> None:
        self._cluster, self._who = cluster, who
        self._ends = Counter(ends)  # No partition may ever end before this.
        self._sequences: Counter[Partition] = Counter()
        self._enlisted: set[Partition] = set()
        self._queued: defaultdict[Partition, deque[Framed]] = defaultdict(deque)
        self._queued_bytes = 0
        self._in_flight: deque[tuple[asyncio.Task[None], int]] = deque()

    def add(self, topic: str, batches: Iterable[Framed]) -> None:
        for batch in batches:
            self._queued[Partition(topic, batch.partition)].append(batch)
            self._queued_bytes += len(batch.records)

    async def keep_up(self) -> None:
        """Start to write what is queued if it is much, and wait only while too much is in flight."""
        if self._queued_bytes > _QUEUED_BYTES_MAX:
            await self._dispatch()

    async def commit(self) -> None:
        """If this fails, only the markers can tell whether the transaction was committed."""
        await self._dispatch()
        await self._settle(0)
        self._enlisted.clear()
        await self._cluster.end(self._who, commit=True)

    def end_of(self, partition: Partition) -> int:
        """The offset after the last record that was written there."""
        return self._ends[partition]

    async def probe(self) -> None:
        expected = self._ends.copy()
        for partition, end in (await self._cluster.offsets(Edge.END)).items():
            _check_end(partition, end, expected[partition])

    async def close(self) -> None:
        """Abort if that is quick. Otherwise readers wait for the next producer, or for the transaction to time out."""
        writes = [write for write, _ in self._in_flight]
        try:
            with suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(_ABORT_SECONDS_MAX):
                    await asyncio.gather(*writes)  # One that got no answer could still arrive, after the abort.
                    if self._enlisted:
                        await self._cluster.end(self._who, commit=False)
        finally:
            self.abandon()

    def abandon(self) -> None:
        for write, _ in self._in_flight:
            if not write.cancel() and not write.cancelled():
                write.exception()  # Or asyncio would log a failure that no longer matters.

    async def _dispatch(self) -> None:
        if new := self._queued.keys() - self._enlisted:
            await self._cluster.enlist(self._who, new)
            self._enlisted |= new
        for request in self._requests():
            size = sum(len(batch.records) for batch in request.values())
            await self._settle(_IN_FLIGHT_BYTES_MAX - size)
            self._in_flight.append((asyncio.create_task(self._write(request)), size))
        self._queued_bytes = 0

    def _requests(self) -> Iterator[dict[Partition, Framed]]:
        """A request goes to one leader, and may hold only one batch for a partition."""
        while self._queued:
            leader = self._cluster.leaders[next(iter(self._queued))]
            request, size = {}, 0
            for partition, batches in list(self._queued.items()):
                if self._cluster.leaders[partition] == leader and size < _REQUEST_BYTES_MAX:
                    request[partition] = batches.popleft()
                    size += len(request[partition].records)
                    if not batches:
                        del self._queued[partition]
            yield request

    async def _write(self, request: Mapping[Partition, Framed]) -> None:
        time_ms, sealed = time.time_ns() // 1_000_000, {}
        for partition, batch in request.items():
            sealed[partition] = seal(batch, self._who, self._sequences[partition], time_ms)
            self._sequences[partition] += batch.count
        offsets = await self._cluster.produce(self._who, sealed)
        for partition, batch in request.items():
            _check_end(partition, offsets.get(partition, -1), self._ends[partition])
            self._ends[partition] = offsets[partition] + batch.count

    async def _settle(self, bytes_max: int) -> None:
        """See each write that has ended, and wait for others until no more than this is in flight."""
        in_flight = self._in_flight
        while in_flight and (in_flight[0][0].done() or sum(size for _, size in in_flight) > bytes_max):
            await asyncio.shield(in_flight[0][0])
            in_flight.popleft()


def _check_end(partition: Partition, end: int, expected: int) -> None:
    if end < expected:
        raise Unavailable(f"{partition} has lost records: it ends at offset {end}, and had reached {expected}.")
