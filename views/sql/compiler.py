"""Compiles a program's files: declarations, then views in dataflow order, then rules, then checks."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from postline.views.faults import Fault, ProgramError
from postline.views.plan.program import Access, Check, Program
from postline.views.sql.catalog import Catalog
from postline.views.sql.checks import StaleReads, plan_check
from postline.views.sql.elements import plan_declaration, plan_view
from postline.views.sql.limits import NAME_LENGTH_MAX, PROGRAM_CHARACTERS_MAX, STATEMENTS_MAX
from postline.views.sql.modules.bindings import bind, redirected
from postline.views.sql.modules.instance import Binding, full_names
from postline.views.sql.modules.loading import Loader
from postline.views.sql.options import apply_options
from postline.views.sql.restating import check_restating
from postline.views.sql.rules import Rules
from postline.views.sql.source import Abandoned, Faults, Name, Refusal, Source, Span
from postline.views.sql.statements import (
    CheckDefinition,
    Declaration,
    Insert,
    Statement,
    Unreadable,
    View,
    split_statements,
)
from postline.views.sql.tables import names_read

if TYPE_CHECKING:  # Only a program that has Python pays to load its front end.
    from postline.views.rules.library import Library, RuleDefinition

# A name is used as it is in file names, URLs, Redis keys and metrics.
_SAFE_NAME = re.compile(rf"[A-Za-z][A-Za-z0-9_]{{0,{NAME_LENGTH_MAX - 1}}}")
_RESERVED_NAMES = ("rejects", "parked")
_Definition = Declaration | View | Binding


@dataclass(frozen=True)
class Reading:
    """A program's statements, where they were written, its Python, and the files that were used."""

    statements: list[Statement | Binding]
    spans: list[Span]
    library: Library | None
    texts: tuple[tuple[str, str], ...]

    @property
    def python_rules(self) -> Sequence[RuleDefinition]:
        return self.library.rules if self.library else ()


def compile_program(sources: Mapping[str, str], modules: Mapping[str, str] | None = None) -> Program:
    """Compile files, given by name, or raise ProgramError with every fault. Files are read in order of name.

    Those that end in `.py` are Python.
    `modules` are the files that can be loaded, each by its name less the folder and `.sql`.
    """
    catalog = Catalog(Faults())
    reading = read_program(sources, modules or {}, catalog)
    program = plan_program(reading.statements, reading.python_rules, catalog)
    return replace(program, sources=reading.texts, fingerprint=_fingerprint(reading, catalog))


def read_program(sources: Mapping[str, str], modules: Mapping[str, str], catalog: Catalog) -> Reading:
    python = {name: text for name, text in sorted(sources.items()) if name.endswith(".py")}
    texts = tuple(sorted(item for item in sources.items() if item[0] not in python))
    characters = _measure([*texts, *python.items()])
    spans = _split_files(texts, catalog)
    loader = Loader(modules, catalog, characters)
    statements = loader.read(spans)
    spans, library = [*spans, *loader.spans], None
    if python:
        from postline.views.rules.library import Library

        library = Library(python, catalog.faults)
        catalog.libraries |= {span.source: library for span in spans}
    return Reading(statements, spans, library, (*texts, *sorted(loader.sources.items()), *python.items()))


def plan_program(
    statements: list[Statement | Binding], python_rules: Sequence[RuleDefinition], catalog: Catalog
) -> Program:
    faults = catalog.faults
    for statement in statements:
        if isinstance(statement, Insert):
            with suppress(Refusal, Abandoned):  # Its faults are found when it is planned.
                catalog.targets.update(name.folded for name in full_names([redirected(statement).target]))
    for definition in _in_dataflow_order(_definitions(statements, catalog), faults):
        with faults.recovering():
            if isinstance(definition, Binding):
                bind(definition, catalog)
                continue
            if isinstance(definition, View):
                element = plan_view(definition, catalog)
            else:
                element = plan_declaration(definition, catalog)
            catalog.add(apply_options(element, definition.options, catalog))
    rules = Rules(catalog)
    rules.add_writes()
    for statement in statements:
        if isinstance(statement, Insert):
            with faults.recovering():
                rules.add(redirected(statement))
            rules.add_writes()
    for rule in python_rules:
        from postline.views.rules.planning import add_rule

        with faults.recovering():
            add_rule(rule, catalog, rules)
    checks = _plan_checks(statements, catalog, rules)
    faults.raise_if_any()
    program = Program(tuple(catalog.elements.values()), tuple(rules.all), checks, (), "", tuple(rules.procedures))
    check_restating(program, catalog)
    faults.raise_if_any()
    return program


def _measure(texts: Sequence[tuple[str, str]]) -> int:
    characters = 0
    for name, text in texts:
        characters += len(text)
        if characters > PROGRAM_CHARACTERS_MAX:
            raise ProgramError(
                [Fault(name, 1, 1, f"The program has over {PROGRAM_CHARACTERS_MAX:,} characters. Split it.")]
            )
    return characters


def _split_files(texts: tuple[tuple[str, str], ...], catalog: Catalog) -> list[Span]:
    sources = [Source(name, text) for name, text in texts]
    catalog.is_complete = all(source.unreadable_from is None for source in sources)
    spans = [span for source in sources for span in split_statements(source, catalog.faults)]
    if len(spans) > STATEMENTS_MAX:
        catalog.faults.add(spans[STATEMENTS_MAX], f"The program has over {STATEMENTS_MAX:,} statements. Split it.")
        catalog.faults.raise_if_any()
    if not spans and catalog.is_complete:
        file = texts[0][0] if texts else "views.sql"
        catalog.faults.record(Fault(file, 1, 1, "The program is empty. Start with CREATE STREAM."))
    return spans


def _definitions(statements: list[Statement | Binding], catalog: Catalog) -> dict[str, _Definition]:
    definitions: dict[str, _Definition] = {}
    for statement in statements:
        if isinstance(statement, Unreadable):
            catalog.doubtful.update(statement.names)
        elif isinstance(statement, _Definition):
            name = statement.name
            is_readable = not isinstance(statement, Binding) and statement.access is not Access.LOCAL
            if name.folded in _RESERVED_NAMES and is_readable:
                catalog.faults.add(name.span, f"The name {name} is kept for events that did not post. Choose another.")
            if _claim(name, catalog.spellings, catalog.faults):
                definitions[name.folded] = statement
    return definitions


def _claim(name: Name, taken: dict[str, str], faults: Faults) -> bool:
    if name.folded in taken:
        faults.add(name.span, f"{taken[name.folded]} is already defined. Choose another name.")
        return False
    if not _SAFE_NAME.fullmatch(name.text):
        faults.add(
            name.span,
            f"A name is up to {NAME_LENGTH_MAX} ASCII letters, digits and underscores, and starts with a letter.",
        )
    taken[name.folded] = name.text
    return True


def _in_dataflow_order(definitions: dict[str, _Definition], faults: Faults) -> Iterator[_Definition]:
    """As written, except that a view waits for what it reads."""
    yield from (definition for definition in definitions.values() if isinstance(definition, Declaration))
    views = {name: definition for name, definition in definitions.items() if not isinstance(definition, Declaration)}
    unread = {
        name: full_names(names_read(view.query) if isinstance(view, View) else [view.target])
        for name, view in views.items()
    }
    for start in views:
        path = [start] if start in unread else []
        while path:
            read = next(unread[path[-1]], None)
            if read is None:
                del unread[path[-1]]
                yield views[path.pop()]
            elif read.folded in path:
                loop = " reads ".join(views[name].name.text for name in (*path[path.index(read.folded) :], read.folded))
                faults.add(
                    read.span, f"A view cannot depend on itself: {loop}. Break the loop with INSERT INTO a stream."
                )
            elif read.folded in unread:
                path.append(read.folded)


def _plan_checks(statements: list[Statement | Binding], catalog: Catalog, rules: Rules) -> tuple[Check, ...]:
    stale_reads = StaleReads(catalog, rules)
    names: dict[str, str] = {}
    checks = []
    for statement in statements:
        if isinstance(statement, CheckDefinition):
            _claim(statement.name, names, catalog.faults)
            with catalog.faults.recovering():
                checks.append(plan_check(statement, catalog, stale_reads))
    return tuple(checks)


def _fingerprint(reading: Reading, catalog: Catalog) -> str:
    """Of the words and not of the plan, so that a new compiler leaves it alone. Case counts where readers see it."""
    readable = (element for element in catalog.elements.values() if element.access is not Access.LOCAL)
    names = sorted([element.name, *(column.name for column in element.visible_columns)] for element in readable)
    python = [reading.library.fingerprint] if reading.library else []
    return hashlib.sha256(json.dumps([list(map(_words, reading.spans)), names, *python]).encode()).hexdigest()


def _words(statement: Span) -> list[str]:
    words = statement.words
    for index, word in enumerate(words):
        if word.startswith("$") and words[index - 2 : index] == ["LOGIC", "("]:
            from postline.views.logic.embedding import words_of

            words[index] = words_of(statement.at(statement.first + index))
    return words
