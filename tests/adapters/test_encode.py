"""JSON and keys, judged by Python's json, Decimal and datetime."""

import json
import math
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from urllib.parse import unquote

import msgpack
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postline.adapters.formats import encode
from postline.views.plan.types import BIGINT, BOOLEAN, DATE, DOUBLE, HUGEINT, TEXT, TIMESTAMP, Column, Kind, decimal

DECIMALS = [
    decimal(*shape) for shape in [(18, 0), (5, 1), (18, 2), (18, 8), (18, 9), (18, 18), (38, 2), (38, 17), (38, 38)]
]
TYPES = [BOOLEAN, BIGINT, HUGEINT, TEXT, DATE, TIMESTAMP, *DECIMALS]
COLUMNS = [Column(f'"é{n}', kind, nullable=n % 3 != 1) for n, kind in enumerate(TYPES)]
quick = settings(max_examples=100, derandomize=True, deadline=None)


def values_of(column):
    kind = column.type
    if kind == BIGINT:
        values = st.integers(-(2**63), 2**63 - 1)
    elif kind.is_exact:
        unscaled = st.integers(1, kind.precision).flatmap(lambda digits: st.integers(1 - 10**digits, 10**digits - 1))
        values = unscaled.map(lambda number: Decimal(f"{number}e-{kind.scale}"))
    else:
        values = {
            BOOLEAN: st.booleans(),
            TEXT: st.text() | st.text('ab%:0"\\\n\0\x1f\x7fé', max_size=50),
            DATE: st.dates(),
            TIMESTAMP: st.datetimes(timezones=st.just(UTC)),
        }[kind]
    return st.none() | values if column.nullable else values


def table_of(columns, rows):
    return pa.table(
        {column.name: pa.array([row[n] for row in rows], column.type.arrow) for n, column in enumerate(columns)}
    )


def plain(column, value):
    if value is None or column.type in (BOOLEAN, TEXT):
        return value
    if column.type.is_exact:
        return int(value) if column.type.kind is Kind.INTEGER else f"{value:f}"
    return value.isoformat().replace("+00:00", "Z")


def expected_json(columns, row):
    fields = {column.name: plain(column, value) for column, value in zip(columns, row, strict=True)}
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()


def assert_json(columns, rows):
    assert encode.json_rows(columns, table_of(columns, rows)).to_pylist() == [
        expected_json(columns, row) for row in rows
    ]


ROWS = st.lists(st.tuples(*map(values_of, COLUMNS)), max_size=5)


@quick
@given(ROWS, st.integers(0, 2), st.binary(max_size=40))
def test_json_is_what_python_writes(rows, skipped, suffix):
    encoded = encode.json_rows(COLUMNS, table_of(COLUMNS, rows).slice(skipped), suffix)
    assert encoded.to_pylist() == [expected_json(COLUMNS, row) + suffix for row in rows[skipped:]]


@quick
@given(ROWS, st.floats(allow_nan=False), st.integers(0, 2), st.binary(max_size=40))
def test_msgpack_holds_the_values_of_json_but_for_integers_past_64_bits(rows, double, skipped, suffix):
    def sent(column, value):
        value = value if column.type == DOUBLE else plain(column, value)
        return str(value) if type(value) is int and not -(2**63) <= value < 2**63 else value

    columns, rows = [*COLUMNS, Column("x", DOUBLE)], [(*row, double) for row in rows]
    encoded = encode.MsgpackEncoder(columns).encode(table_of(columns, rows).slice(skipped), suffix).to_pylist()
    for row, message in zip(rows[skipped:], encoded, strict=True):
        assert message.endswith(suffix)
        wanted = {column.name: sent(column, value) for column, value in zip(columns, row, strict=True)}
        assert repr(msgpack.unpackb(message.removesuffix(suffix))) == repr(wanted)


def test_msgpack_is_right_where_a_head_grows():
    numbers = [sign * 2**bits + step for bits in (5, 7, 15, 31) for sign in (1, -1) for step in (-1, 0)]
    rows = [(n, "") for n in numbers] + [(0, "a" * (2**bits + step)) for bits in (5, 8, 16) for step in (-1, 0)]
    columns = [Column("n", BIGINT), Column("t", TEXT)]
    encoded = encode.MsgpackEncoder(columns).encode(table_of(columns, rows)).to_pylist()
    assert [tuple(msgpack.unpackb(message).values()) for message in encoded] == rows


@quick
@given(ROWS, st.binary(max_size=40))
def test_a_key_reads_back_as_its_values(rows, prefix):
    for row, key in zip(rows, encode.keys(COLUMNS, table_of(COLUMNS, rows), prefix).to_pylist(), strict=True):
        assert key.startswith(prefix)
        parts = [None if part == "%00" else unquote(part) for part in key[len(prefix) :].decode().split(":")]
        values = [plain(column, value) for column, value in zip(COLUMNS, row, strict=True)]
        assert parts == [value if value is None or isinstance(value, str) else json.dumps(value) for value in values]


def test_keys_that_look_alike_stay_apart():
    columns = [Column("a", TEXT), Column("b", TEXT)]
    rows = [("a:b", "c"), ("a", "b:c"), (None, ""), ("%00", ""), ("\0", ""), ("", None), ("AC42", "EUR")]
    assert encode.keys(columns, table_of(columns, rows)).to_pylist() == [
        *(b"a%3Ab:c", b"a:b%3Ac", b"%00:", b"%2500:", b"\0:", b":%00", b"AC42:EUR")
    ]


def test_the_key_of_no_columns_is_the_prefix():
    assert encode.keys([], pa.table({"total": [1]}), b"postline:totals").to_pylist() == [b"postline:totals"]


@pytest.mark.parametrize("kind", [BIGINT, HUGEINT, *DECIMALS], ids=str)
def test_numbers_at_each_change_of_length(kind):
    edges = [
        sign * (edge + step)
        for edge in [*(10**n for n in range(39)), 2**63, 2**64]
        for step in (-1, 0, 1)
        for sign in (1, -1)
    ]
    if kind == BIGINT:
        rows = [(number,) for number in edges if -(2**63) <= number < 2**63]
    else:
        rows = [(Decimal(f"{number}e-{kind.scale}"),) for number in edges if abs(number) < 10**kind.precision]
    assert_json([Column("n", kind)], rows)


def test_every_day_of_four_centuries_and_the_ends_of_time():
    days = [date(1800, 1, 1) + timedelta(n) for n in range(146_097)]
    assert_json([Column("day", DATE)], [(day,) for day in [date.min, *days, date.max]])
    times = [datetime.min, datetime(1969, 12, 31, 23, 59, 59, 999_999), datetime(1970, 1, 1), datetime.max]
    assert_json([Column("at", TIMESTAMP)], [(time.replace(tzinfo=UTC),) for time in times])


@quick
@given(st.lists(st.none() | st.floats()))
def test_a_double_reads_back_exactly(numbers):
    columns = [Column("x", DOUBLE)]
    encoded = encode.json_rows(columns, table_of(columns, [(number,) for number in numbers])).to_pylist()
    for number, text in zip(numbers, encoded, strict=True):
        assert json.loads(text, parse_int=float)["x"] == (
            number if number is None or math.isfinite(number) else str(number)
        )


def test_large_input_comes_in_bounded_chunks_and_a_huge_row_in_its_own():
    columns = [Column("text", TEXT)]
    rows = [(f"{n:0100}",) for n in range(100_000)]
    rows[5] = ("\0" * encode.CHUNK_BYTES,)
    chunks = encode.json_rows(columns, table_of(columns, rows)).chunks
    assert [len(chunk) for chunk in chunks if chunk.buffers()[2].size > encode.CHUNK_BYTES] == [1]
    lines = b"".join(encode.json_lines(columns, table_of(columns, rows)))
    assert lines.splitlines() == [expected_json(columns, row) for row in rows]


def test_columns_are_picked_by_name_from_many_small_batches():
    table = pa.concat_tables(pa.table({"other": [0.5], "n": [n]}) for n in range(50))
    assert encode.json_rows([Column("n", BIGINT)], table).to_pylist() == [b'{"n":%d}' % n for n in range(50)]


def test_a_column_of_another_type_is_refused():
    with pytest.raises(TypeError, match="int64"):
        encode.json_rows([Column("n", BIGINT)], pa.table({"n": ["1"]}))
