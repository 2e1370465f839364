"""A stream's row finds rows of a window: by its key, by part of its key, or the nearest in one column."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from postline.views.events import Code
from postline.views.functions.comparison import compare
from postline.views.functions.evaluator import Evaluator
from postline.views.functions.exact import Exact
from postline.views.functions.reason import Phrase, listing
from postline.views.functions.site import Site
from postline.views.operators.missing_keys import names_missing_key, spell_key
from postline.views.operators.totals import Totals
from postline.views.operators.waits import Awaited, Cause
from postline.views.operators.window import Window
from postline.views.plan.expressions import Function
from postline.views.plan.selects import AsOf, Lookup
from postline.views.plan.types import Type
from postline.views.runtime.buffer import PARKED
from postline.views.runtime.datum import Datum, DatumVar, Row, joined
from postline.views.runtime.ordering import Ordering, Sort
from postline.views.runtime.rows import is_live
from postline.views.staging import FALSE, TRUE, Bool, Int, Var, all_of, any_of, block, give, loop, select, when


class LookupStep:
    def __init__(self, site: Site, lookup: Lookup, window: Window, awaited: Awaited, leads: bool) -> None:
        """It `leads` if what it finds decides what another lookup, which can park, looks for."""
        self.owner, self.window, self.lookup = site.owner, window, lookup
        self._site, self._awaited, self._leads = site, awaited, leads
        self._parks = window.element.parks and lookup.must_find
        self.cause = Cause(window, lookup) if leads or self._parks else None
        self.found, self.missed = site.arena.cell(), site.arena.cell()
        self._totals = Totals(site, (), lookup.aggregates) if lookup.aggregates else None
        self._keys = sorted(lookup.keys, key=lambda pair: window.element.key.index(pair[0]))
        group_key = [window.stored_index(column) for column, _ in self._keys]
        sorts = [Sort(window.stored_index(lookup.as_of.column))] if lookup.as_of else []
        self.by_whole_key = len(group_key) == len(window.element.key)
        self.ordering = None if self.by_whole_key else window.table.ordered(group_key, sorts)

    @contextmanager
    def apply(self, row: Row) -> Iterator[Row]:
        if self._totals is None:
            with self._each_extended(row) as extended:
                yield extended
            return
        group = self._totals.scratch()
        with self._each_extended(row) as extended:
            self._totals.fold(group, [], extended)
        self._totals.finish(group)
        yield joined(row, self._totals.read(group))

    @contextmanager
    def _each_extended(self, row: Row) -> Iterator[Row]:
        lookup, evaluate, element = self.lookup, Evaluator(self._site, row), self.window.element
        values = [evaluate(value) for _, value in self._keys]
        moment = evaluate(lookup.as_of.value) if lookup.as_of else None
        null, sought = any_of(value.null for value in filter(None, [*values, moment])), self._describe(values, moment)
        if lookup.must_find:
            words = f"{self.owner} cannot look up a NULL in {element.title}: "
            self._site.reason.reject(null, Code.BAD_VALUE, words, *sought)
        stored = [as_key(v, element.columns[column].type) for (column, _), v in zip(self._keys, values, strict=True)]
        key, hopeless = [value for value, _ in stored], null | ~all_of(fits for _, fits in stored)
        if self.cause and self._leads:
            self._awaited.note(*self.cause.sought(key, moment))
        if lookup.cross:
            self._awaited.forbidden.value = Int.of(1)
        next_candidate, any_found = self._candidates(key, moment, hopeless), Var(FALSE)
        result = [DatumVar(column.type, nullable=lookup.outer or column.nullable) for column in element.columns]
        uses = self.window.uses.get(lookup)
        with loop() as scanning:
            candidate = next_candidate()
            with when(candidate == 0, likely=False if lookup.must_find and self.by_whole_key else None):
                scanning.leave(any_found.value)
                if uses and moment and not lookup.must_find:
                    uses.note_miss(moment)
                self._miss(key, moment, hopeless, sought)
                scanning.leave(Bool.of(not lookup.outer))
            with when(candidate != 0):
                if uses and moment:
                    uses.note(candidate, moment)
                if lookup.scans(element.key):
                    self._site.fan_out()
                scanning.repeat(~self._accept(candidate, row, result))
                self.found.value += (~any_found.value).as_int()
            any_found.value = TRUE
            yield joined(row, [column.value for column in result])
            scanning.leave(Bool.of(self.by_whole_key or lookup.as_of is not None))

    def _describe(self, values: Row, moment: Datum | None) -> list[Phrase]:
        columns = self.window.element.columns
        phrases = [*listing((columns[column].name for column, _ in self._keys), values)]
        return [*phrases, " as of " if phrases else "the moment ", moment] if moment else phrases or ["this event"]

    def _miss(self, key: Row, moment: Datum | None, hopeless: Bool, sought: list[Phrase]) -> None:
        self.missed.value += 1
        if self.cause and not self._leads:
            self._awaited.note(*self.cause.sought(key, moment))
        if self.lookup.must_find:
            passing = " that passes the rest of the ON" if self.lookup.condition else ""
            self._site.reason.say(f"{self.owner} found no row in {self.window.element.title} for ", *sought, passing)
            self._awaited.missed_key.say()
            if names_missing_key(self.window.element, self.lookup):
                with when(~hopeless):
                    self._awaited.missed_key.say(*spell_key(self.window.element, key))
            parks = Bool.of(self._parks) & (self._awaited.forbidden.value == 0)
            give(select(parks, Int.of(PARKED), Int.of(Code.KEY_MISSING)))

    def _accept(self, candidate: Int, row: Row, result: list[DatumVar]) -> Bool:
        record, accepted = self.window.table.at(candidate), Var(FALSE)
        with block() as judging:
            judging.leave(~is_live(record), likely=False)
            shown = self.window.show(record, judging)
            if self.lookup.condition:
                judging.leave(~Evaluator(self._site, joined(row, shown))(self.lookup.condition).is_true)
            for column, value in zip(result, shown, strict=True):
                column.value = value
            accepted.value = TRUE
        return accepted.value

    def _candidates(self, key: Row, moment: Datum | None, hopeless: Bool) -> Callable[[], Int]:
        """Stages the step to the next row that might do, which is 0 from the last on."""
        if self.ordering and self.lookup.as_of and moment:
            return self._nearest_first(self.ordering, self.lookup.as_of, key, moment, hopeless)
        if self.ordering:
            return self.ordering.cursor(key, unless=hopeless).next
        pending = Var(select(hopeless, Int.of(0), self.window.table.find(key)))

        def once() -> Int:
            candidate, pending.value = pending.value, Int.of(0)
            return candidate

        return once

    def _nearest_first(
        self, ordering: Ordering, as_of: AsOf, key: Row, moment: Datum, hopeless: Bool
    ) -> Callable[[], Int]:
        table, column, group = self.window.table, self.window.stored_index(as_of.column), ordering.group(key)
        backwards = as_of.comparison in (Function.GREATER, Function.GREATER_OR_EQUAL)

        def is_early(node: Int) -> Bool:
            value = table.at(node).get(column)
            satisfies = compare(as_of.comparison, moment, value)
            return value.null | (satisfies if backwards else ~satisfies)

        candidate = Var(select(hopeless, Int.of(0), ordering.split(group, is_early)[0 if backwards else 1]))
        was_tried = Var(FALSE)

        def step() -> Int:
            with when(was_tried.value, likely=False):
                candidate.value = ordering.neighbour(group["root"], candidate.value, backwards)
            was_tried.value = TRUE
            return select(table.at(candidate.value).get(column).null, Int.of(0), candidate.value)

        return step


def as_key(value: Datum, kind: Type) -> tuple[Datum, Bool]:
    """A value in a key column's type, and whether the column can hold it exactly."""
    if value.type == kind:
        return value.canonical().not_null(), TRUE
    stored, fits = Exact.of(value).as_datum(kind, FALSE)
    return stored, fits & compare(Function.EQUAL, stored, value)
