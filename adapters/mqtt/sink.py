"""Publishes one output. A window's rows are retained, each under its key, and an empty message deletes one."""

import hashlib
from typing import Annotated

import msgspec

from postline.adapters.contract import SettingsError, Writer
from postline.adapters.endpoints import Endpoint
from postline.adapters.formats import Writing
from postline.adapters.mqtt.session import Session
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
            topics = [f"{self._topic}/{levels_of(key)}" if self.element.key else self._topic for key in parcel.row_keys]
        payloads = [b""] * len(parcel) if parcel.deletes else [parcel.lines] if self._is_batched else parcel.records
        await self._session.publish(zip(topics, payloads, strict=True), retain=self.element.is_window)

    async def probe(self) -> None:
        assert self._session
        self._session.check()

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()
