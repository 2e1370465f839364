"""What DuckDB is allowed, how its faults are put, and how its values are spelled."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from postline.daemon.client.values import typed_rows
from postline.daemon.errors import UserError
from postline.daemon.query.limits import Limits, QueryError
from postline.daemon.query.statement import Statement
from postline.views.sql import compile_program
from tests.daemon.query.asking import ask

PROGRAM = compile_program(
    {
        "views.sql": """CREATE STREAM moves (id BIGINT, amount DECIMAL(9, 2));
        CREATE LOCAL VIEW secret AS SELECT id FROM moves;
        CREATE STREAM fed (id BIGINT);
        INSERT INTO fed SELECT id FROM secret;"""
    }
)
SPELLINGS = {
    "1.50": "1.50",
    "-0.5::DECIMAL(2, 2)": "-0.50",
    "{'a': [1.50, NULL], 'it''s': NULL, 'b': [[1], []]}": {"a": ["1.50", None], "it's": None, "b": [[1], []]},
    "[{'a': 1}, NULL]": [{"a": 1}, None],
    "(1, 2.0)": [1, "2.0"],
    "MAP {1: 2.0}": [{"key": 1, "value": "2.0"}],
    "170141183460469231731687303715884105727": 2**127 - 1,
    "['nan'::DOUBLE, -('nan'::DOUBLE), '-inf', 0.1, 1e300]": ["nan", "nan", "-inf", 0.1, 1e300],
    "INTERVAL '-14 months 2 days 30 seconds'": "P-1Y-2M2DT30S",
    "[INTERVAL 0 DAY, INTERVAL '-0.5 second', INTERVAL '100 hours 1 minute']": ["PT0S", "PT-0.5S", "PT100H1M"],
    "[TIMESTAMPTZ '2026-01-01 01:00:00.5+01', 'infinity']": ["2026-01-01T00:00:00.500000Z", "infinity"],
    "TIMESTAMP '2026-01-01 00:00:10'": "2026-01-01T00:00:10Z",
    "TIME '1:2:3'": "01:02:03",
    "'\\xff'::BLOB": "\\xFF",
    "'a\"' || chr(0) || chr(10)": 'a"\0\n',
    "NULL": None,
}


def test_values_are_spelled_exactly():
    (row,) = ask("SELECT " + ", ".join(f"{sql} AS v" for sql in SPELLINGS) + "; -- The end;", PROGRAM)
    assert list(row.values()) == list(SPELLINGS.values())
    assert list(row)[:3] == ["v", "v_1", "v_2"]


def test_a_client_types_what_python_can_hold():
    types = {"day": "DATE", "ts": "TIMESTAMP", "sum": "DECIMAL(9, 2)", "all": "DECIMAL(9,2)[]", "x": "DOUBLE"}
    lines = b'{"day":"2026-01-01","ts":"2026-01-01T00:00:00Z","sum":"1.50","all":["1.50"],"x":"inf"}\n'
    first, second = typed_rows(types, lines + b'{"day":"infinity","ts":null,"sum":null,"all":null,"x":1}\n')
    time = datetime(2026, 1, 1, tzinfo=UTC)
    assert list(first.values()) == [date(2026, 1, 1), time, Decimal("1.50"), ["1.50"], float("inf")]
    assert list(second.values()) == ["infinity", None, None, None, 1.0]


def test_the_order_holds_and_tables_are_listed():
    rows = ask("SELECT range AS n, ';' AS \"é;\" FROM range(5000) ORDER BY n DESC;", PROGRAM)
    assert [row["n"] for row in rows] == list(reversed(range(5000)))
    assert ask("SHOW TABLES", PROGRAM) == [{"name": "moves"}]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT 'é',\n amont FROM moves", "query:2:2: There is no column amont. Did you mean amount?\n  2 |  amont"),
        ("SELECT 'é' FROM mvoes", "query:1:17: There is no window or stream mvoes. Did you mean moves?"),
        ("SELECT summ(1)", 'query:1:8: Scalar Function with name summ does not exist! Did you mean "sum"?'),
        ("SELECT 'é' +* FROM", "query:1:15: syntax error"),
        ("SELECT 'é', 'x'::INT", "query:1:16: Could not convert string 'x'"),
        ("FROM secret", "query:1:6: secret is LOCAL"),
        ("FROM fed", "query:1:6: fed is an INPUT, so the log lacks what INSERT INTO writes"),
        ("SELECT TIMESTAMP '2026-01-01 00:00+02:00'", "query:1:8: DuckDB would ignore the offset"),
        ("SELECT " + "(" * 2000 + "1" + ")" * 2000, "The query is nested too deeply."),
        ("SELECT " + "1 + " * 900 + "1", "The query is nested too deeply."),
        ("", "A query is one SELECT"),
        ("SELECT 1; SELECT 2", "A query is one SELECT"),
        ("SET threads = 8", "A query is one SELECT"),
        ("WITH gone AS (DELETE FROM moves RETURNING *) FROM gone", "A query is one SELECT"),
        ("FROM duckdb_settings()", "query:1:6: A query reads only the program's data"),
        ("SELECT current_setting('secret_directory')", "query:1:8: A query reads only the program's data"),
        ("FROM information_schema.tables", "query:1:6: There is no window or stream information_schema.tables."),
    ],
    ids=lambda value: value[:30],
)
def test_faults(sql, message):
    with pytest.raises(QueryError) as caught:
        ask(sql, PROGRAM)
    assert (caught.value.status, str(caught.value)[: len(message)]) == (400, message)


def test_no_file_is_reached_even_if_vetting_misses_it(tmp_path, monkeypatch):
    (file := tmp_path / "own.csv").write_text("a\n1\n")
    for sql in (f"FROM read_csv('{file}')", f"FROM '{file}'", f"COPY (SELECT 1) TO '{tmp_path}/new.csv'"):
        with pytest.raises(QueryError, match=r"is refused|no window or stream|one SELECT"):
            ask(sql, PROGRAM)
        with monkeypatch.context() as patch, pytest.raises(QueryError, match="disabled by configuration"):
            patch.setattr(Statement, "tables", lambda *_: [])
            ask(sql, PROGRAM)
    assert list(tmp_path.iterdir()) == [file]


def test_limits_come_from_the_environment():
    assert Limits.of({"POSTLINE_QUERY_SECONDS": "5", "POSTLINE_QUERY_RESULT_MIB": ""}) == Limits(seconds=5)
    for text in ("0", "1.5", "1GB"):
        with pytest.raises(UserError, match="POSTLINE_QUERY_MEMORY_MIB must be a whole number"):
            Limits.of({"POSTLINE_QUERY_MEMORY_MIB": text})
