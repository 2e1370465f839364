"""Verify, backup, restore and retention, on one folder with some history that each test copies."""

import asyncio
import json
import os
import shutil
import stat
import time
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pytest

from postline.adapters.contract import Place
from postline.daemon import housekeeping, spills
from postline.daemon.cli import main
from postline.daemon.configuration import load
from postline.daemon.connection import State
from postline.daemon.errors import UserError
from postline.daemon.log_settings import LogSettings
from postline.daemon.storage import entries, log, transfer
from postline.daemon.storage.backups import back_up_stopped, restore
from postline.daemon.storage.folder import open_folder, read_identity
from postline.daemon.storage.retention import Retention
from postline.daemon.storage.segments import Removed
from postline.daemon.storage.snapshots import Snapshots
from postline.daemon.verification import verify
from postline.views.events import Outcome
from postline.views.faults import ProgramError
from tests.daemon.harness import PROGRAM, SQL, MemorySink, account, arrival, eventually, in_loop, move, post, running
from tests.daemon.test_storage import commit, flip, segments, write

TINY = LogSettings(retention_gib=1e-9)


@pytest.fixture(autouse=True)
def _small_and_unsynced(monkeypatch):
    shrink(monkeypatch)


def shrink(patch):
    patch.setattr(os, "fsync", lambda _: None)
    patch.setattr(log, "_sync_data", lambda _: None)
    patch.setattr(log, "SEGMENT_BYTES", 100)
    patch.setattr(spills, "HOT_IDS", 20)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Eight commits, each in a segment, with runs of ids, and snapshots at 5 and 8."""

    async def fill():
        async with running(folder) as service:
            await post(service, "accounts", account("A"), account("B"))
            await post(service, "moves", *map(move, range(30)), move(30, "C"), move(31, amount=-99), b"{")
            await post(service, "moves", *map(move, range(40, 70)))
            await post(service, "accounts", account("C"), {"account": "B", "_op": "delete"})
            await post(service, "moves", move(3), move(70, "D"))
            await service.snapshotter.take()
            for number in (71, 72, 73):
                await post(service, "moves", move(number))

    folder = tmp_path_factory.mktemp("original")
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch)
        asyncio.run(fill())
    (folder / "history" / "programs").mkdir(parents=True)
    (folder / "history" / "programs" / "1.json").write_text("{}")
    (folder / "admin.token").write_text("secret")
    return folder


@pytest.fixture
def data(original, tmp_path):
    return shutil.copytree(original, tmp_path / "data")


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_verify_compares_everything_beside_a_service_and_changes_nothing(data, capsys):
    with open_folder(data, PROGRAM):
        before = contents(data)
        assert main(["verify", "--data", str(data), "--json"]) == 0
        assert contents(data) == before
    files = sum(name.endswith((".log", ".snapshot", ".ids")) for name in before)
    expected = {"first_commit": 1, "last_commit": 8, "replayed_after": 0, "snapshots": 2, "files": files}
    assert json.loads(capsys.readouterr().out) == expected
    assert any(name.endswith(".ids") for name in before)


def test_verify_and_backup_name_damage_anywhere_in_any_file(data, tmp_path):
    for path in [segments(data)[1], segments(data)[-1], min(data.glob("ids/*")), min(data.glob("snapshots/*"))]:
        size = path.stat().st_size
        for offset in [*range(0, size, size // 9), size - 1]:
            flip(path, offset)
            with pytest.raises(UserError, match=f"{path} is damaged"):
                verify(data)
            flip(path, offset)
        flip(path, size // 2)
        with pytest.raises(UserError, match=f"{path} is damaged"):
            back_up_stopped(data, tmp_path / "backup")
        flip(path, size // 2)
    for index, message in [(3, r"no 0+4\.log follows it"), (0, r"01\.log is damaged: it is missing")]:
        segments(data)[index].unlink()
        for attempt in (lambda: verify(data), lambda: back_up_stopped(data, tmp_path / "backup")):
            with pytest.raises(UserError, match=message):
                attempt()


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ("stream/journal", r"records of journal in commit 3, .* it holds \(id = 2, .* the replay gives \(id = 1, "),
        ("deleted/accounts", r"deletions of accounts in commit 2, .* it lacks \(account = 'B'\)"),
        ("answers", "commit 3: replaying the 3 events"),
    ],
)
@in_loop
async def test_verify_names_the_first_difference_from_a_replay(tmp_path, monkeypatch, part, message):
    honest = entries.parts_of
    monkeypatch.setattr(
        entries, "parts_of", lambda entry: ((name, batch[name == part :]) for name, batch in honest(entry))
    )
    async with running(tmp_path, crash=True) as service:
        await post(service, "accounts", account("A"), account("B"))
        await post(service, "accounts", {"account": "B", "_op": "delete"})
        await post(service, "moves", move(1), move(2), move(2))
    with pytest.raises(UserError, match=message):
        verify(tmp_path)


def test_verify_names_a_row_that_a_snapshot_lacks_but_takes_rows_in_any_order(data):
    store = Snapshots(data / "snapshots", read_identity(data).log_id)
    snapshot = store.read(min(data.glob("snapshots/*")))
    tables = {
        name: table.take(pa.array(range(len(table))[::-1], pa.int64())) if name.startswith("engine/") else table
        for name, table in snapshot.slices
    }
    name = max(name for name in tables if "balances" in name and len(tables[name]))
    store.write(replace(snapshot, slices=(tables | {name: tables[name][1:]}).items()))
    with pytest.raises(UserError, match=f"The table {name} in .*05.snapshot differs: it lacks"):
        verify(data)


@in_loop
async def test_a_backup_under_load_is_private_whole_and_added_to(data, tmp_path):
    backup, numbers = tmp_path / "backup", iter(range(100, 1 << 30, 25))

    async def keep_posting():
        for first in numbers:
            await post(service, "moves", *map(move, range(first, first + 25)))

    async with running(data) as service:
        posting = asyncio.create_task(keep_posting())
        first = await service.housekeeper.back_up(backup)
        oldest = segments(backup)[0].stat().st_ino
        await eventually(lambda: any(len(run.spills) > 1 for run in service.shelver._shelves[0].runs))
        await service.snapshotter.take()
        acknowledged = service.loop.durable
        second = await service.housekeeper.back_up(backup)
        posting.cancel()
    assert 8 <= first.commit < acknowledged <= second.commit == verify(backup).last_commit
    assert segments(backup)[0].stat().st_ino == oldest
    assert contents(backup).keys() == {*json.loads((backup / "backup.json").read_text())["files"], "backup.json"}
    assert {"admin.token", "history/programs/1.json"} & contents(backup).keys() == {"history/programs/1.json"}
    assert {stat.S_IMODE(path.stat().st_mode) for path in [backup, *backup.rglob("*")]} == {0o700, 0o600}
    assert restore(backup, tmp_path / "restored").commit == second.commit
    async with running(tmp_path / "restored", crash=True) as service:
        _, rows = await service.loop.read(lambda books: books.engine.rows("balances"))
        assert sum(map(int, rows["balance"].to_pylist())) == 64 + 25 * (second.commit - 8)
        _, entry = await (await service.loop.submit(arrival("moves", move(5))))
        assert entry.answers["outcome"].to_pylist() == [Outcome.DUPLICATE]


def test_files_that_go_during_a_backup_are_still_copied(data, tmp_path, monkeypatch):
    before, copy_log = contents(data), transfer.Transfer._log

    def meanwhile(*arguments):
        for path in [*data.glob("ids/*"), *data.glob("snapshots/*")]:
            path.unlink()
        copy_log(*arguments)

    monkeypatch.setattr(transfer.Transfer, "_log", meanwhile)
    back_up_stopped(data, tmp_path / "backup")
    assert before.items() - contents(tmp_path / "backup").items() == {("admin.token", b"secret")}


def test_a_backup_that_is_cut_short_leaves_the_earlier_one_usable(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "SEGMENT_BYTES", 2000)
    folder, earlier = tmp_path / "data", tmp_path / "earlier"
    write(folder)
    assert back_up_stopped(folder, earlier).commit == 0
    write(folder, [commit(1)])
    back_up_stopped(folder, earlier)
    write(folder, *([commit(number)] for number in range(2, 9)))
    reached, rename = [], os.replace
    for allowed in range(len(segments(folder)) + 4):
        backup, left = shutil.copytree(earlier, tmp_path / f"backup{allowed}"), [rename] * allowed
        with monkeypatch.context() as patch, suppress(IndexError):
            patch.setattr(os, "replace", lambda *paths, left=left: left.pop()(*paths))
            back_up_stopped(folder, backup)
        reached.append(restore(backup, tmp_path / f"restored{allowed}").commit)
    assert (reached[0], reached[-1], reached) == (1, 8, sorted(reached))


def test_what_would_mix_or_overwrite_folders_is_refused(data, tmp_path):
    backup, other = tmp_path / "backup", shutil.copytree(data, tmp_path / "other")
    write(data, [commit(9)])
    write(other, [commit(9, entries=2)])
    write(tmp_path / "stranger")
    back_up_stopped(data, backup)
    restore(backup, tmp_path / "restored")
    before = contents(backup), contents(data)
    for attempt, message in [
        (lambda: back_up_stopped(other, backup), "holds commits that this folder does not"),
        (lambda: back_up_stopped(tmp_path / "stranger", backup), "is of another log"),
        (lambda: back_up_stopped(tmp_path / "restored", backup), "a restore lies between"),
        (lambda: back_up_stopped(other, data), "is not empty"),
        (lambda: back_up_stopped(data, data / "inner"), "is within"),
        (lambda: back_up_stopped(tmp_path / "nothing", backup), "is not a data folder"),
        (lambda: restore(backup, data), "overwrites nothing"),
        (lambda: restore(other, tmp_path / "new"), "is not a backup"),
        (lambda: write(backup), "is a backup"),
    ]:
        with pytest.raises(UserError, match=message):
            attempt()
    assert (contents(backup), contents(data)) == before
    with open_folder(data, PROGRAM), pytest.raises(UserError, match="Back it up with --url"):
        back_up_stopped(data, backup)
    for harm, message in [(lambda path: flip(path, 0), "it fails its checksum"), (os.unlink, "it is missing")]:
        harm(backup / "history" / "programs" / "1.json")
        for attempt in (lambda: verify(backup), lambda: restore(backup, tmp_path / "new")):
            with pytest.raises(UserError, match=f"1.json is damaged: {message}"):
                attempt()


def test_retention_spares_what_is_young_and_what_a_sink_or_recovery_needs(data, tmp_path):
    def first_after(settings, delivered=8, days=0):
        Retention(folder, settings).apply(delivered, time.time() + days * 86_400)
        return folder.log.first_commit

    back_up_stopped(data, tmp_path / "archive")
    with open_folder(data, PROGRAM) as folder:
        assert first_after(LogSettings(retention_days=2, retention_gib=1), days=1) == 1
        for path in [min(data.glob("ids/*")), *data.glob("snapshots/*")]:
            flip(path, 60)
            assert first_after(TINY) == 1
            flip(path, 60)
        run = min(data.glob("ids/*"))
        run.rename(tmp_path / "aside")
        assert first_after(TINY) == 1
        (tmp_path / "aside").rename(run)
        rest = sum(path.stat().st_size for path in segments(data)[1:])
        assert first_after(LogSettings(retention_gib=rest / (1 << 30))) == 2
        assert first_after(LogSettings(retention_days=2), delivered=3, days=3) == 4
        assert first_after(TINY) == 6 == int(segments(data)[0].stem)
        with pytest.raises(Removed, match=r"Commit 3 has been removed by log retention\. The log begins at 6"):
            next(folder.log.outbound(2, ["journal"]))
    back_up_stopped(data, tmp_path / "archive")
    assert len(segments(tmp_path / "archive")) == 8
    back_up_stopped(data, tmp_path / "backup")
    restore(tmp_path / "backup", tmp_path / "restored")
    found = verify(tmp_path / "restored")
    assert (found.first_commit, found.replayed_after, found.last_commit, found.snapshots) == (6, 5, 8, 1)
    run.unlink()
    with pytest.raises(UserError, match="lacks a file of the ids of moves"):
        verify(data)


@in_loop
async def test_a_service_keeps_the_log_for_a_sink_that_is_down_and_tells_a_new_one_what_is_gone(data, monkeypatch):
    rounds, apply = [], Retention.apply
    monkeypatch.setattr(housekeeping, "RETENTION_SECONDS", 0.005)
    monkeypatch.setattr(Retention, "apply", lambda *arguments: rounds.append(apply(*arguments)))
    sink = MemorySink("journal")
    sink.is_down = True
    async with running(data, sinks=[sink], crash=True, log=TINY) as service:
        await eventually(lambda: len(rounds) > 2)
        assert service.loop.log.first_commit == 1
        sink.is_down = False
        await eventually(lambda: service.loop.log.first_commit == 6)
        assert len(sink.journal) == 64
    flip(max(data.glob("snapshots/*")), 100)
    skipping, new, stale = MemorySink("journal"), MemorySink("journal"), MemorySink("balances")
    stale.places["balances"] = Place(2)
    async with running(data, sinks=[skipping, new, stale], log=LogSettings(may_skip=("sink0", "sink2"))) as service:
        _, second, third = (each.connection for each in service.deliveries)
        await eventually(lambda: second.state is third.state is State.HALTED and skipping.journal == [71, 72, 73])
        assert "journal lacks commits 1 to 5, which log retention has removed" in second.problem
        assert "balances lacks commits 3 to 5" in third.problem


@in_loop
async def test_the_watermark_is_synced_once_at_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(housekeeping, "REST_SECONDS", 0.005)
    rests = []
    async with running(tmp_path, crash=True) as service:
        monkeypatch.setattr(service.loop.log, "rest", lambda: rests.append(service.loop.durable))
        await post(service, "accounts", account("A"))
        await eventually(lambda: rests)
        await post(service, "accounts", account("B"))
        await eventually(lambda: 2 in rests)
        assert rests == [1, 2]


def test_retention_is_off_unless_set_and_its_settings_are_checked(tmp_path):
    (tmp_path / "views.sql").write_text(SQL)
    assert not load(tmp_path, {}).log.has_retention
    (tmp_path / "postline.toml").write_text('[log]\nretention_days = "${DAYS}"\nretention_gib = 0.5\n')
    assert load(tmp_path, {"DAYS": "30"}).log == LogSettings(30, 0.5)
    for days in ("0", "-1", "soon", "nan"):
        with pytest.raises(ProgramError, match=r"postline\.toml:2:1: log\.retention_days"):
            load(tmp_path, {"DAYS": days})
