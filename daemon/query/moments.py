"""Reading as of a moment: a commit, or the last commit at a time."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, time

import pyarrow as pa

from postline.daemon.errors import UserError
from postline.daemon.history.as_of import Past, timeline_at
from postline.daemon.history.timeline import Timeline
from postline.daemon.query.limits import WAITING_MAX, QueryError
from postline.daemon.query.standpoint import Standpoint, commit_at, present
from postline.daemon.service import Service
from postline.daemon.storage.files import Damaged
from postline.daemon.storage.segments import Removed
from postline.daemon.surroundings import run_on
from postline.daemon.workshop import readable_windows
from postline.views.plan.program import Program

_COMMIT_DIGITS_MAX = 19


@dataclass(frozen=True)
class Moment:
    commit: int
    timeline: Timeline
    program: Program


def parse_moment(text: str) -> int | datetime:
    """A date alone stands for the end of that day."""
    if text.isascii() and text.isdecimal() and len(text) <= _COMMIT_DIGITS_MAX:
        return int(text)
    with suppress(ValueError):
        return datetime.combine(date.fromisoformat(text), time.max)
    with suppress(ValueError):
        if text[10:11] in ("T", "t", " "):  # Python would take any character there, even the + of an offset.
            return datetime.fromisoformat(text)
    examples = "1207, 2026-03-31 or 2026-03-31T17:00+02:00. In a URL, write + as %2B"
    raise QueryError(f"As of takes a commit, a date or a time, such as {examples}.")


class Moments:
    """Its methods raise QueryError."""

    def __init__(self, service: Service) -> None:
        self._service, self._past, self._waiting = service, Past(service), 0

    async def find(self, text: str) -> Moment:
        service, loop, asked = self._service, self._service.loop, parse_moment(text)
        try:
            commit = asked if isinstance(asked, int) else await commit_at(service, asked)
        except QueryError:
            raise self._removed(text) from None
        if commit > loop.durable:
            raise QueryError(f"There is no commit {commit} yet. The latest is {loop.durable}.")
        timeline = timeline_at(loop.books.timeline, commit)
        return Moment(commit, timeline, await run_on(loop.executors.background, lambda: timeline.program))

    async def windows(self, moment: Moment, names: Collection[str]) -> Mapping[str, pa.Table]:
        if not names:
            return {}
        if problem := self._service.memory.problem:
            raise QueryError(f"There is no room for a replay. {problem}", 503)
        if self._waiting >= WAITING_MAX:
            raise QueryError(f"{WAITING_MAX} reads are waiting for a replay. Ask again later.", 429)
        self._waiting += 1
        try:
            return await self._past.windows(moment.timeline, moment.commit, names)
        except Removed:
            raise self._removed(f"commit {moment.commit}") from None
        except UserError as error:
            raise QueryError(str(error), 500 if isinstance(error, Damaged) else 409) from None
        finally:
            self._waiting -= 1

    async def standpoint(self, moment: Moment, sql: str) -> Standpoint:
        """Windows that the text mentions are replayed before the query's turn, so that many can share a scan."""
        folded = sql.lower().replace('""', '"')
        ready = await self.windows(
            moment, [each for each in readable_windows(moment.program) if each.lower() in folded]
        )

        async def source(names: Collection[str]) -> tuple[int, Mapping[str, pa.Table]]:
            return moment.commit, {**ready, **await self.windows(moment, {*names} - ready.keys())}

        return replace(present(self._service), program=moment.program, source=source, find=None)

    def _removed(self, moment: str) -> QueryError:
        first = self._service.folder.log.first_commit
        cause = f"retention has removed the log before commit {first}, and no snapshot makes up for it"
        return QueryError(f"Nothing can be read as of {moment}: {cause}.", 409)
