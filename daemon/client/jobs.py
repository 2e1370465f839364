"""The client's calls about jobs."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal

import msgspec

from postline.daemon.jobs.reports import JobReport, RunReport, Status

_REST_SECONDS_MIN, _REST_SECONDS_MAX = 0.02, 0.5


class Jobs:
    """Where no run's number is given, the last run is meant."""

    def __init__(self, fetch: Callable[[str, Sequence[str], bytes | None], bytes]) -> None:
        self._fetch = fetch

    def all(self) -> list[JobReport]:
        """Each with its recent runs."""
        return msgspec.json.decode(self._fetch("GET", ["jobs"], None), type=dict[str, list[JobReport]])["jobs"]

    def one(self, job: str) -> JobReport:
        """With all the runs that are kept."""
        return msgspec.json.decode(self._fetch("GET", ["jobs", job], None), type=JobReport)

    def report(self, job: str, run: int | None = None) -> RunReport:
        return msgspec.json.decode(self._fetch("GET", _path(job, run), None), type=RunReport)

    def log(self, job: str, step: str, run: int | None = None) -> str:
        return self._fetch("GET", [*_path(job, run), "steps", step, "log"], None).decode()

    def start(self, job: str, values: Mapping[str, str] | None = None) -> RunReport:
        return self._post(["jobs", job, "runs"], values=values or {})

    def cancel(self, job: str, run: int | None = None) -> RunReport:
        return self._post([*_path(job, run), "cancel"])

    def resume(self, job: str, run: int | None = None) -> RunReport:
        return self._post([*_path(job, run), "resume"])

    def settle(
        self,
        job: str,
        step: str,
        verdict: Literal["completed", "rerun"],
        run: int | None = None,
        values: Mapping[str, str] | None = None,
    ) -> RunReport:
        return self._post([*_path(job, run), "steps", step, "settle"], verdict=verdict, values=values or {})

    def follow(self, report: RunReport) -> Iterator[RunReport]:
        """This report, and then a later one every so often, until the run has ended."""
        rest = _REST_SECONDS_MIN
        yield report
        while report.status is Status.RUNNING:
            time.sleep(rest := min(1.5 * rest, _REST_SECONDS_MAX))
            yield (report := self.report(report.job, report.run))

    def wait(self, report: RunReport) -> RunReport:
        """Until the run has ended."""
        return next(each for each in self.follow(report) if each.status is not Status.RUNNING)

    def _post(self, path: Sequence[str], **body: object) -> RunReport:
        return msgspec.json.decode(self._fetch("POST", path, msgspec.json.encode(body)), type=RunReport)


def _path(job: str, run: int | None) -> list[str]:
    return ["jobs", job, "runs", "last" if run is None else str(run)]
