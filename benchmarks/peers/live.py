"""Feed the bank at a steady rate, and time each payment from when it was due to be sent until a reader has it.

Timing from the schedule, not from the send, keeps a stall of the feeder or the broker in the figures.
"""

import json
import multiprocessing
import re
import statistics
import time
from collections import deque
from contextlib import contextmanager

import duckdb
import redis

from benchmarks.peers.broker import producer
from benchmarks.peers.workloads import BANK, JOURNAL

EVENTS_PER_SECOND = 20_000
OPENING_EVENTS = 100  # These are sent first, and the feed starts once the contender has shown that it is posting.
FEEDER_START_SECONDS = 2
JOURNAL_SAMPLE, REDIS_SAMPLE = 16, 40  # One in so many is timed.
REDIS_POLL_SECONDS = 0.0005
BEHIND_SECONDS_MAX = 5  # A peer that is further behind than this, once it is warm, does not keep up with the feed.
SERIAL_MASK = 0xFFFFFFFF  # A payment's place in the generated file is the low half of its id.
_id = re.compile(rb'"id": ?"?(\d+)').search


class Behind(Exception):
    """By so many seconds."""


def serial(line):
    return int(_id(line)[1]) & SERIAL_MASK


def feed(address, topic, path, start, serials):
    sender, key = producer(address, linger_ms=1), BANK.record_keys[BANK.stream]
    with path.open("rb") as file:
        for line in file:
            if (number := serial(line)) >= serials.stop:
                break
            if number in serials:
                while (early := start + number / EVENTS_PER_SECOND - time.monotonic()) > 0:
                    time.sleep(max(early, 0.001))
                    sender.poll(0)
                sender.produce(topic, line[:-1], key(line))
                if number % 10_000 == 0 and len(sender) > 50_000:
                    sender.flush()
    sender.flush()


@contextmanager
def feeding(broker, dataset, prefix, contender):
    """Yields the time at which the payment with serial 0 was due."""
    place = broker.address, prefix + BANK.stream, dataset.input(BANK.stream)
    feed(*place, 0, range(OPENING_EVENTS))
    while not broker.committed_offsets([JOURNAL]):
        contender.check(contender.started)
        time.sleep(0.05)
    start = time.monotonic() + FEEDER_START_SECONDS
    arguments = (*place, start, range(OPENING_EVENTS, dataset.events))
    feeder = multiprocessing.get_context("spawn").Process(target=feed, args=arguments)
    feeder.start()
    try:
        yield start
        feeder.join(FEEDER_START_SECONDS)
    finally:
        feeder.kill()
        feeder.join()


def figures(arrivals, start, events):
    """Of pairs of a serial and when it was seen. The first half of the feed only warms the contender up."""
    waits = [1e3 * (seen - start - number / EVENTS_PER_SECOND) for number, seen in arrivals if number >= events / 2]
    cuts = statistics.quantiles(waits, n=100, method="inclusive")
    return {"p50_ms": cuts[49], "p99_ms": cuts[98], "samples": len(waits)}


def to_kafka(broker, dataset, prefix, contender, is_peer):
    arrivals, lines = [], 0
    with broker.reader(JOURNAL) as consumer, feeding(broker, dataset, prefix, contender) as start:
        heard = start
        while lines < dataset.rows[JOURNAL]:
            contender.check(heard)
            if messages := [message for message in consumer.consume(2_000, 0.001) if not message.error()]:
                heard = time.monotonic()
                sample = messages[-lines % JOURNAL_SAMPLE :: JOURNAL_SAMPLE]
                arrivals += [(serial(message.value()), heard) for message in sample]
                lines += len(messages)
                behind = heard - start - serial(messages[-1].value()) / EVENTS_PER_SECOND
                if is_peer and behind > BEHIND_SECONDS_MAX and heard > start + dataset.events / 2 / EVENTS_PER_SECOND:
                    raise Behind(behind)
    return figures(arrivals, start, dataset.events)


def _redis_samples(dataset):
    """A payment's serial, its balance's key, and the count of postings that the balance has once it is in."""
    query = f"""
        SELECT id & {SERIAL_MASK} AS serial, concat_ws(':', 'postline:balances', account, currency),
               ROW_NUMBER() OVER (PARTITION BY account, currency ORDER BY serial)
        FROM (SELECT DISTINCT id, account, currency FROM read_json(?) WHERE kind <> 'memo')
        QUALIFY serial % {REDIS_SAMPLE} = 0 ORDER BY serial"""
    with duckdb.connect() as db:
        return deque(db.execute(query, [str(dataset.input(BANK.stream))]).fetchall())


def to_redis(broker, dataset, prefix, contender, url):
    """Polls the balances of sampled payments that are due, as a reader would: Postline is not asked to notify."""
    coming, due, arrivals = _redis_samples(dataset), [], []
    with redis.Redis.from_url(url) as client, feeding(broker, dataset, prefix, contender) as start:
        while coming or due:
            contender.check(arrivals[-1][1] if arrivals else start)
            time.sleep(REDIS_POLL_SECONDS)
            while coming and start + coming[0][0] / EVENTS_PER_SECOND <= time.monotonic():
                due.append(coming.popleft())
            if due:
                rows, seen, waiting = client.mget([key for _, key, _ in due]), time.monotonic(), []
                for (number, key, postings), row in zip(due, rows, strict=True):
                    if row and json.loads(row)["postings"] >= postings:
                        arrivals.append((number, seen))
                    else:
                        waiting.append((number, key, postings))
                due = waiting
    return figures(arrivals, start, dataset.events)
