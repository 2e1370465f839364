"""Fixtures that every folder of tests may use."""

import pytest
from hypothesis import settings

from tests.servers import KafkaServer, RedisServer
from tests.servers.certificates import Certificates

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """One broker for the whole run, so each test needs topics of its own."""
    with KafkaServer(tmp_path_factory.mktemp("kafka")) as server:
        yield server


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def redis_server(tmp_path):
    with RedisServer(tmp_path / "redis-server") as server:
        yield server
