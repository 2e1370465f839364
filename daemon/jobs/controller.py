"""A service's jobs. Until it is given some it does nothing, and imports little."""

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING

from postline.daemon.jobs.failures import JobRefusal
from postline.daemon.jobs.reports import JobReport, JobSummary
from postline.daemon.jobs.settings import Job
from postline.daemon.jobs.workplace import Workplace
from postline.daemon.surroundings import Signal
from postline.views.faults import did_you_mean

if TYPE_CHECKING:
    from postline.daemon.jobs.keeper import Keeper

RECENT_RUNS = 20


class Jobs:
    def __init__(self, place: Workplace) -> None:
        self._place = place
        self._keepers: dict[str, Keeper] = {}
        self._changed = Signal()

    async def use(self, jobs: Mapping[str, Job]) -> None:
        """These from now on. One that is no longer among them finishes any run that it has under way."""
        for name, keeper in self._keepers.items():
            keeper.is_retired = name not in jobs
            if name in jobs:
                keeper.use(jobs[name])
        added = {name: self._new_keeper(job) for name, job in jobs.items() if name not in self._keepers}
        for keeper in added.values():  # All before any goes on, since runs that resume claim their resources.
            await keeper.load()
        self._keepers |= added
        self._changed.notify()

    async def run(self) -> None:
        """Until cancelled. Commands are then ended, and the runs that were under way resume at the next start."""
        kept: set[str] = set()
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._changed.until(lambda: len(self._keepers) > len(kept))
                for name in self._keepers.keys() - kept:
                    tasks.create_task(self._keepers[name].keep())
                    kept.add(name)

    def reports(self) -> list[JobReport]:
        return [keeper.report(RECENT_RUNS) for keeper in self._listed().values()]

    def summaries(self) -> dict[str, JobSummary]:
        return {name: keeper.summary() for name, keeper in self._listed().items()}

    def keeper(self, name: str) -> "Keeper":
        """Also of a job that has been removed since the start, since someone may be waiting for its last run."""
        if name not in self._keepers:
            keepers = self._listed()
            known = f" The jobs are {', '.join(keepers)}." if keepers else " postline.toml declares none."
            raise JobRefusal(f"There is no job {name}.{did_you_mean(name, keepers) or known}", 404)
        return self._keepers[name]

    def _listed(self) -> dict[str, "Keeper"]:
        return {name: keeper for name, keeper in self._keepers.items() if keeper.is_running or not keeper.is_retired}

    def _new_keeper(self, job: Job) -> "Keeper":
        from postline.daemon.jobs.keeper import Keeper

        return Keeper(job, self._place)
