import pytest

from tests.servers import KafkaServer
from tests.servers.kafka import SHORT_LIVED


@pytest.fixture(scope="session")
def cluster_kafka(tmp_path_factory):
    """A broker of their own, so that these tests can stop it, and run beside the others."""
    with KafkaServer(tmp_path_factory.mktemp("kafka"), *SHORT_LIVED) as server:
        yield server
