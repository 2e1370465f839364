"""PostgreSQL and SQLite: a stream from a table, a window from a query, and a stream and a window to tables.

A source is asked to read as each batch is ready, since how often it polls is a setting and not a speed.
"""

import atexit
import sqlite3
import tempfile
from contextlib import ExitStack, aclosing, closing, contextmanager
from datetime import datetime
from decimal import Decimal
from functools import cache, partial

import msgspec
import psycopg

from benchmarks.ways.harness import BALANCES, JOURNAL, PAYMENTS, Case, Payment
from benchmarks.ways.rigs import serving
from postline.adapters import sql
from postline.views.sql import compile_program
from tests.servers.postgres import PostgresServer

WINDOW = PAYMENTS.replace("STREAM", "WINDOW")
UPSERT = "ON CONFLICT (account) DO UPDATE SET balance = excluded.balance"
_encode = msgspec.msgpack.Encoder().encode


@cache
def shared_server():
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(PostgresServer(stack.enter_context(tempfile.TemporaryDirectory())))


class Postgres:
    name = "postgres"
    columns = "account TEXT, amount NUMERIC(18, 2), at TIMESTAMPTZ"
    numbered, exact = "BIGSERIAL PRIMARY KEY", "NUMERIC(38, 2)"

    def __init__(self, _trial):
        self.url = shared_server().new_url()
        self.connection = psycopg.connect(self.url)

    def insert(self, table, payments):
        with self.connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for each in payments:
                copy.write_row((each.id, each.account, each.amount, each.at))

    def upsert(self, balances):
        statement = f"INSERT INTO balances SELECT * FROM unnest(%b::text[], %b::numeric[]) {UPSERT}"
        self.connection.execute(statement, (list(balances), list(balances.values())))

    def select(self, after):
        rows = self.connection.execute("SELECT * FROM payments WHERE id > %s ORDER BY id", (after,)).fetchall()
        self.connection.commit()
        return [Payment(*row) for row in rows]


class Sqlite:
    name = "sqlite"
    columns = "account TEXT, amount TEXT, at TEXT"
    numbered, exact = "INTEGER PRIMARY KEY AUTOINCREMENT", "TEXT"

    def __init__(self, trial):
        self.url = f"sqlite:///{trial.folder}/books.db"
        self.connection = sqlite3.connect(trial.folder / "books.db")
        self.connection.execute("PRAGMA journal_mode = WAL")

    def insert(self, table, payments):
        rows = ((each.id, each.account, str(each.amount), each.at.isoformat()) for each in payments)
        self.connection.executemany(f"INSERT INTO {table} VALUES (?, ?, ?, ?)", rows)

    def upsert(self, balances):
        rows = ((account, str(balance)) for account, balance in balances.items())
        self.connection.executemany(f"INSERT INTO balances VALUES (?, ?) {UPSERT}", rows)

    def select(self, after):
        rows = self.connection.execute("SELECT * FROM payments WHERE id > ? ORDER BY id", (after,))
        return [Payment(n, account, Decimal(amount), datetime.fromisoformat(at)) for n, account, amount, at in rows]


@contextmanager
def database_of(kind, trial):
    database = kind(trial)
    with closing(database.connection) as connection:
        connection.execute(f"CREATE TABLE payments (id {kind.numbered}, {kind.columns})")
        connection.commit()
        yield database


def supplied(database, trial, is_window):
    """Each batch, once it is in the table. For a window it is all that is there."""
    for batch in trial.batches():
        if is_window:
            database.connection.execute("DELETE FROM payments")
        database.insert("payments", batch.payments)
        database.connection.commit()
        yield batch


async def ours_in(kind, is_window, trial):
    views, reading = (WINDOW, {}) if is_window else (PAYMENTS, {"increasing": "id", "poll_seconds": 0.001})
    with database_of(kind, trial) as database:
        settings = {"url": database.url, "inputs": {"payments": {"table": "payments", **reading}}}
        source = sql.build("way", settings, compile_program({"views.sql": views}), trial.folder).source
        async with serving(trial, sql=views) as rig:
            await source.connect({})
            for _ in supplied(database, trial, is_window):
                with trial.timed():
                    async with aclosing(source.read_waiting(streams=True)) as arrivals:
                        async for arrival in arrivals:
                            await rig.post(arrival)
            await source.close()


async def plain_in(kind, is_window, trial):
    with database_of(kind, trial) as database:
        for batch in supplied(database, trial, is_window):
            with trial.timed():
                trial.sync(_encode(database.select(batch.ids.start - 1)))


async def ours_out(kind, is_window, trial):
    views, output = (BALANCES, "balances") if is_window else (JOURNAL, "journal")
    with database_of(kind, trial) as database:
        async with serving(trial, {"type": "sql", "url": database.url, "outputs": {output: {}}}, sql=views) as rig:
            for batch in trial.batches():
                deliver = rig.outbound(batch)
                with trial.timed():
                    await deliver()


async def plain_out(kind, is_window, trial):
    with database_of(kind, trial) as database:
        connection = database.connection
        connection.execute(f"CREATE TABLE journal (id BIGINT, {kind.columns})")
        connection.execute(f"CREATE TABLE balances (account TEXT PRIMARY KEY, balance {kind.exact})")
        connection.execute("CREATE TABLE place AS SELECT 0 AS batches")
        for batch in trial.batches():
            payments, lines = batch.payments, batch.json_lines()
            balances = {each.account: each.amount for each in payments}
            with trial.timed():
                trial.sync(lines)
                if is_window:
                    database.upsert(balances)
                else:
                    database.insert("journal", payments)
                connection.execute("UPDATE place SET batches = batches + 1")
                connection.commit()


CASES = [
    Case(f"{kind.name} {shape} {way}", partial(ours, kind, is_window), partial(plain, kind, is_window))
    for kind in (Postgres, Sqlite)
    for way, ours, plain in (("in", ours_in, plain_in), ("out", ours_out, plain_out))
    for shape, is_window in (("stream", False), ("window", True))
]
