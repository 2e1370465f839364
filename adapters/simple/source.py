"""A source that can be asked for whatever follows a position. That is logged with the events, so each posts once."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from postline.adapters.arrivals import Arrival
from postline.adapters.contract import Adapter, Halted
from postline.adapters.formats import Reading
from postline.adapters.inlets import Inlet
from postline.adapters.settings import inputs_of, within
from postline.adapters.simple.guard import guarded
from postline.adapters.simple.tables import tables_under
from postline.views.plan.program import Element, Program


class SimpleSource(ABC):
    """One is made for each input, whose table of settings is read as the class's `Settings`."""

    Settings: ClassVar[type[Reading]] = Reading
    poll_seconds = 0.5  # How long to wait after finding nothing.

    def __init__(self, element: Element, settings: Any) -> None:
        self.element, self.settings = element, settings

    @abstractmethod
    async def fetch(self, after: int | None) -> Iterable[tuple[int, bytes | str]]:
        """Some of the payloads that follow a position, or the first, each with its own. Positions only ever rise."""

    @classmethod
    def build(cls, name: str, settings: Mapping[str, object], program: Program, folder: Path) -> Adapter:
        sources = []
        for element, table, path in inputs_of(program, tables_under("inputs", settings, cls.Settings, folder)):
            table.check(element, path)
            with within(*path):
                sources.append(cls(element, table))
        return Adapter(_Poller(sources), None)


class _Poller:
    def __init__(self, sources: Sequence[SimpleSource]) -> None:
        windows_first = sorted(sources, key=lambda source: not source.element.is_window)
        self._sources = {source.element.name: source for source in windows_first}
        self._inlets = {name: Inlet(source.element, source.settings) for name, source in self._sources.items()}
        self._positions: dict[str, int] = {}
        self._behind: set[str] = set()

    @property
    def inputs(self) -> Sequence[str]:
        return list(self._sources)

    async def connect(self, progress: Mapping[str, int]) -> None:
        self._positions = {name: progress[key] for name in self._sources if (key := self._key(name)) in progress}
        self._behind = set(self._sources)
        for inlet in self._inlets.values():
            await inlet.prepare()

    async def read_waiting(self, *, streams: bool) -> AsyncGenerator[Arrival, None]:
        for name, source in self._sources.items():
            while (streams or source.element.is_window) and (arrival := await self._read(name)):
                yield arrival

    async def follow(self) -> AsyncGenerator[Arrival, None]:
        while True:
            for name in self._sources:
                if arrival := await self._read(name):
                    yield arrival
            await asyncio.sleep(0 if self._behind else min(each.poll_seconds for each in self._sources.values()))

    async def _read(self, name: str) -> Arrival | None:
        positions, payloads = await guarded(f"The source of {name}", self._fetch(name))
        if not payloads:
            self._behind.discard(name)
            return None
        self._behind.add(name)
        part, _ = await self._inlets[name].part(payloads, lambda index: f"{name}@{positions[index]}")
        self._positions[name] = positions[-1]
        return Arrival({name: part}, progress={self._key(name): positions[-1]})

    async def _fetch(self, name: str) -> tuple[list[int], list[bytes]]:
        last, positions, payloads = self._positions.get(name), [], []
        for position, payload in await self._sources[name].fetch(last):
            if type(position) is not int or position.bit_length() > 63 or not isinstance(payload, bytes | str):
                raise Halted(f"The source of {name} must give pairs of a 64-bit integer and bytes or text.")
            if last is not None and position <= last:
                raise Halted(f"The source of {name} gave position {position} after {last}, which could post twice.")
            positions.append(last := position)
            payloads.append(payload.encode() if isinstance(payload, str) else payload)
        return positions, payloads

    def _key(self, name: str) -> str:
        return f"{type(self._sources[name]).__name__}:{name}"

    def lag(self) -> Mapping[str, int]:
        return {}

    def behind(self) -> Mapping[str, str]:
        return {name: name for name in self._behind}

    async def close(self) -> None:
        pass
