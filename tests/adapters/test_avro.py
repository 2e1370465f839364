"""Avro, judged by fastavro and by Confluent's own client, and the registry that it shares with Protobuf."""

import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import pyarrow as pa
import pytest
from hypothesis import given, settings

from postline.adapters.contract import Halted, SettingsError, Unavailable
from postline.adapters.files.reading import InputFile
from postline.adapters.files.settings import Input
from postline.adapters.formats import Reading, Writing, decoder, encoder
from postline.adapters.formats.blocks import FileError
from postline.adapters.formats.settings import Registry
from postline.adapters.settings import parse
from postline.adapters.tls import Tls
from tests.adapters.decoding import BAD, EVERY_KIND, EVERY_KIND_ROWS, damaged, declared, messages_of, reasons, results
from tests.servers.registry import RegistryServer

ELEMENT = declared("CREATE STREAM s (id BIGINT, amount DECIMAL(18, 2), note TEXT, at TIMESTAMP, day DATE, x DOUBLE)")
EMPTY = dict.fromkeys(["id", "amount", "note", "at", "day", "x"]) | {"_op": 0}


def record(name="r", **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": kind} for n, kind in fields.items()]}


def typed(kind, meaning, **more):
    return {"type": kind, "logicalType": meaning, **more}


def datum(schema, value):
    fastavro.schemaless_writer(out := io.BytesIO(), schema, value)
    return out.getvalue()


@pytest.fixture(scope="module")
def registry():
    with RegistryServer() as server:
        yield server


def decode(registry, messages, element=ELEMENT, **more):
    return results(
        element, decoder(element, Reading(format="avro", registry=registry.url, **more)).decode(messages_of(messages))
    )


MONEY = typed("bytes", "decimal", precision=38, scale=2)


@pytest.mark.parametrize(
    ("column", "kind", "sent", "value"),
    [
        ("amount", MONEY, b"\x04\x1a", Decimal("10.50")),
        ("amount", MONEY, b"\xff", Decimal("-0.01")),
        ("amount", MONEY, b"\x01" * 17, BAD),
        ("amount", typed("fixed", "decimal", name="f", size=20, precision=9, scale=1), b"\xff" * 20, Decimal("-0.1")),
        ("amount", MONEY | {"scale": 3}, b"\x01", BAD),
        ("note", MONEY | {"scale": 5}, b"\xff\x6a", "-0.00150"),
        ("amount", "float", 0.1, Decimal("0.10")),
        ("amount", "double", 0.1 + 0.2, BAD),
        ("x", "double", float("nan"), BAD),
        ("id", "long", -(2**63), -(2**63)),
        ("day", typed("int", "date"), -1, date(1969, 12, 31)),
        ("day", typed("int", "date"), 2**31 - 1, BAD),
        ("at", typed("long", "timestamp-millis"), -1, datetime(1969, 12, 31, 23, 59, 59, 999_000, UTC)),
        ("at", typed("long", "timestamp-millis"), 2**63 - 1, BAD),
        ("at", typed("long", "local-timestamp-micros"), 1, datetime(1970, 1, 1, 0, 0, 0, 1, UTC)),
        ("at", typed("long", "timestamp-nanos"), 5000, datetime(1970, 1, 1, 0, 0, 0, 5, UTC)),
        ("at", typed("long", "timestamp-nanos"), 5, BAD),
        ("at", "long", 5, BAD),
        ("note", {"type": "enum", "name": "e", "symbols": ["A", "B"]}, "B", "B"),
        ("note", ["null", "long", "string"], 'a"\\\n\0é', 'a"\\\n\0é'),
        ("note", "bytes", b"1234", BAD),
        ("note", {"type": "array", "items": "string"}, ["a"], BAD),
    ],
)
def test_values(registry, column, kind, sent, value):
    schema = record(**{column: kind})
    (row,) = decode(registry, [registry.add(schema) + datum(schema, {column: sent})])
    assert (row if row == BAD else row[column]) == value


def test_versions_mix_in_one_batch_and_each_is_fetched_once(registry):
    old, new = (
        record(id="int", gone="string"),
        record(extra={"type": "map", "values": "long"}, memo="string", ID="long"),
    )
    new["fields"][1]["aliases"] = ["note"]
    messages = [
        registry.add(old) + datum(old, {"id": 1, "gone": "x"}),
        registry.add(new) + datum(new, {"extra": {"a": 1, "b": 2}, "memo": "m", "ID": 2}),
    ]
    asked, reader = len(registry.requests), decoder(ELEMENT, Reading(format="avro", registry=registry.url))
    for _ in range(2):
        decoded = reader.decode(messages_of(messages * 2))
        assert results(ELEMENT, decoded) == [EMPTY | {"id": 1}, EMPTY | {"id": 2, "note": "m"}] * 2
    assert (len(registry.requests) - asked, decoded.ignored_fields) == (2, 4)


def test_references_nested_fields_and_lists(registry):
    element = declared("CREATE STREAM e (city TEXT, legs STRUCT(account TEXT, amount DECIMAL(9, 2))[])")
    leg, place = record("a.Leg", account="string", amount=MONEY), record("a.Place", city="string")
    registry.add(leg, subject="a/leg")
    registry.add(place, subject="place")
    schema = record("a.Entry", where=["null", "Place"], lines={"type": "array", "items": "a.Leg"})
    header = registry.add(schema, references=[("a.Leg", "a/leg"), ("a.Place", "place")])
    whole, legs = (
        record(where=["null", place], lines={"type": "array", "items": leg}),
        [{"account": "c", "amount": Decimal("1.5")}],
    )
    messages = [
        datum(whole, {"where": {"city": "Oslo"}, "lines": legs * 2}),
        datum(whole, {"where": None, "lines": []}),
    ]
    sized_block = b"\0\x01\x0a\x02c\x04\0\x96\0"
    rows = decode(
        registry,
        [header + m for m in [*messages, sized_block]],
        element,
        columns={"city": "where.city", "legs": "lines"},
    )
    assert [(row["city"], row["legs"]) for row in rows] == [("Oslo", legs * 2), (None, []), (None, legs)]


def test_a_bad_message_costs_only_itself(registry):
    chain = record(id="long", note=["null", "string"], nulls={"type": "array", "items": "null"}, next=["null", "r"])
    header, good = registry.add(chain), b"\x02\0\0\0"
    bad = {
        b"": "unreadable",
        b"\x01" + header[1:] + good: "unreadable",
        header + good[:-1]: "unreadable",
        header + good + b"\0": "unreadable",
        header + b"\x02\x01\0\0": "unreadable",
        header + b"\x02\x02\x01\0\0": "unreadable",
        header + b"\x02\x02\x02\xff\0\0": "unreadable",
        header + b"\xff" * 11 + good[1:]: "unreadable",
        header + b"\x02\0\xfe" + b"\xff" * 7 + b"\x7f\0\0": "unreadable",
        header + b"\x02\0\0\x02" * 100_000: "too_large",
        header + bytes(17 << 20): "too_large",
        b"\0\x7f\0\0\0" + good: "unreadable",
        registry.add("message M {}", "PROTOBUF") + good: "unreadable",
        registry.add({"type": "nonsense"}) + good: "unreadable",
    }
    rows = decode(registry, [each for message in bad for each in (message, header + good)])
    assert rows == [each for code in bad.values() for each in (code, EMPTY | {"id": 1})]


def test_damaged_messages_are_read_as_fastavro_reads_them(tmp_path):
    others = {"type": "map", "values": ["null", {"type": "array", "items": "r"}, "float", "boolean", MONEY]}
    schema = fastavro.parse_schema(shape := record(id="long", others=others, note=["null", "string"]))
    (tmp_path / "s.avsc").write_text(json.dumps(shape))
    inner = {"id": 1, "others": {"a": 1.5, "b": True, "c": Decimal(3)}, "note": None}
    messages = list(
        damaged([datum(schema, {"id": -300, "others": {"x": [inner] * n}, "note": "né"}) for n in (0, 2)], 5000)
    )
    rows = results(
        ELEMENT, decoder(ELEMENT, Reading(format="avro", schema=tmp_path / "s.avsc")).decode(messages_of(messages))
    )
    taken = [(message, row) for message, row in zip(messages, rows, strict=True) if isinstance(row, dict)]
    assert len(taken) > 100
    for message, row in taken:
        wanted = fastavro.schemaless_reader(io.BytesIO(message), schema)
        assert (row["id"], row["note"]) == (wanted["id"], wanted["note"])


def test_a_registry_that_fails_rejects_nothing_and_an_unknown_id_is_asked_for_again():
    with RegistryServer() as server:
        reader, messages = decoder(ELEMENT, Reading(format="avro", registry=server.url)), messages_of([b"\0\0\0\0\1\2"])
        for server.failure in [(503, b"busy"), (404, b"<html>"), (404, {"error_code": 404}), (200, {}), (None, None)]:
            with pytest.raises(Unavailable, match=r"schema registry at 127\.0\.0\.1"):
                reader.decode(messages)
        server.failure = None
        assert reasons(reader.decode(messages)) == ["the registry has no schema with the id 1"]
        server.add(record(id="long"))
        assert results(ELEMENT, reader.decode(messages)) == [EMPTY | {"id": 1}]
        server.failure = (None, None)
        assert results(ELEMENT, reader.decode(messages)) == [EMPTY | {"id": 1}]


@pytest.mark.parametrize(
    ("credentials", "header"),
    [({"username": "u", "password": "sesame"}, "Basic dTpzZXNhbWU="), ({"token": "sesame"}, "Bearer sesame")],
)
def test_tls_and_credentials(certificates, credentials, header):
    with RegistryServer(certificates, header) as server:
        messages = messages_of([server.add(record(id="long")) + b"\x02"])

        def read(**more):
            return decoder(ELEMENT, Reading(format="avro", registry=Registry(url=server.url, **more))).decode(messages)

        assert results(ELEMENT, read(tls=Tls(ca=certificates.ca), **credentials)) == [EMPTY | {"id": 1}]
        with pytest.raises(Unavailable, match="certificate verify failed"):
            read(**credentials)
        with pytest.raises(Unavailable, match="refuses access") as refused:
            read(tls=Tls(ca=certificates.ca), token="open-sesame")
        assert "sesame" not in str(refused.value)


@settings(max_examples=30)
@given(EVERY_KIND_ROWS)
def test_what_is_written_is_read_back_here_and_by_fastavro(registry, rows):
    table = pa.Table.from_pylist(rows, pa.schema(column.arrow for column in EVERY_KIND.columns))
    messages = encoder(EVERY_KIND, Writing(format="avro", registry=registry.url), "k-value").encode(table).to_pylist()
    assert decode(registry, messages, EVERY_KIND) == [row | {"_op": 0} for row in rows]
    (number,) = registry.subjects["k-value"]
    schema = json.loads(registry.schemas[number - 1]["schema"])
    assert [fastavro.schemaless_reader(io.BytesIO(message[5:]), schema) for message in messages] == rows


def test_confluents_client_agrees(registry):
    from confluent_kafka.schema_registry import SchemaRegistryClient
    from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
    from confluent_kafka.serialization import SerializationContext

    client, context = SchemaRegistryClient({"url": registry.url}), SerializationContext("theirs", "value")
    naming = {"subject.name.strategy.type": "TOPIC"}
    row = {"id": 7, "amount": Decimal("-1.50"), "at": datetime(2026, 1, 2, tzinfo=UTC)}
    schema = record(id="long", amount=MONEY, at=typed("long", "timestamp-millis"))
    assert decode(registry, [AvroSerializer(client, json.dumps(schema), conf=naming)(row, context)]) == [
        EMPTY | row | {"_op": 0}
    ]
    table = pa.Table.from_pylist([row], pa.schema(column.arrow for column in ELEMENT.columns))
    (ours,) = encoder(ELEMENT, Writing(format="avro", registry=registry.url), "ours-value").encode(table).to_pylist()
    assert AvroDeserializer(client, conf=naming)(ours, context) | {"_op": 0} == EMPTY | row


def test_a_schema_file_is_written_exactly_or_not_at_all(tmp_path):
    file, writing = tmp_path / "s.avsc", Writing(format="avro", schema=tmp_path / "s.avsc")
    fixed = typed("fixed", "decimal", name="f", size=8, precision=6, scale=3)
    schema = record(AMOUNT=fixed, at=typed("long", "timestamp-millis"), id="int", day="string", spare=["null", "long"])
    file.write_text(json.dumps(schema), encoding="utf-8-sig")
    row = {"id": 1, "amount": Decimal("-1.5"), "at": datetime(2026, 1, 2, 0, 0, 0, 5000, UTC), "day": date(2026, 1, 2)}

    def write(**changes):
        table = pa.Table.from_pylist([row | changes], pa.schema(column.arrow for column in ELEMENT.columns))
        return encoder(ELEMENT, writing, "").encode(table)[0].as_py()

    assert write() == datum(schema, row | {"AMOUNT": row["amount"], "day": "2026-01-02"})
    for change in ({"id": 2**31}, {"id": None}, {"amount": 1000}, {"at": row["at"].replace(microsecond=1)}):
        with pytest.raises(Halted, match=next(iter(change))):
            write(**change)
    for unfit in (record(amount="double"), record(amount=MONEY | {"scale": 1}), record(id="long", b="long"), "long"):
        file.write_text(json.dumps(unfit))
        with pytest.raises(SettingsError, match="The schema cannot be used"):
            writing.check(ELEMENT, ())


def test_a_schema_that_the_registry_refuses_halts_the_output():
    table = pa.Table.from_pylist([{"id": 1}], pa.schema(column.arrow for column in ELEMENT.columns))
    with RegistryServer() as server:
        writer = encoder(ELEMENT, Writing(format="avro", registry=server.url), "s-value")
        for server.failure, error in [((409, {"message": "incompatible"}), Halted), ((500, {}), Unavailable)]:
            with pytest.raises(error):
                writer.encode(table)
        server.failure = None
        assert writer.encode(table)[0].as_py().startswith(b"\0\0\0\0\1")


def test_a_container_file(tmp_path):
    schema, path = record(id="long", x="double"), tmp_path / "events"
    with path.open("wb") as file:
        fastavro.writer(file, schema, ({"id": n, "x": n / 2} for n in range(500)), codec="deflate", sync_interval=999)

    def read():
        return [
            row
            for part, _ in InputFile(ELEMENT, path, Input(format="avro")).parts()
            for row in results(ELEMENT, part.decoded)
        ]

    assert read() == [EMPTY | {"id": n, "x": n / 2} for n in range(500)]
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(FileError, match="not one whole Avro"):
        read()


@pytest.mark.parametrize(
    ("table", "path", "words"),
    [
        ({"format": "avro"}, ["format"], "needs the setting registry or schema"),
        ({"registry": "http://r"}, ["registry"], "for the format avro or"),
        ({"format": "avro", "registry": "r:8081"}, ["registry"], "Give one URL"),
        ({"format": "avro", "registry": "http://u:sesame@r"}, ["registry"], "username and password"),
        ({"format": "avro", "registry": {"url": "http://r", "token": "sesame\n"}}, ["registry", "token"], "ASCII"),
        ({"format": "avro", "registry": {"url": "http://r", "tls": {}}}, ["registry", "url"], "https"),
        ({"format": "avro", "registry": {"url": "https://r", "tls": {"ca": "no"}}}, ["registry", "tls", "ca"], "PEM"),
        ({"format": "avro", "schema": "none.avsc"}, ["schema"], "cannot be read"),
        ({"format": "copybook"}, [], "copybook is missing"),
        ({"columns": {"amout": "a"}}, ["columns", "amout"], "Did you mean amount"),
        ({"columns": {"id": ""}}, ["columns", "id"], "Name a field"),
        ({"format": "debezium", "decimals": {"cost": 2}}, ["decimals", "cost"], "no column cost"),
    ],
)
def test_faulty_settings(tmp_path, table, path, words):
    with pytest.raises(SettingsError, match=words) as fault:
        parse(table, Reading, tmp_path).check(ELEMENT, ["inputs", "s"])
    assert list(fault.value.path) == ["inputs", "s", *path]
    assert "sesame" not in str(fault.value)
