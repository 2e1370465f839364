"""Each format, from a batch of messages to durable records, and from rows to messages."""

import base64
import io
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache, partial

import fastavro
import msgspec
import pyarrow as pa
from google.protobuf.message_factory import GetMessageClass

from benchmarks.ways.harness import PAYMENTS, Case, Payment
from benchmarks.ways.rigs import serving
from postline.adapters import formats
from postline.adapters.arrivals import Arrival
from postline.adapters.formats.logical import decimal_bytes
from postline.adapters.formats.payloads import joined
from postline.adapters.formats.protobuf.descriptors import only_message
from postline.views.sql import compile_program
from tests.servers.registry import RegistryServer

EPOCH, MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
TOO_LARGE = 10**19  # A bad record's amount in cents, where a format has only numbers.
AVRO = {
    "type": "record",
    "name": "Payment",
    "fields": [
        {"name": "id", "type": "long"},
        {"name": "account", "type": "string"},
        {"name": "amount", "type": {"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 2}},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-micros"}},
    ],
}
PROTO = """syntax = "proto3"; import "confluent/type/decimal.proto"; import "google/protobuf/timestamp.proto";
message Payment {
  int64 id = 1; string account = 2; confluent.type.Decimal amount = 3; google.protobuf.Timestamp at = 4;
}
"""
ARROW = pa.schema({"id": pa.int64(), "account": pa.string(), "amount": pa.decimal128(18, 2), "at": pa.timestamp("us")})
HEADER = b"\0\0\0\0\1"
PARSED_AVRO = fastavro.parse_schema(AVRO)


@cache
def protobuf_class():
    return GetMessageClass(only_message(PROTO))


def amount_bytes(batch, payment):
    return decimal_bytes(TOO_LARGE if batch.is_bad(payment.id) else int(payment.amount * 100))


def as_json(batch):
    return batch.json_lines().splitlines()


def as_msgpack(batch):
    return list(map(msgspec.msgpack.encode, batch.records()))


def avro_message(record):
    fastavro.schemaless_writer(out := io.BytesIO(), PARSED_AVRO, record)
    return HEADER + out.getvalue()


def as_avro(batch):
    return [avro_message(msgspec.structs.asdict(p) | {"amount": amount_bytes(batch, p)}) for p in batch.payments]


def as_protobuf(batch):
    make = protobuf_class()
    amounts = ((p, {"value": amount_bytes(batch, p), "scale": 2}) for p in batch.payments)
    return [
        HEADER + b"\0" + make(id=p.id, account=p.account, amount=a, at=p.at).SerializeToString() for p, a in amounts
    ]


def as_debezium(batch):
    def event(p):
        amount = base64.b64encode(amount_bytes(batch, p)).decode()
        source = {"connector": "postgresql", "name": "bank", "db": "bank", "table": "payments", "lsn": p.id}
        row = {"id": p.id, "account": p.account, "amount": amount, "at": p.at}
        return msgspec.json.encode({"before": None, "after": row, "source": source, "op": "c", "ts_ms": p.id})

    return list(map(event, batch.payments))


def as_arrow(batch):
    """One message. A bad row has a time beyond the calendar."""
    columns = {name: [getattr(p, name) for p in batch.payments] for name in ("id", "account", "amount")}
    columns["at"] = [2**62 if batch.is_bad(p.id) else (p.at - EPOCH) // MICROSECOND for p in batch.payments]
    with pa.ipc.new_stream(out := pa.BufferOutputStream(), ARROW) as writer:
        writer.write_batch(pa.record_batch(columns, ARROW))
    return [out.getvalue().to_pybytes()]


def from_json(messages):
    return list(map(msgspec.json.Decoder(Payment).decode, messages))


def from_msgpack(messages):
    return list(map(msgspec.msgpack.Decoder(Payment).decode, messages))


def from_avro(messages):
    return [Payment(**fastavro.schemaless_reader(io.BytesIO(message[5:]), PARSED_AVRO)) for message in messages]


def from_protobuf(messages):
    parse = protobuf_class().FromString
    found = (parse(message[6:]) for message in messages)
    return [Payment(m.id, m.account, exact(m.amount.value, m.amount.scale), m.at.ToDatetime(UTC)) for m in found]


def from_debezium(messages):
    rows = (event["after"] for event in map(msgspec.json.decode, messages) if event["op"] in "cru")
    return [
        Payment(row["id"], row["account"], exact(base64.b64decode(row["amount"]), 2), datetime.fromisoformat(row["at"]))
        for row in rows
    ]


def from_arrow(messages):
    tables = [pa.ipc.open_stream(message).read_all() for message in messages]
    for table in tables:
        table.validate(full=True)
    declared = ARROW.set(2, pa.field("amount", pa.decimal64(18, 2))).set(3, pa.field("at", pa.timestamp("us", "UTC")))
    return [table.cast(declared) for table in tables]


def exact(unscaled, scale):
    return Decimal(int.from_bytes(unscaled, signed=True)).scaleb(-scale)


@contextmanager
def settings_for(format):
    if format not in ("avro", "protobuf"):
        yield {"decimals": {"amount": 2}} if format == "debezium" else {}
        return
    with RegistryServer() as registry:
        registry.add(AVRO if format == "avro" else PROTO, format.upper())
        yield {"registry": registry.url}


async def ours_in(format, spell, trial):
    with settings_for(format) as settings:
        async with serving(trial) as rig:
            decoder = formats.decoder(rig.program["payments"], formats.Reading(format=format, **settings))
            for batch in trial.batches():
                messages = joined(spell(batch))
                with trial.timed():
                    part = formats.part(decoder.decode(messages), messages, lambda rows: rows.cast(pa.string()))
                    await rig.post(Arrival({"payments": part}))


async def plain_in(spell, read, trial):
    for batch in trial.batches():
        messages = spell(batch)
        with trial.timed():
            read(messages)
            trial.sync(b"".join(messages))


async def ours_out(format, trial):
    element = compile_program({"views.sql": PAYMENTS})["payments"]
    with settings_for(format) as settings:
        encoder = formats.encoder(element, formats.Writing(format=format, **settings), "payments-value")
        for batch in trial.batches():
            rows = formats.decoder(element).decode(joined(as_json(batch))).records
            with trial.timed():
                trial.sync(b"".join(chunk.buffers()[2] for chunk in encoder.encode(rows).chunks))


async def plain_out(spell, trial):
    for batch in trial.batches():
        _ = batch.payments
        with trial.timed():
            trial.sync(b"".join(spell(batch)))


SPELLINGS = {
    "json": (as_json, from_json),
    "msgpack": (as_msgpack, from_msgpack),
    "avro": (as_avro, from_avro),
    "protobuf": (as_protobuf, from_protobuf),
    "debezium": (as_debezium, from_debezium),
    "arrow": (as_arrow, from_arrow),
}
CASES = [
    *(
        Case(f"{name} in", partial(ours_in, name, spell), partial(plain_in, spell, read), with_bad_records=True)
        for name, (spell, read) in SPELLINGS.items()
    ),
    *(
        Case(f"{name} out", partial(ours_out, name), partial(plain_out, SPELLINGS[name][0]))
        for name in ("msgpack", "avro", "protobuf")
    ),
]
