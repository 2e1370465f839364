"""Put the daemon through real faults under load, and audit every sink after each."""

import argparse
import tempfile
from collections import Counter
from pathlib import Path
from random import Random, randrange

from tests.chaos.faults import ALL
from tests.chaos.kills import kill_repeatedly
from tests.chaos.rig import Rig
from tests.servers import KafkaServer

_KILLS_AN_AUDIT = 25


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument(
        "--kills", type=int, default=0, metavar="N", help="instead of the faults, SIGKILL it so many times"
    )
    parser.add_argument("--only", default="", metavar="WORDS", help="only the faults that have these in their names")
    parser.add_argument("--seed", type=int, default=randrange(1 << 32), help="for the order and the moments")
    arguments = parser.parse_args()
    if not (names := [name for name in ALL if arguments.only in name]):
        parser.error(f"the faults are: {'; '.join(ALL)}")
    random = Random(arguments.seed)
    random.shuffle(names)
    print(f"Seed {arguments.seed}.", flush=True)
    with tempfile.TemporaryDirectory() as place, KafkaServer(Path(place) / "kafka") as kafka:
        with Rig(Path(place), kafka, random) as rig:
            landed = Counter()
            while left := arguments.kills - landed.total():
                landed += kill_repeatedly(rig, min(left, _KILLS_AN_AUDIT))
                rig.audit()
                phases = ", ".join(f"{count} while {phase}" for phase, count in sorted(landed.items()))
                print(f"{landed.total()} kills ({phases}): nothing lost or doubled.", flush=True)
            for name in [] if arguments.kills else names:
                print(f"{name}: ", end="", flush=True)
                rig.await_posting()
                ALL[name](rig)
                rig.audit()
                print("nothing lost or doubled.", flush=True)
    reads = " and ".join(f"{count:,} of {way}" for way, count in rig.load.reads.items())
    print(f"Passed, with {len(rig.load.sent):,} events. Every read summed to zero: {reads}.")


if __name__ == "__main__":
    main()
