"""`postline status`, `--json` on every command, and the metrics of a service that is stuck or has shards."""

import asyncio
import json
import os
import pty
import re
import signal
import subprocess
import threading
from copy import deepcopy

import msgspec
import pytest
from prometheus_client.parser import text_string_to_metric_families

from postline.daemon import metrics
from postline.daemon.cli import main
from postline.daemon.cli.overview import overview
from postline.daemon.cli.screen import screen
from postline.daemon.status import Status, status_of
from tests.daemon.harness import MemorySink, MemorySource, account, delivered, in_loop, move, post, running
from tests.daemon.process import POSTLINE, Daemon

PRINT_NO_DATA = {"demo", "init", "run"}
HOSTILE = "[bold red]x[/] \x1b[2J\x9b\n"


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ledger")
    assert main(["init", str(folder)]) == 0
    with Daemon(folder) as daemon:
        for name in ("accounts", "transfers"):
            assert main(["post", name, str(folder / f"{name}.jsonl"), "--url", daemon.url]) == 0
        daemon.post("transfers", {"id": "t8"}, {"id": "t9", "payer": "new", "payee": "shop", "amount": 1})
        yield folder, daemon.url


@pytest.fixture(scope="module")
def status(tmp_path_factory):
    async def take():
        adapters = {"sinks": [MemorySink("balances")], "sources": [MemorySource("moves")]}
        async with running(tmp_path_factory.mktemp("data"), **adapters) as service:
            await post(service, "accounts", account("A"))
            await post(service, "moves", move(1), move(2, "B"))
            await delivered(service)
            return json.loads(msgspec.json.encode(await status_of(service)))

    return asyncio.run(take())


def test_every_command_that_prints_data_prints_json(ledger, tmp_path, capfd, monkeypatch):
    folder, url = ledger
    monkeypatch.setenv("POSTLINE_URL", url)
    backup, restored = tmp_path / "backup", tmp_path / "restored"
    calls = [
        (["check", folder], "inputs"),
        (["explain", folder], "elements"),
        (["test", folder], "passed"),
        (["batch", folder, f"accounts={folder}/accounts.jsonl", "--out", tmp_path / "out"], "inputs"),
        (["post", "accounts", folder / "accounts.jsonl"], "commit"),
        (["view", "balances"], "balance"),
        (["query", "SELECT count(*) AS n FROM balances"], "n"),
        (["trace", "balances", "shop"], "total"),
        (["status"], "commit"),
        (["rejects"], "code"),
        (["parked"], "reason"),
        (["apply", folder, "--dry-run"], "changed"),
        (["job", "list"], "jobs"),
        (["snapshot"], "snapshot_commit"),
        (["backup", backup], "commit"),
        (["verify", "--data", backup], "last_commit"),
        (["restore", backup, "--data", restored], "commit"),
        (["restore", "--data", restored], "seen"),
    ]
    for words, field in calls:
        capfd.readouterr()
        assert main([*map(str, words), "--json"]) == 0, words
        objects = [json.loads(each) for each in re.split(r"\n(?=\{)", capfd.readouterr().out)]
        assert {type(each) for each in objects} == {dict}, words
        assert field in objects[-1], words
    endless = [(["watch", "balances"], "rows"), (["status", "--watch"], "commit")]
    for words, field in endless:
        with subprocess.Popen([POSTLINE, *words, "--json"], stdout=subprocess.PIPE) as process:
            line = process.stdout.readline()
            process.terminate()
        assert field in json.loads(line)
    main([])
    commands = set(re.findall(r"^    (\w+) ", capfd.readouterr().out, re.MULTILINE))
    assert commands - PRINT_NO_DATA == {words[0] for words, _ in calls + endless}


def test_faults_and_failed_scenarios_are_data_too(tmp_path, capsys):
    (tmp_path / "views.sql").write_text("\nCREATE VIEW v AS SELECT * FROM nothing;")
    assert main(["check", str(tmp_path), "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert (report["compiles"], [fault["line"] for fault in report["faults"]]) == (False, [2])
    (tmp_path / "views.sql").write_text("CREATE STREAM s (id BIGINT);")
    (tmp_path / "wrong.scenario").write_text("nonsense\n")
    assert main(["test", str(tmp_path), "--json"]) == 3
    report = json.loads(capsys.readouterr().out)
    assert (report["failed"], "wrong.scenario:1" in report["scenarios"][0]["failure"]) == (1, True)


def text_of(status, earlier):
    return "\n".join(text for text, _ in overview(status, earlier))


def test_rates_and_latencies_are_of_the_time_between_two_readings(status):
    later = deepcopy(status)
    later["time"] += 2
    later["inputs"]["moves"] |= {"posted": 2901, "rejected": 100, "oldest_parked_seconds": 5400}
    for latency in (later["commit_latency"], later["sinks"]["sink0"]["latency"]):
        for bound in latency["within"]:
            latency["within"][bound] += 3000 if bound == "+Inf" else 2000 * (float(bound) >= 0.0025)
    later["disk"] = {"free_bytes": 3 << 29, "size_bytes": 2 << 40}
    text = text_of(later, status)
    assert re.search(r"moves +1,500 +2,901 +0 +1 +100 +0 +1 +1\.5 h", text)
    assert "median <2.5 ms, p99 >5 min" in text
    assert re.search(r"sink0 +up +0 +0 ms +<2\.5 ms +>5 min", text)
    assert "1.5 GiB free of 2.0 TiB" in text
    assert re.search(r"moves +- +2,901", text_of(later | {"epoch": later["epoch"] + 1}, status))


def test_a_job_that_failed_is_among_the_warnings(status):
    job = {"running": True, "last_status": "failed", "last_ended_at": "1970-01-01T00:01:00Z", "runs": {}}
    fresh = job | {"running": False, "last_status": None, "last_ended_at": None}
    status = status | {"time": 180.0, "jobs": {"day_end": job, "month_end": fresh}}
    assert [text for text, style in overview(status, status) if style == "yellow"] == [
        "The last run of the job day_end ended as failed."
    ]
    assert re.search(r"day_end +running +failed +2 min ago\nmonth_end +idle +- +-", text_of(status, status))


def test_a_cluster_is_a_table_and_users_text_stays_text(status):
    shards = [
        {"shard": "0", "owner": "a", "state": "live", "commit": 1234, "standby": HOSTILE, "problem": None},
        {"shard": "1", "owner": None, "state": "orphaned", "commit": None, "standby": None, "problem": HOSTILE},
    ]
    status = deepcopy(status) | {"cluster": {"group": HOSTILE, "member": "a", "members": ["a"], "shards": shards}}
    status["problems"] = [HOSTILE]
    status["sources"]["source0"] |= {"state": "down", "problem": HOSTILE}
    text = text_of(status, status)
    assert (text.replace("\n", "").isprintable(), text.count(r"[bold red]x[/] \x1b[2J\x9b\n")) == (True, 5)
    assert re.search(r"0 +a +live +1,234 .*\n +1 +- +orphaned +- +-", text)


def test_a_watch_on_a_terminal_follows_the_service_and_outlives_it(tmp_path):
    (tmp_path / "views.sql").write_text("CREATE STREAM s (id BIGINT); CREATE WINDOW w (id BIGINT PRIMARY KEY);")
    ours, theirs = pty.openpty()

    def read_until(wanted):
        shown = b""
        while wanted not in shown:
            shown += os.read(ours, 65536)

    with Daemon(tmp_path) as daemon:
        command, environment = [POSTLINE, "status", "--watch", "--url", daemon.url], os.environ | {"TERM": "xterm"}
        with subprocess.Popen(command, stdout=theirs, env=environment | {"COLUMNS": "300"}) as watch:
            os.close(theirs)
            try:
                read_until(b"Ready, at commit 0.")
                daemon.post("s", {"id": 1})
                read_until(b"Ready, at commit 1.")
                daemon.stop(signal.SIGTERM)
                read_until(b"Trying again.")
            finally:
                watch.send_signal(signal.SIGINT)
    os.close(ours)
    assert watch.returncode == 128 + signal.SIGINT


def test_a_terminal_is_shown_markup_as_it_is(capsys, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    with screen() as show:
        show([("[bold]x[/] :smile: [/oops]", "red")])
    assert "[bold]x[/] :smile: [/oops]" in capsys.readouterr().out


def samples(exposition):
    families = list(text_string_to_metric_families(exposition.decode()))
    assert len({family.name for family in families}) == len(families)
    return [sample for family in families for sample in family.samples if sample.name.startswith("postline_")]


def test_each_shard_has_the_series_of_a_whole_service(status):
    whole = msgspec.convert(status, Status)
    alone = samples(metrics.exposition({None: whole}, is_ready=True))
    sharded = samples(metrics.exposition({"0": whole, "1": whole}, is_ready=True))
    assert [each for each in sharded if "shard" not in each.labels] == alone[:2]
    for shard in "01":
        wanted = [each._replace(labels=each.labels | {"shard": shard}) for each in alone[2:]]
        assert [each for each in sharded if each.labels.get("shard") == shard] == wanted


@in_loop
async def test_a_scrape_answers_while_the_engine_is_stuck(tmp_path, monkeypatch):
    async with running(tmp_path) as service:
        released = threading.Event()
        service.loop.executors.engine.submit(released.wait)
        with monkeypatch.context() as patch:
            patch.setattr(metrics, "STALLED_SECONDS", 0.01)
            stuck = await metrics.scrape(service)
        released.set()
        assert (b"postline_stalled 1" in stuck, b"postline_stalled 0" in await metrics.scrape(service)) == (True, True)


def test_ignored_fields_are_told_only_where_there_are_some(status):
    later = deepcopy(status)
    later["inputs"]["accounts"]["ignored_fields"] = 1200
    told = [line for line, _ in overview(later, status) if "ignored" in line]
    assert told == ["Fields that accounts does not declare, and that were ignored: 1,200."]
