"""The FIFO example's rule, compiled and as an exit: the CPU time of Engine.post for each, and their ratio."""

import argparse
import statistics
from pathlib import Path

from benchmarks.operator_cases import Case
from benchmarks.operators import BATCH_ROWS, FEW_KEYS, Run

FIFO = Path(__file__).parents[1] / "examples" / "fifo"
TURNS, EXIT_EVENTS, RATIO_MIN = 3, 6_000, 10
# Purchases and sales of 1 to 100 shares, equally likely, so positions go both long and short.
TRADES = {"trades": "i, 'AC' || k, 'ACME', (1 + hash(i, 1) % 100)::BIGINT * (1 - 2 * (hash(i, 2) % 2)::BIGINT), amount"}


def result(run):
    [events] = run.more(EXIT_EVENTS, EXIT_EVENTS)
    return run.post(events).streams["realised"].to_pylist(), sorted(map(str, run.engine.rows("lots").to_pylist()))


def report(turns=TURNS):
    sql, python = ((FIFO / name).read_text() for name in ("views.sql", "rules.py"))
    texts = python, python.replace('on="trades"', 'on="trades", compiled=False')
    compiled, as_exit = (Run(Case("FIFO", sql, TRADES, TRADES, text), FEW_KEYS) for text in texts)
    if result(compiled) != result(as_exit):
        raise SystemExit("FIFO gives other rows compiled than as an exit.")
    times = [(compiled.ns_an_event(6 * BATCH_ROWS), as_exit.ns_an_event(EXIT_EVENTS)) for _ in range(turns)]
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    verdict = "met" if theirs >= RATIO_MIN * ours else "MISSED"
    print(f"\nFIFO with its views, ns a trade: {ours:,.0f} compiled and {theirs:,.0f} as an exit.")
    print(f"  Compiled is {theirs / ours:.0f}x as fast. The target is {RATIO_MIN}x: {verdict}.", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=TURNS, help="how many times each is timed")
    report(parser.parse_args().turns)
