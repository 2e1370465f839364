"""One connection to a persistent session. All that reaches behind aiomqtt, to the paho client that it holds, is here.

aiomqtt connects, subscribes and keeps the connection alive. By itself it would acknowledge a message that is only in
memory, take a refused publication for a success, and not say whether the broker still had the session.
"""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, TypeVar

import aiomqtt
from paho.mqtt.client import ConnectFlags, MQTTMessage
from paho.mqtt.enums import MQTTErrorCode
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from postline.adapters.contract import Unavailable
from postline.adapters.endpoints import Endpoint

T = TypeVar("T")
RECEIVE_WINDOW = 16384  # Unacknowledged messages. It is all that can arrive in the time that a commit takes.
INBOX_BYTES_MAX = 32 << 20
STEP_SECONDS_MAX = 10.0
_CLOSE_SECONDS_MAX = 1.0
_KEEPALIVE_SECONDS = 30
_SEND_WINDOW_MAX = 1024
_PACKETS_A_TURN_MAX = 256
_MESSAGE_BYTES_MIN = 1 << 10  # What even an empty message is reckoned to hold.
_FOR_EVER = 0xFFFFFFFF
_UNUSED_TOPIC = "postline/unused"

_quiet = logging.Logger("mqtt", logging.CRITICAL)  # The adapter reports what matters.


class Retained(IntEnum):
    """When a subscription brings the retained messages. The numbers are the protocol's."""

    ALWAYS = 0
    IF_NEW = 1
    NEVER = 2


class Session:
    def __init__(self, broker: Endpoint, client_id: str) -> None:
        self.title = f"The MQTT broker at {broker}"
        self.was_kept = False
        self.ends_on_close = False
        self.inbox: list[MQTTMessage] = []
        self.is_full = False  # Then nothing more is read until some messages are taken.
        self.unacknowledged = 0  # Of those received.
        self._inbox_bytes = 0
        self._unconfirmed = 0  # Of those published.
        self._send_window = _SEND_WINDOW_MAX
        self._problem: str | None = None
        self._changed = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        properties: Any = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.SessionExpiryInterval, properties.ReceiveMaximum = _FOR_EVER, RECEIVE_WINDOW
        self._client = aiomqtt.Client(
            broker.host,
            broker.port,
            username=broker.username,
            password=broker.password,
            tls_context=broker.tls,
            identifier=client_id,
            protocol=aiomqtt.ProtocolVersion.V5,
            clean_start=False,
            properties=properties,
            keepalive=_KEEPALIVE_SECONDS,
            timeout=STEP_SECONDS_MAX,
            max_inflight_messages=0,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
            logger=_quiet,
        )
        self._paho = paho = self._client._client
        paho.disable_logger()
        paho.manual_ack_set(True)  # Before connecting, since a session that was kept delivers at once.
        paho.on_connect, paho.on_message, paho.on_publish = self._on_connect, self._on_message, self._on_publish
        self._client._disconnected.add_done_callback(self._on_end)

    async def open(self) -> None:
        with self._reporting():
            await self._client.__aenter__()
        self._paho.on_socket_register_write = self._on_output  # aiomqtt's goes by a queue, and may find it closed.
        self._resume()

    async def close(self) -> None:
        is_up, self._problem = self._problem is None and self._paho.is_connected(), "is not connected."
        try:
            if is_up:
                properties: Any = Properties(PacketTypes.DISCONNECT)  # type: ignore[no-untyped-call]
                properties.SessionExpiryInterval = 0 if self.ends_on_close else _FOR_EVER
                self._paho.disconnect(properties=properties)
                await asyncio.wait([self._client._disconnected], timeout=_CLOSE_SECONDS_MAX)
        finally:
            self._paho._sock_close()

    @property
    def is_window_full(self) -> bool:
        return self.unacknowledged >= RECEIVE_WINDOW

    def check(self) -> None:
        if self._problem:
            raise Unavailable(f"{self.title} {self._problem}")

    async def until(self, condition: Callable[[], object]) -> None:
        self.check()
        while not condition():
            self._changed.clear()
            await self._changed.wait()
            self.check()

    async def subscribe(self, topic: str, qos: int, retained: Retained) -> ReasonCode | None:
        options = SubscribeOptions(qos, retainHandling=retained)
        codes = await self._ask(self._client.subscribe(topic, options=options))
        return codes[0] if isinstance(codes, list) else None

    async def unsubscribe(self, topic: str) -> None:
        await self._ask(self._client.unsubscribe(topic))

    async def catch_up(self) -> None:
        """Return once the inbox is full, or has what the broker sent before it heard this."""
        await self.unsubscribe(_UNUSED_TOPIC)

    async def _ask(self, question: Awaitable[T]) -> T | None:
        """None if the answer is stuck behind more messages than the inbox holds."""
        asking = asyncio.ensure_future(question)
        asking.add_done_callback(self._on_answer)
        try:
            with self._reporting():
                await asyncio.sleep(0)  # Let it be asked, in any case.
                await self.until(lambda: asking.done() or self.is_full)
                return asking.result() if asking.done() else None
        finally:
            asking.cancel()

    def take(self, count: int) -> list[MQTTMessage]:
        messages, self.inbox = self.inbox[:count], self.inbox[count:]
        self._inbox_bytes = sum(map(_weight, self.inbox))
        if self.is_full:
            self._resume()
        return messages

    def acknowledge(self, packet_ids: list[int]) -> None:
        """An id means nothing on a later connection, which gets these messages again."""
        if self._problem is None:
            for packet_id in packet_ids:
                self._paho.ack(packet_id, 1)
            self.unacknowledged -= len(packet_ids)
            self._changed.set()

    async def publish(self, messages: Iterable[tuple[str, bytes]], *, retain: bool) -> None:
        """Return once the broker has accepted every topic and payload."""
        for topic, payload in messages:
            if self._unconfirmed >= self._send_window or self._problem:
                await self.until(lambda: self._unconfirmed < self._send_window)
            self._unconfirmed += 1
            self._paho.publish(topic, payload, 1, retain)
        await self.until(lambda: not self._unconfirmed)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except aiomqtt.MqttError as error:
            raise Unavailable(f"{self.title} failed: {error}") from None

    def _resume(self) -> None:
        if (connection := self._paho.socket()) and self._problem is None:
            self.is_full = False
            self._loop.add_reader(connection.fileno(), self._read)
            self._loop.call_soon(self._read)  # TLS may hold bytes that the socket no longer shows.

    def _read(self) -> None:
        """aiomqtt reads one message for each turn of the loop, which would make as many arrivals."""
        packets = 0
        while not self.is_full:
            packets += 1
            received = len(self.inbox)
            try:
                if self._paho.loop_read() != MQTTErrorCode.MQTT_ERR_SUCCESS:
                    return
            except (OSError, ValueError) as error:
                self._fail(f"failed: {error}")
                self._paho._sock_close()
            if not (connection := self._paho.socket()):
                return
            if self._inbox_bytes > INBOX_BYTES_MAX:
                self.is_full = True
                self._changed.set()
                self._loop.remove_reader(connection.fileno())
                return
            is_held_by_tls = getattr(connection, "pending", int)() > 0
            if not is_held_by_tls and (len(self.inbox) == received or packets >= _PACKETS_A_TURN_MAX):
                return

    def _on_output(self, _: object, __: object, connection: Any) -> None:
        self._loop.add_writer(connection.fileno(), self._paho.loop_write)

    def _on_connect(self, paho: Any, _: object, flags: ConnectFlags, code: ReasonCode, offer: Any) -> None:
        self.was_kept = flags.session_present
        self._send_window = min(getattr(offer, "ReceiveMaximum", _SEND_WINDOW_MAX), _SEND_WINDOW_MAX)
        self._client._on_connect(paho, None, flags, code, offer)

    def _on_message(self, _: object, __: object, message: MQTTMessage) -> None:
        self.inbox.append(message)
        self._inbox_bytes += _weight(message)
        self.unacknowledged += message.qos
        self._changed.set()

    def _on_publish(self, _: object, __: object, ___: int, code: ReasonCode, ____: object) -> None:
        if code.is_failure:
            self._fail(f"refused a message: {code}.")
        self._unconfirmed -= 1
        self._changed.set()

    def _on_answer(self, asking: asyncio.Future[Any]) -> None:
        if not asking.cancelled():
            asking.exception()  # Or asyncio would log one that nobody waited for.
        self._changed.set()

    def _on_end(self, ended: asyncio.Future[None]) -> None:
        error = None if ended.cancelled() else ended.exception()
        self._fail(f"ended the connection{f': {error}' if error else ''}.")

    def _fail(self, problem: str) -> None:
        self._problem = self._problem or problem
        self._changed.set()


def _weight(message: MQTTMessage) -> int:
    return _MESSAGE_BYTES_MIN + len(message.payload)
