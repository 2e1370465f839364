"""What DuckDB cannot judge of one event: allocation, loops, limits, and changes to several rows at once."""

from collections import Counter, deque
from decimal import Decimal
from random import Random

import pyarrow as pa

from postline.views.events import Events, Op, record_schema
from postline.views.functions import site
from postline.views.operators import dataflow
from tests.views.random_driver import Driver


def shares(amount, weights):
    """By largest remainder, ties to the earlier."""
    parts = [divmod(abs(amount) * weight, sum(weights)) for weight in weights]
    left = abs(amount) - sum(whole for whole, _ in parts)
    lucky = sorted(range(len(parts)), key=lambda n: -parts[n][1])[:left]
    return [(whole + (n in lucky)) * (-1 if amount < 0 else 1) for n, (whole, _) in enumerate(parts)]


def test_shares_are_those_of_the_largest_remainders():
    random, most = Random(0), 10**38 - 1
    sql = """
        CREATE STREAM costs (pool BIGINT, amount DECIMAL(38, 2));
        CREATE WINDOW drivers (unit BIGINT PRIMARY KEY, pool BIGINT, weight DECIMAL(38, 9));
        CREATE VIEW shared AS SELECT d.unit, allocate(c.amount, d.weight) AS share
        FROM costs c JOIN drivers d ON d.pool = c.pool WHERE d.unit <> 3"""
    driver, drivers = Driver(random, sql), {}
    for _ in range(300):
        unit, pool = random.randrange(12), random.randrange(3)
        drivers[unit] = pool, random.choice([0, 0, 1, 1, 3, most, random.randint(0, most), None])
        driver.upsert("drivers", (unit, pool, drivers[unit][1] and Decimal(f"{drivers[unit][1]}E-9")))
        amount = random.choice([0, 1, 2, 100, 2**63, most, random.randint(0, most)]) * random.choice([1, -1])
        units = sorted(unit for unit in drivers if drivers[unit][0] == pool and unit != 3)
        weights = [drivers[unit][1] or 0 for unit in units]
        verdicts = driver.upsert("costs", (pool, Decimal(f"{amount}E-2")))
        assert verdicts == ["POSTED" if any(weights) else "ARITHMETIC"]
        expected = zip(units, shares(amount, weights), strict=True) if any(weights) else []
        assert driver.streams.pop("shared", []) == [(unit, Decimal(f"{share}E-2")) for unit, share in expected]


def cascade(drivers, unit, amount):
    """The journal of one cost, or None if it goes too deep."""
    journal, waiting = [], deque([(unit, amount, 0)])
    while waiting:
        unit, amount, depth = waiting.popleft()
        if depth > 3:
            return None
        journal.append((unit, amount))
        if targets := sorted(to for source, to in drivers if source == unit):
            parts = shares(amount, [drivers[unit, to] for to in targets])
            waiting += [(to, part, depth + 1) for to, part in zip(targets, parts, strict=True)]
    return journal


def test_a_cascade_posts_whole_or_is_too_deep():
    random, drivers, totals, verdicts = Random(0), {}, Counter(), Counter()
    sql = """
        CREATE STREAM costs (unit BIGINT, amount BIGINT);
        CREATE WINDOW drivers (unit BIGINT, target BIGINT, weight BIGINT, PRIMARY KEY (unit, target));
        CREATE OUTPUT STREAM journal (unit BIGINT, amount BIGINT) WITH (max_depth = 3);
        INSERT INTO journal SELECT unit, amount FROM costs;
        INSERT INTO journal SELECT d.target, allocate(j.amount, d.weight) FROM journal j JOIN drivers d USING (unit)
        WHERE EXISTS (SELECT 1 FROM drivers x WHERE x.unit = j.unit);
        CREATE VIEW totals AS SELECT unit, SUM(amount) AS total FROM journal GROUP BY unit;
        CREATE VIEW extremes AS SELECT MIN(total) AS least, MAX(total) AS most FROM totals;
        CREATE VIEW leaders AS SELECT unit, total FROM totals ORDER BY total DESC, unit LIMIT 2"""
    driver = Driver(random, sql)
    for turn in range(300):
        link = random.randrange(6), random.randrange(8)
        if random.random() < 0.25:
            drivers[link] = random.randint(1, 3)
            driver.upsert("drivers", (*link, drivers[link]))
        elif drivers.pop(link, None):
            driver.post([("drivers", Op.DELETE, {"unit": link[0], "target": link[1]})])
        if turn == 150:
            driver.restore()
        cost = random.randrange(8), random.randint(-20, 20)
        journal = cascade(drivers, *cost)
        verdicts.update(verdict := driver.upsert("costs", cost))
        assert verdict == ["POSTED" if journal else "TOO_DEEP"]
        assert driver.streams.pop("journal", None) == journal
        for unit, amount in journal or ():
            totals[unit] += amount
        assert driver.rows("totals") == Counter(totals.items())
        assert driver.rows("extremes") == Counter([(min(totals.values()), max(totals.values()))])
        assert driver.rows("leaders") == Counter(sorted(totals.items(), key=lambda row: (-row[1], row[0]))[:2])
    assert min(verdicts["POSTED"], verdicts["TOO_DEEP"]) > 30


def test_an_event_that_fans_out_too_far_is_too_large(monkeypatch):
    monkeypatch.setattr(site, "FAN_OUT_ROWS_MAX", 110)
    sql = """
        CREATE WINDOW w (k BIGINT PRIMARY KEY);
        CREATE STREAM runs (n BIGINT);
        CREATE VIEW pairs AS SELECT COUNT(*) AS n FROM runs CROSS JOIN w a CROSS JOIN w b"""
    driver = Driver(Random(0), sql)
    driver.upsert("w", *((k,) for k in range(10)))
    assert driver.upsert("runs", (1,), (2,)) == ["POSTED"] * 2
    driver.upsert("w", (10,))
    assert driver.upsert("runs", (3,)) == ["TOO_LARGE"]
    assert driver.rows("pairs") == Counter([(200,)])


def test_an_event_that_puts_out_too_much_text_is_too_large(monkeypatch):
    monkeypatch.setattr(dataflow, "EVENT_TEXT_BYTES_MAX", 100)
    sql = """
        CREATE WINDOW w (k BIGINT PRIMARY KEY);
        CREATE STREAM runs (note TEXT);
        CREATE VIEW notes AS SELECT note FROM runs CROSS JOIN w"""
    driver = Driver(Random(0), sql)
    driver.upsert("w", (1,), (2,))
    assert driver.upsert("runs", ("x" * 50,), ("x" * 51,), (None,)) == ["POSTED", "TOO_LARGE", "POSTED"]


def test_a_long_event_does_not_step_over_the_rows_that_it_has_vacated():
    """Each round takes away the least balance. Stepping over the earlier ones would take 10 ** 11 steps."""
    accounts = 300_000
    sql = f"""
        CREATE STREAM openings (account BIGINT);
        CREATE STREAM closings (n BIGINT);
        CREATE LOCAL WINDOW balances (account BIGINT PRIMARY KEY, balance BIGINT);
        INSERT INTO balances SELECT account, account AS balance FROM openings;
        INSERT INTO balances SELECT account, balance + {accounts} AS balance FROM closings CROSS JOIN balances;
        CREATE VIEW least AS SELECT MIN(balance) AS balance FROM balances;
        CREATE VIEW lowest AS SELECT balance FROM balances ORDER BY 1 LIMIT 1;
        CREATE CHECK capped ON least (balance <= {accounts})"""
    driver = Driver(Random(0), sql)
    columns = [pa.array(range(accounts)), pa.repeat(pa.scalar(Op.UPSERT, pa.uint8()), accounts)]
    driver.engine.post(Events({"openings": pa.record_batch(columns, schema=record_schema(driver.program["openings"]))}))
    assert driver.upsert("closings", (1,), (2,)) == ["POSTED", "CHECK_FAILED"]
    driver.upsert("openings", (7,))
    assert driver.rows("least") == driver.rows("lowest") == Counter([(7,)])


def test_rows_that_change_together_are_never_judged_half_changed():
    sql = """
        CREATE WINDOW w (k BIGINT PRIMARY KEY, low BIGINT, high BIGINT);
        CREATE VIEW ratios AS SELECT a.k FROM w a JOIN w b ON a.k = b.k AND 1 / (a.high - b.low) > 0;
        CREATE WINDOW heads (k BIGINT PRIMARY KEY, head BIGINT);
        CREATE LOCAL VIEW org AS
        SELECT w.k, CASE WHEN w.k <> head THEN head END AS parent
        FROM w CROSS JOIN (SELECT MAX(head) AS head FROM heads);
        CREATE VIEW tree AS SELECT node, ancestor FROM ancestors(org, k, parent) WHERE depth > 0"""
    driver = Driver(Random(0), sql)
    assert driver.upsert("w", (1, 1, 2), (1, 2, 3), (1, 1, 2), (2, 1, 2)) == ["POSTED"] * 4
    assert driver.upsert("heads", (0, 1), (0, 2), (0, 1)) == ["POSTED"] * 3
    assert driver.rows("tree") == Counter([(2, 1)])


def test_first_and_last_take_opposite_ends_of_their_order_and_of_a_tie():
    sql = """
        CREATE STREAM s (n BIGINT, rank BIGINT);
        CREATE VIEW ends AS SELECT first(n ORDER BY rank) AS a, last(n ORDER BY rank) AS z, last(n) AS latest FROM s"""
    driver = Driver(Random(0), sql)
    driver.upsert("s", (1, 5), (2, 9), (3, 0), (4, 9), (5, 0))
    assert driver.rows("ends") == Counter([(3, 4, 5)])


def test_a_top_n_is_a_window_like_any_other():
    sql = """
        CREATE WINDOW scores (player TEXT PRIMARY KEY, score BIGINT);
        CREATE STREAM asks (player TEXT);
        CREATE VIEW best AS SELECT player, score FROM scores ORDER BY score DESC LIMIT 2;
        CREATE VIEW moves AS SELECT player, _op AS op FROM changes(best);
        CREATE VIEW answers AS SELECT b.score FROM asks LEFT JOIN best b USING (player)"""
    driver = Driver(Random(0), sql)
    driver.upsert("scores", ("a", 1), ("b", 2), ("a", 3), ("c", 4))
    driver.upsert("asks", ("a",), ("b",))
    assert driver.streams["answers"] == [(3,), (None,)]
    assert driver.streams["moves"][2:] == [("a", "update"), ("b", "delete"), ("c", "insert")]
    assert driver.engine.find("best", pa.record_batch({"player": ["b", "c"]}))["score"].to_pylist() == [4]
    assert driver.rows("best") == Counter([("a", 3), ("c", 4)])
