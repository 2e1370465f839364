"""Partial totals, on their way from each shard to the format shard.

To a shard this is a sink like any other, whose other end remembers its place. To the format shard each publication is
one arrival. So a total only ever holds whole commits of each shard, and a ledger always sums to zero.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from postline.adapters.arrivals import REFUSALS, Arrival, Decoded, Part
from postline.adapters.contract import Halted, Place, Stamp, Unavailable, WindowChange, Writer
from postline.daemon.cluster.peers import Peers
from postline.daemon.cluster.settings import FORMAT_SHARD
from postline.daemon.commit_loop import CommitLoop
from postline.daemon.copying import nothing, read_windows
from postline.daemon.http.replies import Refusal
from postline.daemon.packing import packed, unpacked_table
from postline.daemon.surroundings import run_on
from postline.views.events import Op, record_schema
from postline.views.plan.program import Element, Program
from postline.views.split import SHARD, Split

TOTALS = "(totals)"  # The name of the sink, and of the source.
_FENCED = 409
_APPLYING_SECONDS_MAX = 5.0  # For so long a shard that has a new program waits for the format shard to have it too.


class Change(msgspec.Struct):
    deleted: bytes  # As Arrow.
    rows: bytes
    is_whole: bool  # Any other row that the format shard has of this shard is to go.


class Publication(msgspec.Struct):
    """It names each partial as the format phase does."""

    shard: int
    epoch: int
    fingerprint: str  # Of the format phase.
    places: dict[str, int] = {}
    changes: dict[str, Change] = {}


class TotalsSink:
    def __init__(self, shard: int, split: Split, peers: Peers) -> None:
        self._split, self._peers = split, peers
        self._opening = Publication(shard, 0, split.format.fingerprint)
        self._unplaced: set[str] = set()

    @property
    def outputs(self) -> Sequence[str]:
        return [*self._split.partials]

    async def connect(self, writer: Writer) -> Mapping[str, Place]:
        self._opening.epoch = writer.epoch
        found = await self._send(self._opening)
        stamps = {
            name: Stamp(writer.epoch, found[into]) for name, into in self._split.partials.items() if into in found
        }
        placed = stamps.keys() - writer.rewind(stamps).keys()
        self._unplaced = self._split.partials.keys() - placed
        return {name: Place(stamps[name].commit) for name in placed}

    async def send(self, stream: str, records: pa.Table) -> None:
        raise TypeError("a partial is a window")

    async def publish(self, places: Mapping[str, int], changes: Sequence[WindowChange]) -> None:
        inputs = self._split.partials
        spelled = await asyncio.to_thread(lambda: {inputs[each.window]: self._spelled(each) for each in changes})
        await self._send(
            replace(self._opening, places={inputs[name]: places[name] for name in places}, changes=spelled)
        )
        self._unplaced -= places.keys()

    async def probe(self) -> None:
        """The format shard's log loses nothing."""

    async def close(self) -> None:
        """It holds no connection of its own."""

    def _spelled(self, change: WindowChange) -> Change:
        is_gone = not self._split.extract[change.window].key and not change.rows.num_rows  # The one row that it had.
        return Change(packed(change.deleted), packed(change.rows), is_gone or change.window in self._unplaced)

    async def _send(self, publication: Publication) -> dict[str, int]:
        try:
            return await self._peers.call(FORMAT_SHARD, "/totals", publication, dict[str, int])
        except Refusal as refusal:
            raise (Halted if refusal.status == _FENCED else Unavailable)(str(refusal)) from None


class Totals:
    """The format shard's side. Its progress holds, for each shard:

    SHARD            its latest epoch
    SHARD/PARTIAL    its place
    SHARD@           the program under which it last published
    """

    def __init__(self, loop: CommitLoop, count: int, progress: Mapping[str, int]) -> None:
        self._loop, self._count = loop, count
        self._progress = dict(progress)
        self._turns = defaultdict[int, asyncio.Lock](asyncio.Lock)

    def is_whole(self) -> bool:
        """After an apply, not until every shard has sent its totals by the new rules."""
        books = self._loop.books
        if not books.timeline.applies or not _reads_partials(books.program):
            return True
        return all(self._progress.get(f"{shard}@") == _tag(books.program.fingerprint) for shard in range(self._count))

    async def take(self, body: bytes) -> dict[str, int]:
        """Post a Publication, and give its shard's places once they are durable. Raises Refusal or Stopping."""
        publication, loop = msgspec.msgpack.decode(body, type=Publication), self._loop
        shard, fingerprint = publication.shard, publication.fingerprint
        if not await loop.changed.within(_APPLYING_SECONDS_MAX, lambda: loop.books.program.fingerprint == fingerprint):
            raise Refusal(503, "The format shard runs another program than this shard, as it does during an apply.")
        moved = {f"{shard}/{name}": at for name, at in publication.places.items()}
        async with self._turns[shard]:
            if publication.epoch < self._progress.get(f"{shard}", 0):
                raise Refusal(_FENCED, f"Shard {shard} has had a later owner.")
            if any(at < self._progress.get(key, 0) for key, at in moved.items()):
                raise Refusal(503, "A later publication has overtaken this one.")
            moved |= {f"{shard}": publication.epoch} | ({f"{shard}@": _tag(fingerprint)} if moved else {})
            replaced = self._replaced(publication)
            stale = (await read_windows(loop, replaced, nothing))[1] if replaced else {}
            parts = await run_on(loop.executors.background, partial(_parts, loop.books.program, publication, stale))
            await (await loop.submit(Arrival(parts, progress=moved), TOTALS))
            self._progress |= moved
        loop.changed.notify()
        return {key.partition("/")[2]: at for key, at in self._progress.items() if key.startswith(f"{shard}/")}

    def _replaced(self, publication: Publication) -> list[str]:
        """The partials in which the shard's rows are to go. A new program may have retired some."""
        program = self._loop.books.program
        is_first = publication.places and self._progress.get(f"{publication.shard}@") != _tag(publication.fingerprint)
        retired = (each.name for each in program.inputs if is_first and each.part_of)
        whole = (name for name, change in publication.changes.items() if change.is_whole)
        return [*whole, *(name for name in retired if name not in publication.places)]


def _reads_partials(program: Program) -> bool:
    partials = {each.name for each in program.inputs if each.part_of}
    return any(name in partials for each in program.elements for name in each.sources)


def _tag(fingerprint: str) -> int:
    return int(fingerprint[:15], 16)


def _parts(program: Program, publication: Publication, stale: Mapping[str, pa.Table]) -> dict[str, Part]:
    def spelled(text: str, rows: pa.Array) -> pa.Array:
        return pa.repeat(text, len(rows))

    shard, parts = publication.shard, {}
    for name in {**stale, **publication.changes}:
        pieces = [(stale[name].filter(pc.equal(stale[name][SHARD], shard)), Op.DELETE)] if name in stale else []
        if change := publication.changes.get(name):
            pieces += [(unpacked_table(change.deleted), Op.DELETE), (unpacked_table(change.rows), Op.UPSERT)]
        tables = (_records(program[name], shard, *piece) for piece in pieces)
        for records in pa.concat_tables(tables).combine_chunks().to_batches():
            decoded = Decoded(records, REFUSALS.empty_table(), 0)
            parts[name] = Part(decoded, partial(spelled, ""), partial(spelled, f"shard {shard}"))
    return parts


def _records(window: Element, shard: int, rows: pa.Table, op: Op) -> pa.Table:
    schema, fixed = record_schema(window), {SHARD: shard, "_op": int(op), "_given": b"\1" * len(window.columns)}
    columns = [
        rows[field.name]
        if field.name in rows.column_names
        else pa.repeat(pa.scalar(fixed.get(field.name), field.type), rows.num_rows)
        for field in schema
    ]
    return pa.table(columns, schema=schema)
