"""Real servers on free loopback ports, for tests and benchmarks."""

from tests.servers.kafka import KafkaServer
from tests.servers.mosquitto import MosquittoServer
from tests.servers.postgres import PostgresServer
from tests.servers.redis import RedisServer

__all__ = ["KafkaServer", "MosquittoServer", "PostgresServer", "RedisServer"]
