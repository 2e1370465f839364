"""A partition that never expires. Anyone reads it, and one writer at a time adds to it, fenced by its own id."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from postline.adapters.contract import Halted, Unavailable
from postline.adapters.kafka.access import Access
from postline.adapters.kafka.batches import Framed, committed, split
from postline.adapters.kafka.compression import PLAIN
from postline.adapters.kafka.producer import Producer
from postline.adapters.kafka.wire import (
    OUT_OF_RANGE,
    UNKNOWN_TOPIC,
    Cluster,
    Edge,
    Partition,
    Refused,
    keys_and_values,
    only_record,
    patiently,
)

VALUE_BYTES_MAX = 960 << 10  # With its key, a record fits the limit that brokers have by default.
_SETTINGS = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}


class Record(NamedTuple):
    key: bytes
    value: bytes
    next_offset: int


async def lasting_topic(access: Access, topic: str, partitions: int) -> tuple[int, str]:
    """Create it if need be. Returns its count of partitions and its id."""
    cluster = Cluster(access)
    try:
        if await patiently(lambda: cluster.locate([topic])):
            await cluster.create({topic: (partitions, _SETTINGS | {"max.message.bytes": str(1 << 20)})})
        await patiently(lambda: _locate(cluster, topic))
        settings = (await patiently(lambda: cluster.settings([topic], [*_SETTINGS])))[topic]
        if wrong := [f"{name}={value}" for name, value in _SETTINGS.items() if settings.get(name) != value]:
            raise Halted(f"The topic {topic} holds the log, so it must keep every record. Set {', '.join(wrong)}.")
        return len(cluster.leaders), str(cluster.ids.get(topic, ""))
    finally:
        cluster.close()


async def _locate(cluster: Cluster, topic: str) -> None:
    if await cluster.locate([topic]):
        raise Refused(UNKNOWN_TOPIC, f"describe {topic}")


class LastingPartition:
    """It connects when needed. After Unavailable, close it before the next call."""

    def __init__(self, access: Access, topic: str, topic_id: str, number: int) -> None:
        self._access, self._partition, self._topic_id = access, Partition(topic, number), topic_id
        self._cluster = Cluster(access)
        self._producer: Producer | None = None

    async def read(self, offset: int, wait_ms: int) -> tuple[list[Record], int, int]:
        """Some committed records, after a wait if there are none. Also the offset to read next, and the end."""
        await self._connect()
        try:
            (reply,) = await self._cluster.fetch({self._partition: offset}, wait_ms=wait_ms)
        except Refused as refusal:
            if refusal.code != OUT_OF_RANGE:
                raise
            raise Halted(f"{self._partition} has lost records of the log: it has no offset {offset}.") from None
        batches = split(self._partition, reply.data)
        records = [
            Record(key or b"", value or b"", batch.next_offset)
            for batch in committed(batches, reply.aborted)
            for key, value in keys_and_values(batch.data)
        ]
        return records, batches[-1].next_offset if batches else offset, reply.stable_end

    async def fence(self) -> int:
        """Become the only writer. Returns the offset before which lies all that any other has written, or ever will."""
        await self._connect()
        name = f"{self._partition.topic}-{self._partition.number}"
        who = await patiently(lambda: self._cluster.fence(name))
        end = (await patiently(lambda: self._cluster.offsets(Edge.END)))[self._partition]
        self._producer = Producer(self._cluster, who, {self._partition: end})
        return end

    async def write(self, records: Iterable[tuple[bytes, Sequence[bytes | memoryview]]]) -> int:
        """In one transaction. Returns the offset after them. If this fails, fence and read to learn their fate."""
        if (producer := self._producer) is None:
            raise Unavailable(f"{self._partition} has not been taken over.")
        topic, number = self._partition
        for key, value in records:
            producer.add(topic, [Framed(number, 1, PLAIN, only_record(key, value))])
            await producer.keep_up()
        await producer.commit()
        return producer.end_of(self._partition)

    def close(self) -> None:
        """An open transaction is left for the next writer to abort."""
        if self._producer:
            self._producer.abandon()
        self._cluster.close()
        self._cluster, self._producer = Cluster(self._access), None

    async def _connect(self) -> None:
        cluster, topic = self._cluster, self._partition.topic
        if not cluster.leaders:
            await patiently(lambda: _locate(cluster, topic))
            if str(cluster.ids.get(topic, "")) != self._topic_id:
                raise Halted(f"The topic {topic}, which holds the log, was deleted and made anew.")
            cluster.leaders = {self._partition: cluster.leaders[self._partition]}
