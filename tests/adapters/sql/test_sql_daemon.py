"""The real daemon between tables of one database, through kill -9 and a crash of the database."""

import signal
import time
from collections import Counter
from decimal import Decimal

import psycopg

from tests.daemon.process import Daemon

VIEWS = """
CREATE STREAM payments (id BIGINT, account TEXT, amount DECIMAL(18, 2));
CREATE WINDOW accounts (account TEXT PRIMARY KEY, owner TEXT);
CREATE VIEW journal AS SELECT p.id, a.owner, p.amount FROM payments p JOIN accounts a USING (account);
CREATE VIEW balances AS SELECT owner, SUM(amount) AS balance FROM journal GROUP BY owner;
"""
SETTINGS = """
[adapters.db]
type = "sql"
url = "{url}"
inputs.payments = {{ table = "payments", increasing = "id", poll_seconds = 0.01 }}
inputs.accounts = {{ table = "accounts", {accounts} }}
outputs.journal = {{}}
outputs.balances = {{}}
outputs.accounts = {{ table = "copies" }}
"""


def until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_each_row_reaches_the_tables_once_through_kills(database, request):
    folder = database.folder
    (folder / "views.sql").write_text(VIEWS)
    database.run(
        f"CREATE TABLE payments (id {database.numbered}, account TEXT, amount {database.exact})",
        "CREATE TABLE accounts (account TEXT PRIMARY KEY, owner TEXT)",
        "INSERT INTO accounts VALUES ('a', 'ann'), ('b', 'bob'), ('gone', 'gus')",
    )

    def started(accounts):
        (folder / "postline.toml").write_text(SETTINGS.format(url=database.url, accounts=accounts))
        return Daemon(folder, "--data", folder / "data")

    def pay(*accounts):
        values = ", ".join(f"('{account}', '0.{n % 100:02}')" for n, account in enumerate(accounts, 7))
        database.run(f"INSERT INTO payments (account, amount) VALUES {values}")

    def count(table):
        return database.run(f"SELECT count(*) FROM {table}")[0][0]

    def pay_until_more_is_written():
        """So that the blow which follows falls on work under way."""
        goal = count("journal") + 600
        until(lambda: pay(*"ab" * 50) or count("journal") >= goal)

    def owners():
        return dict(database.run("SELECT account, owner FROM copies"))

    with started("fetch_missing = false, refresh_seconds = 0.05") as daemon:
        pay("early")
        until(lambda: daemon.rows("/v1/parked"))
        until(lambda: (folder / "stderr.txt").read_text().count("is connected") >= 2)
        database.run("UPDATE accounts SET owner = 'guy' WHERE account = 'gone'")
        until(lambda: owners().get("gone") == "guy")
        pay_until_more_is_written()

    database.run("DELETE FROM accounts WHERE account = 'gone'")
    with started("refresh_seconds = 0") as daemon:
        until(lambda: "gone" not in owners())
        database.run("INSERT INTO accounts VALUES ('early', 'eve'), ('late', 'lee')")
        pay("late")
        until(lambda: len(owners()) == 4)
        pay_until_more_is_written()
        if database.is_postgres:
            server = request.getfixturevalue("postgres_server")
            server.kill()
            server.start()
            database.connection.close()
            database.connection = psycopg.connect(database.url, autocommit=True)
            pay_until_more_is_written()

    with started("load = false") as daemon:
        until(lambda: count("journal") >= count("payments"))
        assert daemon.rows("/v1/parked") == daemon.rows("/v1/rejects") == []
        assert daemon.stop(signal.SIGTERM) == 0

    expected = database.run("SELECT id, owner, amount FROM payments JOIN accounts USING (account) ORDER BY id")
    assert database.run("SELECT id, owner, amount FROM journal ORDER BY id") == expected
    totals = Counter()
    for _, owner, amount in expected:
        totals[owner] += Decimal(amount)
    assert {owner: Decimal(total) for owner, total in database.run("SELECT * FROM balances")} == totals
    assert owners() == {"a": "ann", "b": "bob", "early": "eve", "late": "lee"}
