"""The shards and the format phase, as the one engine that a batch's books see.

A keyed event has its shard's answer. A shared one has the format phase's, and every shard must have given the same.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from postline.daemon.batch.pieces import Cut, places_by_input
from postline.daemon.batch.shard import ANSWERS, GENERATED, LOOKUPS, NULLED, PARKED, RANK, Shard, Tables
from postline.daemon.entry import NO_ANSWERS
from postline.daemon.errors import UserError
from postline.views.events import Code, Events, Op, Outcome, Posting, record_schema
from postline.views.locals import window_reader
from postline.views.plan.program import Program
from postline.views.split import Place, Split

_CURE = "Run it without --workers and --spark."


class Workers(Protocol):
    """Where the extract phase runs."""

    def post(self, events: Events, first_event: int) -> Sequence[Tables]:
        """What each shard made of its piece of the next pass."""

    def closing(self) -> Iterator[tuple[int, Tables]]:
        """Each shard's `closing`, with its number."""


class Shards:
    def __init__(self, program: Program, split: Split, wanted: Sequence[str], workers: Workers) -> None:
        self._split, self._workers, self._next_event = split, workers, 0
        self._format = Shard(split, split.format, [name for name in wanted if split.places[name] is not Place.SHARDED])
        self._inputs = pa.array([source.name for source in program.inputs], pa.string())
        shared = (element.title for element in program.elements if split.places[element.name] is Place.SHARED)
        unshared = {element.title for element in program.elements if split.places[element.name] is not Place.SHARED}
        self._shared = pa.array(sorted(set(shared) - unshared), pa.string())
        self._closed: dict[str, list[pa.Table]] = defaultdict(list)
        self.cold_memory, self.ids, self.values_nulled = self._format.engine.cold_memory, dict[str, object](), 0

    def conformed(self, records: Mapping[str, pa.RecordBatch]) -> Mapping[str, pa.RecordBatch]:
        return records

    def post(self, events: Events, **_: bool) -> Posting:
        first, self._next_event = self._next_event, self._next_event + len(events)
        results = self._workers.post(events, first)
        is_keyed = bool(events.records) and all(name in self._split.keys for name in events.records)
        passing = Events({}, time=events.time) if is_keyed else events
        own = self._format.post(Cut(passing, first, self._split.keys, 1).piece(-1))
        gathered: dict[str, list[pa.Table]] = defaultdict(list)
        for tables in (own, *(self._less_shared(each, own) for each in results)):
            for name, rows in tables.items():
                gathered[name].append(rows)
        merged = {name: _merged(tables) for name, tables in gathered.items()}
        answers, generated = merged.pop(ANSWERS, None), merged.pop(GENERATED, None)
        answers = NO_ANSWERS if answers is None else self._placed(answers, events, first)
        return Posting(first, answers, merged, {}, generated)

    def _less_shared(self, tables: Tables, own: Tables) -> Tables:
        """A shard's tables, less what it says of shared events, which must be what the format phase says."""
        kept = dict(tables)
        for name, column, verdict in (
            (ANSWERS, "input", ["event", "input", "outcome", "code"]),
            (GENERATED, "window", ["window", "key", "code"]),
        ):
            given = []
            if name in kept:
                is_shared = pc.is_in(kept[name][column], value_set=self._shared)
                shared, kept[name] = kept[name].filter(is_shared), kept[name].filter(pc.invert(is_shared))
                given = [shared] if shared.num_rows else []
                if not kept[name].num_rows:
                    del kept[name]
            if [each.select(verdict) for each in given] != ([own[name].select(verdict)] if name in own else []):
                raise UserError(_disagreement([*given, *([own[name]] if name in own else [])], verdict))
        return kept

    def _placed(self, answers: pa.Table, events: Events, first: int) -> pa.Table:
        """With each event's input and row as the whole program and the whole pass have them."""
        places = places_by_input(events)
        rows = pa.concat_arrays([pa.arange(0, 0), *(pa.arange(0, len(each)) for each in places)])
        if events.order is not None:
            rows = rows.take(pc.sort_indices(pa.concat_arrays([pa.arange(0, 0), *places])))
        of_pass = pc.if_else(pc.is_valid(answers["row"]), pc.subtract(answers["event"], first), None)
        inputs = pc.index_in(answers["input"], value_set=self._inputs).cast(pa.int64())
        return answers.set_column(1, "input", inputs).set_column(2, "row", rows.take(of_pass))

    def close(self) -> None:
        """After the last pass, merge the partials."""
        engine, own = self._format.engine, self._format.counts()
        self._closed[PARKED].append(own[PARKED])
        self.values_nulled = nulled = engine.values_nulled
        for shard, tables in self._workers.closing():
            for name, rows in tables.items():
                if name in self._split.partials:
                    self._merge(shard, self._split.partials[name], rows)
                elif name == NULLED:
                    self.values_nulled += rows["count"][0].as_py() - nulled
                else:
                    self._closed[name].append(rows.filter(self._is_keyed(rows)) if name == PARKED else rows)
        if engine.values_nulled > nulled:
            cause = "a value that spans keys does not fit its type, for which one process would reject an event"
            raise UserError(f"{cause}. {_CURE}")

    def _is_keyed(self, rows: pa.Table) -> pa.ChunkedArray:
        return pc.invert(pc.is_in(rows["input"], value_set=self._shared))

    def _merge(self, shard: int, name: str, rows: pa.Table) -> None:
        schema = record_schema(self._split.format[name])
        for batch in rows.to_batches():
            fixed = zip((shard, Op.UPSERT, bytes(len(schema) - 2)), (schema[0], schema[-2], schema[-1]), strict=True)
            number, *controls = (pa.repeat(pa.scalar(value, field.type), len(batch)) for value, field in fixed)
            records = pa.record_batch([number, *batch.columns, *controls], schema)
            if (answers := self._format.engine.post(Events({name: records}))).answers.num_rows:
                raise UserError(f"the shards' totals cannot be merged: {answers.answers['reason'][0]}. {_CURE}")

    def window(self, name: str) -> pa.Table:
        if self._split.places[name] is Place.SHARDED:
            return pa.concat_tables(self._closed.pop(name))
        return window_reader(self._format.engine, name)()

    def parked(self) -> pa.Table:
        return pa.concat_tables(self._closed[PARKED]).sort_by("event")

    def parked_summary(self) -> dict[str, tuple[int, int]]:
        parked = pa.concat_tables(self._closed[PARKED])
        events = {
            name: parked["event"].filter(pc.equal(parked["input"], name))
            for name in parked["input"].unique().to_pylist()
        }
        return {name: (len(own), pc.min(own).as_py()) for name, own in events.items()}

    def lookup_counts(self) -> list[tuple[str, str, int, int]]:
        counts = []
        for shards in zip(*(table.to_pylist() for table in self._closed[LOOKUPS]), strict=True):
            found, missed = ([each[what] for each in shards] for what in ("found", "missed"))
            totals = (max(found), min(missed)) if shards[0]["repeats"] else (sum(found), sum(missed))
            counts.append((shards[0]["view"], shards[0]["window"], *totals))
        return counts


def _merged(tables: Sequence[pa.Table]) -> pa.Table:
    rows = pa.concat_tables(tables)
    return rows.drop_columns(RANK) if len(tables) == 1 else rows.drop_columns(RANK).take(pc.sort_indices(rows[RANK]))


def _disagreement(tables: Sequence[pa.Table], verdict: Sequence[str]) -> str:
    sides = [{tuple(map(row.get, verdict)): row for row in table.to_pylist()} for table in tables]
    odd = next((row for side in sides for key, row in side.items() if sum(key in each for each in sides) < 2), None)
    row = odd or next(iter(sides[0].values()))
    what = f"event {row['event']}, of {row['input']}," if "input" in row else f"an expiry in {row['window']}"
    answer = f"rejected {Code(row['code']).name.lower()}" if row["code"] else Outcome(row["outcome"]).name.lower()
    return f"{what} is for all keys, but was {answer} for only some of them: {row['reason']}. {_CURE}"
