"""Senders and readers, each on a thread of its own, which carry on through every fault.

Wires go by Kafka and have no key, so one that was read twice would post twice. Taps go by MQTT and by HTTP, and are
sent again until they are acknowledged.
"""

import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException
from itertools import count, islice

import redis
from paho.mqtt import client as paho

from tests.kafka_client import eventually
from tests.soak import SECONDS_MAX

ACCOUNTS = [f"A{number}" for number in range(8)]
_SEND_SECONDS, _READ_SECONDS = 0.05, 0.02
_OUTAGES = OSError, HTTPException, redis.RedisError


def move(number):
    return {"id": number, "account": ACCOUNTS[number % len(ACCOUNTS)], "amount": number % 997 + 1}


class Load:
    def __init__(self, rig):
        self.sent, self.reads = [], Counter()
        self._rig, self._numbers = rig, count(1)
        self._producer = rig.client.producer(enable_idempotence=True, reconnect_backoff_max_ms=500)
        self._is_paused, self._ended = True, threading.Event()
        self._unanswered = {self._send_by_mqtt: [], self._send_by_http: [], self._send_by_kafka: []}
        self._resting = set()

    def __enter__(self):
        self._mqtt = paho.Client(paho.CallbackAPIVersion.VERSION2)
        self._mqtt.reconnect_delay_set(1, 1)
        self._mqtt.connect("127.0.0.1", self._rig.mosquitto.port)
        self._mqtt.loop_start()
        self._threads = ThreadPoolExecutor(5)
        self._jobs = [self._threads.submit(self._keep_sending, send) for send in self._unanswered]
        self._jobs += [self._threads.submit(self._keep_reading, way) for way in ("Redis", "HTTP")]
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._threads.shutdown()
        self._mqtt.disconnect()
        self._mqtt.loop_stop()
        self.check()

    def check(self):
        """Raise what stopped a sender or a reader."""
        for job in self._jobs:
            if job.done():
                job.result()

    def resume(self):
        self._is_paused = False
        before = len(self.sent)
        eventually(lambda: self.check() or len(self.sent) > before)

    def pause(self):
        """Returns once all that was sent has been acknowledged."""
        self._is_paused = True
        self._resting.clear()
        eventually(lambda: self.check() or len(self._resting) == len(self._unanswered), SECONDS_MAX)
        assert self._producer.flush(SECONDS_MAX) == 0

    def _keep_sending(self, send):
        unanswered = self._unanswered[send]
        while not self._ended.wait(_SEND_SECONDS):
            if not unanswered and self._is_paused:
                self._resting.add(send)
                continue
            if not unanswered:
                unanswered += islice(self._numbers, 5)
                self.sent += unanswered
            with suppress(*_OUTAGES):
                if send([json.dumps(move(number)) for number in unanswered]):
                    unanswered.clear()

    def _send_by_kafka(self, lines):
        for line in lines:
            self._producer.produce(self._rig.topics["wires"], line)
        self._producer.poll(0)  # Or its reports would fill its queue.
        return True

    def _send_by_mqtt(self, lines):
        with suppress(RuntimeError):  # It is not connected.
            (sent := self._mqtt.publish("taps", "\n".join(lines), qos=1)).wait_for_publish(1)
            return sent.is_published()

    def _send_by_http(self, lines):
        daemon = self._rig.daemon
        return daemon and daemon.request("/v1/inputs/taps", "\n".join(lines))[0] == 200

    def _keep_reading(self, way):
        while not self._ended.wait(_READ_SECONDS):
            with suppress(*_OUTAGES):
                if balances := self._rig.balances(way):
                    assert sum(balances.values()) == 0, f"A reader of {way} saw {balances}."
                    self.reads[way] += 1
