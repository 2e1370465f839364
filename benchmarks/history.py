"""Rebuilding and restating the bank workload in a live service, beside the bare pass. Run it on an idle machine."""

import argparse
import asyncio
import tempfile
import time
from datetime import date
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.always_on import scattered
from benchmarks.bank import oracle
from benchmarks.bank.generate import KINDS, RATES
from benchmarks.rig import BATCH_ROWS, Probe, arrival, compiled, feed, running
from benchmarks.verdicts import report as say
from postline.daemon.configuration import Configuration, Home
from postline.views.engine import Engine

EVENTS, ACCOUNTS, LIVE_ROWS = 50_000_000, 100_000, 100
SQL = oracle.PROGRAM.read_text().replace("'keep'", "'restate'")
START_US, MONTH_US = 1_780_272_000_000_000, 30 * 86_400_000_000  # June 2026.


class Bank:
    def __init__(self, events):
        self.program, self._step_us = compiled(SQL), MONTH_US // events
        self._accounts = pa.array([f"AC{n:07d}" for n in range(ACCOUNTS)])
        self._kinds, self._currencies = pa.array(KINDS), pa.array(RATES)
        self._amounts = pa.array([Decimal(n * 37 % 700_000 - 200_000).scaleb(-2) for n in range(100_003)])
        self._amounts = self._amounts.cast(self.program["payments"].columns[-1].type.arrow)

    def references(self):
        centres = pa.array([f"CC{n % 200:03d}" for n in range(ACCOUNTS)])
        yield arrival(self.program["accounts"], [self._accounts, centres])
        yield from (self.rates(day, Decimal("1.1")) for day in range(1, 31))

    def rates(self, day, rate):
        count = len(self._currencies)
        days, rates = pa.array([date(2026, 6, day)] * count), pa.array([rate] * count, pa.decimal128(12, 6))
        return arrival(self.program["rates"], [self._currencies, days, rates])

    def payments(self, start, stop, size=BATCH_ROWS):
        for first in range(start, stop, size):
            ids = pa.arange(first, min(first + size, stop))
            times = pc.add(pc.multiply(ids, pa.scalar(self._step_us, pa.int64())), pa.scalar(START_US, pa.int64()))
            choices = (self._accounts, self._kinds, self._currencies, self._amounts)
            chosen = (
                each.take(scattered(pc.multiply(ids, pa.scalar(n, pa.int64())), len(each)))
                for each, n in zip(choices, (1, 7, 101, 13), strict=True)
            )
            yield arrival(self.program["payments"], [ids, times, *chosen])


def bare_pass(bank, events):
    """Seconds an event, with the journal, on few enough that memory does not hold it back."""
    engine, arrivals = Engine(bank.program), [*bank.references(), *bank.payments(0, events)]
    started = time.perf_counter()
    for each in arrivals:
        engine.post(each.events)
    return (time.perf_counter() - started) / events


async def measure(folder, events):
    bank = Bank(events)
    bare, live = bare_pass(bank, min(events, 3_000_000)), bank.payments(events, 1 << 60, LIVE_ROWS)
    async with running(folder, bank.program, crash=True) as service:
        await feed(service, bank.references())
        await feed(service, bank.payments(0, events))

        async def timed(work):
            async with Probe(service, lambda _: next(live)) as probe:
                started = time.perf_counter()
                result = await work
                return result, time.perf_counter() - started, probe.milliseconds(0.99)

        async def restate(day):
            books, before = service.loop.books, len(service.loop.books.timeline.revisions)
            await feed(service, [bank.rates(day, Decimal("1.2"))])
            while len(books.timeline.revisions) == before or books.frames_left:
                await asyncio.sleep(0.01)
            return books.timeline.revisions[-1]

        revision, taken, p99 = await timed(restate(29))
        share = 1 - revision.first_affected / events
        figure = f"{taken:.1f} s for the last {share:.0%} of the log; live p99 {p99:.0f} ms"
        say("Restating one day", figure, "under half a rebuild", taken < bare * events / 2)

        changed = compiled(SQL.replace("SUM(amount) AS balance", "SUM(ABS(amount)) AS balance"))
        applying = service.reviser.apply(Configuration(changed, {}, home=Home(Path(), {})), "rebuild", is_dry=False)
        done, taken, p99 = await timed(applying)
        each = taken / done.events_replayed
        figure = f"{bare / each:.2f}x the bare pass ({1e9 * each:.0f} and {1e9 * bare:.0f} ns an event; {taken:.1f} s)"
        say(f"Rebuilding {events:,} events", figure, "half or more", bare >= each / 2)
        say("Live events meanwhile", f"p99 {p99:.0f} ms, at {200 * LIVE_ROWS:,} a second", "under 250 ms", p99 < 250)


def report(events=EVENTS):
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(measure(Path(scratch) / "data", events))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=EVENTS)
    report(parser.parse_args().events)
