"""INSERT INTO: a posting rule for each SELECT, from a stream into a stream."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from postline.views.plan.expressions import Expression, Literal
from postline.views.plan.program import Element, Rule
from postline.views.sql.catalog import Catalog, column_index
from postline.views.sql.conversions import UNKNOWN, is_faulty, store
from postline.views.sql.selects import Branch, plan_branches
from postline.views.sql.source import Abandoned, Refusal
from postline.views.sql.statements import Insert


class Rules:
    def __init__(self, catalog: Catalog) -> None:
        self.all: list[Rule] = []
        self._catalog = catalog
        self._targets: dict[str, set[str]] = defaultdict(set)  # By the declared stream whose records cause the rows.

    def add(self, insert: Insert) -> None:
        faults = self._catalog.faults
        target, branches = None, []
        with faults.recovering():
            target = _target(insert, self._catalog)
        with faults.recovering():
            branches = plan_branches(insert.query, self._catalog)
        if target is None:
            raise Abandoned
        indexes = _filled_columns(insert, target)
        for branch in branches:
            with faults.recovering():
                rule = _plan_rule(branch, target, indexes)
                origins = self._catalog.origins[branch.source.name]
                if origins & {target.name, *self.fed_by([target.name])}:
                    raise Refusal(
                        insert.target.span,
                        f"This rule makes {target.name} feed itself. Such a loop needs max_depth, which is not "
                        "supported. INSERT INTO a second stream, and unite the two in a view.",
                    )
                self.all.append(rule)
                for origin in origins:
                    self._targets[origin].add(target.name)

    def fed_by(self, streams: Iterable[str]) -> set[str]:
        """The streams that a record of these reaches through one or more rules."""
        reached: set[str] = set()
        pending = list(streams)
        while pending:
            new = self._targets[pending.pop()] - reached
            reached |= new
            pending += new
        return reached


def _target(insert: Insert, catalog: Catalog) -> Element:
    target, span = catalog.find(insert.target), insert.target.span
    if target.selects:
        raise Refusal(
            span, f"{target.name} is a view, whose rows are computed. Add a UNION ALL to it, or use a STREAM."
        )
    if target.is_window:
        raise Refusal(span, f"INSERT INTO a window is not supported. Make {target.name} a view with GROUP BY.")
    if target.key:
        raise Refusal(
            span, f"The PRIMARY KEY of {target.name} is for records from outside. INSERT INTO a stream without one."
        )
    return target


def _filled_columns(insert: Insert, target: Element) -> list[int]:
    if insert.columns is None:
        return list(range(len(target.columns)))
    indexes: list[int] = []
    for name in insert.columns:
        if (index := column_index(target, name)) in indexes:
            raise Refusal(name.span, f"The column {name} is listed twice. Keep one.")
        indexes.append(index)
    if absent := [column.name for n, column in enumerate(target.columns) if not column.nullable and n not in indexes]:
        raise Refusal(insert.target.span, f"This rule leaves out {', '.join(absent)}, declared NOT NULL. Give a value.")
    return indexes


def _plan_rule(branch: Branch, target: Element, indexes: list[int]) -> Rule:
    if branch.group or branch.source.is_window:
        what = "A SELECT that aggregates" if branch.group else branch.source.name
        raise Refusal(branch.span, f"{what} is a window, and a rule reads a stream. SELECT from a stream, and JOIN it.")
    if len(branch.outputs) != len(indexes):
        names = ", ".join(target.columns[index].name for index in indexes)
        raise Refusal(branch.span, f"This SELECT has {len(branch.outputs)} columns, for {len(indexes)}: {names}.")
    catalog = branch.binder.catalog
    catalog.spend(len(target.columns), branch.span)
    values: list[Expression] = [Literal(None, column.type) for column in target.columns]
    for index, output in zip(indexes, branch.outputs, strict=True):
        column = target.columns[index]
        if column.type == UNKNOWN or is_faulty(output.value):
            continue
        if isinstance(output.value, Literal) and output.value.nullable and not column.nullable:
            catalog.faults.add(output.span, f"{column.name} is declared NOT NULL. Give a value.")
        stored = partial(store, target=column.type, sql=str(output.span))
        values[index] = branch.binder.attempt(output.span, stored, output.value)
    return Rule(target.name, branch.select(values))
