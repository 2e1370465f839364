"""Publishes commits exactly once: the records of all outputs, and their markers, go in one Kafka transaction."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping, Sequence

import pyarrow as pa

from postline.adapters.adjustments import is_marked
from postline.adapters.contract import Halted, Place, Unavailable, WindowChange, Writer
from postline.adapters.kafka.access import Access
from postline.adapters.kafka.batches import HEADER_BYTES, Framed
from postline.adapters.kafka.claims import Claim, claim_topics, create_topics
from postline.adapters.kafka.markers import frame_markers
from postline.adapters.kafka.producer import Producer
from postline.adapters.kafka.records import Packer, former_tombstones, stray_tombstones
from postline.adapters.kafka.settings import MARKER_TOPIC, Output
from postline.adapters.kafka.wire import SURVEY_SECONDS, Cluster, Edge, patiently
from postline.adapters.rejects import REJECTS
from postline.adapters.shares import Share

_JOB_ROWS = 1 << 16  # A thread's.
_INLINE_ROWS_MAX, _INLINE_BYTES_MAX = 2048, 1 << 20  # So few are encoded sooner than a thread would hand them back.
_ONE_ROW = pa.table({"": pa.nulls(1)})


class KafkaSink:
    def __init__(self, name: str, access: Access, outputs: Sequence[Output]) -> None:
        self._name, self._access, self._outputs = name, access, outputs
        self._cluster = Cluster(access)
        self._claims: dict[str, Claim] = {}
        self._packers: dict[str, Packer] = {}
        self._connected: Producer | None = None
        self._surveyed_at = 0.0
        self._share: Share | None = None

    @property
    def outputs(self) -> Sequence[str]:
        return [output.element.name for output in self._outputs if output.element is not REJECTS]

    @property
    def takes_rejects(self) -> bool:
        return any(output.element is REJECTS for output in self._outputs)

    @property
    def _producer(self) -> Producer:
        if self._connected is None:
            raise Unavailable("The connection to Kafka is closed.")
        return self._connected

    async def connect(self, writer: Writer) -> Mapping[str, Place]:
        await self.close()
        cluster = self._cluster = Cluster(self._access)
        created = await create_topics(cluster, self._outputs)
        who, _ = await asyncio.gather(
            patiently(lambda: cluster.fence(f"postline-{writer.log_id}-{self._name}")), asyncio.to_thread(self.prepare)
        )
        claims, ends = await claim_topics(cluster, self._outputs, writer, created, self._share)
        self._claims = {claim.output.element.name: claim for claim in claims}
        self._connected, self._surveyed_at = Producer(cluster, who, ends), time.monotonic()
        if signs := {key: sign for claim in claims for key, sign in claim.sign.items()}:
            self._producer.add(MARKER_TOPIC, frame_markers(signs))
        await self.publish({}, [])  # From here on, a topic with records and no marker means that the marker was lost.
        commits = {name: claim.marker.commit for name, claim in self._claims.items()}
        return {name: Place(commit) for name, commit in commits.items() if commit is not None}

    def narrow(self, share: Share) -> None:
        self._share = share

    def prepare(self) -> None:
        self._packers = self._packers or {output.topic: Packer(output) for output in self._outputs}

    async def send(self, stream: str, records: pa.Table) -> None:
        await self._add(self._claims[stream], records)

    async def publish(self, places: Mapping[str, int], changes: Sequence[WindowChange]) -> None:
        for change in changes:
            claim = self._claims[change.window]
            if change.refill and claim.strays:
                await self._remove(claim, *await asyncio.to_thread(stray_tombstones, claim, change.rows))
                claim.strays.clear()
            for former in change.former:
                await self._remove(claim, *await asyncio.to_thread(former_tombstones, claim, former))
            is_gone = not claim.output.key and not change.rows.num_rows  # A window with no key has lost its one row.
            await self._add(claim, _ONE_ROW if is_gone else change.deleted, tombstones=True)
            await self._add(claim, change.rows)
        for name, commit in places.items():
            self._claims[name].marker.commit = commit
        self._producer.add(MARKER_TOPIC, frame_markers({c.key: c.marker for c in self._claims.values()}))
        await self._producer.commit()
        await self._survey()

    async def probe(self) -> None:
        await self._producer.probe()
        await self._survey()

    async def close(self) -> None:
        producer, self._connected = self._connected, None
        try:
            if producer:
                await producer.close()
        finally:
            self._cluster.close()

    async def _survey(self) -> None:
        """Now and then, between transactions, spread the streams over any partitions that have been added."""
        if time.monotonic() < self._surveyed_at + SURVEY_SECONDS:
            return
        cluster, ids, known = self._cluster, self._cluster.ids, self._cluster.leaders.keys()
        missing = await patiently(lambda: cluster.locate({partition.topic for partition in known}))
        if gone := missing or [topic for topic in ids if ids[topic] != cluster.ids.get(topic)]:
            raise Unavailable(f"The topic {gone[0]} has been deleted.")
        if cluster.leaders.keys() != known:
            await patiently(lambda: cluster.offsets(Edge.END))  # Until their leaders are ready.
            sizes = Counter(partition.topic for partition in cluster.leaders)
            for claim in self._claims.values():
                claim.partitions = claim.marker.partitions or sizes[claim.output.topic]
        self._surveyed_at = time.monotonic()

    async def _remove(self, claim: Claim, count: int, tombstones: list[Framed]) -> None:
        claim.marker.offsets += count
        self._producer.add(claim.output.topic, tombstones)
        await self._producer.keep_up()

    async def _add(self, claim: Claim, rows: pa.Table, *, tombstones: bool = False) -> None:
        packer = self._packers[claim.output.topic]
        for start in range(0, rows.num_rows, _JOB_ROWS):
            job = rows.slice(start, _JOB_ROWS)
            is_small = job.num_rows <= _INLINE_ROWS_MAX and job.get_total_buffer_size() <= _INLINE_BYTES_MAX
            if is_small and not claim.output.writing.registry and not is_marked(job):  # Those may need compiling.
                batches = packer.pack(claim, job, tombstones)
            else:
                batches = await asyncio.to_thread(packer.pack, claim, job, tombstones)
            for batch in batches:
                _check_size(claim, batch)
                if not claim.output.is_keyed:
                    batch.partition, claim.turn = claim.turn % claim.partitions, claim.turn + 1
            claim.marker.offsets += job.num_rows
            self._producer.add(claim.output.topic, batches)
            await self._producer.keep_up()


def _check_size(claim: Claim, batch: Framed) -> None:
    if (size := HEADER_BYTES + len(batch.records)) > claim.batch_bytes_max:
        raise Halted(
            f"A record of {claim.output.element.name} takes {size:,} bytes, and {claim.output.topic} allows"
            f" {claim.batch_bytes_max:,}. Raise the topic's max.message.bytes, and restart."
        )
