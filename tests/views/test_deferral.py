"""A long pass, which defers some views, must give what the same events give one at a time, which defers none."""

from decimal import Decimal
from pathlib import Path
from random import Random

import pytest

from postline.views.engine import Engine
from postline.views.events import Op
from postline.views.functions import site
from postline.views.operators import deferral
from postline.views.operators.join import MATCHES
from postline.views.plan.deferrable import deferrable
from postline.views.plan.derived import with_indexes
from postline.views.sql import compile_program
from tests.views.random_dataflows import RandomDataflow, random_record
from tests.views.random_driver import NOW, Driver
from tests.views.random_trial import random_change

SEEDS = 6
POSITIONS = (Path(__file__).parents[2] / "examples/positions/views.sql").read_text()
WINDOWS = """
CREATE WINDOW a (k BIGINT PRIMARY KEY, g BIGINT, x DECIMAL(38, 2), y BIGINT, z DECIMAL(9, 4), d DOUBLE, t TEXT);
CREATE WINDOW b (g BIGINT PRIMARY KEY, rate DECIMAL(30, 6));
CREATE STREAM s (k BIGINT);
"""


@pytest.fixture(autouse=True)
def short_passes_defer(monkeypatch):
    monkeypatch.setattr(deferral, "EVENTS_A_ROW_MIN", 0)


def plan_of(sql):
    program = with_indexes(compile_program({"views.sql": sql}))
    plan = deferrable(program)
    limited = {f"{window}.{program[window].columns[column].name}" for window, column in plan.limits}
    return {name for name in plan.views if not program[name].part_of}, limited


@pytest.mark.parametrize(
    ("views", "deferred", "limited"),
    [
        ("v AS SELECT k, x FROM a ORDER BY x LIMIT 3", {"v"}, set()),
        ("v AS SELECT g, SUM(y) AS y, AVG(z) AS z, MAX(d) AS d FROM a GROUP BY g", {"v"}, set()),
        ("v AS SELECT k, x * rate AS worth FROM a JOIN b USING (g)", {"v"}, {"a.x", "b.rate"}),
        ("v AS SELECT k, z / NULLIF(y, 0) AS share FROM a", {"v"}, set()),
        ("v AS SELECT k, z / y AS share FROM a", set(), set()),
        ("v AS SELECT g, SUM(d) AS d FROM a GROUP BY g", set(), set()),
        ("v AS SELECT k, CAST(t AS BIGINT) AS n FROM a", set(), set()),
        ("v AS SELECT k, CAST(y AS DECIMAL(3, 0)) AS n FROM a", set(), set()),
        ("v AS SELECT p.k, q.k AS other FROM a p JOIN a q ON p.g = q.g", set(), set()),
        ("v AS SELECT k, y FROM a; CREATE CHECK c ON v (y > 0); CREATE VIEW w AS SELECT k FROM v", {"w"}, set()),
        ("v AS SELECT k, y FROM a; CREATE VIEW w AS SELECT y FROM s JOIN v USING (k)", set(), set()),
        ("v AS SELECT k, y FROM a; CREATE VIEW w AS SELECT y FROM changes(v)", set(), set()),
        ("v AS SELECT k, y FROM a; CREATE VIEW w WITH (retention_rows = 5) AS SELECT k FROM v", set(), set()),
    ],
)
def test_a_view_is_deferred_only_if_it_cannot_bear_on_a_verdict(views, deferred, limited):
    assert plan_of(f"{WINDOWS} CREATE VIEW {views};") == (deferred, limited)


class Pair:
    """One engine takes each list of events in a pass, and the other each event."""

    def __init__(self, sql, seed=0):
        self.long, self.short = Driver(Random(seed), sql), Driver(Random(seed), sql)

    def post(self, events):
        posting = self.long.post_at_once(events)
        singles = [answer for event in events for answer in self.short.post_at_once([event]).answers.to_pylist()]
        assert [a | {"row": 0} for a in posting.answers.to_pylist()] == [a | {"row": 0} for a in singles]
        assert state_of(self.long.engine) == state_of(self.short.engine)
        for window in self.long.windows:
            assert self.long.rows(window.name) == self.short.rows(window.name)
        return posting


def state_of(engine):
    tables = {
        name: table.drop_columns([MATCHES] * (MATCHES in table.column_names))
        for name, table in engine.snapshot().items()
    }
    return {name: sorted(map(repr, table.to_pylist())) for name, table in tables.items()}


def trade(symbol, price, second):
    return "trades", Op.UPSERT, {"symbol": symbol, "ts": 1_000_000 * second, "price": Decimal(price), "shares": 1}


def position(book, symbol, held):
    return "positions", Op.UPSERT, {"book": book, "symbol": symbol, "held": held}


def test_a_row_that_leaves_and_comes_back_within_a_pass_is_not_deleted():
    pair = Pair(POSITIONS)
    pair.post([*(position("B", symbol, 1) for symbol in "xyz"), trade("x", 3, 0), trade("y", 2, 0), trade("z", 1, 0)])
    assert pair.post([trade("z", 9, 1), trade("z", 1, 2), trade("z", 1, 3)]).deletions == {}
    assert pair.post([trade("z", 9, 4)] * 3).deletions["largest"].to_pylist() == [{"book": "B", "symbol": "y"}]


@pytest.mark.parametrize(
    ("views", "keys", "defers"),
    [
        ("SELECT g, COUNT(*) AS n FROM a GROUP BY g", 100, True),
        ("SELECT g, COUNT(*) AS n FROM a GROUP BY g", 1000, False),
        ("SELECT k % 2 AS half, k, COUNT(*) AS n FROM s GROUP BY ROLLUP (half, k)", 100, True),
        ("SELECT k % 2 AS half, k, COUNT(*) AS n FROM s GROUP BY ROLLUP (half, k)", 1000, False),
    ],
)
def test_a_pass_defers_only_if_its_events_crowd_on_the_rows_of_every_feeder(monkeypatch, views, keys, defers):
    monkeypatch.undo()
    driver = Driver(Random(0), f"{WINDOWS} CREATE VIEW v AS {views};")
    name, rest = ("s", {}) if "FROM s" in views else ("a", dict.fromkeys("gxyzdt"))
    driver.post_at_once([(name, Op.UPSERT, {"k": k} | rest) for k in range(keys)])
    driver.engine.post(driver.batch([(name, Op.UPSERT, {"k": k} | rest) for k in range(100)], NOW), is_followed=True)
    assert any(each.rows.images.count.held for each in driver.engine.dataflow.arrears.values()) == defers


def test_an_overflow_that_the_next_event_would_have_cured_still_rejects_its_event():
    pair = Pair(f"{WINDOWS} CREATE VIEW v AS SELECT k, x * rate AS worth FROM a JOIN b USING (g);")
    rates = [("b", Op.UPSERT, {"g": 1, "rate": Decimal(rate)}) for rate in (2, 10**23, 3)]
    holding = "a", Op.UPSERT, {"k": 1, "g": 1, "x": Decimal(10**9)}
    assert [answer["event"] for answer in pair.post([holding, *rates]).answers.to_pylist()] == [2]


def test_a_large_row_that_came_from_a_snapshot_is_reckoned_with():
    pair = Pair(f"{WINDOWS} CREATE VIEW v AS SELECT k, x * rate AS worth FROM a JOIN b USING (g);")
    rates = [("b", Op.UPSERT, {"g": 1, "rate": Decimal(rate)}) for rate in (1, 10**4, 0)]
    pair.post([("a", Op.UPSERT, {"k": 1, "g": 1, "x": Decimal(10**28)})])
    snapshot = pair.long.engine.snapshot()
    pair.post([("a", Op.UPSERT, {"k": 1, "g": 1, "x": Decimal(1)}), rates[0]])
    pair.post(rates)
    pair.long.engine.restore(snapshot)
    assert pair.long.post_at_once(rates).answers["event"].to_pylist() == [2]


def test_the_limit_on_an_events_rows_holds_in_a_long_pass(monkeypatch):
    monkeypatch.setattr(site, "FAN_OUT_ROWS_MAX", 50)
    pair = Pair(POSITIONS)
    pair.post([position(f"B{n}", "x" if n else "y", 1) for n in range(60)])
    answers = pair.post([trade("y", 1, 0), trade("x", 1, 0), trade("y", 2, 1)]).answers.to_pylist()
    assert [(answer["event"], "limit of 50" in answer["reason"]) for answer in answers] == [(61, True)]


def random_number(random, depth):
    if not depth:
        return random.choice(["x", "y", "z", "rate", "3", "0.007"])
    a, b = random_number(random, depth - 1), random_number(random, random.randrange(depth))
    forms = [f"{a} + {b}", f"{a} - {b}", f"ROUND({a} * {b}, 2)", f"ROUND({a} / NULLIF({b}, 0), 3)", f"{a} % 7"]
    forms += [f"-({a})", f"ABS({a})", f"ROUND({a}, -3)", f"CEIL({a})", f"GREATEST({a}, {b})", f"COALESCE({a}, {b})"]
    forms += [f"CAST({a} AS {kind})" for kind in ("BIGINT", "DECIMAL(18, 1)", "DECIMAL(38, 10)")]
    return f"({random.choice(forms)})"


@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_view_overflows_at_the_limits_and_past_them_verdicts_are_the_same(seed):
    random = Random(seed)
    sql = f"""{WINDOWS}
    CREATE VIEW v AS SELECT k, g, {random_number(random, 3)} AS n FROM a JOIN b USING (g);
    CREATE VIEW w AS SELECT g, SUM(n) AS total, MIN(n) AS least FROM v GROUP BY g;"""
    pair = Pair(sql, seed)
    program, limits = pair.long.program, deferrable(pair.long.program).limits

    def record(name, beyond):
        values = {"k": random.randrange(4), "g": random.randrange(2)}
        for n, column in enumerate(program[name].columns):
            if column.type.is_exact and column.name not in values:
                largest = min(10**column.type.precision, 2**63 if column.name == "y" else 2**127) - 1
                limit = min(limits.get((name, n), largest) * beyond, largest)
                unscaled = random.choice([limit, -limit, limit, 1, -1, 0])
                values[column.name] = unscaled if column.name == "y" else Decimal(f"{unscaled}e-{column.type.scale}")
        return name, Op.UPSERT, {column.name: values.get(column.name) for column in program[name].columns}

    for beyond in (1, 1, 2, 2**40, 1):
        posting = pair.post([record(random.choice("ab"), beyond) for _ in range(40)])
        if limits and pair.long.engine.next_event <= 80 and "w" in pair.long.engine.dataflow.deferred:
            assert not posting.answers.num_rows


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_program_stores_the_same_and_a_replay_from_a_snapshot_logs_the_same_deletions(seed):
    random = Random(seed)
    while not plan_of((generated := RandomDataflow(random, (2, 4))).sql)[0]:
        pass
    pair, windows = Pair(generated.sql, seed), [name for name in generated.inputs if name != "e"]
    replay = Engine(pair.long.program)
    for _ in range(4):
        events = [random_change(random, name) for name in random.choices(windows, k=60)] if windows else []
        first = pair.long.engine.next_event + len(events)
        events += [
            ("e", Op.UPSERT, random_record(random, "e", first + n)) for n in range(30 * ("e" in generated.inputs))
        ]
        replay.restore(pair.long.engine.snapshot())
        logged, again = pair.post(events).deletions, replay.post(pair.long.batch(events, NOW)).deletions
        assert {name: sorted(map(repr, keys.to_pylist())) for name, keys in logged.items()} == {
            name: sorted(map(repr, keys.to_pylist())) for name, keys in again.items()
        }
