"""Fixtures that every folder of tests may use, and how the tests are shared among processes."""

from contextlib import nullcontext

import pytest
from hypothesis import settings

from postline.views.staging import compile_quickly, keep_code_in
from tests.servers import KafkaServer, RedisServer
from tests.servers.certificates import Certificates
from tests.servers.kafka import SHORT_LIVED

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")

# These test what SQL means or what the daemon decides, so their code is not optimised. A real daemon's always is.
COMPILED_QUICKLY = [
    "tests/daemon/*",
    "tests/daemon/query/*",
    "tests/adapters/sql/*",
    "test_sql_faults.py",
    "test_sql_plans.py",
    "test_sql_results.py",
    "test_logic_text.py",
    "test_modules.py",
    "test_explain.py",
    "test_scenarios.py",
]
SLOW_TO_START = ["kafka", "postgres", "cluster_kafka"]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    with compile_quickly() if any(map(item.path.match, COMPILED_QUICKLY)) else nullcontext():
        return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """A command turns on the code cache for its whole process, and a simulated disk would count the cache's writes."""
    keep_code_in(None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file stays in one process, as do the files that share a server, so that each fixture is made once."""
    servers = {item.path: name for item in items for name in SLOW_TO_START if name in item.fixturenames}
    for item in items:
        item.add_marker(pytest.mark.xdist_group(servers.get(item.path, item.path.stem)))


@pytest.fixture(scope="session", autouse=True)
def cache_of_the_run(tmp_path_factory, worker_id):
    """Every run starts cold, as on a fresh machine, and leaves the user's cache alone. Its processes share one."""
    own = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str((own if worker_id == "master" else own.parent) / "cache"))
        yield


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """One broker for the whole run, so each test needs topics of its own."""
    with KafkaServer(tmp_path_factory.mktemp("kafka"), *SHORT_LIVED) as server:
        yield server


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def redis_server(tmp_path):
    with RedisServer(tmp_path / "redis-server") as server:
        yield server
