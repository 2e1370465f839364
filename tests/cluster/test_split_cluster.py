"""Two members and two shards, judged by one service that is given the same."""

import json
import re
from collections import Counter

import pytest
import redis
from prometheus_client.parser import text_string_to_metric_families

from postline.daemon.client import Client
from tests.cluster.rig import TOKEN, Cluster, Member
from tests.kafka_client import KafkaClient, eventually, unique
from tests.servers import RedisServer

VIEWS = """
CREATE STREAM payments (
    id BIGINT, account TEXT NOT NULL, currency TEXT NOT NULL, amount DECIMAL(18, 2) NOT NULL, PRIMARY KEY (account, id)
) WITH (common_key = account);
CREATE WINDOW rates (currency TEXT PRIMARY KEY, rate DECIMAL(6, 2) NOT NULL);
CREATE STREAM day_ends (day DATE NOT NULL);

CREATE OUTPUT STREAM journal (account TEXT NOT NULL, gl TEXT NOT NULL, usd DECIMAL(28, 4) NOT NULL);
CREATE CHECK double_entry ON journal (SUM(usd) = 0);
CREATE VIEW balances AS SELECT account, SUM(usd) AS usd FROM journal WHERE gl = 'customer' GROUP BY account;
CREATE VIEW ledger AS SELECT gl, SUM(usd) AS usd FROM journal GROUP BY gl;

CREATE LOCAL VIEW priced AS
SELECT p.account, p.amount * r.rate AS usd FROM payments p JOIN rates r ON r.currency = p.currency;
INSERT INTO journal SELECT account, 'customer', usd FROM priced UNION ALL SELECT account, 'cash', -usd FROM priced;

CREATE LOCAL VIEW fees AS SELECT b.account FROM day_ends d CROSS JOIN balances b;
INSERT INTO journal SELECT account, 'customer', -1 FROM fees UNION ALL SELECT account, 'fees', 1 FROM fees;
"""
JOBS = """
[jobs.close.steps]
late = { load = "late.csv", into = "payments" }
fees = { after = ["late"], post = "day_ends", record = { day = "2026-03-31" } }
trial = { after = ["fees"], check = "SELECT usd = (SELECT count(*) FROM balances) FROM ledger WHERE gl = 'fees'" }
export = { after = ["trial"], export = "balances", to = "balances.csv" }
"""
ADAPTERS = """
[adapters.bus]
type = "kafka"
brokers = "{brokers}"
inputs.payments = {{ topic = "{payments}" }}
dead_letters = {{ topic = "{letters}" }}

[adapters.live]
type = "redis"
url = "{url}"
outputs.balances = {{}}
outputs.ledger = {{}}
"""
BY_SIGN = "AS SELECT gl, usd > 0 AS is_credit, SUM(usd) AS usd FROM journal GROUP BY gl, usd > 0"
ACCOUNTS = [f"a:{number}%" for number in range(12)]


def payments(first, count, currency="EUR"):
    return [
        {"id": n, "account": ACCOUNTS[n % len(ACCOUNTS)], "currency": currency, "amount": f"{n}.25"}
        for n in range(first, first + count)
    ]


def in_order(rows):
    return sorted(rows, key=json.dumps)


class Both:
    """Whatever is asked of it is asked of a member and of the single service, which must agree."""

    def __init__(self, cluster, single, live, kafka, topics):
        self.cluster, self.single, self.live, self.kafka, self.topics = cluster, single, live, kafka, topics
        self.turn = 0

    @property
    def member(self):
        self.turn += 1
        members = [*self.cluster.members.values()]
        return members[self.turn % len(members)]

    def post(self, name, *records):
        body = "\n".join(each if isinstance(each, str) else json.dumps(each) for each in records)
        ours, theirs = (json.loads(each.request(f"/v1/inputs/{name}", body)[1]) for each in (self.member, self.single))
        assert ours | {"commit": 0} == theirs | {"commit": 0}
        return ours

    def rows(self, path):
        ours = in_order(self.member.rows(path))
        assert ours == in_order(self.single.rows(path))
        return ours

    def query(self, sql):
        ours = self.member.query(sql)
        assert ours == self.single.query(sql)
        return ours

    def audit(self):
        for view in ("balances", "ledger"):
            rows = self.rows(f"/v1/views/{view}")
            eventually(lambda view=view, rows=rows: self.in_redis(view) == rows)

    def in_redis(self, view):
        keys = self.live.keys(f"postline:{view}:*")
        return in_order(map(json.loads, self.live.mget(keys))) if keys else []

    def apply(self, folder, views, *options):
        changed = self.cluster.write(folder / "ours", views, self.cluster.settings)
        (folder / "theirs").mkdir(exist_ok=True)
        (folder / "theirs/views.sql").write_text(views)
        results = (
            self.member.command("apply", changed, "--json", *options),
            self.single.command("apply", folder / "theirs", "--json", *options),
        )
        assert [each.returncode for each in results] == [0, 0], [each.stderr for each in results]
        return [json.loads(each.stdout) for each in results]


@pytest.fixture(scope="module")
def both(cluster_kafka, tmp_path_factory):
    folder, kafka = tmp_path_factory.mktemp("split"), KafkaClient(cluster_kafka.address)
    topics = {"payments": kafka.create(unique("payments"), 4), "letters": unique("letters")}
    (alone := folder / "alone").mkdir()
    (alone / "views.sql").write_text(VIEWS)
    (alone / "postline.toml").write_text(JOBS)
    with RedisServer(folder / "redis") as live:
        settings = ADAPTERS.format(brokers=kafka.address, url=live.url, **topics) + JOBS
        with Cluster(folder, kafka.address, VIEWS, settings, shards=2) as cluster:
            cluster.settings = settings
            single = cluster.push(Member(alone, folder / "single").launch())
            cluster.start("a", "b")
            both = Both(cluster, single.await_ready(), redis.Redis.from_url(live.url), kafka, topics)
            both.post("rates", {"currency": "EUR", "rate": 2}, {"currency": "EUR", "rate": "many"})
            yield both


def test_each_line_of_a_post_gets_its_own_answer_and_totals_can_be_read_at_once(both):
    bad = ["{", "", {"id": 1, "currency": "EUR", "amount": 1}, payments(3, 1)[0] | {"amount": 0}]
    reply = both.post("payments", *payments(0, 30), *bad, *payments(2, 3), *payments(40, 3, "CHF"))
    assert [reply[each] for each in ("posted", "duplicate", "parked", "rejected")] == [30, 3, 3, 3]
    assert len(both.rows("/v1/views/ledger")) == 2
    assert len(both.rows("/v1/views/balances?account=a:3%25")) == 1
    assert len(both.rows("/v1/views/balances?account=a:3%25&account=a:4%25&account=a:5%25")) == 3
    assert all(both.member.rows(f"/shards/{shard}/v1/views/balances") for shard in "01")
    both.audit()


def test_a_query_reads_the_windows_and_streams_of_every_shard(both):
    both.post("payments", *payments(100, 20))
    assert both.query("SELECT * FROM balances WHERE account = 'a:7%'")
    assert both.query("SELECT b.account, b.usd / l.usd AS share FROM balances b, ledger l WHERE gl = 'cash' ORDER BY 1")
    assert both.query("SELECT gl, count(*), sum(usd) FROM journal GROUP BY ALL ORDER BY 1")
    assert both.query("SELECT count(*) AS n FROM payments JOIN rates USING (currency) WHERE id >= 100") == [{"n": 20}]
    page = json.dumps({"sort": [{"column": "usd", "descending": True}], "offset": 2, "limit": 5})
    ours, theirs = (json.loads(each.request("/v1/pages/balances", page)[1]) for each in (both.member, both.single))
    assert (ours["rows"], ours["matching"]) == (theirs["rows"], len(ACCOUNTS))


def test_a_row_is_traced_and_followed_on_its_shard(both):
    *lines, total = both.member.rows("/v1/trace/balances?account=a:7%25")
    assert (len(lines), "total" in total) == (len(both.single.rows("/v1/trace/balances?account=a:7%25")) - 1, True)
    changes = Client(both.member.url).subscribe("balances", {"account": "a:7%"})
    next(changes)
    both.post("payments", payments(7, 1)[0] | {"id": 150})
    assert [row["account"] for row in next(changes).rows] == ["a:7%"]
    changes.close()
    for path, told in [
        ("/v1/trace/ledger?gl=cash", "made across shards"),
        ("/v1/changes/balances", "/shards/SHARD"),
        ("/v1/views/balances?_as_of=1", "/shards/SHARD"),
        ("/shards/7/v1/status", "The shards are 0, 1, format"),
    ]:
        assert told in json.loads(both.member.request(path)[1])["error"]


def test_nobody_but_a_member_writes_to_one_shard(both):
    for path in ("/shards/0/v1/inputs/rates", "/shards/format/totals", "/shards/format/v1/admin/apply"):
        assert both.member.request(path, "{}")[0] == 401
        assert both.member.request(path, "{}", {"Authorization": f"Bearer {TOKEN}"})[0] == 403


def test_rejects_and_parked_events_are_listed_once_and_retried_by_number(both):
    both.post("payments", *payments(200, 6, "JPY"), *(each | {"amount": "x"} for each in payments(210, 6)))
    for kind in ("rejects", "parked"):
        ours, theirs = (each.rows(f"/v1/{kind}") for each in (both.member, both.single))
        assert Counter(each["original"] for each in ours) == Counter(each["original"] for each in theirs)
        assert len({each["event"] for each in ours}) == len(ours)
        assert both.member.rows(f"/v1/{kind}?offset=2&limit=3") == ours[2:5]
        assert both.member.rows(f"/v1/{kind}?event={ours[-1]['event']}") == ours[-1:]
    for service in (both.member, both.single):
        events = [each["event"] for each in service.rows("/v1/rejects?input=payments") if '"x"' in each["original"]]
        assert service.admin("rejects/retry", events=events, values={"amount": 1})["posted"] == 6
        assert service.admin("parked/drop", where={"input": "payments"})["dropped"] >= 6
    (rate,) = both.member.rows("/v1/rejects?input=rates")
    (skipped,) = both.member.admin("rejects/retry", events=[rate["event"]], values={"rate": 9})["outcomes"]
    assert (skipped["event"], "post a corrected one" in skipped["reason"]) == (rate["event"], True)
    eventually(lambda: in_order(both.member.rows("/v1/views/ledger")) == in_order(both.single.rows("/v1/views/ledger")))
    both.audit()


def test_a_record_on_the_wrong_partition_is_rejected_and_not_posted(both):
    stray = payments(300, 1)[0]
    both.kafka.write(both.topics["payments"], [{"value": json.dumps(stray), "partition": n} for n in (0, 1)])
    both.single.post("payments", stray)

    def strays():
        return [each for each in both.member.rows("/v1/rejects") if "belongs to shard" in each["reason"]]

    (reject,) = eventually(strays)
    assert (reject["code"], json.loads(reject["original"])) == ("bad_value", stray)
    eventually(lambda: in_order(both.member.rows("/v1/views/ledger")) == in_order(both.single.rows("/v1/views/ledger")))
    both.audit()
    eventually(lambda: len([*both.kafka.read(both.topics["letters"])]) == 1 + len(both.single.rows("/v1/rejects")) + 6)


def test_the_status_and_the_metrics_count_each_event_once(both):
    ours, theirs = both.cluster.settle(), both.single.status()
    assert ours["inputs"]["rates"] == theirs["inputs"]["rates"]
    assert ours["inputs"]["payments"]["posted"] == theirs["inputs"]["payments"]["posted"]
    assert all(ours["windows"][name]["rows"] == each["rows"] for name, each in theirs["windows"].items())
    families = (
        text_string_to_metric_families(m.request("/metrics")[1].decode()) for m in both.cluster.members.values()
    )
    samples = [sample for each in families for family in each for sample in family.samples]
    roles = Counter(
        (each.labels["shard"], each.labels["role"]) for each in samples if each.name == "postline_shard_role"
    )
    assert roles == {(shard, role): 1 for shard in ("0", "1", "format") for role in ("owner", "standby")}
    posted = Counter()
    for each in (
        each for each in samples if each.name == "postline_events_total" and each.labels["outcome"] == "posted"
    ):
        posted[each.labels["input"]] += each.value
    assert posted == {name: each["posted"] for name, each in theirs["inputs"].items()}
    shown = both.member.command("status").stdout
    assert re.search(rf"format +{ours['cluster']['shards'][2]['owner']}", shown), shown


def test_a_job_posts_once_on_every_shard_though_its_member_is_killed(both):
    cluster, rows = both.cluster, [",".join(map(str, each.values())) for each in payments(400, 20)]
    for folder in (cluster.program, cluster.folder / "alone"):
        (folder / "late.csv").write_text("\n".join(["id,account,currency,amount", *rows]))
    assert both.single.command("job", "run", "close").returncode == 0
    head = cluster.owner_of("format", cluster.settle())
    (other,) = (member for name, member in cluster.members.items() if name != head)
    assert other.request("/v1/jobs/close/runs", "", {"Authorization": f"Bearer {TOKEN}"})[0] == 200
    eventually(lambda: other.status()["inputs"]["day_ends"]["posted"])
    cluster.kill(head)
    eventually(lambda: other.request("/v1/jobs/close/runs/last")[0] == 200)
    eventually(lambda: other.rows("/v1/jobs/close/runs/last")[0]["status"] != "running")
    assert other.rows("/v1/jobs/close/runs/last")[0]["status"] == "completed"
    exports = (
        sorted((each / "balances.csv").read_text().splitlines()) for each in (cluster.program, cluster.folder / "alone")
    )
    assert next(exports) == next(exports)
    both.audit()


@pytest.mark.parametrize(
    ("old", "new", "history"),
    [
        ("CREATE VIEW ledger", "CREATE VIEW volume AS SELECT count(*) AS n FROM payments; CREATE VIEW ledger", []),
        (
            "SUM(usd) AS usd FROM journal GROUP BY gl",
            "SUM(usd) AS usd, count(*) AS n FROM journal GROUP BY gl",
            ["rebuild"],
        ),
        ("p.amount * r.rate", "-p.amount * r.rate", ["keep"]),
        ("AS SELECT gl, SUM(usd) AS usd FROM journal GROUP BY gl", BY_SIGN, ["rebuild"]),
        (
            "CREATE VIEW ledger",
            "CREATE VIEW volume AS SELECT count(*) AS n FROM payments; CREATE VIEW ledger",
            ["rebuild"],
        ),
    ],
)
def test_a_program_is_applied_on_every_shard(both, tmp_path, old, new, history):
    ours, theirs = both.apply(tmp_path, VIEWS.replace(old, new), *(f"--history={each}" for each in history))
    assert [ours[each] for each in ("added", "changed", "removed")] == [
        theirs[each] for each in ("added", "changed", "removed")
    ]
    assert ours["windows"].get("balances") == theirs["windows"].get("balances")
    both.post("payments", *payments(500 + 20 * ours["version"], 20))
    both.audit()
    if "volume" in new:
        assert both.rows("/v1/views/volume")
