"""One phase's engine, which takes pieces of passes and speaks of events by their numbers in the whole batch.

What it gives are plain tables by name, so that they can travel. Those of a pass have a column RANK, which never falls.
Merging the shards' tables by it gives the order of one process.
"""

from collections.abc import Collection, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from postline.daemon.batch.pieces import Piece
from postline.views.engine import Engine
from postline.views.events import Outcome
from postline.views.locals import window_reader
from postline.views.plan.program import Program
from postline.views.split import Place, Split

Tables = dict[str, pa.Table]

RANK = "_rank"
# No element has any of these names.
ANSWERS, GENERATED, PARKED, LOOKUPS, NULLED = (f"/{n}" for n in ("answers", "generated", "parked", "lookups", "nulled"))
_NUMBERS = pa.schema([("own", pa.int64()), ("whole", pa.int64())])
_LOOKUPS = pa.schema(
    [
        ("view", pa.string()),
        ("window", pa.string()),
        ("found", pa.int64()),
        ("missed", pa.int64()),
        ("repeats", pa.bool_()),
    ]
)
_SLICE_ROWS = 1 << 16


class Shard:
    def __init__(self, split: Split, phase: Program, wanted: Collection[str]) -> None:
        """`wanted` are the streams and windows that this phase is to give."""
        self._split, self._windows = split, [name for name in wanted if phase[name].is_window]
        self.engine = Engine(phase, outputs=[name for name in wanted if name not in self._windows])
        self._inputs = pa.array([source.name for source in phase.inputs], pa.string())
        self._parked = _NUMBERS.empty_table()

    def post(self, piece: Piece) -> Tables:
        posting = self.engine.post(piece.events)
        first, numbers, tables = posting.first_event, pc.add(piece.places, piece.first_event), Tables()

        def renumbered(events: pa.ChunkedArray) -> pa.ChunkedArray:
            """One that is neither of this pass nor parked is what a clock generated before the pass's first."""
            if pc.min(events).as_py() >= first:
                return numbers.take(pc.subtract(events, first))
            present = pc.if_else(pc.greater_equal(events, first), pc.subtract(events, first), None)
            parked = self._parked.filter(pc.is_in(self._parked["own"], value_set=events))
            earlier = parked["whole"].take(pc.index_in(events, value_set=parked["own"]))
            return pc.coalesce(numbers.take(present), earlier, piece.first_event - 1)

        for name, records in posting.streams.items():
            events = renumbered(records["_event"])
            moments = pc.multiply(pc.max_element_wise(pc.subtract(events, piece.first_event - 1), 0), 2)
            if posting.retries is not None:  # A retry follows the event that woke it.
                after = posting.retries["after"].take(pc.index_in(records["_event"], posting.retries["event"]))
                waker = pa.concat_arrays([pa.array([-1]), piece.places]).take(after)
                moments = pc.coalesce(pc.add(pc.multiply(waker, 2), 3), moments)
            tables[name] = _ranked(records, "_event", events, pc.add(pc.shift_left(moments, 38), events))
        if (answers := posting.answers).num_rows:
            events = renumbered(answers["event"])
            self._note_parked(answers, events)
            tables[ANSWERS] = _ranked(
                answers.set_column(1, "input", self._inputs.take(answers["input"])), "event", events
            )
        if (rejects := posting.generated_rejects) is not None:
            tables[GENERATED] = _ranked(rejects, "event", renumbered(rejects["event"]))
        return tables

    def _note_parked(self, answers: pa.Table, events: pa.ChunkedArray) -> None:
        parks = pc.and_not(pc.equal(answers["outcome"], int(Outcome.PARKED)), answers["repeat"])
        parked = pa.table([answers["event"], events], schema=_NUMBERS)
        self._parked = pa.concat_tables([self._parked, parked.filter(parks)]) if pc.any(parks).as_py() else self._parked
        if answers["row"].null_count:
            ended = answers["event"].filter(pc.is_null(answers["row"]))
            self._parked = self._parked.filter(pc.invert(pc.is_in(self._parked["own"], value_set=ended)))

    def counts(self) -> Tables:
        parked = self.engine.parked()
        events = self._parked["whole"].take(pc.index_in(parked["event"], value_set=self._parked["own"]))
        return {
            PARKED: parked.set_column(0, "event", events),
            LOOKUPS: pa.Table.from_pylist(
                [dict(zip(_LOOKUPS.names, each, strict=True)) for each in self._lookups()], _LOOKUPS
            ),
            NULLED: pa.table({"count": [self.engine.values_nulled]}),
        }

    def closing(self) -> Iterator[Tables]:
        """The rows of its windows, in slices, and last its counts."""
        for name in self._windows:
            rows = window_reader(self.engine, name)()
            yield from ({name: rows.slice(start, _SLICE_ROWS)} for start in range(0, max(len(rows), 1), _SLICE_ROWS))
        yield self.counts()

    def _lookups(self) -> Iterator[tuple[str, str, int, int, bool]]:
        """Each with whether every shard repeats it, since the record is a shared one."""
        places = self._split.places
        for pipe in self.engine.dataflow.pipes:
            repeats = places.get(pipe.select.source) is Place.SHARED
            for step in pipe.lookups:
                window = step.window.element
                yield step.owner, window.title, step.found.held, step.missed.held, repeats
                names = [window.name] if window.name in places else window.sources  # Or it is a copy, for an index.
                repeats &= any(places.get(name) is Place.SHARED for name in names)


def _ranked(rows: pa.Table, column: str, events: pa.ChunkedArray, ranks: pa.ChunkedArray | None = None) -> pa.Table:
    renumbered = rows.set_column(rows.schema.get_field_index(column), column, events)
    return renumbered.append_column(RANK, pc.cumulative_max(events if ranks is None else ranks))
