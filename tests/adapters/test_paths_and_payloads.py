"""The setting `columns`, and payloads that hold many records."""

import json

import msgpack
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from postline.adapters.formats import Reading, Writing, decoder, encoder
from tests.adapters.decoding import BAD, damaged, declared, messages_of, results

ELEMENT = declared("CREATE WINDOW w (id BIGINT PRIMARY KEY, copy TEXT, city TEXT, zip TEXT)")
COLUMNS = {"ID": "key", "copy": "key", "city": "Place.city", "zip": "place.post.code", "_op": "meta.action"}
SPELLINGS = {
    "json": lambda record: json.dumps(record).encode(),
    "json for the library": lambda record: json.dumps({"é": 1} | record).encode(),
    "msgpack": msgpack.packb,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_columns_come_from_other_names_and_nested_fields(spelling):
    cases = [
        (
            {"KEY": 1, "id": 9, "place": {"city": "a\nb", "post": {"code": "01"}, "x": []}},
            [1, "1", "a\nb", "01", 0, b"\1\1\1\1"],
        ),
        ({"key": 2, "place.city": "flat", "city": "no"}, [2, "2", "flat", None, 0, b"\1\1\1\0"]),
        ({"key": 3, "place": None, "meta": {"action": "update"}}, [3, "3", None, None, 2, b"\1\1\1\1"]),
        ({"key": 4, "place": {}, "meta": {"action": "update"}}, [4, "4", None, None, 2, b"\1\1\0\0"]),
        ({"key": 5, "place": "Oslo"}, BAD),
        ({"key": 6, "place": {"post": [1]}}, BAD),
        ({"key": 7, "place": {"city": "a", "CITY": "b"}}, "unreadable"),
    ]
    reader = decoder(ELEMENT, Reading(format=spelling.split()[0], columns=COLUMNS))
    messages = [SPELLINGS[spelling](record) for record, _ in cases]
    rows = results(ELEMENT, reader.decode(messages_of([*messages, *damaged(messages, 3000)])))[: len(cases)]
    assert [row if isinstance(row, str) else list(row.values()) for row in rows] == [row for _, row in cases]


def split(format, payloads):
    messages, origins = decoder(ELEMENT, Reading(format=format)).split(messages_of(payloads))
    assert origins.to_pylist() == sorted(origins.to_pylist())
    pieces = list(zip(origins.to_pylist(), messages.take(pa.arange(0, len(messages))).to_pylist(), strict=True))
    return [[piece for origin, piece in pieces if origin == n] for n in range(len(payloads))]


TEXTS = st.text('[]{},"\\\n é', max_size=4)
RECORDS = st.lists(
    st.dictionaries(TEXTS, TEXTS | st.lists(st.dictionaries(TEXTS, st.none(), max_size=1)), max_size=2), max_size=3
)


@given(RECORDS)
def test_payloads_are_cut_into_their_records(records):
    lines = "\r\n".join(map(json.dumps, records))
    texts = [lines, f"\ufeff{lines}\n\n", json.dumps(records), json.dumps(records, indent=1)]
    assert [list(map(json.loads, each)) for each in split("json", [text.encode() for text in texts])] == [records] * 4
    spread = split("json", [json.dumps(record, indent=1).encode() for record in records])
    assert [json.loads(piece) for (piece,) in spread] == records
    packed = list(map(msgpack.packb, records))
    assert split("msgpack", [b"".join(packed), msgpack.packb(records)]) == [packed] * 2


def test_cutting_a_damaged_payload_loses_nothing():
    assert split("json", [b'{"a":1\n{"b":2}', b'[{"a":1},{"b"', b"[1, {}]", b"[]\n{}"]) == [
        [b'{"a":1', b'{"b":2}'],
        [b'[{"a":1},{"b"'],
        [b"1", b"{}"],
        [b"[]", b"{}"],
    ]
    records = [{"a": [1, {"b": '"]'}], "c": 1.5}] * 3
    payloads = list(damaged([json.dumps(records, indent=1).encode(), json.dumps(records).encode()], 1000))
    for payload, pieces in zip(payloads, split("json", payloads), strict=True):
        assert b"".join(pieces).translate(None, b"[], \t\r\n") == payload.translate(None, b"[], \t\r\n")
    payloads = list(damaged([msgpack.packb(records), msgpack.packb(records)[1:]], 1000))
    for payload, pieces in zip(payloads, split("msgpack", payloads), strict=True):
        assert b"".join(pieces) in (payload, payload[1:])


def test_msgpack_is_written():
    rows = [{"id": n, "copy": None, "city": "é" * n, "zip": "1"} for n in range(40)]
    table = pa.Table.from_pylist(rows, pa.schema(column.arrow for column in ELEMENT.columns))
    packed = encoder(ELEMENT, Writing(format="msgpack"), "").encode(table).to_pylist()
    assert list(map(msgpack.unpackb, packed)) == rows
