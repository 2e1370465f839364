"""Streams and windows as declared, and views, whose columns, kind and key are inferred.

Every row of a window has a key. Where a SELECT leaves part of it out, a hidden column carries that part.
"""

from dataclasses import replace

from postline.views.plan.expressions import ColumnRef, Expression, Literal
from postline.views.plan.program import Access, Element, Grouping
from postline.views.plan.types import DOUBLE, Column
from postline.views.sql.catalog import Catalog, column_index
from postline.views.sql.conversions import FAULTY, NULL, common_type, convert, is_faulty, settle
from postline.views.sql.grouping import Group
from postline.views.sql.limits import COLUMNS_MAX
from postline.views.sql.literals import Mistyped, integer
from postline.views.sql.selects import Branch, plan_branches
from postline.views.sql.source import Refusal
from postline.views.sql.statements import Declaration, View


def plan_declaration(declaration: Declaration, catalog: Catalog) -> Element:
    name, definitions = declaration.name, declaration.columns
    if not 1 <= len(definitions) <= COLUMNS_MAX:
        raise Refusal(name.span, f"{name} must have 1 to {COLUMNS_MAX:,} columns.")
    catalog.check_column_names(column.name for column in definitions)
    columns = tuple(Column(column.name.text, column.type, not column.not_null) for column in definitions)
    element = Element(name.text, declaration.access, declaration.is_window, columns)
    if not declaration.keys:
        if element.is_window:
            raise Refusal(name.span, f"The window {name} needs a PRIMARY KEY. For records without one, use a STREAM.")
        return element
    span, names = declaration.keys[-1]
    if len(declaration.keys) > 1:
        raise Refusal(span, f"{name} already has a key. For a key of several columns, write PRIMARY KEY (a, b).")
    if not element.is_window and element.access is not Access.INPUT:
        catalog.faults.add(span, "A stream's PRIMARY KEY recognises repeated input, so only an INPUT stream has one.")
        return element
    key = tuple(column_index(element, column) for column in names)
    if len(set(key)) < len(key):
        raise Refusal(span, "This key names a column twice. Keep one.")
    columns = tuple(replace(column, nullable=False) if i in key else column for i, column in enumerate(columns))
    return replace(element, columns=columns, key=key)


def plan_view(view: View, catalog: Catalog) -> Element:
    branches = plan_branches(view.query, catalog)
    first = branches[0]
    catalog.check_column_names(output.name for output in first.outputs)
    names = [output.name.text for output in first.outputs]
    if len(branches) == 1 and first.group:
        return _grouped(view.name.text, view.access, names, first, first.group)
    for branch in branches[1:]:
        if len(branch.outputs) != len(names):
            raise Refusal(
                branch.span, f"This SELECT has {len(branch.outputs)} columns, and the first has {len(names)}."
            )
        if _is_window(branch) != _is_window(first):
            raise Refusal(branch.span, "UNION ALL cannot mix a stream and a window. Give the stream a GROUP BY.")
    branches = [_flatten(branch, f"_{view.name}_{number}", catalog) for number, branch in enumerate(branches, 1)]
    rows = [[settle(output.value) for output in branch.outputs] for branch in branches]
    united = [_unite([row[index] for row in rows], branches, index, catalog) for index in range(len(names))]
    key = _union_key(branches, rows, united) if _is_window(first) else []
    catalog.spend(len(united) * len(branches), first.span)
    selects = tuple(branch.select([values[n] for values in united]) for n, branch in enumerate(branches))
    return Element(view.name.text, view.access, _is_window(first), _columns(names, united), tuple(key), selects)


def _is_window(branch: Branch) -> bool:
    return branch.source.is_window or branch.group is not None


def _columns(names: list[str], values: list[list[Expression]]) -> tuple[Column, ...]:
    """`values` has, for each column, what each branch gives it. The columns past the names are hidden."""
    hidden = [f"_key{number}" for number in range(1, len(values) - len(names) + 1)]
    return tuple(
        Column(name, given[0].type, any(value.nullable for value in given), hidden=index >= len(names))
        for index, (name, given) in enumerate(zip(names + hidden, values, strict=True))
    )


def _grouped(name: str, access: Access, names: list[str], branch: Branch, group: Group) -> Element:
    values = [group.read(settle(output.value)) for output in branch.outputs]
    values += [key for key in group.keys.values() if key not in values]
    aggregates = list(branch.binder.aggregates.references)
    # The select computes each key and argument once, and the grouping reads them as columns.
    needed = dict.fromkeys((*group.keys, *(aggregate.argument for aggregate in aggregates if aggregate.argument)))
    inputs = {value: ColumnRef(index, value.type, value.nullable) for index, value in enumerate(needed)}
    grouping = Grouping(
        keys=tuple(inputs[key] for key in group.keys),
        aggregates=tuple(replace(each, argument=each.argument and inputs[each.argument]) for each in aggregates),
        having=branch.having and group.read(branch.having),
        columns=tuple(values),
    )
    columns = _columns(names, [[value] for value in values])
    key = tuple(values.index(reference) for reference in group.keys.values())
    return Element(name, access, True, columns, key, (branch.select(list(inputs)),), grouping)


def _flatten(branch: Branch, name: str, catalog: Catalog) -> Branch:
    """Move a grouped branch into an element of its own, and read that. Constants stay, since they may tell branches apart."""
    if not branch.group:
        return branch
    inner = _grouped(
        name, Access.LOCAL, [f"column{n}" for n in range(1, len(branch.outputs) + 1)], branch, branch.group
    )
    catalog.add(inner)
    outputs = [
        output
        if isinstance(output.value, Literal) and index not in inner.key
        else replace(output, value=ColumnRef(index, column.type, column.nullable))
        for index, (output, column) in enumerate(zip(branch.outputs, inner.visible_columns, strict=True))
    ]
    return replace(branch, source=inner, steps=(), outputs=outputs, group=None, having=None)


def _unite(values: list[Expression], branches: list[Branch], index: int, catalog: Catalog) -> list[Expression]:
    """Give one column the same type in each branch."""
    if not is_faulty(*values):
        try:
            common = common_type(values)
            spellings = (str(branch.outputs[index].span) for branch in branches)
            return [convert(value, common, sql) for value, sql in zip(values, spellings, strict=True)]
        except Mistyped as error:
            first = next(value for value in values if value is not NULL)
            odd = next((n for n, value in enumerate(values) if value is not NULL and value.type != first.type), 0)
            catalog.faults.add(branches[odd].outputs[index].span, f"In column {index + 1} of the UNION ALL: {error}")
    return [FAULTY] * len(values)


def _union_key(branches: list[Branch], rows: list[list[Expression]], united: list[list[Expression]]) -> list[int]:
    """The key of a view of windows. What it needs besides the selected columns is appended to `united`."""
    key = []
    if len(branches) > 1:
        labels = (
            n for n, values in enumerate(united) if len({v for v in values if isinstance(v, Literal)}) == len(values)
        )
        key.append(next(labels, len(united)))
        if key[0] == len(united):
            united.append([integer(number) for number in range(1, len(branches) + 1)])
    parts: list[list[Expression]] = [
        [
            ColumnRef(index, column.type, column.nullable)
            for index, column in zip(source.key, source.key_columns, strict=True)
        ]
        for source in (branch.source for branch in branches)
    ]
    shown: list[set[Expression]] = [set() for _ in branches]
    for number, branch_parts in enumerate(parts):
        for part in branch_parts:
            if part in shown[number]:
                continue
            index = _shared_column(part, number, rows, parts, united)
            if index is None:
                index = len(united)
                united.append([part if n == number else Literal(None, part.type) for n in range(len(branches))])
                branches[0].binder.catalog.spend(len(branches), branches[number].span)
            else:
                for row, seen in zip(rows, shown, strict=True):
                    seen.add(row[index])
            key.append(index)
    return key


def _shared_column(
    part: Expression,
    number: int,
    rows: list[list[Expression]],
    parts: list[list[Expression]],
    united: list[list[Expression]],
) -> int | None:
    """A column where this branch selects this part of its key, and every other branch a part of its own."""
    for index, value in enumerate(rows[number]):
        if value == part and all(row[index] in own for row, own in zip(rows, parts, strict=True)):
            # Two integers may become one DOUBLE.
            if united[index][0].type != DOUBLE or all(row[index].type == DOUBLE for row in rows):
                return index
    return None
