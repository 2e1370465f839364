"""Each target runs in a process of its own, so that even a crash or a hang is reported with its seed."""

import faulthandler
import multiprocessing
import sys
import tempfile
import time
import traceback
from pathlib import Path

from tests.fuzz_inputs.targets import TARGETS, case, is_taken

CASE_SECONDS_MAX = 60


def fuzz(name, seeds, folder, current):
    faulthandler.enable()
    target, faults, taken, slowest = TARGETS[name](Path(folder)), set(), 0, (0, None)
    for seed in seeds:
        current.value, data, start = seed, case(target, seed), time.process_time()
        faulthandler.dump_traceback_later(CASE_SECONDS_MAX, exit=True)
        try:
            taken += is_taken(target, data)
        except Exception as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            if (place := (last.filename, last.lineno)) not in faults:
                faults.add(place)
                print(f"{name}, seed {seed}: {data!r:.300}\n{traceback.format_exc(-4):.2000}", flush=True)
        slowest = max(slowest, (time.process_time() - start, seed))
    summary = f"{taken} of {len(seeds)} taken, {len(faults)} faults, {time.process_time():.0f} CPU seconds"
    print(f"{name}: {summary}. Seed {slowest[1]} was slowest, at {slowest[0]:.2f}.", flush=True)
    current.value = -1
    sys.exit(bool(faults))


def main(seeds="0:1000", *names):
    has_failed = False
    for name in names or TARGETS:
        with tempfile.TemporaryDirectory() as folder:
            spawning = multiprocessing.get_context("spawn")
            current = spawning.Value("q", -1)
            process = spawning.Process(target=fuzz, args=(name, range(*map(int, seeds.split(":"))), folder, current))
            process.start()
            process.join()
        if current.value >= 0:
            print(f"{name}, seed {current.value}: it crashed or hung.", flush=True)
        has_failed |= bool(process.exitcode)
    return has_failed
