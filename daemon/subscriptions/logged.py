"""What commits hold for one output, a stream's records or a window's deleted keys: from memory, or else the log."""

from bisect import bisect_right
from collections import deque
from collections.abc import AsyncIterator, Iterable
from concurrent.futures import Executor
from functools import partial
from itertools import islice

from postline.daemon.commit_loop import CommitLoop
from postline.daemon.commits import Commit, Outbound, size_of
from postline.daemon.surroundings import run_on

KEPT_BYTES_MAX = 16 << 20
STEP_BYTES = 1 << 20
COMMIT_BYTES_MIN = 2 << 10  # What even an empty commit is reckoned to hold.


class Logged:
    def __init__(self, output: str, loop: CommitLoop, executor: Executor) -> None:
        self._output, self._loop, self._executor = output, loop, executor
        self._since = loop.durable
        self._recent: deque[Outbound] = deque()  # Each commit after `_since` that holds anything.
        self._recent_bytes = 0

    def offer(self, commit: Commit) -> None:
        postings = (entry.posting for entry in commit.entries)
        found = (each.streams.get(self._output, each.deletions.get(self._output)) for each in postings)
        if tables := [(self._output, table) for table in found if table is not None]:
            self._recent.append(Outbound(commit.number, tables, sum(size_of(table) for _, table in tables)))
            self._recent_bytes += _weight(self._recent[-1])
            while self._recent_bytes > KEPT_BYTES_MAX:
                oldest = self._recent.popleft()
                self._since, self._recent_bytes = oldest.commit, self._recent_bytes - _weight(oldest)

    async def between(self, after: int, last: int) -> AsyncIterator[tuple[int, list[Outbound]]]:
        """Step by step: the commit reached, and those of the step that hold anything."""
        reader = None
        while after < last:
            if after < self._since:
                reader = reader or self._loop.log.outbound(after, [self._output])
                step = await run_on(self._executor, partial(_step, reader, last))
                after = step[-1].commit
            else:
                reader, start = None, bisect_right(self._recent, after, key=lambda each: each.commit)
                step = [each for each in _step(islice(self._recent, start, None), last) if each.commit <= last]
                after = step[-1].commit if step else last
            yield after, [each for each in step if each.tables]


def _step(commits: Iterable[Outbound], last: int) -> list[Outbound]:
    step, size = [], 0
    for outbound in commits:
        step.append(outbound)
        size += _weight(outbound)
        if outbound.commit >= last or size >= STEP_BYTES:
            break
    return step


def _weight(outbound: Outbound) -> int:
    return outbound.size + COMMIT_BYTES_MIN
