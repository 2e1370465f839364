"""examples/bank on Quix Streams, exactly once: bank.py BROKERS PREFIX STATE COMMIT_MS. Run one for each partition.

It keeps to the public API, which has no hook before a commit. So it publishes a row at each change, and every
payment crosses the repartition topic twice, for the ledger and for the daily totals. It does less than Postline in
other ways: it keeps no log of its inputs, reads accounts and rates only at its start, drops what it cannot price, and
compares ids alone.
"""

import gc
import sys
from datetime import UTC, date, datetime
from decimal import ROUND_HALF_UP, Decimal
from functools import cache

import msgspec
from confluent_kafka import Consumer, TopicPartition
from quixstreams import Application
from quixstreams.models import Serializer, TopicConfig
from quixstreams.state.memory import MemoryStore

CENT = Decimal("0.01")


class Payment(msgspec.Struct, gc=False):
    id: int
    ts: datetime
    account: str
    kind: str
    currency: str
    amount: Decimal


class Account(msgspec.Struct):
    account: str
    cost_centre: str


class Rate(msgspec.Struct):
    currency: str
    valid_from: date
    rate: Decimal


class Encoded(Serializer):
    """Of a record that is its topic, its key and its value in bytes."""

    def __call__(self, record, ctx):
        return record[2]


# The built-in JSON serializers are orjson's, which reads a decimal as a float. msgspec is as fast, and exact.
read_payment, encode = msgspec.json.Decoder(Payment).decode, msgspec.json.Encoder().encode


def application(brokers, state, commit_ms):
    return Application(
        broker_address=brokers,
        consumer_group=f"bank-{state.split('/')[-2]}",
        state_dir=state,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        # State reaches the changelog once a checkpoint for each key, so a longer interval is less work.
        commit_interval=commit_ms / 1000,
        # An idle poll never delays a commit.
        consumer_poll_timeout=min(commit_ms, 100) / 1000,
        # The check would run after every message.
        broker_availability_timeout=0,
        loglevel="WARNING",
        consumer_extra_config={
            # The two processes share out the partitions at once.
            "heartbeat.interval.ms": 200,
            # A short queue that is refilled promptly, so that the totals do not wait behind a backlog of payments.
            "queued.min.messages": 10_000,
            "fetch.queue.backoff.ms": 10,
        },
        producer_extra_config={
            # Large batches, compressed as the other contenders' are. A commit flushes them.
            "linger.ms": 100,
            "compression.type": "lz4",
            # A transaction that closely follows another is refused at first.
            "retry.backoff.ms": 1,
        },
    )


def read_to_end(brokers, topic, kind):
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": "reference", "enable.auto.commit": False})
    partitions = [TopicPartition(topic, n, 0) for n in consumer.list_topics(topic).topics[topic].partitions]
    count, decode, rows = sum(consumer.get_watermark_offsets(each)[1] for each in partitions), kind.decode, []
    consumer.assign(partitions)
    while len(rows) < count:
        rows += [decode(message.value()) for message in consumer.consume(10_000, 0.05)]
    consumer.close()
    return rows


def poster(accounts, rates):
    """Both lookups are dictionaries. Sums are whole cents, which the stores' own JSON keeps exactly."""
    centres = {row.account: row.cost_centre for row in accounts}

    @cache
    def rate_on(currency, day):
        earlier = [row for row in rates if row.currency == currency and row.valid_from <= day]
        return max(earlier, key=lambda row: row.valid_from).rate if earlier else None

    def post(value, state):
        """Gives the records to send, each as its topic, key and value."""
        payment = read_payment(value)
        if state.exists(payment.id):
            return ()
        state.set_bytes(payment.id, b"1")
        kind, currency, day = payment.kind, payment.currency, payment.ts.astimezone(UTC).date()
        if kind == "memo" or not (centre := centres.get(payment.account)) or not (rate := rate_on(currency, day)):
            return ()
        usd = (payment.amount * rate).quantize(CENT, ROUND_HALF_UP)
        usd_cents = int(usd * 100)
        held, held_usd, postings = state.get(currency, (0, 0, 0))
        held, held_usd, postings = held + int(payment.amount * 100), held_usd + usd_cents, postings + 1
        state.set(currency, (held, held_usd, postings))
        line = {"id": payment.id, "day": day, "gl": "customer", "cost_centre": centre, "usd": usd}
        balance = {"account": payment.account, "currency": currency, "postings": postings}
        delta = encode((kind, usd_cents))
        return (
            ("journal", None, encode(line)),
            ("journal", None, encode(line | {"gl": kind, "usd": -usd})),
            (
                "balances",
                f"{payment.account}:{currency}",
                encode(balance | {"balance": held * CENT, "usd": held_usd * CENT}),
            ),
            ("deltas", f"ledger:{centre}", delta),
            ("deltas", f"daily:{day}", delta),
        )

    return post


def total(value, key, _timestamp, _headers, state):
    """Adds both sides of a payment to one cost centre's or one day's totals, which are one value in the store."""
    (kind, usd_cents), (view, by) = msgspec.json.decode(value), key.split(":")
    totals, records = state.get("totals") or {}, []
    for gl, change in (("customer", usd_cents), (kind, -usd_cents)):
        cents, lines = totals.get(gl, (0, 0))
        cents, lines = totals[gl] = cents + change, lines + 1
        row = {"gl": gl, "cost_centre" if view == "ledger" else "day": by, "usd": cents * CENT, "lines": lines}
        records.append((view, f"{gl}:{by}", encode(row)))
    state.set("totals", totals)
    return records


def main(brokers, prefix, state, commit_ms):
    app = application(brokers, state, int(commit_ms))
    accounts = read_to_end(brokers, f"{prefix}accounts", msgspec.json.Decoder(Account))
    rates = read_to_end(brokers, f"{prefix}rates", msgspec.json.Decoder(Rate))
    payments = app.topic(f"{prefix}payments", value_deserializer="bytes")
    spelling = {"key_serializer": "str", "key_deserializer": "str", "value_deserializer": "bytes"}
    partitions = payments.broker_config.num_partitions
    config = TopicConfig(num_partitions=partitions, replication_factor=1)
    names = ("journal", "balances", "ledger", "daily", "deltas")
    topics = {name: app.topic(name, value_serializer=Encoded(), config=config, **spelling) for name in names}

    # `deltas` is what group_by would make, but lets one step send to every topic: a branch would copy each value.
    for topic, step, metadata in ((payments, poster(accounts, rates), False), (topics["deltas"], total, True)):
        frame = app.dataframe(topic)
        frame.register_store(MemoryStore)  # Faster than RocksDB, and as safe: both recover from the changelog.
        frame = frame.apply(step, stateful=True, expand=True, metadata=metadata)
        frame.to_topic(lambda record, *_: topics[record[0]], key=lambda record: record[1])
    gc.freeze()  # The collector need not walk the accounts again and again.
    app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
