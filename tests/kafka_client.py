"""Kafka as another client sees it. This is librdkafka, which shares no code with the adapter."""

import time
from itertools import count

from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewPartitions, NewTopic, OffsetSpec

SECONDS_MAX = 60
_serials = count()


def unique(stem):
    return f"{stem}-{next(_serials)}"


def eventually(condition, seconds=SECONDS_MAX):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.01)
    return result


class KafkaClient:
    def __init__(self, address):
        self.address = address
        self._settings = {"bootstrap.servers": address, "log_level": 2}
        self._admin = AdminClient(self._settings)

    def create(self, name, partitions=1, **settings):
        settings = {"retention_ms": -1} | settings  # Or the broker would delete records that tests stamp in 1970.
        config = {key.replace("_", "."): str(value) for key, value in settings.items()}
        self._admin.create_topics([NewTopic(name, partitions, config=config)])[name].result()
        self._await_leaders(name, partitions)
        return name

    def grow(self, topic, partitions):
        self._admin.create_partitions([NewPartitions(topic, partitions)])[topic].result()
        self._await_leaders(topic, partitions)

    def delete(self, topic):
        self._admin.delete_topics([topic])[topic].result()
        eventually(lambda: not self.partitions(topic))

    def expire(self, topic, before, partition=0):
        for deletion in self._admin.delete_records([TopicPartition(topic, partition, before)]).values():
            deletion.result()

    def setting(self, topic, name):
        (described,) = self._admin.describe_configs([ConfigResource("topic", topic)]).values()
        return described.result()[name].value

    def partitions(self, topic):
        return sorted(self._admin.list_topics(topic, timeout=SECONDS_MAX).topics[topic].partitions)

    def ends(self, topic):
        """Of each partition, counting records that are aborted or not yet committed."""
        wanted = {TopicPartition(topic, number): OffsetSpec.latest() for number in self.partitions(topic)}
        replies = self._admin.list_offsets(wanted) if wanted else {}
        return [replies[partition].result().offset for partition in wanted]

    def committed(self, group):
        """The group's offset in each (topic, partition). None while its coordinator is not ready."""
        try:
            reply = self._admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])[group].result()
        except KafkaException:
            return None
        return {(each.topic, each.partition): each.offset for each in reply.topic_partitions}

    def _await_leaders(self, topic, partitions):
        def are_ready():
            try:
                return len(self.ends(topic)) == partitions
            except KafkaException:
                return False

        eventually(are_ready)

    def producer(self, **settings):
        given = {key.replace("_", "."): value for key, value in settings.items()}
        producer = Producer({**self._settings, "partitioner": "murmur2_random", "retry.backoff.ms": 10, **given})
        producer.list_topics(timeout=SECONDS_MAX)  # Or the first record may wait a second for its topic's metadata.
        if "transactional_id" in settings:
            producer.init_transactions(SECONDS_MAX)
        return producer

    def write(self, topic, records, producer=None):
        """Each record is a value, or the keyword arguments of `produce`."""
        producer, errors = self.producer() if producer is None else producer, []
        for number, record in enumerate(records, 1):
            fields = record if isinstance(record, dict) else {"value": record}
            producer.produce(topic, **fields, on_delivery=lambda error, _: error and errors.append(error))
            if number % 50_000 == 0:
                producer.flush(SECONDS_MAX)
        assert (producer.flush(SECONDS_MAX), errors) == (0, [])

    def read(self, topic):
        """Yield every committed record, with checksums tested."""
        reading = {"isolation.level": "read_committed", "check.crcs": True, "enable.partition.eof": True}
        quick = {"fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 1, "enable.auto.commit": False}
        consumer = Consumer({**self._settings, "group.id": "tests", **reading, **quick})
        unfinished, heard = set(self.partitions(topic)), time.monotonic()
        try:
            consumer.assign([TopicPartition(topic, number, -2) for number in unfinished])
            while unfinished:
                assert time.monotonic() - heard < SECONDS_MAX, f"{topic} was not read to its end"
                for message in consumer.consume(10_000, 0.01):
                    heard = time.monotonic()
                    if not (error := message.error()):
                        yield message
                    elif error.code() == KafkaError._PARTITION_EOF:
                        unfinished.discard(message.partition())
                    else:
                        raise KafkaException(error)
        finally:
            consumer.close()
