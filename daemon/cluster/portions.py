"""Records that are posted to a cluster, over HTTP or by a job: decoded once, divided, and sent to their shards."""

import asyncio
from collections.abc import Sequence

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from postline.adapters.arrivals import Arrival, Decoded, Part
from postline.adapters.sharding import shards_of
from postline.daemon.commits import Progress
from postline.daemon.entry import NO_ANSWERS
from postline.daemon.jobs.failures import StepFailure
from postline.daemon.jobs.ledger import Tally, Token
from postline.daemon.jobs.local_ledger import LocalLedger
from postline.daemon.packing import packed, unpacked, unpacked_table
from postline.daemon.service import Service
from postline.daemon.storage.files import FORMAT
from postline.daemon.surroundings import run_on

_ORIGINAL, _POSITION = "_original", "_position"


class JobPart(msgspec.Struct):
    """It posts only once, as in `Ledger.post`."""

    token: Token
    content: int
    rows: int  # These two are of the earlier parts that the shard was sent.
    counts: dict[str, int]


class Portion(msgspec.Struct):
    input: str
    records: bytes  # As Arrow, with their originals and positions.
    refusals: bytes
    ignored_fields: int
    job: JobPart | None = None
    format: int = FORMAT  # Since the board keeps it for good.

    def part(self) -> Part:
        records = unpacked(self.records)
        own = records.drop_columns([_ORIGINAL, _POSITION])
        decoded = Decoded(own, unpacked_table(self.refusals), self.ignored_fields)
        return Part(decoded, records[_ORIGINAL].take, records[_POSITION].take)


class Receipt(msgspec.Struct):
    commit: int
    answers: bytes = b""  # As Arrow. A job gets a tally or a failure instead.
    tally: Tally | None = None
    failure: str | None = None

    def answered(self) -> pa.Table:
        return unpacked_table(self.answers) if self.answers else NO_ANSWERS


def whole(name: str, part: Part) -> Portion:
    return _portion(name, part, pa.arange(0, part.decoded.records.num_rows), part.decoded.ignored_fields)


def divided(name: str, part: Part, key: Sequence[str], count: int) -> dict[str, tuple[Portion, pa.Array]]:
    """For each shard that has any records: those, and their rows in the part."""
    shards, found = shards_of(part.decoded.records, key, count), dict[str, tuple[Portion, pa.Array]]()
    for shard in sorted(pc.unique(shards).to_pylist()):
        rows = pc.indices_nonzero(pc.equal(shards, shard)).cast(pa.int64())
        found[str(shard)] = _portion(name, part, rows, 0 if found else part.decoded.ignored_fields), rows
    return found


def _portion(name: str, part: Part, rows: pa.Array, ignored_fields: int) -> Portion:
    records = part.decoded.records.take(rows)
    records = records.append_column(_ORIGINAL, part.originals(rows)).append_column(_POSITION, part.positions(rows))
    refusals = part.decoded.refusals
    places = pc.index_in(refusals["row"], value_set=rows).cast(pa.int64())
    own = refusals.set_column(0, "row", places).filter(places.is_valid())
    return Portion(name, packed(records), packed(own), ignored_fields)


class Poster:
    """On a shard's owner."""

    def __init__(self, service: Service) -> None:
        self.ledger, self._service = LocalLedger(service), service
        self._job_turn = asyncio.Lock()  # A part that is sent again must find the marks of its first sending.

    async def post(self, portion: Portion, moved: Progress) -> Receipt:
        """`moved` has one source at most, and is committed no sooner than the records."""
        loop, (source, progress) = self._service.loop, next(iter(moved.items()), (None, dict[str, int]()))
        await loop.changed.until(lambda: self._service.program.find(portion.input))  # An apply may be adding it.
        element, part = self._service.program[portion.input], await run_on(loop.executors.background, portion.part)
        if (job := portion.job) is None:
            commit, entry = await (await loop.submit(Arrival({element.name: part}, progress=progress), source))
            return Receipt(commit, packed(entry.answers) if entry.answers.num_rows else b"")
        try:
            async with self._job_turn:
                tally = await self.ledger.post(job.token, job.content, element, iter([part]), (job.rows, job.counts))
            receipt = Receipt(loop.durable, tally=tally)
        except StepFailure as failure:
            receipt = Receipt(loop.durable, failure=str(failure))
        if source:
            await (await loop.submit(Arrival({}, progress=progress), source))
        return receipt
