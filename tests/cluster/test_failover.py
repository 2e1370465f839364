"""One shard and its standby, on a program that cannot be split."""

import json
import signal
from importlib.resources import files

import pytest
import redis

from tests.cluster.rig import ENVIRONMENT, Cluster
from tests.daemon.process import postline
from tests.kafka_client import KafkaClient, eventually, unique
from tests.servers import RedisServer

VIEWS = (files("postline.daemon") / "cli/programs/starter/views.sql").read_text()
SETTINGS = """
[jobs.close.steps]
export = {{ export = "balances", to = "balances.csv" }}

[adapters.bus]
type = "kafka"
brokers = "{brokers}"
outputs.journal = {{ topic = "{journal}" }}

[adapters.live]
type = "redis"
url = "{url}"
outputs.balances = {{}}
"""


class Pair:
    def __init__(self, cluster, kafka, journal, live):
        self.cluster, self.kafka, self.journal, self.live, self.sent = cluster, kafka, journal, live, []

    def roles(self):
        owner = self.cluster.owner_of("0", self.cluster.settle())
        return owner, next(name for name in self.cluster.members if name != owner)

    def pay(self, name, amount=1):
        self.sent.append(transfer := {"id": f"t{len(self.sent)}", "payer": "bank", "payee": "shop", "amount": amount})
        return self.cluster.members[name].post("transfers", transfer)

    def balance(self, name):
        (row,) = self.cluster.members[name].rows("/v1/views/balances?account=shop")
        return row["balance"]

    def audit(self):
        """Every member and every sink has each transfer once."""
        due = f"{sum(each['amount'] for each in self.sent)}.00"
        eventually(lambda: all(self.balance(name) == due for name in self.cluster.members))
        eventually(lambda: json.loads(self.live.get("postline:balances:shop") or "{}").get("balance") == due)
        eventually(lambda: len(self.lines()) >= 2 * len(self.sent))
        assert self.lines() == sorted(2 * [each["id"] for each in self.sent])

    def lines(self):
        return sorted(json.loads(message.value())["id"] for message in self.kafka.read(self.journal))


@pytest.fixture(scope="module")
def pair(cluster_kafka, tmp_path_factory):
    folder, brokers, journal = tmp_path_factory.mktemp("pair"), cluster_kafka.address, unique("journal")
    with RedisServer(folder / "redis") as live:
        settings = SETTINGS.format(brokers=brokers, journal=journal, url=live.url)
        with Cluster(folder, brokers, VIEWS, settings) as cluster:
            cluster.settings = settings
            cluster.start("a", "b")
            accounts = [{"account": name, "owner": name, "overdraft": 10**9} for name in ("bank", "shop")]
            assert cluster.members["a"].post("accounts", *accounts)["posted"] == 2
            yield Pair(cluster, KafkaClient(brokers), journal, redis.Redis.from_url(live.url))


def test_a_standby_passes_writes_on_and_reads_them_from_its_own_books(pair):
    owner, standby = pair.roles()
    assert pair.pay(standby, 5)["posted"] == 1
    pair.cluster.members[owner].freeze()
    try:
        assert pair.balance(standby) == "5.00"
        assert pair.cluster.members[standby].query("SELECT count(*) AS n FROM journal") == [{"n": 2}]
    finally:
        pair.cluster.members[owner].wake()
    pair.audit()


def test_the_standby_takes_over_from_a_killed_owner_with_its_ids_and_its_jobs_wait_for_the_storage(pair):
    (owner, standby), storage = pair.roles(), pair.cluster.folder / "storage"
    heir = pair.cluster.members[standby]
    pair.pay(owner)
    assert heir.command("job", "run", "close").returncode == 0
    away = storage.rename(storage.with_name("away"))
    try:
        pair.cluster.kill(owner)
        assert pair.pay(standby)["posted"] == 1
        assert heir.post("transfers", pair.sent[-2])["duplicate"] == 1
        code, body = heir.request("/v1/jobs")
        assert (code, b"is missing" in body) == (503, True)
        assert "is missing" in heir.command("snapshot").stderr
    finally:
        away.rename(storage)
    eventually(lambda: heir.request("/v1/jobs/close/runs/1")[0] == 200)
    pair.cluster.start(owner)
    assert pair.roles() == (standby, owner)
    pair.audit()


def test_an_owner_that_wakes_after_its_session_acknowledges_nothing_and_becomes_the_standby(pair):
    owner, standby = pair.roles()
    pair.cluster.members[owner].freeze()
    pair.cluster.settle(standby)
    pair.pay(standby)
    pair.cluster.members[owner].wake()
    pair.sent.append(transfer := {"id": "to-the-sleeper", "payer": "bank", "payee": "shop", "amount": 7})
    code, _ = pair.cluster.members[owner].request("/v1/inputs/transfers", json.dumps(transfer))
    again = pair.cluster.members[standby].post("transfers", transfer)
    assert (code, again["posted"], again["duplicate"]) in [(502, 1, 0), (200, 0, 1)]
    assert pair.roles() == (standby, owner)
    pair.audit()


def test_posting_waits_out_a_broker_and_loses_nothing(pair, cluster_kafka):
    owner, _ = pair.roles()
    cluster_kafka.kill()
    cluster_kafka.start()
    assert pair.pay(owner)["posted"] == 1
    pair.audit()


def test_a_program_is_applied_through_the_standby_and_outlives_both_members_and_their_disks(pair, tmp_path):
    cluster, (owner, standby) = pair.cluster, pair.roles()
    views = VIEWS + "CREATE VIEW turnover AS SELECT SUM(amount) AS amount FROM transfers;"
    changed = cluster.write(tmp_path / "changed", views.replace("-t.amount AS", "0 - t.amount AS"), cluster.settings)
    refused = cluster.members[standby].command("apply", changed)
    assert (refused.returncode, "This changes journal" in refused.stderr) == (1, True)
    added = cluster.write(tmp_path / "added", views, cluster.settings + "outputs.turnover = {}\n")
    applied = cluster.members[standby].command("apply", added)
    assert applied.returncode == 0, applied.stderr
    assert cluster.kill(owner, signal.SIGTERM) == 0
    pair.pay(standby)
    assert cluster.kill(standby, signal.SIGTERM) == 0

    cluster.start("c")  # From the folder that has the old program.
    pair.pay("c")
    due = {"amount": f"{sum(each['amount'] for each in pair.sent)}.00"}
    assert cluster.members["c"].rows("/v1/views/turnover") == [due]
    eventually(lambda: json.loads(pair.live.get("postline:turnover")) == due)
    assert "by replaying 0" in cluster.members["c"].log.read_text()
    pair.audit()


@pytest.mark.parametrize(
    ("old", "new", "environment", "told"),
    [
        ("", "", {"POSTLINE_ADMIN_TOKEN": "the-token-of-another-cluster"}, "another POSTLINE_ADMIN_TOKEN"),
        ("COUNT(*) AS lines", "COUNT(*) AS legs", {}, "The cluster runs a different program"),
    ],
)
def test_a_stranger_is_refused_and_disturbs_nobody(pair, tmp_path, old, new, environment, told):
    program = pair.cluster.write(tmp_path / "stranger", VIEWS.replace(old, new))
    result = postline("run", program, "--listen", "127.0.0.1:0", env=ENVIRONMENT | environment)
    assert (result.returncode, told in result.stderr) == (1, True), result.stderr
    pair.pay(next(iter(pair.cluster.members)))
    pair.audit()
