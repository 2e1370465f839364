"""Kafka in and out, beside aiokafka's own consumer and transactional producer. librdkafka writes the load."""

import atexit
import shutil
import tempfile
from functools import cache

import msgspec
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.producer import sender

from benchmarks.ways.harness import JOURNAL, Case, Payment
from benchmarks.ways.rigs import serving
from tests.kafka_client import KafkaClient, unique
from tests.servers.kafka import KafkaServer

_BATCH_BYTES = 1_000_000


@cache
def client():
    """Of one broker for all the cases."""
    server = KafkaServer(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, server.folder)
    atexit.register(server.kill)
    server.start()
    return KafkaClient(server.address)


def loaded(trial, topic, keyed):
    """Write each batch to the topic, and then yield it."""
    producer = client().producer(compression_type="lz4", linger_ms=50)
    for batch in trial.batches():
        records = batch.json_lines().splitlines()
        if keyed:
            pairs = zip(records, batch.payments, strict=True)
            records = [{"value": value, "key": each.account, "headers": {"id": str(each.id)}} for value, each in pairs]
        client().write(topic, records, producer)
        yield batch


def reading(keyed):
    async def ours(trial):
        topic = client().create(unique("payments"))
        table = {"topic": topic} | ({"key": "account", "headers": {"id": "id"}} if keyed else {})
        async with serving(trial, {"type": "kafka", "brokers": client().address, "inputs": {"payments": table}}) as rig:
            for _ in loaded(trial, topic, keyed):
                with trial.timed():
                    await rig.committed()

    async def plain(trial):
        partition = TopicPartition(client().create(unique("payments")), 0)
        decode, read = msgspec.json.Decoder(Payment).decode, 0
        settings = {"isolation_level": "read_committed", "auto_offset_reset": "earliest", "enable_auto_commit": False}
        async with AIOKafkaConsumer(bootstrap_servers=client().address, **settings) as consumer:
            consumer.assign([partition])
            for _ in loaded(trial, partition.topic, keyed):
                with trial.timed():
                    values = []
                    while read + len(values) < trial.events:
                        for record in (await consumer.getmany(timeout_ms=1000)).get(partition, ()):
                            payment = decode(record.value)
                            if keyed:
                                payment.account, payment.id = record.key.decode(), int(record.headers[0][1])
                            values.append(record.value)
                    trial.sync(b"".join(values))
                    read += len(values)

    return ours, plain


async def ours_out(trial):
    outputs = {"journal": {"topic": client().create(unique("journal"))}}
    async with serving(trial, {"type": "kafka", "brokers": client().address, "outputs": outputs}, sql=JOURNAL) as rig:
        for batch in trial.batches():
            deliver = rig.outbound(batch)
            with trial.timed():
                await deliver()


async def plain_out(trial):
    sender.BACKOFF_OVERRIDE = 0.001  # Or a transaction that closely follows another sleeps for 20 ms.
    topic, encode = client().create(unique("journal")), msgspec.json.Encoder().encode
    settings = {"transactional_id": topic, "max_batch_size": _BATCH_BYTES}
    async with AIOKafkaProducer(bootstrap_servers=client().address, **settings) as producer:
        for batch in trial.batches():
            payments = batch.payments
            with trial.timed():
                values = [encode(each) for each in payments]
                trial.sync(b"".join(values))
                async with producer.transaction():
                    sends, records = [], producer.create_batch()
                    for value in values:
                        while records.append(key=None, value=value, timestamp=None) is None:
                            sends.append(await producer.send_batch(records, topic, partition=0))
                            records = producer.create_batch()
                    for sent in (*sends, await producer.send_batch(records, topic, partition=0)):
                        await sent


CASES = [
    Case("kafka in", *reading(keyed=False), with_bad_records=True),
    Case("kafka in, key and header", *reading(keyed=True)),
    Case("kafka out", ours_out, plain_out),
]
