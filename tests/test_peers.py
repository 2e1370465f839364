"""The harness that races Postline beside its peers: Postline alone, at a tiny size, and the audit's power to fail."""

import json
from functools import partial

import duckdb
import pytest

from benchmarks.peers import drain, plan
from benchmarks.peers.__main__ import parse, race
from benchmarks.peers.audit import audit, published
from benchmarks.peers.broker import broker
from benchmarks.peers.chart import chart
from benchmarks.peers.datasets import Dataset
from benchmarks.peers.report import report
from benchmarks.peers.results import Results
from benchmarks.peers.trials import Entry
from benchmarks.peers.workloads import BANK, WORKLOADS
from tests.servers.kafka import SHORT_LIVED

EVENTS, ACCOUNTS = 1_000, 50


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("peers")


@pytest.fixture(scope="module")
def own_broker(cache):
    """The harness deletes every topic that is not its own, so it cannot share a broker."""
    with broker(cache / "kafka", *SHORT_LIVED) as running:
        yield running


def test_postline_passes_the_audit_on_each_workload(cache, own_broker):
    sizes = f"--events {EVENTS} --accounts {ACCOUNTS}"
    options = parse([*f"--contenders postline --modes drain --runs 1 {sizes} --cache".split(), str(cache)])
    race(options, own_broker, Results(cache / "results.json"))
    trials = Results(cache / "results.json").trials
    assert [(trial["workload"], trial.get("fault")) for trial in trials] == [(name, None) for name in WORKLOADS]
    assert all(trial["peak_mb"] > 0 and trial["first_posting_s"] > 0 for trial in trials)


def test_the_audit_counts_a_wrong_a_missing_a_doubled_and_an_aborted_record(cache, own_broker):
    dataset = Dataset(cache, BANK, EVENTS, ACCOUNTS)
    rows = {
        view: duckdb.read_parquet(str(dataset.expected(view))).to_arrow_table().to_pylist() for view in BANK.outputs
    }
    spell = partial(json.dumps, default=str)
    own_broker.clear(BANK.outputs)
    sender = own_broker.producer(transactional_id="audited")

    def faults_after(view, records, end=sender.commit_transaction):
        sender.begin_transaction()
        own_broker.write(view, records, sender)
        end()
        return audit(dataset, partial(published, own_broker))

    for view in BANK.outputs[1:]:
        own_broker.write(view, [{"key": str(n), "value": spell(row)} for n, row in enumerate(rows[view])])
    first, *others = map(spell, rows["journal"])
    balance = rows["balances"][0]
    assert faults_after("journal", others) == {"journal": 1}
    assert faults_after("journal", [first], sender.abort_transaction) == {"journal": 1}
    assert faults_after("journal", [first]) == {}
    a_cent_out = spell(balance | {"usd": f"{float(balance['usd']) + 0.01:.2f}"})
    assert faults_after("balances", [{"key": "0", "value": a_cent_out}]) == {"balances": 2}
    assert faults_after("journal", [first]) == {"balances": 2, "journal": 1}


def test_the_rate_leaves_out_the_warm_up_and_the_last_commit():
    marks = [(10, 9, 8, 1), (30, 10, 9, 1), (60, 11, 12, 1), (90, 12, 13, 1), (100, 50, 14, 1)]
    figures = drain.figures([drain.Mark(*mark) for mark in marks])
    assert [figures[name] for name in ("events_per_s", "events_per_cpu_s", "first_posting_s")] == [30, 15, 9]


def test_verdicts_come_from_medians_and_a_run_that_failed_leaves_none(tmp_path):
    results = Results(tmp_path / "results.json")
    runs = {"postline": (900, 600, 100), "kafka-streams": (200, 150, 300), "flink": (10, None, 10)}
    for name, rates in runs.items():
        for run, rate in enumerate(rates, 1):
            figures = {"events_per_s": rate, "events_per_cpu_s": rate + 100} if rate else {"fault": "Wrong rows"}
            results.add(Entry("drain", "bank", name, EVENTS, ACCOUNTS, 0), run, figures)
    text = report(results)
    assert "| 600 (100 to 900) |" in text
    assert "a second: 3x Kafka Streams (goal 5x) | 3.00x | met |" in text
    assert "per CPU second: 3x Kafka Streams (goal 5x) | 2.33x | MISSED |" in text
    assert "Bank, events a second: 6x Flink SQL (goal 10x) |  | not measured |" in text
    assert [title in chart(results) for title in ("Kafka Streams", "Flink")] == [True, False]


def test_contenders_take_turns_to_go_first(tmp_path):
    options = parse(["--modes", "drain", "--workloads", "q17"])
    order = plan.order(plan.heats(options), 2, Results(tmp_path / "results.json"))
    assert [entry.contender for entry, _ in order] == ["postline", "flink", "flink", "postline"]


def test_later_runs_of_latency_repeat_only_the_best_peers_best_interval(tmp_path):
    p99 = {("kafka-streams", 100): 150, ("kafka-streams", 30): 90, ("kafka-streams", 10): 95, ("quix", 100): None}
    options = parse(["--modes", "latency", "--contenders", "kafka-streams", "quix"])
    results, tried = Results(tmp_path / "results.json"), []
    for entry, run in plan.order(plan.heats(options), 2, results):
        tried.append((entry.contender, entry.commit_ms))
        results.add(entry, run, {"p99_ms": p99[tried[-1]]} if p99[tried[-1]] else {"behind_s": 6})
    assert tried == [*p99, ("kafka-streams", 30)]
