"""Each adapter and format beside a plain script, as a Markdown table. Run it on an idle machine.

A row gives Postline's events a second at each size of batch, with that as a multiple of the script's. Its last cell is
the whole service's speed on large batches with 1% of bad records, as a multiple of its speed with none.
"""

import argparse
import asyncio
import gc
import importlib
import pkgutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import uvloop

from benchmarks.ways.harness import Trial
from postline.daemon.process import GIL_WAIT_SECONDS

SIZES = (10, 100_000)
RATIO_MIN = 0.5
_TRIAL_SECONDS = 0.4
_TRIAL_SECONDS_MAX = 300


def cases(names):
    """A name chooses a module here, or the cases whose names start with it."""
    modules = [each.name for each in pkgutil.iter_modules([str(Path(__file__).parent)]) if each.name != "__main__"]
    only_modules = names and set(names) <= set(modules)
    for module in names if only_modules else modules:
        for case in getattr(importlib.import_module(f"benchmarks.ways.{module}"), "CASES", ()):
            if not names or module in names or case.name.startswith(tuple(names)):
                yield case


def speed(contender, size, **conditions):
    gc.collect()
    gc.freeze()  # As the daemon does once it has started.
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(Path(folder), size, _TRIAL_SECONDS, **conditions)
        uvloop.run(asyncio.wait_for(contender(trial), _TRIAL_SECONDS_MAX))
        return trial.finish()


def ratio(ours, other):
    return f"{ours / other:.2f}x{' MISSED' * (ours < RATIO_MIN * other)}"


def row(name, *cells):
    print(f"| {name:<26} |", *(f"{cell:>11} |" for cell in cells), flush=True)


def report(names=(), sizes=SIZES, in_service=False, clock=time.perf_counter):
    if not (chosen := list(cases(names))):
        raise SystemExit(f"No case is named {' or '.join(names)}.")
    sys.setswitchinterval(GIL_WAIT_SECONDS)
    timed = partial(speed, clock=clock)
    row("Events a second", *(cell for size in sizes for cell in (f"At {size:,}", "To script")), "1% bad")
    print("|---" + "|--:" * (2 * len(sizes) + 1) + "|")
    for case in chosen:
        cells = []
        for size in sizes:
            ours = timed(case.ours, size, in_service=in_service)
            cells += [f"{float(f'{ours:.3g}'):,.0f}", ratio(ours, timed(case.plain, size))]
        feeds = (timed(case.ours, sizes[-1], has_bad_records=bad, in_service=True) for bad in (True, False))
        row(case.name, *cells, ratio(*feeds) if case.with_bad_records else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a module of cases, or the start of a case's name")
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES, help="the events in a batch")
    parser.add_argument("--service", action="store_true", help="time the whole service, views included")
    parser.add_argument("--cpu", action="store_true", help="count this process's CPU time, for a machine that is busy")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu else time.perf_counter
    report(arguments.names, arguments.sizes, arguments.service, clock)


if __name__ == "__main__":
    main()
