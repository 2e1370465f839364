"""A status in words and tables. Rates and latencies are of the time since an earlier status."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from postline.daemon.cli.apply import progress_of
from postline.daemon.cli.screen import Picture, Style
from postline.daemon.cli.tables import printable, table

Status = Mapping[str, Any]
_Lines = Iterator[tuple[str, Style]]
_OUTCOMES = ("posted", "duplicate", "parked", "rejected")
_NONE = "-"


def overview(status: Status, earlier: Status) -> Picture:
    if (earlier["log_id"], earlier["epoch"]) != (status["log_id"], status["epoch"]):
        earlier = status  # It was started again, and so were some of its counts.
    return [
        *_health(status),
        *_resources(status, earlier),
        *_table([_input(name, status, earlier) for name in status["inputs"]]),
        *_table([_window(name, window) for name, window in status["windows"].items()]),
        *_table([_source(name, source) for name, source in status["sources"].items()]),
        *_table([_sink(name, sink, earlier["sinks"].get(name, sink)) for name, sink in status["sinks"].items()]),
        *_table([_job(name, job, status["time"]) for name, job in status["jobs"].items()]),
        *_cluster(status.get("cluster")),
    ]


def _health(status: Status) -> _Lines:
    headline = f"{'Ready' if status['ready'] else 'Not ready'}, at commit {status['commit']:,}."
    yield headline, "green" if status["ready"] else "red"
    yield from ((printable(problem), "red") for problem in status["problems"])
    yield from ((printable(warning), "yellow") for warning in _warnings(status))
    history = status["history"]
    yield f"Version {history['version']} of the program is live.", ""
    yield from ((printable(line), "yellow") for line in _history(history))
    for name, counts in status["inputs"].items():
        if ignored := counts["ignored_fields"]:  # A misspelt field that may be NULL shows in no other way.
            yield f"Fields that {name} does not declare, and that were ignored: {ignored:,}.", ""


def _warnings(status: Status) -> Iterator[str]:
    for kind in ("source", "sink"):
        for name, each in status[f"{kind}s"].items():
            if each["problem"] and each["state"] != "halted":  # That is among the problems.
                yield f"{kind.capitalize()} {name} is {each['state']}: {each['problem']}"
    for name, job in status["jobs"].items():
        if job["last_status"] not in (None, "completed", "cancelled"):
            yield f"The last run of the job {name} ended as {job['last_status']}."
    for name, count in status["generated_rejects"].items():
        yield f"{count:,} rejected that a clock generated in {name}."
    if status["values_nulled"]:
        yield f"{status['values_nulled']:,} values could not be computed after an expiry, and were left NULL."
    if status["snapshot_failures"]:
        yield f"Snapshots that could not be written: {status['snapshot_failures']:,}."


def _history(history: Status) -> Iterator[str]:
    if replay := history["replay"]:
        yield f"It is {replay['doing']}." + (f" {progress_of(replay)}." if replay["last_commit"] else "")
    if left := history["adjustments_left"]:
        yield f"Batches of adjustments still to publish: {left:,}."
    for window, count in history["late_rows"].items():
        if count:
            yield f"Rows of {window} that came after an event that they would have served: {count:,}."
    if refusal := history["last_refusal"]:
        yield f"Restating was last refused at commit {refusal['commit']}:"
        yield from (f"  {reason}" for reason in refusal["reasons"])


def _resources(status: Status, earlier: Status) -> _Lines:
    memory, disk = status["memory"], status["disk"]
    yield "", ""
    if memory["bytes"] is not None:
        yield f"Memory   {_size(memory['bytes'])} of {_size(memory['limit_bytes'])}", ""
    if disk["free_bytes"] is not None:
        yield f"Disk     {_size(disk['free_bytes'])} free of {_size(disk['size_bytes'])}", ""
    median, p99 = (_latency(status["commit_latency"], earlier["commit_latency"], share) for share in (0.5, 0.99))
    yield f"Commits  {'no events just now' if p99 == _NONE else f'median {median}, p99 {p99}'}", ""


def _input(name: str, status: Status, earlier: Status) -> dict[str, object]:
    counts = status["inputs"][name]
    before, seconds = earlier["inputs"].get(name, counts), status["time"] - earlier["time"]
    received = sum(counts[outcome] - before[outcome] for outcome in _OUTCOMES)
    return {
        "input": name,
        "a second": f"{received / seconds:,.0f}" if seconds > 0 else _NONE,
        **{outcome: f"{counts[outcome]:,}" for outcome in _OUTCOMES},
        "still rejected": f"{counts['still_rejected']:,}",
        "still parked": f"{counts['still_parked']:,}",
        "oldest": _duration(counts["oldest_parked_seconds"]) if counts["still_parked"] else _NONE,
    }


def _window(name: str, window: Status) -> dict[str, object]:
    return {"window": name, "rows": f"{window['rows']:,}", "memory": _size(window["bytes"])}


def _source(name: str, source: Status) -> dict[str, object]:
    waiting = f"{sum(source['lag'].values()):,}"
    return {"source": name, "state": source["state"], "records waiting": waiting, "failures": f"{source['failures']:,}"}


def _sink(name: str, sink: Status, earlier: Status) -> dict[str, object]:
    return {
        "sink": name,
        "state": sink["state"],
        "commits behind": _count(sink["lag_commits"]),
        "lag": _duration(sink["lag_seconds"]),
        "median": _latency(sink["latency"], earlier["latency"], 0.5),
        "p99": _latency(sink["latency"], earlier["latency"], 0.99),
        "failures": f"{sink['failures']:,}",
    }


def _job(name: str, job: Status, now: float) -> dict[str, object]:
    ended_at = job["last_ended_at"] and datetime.fromisoformat(job["last_ended_at"]).timestamp()
    return {
        "job": name,
        "state": "running" if job["running"] else "idle",
        "last run": job["last_status"] or _NONE,
        "ended": f"{_duration(max(0.0, now - ended_at))} ago" if ended_at else _NONE,
    }


def _cluster(cluster: Status | None) -> _Lines:
    if not cluster:
        return
    members, shards = ", ".join(cluster["members"]), cluster["shards"]
    yield "", ""
    yield printable(f"This is {cluster['member']} in the group {cluster['group']}, whose members are {members}."), ""
    yield from _table([_shard(shard) for shard in shards])
    yield from ((printable(f"Shard {each['shard']}: {each['problem']}"), "red") for each in shards if each["problem"])


def _shard(shard: Status) -> dict[str, object]:
    return {
        "shard": shard["shard"],
        "owner": shard["owner"] or _NONE,
        "state": shard["state"],
        "commit": _count(shard["commit"]),
        "standby": shard["standby"] or _NONE,
    }


def _table(rows: Sequence[Mapping[str, object]]) -> _Lines:
    if rows:
        heading, body = table(rows).split("\n", 1)
        yield "", ""
        yield heading, "bold"
        yield body, ""


def _latency(latency: Status, earlier: Status, share: float) -> str:
    """A histogram tells only between which of its bounds that share of the events was reached."""
    counts = {bound: count - earlier["within"][bound] for bound, count in latency["within"].items()}
    if (total := counts.pop("+Inf")) <= 0:
        return _NONE
    bound = next((bound for bound, count in counts.items() if count >= share * total), None)
    return f"<{_duration(float(bound))}" if bound else f">{_duration(max(map(float, counts)))}"


def _count(count: int | None) -> str:
    return _NONE if count is None else f"{count:,}"


def _duration(seconds: float) -> str:
    for unit, length in (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= length:
            return f"{round(seconds / length, 1):g} {unit}"
    return f"{round(seconds * 1000, 1):g} ms"


def _size(size: int | None) -> str:
    if size is None:
        return _NONE
    power = min(max(size.bit_length() - 1, 10) // 10, 4)
    return f"{size / 1024**power:,.1f} {'KMGT'[power - 1]}iB"
