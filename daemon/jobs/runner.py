"""Takes one run through its steps, each as soon as it may start.

A step is stored as running before it does anything, and as ended before any step after it does anything. So after a
crash only those stored as running are in doubt. Posts and loads ask the books, and a command's end is unknown.

A step that is cancelled leaves its report as it is. Whoever cancelled it then says why, unless the service is stopping.
"""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from functools import partial

import msgspec

from postline.adapters.contract import SettingsError
from postline.adapters.formats.blocks import FileError
from postline.adapters.secrets import concealed
from postline.daemon.errors import UserError
from postline.daemon.jobs.actions import Attempt
from postline.daemon.jobs.conditions import Conditions
from postline.daemon.jobs.failures import StepFailure, UnknownEnd
from postline.daemon.jobs.reports import Status, StepReport, each_report
from postline.daemon.jobs.runs import OPEN, POSTING, Run, first_trouble, in_words, lets_others_start, outcome_of
from postline.daemon.jobs.settings import Job, Step, Wait, each_step
from postline.daemon.jobs.workplace import Workplace
from postline.daemon.surroundings import Backoff, Signal, seen_through

_TEXT_CHARACTERS_MAX = 500
_EXPECTED = (StepFailure, UserError, OSError, FileError, SettingsError)
_Pairs = Mapping[str, tuple[Step, StepReport]]
_logger = logging.getLogger(__name__)


class Runner:
    def __init__(self, job: Job, run: Run, place: Workplace) -> None:
        """The run's reports are laid out for this job."""
        self.run = run
        self.problem: str | None = None  # Why it cannot go on.
        self._job, self._place = job, place
        self._all = list(zip(each_step(job.steps), each_report(run.report.steps), strict=True))
        self._changed, self._saving = Signal(), asyncio.Lock()
        self._changes = self._saved = 0
        self._cut: tuple[Status, str] | None = None
        for step, report in self._all:
            if report.status is Status.RUNNING:
                self._recover(step, report)

    def cancel(self, status: Status = Status.CANCELLED, why: str = "The run was cancelled.") -> None:
        self._cut = self._cut or (status, why)
        self._changed.notify()

    async def drive(self) -> None:
        """To its end, and until that is stored."""
        report, seconds = self.run.report, self._job.table.timeout_seconds
        if not self._cut:
            work = asyncio.create_task(self._steps(self._job.steps, report.steps))
            work.add_done_callback(lambda _: self._changed.notify())
            try:
                if not await self._changed.within(seconds, lambda: work.done() or self._cut):
                    self.cancel(Status.TIMED_OUT, f"The run took longer than {seconds:g} s.")
            finally:
                work.cancel()
                await seen_through(asyncio.wait([work]))
            self._cut = self._cut if work.cancelled() else work.result()
        status, why = self._cut or (outcome_of(report.steps), "")
        self._cut_short(self._job.steps, report.steps, status, why)
        problem = " ".join(filter(None, [why, first_trouble(report.steps)])) or None
        ended = msgspec.structs.replace(report, status=status, ended_at=self._place.now(), problem=problem)
        await self._write(msgspec.structs.replace(self.run, report=ended))
        self.run.report = ended

    def _recover(self, step: Step, report: StepReport) -> None:
        if step.kind == "run" and not step.table.repeatable:
            self._end(report, Status.UNKNOWN, "The service ended while the command was running.")
        else:  # Before any step that was waiting for them has a chance.
            self._place.holders.update(dict.fromkeys(step.table.wait.exclusive, self.run.token_of(step.path).step))

    async def _steps(self, steps: Sequence[Step], reports: Sequence[StepReport]) -> None:
        pairs = {step.name: (step, report) for step, report in zip(steps, reports, strict=True)}
        async with asyncio.TaskGroup() as tasks:
            for step, report in pairs.values():
                if report.status in OPEN:
                    tasks.create_task(self._step(step, report, pairs))

    async def _step(self, step: Step, report: StepReport, beside: _Pairs) -> None:
        try:
            if await self._follow(step, report, beside) and await self._meet_conditions(step, report):
                await (self._group if step.steps else self._attempts)(step, report)
            else:
                self._cut_short([step], [report], Status.FAILED, "It could not be taken up again.")
        except Exception as error:
            self._end(report, Status.FAILED, *_explained(error))
            self._cut_short(step.steps, report.steps, Status.FAILED, f"The step {step.path} failed.")
        finally:
            self._release(step)
        await self._save()
        self._changed.notify()

    async def _follow(self, step: Step, report: StepReport, beside: _Pairs) -> bool:
        """Wait for the steps that it is after. Say whether they let it start."""
        earlier = [beside[name] for name in (*step.table.after, *sorted(step.behind))]
        while blocking := [each for other, each in earlier if not lets_others_start(other, each)]:
            if ended := [each for each in blocking if each.status not in OPEN]:
                report.held_by = f"the step {ended[0].path}, which {in_words(ended[0].status)}"
                return False
            report.held_by = f"the step {blocking[0].path}"
            await self._changed.until(partial(_has_any_ended, blocking))
        report.held_by = None
        return True

    async def _meet_conditions(self, step: Step, report: StepReport) -> bool:
        """A step that has had an effect may have made them untrue itself, so it does not wait for them again."""
        wait, token = step.table.wait, self.run.token_of(step.path)
        has_posted = report.started_at and step.kind in POSTING and await self._place.ledger.has_posted(token)
        if has_posted or report.status is Status.RUNNING or (step.steps and report.started_at):
            wait = Wait(exclusive=wait.exclusive)
        conditions = Conditions(self._job, wait, self._values(step), self._place, token.step)
        try:
            async with asyncio.timeout(wait.timeout_seconds):
                await conditions.meet(lambda obstacle: setattr(report, "held_by", _shown(obstacle)))
        except TimeoutError:
            report.held_by = report.held_by or "its conditions, which were still being looked at"
            report.errors = [f"It waited for longer than {wait.timeout_seconds:g} s."]
            return False
        return True

    async def _group(self, step: Step, report: StepReport) -> None:
        self._begin(report)
        try:
            async with asyncio.timeout(step.table.timeout_seconds):
                await self._steps(step.steps, report.steps)
        except TimeoutError:
            why = f"The step {step.path} took longer than {step.table.timeout_seconds:g} s."
            self._cut_short([step], [report], Status.TIMED_OUT, why)
        else:
            self._end(report, outcome_of(report.steps))

    async def _attempts(self, step: Step, report: StepReport) -> None:
        table, attempt = step.table, Attempt(self._job, self.run, step, report, self._values(step), self._place)
        for retries_left in reversed(range(table.retries + 1)):
            self._begin(report)
            await self._save()
            try:
                async with asyncio.timeout(table.timeout_seconds) as limit:
                    await attempt.make()
            except _EXPECTED as error:
                if limit.expired():
                    status = _interrupted(step, Status.TIMED_OUT)
                    errors = [f"It took over {table.timeout_seconds:g} s."]
                else:
                    is_unknown = isinstance(error, UnknownEnd) and not table.repeatable
                    status, errors = Status.UNKNOWN if is_unknown else Status.FAILED, _explained(error)
            else:
                return self._end(report, Status.COMPLETED_WITH_ERRORS if report.errors else Status.COMPLETED)
            if status is Status.UNKNOWN or not retries_left:
                return self._end(report, status, *errors)
            self._end(report, Status.WAITING, *errors)
            report.held_by, report.ended_at = f"the pause of {table.retry_seconds:g} s before a retry", None
            await self._save()
            await asyncio.sleep(table.retry_seconds)
        return None

    def _begin(self, report: StepReport) -> None:
        report.status, report.started_at = Status.RUNNING, report.started_at or self._place.now()
        report.attempts, report.has_log = report.attempts + 1, report.kind == "run"
        report.ended_at, report.held_by, report.summary, report.errors = None, None, None, []

    def _end(self, report: StepReport, status: Status, *errors: str) -> None:
        report.status, report.ended_at = status, self._place.now()
        report.summary = report.summary and _shown(report.summary)
        report.errors = [_shown(error) for error in (*errors, *report.errors)]

    def _cut_short(self, steps: Sequence[Step], reports: Sequence[StepReport], status: Status, why: str) -> None:
        for step, report in zip(steps, reports, strict=True):
            if report.status not in OPEN:
                continue
            self._release(step)
            if report.started_at:
                self._end(report, _interrupted(step, status) if report.status is Status.RUNNING else status, why)
            else:
                report.status = Status.NOT_STARTED
                for inner in report.steps:
                    inner.held_by = f"the step {step.path}, which did not start"
            self._cut_short(step.steps, report.steps, status, why)

    def _release(self, step: Step) -> None:
        for resource in step.table.wait.exclusive:
            if self._place.holders.get(resource) == self.run.token_of(step.path).step:
                del self._place.holders[resource]

    def _values(self, step: Step) -> dict[str, str]:
        given = {name: value for _, report in self._all for name, value in report.values.items()}
        return {name: value for name, value in (self.run.report.values | given).items() if name in step.sees}

    async def _save(self) -> None:
        """One write serves all the steps that asked while the last was under way."""
        self._changes = change = self._changes + 1
        async with self._saving:
            if self._saved < change:
                changes = self._changes
                await self._write(self.run)
                self._saved = changes

    async def _write(self, run: Run) -> None:
        write, backoff = partial(self._place.store.write, self._job.name, run.name, msgspec.json.encode(run)), Backoff()
        while True:
            try:
                await self._place.do(write)
            except OSError as error:
                if not self.problem:
                    _logger.error("Job %s waits, because its state cannot be written: %s", self._job.name, error)
                self.problem = f"Its state cannot be written: {error}"
                await backoff.wait()
            else:
                self.problem = None
                return


def _has_any_ended(reports: Sequence[StepReport]) -> bool:
    return any(report.status not in OPEN for report in reports)


def _interrupted(step: Step, status: Status) -> Status:
    """To end a prefix such as ssh may not end the command at its other end."""
    return Status.UNKNOWN if step.table.via and not step.table.repeatable else status


def _explained(error: Exception) -> list[str]:
    if not isinstance(error, _EXPECTED):  # A fault in a job must not stop the posting.
        _logger.error("A step failed unexpectedly.", exc_info=error)
        return [repr(error)]
    return list(error.args) if isinstance(error, StepFailure) else [str(error)]


def _shown(text: str) -> str:
    text = concealed(text).encode(errors="replace").decode()
    return text if len(text) <= _TEXT_CHARACTERS_MAX else f"{text[: _TEXT_CHARACTERS_MAX - 1]}…"
