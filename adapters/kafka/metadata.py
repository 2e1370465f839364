"""Kafka's Metadata request at version 10, the first with topic ids. aiokafka stops at 5, as older brokers may."""

from base64 import urlsafe_b64encode
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from aiokafka.protocol.api import RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Int64, Schema

_KEY, _VERSION = 3, 10
_TEXT, _NODES = CompactString(), CompactArray(Int32)
_ID = ("id_high", Int64), ("id_low", Int64)


class TopicId(NamedTuple):
    high: int
    low: int  # 62 of its bits are random, so it is enough to tell two topics of one name apart.

    def __str__(self) -> str:
        """As Kafka's own tools show it."""
        return urlsafe_b64encode(b"".join(half.to_bytes(8, signed=True) for half in self)).decode().rstrip("=")


class Topic(NamedTuple):
    name: str
    code: int
    id: TopicId | None
    leaders: dict[int, int]  # By partition.


def _list(*fields: tuple[str, Any]) -> Any:
    return CompactArray(Schema(*fields, tagged_fields=()))


_BROKERS = _list(("node", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT))
_REPLICAS = ("replicas", _NODES), ("in_sync", _NODES), ("offline", _NODES)
_PARTITIONS = _list(("code", Int16), ("number", Int32), ("leader", Int32), ("epoch", Int32), *_REPLICAS)
_TOPICS = _list(
    ("code", Int16), ("name", _TEXT), *_ID, ("internal", Boolean), ("partitions", _PARTITIONS), ("rights", Int32)
)


class _Response(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = _KEY, _VERSION
    SCHEMA = Schema(
        ("throttle_ms", Int32),
        ("brokers", _BROKERS),
        ("cluster", _TEXT),
        ("controller_id", Int32),
        ("topics", _TOPICS),
        ("rights", Int32),
        tagged_fields=(),
    )


class _Request(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = _KEY, _VERSION, _Response
    SCHEMA = Schema(
        ("topics", _list(*_ID, ("name", _TEXT))),
        ("create", Boolean),
        ("cluster_rights", Boolean),
        ("topic_rights", Boolean),
        tagged_fields=(),
    )


class Describe(NamedTuple):
    topics: Sequence[str]

    def prepare(self, versions: dict[int, tuple[int, int]]) -> Any:
        """A connection calls this with the versions that its broker knows."""
        if versions.get(_KEY, (0, 0))[1] < _VERSION:
            return MetadataRequest(list(self.topics), allow_auto_topic_creation=False).prepare(versions)
        return _Request([(0, 0, topic) for topic in self.topics], False, False, False)


def topics_of(reply: Any) -> Iterator[Topic]:
    for code, name, *rest in reply.topics:
        high, low, partitions = (*rest[:2], rest[3]) if isinstance(reply, _Response) else (0, 0, rest[1])
        leaders = {number: leader for _, number, leader, *_ in partitions}
        yield Topic(name, code, TopicId(high, low) if high or low else None, leaders)
