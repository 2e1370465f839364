"""MessagePack means what the same record would in JSON."""

import json
import struct
from datetime import UTC, datetime
from decimal import Decimal

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from postline.adapters.formats import RECORD_BYTES_MAX
from tests.adapters.decoding import BAD, declared, decode

ELEMENT = declared("CREATE WINDOW w (id BIGINT PRIMARY KEY, amount DECIMAL(18, 2), note TEXT, at TIMESTAMP, x DOUBLE)")
RECORDS = st.fixed_dictionaries(
    {},
    optional={
        "ID": st.integers(-(2**63), 2**64 - 1) | st.none() | st.booleans(),
        "amount": st.floats(allow_nan=False, allow_infinity=False)
        | st.integers(-(10**6), 10**6).map(lambda n: n / 100),
        "note": st.text() | st.just("null") | st.lists(st.none()),
        "x": st.floats(allow_nan=False, allow_infinity=False),
        "_op": st.sampled_from(["update", "delete", "other"]),
        "ignored": st.dictionaries(st.text(), st.none(), max_size=2),
    },
)


@given(st.lists(RECORDS, max_size=5))
def test_records_agree_with_json(records):
    as_json = decode(ELEMENT, [json.dumps(record).encode() for record in records])
    assert decode(ELEMENT, list(map(msgpack.packb, records)), "msgpack") == as_json


@pytest.mark.parametrize("others", [{}, {"nested": [1], 7: b"bytes"}], ids=["flat", "nested"])
@pytest.mark.parametrize(
    ("column", "sent", "value"),
    [
        ("amount", 0.1, Decimal("0.10")),
        ("amount", 0.1 + 0.2, BAD),
        ("amount", float("nan"), BAD),
        ("x", float("inf"), BAD),
        ("note", b"bytes", BAD),
        ("note", msgpack.ExtType(5, b"?"), BAD),
        ("at", msgpack.Timestamp(-1, 250_000_000), datetime(1969, 12, 31, 23, 59, 59, 250_000, UTC)),
        ("at", msgpack.Timestamp(0, 1), BAD),
        ("at", msgpack.Timestamp(2**62, 0), BAD),
    ],
)
def test_what_json_has_no_spelling_for(column, sent, value, others):
    (row,) = decode(ELEMENT, [msgpack.packb({column: sent} | others)], "msgpack")
    assert (row if row == BAD else row[column]) == value


def test_a_bad_message_costs_only_itself():
    good = msgpack.packb({"id": 1})
    bad = {
        b"": "unreadable",
        good[:-1]: "unreadable",
        good + good: "unreadable",
        b"\xc1": "unreadable",
        b"\x81\xc1\x01": "unreadable",
        msgpack.packb([]): "unreadable",
        b"\x82\xa2id\x01\xa2id\x02": "unreadable",
        b"\x81\xa4note\xa1\xff": "unreadable",
        b"\x81\xa1a" + (b"\xdd" + struct.pack(">I", 1 << 20)) * 1000 + bytes(1 << 20): "too_large",
        b"\x81\xa1a\xdd\xff\xff\xff\xff": "unreadable",
        b"\x81\xa1a" + b"\x91" * 64 + b"\x00": "too_large",
        b"\x81\xa1a" * 100_000: "too_large",
        msgpack.packb({"note": "x" * RECORD_BYTES_MAX}): "too_large",
    }
    rows = decode(ELEMENT, [each for message in bad for each in (message, good)], "msgpack")
    assert rows[::2] == list(bad.values())
    assert {row["id"] for row in rows[1::2]} == {1}


@given(RECORDS, st.integers(0, 40), st.binary(max_size=6))
def test_a_damaged_message_gets_an_answer(record, at, damage):
    packed = msgpack.packb(record)
    rows = decode(ELEMENT, [packed[:at] + damage + packed[at + 1 :], msgpack.packb({"id": 1})], "msgpack")
    assert rows[1]["id"] == 1
