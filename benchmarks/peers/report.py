"""The results as Markdown tables, and each target as met or missed."""

from benchmarks.peers.contenders import CONTENDERS, PEERS, POSTLINE
from benchmarks.peers.workloads import BANK, WORKLOADS

MEMORY_EVENTS = 10_000_000


def _table(heading, rows):
    lines = [heading, ["---"] * len(heading), *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines) if rows else ""


def _cell(results, entry, figure, spelling=",.0f"):
    if not (spread := results.spread(entry, figure)):
        reasons = {"fault": "FAILED", "behind_s": "fell behind"}
        return next((reason for field, reason in reasons.items() if results.any_has(entry, field)), "too short to time")
    median, least, most = (format(value, spelling) for value in spread)
    return f"{median} ({least} to {most})" if len(results.of(entry)) > 1 else median


def _times(ratio):
    return f"{ratio:.2f}x" if ratio else ""


def _drains(results):
    heading = ["Workload", "Contender", "Events", "Runs", "Events a second", "Postline's ratio", "Per CPU second"]
    heading += ["Postline's ratio", "Peak MB", "First posting, s", "Whole run, s"]
    rows = []
    entries = [entry for mode in ("drain", "accounts", "events") for entry in results.entries(mode=mode)]
    places = [*WORKLOADS, *CONTENDERS]
    for entry in sorted(
        entries, key=lambda e: (e.mode != "drain", places.index(e.workload), places.index(e.contender))
    ):
        ours = entry.contender != POSTLINE and results.entry(mode="drain", workload=entry.workload, contender=POSTLINE)
        name = entry.workload if entry.mode == "drain" else f"{entry.workload}, {entry.keys:,} accounts"
        row = [name, CONTENDERS[entry.contender].title, f"{entry.events:,}", str(len(results.of(entry)))]
        for figure in ("events_per_s", "events_per_cpu_s"):
            row += [_cell(results, entry, figure), _times(results.ratio(ours, entry, figure))]
        seconds = [_cell(results, entry, figure, ".1f") for figure in ("first_posting_s", "whole_s")]
        rows.append([*row, _cell(results, entry, "peak_mb"), *seconds])
    return _table(heading, rows)


def _latencies(results):
    rows = [
        [
            CONTENDERS[entry.contender].title,
            reader,
            str(entry.commit_ms or ""),
            str(len(results.of(entry))),
            *(_cell(results, entry, figure, ",.1f") for figure in ("p50_ms", "p99_ms")),
        ]
        for mode, reader in (("latency", "Kafka"), ("redis", "Redis"))
        for name in CONTENDERS
        for entry in results.entries(mode=mode, contender=name)
    ]
    return _table(["Contender", "Read from", "Commit interval, ms", "Runs", "Median, ms", "99th percentile, ms"], rows)


def _rate_once_started(results, entry):
    """From its first posting to its last, since a short run has too few commits to leave any out."""
    first, last = (results.median(entry, figure) for figure in ("first_posting_s", "whole_s"))
    return entry.events / (last - first) if first and last > first else None


def targets(results):
    """Yield each target's title, its figure or None, how to spell that, and whether a figure meets it."""

    def ours(mode, workload=BANK.name):
        return results.entry(mode=mode, workload=workload, contender=POSTLINE)

    def beside(peer, workload, figure):
        theirs = results.entry(mode="drain", workload=workload, contender=peer)
        return results.ratio(ours("drain", workload), theirs, figure)

    for figure, title in (("events_per_s", "a second"), ("events_per_cpu_s", "per CPU second")):
        ratio = beside("kafka-streams", BANK.name, figure)
        yield f"Bank, events {title}: 3x Kafka Streams (goal 5x)", ratio, "{:.2f}x", lambda x: x >= 3
    for name in WORKLOADS:
        ratio = beside("flink", name, "events_per_s")
        yield f"{name.title()}, events a second: 6x Flink SQL (goal 10x)", ratio, "{:.2f}x", lambda x: x >= 6

    best = results.quickest(PEERS)
    whose = f" of {CONTENDERS[best.contender].title} at {best.commit_ms} ms" if best else ""
    is_known = not any(results.any_has(entry, "fault") for entry in results.entries(mode="latency"))
    share = results.ratio(ours("latency"), best, "p99_ms") if is_known else None  # The one that failed may be best.
    yield "p99 to Kafka: at most a quarter of the best peer's", share, "{:.0%}" + whose, lambda x: x <= 0.25
    yield "p99 to Redis: under 25 ms", results.median(ours("redis"), "p99_ms"), "{:.1f} ms", lambda x: x < 25

    bank = ours("drain")
    peak = results.spread(bank, "peak_mb") if bank and bank.events >= MEMORY_EVENTS else None
    title = "Peak memory over 10 million bank events, in the worst run: under 600 MB"
    yield title, peak and peak.most, "{:.0f} MB", lambda x: x < 600
    yield "Start to first posting: under 2 s", results.median(bank, "first_posting_s"), "{:.2f} s", lambda x: x < 2

    tenfold = ours("accounts")
    is_alike = bank and tenfold and (tenfold.events, tenfold.keys) == (bank.events, 10 * bank.keys)
    share = results.ratio(tenfold, bank, "events_per_s") if is_alike else None
    yield "10x the accounts: 60% of the throughput", share, "{:.0%}", lambda x: x >= 0.6
    most = max(results.entries(mode="events"), key=lambda entry: entry.events, default=None)
    rates = [_rate_once_started(results, most._replace(events=most.events // n)) for n in (1, 10) if most]
    share = rates[0] / rates[1] if rates and all(rates) else None
    yield "10x the events: 60% of the throughput", share, "{:.0%}", lambda x: x >= 0.6


def report(results):
    verdicts = [
        [title, "", "not measured"]
        if figure is None
        else [title, spelling.format(figure), "met" if is_met(figure) else "MISSED"]
        for title, figure, spelling, is_met in targets(results)
    ]
    tables = _drains(results), _latencies(results), _table(["Target", "Measured", "Verdict"], verdicts)
    return "\n".join(filter(None, tables))
