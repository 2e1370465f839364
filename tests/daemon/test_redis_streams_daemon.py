"""The real daemon between Redis Streams, through kills and a failover."""

import json
import signal
import time

import redis

from tests.daemon.process import Daemon
from tests.servers.redis import RedisServer, SentinelServer

VIEWS = """
CREATE STREAM sales (n BIGINT);
CREATE VIEW journal AS SELECT n FROM sales;
CREATE VIEW total AS SELECT SUM(n) AS total FROM sales;
"""
SETTINGS = """
[adapters.live]
type = "redis"
url = "redis://Books"
sentinels = ["{}", "{}"]
inputs.sales = {{ stream = "sales" }}
outputs.journal = {{}}
outputs.total = {{}}
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def add(client, numbers):
    with client.pipeline(transaction=False) as pipeline:
        for n in numbers:
            pipeline.xadd("sales", {"n": n})
        pipeline.execute()


def expect(client, count):
    """`sales` has no primary key, so an entry that was read twice would be posted twice."""
    wait_for(lambda: client.xlen("postline:journal") >= count)
    assert client.xrange("postline:journal") == [(b"%d-0" % n, {b"n": b"%d" % n}) for n in range(1, count + 1)]
    wait_for(lambda: json.loads(client.get("postline:total") or "{}").get("total") == count * (count + 1) // 2)


def test_each_entry_goes_through_once_despite_kills_and_a_failover_to_a_replica_that_is_behind(tmp_path):
    first = RedisServer(tmp_path / "first")
    second = RedisServer(tmp_path / "second", "--replicaof", "127.0.0.1", str(first.port))
    sentinel, absent = SentinelServer(tmp_path / "sentinel", first), SentinelServer(tmp_path / "absent", first)
    program = tmp_path / "program"
    program.mkdir()
    (program / "views.sql").write_text(VIEWS)
    (program / "postline.toml").write_text(SETTINGS.format(absent.url, sentinel.url))
    with first, second, redis.Redis.from_url(first.url) as master, redis.Redis.from_url(second.url) as replica:
        wait_for(lambda: replica.info("replication")["master_link_status"] == "up")
        with sentinel:
            sent = 0
            for _ in range(2):
                with Daemon(program) as daemon:
                    shown = sent
                    while master.xlen("postline:journal") <= shown + 100:
                        add(master, range(sent + 1, sent + 21))
                        sent += 20
                        wait_for(lambda ahead=sent - 200: master.xlen("postline:journal") >= ahead)
                    daemon.stop(signal.SIGKILL)
            with Daemon(program) as daemon:
                expect(replica, sent)
                replica.config_set("masteruser", "nobody")  # So it cannot follow again.
                replica.config_set("masterauth", "wrong")
                master.client_kill_filter(_type="replica")
                add(master, range(sent + 1, sent + 51))
                expect(master, sent + 50)
                assert replica.xlen("postline:journal") == sent
                first.kill()
                # The promotion hangs up on the replica's clients, so the sentinel's word is awaited.
                wait_for(lambda: "+switch-master" in (sentinel.folder / "server.log").read_text())
                replica.connection_pool.disconnect()
                add(replica, range(sent + 51, sent + 61))
                expect(replica, sent + 60)
