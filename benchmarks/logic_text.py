"""Logic Text beside the same SQL: the CPU time of Engine.post for each, taken in turns, and their ratio."""

import argparse
import statistics

from benchmarks.operator_cases import Case
from benchmarks.operators import BATCH_ROWS, FEW_KEYS, Run

TURNS = 7
INPUTS = """
CREATE STREAM orders (k BIGINT, qty BIGINT, amount DECIMAL(18, 2), region TEXT, day DATE);
CREATE WINDOW customers (k BIGINT PRIMARY KEY, kind TEXT, rate DECIMAL(5, 2));
"""
CUSTOMERS = {"customers": "k, ['RETAIL', 'TRADE', 'STAFF'][1 + k % 3], (k % 200) * 0.01"}
ORDERS = {"orders": "k + 50, i % 9, amount, ['EU', 'US', 'APAC'][1 + k % 3], DATE '2026-01-01' + (i % 400)::INT"}
JOINED = "FROM orders o LEFT JOIN customers c ON c.k = o.k"

# Each is a title, a query with Logic Text, and the same query in SQL.
PAIRS = (
    (
        "Extract filter",
        """SELECT k, amount FROM orders WHERE logic($$ SELECTIF({region} = "EU" AND {qty} > 2 OR {amount} < 100) $$)""",
        "SELECT k, amount FROM orders WHERE region = 'EU' AND qty > 2 OR amount < 100",
    ),
    (
        "Column logic with a lookup",
        """SELECT logic($$
            IF {c.kind} = "RETAIL" THEN COLUMN = {amount} * {c.rate}
            ELSE IF {c.kind} = "TRADE" THEN COLUMN = {amount} / 2 ELSE COLUMN = {amount} ENDIF ENDIF
        $$, places := 2) AS due """
        + JOINED,
        """SELECT CASE WHEN kind = 'RETAIL' THEN ROUND_EVEN(amount * rate, 2)
            WHEN kind = 'TRADE' THEN ROUND_EVEN(amount / 2, 2) ELSE amount END AS due """
        + JOINED,
    ),
    (
        "Text and dates",
        """SELECT logic($$ COLUMN = LEFT({region}, 2) & "-" & {region} $$) AS label,
            logic($$ COLUMN = MONTHSBETWEEN("20250601", {day}) $$) AS age FROM orders""",
        """SELECT LEFT(region, 2) || '-' || region AS label,
            date_diff('month', DATE '2025-06-01', day) AS age FROM orders""",
    ),
    (
        "Format filter on totals",
        """SELECT k, SUM(logic($$ IF {qty} > 4 THEN COLUMN = {amount} ENDIF $$)) AS total FROM orders
            GROUP BY k HAVING logic($$ SKIPIF(COL.2 = 0) $$)""",
        "SELECT k, SUM(CASE WHEN qty > 4 THEN amount ELSE 0 END) AS total FROM orders GROUP BY k HAVING total <> 0",
    ),
    (
        "Output logic, two WRITEs",
        "SELECT k, amount FROM orders QUALIFY logic($$ WRITE() COL.2 = 0 - {amount} WRITE() $$)",
        "SELECT k, amount FROM orders UNION ALL SELECT k, 0 - amount FROM orders",
    ),
)


def result(run):
    [events] = run.more(1_000, 1_000)
    streams = run.post(events).streams
    return streams["v"].to_pylist() if "v" in streams else sorted(map(str, run.engine.rows("v").to_pylist()))


def report(turns=TURNS):
    print(f"\nLogic Text, ns an event.\n  {'':<30}{'Logic Text':>12}{'SQL':>8}{'ratio':>8}")
    for title, *queries in PAIRS:
        runs = [
            Run(Case(title, f"{INPUTS} CREATE VIEW v AS {query}", CUSTOMERS, ORDERS), FEW_KEYS) for query in queries
        ]
        ours, theirs = map(result, runs)
        if ours != theirs or not ours:
            raise SystemExit(f"{title}: Logic Text and SQL do not give the same rows.")
        times = [[run.ns_an_event(6 * BATCH_ROWS) for run in runs] for _ in range(turns)]
        logic, sql = map(statistics.median, zip(*times, strict=True))
        ratio = statistics.median(first / second for first, second in times)
        print(f"  {title:<30}{logic:12.1f}{sql:8.1f}{ratio:7.2f}x", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=TURNS, help="how many times each program is timed")
    report(parser.parse_args().turns)
