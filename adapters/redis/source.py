"""Reads Redis Streams from the entry ids that the log holds, with no consumer group.

Entries are read in one MULTI with the stream's own counts, so any that were trimmed or deleted unread are noticed.
"""

import asyncio
import re
from bisect import bisect_right
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from postline.adapters import formats
from postline.adapters.arrivals import REFUSALS, Arrival, Decoded, Part
from postline.adapters.redis.commands import Command, command
from postline.adapters.redis.connection import EXEC, MULTI, Connection, stream_info, survey
from postline.adapters.redis.cursor import Cursor
from postline.adapters.redis.entries_in import TAKE_APART, Entries, EntryId, take_apart

FETCH_ENTRIES_MAX = 8192  # Redis serves nobody else while it gathers them.
_FETCH_BYTES = 8 << 20
_INLINE_BYTES_MAX = 32 << 10  # So little is decoded sooner than a thread would take it up and hand it back.
_WAIT_MILLISECONDS = b"1000"
_EXEC_BEGINS = re.compile(rb"\+QUEUED\r\n\*[0-9]+\r\n")


class RedisSource:
    def __init__(self, connection: Connection, streams: Sequence[Cursor]) -> None:
        self._connection, self._streams = connection, streams
        self._decoders: dict[Cursor, formats.Decoder] = {}
        self._reported: dict[str, int] = {}

    @property
    def inputs(self) -> Sequence[str]:
        return [stream.element.name for stream in self._streams]

    async def connect(self, progress: Mapping[str, int]) -> None:
        await self._connection.open()
        self._reported = dict(progress)
        for stream in self._streams:
            stream.resume(progress)
            stream.account(await survey(self._connection, stream.key), self._connection.name, None)
        if not self._decoders:
            self._decoders = await asyncio.to_thread(self._prepare)

    def _prepare(self) -> dict[Cursor, formats.Decoder]:
        TAKE_APART.compile()
        return {stream: formats.decoder(stream.element, stream.settings) for stream in self._streams}

    async def read_waiting(self, *, streams: bool) -> AsyncGenerator[Arrival, None]:
        wanted = [stream for stream in self._streams if streams or stream.element.is_window]
        ends: dict[Cursor, EntryId] = {}
        while wanted and (not ends or any(each.lag and each.position < end for each, end in ends.items())):
            arrival = await self._step(wanted, waits=False)
            ends = ends or {stream: stream.end for stream in wanted}
            if arrival.progress:
                yield arrival

    async def follow(self) -> AsyncGenerator[Arrival, None]:
        waits = False
        while True:
            arrival = await self._step(self._streams, waits=waits)
            waits = not self.behind()
            if arrival.progress:
                yield arrival

    def lag(self) -> Mapping[str, int]:
        return {stream.element.name: stream.lag for stream in self._streams}

    def behind(self) -> Mapping[str, str]:
        return {stream.element.name: stream.element.name for stream in self._streams if stream.lag}

    async def close(self) -> None:
        await self._connection.close()

    async def _step(self, streams: Sequence[Cursor], *, waits: bool) -> Arrival:
        fetched = _next_in_order(await self._fetch(streams, waits=waits))
        is_small = sum(entries.messages.data.size for entries in fetched.values()) <= _INLINE_BYTES_MAX
        # A decoder with a registry may wait for the network.
        is_quick = is_small and not any(stream.settings.registry for stream in fetched)
        arrival = self._decode(fetched) if is_quick else await asyncio.to_thread(self._decode, fetched)
        for stream, entries in fetched.items():
            stream.advance(entries)
        progress = {key: number for stream in streams for key, number in stream.progress.items()}
        moved = {key: number for key, number in progress.items() if self._reported.get(key) != number}
        self._reported |= moved
        return replace(arrival, progress=moved, backlog=sum(stream.lag for stream in streams) > FETCH_ENTRIES_MAX)

    async def _fetch(self, streams: Sequence[Cursor], *, waits: bool) -> dict[Cursor, Entries]:
        connection, mark = self._connection, self._connection.mark
        keys, ids = [stream.key for stream in streams], [b"%d-%d" % stream.position for stream in streams]
        commands: list[Command] = [MULTI, mark]
        if waits:
            commands.insert(0, command(b"XREAD", b"COUNT", b"1", b"BLOCK", _WAIT_MILLISECONDS, b"STREAMS", *keys, *ids))
        for stream, after in zip(streams, ids, strict=True):
            commands += command(b"XRANGE", stream.key, b"(" + after, b"+", b"COUNT", b"%d" % stream.fetch_entries), mark
        commands += [*(command(b"XINFO", b"STREAM", key) for key in keys), EXEC, mark]
        await connection.send(tuple(piece for each in commands for piece in each))
        head = await connection.until_mark()
        if not _EXEC_BEGINS.fullmatch(head, head.rfind(b"+QUEUED")):
            raise await connection.refusal(head[head.rfind(b"+OK\r\n") + 1 :])
        replies = [await connection.until_mark() for _ in streams]
        infos = await connection.replies(len(streams) + 1, with_errors=True)
        fetched = {}
        for stream, reply, info in zip(streams, replies, infos, strict=False):
            entries = take_apart(reply, (stream.settings.field or "").encode())
            remaining = len(entries) if entries is not None and len(entries) < stream.fetch_entries else None
            stream.account(stream_info(connection, info), connection.name, remaining)
            if entries is None or (waits and head.startswith(b"-")):
                raise await connection.refusal(reply if entries is None else head)
            if len(entries):
                fetched[stream], stream.lag = entries, max(stream.lag, len(entries) + (entries.id_of(-1) < stream.end))
                stream.fetch_entries = min(_FETCH_BYTES * len(entries) // len(reply) + 1, FETCH_ENTRIES_MAX)
        return fetched

    def _decode(self, fetched: Mapping[Cursor, Entries]) -> Arrival:
        parts = {stream.element.name: self._part(stream, entries) for stream, entries in fetched.items()}
        first = min((entries.id_of(0)[0] for entries in fetched.values()), default=0)
        order = _order(list(fetched.values()), list(parts.values())) if len(parts) > 1 else None
        return Arrival(parts, order, sent_at=first / 1000 if _is_a_time(first) else None)

    def _part(self, stream: Cursor, entries: Entries) -> Part:
        def positions(rows: pa.Array) -> pa.Array:
            ids = zip(
                entries.milliseconds.take(rows).to_pylist(), entries.sequences.take(rows).to_pylist(), strict=True
            )
            return pa.array([f"{stream.settings.stream}@{time}-{sequence}" for time, sequence in ids], pa.string())

        decoded = self._decoders[stream].decode(entries.messages)
        if entries.lacks_field.true_count:
            decoded = _explain_lack(decoded, entries, f"the entry has no field {stream.settings.field}")
        return formats.part(decoded, entries.messages, positions)


def _is_a_time(milliseconds: int) -> bool:
    """Producers may choose ids that only count."""
    return 10**12 <= milliseconds < 10**13


def _next_in_order(fetched: Mapping[Cursor, Entries]) -> dict[Cursor, Entries]:
    """Reference data goes first. No entry goes before an earlier one that is still to be fetched."""
    chosen = {stream: entries for stream, entries in fetched.items() if stream.element.is_window} or dict(fetched)
    cuts = [entries.id_of(-1) for stream, entries in chosen.items() if stream.lag > len(entries)]
    if len(chosen) == 1 or not cuts:
        return chosen
    counts = {stream: bisect_right(range(len(each)), min(cuts), key=each.id_of) for stream, each in chosen.items()}
    return {stream: chosen[stream].first(count) for stream, count in counts.items() if count}


def _order(fetched: Sequence[Entries], parts: Sequence[Part]) -> pa.Array:
    """By the time in the ids. The sort is stable, so each stream keeps its own order."""
    tables = []
    for index, (entries, part) in enumerate(zip(fetched, parts, strict=True)):
        origins = part.decoded.messages
        times = entries.milliseconds if origins is None else entries.milliseconds.take(origins)
        tables.append(pa.table({"time": times, "part": pa.repeat(pa.scalar(index, pa.uint16()), len(times))}))
    return pa.concat_tables(tables).sort_by("time")["part"].combine_chunks()


def _explain_lack(decoded: Decoded, entries: Entries, reason: str) -> Decoded:
    lacks = entries.lacks_field if decoded.messages is None else entries.lacks_field.take(decoded.messages)
    refusals = [
        each | {"reason": reason} if lacks[each["row"]].as_py() else each for each in decoded.refusals.to_pylist()
    ]
    return replace(decoded, refusals=pa.Table.from_pylist(refusals, REFUSALS))
