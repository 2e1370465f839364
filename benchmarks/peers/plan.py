"""Which trials a race has, and in what order."""

from benchmarks.peers.contenders import CONTENDERS, PEERS, POSTLINE
from benchmarks.peers.live import EVENTS_PER_SECOND
from benchmarks.peers.trials import Entry
from benchmarks.peers.workloads import BANK, WORKLOADS

MODES = ("drain", "latency", "redis", "accounts", "events")
# Enough for each to run for some tens of seconds. The key is a workload, or a workload and a contender.
EVENTS = {
    "bank": 10_000_000,
    "bank.flink": 3_000_000,
    "bank.quix": 300_000,
    "positions": 30_000_000,
    "positions.flink": 10_000_000,
    "q17": 14_000_000,
}


def _events(given, workload, contender):
    """A contender keeps a smaller count of its own, unless it is named."""
    pair, count = f"{workload}.{contender}", given.get(workload, given.get("", EVENTS[workload]))
    return given.get(pair, min(count, EVENTS.get(pair, count)))


def _entry(options, mode, workload, contender, events=None, scale=1, commit_ms=None):
    events = events or _events(dict(options.events), workload, contender)
    keys = options.accounts if workload == BANK.name else WORKLOADS[workload].keys
    commit_ms = 0 if contender == POSTLINE else commit_ms or options.commit_ms
    return Entry(mode, workload, contender, events, scale * keys, commit_ms)


def heats(options):
    """Lists of the entries that are compared, and so run one after another. An entry of latency has several."""
    found, has_postline = [], POSTLINE in options.contenders

    def drains(workload, contenders):
        return [
            [_entry(options, "drain", workload, name)] for name in contenders if workload in CONTENDERS[name].workloads
        ]

    def live(mode, contender, commit_ms=None):
        return _entry(options, mode, BANK.name, contender, EVENTS_PER_SECOND * options.seconds, commit_ms=commit_ms)

    if "drain" in options.modes:
        found += [drains(workload, options.contenders) for workload in options.workloads]
    if "latency" in options.modes:
        intervals = sorted(options.intervals, reverse=True)
        found.append(
            [list(dict.fromkeys(live("latency", name, ms) for ms in intervals)) for name in options.contenders]
        )
    if "redis" in options.modes and has_postline:
        found.append([[live("redis", POSTLINE)]])
    if "accounts" in options.modes and has_postline:
        has_base = "drain" in options.modes and BANK.name in options.workloads
        tenfold = _entry(options, "accounts", BANK.name, POSTLINE, scale=10)
        found.append([*([] if has_base else drains(BANK.name, [POSTLINE])), [tenfold]])
    if "events" in options.modes and has_postline:
        base = _entry(options, "events", BANK.name, POSTLINE, options.scale_events)
        found.append([[base], [base._replace(events=10 * base.events)]])
    return [heat for heat in found if heat]


def order(all_heats, runs, results):
    """Yield each entry with its run. It reads the results as they come, to spare trials that could not count."""
    for run in range(1, runs + 1):
        for heat in all_heats:
            turn = (run - 1) % len(heat)
            for entries in heat[turn:] + heat[:turn]:
                for entry in entries:
                    is_swept = entry.mode == "latency" and entry.contender != POSTLINE
                    if is_swept and run > 1 and entry != results.quickest(PEERS):
                        continue
                    yield entry, run
                    if results.spread(entry, "behind_s"):
                        break  # A shorter interval would only be more work.
