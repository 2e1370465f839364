"""An entry of the log: one arrival, the answers that its events got, and the evidence of those that did not post."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from postline.adapters.arrivals import Arrival
from postline.adapters.rejects import REJECTS
from postline.daemon.history.revision import Revision
from postline.daemon.register import EVIDENCE, where
from postline.views.events import ANSWERS, Events, Outcome, Posting
from postline.views.plan.types import TIMESTAMP

NO_ANSWERS = ANSWERS.empty_table()
_NO_EVIDENCE = EVIDENCE.empty_table()
_VERDICT = ["event", "input", "row", "outcome", "code", "repeat"]  # A reason's wording may differ between releases.
_GENERATED_VERDICT = ["event", "window", "code"]


@dataclass(frozen=True)
class Entry:
    """One arrival and what became of it."""

    events: Events
    posting: Posting
    refusals: pa.Table = field(default_factory=lambda: NO_ANSWERS)  # The decoders' rejections: ANSWERS, by event.
    evidence: pa.Table = field(default_factory=lambda: _NO_EVIDENCE)  # Of the events that were filed.
    ignored_fields: Mapping[str, int] = field(default_factory=dict)
    rejects: pa.Table | None = None  # Those that it added to `Books.rejects`. A replay does not need them.
    spilled: Sequence[str] = ()  # The streams whose ids left the engine just before it.
    withdrawals: pa.Table | None = None  # What an operator dropped or retried with it, as WITHDRAWALS.
    revision: Revision | None = None  # It takes effect just before the entry's pass.
    adjusted: int | None = None  # It has no pass, and its streams are adjustments: so many frames are then out.
    is_followed: bool = False  # Deferred views waited for the next entry of its commit, which has their deletions.

    @property
    def streams(self) -> Mapping[str, pa.Table]:
        """The records for sinks: those of output streams, and the rejects."""
        return self.posting.streams if self.rejects is None else {**self.posting.streams, REJECTS.name: self.rejects}

    @property
    def answers(self) -> pa.Table:
        """The engine's answers and the decoders' refusals. A retry has a NULL `row`; the rest are in event order."""
        if not self.refusals.num_rows:
            return self.posting.answers
        if not self.posting.answers.num_rows:
            return self.refusals
        return pa.concat_tables([self.posting.answers, self.refusals]).sort_by("event")


def refusals_of(arrival: Arrival, inputs: Sequence[str], first_event: int) -> pa.Table:
    """The decoders' rejections, as ANSWERS."""
    if not any(part.decoded.refusals.num_rows for part in arrival.parts.values()):
        return NO_ANSWERS
    import pyarrow.compute as pc

    tables = []
    before = 0
    for index, (name, part) in enumerate(arrival.parts.items()):
        refusals = part.decoded.refusals
        if count := refusals.num_rows:
            if arrival.order is None:
                events = pc.add(refusals["row"], first_event + before)
            else:
                places = pc.indices_nonzero(pc.equal(arrival.order, index)).take(refusals["row"]).cast(pa.int64())
                events = pc.add(places, first_event)
            columns = {
                "event": events,
                "input": pa.repeat(inputs.index(name), count),
                "outcome": pa.repeat(int(Outcome.REJECTED), count),
                "repeat": pa.repeat(False, count),
                **{column: refusals[column] for column in refusals.column_names},
            }
            tables.append(pa.table(columns, schema=ANSWERS))
        before += part.decoded.records.num_rows
    return _by_event(tables)


def evidence_of(arrival: Arrival, inputs: Sequence[str], answers: pa.Table, now_us: int) -> pa.Table:
    """Of the events that are to be filed."""
    import pyarrow.compute as pc

    unposted = pc.greater_equal(answers["outcome"], int(Outcome.PARKED))
    filed = where(answers, pc.and_not(unposted, answers["repeat"]))
    if filed["row"].null_count:
        filed = filed.filter(pc.is_valid(filed["row"]))
    tables = []
    for name, part in arrival.parts.items():
        own = filed if len(arrival.parts) == 1 else where(filed, pc.equal(filed["input"], inputs.index(name)))
        if own.num_rows:
            rows = own["row"].combine_chunks()
            times = pa.repeat(pa.scalar(now_us, TIMESTAMP.arrow), len(rows))
            originals = part.originals(rows).cast(pa.large_binary())
            tables.append(pa.table([own["event"], part.positions(rows), times, originals], schema=EVIDENCE))
    return _by_event(tables) if tables else _NO_EVIDENCE


def _by_event(tables: Sequence[pa.Table]) -> pa.Table:
    """Of tables that are each in that order."""
    return tables[0] if len(tables) == 1 else pa.concat_tables(tables).sort_by("event")


def tally(answers: pa.Table) -> list[tuple[int, Outcome, bool, int]]:
    """(input, outcome, whether of a retry, count) for each kind of answer."""
    if not answers.num_rows:
        return []
    inputs, outcomes, rows = answers["input"], answers["outcome"], answers["row"]
    if not rows.null_count and _is_uniform(inputs) and _is_uniform(outcomes):  # As when all are duplicates.
        return [(inputs[0].as_py(), Outcome(outcomes[0].as_py()), False, answers.num_rows)]
    import pyarrow.compute as pc

    kinds = pc.add(pc.add(pc.multiply(inputs, 8), pc.multiply(outcomes, 2)), pc.is_null(rows).cast(pa.int64()))
    counted = [(each["values"], each["counts"]) for each in pc.value_counts(kinds).to_pylist()]
    return [(kind // 8, Outcome(kind % 8 // 2), bool(kind % 2), count) for kind, count in counted]


def _is_uniform(column: pa.ChunkedArray) -> bool:
    return len(column) == 1 or bool(column[1:].equals(column[:-1]))


def same_postings(first: Posting, second: Posting) -> bool:
    generated = first.generated_rejects, second.generated_rejects
    return _same(first.answers, second.answers, _VERDICT) and _same(*generated, _GENERATED_VERDICT)


def _same(first: pa.Table | None, second: pa.Table | None, columns: list[str]) -> bool:
    if first is None or second is None:
        return first is second
    return first.num_rows == second.num_rows and all(first[name].equals(second[name]) for name in columns)
