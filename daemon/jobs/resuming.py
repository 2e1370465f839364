"""A run that did not complete: settling a step, taking the run up again, and giving it up."""

from collections.abc import Iterable
from copy import deepcopy
from datetime import datetime
from typing import Literal

from postline.daemon.jobs.failures import JobRefusal
from postline.daemon.jobs.reports import Status, StepReport, each_report
from postline.daemon.jobs.runs import DONE, OPEN, POSTING, Run, first_trouble, fit, in_words
from postline.daemon.jobs.settings import Job, each_step
from postline.daemon.jobs.values import Values, fault_of
from postline.views.faults import did_you_mean

Verdict = Literal["completed", "rerun"]


def step_named(run: Run, path: str) -> StepReport:
    reports = {report.path: report for report in each_report(run.report.steps)}
    if path not in reports:
        hint = did_you_mean(path, reports) or (f" Its steps are {', '.join(reports)}." if reports else "")
        raise JobRefusal(f"Run {run.report.run} of {run.report.job} has no step {path}.{hint}", 404)
    return reports[path]


def settled(job: Job, run: Run, path: str, verdict: Verdict, values: Values) -> Run:
    """A copy, in which the step counts as completed, or as one to run again."""
    _check_ended(run := deepcopy(run))
    report = step_named(run, path)
    if report.steps:
        raise JobRefusal(f"{path} only holds other steps. Settle those, such as {report.steps[0].path}.")
    if report.status is Status.COMPLETED:
        raise JobRefusal(f"The step {path} has completed, so there is nothing to settle.")
    if verdict == "rerun" and report.kind in POSTING and report.status in DONE:
        raise JobRefusal(
            f"The records of {path} have all been answered, and are not posted twice. Retry them with `postline "
            "rejects` or `postline parked`, and settle the step as completed."
        )
    gives = next((step.table.gives for step in each_step(job.steps) if step.path == path), [])
    values = (report.values | dict(values)) if verdict == "completed" else values
    for name in {*values, *(gives if verdict == "completed" else ())}:
        if name not in gives or verdict == "rerun":
            raise JobRefusal(f"The step {path} takes no value {name} here.", 400)
        if fault := fault_of(name, values[name]) if name in values else f"The step {path} gives {name}. Set it.":
            raise JobRefusal(fault, 400)
    said = "as completed" if verdict == "completed" else "to be run again"
    report.summary = f"{in_words(report.status)}, and an operator settled it {said}"
    report.status = Status.COMPLETED if verdict == "completed" else Status.CANCELLED
    report.values, report.held_by = dict(values), None
    return run


def reopened(job: Job, run: Run, others: Iterable[Run]) -> Run:
    """A copy, in which every step that has not completed waits to start."""
    _check_ended(run := deepcopy(run))
    fit(run, job)
    report = run.report
    since = {(each.path, each.ended_at) for other in others for each in each_report(other.report.steps)}
    for step in each_report(report.steps):
        if step.status is Status.UNKNOWN:
            raise JobRefusal(
                f"Nobody saw the end of {step.path}. Find out whether it did its work, and say so: "
                f"postline job settle {job.name} {step.path} --run {report.run} --as completed|rerun"
            )
        if step.status in DONE and (not step.steps or first_trouble([step]) is None):
            continue
        ended_at = step.ended_at if step.kind in POSTING else None
        if ended_at and any(path == step.path and at and at > ended_at for path, at in since):
            raise JobRefusal(
                f"Another run has taken the step {step.path} since this one left it, so the books no longer say what "
                "it had posted. Post what is missing by hand, and settle the step as completed."
            )
        step.status, step.held_by = Status.WAITING, None
        step.errors = step.errors if step.started_at else []
    report.status, report.ended_at, report.problem = Status.RUNNING, None, None
    return run


def abandon(run: Run, why: str, now: datetime) -> None:
    """End a run that was under way when the service ended, and that must not go on by itself."""
    report = run.report
    report.status, report.ended_at, report.problem = Status.FAILED, now, why
    for step in (step for step in each_report(report.steps) if step.status in OPEN):
        if step.started_at:
            is_unknown = step.kind == "run" and step.status is Status.RUNNING
            step.status, step.ended_at = Status.UNKNOWN if is_unknown else Status.FAILED, now
        else:
            step.status = Status.NOT_STARTED


def _check_ended(run: Run) -> None:
    report = run.report
    if report.status in (Status.COMPLETED, Status.MISSED, Status.RUNNING):
        state = {Status.COMPLETED: "has completed", Status.MISSED: "never began"}.get(report.status, "is under way")
        raise JobRefusal(f"Run {report.run} of {report.job} {state}.")
