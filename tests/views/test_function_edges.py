"""What DuckDB cannot judge: failures and their reasons, limits, refusals, the ends of buckets, and the manual."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from postline.views.events import Code, Op
from postline.views.faults import ProgramError
from postline.views.plan.expressions import Call, ColumnRef
from postline.views.sql import compile_program, functions
from postline.views.sql.times import bucket_end
from tests.views.function_trials import computed, micros, post, values_of
from tests.views.random_driver import Driver

COLUMNS = "a TEXT, b TEXT, n BIGINT, m DECIMAL(9, 2), f DOUBLE, d DATE, t TIMESTAMP"
MANUAL = (Path(__file__).parents[2] / "docs/functions.md").read_text()
LARGEST, SMALLEST = 2**63 - 1, -(2**63)


def program_of(selected):
    return compile_program({"views.sql": f"CREATE STREAM s ({COLUMNS}); CREATE VIEW v AS SELECT {selected} FROM s"})


def test_the_manuals_examples():
    examples = re.findall(r"\| `([^`]+)` \| `([^`]+)` \|$", MANUAL, re.MULTILINE)
    assert len(examples) > 50
    expressions = ["CAST(" + example.replace("\\|", "|") + " AS TEXT)" for example, _ in examples]
    _, results = computed("n BIGINT", [{"n": 1}], expressions)
    assert [
        (example, "NULL" if got is None else got) for (example, _), [got] in zip(examples, results, strict=True)
    ] == examples


def test_the_manual_has_every_function():
    assert [name for name in functions.SCALARS if not re.search(rf"`{name}[(`]", MANUAL)] == []


FAILURES = [
    ("CAST(a AS BIGINT)", {"a": "12x"}, "cannot read '12x' as BIGINT"),
    ("CAST(a AS DECIMAL(3, 2))", {"a": "9.995"}, "cannot read '9.995' as DECIMAL(3, 2)"),
    ("CAST(a AS DATE)", {"a": "é" * 999}, f"cannot read '{'é' * 64}' as DATE"),
    ("CAST(a AS TIMESTAMP)", {"a": "9999-12-31 23:00-05"}, "cannot read '9999-12-31 23:00-05' as TIMESTAMP"),
    ("CAST(a AS DOUBLE)", {"a": "nan"}, "cannot read 'nan' as DOUBLE"),
    ("TRY_CAST(1 / n AS BIGINT)", {"n": 0}, "1 / n divides by zero"),
    ("m % n", {"m": 1, "n": 0}, "m % n divides by zero"),
    ("n // -1", {"n": SMALLEST}, "does not fit BIGINT"),
    ("POWER(n, 3)", {"n": LARGEST}, "does not fit HUGEINT"),
    ("POWER(m / 7, 64)", {"m": 12345}, "has too many digits to carry exactly"),
    ("LN(f)", {"f": 0.0}, "LN(f) has no finite value"),
    ("d + 1", {"d": 2_932_896}, "d + 1 is outside the years 1 to 9999, for 9999-12-31"),
    ("d + n", {"d": 0, "n": 2**51}, "is outside the years"),  # The microseconds would wrap around to 0.
    ("d - INTERVAL (n) YEAR", {"d": 0, "n": SMALLEST}, "is outside the years"),
    ("t + INTERVAL 9000 YEARS", {"t": 0}, "is outside the years"),
    ("hour(t AT TIME ZONE 'America/Lima')", {"t": micros("0001-01-01")}, "for 0001-01-01T00:00:00Z"),
    ("make_date(2100, 2, n)", {"n": 29}, "finds no date in the years 1 to 9999 for 2100, 2, 29"),
    ("lpad(a, n, b)", {"a": "", "b": "x", "n": LARGEST}, "over the limit of 16 MiB"),
    ("rpad(a, 3, b)", {"a": "x", "b": ""}, "has nothing to pad with"),
    ("replace(a, 'x', a)", {"a": "x" * 5000}, "over the limit of 16 MiB"),
    ("a || a", {"a": "x" * (2**23 + 1)}, "over the limit of 16 MiB"),
    ("a LIKE b", {"a": "", "b": "%" * 1001}, "over the limit of 1,000 bytes"),
    ("a LIKE b ESCAPE '!'", {"a": "", "b": "x!"}, "ends with its escape: 'x!'"),
]


def test_a_failure_rejects_its_event_and_says_why():
    cases = (f"CASE WHEN k = {k} THEN {case[0]} END AS c{k}" for k, case in enumerate(FAILURES))
    sql = f"CREATE STREAM s (k BIGINT, {COLUMNS}); CREATE VIEW v AS SELECT {', '.join(cases)} FROM s"
    rows = [row | {"k": k} for k, (_, row, _) in enumerate(FAILURES)]
    _, posting = post(compile_program({"views.sql": sql}), rows + [{"k": k} for k in range(len(FAILURES))])
    for (expression, _, reason), answer in zip(FAILURES, posting.answers.to_pylist(), strict=True):
        assert (answer["code"], reason in answer["reason"]) == (Code.ARITHMETIC, True), (expression, answer["reason"])
    assert len(posting.streams["v"]) == len(FAILURES)  # Those with only NULLs.


def test_extreme_positions_and_long_text():
    long = "a" * 100_000
    rows = [{"a": "héllo", "n": LARGEST}, {"a": "héllo", "n": SMALLEST}, {"a": long, "n": 99_999}]
    expected = {
        "substring(a, n)": ["", "héllo", "aa"],
        "substring(a, 3, n)": ["llo", "hé", long[2:]],
        "substring(a, n, n)": ["", "", "aa"],
        "left(a, n)": ["héllo", "", long[1:]],
        "right(a, n)": ["héllo", "", long[1:]],
        "split_part(a, 'l', n)": ["", "", ""],
        "rpad(a, n, 'x')": [None, "", long[1:]],
        f"a LIKE '{'%a' * 200}%b_'": [False, False, False],
    }
    assert dict(zip(expected, computed(COLUMNS, rows, list(expected))[1], strict=True)) == expected


REFUSALS = {
    "t AT TIME ZONE 'Europe/Berlin'": "A local time is not an instant",
    "t AT TIME ZONE 'Europe/Berlin' > t": "A local time and TIMESTAMP do not mix",
    "date_diff('day', t AT TIME ZONE 'UTC', t)": "A local time and TIMESTAMP do not mix",
    "CAST(t AT TIME ZONE 'UTC' AS TIMESTAMP)": "needs a zone",
    "t AT TIME ZONE 'Europe/Berln'": "Did you mean Europe/Berlin?",
    "t AT TIME ZONE 'localtime'": "is not a time zone",
    "t AT TIME ZONE a": "Write the time zone as quoted text",
    "INTERVAL '1 day'": "An INTERVAL is not a value",
    "t + INTERVAL '1 dya'": "Did you mean day?",
    "t + INTERVAL '1.5 months'": "whole months",
    "t + INTERVAL '1.5' DAY": "inside the quotes",
    "t + INTERVAL '10000 years'": "at most 9999 years",
    "t + INTERVAL (m) DAY": "needs a whole number",
    "t + 1": "needs a unit",
    "t - t": "Use date_diff",
    "1 - d": "needs a DATE or a TIMESTAMP",
    "time_bucket(INTERVAL '0 days', t)": "width is positive",
    "time_bucket(INTERVAL '1 month 1 day', t)": "either whole months or a fixed length",
    "time_bucket(INTERVAL '1 day', t, t)": "origin as a literal",
    "date_trunc(a, t)": "Write the unit as quoted text",
    "extract(era FROM t)": "The part 'era' is not supported",
    "strftime(t, '%Z')": "The field %Z is not supported",
    "power(m, n)": "POWER is not exact",
    "power(m, 360)": "CAST its base to DOUBLE",
    "sqrt(m)": "SQRT is not exact",
    "upper(n)": "CAST it to TEXT",
    "a LIKE 'x!' ESCAPE '!'": "ends with its ESCAPE",
    "a LIKE b ESCAPE 'é'": "one ASCII character",
    "CAST(d AS BIGINT)": "CAST from DATE to BIGINT is not supported",
    "lpad(a, 3)": "Write LPAD(text, length, filler)",
    "substring(a)": "wrong number of arguments",
}


@pytest.mark.parametrize("expression", REFUSALS)
def test_refusal(expression):
    with pytest.raises(ProgramError, match=re.escape(REFUSALS[expression])):
        program_of(f"{expression} AS x")


def plan_of(key):
    return program_of(f"{key} AS x")["v"].selects[0].columns[0]


def applied(expression, argument):
    if isinstance(expression, Call):
        return replace(expression, arguments=tuple(applied(each, argument) for each in expression.arguments))
    return argument if isinstance(expression, ColumnRef) else expression


BUCKETS = [
    "time_bucket(INTERVAL '90 minutes', t, INTERVAL '30 minutes')",
    "time_bucket(INTERVAL '1 month', t, INTERVAL '3 days')",
    "time_bucket(INTERVAL '1 day', t, 'America/Havana')",
    "time_bucket(INTERVAL '1 week', CAST(t AS DATE))",
    "CAST(t AS DATE)",
    "CAST(date_trunc('month', t AT TIME ZONE 'Europe/Berlin') AS DATE)",
    "CAST(t AT TIME ZONE 'America/New_York' + INTERVAL '7 hours' AS DATE)",
    "date_trunc('hour', t AT TIME ZONE 'Europe/Berlin') AT TIME ZONE 'Europe/Berlin'",
    "last_day(t)",
]


def test_a_bucket_ends_just_after_the_last_time_in_it():
    half_hour, start = 1_800_000_000, micros("2026-02-20")
    instants = [start + n * half_hour for n in range(300 * 48)]
    program = program_of(", ".join(f"{key} AS k{n}, t AS e{n}" for n, key in enumerate(BUCKETS)))
    view = program["v"]
    keys = view.selects[0].columns[::2]
    columns = tuple(each for key in keys for each in (key, applied(bucket_end(key), key)))
    view = replace(view, selects=(replace(view.selects[0], columns=columns),))
    _, posting = post(replace(program, elements=(program["s"], view)), [{"t": t} for t in instants])
    for n, key in enumerate(BUCKETS):
        starts, ends = (values_of(posting.streams["v"][f"{column}{n}"]) for column in "ke")
        expected = {value: t + half_hour for value, t in zip(starts, instants, strict=True) if value != starts[-1]}
        assert {value: end for value, end in zip(starts, ends, strict=True) if value in expected} == expected, key


@pytest.mark.parametrize("key", ["t", "d", "d + 1", "t + INTERVAL 1 DAY", "hour(t)", "CAST(a AS DATE)"])
def test_other_keys_have_no_end(key):
    assert bucket_end(plan_of(key)) is None


def test_computed_text_is_kept_matched_and_retracted():
    random = Random(3)
    driver = Driver(
        random,
        """CREATE WINDOW w (id BIGINT, a TEXT, PRIMARY KEY (id));
        CREATE VIEW named AS SELECT id, upper(a) || '/' || id % 2 AS name FROM w;
        CREATE VIEW counted AS SELECT substring(name, 2) AS rest, COUNT(*) AS n FROM named GROUP BY 1;
        CREATE VIEW shown AS SELECT rpad(rest, 40, '.') || COUNT(*) AS line FROM counted GROUP BY rest;""",
    )
    held = {}
    for _ in range(2):
        changes = [(random.randrange(30), "é" * random.choice([1, 4, 6, 500])) for _ in range(150)]
        held |= changes
        assert set(driver.post([("w", Op.UPSERT, {"id": n, "a": a}) for n, a in changes])) == {"POSTED"}
        driver.restart()
        rests = Counter(f"{a.upper()}/{n % 2}"[1:] for n, a in held.items())
        assert driver.rows("counted") == Counter(rests.items())
        assert driver.rows("shown") == Counter((rest.ljust(40, ".")[:40] + "1",) for rest in rests)
