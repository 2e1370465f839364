"""A stream's row finds one row of a window: by its key, or the nearest in one column of its key."""

from postline.views.events import Code
from postline.views.functions.comparison import compare
from postline.views.functions.evaluator import Evaluator
from postline.views.functions.exact import Exact
from postline.views.functions.reason import Phrase, Reason, listing
from postline.views.operators.waits import Awaited, Cause
from postline.views.operators.window import Window
from postline.views.plan.expressions import Function
from postline.views.plan.program import Lookup
from postline.views.plan.types import Type
from postline.views.runtime.buffer import PARKED, Arena
from postline.views.runtime.datum import Datum, DatumVar, Row, joined
from postline.views.runtime.rows import is_live
from postline.views.staging import FALSE, TRUE, Block, Bool, Int, Var, all_of, any_of, block, give, loop, when


class LookupStep:
    def __init__(
        self, arena: Arena, reason: Reason, owner: str, lookup: Lookup, window: Window, awaited: Awaited, leads: bool
    ) -> None:
        """It `leads` if what it finds decides what another lookup, which can park, looks for."""
        self._leads, self._parks = leads, window.element.parks and not lookup.outer
        self.owner, self.window = owner, window
        self._reason, self._lookup, self._awaited = reason, lookup, awaited
        self.cause = Cause(window, lookup) if leads or self._parks else None
        self._ordering = window.ordered_by(lookup.as_of.column) if lookup.as_of else None
        self.found, self.missed = arena.cell(), arena.cell()

    def extend(self, row: Row) -> Row:
        """The row and what it found. Gives a status if an inner lookup finds nothing."""
        lookup, element = self._lookup, self.window.element
        evaluate = Evaluator(self._reason, self.owner, row)
        values = [evaluate(value) for _, value in lookup.keys]
        moment = evaluate(lookup.as_of.value) if lookup.as_of else None
        null = any_of(value.null for value in filter(None, [*values, moment]))
        sought = self._describe(values, moment)
        if not lookup.outer:
            self._reason.reject(
                null, Code.BAD_VALUE, f"{self.owner} cannot look up a NULL in {element.name}: ", *sought
            )
        stored = [_as_key(v, element.columns[column].type) for (column, _), v in zip(lookup.keys, values, strict=True)]
        key, possible = [value for value, _ in stored], ~null & all_of(fits for _, fits in stored)
        if self.cause and self._leads:
            self._awaited.note(*self.cause.sought(key, moment))
        result = [DatumVar(column.type, nullable=lookup.outer or column.nullable) for column in element.columns]
        with block() as finding:
            with when(possible, likely=True):
                if moment:
                    self._nearest(key, moment, row, result, finding)
                else:
                    self._accept(self.window.table.find(key), row, result, finding)
            self.missed.value += 1
            if self.cause and not self._leads:
                self._awaited.note(*self.cause.sought(key, moment))
            if not lookup.outer:
                passing = " that passes the rest of the ON" if lookup.condition else ""
                self._reason.say(f"{self.owner} found no row in {element.name} for ", *sought, passing)
                give(PARKED if self._parks else Code.KEY_MISSING)
        return joined(row, [column.value for column in result])

    def _describe(self, values: Row, moment: Datum | None) -> list[Phrase]:
        columns = self.window.element.columns
        phrases = [*listing((columns[column].name for column, _ in self._lookup.keys), values)]
        return [*phrases, " as of " if phrases else "the moment ", moment] if moment else phrases or ["this event"]

    def _accept(self, candidate: Int, row: Row, result: list[DatumVar], finding: Block) -> None:
        """Leave the block, if this row will do."""
        record = self.window.table.at(candidate)
        with block() as judging:
            judging.leave(~is_live(record), likely=None if self._lookup.outer else False)
            shown = self.window.show(record, judging)
            if self._lookup.condition:
                judging.leave(~Evaluator(self._reason, self.owner, joined(row, shown))(self._lookup.condition).is_true)
            for column, value in zip(result, shown, strict=True):
                column.value = value
            self.found.value += 1
            finding.leave()

    def _nearest(self, key: Row, moment: Datum, row: Row, result: list[DatumVar], finding: Block) -> None:
        """Try the rows that satisfy the inequality, the nearest first."""
        as_of, ordering, table = self._lookup.as_of, self._ordering, self.window.table
        if as_of is None or ordering is None:
            raise TypeError("not an ASOF lookup")
        backwards = as_of.comparison in (Function.GREATER, Function.GREATER_OR_EQUAL)
        column, group = self.window.stored_index(as_of.column), ordering.group(key)

        def is_early(node: Int) -> Bool:
            value = table.at(node).get(column)
            satisfies = compare(as_of.comparison, moment, value)
            return value.null | (satisfies if backwards else ~satisfies)

        candidate = Var(ordering.split(group, is_early)[0 if backwards else 1])
        with loop() as trying:
            tried = candidate.value
            trying.leave((tried == 0) | table.at(tried).get(column).null)
            self._accept(tried, row, result, finding)
            candidate.value = ordering.neighbour(group["root"], tried, backwards)


def _as_key(value: Datum, kind: Type) -> tuple[Datum, Bool]:
    """A value in a key column's type, and whether the column can hold it exactly."""
    if value.type == kind:
        return value.canonical().not_null(), TRUE
    stored, fits = Exact.of(value).as_datum(kind, FALSE)
    return stored, fits & compare(Function.EQUAL, stored, value)
