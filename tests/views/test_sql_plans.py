"""What the SQL front end infers: types, NULLs, keys, steps and order."""

from pathlib import Path

import pytest

from postline.views.plan.expressions import Function, Literal, columns_read
from postline.views.plan.program import Access
from postline.views.plan.selects import Filter, Lookup
from postline.views.plan.types import DATE, TIMESTAMP, decimal
from postline.views.sql import compile_program

ROOT = Path(__file__).parents[2]
DECLARATIONS = """
CREATE STREAM s (
    id BIGINT PRIMARY KEY, Account TEXT NOT NULL, amount DECIMAL(12, 2) NOT NULL, rate DECIMAL(6, 4),
    big DECIMAL(38, 2), day DATE, ts TIMESTAMP, f DOUBLE, ok BOOLEAN
);
CREATE WINDOW w (account TEXT PRIMARY KEY, region TEXT NOT NULL, n BIGINT);
CREATE WINDOW r (account TEXT, day DATE, price DECIMAL(9, 3), PRIMARY KEY (account, day)) WITH (back_dated = 'keep');
"""


def program(text):
    return compile_program({"a.sql": DECLARATIONS, "b.sql": text})


def view(query):
    return program(f"CREATE VIEW v AS {query}")["v"]


def spelt(column):
    return f"{column.type}{'' if column.nullable else ' NOT NULL'}"


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("0.19", "DECIMAL(2, 2) NOT NULL"),
        ("-9223372036854775808", "BIGINT NOT NULL"),
        ("9223372036854775808", "HUGEINT NOT NULL"),
        ("1e3", "DOUBLE NOT NULL"),
        ("NULL", "BIGINT"),
        ("id * id + 1", "BIGINT NOT NULL"),
        ("amount + rate", "DECIMAL(15, 4)"),
        ("amount * rate", "DECIMAL(18, 6)"),
        ("amount * 100", "DECIMAL(15, 2) NOT NULL"),
        ("amount * id", "DECIMAL(31, 2) NOT NULL"),
        ("big + big", "DECIMAL(38, 2)"),
        ("amount / 3", "DECIMAL(38, 12) NOT NULL"),
        ("COALESCE(rate / 3, 0)", "DECIMAL(38, 12) NOT NULL"),
        ("ROUND(amount / 3, 20)", "DECIMAL(38, 20) NOT NULL"),
        ("ROUND(rate, 2)", "DECIMAL(5, 2)"),
        ("ROUND(rate, 9)", "DECIMAL(6, 4)"),
        ("ROUND_EVEN(amount, -2)", "DECIMAL(11, 0) NOT NULL"),
        ("f * 0.5 + id", "DOUBLE"),
        ("COALESCE(rate, amount)", "DECIMAL(14, 4) NOT NULL"),
        ("CASE WHEN ok THEN amount END", "DECIMAL(12, 2)"),
        ("IF(ok, amount, 0)", "DECIMAL(12, 2) NOT NULL"),
        ("IF(ok, day, ts)", "TIMESTAMP"),
        ("IF(ok, NULL, account)", "TEXT"),
        ("COALESCE(day, '2026-01-31')", "DATE NOT NULL"),
        ("COALESCE(CAST(NULL AS DECIMAL(9, 5)), amount)", "DECIMAL(15, 5) NOT NULL"),
        ("NULLIF(id, 0)", "BIGINT"),
        ("rate IS DISTINCT FROM big", "BOOLEAN NOT NULL"),
        ("id IN (1, NULL)", "BOOLEAN"),
        ("SUM(id)", "HUGEINT"),
        ("SUM(amount / 3)", "DECIMAL(38, 12)"),
        ("COUNT(rate) FILTER (WHERE ok)", "BIGINT NOT NULL"),
    ],
)
def test_type_of_an_expression(expression, expected):
    assert spelt(view(f"SELECT {expression} AS x FROM s").columns[0]) == expected


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT SUM(amount) AS x FROM s GROUP BY ok", "DECIMAL(38, 2) NOT NULL"),
        ("SELECT SUM(amount) AS x, ok FROM s GROUP BY ALL", "DECIMAL(38, 2) NOT NULL"),
        ("SELECT SUM(amount) AS x, x AS y, 1 AS z FROM s GROUP BY ALL", "DECIMAL(38, 2)"),
        ("SELECT SUM(amount) AS x FROM s GROUP BY ()", "DECIMAL(38, 2)"),
        ("SELECT SUM(amount) FILTER (WHERE ok) AS x FROM s GROUP BY ok", "DECIMAL(38, 2)"),
        ("SELECT region FROM s JOIN w USING (account)", "TEXT NOT NULL"),
        ("SELECT region FROM s LEFT JOIN w USING (account)", "TEXT"),
        ("SELECT account FROM s LEFT JOIN w USING (account)", "TEXT NOT NULL"),
        ("SELECT NULL AS x FROM s UNION ALL SELECT account FROM s", "TEXT"),
        ("SELECT 0 AS x FROM s UNION ALL SELECT amount FROM s", "DECIMAL(12, 2) NOT NULL"),
    ],
)
def test_type_of_a_column(query, expected):
    assert spelt(view(query).columns[0]) == expected


@pytest.mark.parametrize(
    ("literal", "expected"),
    [
        ("DATE '1970-01-03'", Literal(2, DATE)),
        ("'1970-01-01 01:00:00.5+01'::TIMESTAMP", Literal(500_000, TIMESTAMP)),
        ("CAST(TIMESTAMP '1969-12-31 23:59:59' AS DATE)", Literal(-1, DATE)),
        ("CAST('-1.5' AS DECIMAL(5, 3))", Literal(-1500, decimal(5, 3))),
    ],
)
def test_value_of_a_literal(literal, expected):
    assert view(f"SELECT {literal} AS x FROM s").selects[0].columns == (expected,)


@pytest.mark.parametrize(
    ("query", "key"),
    [
        ("SELECT ok, account, COUNT(*) AS n FROM s GROUP BY account, 1, ok", "Account ok"),
        ("SELECT amount / 3 AS third, COUNT(*) AS n FROM s GROUP BY third, day", "third _key1"),
        ("SELECT COUNT(*) AS n FROM s", ""),
        ("SELECT price, day AS d, account FROM r WHERE price > 0", "account d"),
        ("SELECT price, day FROM r", "_key1 day"),
        ("SELECT account, 'a' AS side FROM w UNION ALL SELECT account, 'b' FROM r", "side account _key1"),
        ("SELECT account, 1 AS one FROM w UNION ALL SELECT account, 1.0 FROM w", "_key1 account"),
        ("SELECT account FROM w UNION ALL SELECT region FROM w", "_key1 _key2 _key3"),
        (
            "SELECT 'in' AS side, account, COUNT(*) AS n FROM s GROUP BY 1, 2 "
            "UNION ALL SELECT 'out', region, COUNT(*) FROM w GROUP BY ALL",
            "side Account",
        ),
    ],
)
def test_key_of_a_view(query, key):
    element = view(query)
    assert element.is_window
    assert [column.name for column in element.key_columns] == key.split()
    assert [column.hidden for column in element.columns] == [column.name[0] == "_" for column in element.columns]


def test_terms_on_the_streams_own_columns_come_before_any_lookup():
    steps = view("SELECT id FROM s JOIN w USING (account) WHERE n > 0 AND (ok AND id > 0)").selects[0].steps
    assert [type(step) for step in steps] == [Filter, Lookup, Filter]
    assert [columns_read(steps[n].condition) for n in (0, 2)] == [[8, 0], [11]]


@pytest.mark.parametrize(
    ("term", "comparison"),
    [
        ("s.day >= r.day", Function.GREATER_OR_EQUAL),
        ("r.day < s.day", Function.GREATER),
        ("r.day >= s.day", Function.LESS_OR_EQUAL),
        ("ts < r.day", Function.LESS),
    ],
)
def test_an_on_is_taken_apart(term, comparison):
    [lookup] = view(f"SELECT id FROM s ASOF JOIN r ON price > 0 AND {term} AND s.account = r.account").selects[0].steps
    assert [column for column, _ in lookup.keys] == [0]
    assert (lookup.as_of.column, lookup.as_of.comparison, lookup.as_of.value.type) == (1, comparison, DATE)
    assert lookup.condition.sql == "price > 0"


def test_an_instant_equals_a_date_only_at_midnight():
    [lookup] = view("SELECT id FROM s JOIN r ON r.account = s.account AND r.day = ts").selects[0].steps
    assert lookup.keys[1][1].type == DATE
    assert lookup.condition.sql == "r.day = ts"


def test_star_shows_a_using_column_once_and_no_hidden_one():
    compiled = program("""
        CREATE VIEW prices AS SELECT price FROM r;
        CREATE VIEW again AS SELECT * FROM prices;
        CREATE VIEW joined AS SELECT * FROM s JOIN w USING (account);
        CREATE VIEW looked_up AS SELECT x.*, id FROM s JOIN w x USING (account);
    """)
    names = {element.name: [column.name for column in element.visible_columns] for element in compiled.elements}
    assert names["again"] == ["price"]
    assert names["joined"] == [*names["s"], "region", "n"]
    assert names["looked_up"] == ["account", "region", "n", "id"]


def test_a_miss_parks_unless_a_stream_feeds_the_window():
    compiled = program("""
        CREATE VIEW regions AS SELECT region, COUNT(*) AS n FROM w GROUP BY region;
        CREATE VIEW totals AS SELECT account, SUM(amount) AS total FROM s GROUP BY account;
        CREATE VIEW large AS SELECT * FROM totals WHERE total > 100;
        CREATE VIEW awaited WITH (missing = 'park') AS SELECT * FROM totals;
        CREATE WINDOW strict (k TEXT PRIMARY KEY) WITH (missing = 'reject');
    """)
    assert [e.name for e in compiled.elements if e.is_window and not e.parks] == ["strict", "totals", "large"]


def test_options_name_columns_in_any_case():
    element = program(
        "CREATE STREAM t (a TEXT, b DATE) WITH (event_time = B, common_key = (b, a), timestamp_unit = 'ms')"
    )["T"]
    assert (element.event_time, element.common_key, element.timestamp_unit) == (1, (1, 0), "ms")


def test_statements_may_come_in_any_order_and_file():
    compiled = compile_program(
        {
            "a.sql": "CREATE VIEW Third AS SELECT X FROM SECOND; CREATE LOCAL VIEW second AS SELECT x FROM first;",
            "b.sql": "create stream First (x bigint)",
        }
    )
    assert [(e.name, e.access) for e in compiled.elements] == [
        ("First", Access.INPUT),
        ("second", Access.LOCAL),
        ("Third", Access.OUTPUT),
    ]
    assert (compiled["third"].selects[0].source, compiled["third"].columns[0].name) == ("second", "x")


def test_a_rule_fills_every_column_in_the_targets_types():
    [rule] = program("""
        CREATE OUTPUT STREAM t (note TEXT, usd DECIMAL(9, 2), rate DECIMAL(3, 1), at TIMESTAMP);
        INSERT INTO t (at, rate, usd) SELECT day, 1.50, amount FROM s;
    """).rules
    note, usd, rate, at = rule.select.columns
    assert (note.value, usd.function, rate.value, at.type) == (None, Function.CAST, 15, TIMESTAMP)


def test_a_check_spells_its_keys_and_aggregates():
    [check] = program("CREATE CHECK c ON s (SUM(amount) /* net */ = 0 OR COUNT(*) = 1) GROUP BY account, day").checks
    assert check.sql == "SUM(amount) = 0 OR COUNT(*) = 1"
    assert check.names == ("account", "day", "SUM(amount)", "COUNT(*)")
    assert columns_read(check.condition) == [2, 3]


def test_the_fingerprint_ignores_layout_and_nothing_else():
    def fingerprint(text):
        return program(text).fingerprint

    original = fingerprint("CREATE VIEW v AS SELECT id AS n FROM s WHERE account = 'a'")
    assert original == fingerprint("-- Why.\ncreate view v as\n  select ID as n from S where account='a';")
    assert original != fingerprint("CREATE VIEW v AS SELECT id AS n FROM s WHERE account = 'A'")
    assert original != fingerprint("CREATE VIEW v AS SELECT id AS N FROM s WHERE account = 'a'")


@pytest.mark.parametrize(
    ("query", "key"),
    [
        ("SELECT day, w.account FROM w JOIN r USING (account)", "account day"),
        ("SELECT day, GROUPING(day) AS level, SUM(price) AS x FROM r GROUP BY ROLLUP (day)", "day level"),
        ("SELECT account, id FROM s QUALIFY row_number() OVER (PARTITION BY account ORDER BY ts) = 1", "Account"),
        ("SELECT account FROM w WHERE EXISTS (SELECT 1 FROM r WHERE price > n)", "account"),
        ("SELECT DISTINCT ok, day FROM s", "ok day"),
    ],
)
def test_key_of_a_view_with_parts(query, key):
    assert " ".join(column.name for column in view(query).key_columns) == key


@pytest.mark.parametrize(
    ("subquery", "is_grouped"),
    [
        ("SELECT SUM(price) FROM r WHERE r.account = s.account", True),
        ("SELECT SUM(1 / price) FROM r WHERE r.account = s.account", False),
        ("SELECT SUM(price) FROM r WHERE r.account = s.account AND r.day < s.day", False),
        ("SELECT SUM(n) FROM w WHERE w.account = s.account", False),
    ],
)
def test_a_subquery_is_grouped_ahead_only_where_that_helps_and_cannot_reject(subquery, is_grouped):
    [lookup] = view(f"SELECT ({subquery}) AS x FROM s").selects[0].lookups
    assert bool(lookup.aggregates) is not is_grouped


def test_a_ranking_is_bounded_by_the_query_that_reads_it():
    compiled = program("""
        CREATE VIEW v AS
        WITH latest AS (SELECT *, row_number() OVER (PARTITION BY account ORDER BY day DESC) AS place FROM r)
        SELECT price FROM s LEFT JOIN latest l ON l.account = s.account AND l.place <= 2""")
    assert [element.top.limit for element in compiled.elements if element.top] == [2]


def test_a_comma_join_finds_rows_by_the_equalities_of_its_where():
    [lookup] = view("SELECT id FROM s, w WHERE w.n = s.id AND region > s.account").selects[0].lookups
    assert lookup.cross
    assert [column for column, _ in lookup.keys] == [2]


def test_windows_are_lenient_downstream_of_a_change_that_no_event_makes():
    compiled = program("""
        CREATE VIEW recent WITH (retention_rows = 9) AS SELECT account, amount FROM s;
        CREATE VIEW sums AS SELECT account, SUM(amount) AS total, COUNT(*) AS n FROM recent GROUP BY account;
        CREATE VIEW safe AS SELECT COALESCE(1 / amount, 0) AS x FROM recent;
        CREATE VIEW gone AS SELECT account, SUM(amount) AS total FROM changes(recent) GROUP BY account;
        CREATE VIEW whole AS SELECT COUNT(*) AS n FROM s""")
    assert [element.name for element in compiled.elements if element.lenient] == ["sums", "safe", "whole"]
    assert [column.nullable for column in compiled["sums"].columns] == [False, True, False]
    assert compiled["safe"].selects[0].columns[0].arguments[0].function is Function.COALESCE


def test_only_a_rule_that_closes_a_loop_has_its_targets_max_depth():
    compiled = program("""
        CREATE STREAM a (n BIGINT) WITH (max_depth = 3); CREATE STREAM b (n BIGINT);
        INSERT INTO a SELECT id FROM s; INSERT INTO a SELECT n FROM b; INSERT INTO b SELECT n FROM a""")
    assert [rule.max_depth for rule in compiled.rules] == [None, 3, None]
