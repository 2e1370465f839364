"""Real servers on free loopback ports, for tests and benchmarks."""

from tests.servers.kafka import KafkaServer
from tests.servers.redis import RedisServer

__all__ = ["KafkaServer", "RedisServer"]
