"""What the SQL front end refuses, where it points and what it says. In a case, «» marks each fault."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postline.views.faults import Fault, ProgramError
from postline.views.sql import compile_program, limits

DECLARATIONS = """
CREATE STREAM s (id BIGINT PRIMARY KEY, k TEXT, amount DECIMAL(12, 2), day DATE, ts TIMESTAMP, f DOUBLE, ok BOOLEAN);
CREATE WINDOW w (k TEXT PRIMARY KEY, n BIGINT);
CREATE WINDOW rates (k TEXT, day DATE, rate DECIMAL(30, 20), PRIMARY KEY (k, day)) WITH (back_dated = 'keep');
CREATE OUTPUT STREAM journal (k TEXT, usd DECIMAL(12, 2) NOT NULL);
CREATE VIEW balances AS SELECT k, SUM(usd) AS balance FROM journal GROUP BY k;
"""

QUERIES = """
SELECT SUM(«amuont») AS x FROM s                                  | Did you mean amount?
SELECT «nope» + ROUND(«nada», 2) AS x FROM s                      | There is no column
SELECT s.«amont» FROM s                                           | Did you mean amount?
SELECT «s».id FROM s AS t                                         | Did you mean t?
SELECT «k» FROM s JOIN w ON w.k = s.k                             | s.k or w.k
SELECT id FROM s WHERE k = «"memo"»                               | single quotes
SELECT anything FROM «balance»                                    | Did you mean balances?
SELECT «ROUDN»(amount, 2) AS x FROM s                             | Did you mean ROUND?
SELECT «ROUND(amount, 1, 2)» AS x FROM s                          | ROUND(x, [places])
SELECT «ROUND(amount, id)» AS x FROM s                            | whole number
SELECT CAST(amount AS «DECIMEL(3, 1)») AS x FROM s                | Did you mean DECIMAL?
SELECT «CAST(1000 AS DECIMAL(3))» AS x FROM s                     | too many digits
SELECT «f * amount» AS x FROM s                                   | CAST one
SELECT «rate * rate» AS x FROM rates                              | 40 places
SELECT «IF(ok, k, 1)» AS x FROM s                                 | do not mix
SELECT «0x1F» FROM s                                              | not a number
SELECT «1234567890123456789012345678901234567890» AS x FROM s     | at most 38 digits
SELECT id FROM s WHERE «day > '2026-02-30'»                       | not a DATE
SELECT id FROM s WHERE «amount»                                   | must be BOOLEAN
SELECT id FROM s WHERE «SUM(amount) > 0»                          | HAVING
SELECT id FROM s WHERE «id IN ()»                                 | one or more
SELECT * «EXCLUDE» (k) FROM s                                     | List the columns
SELECT «SUM(amount) OVER ()» AS x FROM s                          | UNBOUNDED PRECEDING
SELECT «SUM(SUM(amount))» AS x FROM s                             | cannot hold another
SELECT k, «amount» FROM s GROUP BY k                              | GROUP BY
SELECT k FROM s GROUP BY «2»                                      | no selected column 2
SELECT k, id AS «K» FROM s                                        | already a column
SELECT id AS «_op» FROM s                                         | reserved
SELECT k FROM s UNION ALL «SELECT» k FROM w                       | mix a stream and a window
SELECT k FROM s UNION ALL «SELECT» k, id FROM s                   | has 2 columns
SELECT k FROM s UNION ALL SELECT «id» FROM s                      | column 1
SELECT id FROM s «JOIN w»                                         | no condition
SELECT id FROM s «FULL JOIN w USING (k)»                          | FULL JOIN
SELECT id FROM s JOIN «journal» USING (k)                         | retention
SELECT id FROM s ASOF JOIN «w» USING (k)                          | back_dated = 'keep'
SELECT id FROM s «ASOF JOIN rates r ON r.k = s.k»                 | exactly one
SELECT id FROM s «ASOF JOIN rates r ON r.k = s.k AND ts > r.day»  | CAST
SELECT id FROM s JOIN w USING (k) JOIN «w» USING (k)              | another alias
SELECT k «FORM» s                                                 | Did you mean FROM?
SELECT k FROM s «GROPU» BY k                                      | Did you mean GROUP?
SELECT k FROM s «GROUP»                                           | Expected BY
SELECT k,«,» id FROM s                                            | Unexpected ','
SELECT k «AS», id FROM s                                          | a name
SELECT CASE «WHEN» ok 1 END AS x FROM s                           | no THEN
SELECT CAST«(»id AS BIGINT FROM s                                 | no )
SELECT k FROM s «WHERE»                                           | missing
SELECT k FROM s WHERE k = «'»open                                 | never closed
SELECT k FROM «v»                                                 | v reads v
SELECT k FROM s «ORDER BY» k                                      | needs a LIMIT
SELECT k FROM s «LIMIT» 3                                         | needs an ORDER BY
SELECT DISTINCT k FROM s ORDER BY «id» LIMIT 3                    | only selected columns
SELECT DISTINCT «ON» (k) id FROM s                                | QUALIFY
WITH «t» AS (SELECT k FROM s) SELECT k FROM s                     | Nothing reads
WITH «RECURSIVE» t AS (SELECT k FROM t) SELECT k FROM t           | ancestors
SELECT «id» FROM (SELECT k FROM s) t                              | no column id in t
SELECT n FROM w JOIN «s» USING (k)                                | retention
SELECT n FROM w «ASOF JOIN rates USING (k)»                       | is a lookup
SELECT id FROM s «NATURAL JOIN w»                                 | USING
SELECT 1 AS x FROM w, rates «FULL JOIN balances ON TRUE»          | CROSS JOIN for the comma
SELECT id FROM s JOIN w ON «EXISTS (SELECT 1 FROM rates)»         | Move it to WHERE
SELECT «(SELECT rate FROM rates r WHERE r.k = s.k)» AS x FROM s   | several rows
SELECT «(SELECT k, n FROM w)» AS x FROM s                         | Select one
SELECT «(SELECT SUM(usd) FROM journal WHERE usd < amount)» AS x FROM s | retention
SELECT (SELECT SUM(n) FROM w WHERE n = «s.id» GROUP BY k) AS x FROM s | only SELECT, FROM and WHERE
SELECT k FROM s GROUP BY k HAVING EXISTS (SELECT 1 FROM w WHERE n = «id») | neither in GROUP BY
SELECT «row_number() OVER (ORDER BY id)» AS x FROM s              | needs a bound
SELECT LAG(id) OVER (ORDER BY «ts») AS x FROM s                   | Leave ORDER BY out
SELECT «LAG(id, 65)» OVER () AS x FROM s                          | 0 to 64
SELECT «LAG(n)» OVER () AS x FROM w                               | rows of a window
SELECT «rank()» OVER (ORDER BY id) AS x FROM s                    | ROW_NUMBER
SELECT LAG(id) OVER () AS x FROM s WHERE «x > 0»                  | QUALIFY
SELECT «SUM(id ORDER BY ts)» AS x FROM s                          | no ORDER BY
«SELECT» GROUPING(id) AS x FROM s GROUP BY ROLLUP (k)             | only keys
SELECT k FROM s GROUP BY «CUBE (id, k, amount, day, ts, f, ok)»   | at most 64
SELECT «allocate(amount, id)» AS x FROM s                         | later join
SELECT «allocate(n, rate)» AS x FROM s JOIN rates USING (k) JOIN w USING (k) | later join
SELECT «allocate(amount / 3, n)» AS x FROM s CROSS JOIN w         | ROUND it
SELECT k FROM «changes(s)»                                        | is a stream
SELECT node FROM ancestors(rates, «k», k)                         | whole key
SELECT k FROM hop(s, ts, «INTERVAL '1 month'», INTERVAL '1 year') | in days
SELECT id FROM s, «UNNEST(k) AS t(x)»                             | STRUCT
"""

STATEMENTS = """
«CRAETE» STREAM t (a TEXT); CREATE VIEW v AS SELECT a FROM t      | Did you mean CREATE?
CREATE «STRAEM» t (a TEXT); CREATE VIEW v AS SELECT a FROM t      | Did you mean STREAM?
CREATE «TABLE» t (a TEXT)                                         | Use WINDOW
CREATE «OR» REPLACE VIEW v AS SELECT k FROM s                     | OR REPLACE
CREATE «TEMP» VIEW v AS SELECT k FROM s                           | Use LOCAL
CREATE «INPUT» VIEW v AS SELECT k FROM s                          | cannot be INPUT
CREATE STREAM t (a TEXT«)» CREATE VIEW v AS SELECT a FROM t       | ';'
CREATE STREAM t (a «TXET»); CREATE VIEW v AS SELECT a + 1 FROM t  | Did you mean TEXT?
CREATE STREAM t (a «VARCHAR(3)», b «DECIMAL(39, 2)»)              | takes
CREATE STREAM t (a BIGINT «DEFAULT» 0, b TEXT «UNIQUE»)           | is not supported. Use
CREATE STREAM t (a TEXT «REFERENCES» w (k))                       | JOIN
CREATE STREAM t (a TEXT, «A» TEXT)                                | already a column
CREATE STREAM t (a TEXT PRIMARY KEY, b TEXT «PRIMARY KEY»)        | PRIMARY KEY (a, b)
CREATE STREAM t (account TEXT, PRIMARY KEY («acount»))            | Did you mean account?
CREATE OUTPUT STREAM t (a TEXT «PRIMARY KEY»)                     | only an INPUT
CREATE WINDOW «t» (a TEXT)                                        | needs a PRIMARY KEY
CREATE STREAM «Journal» (a TEXT)                                  | already defined
CREATE STREAM «"../t"» (a TEXT); CREATE STREAM «_meta» (a TEXT)   | letters, digits
CREATE VIEW «Rejects» AS SELECT k FROM s                          | Choose another
CREATE STREAM t (a DATE) WITH («event_tme» = a)                   | Did you mean event_time?
CREATE STREAM t (a TEXT) WITH (event_time = «a»)                  | TIMESTAMP or a DATE
CREATE STREAM t (a TEXT) WITH («retention» = INTERVAL '1 day')    | on a view of it
CREATE STREAM t (a TEXT) WITH («missing» = 'park')                | is a stream
CREATE STREAM t (a TEXT) WITH (timestamp_unit = «'minutes'»)      | 'ms'
CREATE VIEW v WITH (missing = «'rejetc'») AS SELECT k FROM w      | Did you mean 'reject'?
CREATE VIEW v WITH (back_dated = «'restate'») AS SELECT k FROM w  | Only an INPUT window can restate
CREATE VIEW a AS SELECT k FROM b; CREATE VIEW b AS SELECT k FROM «a»  | a reads b reads a
INSERT INTO journal SELECT k, «amount * 0.19» FROM s              | ROUND(amount * 0.19, 2)
INSERT INTO journal SELECT k, «amount / 2» FROM s                 | ROUND(amount / 2, 2)
INSERT INTO journal SELECT k, «f» FROM s                          | CAST(f AS DECIMAL(12, 2))
INSERT INTO journal SELECT «amount», «k» FROM s                   | order of the columns
INSERT INTO journal SELECT k, «NULL» FROM s                       | NOT NULL
INSERT INTO «journal» (k) SELECT k FROM s                         | leaves out usd
INSERT INTO journal «SELECT» k FROM s                             | k, usd
INSERT INTO journal «SELECT» k, n FROM w                          | reads a stream
INSERT INTO journal «VALUES» ('a', 1)                             | VALUES
INSERT INTO «journal» SELECT * FROM journal                       | max_depth
INSERT INTO «balances» SELECT k, amount FROM s                    | is a view
INSERT INTO «s» (id) SELECT 1 FROM journal                        | PRIMARY KEY
CREATE CHECK c ON balances («SUM(balance) = 0»)                   | is a window
CREATE CHECK c ON journal («usd > 0») GROUP BY k                  | needs an aggregate
CREATE CHECK c ON journal (SUM(usd) = «usd»)                      | GROUP BY
CREATE CHECK c ON s (ok); CREATE CHECK «C» ON s (ok)              | already defined
CREATE STREAM t (a DATE PRIMARY KEY) WITH («retention» = '1 day') | event_time
CREATE VIEW v WITH («retention_rows» = 2) AS SELECT n FROM w GROUP BY n | over streams
CREATE VIEW v WITH (retention_rows = «0») AS SELECT k FROM s      | from 1
CREATE VIEW v WITH («emit» = 'final') AS SELECT ts FROM s GROUP BY ts | bucket of time
CREATE VIEW v WITH («lateness» = '1 hour') AS SELECT ts FROM s    | emit
CREATE VIEW v WITH («max_depth» = 2) AS SELECT ts FROM s          | INSERT INTO
CREATE OUTPUT STREAM t («l» STRUCT(a TEXT)[])                     | LOCAL stream
CREATE STREAM t (l STRUCT(a TEXT)[]); CREATE VIEW «v» AS SELECT l FROM t | UNNEST
CREATE STREAM t (l STRUCT(a TEXT)[]); CREATE CHECK c ON t («l» = l) | UNNEST
INSERT INTO w (k, _op) SELECT k, «'delte'» FROM s                 | Did you mean delete?
INSERT INTO «w» (n, _op) SELECT id, 'update' FROM s               | leaves out k
INSERT INTO «w» SELECT k, n + 1 FROM changes(w)                   | max_depth
CREATE CHECK c ON s («EXISTS (SELECT 1 FROM w)»)                  | in a view
"""


def faults_of(text):
    with pytest.raises(ProgramError) as raised:
        compile_program({"a.sql": DECLARATIONS, "b.sql": text})
    return raised.value.faults


def assert_refused(marked, words=""):
    text = re.sub("[«»]", "", marked)
    faults = faults_of(text)
    for fault in reversed(faults):
        assert (fault.file, fault.line) == ("b.sql", 1)
        assert words in fault.message
        start, end = fault.column - 1, fault.column - 1 + fault.length
        text = f"{text[:start]}«{text[start:end]}»{text[end:]}"
    assert text == marked


def cases(table):
    return [[part.strip() for part in line.split(" | ")] for line in table.strip().splitlines()]


@pytest.mark.parametrize(("query", "words"), cases(QUERIES))
def test_a_query_is_refused(query, words):
    assert_refused(f"CREATE VIEW v AS {query}", words)


@pytest.mark.parametrize(("statement", "words"), cases(STATEMENTS))
def test_a_statement_is_refused(statement, words):
    assert_refused(statement, words)


def test_faults_are_reported_together_and_none_follows_from_another():
    assert_refused(
        "CREATE VIEW a AS SELECT k, s.«amont» * 2 AS twice, id FROM s JOIN «ww» USING (k); "
        "CREATE VIEW b AS SELECT k, SUM(twice) AS total, SUM(«idd») AS ids FROM a GROUP BY k; "
        "CREATE VIEW c AS SELECT total FROM s JOIN b USING (k) WHERE «okay»; "
        "INSERT INTO journal SELECT 'x', total FROM c; "
        "CREATE CHECK positive ON c (total > «zero»)"
    )


def test_a_loop_through_views_and_rules_is_refused():
    assert_refused(
        "CREATE LOCAL STREAM t (k TEXT, usd DECIMAL(12, 2)); CREATE VIEW v AS SELECT * FROM t; "
        "INSERT INTO t SELECT * FROM journal; INSERT INTO «journal» SELECT * FROM v",
        "max_depth",
    )


POSTED = "INSERT INTO journal SELECT k, amount FROM s; "


@pytest.mark.parametrize(
    "rest",
    [
        "CREATE VIEW v AS SELECT balance FROM s JOIN balances USING (k); CREATE CHECK c ON «v» (balance > 0)",
        "CREATE VIEW v AS SELECT id FROM s JOIN balances USING (k) WHERE balance < 0; CREATE CHECK c ON «v» (FALSE)",
        "CREATE VIEW v AS SELECT (SELECT SUM(usd) FROM journal j WHERE j.k = s.k) AS x FROM s; "
        "CREATE CHECK c ON «v» (x > 0)",
        "CREATE VIEW b AS SELECT k, -balance AS debt FROM balances; "
        "CREATE VIEW u AS SELECT debt FROM s JOIN b USING (k); "
        "CREATE VIEW v AS SELECT debt + 1 AS x FROM u; CREATE CHECK c ON «v» (x < 9)",
    ],
)
def test_a_check_on_a_stale_balance_is_refused(rest):
    assert_refused(POSTED + rest, "FROM journal")


@pytest.mark.parametrize(
    "rest",
    [
        "CREATE VIEW v AS SELECT balance FROM journal JOIN balances USING (k); CREATE CHECK c ON v (balance > 0)",
        "CREATE VIEW v AS SELECT id, balance FROM s JOIN balances USING (k); CREATE CHECK c ON v (id > 0)",
        "CREATE VIEW v AS SELECT k, balance::DECIMAL(12, 2) AS usd FROM s JOIN balances USING (k); "
        "INSERT INTO journal SELECT * FROM v; CREATE CHECK c ON journal (usd <> 0)",
    ],
)
def test_a_check_that_reads_no_stale_balance_compiles(rest):
    assert len(compile_program({"a.sql": DECLARATIONS + POSTED + rest}).checks) == 1


def test_a_fault_shows_its_line():
    [fault] = faults_of("-- Totals.\r\nCREATE VIEW v AS\r\n\tSELECT 'é', amuont FROM s;")
    assert str(fault).splitlines() == [
        "b.sql:3:14: There is no column amuont in s. Did you mean amount?",
        "  3 |  SELECT 'é', amuont FROM s;",
        "    |              ^^^^^^",
    ]


def test_a_long_line_is_cut_around_the_fault():
    _, excerpt, marker = str(Fault("a.sql", 1, 501, "Bad.", "x" * 500 + "here" + "y" * 500, 4)).splitlines()
    assert len(excerpt) < 130
    assert excerpt[marker.index("^") : len(marker)] == "here"


def test_an_empty_program_is_refused():
    with pytest.raises(ProgramError, match="empty"):
        compile_program({"a.sql": "-- Nothing yet.\n;"})


def selecting(expression):
    return f"CREATE VIEW v AS SELECT {expression} AS x FROM s"


def nested(before, after, depth):
    return selecting(before * depth + "id" + after * depth)


DOUBLINGS = "id AS a0, " + ", ".join(f"a{n} + a{n} AS a{n + 1}" for n in range(12))
PAST_A_LIMIT = {
    "characters": "-" * limits.PROGRAM_CHARACTERS_MAX,
    "statements": "CREATE CHECK c ON s (ok);" * limits.STATEMENTS_MAX,
    "words and signs": selecting(f"id IN ({'1,' * limits.STATEMENT_TOKENS_MAX})"),
    "24 levels": nested("(", ")", limits.NESTING_MAX + 1),
    "nested too deeply": nested("- ", "", 5000),
    "operations deep": selecting("id" + " + 1" * 2000),
    "This expression has over": nested("NULLIF(", ", 1)", limits.NESTING_MAX),
    "The program has over 200,000": selecting(DOUBLINGS + "".join(f", a12 AS b{n}" for n in range(30)) + ", 1"),
    "too involved": selecting("id") + " JOIN w" * 40,
    "joins": selecting("id") + "".join(f" JOIN w w{n} USING (k)" for n in range(limits.JOINS_MAX + 1)),
    "subqueries": selecting(" OR ".join(["EXISTS (SELECT 1 FROM w)"] * (limits.SUBQUERIES_MAX + 1))),
    "read one another": "CREATE VIEW v AS WITH t0 AS (SELECT id FROM s)"
    + "".join(f", t{n + 1} AS (SELECT id FROM t{n})" for n in range(500))
    + " SELECT id FROM t500",
    "SELECTs": selecting("id") + " UNION ALL SELECT id FROM s" * limits.BRANCHES_MAX,
    "columns": selecting("*, " * 200 + "1"),
    "Stopped after 100 faults": selecting("".join(f"unknown{n}, " for n in range(200)) + "1"),
}


@pytest.mark.parametrize("words", PAST_A_LIMIT)
def test_a_program_past_a_limit_is_refused(words):
    assert words in faults_of(PAST_A_LIMIT[words])[-1].message


@pytest.mark.parametrize(("before", "after"), [("ABS(", ")"), ("CAST(", " AS INT)"), ("CASE WHEN ok THEN ", " END")])
def test_nesting_up_to_the_limit_compiles(before, after):
    assert compile_program({"a.sql": DECLARATIONS + nested(before, after, limits.NESTING_MAX)})["v"].columns


REFERENCE = "".join(re.findall(r"```sql\n(.*?)```", (Path(__file__).parents[2] / "docs/language.md").read_text(), re.S))
WORDS = re.findall(r"'[^']*'|<>|[<>]=|\w+|\S", REFERENCE)
STRAYS = sorted({*WORDS, *re.findall(r"'[^']*'|\w+|\S", re.sub(r" \| .*|[«»]", "", QUERIES + STATEMENTS)), *"[]{}:?$@"})


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(st.integers(0, len(WORDS)), st.integers(0, 2), st.lists(st.sampled_from(STRAYS), max_size=2)),
        max_size=3,
    )
)
def test_a_mangled_program_compiles_or_is_refused_at_a_real_place(edits):
    words = list(WORDS)
    for place, removed, added in edits:
        words[place : place + removed] = added
    text = " ".join(words).replace("; ", ";\n")
    try:
        assert compile_program({"a.sql": text}).elements
    except ProgramError as error:
        assert edits and error.faults
        for fault in error.faults:
            assert text.split("\n")[fault.line - 1] == fault.text_of_line
            assert fault.text_of_line[fault.column - 1].strip()
