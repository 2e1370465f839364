"""Versions of a program, and programs that take some definitions from one version and some from another.

A unit is what can change by itself: an element's declaration or query, all the INSERTs that post to it, a check, or a
Python rule. The Python functions that a unit uses are part of it.

The texts of one phase of a split are those of the whole program, and an entry that names the phase.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import cached_property
from pathlib import PurePath
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from postline.views.plan.procedures import Exit, Procedure
from postline.views.plan.program import Access, Program
from postline.views.sql.catalog import Catalog
from postline.views.sql.compiler import Reading, compile_program, plan_program, read_program
from postline.views.sql.modules.bindings import redirected
from postline.views.sql.modules.instance import Binding, full_names
from postline.views.sql.source import Faults, Span
from postline.views.sql.statements import CheckDefinition, Declaration, Insert, Statement, Unreadable, View

if TYPE_CHECKING:
    from postline.views.rules.library import RuleDefinition

MODULES = "modules"
PHASE = ".phase"  # No file of a program has this name.
Texts = tuple[tuple[str, str], ...]
T = TypeVar("T")


class Role(Enum):
    INPUT = auto()
    ELEMENT = auto()
    RULES = auto()
    CHECK = auto()
    PYTHON = auto()


class Unit(NamedTuple):
    role: Role
    name: str  # In lower case.


def texts_of(program: Program) -> dict[str, str]:
    """Its files, by their paths from its folder."""
    home = _home(program.sources)
    return {str(PurePath(name).relative_to(home)): text for name, text in program.sources}


def _home(sources: Texts) -> PurePath:
    return PurePath(sources[0][0] if sources else "").parent  # Modules and Python come after the program's own files.


def with_phase(sources: Texts, phase: str) -> Texts:
    return (*sources, (str(_home(sources) / PHASE), phase)) if sources else ()


def readings_of(program: Program) -> list[Reading]:
    return [Version(texts_of(program)).read(Catalog(Faults()), _home(program.sources))] if program.sources else []


class Version:
    """A program's `texts_of`."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self.phase = texts.get(PHASE)
        self._modules = {name: text for name, text in texts.items() if PurePath(name).parent.name == MODULES}
        self._sources = {name: text for name, text in texts.items() if name not in self._modules and name != PHASE}

    def compile(self, folder: PurePath | None = None) -> Program:
        """Its faults name the files as they lie in a folder."""
        return _phase_of(compile_program(*self._placed(folder)), self.phase)

    def _placed(self, folder: PurePath | None) -> tuple[dict[str, str], dict[str, str]]:
        sources, modules = (
            {str((folder or PurePath()) / n): t for n, t in each.items()} for each in (self._sources, self._modules)
        )
        return sources, modules

    @cached_property
    def words(self) -> dict[Unit, object]:
        """For each unit, in order of appearance, a value that changes with more than comments and layout."""
        words: dict[Unit, tuple[str, ...]] = {}
        reading = self.read(Catalog(Faults()))
        for unit, _, span in statements_of(reading):
            called = reading.library.digests_of(span.words) if reading.library else ()
            words[unit] = (*words.get(unit, ()), *span.words, *called)
        partials = (each for each in self.compile().inputs if each.part_of) if self.phase == "format" else ()
        return {
            **words,
            **{_python_unit(rule): rule.digest for rule in reading.python_rules},
            **{Unit(Role.INPUT, partial.name.lower()): partial for partial in partials},
        }

    def read(self, catalog: Catalog, folder: PurePath | None = None) -> Reading:
        return read_program(*self._placed(folder), catalog)

    @cached_property
    def _procedures(self) -> dict[str, Procedure]:
        return {procedure.name.lower(): procedure for procedure in self._whole.procedures}

    @cached_property
    def _whole(self) -> Program:
        return compile_program(*self._placed(None))

    @cached_property
    def _partials(self) -> Mapping[str, set[str]]:
        """In the extract phase, these stand for the views that span keys."""
        if self.phase != "extract":
            return {}
        from postline.views.split import split

        return {view.lower(): {name.lower() for name in names} for view, names in split(self._whole).feeding.items()}

    def elements_of(self, unit: Unit) -> set[str]:
        """Those whose rows it decides, in lower case."""
        if unit.role is not Role.PYTHON:
            return set() if unit.role is Role.CHECK else {unit.name, *self._partials.get(unit.name, ())}
        return {name.lower() for name in self._procedures[unit.name].targets} if unit in self.words else set()

    def is_exit(self, unit: Unit) -> bool:
        return unit.role is Role.PYTHON and unit in self.words and isinstance(self._procedures[unit.name].code, Exit)


def statements_of(reading: Reading) -> Iterator[tuple[Unit, Statement | Binding, Span]]:
    by_source: dict[int, list[Span]] = {}
    for span in reading.spans:
        by_source.setdefault(id(span.source), []).append(span)
    for statement in reading.statements:
        if not isinstance(statement, Unreadable):
            name = (statement.target if isinstance(statement, Insert) else statement.name).span
            yield _unit_of(statement), statement, _around(by_source[id(name.source)], name)


def _python_unit(rule: "RuleDefinition") -> Unit:
    return Unit(Role.PYTHON, rule.node.name.lower())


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
    readings = {version: version.read(catalog) for version in dict.fromkeys([*overrides.values(), base]) if version}
    statements = {version: [each[:2] for each in statements_of(reading)] for version, reading in readings.items()}
    rules = {version: [(_python_unit(each), each) for each in read.python_rules] for version, read in readings.items()}
    program = plan_program(_mixed(statements, base, overrides), _mixed(rules, base, overrides), catalog)
    return _phase_of(program, base.phase, lambda: [*readings.values()])


def _phase_of(program: Program, phase: str | None, readings: Callable[[], list[Reading]] | None = None) -> Program:
    if phase is None:
        return program
    from postline.views.split import split

    phases = split(program, readings)
    return {"extract": phases.extract, "format": phases.format}[phase]


def _mixed(
    parts: Mapping[Version, list[tuple[Unit, T]]], base: Version, overrides: Mapping[Unit, Version | None]
) -> list[T]:
    taken: dict[Unit, list[T]] = {}
    for version, own in parts.items():
        for unit, part in own:
            if overrides.get(unit) is version:
                taken.setdefault(unit, []).append(part)
    mixed: list[T] = []
    for unit, part in parts[base]:
        mixed += taken.pop(unit, []) if unit in overrides else [part]
    return [*mixed, *(each for rest in taken.values() for each in rest)]
