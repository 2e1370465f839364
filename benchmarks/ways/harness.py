"""What the cases share: the events, and a trial that times batches of them, one at a time.

A contender is an async function of a Trial. It sets itself up, and then times each batch:

    async def ours(trial):
        async with serving(trial, {"type": "tcp", ...}) as rig:   # See rigs.py, also for sinks and formats.
            for batch in trial.batches():
                lines = batch.json_lines()                        # Making the load is not timed.
                with trial.timed():
                    send(lines)
                    await rig.committed()

The plain script decodes to `Payment`, or encodes from it, and calls `trial.sync` once a batch. A Case pairs the two.
"""

import os
import statistics
import time
from collections.abc import Awaitable, Callable
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache, cached_property

import msgspec

PAYMENTS = """
CREATE STREAM payments (id BIGINT PRIMARY KEY, account TEXT NOT NULL, amount DECIMAL(18, 2) NOT NULL, at TIMESTAMP);
"""
JOURNAL = PAYMENTS + "CREATE VIEW journal AS SELECT * FROM payments;"  # For a sink of streams.
BALANCES = PAYMENTS + "CREATE VIEW balances AS SELECT account, SUM(amount) AS balance FROM payments GROUP BY account;"
ACCOUNTS = 100_000  # So each event of a batch changes a balance of its own.
BAD_EVERY = 100
_WARMING_BATCHES = 2  # Of the largest size, enough for the table of ids to reach the size that it keeps.
_TIMED_BATCHES_MIN = 8
_START = datetime(2026, 1, 1, tzinfo=UTC)


class Payment(msgspec.Struct, gc=False):
    id: int
    account: str
    amount: Decimal
    at: datetime


@cache  # Each trial has the same ids, and making a load takes longer than reading it.
def _payments(ids):
    return [
        Payment(n, f"AC{n % ACCOUNTS:07d}", Decimal(n * 7919 % 99_999 + 1).scaleb(-2), _START + timedelta(0, n))
        for n in ids
    ]


@dataclass(frozen=True)
class Batch:
    ids: range
    has_bad_records: bool

    def is_bad(self, number):
        """Whether a case that writes its own bytes must spoil this event, so that it is rejected."""
        return self.has_bad_records and number % BAD_EVERY == 0

    @property
    def payments(self):
        """All of them sound."""
        return _payments(self.ids)

    def records(self):
        """The payments, with an amount that is no number in each bad one."""
        if not self.has_bad_records:
            return self.payments
        return [msgspec.structs.replace(each, amount="n/a") if self.is_bad(each.id) else each for each in self.payments]

    def json_lines(self):
        return msgspec.json.Encoder().encode_lines(self.records())


class Trial:
    """One contender's turn at one size of batch. The first batches warm it up, and are not counted."""

    def __init__(self, folder, size, seconds, *, clock, has_bad_records=False, in_service=False):
        self.folder = folder  # Empty, and the contender's own.
        self.size = size
        self.has_bad_records = has_bad_records
        self.in_service = in_service
        self.events = 0  # Given out so far.
        self._seconds, self._clock = seconds, clock
        self._times = []

    def batches(self):
        """The events of each have new ids."""
        for _ in range(_WARMING_BATCHES):
            yield self._batch()
        deadline = time.perf_counter() + self._seconds
        while len(self._times) < _WARMING_BATCHES + _TIMED_BATCHES_MIN or time.perf_counter() < deadline:
            yield self._batch()

    def _batch(self):
        self._times.append(0.0)
        self.events += self.size
        return Batch(range(self.events - self.size + 1, self.events + 1), self.has_bad_records)

    @contextmanager
    def timed(self):
        """Add the block's time to the present batch's."""
        started = self._clock()
        yield
        self._times[-1] += self._clock() - started

    def sync(self, data):
        """Stands for the log: append these bytes, such as the batch as it came, and make them durable."""
        self._journal.write(data)
        os.fsync(self._journal.fileno())

    @cached_property
    def _journal(self):
        return (self.folder / "plain.log").open("ab", buffering=0)

    def finish(self):
        """Events a second. It is a mean, so that work which is done once in many batches counts."""
        self._journal.close()
        return self.size / statistics.fmean(self._times[_WARMING_BATCHES:])


Contender = Callable[[Trial], Awaitable[None]]


@dataclass(frozen=True)
class Case:
    name: str  # Such as "mqtt in" or "avro".
    ours: Contender
    plain: Contender
    with_bad_records: bool = False  # Also run `ours` in the service with 1% of them, beside a clean feed.
