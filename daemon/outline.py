"""A program as its author knows it: named elements, the edges between them, and the text that defines each.

An element that the compiler made counts as the one that it is part of.
"""

import ast
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

from msgspec import Struct

from postline.views.plan.lineage import opened_windows, selects_into
from postline.views.plan.program import Element, Program
from postline.views.rules.module import Module
from postline.views.sql.catalog import Catalog
from postline.views.sql.source import Faults, Span
from postline.views.sql.versions import Role, Version, statements_of, texts_of


class Edge(Struct, frozen=True):
    source: str
    target: str
    kind: Literal["feeds", "posts", "lookup"]


class Passage(Struct, frozen=True):
    file: str
    line: int
    text: str


class ColumnOutline(Struct):
    name: str
    type: str
    is_key: bool


class ElementOutline(Struct):
    name: str
    access: str
    kind: Literal["stream", "window"]
    columns: list[ColumnOutline]
    shows_key: bool  # Whether all of its key is among those columns.
    checks: list[str]
    source: list[Passage]


class Outline(Struct):
    elements: list[ElementOutline]  # In dataflow order.
    edges: list[Edge]


def outline_of(program: Program) -> Outline:
    passages: dict[str, list[Passage]] = defaultdict(list)
    for name, passage in dict.fromkeys(_passages(program)):
        passages[name.lower()].append(passage)
    named = [element for element in program.elements if element.part_of is None]
    elements = [_outlined(program, element, passages[element.name.lower()]) for element in named]
    return Outline(elements, list(dict.fromkeys(_edges(program))))


def _outlined(program: Program, element: Element, source: list[Passage]) -> ElementOutline:
    key = element.key_columns
    return ElementOutline(
        element.name,
        element.access.name.lower(),
        "window" if element.is_window else "stream",
        [ColumnOutline(column.name, str(column.type), column in key) for column in element.visible_columns],
        not any(column.hidden for column in key),
        [check.name for check in program.checks if _owner(program, check.element) == element.name],
        source,
    )


def _edges(program: Program) -> Iterator[Edge]:
    edges = [Edge(source, target, "posts") for source, target in program.postings]
    for element in program.elements:
        edges += (Edge(source, element.name, "feeds") for source in element.sources)
        lookups = (lookup for select in selects_into(program, element) for lookup in select.lookups)
        edges += (Edge(lookup.window, element.name, "lookup") for lookup in lookups)
    for rule in program.procedures:
        read = sorted(opened_windows(program, [rule]) - {*rule.targets})
        edges += (Edge(window, target, "lookup") for window in read for target in rule.targets)
    for edge in edges:
        source, target = _owner(program, edge.source), _owner(program, edge.target)
        if source != target:
            yield Edge(source, target, edge.kind)


def _owner(program: Program, name: str) -> str:
    """A part that belongs to no element, such as the changes that a rule or a check takes, counts as its source."""
    while (element := program[name]).part_of:
        owner = program.find(element.part_of)
        name = owner.name if owner and owner is not element else element.sources[0]
    return element.name


def _passages(program: Program) -> Iterator[tuple[str, Passage]]:
    """Each statement, each Python function that it calls and each Python rule, with the element that it bears on."""
    reading = Version(texts_of(program)).read(Catalog(Faults()))
    checked = {check.name.lower(): _owner(program, check.element) for check in program.checks}
    order = [Role.INPUT, Role.ELEMENT, Role.RULES, Role.CHECK]
    for unit, _, span in sorted(statements_of(reading), key=lambda each: order.index(each[0].role)):
        name = checked.get(unit.name, "") if unit.role is Role.CHECK else unit.name
        yield name, _passage(span)
        for word, following in pairwise(span.words):
            called = reading.library.functions.get(word, []) if reading.library and following == "(" else []
            yield from ((name, _function(module, node)) for module, node in called)
    procedures = {procedure.name: procedure for procedure in program.procedures}
    for rule in reading.python_rules:
        procedure = procedures[rule.node.name]
        for name in procedure.targets or [procedure.source]:
            yield _owner(program, name), _function(rule.module, rule.node)


def _function(module: Module, node: ast.FunctionDef) -> Passage:
    first = min((each.lineno for each in node.decorator_list), default=node.lineno)
    return Passage(module.path, first, "\n".join(module.text.split("\n")[first - 1 : node.end_lineno]))


def _passage(span: Span) -> Passage:
    """With the lines of comment right above it."""
    source = span.source
    start, end = source.tokens[span.first].start, source.tokens[span.last].end + 1
    above = source.text[source.tokens[span.first - 1].end + 1 if span.first else 0 : start].split("\n")
    comments: list[str] = []
    for line in reversed(above[bool(span.first) : -1]):
        if not line.lstrip().startswith("--"):
            break
        comments.append(line)
    text = "\n".join([*reversed(comments), source.text[start:end]]).replace("\r", "")
    return Passage(source.name, source.fault(start, 1, "").line - len(comments), f"{text};")
