"""The commit loop, the sole owner of commit order.

    submit -> queued -> pass (engine's thread) -> unwritten -> log (its own thread) -> followers, readers, senders

A pass takes every arrival that is queued and makes one commit of them. A write takes every commit that has passed
and syncs once. The two overlap, and neither waits for more to come, so batches grow under load and shrink to one
event when idle. A reader runs between passes, so it sees exactly one commit, and is released once that is durable.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Protocol, TypeVar

from postline.adapters.arrivals import Arrival
from postline.daemon.books import Books
from postline.daemon.commits import Commit, Log, Progress, merge_progress, size_of
from postline.daemon.entry import Entry
from postline.daemon.errors import UserError
from postline.daemon.histogram import Histogram
from postline.daemon.surroundings import Clock, Executors, Signal, run_on
from postline.views.engine import Engine
from postline.views.events import Time

T = TypeVar("T")
Work = Callable[[Books, int, int], Entry]  # Takes the commit that it will be in, and the wall time of its pass.
QUEUED_BYTES_MAX = 2 << 20
_DEFERRING_FACTOR = 7  # Deferred views cost the same however long a commit is, so more may queue for them.
QUEUED_ORIGINAL_BYTES_MAX = 64 << 20  # Records as they came can be any number of times the size of their columns.
UNWRITTEN_BYTES_MAX = 16 << 20
_ARRIVAL_BYTES_MIN = 4 << 10  # What even an empty arrival is reckoned to hold.


class Stopping(Exception):
    """The loop takes no more arrivals."""


@dataclass(frozen=True)
class Durable:
    """A commit that is on disk."""

    commit: Commit
    events: int
    sent_at: float  # When its oldest event was produced or, if no source knows, received.
    backlog: bool


class Follower(Protocol):
    def offer(self, durable: Durable) -> None:
        """Take note of the next commit. This is called before any reader of that commit is released."""

    async def keep_up(self) -> None:
        """Return when intake may go on."""


class Timing(Protocol):
    def timing(self, arrival: Arrival, source: str | None) -> Callable[[int], Time]:
        """Called as an arrival is queued. The engine's thread calls the result with the wall time of its pass."""

    def passed(self, now_us: int) -> None:
        """Called on the engine's thread after each pass."""


@dataclass(frozen=True)
class _Submission:
    arrival: Arrival
    source: str | None
    received_at: float
    size: int
    receipt: asyncio.Future[tuple[int, Entry]]
    work: Work | None  # Without it, the arrival is posted.
    time_at: Callable[[int], Time]
    after_all: bool = False


@dataclass(frozen=True)
class _Passed:
    """A commit that waits for the log. It lets go of its arrivals, which hold their undecoded bytes."""

    durable: Durable
    size: int
    receipts: Sequence[tuple[asyncio.Future[tuple[int, Entry]], float]]


class CommitLoop:
    def __init__(
        self, books: Books, log: Log, clock: Clock, executors: Executors, commit: int, progress: Progress
    ) -> None:
        """`books` and `progress` stand at `commit`, the last in the log."""
        self.log, self.clock, self.executors = log, clock, executors
        self.followers: list[Follower] = []
        self.timekeeper: Timing | None = None
        self.is_whole: Callable[[], bool] = lambda: True  # A format shard's books are not, just after an apply.
        self.durable = commit
        self.has_backlog = False
        self.written_bytes = 0
        self.written_entries = 0
        self.written_records = Counter[str]()  # By output stream.
        self.latency = Histogram()
        self.changed = Signal()
        self.ended = asyncio.Event()  # Then no receipt that is still awaited will ever be answered.
        self.copying = asyncio.Lock()
        self._queued: list[_Submission] = []
        self._queued_bytes = self._queued_original_bytes = 0
        self._unwritten: list[_Passed] = []
        self._unwritten_bytes = 0
        self._unanswered = 0
        self._is_stopping = self._holds_sources = False
        # These belong to the engine's thread.
        self._books = books
        self._passed = commit
        self._progress: dict[str, dict[str, int]] = {}
        merge_progress(self._progress, progress)

    @property
    def books(self) -> Books:
        """Only for what is replaced whole, such as the program, and never changed."""
        return self._books

    @property
    def engine(self) -> Engine:
        """Only for what it lets any thread do."""
        return self._books.engine

    async def run(self) -> None:
        """Commit until cancelled. A failure is final, because the books are then ahead of the log."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._keep_passing())
                tasks.create_task(self._keep_writing())
        finally:
            self.ended.set()

    async def submit(self, arrival: Arrival, source: str | None = None) -> asyncio.Future[tuple[int, Entry]]:
        """Wait for room, and queue an arrival. The receipt gives its commit and entry once they are durable.

        A queued arrival is committed even if its receipt is cancelled.
        """
        if self._holds_sources and source is not None:
            await self.changed.until(lambda: not self._holds_sources or self._is_stopping)
        await self.changed.until(lambda: self._has_room() or self._is_stopping)
        if self._is_stopping:
            raise Stopping
        size = _ARRIVAL_BYTES_MIN + sum(size_of(part.decoded.records) for part in arrival.parts.values())
        time_at = self.timekeeper.timing(arrival, source) if self.timekeeper else Time
        return self._queue(arrival, source, size, time_at=time_at)

    def _has_room(self) -> bool:
        room = QUEUED_BYTES_MAX * (_DEFERRING_FACTOR if self.engine.can_defer else 1)
        return self._queued_bytes < room and self._queued_original_bytes < QUEUED_ORIGINAL_BYTES_MAX

    async def perform(self, *works: Work, after_all: bool = False) -> int:
        """Have each make an entry of one commit, and give that when it is durable.

        `after_all` puts them first in their commit, and waits until every earlier one can be read from the log.
        """
        if self._is_stopping:
            raise Stopping
        first, *rest = works
        receipt = self._queue(Arrival({}), None, _ARRIVAL_BYTES_MIN, first, after_all=after_all)
        for work in rest:
            self._queue(Arrival({}), None, _ARRIVAL_BYTES_MIN, work)
        return (await receipt)[0]

    def _queue(
        self,
        arrival: Arrival,
        source: str | None,
        size: int,
        work: Work | None = None,
        *,
        time_at: Callable[[int], Time] = Time,
        after_all: bool = False,
    ) -> asyncio.Future[tuple[int, Entry]]:
        receipt = asyncio.get_running_loop().create_future()
        self._queued.append(_Submission(arrival, source, self.clock.wall(), size, receipt, work, time_at, after_all))
        self._queued_bytes += size
        self._queued_original_bytes += arrival.original_bytes
        self._unanswered += 1
        self.changed.notify()
        return receipt

    def hold_sources(self, holds: bool) -> None:
        """While it does, their arrivals wait to be queued."""
        if holds != self._holds_sources:
            self._holds_sources = holds
            self.changed.notify()

    async def read(self, reader: Callable[[Books], T]) -> tuple[int, T]:
        """Run a reader on the engine's thread. Return the commit that it saw, and its result."""
        commit, result = await run_on(self.executors.engine, lambda: (self._passed, reader(self._books)))
        await self.changed.until(lambda: self.durable >= commit)
        return commit, result

    async def follow(self, advance: Callable[[Books], tuple[int, Progress]]) -> None:
        """Before it runs: have the books replay what another loop has made durable. `advance` says how far."""

        def follow() -> int:
            self._passed, progress = advance(self._books)
            merge_progress(self._progress, progress)
            return self._passed

        self.durable = await run_on(self.executors.engine, follow)
        self.changed.notify()

    def progress(self) -> Progress:
        """A copy of the sources' progress, for a reader to call."""
        return {adapter: dict(partitions) for adapter, partitions in self._progress.items()}

    async def drain(self) -> None:
        """Refuse further arrivals, and wait until those already taken are durable."""
        self._is_stopping = True
        self.changed.notify()
        await self.changed.until(lambda: not self._unanswered)

    async def _keep_passing(self) -> None:
        while True:
            await self.changed.until(lambda: self._queued and self._unwritten_bytes < UNWRITTEN_BYTES_MAX)
            if not self._is_stopping:
                for follower in self.followers:
                    await follower.keep_up()
            await self._pass_queued()

    async def _pass_queued(self) -> None:
        if self._queued[0].after_all:
            await self.changed.until(lambda: not self._unwritten_bytes)
        count = next((n for n, each in enumerate(self._queued) if n and each.after_all), len(self._queued))
        submissions, self._queued = self._queued[:count], self._queued[count:]
        self._queued_bytes = sum(each.size for each in self._queued)
        self._queued_original_bytes = sum(each.arrival.original_bytes for each in self._queued)
        self.changed.notify()
        passed = await run_on(self.executors.engine, partial(self._pass, submissions))
        self._unwritten.append(passed)
        self._unwritten_bytes += passed.size
        self.changed.notify()

    def _pass(self, submissions: Sequence[_Submission]) -> _Passed:
        self._passed += 1  # First, so that a reader who follows a failed pass is never released.
        now_us = int(self.clock.wall() * 1e6)
        entries = [
            each.work(self._books, self._passed, now_us)
            if each.work
            else self._books.post(each.arrival, each.time_at(now_us), is_followed=bool(after and not after.work))
            for each, after in zip_longest(submissions, submissions[1:])
        ]
        if self.timekeeper:
            self.timekeeper.passed(now_us)
        moved: dict[str, dict[str, int]] = {}
        for each in submissions:
            if each.source is not None and each.arrival.progress:
                merge_progress(moved, {each.source: each.arrival.progress})
        merge_progress(self._progress, moved)
        durable = Durable(
            Commit(self._passed, entries, moved),
            events=sum(len(entry.events) for entry in entries),
            sent_at=min(each.arrival.sent_at or each.received_at for each in submissions),
            backlog=any(each.arrival.backlog for each in submissions),
        )
        size = sum(each.size for each in submissions)
        size += sum(size_of(table) for entry in entries for table in entry.posting.streams.values())
        return _Passed(durable, size, [(each.receipt, each.received_at) for each in submissions])

    async def _keep_writing(self) -> None:
        while True:
            await self.changed.until(lambda: self._unwritten)
            await self._write_passed()

    async def _write_passed(self) -> None:
        group, self._unwritten = self._unwritten, []
        commits = [passed.durable.commit for passed in group]
        try:
            self.written_bytes += await run_on(self.executors.log, partial(self.log.append, commits))
        except OSError as error:
            # After a failed sync the kernel may have dropped the pages, so a retry could succeed and still lose them.
            raise UserError(
                f"Stopped, because the log cannot be written: {error}. Nothing after commit {self.durable} was "
                "acknowledged. Free some space or repair the disk, then start again."
            ) from error
        for passed in group:
            self._acknowledge(passed)
        self.changed.notify()

    def _acknowledge(self, passed: _Passed) -> None:
        commit, now = passed.durable.commit, self.clock.wall()
        self.durable, self.has_backlog = commit.number, passed.durable.backlog
        self.written_entries += len(commit.entries)
        self._unwritten_bytes -= passed.size
        self._unanswered -= len(commit.entries)
        for follower in self.followers:
            follower.offer(passed.durable)
        for entry, (receipt, received_at) in zip(commit.entries, passed.receipts, strict=True):
            self.latency.observe(now - received_at, len(entry.events))
            for stream, records in entry.posting.streams.items():
                self.written_records[stream] += records.num_rows
            if not receipt.done():
                receipt.set_result((commit.number, entry))
