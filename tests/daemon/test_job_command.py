"""`postline job` and the day-end example, against real daemons."""

import json
import os
import shutil
import signal
import sys
import tarfile
import time
from pathlib import Path

import psutil
import pytest

from postline.daemon.client import Client
from tests.daemon.job_rig import CREDIT, SQL, by_path, steps
from tests.daemon.process import Daemon, postline

THREE_STEPS = """
[jobs.{name}]
timeout_seconds = {seconds}
values.divisor = "4"

[jobs.{name}.steps.post]
post = "moves"
record = {{ account = "{name}", amount = 100 }}

[jobs.{name}.steps.export]
wait.free_disk = "{disk}"
export = "balances"
to = "out/{name}.csv"

[jobs.{name}.steps.ratio]
after = ["post", "export"]
run = 'printf "\\033[2J"; expr 100 / "$divisor"; echo done'
"""
JOBS = THREE_STEPS.format(name="roomy", seconds=60, disk="1K") + THREE_STEPS.format(name="full", seconds=1, disk="900P")
TOKENS = {"POSTLINE_READ_TOKEN": "r" * 16, "POSTLINE_POST_TOKEN": "p" * 16}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")
    (folder / "views.sql").write_text(SQL)
    (folder / "postline.toml").write_text(JOBS)
    with Daemon(folder, env=os.environ | TOKENS) as daemon:
        daemon.folder, daemon.job = folder, lambda *words: postline("job", *words, "--url", daemon.url)
        yield daemon


def test_a_clean_run(daemon):
    done = daemon.job("run", "roomy")
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "roomy, run 1: completed")
    report = json.loads(daemon.job("show", "roomy", "--json").stdout)
    assert [(step["status"], step["errors"]) for step in report["steps"]] == [("completed", [])] * 3
    assert report["steps"][2]["started_at"] and (daemon.folder / "out/roomy.csv").exists()
    assert daemon.job("log", "roomy", "ratio").stdout == "\\x1b[2J25\ndone\n"


def test_a_step_is_held_back_by_disk_space_until_the_run_times_out(daemon):
    done = daemon.job("run", "full", "--json")
    report = json.loads(done.stdout)
    _, export, ratio = report["steps"]
    assert (done.returncode, report["status"]) == (4, "timed_out")
    assert (export["status"], export["started_at"], ratio["status"]) == ("not_started", None, "not_started")
    assert export["held_by"].startswith("900P of free disk at ")
    assert not (daemon.folder / "out/full.csv").exists()
    assert "held by 900P of free disk" in daemon.job("show", "full").stdout


def test_a_step_that_exits_0_with_errors_in_its_log_completes_with_errors(daemon):
    done = daemon.job("run", "roomy", "--set", "divisor=0")
    assert done.returncode == 3 and ": completed with errors\n" in done.stdout and "\x1b" not in done.stdout
    assert done.stdout.count("division by zero") == 1
    ratio = Client(daemon.url).jobs.report("roomy").steps[2]
    assert (ratio.status, ratio.summary) == ("completed_with_errors", "exited 0")
    assert "division by zero" in ratio.errors[0]
    assert "division by zero" in json.loads(daemon.job("log", "roomy", "ratio", "--json").stdout)["log"]
    assert daemon.job("settle", "roomy", "ratio", "--as", "completed").returncode == 0
    assert daemon.job("resume", "roomy").returncode == 0


def test_only_an_admin_changes_anything_and_mistakes_are_explained(daemon):
    def status(path, body=None, token=None):
        return daemon.request(f"/v1/jobs{path}", body, {"Authorization": f"Bearer {token}"} if token else {})[0]

    admin = (daemon.folder / "data/admin.token").read_text().strip()
    for path in ("", "/1/cancel", "/1/resume", "/1/steps/ratio/settle"):
        assert [status(f"/roomy/runs{path}", "{}", token) for token in (None, *TOKENS.values())] == [401, 403, 403]
    assert [status("", None, token) for token in (None, *TOKENS.values())] == [401, 200, 403]
    bodies = ["[", '{"values": {"divisor": 0}}', '{"values": {"date": "0001-01-01"}}', '{"values": {"run": "9"}}']
    assert {status("/roomy/runs", body, admin) for body in bodies} == {400}
    assert [status(f"/roomy/runs/{run}", None, admin) for run in ("99", "x")] == [404, 400]
    assert "Did you mean roomy?" in daemon.job("run", "romy").stderr
    assert "Write: postline job log JOB STEP" in daemon.job("log", "roomy").stderr


def test_apply_changes_the_jobs_and_lets_a_run_finish_and_a_batch_ignores_them(daemon, tmp_path):
    def apply(settings):
        (tmp_path / "postline.toml").write_text(settings)
        client.apply(tmp_path)

    (tmp_path / "views.sql").write_text(SQL)
    client = Client(daemon.url)
    apply(JOBS + steps(f'credit = {{ wait.file = "go", {CREDIT} }}'))
    assert daemon.job("run", "j", "--no-wait").returncode == 0
    assert daemon.job("cancel", "j").stdout.startswith("j, run 1: cancelled")
    started = client.jobs.resume("j")
    apply(JOBS)
    assert "1: running" in daemon.job("list").stdout
    (daemon.folder / "go").touch()
    assert client.jobs.wait(started).status == "completed"
    assert [job["name"] for job in json.loads(daemon.job("list", "--json").stdout)["jobs"]] == ["roomy", "full"]
    assert "no longer has the job j" in daemon.job("run", "j").stderr

    (tmp_path / "postline.toml").write_text(steps('a.run = "touch ran ${UNSET_BY_THIS_TEST}"', top="nonsense = 1"))
    (tmp_path / "m.csv").write_text("account,amount\nA,1\n")
    assert postline("batch", tmp_path, f"moves={tmp_path / 'm.csv'}", "--out", tmp_path / "out").returncode == 0


def until(condition):
    while not condition():
        time.sleep(0.01)


def test_a_command_ends_with_a_service_that_is_killed(tmp_path):
    (tmp_path / "views.sql").write_text(SQL)
    (tmp_path / "postline.toml").write_text(steps("a.run = 'sleep 600 & echo $!; wait'"))
    with Daemon(tmp_path) as daemon:
        (jobs := Client(daemon.url).jobs).start("j")
        until(lambda: jobs.log("j", "a"))
        sleeper = psutil.Process(int(jobs.log("j", "a")))
    until(lambda: not sleeper.is_running() or next(iter(sleeper.as_dict(["status"]).values())) == "zombie")


# The real command, which sends itself SIGKILL just before or after a step is first stored with some status.
DOOMED = """
import os, signal, sys
import msgspec
from postline.daemon.cli import main
from postline.daemon.jobs.reports import each_report
from postline.daemon.jobs.runs import Run
from postline.daemon.jobs.store import FolderStore

when, path, status, *words = sys.argv[1:]
write = FolderStore.write

def write_or_die(store, job, name, content):
    is_run = job == "day_end" and name == "1.json"
    steps = each_report(msgspec.json.decode(content, type=Run).report.steps) if is_run else ()
    is_doomed = any((step.path, step.status) == (path, status) for step in steps)
    if not (is_doomed and when == "before"):
        write(store, job, name, content)
    if is_doomed:
        os.kill(os.getpid(), signal.SIGKILL)

FolderStore.write = write_or_die
main(words)
"""
KILLS = [
    "after interest running",
    "before interest completed",
    "before export.pack completed",
]


def test_kills_during_the_day_end_example_accrue_interest_exactly_once(tmp_path):
    folder = shutil.copytree(
        Path(__file__).parents[2] / "examples/day_end", tmp_path / "p", ignore=shutil.ignore_patterns("data", "exports")
    )
    # Without their keys these streams would post a repeat, so only the job can keep it from them.
    views = (folder / "views.sql").read_text()
    (folder / "views.sql").write_text(views.replace("(day DATE PRIMARY KEY", "(day DATE NOT NULL"))
    assert "accruals (day DATE NOT NULL)" in (folder / "views.sql").read_text()
    settings = (folder / "postline.toml").read_text().replace('schedule = "30 18 * * *"', "settle_seconds = 0")
    (folder / "postline.toml").write_text(f"[jobs.opening]\nsettle_seconds = 0\n{settings}")
    rates = (folder / "inbox/rates-2026-03-31.csv").rename(tmp_path / "rates")

    with Daemon(folder) as daemon:
        jobs = Client(daemon.url).jobs
        assert jobs.wait(jobs.start("opening")).status == "completed"
        jobs.start("day_end", {"date": "2026-03-31"})
        until(lambda: by_path(jobs.report("day_end"))["costs.allocate"].started_at)
    rates.rename(folder / "inbox/rates-2026-03-31.csv")
    for kill in KILLS:
        doomed = Daemon(folder)
        doomed._command[:1] = [sys.executable, "-c", DOOMED, *kill.split()]
        assert doomed.launch().process.wait(120) == -signal.SIGKILL, doomed.log.read_text()
        doomed.process.stdout.close()

    with Daemon(folder) as daemon:
        client = Client(daemon.url)
        report = client.jobs.wait(client.jobs.report("day_end", 1))
        balances = {f"{row['account']} {row['currency']}": str(row["balance"]) for row in client.read("balances")}
        posted = {name: counts["posted"] for name, counts in client.status()["inputs"].items()}
    interest = by_path(report)["interest"]
    assert (report.status, interest.attempts) == ("completed", 3)
    assert interest.summary == "1 posted, 0 duplicate, 0 parked, 0 rejected"
    assert [posted[name] for name in ("rates", "revaluations", "accruals", "allocations", "closes")] == [2, 1, 1, 1, 1]
    assert {name: balance for name, balance in balances.items() if name.startswith(("pl:", "ada", "ben"))} == {
        "ada EUR": "10001.00",  # 10,000 at 3.65% for a day.
        "ada USD": "1000.10",
        "ben EUR": "5001.00",
        "pl:interest EUR": "-2.00",
        "pl:interest USD": "-0.10",
        "pl:exchange EUR": "20.00",  # It owes 1,000 dollars, which fell from 0.90 to 0.88.
        "pl:head_office EUR": "0.00",
        "pl:north EUR": "-66.67",
        "pl:south EUR": "-33.33",
    }
    with tarfile.open(folder / "exports/2026-03-31.tar.gz") as pack:
        assert b"ada,EUR,10001.00\n" in pack.extractfile("exports/balances-2026-03-31.csv").read()
