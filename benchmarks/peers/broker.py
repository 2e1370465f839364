"""The race's one broker, as librdkafka sees it. Its folder is kept, so that each input is loaded once and for all."""

import os
import sys
from contextlib import closing, contextmanager
from itertools import cycle, islice

import psutil
from confluent_kafka import Consumer, IsolationLevel, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import OffsetSpec

from tests.kafka_client import SECONDS_MAX, KafkaClient
from tests.servers import KafkaServer

PARTITIONS = 2
KEPT = "input."  # The prefix of the topics that outlast a trial.
WARMING_RECORDS_MAX, WARMING_TRANSACTION_RECORDS = 1_000_000, 1_000


@contextmanager
def broker(folder, *java_options):
    with KafkaServer(folder, *java_options) as server:
        try:
            yield Broker(server)
        finally:
            server.stop()  # A broker that was killed checks all its logs when it next starts.


def producer(address, linger_ms):
    return KafkaClient(address).producer(compression_type="lz4", enable_idempotence=True, linger_ms=linger_ms)


class Broker(KafkaClient):
    def __init__(self, server):
        super().__init__(server.address)
        self.process, self._folder = psutil.Process(server.process.pid), server.folder
        for topic in self._topics():
            # A broker that has just started may not yet lead the topics that it kept.
            self._await_leaders(topic, len(self.partitions(topic)))

    def _topics(self):
        return list(self._admin.list_topics(timeout=SECONDS_MAX).topics)

    def load(self, dataset, prefix=None, names=None):
        """Fill the topics that do not already hold the dataset's inputs. Gives the prefix of their names."""
        prefix = prefix or f"{KEPT}{dataset.name}."
        for name in names or dataset.workload.record_keys:
            topic, key = prefix + name, dataset.workload.record_keys[name]
            if sum(self.ends(topic)) == dataset.lines[name]:
                continue
            if self.partitions(topic):
                self.delete(topic)
            if prefix.startswith(KEPT):
                print(f"Loading {topic}", file=sys.stderr, flush=True)
            self.create(topic, 1 if name == "rates" else PARTITIONS)
            sender = producer(self.address, linger_ms=5)
            with dataset.input(name).open("rb") as file:
                while lines := list(islice(file, 50_000)):
                    for line in lines:
                        sender.produce(topic, line[:-1], key(line))
                    sender.flush(SECONDS_MAX)
            if sum(self.ends(topic)) != dataset.lines[name]:
                raise RuntimeError(f"{topic} did not take all its records.")
        return prefix

    def warm(self, dataset):
        """Have Java compile the broker's busy paths, so that the first contender does not pay for it."""
        self.clear(["warming"])
        sender = self.producer(compression_type="lz4", transactional_id="warming")
        with dataset.input(dataset.workload.stream).open("rb") as file:
            lines = cycle(islice(file, 100_000))
            for _ in range(0, min(dataset.events, WARMING_RECORDS_MAX), WARMING_TRANSACTION_RECORDS):
                sender.begin_transaction()
                for line in islice(lines, WARMING_TRANSACTION_RECORDS):
                    sender.produce("warming", line)
                sender.commit_transaction(SECONDS_MAX)
        for _ in self.batches("warming"):
            pass

    def clear(self, outputs):
        """Delete what the last trial left, and make these topics."""
        for topic in self._topics():
            if not topic.startswith(("__", KEPT)):
                self.delete(topic)
        for topic in outputs:
            self.create(topic, PARTITIONS)

    def settle_disk(self, prefix):
        """Every contender starts with its inputs in the page cache, and nobody's writes waiting."""
        for segment in self._folder.glob(f"topics/{prefix}*/*.log"):
            with segment.open("rb") as file:
                while file.read(1 << 20):
                    pass
        os.sync()

    def committed_offsets(self, topics):
        """Their sum, which counts a marker for each transaction as well as the records."""
        ends = {TopicPartition(topic, n): OffsetSpec.latest() for topic in topics for n in range(PARTITIONS)}
        replies = self._admin.list_offsets(ends, isolation_level=IsolationLevel.READ_COMMITTED)
        return sum(reply.result().offset for reply in replies.values())

    def reader(self, topic, settings=None):
        """Of what is committed, from the start, for a `with` block."""
        reading = {"isolation.level": "read_committed", "check.crcs": True, "fetch.queue.backoff.ms": 1}
        alone = {"group.id": "harness", "enable.auto.commit": False}
        consumer = Consumer({**self._settings, **reading, **alone, **(settings or {})})
        consumer.assign([TopicPartition(topic, n, 0) for n in range(PARTITIONS)])
        return closing(consumer)

    def batches(self, topic):
        """Every committed record, in lists, so that a caller needs no Python step for each."""
        unfinished = set(range(PARTITIONS))
        with self.reader(topic, {"enable.partition.eof": True, "fetch.wait.max.ms": 10}) as consumer:
            while unfinished:
                messages = consumer.consume(2_000, 0.02)
                for event in list(filter(Message.error, messages)):
                    if event.error().code() != KafkaError._PARTITION_EOF:
                        raise KafkaException(event.error())
                    unfinished.discard(event.partition())
                    messages = [message for message in messages if message is not event]
                yield messages
