"""What Logic Text computes. Most rows share one program and one record."""

import re
from pathlib import Path

import pytest

from postline.daemon.testing import Driver, run_scenario
from postline.views.sql import compile_program

DECLARATIONS = """
CREATE STREAM s (
    name TEXT, qty BIGINT, amt DECIMAL(9, 2), day DATE, ts TIMESTAMP, code TEXT, ymd BIGINT, long TEXT, nothing TEXT,
    zero BIGINT, mask TEXT);
CREATE WINDOW customers (name TEXT PRIMARY KEY, tier TEXT, "limit" DECIMAL(9, 2), since DATE);
CREATE WINDOW rates (kind TEXT, start DATE, finish DATE, rate DECIMAL(5, 2), note TEXT, PRIMARY KEY (kind, start))
    WITH (back_dated = 'keep');
CREATE WINDOW notes (note TEXT PRIMARY KEY, says TEXT);
"""
TODAY = "logic($$ COLUMN = RUNDAY() $$)"
FROM = f"""FROM s LEFT JOIN customers Cust ON Cust.name = s.name
    ASOF LEFT JOIN rates Fx ON kind = 'SPOT' AND {TODAY} >= start AND (finish IS NULL OR {TODAY} <= finish)
    LEFT JOIN notes ON notes.note = Fx.note"""
RECORD = {"name": "OAK   ", "qty": 4, "amt": "10.50", "day": "2024-01-31", "ts": "2024-01-31 09:00:00", "code": "0042"}
RECORD |= {"ymd": 20240131, "long": "A RATHER LONG NAME  ", "zero": 0, "mask": "^O.*$  "}
RATES = [
    {"kind": "SPOT", "start": "2024-01-01", "finish": "2024-01-31", "rate": "1.10", "note": "a"},
    {"kind": "SPOT", "start": "2024-02-01", "rate": "1.20", "note": "b"},
    {"kind": "FWD", "start": "2024-01-01", "finish": "2024-01-31", "rate": "2.00"},
]

# The text, what follows it in the call, and the result.
EXAMPLES = [
    ('SELECTIF({NAME} = "OAK")', "", True),
    ('SELECTIF({NAME} ENDS_WITH "AK")', "", False),
    ("IF {QTY} > 9 THEN SELECT ENDIF", "", False),
    ("IF {QTY} > 9 THEN SKIP ENDIF", "", True),
    ("SELECTIF({QTY} = 4 OR {QTY} = 5 AND {AMT} < 0)", "", True),
    ('SELECTIF({Cust.TIER} <> "A")', "", False),
    ('SELECTIF(NOT {Cust.TIER} = "A")', "", True),
    ('SKIPIF({Cust.TIER} <> "A")', "", True),
    ("COLUMN = 1 + {QTY} * 2", "", 9),
    ("COLUMN = {AMT} / {QTY}", "places := 2", "2.62"),
    ("COLUMN = {AMT} + {Cust.LIMIT}", "", "0.00"),
    ("COLUMN = {AMT} * {Fx.RATE, {DAY}}", "places := 2", "11.55"),
    ("COLUMN = {AMT} * {Fx.RATE}", "places := 2", "12.60"),
    ('COLUMN = {NAME} & "/"', "width := 8", "OAK   / "),
    ("COLUMN = SUBSTR({NAME}, 2, 2)", "", "AK"),
    ("COLUMN = {QTY}", "width := 3", "004"),
    ('COLUMN = ALL("=")', "width := 4", "===="),
    ("COLUMN = RUNMONTH(-3)", "", 202312),
    ("COLUMN = DAYSBETWEEN({DAY}, RUNDAY())", "", 44),
    ('COLUMN = MONTHSBETWEEN({DAY}, "20240201")', "", 1),
]
VALUES = [
    ("column = -{ amt } / {qty} ' lower case \r\n \\ dropped", "", "-2.625000000000"),
    ("COLUMN = (1 + {qty}) * 2 - 3 - +1", "", 6),
    ("COLUMN = {qty}", "places := 2", "4.00"),
    ("COLUMN = <ZONED>{code} + 1", "", 43),
    ("COLUMN = <NODTF>{day} + 1", "", 20240132),
    ("COLUMN = {day} + 1", "", "2024-02-01"),
    ("COLUMN = {name}", "width := 2", "OA"),
    ("COLUMN = {day}", "width := 9", "20240131 "),
    ("COLUMN = {cust.tier}", "width := 2", "  "),
    ('COLUMN = {cust.tier} & "x"', "", ""),
    ("COLUMN = {cust.since}", "", None),
    ('COLUMN = {nothing} & "x"', "", None),
    ('COLUMN = LEFT({name}, 2) & RIGHT({ymd}, 2) & REPEAT("ab", 2) & CURRENT({code})', "", "OA31abab0042"),
    ("IF {qty} = 5 THEN COLUMN = 7 ENDIF", "", 0),
    ("IF {qty} = 5 THEN COLUMN = 7 ENDIF", "qty + 1", 5),
    ("COLUMN = 7", "amt", "7.00"),
    ("IF {qty} = 4 THEN ELSE COLUMN = {name} ENDIF", "", ""),
    ('IF {qty} = 5 THEN COLUMN = {day} ELSE COLUMN = "20200229" ENDIF', "", "2020-02-29"),
    ("IF {qty} = 5 THEN COLUMN = {day} ELSE COLUMN = 0 ENDIF", "", None),
    ("IF {zero} <> 0 THEN COLUMN = 1 / {zero} ELSE COLUMN = 2 ENDIF", "places := 0", 2),
    ('COLUMN = {fx.rate, "20231231"}', "", "0.00"),
    ("COLUMN = {fx.rate, ymd}", "", "1.10"),
    ("COLUMN = {fx.rate, {ts}}", "", "1.10"),
    ("COLUMN = {fx.rate, {code}}", "", "0.00"),
    ('COLUMN = {fx.rate; $kind = "FWD"}', "", "0.00"),
    ('COLUMN = {fx.rate, {day}; $KIND = "FWD"}', "", "2.00"),
    ('COLUMN = {fx.note, {day}; $kind = "FWD"}', "", None),
    ("COLUMN = {fx.rate, {fx.start, {day}}}", "", "1.10"),
    ("COLUMN = {notes.says} & {notes.says, {day}}", "", "lateearly"),
    ("COLUMN = BATCHDATE(-15)", "", "2024-02-29"),
    ("COLUMN = RUNYEAR(1) + FISCALYEAR()", "fiscal_date := DATE '2000-01-01'", 4025),
    ("COLUMN = FISCALMONTH(1)", "run_date := day", 202402),
    ('COLUMN = DATE("2024060", CCYYDDD)', "", "2024-02-29"),
    ('COLUMN = DATE("0315", MMDD)', "width := 4", "0315"),
    ('COLUMN = YEARSBETWEEN({ymd}, "20231231") * 100 + MONTHSBETWEEN({day}, "20250101")', "", -88),
]
TRUE = [
    '{long} = "A RATHER LONG NAME" AND {long} > "A RATHER" AND {name} >= "OAK" AND {name} <= "OAK"',
    '{name} CONTAINS "AK " AND {name} BEGINS_WITH "O" AND "xOAK   " ENDS_WITH {name}',
    '{name} LIKE "O.K" AND {name} MATCHES "^*K$" AND {name} LIKE {mask} AND "5%" LIKE ".%"',
    'SUBSTR({code}, 1, 2) = ALL("0")',
    '{code} > {qty} AND {day} < "99999999" AND {day} <> " " AND "00000000" < RUNDAY(1)',
    '{day} = "20240131" AND {day} = 20240131 AND {day} = {ymd} AND {day} = {ts} AND {day} > {code}',
    '{day} = RUNMONTH(-2) AND {day} = RUNYEAR() AND {day} = DATE("0131", MMDD)',
    '{day} < DATE("010224", DDMMYY) AND RUNPERIOD() = "202403"',
    "{day} = Q1(2024) AND Q1() = RUNQUARTER() AND {day} <> FISCALQUARTER(1)",
    "ISNUMERIC({code}) AND ISNUMERIC({amt}) AND ISNOTNUMERIC({name}) AND ISNOTNUMERIC({nothing})",
    "ISNULL({nothing}) AND ISNOTNULL({zero}) AND ISNOTSPACES({name}) AND ISSPACES(RIGHT({name}, 3))",
    'ISFOUND({fx}) AND ISNOTFOUND({cust}) AND ISNOTFOUND({fx, "20200101"}) AND ISFOUND({fx, {day}; $kind = "FWD"})',
    '{cust.tier} = "A" OR NOT {nothing} <> "A"',
]
FALSE = [
    '{name} = "OA" OR {name} = "oak" OR {long} = "A RATHER LONG" OR {long} < "A RATHER LONG NAME"',
    '{name} LIKE "O." OR {name} LIKE "O_K" OR {name} LIKE "%" OR {code} = ALL("0")',
    "ISNULL({cust.tier}) OR ISNOTNULL({cust.tier}) OR ISNOTSPACES({cust.tier}) OR {cust.limit} + 1 <> 0",
    '{cust.tier} = "A" AND 1 / {zero} = 1',
]
ROWS = [*EXAMPLES, *VALUES]
ROWS += [(f"SELECTIF({text})", "", result) for result, texts in ((True, TRUE), (False, FALSE)) for text in texts]


def call(text, options=""):
    return f"logic($$ {text} $${options and ', '}{options})"


def shown(driver, name):
    return [" ".join(map(str, row.values())) for row in driver.rows(name)]


@pytest.fixture(scope="module")
def computed():
    columns = ", ".join(f"{call(text, options)} AS c{n}" for n, (text, options, _) in enumerate(ROWS))
    driver = Driver(f"{DECLARATIONS} CREATE VIEW v AS SELECT {columns} {FROM}")
    driver.set_time("2024-03-15 23:59:59")
    driver.post("rates", *RATES)
    driver.post("notes", {"note": "a", "says": "early"}, {"note": "b", "says": "late"})
    assert list(map(str, driver.post("s", RECORD))) == ["posted"]
    return list(driver.rows("v")[0].values())


def test_each_value_and_filter(computed):
    results = {(text, options): str(value) for (text, options, _), value in zip(ROWS, computed, strict=True)}
    assert results == {(text, options): str(result) for text, options, result in ROWS}


@pytest.fixture(scope="module")
def views():
    return Driver("""
        CREATE STREAM s (k TEXT, qty BIGINT, amt DECIMAL(9, 2));
        CREATE STREAM t (n BIGINT, code TEXT);
        CREATE WINDOW w (k TEXT PRIMARY KEY);
        CREATE OUTPUT STREAM heads (k TEXT, label TEXT);
        CREATE OUTPUT STREAM dropped (k TEXT, qty BIGINT, amt DECIMAL(9, 2));
        CREATE VIEW twice AS SELECT k, amt FROM s
            QUALIFY logic($$ WRITE(SOURCE=DATA) COL.2 = 0 - {AMT} WRITE(SOURCE=DATA) $$);
        CREATE VIEW totals AS
            SELECT k, SUM(qty) AS qty,
                   logic($$ IF COL.2 > 0 THEN COLUMN = COL.3 / COL.2 ENDIF $$, SUM(amt), places := 2) AS price
            FROM s GROUP BY k HAVING logic($$ SKIPIF(COL.3 = 0) $$);
        CREATE VIEW changed AS
            SELECT logic($$ COLUMN = {k} IF {k} <> PRIOR({k}) THEN WRITE(DEST=FILE={heads.disk}) ENDIF $$) AS key,
                   logic($$ COLUMN = PRIOR({qty}) IF COL.2 = 9 THEN COL.1 = "after" ENDIF $$) AS before,
                   key || '!' AS loud
            FROM s WHERE logic($$ IF {qty} = 9 THEN WRITE(SOURCE=INPUT, DEST=FILE={dropped}) SKIP ENDIF $$);
        CREATE VIEW daily AS
            SELECT logic($$ COLUMN = RUNDAY() $$) AS day, COUNT(*) AS n FROM s GROUP BY ALL;
        CREATE VIEW guarded AS SELECT n FROM t LEFT JOIN w ON w.k = t.code
            WHERE logic($$ SELECTIF(ISFOUND({w}) AND 10 / {n} > 1) $$);
        CREATE VIEW narrow AS SELECT logic($$ COLUMN = {n} $$, width := 2) AS n, logic($$
            IF {code} BEGINS_WITH "1" THEN COLUMN = <ZONED>{code} ENDIF $$) AS code FROM t;
    """)


@pytest.fixture
def driver(views):
    views.reset()
    return views


def sales(*rows):
    return [dict(zip(("k", "qty", "amt"), row, strict=True)) for row in rows]


def test_output_logic_writes_the_columns_as_they_stand(driver):
    driver.post("s", *sales(("a", 4, "10.50")))
    assert shown(driver, "twice") == ["a 10.50", "a -10.50"]


def test_a_format_calculation_keeps_an_unassigned_value_and_a_format_filter_drops_groups(driver):
    driver.post("s", *sales(("a", 1, 4), ("a", 3, 6), ("b", 1, 5), ("b", 1, -5), ("c", 0, 7)))
    assert shown(driver, "totals") == ["a 4 2.50", "c 0 7.00"]


def test_prior_sees_records_that_were_not_selected_and_outlasts_a_restart(driver):
    driver.post("s", *sales(("a", 1, 0), ("a", 9, 0)))
    driver.restart()
    driver.post("s", *sales(("b", None, 0), ("b", 2, 0)))
    assert shown(driver, "changed") == ["a 1 a!", "after 9 after!", "b None b!"]
    assert shown(driver, "heads") == ["b None"]
    assert shown(driver, "dropped") == ["a 9 0.00"]


def test_the_run_date_is_that_of_each_pass_and_a_replay_agrees(driver):
    entries = []
    for moment in ("2024-03-15 00:00", "2024-03-15 23:59:59", "2024-03-16 00:00"):
        driver.set_time(moment)
        driver.post("s", *sales(("a", 1, 1)))
        entries.append(driver.entry)
    assert shown(driver, "daily") == ["2024-03-15 2", "2024-03-16 1"]
    driver.reset()
    for entry in entries:
        driver.books.replay(entry)
    assert shown(driver, "daily") == ["2024-03-15 2", "2024-03-16 1"]


def test_only_what_is_reached_can_reject(driver):
    driver.post("w", {"k": "known"})
    records = [(0, "other"), (5, "known"), (0, "known"), (100, ""), (-1, ""), (1, "1.5")]
    verdicts = driver.post("t", *({"n": n, "code": code} for n, code in records))
    assert [str(verdict).split(":")[0] for verdict in verdicts] == ["posted"] * 2 + ["rejected arithmetic"] * 4
    assert shown(driver, "guarded") == ["5"]
    assert "10 / {n}" in driver.rejects()[0]["reason"]


def test_a_module_writes_to_the_streams_that_it_knows():
    module = """CREATE STREAM given (n BIGINT); CREATE OUTPUT STREAM odd (n BIGINT);
        CREATE VIEW v AS SELECT n FROM given QUALIFY logic($$ IF {n} > 1 THEN WRITE(DEST=FILE={odd}) ENDIF $$);"""
    loader = "CREATE STREAM s (n BIGINT); LOAD MODULE m AS one IN (given = s);"
    program = compile_program({"views.sql": loader}, {"m": module})
    assert [rule.target for rule in program.rules] == ["one_odd"]


def test_the_scenarios_of_the_manual(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/logic-text.md").read_text()
    sql, scenarios = (re.findall(rf"```{language}\n(.*?)```", manual, re.DOTALL) for language in ("sql", "text"))
    driver = Driver("".join(sql))
    assert scenarios
    for number, scenario in enumerate(scenarios):
        (path := tmp_path / f"{number}.scenario").write_text(scenario)
        driver.reset()
        run_scenario(driver, path)
