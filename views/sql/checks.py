"""CREATE CHECK, on each row or on the rows that one event wrote."""

from sqlglot import exp

from postline.views.plan.expressions import Expression, columns_read
from postline.views.plan.program import Check, Element
from postline.views.plan.selects import Filter, Grouping, Select
from postline.views.sql.aggregates import Aggregates
from postline.views.sql.binder import Binder
from postline.views.sql.catalog import Catalog
from postline.views.sql.grouping import Group, group_keys
from postline.views.sql.parser import span_of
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
        for element in catalog.elements.values():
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
        for step in select.steps:
            if isinstance(step, Filter):
                if cause := _first(stale, step.condition):
                    stale[_ROW] = cause
                continue
            window = catalog[step.window]
            feeders = catalog.origins[window.name]
            late = feeders & self._rules.fed_by(catalog.origins[select.source] - feeders)
            probes = [*(value for _, value in step.keys), *([step.as_of.value] if step.as_of else [])]
            if cause := (window.name, min(late)) if late else _first(stale, *probes):
                stale |= dict.fromkeys(range(width, width + len(window.columns)), cause)
            width += len(window.columns)
        causes = {column: _first(stale, value) for column, value in enumerate(select.columns)} | {_ROW: stale.get(_ROW)}
        return {column: cause for column, cause in causes.items() if cause}


def _first(stale: _Stale, *values: Expression) -> tuple[str, str] | None:
    return next((stale[index] for value in values for index in columns_read(value) if index in stale), None)


def plan_check(definition: CheckDefinition, catalog: Catalog, stale_reads: StaleReads) -> Check:
    element = catalog.find(definition.element)
    binder = Binder(catalog, Scope(), Aggregates(in_check=True))
    binder.scope.add(definition.element, element)
    binder.aggregates.has_keys = definition.group_by is not None
    node = definition.condition.this if type(definition.condition) is exp.Paren else definition.condition
    name, span = definition.name.text, span_of(node)
    condition = binder.condition(node)
    if not binder.saw_aggregate and not definition.group_by:
        if cause := stale_reads.cause(element, condition):
            window, stream = cause
            raise Refusal(
                definition.element.span,
                f"{element.name} looks up {window} before the same record's INSERT INTO {stream} has reached it, so "
                f"this check would judge a stale value. Check a view that reads FROM {stream} instead.",
            )
        return Check(name, element.name, condition, span.text)
    if not binder.saw_aggregate:
        raise Refusal(span, "A check with GROUP BY needs SUM or COUNT. To test each row, leave GROUP BY out.")
    if element.is_window:
        raise Refusal(
            span,
            f"A check with an aggregate tests what one event wrote to a stream, and {element.name} is a window. "
            "Put the aggregate in a view, and check that view's column.",
        )
    if definition.group_by and definition.group_by.args.get("all"):
        raise Refusal(span_of(definition.group_by), "A check selects nothing for ALL to stand for. Name the columns.")
    keys = group_keys(definition.group_by, binder, [])
    grouping = Grouping(tuple(keys), tuple(binder.aggregates.references), None, ())
    names = (*keys.values(), *binder.aggregates.spellings)
    return Check(name, element.name, Group(list(keys), binder).read(condition), span.text, grouping, names)
