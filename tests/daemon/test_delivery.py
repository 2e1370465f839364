"""A sink ends up with each record once and each window exactly, whatever happens to it or to the service."""

import asyncio
import random
import time

import pytest

from postline.adapters.contract import Place
from postline.daemon import delivery, outbox, surroundings
from postline.daemon.status import status_of
from postline.daemon.surroundings import Clock
from tests.daemon.harness import (
    MemorySink,
    account,
    arrival,
    delivered,
    eventually,
    in_loop,
    move,
    post,
    running,
    settle,
)

OUTPUTS = ("journal", "balances", "accounts")


class HandClock:
    """A steady clock that moves only when told to."""

    def __init__(self):
        self.now = 0.0
        self.clock = Clock(time.time, lambda: self.now)


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setattr(delivery, "PROBE_SECONDS", 0.01)
    monkeypatch.setattr(surroundings, "_BACKOFF_SECONDS_MIN", 0.001)
    monkeypatch.setattr(surroundings, "_BACKOFF_SECONDS_MAX", 0.004)


def rows_published(publications):
    return [(each.window, each.rows.num_rows, each.refill) for _, _, changes in publications for each in changes]


@in_loop
async def test_each_publication_shows_one_commit_in_all_outputs(tmp_path):
    sink = MemorySink(*OUTPUTS)
    async with running(tmp_path, sinks=[sink]) as service:
        await post(service, "accounts", account("A"))
        for number in range(200):
            await service.loop.submit(arrival("moves", move(number)))
            await asyncio.sleep(0.0002)
    count = 0
    for places, records, changes in sink.publications:
        count += len(records)
        assert len(set(places.values())) == 1
        balances = [row["balance"] for each in changes if each.window == "balances" for row in each.rows.to_pylist()]
        assert balances == ([count] if records else [])
    assert sink.journal == list(range(200))


@in_loop
async def test_a_quiet_sink_gets_nothing_and_does_not_lag(tmp_path):
    sink = MemorySink("journal", "balances")
    async with running(tmp_path, sinks=[sink]) as service:
        await delivered(service)
        await post(service, "accounts", account("A"))
        await delivered(service)
        status = (await status_of(service)).sinks["sink0"]
        assert (len(sink.publications), status.commit, status.lag_commits, status.lag_seconds) == (1, 1, 0, 0)


@pytest.mark.parametrize("crash", [False, True])
@in_loop
async def test_a_restart_sends_no_rows_to_a_sink_that_has_them(tmp_path, crash):
    sink = MemorySink(*OUTPUTS)
    async with running(tmp_path, sinks=[sink], crash=crash) as service:
        await post(service, "accounts", account("A"), account("B"))
        await post(service, "moves", move(1), move(2, "B"))
        await delivered(service)
    sink.publications.clear()
    async with running(tmp_path, sinks=[sink]) as service:
        await delivered(service)
        await post(service, "moves", move(3))
    assert rows_published(sink.publications) == [("balances", 1, False)]


@in_loop
async def test_a_row_deleted_while_the_sink_is_down_leaves_it_after_a_snapshot_and_a_crash(tmp_path):
    sink = MemorySink("accounts")
    async with running(tmp_path, sinks=[sink]) as service:
        await post(service, "accounts", account("A"), account("B"))
        await delivered(service)
        sink.is_down = True
        await post(service, "accounts", account("A", _op="delete"))
    async with running(tmp_path, sinks=[sink], crash=True) as service:
        await post(service, "accounts", account("C"))
    sink.is_down = False
    async with running(tmp_path, sinks=[sink]) as service:
        await delivered(service)
    assert sorted(sink.windows["accounts"]) == ["B", "C"]


@in_loop
async def test_the_one_row_of_a_window_with_no_key_comes_and_goes(tmp_path):
    sink = MemorySink("riches")
    async with running(tmp_path, sinks=[sink]) as service:
        await post(service, "accounts", account("A"))
        for number, amount in enumerate([1, 2_000_000, 0, -2_000_000, 1]):
            await delivered(service)
            await post(service, "moves", move(number, "A" if amount else "unknown", amount))
        await delivered(service)
        assert rows_published(sink.publications) == [("riches", 0, True), ("riches", 1, False), ("riches", 0, True)]


@in_loop
async def test_an_idle_sink_that_loses_rows_is_refilled(tmp_path):
    sink = MemorySink(*OUTPUTS)
    async with running(tmp_path, sinks=[sink]) as service:
        await post(service, "accounts", account("A"))
        commit = await post(service, "moves", move(1))
        await delivered(service)
        sink.flush()
        await eventually(lambda: sink.places)
        assert (sink.journal, sink.balances()) == ([1], {"A": 1})
        sink.windows.clear()
        sink.places["balances"] = Place(commit, partial=True)
        await sink.close()
        await eventually(sink.balances)
        assert (sink.journal, list(sink.windows)) == ([1], ["balances"])


@in_loop
async def test_a_sink_that_was_down_catches_up_in_bounded_publications(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "STEP_BYTES", 4000)
    monkeypatch.setattr(delivery, "CATCH_UP_BYTES", 4000)
    sink = MemorySink(*OUTPUTS)
    sink.is_down = True
    async with running(tmp_path, sinks=[sink]) as service:
        await post(service, "accounts", account("A"))
        for start in range(0, 2000, 100):
            await post(service, "moves", *map(move, range(start, start + 100)))
        assert (await status_of(service)).sinks["sink0"].lag_seconds > 0
        sink.is_down = False
        await delivered(service)
    assert (sink.journal, sink.balances()) == (list(range(2000)), {"A": 2000})
    assert max(len(records) for _, records, _ in sink.publications) <= 400


@in_loop
async def test_a_slow_sink_holds_intake_until_it_counts_as_stalled(tmp_path):
    sink, hand = MemorySink(*OUTPUTS), HandClock()
    async with running(tmp_path, sinks=[sink], clock=hand.clock) as service:
        await post(service, "accounts", account("A"))
        await delivered(service)
        sink.gate.clear()
        await eventually(lambda: sink.calls_waiting)
        await post(service, "moves", move(1))
        hand.now = (outbox.WAIT_SECONDS_MAX + outbox.STALL_SECONDS) / 2
        held = asyncio.create_task(post(service, "moves", move(2)))
        await settle(service)
        assert (await status_of(service)).inputs["moves"].posted == 1
        hand.now = 2 * outbox.STALL_SECONDS
        await held
        await post(service, "moves", move(3))
        assert (await status_of(service)).sinks["sink0"].state == "stalled"
        sink.gate.set()
        await delivered(service)
    assert (sink.journal, sink.balances()) == ([1, 2, 3], {"A": 3})


@in_loop
async def test_a_sink_that_catches_up_lets_intake_add_only_half_a_step(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "STEP_BYTES", 4000)
    sink, hand = MemorySink("journal"), HandClock()
    sink.is_down = True
    async with running(tmp_path, sinks=[sink], clock=hand.clock) as service:
        await post(service, "accounts", account("A"))
        for start in (0, 500):
            await post(service, "moves", *map(move, range(start, start + 500)))
        send, sending, may_send = sink.send, asyncio.Event(), asyncio.Event()

        async def slow_send(*arguments):
            sending.set()
            await may_send.wait()
            await send(*arguments)

        sink.send, sink.is_down = slow_send, False
        await sending.wait()
        await post(service, "moves", *map(move, range(1000, 1500)))
        held = asyncio.create_task(post(service, "moves", move(1500)))
        await settle(service)
        assert (await status_of(service)).inputs["moves"].posted == 1500
        may_send.set()
        await held
    assert sink.journal == list(range(1501))


@in_loop
async def test_a_backlog_is_published_at_its_start_by_the_clock_and_at_its_end(tmp_path):
    sink, hand = MemorySink("journal", "balances"), HandClock()
    async with running(tmp_path, sinks=[sink], clock=hand.clock) as service:
        await post(service, "accounts", account("A"))
        await delivered(service)
        for number in range(10):
            hand.now = delivery.BACKLOG_PUBLISH_SECONDS * (number >= 5)
            await post(service, "moves", move(number), backlog=number < 9)
            await settle(service)
        await delivered(service)
        assert [records for _, records, _ in sink.publications[1:]] == [[0], [1, 2, 3, 4, 5], [6, 7, 8, 9]]


@in_loop
async def test_a_sink_that_is_ahead_of_the_log_halts(tmp_path):
    sink = MemorySink("journal")
    sink.places["journal"] = Place(99)
    async with running(tmp_path, sinks=[sink]) as service:
        await eventually(service.obstacles)
        assert await post(service, "accounts", account("A")) == 1
        assert (await status_of(service)).sinks["sink0"].state == "halted"


@pytest.mark.parametrize("seed", range(3))
@in_loop
async def test_sinks_end_up_exact_through_random_failures(tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    for module, name in [(outbox, "STEP_BYTES"), (outbox, "WAITING_BYTES_MAX"), (delivery, "CATCH_UP_BYTES")]:
        monkeypatch.setattr(module, name, chance.choice([2, 3000, 1 << 20]))
    monkeypatch.setattr(delivery, "DELETED_BYTES_MAX", chance.choice([1, 1 << 20]))
    monkeypatch.setattr(delivery, "BACKLOG_PUBLISH_SECONDS", 0.005)
    monkeypatch.setattr(outbox, "STALL_SECONDS", 0.003)
    sinks = [MemorySink(*OUTPUTS), MemorySink("accounts"), MemorySink("journal")]
    accounts, journal = {"A": "someone"}, []
    for start in range(4):
        async with running(tmp_path, sinks=sinks, crash=start < 3 and chance.random() < 0.6) as service:
            await post(service, "accounts", account("A"))
            for step in range(120):
                sink, name, roll = chance.choice(sinks), chance.choice("BCDEFGHIJK"), chance.random()
                if roll < 0.3:
                    journal.append(len(journal))
                    await post(service, "moves", move(journal[-1]), backlog=chance.random() < 0.3)
                elif roll < 0.5:
                    accounts[name] = f"{start}.{step}"
                    await post(service, "accounts", account(name, owner=accounts[name]))
                elif roll < 0.7:
                    accounts.pop(name, None)
                    await post(service, "accounts", account(name, _op="delete"))
                elif roll < 0.85:
                    sink.is_down = chance.random() < 0.4
                elif roll < 0.95:
                    sink.gate.clear() if chance.random() < 0.4 else sink.gate.set()
                elif roll < 0.99:
                    sink.loses_next_reply = True
                else:
                    sink.flush()
            for sink in sinks:
                sink.gate.set()
                sink.is_down &= start < 3
            if start == 3:
                await eventually(lambda: all(sink.places for sink in sinks))
                await delivered(service)
    assert sinks[0].journal == sinks[2].journal == journal
    assert sinks[0].balances() == {"A": len(journal)}
    for sink in sinks[:2]:
        assert {name: row["owner"] for name, row in sink.windows["accounts"].items()} == accounts
