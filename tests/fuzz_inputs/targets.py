"""The readers. Each function here takes a scratch folder, and gives a Target."""

import io
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from random import Random
from unittest.mock import patch

import cramjam
import fastavro
import msgpack
import pyarrow as pa

from postline.adapters import formats
from postline.adapters.contract import SettingsError
from postline.adapters.files.reading import InputFile
from postline.adapters.files.settings import Input
from postline.adapters.formats.blocks import FileError
from postline.adapters.formats.payloads import joined
from postline.adapters.kafka import batches, compression, framing, unframing
from postline.adapters.kafka.wire import Partition
from postline.adapters.redis.entries_in import take_apart
from postline.daemon.configuration import load, load_program
from postline.daemon.errors import UserError
from postline.daemon.query.plain_syntax import NotPlain, parse
from postline.daemon.storage.files import Damaged
from postline.daemon.storage.frames import FrameReader, FrameWriter, write_heading
from postline.daemon.testing.driver import Driver
from postline.daemon.testing.scenarios import ScenarioFailed, run_scenario
from postline.views.events import Op, record_schema
from postline.views.faults import ProgramError
from postline.views.sql import compile_program
from tests.fuzz_inputs.mangling import mangled_bytes, mangled_words

ROOT = Path(__file__).parents[2]
COLUMNS = "id BIGINT PRIMARY KEY, name TEXT, amount DECIMAL(12, 2), day DATE, moment TIMESTAMP, rate DOUBLE, ok BOOLEAN"
FLAT = {"id": 17, "name": 'é "a",\n😀', "amount": "-12.50", "day": "2026-03-01", "moment": "2026-03-01T09:30:00Z"}
FLAT |= {"rate": 0.5, "ok": True}
RECORD = FLAT | {"legs": [{"account": "A", "units": 1}, {"account": "B", "units": -1}], "other": {"a": [1, None]}}
COPYBOOK = """\
       01  RECORD-A.
           05  ID      PIC 9(4) COMP.
           05  NAME    PIC X(6).
           05  AMOUNT  PIC S9(5)V99 COMP-3.
           05  DAY     PIC 9(8).
           05  RATE    PIC S9V9 SIGN LEADING SEPARATE.
           05  REST    OCCURS 2 TIMES PIC X.
"""


@dataclass
class Target:
    samples: list[bytes]
    feed: Callable[[bytes], object]
    refusals: tuple[type[Exception], ...] = ()
    mangled: Callable = mangled_bytes


@cache
def _element(has_list):
    legs = ", legs STRUCT(account TEXT, units BIGINT)[]" * has_list
    return compile_program({"views.sql": f"CREATE STREAM s ({COLUMNS}{legs});"})["s"]


def _write(path, data):
    path.unlink(missing_ok=True)  # Overwriting a file makes ext4 wait for the disk.
    path.write_bytes(data)


def _check(element, decoded):
    decoded.records.validate(full=True)
    assert decoded.records.schema == record_schema(element)
    refused = [row for row, op in enumerate(decoded.records["_op"].to_pylist()) if op == Op.REFUSED]
    assert refused == decoded.refusals["row"].to_pylist()
    assert all(decoded.refusals["reason"].to_pylist())


def _messages(samples, has_list=True, **settings):
    decoder = formats.decoder(element := _element(has_list), formats.Reading(**settings))
    sound = decoder.decode(decoder.split(joined(samples[:1]))[0])
    assert (sound.records["id"][0].as_py(), sound.refusals.to_pylist()) == (17, [])

    def feed(data):
        _check(element, decoded := decoder.decode(decoder.split(joined([data, samples[0]]))[0]))
        assert decoded.records[-1:].to_pylist() == sound.records[-1:].to_pylist(), "it harmed its neighbour"

    return Target(samples, feed)


def _file(path, samples, **settings):
    def feed(data):
        _write(path, data)
        for part, _ in InputFile(_element(False), path, Input(**settings)).parts():
            _check(_element(False), part.decoded)
            rows = pa.arange(0, part.decoded.records.num_rows)
            assert len(part.originals(rows)) == len(part.positions(rows)) == len(rows)

    return Target(samples, feed, (FileError,))


def json_messages(_):
    texts = [json.dumps(RECORD), json.dumps(FLAT, ensure_ascii=False), json.dumps([FLAT, RECORD], indent=1)]
    return _messages([each.encode() for each in texts])


def msgpack_messages(_):
    return _messages([msgpack.packb(RECORD), msgpack.packb(FLAT | {"moment": msgpack.Timestamp(9)})], format="msgpack")


def debezium_messages(_):
    changes = [{"op": "c", "after": RECORD}, {"payload": {"op": "r", "before": None, "after": FLAT | {"day": 20000}}}]
    return _messages([json.dumps(each).encode() for each in changes], format="debezium")


_AVRO_TYPES = {
    "id": "long",
    "name": ["null", "string"],
    "amount": {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2},
    "day": {"type": "int", "logicalType": "date"},
    "rate": "double",
    "other": {"type": "map", "values": {"type": "array", "items": ["null", "long"]}},
}
_AVRO = {"type": "record", "name": "s", "fields": [{"name": name, "type": kind} for name, kind in _AVRO_TYPES.items()]}
_AVRO_RECORD = RECORD | {"amount": b"\x04\xe2", "day": 20000}


def avro_messages(folder):
    (folder / "s.avsc").write_text(json.dumps(_AVRO))
    fastavro.schemaless_writer(datum := io.BytesIO(), _AVRO, _AVRO_RECORD)
    return _messages([datum.getvalue()], format="avro", schema=folder / "s.avsc")


def avro_files(folder):
    fastavro.writer(file := io.BytesIO(), _AVRO, [_AVRO_RECORD] * 9, sync_marker=b"m" * 16)
    return _file(folder / "s.avro", [file.getvalue()])


def protobuf_messages(folder):
    fields = "int64 id = 1; string name = 2; string amount = 3; double rate = 4; repeated S other = 5;"
    (folder / "s.proto").write_text(f'syntax = "proto3"; message S {{ {fields} }}')
    sample = b"\x08\x11\x12\x02ab\x1a\x041.50\x21" + bytes(8) + b"\x2a\x02\x08\x01"
    return _messages([sample], format="protobuf", schema=folder / "s.proto")


def arrow_messages(_):
    rows = pa.Table.from_pylist([RECORD] * 3)
    with pa.ipc.new_stream(file := io.BytesIO(), rows.schema) as writer:
        writer.write_table(rows)
    return _messages([file.getvalue()], format="arrow")


def csv_files(folder):
    plain = 'id,name,amount,day,ok\r\n1,"a ""b""\nc","1,250.50",2026-03-01,true\r\n2,é,(3.00),,0\r\n'
    return _file(folder / "s.csv", [plain.encode(), b"Report\n\nid;amount;day\n1;1.250,50;13.02.2026\n2;3;\n"])


def mainframe_files(folder):
    (folder / "s.cpy").write_text(COPYBOOK)
    record = b"\x00\x1d\x00\x00\x00\x11" + "ABC   ".encode("cp037") + b"\x00\x01\x25\x0d"
    record += "20260301+05XY".encode("cp037")
    return _file(folder / "s.dat", [record * 3], copybook=folder / "s.cpy", framing="rdw")


def copybooks(folder):
    def feed(data):
        _write(folder / "other.cpy", data)
        formats.decoder(_element(False), formats.Reading(format="copybook", copybook=folder / "other.cpy"))

    return Target([COPYBOOK.encode()], feed, (SettingsError,), mangled_words)


def kafka_records(_):
    """Past the checksum, as a faulty producer would send them. The first byte chooses the codec."""
    values = pa.array([b"a value", None, b""], pa.binary())
    (framed,) = framing.frame(values, values, 1, 1 << 20, [("h", values)])
    codecs = [bytes, cramjam.gzip.compress, cramjam.snappy.compress_raw, compression.lz4_frame, cramjam.zstd.compress]
    partition = Partition("topic", 0)

    def feed(data):
        arena, batch = compression.Arena(1), batches.Batch(0, 3, 0, 0, 0, 0, 3, memoryview(b""))
        try:
            arena.add(sum(data[:1]) & batches.CODEC, memoryview(data[1:]))
        except ValueError as error:
            raise batches.Unreadable(partition, 0, error) from None
        records = unframing.unframe(arena.buffer, [unframing.Run(partition, 0, [(batch, 0, arena.length)])])
        keys = pa.Array.from_buffers(pa.int64(), records.stops[0], [None, records.keys])
        for header in (None, "h"):
            unframing.keys_or_headers(arena.buffer.slice(0, arena.length), keys, header).validate(full=True)

    samples = [bytes([number]) + bytes(codec(framed.records)) for number, codec in enumerate(codecs)]
    return Target(samples + samples[:1] * 3, feed, (batches.Unreadable,))


def kafka_batches(_):
    who = batches.Identity("name", 1, 1, 1)
    sample = batches.seal(batches.Framed(0, 1, 0, b"records"), who, 0, 0) * 2
    return Target([sample], partial(batches.split, Partition("topic", 0)), (batches.Unreadable,))


def redis_entries(_):
    entry = b"*2\r\n$3\r\n1-0\r\n*4\r\n$2\r\nid\r\n$2\r\n17\r\n$4\r\ndata\r\n$2\r\n{}\r\n"

    def feed(data):
        for entries in filter(None, (take_apart(data, field) for field in (b"", b"data"))):
            entries.messages.take(pa.arange(0, len(entries)))

    return Target([b"*2\r\n" + entry * 2], feed)


def log_frames(folder):
    path, log_id, batch = folder / "frames", "0" * 32, pa.RecordBatch.from_pylist([FLAT])
    with path.open("wb") as file, patch("os.urandom", lambda count: b"m" * count):
        writer = FrameWriter(file.fileno(), write_heading(file.fileno(), log_id))
        for commit in (1, 2, 3):
            writer.write({"a": 1}, [("part", batch)], commit=commit, synced=commit - 1, is_last=True)

    def feed(data):
        _write(path, data)
        with FrameReader(path, log_id) as reader:
            assert reader.last_synced(0, reader.size) <= 2
            for frame in reader:
                assert reader.batches(frame, lambda _: True) == {"part": [batch]}

    return Target([path.read_bytes()], feed, (Damaged,))


def scenarios(folder):
    program, path = ROOT / "daemon/cli/programs/starter", folder / "a.scenario"
    driver = Driver(program)

    def feed(data):
        _write(path, data)
        run_scenario(driver, path)

    acts = b"! time 2026-03-01 09:30\n! advance 2 days\n? /parked: input | event\n"
    return Target([acts + (program / "transfers.scenario").read_bytes()], feed, (ScenarioFailed,), mangled_words)


def plain_queries(_):
    sample = b"SELECT b.x AS \"y\" FROM w b WHERE k = 'a''b' AND n IN (1, -2.5) AND d >= DATE '2026-03-01' LIMIT 5;"
    return Target([sample], lambda data: parse(data.decode(errors="replace")), (NotPlain,), mangled_words)


def _blocks(language):
    pages = (page.read_text() for page in sorted(ROOT.glob("docs/*.md")))
    return [block.encode() for page in pages for block in re.findall(rf"^```{language}\n(.+?)^```", page, re.M | re.S)]


def sql(folder):
    def feed(data):
        _write(folder / "views.sql", data)
        load_program(folder)

    examples = [file.read_bytes() for file in sorted(ROOT.glob("examples/*/views.sql"))]
    whole = [block for block in _blocks("sql") if b"CREATE STREAM" in block and b"CREATE VIEW" in block]
    return Target(examples + whole, feed, (ProgramError, UserError), mangled_words)


def settings(folder):
    """The manual's examples, for the bank and whatever else they name."""
    samples = [re.sub(rb'(?<=[":])/(\w+/)*(?=\w)', b"", block) for block in _blocks("toml") if b"type = " in block]
    (folder / "pager").write_text("a secret")  # Their paths now lead into this folder.
    text = (ROOT / "examples/bank/views.sql").read_text()
    for side, name in sorted(set(re.findall(r"(in|out)puts\.(\w+)", b"".join(samples).decode()))):
        if not re.search(rf"(STREAM|WINDOW|VIEW) {name}\b", text):
            own = f"STREAM {name} ({COLUMNS})" if side == "in" else f"VIEW {name} AS SELECT * FROM balances"
            text += f"CREATE {own};"
    program = compile_program({"views.sql": text})
    (folder / "views.sql").write_text(text)
    environment = dict.fromkeys(re.findall(r"\$\{(\w+)\}", b"".join(samples).decode()), "something")

    def feed(data):
        _write(folder / "postline.toml", data)
        with (
            patch("postline.daemon.configuration.load_program", lambda _: program),
            patch("socket.socket.connect", side_effect=AssertionError("a check must not use the network")),
            patch("socket.getaddrinfo", side_effect=AssertionError("a check must not look a name up")),
        ):
            load(folder, environment)

    return Target(samples, feed, (ProgramError, UserError), mangled_words)


TARGETS = {
    make.__name__: make
    for make in (
        *(json_messages, msgpack_messages, debezium_messages, avro_messages, protobuf_messages, arrow_messages),
        *(avro_files, csv_files, mainframe_files, copybooks, kafka_records, kafka_batches, redis_entries),
        *(log_frames, scenarios, plain_queries, sql, settings),
    )
}


def case(target, seed):
    return target.mangled(random := Random(seed), random.choice(target.samples))


def is_taken(target, data):
    try:
        target.feed(data)
    except target.refusals as refusal:
        assert str(refusal) or isinstance(refusal, NotPlain)  # That one only hands a query on to DuckDB.
        return False
    return True
