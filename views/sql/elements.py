"""Streams and windows as declared, and views, whose columns, kind and key are inferred."""

from dataclasses import replace

from postline.views.plan.expressions import ColumnRef, Expression, Literal
from postline.views.plan.program import Access, Element
from postline.views.plan.selects import Grouping
from postline.views.plan.types import Column
from postline.views.sql.catalog import Catalog, column_index
from postline.views.sql.conversions import FAULTY, NULL, common_type, convert, is_faulty, settle
from postline.views.sql.grouping import Group
from postline.views.sql.keys import infer_key, reference_to
from postline.views.sql.limits import COLUMNS_MAX
from postline.views.sql.literals import Mistyped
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
    key: list[int] = []
    if _is_window(first):
        sources = [branch.source for branch in branches]
        catalog.spend(len(sources) * sum(len(source.key) for source in sources), first.span)
        key, hidden = infer_key(sources, rows, united)
        united += hidden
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
    """Move a grouped branch into an element of its own. Its constants stay, since they may tell branches apart."""
    if not branch.group:
        return branch
    keys: list[Expression] = [key for key in branch.group.keys if not isinstance(key, Literal)]
    names = [f"column{number}" for number in range(1, len(branch.outputs) + 1)]
    inner = _grouped(name, Access.LOCAL, names, branch, Group(keys, branch.binder) if keys else branch.group)
    catalog.add(inner)
    outputs = [
        output if isinstance(output.value, Literal) else replace(output, value=reference_to(inner, index))
        for index, output in enumerate(branch.outputs)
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
