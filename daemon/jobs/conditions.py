"""What a step waits for, apart from other steps. All of it must hold at one look."""

import asyncio
import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec

from postline.adapters.files.names import label
from postline.daemon.errors import UserError
from postline.daemon.jobs.inbox import AwaitedFile
from postline.daemon.jobs.settings import Job, Wait
from postline.daemon.jobs.values import Values, filled_path
from postline.daemon.jobs.workplace import Workplace
from postline.daemon.sizes import bytes_of

_REST_SECONDS_MIN, _REST_SECONDS_USUAL, _REST_SECONDS_MAX = 0.02, 1.0, 30.0
_REST_FACTOR = 4  # A query that is dear, and not only the first time, is asked less often.
_SHOWN_ROWS = 10


def untrue_rows(lines: bytes) -> list[str]:
    """What keeps a query's answer from being true: it must have rows, and each must start with TRUE."""
    untrue = [line for line in lines.splitlines() if next(iter(msgspec.json.decode(line).values())) is not True]
    return [line.decode() for line in untrue[:_SHOWN_ROWS]] if lines else ["no rows"]


class Conditions:
    def __init__(self, job: Job, wait: Wait, values: Values, place: Workplace, holder: str) -> None:
        self._job, self._wait, self._values, self._place, self._holder = job, wait, values, place, holder
        path = filled_path(job.folder, wait.file, values) if wait.file else None
        self._file = AwaitedFile(path, job.table.settle_seconds) if path else None

    async def meet(self, held_by: Callable[[str], None]) -> None:
        """Returns with the exclusive resources taken, all at once."""
        rest, clock, cost = _REST_SECONDS_MIN, self._place.clock, 0.0
        while True:
            started = clock.steady()
            if not (obstacle := self._taken() or await self._obstacle() or self._taken()):
                self._place.holders.update(dict.fromkeys(self._wait.exclusive, self._holder))
                return
            held_by(obstacle)
            earlier, cost = cost, clock.steady() - started
            await asyncio.sleep(min(max(rest, _REST_FACTOR * min(earlier, cost)), _REST_SECONDS_MAX))
            rest = min(2 * rest, _REST_SECONDS_USUAL)

    def _taken(self) -> str | None:
        for resource in self._wait.exclusive:
            if (holder := self._place.holders.get(resource, self._holder)) != self._holder:
                return f"the resource {resource}, which {holder} has"
        return None

    async def _obstacle(self) -> str | None:
        wait, ledger = self._wait, self._place.ledger
        if wait.load_below is not None and (load := os.getloadavg()[0]) >= wait.load_below:
            return f"a CPU load below {wait.load_below:g}, and it is {load:.2f}"
        try:
            if self._file and (obstacle := await self._place.do(self._file.obstacle)):
                return obstacle
            if wait.free_disk:
                path = filled_path(self._job.folder, wait.disk, self._values)
                if (free := await self._place.do(partial(_free_bytes, path))) < (bytes_of(wait.free_disk) or 0):
                    return f"{wait.free_disk} of free disk at {label(path)}, which has {free / (1 << 30):,.1f}G"
        except OSError as error:
            return f"a file or a disk that cannot be looked at: {error}"
        if wait.source and (backlog := await ledger.backlog(wait.source)):
            return f"the source {wait.source}, which {backlog}"
        return await self._untrue(wait.sql) if wait.sql else None

    async def _untrue(self, sql: str) -> str | None:
        condition = f"the condition {' '.join(sql.split())}"
        try:
            _, lines = await self._place.ledger.query(sql, self._values)
        except UserError as error:
            return f"{condition}, which has no answer: {error}"
        untrue = await self._place.do(partial(untrue_rows, lines))
        return f"{condition}, which gives {untrue[0]}" if untrue else None


def _free_bytes(path: Path) -> int:
    """A folder that a step is yet to make will be on its parent's disk."""
    return shutil.disk_usage(next(each for each in (path, *path.absolute().parents) if each.exists())).free
