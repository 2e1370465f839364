"""Run some seeds, and count the faults that they met."""

import argparse
import sys
import time
import traceback
from collections import Counter

from tests.simulator.world import Failure, simulate


def seeds(text):
    first, _, end = text.partition(":")
    return range(int(first), int(end or int(first) + 1))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulator", description=__doc__)
    parser.add_argument("seeds", type=seeds, metavar="FIRST:END", help="or one seed, to see its story")
    wanted, tally, failed = parser.parse_args().seeds, Counter(), []
    for seed in wanted:
        try:
            world = simulate(seed)
        except Failure as failure:
            failed.append(seed)
            print("".join(traceback.format_exception(failure)) if len(wanted) == 1 else failure, flush=True)
            continue
        tally += world.tally
        if len(wanted) == 1:
            print("\n".join(world.story))
        elif seed % 500 == 499:
            print(f"Up to seed {seed}, {len(failed)} failed.", flush=True)
    print(", ".join(f"{count:,} {kind}" for kind, count in sorted(tally.items())))
    print(f"{len(wanted):,} seeds, {len(failed):,} failed, in {time.process_time():.0f} s of CPU time.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
