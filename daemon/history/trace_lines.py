"""A trace as JSON Lines. Changes are gathered entry by entry, and spelled many at a time, in Arrow."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Context, localcontext
from itertools import accumulate
from typing import Any, TypeAlias

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from postline.adapters.formats import encode
from postline.daemon.history.replay import Read, Replayed
from postline.daemon.history.standing import Standing
from postline.views.events import Op, order_of
from postline.views.plan.program import Element
from postline.views.plan.types import BIGINT, DIGITS_MAX, TEXT, TIMESTAMP, Column, Kind
from postline.views.tracing.dataflow import TracingDataflow
from postline.views.tracing.trails import CHANGE

EXACT = Context(prec=2 * DIGITS_MAX)
_HEAD = [Column("event", BIGINT), Column("commit", BIGINT), Column("time", TIMESTAMP), Column("cause", TEXT)]
_OP = Column("_op", TEXT)
_BYTES = pa.large_binary()
_Text: TypeAlias = pa.ChunkedArray | pa.Array | bytes


class Lines:
    def __init__(self, amounts: Sequence[Column]) -> None:
        self.rules: Mapping[str, int] = {}  # The version of each, for all that is waiting.
        self.sums: dict[str, Any] = dict.fromkeys((column.name for column in amounts), 0)
        self.waiting = self._count = 0
        self._amounts = amounts
        self._changes: list[pa.Table] = []
        self._records: dict[Element, list[pa.Table]] = defaultdict(list)
        self._references: dict[Element, list[pa.Table]] = defaultdict(list)

    @staticmethod
    def discard(dataflow: TracingDataflow) -> None:
        for outbox in dataflow.reports:
            outbox.take()

    def add(self, dataflow: TracingDataflow, replayed: Replayed) -> None:
        """What the pass that has just ended reported."""
        if (changes := dataflow.changes.take()) is None:
            return
        for references in dataflow.trails.references.values():
            if (rows := references.outbox.take()) is not None:
                self._references[references.window].append(rows)
        self._add_records(dataflow, replayed.standing, changes.filter(pc.invert(changes["_by_clock"])))
        self._changes.append(_stamped(replayed.standing.renumbered(changes, "_event"), replayed.reads))
        self.waiting += len(changes)

    def _add_records(self, dataflow: TracingDataflow, standing: Standing, changes: pa.Table) -> None:
        places = pc.subtract(changes["_event"], pa.scalar(standing.first_event, pa.int64()))
        for position, (name, records) in enumerate(standing.events.records.items()):
            rows, numbers = places, changes[CHANGE.name]
            if len(standing.events.records) > 1:
                own = pc.indices_nonzero(pc.equal(order_of(standing.events), pa.scalar(position, pa.uint16())))
                rows = pc.index_in(places, value_set=own.cast(pa.int64()))
                rows, numbers = rows.drop_null(), numbers.filter(rows.is_valid())
            if len(rows):
                self._records[dataflow.program[name]].append(
                    pa.table(records).take(rows).append_column(CHANGE.name, numbers)
                )

    def take(self) -> bytes:
        if not self._changes:
            return b""
        changes = pa.concat_tables(self._changes).combine_chunks()
        numbers = changes[CHANGE.name]
        events = pc.if_else(pc.less(changes["_event"], 0), None, changes["_event"])  # A tick before any event.
        causes = pc.if_else(changes["_by_clock"], "clock", "event")
        head = pa.table([events, changes["_commit"], changes["_time"], causes], [column.name for column in _HEAD])
        records = [_records(element, pa.concat_tables(each)) for element, each in self._records.items()]
        references = [_references(element, pa.concat_tables(each)) for element, each in self._references.items()]
        self._changes, self.waiting = [], 0
        self._records.clear()
        self._references.clear()
        more = pc.if_else(changes["_has_more"], pa.scalar(b',"more_references":true', _BYTES), pa.scalar(b"", _BYTES))
        return self._spelled(head, _by_change(numbers, records), changes, _by_change(numbers, references), more)

    def of_no_event(self, cause: str, commit: int, time_us: int | None, added: Mapping[str, Any]) -> bytes:
        head = {"event": None, "commit": commit, "time": time_us, "cause": cause}
        return self._spelled(_one_row(_HEAD, head), None, _one_row(self._amounts, added), None, b"")

    def _spelled(
        self, head: pa.Table, records: pa.Array | None, added: pa.Table, references: pa.Array | None, more: _Text
    ) -> bytes:
        self._count += len(head)
        with localcontext(EXACT):
            for column in self._amounts:
                values = added[column.name]
                wide = values.cast(pa.decimal256(DIGITS_MAX, column.type.scale)) if column.type.is_exact else values
                self.sums[column.name] += pc.sum(wide).as_py()
        rules = msgspec.json.encode({"version": max(self.rules.values(), default=1), "rules": self.rules})
        lines = _joined(
            pc.binary_slice(_objects(_HEAD, head), 0, -1),
            _or_else(records, b',"input":null,"record":null'),
            b',"added":',
            _objects(self._amounts, added),
            b"," + rules[1:-1] + b',"references":[',
            _or_else(references, b""),
            b"]",
            more,
            b"}\n",
        )
        whole = pa.LargeListArray.from_arrays([0, len(lines)], lines.combine_chunks())
        return bytes(pc.binary_join(whole, pa.scalar(b"", _BYTES))[0].as_py())

    def total(self, window: Element, row: pa.Table, commit: int) -> bytes:
        sums = _objects(self._amounts, _one_row(self._amounts, self.sums))[0].as_py()
        shown = _objects(window.visible_columns, row)[0].as_py() if row.num_rows else b"null"
        total = {"commit": commit, "changes": self._count, "sum": msgspec.Raw(sums), "row": msgspec.Raw(shown)}
        return msgspec.json.encode({"total": total}) + b"\n"


def _stamped(changes: pa.Table, reads: Sequence[Read]) -> pa.Table:
    """With the commit and the time of their entries. Where several share a pass, each has only its own events."""
    if len(reads) == 1:
        places = pa.repeat(pa.scalar(0, pa.int64()), len(changes))
    else:
        reads, first = [read for read in reads if len(read.entry.events)], reads[0].entry.posting.first_event
        ends = pa.array(accumulate(len(read.entry.events) for read in reads), pa.int64())
        of_events = pc.run_end_decode(pa.RunEndEncodedArray.from_arrays(ends, pa.arange(0, len(reads))))
        places = of_events.take(pc.subtract(changes["_event"], pa.scalar(first, pa.int64())))
    commits = pa.array([read.commit for read in reads], pa.int64())
    times = pa.array([read.entry.events.time.now for read in reads], TIMESTAMP.arrow)
    return changes.append_column("_commit", commits.take(places)).append_column("_time", times.take(places))


def _one_row(columns: Sequence[Column], values: Mapping[str, Any]) -> pa.Table:
    arrays = {each.name: pa.array([values[each.name]], each.type.arrow) for each in columns}
    return pa.table(arrays | {CHANGE.name: [0]})


def _objects(columns: Sequence[Column], rows: pa.Table) -> pa.ChunkedArray:
    if columns and all(column.type.kind is not Kind.LIST for column in columns):
        return encode.json_rows([replace(column, nullable=True) for column in columns], rows).cast(_BYTES)
    named = rows.select([column.name for column in columns])  # No output has a list, so the encoder takes none.
    return pa.chunked_array([[*map(msgspec.json.encode, named.to_pylist())]], _BYTES)


def _joined(*texts: _Text) -> pa.ChunkedArray:
    parts = (pa.scalar(text, _BYTES) if isinstance(text, bytes) else text for text in (*texts, b""))
    return pc.binary_join_element_wise(*parts)


def _or_else(texts: pa.Array | None, default: bytes) -> _Text:
    return default if texts is None else texts.fill_null(pa.scalar(default, _BYTES))


def _records(element: Element, records: pa.Table) -> pa.Table:
    columns = [*element.columns]
    if element.is_window:
        words = pa.array([op.name.lower() for op in Op]).take(records["_op"])
        columns, records = [*columns, _OP], records.drop_columns("_op").append_column("_op", words)
    named = b',"input":' + msgspec.json.encode(element.name) + b',"record":'
    return pa.table({"change": records[CHANGE.name], "text": _joined(named, _objects(columns, records))})


def _references(window: Element, rows: pa.Table) -> pa.Table:
    named = b'{"window":' + msgspec.json.encode(window.title) + b',"row":'
    return pa.table({"change": rows[CHANGE.name], "text": _joined(named, _objects(window.visible_columns, rows), b"}")})


def _by_change(numbers: pa.ChunkedArray, tables: Sequence[pa.Table]) -> pa.Array | None:
    """For each change, its texts with commas between them, or NULL if it has none."""
    if not tables:
        return None
    texts = pa.concat_tables(tables).sort_by("change")
    runs = pc.run_end_encode(texts["change"].combine_chunks(), run_end_type=pa.int64())
    offsets = pa.concat_arrays([pa.array([0], pa.int64()), runs.run_ends])
    lists = pa.LargeListArray.from_arrays(offsets, texts["text"].combine_chunks())
    return pc.binary_join(lists, pa.scalar(b",", _BYTES)).take(pc.index_in(numbers, value_set=runs.values))
