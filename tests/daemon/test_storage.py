"""What a crash may leave is repaired, and anything else is refused by name."""

import json
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from postline.daemon.commits import Commit
from postline.daemon.entry import Entry
from postline.daemon.errors import UserError
from postline.daemon.storage import frames, log, watermark
from postline.daemon.storage.disk_memory import DiskMemory
from postline.daemon.storage.folder import open_folder
from postline.daemon.storage.snapshots import Snapshot, worth_keeping
from postline.views.events import ANSWERS, Events, Posting, Time
from tests.daemon.harness import PROGRAM


def commit(number, entries=1):
    records = pa.record_batch({"id": [number]})
    posting = Posting(
        number, ANSWERS.empty_table(), {"journal": pa.table(records)}, {"accounts": pa.table({"k": ["x"]})}
    )
    return Commit(
        number, [Entry(Events({"moves": records}, time=Time(number)), posting)] * entries, {"bus": {"p": number}}
    )


def write(folder, *groups):
    """Sync each group of commits once, and give the length of the last segment after each."""
    with open_folder(folder, PROGRAM) as data:
        ends = []
        for group in groups:
            data.log.append(group)
            ends.append(segments(folder)[-1].stat().st_size)
        return ends


def replayed(folder, after=0):
    with open_folder(folder, PROGRAM) as data:
        return [each.number for each, _ in data.log.replay(after)]


def before_the_sync(folder, last_synced):
    """Put the watermark where a crash during the write after this commit would leave it."""
    watermark.write_watermark(folder / "log", json.loads((folder / "identity.json").read_text())["log_id"], last_synced)


def segments(folder):
    return sorted(folder.glob("log/*.log"))


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 0x10
    path.write_bytes(content)


@pytest.fixture(autouse=True)
def _no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(log, "_sync_data", lambda _: None)


def test_a_start_writes_again_what_a_failed_sync_left_only_in_the_cache(tmp_path, monkeypatch):
    ends = write(tmp_path, [commit(1)], [commit(2)])
    before_the_sync(tmp_path, 1)
    whole, written, writev = segments(tmp_path)[-1].read_bytes(), [], os.writev
    monkeypatch.setattr(os, "writev", lambda to, buffers: written.extend(buffers) or writev(to, buffers))
    assert replayed(tmp_path) == [1, 2]
    assert whole[ends[0] :] in b"".join(written) and segments(tmp_path)[-1].read_bytes() == whole


def test_an_identity_with_one_digit_changed_is_named(tmp_path):
    write(tmp_path)
    (path := tmp_path / "identity.json").write_text(path.read_text().replace('"epoch": 1', '"epoch": 3'))
    with pytest.raises(UserError, match=r"identity\.json is damaged: it fails its checksum"):
        replayed(tmp_path)


def test_a_start_syncs_the_names_that_an_earlier_one_may_have_left_unsynced(tmp_path, monkeypatch):
    folders, synced = [tmp_path, *(tmp_path / "data" / name for name in ("", "log", "snapshots", "ids"))], set()
    for folder in folders[1:]:
        folder.mkdir()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    write(tmp_path / "data")
    assert synced >= {folder.stat().st_ino for folder in folders}


def test_commits_come_back_across_segments_and_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "SEGMENT_BYTES", 2000)
    write(tmp_path, *([commit(number)] for number in range(1, 8)))
    write(tmp_path, [commit(8, entries=3), commit(9)])
    assert len(segments(tmp_path)) > 2
    for after in range(10):
        assert replayed(tmp_path, after) == list(range(after + 1, 10))
    with open_folder(tmp_path, PROGRAM) as data:
        (eighth, _), _ = data.log.replay(7)
        assert (len(eighth.entries), eighth.progress) == (3, {"bus": {"p": 8}})
        assert eighth.entries[0].events.records["moves"].to_pydict() == {"id": [8]}
        outbound = [
            (name, table["id"].to_pylist()) for each in data.log.outbound(7, ["journal"]) for name, table in each.tables
        ]
        assert outbound == [("journal", [8])] * 3 + [("journal", [9])]


def test_a_tail_torn_at_any_byte_loses_only_the_unfinished_commit(tmp_path):
    first, second = write(tmp_path, [commit(1)], [commit(2, entries=2)])
    (path,) = segments(tmp_path)
    content = path.read_bytes()
    for length in range(first, second, 7):
        path.write_bytes(content[:length])
        before_the_sync(tmp_path, 1)
        assert (replayed(tmp_path), path.stat().st_size) == ([1], first)
    write(tmp_path, [commit(2)])
    assert replayed(tmp_path) == [1, 2]


def test_a_hole_in_the_last_write_is_a_torn_tail_even_if_whole_commits_follow(tmp_path):
    first, _ = write(tmp_path, [commit(1)], [commit(2), commit(3)])
    flip(segments(tmp_path)[0], first + 60)
    before_the_sync(tmp_path, 1)
    assert replayed(tmp_path) == [1]


@pytest.mark.parametrize("marked", [0, 2])
def test_damage_to_any_synced_byte_is_refused_and_nothing_is_cut(tmp_path, marked):
    ends = write(tmp_path, [commit(1, entries=2)], [commit(2)])
    (path,) = segments(tmp_path)
    before_the_sync(tmp_path, marked)
    for offset in range(0, ends[marked == 2], 5):
        flip(path, offset)
        with pytest.raises(UserError, match=f"{path.name} is damaged"):
            replayed(tmp_path)
        flip(path, offset)
    assert (replayed(tmp_path), path.stat().st_size) == ([1, 2], ends[1])


@pytest.mark.parametrize(
    "harm", [os.unlink, lambda path: flip(path, 100), lambda path: os.truncate(path, frames.HEADING_BYTES)]
)
@pytest.mark.parametrize("index", [0, 1])
def test_a_harmed_older_segment_is_named(tmp_path, monkeypatch, harm, index):
    monkeypatch.setattr(log, "SEGMENT_BYTES", 100)
    write(tmp_path, [commit(1)], [commit(2)], [commit(3)])
    path = segments(tmp_path)[index]
    harm(path)
    with pytest.raises(UserError, match=path.name):
        replayed(tmp_path)


def test_a_log_that_ends_before_a_snapshot_is_refused(tmp_path):
    write(tmp_path, [commit(1)])
    with open_folder(tmp_path, PROGRAM) as data:
        data.snapshots.write(Snapshot(1, {}, {}, []))
    flip(segments(tmp_path)[0], -1)
    before_the_sync(tmp_path, 0)
    with pytest.raises(UserError, match="ends at commit 0, but a snapshot has commit 1"):
        replayed(tmp_path)


def test_the_log_is_synced_when_opened_and_once_after_each_write(tmp_path, monkeypatch):
    lengths = []
    monkeypatch.setattr(log, "_sync_data", lambda descriptor: lengths.append(os.fstat(descriptor).st_size))
    ends = write(tmp_path, [commit(1), commit(2)], [commit(3)])
    assert lengths == [frames.HEADING_BYTES, *ends]


def test_short_writes_are_finished(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "writev", lambda descriptor, buffers: os.write(descriptor, b"".join(buffers)[:13]))
    write(tmp_path, [commit(1), commit(2)])
    assert replayed(tmp_path) == [1, 2]


@pytest.mark.parametrize("harm", [lambda path: flip(path, 300), lambda path: os.truncate(path, frames.HEADING_BYTES)])
def test_a_damaged_snapshot_gives_way_to_an_older_one(tmp_path, harm):
    tables = {"rows": pa.table({"n": range(100_000)}), "none": ANSWERS.empty_table()}
    with open_folder(tmp_path, PROGRAM) as data:
        for number in (1, 2):
            data.snapshots.write(Snapshot(number, {"bus": {"p": number}}, {}, tables.items()))
        harm(max(tmp_path.glob("snapshots/*")))
        assert next(data.snapshots.newest_first())[0] == Snapshot(1, {"bus": {"p": 1}}, {}, [*tables.items()])


def test_snapshots_thin_out_with_age():
    kept = set()
    for number in range(1, 5001):
        kept = worth_keeping({*kept, number})
    assert {1, 4999, 5000} <= kept
    assert 5 <= len(kept) <= 10


def test_each_start_has_a_new_epoch_on_the_same_private_log(tmp_path):
    starts = []
    for _ in range(2):
        with open_folder(tmp_path / "data", PROGRAM) as data:
            starts.append((data.log_id, data.epoch))
    assert starts == [(data.log_id, 1), (data.log_id, 2)]
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")} == {0o700, 0o600}


def test_newer_formats_are_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(frames, "FORMAT", 2)
        with pytest.raises(UserError, match=r"\.log has format 2"):
            write(tmp_path)
    (tmp_path / "identity.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(UserError, match=r"identity\.json has format 3"):
        write(tmp_path)


@pytest.mark.parametrize("pattern", ["identity.json", "log/*.log"])
def test_a_half_deleted_folder_is_not_taken_for_a_new_one(tmp_path, pattern):
    write(tmp_path, [commit(1)])
    next(tmp_path.glob(pattern)).unlink()
    with pytest.raises(UserError, match="is damaged"):
        write(tmp_path)


@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, frames.HEADING_BYTES)])
def test_the_loss_of_the_last_commits_is_noticed_even_after_a_kill(tmp_path, monkeypatch, harm):
    monkeypatch.setattr(log, "SEGMENT_BYTES", 100)
    with open_folder(tmp_path / "live", PROGRAM) as data:
        for number in (1, 2):
            data.log.append([commit(number)])
        killed = shutil.copytree(data.path, tmp_path / "killed")
    harm(segments(killed)[-1])
    with pytest.raises(UserError, match="the log ends at commit 1, but commit 2 was synced"):
        replayed(killed)


@pytest.mark.parametrize("harm", [os.unlink, lambda path: flip(path, 20)])
def test_a_harmed_watermark_is_made_again(tmp_path, harm):
    write(tmp_path, [commit(1)])
    harm(tmp_path / "log" / "synced")
    assert replayed(tmp_path) == [1]
    flip(segments(tmp_path)[0], -1)
    with pytest.raises(UserError, match="is damaged"):
        replayed(tmp_path)


def test_a_range_is_found_without_reading_up_to_it(tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "STRETCH_BYTES", 4096)
    write(tmp_path, *([commit(number, entries=1 + number % 7)] for number in range(1, 30)))
    write(tmp_path, [commit(number) for number in range(30, 60)])
    with open_folder(tmp_path, PROGRAM) as data:
        for after in range(58):
            found = [(each.number, len(each.entries)) for each, _ in data.log.replay(after, after + 2)]
            assert found == [(number, 1 + number % 7 * (number < 30)) for number in (after + 1, after + 2)]
        flip(segments(tmp_path)[0], frames.HEADING_BYTES)
        assert [each.commit for each in data.log.outbound(20, ["journal"], 22)] == [21, 22]


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(st.integers(1, 4), min_size=1, max_size=4), min_size=1, max_size=3), st.integers(50, 5000))
def test_any_commit_is_found_wherever_stretches_and_starts_fall(tmp_path_factory, monkeypatch, starts, stretch):
    monkeypatch.setattr(frames, "STRETCH_BYTES", stretch)
    monkeypatch.setattr(frames, "_SEARCH_BYTES", 97)
    folder, sizes = tmp_path_factory.mktemp("log"), []
    for start in starts:
        write(folder, [commit(number, entries) for number, entries in enumerate(start, len(sizes) + 1)])
        sizes += start
    with open_folder(folder, PROGRAM) as data:
        for after in range(len(sizes)):
            assert [len(each.tables) for each in data.log.outbound(after, ["journal"])] == sizes[after:]


def test_threads_read_whole_commits_while_the_log_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "SEGMENT_BYTES", 20_000)
    monkeypatch.setattr(frames, "STRETCH_BYTES", 4096)
    with open_folder(tmp_path, PROGRAM) as data, ThreadPoolExecutor(3) as pool:
        reads = []
        for number in range(1, 80):
            data.log.append([commit(number, entries=2)])
            reads.append(pool.submit(list, data.log.replay(max(number - 5, 0))))
        for number, read in enumerate(reads, 1):
            numbers = [each.number for each, _ in read.result() for _ in each.entries]
            assert numbers == sorted(2 * [*range(max(number - 4, 1), max(number, numbers[-1]) + 1)])


def test_a_large_register_is_read_from_a_snapshot_onto_disk(tmp_path, monkeypatch):
    sizes, kept = [], DiskMemory.kept
    monkeypatch.setattr(DiskMemory, "kept", lambda self, table: sizes.append(len(table)) or kept(self, table))
    rows = pa.table({"n": pa.arange(0, 1 << 20)})  # Twice what stays in memory.
    with open_folder(tmp_path, PROGRAM) as data:
        data.snapshots.write(Snapshot(1, {}, {}, [("engine/rows", rows), ("register/rejects", rows)]))
        assert dict(data.snapshots.read_latest(lambda *_: True).slices) == {
            "engine/rows": rows,
            "register/rejects": rows,
        }
    assert sum(sizes) == len(rows) // 2


def test_a_first_segment_that_is_lost_is_not_blamed_on_retention(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "SEGMENT_BYTES", 1)
    write(tmp_path, [commit(1)], [commit(2)])
    segments(tmp_path)[0].unlink()
    with open_folder(tmp_path, PROGRAM) as data:
        assert data.log.first_commit == 1
        with pytest.raises(UserError, match=r"01\.log is damaged: it is missing"):
            list(data.log.outbound(0, ["journal"]))
