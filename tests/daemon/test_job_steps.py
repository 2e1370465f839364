"""What each kind of step does, and what it waits for."""

import asyncio
import json
import os
from datetime import date
from decimal import Decimal

import psutil
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postline.daemon.jobs import commands
from postline.daemon.jobs.command_log import LOG_BYTES_MAX, CommandLog
from postline.daemon.jobs.failures import JobRefusal
from postline.daemon.jobs.settings import ERROR_PATTERNS
from postline.daemon.query.limits import RUNNING_MAX, WAITING_MAX
from tests.daemon.harness import MemorySource, eventually, in_loop
from tests.daemon.job_rig import CREDIT, by_path, declared, rigged, statuses, steps

AWKWARD = '\'; touch owned; echo "$(touch owned)" `touch owned` -- \\ {date} $date é'


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@in_loop
async def test_values_stay_text_in_records_sql_commands_and_paths(tmp_path):
    job = steps(
        'a = { post = "moves", record = { day = "{date}", account = "{who}", amount = "12.50" } }',
        """b = { after = ["a"], gives = ["name", "total"], query = '''
           SELECT account AS name, SUM(amount) AS total, '$who' AS plain FROM journal
           WHERE account = $who AND day > $yesterday GROUP BY ALL''' }""",
        """c = { after = ["b"], run = 'printf "echo=%s %s\\n" "$name" "$total"', gives = ["echo"] }""",
        'd = { after = ["c"], run = ["printf", "%s|{{x}}", "{echo}"] }',
        'e = { after = ["c"], via = ["sh", "-c"], run = ["printf", "%s", "{echo}"] }',
        """f = { after = ["c"], via = ["sh", "-c"], run = 'printf %s "$ALSO$total"', env = { ALSO = "{name}" } }""",
        'g = { export = "balances", to = "out/{where}.csv" }',
        top='values = { who = "", where = "../up" }',
    )
    async with rigged(tmp_path, job) as rig:
        report = await rig.run(who=AWKWARD)
        assert by_path(report)["b"].values == {"name": AWKWARD, "total": "12.50"}
        logs = [(await rig.job.log(None, step)).decode() for step in "def"]
        assert logs == [f"{AWKWARD} 12.50|{{x}}", f"{AWKWARD} 12.50", f"{AWKWARD}12.50"]
        assert "cannot be a part of a file's name" in by_path(report)["g"].errors[0]
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


@in_loop
async def test_independent_steps_run_side_by_side_and_a_resource_has_one_holder(tmp_path):
    meet = "run = 'touch {0}; until [ -e {1} ]; do sleep 0.01; done'"
    alone = """run = 'mkdir lock && sleep 0.05 && rmdir lock', wait.exclusive = ["tape"]"""
    job = steps(f"a = {{ {meet.format('a', 'b')} }}", f"b = {{ {meet.format('b', 'a')} }}", f"c = {{ {alone} }}")
    other = steps(*(f"s{number} = {{ {alone} }}" for number in range(4)), job="other")
    async with rigged(tmp_path, job + other) as rig:
        assert [each.status for each in await asyncio.gather(rig.run(), rig.run("other"))] == ["completed"] * 2


@in_loop
async def test_a_step_that_never_started_names_what_held_it(tmp_path):
    job = steps(
        'holder = { run = "sleep 60", wait.exclusive = ["tape"] }',
        'resource = { wait.exclusive = ["tape"] }',
        'file = { wait.file = "rates-{date}.csv" }',
        'disk = { wait = { free_disk = "900P", disk = "not/yet" } }',
        "load = { wait.load_below = 1e-9 }",
        'sql = { wait.sql = "SELECT count(*) > 0 AS any_row FROM balances" }',
        'later = { after = ["holder"], steps.inner.run = "true" }',
        'brief = { wait = { file = "never", timeout_seconds = 0.05 } }',
        'next = { after = ["brief"], run = "true" }',
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "getloadavg", lambda: (3.5, 0, 0))
        async with rigged(tmp_path, job) as rig:
            await rig.job.start({"date": "2026-03-31"})
            await eventually(lambda: rig.step("sql").held_by and rig.step("next").status == "not_started")
            report = by_path(await rig.job.cancel(None))
    assert report.pop("holder").status == "cancelled"
    assert {(step.status, step.started_at) for step in report.values()} == {("not_started", None)}
    assert report.pop("disk").held_by.startswith(f"900P of free disk at {tmp_path}/not/yet, which has ")
    assert {path: step.held_by for path, step in report.items()} == {
        "resource": "the resource tape, which j.holder has",
        "file": f"the file {tmp_path}/rates-2026-03-31.csv, which is not there",
        "load": "a CPU load below 1e-09, and it is 3.50",
        "sql": 'the condition SELECT count(*) > 0 AS any_row FROM balances, which gives {"any_row":false}',
        "later": "the step holder",
        "later.inner": "the step later, which did not start",
        "brief": f"the file {tmp_path}/never, which is not there",
        "next": "the step brief, which did not start",
    }


@in_loop
async def test_a_step_starts_once_its_source_has_caught_up_and_its_file_is_closed(tmp_path):
    adapter = '[adapters.source0]\ntype = "files"\ninputs.moves = { watch = "." }\n'
    job = adapter + steps(
        'a = { wait.source = "source0", export = "balances", to = "a.jsonl" }',
        'b = { after = ["a"], wait.file = "b.csv", load = "b.csv", into = "moves" }',
    )
    source = MemorySource("moves", *[{"account": "A", "amount": 1}] * 300, program=declared(tmp_path, "").program)
    source.is_down = True
    async with rigged(tmp_path, job, sources=[source]) as rig:
        with (tmp_path / "b.csv").open("w") as file:
            print("account,amount\nB,1", file=file, flush=True)
            await rig.job.start({})
            await eventually(lambda: rig.step("a").held_by == "the source source0, which is down")
            source.is_down = False
            await eventually(lambda: "being written" in (rig.step("b").held_by or ""))
            print("B,2", file=file)
        assert (await rig.ended()).status == "completed"
        assert json.loads((tmp_path / "a.jsonl").read_text()) == {"account": "A", "balance": "300.00"}
        assert await rig.balances() == {"A": "300.00", "B": "3.00"}


@in_loop
async def test_rejected_and_parked_records_do_not_look_clean_and_hold_the_next_step(tmp_path):
    (tmp_path / "m.csv").write_bytes("\ufeffaccount;amount\r\nA;5,00\r\nB;-1,00\r\n".encode())
    job = steps(
        'load = { load = "m.csv", into = "moves", reading.decimal_mark = "comma" }',
        'park = { post = "transfers", record.account = "X", on_errors = "continue" }',
        f'held = {{ after = ["load"], {CREDIT} }}',
        'goes = { after = ["park"], run = "true" }',
    )
    async with rigged(tmp_path, job) as rig:
        report = await rig.run()
        load, park, held, goes = report.steps
        assert (report.status, held.status, goes.status) == ("failed", "not_started", "completed")
        assert held.held_by == "the step load, which completed with errors"
        assert load.summary.startswith("1 posted, 0 duplicate, 0 parked, 1 rejected")
        assert load.errors[0].startswith(f"{tmp_path}/m.csv:3: rejected (check_failed): check no_overdraft")
        assert park.status == "completed_with_errors" and park.errors[0].startswith("job j.park: parked: ")
        with pytest.raises(JobRefusal, match="not posted twice"):
            await rig.job.settle(None, "load", "rerun", {})
        await rig.job.settle(None, "load", "completed", {})
        assert (await rig.resume()).status == "completed_with_errors"
        assert await rig.balances() == {"A": "6.00"}


@in_loop
async def test_exports_checks_and_queries(tmp_path):
    (tmp_path / "m.jsonl").write_text(
        '{"day": "2026-03-30", "account": "B", "amount": 1}\n{"day": "2026-03-31", "account": "=A", "amount": 2}\n'
    )
    (tmp_path / "bad.parquet").write_text("not Parquet")
    job = steps(
        'm = { load = "m.jsonl", into = "moves" }',
        'window = { after = ["m"], export = "balances", to = "out/b.csv" }',
        'stream = { after = ["m"], export = "journal", where = "day = $date -- today", to = "out/j.parquet" }',
        'none = { after = ["m"], export = "balances", where = "false", to = "out/none.csv" }',
        'untrue = { after = ["m"], check = "SELECT balance > 1 AS ok, account FROM balances" }',
        'empty = { check = "SELECT true FROM accounts" }',
        'rows = { after = ["m"], query = "SELECT account FROM balances", gives = ["account"] }',
        'null = { query = "SELECT NULL AS nothing", gives = ["nothing"] }',
        'silent = { run = "echo other=1", gives = ["total"] }',
        'absent = { load = "absent.csv", into = "moves" }',
        'bad = { load = "bad.parquet", into = "moves" }',
        'program = { run = ["./absent"] }',
    )
    async with rigged(tmp_path, job) as rig:
        report = await rig.run(date="2026-03-31")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["b.csv", "j.parquet", "none.csv"]
    assert (tmp_path / "out/b.csv").read_text() == "account,balance\n'=A,2.00\nB,1.00\n"
    assert (tmp_path / "out/none.csv").read_text() == "account,balance\n"
    exported = pyarrow.parquet.read_table(tmp_path / "out/j.parquet").to_pylist()
    assert exported == [{"day": date(2026, 3, 31), "account": "=A", "amount": Decimal(2)}]
    failures = {step.name: " ".join(step.errors) for step in report.steps if step.status == "failed"}
    expected = {
        "untrue": 'the check gives {"ok":false,"account":"B"}',
        "empty": "gives no rows",
        "rows": "must give one row, and gives 2",
        "null": "NULL for nothing",
        "silent": "no line total=VALUE",
        "absent": "There is no file",
        "bad": "bad.parquet",
        "program": "./absent cannot be run: No such file",
    }
    assert failures.keys() == expected.keys()
    assert {name: text for name, text in failures.items() if expected[name] not in text} == {}


@in_loop
async def test_more_checks_side_by_side_than_queries_may_wait(tmp_path):
    lines = (f's{number}.check = "SELECT true"' for number in range(RUNNING_MAX + WAITING_MAX + 1))
    async with rigged(tmp_path, steps(*lines)) as rig:
        assert (await rig.run()).status == "completed"


@in_loop
async def test_retries_keep_each_log_and_a_lost_connection_is_not_retried(tmp_path):
    again = "retries = 2, retry_seconds = 0"
    job = steps(
        f"third = {{ run = 'echo >> tries; wc -l < tries; [ $(wc -l < tries) = 3 ]', {again} }}",
        f"never = {{ run = 'echo so sorry; exit 7', {again} }}",
        f"lost = {{ via = ['sh', '-c'], run = 'exit 255', {again} }}",
        f"slow = {{ via = ['sh', '-c'], run = 'sleep 60', timeout_seconds = 0.05, {again} }}",
        f"harmless = {{ via = ['sh', '-c'], run = 'exit 255', repeatable = true, {again} }}",
    )
    async with rigged(tmp_path, job) as rig:
        report = await rig.run()
        assert await rig.job.log(None, "third") == b"1\n[postline: attempt 2]\n2\n[postline: attempt 3]\n3\n"
    outcomes = [(step.status, step.attempts) for step in report.steps]
    assert outcomes == [("completed", 3), ("failed", 3), ("unknown", 1), ("unknown", 1), ("failed", 3)]
    assert report.steps[1].errors == ["The command exited 7. Its last line is: so sorry"]


@in_loop
async def test_no_process_outlives_its_step_and_none_has_the_services_secrets(tmp_path):
    job = steps(
        """stubborn = { run = "trap '' TERM; sleep 60 & echo $! > one; wait" }""",
        'group = { timeout_seconds = 0.2, steps.inner.run = "sleep 60" }',
        'late = { timeout_seconds = 0.2, run = "sleep 60" }',
        'careless = { run = "sleep 60 > /dev/null 2>&1 & echo $! > two" }',
        'env = { run = "env", env.DB_PASSWORD = "${GIVEN}" }',
    )
    secrets = {"POSTLINE_ADMIN_TOKEN": "0123456789abcdef", "KAFKA_PASSWORD": "hunter2", "GIVEN": "open sesame"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(commands, "GRACE_SECONDS", 0.1)
        async with rigged(tmp_path, job, os.environ | secrets) as rig:
            await rig.job.start({})
            await eventually(lambda: all(step.ended_at for step in rig.job.run(None).report.steps[1:]))
            await eventually(lambda: (tmp_path / "one").exists() and (tmp_path / "one").read_text())
            report, log = await rig.job.cancel(None), (await rig.job.log(None, "env")).decode()
    assert [*statuses(report).values()] == ["cancelled", *["timed_out"] * 3, "completed", "completed"]
    await eventually(lambda: all(has_ended(int((tmp_path / name).read_text())) for name in ("one", "two")))
    assert "DB_PASSWORD=***\n" in log and "job=j\n" in log
    assert [word for pair in secrets.items() for word in pair if word in log] == []


@in_loop
async def test_a_long_log_is_bounded_but_scanned_whole_and_old_runs_go(tmp_path):
    lines = "seq 400000; echo Division by zero; echo error rate: 0; seq 400000"
    job = steps(f"long = {{ run = '{lines}', ignore_patterns = ['rate: 0$'] }}", top="keep_runs = 2")
    async with rigged(tmp_path, job) as rig:
        reports = [await rig.run() for _ in range(3)]
        log = await rig.job.log(None, "long")
        assert rig.jobs.summaries()["j"].runs["completed_with_errors"] == 3
    assert reports[2].steps[0].errors == ["Division by zero"]
    assert log.startswith(b"1\n2\n") and log.endswith(b"\n400000\n") and b"bytes are left out here" in log
    assert len(log) < LOG_BYTES_MAX + 100
    kept = {path.name for path in (tmp_path / "data/jobs/j").iterdir()}
    assert kept == {"2.json", "2.long.log", "3.json", "3.long.log", "triggers.json"}


ERRORS = ["ZeroDivisionError: x", "ERROR: no", "sh: 1: frob: not found", "é divide by zero", "java.io.IOException"]
CLEAN = ["0 errors", "terror", "", "total=1", "total=2=é", "3 rows not found in errors.csv"]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(ERRORS + CLEAN), max_size=12), st.sampled_from(["\n", "\r\n"]), st.integers(1, 40))
def test_a_log_reads_the_same_however_its_output_is_cut(lines, ending, size):
    log, output = CommandLog(ERROR_PATTERNS, [], ["total"]), ending.join(lines).encode()
    for start in range(0, len(output), size):
        log.add(output[start : start + size])
    log.add(b"")
    assert log.errors == [line for line in lines if line in ERRORS]
    assert log.values == dict(line.split("=", 1) for line in lines if line.startswith("total="))
    assert log.content() == output
