"""CREATE CHECK, on each row or on the rows that one event wrote."""

from collections.abc import Iterable

from sqlglot import exp

from postline.views.plan.expressions import Expression, columns_read
from postline.views.plan.program import Check, Element
from postline.views.plan.selects import (
    Aggregate,
    AggregateFunction,
    Allocate,
    Filter,
    Grouping,
    Lookup,
    Running,
    Select,
    Unnest,
    flattened,
    values_of,
)
from postline.views.sql.aggregates import Aggregates
from postline.views.sql.binder import Binder
from postline.views.sql.catalog import Catalog
from postline.views.sql.grouping import bind_group_by
from postline.views.sql.parser import span_of
from postline.views.sql.parts import Parts, references_to
from postline.views.sql.rows import Rows
from postline.views.sql.rules import Rules
from postline.views.sql.scope import Scope
from postline.views.sql.source import Refusal
from postline.views.sql.statements import CheckDefinition

_ROW = -1  # Stands among a view's columns for whether a row is there at all.
_Stale = dict[int, tuple[str, str]]  # By column: the window that is read too early, and the stream that feeds it.


class StaleReads:
    """Finds values that are looked up before the same record's own INSERT INTO rows have reached them."""

    def __init__(self, catalog: Catalog, rules: Rules) -> None:
        self._catalog = catalog
        self._rules = rules
        self._stale: dict[str, _Stale] = {}
        self._totals: set[str] = set()
        for element in catalog.elements.values():
            if _adds_up(element) or not self._totals.isdisjoint(element.sources):
                self._totals.add(element.name)
            selects = () if element.is_window else element.selects
            self._stale[element.name] = {
                column: cause for select in selects for column, cause in self._of_select(select).items()
            }

    def cause(self, element: Element, condition: Expression) -> tuple[str, str] | None:
        stale = self._stale[element.name]
        return _first(stale, condition) or stale.get(_ROW)

    def _of_select(self, select: Select) -> _Stale:
        catalog = self._catalog
        stale = dict(self._stale[select.source])
        width = len(catalog[select.source].columns)
        added: list[tuple[str, str] | None]
        for step in flattened(select.steps):
            match step:
                case Filter():
                    added = []
                    if cause := _first(stale, step.condition):
                        stale[_ROW] = cause
                case Lookup():
                    added = self._of_lookup(step, select, stale)
                case Unnest():
                    added = [None] * len(step.items.type.fields)
                case Running():
                    added = [_first(stale, *step.partition, *values_of(each)) for each in step.aggregates]
                case Allocate():
                    added = [_first(stale, share.amount, share.weight) for share in step.shares]
            stale |= {column: cause for column, cause in enumerate(added, width) if cause}
            width += len(added)
        causes = {column: _first(stale, value) for column, value in enumerate(select.columns)} | {_ROW: stale.get(_ROW)}
        return {column: cause for column, cause in causes.items() if cause}

    def _of_lookup(self, lookup: Lookup, select: Select, stale: _Stale) -> list[tuple[str, str] | None]:
        catalog, window = self._catalog, self._catalog[lookup.window]
        feeders = catalog.origins[window.name]
        late = feeders & self._rules.fed_by(catalog.origins[select.source] - feeders)
        if not _has_sum(lookup.aggregates) and window.name not in self._totals:
            # A row of a declared window is meant to be read as it stood: a hold, before the rule that releases it.
            late = frozenset(name for name in late if not catalog[name].is_window)
        probes = [*(value for _, value in lookup.keys), *([lookup.as_of.value] if lookup.as_of else [])]
        cause = (self._known_as(window), min(late)) if late else _first(stale, *probes)
        return [cause] * len(lookup.aggregates or window.columns)

    def _known_as(self, window: Element) -> str:
        return self._known_as(self._catalog[window.sources[0]]) if window.part_of else window.name


def _has_sum(aggregates: Iterable[Aggregate]) -> bool:
    return any(aggregate.function is AggregateFunction.SUM for aggregate in aggregates)


def _adds_up(element: Element) -> bool:
    """The groups that EXISTS and other subqueries make, to find rows, are no totals."""
    return element.grouping is not None and (not element.part_of or _has_sum(element.grouping.aggregates))


def _first(stale: _Stale, *values: Expression) -> tuple[str, str] | None:
    return next((stale[index] for value in values for index in columns_read(value) if index in stale), None)


def plan_check(definition: CheckDefinition, catalog: Catalog, stale_reads: StaleReads) -> Check:
    element = catalog.find(definition.element)
    binder = Binder(catalog, Scope(), Aggregates(in_check=True))
    binder.scope.add(definition.element, element)
    binder.aggregates.sums_can_be_null = definition.group_by is None
    node = definition.condition.this if type(definition.condition) is exp.Paren else definition.condition
    name, span = definition.name.text, span_of(node)
    condition = binder.condition(node)
    if not binder.saw_aggregate and not definition.group_by:
        if cause := stale_reads.cause(element, condition):
            window, stream = cause
            written = f"changes({stream})" if catalog[stream].is_window else stream
            raise Refusal(
                definition.element.span,
                f"{element.name} looks up {window} before the same record's INSERT INTO {stream} has reached it, so "
                f"this check would judge a stale value. Check a view that reads FROM {written} instead.",
            )
        return Check(name, element.name, condition, span.text)
    if not binder.saw_aggregate:
        raise Refusal(span, "A check with GROUP BY needs an aggregate. To test each row, leave GROUP BY out.")
    if element.is_window:
        raise Refusal(
            span,
            f"A check with an aggregate tests what one event wrote to a stream, and {element.name} is a window. "
            "Put the aggregate in a view, and check that view's column.",
        )
    if definition.group_by and definition.group_by.args.get("all"):
        raise Refusal(span_of(definition.group_by), "A check selects nothing for ALL to stand for. Name the columns.")
    group_by = bind_group_by(definition.group_by, binder, [])
    if definition.group_by and len(group_by.sets) > 1:
        raise Refusal(span_of(definition.group_by), "A check has one set of keys. Write a check for each level.")
    grouping = Grouping(tuple(group_by.keys), tuple(binder.aggregates.references), None, ())
    names = (*group_by.keys.values(), *binder.aggregates.spellings)
    groups = Rows(Parts(catalog, name, span), binder.scope.numbering, element)
    row = [*group_by.keys, *binder.aggregates.references.values()]
    groups.computed, groups.is_summary = dict(zip(row, references_to(row), strict=True)), True
    return Check(name, element.name, groups.read(condition), span.text, grouping, names)
