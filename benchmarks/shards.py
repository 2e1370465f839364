"""What a cluster costs: CPU time an event beside a single service's, and how soon a standby takes over."""

import argparse
import json
import statistics
import tempfile
import time
from decimal import Decimal
from pathlib import Path

import psutil
import redis

from benchmarks.bank import oracle
from benchmarks.stages import OUTPUTS
from benchmarks.verdicts import report as verdict
from postline.daemon.cluster.membership import BEAT_SECONDS
from tests.cluster.rig import Cluster, Member
from tests.kafka_client import eventually, unique
from tests.servers import KafkaServer, RedisServer
from tests.soak import Soak

PARTITIONS, SESSION_SECONDS, POLL_SECONDS = 8, 6, 0.25
# Until its topic exists nothing is read, so every shard has compiled before the first event.
STARTING_GUN = "CREATE WINDOW gun (n BIGINT PRIMARY KEY);"
CONTENDERS = {  # Their shards, and their members.
    "One service": (None, 1),
    "1 shard": (1, 1),
    "2 shards": (2, 1),
    "8 shards": (8, 1),
    "8 shards, with standbys": (8, 2),
}
LARGE = """
CREATE STREAM moves (account BIGINT NOT NULL, amount DECIMAL(18, 2) NOT NULL);
CREATE VIEW balances AS SELECT account, SUM(amount) AS balance FROM moves GROUP BY account;
"""
POST_ROWS = 500_000


def cpu_seconds(*processes):
    return sum(sum(psutil.Process(each.pid).cpu_times()[:2]) for each in processes)


def is_drained(member, sent):
    time.sleep(POLL_SECONDS)
    status = member.status()
    answered = sum(status["inputs"]["payments"][outcome] for outcome in ("posted", "duplicate"))
    return answered == sent and all(sink["lag_commits"] == 0 for sink in status["sinks"].values())


def drain(folder, bank, kafka, shards, members):
    """The CPU seconds of Postline and of the broker, from Kafka to Kafka. The ledger must be right."""
    gun, outputs = unique("gun"), {name: bank.kafka.create(unique(name), PARTITIONS) for name in OUTPUTS}
    uses = {f"inputs.{name}": bank.topics[name] for name in oracle.INPUTS} | {"inputs.gun": gun}
    uses |= {f"outputs.{name}": topic for name, topic in outputs.items()}
    settings = f'[adapters.bus]\ntype = "kafka"\nbrokers = "{kafka.address}"\n'
    settings += "".join(f'{use} = {{ topic = "{topic}" }}\n' for use, topic in uses.items())
    views = oracle.PROGRAM.read_text() + STARTING_GUN
    with Cluster(folder, kafka.address, views, settings, shards=shards or 1, session=SESSION_SECONDS) as cluster:
        if shards:
            cluster.start(*map(str, range(members)))
        else:
            (cluster.program / "postline.toml").write_text(settings)
            cluster.members["0"] = cluster.enter_context(Member(cluster.program, folder / "0"))
        first, processes = cluster.members["0"], [each.process for each in cluster.members.values()]
        eventually(lambda: first.status()["sinks"]["bus"]["state"] == "up")
        before = cpu_seconds(*processes), cpu_seconds(kafka.process)
        bank.kafka.create(gun)
        eventually(lambda: is_drained(first, bank.sent), 600)
        spent = cpu_seconds(*processes) - before[0], cpu_seconds(kafka.process) - before[1]
        ledger = sorted(
            (r["gl"], r["cost_centre"], Decimal(r["usd"]), r["lines"]) for r in first.rows("/v1/views/ledger")
        )
    for topic in [*outputs.values(), *[f"postline-{cluster.group}-log"] * bool(shards)]:
        bank.kafka.delete(topic)
    return spent, ledger


def costs(folder, kafka, live, events, turns):
    bank = Soak(folder, kafka.address, live.url, events, seed=1, partitions=PARTITIONS)
    bank.send(None)
    right, spent = sorted(oracle.compute(folder).table("ledger").fetchall()), {name: [] for name in CONTENDERS}
    for _ in range(turns):
        for name, shape in CONTENDERS.items():
            with tempfile.TemporaryDirectory(dir=folder) as own:
                seconds, ledger = drain(Path(own), bank, kafka, *shape)
            if ledger != right:
                raise SystemExit(f"The ledger of {name} is wrong.")
            spent[name].append(seconds)
    medians = {
        name: [1e9 * statistics.median(each) / events for each in zip(*spent[name], strict=True)] for name in spent
    }
    for name, (ours, brokers) in medians.items():
        ratio = ours / medians["One service"][0]
        figure = f"{ratio:.2f}x ({ours:,.0f} ns an event, and the broker {brokers:,.0f})"
        if CONTENDERS[name][0] and CONTENDERS[name][1] == 1:
            verdict(name, figure, "at most 1.5x", ratio <= 1.5)
        else:
            print(f"{name:<33} {figure}", flush=True)


def takeover(folder, kafka, live, rows):
    """The group notices when the session has passed since the owner's last heartbeat."""
    settings = f'[adapters.live]\ntype = "redis"\nurl = "{live.url}"\noutputs.balances = {{}}\n'
    with Cluster(folder, kafka.address, LARGE, settings, session=SESSION_SECONDS) as cluster:
        name = cluster.owner_of("0", cluster.start("a", "b"))
        owner, (standby,) = cluster.members[name], [each for n, each in cluster.members.items() if n != name]
        for first in range(0, rows, POST_ROWS):
            lines = b"".join(b'{"account":%d,"amount":1}\n' % n for n in range(first, min(first + POST_ROWS, rows)))
            assert json.loads(owner.request("/v1/inputs/moves", lines)[1])["rejected"] == 0
        eventually(lambda: owner.status()["sinks"]["live"]["lag_commits"] == 0, 300)
        until = time.monotonic() + 10
        while time.monotonic() < until:  # It is killed under a live feed.
            owner.post("moves", *({"account": n, "amount": 0} for n in range(0, rows, rows // 100)))
        noticed = time.monotonic() + SESSION_SECONDS - BEAT_SECONDS
        cluster.kill(name)
        standby.post("moves", {"account": rows - 1, "amount": 1})
        posted, client = time.monotonic() - noticed, redis.Redis.from_url(live.url)
        eventually(lambda: json.loads(client.get(f"postline:balances:{rows - 1}"))["balance"] == "2.00")
        shown = time.monotonic() - noticed
        assert standby.status()["windows"]["balances"]["rows"] == rows
    figure = f"{posted:.2f} s to a commit, and {shown:.2f} s to Redis ({rows:,} rows)"
    verdict("Takeover, once noticed", figure, "under 2 s", shown < 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=5_000_000, help="0 leaves that part out")
    parser.add_argument("--rows", type=int, default=10_000_000, help="0 leaves that part out")
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        with KafkaServer(folder / "kafka") as kafka, RedisServer(folder / "redis") as live:
            if arguments.events:
                (folder / "costs").mkdir()
                costs(folder / "costs", kafka, live, arguments.events, arguments.turns)
            if arguments.rows:
                takeover(folder, kafka, live, arguments.rows)


if __name__ == "__main__":
    main()
