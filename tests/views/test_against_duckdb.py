"""Random programs on random input, judged by DuckDB, and random arithmetic judged by Python's fractions.

A test's id is the seed that replays it. POSTLINE_SEEDS=100:400 runs others, and `make fuzz` runs other dataflows.
"""

import operator
import os
from collections import Counter
from decimal import Decimal
from fractions import Fraction
from random import Random

import duckdb
import pyarrow as pa
import pytest

from postline.views.events import Op
from tests.views.random_dataflows import RandomDataflow
from tests.views.random_driver import Driver, rows_of
from tests.views.random_programs import COLUMNS, INPUTS, TEXTS, RandomProgram, columns_of
from tests.views.random_trial import try_dataflow

SEEDS = range(*map(int, os.environ.get("POSTLINE_SEEDS", "0:3").split(":")))


class Judge:
    """Holds the windows as dictionaries, and has DuckDB recompute every view from them and from what has posted."""

    def __init__(self, generated, program):
        self.generated = generated
        self.program = program
        self.windows = {name: {} for name in INPUTS if name != "events"}
        self.database = duckdb.connect(config={"threads": 1})
        for name in INPUTS:
            self.database.sql(f"CREATE TABLE {name} ({', '.join(f'{c} {COLUMNS[c][0]}' for c in columns_of(name))})")
        self.database.sql(f"CREATE TABLE looked AS {generated.views['looked'].theirs}")
        self.database.sql(f"CREATE VIEW journal AS {generated.rule.theirs}")
        for name, query in generated.views.items():
            if name != "looked":
                self.database.sql(f"CREATE VIEW {name} AS {query.theirs}")

    def change(self, name, op, values):
        rows, key = self.windows[name], tuple(values[column] for column in INPUTS[name][0])
        if op is Op.INSERT and key in rows:
            return "KEY_EXISTS"
        if op is Op.UPDATE and key not in rows:
            return "KEY_MISSING"
        if op is Op.DELETE:
            rows.pop(key, None)
        else:
            rows[key] = rows.get(key, {}) | values
        return "POSTED"

    def load(self, name, rows):
        columns = [column.arrow for column in self.program[name].columns]
        schema = pa.schema([field.with_type(pa.timestamp("us")) if field.name == "ts" else field for field in columns])
        self.database.sql(f"DELETE FROM {name}")
        self.database.from_arrow(pa.Table.from_pylist(rows, schema)).insert_into(name)

    def post(self, records):
        """Post events against the windows as they stand, and give the ids that miss a lookup or fail the check."""
        generated = self.generated
        for name, rows in self.windows.items():
            self.load(name, list(rows.values()))
        self.load("events", records)
        wanted = f"WHERE {generated.early.theirs}"
        missed = self.ids(f"SELECT id FROM events e {wanted} EXCEPT SELECT e.id {generated.source.theirs}")
        looked = f"FROM ({generated.views['looked'].theirs}) WHERE {generated.check.theirs}"
        self.database.sql(f"INSERT INTO looked {looked}")
        return missed, self.ids(f"SELECT c0 {looked} IS NOT TRUE")

    def ids(self, query):
        return {row[0] for row in self.database.sql(query).fetchall()}

    def rows(self, name):
        columns = self.program[name].visible_columns
        table = self.database.sql(f"FROM {name}").to_arrow_table()
        for column, field in zip(columns, table.schema, strict=True):
            assert column.type.scale == getattr(field.type, "scale", 0), f"the places of {name}.{column.name}"
            assert column.nullable or not table[column.name].null_count, f"{name}.{column.name} can be NULL"
        times = {c.name: c.type.arrow for c in columns if pa.types.is_temporal(c.type.arrow)}
        table = table.cast(pa.schema([field.with_type(times.get(field.name, field.type)) for field in table.schema]))
        return Counter(rows_of(table, columns))


def random_change(random, generated):
    name = random.choice(["parties", "parties", "regions", "rates", "rates", "rates"])
    op = random.choice([Op.UPSERT, Op.UPSERT, Op.UPSERT, Op.INSERT, Op.UPDATE, Op.UPDATE, Op.DELETE])
    share = {Op.UPDATE: 0.4, Op.DELETE: 0}.get(op, 1)
    record = generated.record(name)
    return name, op, {c: value for c, value in record.items() if c in INPUTS[name][0] or random.random() < share}


@pytest.mark.parametrize("seed", SEEDS)
def test_views_equal_duckdb(seed):
    random = Random(seed)
    generated = RandomProgram(random)
    print(generated.sql)
    driver = Driver(random, generated.sql)
    judge = Judge(generated, driver.program)
    posted = []
    restart_at = random.randrange(4)
    for turn in range(4):
        changes = [random_change(random, generated) for _ in range(50)]
        expected = [judge.change(*change) for change in changes]
        records = [generated.record("events", id=30 * turn + number) for number in range(30)]
        missed, failed = judge.post(records)
        expected += [
            "MISSED" if r["id"] in missed else "CHECK_FAILED" if r["id"] in failed else "POSTED" for r in records
        ]
        posted += [record for record in records if record["id"] not in missed | failed]
        repeats = random.sample(posted, min(3, len(posted)))
        expected += ["DUPLICATE"] * len(repeats)

        outcomes = driver.post([*changes, *(("events", Op.UPSERT, record) for record in records + repeats)])
        for number in range(len(changes), len(outcomes)):
            outcomes[number] = "MISSED" if outcomes[number] in ("KEY_MISSING", "BAD_VALUE") else outcomes[number]
        assert outcomes == expected
        if turn == restart_at:
            driver.restart()
        for name in (*judge.windows, "journal", *generated.views):
            assert driver.rows(name) == judge.rows(name), f"{name}, after turn {turn}"


@pytest.mark.parametrize("seed", range(8))
def test_dataflows_equal_duckdb(seed):
    print(RandomDataflow(Random(seed)).sql)
    try_dataflow(seed)


PARKING = """
CREATE STREAM sales (id BIGINT PRIMARY KEY, product TEXT, day BIGINT, amount BIGINT);
CREATE WINDOW products (product TEXT PRIMARY KEY, line BIGINT);
CREATE WINDOW lines (line BIGINT, since BIGINT, share BIGINT, PRIMARY KEY (line, since)) WITH (back_dated = 'keep');
CREATE VIEW seen AS SELECT COUNT(*) AS n FROM sales;
CREATE VIEW totals AS """
TOTALS = """
SELECT p.line, SUM(amount * share) AS total, COUNT(*) AS n
FROM sales s JOIN products p USING (product) ASOF JOIN lines l ON l.line = p.line AND s.day >= l.since GROUP BY 1"""


@pytest.mark.parametrize("seed", SEEDS)
def test_parked_events_post_as_if_their_rows_had_come_first(seed):
    random = Random(seed)
    driver = Driver(random, PARKING + TOTALS)
    inputs = {
        "sales": [
            {"id": n, "product": random.choice(TEXTS), "day": random.randrange(9), "amount": n} for n in range(200)
        ],
        "products": [{"product": text, "line": random.randrange(5)} for text in TEXTS[1:]],
        # A line keeps its share, so it does not matter which of its rows an event finds first.
        "lines": [{"line": n, "since": day, "share": n + 1} for n in range(4) for day in random.sample(range(9), 3)],
    }
    events = [(name, Op.UPSERT, record) for name, records in inputs.items() for record in records]
    random.shuffle(events)
    cut = random.randrange(len(events))
    driver.post(events[:cut])
    driver.restart()
    driver.post(events[cut:])

    database = duckdb.connect(config={"threads": 1})
    for name, records in inputs.items():
        database.register(name, pa.Table.from_pylist(records))
    totals = database.sql(TOTALS).fetchall()
    posted = sum(count for _, _, count in totals)
    assert driver.rows("totals") == Counter(totals)
    assert driver.rows("seen") == Counter([(posted,)])
    assert len(driver.engine.parked()) == 200 - posted
    assert Counter(driver.answers.values())["PARKED"] == 200 - posted


NUMBERS = {"a": (38, 0), "b": (38, 10), "c": (18, 2), "d": (19, 18), "e": (4, 1), "i": (19, None), "j": (19, None)}
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


class Number:
    """An expression, with the function that computes it exactly or raises ArithmeticError.

    `scale` is None for a quotient. A result is bounded by `digits` or, for a BIGINT, by 64 bits.
    """

    def __init__(self, sql, function, operands=(), scale=None, is_bigint=False, digits=38):
        self.sql, self.function, self.operands = sql, function, operands
        self.scale, self.is_bigint, self.digits = scale, is_bigint, digits

    def __call__(self, row):
        value = self.function(*([operand(row) for operand in self.operands] or [row]))
        if self.scale is not None:
            fits = -(2**63) <= value < 2**63 if self.is_bigint else abs(value) < 10 ** (self.digits - self.scale)
            if not fits:
                raise OverflowError
        return value

    def working_digits(self, row):
        """A bound on the digits of a quotient's unreduced numerator and denominator."""
        if self.scale is None:
            return sum(operand.working_digits(row) for operand in self.operands)
        return max(len(str(abs(int(self(row) * 10**self.scale)))), self.scale) + 1

    def may_outgrow_its_fraction(self, row):
        return self.working_digits(row) > 76 or any(operand.may_outgrow_its_fraction(row) for operand in self.operands)


def round_away(value, places):
    unit = Fraction(10) ** -places
    return (abs(value) / unit + Fraction(1, 2)) // 1 * unit * (1 if value > 0 else -1)


def cast(operand, digits, scale):
    sql = f"CAST({operand.sql} AS DECIMAL({digits}, {scale}))"
    return Number(sql, lambda value: round_away(value, scale), [operand], scale, digits=digits)


def random_number(random, depth):
    if depth == 0:
        name = random.choice(list(NUMBERS))
        scale = NUMBERS[name][1]
        return Number(name, lambda row: Fraction(row[name]), (), scale or 0, scale is None)
    x, y = random_number(random, depth - 1), random_number(random, random.randrange(depth))
    form = random.choice([*"+-**//", "ROUND", "ROUND_EVEN", "DECIMAL", "BIGINT", "-x", "ABS"])
    if form in OPERATORS:
        scales = (x.scale, y.scale)
        scale = None if form == "/" or None in scales else sum(scales) if form == "*" else max(scales)
        if scale is not None and scale > 38:
            return x
        is_bigint = x.is_bigint and y.is_bigint and form != "/"
        return Number(f"({x.sql} {form} {y.sql})", OPERATORS[form], [x, y], scale, is_bigint)
    if form.startswith("ROUND"):
        places = random.choice([-19, -2, 0, 1, 2, 9, 20])
        scale = max(0, places if x.scale is None else min(places, x.scale))
        rounding = round_away if form == "ROUND" else round
        return Number(f"{form}({x.sql}, {places})", lambda v: rounding(v, places), [x], scale, x.is_bigint)
    if form == "DECIMAL":
        return cast(x, *random.choice([(38, 0), (38, 20), (18, 4), (19, 0), (9, 2), (38, 38)]))
    if form == "BIGINT":
        return Number(f"CAST({x.sql} AS BIGINT)", lambda value: round_away(value, 0), [x], 0, True)
    sql, function = (f"ABS({x.sql})", abs) if form == "ABS" else (f"(-{x.sql})", operator.neg)
    return Number(sql, function, [x], x.scale, x.is_bigint)


def random_extreme(random, digits, scale):
    most = 2**63 - 1 if scale is None else 10**digits - 1
    power = 10 ** random.randrange(digits)
    units = random.choice([0, 1, 3, 25, 2**31, 2**63, 2**64, most, power, 5 * power, random.randint(0, power), 7, 1200])
    units = min(units, most) * random.choice([1, -1])
    if scale is None:
        return units - (units == -most)
    return Decimal(f"{units}E-{scale}")


@pytest.mark.parametrize("seed", SEEDS)
def test_arithmetic_is_exact_or_rejected(seed):
    random = Random(seed)
    columns = ", ".join(f"{c} {'BIGINT' if s is None else f'DECIMAL({p}, {s})'}" for c, (p, s) in NUMBERS.items())
    numbers = [random_number(random, random.randint(1, 3)) for _ in range(16)]
    pairs = [(random_number(random, 1), random_number(random, 1)) for _ in range(4)]
    numbers += [Number(f"{x.sql} < {y.sql}", operator.lt, [x, y], scale=0) for x, y in pairs]
    sql = "".join(
        f"CREATE STREAM s{n} ({columns}); CREATE VIEW v{n} AS SELECT {number.sql} AS x FROM s{n};"
        for n, number in enumerate(numbers)
    )
    driver = Driver(random, sql)
    for n, number in enumerate(numbers):
        stored = cast(number, 38, 12) if number.scale is None else number
        rows = [{name: random_extreme(random, *NUMBERS[name]) for name in NUMBERS} for _ in range(100)]
        outcomes = driver.post([(f"s{n}", Op.UPSERT, row) for row in rows])
        results = iter(driver.streams[f"v{n}"])
        for row, outcome in zip(rows, outcomes, strict=True):
            try:
                expected = stored(row)
            except ArithmeticError:
                expected = "ARITHMETIC"
            if outcome == "ARITHMETIC" != expected and number.may_outgrow_its_fraction(row):
                continue
            assert (Fraction(next(results)[0]) if outcome == "POSTED" else outcome) == expected, (
                f"{number.sql} of {row}"
            )
