"""The books: the engine, together with the counts and the register that account for every event given to it.

Posting an arrival gives an Entry, which holds all that is needed to post it again. Like the engine, the books do no
I/O, read no clock, and may be called by one thread at a time.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from postline.adapters.arrivals import Arrival
from postline.adapters.rejects import REJECTS
from postline.daemon.history.revision import Revision, decoded, encoded
from postline.daemon.history.timeline import Timeline
from postline.daemon.interventions import Carried, Intervention
from postline.daemon.register import EVIDENCE, Register, where, with_reasons
from postline.daemon.spills import Spills
from postline.daemon.workshop import Workshop
from postline.views.conforming import respelled
from postline.views.engine import Engine
from postline.views.events import ANSWERS, Events, Outcome, Posting, Time
from postline.views.operators.clocks import NO_TIME
from postline.views.plan.program import Program
from postline.views.plan.types import TIMESTAMP
from postline.views.runtime.transfer import Copy
from postline.views.sql.versions import texts_of

HISTORY_TABLE = "history"
_NO_ANSWERS = ANSWERS.empty_table()
_NO_EVIDENCE = EVIDENCE.empty_table()
_VERDICT = ["event", "input", "row", "outcome", "code", "repeat"]  # A reason's wording may differ between releases.
_GENERATED_VERDICT = ["event", "window", "code"]


class Diverged(Exception):
    """A replay did not give the answers that were logged."""


@dataclass(frozen=True)
class Entry:
    """One arrival and what became of it."""

    events: Events
    posting: Posting
    refusals: pa.Table = field(default_factory=lambda: _NO_ANSWERS)  # The decoders' rejections: ANSWERS, by event.
    evidence: pa.Table = field(default_factory=lambda: _NO_EVIDENCE)  # Of the events that were filed.
    ignored_fields: Mapping[str, int] = field(default_factory=dict)
    rejects: pa.Table | None = None  # Those that it added to `Books.rejects`. A replay does not need them.
    spilled: Sequence[str] = ()  # The streams whose ids left the engine just before it.
    withdrawals: pa.Table | None = None  # What an operator dropped or retried with it, as WITHDRAWALS.
    revision: Revision | None = None  # It takes effect just before the entry's pass.
    adjusted: int | None = None  # It has no pass, and its streams are adjustments: so many frames are then out.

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


class Books:
    """`outcomes` counts each event's first answer, and `retries` what later became of parked events."""

    def __init__(self, program: Program, engine: Engine, workshop: Workshop | None = None) -> None:
        self.program, self.workshop = program, workshop or Workshop()
        self.timeline = Timeline(texts_of(program))
        self._adjusted = 0
        self.engine = engine
        self._names = [element.name for element in program.inputs]
        self.register = Register(program, engine.cold_memory.kept)
        self.spills = Spills(engine)
        self.now_us = 0
        self.outcomes: dict[str, Counter[Outcome]] = {name: Counter() for name in self._names}
        self.retries: dict[str, Counter[Outcome]] = {name: Counter() for name in self._names}
        self.ignored_fields = dict.fromkeys(self._names, 0)

    def post(self, arrival: Arrival, time: Time) -> Entry:
        """A `time.now` that is earlier than the last is taken to equal it."""
        carried = arrival.carried(self.register.filed()) if isinstance(arrival, Intervention) else Carried(arrival)
        return self._post(carried, time)

    def _post(self, carried: Carried, time: Time) -> Entry:
        self.now_us = now_us = max(self.now_us, time.now)
        self.spills.spill(spilled := self.spills.due())
        arrival, time = carried.arrival, time if time.now == now_us else replace(time, now=now_us)
        records = self.engine.conformed(arrival.events.records)  # A program may have been applied since it was decoded.
        events = Events(records, arrival.order, time, self.spills.recall(records), carried.dropped, carried.woken)
        posting = self.engine.post(events)
        ignored = {name: part.decoded.ignored_fields for name, part in arrival.parts.items()}
        refusals = self._refusals(arrival, posting.first_event)
        entry = Entry(
            events, posting, refusals, ignored_fields=ignored, spilled=spilled, withdrawals=carried.withdrawals
        )
        if entry.withdrawals is not None:
            self.register.withdraw(entry.withdrawals)
        answers, rejects = entry.answers, []
        if self._count(entry, answers):
            entry = replace(entry, evidence=self._evidence(arrival, answers, now_us))
            if (rejected := self.register.file(answers, entry.evidence, records)) is not None:
                rejects.append(rejected)
        if posting.generated_rejects is not None:
            rejects.append(self.register.reject_generated(posting.generated_rejects, now_us))
        return replace(entry, rejects=pa.concat_tables(rejects)) if rejects else entry

    def adopt(self, program: Program, engine: Engine) -> None:
        """Go on with another engine, which has taken over from this one or else will be restored."""
        self.program, self.engine = program, engine
        self._names = [element.name for element in program.inputs]
        self.outcomes, self.retries = (
            {n: each.get(n, Counter()) for n in self._names} for each in (self.outcomes, self.retries)
        )
        self.ignored_fields = {name: self.ignored_fields.get(name, 0) for name in self._names}
        self.register.adopt(program)
        self.spills.adopt(engine)

    def revise(self, revision: Revision, deletions: Mapping[str, pa.Table], now_us: int) -> Entry:
        """The entry that follows `adopt`. A new program tries every parked event again."""
        woken = self.engine.parked()["event"].combine_chunks() if revision.texts else ()
        entry = self._post(Carried(Arrival({}), woken=woken if len(woken) else None), Time(now_us, bound=NO_TIME))
        own = entry.posting.deletions
        joined = {
            name: pa.concat_tables([keys, alike])
            for name, keys in deletions.items()
            if name in own and (alike := respelled(own[name], keys.schema)) is not None
        }
        return self._noted(
            replace(entry, posting=replace(entry.posting, deletions={**own, **deletions, **joined}), revision=revision)
        )

    def refuse(self, revision: Revision) -> Entry:
        return self._noted(replace(self.nothing(), revision=revision))

    def adjust(self, streams: Mapping[str, pa.Table], frames: int) -> Entry:
        posting = Posting(self.engine.next_event, _NO_ANSWERS, streams, {})
        return self._noted(Entry(Events({}, time=Time(self.now_us)), posting, adjusted=frames))

    def nothing(self) -> Entry:
        """An entry that changes nothing."""
        return self.adjust({}, self._adjusted)

    @property
    def frames_left(self) -> int:
        """Of the last revision's adjustments."""
        return self.timeline.revisions[-1].frames - self._adjusted if self.timeline.revisions else 0

    def _noted(self, entry: Entry) -> Entry:
        if entry.adjusted is not None:
            self._adjusted = entry.adjusted
        if entry.revision:
            self.timeline, self._adjusted = self.timeline.then(entry.revision), 0
            if entry.revision.is_settled:
                self.engine.forget_lateness()
        return entry

    def replay(self, entry: Entry) -> Posting:
        """Post a logged entry again. Its streams and deletions are not read."""
        if self._noted(entry).adjusted is not None:
            return entry.posting
        self.spills.spill(entry.spilled)
        logged, again = entry.posting, self.engine.post(entry.events, entry.posting)
        if again.first_event != logged.first_event or not _same_postings(again, logged):
            raise Diverged(
                f"replaying the {len(entry.events)} events from number {logged.first_event} "
                "gave other answers than the log holds"
            )
        self.now_us = entry.events.time.now
        if entry.withdrawals is not None:
            self.register.withdraw(entry.withdrawals)
        answers = entry.answers
        if self._count(entry, answers):
            self.register.file(answers, entry.evidence, entry.events.records)
        if logged.generated_rejects is not None:
            self.register.reject_generated(logged.generated_rejects, self.now_us)
        return again

    @property
    def generated_rejects(self) -> Mapping[str, int]:
        """By a stream such as `changes(holds)`: the events that the clock generated there and that were rejected."""
        return self.register.generated_counts

    @property
    def reject_count(self) -> int:
        return self.register.reject_count

    def rejects(self) -> pa.Table:
        """(event, input, code, reason, position, time, original), oldest first. See `register.as_text`."""
        return self.register.filed().rejects.whole().drop_columns("place")

    def parked(self) -> pa.Table:
        """The events still parked, in arrival order: as `rejects`, less the code."""
        return with_reasons(self.register.filed().parked.whole(), self.engine.parked())

    def parked_summary(self) -> dict[str, tuple[int, int]]:
        """By input that has any parked events: their count, and the time at which the oldest arrived."""
        summary = self.engine.parked_summary()
        return {name: (count, self.register.parked_at_us(oldest)) for name, (count, oldest) in summary.items()}

    def snapshot(self) -> dict[str, pa.Table]:
        return {name: copy.rest() for name, copy in self.copy_state().items()}

    def copy_state(self) -> dict[str, Copy]:
        counts = {
            "outcomes": [[self.outcomes[name][outcome] for outcome in Outcome] for name in self._names],
            "retries": [[self.retries[name][outcome] for outcome in Outcome] for name in self._names],
            "ignored_fields": [self.ignored_fields[name] for name in self._names],
        }
        tables = {
            "counts": pa.table(counts),
            "time": pa.table({"now_us": [self.now_us]}),
            HISTORY_TABLE: pa.table({"revisions": [encoded(self.timeline.revisions)], "adjusted": [self._adjusted]}),
        }
        copies = {f"engine/{name}": copy for name, copy in self.engine.copy_state().items()}
        copies |= {f"register/{name}": copy for name, copy in self.register.copy_state().items()}
        return {name: Copy.of(table) for name, table in tables.items()} | copies

    def restore(self, tables: Mapping[str, pa.Table]) -> None:
        self.engine.restore(under("engine/", tables))
        self.register.restore(under("register/", tables))
        self.timeline = Timeline(self.timeline.first_texts, revisions_in(tables))
        self._adjusted = tables[HISTORY_TABLE]["adjusted"][0].as_py()
        self.now_us = tables["time"]["now_us"][0].as_py()
        for name, counts in zip(self._names, tables["counts"].to_pylist(), strict=True):
            self.outcomes[name] = Counter(dict(zip(Outcome, counts["outcomes"], strict=True)))
            self.retries[name] = Counter(dict(zip(Outcome, counts["retries"], strict=True)))
            self.ignored_fields[name] = counts["ignored_fields"]

    def _refusals(self, arrival: Arrival, first_event: int) -> pa.Table:
        if not any(part.decoded.refusals.num_rows for part in arrival.parts.values()):
            return _NO_ANSWERS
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
                    "input": pa.repeat(self._names.index(name), count),
                    "outcome": pa.repeat(int(Outcome.REJECTED), count),
                    "repeat": pa.repeat(False, count),
                    **{column: refusals[column] for column in refusals.column_names},
                }
                tables.append(pa.table(columns, schema=ANSWERS))
            before += part.decoded.records.num_rows
        return _by_event(tables)

    def _count(self, entry: Entry, answers: pa.Table) -> bool:
        """Add an entry to the counts, and say whether it holds anything but plain postings and duplicates."""
        for name, records in entry.events.records.items():
            self.outcomes[name][Outcome.POSTED] += records.num_rows
        for name, count in entry.ignored_fields.items():
            self.ignored_fields[name] += count
        eventful = False
        for position, outcome, is_retry, count in _tally(answers):
            name = self._names[position]
            if is_retry:
                self.retries[name][outcome] += count
            else:
                self.outcomes[name][Outcome.POSTED] -= count
                self.outcomes[name][outcome] += count
            eventful |= outcome is not Outcome.DUPLICATE
        return eventful

    def _evidence(self, arrival: Arrival, answers: pa.Table, now_us: int) -> pa.Table:
        import pyarrow.compute as pc

        unposted = pc.greater_equal(answers["outcome"], int(Outcome.PARKED))
        filed = where(answers, pc.and_not(unposted, answers["repeat"]))
        if filed["row"].null_count:
            filed = filed.filter(pc.is_valid(filed["row"]))
        tables = []
        for name, part in arrival.parts.items():
            own = filed if len(arrival.parts) == 1 else where(filed, pc.equal(filed["input"], self._names.index(name)))
            if own.num_rows:
                rows = own["row"].combine_chunks()
                times = pa.repeat(pa.scalar(now_us, TIMESTAMP.arrow), len(rows))
                originals = part.originals(rows).cast(pa.large_binary())
                tables.append(pa.table([own["event"], part.positions(rows), times, originals], schema=EVIDENCE))
        return _by_event(tables) if tables else _NO_EVIDENCE


def _by_event(tables: Sequence[pa.Table]) -> pa.Table:
    """Of tables that are each in that order."""
    return tables[0] if len(tables) == 1 else pa.concat_tables(tables).sort_by("event")


def revisions_in(snapshot: Mapping[str, pa.Table]) -> tuple[Revision, ...]:
    return decoded(snapshot[HISTORY_TABLE]["revisions"][0].as_py())


def _tally(answers: pa.Table) -> list[tuple[int, Outcome, bool, int]]:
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


def _same_postings(first: Posting, second: Posting) -> bool:
    generated = first.generated_rejects, second.generated_rejects
    return _same(first.answers, second.answers, _VERDICT) and _same(*generated, _GENERATED_VERDICT)


def _same(first: pa.Table | None, second: pa.Table | None, columns: list[str]) -> bool:
    if first is None or second is None:
        return first is second
    return first.num_rows == second.num_rows and all(first[name].equals(second[name]) for name in columns)


def under(prefix: str, tables: Mapping[str, pa.Table]) -> dict[str, pa.Table]:
    return {name.removeprefix(prefix): table for name, table in tables.items() if name.startswith(prefix)}
