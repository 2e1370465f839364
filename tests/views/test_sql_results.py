"""What the front end's lowerings compute, where the language differs from DuckDB or random programs do not reach."""

from datetime import UTC, date, datetime
from decimal import Decimal
from random import Random

import pytest

from postline.views.events import Op
from tests.views.random_driver import Driver

STREAM = "CREATE STREAM s (a DECIMAL(9, 2), n BIGINT, nothing BIGINT, f DOUBLE, ts TIMESTAMP);"
RECORD = {"a": Decimal("10.00"), "n": 3, "f": 2.5, "ts": datetime(2026, 1, 31, 9, tzinfo=UTC)}
EXPRESSIONS = {
    "a / n": "3.333333333333",
    "a / n * 3 = a": "True",
    "ROUND(CASE WHEN n > 0 THEN a / n ELSE 0 END * 3, 2)": "10.00",
    "CASE WHEN n < 0 THEN a / n END": "None",
    "CASE WHEN n = 3 THEN 0.5 ELSE a / (n - 3) END": "0.500000000000",
    "COALESCE(a / nothing, n)": "3.000000000000",
    "a / NULLIF(n, 3)": "None",
    "NULLIF(a / 4, 2.5)": "None",
    "a / n IN (1, 10 / 3)": "True",
    "n NOT IN (1, NULL)": "None",
    "nothing IS NOT DISTINCT FROM NULL": "True",
    "n + NULL": "None",
    "ROUND_EVEN(a / 4)": "2",
    "ROUND(f)": "3.0",
    "f * 0.5 + n": "4.25",
    "f / 2 > 1": "True",
    "CAST(f AS DECIMAL(3, 2)) * a": "25.0000",
    "CAST(a / 4 AS DOUBLE)": "2.5",
    "CAST(0.125 AS DECIMAL(3, 2))": "0.13",
    "9223372036854775808 - n": "9223372036854775805",
    "ts BETWEEN '2026-01-31' AND '2026-01-31 10:00:00+01:00'": "True",
    "ts::DATE = '2026-01-31 09:00'": "False",
}


def driven(sql):
    return Driver(Random(0), sql)


def post(driver, name, *records):
    return driver.post([(name, Op.UPSERT, record) for record in records])


def texts(driver, name):
    return sorted(" ".join(map(str, row)) for row in driver.rows(name).elements())


@pytest.fixture(scope="module")
def computed():
    columns = ", ".join(f"{expression} AS c{number}" for number, expression in enumerate(EXPRESSIONS))
    driver = driven(f"{STREAM} CREATE VIEW v AS SELECT {columns} FROM s")
    assert post(driver, "s", RECORD) == ["POSTED"]
    return dict(zip(EXPRESSIONS, driver.streams["v"][0], strict=True))


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_value_of_an_expression(computed, expression):
    assert str(computed[expression]) == EXPRESSIONS[expression]


def test_aliases_and_quotients_in_groups():
    driver = driven(f"""{STREAM}
        CREATE VIEW thirds AS
        SELECT n / 3 AS third, ROUND(third * 3, 1) AS whole, SUM(a) AS a, SUM(f) AS f, SUM(a) / COUNT(*) AS mean
        FROM s WHERE third > 0 GROUP BY third HAVING a > 1""")
    post(driver, "s", *({"n": n, "a": Decimal(a), "f": 0.5} for n, a in [(1, 1), (1, 2), (2, 1), (0, 9)]))
    assert texts(driver, "thirds") == ["0.333333333333 1.0 3.00 1.0 1.500000000000"]


def test_a_key_that_had_to_be_cut_or_rounded_must_still_be_equal():
    driver = driven(f"""{STREAM}
        CREATE WINDOW days (day DATE PRIMARY KEY);
        CREATE WINDOW shares (share DECIMAL(13, 12) PRIMARY KEY);
        CREATE VIEW v AS SELECT n, day, share FROM s LEFT JOIN days ON day = ts LEFT JOIN shares ON share = 1 / n""")
    post(driver, "days", {"day": date(2026, 1, 31)})
    post(driver, "shares", {"share": Decimal("0.333333333333")}, {"share": Decimal("0.25")})
    post(driver, "s", RECORD, {"n": 4, "ts": datetime(2026, 1, 31, tzinfo=UTC)})
    assert texts(driver, "v") == ["3 None None", "4 2026-01-31 0.250000000000"]


def test_a_view_of_one_row_is_looked_up_on_true():
    driver = driven(f"""{STREAM}
        CREATE LOCAL VIEW total AS SELECT SUM(n) AS so_far FROM s;
        CREATE VIEW v AS SELECT n, so_far FROM s JOIN total ON TRUE""")
    post(driver, "s", {"n": 1}, {"n": 2})
    assert texts(driver, "v") == ["1 1", "2 3"]


def test_in_a_check_a_filtered_row_counts_as_zero_and_a_null_fails():
    driver = driven("""
        CREATE STREAM s (debit BIGINT, credit BIGINT);
        CREATE LOCAL VIEW legs AS SELECT 'D' AS side, debit AS amount FROM s UNION ALL SELECT 'C', credit FROM s;
        CREATE CHECK balanced ON legs (SUM(amount) FILTER (WHERE side = 'D') = SUM(amount) FILTER (WHERE side = 'C'));
        CREATE CHECK modest ON legs (COUNT(*) FILTER (WHERE amount > 9) = 0) GROUP BY side""")
    records = [{"debit": debit, "credit": credit} for debit, credit in [(1, 1), (1, 2), (0, None), (10, 10)]]
    assert post(driver, "s", *records) == ["POSTED", "CHECK_FAILED", "CHECK_FAILED", "CHECK_FAILED"]


def test_a_rule_rejects_what_its_target_cannot_hold():
    driver = driven(f"{STREAM} CREATE OUTPUT STREAM t (x DECIMAL(3, 2) NOT NULL); INSERT INTO t SELECT n FROM s")
    assert post(driver, "s", {"n": 9}, {"n": 10}, {}) == ["POSTED", "ARITHMETIC", "BAD_VALUE"]
    assert texts(driver, "t") == ["9.00"]
