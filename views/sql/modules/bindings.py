"""A module's input stands for an element of the loader, of which it sees just the columns that it declares.

If those are all the element's columns, in order, the input is the element itself. Otherwise it is a LOCAL copy of them.
"""

from collections.abc import Iterator
from dataclasses import replace

from sqlglot import exp

from postline.views.faults import did_you_mean
from postline.views.plan.derived import references
from postline.views.plan.program import Access, Element
from postline.views.plan.selects import Select
from postline.views.sql.catalog import Catalog
from postline.views.sql.conversions import UNKNOWN
from postline.views.sql.elements import plan_declaration
from postline.views.sql.leniency import changes_unrefusably
from postline.views.sql.modules.instance import Binding, FullName, Instance
from postline.views.sql.source import Abandoned, Name, Refusal, Span
from postline.views.sql.statements import Insert


def bind(binding: Binding, catalog: Catalog) -> None:
    """Before anything that reads the input is planned."""
    declared, bound = plan_declaration(binding.declaration, catalog), catalog.find(binding.target)
    indexes = {column.name.lower(): index for index, column in enumerate(bound.columns) if not column.hidden}
    if mismatches := list(_mismatches(binding, declared, bound, indexes)):
        for span, message in mismatches:
            catalog.faults.add(span, message)
        raise Abandoned
    if [column.name for column in declared.columns] == [column.name for column in bound.visible_columns]:
        binding.instance.names[declared.name.lower()] = bound.name
        return
    chosen = [indexes[column.name.lower()] for column in declared.columns]
    copy = Element(
        binding.name.text,
        Access.LOCAL,
        bound.is_window,
        tuple(replace(bound.columns[n], name=own.name) for n, own in zip(chosen, declared.columns, strict=True)),
        tuple(map(chosen.index, bound.key)) if bound.is_window else (),
        (Select(bound.name, (), tuple(map(references(bound).__getitem__, chosen))),),
        parks=bound.parks,
        lenient=changes_unrefusably(bound),
        part_of=bound.title,
    )
    catalog.add(copy)
    if bound.name in catalog.back_dated:
        catalog.back_dated.add(copy.name)


def _mismatches(
    binding: Binding, declared: Element, bound: Element, indexes: dict[str, int]
) -> Iterator[tuple[Span, str]]:
    declaration, subject = binding.declaration, f"{declared.name} is bound to {binding.target}"
    for option in declaration.options:
        yield option.name.span, f"{subject}, whose options apply. Give {option.name} there."
    if declared.is_window != bound.is_window:
        kinds = ("window", "stream") if bound.is_window else ("stream", "window")
        yield declaration.name.span, f"{subject}, which is a {kinds[0]}. Bind it to a {kinds[1]}."
        return
    for number, (own, written) in enumerate(zip(declared.columns, declaration.columns, strict=True)):
        if (index := indexes.get(own.name.lower())) is None:
            yield written.name.span, f"{subject}, which has no column {own.name}.{did_you_mean(own.name, indexes)}"
        elif (theirs := bound.columns[index]).type != own.type and UNKNOWN not in (theirs.type, own.type):
            cure = f"Bind a view that CASTs it to {own.type}."
            yield written.name.span, f"{subject}, where {own.name} is {theirs.type}. {cure}"
        elif theirs.nullable and not own.nullable and number not in declared.key:
            yield written.name.span, f"{subject}, where {own.name} can be NULL. Leave NOT NULL out, or add it there."
    key = [column.name for column in bound.key_columns]
    if declared.key and {column.name.lower() for column in declared.key_columns} != set(map(str.lower, key)):
        is_plain = key and not any(column.hidden for column in bound.key_columns)
        theirs_is = f"whose key is ({', '.join(key)})" if is_plain else "which has no such key"
        cure = "Bind a window that has this key." if bound.is_window else "Leave PRIMARY KEY out."
        yield declaration.keys[0][0], f"{subject}, {theirs_is}. {cure}"


def _given(insert: Insert, declared: list[str]) -> list[Name]:
    """What a rule with no list of columns gives: all that are declared, and then perhaps `_op`."""
    selected = insert.query.named_selects if isinstance(insert.query, exp.Query) else []
    has_op = [name.lower() for name in selected[-1:]] == ["_op"]
    return [Name(name, insert.target.span) for name in (*declared, *["_op"] * has_op)]


def redirected(insert: Insert) -> Insert:
    """A rule into a module's input posts to the loader's element, and gives just the declared columns."""
    target, columns = insert.target, insert.columns
    while isinstance(source := target.span.source.file, Instance) and (binding := source.bindings.get(target.folded)):
        declared = [each.name.folded for each in binding.declaration.columns]
        for name in columns or ():
            if name.folded not in (*declared, "_op"):
                raise Refusal(name.span, f"{target} has no column {name}.{did_you_mean(name.text, declared)}")
        if source.names[target.folded] == binding.name.text:  # A copy.
            columns = columns or _given(insert, declared)
        target = binding.target
    if target is insert.target:
        return insert
    return replace(insert, target=FullName(source.full_name(target).text, insert.target.span), columns=columns)
