"""The LOCAL elements that one statement is taken apart into, since each SELECT of a plan is flat."""

from collections.abc import Sequence
from dataclasses import replace

from postline.views.plan.expressions import ColumnRef, Expression
from postline.views.plan.program import Access, Element
from postline.views.plan.selects import Aggregate, AggregateFunction, Grouping, Select, values_of
from postline.views.plan.types import Column, Kind
from postline.views.sql.catalog import Catalog
from postline.views.sql.leniency import with_leniency
from postline.views.sql.rewrites import rewritten_aggregates
from postline.views.sql.source import Refusal, Span


def references_to(values: Sequence[Expression]) -> list[ColumnRef]:
    """The columns of a row that holds these values."""
    return [ColumnRef(index, value.type, value.nullable) for index, value in enumerate(values)]


def columns_for(selected: Sequence[Sequence[Expression]]) -> tuple[Column, ...]:
    """The columns that hold what each of several selects gives."""
    return tuple(
        Column(f"column{number}", given[0].type, any(value.nullable for value in given))
        for number, given in enumerate(zip(*selected, strict=True), 1)
    )


def draft(selects: Sequence[Select], key: Sequence[int] | None) -> Element:
    """An element that has no name yet. It is a stream if `key` is None."""
    columns = columns_for([select.columns for select in selects])
    return Element("", Access.LOCAL, key is not None, columns, tuple(key or ()), tuple(selects))


def grouped(select: Select, keys: Sequence[Expression], aggregates: Sequence[Aggregate]) -> Element:
    """A draft whose columns are the keys and then the aggregates, which read the row that the select's steps give."""
    # The select computes each key and argument once, and the grouping reads them as columns.
    needed = list(dict.fromkeys((*keys, *(value for each in aggregates for value in values_of(each)))))
    inputs = dict(zip(needed, references_to(needed), strict=True))
    row = references_to(keys)
    for aggregate in aggregates:
        is_sure = aggregate.function is AggregateFunction.COUNT or (
            aggregate.function is AggregateFunction.SUM
            and keys
            and aggregate.argument
            and not aggregate.argument.nullable
        )
        row.append(ColumnRef(len(row), aggregate.type, not is_sure))
    totals = rewritten_aggregates(aggregates, inputs.__getitem__)
    grouping = Grouping(tuple(inputs[key] for key in keys), totals, None, tuple(row))
    selects = (replace(select, columns=tuple(needed)),)
    return Element("", Access.LOCAL, True, columns_for([row]), tuple(range(len(keys))), selects, grouping)


class Parts:
    """`owner` is the name that users know: the view, or a rule's target. A fault of a whole part stands at `span`."""

    def __init__(self, catalog: Catalog, owner: str, span: Span) -> None:
        self.catalog, self.owner, self.span = catalog, owner, span

    def add(self, element: Element) -> Element:
        name = self.catalog.name_part(self.owner)
        self.catalog.spend(len(element.columns), self.span)
        # It can have no `missing` of its own, so the windows that it reads speak for it.
        parks = all(source.is_window and source.parks for source in map(self.catalog.__getitem__, element.sources))
        self.catalog.add(self.finish(replace(element, name=name, part_of=self.owner, parks=parks)))
        return self.catalog[name]

    def finish(self, element: Element) -> Element:
        held = [value for select in element.selects for value in select.columns]
        if (element.is_window or element.access is Access.OUTPUT) and any(v.type.kind is Kind.LIST for v in held):
            raise Refusal(
                self.span,
                f"{self.owner} would hold a list, which only an input stream or a LOCAL stream can. "
                "UNNEST the list, or leave it out.",
            )
        return with_leniency(element, map(self.catalog.__getitem__, element.sources))
