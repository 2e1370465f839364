"""Each element as the engine holds it: what it is made from, whether it keeps rows, and how they are indexed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from postline.views.explain.listing import Row, steps_of
from postline.views.plan.deferrable import deferrable
from postline.views.plan.derived import pinned, with_indexes
from postline.views.plan.lineage import is_append_only, opened_windows, selects_into, stored_windows
from postline.views.plan.procedures import Body, Procedure
from postline.views.plan.program import Element, Program
from postline.views.plan.selects import AggregateFunction, Lookup, Running


@dataclass(frozen=True)
class Description:
    name: str
    access: str
    kind: str
    part_of: str | None
    operator: str | None  # None if it is declared.
    key: list[str]
    keeps_rows: bool
    is_deferrable: bool
    reads: list[str]
    posted_from: list[str]  # By INSERT INTO, or by a Python rule.
    looks_up: list[str]
    indexes: list[str]


def describe(program: Program) -> list[Description]:
    """In dataflow order."""
    indexed = with_indexes(program)
    kept, deferred = {element.name for element in stored_windows(indexed)}, deferrable(indexed).views
    sought: dict[str, list[str]] = defaultdict(list)
    for element in program.elements:
        for lookup in _lookups(program, element):
            sought[lookup.window] += _index_for(lookup, program[lookup.window])
    for parameter in (each for procedure in program.procedures for each in procedure.parameters if each.is_scanned):
        window, common = program[parameter.element], sorted(column for column, _ in parameter.common)
        if len(common) < len(window.key):
            sought[window.name].append(f"by {_names(window, common)}, in order of key" if common else "in order of key")
    return [
        Description(
            element.name,
            element.access.name.lower(),
            "window" if element.is_window else "stream",
            element.part_of,
            _operator(element),
            [column.name for column in element.key_columns],
            element.name in kept,
            element.name in deferred,
            _once(element.sources),
            _once(_posters(program, element)),
            _once(_way_of(lookup, program[lookup.window]) for lookup in _lookups(program, element)),
            _once([*_own_indexes(program, element, element.name in kept), *sought[element.name]]),
        )
        for element in program.elements
    ]


def _posters(program: Program, element: Element) -> Iterator[str]:
    yield from (rule.select.source for rule in program.rules if rule.target == element.name)
    for procedure in (each for each in program.procedures if element.name in each.targets):
        read = sorted(opened_windows(program, [procedure]) - {element.name})
        reads = f" (which reads {', '.join(read)})" if read else ""
        yield f"{program[procedure.source].title} by {_title(procedure)}{reads}"


def _title(procedure: Procedure) -> str:
    return f"the {'rule' if isinstance(procedure.code, Body) else 'exit'} {procedure.name}"


def _once(items: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(items))


def _lookups(program: Program, element: Element) -> list[Lookup]:
    return [lookup for select in selects_into(program, element) for lookup in select.lookups]


def _names(window: Element, columns: Iterable[int]) -> str:
    return f"({', '.join(window.columns[column].name for column in columns)})"


def _operator(element: Element) -> str | None:
    operators = {
        "join": element.join,
        "changes": element.changes_of,
        "grouping": element.grouping,
        "top": element.top,
        "ancestors": element.is_ancestry,
        "union": len(element.selects) > 1,
        "select": element.selects,
    }
    return next((name for name, applies in operators.items() if applies), None)


def _way_of(lookup: Lookup, window: Element) -> str:
    by = f" by {_names(window, (column for column, _ in lookup.keys))}" if lookup.keys else ""
    as_of = f" as of {window.columns[lookup.as_of.column].name}" if lookup.as_of else ""
    visits = ", visiting each match" if by else ", visiting every row"
    indexed = {*window.key, *(column for column, _ in lookup.keys)}
    return f"{window.name}{by}{as_of}{visits if lookup.scans(tuple(indexed)) else ''}"


def _index_for(lookup: Lookup, window: Element) -> list[str]:
    equal, as_of = sorted(column for column, _ in lookup.keys), [lookup.as_of.column] if lookup.as_of else []
    if set(equal) == set(window.key) and not as_of:
        return []
    copy = "" if {*equal, *as_of} <= set(window.key) else ", on a copy of the rows"
    grouped = f"by {_names(window, equal)}, " if equal else ""
    return [f"{grouped}in order of {_names(window, as_of) if as_of else 'key'}{copy}"]


def _own_indexes(program: Program, element: Element, is_kept: bool) -> Iterator[str]:
    if element.key and (is_kept or not element.is_window):
        yield f"hash of {'key' if element.is_window else 'ids'} {_names(element, element.key)}"
    if element.retention or element.closes_at:
        yield "in order of when each is due"
    if element.top:
        yield "by partition, in order of rank"
    if element.is_ancestry:
        yield from ("by (node), in order of key", "by (ancestor), in order of key")
    if join := element.join:
        for side, name in enumerate((join.left, join.right)):
            window, values = program[name], [pair[side] for pair in join.equal]
            way = "hash of" if pinned(window, values) == set(window.key) else "by"
            yield f"a copy of {name}, " + (f"{way} ({Row.of(window).spell_all(values)})" if values else "read in full")
    for aggregate in element.grouping.aggregates if element.grouping else ():
        if aggregate.distinct:
            yield "hash of each group's distinct values"
        elif aggregate.function is AggregateFunction.FIRST and not is_append_only(program, element):
            yield "each group's values in order, to replace a least or greatest that is taken back"
    for select in selects_into(program, element):
        for step, row, _ in steps_of(program, select):
            if isinstance(step, Running) and step.partition:
                yield f"hash of OVER's partitions ({row.spell_all(step.partition)})"
