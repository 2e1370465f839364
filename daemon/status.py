"""How a service stands, at one commit. `/v1/status` shows this as it is, and the metrics are drawn from it."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from postline.daemon.books import Books
from postline.daemon.delivery import Delivery
from postline.daemon.histogram import Latency
from postline.daemon.history.reports import Activity
from postline.daemon.intake import Feed
from postline.daemon.jobs.reports import JobSummary
from postline.daemon.register import COUNTED
from postline.daemon.service import Service
from postline.views.events import Outcome


class InputStatus(Struct):
    """The four outcomes count first answers, so they add up to the events received. An operator's retry is one."""

    posted: int
    duplicate: int
    parked: int
    rejected: int
    retries_posted: int
    retries_rejected: int
    parked_repeats: int
    parked_corrected: int
    parked_dropped: int
    still_parked: int
    rejected_repeats: int
    rejects_retried: int
    rejects_dropped: int
    still_rejected: int
    oldest_parked_seconds: float
    ignored_fields: int


class WindowStatus(Struct):
    rows: int
    bytes: int


class MemoryStatus(Struct):
    bytes: int | None  # None where the system does not tell.
    limit_bytes: int | None
    intake_stopped: bool


class DiskStatus(Struct):
    """Of the file system that holds the data folder. Both are None if it does not answer."""

    free_bytes: int | None
    size_bytes: int | None


class SourceStatus(Struct):
    state: str
    problem: str | None
    failures: int
    lag: Mapping[str, int]


class SinkStatus(Struct):
    state: str
    problem: str | None
    failures: int
    commit: int | None
    lag_commits: int | None
    lag_seconds: float
    publications: int
    latency: Latency


class RefusalStatus(Struct):
    commit: int
    reasons: list[str]


class HistoryStatus(Struct):
    version: int  # Of the program, from 1.
    replay: Activity | None
    adjustments_left: int  # Batches of events whose adjustments are not yet in the log.
    late_rows: Mapping[str, int]
    restatements: int
    refusals: int
    last_refusal: RefusalStatus | None


class Status(Struct):
    ready: bool
    problems: list[str]
    time: float  # Seconds since 1970, so that a reader of two can work out rates.
    log_id: str
    epoch: int
    commit: int
    commit_latency: Latency
    log_written_bytes: int
    snapshot_commit: int
    snapshot_failures: int
    inputs: dict[str, InputStatus]
    generated_rejects: Mapping[str, int]
    values_nulled: int
    windows: dict[str, WindowStatus]
    memory: MemoryStatus
    disk: DiskStatus
    sources: dict[str, SourceStatus]
    sinks: dict[str, SinkStatus]
    subscribers: int
    history: HistoryStatus
    jobs: Mapping[str, JobSummary]


async def status_of(service: Service) -> Status:
    now = service.loop.clock.wall()
    commit, (inputs, generated_rejects, values_nulled, sizes, history) = await service.loop.read(
        lambda books: (
            _inputs(books, now),
            books.generated_rejects,
            books.engine.values_nulled,
            books.engine.window_sizes(),
            _history(books, service.reviser.activity),
        )
    )
    problems = service.obstacles()
    return Status(
        ready=not problems,
        problems=problems,
        time=service.loop.clock.wall(),
        log_id=service.writer.log_id,
        epoch=service.writer.epoch,
        commit=commit,
        commit_latency=service.loop.latency.reading(),
        log_written_bytes=service.loop.written_bytes,
        snapshot_commit=service.snapshotter.commit,
        snapshot_failures=service.snapshotter.failures,
        inputs=inputs,
        generated_rejects=generated_rejects,
        values_nulled=values_nulled,
        windows={name: WindowStatus(*size) for name, size in sizes.items()},
        memory=MemoryStatus(service.memory.used, service.memory.limit, bool(service.memory.problem)),
        disk=_disk(service.folder.path),
        sources={feed.name: _source(feed) for feed in service.intake.feeds},
        sinks={delivery.name: _sink(delivery, service.loop.durable) for delivery in service.deliveries},
        subscribers=service.subscriptions.count,
        history=history,
        jobs=service.jobs.summaries(),
    )


def _disk(folder: Path) -> DiskStatus:
    try:
        usage = shutil.disk_usage(folder)
    except OSError:
        return DiskStatus(None, None)
    return DiskStatus(usage.free, usage.total)


def _history(books: Books, replay: Activity | None) -> HistoryStatus:
    revisions = books.timeline.revisions
    refusals = [RefusalStatus(each.commit, each.reasons) for each in revisions if each.kind == "refused"]
    return HistoryStatus(
        version=len(books.timeline.applies) + 1,
        replay=replay,
        adjustments_left=books.frames_left,
        late_rows=books.engine.late_rows,
        restatements=sum(each.kind == "restate" for each in revisions),
        refusals=len(refusals),
        last_refusal=refusals[-1] if refusals else None,
    )


def _inputs(books: Books, now: float) -> dict[str, InputStatus]:
    parked, inputs = books.parked_summary(), {}
    for name, outcomes in books.outcomes.items():
        count, oldest_us = parked.get(name, (0, 0))
        inputs[name] = InputStatus(
            posted=outcomes[Outcome.POSTED],
            duplicate=outcomes[Outcome.DUPLICATE],
            parked=outcomes[Outcome.PARKED],
            rejected=outcomes[Outcome.REJECTED],
            retries_posted=books.retries[name][Outcome.POSTED],
            retries_rejected=books.retries[name][Outcome.REJECTED],
            still_parked=count,
            **{what: books.register.counts[name][what] for what in COUNTED},
            oldest_parked_seconds=round(max(0.0, now - oldest_us / 1e6), 3) if count else 0.0,
            ignored_fields=books.ignored_fields[name],
        )
    return inputs


def _source(feed: Feed) -> SourceStatus:
    state, problem = feed.connection.state.value, feed.connection.problem
    if state == "up" and (awaited := feed.held_by()):
        state, problem = "waiting", f"Its streams wait until the windows of {', '.join(awaited)} have been read."
    return SourceStatus(state, problem, feed.connection.failures, dict(feed.source.lag()))


def _sink(delivery: Delivery, durable: int) -> SinkStatus:
    connection, commit = delivery.connection, delivery.delivered
    return SinkStatus(
        state="stalled" if delivery.is_stalled else connection.state.value,
        problem=connection.problem,
        failures=connection.failures,
        commit=commit,
        lag_commits=None if commit is None else durable - commit,
        lag_seconds=round(delivery.lag_seconds, 3),
        publications=delivery.publications,
        latency=delivery.latency.reading(),
    )
