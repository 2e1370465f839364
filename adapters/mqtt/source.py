"""Reads a persistent session, in the broker's order, and acknowledges each message once it is committed.

The broker keeps the place. The log keeps only the session's number, and which topics it has subscribed to, so that
retained messages are taken once and a lost session is noticed.
"""

import logging
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import takewhile

import pyarrow as pa
from paho.mqtt.client import MQTTMessage

from postline.adapters.arrivals import Arrival, Part
from postline.adapters.contract import Halted, Unavailable
from postline.adapters.endpoints import Endpoint
from postline.adapters.inlets import Inlet
from postline.adapters.mqtt.session import RECEIVE_WINDOW, Retained, Session
from postline.adapters.mqtt.topics import overlap

_DROPS_TOPIC = "$SYS/broker/publish/messages/dropped"  # Mosquitto's count, for all of its clients.
_SUBSCRIBED = "MQTT topic "
_BUSY_SECONDS_MAX = 5.0  # A topic that is never quiet has no end. By then, what comes in a trickle is new.
_TOPICS_CACHED = 1 << 14
_logger = logging.getLogger(__name__)


class MqttSource:
    def __init__(self, name: str, broker: Endpoint, client_id: str | None, inlets: Mapping[str, Inlet]) -> None:
        """`inlets` are by their filters, no two of which overlap."""
        self._broker, self._client_id, self._inlets = broker, client_id, inlets
        self._number_key, self._drops_key = f"session of {name}", f"drops seen by {name}"
        # Two daemons with one id would each take some of the messages, so the default is drawn for each log.
        self._number = secrets.randbits(52)
        self._inlet_of = lru_cache(_TOPICS_CACHED)(self._match)
        self._session: Session | None = None
        self._moved: dict[str, int] = {}  # Progress that is yet to be handed over.
        self._drops: int | None = None
        self._asks_for_drops = True

    @property
    def inputs(self) -> Sequence[str]:
        return [inlet.element.name for inlet in self._inlets.values()]

    async def connect(self, progress: Mapping[str, int]) -> None:
        for inlet in self._inlets.values():
            await inlet.prepare()
        self._number, self._drops = progress.get(self._number_key, self._number), progress.get(self._drops_key)
        self._session = session = Session(self._broker, self._client_id or f"postline{self._number:013x}")
        await session.open()
        known = {key.removeprefix(_SUBSCRIBED) for key, on in progress.items() if key.startswith(_SUBSCRIBED) and on}
        await self._subscribe(session, known)
        if known and not session.was_kept:
            raise Unavailable(
                f"{session.title} had lost the session, and with it any message that waited or was published "
                "meanwhile. Have those sent again, and turn on the broker's persistence."
            )
        now = {self._number_key: self._number} | {
            _SUBSCRIBED + topic: int(topic in self._inlets) for topic in known | self._inlets.keys()
        }
        self._moved = {key: value for key, value in now.items() if progress.get(key) != value}

    async def _subscribe(self, session: Session, known: set[str]) -> None:
        for topic in known - self._inlets.keys():
            await session.unsubscribe(topic)
        for topic in sorted(self._inlets, key=lambda each: not self._inlets[each].element.is_window):
            granted = await session.subscribe(topic, 1, Retained.NEVER if topic in known else Retained.IF_NEW)
            if granted is None:
                continue
            if granted.is_failure:
                raise Unavailable(f"{session.title} refused the subscription to {topic}: {granted}.")
            if granted.value != 1:
                raise Halted(f"{session.title} grants only QoS 0 on {topic}, which loses messages. Allow QoS 1.")
        if self._asks_for_drops:
            self._asks_for_drops = False  # For good, if this broker hangs up on whoever asks.
            await session.subscribe(_DROPS_TOPIC, 0, Retained.ALWAYS)
            self._asks_for_drops = True

    def read_waiting(self, *, streams: bool) -> AsyncGenerator[Arrival, None]:
        assert self._session
        return (self._read_queue if streams else self._read_windows)(self._session)

    async def _read_windows(self, session: Session) -> AsyncGenerator[Arrival, None]:
        """The session is one queue, so the windows' part of it ends at the first message of a stream."""
        if self._number_key in self._moved and session.was_kept:  # This log is new to an old session.
            for topic in self._inlets:
                await session.subscribe(topic, 1, Retained.ALWAYS)
        if self._moved:
            yield await self._arrival(session, [])
        deadline = time.monotonic() + _BUSY_SECONDS_MAX
        while any(inlet.element.is_window for inlet in self._inlets.values()):
            await session.catch_up()
            is_limited = session.is_full or session.is_window_full
            if not (leading := list(takewhile(self._is_not_of_stream, session.inbox))):
                return
            yield await self._arrival(session, session.take(len(leading)))
            await session.until(lambda: session.inbox or not session.unacknowledged)  # The broker may wait for those.
            if not is_limited and time.monotonic() > deadline:
                return

    async def _read_queue(self, session: Session) -> AsyncGenerator[Arrival, None]:
        """For a batch, which acknowledges nothing, and so can see only a window's worth."""
        session.ends_on_close = self._client_id is None
        if session.ends_on_close and not all(inlet.element.is_window for inlet in self._inlets.values()):
            raise Halted("A broker keeps events only for a session that exists. Name one with client_id.")
        is_limited = True
        while is_limited:
            await session.catch_up()
            if session.is_window_full:
                raise Halted(f"{RECEIVE_WINDOW:,} messages or more wait, which only the service can read.")
            is_limited = session.is_full
            yield await self._arrival(session, session.take(len(session.inbox)))

    async def follow(self) -> AsyncGenerator[Arrival, None]:
        session = self._session
        assert session
        while True:
            await session.until(lambda: session.inbox)
            arrival = await self._arrival(session, session.take(len(session.inbox)))
            if arrival.parts or arrival.progress or arrival.on_durable:
                yield arrival

    async def _arrival(self, session: Session, messages: Sequence[MQTTMessage]) -> Arrival:
        places: dict[Inlet, list[int]] = defaultdict(list)
        for place, message in enumerate(messages):
            if inlet := self._inlet_of(message.topic):
                if message.payload:  # An empty one only clears a retained message.
                    places[inlet].append(place)
            elif message.topic == _DROPS_TOPIC and message.payload[:18].isdigit():
                self._note_drops(session, int(message.payload[:18]))
        parts: dict[str, Part] = {}
        origins = []
        for inlet, own in places.items():
            payloads = [bytes(messages[place].payload) for place in own]
            topics = [messages[place].topic for place in own]
            parts[inlet.element.name], indexes = await inlet.part(payloads, topics.__getitem__)
            origins.append((own, indexes))
        packet_ids = [message.mid for message in messages if message.qos]
        moved, self._moved = self._moved, {}
        on_durable = partial(session.acknowledge, packet_ids) if packet_ids else None
        return Arrival(parts, _order(origins) if len(parts) > 1 else None, moved, on_durable=on_durable)

    def _note_drops(self, session: Session, drops: int) -> None:
        if drops == self._drops:
            return
        if self._drops is not None and drops > self._drops:
            _logger.warning(
                "%s has dropped %d messages from full queues, and they may have been for Postline. "
                "Raise its max_queued_messages, and have them sent again.",
                session.title,
                drops - self._drops,
            )
        self._moved[self._drops_key] = self._drops = drops

    def _match(self, topic: str) -> Inlet | None:
        return next((inlet for each, inlet in self._inlets.items() if overlap(each, topic)), None)

    def _is_not_of_stream(self, message: MQTTMessage) -> bool:
        inlet = self._inlet_of(message.topic)
        return inlet is None or inlet.element.is_window

    def lag(self) -> Mapping[str, int]:
        """The messages that have come and are not yet handed over. A broker does not tell of its queue."""
        inlets = (self._inlet_of(message.topic) for message in (self._session.inbox if self._session else ()))
        return dict.fromkeys(self.inputs, 0) | Counter(inlet.element.name for inlet in inlets if inlet)

    def behind(self) -> Mapping[str, str]:
        return {name: name for name, messages in self.lag().items() if messages}

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()


def _order(origins: Sequence[tuple[list[int], pa.Array]]) -> pa.Array:
    """From each input's messages' places and its rows' messages: the input of each event, in the broker's order."""
    places = pa.concat_arrays([pa.array(own, pa.int64()).take(indexes) for own, indexes in origins])
    inputs = [pa.repeat(pa.scalar(number, pa.uint16()), len(indexes)) for number, (_, indexes) in enumerate(origins)]
    return pa.record_batch({"place": places, "input": pa.concat_arrays(inputs)}).sort_by("place")["input"]
