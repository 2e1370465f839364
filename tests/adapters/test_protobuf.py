"""Protobuf, judged by Google's library and by Confluent's own client."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from google.protobuf.message_factory import GetMessageClass
from hypothesis import given, settings

from postline.adapters.contract import Halted, SettingsError
from postline.adapters.formats import Reading, Writing, decoder, encoder
from postline.adapters.formats.protobuf.descriptors import message_in
from tests.adapters.decoding import BAD, EVERY_KIND, EVERY_KIND_ROWS, damaged, declared, messages_of, reasons, results
from tests.servers.registry import RegistryServer

ELEMENT = declared(
    "CREATE STREAM s (id BIGINT, amount DECIMAL(18, 2), currency TEXT, at TIMESTAMP, day DATE, x DOUBLE, side TEXT, "
    "count BIGINT, legs STRUCT(account TEXT, share DECIMAL(5, 2))[])"
)
COLUMNS = {"amount": "price", "currency": "price.currency_code"}
LEG = 'syntax = "proto3"; package bank; message Leg { string account = 1; float share = 2; }'
SCHEMA = """syntax = "proto3"; package bank;
import "parts/leg.proto"; import "google/type/money.proto"; import "google/type/date.proto";
import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
message Old { int32 id = 1; }
message Outer {
  message Other { bytes side = 1; }
  message Entry {
    enum Side { DEBIT = 0; CREDIT = 1; }
    uint64 ID = 1; google.type.Money price = 2; google.protobuf.Timestamp at = 3; google.type.Date day = 4;
    optional double x = 5; Side side = 6; google.protobuf.Int32Value count = 7; repeated Leg legs = 8; Entry next = 9;
  }
}"""
FULL = {
    "ID": 7,
    "price": {"currency_code": "EUR", "units": -1, "nanos": -500_000_000},
    "at": {"seconds": -1, "nanos": 250_000_000},
    "day": {"year": 2026, "month": 2, "day": 3},
    "x": 0.0,
    "side": "CREDIT",
    "count": {},
    "legs": [{"account": "cash", "share": 0.1}, {}],
}
FULL_ROW = {
    "id": 7,
    "amount": Decimal("-1.50"),
    "currency": "EUR",
    "at": datetime(1969, 12, 31, 23, 59, 59, 250_000, UTC),
    "day": date(2026, 2, 3),
    "x": 0.0,
    "side": "CREDIT",
    "count": 0,
    "legs": [{"account": "cash", "share": Decimal("0.10")}, {"account": "", "share": 0}],
    "_op": 0,
}
NO_ROW = dict.fromkeys(FULL_ROW) | {"_op": 0}


@pytest.fixture(scope="module")
def registry():
    with RegistryServer() as server:
        yield server


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("protos")
    (folder / "parts").mkdir()
    (folder / "parts/leg.proto").write_text(LEG)
    (folder / "bank.proto").write_text(SCHEMA, encoding="utf-8-sig", newline="\r\n")
    return folder / "bank.proto"


@pytest.fixture(scope="module")
def entry(file):
    return GetMessageClass(message_in(file, "Outer.Entry"))


def test_a_schema_file(file, entry):
    reader = decoder(ELEMENT, Reading(format="protobuf", schema=file, message="bank.Outer.Entry", columns=COLUMNS))
    unfit = [{"ID": 2**63}, {"x": float("nan")}, {"at": {"nanos": 1}}, {"at": {"seconds": 2**62}}, {"day": {}}]
    messages = [entry(**each).SerializeToString() for each in [FULL, {}, *unfit, {"price": {"nanos": 1}}]]
    messages += [messages[0][:-1], bytes(17 << 20), b"\x4b" * 100_000]
    zeros = NO_ROW | {"id": 0, "side": "DEBIT", "legs": []}
    rows = results(ELEMENT, reader.decode(messages_of(messages)))
    assert rows == [FULL_ROW, zeros, *[BAD] * 6, "unreadable", "too_large", "unreadable"]
    assert results(ELEMENT, reader.decode(messages_of([*damaged(messages[:1], 3000), messages[0]])))[-1] == FULL_ROW
    with pytest.raises(SettingsError, match="2 messages, so name one"):
        Reading(format="protobuf", schema=file).check(ELEMENT, ())


def test_references_message_indexes_and_versions(registry, entry):
    registry.add(LEG, "PROTOBUF", "leg")
    header = registry.add(SCHEMA, "PROTOBUF", references=[("parts/leg.proto", "leg")])
    good = [header + b"\x04\x02\x02" + entry(**FULL).SerializeToString(), header + b"\0\x08\x05", header + b"\x02\0"]
    bad = {
        header + b"\x04\x02\x00\x0a\x01a": "<bytes>",
        header + b"\x02\x04": "no message at the indexes [2]",
        header + b"\x01": "does not start with",
        b"": "does not start with",
        b"\0\x7f\0\0\0\0": "no schema with the id",
        registry.add("message {", "PROTOBUF") + b"\0": "cannot be used: line 1:9",
    }
    reader = decoder(ELEMENT, Reading(format="protobuf", registry=registry.url, columns=COLUMNS))
    decoded = reader.decode(messages_of([*good, *bad, *good]))
    rows = results(ELEMENT, decoded)
    assert rows[:3] == rows[-3:] == [FULL_ROW, NO_ROW | {"id": 5}, NO_ROW | {"id": 0}]
    assert [reason for words, reason in zip(bad.values(), reasons(decoded), strict=True) if words not in reason] == []


def test_confluents_serializer_agrees(registry):
    from confluent_kafka.schema_registry import SchemaRegistryClient
    from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
    from confluent_kafka.serialization import SerializationContext
    from google.protobuf.descriptor_pb2 import DescriptorProto
    from google.protobuf.type_pb2 import Field

    element = declared('CREATE STREAM s (name TEXT, number BIGINT, kind TEXT, "end" BIGINT)')
    client, context = SchemaRegistryClient({"url": registry.url}), SerializationContext("theirs", "value")
    sent = [Field(name="a", number=-3, kind="TYPE_BOOL"), DescriptorProto.ReservedRange(end=9)]
    naming = {"subject.name.strategy.type": "TOPIC"}
    messages = [ProtobufSerializer(type(each), client, naming)(each, context) for each in sent]
    decoded = decoder(element, Reading(format="protobuf", registry=registry.url)).decode(messages_of(messages))
    assert [list(row.values()) for row in results(element, decoded)] == [
        ["a", -3, "TYPE_BOOL", None, 0],
        [None, None, None, 9, 0],
    ]


@settings(max_examples=30)
@given(EVERY_KIND_ROWS)
def test_what_is_written_is_read_back(registry, rows):
    table = pa.Table.from_pylist(rows, pa.schema(column.arrow for column in EVERY_KIND.columns))
    messages = encoder(EVERY_KIND, Writing(format="protobuf", registry=registry.url), "k").encode(table).to_pylist()
    decoded = decoder(EVERY_KIND, Reading(format="protobuf", registry=registry.url)).decode(messages_of(messages))
    assert results(EVERY_KIND, decoded) == [row | {"_op": 0} for row in rows]


def test_writing_by_a_schema_file(registry, tmp_path):
    element, file = declared("CREATE STREAM s (id BIGINT, amount DECIMAL(9, 2))"), tmp_path / "s.proto"
    file.write_text(
        'syntax = "proto3"; message A { double amount = 1; } message B { uint32 id = 1; string amount = 2; }'
    )

    def write(number, **more):
        table = pa.Table.from_pylist([{"id": number, "amount": 2}], pa.schema(each.arrow for each in element.columns))
        return encoder(element, Writing(format="protobuf", schema=file, message="B", **more), "b").encode(table, b"!")

    assert write(1).to_pylist() == [b"\x08\x01\x12\x042.00!"]
    assert write(1, registry=registry.url)[0].as_py()[5:] == b"\x02\x02\x08\x01\x12\x042.00!"
    for number in (-1, None):
        with pytest.raises(Halted, match="id has"):
            write(number)
    with pytest.raises(SettingsError, match=r"cannot hold the DECIMAL\(9, 2\) column amount exactly"):
        Writing(format="protobuf", schema=file, message="A").check(element, ())
