"""Writes spilled ids to their shelves' files, and merges those, beside the passes."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable
from functools import partial

from postline.daemon.commit_loop import CommitLoop
from postline.daemon.spills import Spills
from postline.daemon.storage.id_shelf import IdShelf
from postline.daemon.surroundings import run_on
from postline.views.runtime.id_entries import compile_for_runs

_BACKLOG_RUNS_MAX = 10
_RETRY_SECONDS = 10.0
_logger = logging.getLogger(__name__)


class Shelver:
    def __init__(self, spills: Spills, loop: CommitLoop) -> None:
        self._spills, self._loop = spills, loop
        self._writing, self._stopped = asyncio.Lock(), threading.Event()

    @property
    def _shelves(self) -> list[IdShelf]:
        return [*self._spills.shelves.values()]

    async def run(self) -> None:
        loop, spills = self._loop, self._spills
        try:
            await loop.changed.until(
                lambda: any(ids.spills.held or 2 * ids.table.count.held > spills.hot_ids for ids in spills.ids.values())
            )
            await run_on(loop.executors.background, self._compile)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._keep(lambda: any(map(IdShelf.unwritten, self._shelves)), self.flush))
                tasks.create_task(self._keep(self._is_merge_due, self._merge))
        finally:
            self._stopped.set()

    async def flush(self) -> None:
        """Write every spill so far."""
        async with self._writing:
            commit, runs = await self._loop.read(lambda _: [(s, run) for s in self._shelves for run in s.unwritten()])
            for shelf, run in runs:
                await run_on(self._loop.executors.background, partial(shelf.write, run, commit))
        self._loop.changed.notify()

    def _is_merge_due(self) -> bool:
        """While the sources are far behind it is put off, until testing so many filters costs as much."""
        due = (shelf for shelf in self._shelves if len(shelf.runs) > _BACKLOG_RUNS_MAX * self._loop.has_backlog)
        return any(map(IdShelf.mergeable, due))

    async def _merge(self) -> None:
        for shelf in self._shelves:
            await run_on(self._loop.executors.background, partial(shelf.merge, self._stopped.is_set))

    async def _keep(self, is_due: Callable[[], bool], work: Callable[[], Awaitable[None]]) -> None:
        while True:
            await self._loop.changed.until(is_due)
            try:
                await work()
            except OSError as error:
                _logger.error("Old ids cannot be written, which loses nothing but takes memory: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)

    def _compile(self) -> None:
        compile_for_runs()
        for ids in self._spills.ids.values():
            ids.fingerprint_kernel.compile()
