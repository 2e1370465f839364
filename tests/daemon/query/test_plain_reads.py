"""The engine's answers to plain reads are DuckDB's."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import cycle, islice

import duckdb
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postline.daemon.query import spelling
from postline.daemon.query.plain_reads import PlainRead
from postline.daemon.query.plain_syntax import NotPlain
from postline.views.sql import compile_program

PROGRAM = compile_program(
    {
        "views.sql": """CREATE WINDOW w (Name TEXT, n BIGINT, cents DECIMAL(4, 2), wide DECIMAL(38, 18),
        part DECIMAL(2, 2), day DATE, ts TIMESTAMP, flag BOOLEAN, x DOUBLE, PRIMARY KEY (Name, n));"""
    }
)
VALUES = {
    "Name": ["", "a", "A", "it's", 'é"\n\\', "a ", "\U0001f600"],
    "n": range(-3, 40),
    "cents": [None, *map(Decimal, ["1.5", "-1.5", "0", "99.99"])],
    "wide": [None, *map(Decimal, ["1", "1.5", "9" * 20])],
    "part": [None, *map(Decimal, ["0.5", "-0.01"])],
    "day": [None, date(2026, 3, 31), date(2026, 4, 1), date(1, 1, 1)],
    "ts": [None, datetime(2026, 3, 31, tzinfo=UTC), datetime(2026, 3, 31, 22, 0, 0, 500, tzinfo=UTC), datetime.min],
    "flag": [None, True, False],
    "x": [None, 1.0, 0.1, float("nan"), float("-inf"), 1e300],
}
ROWS = pa.table(
    {name: list(islice(cycle(values), 43)) for name, values in VALUES.items()},
    pa.schema(column.arrow for column in PROGRAM["w"].columns),
)
NUMBERS = ["0", "1", "-3", "1.5", "-1.50", "1.500", "0.5", "100", "007", "1e0", "9" * 18, "9" * 20, "'1'", "NULL"]
DAYS = ["'2026-03-31'", "DATE '2026-04-01'", "'2026-02-30'", "'0001-01-01'", "TIMESTAMP '2026-03-31 00:00:01'"]
TIMES = ["'2026-04-01T00:00:00.0005+02:00'", "TIMESTAMPTZ '2026-03-31 22:00:00.000500Z'", "'2026-03-31 24:00:00'"]
LITERALS = {
    "name": ["''", "'a'", "'A'", "'it''s'", "'é'", "'\uffff'", "1"],
    **dict.fromkeys(["n", "cents", "wide", "part", "x"], NUMBERS),
    "day": DAYS,
    "ts": DAYS + TIMES,
    "flag": ["TRUE", "false", "1"],
}


@st.composite
def conditions(draw):
    column = draw(st.sampled_from([*LITERALS, "name", "n"]))
    first, second = (draw(st.sampled_from(LITERALS[column])) for _ in range(2))
    forms = [f"{sign}{gap}{first}" for sign in ("=", "<>", "!=", "<", "<=", ">", ">=") for gap in ("", " ")]
    forms += [f"IN ({first}, {second})", f"between {first} AND {second}"] * 4 + ["IS NULL", "IS NOT NULL"]
    return draw(st.sampled_from(["{}", "w.{}", '"{}"'])).format(column) + " " + draw(st.sampled_from(forms))


@pytest.fixture(scope="module")
def judge():
    connection = duckdb.connect(config={"threads": 1})
    connection.execute("SET TimeZone = 'UTC'")
    connection.register("given", ROWS)
    connection.execute("CREATE TABLE w AS FROM given")
    return connection


def assert_as_duckdb(judge, sql, read):
    relation = judge.sql(sql)
    values = [f"#{number + 1}" for number in range(len(relation.columns))]
    spelled = relation.project(spelling.json_object(relation.columns, values, relation.types))
    wanted = [json.loads(line) for (line,) in spelled.fetchall()]
    rows = ROWS
    if (keys := read.keys()) is not None:
        rows = ROWS.filter([key in keys.to_pylist() for key in ROWS.select(["Name", "n"]).to_pylist()])
    assert [json.loads(line) for line in b"".join(read.lines(rows)).splitlines()] == wanted
    assert list(read.types.items()) == list(zip(relation.columns, map(spelling.type_name, relation.types), strict=True))


@settings(max_examples=400)
@given(st.sampled_from(["n", 'N, NAME AS "a""b"']), st.lists(conditions(), min_size=1, max_size=2))
def test_whatever_the_engine_takes_it_answers_as_duckdb_would(judge, selected, tests):
    sql = f"SELECT {selected} FROM W WHERE {' AND '.join(tests)}"
    try:
        read = PlainRead(sql, PROGRAM)
    except NotPlain:
        return
    assert_as_duckdb(judge, sql, read)


@pytest.mark.parametrize(
    ("sql", "keys"),
    [
        ("select * from w;", None),
        ("SELECT x, ts, flag, day, part, wide, cents FROM w LIMIT 7", None),
        ("SELECT * FROM w LIMIT 0", None),
        ("SELECT * FROM w WHERE name = 'a'", None),
        ("SELECT r.cents FROM w AS r WHERE r.name = 'a' AND n = -2", 1),
        ("SELECT n FROM w r WHERE name IN ('a', 'A', 'a') AND n IN (-2, -1, 5) AND cents < 2", 6),
        ("SELECT n FROM w WHERE name = 'a' AND n = -2 AND n = 5", 1),
        ("SELECT n FROM w WHERE ts > '2026-03-31' AND day BETWEEN '2026-01-01' AND '2026-12-31' AND flag = true", None),
    ],
)
def test_these_are_plain(judge, sql, keys):
    read = PlainRead(sql, PROGRAM)
    assert (None if read.keys() is None else read.keys().num_rows) == keys
    assert_as_duckdb(judge, sql, read)


@pytest.mark.parametrize(
    "sql",
    [
        "",
        "SELECT * FROM",
        "SELECT n, n FROM w",
        "SELECT w.n FROM w r",
        "SELECT n FROM w; SELECT 1",
        "SELECT n FROM w WHERE n = 1 OR n = 2",
        "SELECT n FROM w WHERE n = 1 --1",
        "SELECT n FROM w WHERE name = 'a'\n'b'",
        "SELECT n FROM w WHERE name = 'a",
        "SELECT n FROM w ORDER BY n",
        "SELECT n FROM w LIMIT 1 OFFSET 1",
        "SELECT n FROM w LIMIT 1%",
        "SELECT n AS m FROM w WHERE m = 1",
        "SELECT n FROM w semi",
    ],
)
def test_these_are_left_to_duckdb(sql):
    with pytest.raises(NotPlain):
        PlainRead(sql, PROGRAM)
