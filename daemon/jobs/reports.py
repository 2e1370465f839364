"""What is told of jobs and their runs. This imports nothing heavy, so that a client can read them."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from enum import StrEnum, auto
from typing import Literal

from msgspec import Struct

Kind = Literal["load", "post", "export", "run", "check", "query", "steps", "wait"]
Trigger = Literal["schedule", "file", "operator"]


class Status(StrEnum):
    WAITING = auto()  # Of a step.
    RUNNING = auto()
    COMPLETED = auto()
    COMPLETED_WITH_ERRORS = auto()
    FAILED = auto()
    TIMED_OUT = auto()
    CANCELLED = auto()
    NOT_STARTED = auto()  # Of a step, once it no longer can.
    UNKNOWN = auto()  # Of a command whose end nobody saw.
    MISSED = auto()  # Of a run that stands for scheduled starts which were passed over.


RUN_ENDINGS = (
    Status.COMPLETED,
    Status.COMPLETED_WITH_ERRORS,
    Status.FAILED,
    Status.TIMED_OUT,
    Status.CANCELLED,
    Status.MISSED,
)


class StepReport(Struct, kw_only=True):
    name: str
    path: str  # Its name after those of the steps that hold it, with dots between.
    kind: Kind
    after: list[str] = []
    status: Status = Status.WAITING
    started_at: datetime | None = None
    ended_at: datetime | None = None
    attempts: int = 0
    held_by: str | None = None  # The precondition that it waits for, or that kept it from starting.
    summary: str | None = None  # What it did, such as "3 posted, 0 duplicate, 0 parked, 0 rejected".
    errors: list[str] = []  # The first few.
    values: dict[str, str] = {}  # Those that it passes on.
    has_log: bool = False
    steps: list["StepReport"] = []


class RunSummary(Struct, kw_only=True):
    job: str
    run: int  # From 1, for each job.
    trigger: Trigger
    status: Status = Status.RUNNING
    started_at: datetime
    ended_at: datetime | None = None
    problem: str | None = None  # Why it did not complete cleanly.
    values: dict[str, str] = {}  # Those that it started with.


class RunReport(RunSummary, kw_only=True):
    steps: list[StepReport] = []


class JobReport(Struct, kw_only=True):
    name: str
    schedule: str | None
    timezone: str
    on_file: str | None
    next_start: datetime | None
    problem: str | None  # What keeps it from starting, or from keeping its state.
    runs: list[RunSummary]  # The newest first.


class JobSummary(Struct, kw_only=True):
    running: bool
    last_status: Status | None  # Of the run that ended last.
    last_ended_at: datetime | None
    runs: dict[Status, int]  # How many have ended in each of RUN_ENDINGS since the service started.
    problem: str | None = None  # As in its report.


def each_report(reports: Sequence[StepReport]) -> Iterator[StepReport]:
    for report in reports:
        yield report
        yield from each_report(report.steps)
