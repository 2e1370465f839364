"""Ids that have left the engine for the disk give the same answers as those that have not."""

import logging
import shutil
from array import array
from random import Random

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postline.daemon import spills
from postline.daemon.errors import UserError
from postline.daemon.storage import disk_memory, id_runs
from postline.daemon.storage.id_shelf import IdShelf
from postline.views.events import Code, Outcome
from tests.daemon.harness import account, arrival, eventually, in_loop, move, post, running

LOG_ID = "ab" * 16


@pytest.fixture(autouse=True)
def few_hot_ids(monkeypatch):
    monkeypatch.setattr(spills, "HOT_IDS", 50)


async def answers(service, *records):
    _, entry = await (await service.loop.submit(arrival("moves", *records)))
    given = {each["row"]: each for each in entry.answers.to_pylist()}
    names = {
        row: Code(each["code"]).name if each["code"] else Outcome(each["outcome"]).name for row, each in given.items()
    }
    return [names.get(row, "POSTED") for row in range(len(records))]


async def fill(service, start, stop):
    for first in range(start, stop, 50):
        assert await answers(service, *map(move, range(first, first + 50))) == ["POSTED"] * 50


def shelf_of(service):
    return service.shelver._shelves[0]


@in_loop
async def test_old_ids_keep_their_verdicts_through_merges_crashes_and_lost_files(tmp_path, caplog):
    old = [move(1), move(2, amount=5), move(-1, amount=-(10**6)), move(-2, "B"), move(-3, "C"), move(999)]
    expected = ["DUPLICATE", "ID_REUSED", "CHECK_FAILED", "DUPLICATE", "PARKED", "DUPLICATE"]
    async with running(tmp_path) as service:
        await post(service, "accounts", account("A"))
        assert await answers(service, *old[2:5]) == ["CHECK_FAILED", "PARKED", "PARKED"]
        await fill(service, 0, 500)
        await post(service, "accounts", account("B"))
        await fill(service, 500, 1100)
        await eventually(lambda: [len(run.spills) for run in shelf_of(service).runs] == [16, 4, 1])
        assert service.loop.engine.ids["moves"].table.count.held == 50
    async with running(tmp_path, crash=True) as service:
        assert await answers(service, *old) == expected
        await fill(service, 1100, 1300)
    largest = max(tmp_path.glob("ids/*"), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-9])
    with caplog.at_level(logging.WARNING):
        async with running(tmp_path) as service:
            assert await answers(service, *old, *map(move, range(1300))) == expected + ["DUPLICATE"] * 1300
    assert f"{largest.name} is damaged" in caplog.text


@in_loop
async def test_an_id_whose_commit_is_not_in_the_log_is_not_remembered(tmp_path):
    async with running(tmp_path / "data") as service:
        await post(service, "accounts", account("A"))
        await fill(service, 0, 150)
        shutil.copytree(tmp_path / "data" / "log", tmp_path / "earlier")
        await fill(service, 150, 400)
    shutil.copytree(tmp_path / "earlier", tmp_path / "data" / "log", dirs_exist_ok=True)
    shutil.rmtree(tmp_path / "data" / "snapshots")
    async with running(tmp_path / "data") as service:
        assert await answers(service, *map(move, range(400))) == ["DUPLICATE"] * 150 + ["POSTED"] * 250


def entries(verdicts):
    return pa.py_buffer(
        array("Q", [word for (high, low), verdict in sorted(verdicts.items()) for word in (low, high, verdict)])
    )


def fingerprints(ids):
    return pa.py_buffer(array("Q", [word for high, low in ids for word in (low, high)]))


@settings(max_examples=15)
@given(st.integers(), st.lists(st.integers(1, 400), min_size=1, max_size=9), st.sampled_from([2, 63]))
def test_a_shelf_gives_the_latest_entry_of_each_id(tmp_path_factory, seed, sizes, high_bits):
    random, folder, latest = Random(seed), tmp_path_factory.mktemp("ids"), {}
    ids = [(random.getrandbits(high_bits), random.getrandbits(64) | 1) for _ in range(1000)]
    shelf = IdShelf(folder, LOG_ID, "s", 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(id_runs, "_MERGE_STEP_ENTRIES", 100)
        for spill, size in enumerate(sizes):
            latest |= (verdicts := dict.fromkeys(random.sample(ids, size), spill))
            shelf.add(entries(verdicts))
            shelf.write(*shelf.unwritten(), 0)
            shelf.merge(bool)
    for each in (shelf, IdShelf(folder, LOG_ID, "s", 0)):
        found = [array("Q", entry) for entry in each.recall(fingerprints(ids)).to_pylist()]
        assert {(high, low): verdict for low, high, verdict in found} == latest


def test_damage_among_the_ids_stops_the_pass_and_names_the_file(tmp_path):
    shelf = IdShelf(tmp_path, LOG_ID, "s", 0)
    shelf.add(entries({(5, 1): 0}))
    shelf.write(*shelf.unwritten(), 0)
    (path,) = tmp_path.iterdir()
    with path.open("r+b") as file:
        file.seek(id_runs.HEADING_BYTES + 9)
        file.write(b"\1")
    with pytest.raises(UserError, match=f"{path.name} is damaged"):
        shelf.recall(fingerprints([(5, 1)]))
    assert IdShelf(tmp_path, LOG_ID, "s", 0).spills == 0


def test_memory_on_disk_keeps_its_bytes_as_it_grows(tmp_path):
    memory = disk_memory.DiskMemory(tmp_path)
    bytes_held = memory.new(100)
    for size in (1 << 20, 5 << 20, 11 << 20):
        bytes_held[len(bytes_held) - 3 :], end = b"end", len(bytes_held)
        bytes_held = memory.grown(bytes_held, size)
        assert bytes_held[end - 3 : end + 1] == b"end\0"
    assert not list(tmp_path.iterdir())
