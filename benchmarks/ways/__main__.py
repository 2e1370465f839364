"""Each adapter and format beside a plain script, in events a second. Run it on an idle machine."""

import argparse
import asyncio
import gc
import importlib
import pkgutil
import sys
import tempfile
from pathlib import Path

import uvloop

from benchmarks.ways.harness import Trial
from postline.daemon.process import _GIL_WAIT_SECONDS

SIZES = (10, 100_000)
QUICK_SIZES = (10, 10_000)
RATIO_MIN = 0.5
_TRIAL_SECONDS_MAX = 300


def cases(names):
    """A name chooses a module here, or the cases whose names start with it."""
    modules = [each.name for each in pkgutil.iter_modules([str(Path(__file__).parent)]) if each.name != "__main__"]
    only_modules = names and set(names) <= set(modules)
    for module in names if only_modules else modules:
        for case in getattr(importlib.import_module(f"benchmarks.ways.{module}"), "CASES", ()):
            if not names or module in names or case.name.startswith(tuple(names)):
                yield case


def speed(contender, size, seconds, **conditions):
    gc.collect()
    gc.freeze()  # As the daemon does once it has started.
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(Path(folder), size, seconds, **conditions)
        uvloop.run(asyncio.wait_for(contender(trial), _TRIAL_SECONDS_MAX))
        return trial.finish()


def row(name, size, ours, other, against):
    verdict = "met" if ours >= RATIO_MIN * other else "MISSED"
    print(f"{name:<30}{size:>8,}{ours:>13,.0f}{other:>13,.0f}  {ours / other:5.2f}x {against}: {verdict}", flush=True)


def report(names=(), quick=False, in_service=False):
    sys.setswitchinterval(_GIL_WAIT_SECONDS)
    sizes, seconds = (QUICK_SIZES, 0.2) if quick else (SIZES, 0.6)
    if not (chosen := list(cases(names))):
        raise SystemExit(f"No case is named {' or '.join(names)}.")
    print(f"{'Events a second':<30}{'a batch':>8}{'Postline':>13}{'beside':>13}  (target: {RATIO_MIN}x or more)")
    for case in chosen:
        for size in sizes:
            ours = speed(case.ours, size, seconds, in_service=in_service)
            row(case.name, size, ours, speed(case.plain, size, seconds), "the plain script")
        if case.with_bad_records:
            spoilt, clean = (speed(case.ours, size, 0, has_bad_records=bad, in_service=True) for bad in (True, False))
            row(f"{case.name}, 1% bad", size, spoilt, clean, "a clean feed")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a module of cases, or the start of a case's name")
    parser.add_argument("--quick", action="store_true", help="smaller batches and shorter trials")
    parser.add_argument("--service", action="store_true", help="time the whole service, views included")
    arguments = parser.parse_args()
    report(arguments.names, arguments.quick, arguments.service)


if __name__ == "__main__":
    main()
