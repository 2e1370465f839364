"""Try a range of seeds, and print each that fails with its program: `python -m tests.views.fuzz 0:1000`."""

import argparse
import gc
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from random import Random

from postline.views.staging import compile_quickly
from tests.views.random_dataflows import RandomDataflow
from tests.views.random_trial import TURNS, try_dataflow

SEEDS_A_PROCESS = 500  # Compiled code is never freed, and a broken invariant stops its process.


def try_quickly(*arguments):
    with compile_quickly():
        return try_dataflow(*arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", help="FIRST:END, without END itself")
    parser.add_argument("--small", action="store_true", help="one or two views and two turns, not optimised")
    arguments = parser.parse_args()
    seeds = range(*map(int, arguments.seeds.split(":")))
    size, turns, attempt = ((1, 2), 2, try_quickly) if arguments.small else ((3, 6), TURNS, try_dataflow)
    new_pool = partial(
        ProcessPoolExecutor, 1, initializer=partial(gc.set_threshold, 50_000), max_tasks_per_child=SEEDS_A_PROCESS
    )
    programs = views = failures = 0
    pool = new_pool()
    for seed in seeds:
        try:
            views += pool.submit(attempt, seed, size, turns).result()
            programs += 1
        except Exception:
            failures += 1
            print(
                f"-- Seed {seed} fails.\n{RandomDataflow(Random(seed), size).sql}\n{traceback.format_exc()}", flush=True
            )
            pool.shutdown()
            pool = new_pool()
        if seed % 100 == 99 or seed == seeds[-1]:
            print(f"-- To seed {seed}: {programs} programs of {views} views pass, and {failures} fail.", flush=True)
    pool.shutdown()
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
