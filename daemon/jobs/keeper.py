"""Keeps one job: it starts one run at a time, sees it to its end, and serves the operator in between."""

import asyncio
import logging
from collections import Counter

from postline.daemon.diagnostic_context import working_on
from postline.daemon.errors import UserError
from postline.daemon.jobs.archive import Archive
from postline.daemon.jobs.failures import JobRefusal
from postline.daemon.jobs.reports import RUN_ENDINGS, JobReport, JobSummary, RunReport, Status
from postline.daemon.jobs.resuming import Verdict, abandon, reopened, settled, step_named
from postline.daemon.jobs.runner import Runner
from postline.daemon.jobs.runs import Run, fit
from postline.daemon.jobs.settings import Job
from postline.daemon.jobs.triggers import Triggers
from postline.daemon.jobs.values import Values
from postline.daemon.jobs.workplace import Workplace
from postline.daemon.surroundings import Signal

_REST_SECONDS_MIN, _REST_SECONDS_MAX = 0.25, 5.0
_REST_FACTOR = 20  # A large folder is listed less often.
_RESTORED = "The data folder was restored, and this run may have gone further than the backup shows."
_logger = logging.getLogger(__name__)


class Keeper:
    """Where a run's number is None, the last run is meant."""

    def __init__(self, job: Job, place: Workplace) -> None:
        self.is_retired = False  # The program no longer has it.
        self._name, self._place, self._archive = job.name, place, Archive(job.name, place)
        self._runner: Runner | None = None
        self._endings = Counter[Status]()
        self._damage: str | None = None
        self._problem: str | None = None
        self._turn, self._changed = asyncio.Lock(), Signal()
        self.use(job)

    @property
    def is_running(self) -> bool:
        return self._runner is not None

    @property
    def problem(self) -> str | None:
        return self._damage or (self._runner.problem if self._runner else self._problem)

    def use(self, job: Job) -> None:
        """A run that is under way goes on as it was declared."""
        self._job, self._triggers = job, Triggers(job, self._archive, self._place)

    async def load(self) -> None:
        """A job whose state cannot be read starts nothing, since it could not tell what it has done."""
        try:
            await self._archive.load()
            for run in [run for run in self._archive.runs.values() if run.report.status is Status.RUNNING]:
                await self._recover(run)
        except (OSError, UserError) as error:
            self._damage = f"Its state cannot be used: {error}"
            _logger.error("Job %s will not start. %s", self._name, self._damage)

    async def keep(self) -> None:
        working_on(job=self._name)
        while True:
            if self._runner:
                await self._runner.drive()
                run, self._runner = self._runner.run, None
                self._note_end(run)
            started = self._place.clock.steady()
            async with self._turn:
                if not (self._runner or self._damage or self.is_retired):
                    await self._look()
            rest = min(max(_REST_SECONDS_MIN, _REST_FACTOR * (self._place.clock.steady() - started)), _REST_SECONDS_MAX)
            await self._changed.within(rest, lambda: self._runner)

    def report(self, runs_max: int | None = None) -> JobReport:
        return JobReport(
            name=self._name,
            schedule=self._job.table.schedule,
            timezone=self._job.table.timezone,
            on_file=self._job.table.on_file,
            next_start=None if self.is_retired else self._triggers.next_start(),
            problem=self.problem,
            runs=[run.summary() for run in [*reversed(self._archive.runs.values())][:runs_max]],
        )

    def summary(self) -> JobSummary:
        runs = self._archive.runs
        ended = [(run.report.ended_at, number) for number, run in runs.items() if run.report.ended_at]
        last = runs[max(ended)[1]].report if ended else None
        return JobSummary(
            running=self.is_running,
            last_status=last.status if last else None,
            last_ended_at=last.ended_at if last else None,
            runs={status: self._endings[status] for status in RUN_ENDINGS},
            problem=self.problem,
        )

    def run(self, number: int | None) -> Run:
        runs = self._archive.runs
        if (run := runs.get(max(runs, default=0) if number is None else number)) is None:
            kept = f"It keeps runs {min(runs)} to {max(runs)}." if runs else "It has never run."
            raise JobRefusal(f"The job {self._name} has no such run. {self._damage or kept}", 404)
        return run

    async def log(self, number: int | None, step: str) -> bytes:
        if step_named(run := self.run(number), step).kind != "run":
            raise JobRefusal(f"The step {step} runs no command, so it has no log.", 404)
        return await self._archive.log(run, step)

    async def start(self, values: Values) -> RunReport:
        async with self._turn:
            self._check_free()
            return await self._begin(self._triggers.by_operator(values))

    async def cancel(self, number: int | None) -> RunReport:
        """Returns once it has ended."""
        run, runner = self.run(number), self._runner
        if not runner or runner.run is not run:
            raise JobRefusal(f"Run {run.report.run} of {self._name} has already ended.")
        runner.cancel()
        await self._changed.until(lambda: self._runner is not runner)
        return run.report

    async def resume(self, number: int | None) -> RunReport:
        async with self._turn:
            self._check_free()
            run = reopened(self._job, self.run(number), self._archive.runs.values())
            run.lineage = self._place.lineage
            return await self._begin(run)

    async def settle(self, number: int | None, step: str, verdict: Verdict, values: Values) -> RunReport:
        async with self._turn:
            await self._archive.store(run := settled(self._job, self.run(number), step, verdict, values))
            _logger.info("Job %s, run %d: an operator settled %s: %s.", self._name, run.report.run, step, verdict)
            return run.report

    def _check_free(self) -> None:
        if self.is_retired:
            raise JobRefusal(f"The program no longer has the job {self._name}.", 404)
        if self._runner:
            raise JobRefusal(f"Run {self._runner.run.report.run} of {self._name} is under way. Wait, or cancel it.")
        if self._damage:
            raise JobRefusal(f"The job {self._name} cannot start. {self._damage}")

    async def _look(self) -> None:
        try:
            while not self._runner and (run := await self._triggers.fired()):
                await self._begin(run)
        except Exception as error:  # Mostly of a disk or a file. None may stop the posting.
            if self._problem != str(error):
                _logger.warning("Job %s cannot be started, and will be tried again: %s", self._name, error)
            self._problem = str(error)
        else:
            self._problem = None

    async def _begin(self, run: Run) -> RunReport:
        job = self._job
        fit(run, job)  # A program may have been applied since it was made.
        await self._archive.store(run)
        if run.report.status is Status.MISSED:
            self._note_end(run)
        else:
            _logger.info("Job %s, run %d: under way.", self._name, run.report.run)
            self._runner = Runner(job, run, self._place)
            self._changed.notify()
        await self._archive.thin(job.table.keep_runs, but=run)
        return run.report

    async def _recover(self, run: Run) -> None:
        try:
            if run.lineage != self._place.lineage:
                raise JobRefusal(_RESTORED)
            fit(run, self._job)
        except JobRefusal as refusal:
            abandon(run, str(refusal), self._place.now())
            await self._archive.store(run)
            self._note_end(run)
        else:
            _logger.info("Job %s, run %d: resumed.", self._name, run.report.run)
            self._runner = Runner(self._job, run, self._place)

    def _note_end(self, run: Run) -> None:
        report = run.report
        self._endings[report.status] += 1
        level = logging.INFO if report.status is Status.COMPLETED else logging.WARNING
        ending = " ".join(filter(None, [f"{report.status.replace('_', ' ')}.", report.problem]))
        _logger.log(level, "Job %s, run %d: %s", self._name, report.run, ending)
        self._changed.notify()
