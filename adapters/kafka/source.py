"""Reads topics from the offsets that the log holds, with no consumer group, and only what is committed.

Reference records that are known to wait go first. Otherwise partitions are merged by their records' timestamps.
"""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace

import pyarrow as pa

from postline.adapters.arrivals import REFUSALS, Arrival, Decoded, Messages, Part
from postline.adapters.formats import Decoder, Reading, decoder
from postline.adapters.kafka.merging import MERGE, SLICE_RECORDS_MAX, Slice, Waiting, merge
from postline.adapters.kafka.reader import Feed, Reader
from postline.adapters.kafka.settings import Broker, Input
from postline.adapters.kafka.unframing import UNFRAME
from postline.adapters.kafka.wire import Partition

_INLINE_BYTES_MAX = 32 << 10  # So little is decoded sooner than a thread would take it up and hand it back.
_NO_VALUE = "The record has no value, as in a tombstone."
_WINDOW_CURE = 'To delete a row, send its key columns and "_op": "delete" as the value.'
_STREAM_CURE = "A stream's records cannot be deleted: send one that reverses it."


class KafkaSource:
    def __init__(self, brokers: Sequence[Broker], inputs: Sequence[Input]) -> None:
        self._brokers = brokers
        self._inputs = {given.element.name: given for given in inputs}
        self._decoders: dict[str, Decoder] = {}
        self._reported: dict[str, int] = {}
        self._reader = Reader(brokers, inputs, {})

    @property
    def inputs(self) -> Sequence[str]:
        return list(self._inputs)

    async def connect(self, progress: Mapping[str, int]) -> None:
        await self.close()
        self._reader, self._reported = Reader(self._brokers, list(self._inputs.values()), progress), dict(progress)
        await self._reader.survey()
        if not self._decoders:
            self._decoders = await asyncio.to_thread(self._prepare)

    def _prepare(self) -> dict[str, Decoder]:
        UNFRAME.compile()
        MERGE.compile()
        return {name: decoder(given.element, Reading(format=given.format)) for name, given in self._inputs.items()}

    async def read_waiting(self, *, streams: bool) -> AsyncGenerator[Arrival, None]:
        async with self._reader.fetching(streams=streams):
            ends = [(feed, feed.end) for feed in self._reader.feeds if streams or feed.input.element.is_window]
            while any(feed.pending and feed.position < end for feed, end in ends):
                async with aclosing(self._step()) as arrivals:
                    async for arrival in arrivals:
                        yield arrival

    async def follow(self) -> AsyncGenerator[Arrival, None]:
        async with self._reader.fetching(streams=True):
            while True:
                async with aclosing(self._step()) as arrivals:
                    async for arrival in arrivals:
                        yield arrival

    def lag(self) -> Mapping[str, int]:
        lags = dict.fromkeys(self._inputs, 0)
        for feed in self._reader.feeds:
            lags[feed.input.element.name] += max(feed.end - feed.position, 0)
        return lags

    def behind(self) -> Mapping[str, str]:
        return {str(feed.partition): feed.input.element.name for feed in self._reader.feeds if feed.pending}

    async def close(self) -> None:
        await self._reader.close()

    async def _step(self) -> AsyncGenerator[Arrival, None]:
        """Hand over one merge, or else the progress made over offsets without records, or else wait."""
        self._reader.check()
        if not (feeds := self._next_feeds()):
            if progress := self._report():
                yield Arrival({}, progress=progress, backlog=self._has_backlog())
            else:
                await self._reader.change()
            return
        inline = sum(feed.size for feed in feeds) <= _INLINE_BYTES_MAX
        slices, more = merge([_waiting(feed) for feed in feeds]), True
        while more:
            arrival, positions = self._decode(slices) if inline else await asyncio.to_thread(self._decode, slices)
            self._reader.advance(positions)
            more = len(arrival.events) == SLICE_RECORDS_MAX
            yield replace(arrival, progress=self._report(), backlog=self._has_backlog())

    def _has_backlog(self) -> bool:
        return sum(self.lag().values()) > SLICE_RECORDS_MAX

    def _next_feeds(self) -> list[Feed]:
        """None while a partition that is behind has nothing fetched, since its next record may be the earliest."""
        pending = [feed for feed in self._reader.feeds if feed.pending]
        feeds = [feed for feed in pending if feed.input.element.is_window] or pending
        return [] if any(feed.starved for feed in feeds) else feeds

    def _report(self) -> dict[str, int]:
        """Includes where a new partition starts, so that it is noticed if that offset expires unread."""
        positions = ((str(feed.partition), feed.position) for feed in self._reader.feeds)
        moved = {key: position for key, position in positions if self._reported.get(key) != position}
        self._reported |= moved
        return moved

    def _decode(self, slices: Iterator[Slice]) -> tuple[Arrival, Mapping[Partition, int]]:
        piece, parts = next(slices), {}
        for name, share in piece.shares.items():
            decoded = self._decoders[name].decode(share.messages)
            if decoded.refusals.num_rows:
                decoded = _explain_tombstones(decoded, share.messages, self._inputs[name])
            parts[name] = Part(decoded, share.messages.take, share.positions, share.origins)
        return Arrival(parts, piece.order, sent_at=piece.first_time and piece.first_time / 1000), piece.positions


def _waiting(feed: Feed) -> Waiting:
    return Waiting(feed.partition, feed.input.element.name, feed.position, feed.batches.copy(), feed.size, feed.behind)


def _explain_tombstones(decoded: Decoded, messages: Messages, given: Input) -> Decoded:
    """A decoder refuses an empty message, but cannot know what its sender meant."""
    refusals, reason = decoded.refusals, f"{_NO_VALUE} {_WINDOW_CURE if given.element.is_window else _STREAM_CURE}"
    said = zip(refusals["row"].to_pylist(), refusals["reason"].to_pylist(), strict=True)
    reasons = [reason if messages.starts[row] == messages.ends[row] else other for row, other in said]
    return replace(decoded, refusals=pa.table([refusals["row"], refusals["code"], reasons], schema=REFUSALS))
