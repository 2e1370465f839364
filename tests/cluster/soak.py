"""Post the bank workload through a cluster while its members are killed, frozen, added and restarted, and audit it.

Payments keep coming throughout. Meanwhile the ledger is read from Redis again and again, and must always sum to zero.
"""

import argparse
import json
import random
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

from tests.cluster.rig import SECONDS_MAX, Cluster
from tests.kafka_client import eventually
from tests.servers import KafkaServer, RedisServer
from tests.soak import Soak

FEED_STEPS, FEED_PAUSE_SECONDS = 50, 0.1


class ClusterSoak:
    def __init__(self, bank, cluster):
        self.bank, self.cluster, self.random = bank, cluster, bank.random
        self.unbalanced, self.readings = [], 0

    def kill(self):
        name = self.victim()
        self.cluster.kill(name)
        self.cluster.settle()
        self.cluster.start(name)

    def freeze(self):
        name = self.victim()
        self.cluster.members[name].freeze()
        self.cluster.settle(*(each for each in self.cluster.members if each != name))
        self.cluster.members[name].wake()
        self.cluster.settle()

    def add(self):
        """A member with an empty folder is killed as it restores, and then takes the place of one that stops."""
        leaving, name = self.victim(), f"new{self.random.randrange(1 << 32)}"
        member = self.cluster.launch(name)
        eventually(lambda: any(path.stat().st_size for path in member.data.glob("shards/*/log/*")), SECONDS_MAX)
        self.cluster.kill(name)
        assert "Ready at" not in member.log.read_text(), "It was killed only after its restore."
        self.cluster.start(name)
        assert self.cluster.kill(leaving, signal.SIGTERM) == 0
        self.cluster.settle()

    def victim(self):
        """Every other time, the one that has the format shard."""
        head = self.cluster.owner_of("format", self.cluster.settle())
        return head if self.random.random() < 0.5 else self.random.choice(sorted(self.cluster.members))

    def run(self, members, faults):
        bank = self.bank
        bank.send(bank.events // (len(faults) + 2))
        self.cluster.start(*(f"member{number}" for number in range(members)))
        with self.watching_the_ledger():
            for done, fault in enumerate(faults):
                with self.feeding((bank.events - bank.sent) // (len(faults) - done + 1)):
                    getattr(self, fault)()
                print(f"After {fault}: {bank.sent:,} sent, {self.answered():,} answered.", flush=True)
            bank.send(None)
            eventually(lambda: self.answered() >= bank.sent and self.is_delivered(), SECONDS_MAX)
        bank.outcomes = self.cluster.settle()["inputs"]["payments"]
        eventually(lambda: bank.lines_shown()[0] >= bank.lines_due)
        print(f"The ledger was read {self.readings:,} times, and did not sum to zero in {len(self.unbalanced):,}.")
        return [*self.unbalanced[:3], *["The ledger was never read."] * (not self.readings), *bank.faults()]

    def answered(self):
        payments = self.cluster.settle()["inputs"]["payments"]
        return sum(payments[outcome] for outcome in ("posted", "duplicate", "parked", "rejected"))

    def is_delivered(self):
        """Twice, since the format shard's sinks have more to do once the others' totals have come."""
        statuses = (self.cluster.settle() for _ in range(2))
        return all(sink["lag_commits"] == 0 for status in statuses for sink in status["sinks"].values())

    @contextmanager
    def feeding(self, count):
        def feed(over):
            for step in range(FEED_STEPS):
                self.bank.send(count // FEED_STEPS)
                over.wait(FEED_PAUSE_SECONDS * (1 + step / 10))

        with _beside(feed):
            yield

    @contextmanager
    def watching_the_ledger(self):
        def watch(over):
            keys = []
            while not over.wait(0.01):
                if self.readings % 100 == 0 or not keys:
                    keys = self.bank.redis.keys("postline:ledger:*")
                if keys:
                    self.read_ledger(keys)

        with _beside(watch):
            yield

    def read_ledger(self, keys):
        total = sum(Decimal(json.loads(row)["usd"]) for row in self.bank.redis.mget(keys))
        if total and len(self.bank.redis.keys("postline:ledger:*")) == len(keys):
            self.unbalanced.append(f"The ledger in Redis summed to {total}.")
        self.readings += 1


@contextmanager
def _beside(work):
    """`work` is given an event, which is set as the block ends."""
    with ThreadPoolExecutor(1) as thread:
        working = thread.submit(work, over := threading.Event())
        try:
            yield
        finally:
            over.set()
        working.result()


def soak(folder, brokers, url, *, events, members, shards, faults, seed):
    """Returns what went wrong."""
    bank = Soak(folder, brokers, url, events, seed, partitions=shards)
    views, settings = ((bank.program / name).read_text() for name in ("views.sql", "postline.toml"))
    with Cluster(folder, brokers, views, settings, shards=shards, session=5) as cluster:
        return ClusterSoak(bank, cluster).run(members, faults)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=5_000_000)
    parser.add_argument("--members", type=int, default=3)
    parser.add_argument("--shards", type=int, default=8)
    parser.add_argument("--faults", nargs="*", choices=["kill", "freeze", "add"], default=["kill", "freeze", "add"] * 2)
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in this new folder, and leave it")
    arguments = vars(parser.parse_args())
    print(f"Seed {arguments['seed']}.", flush=True)
    with tempfile.TemporaryDirectory() as place:
        (folder := arguments.pop("keep") or Path(place)).mkdir(exist_ok=True)
        with KafkaServer(folder / "kafka") as kafka, RedisServer(folder / "redis") as redis_server:
            started = time.monotonic()
            faults = soak(folder, kafka.address, redis_server.url, **arguments)
    print("\n".join(["Failed:", *faults]) if faults else f"Passed, in {time.monotonic() - started:.0f} s.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
