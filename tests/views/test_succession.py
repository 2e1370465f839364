"""Under a new rule each total goes on from its own past, wherever it stands in the text, or the rule is refused."""

from random import Random

import pytest

from postline.views.engine import Engine
from postline.views.events import Time
from postline.views.sql import compile_program
from postline.views.staging import compile_quickly
from postline.views.succession import CannotCarry, Succession
from tests.views.random_driver import Driver

PAYS = "CREATE STREAM pays (a TEXT, b TEXT, dr BIGINT, cr BIGINT); CREATE VIEW v AS "
OVER = "OVER (PARTITION BY a ROWS UNBOUNDED PRECEDING)"


def after_change(old, new):
    with compile_quickly():
        driver = Driver(Random(1), f"{PAYS} SELECT {old}; CREATE VIEW w AS SELECT * FROM v")
        driver.upsert("pays", ("A", "B", 10, 1), ("A", "B", 100, 2))
        driver.program = compile_program({"views.sql": f"{PAYS} SELECT {new}; CREATE VIEW w AS SELECT * FROM v"})
        engine = Engine(driver.program, seed=driver.engine.dataflow.arena.seed.held, begins=False)
        Succession(engine, driver.engine).carry_out()
        posting = engine.post(driver.batch([("pays", 0, {"a": "A", "b": "B", "dr": 1000, "cr": 4})], Time()))
        rows = engine.rows("w") if driver.program["w"].is_window else posting.streams["w"]
        return [tuple(row[column.name] for column in driver.program["w"].visible_columns) for row in rows.to_pylist()]


@pytest.mark.parametrize(
    ("old", "new", "row"),
    [
        ("SUM(dr) - SUM(cr) AS n FROM pays", "-SUM(cr) + SUM(dr) AS n FROM pays", (1103,)),
        ("SUM(dr) - SUM(cr) AS n FROM pays", "-SUM(2 * cr) + SUM(2 * dr) AS n FROM pays", (2099,)),
        ("SUM(dr) AS d, SUM(cr) AS c FROM pays", "SUM(cr) AS credits, SUM(dr) AS debits FROM pays", (7, 1110)),
        ("SUM(dr) AS d, SUM(cr) AS c FROM pays", "SUM(cr) AS c FROM pays", (7,)),
        ("a, b, SUM(dr) AS d FROM pays GROUP BY a, b", "b, a, SUM(dr) AS d FROM pays GROUP BY b, a", ("B", "A", 1110)),
        (f"SUM(dr) {OVER} d, SUM(cr) {OVER} c FROM pays", f"SUM(cr) {OVER} c, SUM(dr) {OVER} d FROM pays", (7, 1110)),
    ],
)
def test_a_total_follows_its_own(old, new, row):
    assert after_change(old, new) == [row]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("MAX(dr) AS m FROM pays", "MIN(dr) AS m FROM pays"),
        ("a, SUM(dr) AS d FROM pays GROUP BY a", "b, SUM(dr) AS d FROM pays GROUP BY b"),
        ("a, SUM(dr) AS d FROM pays GROUP BY a, b", "a, SUM(dr) AS d FROM pays GROUP BY a"),
        (
            "a, SUM(dr) AS n FROM pays GROUP BY a UNION ALL SELECT a, SUM(cr) AS n FROM pays GROUP BY a",
            "a, SUM(cr) AS n FROM pays GROUP BY a UNION ALL SELECT a, SUM(dr) AS n FROM pays GROUP BY a",
        ),
    ],
)
def test_one_with_nothing_to_follow_is_refused(old, new):
    with pytest.raises(CannotCarry, match="cannot carry its totals forward"):
        after_change(old, new)
