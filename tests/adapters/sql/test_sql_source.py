"""The SQL source, against real databases and a real engine."""

import asyncio
from contextlib import aclosing, asynccontextmanager
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cache

import psycopg
import pyarrow as pa
import pytest
import uvloop
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from postline.adapters.contract import Halted, SettingsError, Unavailable
from postline.adapters.sql import mirror, tail
from postline.daemon.books import Books
from postline.views.engine import Engine
from postline.views.events import Time
from postline.views.sql import compile_program

PROGRAM = compile_program(
    {
        "p.sql": """
CREATE WINDOW rates (rate DECIMAL(9, 2) NOT NULL, code TEXT, day BIGINT, note TEXT, PRIMARY KEY (code, day));
CREATE WINDOW typed (at TIMESTAMP, d DATE, n DECIMAL(30, 8), f BOOLEAN, x DOUBLE, PRIMARY KEY (at, d, n, f));
CREATE STREAM moves (id BIGINT, code TEXT, day BIGINT);
CREATE VIEW priced AS SELECT m.id, r.rate FROM moves m JOIN rates r ON r.code = m.code AND r.day = m.day;
"""
    }
)
RATES = {"rates": {"table": "rates"}}
MOVES = {"moves": {"table": "moves", "increasing": "id", "poll_seconds": 0.01}}


@cache
def compiled():
    books = Books(PROGRAM, Engine(PROGRAM))
    return books, books.snapshot()


class Reader:
    """Plays the intake's part."""

    def __init__(self):
        self.books, empty = compiled()
        self.books.restore(empty)
        self.progress, self.posted = {}, []

    async def rows(self, window, keys=None):
        return self.books.engine.rows(window) if keys is None else self.books.engine.find(window, keys)

    async def missing_keys(self, window):
        return self.books.engine.missing_keys(window)

    async def wait_for_commit(self, seconds):
        await asyncio.sleep(min(seconds, 0.01))

    @asynccontextmanager
    async def connected(self, database, inputs):
        source = database.adapter(PROGRAM, inputs=inputs).source
        source.compare_with(self)
        try:
            await source.connect(self.progress)
            yield source
        finally:
            await source.close()

    async def read(self, arrivals, until=lambda: False):
        """Gives the count of records."""
        count = 0
        async with asyncio.timeout(60), aclosing(arrivals):
            async for arrival in arrivals:
                streams = self.books.post(arrival, Time()).posting.streams
                self.posted += streams["priced"]["id"].to_pylist() if streams else []
                self.progress |= arrival.progress
                count += len(arrival.events)
                if until():
                    break
        return count

    def load(self, database, inputs):
        async def scenario():
            async with self.connected(database, inputs) as source:
                return await self.read(source.read_waiting(streams=True))

        return uvloop.run(scenario())

    def window(self, name="rates"):
        rows = self.books.engine.rows(name)
        rows = rows.select(["code", "day", "rate", "note"]) if name == "rates" else rows
        return {tuple(row.values()) for row in rows.to_pylist()}


def create(database, rates="", code="TEXT"):
    database.run(
        f"CREATE TABLE rates (code {code}, day INT, rate {database.exact}, note TEXT)",
        f"CREATE TABLE moves (id {database.numbered}, code TEXT, day INT)",
        *([f"INSERT INTO rates VALUES {rates}"] if rates else []),
    )


TABLES = st.dictionaries(
    st.tuples(st.sampled_from(["", "a", "b"]), st.integers(0, 1)),
    st.tuples(st.sampled_from(["1.5", "1.50", "2"]), st.sampled_from([None, "", "x"])),
)


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(TABLES, min_size=2, max_size=4))
def test_a_new_source_posts_only_how_the_table_differs_from_the_window(database, tables):
    database.run("DROP TABLE IF EXISTS rates", "DROP TABLE IF EXISTS moves")
    create(database)
    reader, before = Reader(), {}
    for rows in tables:
        values = [str((*key, *row)).replace("None", "NULL") for key, row in rows.items()]
        database.run("DELETE FROM rates", *(f"INSERT INTO rates VALUES {each}" for each in values))
        after = {key: (Decimal(rate), note) for key, (rate, note) in rows.items()}
        assert reader.load(database, RATES) == sum(before.get(key) != after.get(key) for key in before | after)
        assert reader.window() == {(*key, *row) for key, row in after.items()}
        before = after


def test_every_type_is_read_exactly_and_can_be_fetched_and_deleted_as_a_key(database):
    types = f"at TIMESTAMP, d DATE, n {database.exact}, f BOOLEAN, x FLOAT"
    row = "'2026-03-01 12:00:00.000001', '0001-01-01', '0.00000001', TRUE, 0.30000000000000004"
    database.run(f"CREATE TABLE t ({types})", f"INSERT INTO t VALUES ({row})")
    reader, inputs = Reader(), {"typed": {"query": "SELECT *, '100%' AS other FROM t -- all\n; "}}

    async def fetched():
        async with reader.connected(database, inputs) as source:
            (own,) = source._mirrors
            return await source._session.run(lambda _: own._read(reader.books.engine.rows("typed")).num_rows)

    assert (reader.load(database, inputs), reader.load(database, inputs), uvloop.run(fetched())) == (1, 0, 1)
    assert reader.window("typed") == {
        (datetime(2026, 3, 1, 12, 0, 0, 1, UTC), date.min, Decimal("1E-8"), True, 0.1 + 0.2)
    }
    database.run("DELETE FROM t")
    assert (reader.load(database, inputs), reader.window("typed")) == (1, set())


def test_a_bad_row_is_rejected_alone_and_once_and_its_old_row_stays(database):
    create(database, "('a', 1, 1, ''), ('b', 1, 2, ''), ('c', 1, 3, ''), ('d', 1, 4, ''), ('e', 0, 5, '')")
    reader = Reader()

    async def scenario():
        async with reader.connected(database, RATES) as source:
            await reader.read(source.read_waiting(streams=False))
            database.run(
                "UPDATE rates SET rate = CASE code WHEN 'a' THEN 1.005 WHEN 'b' THEN NULL ELSE 7 END WHERE code < 'd'",
                "INSERT INTO rates VALUES ('d', 1, 9, ''), ('c', 1, 7, ''), (NULL, 1, 1, '')",
                "UPDATE rates SET day = NULL WHERE code = 'e'",
            )
            return [await reader.read(source.read_waiting(streams=False)) for _ in range(2)]

    assert uvloop.run(scenario()) == [8, 0]
    assert reader.window() == {("a", 1, 1, ""), ("b", 1, 2, ""), ("c", 1, 7, ""), ("d", 1, 4, "")}
    rejects = reader.books.rejects().to_pylist()
    assert len(rejects) == 6
    assert sum("more than once" in each["reason"] for each in rejects) == 2
    (inexact,) = (each for each in rejects if "1.005" in each["reason"])
    assert inexact["original"] == b'{"rate": "1.005", "code": "a", "day": "1", "note": ""}'
    assert inexact["position"].startswith("rates, row ")


def test_sqlite_values_of_mixed_types_are_not_rounded_and_bad_text_costs_one_row(sqlite):
    rows = "('a', 1, 0.1, 5), ('b', '1', 2, 2.5), ('c', 1, 0.1 + 0.2, ''), ('d', 1, '3', CAST(x'ff' AS TEXT))"
    sqlite.run("CREATE TABLE rates (code, day, rate, note)", f"INSERT INTO rates VALUES {rows}, ('e', 'x', 1, '')")
    reader = Reader()
    reader.load(sqlite, RATES)
    assert reader.window() == {("a", 1, Decimal("0.1"), "5"), ("b", 1, 2, "2.5")}
    reasons = " ".join(reader.books.rejects()["reason"].to_pylist())
    assert "0.30000000000000004" in reasons
    assert "note is not UTF-8" in reasons
    sqlite.run("UPDATE rates SET note = x'fe' WHERE code = 'a'")
    reader.load(sqlite, RATES)
    assert ("a", 1, Decimal("0.1"), "5") in reader.window()


def test_a_query_that_fails_halfway_or_lacks_a_column_changes_nothing(database):
    create(database, "('a', 1, 1, ''), ('b', 2, 1, ''), ('c', 3, 1, '')")
    reader = Reader()
    reader.load(database, RATES)
    failing = "1 / (3 - day)" if database.is_postgres else "abs(-9223372036854775805 - day)"
    with pytest.raises(Unavailable, match=r"division by zero|overflow"):
        reader.load(database, {"rates": {"query": f"SELECT code, day, rate, {failing} AS note FROM rates"}})
    with pytest.raises(Unavailable, match="In the query for rates, there is no column rate"):
        reader.load(database, {"rates": {"query": "SELECT code, day FROM rates"}})
    assert reader.window() == {("a", 1, 1, ""), ("b", 2, 1, ""), ("c", 3, 1, "")}


@pytest.mark.parametrize(
    ("kind", "stored", "codes"),
    [
        ("postgres", "TEXT", ["x''); --", '{"\\']),
        ("postgres", "UUID", [f"{digit * 8}-0000-0000-0000-{'0' * 12}" for digit in "ab"]),
        ("postgres", "INT", ["7", "-8"]),
        ("sqlite", "TEXT", ["x''); --", "?"]),
        ("sqlite", "INT", ["7", "-8"]),
    ],
)
def test_missing_keys_are_fetched_in_batches_and_asked_for_again(request, monkeypatch, kind, stored, codes):
    monkeypatch.setattr(mirror, "KEYS_PER_QUERY", 2)
    database, (early, late) = request.getfixturevalue(kind), codes
    create(database, f"('{early}', 1, 1, ''), ('{early}', 2, 1, ''), ('{early}', 3, 1, '')", stored)
    moves = [(early, 1), ("nowhere", 1), (late, 1), (early, 2), (early, 1), ("9" * 19, 1), ("nul", 1)]
    database.run(*(f"INSERT INTO moves (code, day) VALUES ('{code}', {day})" for code, day in moves))
    reader = Reader()
    reader.load(database, MOVES)
    asked = reader.missing_keys

    async def with_a_nul(window):
        keys = await asked(window)
        return keys.set_column(0, "code", pa.array([code.replace("nul", "\0") for code in keys["code"].to_pylist()]))

    reader.missing_keys = with_a_nul

    def add_the_late_one():
        if len(reader.posted) == 3:
            database.run(f"INSERT INTO rates VALUES ('{late}', 1, 1, '')")
        return len(reader.posted) == 4

    async def scenario():
        async with reader.connected(database, {"rates": {"table": "rates", "load": False}}) as source:
            assert await reader.read(source.read_waiting(streams=False)) == 0
            assert await reader.read(source.follow(), add_the_late_one) == 3
            assert source.lag() == {"rates": 4}
            database.run("DELETE FROM rates WHERE day = 2")
            assert await reader.read(source.read_waiting(streams=False)) == 1

    uvloop.run(scenario())
    assert sorted(reader.posted) == [1, 3, 4, 5]
    assert {day for _, day, _, _ in reader.window()} == {1}


def test_a_stream_is_read_once_in_pages_and_halts_if_its_numbers_start_again(database, monkeypatch):
    monkeypatch.setattr(tail, "ARRIVAL_ROWS_MAX", 2)
    create(database, "('a', 1, 1, '')")
    reader, insert = Reader(), "INSERT INTO moves (code, day) VALUES ('a', 1), ('a', 1), ('a', 1)"
    for _ in range(2):
        database.run(insert)
        reader.load(database, RATES | MOVES)
    assert reader.posted == [1, 2, 3, 4, 5, 6]
    database.run("DROP TABLE moves", "DROP TABLE rates")
    create(database)
    with pytest.raises(Halted, match="read up to id 6"):
        reader.load(database, MOVES)
    with pytest.raises(Halted, match="skipped"):
        reader.load(database, {"moves": {"table": "moves", "increasing": "day"}})


@pytest.mark.parametrize("is_prepared", [False, True])
def test_a_row_that_commits_after_a_later_one_is_not_skipped(postgres, is_prepared):
    create(postgres, "('a', 1, 1, '')")
    reader, insert = Reader(), "INSERT INTO moves (code, day) VALUES ('a', 1)"

    async def scenario(slow, slower):
        async with reader.connected(postgres, RATES | MOVES) as source:

            async def polled():
                for _ in range(2):
                    await reader.read(source._poll(source._tails[0]))
                return reader.posted

            await reader.read(source.read_waiting(streams=False))
            slow.execute(f"BEGIN; {insert}")
            postgres.run(insert)
            assert (await polled(), source.behind()) == ([], {"moves": "moves"})
            slower.execute(f"BEGIN; {insert}")
            postgres.run(insert)
            if is_prepared:
                slow.execute("PREPARE TRANSACTION 'slow'")
                assert await polled() == []
            slow.execute("COMMIT PREPARED 'slow'" if is_prepared else "COMMIT")
            assert await polled() == [1, 2]  # Though the table is never without a writer.
            slower.execute("ROLLBACK")
            assert (await polled(), source.behind()) == ([1, 2, 4], {})

    with psycopg.connect(postgres.url, autocommit=True) as one, psycopg.connect(postgres.url, autocommit=True) as two:
        uvloop.run(scenario(one, two))


@pytest.mark.parametrize(
    ("more", "inputs", "words"),
    [
        ("", {"w": {}}, "either a table or a query"),
        ("", {"s": {"query": "SELECT 1"}}, "cannot tell which rows are new"),
        ("", {"w": {"table": "t", "increasing": "k"}}, "takes no increasing"),
        ("", {"w": {"table": "t", "load": False}}, "would stay empty"),
        ("INSERT INTO w SELECT k FROM s", {"w": {"table": "t"}}, "would undo"),
        (
            "CREATE VIEW v AS SELECT k FROM s LEFT JOIN w USING (k)",
            {"w": {"table": "t", "fetch_missing": True}},
            "No JOIN",
        ),
        (
            "CREATE VIEW v AS SELECT k FROM s JOIN w USING (k); CREATE VIEW n AS SELECT COUNT(*) AS n FROM w",
            {"w": {"table": "t", "load": False}},
            "n would miss the rows",
        ),
    ],
)
def test_settings_that_would_give_a_wrong_result_are_refused(sqlite, more, inputs, words):
    program = compile_program({"p.sql": f"CREATE WINDOW w (k BIGINT PRIMARY KEY); CREATE STREAM s (k BIGINT); {more}"})
    with pytest.raises(SettingsError, match=words):
        sqlite.adapter(program, inputs=inputs)
