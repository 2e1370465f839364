"""Listens on each input's port, and takes the senders' lines in turn."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Mapping, Sequence
from functools import partial

import pyarrow as pa

from postline.adapters import formats
from postline.adapters.arrivals import Arrival, Part
from postline.adapters.contract import Halted, Unavailable
from postline.adapters.tcp.senders import GREETING_SECONDS_MAX, Port, Sender

SENDERS_MAX = 256
FIRST_SENDER_SECONDS_MAX = 60.0


class TcpSource:
    def __init__(self, ports: Sequence[Port]) -> None:
        self._ports = ports
        self._servers: list[asyncio.Server] = []
        self._senders: set[Sender] = set()
        self._ready: dict[Sender, None] = {}  # Those with lines, in the order of their turns.
        self._unfinished = set(self.inputs)  # The inputs that no sender has come to and left.
        self._last_fault: str | None = None  # Of a sender that was admitted.
        self._changed = asyncio.Event()

    @property
    def inputs(self) -> Sequence[str]:
        return [port.inlet.element.name for port in self._ports]

    async def connect(self, progress: Mapping[str, int]) -> None:
        listen = asyncio.get_running_loop().create_server
        for port in self._ports:
            await port.inlet.prepare()
            sender, patience = partial(Sender, port, self._note), GREETING_SECONDS_MAX if port.tls else None
            try:
                server = await listen(sender, port.host, port.number, ssl=port.tls, ssl_handshake_timeout=patience)
            except (OSError, UnicodeError) as error:
                raise Unavailable(f"It cannot listen on port {port.number} of {port.host}: {error}") from None
            self._servers.append(server)

    def _note(self, sender: Sender) -> None:
        if sender.is_gone:
            self._senders.discard(sender)
            if sender.is_admitted:
                self._unfinished.discard(sender.port.inlet.element.name)
                self._last_fault = sender.fault or self._last_fault
        elif sender not in self._senders:
            self._senders.add(sender)
            if len(self._senders) > SENDERS_MAX:
                sender.refuse(f"The limit of {SENDERS_MAX} connections is reached.")
        if sender.has_lines:
            self._ready[sender] = None
        self._changed.set()

    async def read_waiting(self, *, streams: bool) -> AsyncGenerator[Arrival, None]:
        """Nothing waits at a port. So a batch reads until each input has had a sender, and all have left."""
        while streams and (self._unfinished or self._senders or self._ready):
            if self._ready:
                if (sender := next(iter(self._ready))).wants_answers:
                    raise Halted(f"{sender.peer} asks for acknowledgements, and a batch has no log to give them by.")
                yield await self._take()
                sender.release()
                continue
            try:
                await asyncio.wait_for(self._wait(), None if self._senders else FIRST_SENDER_SECONDS_MAX)
            except TimeoutError:
                raise Halted(f"Nobody sent to {min(self._unfinished)} within a minute.") from None
        if streams and self._last_fault:
            raise Halted(f"Not all of a sender's lines came. {self._last_fault}")

    async def follow(self) -> AsyncGenerator[Arrival, None]:
        while True:
            while not self._ready:
                await self._wait()
            yield await self._take()

    async def _wait(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    async def _take(self) -> Arrival:
        del self._ready[sender := next(iter(self._ready))]
        lines, before, taken = sender.take()
        inlet = sender.port.inlet
        part = await inlet.run(len(lines), partial(_part, inlet.decoder, lines, sender.peer, before))
        return Arrival({inlet.element.name: part}, on_durable=partial(sender.acknowledge, taken))

    def lag(self) -> Mapping[str, int]:
        lag = Counter(dict.fromkeys(self.inputs, 0))
        for sender in self._ready:
            lag[sender.port.inlet.element.name] += sender.lines_waiting()
        return lag

    def behind(self) -> Mapping[str, str]:
        return {(name := sender.port.inlet.element.name): name for sender in self._ready}

    async def close(self) -> None:
        while self._servers:
            self._servers.pop().close()
        for sender in list(self._senders):
            sender.abort()


def _part(decoder: formats.Decoder, lines: bytes, peer: str, before: int) -> Part:
    messages, numbers = formats.split_lines(lines)

    def positions(rows: pa.Array) -> pa.Array:
        return pa.array([f"{peer} line {before + number}" for number in numbers.take(rows).to_pylist()], pa.string())

    return formats.part(decoder.decode(messages), messages, positions)
