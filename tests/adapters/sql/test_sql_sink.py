"""The SQL sink, against real databases."""

import os
import signal
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
import uvloop
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from postline.adapters.contract import Halted, Place, SettingsError, Unavailable, WindowChange, Writer
from postline.views.plan.program import Access, Element, Program
from postline.views.plan.types import BIGINT, BOOLEAN, DATE, DOUBLE, HUGEINT, TEXT, TIMESTAMP, Column, decimal
from tests.servers.certificates import Certificates
from tests.servers.postgres import PASSWORD

KINDS = [TEXT, BIGINT, decimal(18, 2), decimal(38, 12), HUGEINT, DOUBLE, BOOLEAN, DATE, TIMESTAMP]
TYPED = tuple(Column(f'C{n} "$1 %s?', kind) for n, kind in enumerate(KINDS))
ID = Column("id", BIGINT, nullable=False)
KEYED = (Column("account", TEXT), Column("balance", decimal(18, 2)), Column("_key1", BIGINT, hidden=True))
PROGRAM = Program(
    (
        Element("records", Access.OUTPUT, False, (ID, *TYPED)),
        Element("latest", Access.OUTPUT, True, (ID, *TYPED), key=(0,)),
        Element("Balances", Access.OUTPUT, True, KEYED, key=(2, 0)),
        Element("total", Access.OUTPUT, True, (Column("n", BIGINT),)),
        Element("journal", Access.OUTPUT, False, (Column("note", TEXT),)),
    ),
    *((), (), (), ""),
)
WRITER = Writer("log-a", epoch=2, commit=100)
SHARING = settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])


def table(columns, rows):
    schema = pa.schema(column.arrow for column in columns)
    return pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)


def change(window, rows=(), deleted=(), refill=False):
    element = PROGRAM[window]
    return WindowChange(element.name, table(element.key_columns, deleted), table(element.columns, rows), refill)


def notes(*texts):
    return table(PROGRAM["journal"].columns, [(text,) for text in texts])


@asynccontextmanager
async def connected(database, *outputs, writer=WRITER, **settings):
    sink = database.adapter(PROGRAM, **{"outputs": {name: {} for name in outputs}, **settings}).sink
    try:
        sink.found = await sink.connect(writer)
        yield sink
    finally:
        await sink.close()


def places(database, *outputs, **settings):
    async def scenario():
        async with connected(database, *outputs, **settings) as sink:
            return sink.found

    return uvloop.run(scenario())


VALUES = st.tuples(
    *(
        st.none() | values
        for values in (
            st.sampled_from(["", "NULL", "\\N", "\n\\.\n", "007", "=1"]) | st.text('"\\,{}\r\n\t é😀', max_size=5),
            st.integers(-(2**63), 2**63 - 1),
            st.integers(1 - 10**18, 10**18 - 1).map(lambda units: Decimal(f"{units}E-2")),
            st.integers(1 - 10**38, 10**38 - 1).map(lambda units: Decimal(f"{units}E-12")),
            st.integers(1 - 10**38, 10**38 - 1).map(Decimal),
            st.floats(allow_nan=False, allow_infinity=False),
            st.booleans(),
            st.dates(),
            st.datetimes(timezones=st.just(UTC)),
        )
    )
)


def in_sqlite(kind, value):
    if kind == HUGEINT and value is not None:
        return int(value) if -(2**63) <= value < 2**63 else str(value).encode()
    if isinstance(value, datetime):
        return value.isoformat(" ", "microseconds").replace("+00:00", "Z")
    return f"{value:f}" if isinstance(value, Decimal) else str(value) if isinstance(value, date) else value


@SHARING
@given(st.lists(VALUES, min_size=1, max_size=8))
@example([("\\.", 0, Decimal("0.10"), Decimal("1E-12"), Decimal(2**63), 0.1, False, date.min, None)])
def test_every_value_is_stored_exactly(database, values):
    rows, awkward = [(n, *row) for n, row in enumerate(values)], '"a ""b""; --"'
    database.run(f"DROP TABLE IF EXISTS {awkward}", "DROP TABLE IF EXISTS latest")

    async def scenario():
        async with connected(database, outputs={"records": {"table": 'a "b"; --'}, "latest": {}}) as sink:
            await sink.send("records", table((ID, *TYPED), rows).append_column("_event", pa.arange(0, len(rows))))
            await sink.publish({"records": 1, "latest": 1}, [change("latest", [(0, *values[-1])])])
            await sink.publish({"records": 2, "latest": 2}, [change("latest", rows)])

    uvloop.run(scenario())
    expected = rows if database.is_postgres else [(n, *map(in_sqlite, KINDS, row)) for n, *row in rows]
    assert database.run(f"SELECT * FROM {awkward} ORDER BY id") == expected
    assert database.run("SELECT * FROM latest ORDER BY id") == expected


KEYS = st.tuples(st.sampled_from([None, 1, 2]), st.sampled_from([None, "", "a"]))
STEPS = st.tuples(st.lists(KEYS, max_size=4), st.dictionaries(KEYS, st.integers(0, 9), max_size=5), st.booleans())


@SHARING
@given(st.lists(STEPS, min_size=2, max_size=5))
def test_a_table_follows_its_window_through_deletions_refills_and_null_keys(database, steps):
    database.run("DROP TABLE IF EXISTS balances", "DROP TABLE IF EXISTS total")

    async def scenario():
        model = {}
        async with connected(database, "balances", "total") as sink:
            for commit, (deleted, rows, refill) in enumerate(steps):
                model = {key: value for key, value in model.items() if key not in deleted and not refill} | rows
                changed = [(account, Decimal(value), book) for (book, account), value in rows.items()]
                total = [] if refill else [(commit,)]
                changes = [change("balances", changed, deleted, refill), change("total", total, refill=refill)]
                await sink.publish({"Balances": commit, "total": commit}, changes)
                stored = database.run("SELECT _key1, account, balance FROM Balances")
                assert {(book, account): Decimal(value) for book, account, value in stored} == model
                assert (len(stored), database.run("SELECT * FROM total")) == (len(model), total)

    uvloop.run(scenario())


def test_text_that_postgres_cannot_hold_is_replaced_and_keys_stay_apart(postgres):
    long = os.urandom(4000).hex()
    accounts = ["a\0", "a␀", "a␛␀", "a␛\0", "a", long + "x", long + "y"]

    async def scenario():
        async with connected(postgres, "balances", "journal") as sink:
            await sink.send("journal", notes("a\0b", "␛␀", long))
            await sink.publish({"journal": 1}, [change("balances", [(each, 1, 1) for each in accounts])])
            assert postgres.run("SELECT count(*) FROM balances") == [(len(accounts),)]
            await sink.publish({}, [change("balances", deleted=[(1, each) for each in accounts[1:]])])

    uvloop.run(scenario())
    assert postgres.run("SELECT note FROM journal") == [("a␀b",), ("␛␀",), (long,)]
    assert postgres.run("SELECT account FROM balances") == [("a␀",)]


def test_the_place_moves_with_the_rows_and_fences_other_writers(database):
    database.run("CREATE TABLE total (n BIGINT CHECK (n > 0))")
    later = replace(WRITER, epoch=3)

    async def scenario():
        async with connected(database, "journal", "total") as first:
            assert first.found == {}
            await first.send("journal", notes("one"))
            await first.publish({"journal": 7, "total": 7}, [change("total", [(1,)])])
            await first.send("journal", notes("abandoned"))
            with pytest.raises(Unavailable, match=r"(?i)check constraint"):
                await first.publish({"journal": 8, "total": 8}, [change("total", [(0,)])])
            assert await first.connect(WRITER) == {"journal": Place(7), "total": Place(7)}
            await first.probe()
            async with connected(database, "journal", "total", writer=later):
                await first.send("journal", notes("fenced"))
                with pytest.raises(Unavailable, match="Something else has changed postline_places"):
                    await first.publish({"journal": 9}, [])

    uvloop.run(scenario())
    assert database.run("SELECT * FROM journal, total") == [("one", 1)]
    for writer, words in [
        (WRITER, "start 3"),
        (replace(later, log_id="log-b"), "belongs to the log log-a"),
        (replace(later, commit=6), "is at commit 7"),
    ]:
        with pytest.raises(Halted, match=words):
            places(database, "journal", writer=writer)
    database.run("DROP TABLE journal", "DELETE FROM total")
    assert places(database, "journal", "total", writer=later) == {"total": Place(7, partial=True)}


def test_a_table_that_exists_is_checked_and_left_alone(database):
    database.run("CREATE TABLE balances (account TEXT, balance DECIMAL(18, 1), owner TEXT NOT NULL)")
    with pytest.raises(
        Unavailable, match=r"balance is .*does not keep a DECIMAL.*no column _key1.*owner needs a value"
    ):
        places(database, "balances")
    columns = f'"Account" VARCHAR(20), balance {database.exact}, _key1 INT, owner TEXT'
    database.run("DROP TABLE balances", f"CREATE TABLE balances ({columns})")
    with pytest.raises(Unavailable, match=r"no primary key or unique index on just \(_key1, Account\)"):
        places(database, "balances")
    database.run('CREATE UNIQUE INDEX i ON balances ("Account", _key1)', "INSERT INTO balances VALUES ('a', 1, 1, '')")
    with pytest.raises(Halted, match="has rows that postline_places does not account for"):
        places(database, "balances")
    assert database.run("SELECT count(*) FROM balances") == [(1,)]
    database.run("DELETE FROM balances")

    async def scenario():
        async with connected(database, "balances") as sink:
            await sink.publish({"Balances": 1}, [change("balances", [("a", 1, 1)], refill=True)])
            database.run("UPDATE balances SET owner = 'theirs'")
            await sink.publish({"Balances": 2}, [change("balances", [("a", 2, 1)])])

    uvloop.run(scenario())
    assert database.run("SELECT CAST(balance AS TEXT), owner FROM balances") == [("2.00", "theirs")]


def test_a_server_that_stops_answering_is_given_up_on(postgres):
    async def scenario():
        async with connected(postgres, "total", url=postgres.url + "&application_name=stalled") as sink:
            ((pid,),) = postgres.run("SELECT pid FROM pg_stat_activity WHERE application_name = 'stalled'")
            sink._session.timeout_seconds = 0.2
            os.kill(pid, signal.SIGSTOP)
            try:
                with pytest.raises(Unavailable, match="did not answer"):
                    await sink.probe()
            finally:
                os.kill(pid, signal.SIGCONT)

    uvloop.run(scenario())


def test_tls_is_verified_and_a_password_is_checked_and_never_shown(postgres, certificates, tmp_path):
    async def scenario():
        url = postgres.url + "&application_name=secure&sslmode=disable"
        async with connected(postgres, "total", url=url, tls={"ca": str(certificates.ca)}):
            return postgres.run(
                "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'secure'"
            )

    assert uvloop.run(scenario()) == [(True,)]
    with pytest.raises(Unavailable, match="certificate verify failed"):
        places(postgres, "total", tls={"ca": str(Certificates(tmp_path / "other").ca)})
    with pytest.raises(Unavailable, match="password authentication failed") as wrong:
        places(postgres, "total", url=postgres.url.replace(PASSWORD, "hunter2"))
    assert "hunter2" not in str(wrong.value)
    for password in ("hun@ter2", "hun/ter2", "hun%ter2"):
        with pytest.raises(SettingsError, match="Percent-encode") as faulty:
            postgres.adapter(PROGRAM, outputs={"total": {}}, url=postgres.url.replace(PASSWORD, password))
        assert "ter2" not in str(faulty.value)
