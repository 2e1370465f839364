"""Try a range of seeds, and print each that fails with its program: `python -m tests.views.fuzz 0:1000`."""

import argparse
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from random import Random

from tests.views.random_dataflows import RandomDataflow
from tests.views.random_trial import try_dataflow

SEEDS_A_PROCESS = 100  # Compiled code is never freed, and a broken invariant stops its process.


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", help="FIRST:END, without END itself")
    seeds = range(*map(int, parser.parse_args().seeds.split(":")))
    programs = views = failures = 0
    pool = ProcessPoolExecutor(1, max_tasks_per_child=SEEDS_A_PROCESS)
    for seed in seeds:
        try:
            views += pool.submit(try_dataflow, seed).result()
            programs += 1
        except Exception:
            failures += 1
            print(f"-- Seed {seed} fails.\n{RandomDataflow(Random(seed)).sql}\n{traceback.format_exc()}", flush=True)
            pool.shutdown()
            pool = ProcessPoolExecutor(1, max_tasks_per_child=SEEDS_A_PROCESS)
        if seed % 10 == 9 or seed == seeds[-1]:
            print(f"-- To seed {seed}: {programs} programs of {views} views pass, and {failures} fail.", flush=True)
    pool.shutdown()
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
