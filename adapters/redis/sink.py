"""Publishes windows to Redis as absolute values, and streams as entries that go in one MULTI with their place.

Every write is `MULTI, rows, SET meta, EXEC`, under a WATCH on the meta key. The next WATCH is sent right behind it,
with a GET to prove that the key is still ours. So a write takes one round trip, and does nothing if another writer or
a flush came in between.
"""

import asyncio
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from postline.adapters.adjustments import is_marked
from postline.adapters.contract import Halted, Place, SettingsError, Unavailable, WindowChange, Writer
from postline.adapters.redis.commands import Command, WindowKeys, command
from postline.adapters.redis.connection import EXEC, MULTI, Connection, survey
from postline.adapters.redis.entries_in import read_id
from postline.adapters.redis.entries_out import OutputStream
from postline.adapters.redis.meta import META_NAME, read_meta, spell_meta
from postline.adapters.shares import Share

MULTI_BYTES_MAX = 128 << 20  # Redis holds a whole MULTI in memory, and serves nobody else while it runs it.
_ROWS_ON_THE_LOOP_MAX = 2048  # So few are encoded sooner than they are handed to a thread and back.

_STATS, _MEMORY = command(b"INFO", b"stats"), command(b"INFO", b"memory")


class RedisSink:
    def __init__(
        self,
        connection: Connection,
        prefix: str,
        windows: Mapping[str, WindowKeys],
        streams: Mapping[str, OutputStream],
    ) -> None:
        self._connection, self._windows, self._streams = connection, windows, streams
        self._keep_place_in(f"{prefix}:{META_NAME}")
        self._share: Share | None = None
        self._writer: Writer
        self._places: dict[str, Place] = {}
        self._entries: dict[str, int] = {}
        self._unpublished: list[Command] = []
        self._entries_sent: dict[str, int] = {}  # The counts, once that is published.
        self._meta = b""
        self._evicted_keys = 0
        self._damaged = False  # Rows were lost in a way that the meta key does not show.

    @property
    def outputs(self) -> Sequence[str]:
        return [*self._windows, *self._streams]

    def narrow(self, share: Share) -> None:
        if share.number is None:
            return
        for name in self._streams:
            reason = f"Each shard has some of {name}, and only one can number the entries of a Redis stream."
            raise SettingsError(f"{reason} Publish it to Kafka.", "outputs", name)
        self._share = share
        self._keep_place_in(f"{self._key.decode()}:{share.shard}")

    def prepare(self) -> None:
        for prepare in [each.prepare for outputs in (self._windows, self._streams) for each in outputs.values()]:
            prepare()

    def _keep_place_in(self, key: str) -> None:
        self._key, self._where = key.encode(), f"The key {key} in {self._connection.name}"
        self._watch, self._get = command(b"WATCH", self._key), command(b"GET", self._key)

    async def connect(self, writer: Writer) -> Mapping[str, Place]:
        self._writer = writer
        await self._connection.open()
        await asyncio.to_thread(self.prepare)
        places = await self._stored_places()
        self._unpublished, self._entries_sent = [], dict(self._entries)
        for name, stream in self._streams.items():
            if not await self._may_add_to(name):
                raise Halted(
                    f"The key {stream.key.decode()} in {self._connection.name} holds what {self._key.decode()} "
                    f"does not account for. Delete that key, or name another stream for {name}."
                )
        await self._write([], places)
        self._damaged = False
        for name, window in self._windows.items():
            if name not in places:
                await self._sweep(window)
        return {name: place for name, place in places.items() if name in self.outputs}

    async def _stored_places(self) -> dict[str, Place]:
        _, kind, (stored,), stats, memory = await self._connection.run(
            self._watch, command(b"TYPE", self._key), command(b"MGET", self._key), _STATS, _MEMORY
        )
        self._evicted_keys = int(_field(stats, b"evicted_keys"))
        if kind == b"none":
            self._entries = {}
            return {}
        meta = read_meta(stored or b"", self._writer, self._where)
        self._entries = meta.entries
        # A restart resets the count of evictions, so a server that may evict is never trusted.
        may_evict = _field(memory, b"maxmemory") != b"0" and _field(memory, b"maxmemory_policy").startswith(b"allkeys")
        if self._damaged or may_evict or meta.evicted_keys != self._evicted_keys:
            return _partial(meta.outputs, meta.outputs.keys() - self._streams.keys())
        return meta.outputs

    async def _may_add_to(self, name: str) -> bool:
        """Whether a stream's key is free, or holds no entry after those that it is known to have been given."""
        info = await survey(self._connection, self._streams[name].key)
        return info is not None and read_id(info.get(b"last-generated-id", b"0-0")) <= (self._entries.get(name, 0), 0)

    async def _sweep(self, window: WindowKeys) -> None:
        """Remove rows that no place accounts for, since no logged deletion might ever reach them."""
        cursor = None
        while cursor != b"0":
            scan = command(b"SCAN", cursor or b"0", b"MATCH", window.pattern, b"COUNT", b"4096")
            ((cursor, keys),) = await self._connection.run(scan)
            if keys := window.own(keys, self._share) if self._share else keys:
                await self._write(list(window.deletions(pa.chunked_array([keys]))), self._places)

    async def send(self, stream: str, records: pa.Table) -> None:
        output, before = self._streams[stream], self._entries_sent.get(stream, 0)
        commands = output.commands(records, before)
        is_quick = records.num_rows <= _ROWS_ON_THE_LOOP_MAX and not output.may_block and not is_marked(records)
        self._unpublished += list(commands) if is_quick else await asyncio.to_thread(list, commands)
        self._entries_sent[stream] = before + records.num_rows

    async def publish(self, places: Mapping[str, int], changes: Sequence[WindowChange]) -> None:
        midway = _partial(self._places, [change.window for change in changes])
        reached = midway | {name: Place(commit) for name, commit in places.items()}
        multis = _multis(each for change in changes for each in self._windows[change.window].commands(change))
        small = sum(change.rows.num_rows + change.deleted.num_rows for change in changes) <= _ROWS_ON_THE_LOOP_MAX
        small = small and not any(change.former for change in changes)
        while True:
            commands, last = next(multis) if small else await asyncio.to_thread(next, multis)
            if last:
                break
            await self._write(commands, midway)
        entries, self._unpublished = self._unpublished, []
        await self._write([*commands, *entries], reached, dict(self._entries_sent))

    async def probe(self) -> None:
        await self._verify(*await self._connection.run(self._get, _STATS))

    async def close(self) -> None:
        self._unpublished = []
        await self._connection.close()

    async def _write(
        self, commands: Sequence[Command], places: dict[str, Place], entries: dict[str, int] | None = None
    ) -> None:
        entries, connection = entries or self._entries, self._connection
        meta = spell_meta(self._writer, places, self.outputs, self._evicted_keys, entries)
        ending = command(b"SET", self._key, meta), EXEC, connection.mark, self._watch, self._get, _STATS
        await connection.send(MULTI, *commands, (b"".join(piece for each in ending for piece in each),))
        results = await connection.until_mark()
        if b"\n-EXECABORT" in results or results.startswith(b"-"):
            raise await connection.refusal(results)
        _, stored, stats = await connection.replies(3)
        if results.endswith(b"*-1\r\n"):
            raise await self._lost(stored)
        before = self._places, self._entries
        self._meta, self._places, self._entries = meta, places, entries
        if b"\n-" in results:  # The rest of the MULTI stands, the meta key included.
            self._damaged = True
            await self._take_back(*before)
            raise await connection.refusal(results)
        await self._verify(stored, stats)

    async def _take_back(self, places: Mapping[str, Place], entries: Mapping[str, int]) -> None:
        """Put back the place of each stream that refused its entries, because something else wrote to its key."""
        if refused := [name for name in self._streams if not await self._may_add_to(name)]:
            earlier_places = self._places | {name: places.get(name, Place(0)) for name in refused}
            await self._write([], earlier_places, self._entries | {name: entries.get(name, 0) for name in refused})

    async def _verify(self, stored: bytes | None, stats: bytes) -> None:
        evicted_keys = int(_field(stats, b"evicted_keys"))
        if evicted_keys != self._evicted_keys:
            (memory,) = await self._connection.run(_MEMORY)
            if not _field(memory, b"maxmemory_policy").startswith(b"volatile"):  # Those spare keys that never expire.
                self._damaged = True
                await self.close()
                cure = "Raise its maxmemory, and set maxmemory-policy noeviction."
                raise Unavailable(f"{self._connection.name} has evicted keys. {cure}")
            self._evicted_keys = evicted_keys
        if stored != self._meta:
            raise await self._lost(stored)

    async def _lost(self, stored: bytes | None) -> Unavailable:
        await self.close()
        if stored is None:
            return Unavailable(f"{self._where} is gone, as after a flush. The rows will be written again.")
        read_meta(stored, self._writer, self._where)
        return Unavailable(f"{self._where} was changed by something else.")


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
