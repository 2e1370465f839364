"""Text to declared types, judged by Decimal and datetime."""

import json
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postline.adapters.formats import decoder
from postline.adapters.formats.convert import Converter, from_text
from postline.adapters.formats.fields import Fields, Form
from postline.views.events import Op
from postline.views.plan.program import Access, Element
from postline.views.plan.types import BIGINT, BOOLEAN, DATE, DOUBLE, TEXT, TIMESTAMP, Column, decimal
from tests.adapters.decoding import BAD, declared, decode, messages_of, results, value_of

MONEY, WIDE = decimal(5, 2), decimal(38, 2)
NOON = datetime(2026, 6, 30, 12, tzinfo=UTC)


def converted(kind, texts, unit=None):
    element = Element("s", Access.INPUT, False, (Column("v", kind),), timestamp_unit=unit)
    rows = decode(element, [json.dumps({"v": text}).encode() for text in texts])
    return [row if row == BAD else row["v"] for row in rows]


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (MONEY, "999.99", Decimal("999.99")),
        (MONEY, "-0.200", Decimal("-0.20")),
        (MONEY, "1.2345E+2", Decimal("123.45")),
        (MONEY, "0" * 90 + "1." + "0" * 90, Decimal("1.00")),
        (MONEY, "0e99999999999999999999", Decimal("0.00")),
        (MONEY, "0.005", BAD),
        (MONEY, "1000", BAD),
        (MONEY, "1e18446744073709551617", BAD),
        (MONEY, "", BAD),
        (MONEY, "1,5", BAD),
        (WIDE, "9" * 36 + ".99", Decimal("9" * 36 + ".99")),
        (WIDE, "1" + "0" * 36, BAD),
        (WIDE, str(2**128 + 1), BAD),
        (BIGINT, "-9223372036854775808", -(2**63)),
        (BIGINT, "9223372036854775808", BAD),
        (BIGINT, str(2**64 + 1), BAD),
        (BIGINT, "12.0", 12),
        (BIGINT, "12.5", BAD),
        (DOUBLE, "+1.5e-3", 0.0015),
        (DOUBLE, "1e999", BAD),
        (DOUBLE, "NaN", BAD),
        (BOOLEAN, "TRUE", True),
        (BOOLEAN, "0", False),
        (BOOLEAN, "t\0", BAD),
        (DATE, "2024-02-29", date(2024, 2, 29)),
        (DATE, "2026-06-30 00:00:00", date(2026, 6, 30)),
        (DATE, "1900-02-29", BAD),
        (DATE, "0000-12-31", BAD),
        (DATE, "2026-06-30T12:00:00", BAD),
        (TIMESTAMP, "2026-06-30 12:00", NOON),
        (TIMESTAMP, "2026-06-30T17:30:00.000000000+0530", NOON),
        (TIMESTAMP, "2026-06-30T12:00:00.0000001Z", BAD),
        (TIMESTAMP, "9999-12-31T23:59:59-01:00", BAD),
        (TIMESTAMP, "1782820800", BAD),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_value_is_taken_exactly_or_refused(kind, text, value):
    assert converted(kind, [text]) == [value]


@pytest.mark.parametrize(("unit", "factor"), [("s", 1), ("ms", 10**3), ("us", 10**6), ("ns", 10**9)])
def test_a_number_is_a_timestamp_in_the_declared_unit(unit, factor):
    noon = int(NOON.timestamp()) * factor
    values = [noon, str(noon), "2026-06-30T12:00:00Z", -factor, noon * 1000, f"{noon}.0000001"]
    before_1970 = datetime(1969, 12, 31, 23, 59, 59, tzinfo=UTC)
    assert converted(TIMESTAMP, values, unit) == [NOON, NOON, NOON, before_1970, BAD, BAD]


@st.composite
def slightly_wrong(draw, texts, alphabet):
    text = draw(texts)
    at = draw(st.integers(0, len(text)))
    return text[:at] + draw(st.text(alphabet, max_size=1)) + text[at + draw(st.integers(0, 1)) :]


DIGITS = st.text("00001599", max_size=24)
NUMBERS = st.builds(
    "{}{}{}{}".format,
    st.sampled_from(["", "", "-", "+"]),
    DIGITS,
    st.just("") | DIGITS.map(".{}".format),
    st.just("") | st.integers(-40, 40).map("e{}".format),
)
DECIMALS = st.integers(1, 38).flatmap(lambda digits: st.builds(decimal, st.just(digits), st.integers(0, digits)))
ZONES = st.none() | st.integers(-1439, 1439).map(lambda minutes: timezone(timedelta(minutes=minutes)))
INSTANTS = st.dates().map(str) | st.builds(
    datetime.isoformat,
    st.datetimes(timezones=ZONES),
    st.sampled_from("T "),
    st.sampled_from(["minutes", "seconds", "milliseconds", "microseconds"]),
)


@settings(max_examples=200)
@given(
    st.sampled_from([BIGINT, DOUBLE, decimal(18, 2)]) | DECIMALS,
    st.lists(NUMBERS | slightly_wrong(NUMBERS, "0.-+eE /:é"), min_size=10, max_size=30),
)
def test_numbers_agree_with_exact_arithmetic(kind, texts):
    assert converted(kind, texts) == [value_of(kind, text) for text in texts]


@given(st.lists(INSTANTS | slightly_wrong(INSTANTS, "012369-:.TZ+ /"), min_size=10, max_size=30))
def test_dates_and_times_agree_with_datetime(texts):
    for kind in (DATE, TIMESTAMP):
        assert converted(kind, texts) == [value_of(kind, text) for text in texts]


def test_every_day_of_a_leap_cycle_is_right():
    days = [date(1800, 1, 1) + timedelta(n) for n in range(146_097)] + [date.min, date.max]
    assert from_text(Column("day", DATE), list(map(str, days))).to_pylist() == days


@pytest.mark.parametrize("rows", [0, 1, 63, 64, 65, 128, 200])
def test_values_and_nulls_keep_their_rows_across_tiles(rows):
    for kind, make in ((TEXT, lambda n: "x" * n), (BOOLEAN, lambda n: n % 2 == 0), (WIDE, int), (DOUBLE, float)):
        values = [make(n) if n % 5 else None for n in range(rows)]
        assert converted(kind, values) == values


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ('{"amount": 0.005}', ["amount", '"0.005"', "DECIMAL(5, 2)", "round it"]),
        ('{"amount": 1000}', ["amount", '"1000"', "more digits"]),
        ('{"at": 1782820800}', ["at", "1782820800", "timestamp_unit"]),
        ('{"note": {"a": 1}}', ["note", "send a string"]),
        ('{"amount": "%s"}' % ("é" * 5000), ["amount", "10,000 bytes"]),
        ('{"_op": "delete"}', ["_op", "delete", "stream", "WINDOW"]),
    ],
    ids=range(6),
)
def test_a_reason_names_the_column_the_value_and_the_cure(record, words):
    element = declared("CREATE STREAM s (amount DECIMAL(5, 2), at TIMESTAMP, note TEXT)")
    (reason,) = decoder(element).decode(messages_of([record.encode()])).refusals["reason"].to_pylist()
    assert [word for word in words if word not in reason] == []
    assert len(reason) < 250


def test_from_text_raises_the_reason():
    assert from_text(Column("n", BIGINT), ["7", "-1"]).to_pylist() == [7, -1]
    with pytest.raises(ValueError, match='n: "seven" is not a BIGINT'):
        from_text(Column("n", BIGINT), ["7", "seven"])


def test_a_window_takes_ops_and_tells_null_from_absent():
    element = declared("CREATE WINDOW w (id BIGINT PRIMARY KEY, a BIGINT, b DOUBLE)")
    records = [
        b'{"id": 1, "a": null, "_OP": "Update"}',
        b'{"id": 2, "a": "junk", "b": 1e999, "_op": "DELETE"}',
        b'{"id": "junk", "_op": "delete"}',
        b'{"id": 4, "_op": "remove"}',
        b'{"id": 5, "b": 2, "_op": null}',
        b'{"id": 6, "b": 1e999, "a": "junk"}',
    ]
    assert decode(element, records) == [
        {"id": 1, "a": None, "b": None, "_op": Op.UPDATE, "_given": b"\1\1\0"},
        {"id": 2, "a": None, "b": None, "_op": Op.DELETE, "_given": b"\1\1\1"},
        BAD,
        BAD,
        {"id": 5, "a": None, "b": 2.0, "_op": Op.UPSERT, "_given": b"\1\0\1"},
        BAD,
    ]


def test_a_stream_refuses_to_change_a_record():
    records = [b'{"n": 1, "_op": %s}' % op for op in (b'"insert"', b'"upsert"', b'"update"', b'"delete"', b'""', b"[]")]
    assert decode(declared("CREATE STREAM s (n BIGINT)"), records) == [{"n": 1, "_op": Op.UPSERT}] * 2 + [BAD] * 4


def test_what_follows_a_value_does_not_change_it():
    """In `from_text`, as in CSV, one value's bytes run straight on into the next one's."""
    whole = {TIMESTAMP: "2026-06-30T12:00:01." + "25".ljust(30, "0") + "+05:30", WIDE: "-" + "1234567890" * 2 + ".50e1"}
    for kind, text in whole.items():
        element = Element("s", Access.INPUT, False, (Column("v", kind),))
        halves = [half for at in range(len(text) + 1) for half in (text[:at], text[at:])]
        fields = Fields(["v", "_op"], len(halves))
        for row, half in enumerate(halves):
            fields.put_record(row, [("v", Form.SCALAR, half.encode())])
        rows = results(element, Converter(element).convert(fields))
        assert [row if row == BAD else row["v"] for row in rows] == [value_of(kind, half) for half in halves]
