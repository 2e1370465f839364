"""Nexmark's queries, event by event, against DuckDB's answer over whole tables.

DuckDB runs the example's own text, less its options. Where that takes a way round, DuckDB gets the plain query.
"""

import re
from collections import Counter
from datetime import datetime
from itertools import groupby
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

from examples.nexmark.generate import INPUTS, events
from postline.daemon.testing import Driver

PROGRAM = Path(__file__).parents[2] / "examples/nexmark"
QUERIES = [f"q{number}" for number in range(23) if number != 12]


def average(of):
    """To two places, halves up, with no float in the way."""
    return f"(200 * SUM({of}) + COUNT(*)) // (2 * COUNT(*)) * 0.01"


PLAIN = {
    "q4": f"""
        SELECT category, {average("final")} FROM (
            SELECT a.category, MAX(b.price) AS final FROM auction a, bid b
            WHERE b.auction = a.id AND b.ts BETWEEN a.ts AND a.expires GROUP BY a.id, a.category
        ) GROUP BY category""",
    "q5": """
        SELECT starts, auction, COUNT(*) AS n
        FROM range(TIMESTAMP '2026-03-01 23:00', TIMESTAMP '2026-03-02 01:00', INTERVAL '2 seconds') w(starts)
        JOIN bid ON ts >= starts AND ts < starts + INTERVAL '10 seconds'
        GROUP BY starts, auction QUALIFY RANK() OVER (PARTITION BY starts ORDER BY n DESC) = 1""",
    "q11": """
        WITH openers AS (
            SELECT bidder, ts FROM bid b WHERE NOT EXISTS (
                SELECT 1 FROM bid e WHERE e.bidder = b.bidder AND e.ts < b.ts AND e.ts > b.ts - INTERVAL '10 seconds'))
        SELECT b.bidder, COUNT(*), o.ts, MAX(b.ts) + INTERVAL '10 seconds'
        FROM bid b ASOF JOIN openers o ON o.bidder = b.bidder AND b.ts >= o.ts GROUP BY b.bidder, o.ts""",
    "q21": """
        SELECT auction, bidder, price, channel, COALESCE(
            (list_position(['apple', 'google', 'facebook', 'baidu'], lower(channel)) - 1)::TEXT,
            regexp_extract(url, '&channel_id=([^&]*)', 1)) AS id
        FROM bid WHERE id <> ''""",
}


def naive(value):
    return value.replace(tzinfo=None) if isinstance(value, datetime) else value


@pytest.fixture(scope="module")
def records():
    return list(events(8_000, seed=1))


@pytest.fixture(scope="module")
def driver(records):
    driver = Driver(PROGRAM)
    for name, run in groupby(records, lambda event: event[0]):
        assert {str(verdict) for verdict in driver.post(name, *(record for _, record in run))} == {"posted"}
    driver.finish()
    return driver


@pytest.fixture(scope="module")
def db(records):
    db = duckdb.connect(config={"threads": 1})
    for name in INPUTS:
        rows = [{column: naive(value) for column, value in record.items()} for to, record in records if to == name]
        db.from_arrow(pa.Table.from_pylist(rows)).create(name)
    text = re.sub(r"--.*", "", "".join(path.read_text() for path in sorted(PROGRAM.glob("*.sql"))))
    for name, query in re.findall(r"CREATE (?:LOCAL )?VIEW (\w+) (?:WITH \(.*?\) )?AS\s([^;]*);", text):
        exact = query.replace("ROUND(AVG(price), 2)", average("price"))
        db.execute(f"CREATE TABLE {name} AS {PLAIN.get(name, exact)}")
    return db


@pytest.mark.parametrize("query", QUERIES)
def test_a_query_gives_duckdbs_rows(driver, db, query):
    wanted = Counter(db.table(query).fetchall())
    assert len(wanted) >= 5
    assert Counter(tuple(map(naive, row.values())) for row in driver.rows(query)) == wanted
