"""Prometheus metrics. Nothing is counted for their sake: each scrape is drawn from a fresh Status."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping, Sequence

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from postline.daemon.histogram import Latency
from postline.daemon.jobs.reports import RUN_ENDINGS, JobSummary
from postline.daemon.service import Service
from postline.daemon.status import HistoryStatus, SinkStatus, SourceStatus, Status, status_of
from postline.views.events import Outcome

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
STALLED_SECONDS = 3.0  # Less than Prometheus waits for a scrape.
_Samples = Iterable[tuple[Sequence[str], float | None]]


class _Scrape(Collector):
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = list(families)

    def collect(self) -> list[Metric]:
        return self._families


async def scrape(service: Service | None) -> bytes:
    """The metrics as text. There is no service while the daemon recovers."""
    if service is None:
        return exposition({}, is_ready=False)
    try:
        async with asyncio.timeout(STALLED_SECONDS):
            status = await status_of(service)
    except TimeoutError:  # A status waits for the pass and the write that are under way.
        return exposition({}, is_ready=not service.obstacles(), is_stalled=True)
    return exposition({None: status}, is_ready=status.ready)


def exposition(
    statuses: Mapping[str | None, Status], *, is_ready: bool, is_stalled: bool = False, more: Iterable[Metric] = ()
) -> bytes:
    """The process's own series, and those of each status, with its key as the label `shard` unless that is None."""
    own = [
        _family("ready", "1 if recovered and able to post.", [], [([], is_ready)]),
        _family("stalled", "1 if a pass or a write to the log kept this scrape waiting.", [], [([], is_stalled)]),
    ]
    merged: dict[str, Metric] = {}
    for shard, status in statuses.items():
        for family in _of_status(status):
            if shard is not None:
                family.samples = [each._replace(labels=each.labels | {"shard": shard}) for each in family.samples]
            if merged.setdefault(family.name, family) is not family:
                merged[family.name].samples += family.samples
    registry = CollectorRegistry()
    registry.register(_Scrape([*own, *more, *merged.values()]))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


def _of_status(status: Status) -> Iterator[Metric]:
    yield from _of_log(status)
    yield from _of_books(status)
    yield from _of_adapters(status)
    yield from _of_history(status.history)
    yield from _of_jobs(status.jobs)


def _of_log(status: Status) -> Iterator[Metric]:
    for name, meaning, value in [
        ("commits_total", "The number of the last durable commit.", status.commit),
        ("log_written_bytes_total", "Bytes added to the log since the start.", status.log_written_bytes),
        ("subscribers", "Open subscriptions.", status.subscribers),
        ("memory_bytes", "Memory in use that the kernel cannot take back.", status.memory.bytes),
        ("memory_limit_bytes", "The memory above which intake stops.", status.memory.limit_bytes),
        ("intake_stopped", "1 while the memory limit stops intake.", status.memory.intake_stopped),
        ("disk_free_bytes", "Space that is left for the data folder.", status.disk.free_bytes),
        ("disk_size_bytes", "The size of the data folder's file system.", status.disk.size_bytes),
        ("snapshot_commit", "The commit of the latest snapshot.", status.snapshot_commit),
        ("snapshot_failures_total", "Snapshots that could not be written.", status.snapshot_failures),
    ]:
        yield _family(name, meaning, [], [([], value)])
    meaning = "For each event, the time from intake until its commit was durable."
    yield _histograms("commit_latency_seconds", meaning, [], [([], status.commit_latency)])


def _of_books(status: Status) -> Iterator[Metric]:
    inputs, outcomes = status.inputs.items(), [outcome.name.lower() for outcome in Outcome]
    events = [([name, outcome], getattr(each, outcome)) for name, each in inputs for outcome in outcomes]
    yield _family("events_total", "Events, by their first answer.", ["input", "outcome"], events)
    retries = [([name, "posted"], each.retries_posted) for name, each in inputs]
    retries += [([name, "rejected"], each.retries_rejected) for name, each in inputs]
    yield _family("retries_total", "Parked events, by what became of them.", ["input", "outcome"], retries)
    actions = {"parked_corrected", "parked_dropped", "rejects_retried", "rejects_dropped"}
    taken = [([name, action], getattr(each, action)) for name, each in inputs for action in sorted(actions)]
    yield _family("interventions_total", "Events that an operator has dealt with.", ["input", "action"], taken)
    generated = [([name], count) for name, count in status.generated_rejects.items()]
    yield _family("generated_rejects_total", "Rejected events that a clock generated.", ["input"], generated)
    meaning = "Values left NULL because an expiry, which cannot be refused, could not compute them."
    yield _family("values_nulled_total", meaning, [], [([], status.values_nulled)])
    yield from _of_fields(
        "input",
        status.inputs,
        ignored_fields=("ignored_fields_total", "Fields that records had and their input does not declare."),
        still_parked=("parked_events", "Events that are parked now."),
        still_rejected=("rejected_events", "Rejects that have been neither retried nor dropped."),
        oldest_parked_seconds=("parked_oldest_age_seconds", "How long the oldest parked event has waited."),
    )
    yield from _of_fields(
        "window",
        status.windows,
        rows=("window_rows", "Rows in a window, LOCAL or not. 0 for a stream."),
        bytes=("window_bytes", "Memory that a window, or the state of a stream, takes."),
    )


def _of_history(history: HistoryStatus) -> Iterator[Metric]:
    replay = history.replay
    for name, meaning, value in [
        ("program_version", "The number of the program that is live, from 1.", history.version),
        ("replaying", "1 while a program is applied or late rows are restated.", replay is not None),
        ("replay_commits_left", "Commits that the replay has yet to reach.", replay.commits_left if replay else 0),
        ("adjustments_left", "Batches of events whose adjustments wait to be published.", history.adjustments_left),
        ("restatements_total", "Bursts of late rows that were restated.", history.restatements),
        ("restatements_refused_total", "Bursts of late rows that could not be.", history.refusals),
    ]:
        yield _family(name, meaning, [], [([], value)])
    late = [([name], count) for name, count in history.late_rows.items()]
    yield _family("late_rows_total", "Changes that came after an event that they would have served.", ["window"], late)


def _of_jobs(jobs: Mapping[str, JobSummary]) -> Iterator[Metric]:
    label = "job_name"  # Prometheus keeps `job` for itself.
    yield from _of_fields(label, jobs, running=("job_running", "1 while a run of a job is under way."))
    endings = [([name, ending.value], job, ending) for name, job in jobs.items() for ending in RUN_ENDINGS]
    runs = [(labels, job.runs.get(ending, 0)) for labels, job, ending in endings]
    yield _family("job_runs_total", "Runs that have ended since the start.", [label, "status"], runs)
    last = [(labels, job.last_status is ending) for labels, job, ending in endings]
    yield _family("job_last_status", "1 for the way in which the last run ended.", [label, "status"], last)
    ends = [([name], job.last_ended_at.timestamp()) for name, job in jobs.items() if job.last_ended_at]
    yield _family("job_last_end_timestamp_seconds", "When the last run ended.", [label], ends)


def _of_adapters(status: Status) -> Iterator[Metric]:
    yield from _of_connections("source", status.sources)
    lags = [([name, input_], lag) for name, source in status.sources.items() for input_, lag in source.lag.items()]
    yield _family("source_lag_records", "Records known to wait at a source.", ["source", "input"], lags)
    yield from _of_connections("sink", status.sinks)
    yield from _of_fields(
        "sink",
        status.sinks,
        lag_commits=("sink_lag_commits", "Durable commits that a sink does not show yet."),
        lag_seconds=("sink_lag_seconds", "How long the oldest commit that a sink does not show has been durable."),
        publications=("sink_publications_total", "Publications that a sink has accepted."),
    )
    meaning = "For each event, the time from when the oldest in its commit was sent until a sink showed that commit."
    latencies = [([name], sink.latency) for name, sink in status.sinks.items()]
    yield _histograms("end_to_end_latency_seconds", meaning, ["sink"], latencies)


def _of_connections(kind: str, connections: Mapping[str, SourceStatus | SinkStatus]) -> Iterator[Metric]:
    for state, meaning in [("up", f"1 if a {kind} is at work."), ("halted", f"1 if a {kind} needs an operator.")]:
        samples = [([name], each.state == state) for name, each in connections.items()]
        yield _family(f"{kind}_{state}", meaning, [kind], samples)
    yield from _of_fields(kind, connections, failures=(f"{kind}_failures_total", f"Failures of a {kind}."))


def _of_fields(label: str, items: Mapping[str, object], **metrics: tuple[str, str]) -> Iterator[Metric]:
    for field, (name, meaning) in metrics.items():
        yield _family(name, meaning, [label], [([key], getattr(item, field)) for key, item in items.items()])


def _family(name: str, meaning: str, labels: Sequence[str], samples: _Samples) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"postline_{name}", meaning, labels=labels)
    for values, value in samples:
        if value is not None:
            family.add_metric(values, value)
    return family


def _histograms(
    name: str, meaning: str, labels: Sequence[str], histograms: Iterable[tuple[Sequence[str], Latency]]
) -> Metric:
    family = HistogramMetricFamily(f"postline_{name}", meaning, labels=labels)
    for values, latency in histograms:
        family.add_metric(values, list(latency.within.items()), latency.total_seconds)
    return family
