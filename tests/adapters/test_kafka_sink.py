"""The sink on a real broker, judged by what a read_committed librdkafka reader sees."""

import asyncio
import json
import random
import signal
from dataclasses import replace

import msgpack
import pyarrow as pa
import pytest
import uvloop

from postline.adapters.contract import Halted, Place, Unavailable, WindowChange, Writer
from postline.adapters.kafka import build, line, markers, wire
from postline.adapters.kafka import sink as sink_module
from postline.adapters.kafka.settings import MARKER_TOPIC
from postline.views.sql import compile_program
from tests.kafka_client import KafkaClient, eventually, unique

PROGRAM = compile_program(
    {
        "views.sql": """
            CREATE STREAM entries (id BIGINT NOT NULL, note TEXT);
            CREATE VIEW journal AS SELECT id, note FROM entries;
            CREATE WINDOW accounts (id BIGINT PRIMARY KEY, note TEXT);
            CREATE VIEW total AS SELECT COUNT(*) AS id FROM entries;
        """
    }
)


def rows(ids, notes=None):
    return pa.table({"id": pa.array(ids, pa.int64()), "note": pa.array(notes or [None] * len(ids), pa.string())})


def noise(count, length):
    generator = random.Random(count)
    return [generator.randbytes(length // 2).hex() for _ in range(count)]


class Rig:
    """A log of its own with a `journal` topic, and sinks whose coroutines run one at a time."""

    def __init__(self, address, runner):
        self.client, self.run, self._sinks = KafkaClient(address), runner.run, []
        self.topic, self.writer = unique("journal"), Writer(unique("log"), 1, 100)

    def sink(self, name="bus", **outputs):
        settings = {"brokers": self.client.address, "outputs": outputs or {"journal": {"topic": self.topic}}}
        self._sinks.append(build(name, settings, PROGRAM).sink)
        return self._sinks[-1]

    def connected(self, **outputs):
        sink = self.sink(**outputs)
        self.run(sink.connect(self.writer))
        return sink

    def places(self, **changes):
        return self.run(self.sink().connect(replace(self.writer, **changes)))

    def publish(self, sink, commit, records):
        self.run(sink.send("journal", records))
        self.run(sink.publish({"journal": commit}, []))

    def leave_open(self, sink):
        """Send enough for the broker to get some of it, and publish nothing."""
        before = self.client.ends(self.topic)
        self.run(sink.send("journal", rows(range(-1000, 0), noise(1000, 1000))))
        eventually(lambda: self.run(asyncio.sleep(0.01)) or self.client.ends(self.topic) != before)

    def ids(self, count):
        """A commit reaches readers a moment after its writer hears of it."""

        def read():
            found = [json.loads(message.value())["id"] for message in self.client.read(self.topic)]
            return len(found) >= count and found

        return eventually(read)

    def close(self):
        for sink in self._sinks:
            self.run(sink.close())


@pytest.fixture
def rig(kafka):
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        made = Rig(kafka.address, runner)
        yield made
        made.close()


def test_missing_topics_are_created_and_places_are_remembered(rig):
    accounts = unique("accounts")
    outputs = {"journal": {"topic": rig.topic}, "accounts": {"topic": accounts}}
    sink = rig.sink(**outputs)
    assert rig.run(sink.connect(rig.writer)) == {}
    rig.publish(sink, 5, rows([1], ['é"']))
    assert rig.run(sink.connect(rig.writer)) == {"journal": Place(5)}
    rig.run(sink.publish({"accounts": 0}, []))
    assert rig.run(rig.sink(**outputs).connect(rig.writer)) == {"journal": Place(5), "accounts": Place(0)}
    (message,) = rig.client.read(rig.topic)
    assert (message.key(), json.loads(message.value())) == (None, {"id": 1, "note": 'é"'})
    policies = [rig.client.setting(topic, "cleanup.policy") for topic in (rig.topic, accounts, MARKER_TOPIC)]
    assert policies == ["delete", "compact", "compact"]


def test_keys_choose_the_partitions_that_javas_client_would(rig):
    notes = [f"{'é' * (n % 5)}{n * 7919}"[: 1 + n % 11] for n in range(3000)]
    theirs = rig.client.create(unique("theirs"), 7)
    rig.client.write(theirs, [{"key": note, "value": b""} for note in notes])
    rig.client.create(rig.topic, 7)
    rig.publish(rig.connected(journal={"topic": rig.topic, "key": ["NOTE"]}), 1, rows(range(3000), notes))
    rig.ids(3000)
    ours, expected = ([(m.partition(), m.key()) for m in rig.client.read(topic)] for topic in (rig.topic, theirs))
    assert sorted(ours, key=lambda pair: pair[0]) == sorted(expected, key=lambda pair: pair[0])


def test_a_large_send_keeps_within_the_topics_limit_and_goes_round_the_partitions(rig):
    rig.client.create(rig.topic, 3, max_message_bytes=50_000)
    rig.publish(rig.connected(), 1, rows(range(70_000), noise(70_000, 60)))
    assert sorted(rig.ids(70_000)) == list(range(70_000))
    assert min(rig.client.ends(rig.topic)) > 20_000


def test_added_partitions_take_a_streams_records_and_a_window_keeps_its_keys_where_they_are(rig, monkeypatch):
    monkeypatch.setattr(sink_module, "SURVEY_SECONDS", 0)
    accounts = rig.client.create(unique("accounts"), 2)
    sink = rig.connected(journal={"topic": rig.topic, "key": "id"}, accounts={"topic": accounts})
    change = WindowChange("accounts", rows([]).select(["id"]), rows(range(50)), refill=False)
    rig.run(sink.publish({"accounts": 1}, [change]))
    for topic in (rig.topic, accounts):
        rig.client.grow(topic, 3)
    rig.run(sink.probe())
    rig.publish(sink, 2, rows(range(50)))
    rig.run(sink.publish({"accounts": 2}, [change]))
    rig.run(sink.connect(rig.writer))
    rig.run(sink.publish({"accounts": 3}, [change]))
    assert (sorted(rig.ids(50)), min(rig.client.ends(rig.topic)) > 5) == (list(range(50)), True)
    seen = eventually(lambda: len(found := list(rig.client.read(accounts))) == 150 and found)
    assert len({(message.key(), message.partition()) for message in seen}) == 50


def test_columns_go_out_as_headers_beside_a_value_in_any_format(rig):
    sink = rig.connected(journal={"topic": rig.topic, "format": "msgpack", "headers": {"id": "n", "note": "é"}})
    rig.publish(sink, 1, rows([-1, 2], ["a:%3A", None]))
    seen = eventually(lambda: [(m.headers(), msgpack.unpackb(m.value())["id"]) for m in rig.client.read(rig.topic)])
    assert seen == [([("n", b"-1"), ("é", b"a:%3A")], -1), ([("n", b"2"), ("é", None)], 2)]


def test_a_record_that_cannot_fit_halts_with_the_cure(rig):
    rig.client.create(rig.topic, max_message_bytes=2000)
    sink = rig.connected()
    rig.publish(sink, 1, rows([1, 2], ["x" * 100_000, "short"]))
    with pytest.raises(Halted, match=r"journal takes .* allows 2,000\. Raise the topic's max\.message\.bytes"):
        rig.publish(sink, 2, rows([3, 4], [None, *noise(1, 5000)]))
    assert (rig.places(), rig.ids(2)) == ({"journal": Place(1)}, [1, 2])


def test_a_window_gets_tombstones_and_then_rows(rig):
    accounts, total = rig.client.create(unique("accounts")), unique("total")
    sink = rig.connected(accounts={"topic": accounts}, total={"topic": total})
    changes = [
        WindowChange("accounts", rows([1, 2]).select(["id"]), rows([2], ["back"]), refill=False),
        WindowChange("total", pa.table({}), rows([7]).select(["id"]), refill=True),
    ]
    rig.run(sink.publish({"accounts": 1, "total": 1}, changes))
    rig.run(sink.publish({"total": 2}, [replace(changes[1], rows=changes[1].rows.slice(0, 0))]))
    rig.run(sink.connect(rig.writer))
    seen = [(message.key(), message.value()) for topic in (accounts, total) for message in rig.client.read(topic)]
    assert seen[:3] == [(b"1", None), (b"2", None), (b"2", b'{"id":2,"note":"back"}')]
    assert seen[3:] == [(b"total", b'{"id":7}'), (b"total", None)]


def test_a_new_writer_fences_the_old_one_and_its_open_transaction_is_never_seen(rig):
    old = rig.connected()
    rig.leave_open(old)
    new = rig.sink()
    assert rig.run(new.connect(replace(rig.writer, epoch=2))) == {}
    with pytest.raises(Unavailable, match="a newer writer has connected"):
        rig.run(old.publish({"journal": 9}, []))
    rig.publish(new, 1, rows([1]))
    assert (rig.places(epoch=3), rig.ids(1)) == ({"journal": Place(1)}, [1])


def test_closing_abandons_what_was_sent_and_frees_readers_at_once(rig):
    sink = rig.connected()
    rig.leave_open(sink)
    rig.run(sink.close())
    rig.client.write(rig.topic, [b'{"id": 1}'])
    assert eventually(lambda: [message.value() for message in rig.client.read(rig.topic)], 20) == [b'{"id": 1}']


def test_a_write_that_the_broker_refuses_commits_nothing(rig):
    rig.client.create(rig.topic, max_message_bytes=2000, compression_type="uncompressed")
    sink = rig.connected()
    with pytest.raises(Unavailable, match=rf"write to {rig.topic}\[0\]: MESSAGE_SIZE_TOO_LARGE"):
        rig.publish(sink, 1, rows([1], ["x" * 100_000]))
    assert (rig.places(), list(rig.client.read(rig.topic))) == ({}, [])


def test_a_marker_is_found_behind_other_writers_and_aborted_ones_without_reading_everything(rig, monkeypatch):
    rig.publish(rig.connected(), 1, rows([1]))
    rig.client.write(MARKER_TOPIC, [{"key": b"older", "value": b"?"}] * 30_000, rig.client.producer(batch_size=2000))
    rig.publish(rig.connected(), 2, rows([2]))
    other = rig.client.producer(transactional_id=unique("other"))
    other.begin_transaction()
    forged = json.dumps({"log": rig.writer.log_id, "epoch": 1, "view": "journal", "commit": 3})
    rig.client.write(MARKER_TOPIC, [{"key": rig.topic, "value": forged}], other)
    with pytest.raises(Unavailable, match="transaction open"):
        rig.places()
    other.abort_transaction()
    other.begin_transaction()
    rig.client.write(MARKER_TOPIC, [{"key": b"newer", "value": b"?"}] * 500, other)
    read, keys_and_values = [], markers.keys_and_values
    monkeypatch.setattr(markers, "keys_and_values", lambda b: read.extend(keys_and_values(b)) or keys_and_values(b))
    assert rig.places() == {"journal": Place(2)}
    assert 500 < len(read) < 3000
    other.abort_transaction()


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"log_id": "other"}, "not journal of log other"), ({"commit": 6}, "is ahead"), ({"epoch": 0}, "is ahead")],
)
def test_a_topic_that_is_not_this_writers_to_continue_halts_it_until_the_topic_is_deleted(rig, changes, message):
    rig.publish(rig.connected(), 7, rows([1]))
    with pytest.raises(Halted, match=message):
        rig.places(**changes)
    rig.client.delete(rig.topic)
    assert rig.places(**changes) == {}


def test_another_log_may_take_over_a_topic_that_holds_nothing(rig):
    sink = rig.connected()
    rig.run(sink.publish({"journal": 7}, []))
    rig.leave_open(sink)
    assert rig.places() == {"journal": Place(7)}
    assert rig.places(log_id="other") == {}


def test_a_batch_may_not_take_over_a_services_topic_even_if_it_holds_nothing(rig):
    rig.connected()
    with pytest.raises(Halted, match="belongs to the service"):
        rig.places(log_id="batch-1")


def test_without_its_marker_a_topic_is_not_published_twice_even_once_its_records_expire(rig):
    rig.publish(rig.connected(), 7, rows([1]))
    rig.client.delete(MARKER_TOPIC)
    for _ in range(2):
        with pytest.raises(Halted, match="has no marker"):
            rig.places()
        rig.client.expire(rig.topic, before=-1)
    restored = json.dumps({"log": rig.writer.log_id, "epoch": 1, "view": "journal", "commit": 7})
    rig.client.write(MARKER_TOPIC, [{"key": rig.topic, "value": restored}])
    assert rig.places() == {"journal": Place(7)}


@pytest.mark.parametrize("is_idle", [True, False])
def test_a_topic_made_anew_is_noticed_and_has_no_place(rig, is_idle):
    sink = rig.connected()
    rig.publish(sink, 7, rows(range(50)))
    rig.run(sink.probe())
    rig.client.delete(rig.topic)
    rig.client.create(rig.topic)
    with pytest.raises(Unavailable):
        rig.run(sink.probe()) if is_idle else rig.publish(sink, 8, rows([50]))
    assert rig.run(sink.connect(rig.writer)) == {}


def test_a_stream_without_keys_is_kept_out_of_a_compacted_topic(rig):
    rig.client.create(rig.topic, cleanup_policy="compact")
    with pytest.raises(Halted, match="is compacted"):
        rig.places()


def test_a_broker_that_hangs_is_unavailable_within_the_deadline(rig, kafka, monkeypatch):
    sink = rig.connected()
    rig.publish(sink, 1, rows([1]))
    kafka.process.send_signal(signal.SIGSTOP)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(line, "REQUEST_SECONDS_MAX", 0.2)
            with pytest.raises(Unavailable, match=f"Kafka at {kafka.address}: no answer"):
                rig.run(sink.connect(rig.writer))
    finally:
        kafka.process.send_signal(signal.SIGCONT)
    assert rig.run(sink.connect(rig.writer)) == {"journal": Place(1)}


def test_sequence_numbers_wrap_as_the_broker_expects(rig):
    rig.client.create(rig.topic)
    sink = rig.connected()
    sink._producer._sequences[wire.Partition(rig.topic, 0)] = 2**31 - 3
    for commit in range(3):
        rig.publish(sink, commit, rows([2 * commit, 2 * commit + 1]))
    assert rig.ids(6) == list(range(6))
