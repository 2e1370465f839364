"""What one sink has yet to take: recent commits from memory, and older ones from the log.

The outbox is also where backpressure is decided. A sink that keeps pace holds intake back once a commit has waited
too long for it. One that is catching up lets intake add half of what it takes, so that it gains and posting goes on.
One that is down or stalled holds nothing back, and nothing is kept in memory for it.
"""

from collections import deque
from collections.abc import Collection, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from postline.adapters.contract import Halted
from postline.daemon.commit_loop import CommitLoop, Durable
from postline.daemon.commits import Outbound, size_of
from postline.daemon.errors import UserError
from postline.daemon.surroundings import Signal, run_on

WAIT_SECONDS_MAX = 0.5
WAITING_BYTES_MAX = 16 << 20
STEP_BYTES = 8 << 20
STALL_SECONDS = 1.0
_STALL_SECONDS_PER_ROW, _STALL_SECONDS_MAX = 5e-6, 3.0
_COMMIT_BYTES_MIN = 1 << 10  # What even an empty commit is reckoned to hold.


@dataclass(frozen=True)
class _Waiting:
    outbound: Outbound
    since: float


class Outbox:
    def __init__(self, outputs: Collection[str], loop: CommitLoop, changed: Signal) -> None:
        self.taken = 0  # The last commit handed out.
        self._outputs = frozenset(outputs)
        self._loop = loop
        self._changed = changed
        self._is_open = False
        self._waiting: deque[_Waiting] = deque()  # The latest commits, with no gap.
        self._waiting_bytes = 0
        self._allowance = 0
        self._reader: Generator[Outbound, None, None] | None = None
        self._stalls_at: float | None = None

    def open(self, after: int) -> None:
        self.taken, self._is_open, self._allowance = after, True, STEP_BYTES // 2

    def close(self) -> None:
        self._is_open, self._reader = False, None
        self._forget()

    @property
    def is_stalled(self) -> bool:
        return self._stalls_at is not None and self._loop.clock.steady() >= self._stalls_at

    @property
    def is_catching_up(self) -> bool:
        """Whether the next commit has to come from the log."""
        return self.taken < self._loop.durable - len(self._waiting)

    @contextmanager
    def busy(self, rows: int) -> Iterator[None]:
        """Surrounds a call to the sink, which counts as stalled if it takes longer than so many rows should."""
        patience = min(STALL_SECONDS + rows * _STALL_SECONDS_PER_ROW, _STALL_SECONDS_MAX)
        self._stalls_at = self._loop.clock.steady() + patience
        try:
            yield
        finally:
            self._stalls_at = None

    def offer(self, durable: Durable) -> None:
        if not self._is_open or self.is_stalled:
            self._forget()
            return
        commit = durable.commit
        tables = [
            (name, table)
            for entry in commit.entries
            for name, table in (*entry.streams.items(), *entry.posting.deletions.items())
            if name in self._outputs
        ]
        outbound = Outbound(commit.number, tables, sum(size_of(each) for _, each in tables))
        self._waiting.append(_Waiting(outbound, self._loop.clock.steady()))
        self._waiting_bytes += _weight(outbound)
        self._allowance -= _weight(outbound)
        if self.is_catching_up and self._waiting_bytes > WAITING_BYTES_MAX:
            self._forget()

    async def keep_up(self) -> None:
        while self._holds_intake():
            await self._changed.within(STALL_SECONDS / 20, lambda: not self._holds_intake())

    async def take(self, last: int) -> list[Outbound]:
        """The next commits, at least one and about a step's worth at most, up to `last`."""
        if self.is_catching_up:
            commits = await self._read_log(min(last, self._loop.durable - len(self._waiting)))
        else:
            commits, size, self._reader = [], 0, None
            while self._waiting and self._waiting[0].outbound.commit <= last and size < STEP_BYTES:
                commits.append(self._waiting.popleft().outbound)
                size += _weight(commits[-1])
            self._waiting_bytes -= size
        self.taken, self._allowance = commits[-1].commit, STEP_BYTES // 2
        self._changed.notify()
        return commits

    def _holds_intake(self) -> bool:
        if not self._is_open or self.is_stalled:
            return False
        if self.is_catching_up:
            return self._allowance < 0
        if not self._waiting:
            return False
        waited = self._loop.clock.steady() - self._waiting[0].since
        return waited > WAIT_SECONDS_MAX or self._waiting_bytes > WAITING_BYTES_MAX

    async def _read_log(self, last: int) -> list[Outbound]:
        self._reader = self._reader or self._loop.log.outbound(self.taken, self._outputs)
        try:
            return await run_on(self._loop.executors.background, partial(_read_step, self._reader, last))
        except (UserError, OSError) as error:
            raise Halted(f"It cannot catch up from the log. {error}") from error

    def _forget(self) -> None:
        self._waiting.clear()
        self._waiting_bytes = 0


def _read_step(reader: Iterator[Outbound], last: int) -> list[Outbound]:
    commits, size = [], 0
    for outbound in reader:
        commits.append(outbound)
        size += _weight(outbound)
        if outbound.commit == last or size >= STEP_BYTES:
            break
    return commits


def _weight(outbound: Outbound) -> int:
    return outbound.size + _COMMIT_BYTES_MIN
