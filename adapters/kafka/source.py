"""Reads topics from the offsets that the log holds, with no consumer group, and only what is committed.

Reference records that are known to wait go first. Otherwise partitions are merged by their records' timestamps.
Under load, one thread cuts the next slice out of the fetched batches while another decodes the last.
"""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import partial

import pyarrow as pa

from postline.adapters import formats
from postline.adapters.arrivals import Arrival, Part
from postline.adapters.kafka.access import Access
from postline.adapters.kafka.envelopes import Opener
from postline.adapters.kafka.group import Group
from postline.adapters.kafka.merging import MERGE, SLICE_RECORDS_MAX, Slice, Waiting, merge
from postline.adapters.kafka.reader import Feed, Reader
from postline.adapters.kafka.settings import Input
from postline.adapters.kafka.unframing import UNFRAME
from postline.adapters.shares import Share

Parts = tuple[dict[str, Part], pa.Array | None]  # With their order.

_INLINE_BYTES_MAX = 32 << 10  # So little is decoded sooner than a thread would take it up and hand it back.


class KafkaSource:
    def __init__(self, access: Access, inputs: Sequence[Input], group: str | None) -> None:
        self._access = access
        self._inputs = {given.element.name: given for given in inputs}
        self._openers: dict[str, Opener] = {}
        self._may_block = any(given.table.registry for given in inputs)
        self._reported: dict[str, int] = {}
        self._share: Share | None = None
        self._slices: Iterator[Slice] | None = None  # Of a merge that may have more.
        self._cutting: asyncio.Task[tuple[Slice, Future[Parts]]] | None = None  # Its records are still the reader's.
        self._decoding: dict[str, str] = {}  # As `behind` gives them, the partitions of a slice that has left it.
        self._decoder = ThreadPoolExecutor(1, "decoder")  # It goes from one slice to the next without the event loop.
        self._reader = Reader(access, inputs, {})
        self._group = Group(group, access, lambda: [feed.partition for feed in self._reader.feeds]) if group else None

    @property
    def inputs(self) -> Sequence[str]:
        return list(self._inputs)

    async def connect(self, progress: Mapping[str, int]) -> None:
        await self.close()
        self._reader = Reader(self._access, list(self._inputs.values()), progress, self._share)
        self._reported = dict(progress)
        await self._reader.survey()
        if not self._openers:
            await asyncio.to_thread(self.prepare)
        if self._group:
            self._group.start(progress)

    def narrow(self, share: Share) -> None:
        self._share = share

    def prepare(self) -> None:
        UNFRAME.compile()
        MERGE.compile()
        self._openers = self._openers or {name: Opener(given) for name, given in self._inputs.items()}

    async def read_waiting(self, *, streams: bool) -> AsyncGenerator[Arrival, None]:
        async with self._reader.fetching(streams=streams):
            ends = [(feed, feed.end) for feed in self._reader.feeds if streams or feed.input.element.is_window]
            while any(feed.pending and feed.position < end for feed, end in ends):
                if arrival := await self._step():
                    yield arrival

    async def follow(self) -> AsyncGenerator[Arrival, None]:
        async with self._reader.fetching(streams=True):
            while True:
                if arrival := await self._step():
                    yield arrival

    def lag(self) -> Mapping[str, int]:
        lags = dict.fromkeys(self._inputs, 0)
        for feed in self._reader.feeds:
            lags[feed.input.element.name] += max(feed.end - feed.position, 0)
        return lags

    def behind(self) -> Mapping[str, str]:
        return self._decoding | _inputs_of(feed for feed in self._reader.feeds if feed.pending)

    async def close(self) -> None:
        cutting, self._cutting, self._slices, self._decoding = self._cutting, None, None, {}
        if cutting and not cutting.cancel() and not cutting.cancelled():
            cutting.exception()  # Or asyncio would log a failure that no longer matters.
        await self._reader.close()
        if self._group:
            await self._group.stop()

    async def _step(self) -> Arrival | None:
        """Give one slice, or else the progress made over offsets without records, or else wait."""
        self._reader.check()
        is_small = not self._slices and sum(feed.size for feed in self._reader.feeds) <= _INLINE_BYTES_MAX
        if not (slices := self._merge()):
            if progress := self._report():
                return self._arrival({}, None, progress, None)
            await self._reader.change()
            return None
        if is_small and not self._may_block:
            parts, order = self._decode(piece := next(slices))
            progress = self._take(piece)
        else:
            piece, decoded = await (self._cutting or self._cut(slices))
            progress = self._take(piece)
            self._decoding = _inputs_of(feed for feed in self._reader.feeds if feed.partition in piece.positions)
            if self._has_backlog() and (slices := self._merge()):
                self._cutting = asyncio.create_task(self._cut(slices))
            parts, order = await asyncio.wrap_future(decoded)
            self._decoding = {}
        return self._arrival(parts, order, progress, piece.first_time and piece.first_time / 1000)

    def _merge(self) -> Iterator[Slice] | None:
        if not self._slices and (feeds := self._next_feeds()):
            self._slices = merge([_waiting(feed) for feed in feeds])
        return self._slices

    async def _cut(self, slices: Iterator[Slice]) -> tuple[Slice, Future[Parts]]:
        piece = await asyncio.to_thread(next, slices)
        return piece, self._decoder.submit(copy_context().run, self._decode, piece)

    def _take(self, piece: Slice) -> dict[str, int]:
        """Gives the progress that it makes."""
        self._reader.advance(piece.positions)
        self._cutting = None
        if sum(len(share.messages) for share in piece.shares.values()) < SLICE_RECORDS_MAX:
            self._slices = None
        return self._report()

    def _arrival(
        self, parts: Mapping[str, Part], order: pa.Array | None, progress: Mapping[str, int], sent_at: float | None
    ) -> Arrival:
        on_durable = partial(self._group.note_durable, progress) if self._group else None
        return Arrival(parts, order, progress, sent_at, self._has_backlog(), on_durable)

    def _has_backlog(self) -> bool:
        return sum(self.lag().values()) > SLICE_RECORDS_MAX

    def _next_feeds(self) -> list[Feed]:
        """None while a partition that is behind has nothing fetched, since its next record may be the earliest."""
        pending = [feed for feed in self._reader.feeds if feed.pending]
        feeds = [feed for feed in pending if feed.input.element.is_window] or pending
        return [] if any(feed.starved for feed in feeds) else feeds

    def _report(self) -> dict[str, int]:
        moved = {key: value for key, value in self._reader.progress().items() if self._reported.get(key) != value}
        self._reported |= moved
        return moved

    def _decode(self, piece: Slice) -> Parts:
        parts = {
            name: formats.part(self._openers[name].decode(share), share.messages, share.positions, share.origins)
            for name, share in piece.shares.items()
        }
        origins = [part.decoded.messages for part in parts.values()]
        is_by_row = piece.order is None or all(each is None for each in origins)
        return parts, piece.order if is_by_row else _order_of_rows(piece.order, origins)


def _inputs_of(feeds: Iterable[Feed]) -> dict[str, str]:
    return {str(feed.partition): feed.input.element.name for feed in feeds}


def _waiting(feed: Feed) -> Waiting:
    return Waiting(feed.partition, feed.input.element.name, feed.position, feed.batches.copy(), feed.size, feed.behind)


def _order_of_rows(order: pa.Array, origins: Sequence[pa.Array | None]) -> pa.Array:
    """From the order of messages, when some gave no row or several. Each input has its `Decoded.messages`."""
    import pyarrow.compute as pc

    places = [pc.indices_nonzero(pc.equal(order, index)) for index in range(len(origins))]
    rows = [own if messages is None else own.take(messages) for own, messages in zip(places, origins, strict=True)]
    return order.take(pa.concat_arrays(rows).sort())
