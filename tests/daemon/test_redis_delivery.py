"""The service as a process, publishing to a real Redis."""

import json
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
import redis

from tests.daemon.process import Daemon
from tests.kafka_client import eventually

SQL = """
CREATE STREAM moves (id BIGINT PRIMARY KEY, account TEXT NOT NULL, amount DECIMAL(18, 2) NOT NULL);
CREATE WINDOW limits (account TEXT PRIMARY KEY, most BIGINT);
CREATE VIEW balances AS SELECT account, SUM(amount) AS balance FROM moves GROUP BY account;
CREATE VIEW total AS SELECT SUM(amount) AS balance, COUNT(*) AS moves FROM moves;
CREATE VIEW surplus AS SELECT SUM(amount) AS balance FROM moves HAVING SUM(amount) > 0;
"""


@pytest.fixture
def program(tmp_path, redis_server):
    outputs = "".join(f"outputs.{name} = {{}}\n" for name in ["limits", "balances", "total", "surplus"])
    (tmp_path / "views.sql").write_text(SQL)
    (tmp_path / "postline.toml").write_text(f'[adapters.live]\ntype = "redis"\nurl = "{redis_server.url}"\n{outputs}')
    return tmp_path


@pytest.fixture
def client(redis_server):
    with redis.Redis.from_url(redis_server.url, decode_responses=True) as client:
        yield client


def move(id_, account, amount):
    return {"id": id_, "account": account, "amount": amount}


def rows_at(client, answer):
    """Every row in Redis, once that shows the commit of this answer."""

    def arrived():
        meta = json.loads(client.get("postline:_meta") or "null")
        return meta and meta["commit"] >= answer["commit"] and not meta["partial"]

    eventually(arrived)
    keys = set(client.keys("*")) - {"postline:_meta"}
    return {key.removeprefix("postline:"): json.loads(client.get(key)) for key in keys}


def sink_of(daemon):
    return json.loads(daemon.request("/v1/status")[1])["sinks"]["live"]


def only_ann(balance, moves):
    return {
        "balances:ann": {"account": "ann", "balance": balance},
        "total": {"balance": balance, "moves": moves},
        "surplus": {"balance": balance},
    }


def test_posting_goes_on_while_redis_is_down_and_it_is_refilled(program, client, redis_server):
    with Daemon(program) as daemon:
        assert rows_at(client, daemon.post("moves", move(1, "ann", "5"))) == only_ann("5.00", 1)
        redis_server.kill()
        eventually(lambda: sink_of(daemon)["state"] == "down")
        answer = daemon.post("moves", move(2, "ann", "2.50"))
        assert answer["posted"] == 1
        redis_server.start()
        assert rows_at(client, answer) == only_ann("7.50", 2)
        client.flushall()
        assert rows_at(client, answer) == only_ann("7.50", 2)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_deletion_reaches_an_older_dump_across_a_restart(program, client, redis_server, stop):
    with Daemon(program) as daemon:
        assert "limits:bob" in rows_at(client, daemon.post("limits", {"account": "bob", "most": 1}))
        client.save()
        redis_server.kill()
        daemon.post("limits", {"account": "bob", "_op": "delete"})
        answer = daemon.post("moves", move(1, "ann", "5"))
        daemon.stop(stop)
    with Daemon(program):
        redis_server.start()
        assert rows_at(client, answer) == only_ann("5.00", 1)


def test_the_row_of_a_view_with_no_key_can_leave(program, client):
    with Daemon(program) as daemon:
        assert "surplus" in rows_at(client, daemon.post("moves", move(1, "ann", "5")))
        assert "surplus" not in rows_at(client, daemon.post("moves", move(2, "ann", "-6")))


def test_another_log_halts_the_sink_until_the_meta_key_is_deleted(program, client):
    with Daemon(program) as daemon:
        before = rows_at(client, daemon.post("moves", move(1, "bob", "9")))
    with Daemon(program, "--data", program / "other") as daemon:
        answer = daemon.post("moves", move(1, "ann", "5"))
        eventually(lambda: sink_of(daemon)["state"] == "halted")
        assert rows_at(client, {"commit": 0}) == before
    client.delete("postline:_meta")
    with Daemon(program, "--data", program / "other"):
        assert rows_at(client, answer) == only_ann("5.00", 1)


def test_an_mget_across_views_always_reconciles(program, client):
    accounts, rng = [f"AC{n}" for n in range(50)], random.Random(1)
    keys, seen = ["postline:total", *(f"postline:balances:{account}" for account in accounts)], set()

    def post_all(daemon):
        for first in range(0, 6000, 20):
            daemon.post("moves", *(move(first + n, rng.choice(accounts), rng.randint(1, 999)) for n in range(20)))

    with Daemon(program) as daemon, ThreadPoolExecutor() as threads:
        rows_at(client, daemon.post("moves", move(-1, "AC0", 1)))
        posting = threads.submit(post_all, daemon)

        def reconcile():
            total, *balances = (json.loads(row) for row in client.mget(keys) if row)
            assert Decimal(total["balance"]) == sum(Decimal(row["balance"]) for row in balances)
            seen.add(total["moves"])

        while not posting.done():
            reconcile()
        posting.result()
        eventually(lambda: reconcile() or 6001 in seen)
    assert len(seen) > 2
