"""What passes from the extract phase to the format phase: a window on each side.

A partial's rows are absolute, so sending one twice changes nothing. Its columns are named by their places.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from postline.views.plan.derived import references
from postline.views.plan.expressions import Call, ColumnRef, Expression, Function, Literal
from postline.views.plan.program import Access, Element
from postline.views.plan.selects import Aggregate, AggregateFunction, Grouping, Select, SortKey
from postline.views.plan.types import BIGINT, BOOLEAN, HUGEINT, Column

SHARD = "_shard"
_ZERO = Literal(0, BIGINT)


def partial_name(element: Element) -> str:
    """No name of the user's starts with an underscore, and those of the compiler's parts end with a number."""
    return f"_{element.name}_partial"


def received(partial: Element) -> Element:
    """The format phase's input, which has the rows of every shard.

    A log holds an input's records, so its shape cannot change. A partial of another shape is another input.
    """
    columns = (Column(SHARD, BIGINT, nullable=False), *partial.columns)
    key = (0, *(column + 1 for column in partial.key))
    shape = hashlib.sha256(repr([key, [(str(each.type), each.nullable) for each in columns]]).encode()).hexdigest()
    return Element(f"{partial.name}_{shape[:8]}_in", Access.INPUT, True, columns, key, part_of=partial.part_of)


def _of_all_shards(partial: Element) -> Select:
    return Select(received(partial).name, (), references(received(partial))[1:])


def _columns(values: Sequence[Expression], key: Sequence[int]) -> tuple[Column, ...]:
    return tuple(Column(f"column{n + 1}", each.type, each.nullable or n not in key) for n, each in enumerate(values))


def handed_over(window: Element) -> tuple[Element, Element]:
    """A sharded window's own rows as a partial, and the window that stands for it in the format phase."""
    row = references(window)
    selects = (Select(window.name, (), row),)
    partial = Element(partial_name(window), Access.OUTPUT, True, _columns(row, window.key), window.key, selects)
    partial = replace(partial, part_of=window.title, lenient=window.lenient)
    select = Select(received(partial).name, (), tuple(replace(value, index=value.index + 1) for value in row))
    return partial, Element(
        window.name, Access.LOCAL, True, window.columns, window.key, (select,), part_of=window.part_of
    )


def folded(view: Element, grouping: Grouping) -> tuple[Element, Element]:
    """A grouping across keys as each shard's partial totals, and as the view of those.

    The view's counts are still to be narrowed, by `with_counts`. A DISTINCT value is one more key of the partial.
    """
    distinct = (each.argument for each in grouping.aggregates if each.distinct and each.argument)
    keys = [*grouping.keys, *(value for value in dict.fromkeys(distinct) if value not in grouping.keys)]
    row = [ColumnRef(n, key.type, key.nullable) for n, key in enumerate(keys)]
    totals: dict[Aggregate, ColumnRef] = {}

    def kept(total: Aggregate) -> ColumnRef:
        return totals.setdefault(total, ColumnRef(len(keys) + len(totals), total.type, True))

    merging = tuple(
        replace(each, argument=row[keys.index(each.argument)])
        if each.distinct and each.argument
        else _merged(each, kept)
        for each in grouping.aggregates
    )
    values = (*row, *totals.values())
    partial = Element(
        partial_name(view),
        Access.OUTPUT,
        True,
        _columns(values, range(len(keys))),
        tuple(range(len(keys))),
        view.selects,
        Grouping(tuple(keys), tuple(totals), None, values),
        lenient=view.lenient,
        part_of=view.title,
    )
    merged = replace(grouping, keys=tuple(row[: len(grouping.keys)]), aggregates=merging)
    return partial, replace(view, selects=(_of_all_shards(partial),), grouping=merged)


def _merged(total: Aggregate, kept: Callable[[Aggregate], ColumnRef]) -> Aggregate:
    if total.function is AggregateFunction.SUM:
        return replace(total, argument=kept(total))
    if total.function is AggregateFunction.COUNT:
        return Aggregate(AggregateFunction.SUM, kept(total), HUGEINT)
    if total.function is AggregateFunction.LAST:  # Its order leaves no tie to arrival, or it has been refused.
        order = tuple(SortKey(key.value, not key.descending, not key.nulls_first) for key in total.order)
        total = replace(total, function=AggregateFunction.FIRST, order=order)
    value = kept(total)
    order = tuple(
        replace(key, value=kept(replace(total, argument=key.value, type=key.value.type))) for key in total.order
    )
    passing = total.filter and Call(Function.CASE, (total.filter, _ZERO, Literal(None, BIGINT)), BIGINT, True)
    has_rows = Call(Function.GREATER, (kept(Aggregate(AggregateFunction.COUNT, passing, BIGINT)), _ZERO), BOOLEAN, True)
    return replace(total, argument=value, order=order, filter=has_rows)


def with_counts(merged: Element, original: Element) -> Element:
    """A count is the sum of the shards' counts, which is wider, and NULL while there are none."""
    if not (grouping := merged.grouping) or not original.grouping:
        return merged
    totals = enumerate(original.grouping.aggregates, len(grouping.keys))
    counts = {n for n, each in totals if each.function is AggregateFunction.COUNT and not each.distinct}

    def narrowed(value: Expression) -> Expression:
        if isinstance(value, Call):
            return replace(value, arguments=tuple(map(narrowed, value.arguments)))
        if isinstance(value, ColumnRef) and value.index in counts:
            cast = Call(Function.CAST, (ColumnRef(value.index, HUGEINT, True),), BIGINT, True)
            return Call(Function.COALESCE, (cast, _ZERO), BIGINT, False)
        return value

    values = tuple(map(narrowed, grouping.columns))
    columns = (
        old if not value.nullable else new
        for value, new, old in zip(values, merged.columns, original.columns, strict=True)
    )
    having = grouping.having and narrowed(grouping.having)
    return replace(merged, columns=tuple(columns), grouping=replace(grouping, having=having, columns=values))
