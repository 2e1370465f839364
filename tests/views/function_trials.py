"""Computes many expressions over many rows at once, in the engine and in DuckDB. A failure shows as NULL."""

from datetime import UTC, datetime, timedelta

import duckdb
import pyarrow as pa

from postline.views.engine import Engine
from postline.views.events import Events, Op, record_schema
from postline.views.plan.types import DAY_MAX, DAY_MIN, MICROS_PER_DAY
from postline.views.sql import compile_program

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def micros(text):
    return (datetime.fromisoformat(text).replace(tzinfo=UTC) - EPOCH) // timedelta(microseconds=1)


def values_of(column):
    """A time is its microseconds, and NULL outside the years 1 to 9999."""
    if pa.types.is_date(column.type):
        days = column.cast(pa.int32()).to_pylist()
        return [day * MICROS_PER_DAY if day is not None and DAY_MIN <= day <= DAY_MAX else None for day in days]
    if pa.types.is_timestamp(column.type):
        counts = column.cast(pa.int64()).to_pylist()
        return [n if n is not None and DAY_MIN <= n // MICROS_PER_DAY <= DAY_MAX else None for n in counts]
    return column.to_pylist()


def post(program, rows):
    """Gives the records of the stream s, and their posting."""
    element = program["s"]
    extra = {"_op": Op.UPSERT, "_given": b"\1" * len(element.columns)}
    records = pa.RecordBatch.from_pylist([row | extra for row in rows], record_schema(element))
    return records, Engine(program, capacity=1).post(Events({"s": records}, pa.array([0] * len(rows), pa.uint16())))


def computed(columns, rows, expressions):
    """Gives the records, and each expression's values."""
    listed = ", ".join(f"TRY({expression}) AS c{n}" for n, expression in enumerate(expressions))
    program = compile_program({"views.sql": f"CREATE STREAM s ({columns}); CREATE VIEW v AS SELECT {listed} FROM s"})
    records, posting = post(program, rows)
    return records, [values_of(posting.streams["v"][f"c{n}"]) for n in range(len(expressions))]


def differences(columns, rows, expressions):
    """An expression is one spelling for both, or ours and then DuckDB's. Gives the first differences of each."""
    pairs = [(each, each) if isinstance(each, str) else each for each in expressions]
    records, results = computed(columns, rows, [ours for ours, _ in pairs])
    oracle = duckdb.connect(config={"threads": 1})
    oracle.execute("SET TimeZone = 'UTC'")
    oracle.register("s", pa.table(records))
    found = []
    for (ours, theirs), got in zip(pairs, results, strict=True):
        expected = values_of(pa.table(oracle.sql(f"SELECT TRY({theirs}) AS c FROM s"))["c"])
        assert any(value is not None for value in expected), f"DuckDB gives only NULL for {theirs}"
        unlike = [(row, a, b) for row, a, b in zip(rows, got, expected, strict=True) if a != b]
        found += [f"{ours} is {a!r}, not {b!r}, for {row}" for row, a, b in unlike[:2]]
    return found
