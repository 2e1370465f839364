"""Change events, down to the rows that they leave in a window."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

from postline.adapters.formats import Reading, decoder, part, split_lines
from postline.views.events import Op
from tests.adapters.decoding import BAD, damaged, declared, messages_of, reasons, results
from tests.adapters.test_avro import datum, record, typed
from tests.servers.registry import RegistryServer

CDC = Path(__file__).parents[3] / "shared/data/cdc/debezium-data-schema-exclude.txt"
WINDOW = declared("CREATE WINDOW w (id BIGINT PRIMARY KEY, amount DECIMAL(18, 2), note TEXT, day DATE, at TIMESTAMP)")
UNCHANGED = "__debezium_unavailable_value"


def event(op, after=None, before=None, **shapes):
    payload = {"before": before, "after": after, "source": {"table": "w"}, "op": op}
    if not shapes:
        return json.dumps(payload).encode()
    row = {"type": "struct", "fields": [{"field": name, **shape} for name, shape in shapes.items()]}
    schema = {"type": "struct", "fields": [row | {"field": "before"}, row | {"field": "after"}]}
    return json.dumps({"schema": schema, "payload": payload}).encode()


def decode(events, element=WINDOW, **settings):
    return decoder(element, Reading(format="debezium", **settings)).decode(messages_of(events))


def changes(decoded, element=WINDOW):
    """For each record, its op and the values that it has, or the code of its refusal."""
    return [
        row
        if isinstance(row, str)
        else (Op(row["_op"]).name, *(v for n, v in row.items() if v is not None and n[0] != "_"))
        for row in results(element, decoded)
    ]


def scaled(scale):
    return {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": str(scale)}}


@pytest.mark.parametrize(
    ("column", "shape", "sent", "value"),
    [
        ("amount", scaled(2), "BBo=", Decimal("10.50")),
        ("amount", scaled(2), "/2o=", Decimal("-1.50")),
        ("amount", scaled(2), "/w==", Decimal("-0.01")),
        ("amount", scaled(1), "BBo=", Decimal("105")),
        ("amount", scaled(2), "1050", Decimal("-26668.92")),
        ("amount", scaled(4), "BBo=", BAD),
        ("amount", scaled(2), "10.5", BAD),
        ("amount", scaled(2), 10.5, Decimal("10.50")),
        ("amount", {"type": "string"}, "1050", Decimal("1050")),
        ("amount", {"name": "io.debezium.data.VariableScaleDecimal"}, {"scale": 3, "value": "BBo="}, Decimal("1.05")),
        ("amount", None, {"scale": -1, "value": "/w=="}, Decimal("-10")),
        ("amount", None, "10.50", Decimal("10.50")),
        ("amount", None, "BBo=", BAD),
        ("amount", None, "1050", BAD),
        ("day", None, 20_000, date(2024, 10, 4)),
        ("day", {"name": "io.debezium.time.Date"}, -1, date(1969, 12, 31)),
        ("day", None, 10**12, BAD),
        ("at", {"name": "io.debezium.time.Timestamp"}, 1500, datetime(1970, 1, 1, 0, 0, 1, 500_000, UTC)),
        ("at", {"name": "io.debezium.time.MicroTimestamp"}, -1, datetime(1969, 12, 31, 23, 59, 59, 999_999, UTC)),
        ("at", {"name": "io.debezium.time.NanoTimestamp"}, 2000, datetime(1970, 1, 1, 0, 0, 0, 2, UTC)),
        ("at", {"name": "io.debezium.time.NanoTimestamp"}, 2001, BAD),
        (
            "at",
            {"name": "io.debezium.time.ZonedTimestamp"},
            "1970-01-01T01:00:00+01:00",
            datetime(1970, 1, 1, tzinfo=UTC),
        ),
        ("at", None, 1500, BAD),
    ],
)
def test_values(column, shape, sent, value):
    (change,) = changes(decode([event("r", {"id": 1, column: sent}, **({column: shape} if shape else {}))]))
    assert change == (BAD if value == BAD else ("UPSERT", 1, value))


def test_without_a_schema_the_settings_say_what_a_decimal_is():
    events = [event("c", {"id": 1, "AMT": "1050"})]
    assert "decimals = { amount = SCALE }" in reasons(decode(events, columns={"amount": "amt"}))[0]
    for decimals, value in [({"Amount": 2}, Decimal("-26668.92")), ("string", 1050)]:
        assert changes(decode(events, columns={"amount": "amt"}, decimals=decimals)) == [("UPSERT", 1, value)]


def test_an_event_gives_no_record_or_one_or_two():
    row = {"id": 1, "note": "a"}
    events = [
        event("c", row),
        b"",
        event("u", row | {"id": 2}, row),
        b"null",
        b'{"schema":null,"payload":null}',
        event("u", row, {"id": None, "note": "b"}),
        event("d", None, {"id": 2, "amount": "AA=="}),
        event("m"),
        event("t"),
        event("d"),
        b'{"id":1}',
    ]
    decoded = decode(events)
    assert changes(decoded) == [
        *[("UPSERT", 1, "a"), ("DELETE", 1), ("UPSERT", 2, "a"), ("UPSERT", 1, "a"), ("DELETE", 2)],
        *[BAD, "unreadable", "unreadable"],
    ]
    assert "truncated, but w keeps its rows" in reasons(decoded)[0]
    whole = part(decoded, messages_of(events), lambda rows: rows, lambda: (["p"], pa.arange(0, len(events))))
    assert whole.partitions()[1].to_pylist() == [0, 2, 2, 5, 6, 8, 9, 10]
    assert whole.positions(pa.array([5])).to_pylist() == [8]
    assert whole.originals(pa.array([2, 5])).to_pylist() == [events[2], events[8]]


def test_an_unchanged_value_is_kept():
    row = {"id": 1, "note": UNCHANGED, "day": None}
    decoded = decode(
        [
            event("u", row),
            event("u", row | {"id": 2}, {"id": 1, "note": "long"}),
            event("u", {"id": 1, "undeclared": UNCHANGED}),
            event("c", row),
        ]
    )
    assert changes(decoded) == [("UPDATE", 1), ("DELETE", 1), ("UPSERT", 2, "long"), ("UPSERT", 1), BAD]
    assert decoded.records["_given"][0].as_py() == bytes([1, 0, 0, 1, 0])


def test_a_stream_takes_only_new_rows():
    stream, row = declared("CREATE STREAM s (id BIGINT)"), {"id": 1}
    decoded = decode([event("r", row), event("u", row), event("d", None, row)], stream)
    assert changes(decoded, stream) == [("UPSERT", 1), BAD, BAD]


def test_over_avro():
    variable = record("io.debezium.data.VariableScaleDecimal", scale="int", value="bytes")
    value = record(
        "db.Value",
        id=typed("bytes", "decimal", precision=9),
        amount=["null", variable],
        note="string",
        day={"type": "int", "connect.name": "io.debezium.time.Date"},
        at={"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"},
    )
    schema = record("db.Envelope", before=["null", value], after=["null", "Value"], op="string")
    row = {"id": Decimal(1), "amount": {"scale": 2, "value": b"\xff\x6a"}, "note": UNCHANGED, "day": 1, "at": 1}
    with RegistryServer() as registry:
        header = registry.add(schema)
        update, delete = ({"before": None, "after": row, "op": "u"}, {"before": row, "after": None, "op": "d"})
        events = [header + datum(schema, update), header + datum(schema, delete), b"", header]
        assert changes(decode(events, registry=registry.url)) == [
            ("UPDATE", 1, Decimal("-1.50"), date(1970, 1, 2), datetime(1970, 1, 1, 0, 0, 0, 1, UTC)),
            *[("DELETE", 1), "unreadable"],
        ]


def test_damaged_events_get_answers():
    row = {"id": 1, "amount": "BBo=", "day": 5, "at": 7, "note": UNCHANGED}
    shapes = {"amount": scaled(2), "at": {"name": "io.debezium.time.Timestamp"}}
    seeds = [event("u", row, row | {"id": 2}, **shapes), event("u", row | {"amount": {"scale": 1, "value": "AQ=="}})]
    extremes = [
        b'{"op":"c","after":{"a":%s}}' % each for each in (b"[" * 99_999, b"[" * 70 + b"]" * 70, b" " * (17 << 20))
    ]
    assert changes(decode([*damaged(seeds, 3000), *extremes]))[-3:] == ["too_large"] * 3


@pytest.mark.skipif(not CDC.exists(), reason="the shared data is not beside the checkout")
def test_a_real_feed_leaves_the_known_weights():
    products, rows = declared("CREATE WINDOW p (id BIGINT PRIMARY KEY, name TEXT, weight DOUBLE)"), {}
    decoded = decoder(products, Reading(format="debezium")).decode(split_lines(CDC.read_bytes())[0])
    for op, key, *values in changes(decoded, products):
        rows[key] = {"UPSERT": values, "DELETE": None}[op]
    weights = {}
    for name, weight in filter(None, rows.values()):
        weights[name] = round(weights.get(name, 0) + weight, 3)
    assert weights == {
        **{"scooter": 3.14, "car battery": 8.1, "12-pack drill bits": 0.8, "hammer": 2.625},
        **{"rocks": 5.1, "jacket": 0.6, "spare tire": 22.2},
    }
