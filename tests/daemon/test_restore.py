"""A restore, by the real commands, under every kind of sink that has seen more than the backup holds."""

import json
import shutil
import signal
import sqlite3
from contextlib import ExitStack, closing

import pytest
import redis

from postline.adapters.contract import Halted, Stamp
from postline.daemon.cli import main
from postline.daemon.storage.restores import EPOCHS_A_LINEAGE, Record, Restores, read_record, write_record
from tests.daemon.harness import PROGRAM
from tests.daemon.process import Daemon
from tests.kafka_client import KafkaClient, eventually, unique
from tests.servers.mosquitto import MosquittoServer
from tests.servers.receivers import web_server

SQL = """
CREATE OUTPUT STREAM journal (id BIGINT);
CREATE WINDOW items (id BIGINT PRIMARY KEY);
CREATE STREAM orders (id BIGINT);
INSERT INTO journal SELECT id FROM orders;
"""
SETTINGS = """
[adapters.bus]
type = "kafka"
brokers = "{kafka}"
outputs = {{ journal = {{ topic = "{topic}-journal" }}, items = {{ topic = "{topic}-items" }} }}
[adapters.live]
type = "redis"
url = "{redis}"
outputs = {{ items = {{}} }}
[adapters.feed]
type = "redis"
url = "{redis}"
prefix = "feed"
outputs = {{ journal = {{}} }}
[adapters.db]
type = "sql"
url = "sqlite:///out.db"
outputs = {{ journal = {{}}, items = {{}} }}
[adapters.disk]
type = "files"
outputs.journal = {{ folder = "out", format = "jsonl", roll_seconds = 0.01 }}
outputs.items = {{ folder = "out", format = "jsonl", roll_seconds = 0.01 }}
[adapters.broker]
type = "mqtt"
url = "{mqtt}"
outputs.items = {{ topic = "items" }}
[adapters.hook]
type = "webhook"
outputs.journal = {{ url = "http://127.0.0.1:{web}/", records_max = 500 }}
"""
WITH_STREAMS = {"bus", "feed", "db", "disk", "hook"}


def test_windows_lose_what_the_backup_lacks_and_streams_wait_for_the_operator(tmp_path, kafka, redis_server, capsys):
    data, backup, topic, bus = tmp_path / "data", tmp_path / "backup", unique("restore"), KafkaClient(kafka.address)

    def command(*words):
        assert main([*map(str, words)]) == 0, capsys.readouterr().err
        return capsys.readouterr().out

    def sinks():
        return json.loads(daemon.request("/v1/status")[1])["sinks"]

    def post(*ids):
        for name in ("items", "orders"):
            daemon.post(name, *({"id": each} for each in ids))

    def settle(halted=()):
        eventually(
            lambda: all(
                sink["state"] == "halted" if name in halted else (sink["state"], sink["lag_commits"]) == ("up", 0)
                for name, sink in sinks().items()
            )
        )

    def ids(records):
        return sorted(json.loads(each)["id"] for each in records if each)

    def table(name):
        with closing(sqlite3.connect(tmp_path / "out.db")) as database:
            return sorted(number for (number,) in database.execute(f"SELECT id FROM {name}"))

    def items():
        return {
            "bus": ids({each.key(): each.value() for each in bus.read(f"{topic}-items")}.values()),
            "live": ids(store.mget(store.keys("postline:items:*"))),
            "db": table("items"),
            "disk": ids((tmp_path / "out" / "items.jsonl").read_text().splitlines()),
            "broker": ids(client.retained("items/+").values()),
        }

    def journals():
        return {
            "bus": ids(each.value() for each in bus.read(f"{topic}-journal")),
            "feed": sorted(int(fields[b"id"]) for _, fields in store.xrange("feed:journal")),
            "db": table("journal"),
            "disk": ids(line for path in tmp_path.glob("out/date=*/*") for line in path.read_text().splitlines()),
            "hook": sorted(record["id"] for *_, body in web.taken for record in body),
        }

    with ExitStack() as stack:
        broker = stack.enter_context(MosquittoServer(tmp_path / "broker"))
        client, web, store = map(stack.enter_context, (broker.client(), web_server(), redis.from_url(redis_server.url)))
        bus.create(f"{topic}-items", partitions=3)
        (tmp_path / "views.sql").write_text(SQL)
        addresses = {"kafka": kafka.address, "redis": redis_server.url, "mqtt": broker.url, "web": web.port}
        (tmp_path / "postline.toml").write_text(SETTINGS.format(topic=topic, **addresses))
        lost = list(range(100, 400))
        with Daemon(tmp_path) as daemon:
            post(1, 2)
            settle()
            log_mark = json.loads((data / "identity.json").read_text())["log_id"][:8]
            assert "is a backup of commit 2" in command("backup", backup, "--url", daemon.url)
            post(*lost)
            daemon.post("items", {"id": 1, "_op": "delete"})
            settle()
            assert daemon.stop(signal.SIGTERM) == 0
        assert set(map(tuple, items().values())) == {(2, *lost)}

        shutil.rmtree(data)
        assert "to commit 2" in command("restore", backup, "--data", data)
        with Daemon(tmp_path) as daemon:
            settle(halted=WITH_STREAMS)
            for name in WITH_STREAMS - {"hook"}:
                assert "journal saw commits 3 to 5, which the backup lacks" in sinks()[name]["problem"]
                assert f"--resend {name}" in sinks()[name]["problem"]
            assert "cannot say what it got since" in sinks()["hook"]["problem"]
            assert (items()["live"], items()["broker"]) == ([1, 2], [1, 2])
            post(100)  # As from a source that is read again. The log then grows past the sinks' places.
            post(7)
            status, body = daemon.request(f"/v1/changes/journal?_after=4-{log_mark}")
            assert (status, b"from before a restore" in body) == (409, True)
        assert set(map(tuple, journals().values())) == {(1, 2, *lost)}

        report = command("restore", "--data", data, *(f"--resend={name}" for name in WITH_STREAMS))
        assert "Sink live: items saw commits 3 to 5" in report
        with Daemon(tmp_path) as daemon:
            settle()
            assert daemon.stop(signal.SIGTERM) == 0
        assert items() == {name: [1, 2, 7, 100] for name in ("bus", "live", "db", "disk", "broker")}
        assert journals() == dict.fromkeys(WITH_STREAMS, sorted([1, 2, *lost, 100, 7]))
        numbers = [record["_sequence"] for *_, body in web.taken for record in body]
        assert numbers == sorted(set(numbers))


@pytest.mark.parametrize(
    ("lineage", "commit", "told", "place"),
    [
        (0, 10, None, None),
        (0, 11, "saw commits 11 to 11", 10),
        (5, 20, None, None),
        (5, 25, "saw commits 21 to 25", 20),
        (7, 15, "is at commit 15 of another restored copy", 15),
        (9, 99, None, None),
    ],
)
def test_a_place_is_judged_by_the_lineage_that_wrote_it(tmp_path, lineage, commit, told, place):
    """The folder was restored at commit 10, then as lineage 5 at commit 20, and is now lineage 9."""
    stamps = dict.fromkeys(["journal", "balances"], Stamp(lineage * EPOCHS_A_LINEAGE + 3, commit))

    def rewind(*resend):
        write_record(tmp_path, Record({0: 10, 5: 20}, resend=list(resend)))
        return Restores(tmp_path, 9 * EPOCHS_A_LINEAGE + 4, PROGRAM).rewind("bus", stamps)

    if told:
        with pytest.raises(Halted, match=f"journal {told}.* balances {told}"):
            rewind("another")
        assert told in read_record(tmp_path).seen["bus"]["journal"]
    expected = ({} if lineage == 9 else {"balances": None}) | ({"journal": place} if told else {})
    assert rewind("bus") == expected
