"""A change that no event made cannot be refused, so where one can arrive, what cannot be computed is NULL."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from postline.views.plan.expressions import Call, ColumnRef, Expression
from postline.views.plan.program import Element
from postline.views.plan.selects import AggregateFunction, Select
from postline.views.sql.rewrites import rewritten_aggregates, rewritten_order, rewritten_step


def changes_unrefusably(element: Element) -> bool:
    return element.is_window and bool(element.lenient or element.retention or element.closes_at)


def with_leniency(element: Element, sources: Iterable[Element]) -> Element:
    """The element, marked lenient if it is, with all that may then be NULL marked nullable."""
    has_one_row = element.grouping and not element.grouping.keys
    is_lenient = element.is_window and (has_one_row or any(map(changes_unrefusably, sources)))
    return made_lenient(element, {}) if is_lenient else element


def made_lenient(element: Element, widened: Mapping[str, Element]) -> Element:
    """`widened` are the sources that have gained nullable columns since the element was planned."""
    grouping, top, join = element.grouping, element.top, element.join
    nulls = {name: [column.nullable for column in source.columns] for name, source in widened.items()}
    selects = tuple(
        Select(
            each.source,
            tuple(rewritten_step(step, of_source) for step in each.steps),
            tuple(map(of_source, each.columns)),
        )
        for each in element.selects
        for of_source in [partial(_relaxed, nullable=nulls.get(each.source, ()))]
    )
    nullable = [any(value.nullable for value in given) for given in zip(*(s.columns for s in selects), strict=True)]
    of_selected = partial(_relaxed, nullable=nullable)
    if grouping:
        keys = tuple(map(of_selected, grouping.keys))
        totals = [aggregate.function is not AggregateFunction.COUNT for aggregate in grouping.aggregates]
        of_group = partial(_relaxed, nullable=[*(key.nullable for key in keys), *totals])
        grouping = replace(
            grouping,
            keys=keys,
            aggregates=rewritten_aggregates(grouping.aggregates, of_selected),
            having=grouping.having and of_group(grouping.having),
            columns=tuple(map(of_group, grouping.columns)),
        )
        nullable = [value.nullable for value in grouping.columns]
    if top:
        top = replace(
            top, partition=tuple(map(of_selected, top.partition)), order=rewritten_order(top.order, of_selected)
        )
    if join:
        left, right = nulls.get(join.left, []), nulls.get(join.right, [])
        nullable = [*left, *[False] * (len(element.columns) - 2 - len(left) - len(right)), *right]
        equal = tuple((_relaxed(first, left), _relaxed(second, right)) for first, second in join.equal)
        join = replace(join, equal=equal, condition=join.condition and _relaxed(join.condition, nullable))
    columns = tuple(
        replace(column, nullable=column.nullable or any(nullable[index : index + 1]))
        for index, column in enumerate(element.columns)
    )
    return replace(element, columns=columns, selects=selects, grouping=grouping, top=top, join=join, lenient=True)


def _relaxed(value: Expression, nullable: Sequence[bool] = ()) -> Expression:
    if isinstance(value, Call):
        return replace(value, arguments=tuple(_relaxed(each, nullable) for each in value.arguments), nullable=True)
    if isinstance(value, ColumnRef) and nullable and nullable[value.index]:
        return replace(value, nullable=True)
    return value
