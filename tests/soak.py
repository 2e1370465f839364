"""Post the bank workload from Kafka to Kafka and Redis, kill the service at random on the way, and audit the result.

A kill counts only if the service had posted in that life, and its sinks then lacked some of what had been sent. Kills
take turns to fall in a backlog and in a live feed. One clean stop makes later starts recover from a snapshot.
"""

import argparse
import json
import random
import shutil
import signal
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import redis

from benchmarks.bank import oracle
from benchmarks.bank.generate import generate
from tests.daemon.process import Daemon
from tests.kafka_client import KafkaClient, eventually, unique
from tests.servers import KafkaServer, RedisServer

BANK = Path(__file__).parents[1] / "examples" / "bank"
PARTITIONS = 2
LIVE_CHUNK = 2000
SECONDS_MAX = 240
SETTINGS = """
[adapters.bus]
type = "kafka"
brokers = "{brokers}"
inputs.accounts = {{ topic = "{accounts}" }}
inputs.rates = {{ topic = "{rates}" }}
inputs.payments = {{ topic = "{payments}" }}
outputs.journal = {{ topic = "{journal}" }}
outputs.balances = {{ topic = "{balances}" }}
outputs.ledger = {{ topic = "{ledger}" }}
outputs.daily = {{ topic = "{daily}" }}

[adapters.live]
type = "redis"
url = "{url}"
outputs.balances = {{}}
outputs.ledger = {{}}
outputs.daily = {{}}
"""


def status(daemon):
    return daemon.rows("/v1/status")[0]


def answered(daemon):
    payments = status(daemon)["inputs"]["payments"]
    return sum(payments[outcome] for outcome in ("posted", "duplicate", "parked", "rejected"))


def states(daemon):
    now = status(daemon)
    return {end["state"] for end in (*now["sinks"].values(), *now["sources"].values())}


def is_delivered(daemon):
    return all(sink["lag_commits"] == 0 for sink in status(daemon)["sinks"].values())


def latest_rows(messages):
    """What a window's topic shows."""
    return filter(None, {message.key(): message.value() for message in messages}.values())


def _keyed(line):
    return {"key": line.partition(b'"account":"')[2][:9], "value": line.rstrip()}


class Soak:
    def __init__(self, folder, brokers, url, events, seed, partitions=PARTITIONS):
        self.folder, self.random = folder, random.Random(seed)
        self.kafka, self.redis = KafkaClient(brokers), redis.Redis.from_url(url)
        names = (*oracle.INPUTS, "journal", *oracle.WINDOWS)
        self.topics = {name: self.kafka.create(unique(name), partitions) for name in names}
        self.program = folder / "program"
        self.program.mkdir()
        shutil.copy(BANK / "views.sql", self.program)
        (self.program / "postline.toml").write_text(SETTINGS.format(brokers=brokers, url=url, **self.topics))
        generate(folder, events, max(events // 50, 1), seed)
        self.producer = self.kafka.producer(compression_type="lz4", enable_idempotence=True)
        for name in ("accounts", "rates"):
            lines = (folder / f"{name}.jsonl").read_bytes().splitlines()
            self.kafka.write(self.topics[name], map(_keyed, lines), self.producer)
        self.events, self.sent, self.lines_due = events, 0, 0
        self.payments = self._payments()

    def _payments(self):
        previous = None
        with (self.folder / "payments.jsonl").open("rb") as file:
            for line in file:
                self.sent += 1
                self.lines_due += 0 if line == previous or b'"memo"' in line else 2
                previous = line
                yield _keyed(line)

    def send(self, count):
        self.kafka.write(self.topics["payments"], islice(self.payments, count), self.producer)

    def run(self, kills):
        """Returns the count of kills that fell while work was under way."""
        landed = 0
        for life in range(3 * kills):
            portion = (self.events - self.sent) // (kills - landed + 1)
            if life == kills // 2:
                self.stop_cleanly(portion // 10)
            landed += self.kill_in_live_feed(portion) if life % 2 else self.kill_in_backlog(portion)
            if landed == kills:
                break
        self.send(None)
        with Daemon(self.program) as daemon:
            eventually(lambda: answered(daemon) >= self.sent and is_delivered(daemon), SECONDS_MAX)
            self.outcomes = status(daemon)["inputs"]["payments"]
        eventually(lambda: self.lines_shown()[0] >= self.lines_due)  # A commit reaches readers a moment later.
        return landed

    def stop_cleanly(self, portion):
        self.send(portion)
        with Daemon(self.program) as daemon:
            before = answered(daemon)
            eventually(lambda: answered(daemon) > before or before == self.sent, SECONDS_MAX)
            assert daemon.stop(signal.SIGTERM) == 0

    def kill_in_backlog(self, portion):
        before = self.sent
        self.send(portion)
        with Daemon(self.program) as daemon:
            goal = self.random.randint(before + 1, before + portion * 3 // 4)
            eventually(lambda: states(daemon) == {"up"} and answered(daemon) >= goal, SECONDS_MAX)
        return self.report_kill("a backlog")

    def kill_in_live_feed(self, portion):
        with Daemon(self.program) as daemon:
            self.send(LIVE_CHUNK)
            eventually(lambda: answered(daemon) == self.sent and is_delivered(daemon), SECONDS_MAX)
            for _ in range(self.random.randint(portion // 2, portion) // LIVE_CHUNK):
                self.send(LIVE_CHUNK)
            time.sleep(self.random.uniform(0, 0.01))
        return self.report_kill("a live feed")

    def report_kill(self, when):
        in_kafka, in_redis = self.lines_shown()
        print(f"Killed in {when}: of {self.lines_due:,} lines, Kafka shows {in_kafka:,} and Redis {in_redis:,}.")
        return min(in_kafka, in_redis) < self.lines_due

    def lines_shown(self):
        sinks = self.kafka_rows("daily"), self.redis_rows("daily")
        return [sum(json.loads(row)["lines"] for row in rows) for rows in sinks]

    def kafka_rows(self, view):
        messages = self.kafka.read(self.topics[view])
        if view == "journal":
            return (message.value() for message in messages)
        return latest_rows(messages)

    def redis_rows(self, view):
        keys = iter(self.redis.keys(f"postline:{view}:*"))
        while some := list(islice(keys, 10_000)):
            yield from self.redis.mget(some)

    def faults(self):
        faults = []
        if (self.outcomes["posted"], self.outcomes["duplicate"]) != (self.events, self.sent - self.events):
            faults.append(f"{self.sent:,} payments with {self.events:,} ids were answered {self.outcomes}.")
        for name, (rows, wrong) in self.audit().items():
            print(line := f"{name}: {rows:,} rows, {wrong:,} wrong.")
            faults += [line] if wrong else []
        return faults

    def audit(self):
        """For each view in each sink: its rows, and how many are missing, repeated or unlike the oracle's."""
        database = oracle.compute(self.folder)
        shown = {("Kafka", view): self.kafka_rows(view) for view in ("journal", *oracle.WINDOWS)}
        shown |= {("Redis", view): self.redis_rows(view) for view in oracle.WINDOWS}
        return {f"{view} in {sink}": self._compare(database, view, rows) for (sink, view), rows in shown.items()}

    def _compare(self, database, view, rows):
        path, wanted = self.folder / "shown.jsonl", database.sql(f"FROM {view}")
        with path.open("wb") as file:
            file.writelines(row + b"\n" for row in rows)
        texts = ", ".join(f"{name}: 'TEXT'" for name in wanted.columns)
        casts = ", ".join(f"CAST({name} AS {kind})" for name, kind in zip(wanted.columns, wanted.types, strict=True))
        database.execute(
            f"CREATE OR REPLACE TABLE shown AS SELECT {casts} FROM read_json(?, columns={{{texts}}})", [str(path)]
        )
        wrong = database.sql(f"(FROM shown EXCEPT ALL FROM {view}) UNION ALL (FROM {view} EXCEPT ALL FROM shown)")
        return len(database.table("shown")), len(wrong)


def soak(folder, brokers, url, *, events, kills, seed):
    """Returns what went wrong."""
    run = Soak(folder, brokers, url, events, seed)
    landed = run.run(kills)
    faults = [f"Only {landed} of {kills} kills fell while work was under way."] if landed < kills else []
    return faults + run.faults()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=5_000_000)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32))
    arguments = parser.parse_args()
    print(f"Seed {arguments.seed}.")
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        with KafkaServer(folder / "kafka") as kafka, RedisServer(folder / "redis") as redis_server:
            faults = soak(folder, kafka.address, redis_server.url, **vars(arguments))
    print("\n".join(["Failed:", *faults]) if faults else f"Passed, with {arguments.kills} kills.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
