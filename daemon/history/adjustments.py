"""Where a replay's streams differ from what was published: for each such event, its old records and its new ones.

A revision's adjustments are kept in a file, with a frame for each pass that differs. They are published from there,
and a later replay lays them over the logged records, to know what readers have now.
"""

import os
from array import array
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from postline.adapters.adjustments import ADJUSTMENT, REPLACEMENT, REVERSAL
from postline.daemon.errors import UserError
from postline.daemon.history.replay import Read, Replayed
from postline.daemon.history.timeline import Timeline
from postline.daemon.storage.files import Damaged, creating, numbered_path, unfinished_path
from postline.daemon.storage.folder import DataFolder
from postline.daemon.storage.frames import Frame, FrameReader, FrameWriter, write_heading
from postline.views.conforming import conformed
from postline.views.events import order_of, stream_schema
from postline.views.plan.lineage import summed_columns
from postline.views.plan.program import Program
from postline.views.plan.types import Kind

ADJUSTMENTS = ".adjustments"
_CAUSE = "cause"
_PLACE = "_place"  # Of each record: that of the entry which gave it.
Parts = dict[tuple[str, str], pa.Table]  # By kind, which is REVERSAL, REPLACEMENT or _CAUSE, and element.


class AdjustmentFiles:
    """The files, each named after its revision's place in the timeline."""

    def __init__(self, folder: DataFolder) -> None:
        self.folder, self.log_id = folder.path / "history", folder.log_id

    def path(self, number: int) -> Path:
        return numbered_path(self.folder, number, ADJUSTMENTS)

    def read(
        self, path: Path, frames: int, kinds: Collection[str], after: int = 0, skipped: int = 0
    ) -> Iterator[Parts]:
        """Leaves out the first few frames, and those of commits up to `after`."""
        if not path.exists():
            raise Damaged(path, "it is missing")
        with FrameReader(path, self.log_id) as reader:
            found = iter(reader)
            for number in range(frames):
                if (frame := next(found, None)) is None:
                    raise Damaged(path, "it ends early")
                if number >= skipped and frame.commit > after:
                    yield _parts(reader, frame, kinds)


def _parts(reader: FrameReader, frame: Frame, kinds: Collection[str]) -> Parts:
    found = reader.batches(frame, lambda part: part.partition("/")[0] in kinds)
    return {(part.partition("/")[0], part.partition("/")[2]): pa.Table.from_batches(b) for part, b in found.items()}


def _place(read: Read) -> int:
    return read.commit << 20 | read.position


class _Overlay:
    """An earlier revision's adjustments, handed out in the order of the entries that they adjust."""

    def __init__(self, frames: Iterator[Parts], after: int) -> None:
        self._frames, self._rest = frames, Parts()
        for _ in self.up_to((after + 1 << 20) - 1):
            pass

    def up_to(self, place: int) -> Iterator[Parts]:
        bound = pa.scalar(place, pa.int64())
        while parts := self._rest or next(self._frames, Parts()):
            due = {key: pc.less_equal(records[_PLACE], bound) for key, records in parts.items()}
            yield {key: parts[key].filter(is_due) for key, is_due in due.items()}
            later = {key: parts[key].filter(pc.invert(is_due)) for key, is_due in due.items()}
            self._rest = {key: records for key, records in later.items() if records.num_rows}
            if self._rest:
                return


class Adjuster:
    """Gathers the adjustments of the last revision of a timeline. The file gets its name only when it is kept."""

    def __init__(
        self, files: AdjustmentFiles, timeline: Timeline, streams: Collection[str], after: int, judged: Collection[str]
    ) -> None:
        """For the streams that are `judged`, it notes the records that caused each adjustment."""
        self._files, self._path = files, files.path(len(timeline.revisions) - 1)
        self._schemas = {name: stream_schema(timeline.program[name]) for name in streams}
        self._judged, self._opened = judged, ExitStack()
        self._earlier = [
            _Overlay(files.read(files.path(number), revision.frames, (REVERSAL, REPLACEMENT), after), after)
            for number, revision in enumerate(timeline.revisions[:-1])
            if revision.frames and revision.commit > after
        ]
        self._nothing = {name: schema.empty_table() for name, schema in self._schemas.items()}
        self._writer: FrameWriter | None = None
        self.frames = 0
        self.counts = {name: {"events": 0, REVERSAL: 0, REPLACEMENT: 0} for name in streams}

    def compare(self, replayed: Replayed) -> None:
        reads, parts, affected = replayed.reads, Parts(), []
        if not self._schemas:
            return
        earlier = [each for overlay in self._earlier for each in overlay.up_to(_place(reads[-1]))]
        for name in self._schemas:
            logged = (batch for read in reads for batch in read.logged.get(name, ()))
            runs = (pa.Table.from_batches(run) for _, run in groupby(logged, lambda batch: batch.schema))
            old = pa.concat_tables(
                [self._nothing[name], *(self._conformed(name, run) for run in runs)]
            ).combine_chunks()
            for each in earlier:
                old = _revised(
                    old, *(self._conformed(name, each.get((kind, name))) for kind in (REVERSAL, REPLACEMENT))
                )
            new = self._conformed(name, replayed.posting.streams.get(name))
            if len(events := differing_events(old, new)):
                affected += [events] if name in self._judged else []
                self.counts[name]["events"] += len(events)
                for kind, records in ((REVERSAL, old), (REPLACEMENT, new)):
                    parts[kind, name] = _placed(records.filter(pc.is_in(records["_event"], value_set=events)), reads)
                    self.counts[name][kind] += len(parts[kind, name])
        if parts:
            self._write(reads[-1].commit, parts | (_causes(replayed, affected) if affected else {}))

    def _conformed(self, name: str, records: pa.Table | None) -> pa.Table:
        try:
            return self._nothing[name] if records is None else conformed(records, self._schemas[name])
        except pa.ArrowInvalid as error:
            cure = "Keep the column's type, or give the stream a new name."
            raise UserError(f"Records of {name} cannot be reversed in its new columns: {error}. {cure}") from None

    def _write(self, commit: int, parts: Parts) -> None:
        if self._writer is None:
            self._descriptor = self._opened.enter_context(creating(self._path))
            self._writer = FrameWriter(self._descriptor, write_heading(self._descriptor, self._files.log_id))
        batches = [(f"{kind}/{name}", batch) for (kind, name), rows in parts.items() for batch in rows.to_batches()]
        self._writer.write({}, batches, commit=commit, synced=0, is_last=True)
        self.frames += 1

    def causes(self, skipped: int) -> Iterator[tuple[str, pa.Table]]:
        """The input records, with their `_event`, that are adjusted in the frames after the first few."""
        if skipped < self.frames:
            for parts in self._files.read(unfinished_path(self._path), self.frames, [_CAUSE], skipped=skipped):
                yield from ((name, records) for (_, name), records in parts.items())

    def sync(self) -> None:
        if self._writer:
            os.fsync(self._descriptor)

    def keep(self) -> None:
        self._opened.close()

    def discard(self) -> None:
        self._opened.__exit__(GeneratorExit, GeneratorExit(), None)


def _placed(records: pa.Table, reads: Sequence[Read]) -> pa.Table:
    """Entries share a pass only if each gives records for just its own events."""
    if len(reads) == 1:
        return records.append_column(_PLACE, [pa.repeat(pa.scalar(_place(reads[0]), pa.int64()), len(records))])
    places = array("q")
    for read in reads:
        places += array("q", [_place(read)]) * len(read.entry.events)
    rows = pc.subtract(records["_event"], pa.scalar(reads[0].entry.posting.first_event, pa.int64()))
    by_event = pa.Array.from_buffers(pa.int64(), len(places), [None, pa.py_buffer(places)])
    return records.append_column(_PLACE, by_event.take(rows))


def _revised(records: pa.Table, reversed_records: pa.Table, replacements: pa.Table) -> pa.Table:
    kept = pc.invert(pc.is_in(records["_event"], value_set=reversed_records["_event"].combine_chunks()))
    return pa.concat_tables([records.filter(kept), replacements])


def differing_events(old: pa.Table, new: pa.Table) -> pa.Array:
    if old.equals(new):
        return pa.array([], pa.int64())
    uneven = pa.array([], pa.int64())
    if not old["_event"].equals(new["_event"]):
        signed = (
            pa.table({"event": rows["_event"], "sign": pa.repeat(pa.scalar(sign, pa.int64()), len(rows))})
            for rows, sign in ((old, -1), (new, 1))
        )
        counts = pa.concat_tables(signed).group_by("event", use_threads=False).aggregate([("sign", "sum")])
        uneven = counts["event"].filter(counts["sign_sum"].cast(pa.bool_())).combine_chunks()
        old, new = (
            rows.filter(pc.invert(pc.is_in(rows["_event"], value_set=uneven))).sort_by("_event") for rows in (old, new)
        )
    differs = pa.repeat(pa.scalar(False, pa.bool_()), len(old))
    for before, after in zip(old.columns, new.columns, strict=True):
        if not before.equals(after):
            is_unlike = pc.coalesce(pc.not_equal(before, after), pc.xor(before.is_null(), after.is_null()))
            differs = pc.or_(differs, is_unlike)
    return pa.concat_arrays([uneven, old["_event"].filter(differs).unique()])


def _causes(replayed: Replayed, affected: list[pa.Array]) -> Parts:
    standing, parts = replayed.standing, Parts()
    order, first = order_of(standing.events), standing.first_event
    numbers = standing.renumbered(pa.table({"n": pa.arange(first, first + len(order))}), "n")["n"].combine_chunks()
    for position, (name, records) in enumerate(standing.events.records.items()):
        own = records.append_column("_event", numbers.filter(pc.equal(order, pa.scalar(position, pa.uint16()))))
        parts[_CAUSE, name] = pa.table(own.filter(pc.is_in(own["_event"], value_set=pa.concat_arrays(affected))))
    return parts


def published(program: Program, parts: Mapping[tuple[str, str], pa.Table]) -> dict[str, pa.Table]:
    """By stream: each event's reversals, with their amounts negated, and then its replacements."""
    streams: dict[str, list[pa.Table]] = {}
    for (kind, name), records in sorted(parts.items(), key=lambda item: item[0][0] != REVERSAL):
        element, records = program[name], records.drop_columns(_PLACE)
        summed = summed_columns(program, element)
        for index, column in enumerate(element.columns if kind == REVERSAL else ()):
            if column.type.kind in (Kind.DECIMAL, Kind.DOUBLE) or index in summed:
                records = records.set_column(index, column.name, _negated(records[index]))
        marks = pa.repeat(pa.scalar(kind, pa.string()), len(records))
        streams.setdefault(name, []).append(records.append_column(ADJUSTMENT.name, [marks]))
    return {name: pa.concat_tables(tables).sort_by("_event") for name, tables in streams.items()}


def _negated(values: pa.ChunkedArray) -> pa.ChunkedArray:
    wide = values.cast(pa.decimal128(38, values.type.scale)) if pa.types.is_decimal(values.type) else values
    return pc.negate(wide).cast(values.type)
