"""Publishes one output. A window's rows are retained, each under its key, and an empty message deletes one."""

import hashlib
import secrets
from typing import Annotated

import msgspec

from postline.adapters.contract import SettingsError, Unavailable, Writer
from postline.adapters.endpoints import Endpoint
from postline.adapters.formats import Writing
from postline.adapters.mqtt.session import Retained, Session
from postline.adapters.mqtt.topics import levels_of
from postline.adapters.simple import Parcel, SimpleSink
from postline.views.plan.program import Element

_MESSAGES_A_PARCEL = 256


class Output(Writing):
    topic: str
    records_max: Annotated[int, msgspec.Meta(ge=1)] = 1  # In a message.


class MqttSink(SimpleSink):
    tells_only_news = False
    needs_row_keys = True
    can_clear = True

    def __init__(self, adapter: str, broker: Endpoint, element: Element, settings: Output) -> None:
        super().__init__(element, settings)
        if settings.records_max > 1 and (element.is_window or settings.format not in ("json", "msgpack")):
            raise SettingsError("Only a stream in json or msgpack can have many records in a message.", "records_max")
        self._adapter, self._broker = adapter, broker
        self._topic, self._is_batched = settings.topic, settings.records_max > 1
        self.title = f"The MQTT broker at {broker}"
        self.records_max = settings.records_max if self._is_batched else _MESSAGES_A_PARCEL
        self._session: Session | None = None

    async def open(self, writer: Writer) -> None:
        """The session subscribes to nothing. A broker that has forgotten it has forgotten the retained rows too."""
        owner = hashlib.sha256(f"{writer.log_id}/{self._adapter}/{self.element.name}/{self._topic}".encode())
        self._session = Session(self._broker, f"postline{owner.hexdigest()[:15]}")
        await self._session.open()
        self.has_lost_rows |= not self._session.was_kept

    async def deliver(self, parcel: Parcel) -> None:
        assert self._session
        if parcel.row_keys is None:
            topics = [self._topic] * (1 if self._is_batched else len(parcel))
        else:
            topics = [f"{self._topic}/{levels_of(key)}" if parcel.has_key else self._topic for key in parcel.row_keys]
        payloads = [b""] * len(parcel) if parcel.deletes else [parcel.lines] if self._is_batched else parcel.records
        await self._session.publish(zip(topics, payloads, strict=True), retain=self.element.is_window)

    async def clear(self) -> None:
        """Again and again, since a broker may drop some of many retained messages."""
        assert self._session
        while topics := await self._retained():
            await self._session.publish(((topic, b"") for topic in topics), retain=True)

    async def _retained(self) -> set[str]:
        rows, topics = self._topic + "/+" * len(self.element.key), set[str]()
        session = Session(self._broker, f"postline{secrets.token_hex(7)}")
        session.ends_on_close = True
        try:
            await session.open()
            if (granted := await session.subscribe(rows, 0, Retained.ALWAYS)) is not None and granted.is_failure:
                raise Unavailable(f"{self.title} refused the subscription to {rows}, to clear old rows: {granted}.")
            while True:
                await session.catch_up()
                if not (messages := session.take(len(session.inbox))):
                    return topics
                topics |= {message.topic for message in messages if message.retain}
        finally:
            await session.close()

    async def probe(self) -> None:
        assert self._session
        self._session.check()

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()
