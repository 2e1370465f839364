"""Each interface of a real service on inputs of several shapes, as a multiple of its time on the even one."""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import duckdb

from postline.daemon.client import Client
from tests.daemon.process import Daemon, postline
from tests.kafka_client import KafkaClient, eventually, unique
from tests.servers import KafkaServer, MosquittoServer

VIEWS = """
CREATE STREAM moves (id TEXT PRIMARY KEY, account TEXT NOT NULL, amount DECIMAL(18, 2) NOT NULL);
CREATE VIEW balances AS SELECT account, SUM(amount) AS balance, COUNT(*) AS n FROM moves GROUP BY account;
"""
KAFKA = """
[adapters.bus]
type = "kafka"
brokers = "{brokers}"
inputs.moves = {{ topic = "{moves}" }}
outputs.balances = {{ topic = "{balances}" }}
"""
MQTT = """
[adapters.field]
type = "mqtt"
url = "{url}"
inputs.moves = {{ topic = "moves" }}
"""
FILES = """
[adapters.disk]
type = "files"
inputs.moves = { watch = ".", pattern = "moves.jsonl", settle_seconds = 0.05 }
"""
_SHARE = "(hash(n) % 1000000) / 1e6"
SHAPES = {  # The SQL of the nth event's account, and what stands in front of that and of its id.
    "Even": ("hash(n) % 100000", ""),
    "10 keys": ("hash(n) % 10", ""),
    "A key each": ("n", ""),
    "Skewed": (f"CAST(pow(100000, {_SHARE}) AS BIGINT)", ""),
    "200-byte keys": ("hash(n) % 100000", "k" * 193),
}
POST_LINES, MESSAGE_LINES, REPEATS = 50_000, 1_000, 20


def seconds(work, repeats=1):
    """The median."""
    taken = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        taken.append(time.perf_counter() - started)
    return statistics.median(taken)


def generate(path, events, account, prefix):
    columns = f"'{prefix}' || n AS id, '{prefix}' || ({account}) AS account, (n % 9973 / 100)::DECIMAL(18, 2) AS amount"
    duckdb.execute(f"COPY (SELECT {columns} FROM range({events}) numbers(n)) TO '{path}' (FORMAT json)")
    return path.read_bytes().splitlines(keepends=True)


def joined(lines, size):
    return [b"".join(lines[start : start + size]) for start in range(0, len(lines), size)]


def until(daemon, condition):
    eventually(lambda: condition(*daemon.rows("/v1/status")))


def drained(daemon, events):
    """Until all are posted and published."""

    def is_done(status):
        return status["inputs"]["moves"]["posted"] == events and not any(
            s["lag_commits"] for s in status["sinks"].values()
        )

    until(daemon, is_done)


def over_http(program, lines):
    first = json.loads(lines[0])["account"]
    bodies = joined(lines, POST_LINES)
    with Daemon(program) as daemon, Client(daemon.url) as client:
        yield (
            "HTTP post, a million",
            1e6 / len(lines) * seconds(lambda: [client.post("moves", each) for each in bodies]),
        )
        assert client.query("SELECT SUM(n) AS n FROM balances")[0]["n"] == len(lines)
        ids = iter(range(REPEATS))
        record = {"account": first, "amount": 1}
        yield "Client post of one", seconds(lambda: client.post("moves", [record | {"id": f"x{next(ids)}"}]), REPEATS)
        yield "Client read of a key", seconds(lambda: client.read("balances", {"account": first}), REPEATS)
        yield "The whole window, as JSON", seconds(lambda: daemon.request("/v1/views/balances"), 3)
        yield "Query, top ten", seconds(lambda: client.query("FROM balances ORDER BY balance DESC LIMIT 10"), 3)
        yield "Query of the stream", seconds(lambda: client.query("SELECT SUM(amount) FROM moves"), 3)
        page = json.dumps({"sort": [{"column": "balance"}]})
        yield "Console, a first sorted page", seconds(lambda: daemon.request("/v1/pages/balances", page))
        yield "Trace of a key", seconds(lambda: daemon.request(f"/v1/trace/balances?account={first}"))
        yield "`postline status`", seconds(lambda: postline("status", "--url", daemon.url, check=True), 3)


def over_kafka(program, lines, kafka):
    """From when it is ready until the last balance is published."""
    topics = {"moves": kafka.create(unique("moves"), 2), "balances": unique("balances")}
    kafka.write(topics["moves"], lines, kafka.producer(compression_type="lz4"))
    (program / "postline.toml").write_text(KAFKA.format(brokers=kafka.address, **topics))
    with Daemon(program, "--data", program / "from-kafka") as daemon:
        return seconds(lambda: drained(daemon, len(lines)))


def over_mqtt(program, lines):
    """The publisher is timed too, since a session has no backlog until it exists."""
    messages = joined(lines, MESSAGE_LINES)
    with MosquittoServer(program / "mosquitto", "max_queued_messages 0") as server, server.client() as client:
        (program / "postline.toml").write_text(MQTT.format(url=server.url))
        with Daemon(program, "--data", program / "from-mqtt") as daemon:
            until(daemon, lambda status: status["sources"]["field"]["state"] == "up")
            return seconds(lambda: (client.publish("moves", *messages), drained(daemon, len(lines))))


def from_a_folder(program, lines):
    (program / "postline.toml").write_text(FILES)
    with Daemon(program, "--data", program / "from-files") as daemon:
        return seconds(lambda: drained(daemon, len(lines)))


def measure(folder, kafka, events, account, prefix):
    (folder / "views.sql").write_text(VIEWS)
    lines, batch = generate(folder / "moves.jsonl", events, account, prefix), ["batch", folder, "--out", folder / "out"]
    yield "`postline check`", seconds(lambda: postline("check", folder, check=True), 3)
    yield (
        "`postline batch`, a million",
        1e6 / events * seconds(lambda: postline(*batch, f"moves={folder}/moves.jsonl", check=True)),
    )
    yield from over_http(folder, lines)
    yield "Kafka to Kafka, a million", 1e6 / events * over_kafka(folder, lines, kafka)
    yield "MQTT in, a million in 1,000 messages", 1e6 / events * over_mqtt(folder, lines)
    yield "A watched file, a million", 1e6 / events * from_a_folder(folder, lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    events, times = parser.parse_args().events, {}
    with tempfile.TemporaryDirectory() as place, KafkaServer(Path(place) / "kafka") as server:
        for shape, spelling in SHAPES.items():
            with tempfile.TemporaryDirectory(dir=place) as folder:
                times[shape] = dict(measure(Path(folder), KafkaClient(server.address), events, *spelling))
    even, *others = times.values()
    print(f"| | {' | '.join(SHAPES)} |\n|---|{'--:|' * len(SHAPES)}")
    for name, taken in even.items():
        ratios = " | ".join(f"{each[name] / taken:.2f}x" for each in others)
        print(f"| {name} | {1e3 * taken:,.{int(taken < 0.01)}f} ms | {ratios} |")


if __name__ == "__main__":
    main()
