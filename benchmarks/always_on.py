"""What a long life costs: many ids, many rows, a restart, and an hour of churn. Run it on an idle machine."""

import argparse
import asyncio
import shutil
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.operators import in_a_new_process
from benchmarks.rig import BATCH_ROWS, arrival, compiled, feed, running
from benchmarks.verdicts import report as say
from postline.daemon import snapshotting, spills
from postline.daemon.memory_limit import used_bytes
from postline.views.events import Op, Outcome

IDS, ROWS = 200_000_000, 10_000_000
MOVES = """
CREATE STREAM moves (id BIGINT PRIMARY KEY, account BIGINT NOT NULL, amount BIGINT NOT NULL);
CREATE VIEW balances AS SELECT account, SUM(amount) AS balance, COUNT(*) AS n FROM moves GROUP BY account;
"""
NOTES = """
CREATE WINDOW notes (k BIGINT PRIMARY KEY, note TEXT);
CREATE VIEW latest AS SELECT k % 1000 AS shelf, MAX(note) AS note, COUNT(*) AS n FROM notes GROUP BY 1;
"""


def memory():
    return used_bytes(Path("/"))


def scattered(numbers, modulus):
    mixed = pc.multiply(numbers.cast(pa.uint64()), pa.scalar(0x9E3779B97F4A7C15, pa.uint64()))
    high = pc.shift_right(mixed, pa.scalar(32, pa.uint64()))
    return pc.shift_right(pc.multiply(high, pa.scalar(modulus, pa.uint64())), pa.scalar(32, pa.uint64()))


def moves(program, start, stop, accounts=None, size=BATCH_ROWS):
    """With no number of accounts, each move opens one."""
    for first in range(start, stop, size):
        ids = pa.arange(first, min(first + size, stop))
        yield arrival(program["moves"], [ids, ids if accounts is None else scattered(ids, accounts), ids])


async def ids(folder, count):
    program, usual = compiled(MOVES), 3 * spills.HOT_IDS // 4
    async with running(folder, program) as service:
        await feed(service, moves(program, 0, usual // 3, 100_000))
        hot = await feed(service, moves(program, usual // 3, usual, 100_000)) / (usual - usual // 3)
        await feed(service, moves(program, usual, start := max(count // 20, 2 * usual), 100_000))
        before, whole = memory(), await feed(service, moves(program, start, count * 3 // 4, 100_000))
        late = await feed(service, moves(program, count * 3 // 4, count, 100_000))
        whole, late, grown = (whole + late) / (count - start), late / (count / 4), memory() - before
        again = await feed(service, moves(program, 0, 100_000, 100_000)) / 100_000
        outcomes = service.loop.books.outcomes["moves"]
        if (outcomes[Outcome.POSTED], outcomes[Outcome.DUPLICATE]) != (count, 100_000):
            raise SystemExit(f"The ids were answered {outcomes}.")
    size = grown / (count - start)
    say(f"Memory for each of {count:,} ids", f"{size:.1f} bytes", "under 4", size < 4)
    figure = (
        f"{hot / late:.2f}x that with none spilled ({1e9 * late:.0f} and {1e9 * hot:.0f} ns; all: {1e9 * whole:.0f})"
    )
    say("Speed over their last quarter", figure, "over half", hot / late > 0.5)
    print(f"{'An old id, sent again':<34}{1e6 * again:.1f} µs")


class Pauses:
    """The longest that the engine's thread was busy with one thing."""

    def __init__(self, executor):
        self.longest, submit = 0.0, executor.submit
        executor.submit = lambda work, *arguments: submit(self._timed, work, *arguments)

    def _timed(self, work, *arguments):
        started = time.perf_counter()
        try:
            return work(*arguments)
        finally:
            self.longest = max(self.longest, time.perf_counter() - started)

    def report(self, title):
        say(title, f"{1000 * self.longest:.0f} ms", "under 100 ms", self.longest < 0.1)
        self.longest = 0.0


async def rows(folder, count):
    """It ends in a crash, with as much log after the snapshot as there can be."""
    program = compiled(MOVES)
    async with running(folder, program, crash=True) as service:
        await feed(service, moves(program, 0, 1000))
        pauses = Pauses(service.loop.executors.engine)
        for each in moves(program, 1000, count, size=10_000):
            await feed(service, [each])
        pauses.report(f"Longest pass, growing to {count:,}")
        taking, sent = asyncio.create_task(service.snapshotter.take()), count
        while not taking.done():
            await feed(service, moves(program, sent, sent := sent + 10_000, count))
        pauses.report("Longest pause during a snapshot")
        size = sum(path.stat().st_size for path in sorted(folder.glob("snapshots/*"))[-1:])
        end = service.loop.written_bytes + 0.9 * max(snapshotting.LOG_BYTES_MIN, snapshotting.LOG_TO_STATE * size)
        snapshot = service.snapshotter.commit
        while service.loop.written_bytes < end and service.snapshotter.commit == snapshot:
            await feed(service, moves(program, sent, sent := sent + 10 * BATCH_ROWS, count))


async def recovery(folder, count):
    started = time.perf_counter()
    async with running(folder, compiled(MOVES), crash=True) as service:
        taken, replayed = time.perf_counter() - started, service.loop.engine.next_event - count
    say(f"Recovery of {count:,} rows", f"{taken:.1f} s, replaying about {replayed:,} events", "under 10 s", taken < 10)


async def churn(folder, minutes):
    """4,000 changes a second to 200,000 keys, a fifth of them deletes, with text of up to 600 bytes."""
    program, samples, sent = compiled(NOTES), [], 0
    async with running(folder, program) as service:
        started = time.monotonic()
        while (elapsed := time.monotonic() - started) < 60 * minutes:
            numbers = pa.arange(sent, sent := sent + 400)
            texts = pc.binary_repeat(numbers.cast(pa.string()), scattered(numbers, 75).cast(pa.int64()))
            op = Op.DELETE if sent % 2000 == 0 else Op.UPSERT
            await feed(
                service, [arrival(program["notes"], [scattered(pc.multiply(numbers, numbers), 200_000), texts], op)]
            )
            samples.append((elapsed, memory()))
            await asyncio.sleep(max(sent / 4000 - elapsed, 0))
    peaks = [max(size for at, size in samples if at // (10 * minutes) == part) >> 20 for part in range(6)]
    figure = f"{sent:,} changes; peak MiB in each sixth: {', '.join(map(str, peaks))}"
    say(f"Memory over {minutes} minutes", figure, "flat", peaks[-1] < 1.1 * max(peaks[1:3]))


def _run(work, *arguments):
    asyncio.run(work(*arguments))


def report(id_count=IDS, row_count=ROWS, minutes=0):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "data"
        for works, size in (([ids], id_count), ([rows, recovery], row_count), ([churn], minutes)):
            for work in works if size else ():
                in_a_new_process(_run, work, folder, size)
            shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ids", type=int, default=IDS)
    parser.add_argument("--rows", type=int, default=ROWS)
    parser.add_argument("--minutes", type=int, default=0, help="of churn")
    report(*vars(parser.parse_args()).values())
