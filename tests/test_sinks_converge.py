"""History changes under a real service, which is killed on the way. Every sink and subscriber ends on the new books."""

import csv
import json
import signal
import sqlite3
from collections import Counter
from contextlib import closing
from decimal import Decimal
from subprocess import PIPE, Popen

import redis

from postline.daemon.client import Client
from tests.daemon.process import POSTLINE, Daemon, postline
from tests.kafka_client import KafkaClient, eventually, unique
from tests.servers.mosquitto import MosquittoServer
from tests.soak import is_delivered, latest_rows, status

EVENTS = 3000
FIRST = """
CREATE STREAM pays (id BIGINT PRIMARY KEY, account TEXT NOT NULL, day BIGINT NOT NULL, amount DECIMAL(12, 2) NOT NULL);
CREATE WINDOW rates (since BIGINT PRIMARY KEY, rate BIGINT NOT NULL) WITH (back_dated = 'restate');
CREATE VIEW journal AS
SELECT p.id, p.account, p.amount * r.rate AS usd FROM pays p ASOF JOIN rates r ON p.day >= r.since;
CREATE VIEW balances AS SELECT account, SUM(usd) AS usd FROM journal GROUP BY account;
CREATE VIEW total AS SELECT SUM(usd) AS usd FROM journal;
"""
SECOND = (
    FIRST.replace("p.amount * r.rate AS usd", "p.day, p.amount * r.rate * 2 AS usd")
    .replace("account, SUM(usd) AS usd FROM journal GROUP BY account", "day, SUM(usd) AS usd FROM journal GROUP BY day")
    .replace("SUM(usd) AS usd FROM journal;", "day, account, SUM(usd) AS usd FROM journal GROUP BY day, account;")
)
THIRD = SECOND.replace("SELECT day, SUM(usd) AS usd", "SELECT day, SUM(usd) AS dollars")
WINDOWS = ("balances", "total")


def pays(numbers):
    """Some accounts are spelled as days are, so an old key can be a new one too."""
    return [{"id": n, "account": str(n % 7), "day": n % 5 + 4, "amount": "1.25"} for n in numbers]


def ordered(rows):
    return sorted(sorted((name, str(value)) for name, value in row.items()) for row in rows)


def test_every_sink_converges_across_kills(tmp_path, kafka, redis_server):
    client, store = KafkaClient(kafka.address), redis.Redis.from_url(redis_server.url)
    topics = {name: client.create(unique(name), 2) for name in ("pays", "journal", *WINDOWS)}
    broker, program = MosquittoServer(tmp_path / "broker"), tmp_path / "views.sql"
    database = sqlite3.connect(tmp_path / "books.db", 60, isolation_level=None)
    database.row_factory = sqlite3.Row

    def table(name):
        return [dict(row) for row in database.execute(f"SELECT * FROM {name}")]

    def check_windows(daemon):
        eventually(lambda: not status(daemon)["history"]["adjustments_left"] and is_delivered(daemon))
        for name in WINDOWS:
            rows = ordered(daemon.rows(f"/v1/views/{name}"))
            assert ordered(map(json.loads, store.mget(store.keys(f"postline:{name}*")))) == rows
            assert ordered(map(json.loads, latest_rows(client.read(topics[name])))) == rows
            assert ordered(table(name)) == rows
            with broker.client() as reader:
                assert ordered(map(json.loads, reader.retained(f"{name}/#").values())) == rows

    with broker, closing(database):
        program.write_text(FIRST)
        (tmp_path / "postline.toml").write_text(f"""
            [adapters.bus]
            type = "kafka"
            brokers = "{kafka.address}"
            inputs.pays = {{ topic = "{topics["pays"]}" }}
            outputs.journal = {{ topic = "{topics["journal"]}" }}
            outputs.balances = {{ topic = "{topics["balances"]}" }}
            outputs.total = {{ topic = "{topics["total"]}" }}

            [adapters.live]
            type = "redis"
            url = "{redis_server.url}"
            outputs = {{ journal = {{ stream = "lines" }}, balances = {{}}, total = {{}} }}

            [adapters.db]
            type = "sql"
            url = "sqlite:///books.db"
            outputs = {{ journal = {{}}, balances = {{}}, total = {{}} }}

            [adapters.devices]
            type = "mqtt"
            url = "{broker.url}"
            outputs = {{ balances = {{ topic = "balances" }}, total = {{ topic = "total" }} }}

            [adapters.disk]
            type = "files"
            outputs.journal = {{ folder = "out", format = "csv" }}
            outputs.balances = {{ folder = "out", format = "csv" }}
        """)
        with Daemon(tmp_path) as daemon:
            daemon.post("rates", {"since": 0, "rate": 1})
            client.write(topics["pays"], [json.dumps(pay).encode() for pay in pays(range(EVENTS))])
            eventually(lambda: status(daemon)["inputs"]["pays"]["posted"] == EVENTS)
            check_windows(daemon)
            program.write_text(SECOND)
            words = [POSTLINE, "apply", tmp_path, "--history", "rebuild", "--url", daemon.url]
            with Popen(words, stdout=PIPE, stderr=PIPE, text=True) as applying:
                eventually(lambda: status(daemon)["history"]["replay"] or applying.poll() is not None)
                daemon.stop(signal.SIGKILL)
                assert "Traceback" not in applying.communicate()[1]

        database.execute("BEGIN IMMEDIATE")  # So the kill comes when some sinks have published, and this one has not.
        ends = client.ends(topics["journal"])
        with Daemon(tmp_path) as daemon:
            eventually(lambda: sum(client.ends(topics["journal"])) > sum(ends) + 2)
        database.execute("ROLLBACK")

        with Daemon(tmp_path) as daemon, Client(daemon.url) as user:
            check_windows(daemon)
            lines, rows = user.subscribe("journal", after="0"), user.subscribe("balances")
            followed = next(lines).rows
            assert next(rows).key == ["day"]
            program.write_text(THIRD)
            assert user.apply(tmp_path, "rebuild")["version"] == 3
            client.write(topics["pays"], [json.dumps(pays([EVENTS])[0]).encode()])
            eventually(lambda: status(daemon)["inputs"]["pays"]["posted"] == EVENTS + 1)
            daemon.post("rates", {"since": 8, "rate": 3})
            eventually(lambda: status(daemon)["history"]["restatements"])
            check_windows(daemon)
            balances = daemon.rows("/v1/views/balances")
            ledger = sum(Decimal(row["dollars"]) for row in balances)
            assert ledger == sum(Decimal("2.5") * (3 if pay["day"] == 8 else 1) for pay in pays(range(EVENTS + 1)))

            restated = [n for n in range(EVENTS + 1) if n % 5 == 4]
            wanted = Counter((n, None) for n in range(EVENTS + 1))
            wanted.update((n, mark) for n in [*range(EVENTS), *restated] for mark in ("reversal", "replacement"))
            while len(followed) < wanted.total():
                followed += next(lines).rows
            snapshot = next(rows)
            assert (snapshot.is_snapshot, list(snapshot.rows[0])) == (True, ["day", "dollars"])
            assert "Version 3 of the program is live." in postline("status", "--url", daemon.url).stdout
            assert b'postline_late_rows_total{window="rates"} 1.0' in daemon.request("/metrics")[1]
            assert daemon.stop(signal.SIGTERM) == 0

        messages = [(json.loads(each.value()), dict(each.headers() or ())) for each in client.read(topics["journal"])]
        assert all(
            line.get("_adjustment", "") == headers.get("_adjustment", b"").decode() for line, headers in messages
        )
        assert {line["day"] for line, _ in messages if line.get("_adjustment") == "reversal"} == {None, 8}
        entries = [{name.decode(): value.decode() for name, value in each.items()} for _, each in store.xrange("lines")]
        files = [row for path in tmp_path.glob("out/*/*.csv") for row in csv.DictReader(path.read_text().splitlines())]
        for journal in [line for line, _ in messages], entries, table("journal"), files, followed:
            assert Counter((int(line["id"]), line.get("_adjustment") or None) for line in journal) == wanted
            assert sum(Decimal(line["usd"]) for line in journal) == ledger
        assert ordered(csv.DictReader((tmp_path / "out/balances.csv").read_text().splitlines())) == ordered(balances)
