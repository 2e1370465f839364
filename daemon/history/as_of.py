"""Windows as they stood at a commit: a replay under the revisions up to then, from the last snapshot that will do.

One scan of the log serves all who wait. It goes forward, feeds each entry to one replay for each timeline that is
wanted there, and skips what nobody needs. Whoever comes when the scan has passed their start, and cannot join a replay
that is under way, has the next.
"""

import asyncio
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from postline.daemon.history.replay import Replay, read_log
from postline.daemon.history.timeline import Timeline
from postline.daemon.service import Service
from postline.daemon.surroundings import run_on
from postline.views.engine import Engine
from postline.views.plan.program import Program

REPLAYS_MAX = 3  # In a scan. Each holds a copy of the views.
STEP_SECONDS = 0.25
Windows = Mapping[str, pa.Table]


def timeline_at(timeline: Timeline, commit: int) -> Timeline:
    count = bisect_right(timeline.revisions, commit, key=lambda revision: revision.commit)
    return timeline if count == len(timeline.revisions) else replace(timeline, revisions=timeline.revisions[:count])


def can_resume(timeline: Timeline, commit: int, next_event: int) -> bool:
    """Whether a snapshot is of the past as this timeline has it."""
    is_later = all(revision.commit <= commit for revision in timeline.revisions)
    return is_later or timeline.can_start_at(commit, next_event)


@dataclass(eq=False)
class _Want:
    timeline: Timeline
    commit: int
    windows: Collection[str]
    start: int  # The commit of its snapshot, or 0.
    answer: asyncio.Future[Windows] = field(default_factory=asyncio.Future)

    @property
    def lane(self) -> int:
        """Those that have the same can share a replay."""
        return len(self.timeline.revisions)

    def can_use(self, commit: int, next_event: int) -> bool:
        return commit <= self.start and can_resume(self.timeline, commit, next_event)


class Past:
    def __init__(self, service: Service) -> None:
        self._service, self._folder, self._background = service, service.folder, service.loop.executors.background
        self._wants: list[_Want] = []
        self._scanning: asyncio.Task[None] | None = None

    async def windows(self, timeline: Timeline, commit: int, names: Collection[str]) -> Windows:
        """`timeline` is that of the commit, which is durable. Cancelling this ends the work that only it needs."""
        want = _Want(timeline, commit, names, start=commit)
        want.start = await run_on(self._background, lambda: self._folder.snapshots.latest(want.can_use) or 0)
        self._wants.append(want)
        if self._scanning is None or self._scanning.done():
            self._scanning = asyncio.create_task(self._scan())
        try:
            return await want.answer
        finally:
            self._wants.remove(want)

    async def _scan(self) -> None:
        replays: dict[int, Replay] = {}
        place = 0
        while wants := [want for want in self._wants if not want.answer.done()]:
            here = [want for want in wants if want.start <= place <= want.commit]
            replays = {lane: each for lane, each in replays.items() if any(want.lane == lane for want in here)}
            served = [want for want in here if want.lane in replays]
            starting = [want for want in here if want.lane not in replays and want.start == place]
            if due := [want for want in served if want.commit == place]:
                served = due
            elif starting and len(replays) < REPLAYS_MAX:
                served = starting[:1]
            elif not served:
                place = min(want.start for want in wants)
                continue
            try:
                if due:
                    await self._answer(due, replays)
                elif served[0].lane not in replays:
                    await self._begin(served[0], replays)
                else:
                    last = min([want.commit for want in served] + [each.start for each in wants if each.start > place])
                    place = await run_on(self._background, partial(self._advance, [*replays.values()], place, last))
            except Exception as error:
                replays = {lane: each for lane, each in replays.items() if all(want.lane != lane for want in served)}
                for want in served:
                    if not want.answer.done():
                        want.answer.set_exception(error)

    async def _begin(self, want: _Want, replays: dict[int, Replay]) -> None:
        base = await run_on(self._background, partial(self._folder.snapshots.read_latest, want.can_use))
        if (start := base.commit if base else 0) < want.start:  # That snapshot has gone since, or is damaged.
            want.start = start
            return
        begin = partial(Replay, want.timeline, self._folder.log, base, self._new_engine, (), want.commit)
        replays[want.lane] = await run_on(self._background, begin)

    def _new_engine(self, program: Program, begins: bool) -> Engine:
        return Engine(program, outputs=(), seed=self._service.loop.books.workshop.seed, begins=begins)

    def _advance(self, replays: Sequence[Replay], after: int, last: int) -> int:
        """Gives the commit that it has reached."""
        deadline = time.monotonic() + STEP_SECONDS
        for read in read_log(self._folder.log, after, last):
            for replay in replays:
                deque(replay.feed(read), maxlen=0)
            if read.is_last and time.monotonic() > deadline:
                last = read.commit
                break
        for replay in replays:
            replay.flush()
        return last

    async def _answer(self, wants: Sequence[_Want], replays: Mapping[int, Replay]) -> None:
        copies: dict[tuple[int, str], pa.Table] = {}
        for want in wants:
            replays[want.lane].check()
            for name in want.windows:
                if (want.lane, name) not in copies:
                    copies[want.lane, name] = await run_on(
                        self._background, partial(replays[want.lane].engine.rows, name)
                    )
            if not want.answer.done():
                want.answer.set_result({name: copies[want.lane, name] for name in want.windows})
