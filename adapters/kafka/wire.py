"""Requests to a Kafka cluster. Only this, `line`, `metadata` and `seat` import aiokafka, which is pinned for them.

They use aiokafka's connections and protocol classes, which are private, and not its consumer and producer. Those make
an object of each record, retry without end, can skip an offset, and commit a transaction in which a send failed.
Here every request has a deadline, every error code is looked at, and every failure is Unavailable.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple, TypeVar

from aiokafka import errors
from aiokafka.protocol.admin import CreateTopicsRequest, DescribeConfigsRequest
from aiokafka.protocol.commit import OffsetCommitRequest
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.protocol.transaction import AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest
from aiokafka.record.default_records import DefaultRecordBatch
from aiokafka.record.util import encode_varint

from postline.adapters.contract import Unavailable
from postline.adapters.kafka.access import Access, Broker
from postline.adapters.kafka.line import REQUEST_SECONDS_MAX, FlatProduceRequest, Line
from postline.adapters.kafka.metadata import Describe, TopicId, topics_of

T = TypeVar("T")

SURVEY_SECONDS = 5.0  # Between looks for new partitions.
TRANSACTION_SECONDS_MAX = 60
_FETCH_BYTES_MAX, _PARTITION_FETCH_BYTES_MAX = 16 << 20, 1 << 20  # A broker always sends the first batch whole.
_PAUSE_SECONDS_MIN, _PAUSE_SECONDS_MAX = 0.001, 0.1
_TOPIC_RESOURCE, _ALL_REPLICAS, _CONSUMER, _NO_GENERATION = 2, -1, -1, -1
_GROUP_COORDINATOR, _TRANSACTION_COORDINATOR = 0, 1

BROKERS_DEFAULT = -1
OUT_OF_RANGE, UNKNOWN_TOPIC, NO_LEADER, _TOPIC_EXISTS, _NOT_ATTEMPTED, _STILL_ENDING = 1, 3, 5, 36, 55, 51
_SETTLING = {UNKNOWN_TOPIC, NO_LEADER, 6, 14, 15, 16, _STILL_ENDING}  # Leaders and coordinators are being chosen.
_FENCED = {47, 90}


class Partition(NamedTuple):
    topic: str
    number: int

    def __str__(self) -> str:
        return f"{self.topic}[{self.number}]"


class Edge(Enum):
    """An offset of a partition, as the isolation level and the timestamp that ask for it."""

    START = 0, -2
    END = 0, -1
    STABLE_END = 1, -1  # Where the first open transaction starts, if there is one.


class Fetched(NamedTuple):
    partition: Partition
    stable_end: int
    aborted: list[tuple[int, int]]  # Each transaction's producer and first offset.
    data: bytes  # Record batches. The first may start early, and the last may be cut off.


class Identity(NamedTuple):
    """A transactional producer, until the next one of that name fences it."""

    name: str
    id: int
    epoch: int
    coordinator: int


class Refused(Unavailable):
    def __init__(self, code: int, action: str, detail: str | None = None) -> None:
        known = errors.for_code(code)
        reason = known.message if known.errno == code else f"error {code}"
        if code in _FENCED:
            detail = f"a newer writer has connected, or the transaction took over {TRANSACTION_SECONDS_MAX} s"
        super().__init__(f"Kafka refused to {action}: {reason}{f' ({detail})' if detail else ''}.")
        self.code = code


async def patiently(attempt: Callable[[], Awaitable[T]], codes: Iterable[int] = _SETTLING) -> T:
    """Try again for as long as the cluster only needs a moment."""
    start = time.monotonic()
    while True:
        try:
            return await attempt()
        except Refused as refusal:
            waited = time.monotonic() - start
            if refusal.code not in codes or waited > REQUEST_SECONDS_MAX:
                raise
        await asyncio.sleep(min(max(waited / 8, _PAUSE_SECONDS_MIN), _PAUSE_SECONDS_MAX))


def keys_and_values(batch: memoryview) -> list[tuple[bytes | None, bytes | None]]:
    """A batch's records as objects, which suits only those that are few or large."""
    return [(record.key, record.value) for record in DefaultRecordBatch(bytes(batch))]


def only_record(key: bytes, value: Sequence[bytes | memoryview]) -> bytes:
    """As the records of a batch. The value is in pieces."""
    length, front, size = sum(map(len, value)), bytearray(3), bytearray()  # No attributes, time or offset of its own.
    encode_varint(len(key), front.append)
    front += key
    encode_varint(length, front.append)
    encode_varint(len(front) + length + 1, size.append)
    return b"".join((size, front, *value, b"\0"))  # No headers.


def _by_topic(items: Iterable[tuple[Partition, T]]) -> list[tuple[str, list[T]]]:
    """Keeps the order, which in a fetch is that of priority, at the cost of naming a topic more than once."""
    groups: list[tuple[str, list[T]]] = []
    for partition, item in items:
        if not groups or groups[-1][0] != partition.topic:
            groups.append((partition.topic, []))
        groups[-1][1].append(item)
    return groups


def _answers(topics: Any, action: str) -> Iterator[tuple[Partition, list[Any]]]:
    for topic, partitions in topics:
        for number, code, *rest in partitions:
            if code and code != _NOT_ATTEMPTED:  # That one only points at another partition's error.
                raise Refused(code, f"{action} {Partition(topic, number)}")
            yield Partition(topic, number), rest


class Cluster:
    """`leaders` and `ids` are of the topics last located. After a failure, close it and make another."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._brokers: dict[int, Broker] = {}
        self._lines: dict[tuple[Broker, bool], Line] = {}
        self._controller = -1
        self.leaders: dict[Partition, int] = {}
        self.ids: dict[str, TopicId] = {}  # Brokers before Kafka 2.8 give none.

    def _line(self, broker: Broker, *, waits: bool = False) -> Line:
        """Fetches wait for records, so they have a line of their own."""
        if (broker, waits) not in self._lines:
            self._lines[broker, waits] = Line(broker, self._access)
        return self._lines[broker, waits]

    async def ask(self, node: int, request: Any, *, waits: bool = False) -> Any:
        if node not in self._brokers:
            raise Unavailable(f"Kafka's broker {node} has left the cluster.")
        return await self._line(self._brokers[node], waits=waits).ask(request)

    async def _ask_any(self, request: Any) -> Any:
        *others, last = self._brokers.values() or self._access.brokers
        for broker in others:
            try:
                return await self._line(broker).ask(request)
            except Unavailable:
                continue
        return await self._line(last).ask(request)

    def close(self) -> None:
        for line in self._lines.values():
            line.close()

    async def locate(self, topics: Iterable[str]) -> list[str]:
        """Find the topics' partitions and leaders. Returns the topics that do not exist."""
        reply = await self._ask_any(Describe(list(topics)))
        self._brokers = {node: (host, port) for node, host, port, _ in reply.brokers}
        self._controller, leaders, found = reply.controller_id, {}, list(topics_of(reply))
        for topic in found:
            if topic.code and topic.code != UNKNOWN_TOPIC:
                raise Refused(topic.code, f"describe {topic.name}")
            for number, leader in topic.leaders.items():
                if leader < 0:
                    raise Refused(NO_LEADER, f"describe {Partition(topic.name, number)}")
                leaders[Partition(topic.name, number)] = leader
        self.leaders, self.ids = dict(sorted(leaders.items())), {topic.name: topic.id for topic in found if topic.id}
        return [topic.name for topic in found if topic.code]

    async def create(self, topics: Mapping[str, tuple[int, Mapping[str, str]]]) -> list[str]:
        """Create topics, each with this many partitions and these settings. Returns those that did not exist."""
        wanted = [(name, size, BROKERS_DEFAULT, (), list(config.items())) for name, (size, config) in topics.items()]
        reply = await self.ask(self._controller, CreateTopicsRequest(wanted, 1000 * REQUEST_SECONDS_MAX, False))
        for topic, code, detail in reply.topic_errors:
            if code and code != _TOPIC_EXISTS:
                raise Refused(code, f"create the topic {topic}", detail)
        return [topic for topic, code, _ in reply.topic_errors if not code]

    async def settings(self, topics: Iterable[str], names: Sequence[str]) -> dict[str, dict[str, str]]:
        reply = await self._ask_any(DescribeConfigsRequest([(_TOPIC_RESOURCE, topic, names) for topic in topics]))
        for code, detail, _, topic, _ in reply.resources:
            if code:
                raise Refused(code, f"describe the settings of {topic}", detail)
        return {topic: {name: value for name, value, *_ in entries} for *_, topic, entries in reply.resources}

    async def offsets(self, edge: Edge) -> dict[Partition, int]:
        """Of every partition located."""
        isolation, timestamp = edge.value
        found: dict[Partition, int] = {}
        led = defaultdict(list)
        for partition, leader in self.leaders.items():
            led[leader].append((partition, (partition.number, timestamp)))
        for leader, wanted in led.items():
            reply = await self.ask(leader, OffsetRequest(_CONSUMER, isolation, _by_topic(wanted)))
            found |= {partition: offset for partition, (_, offset) in _answers(reply.topics, "list the offsets of")}
        return found

    async def fetch(self, offsets: Mapping[Partition, int], *, wait_ms: int, stable: bool = True) -> list[Fetched]:
        """Read partitions that share a leader. Unless `stable`, read on into open transactions."""
        wanted = _by_topic((at, (at.number, offset, _PARTITION_FETCH_BYTES_MAX)) for at, offset in offsets.items())
        request = FetchRequest(wait_ms, 1, _FETCH_BYTES_MAX, int(stable), wanted)
        reply = await self.ask(self.leaders.get(next(iter(offsets)), -1), request, waits=True)
        if reply.error_code:
            raise Refused(reply.error_code, "fetch")
        return [
            Fetched(partition, stable_end, aborted or [], data or b"")
            for partition, (_, stable_end, _, aborted, *_, data) in _answers(reply.topics, "fetch")
        ]

    async def _coordinator(self, name: str, kind: int) -> int:
        found = await self._ask_any(FindCoordinatorRequest(name, kind))
        if found.error_code:
            raise Refused(found.error_code, f"find the coordinator of {name}", found.error_message)
        return int(found.coordinator_id)

    async def group_coordinator(self, group: str) -> int:
        return await self._coordinator(group, _GROUP_COORDINATOR)

    async def commit_offsets(self, coordinator: int, group: str, offsets: Mapping[Partition, int]) -> None:
        """As one that is no member of the group, which a broker allows only while it has none."""
        wanted = _by_topic((at, (at.number, offsets[at], "")) for at in sorted(offsets))
        reply = await self.ask(coordinator, OffsetCommitRequest(group, _NO_GENERATION, "", BROKERS_DEFAULT, wanted))
        list(_answers(reply.topics, "commit the offset of"))

    async def fence(self, name: str) -> Identity:
        """Become the only producer of this name. It returns once the last one's transaction has ended."""
        coordinator = await self._coordinator(name, _TRANSACTION_COORDINATOR)
        reply = await self.ask(coordinator, InitProducerIdRequest(name, 1000 * TRANSACTION_SECONDS_MAX))
        if reply.error_code:
            raise Refused(reply.error_code, f"start the producer {name}")
        return Identity(name, reply.producer_id, reply.producer_epoch, coordinator)

    async def enlist(self, who: Identity, partitions: Iterable[Partition]) -> None:
        """Add partitions to the open transaction, or open one as soon as the last has ended."""
        wanted = _by_topic((partition, partition.number) for partition in sorted(partitions))

        async def attempt() -> None:
            reply = await self.ask(who.coordinator, AddPartitionsToTxnRequest(who.name, who.id, who.epoch, wanted))
            list(_answers(reply.errors, "open a transaction on"))

        await patiently(attempt, [_STILL_ENDING])

    async def produce(self, who: Identity, batches: Mapping[Partition, bytes]) -> dict[Partition, int]:
        """Write to partitions that share a leader. Returns each batch's first offset."""
        wanted = _by_topic((partition, (partition.number, batches[partition])) for partition in sorted(batches))
        request = FlatProduceRequest(who.name, _ALL_REPLICAS, 1000 * REQUEST_SECONDS_MAX, wanted)
        reply = await self.ask(self.leaders.get(next(iter(batches)), -1), request)
        return {partition: offset for partition, (offset, *_) in _answers(reply.topics, "write to")}

    async def end(self, who: Identity, *, commit: bool) -> None:
        reply = await self.ask(who.coordinator, EndTxnRequest(who.name, who.id, who.epoch, commit))
        if reply.error_code:
            raise Refused(reply.error_code, "end a transaction")
