"""Flat branches as one element, whose columns, kind and key are inferred."""

from collections.abc import Sequence
from dataclasses import replace

from postline.views.plan.expressions import Expression, Literal, columns_read
from postline.views.plan.program import Element
from postline.views.plan.selects import Filter, Grouping
from postline.views.plan.types import Column
from postline.views.sql.conversions import FAULTY, NULL, common_type, convert, is_faulty, settle
from postline.views.sql.keys import infer_key
from postline.views.sql.literals import Mistyped
from postline.views.sql.outputs import Branch
from postline.views.sql.parts import columns_for, draft
from postline.views.sql.rows import all_of
from postline.views.sql.source import Refusal


def united(branches: Sequence[Branch], *, keeps_records: bool = False) -> Element:
    """A draft. If it `keeps_records`, it is a window even of streams, whose records are numbered to give it a key."""
    first = branches[0]
    is_window = first.rows.source.is_window
    if len(branches) == 1 and first.rows.groups is first.rows.source and first.rows.source.grouping:
        return _named(_with_own_groups(first, first.rows.source.grouping), first)
    columns = in_common_types(branches)
    for branch in branches[1:]:
        if branch.rows.source.is_window != is_window:
            raise Refusal(
                branch.span, "UNION ALL cannot mix a stream and a window. Give the stream a GROUP BY or a retention."
            )
    key = None
    if is_window or keeps_records:
        keys = [[b.rows.columns[n] for n in b.rows.key] if is_window else [b.rows.number()] for b in branches]
        first.rows.parts.catalog.spend(len(keys) * sum(map(len, keys)), first.span)
        rows = [[settle(output.value) for output in branch.outputs] for branch in branches]
        key, hidden = infer_key(keys, rows, columns)
        columns += hidden
    selects = [branch.rows.select(values[number] for values in columns) for number, branch in enumerate(branches)]
    return _named(draft(selects, key), first)


def in_common_types(branches: Sequence[Branch]) -> list[list[Expression]]:
    """For each column, what each branch gives it."""
    count = len(branches[0].outputs)
    for branch in branches:
        if len(branch.outputs) != count:
            raise Refusal(branch.span, f"This SELECT has {len(branch.outputs)} columns, and the first has {count}.")
    return [_in_common_type(branches, index) for index in range(count)]


def _in_common_type(branches: Sequence[Branch], index: int) -> list[Expression]:
    outputs = [branch.outputs[index] for branch in branches]
    values = [settle(output.value) for output in outputs]
    if not is_faulty(*values):
        try:
            common = common_type(values)
            return [convert(value, common, str(output.span)) for value, output in zip(values, outputs, strict=True)]
        except Mistyped as error:
            first = next(value for value in values if value is not NULL)
            odd = next((n for n, value in enumerate(values) if value is not NULL and value.type != first.type), 0)
            branches[0].rows.parts.catalog.faults.add(outputs[odd].span, f"In column {index + 1} of the UNION: {error}")
    return [FAULTY] * len(values)


def _with_own_groups(branch: Branch, grouping: Grouping) -> Element:
    """Nothing else reads the part that holds the branch's groups, so it can compute the branch's columns itself."""
    rows, groups = branch.rows, branch.rows.source
    rows.parts.catalog.withdraw(groups)
    keys: list[Expression] = [rows.columns[index] for index in groups.key]
    given = [groups.selects[0].columns[index] for key in grouping.keys for index in columns_read(key)]
    constants = {value: key for value, key in zip(given, keys, strict=True) if isinstance(value, Literal)}
    values = [settle(output.value) for output in branch.outputs]
    values = [constants.get(value, value) if isinstance(value, Literal) else value for value in values]
    values += [key for key in keys if key not in values]
    having = all_of(step.condition for step in rows.steps if isinstance(step, Filter))
    grouping = replace(grouping, having=having, columns=tuple(values))
    key = tuple(map(values.index, keys))
    return replace(groups, part_of=None, columns=columns_for([values]), key=key, grouping=grouping)


def _named(element: Element, branch: Branch) -> Element:
    """The columns past the selected ones are hidden."""
    count = len(branch.outputs)
    shown = [replace(c, name=output.name.text) for c, output in zip(element.columns, branch.outputs, strict=False)]
    hidden = [Column(f"_key{n}", c.type, c.nullable, hidden=True) for n, c in enumerate(element.columns[count:], 1)]
    return replace(element, columns=(*shown, *hidden))
