"""Some seeds pass, a seed repeats exactly, and each of five planted bugs is caught."""

from collections import Counter
from contextlib import suppress

import pytest

from postline.daemon.delivery import Delivery
from postline.daemon.storage import files, log, recovery
from postline.daemon.storage.id_shelf import IdShelf
from postline.views.runtime.id_entries import as_array
from tests.simulator.world import Failure, simulate

FAULTS = {
    *("crashes", "power cuts", "torn files", "failed syncs", "full disks", "damaged files", "damage named"),
    *("redeliveries", "stalls", "lost replies", "sinks set back", "starts after retention"),
    *("keep revisions", "rebuild revisions", "restate revisions"),
}


def test_no_seed_loses_or_doubles_anything():
    tally = Counter()
    for seed in range(400):
        tally += simulate(seed).tally
        if seed >= 36 and tally.keys() >= FAULTS:
            return
    pytest.fail(f"No seed met {FAULTS - tally.keys()}.")


def test_a_seed_repeats_exactly_whatever_ran_before_it():
    def trace(seed):
        world = simulate(seed)
        return world.story, world.scheduler.now, world.random.random()

    first, other, again = map(trace, (1, 2, 1))
    assert first == again != other


def commits_are_acknowledged_unsynced(plant):
    append = log.SegmentLog.append

    def unsynced(self, commits):
        sync, log._sync_data = log._sync_data, int
        try:
            return append(self, commits)
        finally:
            log._sync_data = sync

    plant(log.SegmentLog, "append", unsynced)


def new_files_names_are_not_synced(plant):
    plant(files, "sync_folder", str)


def recovery_forgets_the_sources_offsets(plant):
    plant(recovery, "merge_progress", lambda *_: None)


def a_lost_reply_is_taken_for_a_lost_publication(plant):
    connect = Delivery._connect

    async def trusting_memory(self):
        remembered = dict(self._places)
        await connect(self)
        with suppress(KeyError):
            self._places |= {stream: min(remembered[stream], self._places[stream]) for stream in self._streams}
        self._outbox.open(min(self._places.values()))

    plant(Delivery, "_connect", trusting_memory)


def spilled_ids_are_not_recalled(plant):
    plant(IdShelf, "recall", lambda *_: as_array(b""))


@pytest.mark.parametrize(
    ("bug", "symptom"),
    [
        (commits_are_acknowledged_unsynced, "was seen, and recovery ends|is damaged"),
        (new_files_names_are_not_synced, "was seen, and recovery ends|is damaged"),
        (recovery_forgets_the_sources_offsets, "the next offset of"),
        (a_lost_reply_is_taken_for_a_lost_publication, "in a sink at commit"),
        (spilled_ids_are_not_recalled, "the answer to|the count of"),
    ],
)
def test_a_planted_bug_is_caught(bug, symptom, monkeypatch):
    bug(monkeypatch.setattr)
    with pytest.raises(Failure, match=rf"^Seed \d+: .*({symptom})"):
        for seed in range(200):
            simulate(seed)
