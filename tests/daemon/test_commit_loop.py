"""Nothing is acknowledged or read before it is durable, and sources resume where the log says."""

import asyncio
import errno
import threading

import pytest

from postline.adapters.contract import Halted, Unavailable
from postline.daemon import commit_loop, snapshotting
from postline.daemon.errors import UserError
from postline.daemon.status import status_of
from postline.daemon.verification import verify
from postline.views.sql import compile_program
from tests.daemon.harness import (
    SQL,
    MemorySink,
    MemorySource,
    account,
    arrival,
    eventually,
    in_loop,
    move,
    post,
    running,
    settle,
)


class SlowDisk:
    """Holds the log's writes until `release` is set."""

    def __init__(self, log):
        self.groups, self.release = [], threading.Event()
        self._append, log.append = log.append, self.append

    def append(self, commits):
        self.groups.append([commit.number for commit in commits])
        assert self.release.wait(30)
        return self._append(commits)


@in_loop
async def test_senders_readers_and_sinks_wait_for_the_disk_while_passes_go_on(tmp_path):
    sink = MemorySink("accounts")
    async with running(tmp_path, sinks=[sink]) as service:
        await eventually(lambda: sink.publications)
        disk, receipts = SlowDisk(service.loop.log), []
        for name in "ABC":
            receipts.append(await service.loop.submit(arrival("accounts", account(name))))
            await settle(service)
        reading = asyncio.create_task(service.loop.read(lambda books: books.engine.rows("accounts").num_rows))
        await settle(service)
        assert not any(each.done() for each in [*receipts, reading])
        assert sink.windows == {"accounts": {}}
        receipts[1].cancel()
        disk.release.set()
        assert await reading == (3, 3)
        assert disk.groups == [[1], [2, 3]]


@pytest.mark.parametrize(("limit", "padding"), [("QUEUED_BYTES_MAX", 0), ("QUEUED_ORIGINAL_BYTES_MAX", 4000)])
@in_loop
async def test_a_slow_disk_fills_the_queues_and_then_holds_senders(tmp_path, monkeypatch, limit, padding):
    monkeypatch.setattr(commit_loop, limit, 4000)
    monkeypatch.setattr(commit_loop, "UNWRITTEN_BYTES_MAX", 1)
    async with running(tmp_path) as service:
        disk = SlowDisk(service.loop.log)
        arrivals = [arrival("moves", move(n) | {"ignored": "x" * padding}) for n in range(5)]
        senders = [asyncio.create_task(service.loop.submit(each)) for each in arrivals]
        await settle(service)
        assert sum(sender.done() for sender in senders) == 2
        disk.release.set()
        assert len(await asyncio.gather(*await asyncio.gather(*senders))) == 5


@in_loop
async def test_a_failed_write_stops_the_service_and_acknowledges_nothing(tmp_path):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.RaisesGroup(pytest.RaisesExc(UserError, match="No space left")):
        async with running(tmp_path) as service:
            service.loop.log.append = full
            await post(service, "accounts", account("A"))
            pytest.fail("It was acknowledged.")
    assert not list(tmp_path.glob("snapshots/*"))


@in_loop
async def test_a_stop_commits_what_was_taken_in_and_refuses_the_rest(tmp_path):
    async with running(tmp_path) as service:
        receipt = await service.loop.submit(arrival("accounts", account("A")))
    assert (receipt.result()[0], service.snapshotter.commit) == (1, 1)
    with pytest.raises(commit_loop.Stopping):
        await post(service, "accounts", account("B"))


@pytest.mark.parametrize("crash", [False, True])
@in_loop
async def test_a_source_resumes_after_a_failure_and_after_a_restart(tmp_path, crash):
    source = MemorySource("moves", move(1), move(2), Unavailable("Gone."), move(3))
    for count in (3, 4):
        sink = MemorySink("journal")
        async with running(
            tmp_path, sources=[MemorySource("accounts", account("A")), source], sinks=[sink], crash=crash
        ) as service:
            await eventually(lambda: len(sink.journal) == count)  # noqa: B023
            moves = (await status_of(service)).inputs["moves"]
        source.records.append(move(4))
    assert (source.resumed_at, sink.journal, moves.posted, moves.duplicate) == ([0, 2, 3], [1, 2, 3, 4], 4, 0)


@in_loop
async def test_a_renamed_adapter_halts_rather_than_post_its_records_again(tmp_path):
    async with running(tmp_path, sources=[MemorySource("accounts"), MemorySource("accounts", account("A"))]) as service:
        await eventually(lambda: service.loop.durable == 1)
    async with running(tmp_path, sources=[MemorySource("accounts", account("A"))]) as service:
        await eventually(service.obstacles)
        assert "read by an adapter named source1" in service.obstacles()[0]
        assert service.loop.durable == 1


@in_loop
async def test_streams_wait_for_a_source_of_windows_that_is_down(tmp_path):
    reference, sink = MemorySource("accounts", account("A")), MemorySink("journal")
    reference.is_down = True
    async with running(tmp_path, sources=[reference, MemorySource("moves", move(1))], sinks=[sink]) as service:
        await eventually(lambda: service.intake.feeds[0].connection.failures > 1)
        status = await status_of(service)
        assert (status.commit, [source.state for source in status.sources.values()]) == (0, ["down", "waiting"])
        assert "source0" in status.sources["source1"].problem
        reference.is_down = False
        await eventually(lambda: sink.journal)
        assert (await status_of(service)).inputs["moves"].parked == 0


@in_loop
async def test_a_halted_source_shows_and_posting_goes_on(tmp_path):
    source = MemorySource("moves", Halted("Offsets 5 to 9 have expired."), move(1))
    async with running(tmp_path, sources=[source]) as service:
        await eventually(service.obstacles)
        assert await post(service, "accounts", account("A")) == 1
        status = await status_of(service)
    assert (status.ready, status.sources["source0"].state, source.resumed_at) == (False, "halted", [0])
    assert status.problems == ["Source source0 has halted: Offsets 5 to 9 have expired."]


@in_loop
async def test_snapshots_come_as_the_log_grows_and_recovery_uses_them(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshotting, "LOG_BYTES_MIN", 100_000)
    async with running(tmp_path, crash=True) as service:
        await post(service, "accounts", account("A"))
        assert service.snapshotter.commit == 0
        count = 0
        while not service.snapshotter.commit:
            await post(service, "moves", move(count := count + 1))
    async with running(tmp_path) as service:
        status = await status_of(service)
    assert (status.snapshot_commit > 0, status.commit, status.inputs["moves"].posted) == (True, count + 1, count)


@in_loop
async def test_deferred_views_wait_for_the_end_of_a_commit_and_a_replay_agrees(tmp_path):
    poor = "CREATE VIEW poor AS SELECT account, balance FROM balances WHERE balance < 7;"
    program = compile_program({"views.sql": SQL + poor})
    turns = [[move(10 * n + k, name, n + 1) for k in range(3)] for n, name in enumerate("ABAB")]
    async with running(tmp_path, program=program, crash=True) as service:
        await post(service, "accounts", account("A"), account("B"))
        await post(service, "moves", *turns[0])
        receipts = [await service.loop.submit(arrival("moves", *moves)) for moves in turns[1:]]
        commits, entries = zip(*await asyncio.gather(*receipts), strict=True)
    deleted = [entry.posting.deletions.get("poor") for entry in entries]
    assert (commits, [keys and keys["account"].to_pylist() for keys in deleted]) == ((3, 3, 3), [None, None, ["A"]])
    async with running(tmp_path, program=program) as service:
        _, rows = await service.loop.read(lambda books: books.engine.rows("poor"))
    assert rows.to_pylist() == []
    assert verify(tmp_path).snapshots == 1
