"""Race Postline and its peers from Kafka to Kafka, on one broker and two cores. Run it on an idle machine."""

import argparse
import fcntl
import json
import os
import signal
import sys
from pathlib import Path

from benchmarks.peers import plan
from benchmarks.peers.broker import broker
from benchmarks.peers.chart import chart
from benchmarks.peers.contenders import CONTENDERS
from benchmarks.peers.report import report
from benchmarks.peers.results import Results
from benchmarks.peers.trials import Trials
from benchmarks.peers.workloads import BANK, WORKLOADS

CORES = 2


def positive(text):
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not above zero")
    return number


def count(text):
    name, _, number = text.rpartition("=")
    pairs = (f"{workload}.{name}" for name, kind in CONTENDERS.items() for workload in kind.workloads)
    if name not in ("", *WORKLOADS, *pairs):
        raise argparse.ArgumentTypeError(f"{name} is no workload, nor a workload and one of its contenders")
    return name, positive(number)


def parse(arguments=None):
    parser = argparse.ArgumentParser("python -m benchmarks.peers", description=__doc__)
    add = parser.add_argument
    for option, names in (("--modes", plan.MODES), ("--workloads", WORKLOADS), ("--contenders", CONTENDERS)):
        add(option, nargs="+", choices=list(names), default=list(names))
    add("--runs", type=positive, default=3)
    add("--events", nargs="+", type=count, default=[], metavar="[WORKLOAD[.CONTENDER]=]N", help="to drain")
    add("--accounts", type=positive, default=BANK.keys, help="of the bank")
    add(
        "--scale-events", type=positive, default=3_000_000, help="the mode `events` drains these, and ten times as many"
    )
    add("--commit-ms", type=positive, default=1_000, help="the peers' commit interval while draining")
    add("--intervals", nargs="+", type=positive, default=[100, 30, 10], metavar="MS", help="those tried for latency")
    add("--seconds", type=positive, default=40, help="of a live feed, whose second half is timed")
    add("--cache", type=Path, default=Path(__file__).parents[2] / "build/peers", help="for data, topics and builds")
    add("--results", type=Path, help="the JSON file, by default results.json in the cache")
    add("--resume", action="store_true", help="run only the trials that the results lack")
    add("--prepare", action="store_true", help="only fill the cache")
    add("--report", action="store_true", help="only print the saved results")
    add("--chart", type=Path, metavar="SVG", help="draw the results there")
    return parser.parse_args(arguments)


def race(options, kafka, results):
    """Gives the number of trials that failed."""
    trials, heats, failures = Trials(kafka, options.cache), plan.heats(options), 0
    datasets = [trials.prepare(entry) for heat in heats for entries in heat for entry in entries]
    if options.prepare or not datasets:
        return 0
    kafka.warm(datasets[0])
    for entry, run in plan.order(heats, options.runs, results):
        if not (options.resume and results.has(entry, run)):
            figures = trials.run(entry)
            results.add(entry, run, figures, options.resume)
            print(json.dumps(results.trials[-1]), file=sys.stderr, flush=True)
            failures += "fault" in figures
    kafka.clear(())
    return failures


def main():
    options, failures = parse(), 0
    options.cache = options.cache.resolve()
    path = options.results or options.cache / "results.json"
    for folder in (options.cache, path.parent):
        folder.mkdir(parents=True, exist_ok=True)
    results = Results(path)
    if not options.report:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the broker and the contender end too.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])  # Every child inherits it.
        with (options.cache / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                sys.exit(f"Another race is using {options.cache}.")
            try:
                with broker(options.cache / "kafka") as kafka:
                    failures = race(options, kafka, results)
            except KeyboardInterrupt:
                sys.exit(f"Stopped. The finished trials are in {path}, and --resume goes on from them.")
    if not options.prepare:
        print(report(results), end="")
    if options.chart:
        options.chart.write_text(chart(results))
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
