"""`make bench`: Postline beside DuckDB on the bank workload, as ratios from one run. Run it on an idle machine."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

from benchmarks import always_on, history, logic_text, operators, rules, stages
from benchmarks.bank import oracle
from benchmarks.bank.generate import generate
from benchmarks.verdicts import report
from postline.adapters.formats import decoder, split_lines
from postline.views.engine import Engine
from postline.views.events import Events
from postline.views.sql import compile_program

POSTLINE = Path(sys.executable).with_name("postline")
ORDER = ("accounts", "rates", "payments")
BATCH_ROWS = 30_000

COMPILE = """
import sys, time
from postline.views.engine import Engine
from postline.views.sql import compile_program
started = time.perf_counter()
Engine(compile_program({"views.sql": open(sys.argv[1]).read()}))
print(time.perf_counter() - started)
"""

DUCKDB_BATCH = """
import sys
from pathlib import Path
from benchmarks.bank import oracle
db = oracle.compute(Path(sys.argv[1]))
for name in oracle.WINDOWS:
    db.table(name).write_parquet(f"{sys.argv[2]}/{name}.parquet")
"""


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def medians(turns, *contenders):
    """They take turns, so that a slow spell of the machine falls on both."""
    times = [[contender() for contender in contenders] for _ in range(turns)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def compile_time(turns):
    """In a new process each time, since some machine code is shared between programs."""
    (taken,) = medians(turns, lambda: float(subprocess.check_output([sys.executable, "-c", COMPILE, oracle.PROGRAM])))
    report("Compile time", f"{taken:.2f} s", "under 1 s", taken < 1)


def pass_alone(data, events, turns):
    """Both start from typed columns in memory. Neither keeps the journal, and DuckDB's duplicates are already gone."""
    program = compile_program({"views.sql": oracle.PROGRAM.read_text()})
    loaded = {
        name: decoder(program[name]).decode(split_lines((data / f"{name}.jsonl").read_bytes())[0]).records
        for name in ORDER
    }
    db, sizes = duckdb.connect(), {}
    oracle.load(db, data)
    db.execute("SET threads = 1")

    def ours():
        engine = Engine(program, outputs=oracle.WINDOWS)
        batches = [{name: r.slice(n, BATCH_ROWS)} for name, r in loaded.items() for n in range(0, len(r), BATCH_ROWS)]
        taken = seconds(lambda: [len(engine.post(Events(batch)).answers) for batch in batches])
        if sorted(tuple(row.values()) for row in engine.rows("ledger").to_pylist()) != sorted(
            db.table("ledger").fetchall()
        ):
            raise SystemExit("The ledgers differ.")
        sizes.update(engine.window_sizes())
        return taken

    theirs, postline = (
        1e9 * each / events for each in medians(turns, lambda: seconds(lambda: oracle.derive(db)), ours)
    )
    figure = f"{theirs / postline:.2f}x one DuckDB thread ({postline:.0f} and {theirs:.0f} ns an event)"
    report("The pass alone", figure, "2x or more", theirs >= 2 * postline)
    rows, size = sizes["balances"]
    report(
        "A balance row, with its index", f"{size / rows:.0f} bytes ({rows:,} rows)", "at most 200", size <= 200 * rows
    )


def batch(data, turns):
    ours, theirs = data / "ours", data / "theirs"
    theirs.mkdir()
    files = [f"{name}={data / name}.jsonl" for name in ORDER]
    only = ["--only", ",".join(oracle.WINDOWS), "--format", "parquet"]
    commands = (
        [POSTLINE, "batch", oracle.PROGRAM.parent, *files, "--out", ours, *only],
        [sys.executable, "-c", DUCKDB_BATCH, data, theirs],
    )
    runs = [
        lambda c=command: seconds(lambda: subprocess.run(c, check=True, capture_output=True)) for command in commands
    ]
    postline, duck = medians(turns, *runs)
    if oracle.differences(oracle.compute(data), ours):
        raise SystemExit("The batch's results are wrong.")
    figure = f"{duck / postline:.2f}x DuckDB ({postline:.1f} and {duck:.1f} s, whole commands)"
    report("postline batch", figure, "no slower", postline <= duck)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=5_000_000)
    parser.add_argument("--accounts", type=int, default=100_000)
    parser.add_argument("--keys", type=int, default=operators.KEYS)
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch)
        print(f"{arguments.events:,} events, {arguments.accounts:,} accounts, the median of {arguments.turns}")
        generate(data, arguments.events, arguments.accounts, seed=1)
        compile_time(arguments.turns)
        pass_alone(data, arguments.events, arguments.turns)
        batch(data, arguments.turns)
        stages.report(data, arguments.events)
    operators.report(arguments.keys)
    logic_text.report()
    rules.report()
    always_on.report()
    history.report()
    for name in ("ways", "shapes", "shards"):  # Each in a process with a clean heap.
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)


if __name__ == "__main__":
    main()
