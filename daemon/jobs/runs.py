"""A run as it is stored, and the changes to its tree of steps that need no waiting."""

from collections.abc import Sequence

import msgspec

from postline.daemon.jobs.failures import JobRefusal
from postline.daemon.jobs.inbox import Seen
from postline.daemon.jobs.ledger import Token
from postline.daemon.jobs.reports import RunReport, RunSummary, Status, StepReport, each_report
from postline.daemon.jobs.settings import Job, Step
from postline.daemon.storage.files import FORMAT

OPEN = (Status.WAITING, Status.RUNNING)
DONE = (Status.COMPLETED, Status.COMPLETED_WITH_ERRORS)
POSTING = ("load", "post")


class Run(msgspec.Struct):
    """It holds what triggered it, so that one write both starts it and keeps the trigger from firing again."""

    report: RunReport
    token: int
    lineage: int
    due: float | None = None
    file: Seen | None = None
    format: int = FORMAT

    @property
    def name(self) -> str:
        return f"{self.report.run}.json"

    def token_of(self, step: str) -> Token:
        return Token(f"{self.report.job}.{step}", self.token)

    def log_name(self, step: str) -> str:
        return f"{self.report.run}.{step}.log"

    def summary(self) -> RunSummary:
        return RunSummary(**{field: getattr(self.report, field) for field in RunSummary.__struct_fields__})


def laid_out(steps: Sequence[Step], earlier: Sequence[StepReport]) -> list[StepReport]:
    """A report for each step of the job as it is now, which goes on from any that the run has of it."""
    unmatched = {(report.path, report.kind): report for report in each_report(earlier)}

    def report_of(step: Step) -> StepReport:
        report = unmatched.pop((step.path, step.kind), StepReport(name=step.name, path=step.path, kind=step.kind))
        return msgspec.structs.replace(report, after=step.table.after, steps=[*map(report_of, step.steps)])

    reports = [*map(report_of, steps)]
    for report in unmatched.values():
        if report.started_at and report.kind in (*POSTING, "run"):
            raise JobRefusal(
                f"The job no longer has the step {report.path}, which this run began. Under another name its work "
                "would be done twice. Put it back, and resume the run."
            )
    return reports


def fit(run: Run, job: Job) -> None:
    """To the job as it is now. Raises JobRefusal, and then leaves it as it was."""
    if (report := run.report).status is not Status.MISSED:
        report.steps, report.values = laid_out(job.steps, report.steps), job.table.values | report.values


def outcome_of(reports: Sequence[StepReport]) -> Status:
    statuses = {report.status for report in reports}
    if not statuses.issubset(DONE):
        return Status.FAILED
    return Status.COMPLETED if statuses == {Status.COMPLETED} else Status.COMPLETED_WITH_ERRORS


def lets_others_start(step: Step, report: StepReport) -> bool:
    if report.status is not Status.COMPLETED_WITH_ERRORS:
        return report.status is Status.COMPLETED
    return all(map(lets_others_start, step.steps, report.steps)) if step.steps else step.table.on_errors == "continue"


def in_words(status: Status) -> str:
    """As it follows a step's name."""
    return {
        Status.NOT_STARTED: "did not start",
        Status.UNKNOWN: "has an unknown end",
        Status.CANCELLED: "was cancelled",
    }.get(status, status.replace("_", " "))


def first_trouble(reports: Sequence[StepReport]) -> str | None:
    """The step that is the likeliest cause, and not one that merely came after it."""
    troubled = [each for each in each_report(reports) if each.status is not Status.COMPLETED]
    if not troubled:
        return None
    report = min(troubled, key=lambda each: (not each.errors, each.status in DONE))
    cause = f": {report.errors[0]}" if report.errors else "."
    if report.status is Status.NOT_STARTED and report.held_by:
        cause = f": it was held by {report.held_by}."
    return f"The step {report.path} {in_words(report.status)}{cause}"
