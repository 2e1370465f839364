"""Publishes windows to Redis, as absolute values, so that writing a row twice does no harm.

Every write is `MULTI, rows, SET meta, EXEC`, under a WATCH on the meta key. The next WATCH is sent right behind it,
with a GET to prove that the key is still ours. So a write takes one round trip, and does nothing if another writer or
a flush came in between.
"""

import asyncio
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from postline.adapters.contract import Halted, Place, Unavailable, WindowChange, Writer
from postline.adapters.redis.commands import Command, WindowKeys, command
from postline.adapters.redis.connection import Connection
from postline.adapters.redis.meta import META_NAME, read_meta, spell_meta
from postline.views.plan.program import Element

MULTI_BYTES_MAX = 128 << 20  # Redis holds a whole MULTI in memory, and serves nobody else while it runs it.
_ROWS_ON_THE_LOOP_MAX = 2048  # So few are encoded sooner than they are handed to a thread and back.

_MULTI, _EXEC = command(b"MULTI"), command(b"EXEC")
_STATS, _MEMORY = command(b"INFO", b"stats"), command(b"INFO", b"memory")


class RedisSink:
    def __init__(self, connection: Connection, prefix: str, windows: Sequence[Element]) -> None:
        self._connection = connection
        self._windows = {window.name: WindowKeys(prefix, window) for window in windows}
        self._key = f"{prefix}:{META_NAME}".encode()
        self._where = f"The key {self._key.decode()} in {connection.name}"
        self._watch, self._get = command(b"WATCH", self._key), command(b"GET", self._key)
        self._writer: Writer
        self._places: dict[str, Place] = {}
        self._meta = b""
        self._evicted_keys = 0
        self._damaged = False  # Rows were lost in a way that the meta key does not show.

    @property
    def outputs(self) -> Sequence[str]:
        return list(self._windows)

    async def connect(self, writer: Writer) -> Mapping[str, Place]:
        self._writer = writer
        await self._connection.open()
        for window in self._windows.values():
            await asyncio.to_thread(window.prepare)
        places = await self._stored_places()
        await self._write([], places)
        self._damaged = False
        for name, window in self._windows.items():
            if name not in places:
                await self._sweep(window)
        return {name: place for name, place in places.items() if name in self._windows}

    async def _stored_places(self) -> dict[str, Place]:
        _, kind, (stored,), stats, memory = await self._connection.run(
            self._watch, command(b"TYPE", self._key), command(b"MGET", self._key), _STATS, _MEMORY
        )
        self._evicted_keys = int(_field(stats, b"evicted_keys"))
        if kind == b"none":
            return {}
        meta = read_meta(stored or b"", self._writer, self._where)
        # A restart resets the count of evictions, so a server that may evict is never trusted.
        may_evict = _field(memory, b"maxmemory") != b"0" and _field(memory, b"maxmemory_policy").startswith(b"allkeys")
        if self._damaged or may_evict or meta.evicted_keys != self._evicted_keys:
            return _partial(meta.outputs, meta.outputs)
        return meta.outputs

    async def _sweep(self, window: WindowKeys) -> None:
        """Remove rows that no place accounts for, since no logged deletion might ever reach them."""
        cursor = None
        while cursor != b"0":
            scan = command(b"SCAN", cursor or b"0", b"MATCH", window.pattern, b"COUNT", b"4096")
            ((cursor, keys),) = await self._connection.run(scan)
            if keys:
                await self._write([command(b"DEL", *keys)], self._places)

    async def send(self, stream: str, records: pa.Table) -> None:
        raise Halted(f"{stream} is a stream, and Redis holds only windows.")

    async def publish(self, places: Mapping[str, int], changes: Sequence[WindowChange]) -> None:
        midway = _partial(self._places, [change.window for change in changes])
        reached = midway | {name: Place(commit) for name, commit in places.items()}
        multis = _multis(each for change in changes for each in self._windows[change.window].commands(change))
        small = sum(change.rows.num_rows + change.deleted.num_rows for change in changes) <= _ROWS_ON_THE_LOOP_MAX
        last = False
        while not last:
            commands, last = next(multis) if small else await asyncio.to_thread(next, multis)
            await self._write(commands, reached if last else midway)

    async def probe(self) -> None:
        await self._verify(*await self._connection.run(self._get, _STATS))

    async def close(self) -> None:
        await self._connection.close()

    async def _write(self, commands: Sequence[Command], places: dict[str, Place]) -> None:
        meta = spell_meta(self._writer, places, self._windows, self._evicted_keys)
        *_, results, _, stored, stats = await self._connection.run(
            _MULTI, *commands, command(b"SET", self._key, meta), _EXEC, self._watch, self._get, _STATS
        )
        if results is None:
            raise await self._lost(stored)
        for result in results:
            if isinstance(result, Exception):  # The rest of the MULTI stands, the meta key included.
                raise await self._damage(f"refused part of a write: {result}")
        self._meta, self._places = meta, places
        await self._verify(stored, stats)

    async def _verify(self, stored: bytes | None, stats: bytes) -> None:
        evicted_keys = int(_field(stats, b"evicted_keys"))
        if evicted_keys != self._evicted_keys:
            (memory,) = await self._connection.run(_MEMORY)
            if not _field(memory, b"maxmemory_policy").startswith(b"volatile"):  # Those spare keys that never expire.
                raise await self._damage("has evicted keys. Raise its maxmemory, and set maxmemory-policy noeviction.")
            self._evicted_keys = evicted_keys
        if stored != self._meta:
            raise await self._lost(stored)

    async def _lost(self, stored: bytes | None) -> Unavailable:
        await self.close()
        if stored is None:
            return Unavailable(f"{self._where} is gone, as after a flush. The rows will be written again.")
        read_meta(stored, self._writer, self._where)
        return Unavailable(f"{self._where} was changed by something else.")

    async def _damage(self, what: str) -> Unavailable:
        self._damaged = True
        await self.close()
        return Unavailable(f"{self._connection.name} {what}")


def _partial(places: Mapping[str, Place], names: Iterable[str]) -> dict[str, Place]:
    return {**places, **{name: replace(places[name], partial=True) for name in names if name in places}}


def _multis(commands: Iterable[Command]) -> Iterator[tuple[list[Command], bool]]:
    """The commands of each MULTI, and whether it is the last."""
    multi: list[Command] = []
    filled = 0
    for each in commands:
        size = sum(map(len, each))
        if multi and filled + size > MULTI_BYTES_MAX:
            yield multi, False
            multi, filled = [], 0
        multi.append(each)
        filled += size
    yield multi, True


def _field(info: bytes, name: bytes) -> bytes:
    found = re.search(rb"\n%b:(\S+)" % name, info)
    if found is None:
        raise Halted(f"This server's INFO has no {name.decode()}, so lost rows would go unnoticed.")
    return found[1]
