"""Each format through a real broker, together with keys, tombstones and the order between inputs."""

import json

import pyarrow as pa
import pytest
import uvloop

from postline.adapters.contract import WindowChange, Writer
from postline.adapters.kafka import build
from postline.views.events import Op
from tests.adapters.test_kafka_source import PROGRAM, drain
from tests.kafka_client import KafkaClient, eventually, unique
from tests.servers.registry import RegistryServer


def rows(taken):
    parts = (arrival.parts["accounts"] for arrival in taken.arrivals if "accounts" in arrival.parts)
    return [(row["id"], row["note"], row["_op"]) for part in parts for row in part.decoded.records.to_pylist()]


def read(client, **inputs):
    return drain(build("bus", {"brokers": client.address, "inputs": inputs}, PROGRAM).source)


@pytest.mark.parametrize("format", ["avro", "protobuf"])
def test_a_window_that_is_published_by_a_registry_is_read_back_with_its_deletes(kafka, format):
    client, topic = KafkaClient(kafka.address), unique("accounts")
    change = WindowChange("accounts", pa.table({"id": [1]}), pa.table({"id": [2], "note": ["é"]}), refill=False)

    async def publish(sink):
        await sink.connect(Writer(unique("log"), 1, 1))
        await sink.publish({"accounts": 1}, [change])
        await sink.close()

    with RegistryServer() as registry:
        table = {"topic": topic, "format": format, "registry": registry.url}
        uvloop.run(publish(build("bus", {"brokers": client.address, "outputs": {"accounts": table}}, PROGRAM).sink))
        _, row = eventually(lambda: list(client.read(topic)))
        assert list(registry.subjects) == [f"{topic}-value"]
        assert rows(read(client, accounts=table)) == [(1, None, Op.DELETE), (2, "é", Op.UPSERT)]
        keyed = client.create(unique("accounts"))
        client.write(keyed, [{"key": row.value(), "value": None}])
        assert rows(read(client, accounts=table | {"topic": keyed, "key_format": format})) == [(2, None, Op.DELETE)]


def test_change_events_give_no_row_or_two_and_keep_their_positions(kafka):
    client = KafkaClient(kafka.address)
    moved = {"op": "u", "before": {"id": 1}, "after": {"id": 2, "memo": "moved"}}
    client.write(topic := client.create(unique("cdc")), [{"key": b'{"id": 9}', "value": None}, json.dumps(moved), b"{"])
    taken = read(client, accounts={"topic": topic, "format": "debezium", "columns": {"note": "memo"}})
    assert rows(taken) == [(1, None, Op.DELETE), (2, "moved", Op.UPSERT), (None, None, Op.REFUSED)]
    part = taken.arrivals[-1].parts["accounts"]
    last = pa.array([part.decoded.records.num_rows - 1])
    assert (part.positions(last).to_pylist(), part.originals(last).to_pylist()) == ([f"{topic}[0]@2"], [b"{"])


def test_an_arrow_message_of_many_rows_and_a_copybook_record_keep_their_order_in_time(kafka, tmp_path):
    client, table, stream = KafkaClient(kafka.address), pa.table({"id": [1, 2]}), pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write(table)
    (tmp_path / "r.cpy").write_text("       01 R.\n           05 ID PIC 9(2).\n           05 NOTE PIC X(2).\n")
    holds, captures = client.create(unique("holds")), client.create(unique("captures"))
    client.write(holds, [{"value": stream.getvalue().to_pybytes(), "key": "k", "timestamp": 2}])
    client.write(captures, [{"value": f"0{n}ok".encode("cp037"), "timestamp": 1 + n} for n in (0, 3)])
    copybook = {"format": "copybook", "copybook": str(tmp_path / "r.cpy"), "encoding": "cp037"}
    taken = read(
        client, holds={"topic": holds, "format": "arrow", "key": "note"}, captures={"topic": captures, **copybook}
    )
    assert taken.events == [("captures", 0), ("holds", 1), ("holds", 2), ("captures", 3)]
    assert taken.arrivals[0].parts["holds"].decoded.records["note"].to_pylist() == ["k", "k"]
