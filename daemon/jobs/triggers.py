"""Makes the run that a job's schedule, a file or an operator calls for. Storing that run serves its trigger."""

import logging
import os
from contextlib import suppress
from datetime import date, datetime
from functools import partial
from zoneinfo import ZoneInfo

from postline.adapters.files.settling import fingerprint
from postline.daemon.jobs.archive import Archive
from postline.daemon.jobs.failures import JobRefusal
from postline.daemon.jobs.inbox import Inbox, Seen
from postline.daemon.jobs.reports import RunReport, Status, Trigger
from postline.daemon.jobs.runs import Run, laid_out
from postline.daemon.jobs.schedule import DUE_MAX, Schedule
from postline.daemon.jobs.settings import Job
from postline.daemon.jobs.values import FILE, Values, built_in, fault_of
from postline.daemon.jobs.workplace import Workplace
from postline.views.faults import did_you_mean

PUNCTUAL_SECONDS = 60
_logger = logging.getLogger(__name__)


class Triggers:
    def __init__(self, job: Job, archive: Archive, place: Workplace) -> None:
        self._job, self._archive, self._place, table = job, archive, place, job.table
        self._zone = ZoneInfo(table.timezone)
        self._schedule = Schedule(table.schedule, self._zone) if table.schedule else None
        self._inbox = Inbox(job.folder / table.on_file, table.settle_seconds) if table.on_file else None

    def next_start(self) -> datetime | None:
        due = self._schedule.next_after(self._place.clock.wall()) if self._schedule else None
        return self._local(due) if due else None

    async def fired(self) -> Run | None:
        """Raises OSError or FileError."""
        return await self._by_schedule() or (await self._by_file(self._inbox) if self._inbox else None)

    def by_operator(self, values: Values) -> Run:
        names = ["date", *self._job.table.values, *[FILE] * bool(self._inbox)]
        for name, value in values.items():
            hint = did_you_mean(name, names) or f" It takes {', '.join(names)}."
            if fault := fault_of(name, value) if name in names else f"The job has no value {name} to set.{hint}":
                raise JobRefusal(fault, 400)
        if self._inbox and FILE not in values:
            raise JobRefusal(f"A file starts the job {self._job.name}, so set the value {FILE} to one.", 400)
        with suppress(ValueError, OverflowError):
            return self._run("operator", date.fromisoformat(values.get("date", str(self._today()))), values)
        raise JobRefusal("The value date must be a day, such as 2026-03-31.", 400)

    async def _by_schedule(self) -> Run | None:
        served, table = self._archive.served, self._job.table
        now, lineage = self._place.clock.wall(), self._place.lineage
        if served.schedule != (schedule := f"{table.schedule} {table.timezone}" if table.schedule else ""):
            await self._archive.note(schedule=schedule, until=now, lineage=lineage)
            return None
        is_restored = served.lineage != lineage  # The commands of the starts since the backup may have been run.
        if not self._schedule or (self._schedule.next_after(served.until) or now + 1) > now:
            if is_restored:
                await self._archive.note(lineage=lineage)
            return None
        due = self._schedule.due(served.until, now)
        if is_restored:
            return self._missed(due, "since they came after the backup that was restored")
        is_late = table.missed == "skip" and now - due[-1] > PUNCTUAL_SECONDS
        if missed := due if is_late else [] if table.missed == "all" else due[:-1]:
            return self._missed(missed, "while the service was down or an earlier run was under way")
        return self._run("schedule", self._local(due[0]).date(), {}, due=due[0])

    def _missed(self, times: list[float], why: str) -> Run:
        first, last = (f"{self._local(time):%Y-%m-%d %H:%M}" for time in (times[0], times[-1]))
        count = f"{'At least ' * (len(times) >= DUE_MAX - 1)}{len(times)}"
        starts = f"The start at {last} was" if len(times) == 1 else f"{count} starts, from {first} to {last}, were"
        report = (run := self._run("schedule", self._local(times[-1]).date(), {}, due=times[-1])).report
        report.status, report.ended_at, report.steps = Status.MISSED, report.started_at, []
        report.problem = f"{starts} passed over, {why}."
        return run

    async def _by_file(self, inbox: Inbox) -> Run | None:
        served = self._archive.served
        if (file := await self._place.do(partial(inbox.next, served.files))) is None:
            return None
        path = (inbox.folder / file.version.name).absolute()
        if any(map(file.repeats, served.files)):
            _logger.info("Job %s is not started by %s, which has started it before.", self._job.name, path)
            await self._archive.note(files=inbox.remembered([*served.files, file]))
            return None
        served.files = inbox.remembered(served.files)
        return self._run("file", self._today(), {FILE: str(path)}, file=file)

    def _run(
        self, trigger: Trigger, day: date, values: Values, due: float | None = None, file: Seen | None = None
    ) -> Run:
        job, number = self._job, max(self._archive.runs, default=0) + 1
        report = RunReport(
            job=job.name,
            run=number,
            trigger=trigger,
            started_at=self._place.now(),
            values={**job.table.values, **values, **built_in(job.name, number, day)},
            steps=laid_out(job.steps, []),
        )
        # A backup's log may have the records of a run that its store lacks. The same file then gives the same token.
        seed = ascii((file.version.name, file.version.modified_ns, file.digest)).encode() if file else os.urandom(16)
        return Run(report, fingerprint(seed), self._place.lineage, due, file)

    def _today(self) -> date:
        return self._local(self._place.clock.wall()).date()

    def _local(self, time: float) -> datetime:
        return datetime.fromtimestamp(time, self._zone)
