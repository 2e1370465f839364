"""Runs across crashes, changes and restores, and the triggers that start them."""

import asyncio
import errno
import os
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postline.adapters.formats import blocks
from postline.daemon.jobs import keeper
from postline.daemon.jobs.failures import JobRefusal
from postline.daemon.jobs.inbox import AwaitedFile
from postline.daemon.jobs.local_ledger import LocalLedger
from postline.daemon.jobs.schedule import DUE_MAX, Schedule
from postline.daemon.jobs.store import FolderStore
from postline.daemon.storage.backups import restore
from postline.daemon.surroundings import Clock
from tests.daemon.harness import eventually, in_loop
from tests.daemon.job_rig import CREDIT, declared, rigged, statuses, steps

LOAD = steps('load = { load = "m.csv", into = "moves" }')
GATE = 'gate = { wait.file = "go" }'
BERLIN = ZoneInfo("Europe/Berlin")


@pytest.fixture(autouse=True)
def quick_looks(monkeypatch):
    monkeypatch.setattr(keeper, "_REST_SECONDS_MIN", 0.005)
    monkeypatch.setattr(keeper, "_REST_FACTOR", 1)


class Stall:
    """Holds a step still once the books have so many more of its parts, as a crash just then would find it."""

    def __init__(self, monkeypatch):
        self.parts_left, submit = None, LocalLedger._submit

        async def stalling(*arguments):
            entry = await submit(*arguments)
            self.parts_left = self.parts_left and self.parts_left - 1
            if self.parts_left == 0:
                await asyncio.Event().wait()
            return entry

        monkeypatch.setattr(LocalLedger, "_submit", stalling)
        monkeypatch.setattr(blocks, "BLOCK_BYTES", 64)

    async def reached(self):
        await eventually(lambda: self.parts_left == 0)
        self.parts_left = None


@pytest.fixture
def stall(monkeypatch, tmp_path):
    (tmp_path / "m.csv").write_text("account,amount\n" + "A,1.00\nA,2.00\nB,-1.00\n" * 40)
    return Stall(monkeypatch)


@in_loop
async def test_a_load_that_crashes_between_its_parts_posts_each_record_once_and_counts_them_all(tmp_path, stall):
    for parts in (1, 4, 2):
        stall.parts_left = parts
        async with rigged(tmp_path, LOAD, crash=parts != 4) as rig:
            if parts == 1:
                await rig.job.start({})
            await stall.reached()
            assert 0 < float((await rig.balances())["A"]) < 120
    async with rigged(tmp_path, LOAD) as rig:
        assert (await rig.ended()).steps[0].summary.startswith("80 posted, 0 duplicate, 0 parked, 40 rejected")
        assert await rig.balances() == {"A": "120.00"}
        keys = len(rig.service.loop.progress()["postline:jobs"])
        await rig.run()
        assert await rig.balances() == {"A": "240.00"}
        assert len(rig.service.loop.progress()["postline:jobs"]) == keys


@in_loop
async def test_a_post_that_was_rejected_just_before_a_crash_still_shows_it(tmp_path, stall):
    job = steps(
        'p = { post = "moves", record = { account = "A", amount = -1 } }', 'next = { after = ["p"], run = ":" }'
    )
    stall.parts_left = 1
    async with rigged(tmp_path, job, crash=True) as rig:
        await rig.job.start({})
        await stall.reached()
    async with rigged(tmp_path, job) as rig:
        report = await rig.ended()
        assert statuses(report) == {"p": "completed_with_errors", "next": "not_started"}
        assert report.steps[0].errors[0].startswith("job j.p: rejected (check_failed)")
        assert (await rig.service.loop.read(lambda books: books.rejects()))[1].num_rows == 1


@in_loop
async def test_a_load_that_was_cut_short_resumes_only_where_that_is_safe(tmp_path, stall):
    async def cut_short():
        stall.parts_left = 2
        await rig.job.start({})
        await stall.reached()
        await rig.job.cancel(None)

    async with rigged(tmp_path, LOAD) as rig:
        await cut_short()
        original = (file := tmp_path / "m.csv").read_text()
        file.write_text(original.replace("A,1", "C,1"))
        assert "has changed since" in (await rig.resume()).problem
        file.write_text(original)
        await rig.resume()
        assert await rig.balances() == {"A": "120.00"}
        await cut_short()
        await rig.run()
        with pytest.raises(JobRefusal, match="Another run has taken the step load"):
            await rig.resume(2)


@in_loop
async def test_a_command_whose_end_is_unknown_waits_for_an_operator(tmp_path):
    hang = "echo >> {0}; echo begun; [ -e go ] || sleep 60"
    job = steps(
        f"once = {{ run = '{hang.format('once')}', gives = ['total'], retries = 3 }}",
        f"again = {{ run = '{hang.format('again')}', repeatable = true }}",
        "then = { after = ['once'], post = 'moves', record = { account = 'A', amount = '{total}' } }",
    )
    async with rigged(tmp_path, job) as rig:
        await rig.job.start({})
        await eventually(lambda: len([*tmp_path.glob("data/jobs/j/*.log")]) == 2)
        with pytest.raises(JobRefusal, match="Run 1 of j is under way"):
            await rig.job.start({})
    (tmp_path / "go").touch()
    async with rigged(tmp_path, job) as rig:
        assert statuses(await rig.ended()) == {"once": "unknown", "again": "completed", "then": "not_started"}
        assert await rig.job.log(1, "once") == b"begun\n"
        with pytest.raises(JobRefusal, match="Nobody saw the end of once"):
            await rig.resume()
        with pytest.raises(JobRefusal, match="gives total"):
            await rig.job.settle(1, "once", "completed", {})
        await rig.job.settle(1, "once", "completed", {"total": "7"})
    async with rigged(tmp_path, job) as rig:
        assert (await rig.resume()).status == "completed"
        assert await rig.balances() == {"A": "7.00"}
    assert [(tmp_path / name).read_text() for name in ("once", "again")] == ["\n", "\n\n"]


@in_loop
async def test_a_settled_step_lets_nothing_overtake_the_steps_before_it(tmp_path):
    job = steps("a.run = '[ -e go ]'", "b = { after = ['a'], run = 'false' }", f"c = {{ after = ['b'], {CREDIT} }}")
    async with rigged(tmp_path, job) as rig:
        await rig.run()
        await rig.job.settle(1, "b", "completed", {})
        assert statuses(await rig.resume()) == {"a": "failed", "b": "completed", "c": "not_started"}
        (tmp_path / "go").touch()
        assert (await rig.resume()).status == "completed"


@in_loop
async def test_a_run_goes_on_under_a_changed_job_unless_a_step_that_posted_is_gone(tmp_path):
    async with rigged(tmp_path, steps(f"credit = {{ {CREDIT} }}", GATE)) as rig:
        await rig.job.start({})
        await eventually(lambda: rig.step("credit").ended_at)
    (tmp_path / "go").touch()
    async with rigged(tmp_path, steps(f"renamed = {{ {CREDIT} }}", GATE)) as rig:
        assert "no longer has the step credit" in (await rig.ended()).problem
        await rig.jobs.use(declared(tmp_path, steps(f"credit = {{ {CREDIT} }}", "added.run = ':'")).jobs)
        assert statuses(await rig.resume()) == {"credit": "completed", "added": "completed"}
        assert await rig.balances() == {"A": "1.00"}


@in_loop
async def test_nothing_is_done_that_cannot_be_recorded(tmp_path, monkeypatch):
    def write_unless_full(store, job, name, content):
        if is_full and b'"kind":"post","after":["gate"],"status":"running"' in content:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(store, job, name, content)

    job, write, is_full = steps(GATE, f"credit = {{ after = ['gate'], {CREDIT} }}"), FolderStore.write, True
    monkeypatch.setattr(FolderStore, "write", write_unless_full)
    (tmp_path / "go").touch()
    async with rigged(tmp_path, job) as rig:
        await rig.job.start({})
        await eventually(lambda: "No space left" in (rig.job.problem or ""))
        assert await rig.balances() == {}
        is_full = False
        assert (await rig.ended()).status == "completed"
    (tmp_path / "data/jobs/j/1.json").write_text("{")
    async with rigged(tmp_path, job) as rig:
        with pytest.raises(JobRefusal, match=r"jobs/j/1\.json is damaged"):
            await rig.run()
        assert await rig.balances() == {"A": "1.00"}


class Wall:
    def __init__(self, text):
        self.now = datetime.fromisoformat(text).timestamp()
        self.clock = Clock(wall=lambda: self.now)

    def pass_days(self, days):
        self.now += days * 86_400


def nightly(*lines, missed="latest"):
    return steps(*lines, top=f'schedule = "30 0 * * *"\ntimezone = "Europe/Berlin"\nmissed = "{missed}"')


async def served(folder):
    await eventually((folder / "data/jobs/j/triggers.json").exists)


@pytest.mark.parametrize(
    ("missed", "later"),
    [
        ("latest", ["missed 01-04", "completed 01-05"]),
        ("all", ["completed 01-03", "completed 01-04", "completed 01-05"]),
        ("skip", ["missed 01-05"]),
    ],
)
@in_loop
async def test_each_scheduled_start_happens_once_or_is_reported_as_missed(tmp_path, missed, later):
    wall, job = Wall("2026-01-01T00:30:20+01:00"), nightly(f"credit = {{ {CREDIT} }}", missed=missed)
    async with rigged(tmp_path, job, clock=wall.clock) as rig:
        await served(tmp_path)
        assert rig.job.report().next_start == datetime(2026, 1, 1, 23, 30, tzinfo=UTC)
        wall.pass_days(1)
        await rig.after_runs(1)
    wall.pass_days(3.5)
    async with rigged(tmp_path, job, clock=wall.clock) as rig:
        await rig.after_runs(1 + len(later))
    wall.pass_days(-2)  # The machine's clock is put back.
    async with rigged(tmp_path, job, clock=wall.clock) as rig:
        wall.pass_days(2.5)
        runs = [f"{run.status} {run.values['date'][5:]}" for run in await rig.after_runs(2 + len(later))]
        assert runs == ["completed 01-02", *later, "completed 01-06"]
        assert await rig.balances() == {"A": f"{sum('completed' in run for run in runs)}.00"}


@in_loop
async def test_after_a_restore_no_run_goes_on_or_catches_up_by_itself(tmp_path):
    wall = Wall("2026-01-01T12:00+01:00")
    job = nightly(f"credit = {{ {CREDIT} }}", "say.run = 'echo hello'", GATE, missed="all")
    async with rigged(tmp_path, job, clock=wall.clock) as rig:
        await served(tmp_path)
        await rig.job.start({})
        await eventually(lambda: (tmp_path / "data/jobs/j/1.json").read_text().count('"completed"') == 2)
        await rig.service.housekeeper.back_up(tmp_path / "backup")
    restore(tmp_path / "backup", tmp_path / "restored")
    wall.pass_days(2)
    (tmp_path / "go").touch()
    async with rigged(tmp_path, job, clock=wall.clock, data="restored") as rig:
        first, second = await rig.after_runs(2)
        assert (first.status, second.status) == ("failed", "missed")
        assert "restored" in first.problem and second.problem.startswith("2 starts, from 2026-01-02 00:30 to")
        assert await rig.job.log(1, "say") == b"hello\n"
        assert (await rig.resume(1)).status == "completed"
        wall.pass_days(1)
        assert (await rig.after_runs(3))[2].status == "completed"
        assert await rig.balances() == {"A": "2.00"}


@settings(max_examples=30)
@given(
    st.sampled_from(["2026-03-27", "2026-10-23"]),
    st.sampled_from([(2, 30), (2, 0), (3, 0), (0, 0)]),
    st.lists(st.integers(44 * 60, 52 * 60) | st.integers(0, 96 * 60), max_size=12),
)
def test_a_daily_start_is_due_once_a_day_across_changes_of_the_clocks_whenever_it_is_looked_for(first, time, looks):
    start = datetime.fromisoformat(first).replace(tzinfo=BERLIN)
    schedule, until, found = Schedule(f"{time[1]} {time[0]} * * *", BERLIN), start.timestamp() - 1, []
    for now in [*(start.timestamp() + 60 * minutes for minutes in sorted(looks)), start.timestamp() + 100 * 3600]:
        found += schedule.due(until, now)
        until = found[-1] if found else until
    expected = [(start + timedelta(days)).replace(hour=time[0], minute=time[1]) for days in range(5)]
    skipped = datetime(2026, 3, 29, 2, 30, tzinfo=BERLIN)
    assert found == [(each.replace(hour=3, minute=0) if each == skipped else each).timestamp() for each in expected]


def test_only_the_latest_of_very_many_missed_starts_are_sought():
    now = datetime(2026, 10, 25, 1, 10, tzinfo=UTC).timestamp()
    assert Schedule("* * * * *", BERLIN).due(0, now) == [now - 60 * back for back in reversed(range(DUE_MAX))]


@in_loop
async def test_a_file_starts_one_run_and_only_once_it_is_whole(tmp_path):
    def deliver(name, account):
        (inbox / "next.tmp").write_text(f"account,amount\n{account},1\n")
        (inbox / "next.tmp").rename(inbox / name)

    job, inbox = steps('load = { load = "{file}", into = "moves" }', top='on_file = "inbox/*"'), tmp_path / "inbox"
    async with rigged(tmp_path, job, crash=True) as rig:
        await eventually(lambda: "inbox" in (rig.job.problem or ""))
        inbox.mkdir()
        with (inbox / "a.csv").open("w") as file:
            print("account,amount\nA,1", file=file, flush=True)
            deliver("b.csv", "B")
            await rig.after_runs(1)
            print("A,2", file=file)
        await rig.after_runs(2)
    os.utime(inbox / "b.csv", (0, 0))
    (inbox / "a.csv").rename(inbox / "a-renamed.csv")
    async with rigged(tmp_path, job) as rig:
        deliver("c.csv", "C")
        await rig.after_runs(3)
        deliver("b.csv", "B")
        deliver("c.csv", "D")
        runs = await rig.after_runs(4)
        assert [run.values["file"] for run in runs] == [f"{inbox}/{name}.csv" for name in "bacc"]
        assert await rig.balances() == {"A": "3.00", "B": "1.00", "C": "1.00", "D": "1.00"}


@in_loop
async def test_the_file_that_started_a_run_does_not_have_to_settle_again(tmp_path, monkeypatch):
    monkeypatch.setattr(AwaitedFile, "obstacle", lambda _: "a second wait")
    (tmp_path / "m.csv").write_text("account,amount\nA,1\n")
    async with rigged(tmp_path, steps('load = { load = "{file}", into = "moves" }', top='on_file = "*.csv"')) as rig:
        await rig.after_runs(1)
        assert await rig.balances() == {"A": "1.00"}


@in_loop
async def test_a_file_that_is_replaced_before_its_run_loads_it_is_loaded_once(tmp_path):
    job = steps(GATE, 'load = { after = ["gate"], load = "{file}", into = "moves" }', top='on_file = "*.csv"')
    (tmp_path / "m.csv").write_text("account,amount\nA,1\n")
    async with rigged(tmp_path, job) as rig:
        await eventually(rig.runs)
        (tmp_path / "m.csv").write_text("account,amount\nA,20\n")
        (tmp_path / "go").touch()
        assert [run.status for run in await rig.after_runs(2)] == ["failed", "completed"]
        assert await rig.balances() == {"A": "20.00"}


@in_loop
async def test_an_empty_file_is_a_signal_each_time_that_it_is_touched(tmp_path):
    (flag := tmp_path / "_SUCCESS").touch()
    async with rigged(tmp_path, steps(f"credit = {{ {CREDIT} }}", top='on_file = "_SUCCESS"')) as rig:
        await rig.after_runs(1)
        os.utime(flag, (1, 1))
        await rig.after_runs(2)
        assert await rig.balances() == {"A": "2.00"}
