"""What each output topic holds, kept in one compacted topic and written in the same transaction as its records.

A transaction carries a marker for every output of its adapter, moved or not, so a search from the end is short. It
reads through open transactions, so that an unrelated writer that has died holds nobody up.
"""

from collections.abc import Collection, Mapping

import msgspec
import pyarrow as pa

from postline.adapters.contract import Halted, Unavailable
from postline.adapters.kafka.batches import CONTROL, TRANSACTIONAL, Batch, Framed, split
from postline.adapters.kafka.framing import frame
from postline.adapters.kafka.settings import MARKER_TOPIC
from postline.adapters.kafka.wire import Cluster, Partition, keys_and_values

PARTITION = Partition(MARKER_TOPIC, 0)
TOPIC_SETTINGS = {"cleanup.policy": "compact", "segment.bytes": str(16 << 20)}  # The last segment is never compacted.
_STRIDE_MIN, _STRIDE_MAX = 64, 1 << 15  # In offsets.
_BATCH_BYTES_MAX = 1 << 16


class Marker(msgspec.Struct, omit_defaults=True):
    """Its key is the output's topic. A shard's is `TOPIC#SHARD`, and the topic's own then only names the cluster."""

    log: str
    epoch: int
    view: str
    commit: int | None  # None if the topic is claimed, and nothing published yet.
    offsets: int = 0  # The ends of the topic's partitions add up to this or more, unless it has lost records.
    partitions: int | None = None  # A window keeps to these, since a key that moved would leave a stale row behind.
    topic_id: str | None = None  # A shard's, since the others' records can hide that its own are gone.


def frame_markers(markers: Mapping[str, Marker]) -> list[Framed]:
    keys = pa.array([topic.encode() for topic in markers], pa.binary())
    values = pa.array([msgspec.json.encode(marker) for marker in markers.values()], pa.binary())
    return frame(keys, values, 1, _BATCH_BYTES_MAX)


async def read_markers(cluster: Cluster, topics: Collection[str], start: int, end: int) -> dict[str, Marker]:
    """The last committed marker of each topic that has one. Fence first, and only then take the end."""
    wanted, found = {topic.encode(): topic for topic in topics}, {}
    commits: dict[int, bool] = {}  # By producer, the verdict that follows the batch at hand.
    stride = _STRIDE_MIN
    while wanted and start < end:
        since = max(start, end - stride)
        for batch in reversed(await _batches(cluster, since, end)):
            since = min(since, batch.first_offset)
            if batch.attributes & CONTROL:
                commits[batch.producer] = batch.commits()
                continue
            is_committed = commits.get(batch.producer) if batch.attributes & TRANSACTIONAL else True
            for key, value in reversed(keys_and_values(batch.data)):
                if key not in wanted or is_committed is False:
                    continue
                topic = wanted.pop(key)
                if is_committed is None:
                    raise Unavailable(f"Another writer has a transaction open on {topic}.")
                if value is not None:
                    found[topic] = _parse(topic, value)
        end, stride = since, min(4 * stride, _STRIDE_MAX)
    return found


async def _batches(cluster: Cluster, start: int, end: int) -> list[Batch]:
    found: list[Batch] = []
    while start < end:
        for reply in await cluster.fetch({PARTITION: start}, wait_ms=0, stable=False):
            batches = split(PARTITION, reply.data)
            found += (batch for batch in batches if batch.first_offset < end)
            start = batches[-1].next_offset if batches else end
    return found


def _parse(topic: str, value: bytes) -> Marker:
    try:
        return msgspec.json.decode(value, type=Marker)
    except ValueError as error:
        raise Halted(f"The marker of {topic} in {MARKER_TOPIC} is unreadable: {error}. Write it again.") from None
