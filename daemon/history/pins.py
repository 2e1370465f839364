"""What restating does to a replay. A pinned key has its row from the start, and its changes up to the cut are void."""

from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa

from postline.daemon.history.revision import Revision
from postline.daemon.history.timeline import Timeline
from postline.daemon.packing import packed, unpacked
from postline.daemon.storage import entries
from postline.daemon.storage.folder import DataFolder
from postline.views.conforming import conformed, conformed_records
from postline.views.events import Events, Op, record_schema
from postline.views.plan.program import Element, Program

Key = tuple[object, ...]


def _keys(window: Element, rows: pa.Table | pa.RecordBatch) -> list[Key]:
    keys = conformed(rows, pa.schema([column.arrow for column in window.key_columns]))
    return [*zip(*(column.to_pylist() for column in keys.columns), strict=True)]


def pins_of(
    timeline: Timeline, revision: Revision, rows: Mapping[str, pa.Table], folder: DataFolder
) -> dict[str, bytes]:
    """For the keys that were posted to since the last cut, in what will be replayed. `rows` are those at its own."""
    program = timeline.program
    after = max(timeline.cut, folder.snapshots.latest(timeline.then(revision).can_start_at) or 0)
    changed: dict[str, dict[Key, None]] = {name: {} for name in rows}
    parts = {entries.input_part(name): name for name in rows}
    for reader, frame in folder.log.frames(after, revision.cut):
        for part, (records,) in reader.batches(frame, parts.__contains__).items():
            changed[parts[part]] |= dict.fromkeys(
                key for key in _keys(program[parts[part]], records) if None not in key
            )
    return {name: packed(_records(program[name], rows[name], keys)) for name, keys in changed.items() if keys}


def _records(window: Element, rows: pa.Table, keys: Iterable[Key]) -> pa.RecordBatch:
    places, schema = {key: place for place, key in enumerate(_keys(window, rows))}, record_schema(window)
    found = [places.get(key) for key in keys]
    columns = [column.combine_chunks() for column in rows.take(pa.array(found, pa.int64())).columns]
    for index, values in zip(window.key, zip(*keys, strict=True), strict=True):
        columns[index] = pa.array(values, schema.types[index])
    ops = pa.array([Op.DELETE if place is None else Op.UPSERT for place in found], pa.uint8())
    given = pa.repeat(pa.scalar(b"\1" * len(window.columns), schema.types[-1]), len(found))
    return pa.record_batch([*columns, ops, given], schema=schema)


class Pins:
    def __init__(self, program: Program, revisions: Iterable[Revision]) -> None:
        self._program = program
        self._records: list[tuple[str, pa.RecordBatch]] = []
        self._cuts: dict[str, dict[Key, int]] = {}
        for revision in revisions:
            for name, data in revision.pins.items():
                self._records.append((name, records := conformed_records(unpacked(data), record_schema(program[name]))))
                self._cuts.setdefault(name, {}).update(dict.fromkeys(_keys(program[name], records), revision.cut))

    def events(self) -> Iterator[Events]:
        """To be posted before any other."""
        return (Events({name: records}, verdicts_stand=True) for name, records in self._records)

    def overridden(self, name: str, records: pa.RecordBatch, commit: int) -> list[int]:
        """The rows of an input's logged records that a pin makes void."""
        if not (cuts := self._cuts.get(name)):
            return []
        return [row for row, key in enumerate(_keys(self._program[name], records)) if commit <= cuts.get(key, 0)]
