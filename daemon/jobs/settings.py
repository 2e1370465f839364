"""The tables under [jobs] in `postline.toml`, and the checked jobs that are made of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from postline.daemon.jobs.reports import Kind

JOBS_MAX = 100
STEPS_MAX = 200
DEPTH_MAX = 4
ERROR_PATTERNS = [
    r"\b(error|fatal|exception|traceback|panic|abend)\b",
    r"(?-i:\w(Error|Exception))\b",
    r"divi(de|ded|sion) by (zero|0)",
    r"segmentation fault|core dumped|out of memory|no space left|permission denied|no such file",
    r"(command|:) not found$",
]
_YEAR_SECONDS = 366 * 86_400
_Limit = Annotated[float, Meta(gt=0, le=_YEAR_SECONDS)]
_Pause = Annotated[float, Meta(ge=0, le=86_400)]
OnErrors = Literal["stop", "continue"]


class Wait(Struct, kw_only=True):
    file: str | None = None
    free_disk: str | None = None
    disk: str = "."  # A path on the disk that is meant.
    load_below: Annotated[float, Meta(gt=0)] | None = None
    source: str | None = None
    sql: str | None = None
    exclusive: list[str] = []
    timeout_seconds: _Limit | None = None


class StepTable(Struct, kw_only=True):
    after: list[str] = []
    wait: Wait = field(default_factory=Wait)
    timeout_seconds: _Limit | None = None
    retries: Annotated[int, Meta(ge=0, le=100)] = 0
    retry_seconds: _Pause = 10.0
    on_errors: OnErrors = "stop"
    load: str = ""
    into: str = ""
    reading: dict[str, Any] = {}
    post: str = ""
    record: dict[str, Any] = {}
    export: str = ""
    to: str = ""
    where: str = ""
    run: str | list[str] = ""
    via: list[str] = []
    env: dict[str, str] = {}
    repeatable: bool = False
    error_patterns: list[str] = field(default_factory=ERROR_PATTERNS.copy)
    ignore_patterns: list[str] = []
    check: str = ""
    query: str = ""
    gives: list[str] = []
    steps: dict[str, Any] = {}


class JobTable(Struct, kw_only=True):
    schedule: str | None = None
    timezone: str = "UTC"
    missed: Literal["latest", "all", "skip"] = "latest"
    on_file: str | None = None
    settle_seconds: _Pause = 2.0
    values: dict[str, str] = {}
    timeout_seconds: _Limit = 86_400.0
    keep_runs: Annotated[int, Meta(ge=1, le=1000)] = 50
    steps: dict[str, Any]


@dataclass(frozen=True)
class Step:
    name: str
    path: str
    kind: Kind
    table: StepTable
    steps: Sequence["Step"]
    behind: frozenset[str]  # The steps beside it that it is after, at any remove.
    sees: frozenset[str]  # The values that are certain to be there when it starts.


@dataclass(frozen=True)
class Job:
    name: str
    table: JobTable
    steps: Sequence[Step]
    folder: Path  # The program's, from which paths lead.
    environment: Mapping[str, str]  # The service's.


def each_step(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        yield from each_step(step.steps)
