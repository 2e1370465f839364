"""Applying programs and restating, in a real service whose sink keeps what it is given."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager
from decimal import Decimal
from functools import partial
from pathlib import Path
from random import Random

import pytest
import redis

from postline.adapters.arrivals import Arrival
from postline.adapters.contract import Adapter, Place
from postline.adapters.redis import build
from postline.daemon.configuration import Configuration, Home
from postline.daemon.errors import UserError
from postline.daemon.history import publishing, reviser
from postline.daemon.service import new_books
from postline.daemon.status import status_of
from postline.daemon.verification import verify
from postline.views.events import Time
from postline.views.sql import compile_program
from tests.daemon.harness import delivered, eventually, in_loop, part, running

SQL = """
CREATE STREAM pays (id BIGINT PRIMARY KEY, account TEXT NOT NULL, day DATE NOT NULL, amount DECIMAL(12, 2) NOT NULL);
CREATE WINDOW rates (since DATE PRIMARY KEY, rate DECIMAL(6, 2) NOT NULL) WITH (back_dated = 'restate');
CREATE WINDOW accounts (account TEXT PRIMARY KEY, branch TEXT);
CREATE WINDOW closed (day DATE PRIMARY KEY);
CREATE VIEW journal AS
SELECT p.id, p.account, a.branch, p.day, ROUND(p.amount * r.rate, 2) AS usd
FROM pays p JOIN accounts a ON a.account = p.account ASOF JOIN rates r ON p.day >= r.since WHERE p.amount <> 0;
CREATE VIEW balances AS SELECT account, SUM(usd) AS usd FROM journal GROUP BY account;
CREATE VIEW rich AS SELECT account, usd FROM balances WHERE usd > 100;
"""
PERIODS = """
CREATE LOCAL VIEW dated AS SELECT EXISTS (SELECT 1 FROM closed c WHERE c.day = j.day) AS is_closed FROM journal j;
CREATE CHECK is_open ON dated (NOT is_closed);
CREATE LOCAL VIEW after AS SELECT b.usd FROM journal j JOIN balances b ON b.account = j.account WHERE j.usd < 0;
CREATE CHECK covered ON after (usd >= 0);
"""
WINDOWS = ("balances", "rich")


@pytest.fixture(autouse=True)
def no_patience(monkeypatch):
    monkeypatch.setattr(reviser, "QUIET_SECONDS", 0.001)
    monkeypatch.setattr(publishing, "SLICE_BYTES", 1000)


def compiled(sql):
    return compile_program({"views.sql": sql})


class Books:
    """A sink."""

    outputs = ("journal", *WINDOWS)

    def __init__(self):
        self.places, self.journal, self.windows = {}, [], {name: {} for name in WINDOWS}

    async def connect(self, writer):
        self._sent = []
        return dict(self.places)

    async def send(self, stream, records):
        self._sent += records.to_pylist()

    async def publish(self, places, changes):
        for change in changes:
            for row in change.deleted.to_pylist():
                self.windows[change.window].pop(row["account"], None)
            self.windows[change.window] |= {row["account"]: row["usd"] for row in change.rows.to_pylist()}
        self.journal, self._sent = self.journal + self._sent, []
        self.places |= {output: Place(commit) for output, commit in places.items()}

    async def probe(self): ...

    async def close(self): ...

    def sums(self):
        sums = Counter()
        for line in self.journal:
            sums[line["account"]] += line["usd"]
        return {account: total for account, total in sums.items() if total}


class Bank:
    def __init__(self, service, sink):
        self.service, self.sink = service, sink

    async def post(self, name, *records):
        arrival = Arrival({name: part(name, records, self.service.program)})
        return (await (await self.service.loop.submit(arrival)))[1]

    async def apply(self, sql, history=None, *, is_dry=False):
        configuration = Configuration(compiled(sql), {"sink0": Adapter(None, self.sink)}, home=Home(Path(), {}))
        return await self.service.reviser.apply(configuration, history, is_dry=is_dry)

    async def rows(self, window):
        _, rows = await self.service.loop.read(lambda books: books.engine.rows(window).to_pylist())
        return sorted(tuple(row.values()) for row in rows)

    async def settled(self):
        """The balances, once nothing is left to restate or publish and the sink agrees with them."""
        loop, revising = self.service.loop, self.service.reviser
        await eventually(
            lambda: loop.engine.first_affected is None and not (revising.activity or loop.books.frames_left)
        )
        await loop.read(bool)
        await delivered(self.service)
        for window in WINDOWS:
            assert self.sink.windows[window] == {row[0]: row[1] for row in await self.rows(window)}
        assert self.sink.sums() == {account: usd for account, usd in self.sink.windows["balances"].items() if usd}
        return self.sink.windows["balances"]

    @property
    def revisions(self):
        return self.service.loop.books.timeline.revisions


@asynccontextmanager
async def bank(folder, sql=SQL, sink=None, *, crash=False):
    sink = sink or Books()
    async with running(folder, sinks=[sink], program=compiled(sql), crash=crash) as service:
        yield Bank(service, sink)


def day(number):
    return f"2026-01-{number:02}"


def pay(number, account="A", on=10, amount=10):
    return {"id": number, "account": account, "day": day(on), "amount": amount}


def rate(on, value):
    return {"since": day(on), "rate": value}


async def opened(books):
    await books.post("rates", rate(1, 1))
    await books.post("accounts", {"account": "A"}, {"account": "B"})
    await books.post("pays", pay(1, amount=60), pay(2, "B", on=20, amount=30))


def random_arrivals(random, count):
    """Some pays are repeats, and some park until their account comes."""
    for _ in range(count):
        if (luck := random.random()) < 0.15:
            yield "accounts", [{"account": random.choice("ABCDE"), "branch": random.choice("xy")}]
        elif luck < 0.35:
            op = random.choice(["upsert", "upsert", "delete"])
            yield "rates", [rate(2 * random.randint(1, 8), random.randint(1, 9)) | {"_op": op}]
        else:
            numbers = (random.randrange(200) for _ in range(random.randint(1, 8)))
            yield "pays", [pay(n, "ABCDE"[n % 5], n % 25 + 1, n % 40 - 10) for n in numbers]


def fresh_run(sql, arrivals):
    books = new_books(program := compiled(sql), {})
    for name, records in arrivals:
        books.post(Arrival({name: part(name, records, program)}), Time())
    return {row["account"]: row["usd"] for row in books.engine.rows("balances").to_pylist()}


@pytest.mark.parametrize("seed", range(3))
@in_loop
async def test_a_rebuilt_program_equals_a_fresh_run_of_it(tmp_path, seed):
    random, old = Random(seed), SQL.replace("'restate'", "'keep'")
    edits = [
        ("* r.rate", "* r.rate * 1.5"),
        ("<> 0", "> 5"),
        ("p.id, p.account", "p.id, COALESCE(a.branch, 'z') AS account"),
    ]
    first = old.replace(*edits[seed])
    second = first.replace(*edits[seed - 1]).replace("> 100", "> 50")
    arrivals = [("rates", [rate(1, 1)]), *random_arrivals(random, 90)]
    async with bank(tmp_path, old) as books:

        async def post(some):
            for name, records in some:
                await books.post(name, *records)
                await asyncio.sleep(0.005)

        await post(arrivals[:30])
        await asyncio.gather(books.apply(first, "rebuild"), post(arrivals[30:60]))
        assert await books.settled() == fresh_run(first, arrivals[:60])
        await asyncio.gather(books.apply(second, "rebuild"), post(arrivals[60:]))
        assert await books.settled() == fresh_run(second, arrivals)
    verify(tmp_path)


@pytest.mark.parametrize("seed", range(3))
@in_loop
async def test_a_restated_run_equals_one_that_had_the_rates_from_the_start(tmp_path, seed):
    random, sink = Random(seed), Books()
    arrivals = [("rates", [rate(1, 1)]), *random_arrivals(random, 60)]
    for start in range(0, len(arrivals), 25):
        async with bank(tmp_path, sink=sink, crash=start == 0) as books:
            for name, records in arrivals[start : start + 25]:
                await books.post(name, *records)
                if random.random() < 0.1:
                    await books.service.snapshotter.take()
                if random.random() < 0.1:
                    await books.settled()
            if start == 50:
                assert await books.settled() == fresh_run(SQL, sorted(arrivals, key=lambda each: each[0] != "rates"))
                assert {revision.kind for revision in books.revisions} == {"restate"}
    verify(tmp_path)


@in_loop
async def test_restating_adjusts_just_the_events_affected_and_a_closed_period_refuses_it(tmp_path):
    async with bank(tmp_path, SQL + PERIODS) as books:
        await opened(books)
        await books.post("pays", pay(3, amount=-60))
        await books.post("rates", rate(21, 7), rate(1, 1))
        assert (await books.settled(), books.revisions) == ({"A": 0, "B": 30}, ())

        await books.service.snapshotter.take()
        await books.post("pays", pay(4, "B", on=25, amount=1))
        await books.post("rates", rate(21, 8), rate(21, 9))
        assert await books.settled() == {"A": 0, "B": 39}
        assert [(line["id"], line["usd"], line.get("_adjustment")) for line in books.sink.journal[3:]] == [
            (4, 7, None),
            (4, -7, "reversal"),
            (4, 9, "replacement"),
        ]
        assert [revision.first_affected > 4 for revision in books.revisions] == [True]

        await books.post("closed", {"day": day(20)})
        await books.post("rates", rate(15, 2))
        assert await books.settled() == {"A": 0, "B": 39}
        assert books.revisions[-1].reasons == [
            "event 4 of pays cannot be adjusted: check is_open on dated (NOT is_closed) fails for is_closed = true"
        ]
        shown = (await status_of(books.service)).history
        assert (shown.restatements, shown.refusals, shown.last_refusal.reasons) == (1, 1, books.revisions[-1].reasons)

        await books.post("rates", rate(10, 3), rate(11, 1))  # The refused rate stays where it was logged.
        assert await books.settled() == {"A": 0, "B": 39}
        assert [line["usd"] for line in books.sink.journal[6:]] == [-60, 180, 60, -180]

        await books.post("closed", {"day": day(20), "_op": "delete"})
        await books.post("rates", rate(15, 2))
        assert await books.settled() == {"A": 0, "B": 69}


@in_loop
async def test_keep_carries_totals_and_a_later_rebuild_leaves_each_rule_to_its_time(tmp_path):
    doubled = SQL.replace("* r.rate", "* r.rate * 2").replace("> 100", "> 50")
    counted = doubled + "CREATE VIEW sizes AS SELECT usd, COUNT(*) AS n FROM journal GROUP BY usd;"
    async with bank(tmp_path, crash=True) as books:
        await opened(books)
        with pytest.raises(UserError, match=r"This changes journal, rich\. Say"):
            await books.apply(doubled)
        report = await books.apply(doubled, "keep")
        assert (report.events_replayed, await books.rows("rich")) == (0, [("A", 60)])
        await books.post("pays", pay(3, amount=5))
        assert await books.settled() == {"A": 70, "B": 30}
        await books.apply(counted)
        assert await books.rows("sizes") == [(10, 1), (30, 1), (60, 1)]
        await books.post("rates", rate(1, 3))
        assert await books.settled() == {"A": 210, "B": 90}
    for snapshot in tmp_path.glob("snapshots/*"):
        snapshot.unlink()
    async with bank(tmp_path, counted, books.sink) as books:
        assert await books.settled() == {"A": 210, "B": 90}
        assert (await books.post("pays", pay(1, amount=60))).answers["outcome"].to_pylist() == [1]


@in_loop
async def test_a_new_nullable_column_needs_no_replay_and_parked_events_meet_the_new_rule(tmp_path):
    wider = SQL.replace("id BIGINT PRIMARY KEY,", "id BIGINT PRIMARY KEY, memo TEXT,").replace(
        "(account TEXT PRIMARY KEY,", "(owner TEXT, account TEXT PRIMARY KEY,"
    )
    wider = "CREATE STREAM notes (id BIGINT PRIMARY KEY);" + wider
    async with bank(tmp_path) as books:
        await opened(books)
        await books.post("pays", pay(3, "C"), pay(4, "D"))
        assert (await books.apply(wider)).events_replayed == 0
        assert (await books.post("pays", pay(1, amount=60))).answers["outcome"].to_pylist() == [1]
        await books.post("accounts", {"account": "C", "owner": "someone"})
        assert await books.settled() == {"A": 60, "B": 30, "C": 10}
        await books.apply(lenient := wider.replace(" JOIN accounts", " LEFT JOIN accounts"), "rebuild")
        assert await books.settled() == {"A": 60, "B": 30, "C": 10, "D": 10}
    async with bank(tmp_path, lenient, books.sink) as books:
        assert await books.settled() == {"A": 60, "B": 30, "C": 10, "D": 10}
    verify(tmp_path)


@in_loop
async def test_a_dry_run_and_a_refusal_change_nothing(tmp_path):
    async with bank(tmp_path) as books:
        await opened(books)
        report = await books.apply(SQL.replace("* r.rate", "* r.rate * 2"), "rebuild", is_dry=True)
        assert (report.commit, report.streams) == (None, {"journal": {"events": 2, "reversal": 2, "replacement": 2}})
        balances, rich = report.windows["balances"], report.windows["rich"]
        assert (balances.changed, balances.totals, rich.added) == (2, {"usd": ("90.00", "180.00")}, 1)
        for old, new, history, reason in [
            ("* r.rate", "/ (p.amount - 30)", "rebuild", "event 4 of pays would be rejected arithmetic"),
            ("a.account = p.account", "a.branch = p.account", "rebuild", "event 3 of pays would park"),
            (
                "SUM(usd) AS usd",
                "SUM(usd) AS usd, MAX(day) AS latest",
                "keep",
                "its column latest follows no one total",
            ),
            ("amount DECIMAL(12, 2)", "amount DECIMAL(12, 3)", "rebuild", "amount has gone or changed"),
        ]:
            with pytest.raises(UserError, match=reason):
                await books.apply(SQL.replace(old, new), history)
        await books.post("pays", pay(3, amount="0.5"))
        assert (await books.settled(), books.revisions) == ({"A": Decimal("60.50"), "B": 30}, ())
        assert not list(tmp_path.glob("history/*"))


@in_loop
async def test_a_reversal_is_never_rounded_to_fit_a_new_type(tmp_path):
    async with bank(tmp_path, SQL + "CREATE VIEW parts AS SELECT CAST(usd AS DOUBLE) / 16 AS v FROM journal;") as books:
        await opened(books)
        with pytest.raises(UserError, match="Records of parts cannot be reversed in its new columns"):
            await books.apply(SQL + "CREATE VIEW parts AS SELECT usd AS v FROM journal;", "rebuild")


@in_loop
async def test_an_apply_that_is_called_off_is_not_left_for_the_next_start(tmp_path):
    async with bank(tmp_path) as books:
        await opened(books)
        async with books.service.reviser.swapping:
            applying = asyncio.create_task(books.apply(SQL.replace("> 100", "> 50"), "keep"))
            await eventually(lambda: books.service.folder.identity.attempt)
            applying.cancel()
            await asyncio.wait([applying])
        assert (books.revisions, books.service.folder.identity.attempt) == ((), ("", ""))


@in_loop
async def test_a_sink_that_missed_several_programs_is_left_with_no_old_row(tmp_path, redis_server):
    table = "CREATE WINDOW w (id BIGINT PRIMARY KEY, a TEXT, b TEXT NOT NULL);"
    store = redis.Redis.from_url(redis_server.url, decode_responses=True)
    async with running(tmp_path, program=compiled(table)) as service:

        async def apply(view, *, is_published=True):
            program = compiled(table + (f"CREATE VIEW v AS {view};" if view else ""))
            settings = {"url": redis_server.url, "prefix": "p", "outputs": {"v": {}}}
            adapters = {"live": build("live", settings, program)} if is_published else {}
            await service.reviser.apply(Configuration(program, adapters), "rebuild", is_dry=False)
            await delivered(service)
            return sorted(key.removeprefix("p:v") for key in store.keys("p:v*"))

        post = partial(Bank(service, None).post, "w")
        await post({"id": 1, "b": "x"}, {"id": 2, "a": "y", "b": "y"}, {"id": 3, "a": "z", "b": "z"})
        assert await apply("SELECT a AS k, COUNT(*) AS n FROM w GROUP BY a") == [":%00", ":y", ":z"]
        await apply("SELECT b AS k, COUNT(*) AS n FROM w GROUP BY b", is_published=False)
        await post({"id": 3, "_op": "delete"})
        assert await apply("SELECT b AS k, id, COUNT(*) AS n FROM w GROUP BY b, id") == [":x:1", ":y:2"]
        await apply(None, is_published=False)
        await post({"id": 2, "_op": "delete"})
        assert await apply("SELECT b AS k, id, COUNT(*) AS n FROM w GROUP BY b, id") == [":x:1"]
        assert await apply("SELECT COUNT(*) AS n FROM w") == [""]


@in_loop
async def test_a_log_that_fails_during_a_swap_stops_the_service(tmp_path):
    def fail(_):
        raise OSError("The disk is full")

    with pytest.raises(ExceptionGroup) as failures:
        async with bank(tmp_path) as books:
            books.service.loop.log.append = fail
            await books.apply(SQL.replace("> 100", "> 50"), "keep")
    assert "the log cannot be written" in str(failures.value.exceptions[0])


@in_loop
async def test_a_period_that_closes_during_a_rebuild_refuses_it(tmp_path, monkeypatch):
    async with bank(tmp_path, SQL + PERIODS) as books:
        await opened(books)
        compare = reviser.Reviser._compare

        async def compare_and_close(*arguments):
            commit = await compare(*arguments)
            await books.post("closed", {"day": day(20)})
            return commit

        monkeypatch.setattr(reviser.Reviser, "_compare", compare_and_close)
        with pytest.raises(UserError, match="event 4 of pays cannot be adjusted"):
            await books.apply(SQL.replace("* r.rate", "* r.rate * 2") + PERIODS, "rebuild")
        assert await books.settled() == {"A": 60, "B": 30}


@in_loop
async def test_the_verdicts_of_what_an_expiry_generated_stand_too(tmp_path):
    sql = f"""{SQL}
        CREATE VIEW latest WITH (retention_rows = 1) AS SELECT id, amount FROM pays;
        CREATE VIEW fees AS SELECT id, amount AS fee FROM changes(latest) WHERE _op = 'expire';
        CREATE VIEW earned AS SELECT id, SUM(fee) AS fee FROM fees GROUP BY id;
        CREATE CHECK modest ON fees (fee < 50);"""
    async with bank(tmp_path, sql) as books:
        await opened(books)
        await books.post("pays", pay(3))
        assert await books.rows("earned") == [(2, 30)]
        await books.apply(sql.replace("amount AS fee", "100 - amount AS fee"), "rebuild")
        assert await books.rows("earned") == [(2, 70)]
