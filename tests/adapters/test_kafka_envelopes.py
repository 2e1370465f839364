"""Keys, headers and timestamps as columns, and tombstones as deletes. These need no broker."""

import json
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from hypothesis import given
from hypothesis import strategies as st

from postline.adapters.formats import encode
from postline.adapters.kafka.batches import split
from postline.adapters.kafka.envelopes import Opener
from postline.adapters.kafka.merging import Waiting, merge
from postline.adapters.kafka.settings import read_settings
from postline.adapters.kafka.source import _order_of_rows
from postline.adapters.kafka.wire import Partition
from postline.views.events import Op
from postline.views.sql import compile_program
from tests.adapters.decoding import results

PROGRAM = compile_program(
    {
        "views.sql": """
            CREATE STREAM holds (id BIGINT, fee DECIMAL(5, 2), trace TEXT, sent TIMESTAMP);
            CREATE WINDOW accounts (account TEXT PRIMARY KEY, cap DECIMAL(5, 2));
            CREATE WINDOW rates (base TEXT, quote TEXT, rate BIGINT, PRIMARY KEY (base, quote));
        """
    }
)


def opened(name, records, **table):
    """Each record is (key, value, headers, time), or the start of that. Gives the rows, and the refusals' reasons."""
    settings = {"brokers": "host", "inputs": {name: {"topic": "t", **table}}}
    (given,) = read_settings(settings, PROGRAM, Path()).inputs
    builder, partition = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, 1 << 30), Partition("t", 0)
    for number, record in enumerate(records):
        key, value, headers, time = (*record, *({}, 0)[len(record) - 2 :])
        value = json.dumps(value).encode() if isinstance(value, dict) else value
        builder.append(number, time, key, value, list(headers.items()))
    (piece,) = merge([Waiting(partition, name, 0, split(partition, bytes(builder.build())), 0, behind=False)])
    decoded = Opener(given).decode(piece.shares[name])
    rows = [row if isinstance(row, str) else tuple(row.values()) for row in results(given.element, decoded)]
    return rows, decoded.refusals["reason"].to_pylist()


def test_the_key_headers_and_timestamp_take_the_place_of_fields():
    records = [
        (b"1", {"id": 9, "fee": 1}, {"Fee": b"2.50", "trace-id": "é".encode()}, 1500),
        (None, {"id": 2, "fee": 1}, {"fee": b"7", "trace-id": None}, -1),
        (b"x", {}),
        (b"4", b"{", {"Fee": b"bad"}),
        (b"5", {}, {"Fee": b"2.505"}),
        (b"6", {}, {"trace-id": b"\xff"}),
        (b"7", {}, {}, 2**60),
    ]
    rows, reasons = opened("holds", records, key="id", headers={"fee": "Fee", "trace": "trace-id"}, timestamp="sent")
    assert rows == [
        (1, Decimal("2.50"), "é", datetime.fromtimestamp(1.5, UTC), Op.UPSERT),
        (2, Decimal("1.00"), None, None, Op.UPSERT),
        *["bad_value", "unreadable", "bad_value", "unreadable", "bad_value"],
    ]
    starts = [
        "in the key: id:",
        "the record is",
        "in the header Fee: fee:",
        "in the header trace-id",
        "in the timestamp",
    ]
    assert [reason[: len(start)] for reason, start in zip(reasons, starts, strict=True)] == starts


def test_a_tombstone_deletes_its_key_in_its_turn_and_an_empty_value_does_not():
    row = {"account": "A", "cap": 1}
    records = [(b"a:50%", None), (b"other", row), (b"A", b""), (b"A", None), (b'{"account": "A"}', None)]
    rows, reasons = opened("accounts", records)
    deletes = [(key, None, Op.DELETE, b"\1\0") for key in ("a:50%", "A")]
    assert rows == [deletes[0], ("A", 1, Op.UPSERT, b"\1\1"), "unreadable", deletes[1], "unreadable"]
    assert "key_format" in reasons[1]
    assert opened("accounts", [records[-1]], key_format="json")[0] == deletes[1:]


def test_an_update_sets_a_column_from_a_header_only_if_it_has_that_header():
    records = [(b"A", {"_op": "update"}, {"cap": b"3"}), (b"B", {"_op": "update"})]
    rows, _ = opened("accounts", records, key="account", headers={"cap": "cap"})
    assert rows == [("A", 3, Op.UPDATE, b"\1\1"), ("B", None, Op.UPDATE, b"\1\0")]


TEXTS = st.lists(st.sampled_from(["%", ":", "3A", "25", "00", "é"]), max_size=4).map("".join)


@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=5))
def test_the_tombstones_that_we_publish_delete_the_same_keys_when_read(pairs):
    table = pa.table(list(map(list, zip(*pairs, strict=True))), names=["base", "quote"])
    keys = encode.keys(PROGRAM["rates"].key_columns, table).to_pylist()
    rows, reasons = opened("rates", [(key, None) for key in [*keys, b"EUR"]])
    assert rows == [*((*pair, None, Op.DELETE, b"\1\1\0") for pair in pairs), "unreadable"]
    assert "base:quote" in reasons[0]


def test_inputs_keep_their_order_when_a_message_gives_no_row_or_two():
    order = pa.array([0, 1, 0, 0, 1], pa.uint16())
    assert _order_of_rows(order, [pa.array([0, 0, 2]), None]).to_pylist() == [0, 0, 1, 0, 1]
