"""Queries as users ask them: of a service, through its workers."""

import asyncio
import json
import os
import re
import signal
import socket
import time
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import psutil
import pytest

from postline.adapters.arrivals import Arrival
from postline.daemon.cli import main
from postline.daemon.client import Client, Refused
from postline.daemon.query.limits import RUNNING_MAX, WAITING_MAX, Limits, QueryError
from postline.daemon.query.queries import Queries
from postline.daemon.query.standpoint import Standpoint, commit_at, present
from postline.daemon.surroundings import Clock
from postline.views.sql import compile_program
from tests.daemon.harness import eventually, in_loop, part, running
from tests.daemon.process import Daemon

DOCUMENT = (Path(__file__).parents[3] / "docs/queries.md").read_text()
DECLARATION, AS_WE_KNEW_IT = re.findall(r"```sql\n(.*?)```", DOCUMENT.partition("## As we knew it then")[2], re.S)[:2]
SQL = DECLARATION + "CREATE VIEW balances AS SELECT account, SUM(amount) AS balance FROM journal GROUP BY account;"
PROGRAM = compile_program({"views.sql": SQL})
ENDLESS = "SELECT sum(sin(range)) FROM range(1000000000000000)"


def entry(number, day, amount, account="cash"):
    return {"id": number, "day": day, "account": account, "amount": amount}


async def first_commit(_):
    return 0, {}


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@in_loop
async def test_the_balance_on_31_march_as_we_knew_it_on_2_april(tmp_path):
    arrivals = {
        "2026-03-31T12:00Z": entry(1, "2026-03-31", "100.00"),
        "2026-04-01T09:00Z": entry(2, "2026-04-01", "7.00"),
        "2026-04-02T23:59Z": entry(3, "2026-03-30", "20.00"),
        "2026-04-03T00:00Z": entry(4, "2026-03-29", "0.50"),
    }
    now, queries = datetime.now(UTC), Queries(Limits())
    async with running(tmp_path, program=PROGRAM, clock=Clock(wall=lambda: now.timestamp())) as service:
        for logged_at, record in arrivals.items():
            now = datetime.fromisoformat(logged_at)
            await (await service.loop.submit(Arrival({"journal": part("journal", [record], PROGRAM)})))
        as_we_know_it = re.sub(r" AND _logged_at.*", "", AS_WE_KNEW_IT)
        for sql, balance in ((AS_WE_KNEW_IT, "120.00"), (as_we_know_it, "120.50")):
            result = await queries.answer(sql, present(service))
            assert (result.commit, json.loads(b"".join(result.pieces))) == (4, {"account": "cash", "balance": balance})
        times = [datetime(2026, 3, 1), datetime(2026, 4, 2, 23, 59), datetime.fromisoformat("2026-04-03T01:00+02:00")]
        assert [await commit_at(service, each) for each in times] == [0, 3, 2]


@in_loop
async def test_a_large_daemon_keeps_its_worker_too(tmp_path):
    standpoint, queries = Standpoint(PROGRAM, first_commit, tmp_path, "", None), Queries(Limits())
    ballast, workers = b"x" * (300 << 20), []
    for _ in range(2):
        assert (await queries.answer("SELECT 1 AS n", standpoint)).pieces == [b'{"n":1}\n']
        workers.append(max(psutil.Process().children(), key=psutil.Process.create_time))
    del ballast
    assert workers[0] == workers[1]


@in_loop
async def test_queries_take_turns_and_end_at_the_limit_of_time(tmp_path):
    begun = []

    async def source(names):
        begun.append(names)
        await asyncio.Event().wait()

    standpoint, queries = Standpoint(PROGRAM, source, tmp_path, "", None), Queries(Limits())
    asked = [queries.answer("SELECT * FROM balances", standpoint) for _ in range(RUNNING_MAX + WAITING_MAX + 1)]
    (refused,), waiting = await asyncio.wait(map(asyncio.ensure_future, asked), return_when=asyncio.FIRST_COMPLETED)
    assert (refused.exception().status, len(begun)) == (429, RUNNING_MAX)
    for task in waiting:
        task.cancel()
    await asyncio.wait(waiting)

    others = psutil.Process().children()
    queries.limits = Limits(seconds=1)
    with pytest.raises(QueryError, match=r"longer than the limit of 1 s.*POSTLINE_QUERY_SECONDS"):
        await queries.answer(ENDLESS, Standpoint(PROGRAM, first_commit, tmp_path, "", None))
    await eventually(lambda: set(psutil.Process().children()) <= set(others))


def test_a_service_answers_and_outlives_its_workers(tmp_path, capfd):
    (tmp_path / "views.sql").write_text(SQL)
    settings = {"POSTLINE_READ_TOKEN": "r" * 32, "POSTLINE_POST_TOKEN": "p" * 32, "POSTLINE_QUERY_RESULT_MIB": "1"}
    with Daemon(tmp_path, env=os.environ | settings | {"POSTLINE_QUERY_MEMORY_MIB": "64"}) as daemon:
        reader, poster = (Client(daemon.url, token=letter * 32) for letter in "rp")
        workers = psutil.Process(daemon.process.pid).children
        poster.post("journal", [entry(1, "2026-03-31", 100), entry(2, "2026-04-01", -150, "=cmd()")])
        with pytest.raises(Refused, match="needs a read token"):
            poster.query("SELECT 1")
        found = reader.query("SELECT balance FROM balances WHERE account IN ('cash', 'none')")
        assert (found, found.commit) == ([{"balance": Decimal("100.00")}], 1)
        assert reader.query("SELECT account FROM balances WHERE balance < 0") == [{"account": "=cmd()"}]
        assert workers() == []

        joined = "SELECT median(amount) AS middle, sum(balance) AS total FROM journal JOIN balances USING (account)"
        assert reader.query(joined) == [{"middle": Decimal("-25.00"), "total": Decimal("-50.00")}]
        (worker,) = workers()
        assert worker.nice() > psutil.Process(daemon.process.pid).nice()
        assert len(worker.cpu_affinity()) == 1
        assert not [name for name in worker.environ() if name.startswith("POSTLINE")]
        assert len(reader.query("FROM range(10000)")) == 10000

        def command(*words):
            status = main(["query", *words, "--url", daemon.url])
            return status, "".join(capfd.readouterr())

        listing = "SELECT account, balance, [1] AS l, NULL AS n FROM balances ORDER BY balance"
        assert command(listing) == (
            0,
            "account  balance  l       n\n=cmd()   -150.00  [1]  NULL\ncash      100.00  [1]  NULL\n",
        )
        assert command(listing, "--format", "csv") == (
            0,
            "account,balance,l,n\n'=cmd(),-150.00,[1],\ncash,100.00,[1],\n",
        )
        assert command("SELECT 1.50 AS a", "--json") == (0, '{"a":"1.50"}\n')
        assert command("SELECT 1 AS a WHERE false", "--format", "csv") == (0, "a\n")
        assert command("SELECT error(chr(27))") == (1, "postline: \\x1b\n")
        assert workers() == [worker]

        credentials = {"Authorization": "Bearer " + "r" * 32}
        bodies = {
            b"SELECT 1": 400,
            b'{"query": "x"}': 400,
            b'{"sql": "\\u0000"}': 400,
            b'{"sql": "%b"}' % (b" " * 70000): 413,
        }
        assert {body: daemon.request("/v1/query", body, credentials)[0] for body in bodies} == bodies
        limits = {
            "FROM range(1000000)": "result is over the limit of 1 MiB",
            "SELECT median(range) FROM range(1000000000)": "memory than the limit of 64 MiB",
            "SELECT length(repeat('x', 1000000000 + range)) FROM range(1)": "memory than the limit of 64 MiB",
        }
        for sql, message in limits.items():
            with pytest.raises(Refused, match=message):
                reader.query(sql)

        def begin_endless():
            reader.query("SELECT 1")
            (worker,) = until(lambda: len(found := workers()) == 1 and found)
            used, body = worker.cpu_times().user, json.dumps({"sql": ENDLESS})
            connection = socket.create_connection(("127.0.0.1", daemon.port))
            head = f"POST /v1/query HTTP/1.1\r\nHost: localhost\r\nAuthorization: {credentials['Authorization']}"
            connection.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            until(lambda: worker.cpu_times().user > used + 0.1)
            return worker, connection

        worker, connection = begin_endless()
        assert poster.post("journal", [entry(3, "2026-04-01", 1)]).posted == 1
        connection.close()
        until(lambda: has_ended(worker))

        worker, connection = begin_endless()
        with connection:
            worker.kill()
            assert connection.recv(12) == b"HTTP/1.1 500"

        worker, connection = begin_endless()
        with connection:
            daemon.stop(signal.SIGKILL)
            until(lambda: has_ended(worker))
