"""Each way in which the front end takes a query apart, against DuckDB's answer to the same query."""

from collections import Counter
from random import Random

import duckdb
import pytest

from postline.daemon.testing import Driver

TABLES = """
CREATE WINDOW a (id BIGINT PRIMARY KEY, k BIGINT, x BIGINT, g TEXT NOT NULL);
CREATE WINDOW b (id BIGINT PRIMARY KEY, k BIGINT, y DECIMAL(4, 1));
CREATE STREAM s (n BIGINT, k BIGINT, z BIGINT);
"""
OF_WINDOWS = """
SELECT k, x, y FROM a FULL JOIN b USING (k)
SELECT k, COALESCE(g, '-') AS g FROM a RIGHT JOIN b USING (k) WHERE y > 1
SELECT a.x, c.g FROM a, b, a c WHERE a.x = b.y AND c.id = b.k AND a.id < c.id
SELECT id FROM a WHERE x NOT IN (SELECT y FROM b WHERE b.k = a.k)
SELECT id, EXISTS (SELECT 1 FROM b WHERE b.k = a.k AND y > 1) AS e, x IN (SELECT k FROM b) AS i FROM a
SELECT k, (SELECT COUNT(*) FROM b WHERE y < t.x) AS c FROM (SELECT k, SUM(x) AS x FROM a GROUP BY k) t
SELECT g, SUM(x) AS x FROM a GROUP BY g HAVING SUM(x) > (SELECT MAX(y) FROM b) OR COUNT(*) IN (SELECT k FROM b)
SELECT id, (SELECT y FROM b WHERE b.id = a.k) AS y FROM a
SELECT COALESCE(g, 'all') AS g, k, GROUPING(k, g) AS level, MIN(x) AS x FROM a GROUP BY CUBE (a.g, k)
SELECT g, last(x ORDER BY id) AS l, arg_max(x, id) AS m, SUM(DISTINCT x) FILTER (k > 0) AS d FROM a GROUP BY g
SELECT * FROM (SELECT id, row_number() OVER (PARTITION BY k ORDER BY x DESC, id) AS rn FROM a) t WHERE t.rn < 3
SELECT k, y FROM b QUALIFY row_number() OVER (PARTITION BY k ORDER BY y NULLS FIRST) = 1
SELECT DISTINCT x + 1 AS x FROM a ORDER BY 1 DESC LIMIT 2
WITH t(v) AS (SELECT k FROM a UNION SELECT y FROM b) SELECT v FROM t UNION ALL SELECT MAX(v) FROM t
"""
OF_STREAMS = """
SELECT n, y FROM s LEFT JOIN b ON b.k = s.k AND z BETWEEN y - 1 AND y + 1
SELECT n, a.id FROM s, a WHERE a.k = s.k AND x <> z
SELECT n FROM s WHERE NOT EXISTS (SELECT 1 FROM a JOIN b USING (k) WHERE x = z) AND k IN (SELECT id FROM a)
SELECT n, z NOT IN (SELECT x FROM a WHERE a.k = s.k) AS i, (SELECT COUNT(DISTINCT y) FROM b WHERE b.k = s.k) AS c FROM s
SELECT n, (SELECT SUM(y * z) FROM b WHERE y < z) AS t, (SELECT x FROM a WHERE a.k = s.k ORDER BY id LIMIT 1) AS f FROM s
SELECT k, z FROM s QUALIFY row_number() OVER (PARTITION BY k ORDER BY z DESC) <= 2
SELECT k, z, COUNT(*) AS c FROM s GROUP BY GROUPING SETS ((k), (z), ()) HAVING COUNT(*) > 1
SELECT n, LAG(z, 2, -1) OVER (PARTITION BY k) AS l, MAX(z) OVER (PARTITION BY k ROWS UNBOUNDED PRECEDING) AS m FROM s
"""


class Trial:
    def __init__(self, queries):
        self.queries, self.random, self.judge = queries.strip().splitlines(), Random(1), duckdb.connect()
        self.judge.execute(TABLES.replace("WINDOW", "TABLE").replace("STREAM", "TABLE"))
        views = (f"CREATE VIEW v{number} AS {query};" for number, query in enumerate(self.queries))
        self.driver = Driver(TABLES + "".join(views))

    def small(self):
        return self.random.choice([None, 0, 1, 2, 3])

    def change_a_window(self, deletes):
        name, key = self.random.choice("ab"), self.random.randrange(6)
        self.judge.execute(f"DELETE FROM {name} WHERE id = {key}")
        if self.random.random() < deletes:
            self.post(name, {"id": key, "_op": "delete"})
        elif name == "a":
            self.add("a", {"id": key, "k": self.small(), "x": self.small(), "g": self.random.choice("pq")})
        else:
            self.add("b", {"id": key, "k": self.small(), "y": self.small()})

    def add(self, name, record):
        self.judge.execute(f"INSERT INTO {name} VALUES ({', '.join('?' * len(record))})", list(record.values()))
        self.post(name, record)

    def post(self, name, record):
        assert [verdict.outcome for verdict in self.driver.post(name, record)] == ["posted"]

    def compare(self):
        for number, query in enumerate(self.queries):
            in_order = query.replace("(PARTITION BY k)", "(PARTITION BY k ORDER BY n)").replace(
                " ROWS", " ORDER BY n ROWS"
            )
            rows = Counter(tuple(row.values()) for row in self.driver.rows(f"v{number}"))
            assert rows == Counter(self.judge.execute(in_order).fetchall()), query


def test_views_of_windows_follow_each_change():
    trial = Trial(OF_WINDOWS)
    for _ in range(50):
        trial.compare()
        trial.change_a_window(deletes=0.25)


def test_views_of_a_stream():
    trial = Trial(OF_STREAMS)
    for _ in range(20):
        trial.change_a_window(deletes=0)
    for number in range(40):
        trial.add("s", {"n": number, "k": trial.small(), "z": trial.small()})
    trial.compare()


@pytest.fixture(scope="module")
def timed():
    driver = Driver("""
        CREATE STREAM s (ts TIMESTAMP NOT NULL, born DATE, n BIGINT) WITH (event_time = ts);
        CREATE VIEW hops WITH (emit = 'final') AS
        SELECT CAST(window_start AS TEXT) AS start, window_end AS ends, SUM(n) AS n
        FROM hop(s, ts, INTERVAL '2 minutes', INTERVAL '5 minutes') GROUP BY window_start, window_end;
        CREATE VIEW hours WITH (emit = 'final') AS
        WITH t AS (SELECT date_trunc('year', born) AS cohort, date_trunc('minute', ts) AS minute, n FROM s)
        SELECT SUM(n) AS n FROM t GROUP BY cohort, minute;
        CREATE VIEW recent WITH (retention_rows = 3) AS SELECT n FROM s UNION ALL SELECT -n FROM s WHERE n > 1;
        CREATE VIEW inverse AS SELECT COALESCE(ROUND(12 / (SUM(n) - 2)), -1) AS x FROM recent WHERE n > 0;
    """)
    driver.set_time("2026-01-01 10:07:00")
    for minute, n in (("00:30", 1), ("03:30", 2), ("05:30", 4)):
        driver.post("s", {"ts": f"2026-01-01 10:{minute}", "born": "1990-05-05", "n": n})
    return driver


def test_hops_close_at_their_ends(timed):
    assert sorted((row["ends"].minute, row["n"]) for row in timed.rows("hops")) == [(1, 1), (3, 1), (5, 3)]


def test_the_bucket_of_the_event_time_is_the_one_that_closes(timed):
    assert sorted(row["n"] for row in timed.rows("hours")) == [1, 2]


def test_a_union_of_streams_slides(timed):
    assert sorted(row["n"] for row in timed.rows("recent")) == [-4, -2, 4]
    assert timed.rows("inverse") == [{"x": 6}]


def test_an_amount_is_allocated_over_the_joins_after_those_that_give_it():
    driver = Driver("""
        CREATE STREAM runs (n BIGINT);
        CREATE WINDOW pools (pool TEXT PRIMARY KEY, cost BIGINT);
        CREATE WINDOW drivers (unit TEXT PRIMARY KEY, pool TEXT, weight BIGINT);
        CREATE VIEW v AS SELECT unit, allocate(cost, weight) AS share
        FROM runs CROSS JOIN pools JOIN drivers USING (pool) WHERE cost > 0 AND unit <> 'd'
    """)
    driver.post("pools", *({"pool": pool, "cost": cost} for pool, cost in (("p", 5), ("q", 7), ("r", 0))))
    driver.post(
        "drivers", *({"unit": unit, "pool": pool, "weight": 1} for unit, pool in zip("abcd", "ppqq", strict=True))
    )
    driver.post("runs", {})
    assert [(row["unit"], row["share"]) for row in driver.rows("v")] == [("a", 3), ("b", 2), ("c", 7)]


def test_a_rule_into_a_window_takes_its_op_from_a_value_and_updates_only_what_it_gives():
    driver = Driver("""
        CREATE STREAM s (k BIGINT, n BIGINT, op TEXT);
        CREATE WINDOW w (k BIGINT PRIMARY KEY, n BIGINT, note TEXT);
        INSERT INTO w (k, n, _op) SELECT * FROM s
    """)
    driver.post("w", {"k": 1, "note": "kept"})
    verdicts = driver.post("s", *({"k": 1, "n": 2, "op": op} for op in ("update", "insert", "merge")))
    assert [verdict.code for verdict in verdicts] == [None, "key_exists", "bad_value"]
    assert driver.rows("w") == [{"k": 1, "n": 2, "note": "kept"}]
