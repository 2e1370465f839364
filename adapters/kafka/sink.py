"""Publishes commits exactly once: the records of all outputs, and their markers, go in one Kafka transaction."""

import asyncio
from collections.abc import Mapping, Sequence

import pyarrow as pa

from postline.adapters.contract import Halted, Place, Unavailable, WindowChange, Writer
from postline.adapters.formats import encode
from postline.adapters.kafka.batches import HEADER_BYTES, Framed
from postline.adapters.kafka.claims import Claim, claim_topics, create_topics
from postline.adapters.kafka.framing import FRAME, frame
from postline.adapters.kafka.markers import frame_markers
from postline.adapters.kafka.producer import Producer
from postline.adapters.kafka.settings import MARKER_TOPIC, Broker, Output
from postline.adapters.kafka.wire import Cluster, patiently

_BATCH_BYTES_MAX = 1_000_000  # Whatever the topic allows, since readers fetch a mebibyte at a time by default.
_STEP_ROWS, _JOB_ROWS = 8192, 1 << 16  # A step stays in the cache from encoding to compression. A job is a thread's.
_INLINE_ROWS_MAX, _INLINE_BYTES_MAX = 2048, 1 << 20  # So few are encoded sooner than a thread would hand them back.
_ONE_ROW = pa.table({"": pa.nulls(1)})


class KafkaSink:
    def __init__(self, name: str, brokers: Sequence[Broker], outputs: Sequence[Output]) -> None:
        self._name, self._brokers, self._outputs = name, brokers, outputs
        self._cluster = Cluster(brokers)
        self._claims: dict[str, Claim] = {}
        self._connected: Producer | None = None

    @property
    def outputs(self) -> Sequence[str]:
        return [output.element.name for output in self._outputs]

    @property
    def _producer(self) -> Producer:
        if self._connected is None:
            raise Unavailable("The connection to Kafka is closed.")
        return self._connected

    async def connect(self, writer: Writer) -> Mapping[str, Place]:
        await self.close()
        cluster = self._cluster = Cluster(self._brokers)
        created = await create_topics(cluster, self._outputs)
        who, _ = await asyncio.gather(
            patiently(lambda: cluster.fence(f"postline-{writer.log_id}-{self._name}")), asyncio.to_thread(self._prepare)
        )
        claims, ends = await claim_topics(cluster, self._outputs, writer, created)
        self._claims = {claim.output.element.name: claim for claim in claims}
        self._connected = Producer(cluster, who, ends)
        await self.publish({}, [])  # From here on, a topic with records and no marker means that the marker was lost.
        commits = {name: claim.marker.commit for name, claim in self._claims.items()}
        return {name: Place(commit) for name, commit in commits.items() if commit is not None}

    def _prepare(self) -> None:
        FRAME.compile()
        for output in self._outputs:
            encode.prepare(output.element.visible_columns, output.key)

    async def send(self, stream: str, records: pa.Table) -> None:
        await self._add(self._claims[stream], records)

    async def publish(self, places: Mapping[str, int], changes: Sequence[WindowChange]) -> None:
        for change in changes:
            claim = self._claims[change.window]
            is_gone = not claim.output.key and not change.rows.num_rows  # A window with no key has lost its one row.
            await self._add(claim, _ONE_ROW if is_gone else change.deleted, tombstones=True)
            await self._add(claim, change.rows)
        for name, commit in places.items():
            self._claims[name].marker.commit = commit
        self._producer.add(MARKER_TOPIC, frame_markers({c.output.topic: c.marker for c in self._claims.values()}))
        await self._producer.commit()

    async def probe(self) -> None:
        await self._producer.probe()

    async def close(self) -> None:
        producer, self._connected = self._connected, None
        try:
            if producer:
                await producer.close()
        finally:
            self._cluster.close()

    async def _add(self, claim: Claim, rows: pa.Table, *, tombstones: bool = False) -> None:
        for start in range(0, rows.num_rows, _JOB_ROWS):
            job = rows.slice(start, _JOB_ROWS)
            if job.num_rows <= _INLINE_ROWS_MAX and job.get_total_buffer_size() <= _INLINE_BYTES_MAX:
                batches = _encode(claim, job, tombstones)
            else:
                batches = await asyncio.to_thread(_encode, claim, job, tombstones)
            for batch in batches:
                _check_size(claim, batch)
                if not claim.output.is_keyed:
                    batch.partition, claim.turn = claim.turn % claim.partitions, claim.turn + 1
            claim.marker.offsets += job.num_rows
            self._producer.add(claim.output.topic, batches)
            await self._producer.keep_up()


def _encode(claim: Claim, rows: pa.Table, tombstones: bool) -> list[Framed]:
    output, batches = claim.output, []
    batch_bytes_max = min(claim.batch_bytes_max, _BATCH_BYTES_MAX)
    step_rows = _STEP_ROWS * (claim.partitions if output.is_keyed else 1)
    prefix = b"" if output.key else output.element.name.encode()  # The one row of a window with no key.
    for start in range(0, rows.num_rows, step_rows):
        step = rows.slice(start, step_rows)
        keys = encode.keys(output.key, step, prefix) if output.is_keyed else None
        if tombstones:
            chunks = [pa.nulls(step.num_rows, pa.binary())]
        else:
            chunks = encode.json_rows(output.element.visible_columns, step).chunks
        done = 0
        for values in chunks:
            own_keys = None if keys is None else keys.slice(done, len(values)).combine_chunks()
            batches += frame(own_keys, values, claim.partitions, batch_bytes_max)
            done += len(values)
    return batches


def _check_size(claim: Claim, batch: Framed) -> None:
    if (size := HEADER_BYTES + len(batch.records)) > claim.batch_bytes_max:
        raise Halted(
            f"A record of {claim.output.element.name} takes {size:,} bytes, and {claim.output.topic} allows"
            f" {claim.batch_bytes_max:,}. Raise the topic's max.message.bytes, and restart."
        )
