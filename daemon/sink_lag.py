"""How far one sink is behind in time, and how long events took to reach it."""

from collections import deque
from typing import NamedTuple

from postline.daemon.commit_loop import CommitLoop, Durable
from postline.daemon.histogram import Histogram


class _Timing(NamedTuple):
    commit: int
    durable_at: float
    sent_at: float
    events: int


class SinkLag:
    def __init__(self, loop: CommitLoop) -> None:
        self.latency = Histogram()
        self._loop = loop
        self._behind_since: float | None = loop.clock.wall()
        self._undelivered: deque[_Timing] = deque()

    @property
    def seconds(self) -> float:
        """How long the oldest commit that the sink does not show has been durable."""
        return 0.0 if self._behind_since is None else max(0.0, self._loop.clock.wall() - self._behind_since)

    def offer(self, durable: Durable, *, is_timed: bool) -> None:
        now = self._loop.clock.wall()
        self._behind_since = self._behind_since or now
        if is_timed:
            self._undelivered.append(_Timing(durable.commit.number, now, durable.sent_at, durable.events))

    def forget_timings(self) -> None:
        self._undelivered.clear()

    def note_delivered(self, commit: int) -> None:
        now = self._loop.clock.wall()
        while self._undelivered and self._undelivered[0].commit <= commit:
            shown = self._undelivered.popleft()
            self.latency.observe(now - shown.sent_at, shown.events)
        if commit == self._loop.durable:
            self._behind_since = None
        elif self._undelivered and self._undelivered[0].commit == commit + 1:
            self._behind_since = self._undelivered[0].durable_at
