"""Versions of a program, and programs that take some definitions from one version and some from another.

A unit is what can change by itself: an element's declaration or query, all the rules that post to it, or a check.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import cached_property
from pathlib import PurePath
from typing import NamedTuple

from postline.views.plan.program import Access, Program
from postline.views.sql.catalog import Catalog
from postline.views.sql.compiler import compile_program, plan_program, read_program
from postline.views.sql.modules.bindings import redirected
from postline.views.sql.modules.instance import Binding, full_names
from postline.views.sql.source import Faults, Span
from postline.views.sql.statements import CheckDefinition, Declaration, Insert, Statement, Unreadable, View

MODULES = "modules"


class Role(Enum):
    INPUT = auto()
    ELEMENT = auto()
    RULES = auto()
    CHECK = auto()


class Unit(NamedTuple):
    role: Role
    name: str  # In lower case.


def texts_of(program: Program) -> dict[str, str]:
    """Its files, by their paths from its folder."""
    home = PurePath(
        program.sources[0][0] if program.sources else ""
    ).parent  # Modules come after the program's own files.
    return {str(PurePath(name).relative_to(home)): text for name, text in program.sources}


class Version:
    """A program's `texts_of`."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self._modules = {name: text for name, text in texts.items() if PurePath(name).parent.name == MODULES}
        self._sources = {name: text for name, text in texts.items() if name not in self._modules}

    def compile(self, folder: PurePath | None = None) -> Program:
        """Its faults name the files as they lie in a folder."""
        placed = (
            {str((folder or PurePath()) / n): t for n, t in each.items()} for each in (self._sources, self._modules)
        )
        return compile_program(*placed)

    @cached_property
    def words(self) -> dict[Unit, object]:
        """For each unit, in order of appearance, a value that changes with more than comments and layout."""
        words: dict[Unit, tuple[str, ...]] = {}
        for unit, _, span in self.read(Catalog(Faults())):
            words[unit] = (*words.get(unit, ()), *span.words)
        return dict(words)

    def read(self, catalog: Catalog) -> Iterator[tuple[Unit, Statement | Binding, Span]]:
        statements, spans, _ = read_program(self._sources, self._modules, catalog)
        by_source: dict[int, list[Span]] = {}
        for span in spans:
            by_source.setdefault(id(span.source), []).append(span)
        for statement in statements:
            if not isinstance(statement, Unreadable):
                name = (statement.target if isinstance(statement, Insert) else statement.name).span
                yield _unit_of(statement), statement, _around(by_source[id(name.source)], name)


def _around(statements: Sequence[Span], name: Span) -> Span:
    return statements[bisect_right(statements, name.first, key=lambda span: span.first) - 1]


def _unit_of(statement: Declaration | View | Insert | CheckDefinition | Binding) -> Unit:
    if isinstance(statement, Insert):
        return Unit(Role.RULES, next(full_names([redirected(statement).target])).folded)
    is_input = isinstance(statement, Declaration) and statement.access is Access.INPUT
    role = Role.CHECK if isinstance(statement, CheckDefinition) else Role.INPUT if is_input else Role.ELEMENT
    return Unit(role, statement.name.folded)


def compile_mixed(base: Version, overrides: Mapping[Unit, Version | None]) -> Program:
    """An overriding unit takes the place of the base's own, or comes last. Raises ProgramError."""
    catalog = Catalog(Faults())
    taken: dict[Unit, list[Statement | Binding]] = {}
    for version in filter(None, dict.fromkeys(overrides.values())):
        for unit, statement, _ in version.read(catalog):
            if overrides.get(unit) is version:
                taken.setdefault(unit, []).append(statement)
    statements: list[Statement | Binding] = []
    for unit, statement, _ in base.read(catalog):
        statements += taken.pop(unit, []) if unit in overrides else [statement]
    return plan_program([*statements, *(each for rest in taken.values() for each in rest)], catalog)
