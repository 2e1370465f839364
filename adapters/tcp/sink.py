"""Writes an output's lines to a listener, and if that acknowledges them, as Postline's own does, waits for it."""

import asyncio

import msgspec

from postline.adapters.contract import SettingsError, Unavailable, Writer
from postline.adapters.endpoints import host_and_port
from postline.adapters.simple import Parcel, SimpleSink
from postline.adapters.tcp.senders import Answer, Greeting
from postline.adapters.tls import Tls
from postline.views.plan.program import Element

_CONNECT_SECONDS_MAX = 10.0
_read_answer = msgspec.json.Decoder(Answer).decode


class Output(msgspec.Struct):
    address: str
    acknowledged: bool  # It has no default: one value can lose lines, and the other stalls on most listeners.
    token: str | None = None
    tls: Tls | None = None


class TcpSink(SimpleSink):
    records_max = 1 << 16
    tells_only_news = False

    def __init__(self, element: Element, settings: Output) -> None:
        super().__init__(element, settings)
        if settings.token and not settings.acknowledged:
            raise SettingsError("With a token this must be true, or a refusal would lose lines.", "acknowledged")
        self._host, self._port = host_and_port(settings.address, "address")
        self._tls = settings.tls.client_context() if settings.tls else None
        self.title = f"The listener at {settings.address}"
        self._writer: asyncio.StreamWriter | None = None
        self._listening: asyncio.Task[None] | None = None
        self._lines_sent = self._lines_taken = 0
        self._problem: str | None = None
        self._heard = asyncio.Event()

    async def open(self, writer: Writer) -> None:
        async with asyncio.timeout(_CONNECT_SECONDS_MAX):
            reader, self._writer = await asyncio.open_connection(self._host, self._port, ssl=self._tls)
        self._writer.transport.set_write_buffer_limits(1, 0)  # What is still in this process would die with it.
        self._lines_sent, self._lines_taken, self._problem = 0, 0, None
        self._listening = asyncio.create_task(self._listen(reader))
        if self.settings.acknowledged:
            self._writer.write(msgspec.json.encode(Greeting(self.settings.token, acknowledge=True)) + b"\n")

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        problem = "closed the connection."
        try:
            while line := await reader.readline():
                if self.settings.acknowledged:
                    answer = _read_answer(line)
                    self._lines_taken = max(self._lines_taken, answer.lines)
                    self._heard.set()
                    if answer.error:
                        problem = f"refused: {answer.error[:200]!r}"
                        break
        except OSError as error:
            problem = f"failed: {error}"
        except (ValueError, RecursionError):
            problem = 'gave an answer that is not {"lines": COUNT}.'
        self._problem = f"{self.title} {problem}"
        self._heard.set()

    async def deliver(self, parcel: Parcel) -> None:
        assert self._writer
        await self.probe()
        self._writer.write(parcel.lines)
        await self._writer.drain()
        self._lines_sent += len(parcel)
        while self.settings.acknowledged and self._lines_taken < self._lines_sent:
            await self.probe()
            self._heard.clear()
            await self._heard.wait()

    async def probe(self) -> None:
        if self._problem:
            raise Unavailable(self._problem)

    async def close(self) -> None:
        if self._listening:
            self._listening.cancel()
        if self._writer:
            transport, self._writer = self._writer.transport, None
            (transport.abort if transport.get_write_buffer_size() else transport.close)()
