"""From payloads, each of which may hold many events, to an Arrival. For sources that get an object a payload."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import pyarrow as pa

from postline.adapters import formats
from postline.adapters.arrivals import Part
from postline.adapters.formats.payloads import joined
from postline.views.plan.program import Element

T = TypeVar("T")
_BYTES_ON_THE_LOOP_MAX = 64 << 10  # So few are decoded sooner than they are handed to a thread and back.


class Inlet:
    """Decodes one input's payloads."""

    def __init__(self, element: Element, reading: formats.Reading) -> None:
        self.element, self._reading = element, reading
        self.decoder: formats.Decoder

    async def prepare(self) -> None:
        if not hasattr(self, "decoder"):
            self.decoder = await asyncio.to_thread(formats.decoder, self.element, self._reading)

    async def run(self, size: int, decode: Callable[[], T]) -> T:
        """Decode so many bytes, where that does not hold up the event loop."""
        if size <= _BYTES_ON_THE_LOOP_MAX and self._reading.registry is None:
            return decode()
        return await asyncio.to_thread(decode)

    async def part(self, payloads: Sequence[bytes], position: Callable[[int], str]) -> tuple[Part, pa.Array]:
        """Also gives each row's payload, by its index. `position` says where the payload of an index came from."""
        return await self.run(sum(map(len, payloads)), partial(self._part, payloads, position))

    def _part(self, payloads: Sequence[bytes], position: Callable[[int], str]) -> tuple[Part, pa.Array]:
        messages, origins = self.decoder.split(joined(payloads))
        decoded = self.decoder.decode(messages)

        def positions(rows: pa.Array) -> pa.Array:
            return pa.array([position(index) for index in origins.take(rows).to_pylist()], pa.string())

        by_row = origins if decoded.messages is None else origins.take(decoded.messages)
        return formats.part(decoded, messages, positions), by_row
