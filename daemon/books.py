"""The books: the engine, together with the counts and the register that account for every event given to it.

Posting an arrival gives an Entry, which holds all that is needed to post it again. The books read no clock, do no I/O
but to recall old ids, and may be called by one thread at a time.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

import pyarrow as pa

from postline.adapters.arrivals import Arrival
from postline.daemon.entry import NO_ANSWERS, Entry, evidence_of, refusals_of, same_postings, tally
from postline.daemon.history.revision import Revision, decoded, encoded
from postline.daemon.history.timeline import Timeline
from postline.daemon.interventions import Carried, Intervention
from postline.daemon.register import Register, with_reasons
from postline.daemon.spills import Spills
from postline.daemon.workshop import Workshop
from postline.views.conforming import respelled
from postline.views.engine import Engine
from postline.views.events import Events, Outcome, Posting, Time
from postline.views.operators.clocks import NO_TIME
from postline.views.plan.program import Program
from postline.views.runtime.transfer import Copy
from postline.views.sql.versions import texts_of

HISTORY_TABLE = "history"


class Diverged(Exception):
    """A replay did not give the answers that were logged."""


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

    @property
    def unlisted(self) -> Collection[str]:
        """The inputs whose unposted events other books answer for."""
        return ()

    def post(self, arrival: Arrival, time: Time, *, is_followed: bool = False) -> Entry:
        """A `time.now` that is earlier than the last is taken to equal it. `is_followed` is as in `Engine.post`."""
        carried = arrival.carried(self.register.filed()) if isinstance(arrival, Intervention) else Carried(arrival)
        return self._post(carried, time, is_followed and self.engine.can_defer)

    def _post(self, carried: Carried, time: Time, is_followed: bool = False) -> Entry:
        self.now_us = now_us = max(self.now_us, time.now)
        self.spills.spill(spilled := self.spills.due())
        arrival, time = carried.arrival, time if time.now == now_us else replace(time, now=now_us)
        records = self.engine.conformed(arrival.events.records)  # A program may have been applied since it was decoded.
        events = Events(records, arrival.order, time, self.spills.recall(records), carried.dropped, carried.woken)
        posting = self.engine.post(events, is_followed=is_followed)
        ignored = {name: part.decoded.ignored_fields for name, part in arrival.parts.items()}
        refusals = refusals_of(arrival, self._names, posting.first_event)
        entry = Entry(
            events,
            posting,
            refusals,
            ignored_fields=ignored,
            spilled=spilled,
            withdrawals=carried.withdrawals,
            is_followed=is_followed,
        )
        if entry.withdrawals is not None:
            self.register.withdraw(entry.withdrawals)
        answers, rejects = entry.answers, []
        if self._count(entry, answers):
            entry = replace(entry, evidence=evidence_of(arrival, self._names, answers, now_us))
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
        posting = Posting(self.engine.next_event, NO_ANSWERS, streams, {})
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
        logged, again = entry.posting, self.engine.post(entry.events, entry.posting, is_followed=entry.is_followed)
        if again.first_event != logged.first_event or not same_postings(again, logged):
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

    def _count(self, entry: Entry, answers: pa.Table) -> bool:
        """Add an entry to the counts, and say whether it holds anything but plain postings and duplicates."""
        for name, records in entry.events.records.items():
            self.outcomes[name][Outcome.POSTED] += records.num_rows
        for name, count in entry.ignored_fields.items():
            self.ignored_fields[name] += count
        eventful = False
        for position, outcome, is_retry, count in tally(answers):
            name = self._names[position]
            if is_retry:
                self.retries[name][outcome] += count
            else:
                self.outcomes[name][Outcome.POSTED] -= count
                self.outcomes[name][outcome] += count
            eventful |= outcome is not Outcome.DUPLICATE
        return eventful


def revisions_in(snapshot: Mapping[str, pa.Table]) -> tuple[Revision, ...]:
    return decoded(snapshot[HISTORY_TABLE]["revisions"][0].as_py())


def under(prefix: str, tables: Mapping[str, pa.Table]) -> dict[str, pa.Table]:
    return {name.removeprefix(prefix): table for name, table in tables.items() if name.startswith(prefix)}
