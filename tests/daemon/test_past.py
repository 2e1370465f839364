"""Reading as of a moment, and tracing, through a real service's API."""

import asyncio
import json
from collections import Counter
from contextlib import asynccontextmanager
from datetime import UTC, date, datetime
from decimal import Decimal
from random import Random

import pytest

from postline.adapters.arrivals import Arrival
from postline.daemon.cli import main
from postline.daemon.client import Client, Refused
from postline.daemon.configuration import Configuration
from postline.daemon.history import as_of, reviser
from postline.daemon.http.access import Gate
from postline.daemon.http.address import Address
from postline.daemon.http.api import Api
from postline.daemon.http.server import Listener, listening
from postline.daemon.storage import log
from postline.daemon.surroundings import Clock
from postline.views.sql import compile_program
from tests.daemon.harness import eventually, in_loop, part, running

BANK = """
CREATE STREAM pays (id BIGINT PRIMARY KEY, account TEXT NOT NULL, day DATE NOT NULL, amount DECIMAL(12, 2) NOT NULL);
CREATE WINDOW rates (since DATE PRIMARY KEY, rate DECIMAL(6, 2) NOT NULL) WITH (back_dated = 'restate');
CREATE WINDOW accounts (account TEXT PRIMARY KEY);
CREATE LOCAL VIEW priced AS SELECT p.account, ROUND(p.amount * r.rate, 2) AS usd
FROM pays p JOIN accounts a ON a.account = p.account ASOF JOIN rates r ON p.day >= r.since;
CREATE VIEW balances AS SELECT account, SUM(usd) AS usd, COUNT(*) AS n FROM priced GROUP BY account;
CREATE VIEW total AS SELECT SUM(usd) AS usd FROM balances;
"""
SMALL = """
CREATE STREAM moves (id BIGINT PRIMARY KEY, account TEXT, amount DECIMAL(9, 2), tags STRUCT(tag TEXT)[]);
CREATE VIEW sums AS SELECT account, SUM(amount) AS amount FROM moves GROUP BY account;
CREATE VIEW shouted AS SELECT upper(account) AS name, amount FROM sums;
"""


def compiled(sql):
    return compile_program(sql if isinstance(sql, dict) else {"views.sql": sql})


class Served:
    def __init__(self, service, url):
        self.service, self.url, self.client = service, url, Client(url)

    async def post(self, **records):
        parts = {name: part(name, each, self.service.program) for name, each in records.items()}
        return (await (await self.service.loop.submit(Arrival(parts))))[0]

    async def read(self, name, **options):
        rows = await asyncio.to_thread(self.client.read, name, **options)
        return rows.commit, sorted(rows, key=str)

    async def trace(self, *words, **options):
        *changes, last = await asyncio.to_thread(list, self.client.trace(*words, **options))
        return changes, last["total"]

    async def restated(self):
        await eventually(lambda: self.service.loop.engine.first_affected is None and not self.service.reviser.activity)

    async def apply(self, sql, history):
        return (await self.service.reviser.apply(Configuration(compiled(sql), {}), history, is_dry=False)).commit

    async def command(self, *words):
        return await asyncio.to_thread(main, [*words, "--url", self.url])


@asynccontextmanager
async def served(folder, sql, **options):
    async with running(folder, program=compiled(sql), **options) as service:
        api, address = Api(service.program, service.loop.executors.background, False), Address("127.0.0.1", 0)
        api.service = service
        async with listening(api.routes(), Listener(address, Gate(address, {}))) as url:
            yield Served(service, url)


@in_loop
async def test_the_past_is_read_as_it_stood_and_traces_add_up_through_every_revision(tmp_path, monkeypatch):
    monkeypatch.setattr(reviser, "QUIET_SECONDS", 0.001)
    random, ids, stood, sent = Random(0), iter(range(1000)), {}, {}
    async with served(tmp_path, BANK) as bank:

        async def post_some(count):
            for _ in range(count):
                pays = [
                    {"id": next(ids), "account": random.choice("AB"), "day": f"2026-01-{random.randint(10, 20)}"}
                    | {"amount": f"{random.randint(1, 9999) / 100:.2f}"}
                    for _ in range(random.randint(1, 4))
                ]
                sent.update({pay["id"]: pay for pay in pays})
                await bank.post(accounts=[{"account": "B"}], pays=pays + pays[:1])
                stood.update([await bank.read("balances")])

        async def check_trace(factors):
            changes, total = await bank.trace("balances", "A")
            assert sorted(each["record"]["id"] for each in changes) == [n for n in sent if sent[n]["account"] == "A"]
            for change in changes:
                account, rate = (each["row"] for each in change["references"])
                pay, factor = sent[change["record"]["id"]], factors[change["rules"]["priced"]]
                assert (change["input"], change["record"], account) == ("pays", pay, {"account": "A"})
                assert change["added"] == {"usd": Decimal(pay["amount"]) * Decimal(rate["rate"]) * factor, "n": 1}
            (row,) = (await bank.read("balances", where={"account": "A"}))[1]
            assert sum(each["added"]["usd"] for each in changes) == total["sum"]["usd"] == row["usd"]
            assert {each["version"] for each in changes} == factors.keys()
            return {each["record"]["id"]: each for each in changes}

        await bank.post(rates=[{"since": "2026-01-01", "rate": 1}])
        await post_some(3)
        freed = await bank.post(accounts=[{"account": "A"}])
        was_parked = [number for number, pay in sent.items() if pay["account"] == "A"]
        await bank.service.snapshotter.take()
        await post_some(3)
        await bank.post(rates=[{"since": "2026-01-15", "rate": 2}])
        await bank.restated()
        await post_some(2)
        await bank.apply(doubled := BANK.replace("* r.rate", "* r.rate * 2"), "keep")
        await post_some(4)
        traced = await check_trace({1: 1, 2: 2})
        assert {traced[number]["commit"] for number in was_parked} == {freed}
        numbers = await asyncio.to_thread(bank.client.query, "SELECT id, _event FROM pays WHERE account = 'A'")
        assert {row["id"]: row["_event"] for row in numbers} == {n: each["event"] for n, each in traced.items()}

        await bank.apply(doubled.replace("* 2", "* 3"), "rebuild")
        await post_some(2)
        await check_trace({3: 3})
        before = (await bank.read("total"))[1][0]["usd"]
        moved = doubled.replace("* 2", "* 3").replace("SUM(usd) AS usd FROM balances", "-SUM(usd) AS usd FROM balances")
        commit = await bank.apply(moved, "keep")
        changes, total = await bank.trace("total")
        assert (len(changes), total["sum"]["usd"]) == (len(sent) + 1, -before)
        assert [changes[-1][name] for name in ("cause", "commit", "added")] == ["program", commit, {"usd": -2 * before}]

        for snapshot in sorted(tmp_path.glob("snapshots/*"))[1:]:  # So that replays cross the revisions.
            snapshot.unlink()
        commits = [*stood]
        past = await asyncio.gather(*(bank.read("balances", as_of=commit) for commit in commits))
        assert past == [(commit, stood[commit]) for commit in commits]


@in_loop
async def test_reads_at_once_share_a_scan_and_one_that_is_given_up_stops(tmp_path, monkeypatch):
    monkeypatch.setattr(as_of, "STEP_SECONDS", 0)
    async with served(tmp_path, SMALL) as books:
        service, read, read_log, asking, loop = (
            books.service,
            Counter(),
            as_of.read_log,
            None,
            asyncio.get_running_loop(),
        )

        def counted(*arguments):
            for each in read_log(*arguments):
                read[each.commit] += each.is_last
                if asking:
                    loop.call_soon_threadsafe(asking.cancel)
                yield each

        monkeypatch.setattr(as_of, "read_log", counted)
        timelines = {}
        for number in range(6):
            if number == 3:
                await books.apply(SMALL.replace("SUM(amount)", "SUM(amount * 10)"), "rebuild")
            timelines[await books.post(moves=[{"id": number, "amount": 1}])] = service.loop.books.timeline
        monkeypatch.setattr(service.folder.snapshots, "latest", lambda _: None)
        past = as_of.Past(service)
        found = await asyncio.gather(*(past.windows(each, commit, ["sums"]) for commit, each in timelines.items()))
        assert [each["sums"]["amount"][0].as_py() for each in found] == [1, 2, 3, 40, 50, 60]
        assert set(read.values()) == {1}

        read.clear()
        asking = asyncio.create_task(past.windows(timelines[max(timelines)], max(timelines), ["sums"]))
        await asyncio.wait([asking])
        await past._scanning
        assert read == {1: 1}


@in_loop
async def test_commands_times_bad_requests_and_removed_log(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(log, "SEGMENT_BYTES", 1)
    now = 0.0
    async with served(tmp_path, SMALL, clock=Clock(wall=lambda: now)) as books:
        for number, day in enumerate((1, 2, 3), 1):
            now = datetime(2026, 4, day, 23, 30, tzinfo=UTC).timestamp()
            await books.post(moves=[{"id": number, "account": "a=\x1b", "amount": number, "tags": [{"tag": "x"}]}])
            if number == 2:
                await books.service.snapshotter.take()
        await books.post(moves=[{"id": 4, "amount": 7}])
        moments = {date(2026, 4, 2): 2, "2026-04-02T23:29": 1, "2026-04-03T01:30+02:00": 2, "2026-03-31": 0}
        assert {moment: (await books.read("sums", as_of=moment))[0] for moment in moments} == moments
        sql = "SELECT amount, (SELECT count(*) FROM moves) AS n FROM sums"
        assert await books.command("query", sql, "--as-of", "2026-04-02", "--json") == 0
        assert await books.command("view", "sums", "--as-of", "1", "--json") == 0
        assert [*map(json.loads, capsys.readouterr().out.splitlines())] == [
            {"amount": "3.00", "n": 2},
            {"account": "a=\x1b", "amount": "1.00"},
        ]
        assert await books.command("trace", "sums", "account=a=\x1b") == 0
        printed = capsys.readouterr().out.splitlines()
        assert printed[2].split()[:6] == ["1", "2", "2026-04-02T23:30:00Z", "moves", "2.00", "1"]
        assert printed[2].endswith(r'id=2 account=a=\x1b amount=2.00 tags=[{"tag":"x"}]')
        assert printed[-2:] == ["3 changes, in sum amount=6.00.", r"At commit 4, sums has account=a=\x1b amount=6.00."]
        assert (await books.trace("sums", where={"account": None}))[1]["row"] == {"account": None, "amount": "7.00"}
        assert (await books.trace("shouted", where={"name": "A=\x1b"}))[1]["sum"] == {"amount": 6}
        for words, said in [
            (["trace", "shouted"], "2 rows match"),
            (["view", "sums", "--as-of", "2026-04-02+02:00"], "a commit, a date or a time"),
            (["trace", "sums"], "one value for each of account"),
            (["trace", "sums", "amount=1"], "amount is not a column of the key"),
            (["trace", "moves", "1"], "is a stream"),
            (["view", "sums", "--as-of", "5"], "The latest is 4"),
            (["query", "SELECT 1", "--as-of", "yesterday"], "a commit, a date or a time"),
        ]:
            assert await books.command(*words) == 1
            assert said in capsys.readouterr().err

        books.service.folder.log.remove_before(3)
        for moment in (1, "2026-04-01"):
            with pytest.raises(Refused, match="retention has removed the log before commit 3"):
                await books.read("sums", as_of=moment)
        assert (await books.read("sums", as_of=3))[1][0]["amount"] == 6
        changes, _ = await books.trace("sums", "a=\x1b")
        assert [(each["cause"], each["added"]["amount"]) for each in changes] == [("opening", 3), ("event", 3)]


@in_loop
async def test_a_trace_follows_an_exit_by_its_logged_effects_and_names_its_version(tmp_path):
    sql = """
    CREATE STREAM moves (account TEXT NOT NULL, amount BIGINT);
    CREATE WINDOW tiers (account TEXT PRIMARY KEY, fee BIGINT);
    CREATE LOCAL VIEW tiered AS SELECT m.account, t.fee FROM moves m JOIN tiers t ON t.account = m.account;
    CREATE OUTPUT STREAM fees (account TEXT, amount BIGINT);
    CREATE VIEW charged AS SELECT account, SUM(amount) AS amount FROM fees GROUP BY account;
    """
    python = """
from postline.views.rules import Row, Stream, rule

@rule(on="tiered", compiled=False)
def charge(move: Row, fees: Stream) -> None:
    fees.post(account=move.account, amount=move.fee)
"""
    async with served(tmp_path, {"views.sql": sql, "rules.py": python}) as books:
        for fee in (1, 2, 3):
            if fee == 3:
                await books.apply({"views.sql": sql, "rules.py": python.replace("move.fee", "10 * move.fee")}, "keep")
            await books.post(tiers=[{"account": "A", "fee": fee}], moves=[{"account": "A"}])
        changes, _ = await books.trace("charged", "A")
        assert [(c["added"]["amount"], c["rules"]["fees"], c["references"][0]["row"]["fee"]) for c in changes] == [
            (1, 1, 1),
            (2, 1, 2),
            (30, 2, 3),
        ]
