"""Keeps a little of each input partition fetched ahead, and knows where each one stands.

    position <= fetched <= end

Records before `position` have been handed over, those before `fetched` wait in `batches`, and the broker holds
committed ones up to `end`. Offsets that no reader sees, such as aborted ones, count too.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from postline.adapters.contract import Halted, Unavailable
from postline.adapters.kafka.access import Access
from postline.adapters.kafka.batches import Batch, committed, split
from postline.adapters.kafka.settings import Input
from postline.adapters.kafka.wire import (
    OUT_OF_RANGE,
    SURVEY_SECONDS,
    Cluster,
    Edge,
    Fetched,
    Partition,
    Refused,
    patiently,
)
from postline.adapters.shares import Share

_UNREAD = -1  # As the position of a partition whose topic was made anew.
_WAIT_MS = 500
_FETCH_SECONDS_MIN = 0.004  # A fetch for each trickle of records would cost more in CPU than it saves in delay.
_AHEAD_BYTES_MAX, _PARTITION_AHEAD_BYTES_MAX = 64 << 20, 2 << 20
_logger = logging.getLogger(__name__)


@dataclass
class Feed:
    """One partition of an input."""

    partition: Partition
    input: Input
    position: int
    fetched: int
    end: int
    batches: list[Batch] = field(default_factory=list)
    size: int = 0
    empty_to: int = 0  # The broker had nothing to send before this end, as when compaction took the last batches.

    @property
    def behind(self) -> bool:
        return self.fetched < self.end and self.empty_to < self.end

    @property
    def pending(self) -> bool:
        return bool(self.batches) or self.behind

    @property
    def starved(self) -> bool:
        return self.behind and not self.batches

    def receive(self, fetched: Fetched) -> None:
        self.end = max(self.end, fetched.stable_end)
        if batches := split(self.partition, fetched.data):
            kept = committed(batches, fetched.aborted)
            self.fetched, self.empty_to = batches[-1].next_offset, 0
            self.batches += kept
            self.size += sum(len(batch.data) for batch in kept)
            self.advance(self.position)

    def advance(self, position: int) -> None:
        used = 0
        while used < len(self.batches) and self.batches[used].next_offset <= position:
            self.size -= len(self.batches[used].data)
            used += 1
        del self.batches[:used]
        self.position = max(self.position, position) if self.batches else self.fetched


class Reader:
    def __init__(
        self, access: Access, inputs: Sequence[Input], progress: Mapping[str, int], share: Share | None = None
    ) -> None:
        self._cluster, self._progress, self._share = Cluster(access), dict(progress), share
        self._inputs = {given.topic: given for given in inputs}
        self._tasks: dict[int | None, asyncio.Task[None]] = {}  # A fetcher for each leader, and the surveyor.
        self._changed = asyncio.Event()
        self._wanted = asyncio.Event()
        self.feeds: list[Feed] = []  # By input, as the settings list them.

    def progress(self) -> dict[str, int]:
        """Each topic's id, and each partition's position. A new one's counts, to notice if that offset expires."""
        return self._progress | {str(feed.partition): feed.position for feed in self.feeds}

    async def survey(self) -> None:
        """Find new partitions, learn where each ends, and halt if one no longer has the offset to be read next."""
        await patiently(self._survey)

    async def _survey(self) -> None:
        known, earlier = {feed.partition: feed for feed in self.feeds}, {f.partition: f.fetched for f in self.feeds}
        if missing := await self._cluster.locate(self._inputs):
            name = self._inputs[missing[0]].element.name
            raise Unavailable(f"The topic {missing[0]} does not exist. Create it, or correct inputs.{name}.topic.")
        self._check_ids()
        if self._share:
            self._keep_to(self._share)
        starts, stable_ends, ends = [await self._cluster.offsets(e) for e in (Edge.START, Edge.STABLE_END, Edge.END)]
        for partition, start in starts.items():
            if partition not in known:
                position = earlier[partition] = self._position(partition, start)
                known[partition] = Feed(partition, self._inputs[partition.topic], position, position, position)
            feed = known[partition]
            if earlier[partition] > ends[partition]:
                raise Halted(
                    f"{partition} ends at offset {ends[partition]}, but has been read up to {feed.position}: it was"
                    f" truncated. Read {feed.input.element.name} from a new topic."
                )
            feed.end = max(feed.end, stable_ends[partition])
        if lost := known.keys() - starts.keys():
            raise Unavailable(f"{min(lost)} no longer exists.")
        self._check_gaps([(known[at], starts[at]) for at in sorted(known) if known[at].fetched < starts[at]])
        topics = list(self._inputs)
        self.feeds = sorted(known.values(), key=lambda feed: (topics.index(feed.partition.topic), feed.partition))

    def _keep_to(self, share: Share) -> None:
        """A key's partition leaves its shard as remainder only if the shards divide the partitions evenly."""
        leaders = self._cluster.leaders
        for topic, count in Counter(partition.topic for partition in leaders).items():
            if self._inputs[topic].element.name in share.keyed and count % share.count:
                raise Halted(
                    f"{topic} has {count} partitions, which {share.count} shards cannot share. Give it a multiple of "
                    f"{share.count} before anything is written to it."
                )
        own = (at for at in leaders if share.takes(self._inputs[at.topic].element.name, at.number))
        self._cluster.leaders = {partition: leaders[partition] for partition in own}

    def _check_ids(self) -> None:
        for topic, identity in self._cluster.ids.items():
            given, key = self._inputs[topic], f"{topic}#id"
            if self._progress.setdefault(key, identity.low) == identity.low:
                continue
            if given.table.accept_topic_id != str(identity):
                raise Halted(
                    f"{topic} was deleted and made anew since it was last read, so its offsets mean nothing. To post"
                    f' all that it holds now, set inputs.{given.element.name}.accept_topic_id = "{identity}".'
                )
            _logger.warning("%s was made anew, and is read from its start, as accept_topic_id allows.", topic)
            self._progress |= {old: _UNREAD for old in self._progress if old.startswith(f"{topic}[")}
            self._progress[key] = identity.low

    def _position(self, partition: Partition, start: int) -> int:
        """Where to take up a partition that now starts there."""
        position = self._progress.get(str(partition), _UNREAD)
        if position == _UNREAD:
            return start
        for name, gap in self._inputs[partition.topic].gaps:
            if name == str(partition) and gap.start <= position < start <= gap.stop:
                _logger.warning("Offsets %d to %d of %s are skipped, as accept_gaps allows.", position, start - 1, name)
                return start
        return position

    def _check_gaps(self, expired: Sequence[tuple[Feed, int]]) -> None:
        """Name all the gaps of an input at once, so that one restart cures it."""
        if expired:
            given = expired[0][0].input
            gaps = (f'"{feed.partition}@{feed.position}-{start - 1}"' for feed, start in expired if feed.input is given)
            raise Halted(
                f"Records of {given.topic} expired before they were posted. To go on without them, set"
                f" inputs.{given.element.name}.accept_gaps = [{', '.join(gaps)}], and send them again if you can."
            )

    @asynccontextmanager
    async def fetching(self, *, streams: bool) -> AsyncIterator[None]:
        """Fetch the windows' partitions in the background, and the streams' too if asked."""
        await self.survey()
        self._start(None, self._keep_surveying(streams))
        try:
            yield
        finally:
            await self._stop()

    def check(self) -> None:
        """Raise what stopped the fetching, if anything has."""
        for task in self._tasks.values():
            if task.done():
                task.result()

    async def change(self) -> None:
        """Wait until a fetch has come in, or failed."""
        self._changed.clear()
        await self._changed.wait()

    def advance(self, positions: Mapping[Partition, int]) -> None:
        for feed in self.feeds:
            if feed.partition in positions:
                feed.advance(positions[feed.partition])
        self._wake_fetchers()

    async def close(self) -> None:
        await self._stop()
        self._cluster.close()

    def _wake_fetchers(self) -> None:
        self._wanted.set()
        self._wanted.clear()

    def _start(self, key: int | None, work: Coroutine[None, None, None]) -> None:
        self._tasks[key] = asyncio.create_task(work)
        self._tasks[key].add_done_callback(lambda _: self._changed.set())

    async def _stop(self) -> None:
        tasks, self._tasks = self._tasks.values(), {}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _keep_surveying(self, streams: bool) -> None:
        while True:
            for leader in set(self._cluster.leaders.values()) - self._tasks.keys():
                self._start(leader, self._keep_fetching(leader, streams))
            await asyncio.sleep(SURVEY_SECONDS)
            await self.survey()
            self._wake_fetchers()
            self._changed.set()

    async def _keep_fetching(self, leader: int, streams: bool) -> None:
        while True:
            led = [feed for feed in self.feeds if self._cluster.leaders.get(feed.partition) == leader]
            led = [feed for feed in led if streams or feed.input.element.is_window]
            ahead_bytes = min(_PARTITION_AHEAD_BYTES_MAX, _AHEAD_BYTES_MAX // len(self.feeds))
            feeds, started = [feed for feed in led if feed.size < ahead_bytes], time.monotonic()
            # Waiting at the broker for an idle partition would hold up a full one, once that has room again.
            may_wait = 0 < len(feeds) == len(led)
            if feeds:
                await self._fetch(feeds, _WAIT_MS if may_wait else 0)
            if any(feed.behind and feed.size < ahead_bytes for feed in led):
                continue
            if not led or any(feed.size >= ahead_bytes for feed in led):
                await self._wanted.wait()
            elif (early := started + _FETCH_SECONDS_MIN - time.monotonic()) > 0:
                await asyncio.sleep(early)

    async def _fetch(self, feeds: list[Feed], wait_ms: int) -> None:
        # The broker reads in this order. Only the first is sure of a whole batch, and a window read after a stream
        # shows every reference record that was written before that stream's.
        feeds.sort(key=lambda feed: (not feed.starved, feed.input.element.is_window, feed.size))
        offsets = {feed.partition: feed.fetched for feed in feeds}
        try:
            replies = await self._cluster.fetch(offsets, wait_ms=wait_ms)
        except Refused as refusal:
            if refusal.code == OUT_OF_RANGE:
                await self.survey()
            raise
        by_partition = {feed.partition: feed for feed in feeds}
        for reply in replies:
            feed = by_partition[reply.partition]
            if feed.fetched == offsets[feed.partition]:  # Or its leader has changed, and the new one answered first.
                feed.receive(reply)
                if feed is feeds[0] and not reply.data:
                    feed.empty_to = reply.stable_end
        self._changed.set()
