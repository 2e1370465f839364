"""Turns each LOAD MODULE into the statements of its instance, under their full names."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath

from postline.views.faults import did_you_mean
from postline.views.plan.program import Access
from postline.views.sql.catalog import Catalog
from postline.views.sql.limits import PROGRAM_CHARACTERS_MAX, STATEMENTS_MAX
from postline.views.sql.modules.grammar import Load, opening_word, read_load, read_parameter
from postline.views.sql.modules.instance import Binding, FullName, Instance, Splice
from postline.views.sql.modules.parameters import Value, parameter_type, parameter_value
from postline.views.sql.source import Abandoned, Name, Refusal, Source, Span
from postline.views.sql.statements import (
    CheckDefinition,
    Declaration,
    Statement,
    Unreadable,
    View,
    read_statement,
    split_statements,
)

LOADS_NESTING_MAX = 8
_WORD = re.compile(r"\w+")


class Loader:
    def __init__(self, modules: Mapping[str, str], catalog: Catalog, characters: int) -> None:
        """`modules` holds each file's text by its name. `characters` is the size of the program's own files."""
        self._files = {PurePath(file).stem: (file, text) for file, text in modules.items()}
        self._catalog, self._faults = catalog, catalog.faults
        self._characters, self._statements = characters, 0
        self._prefixes: set[str] = set()
        self.sources: dict[str, str] = {}  # Of the modules that were loaded.
        self.spans: list[Span] = []  # The statements of every instance.

    def read(self, spans: Sequence[Span]) -> list[Statement | Binding]:
        """The program's own statements, with an instance's in the place of each load."""
        self._statements = len(spans)
        statements: list[Statement | Binding] = []
        for span in spans:
            if opening_word(span) == "LOAD":
                statements += self._try_load(span, "", ())
            elif opening_word(span) == "DECLARE":
                self._faults.add(span.at(span.first), "Only a module has parameters. Move this to a file in modules/.")
            else:
                statements.append(read_statement(span, self._faults))
        return statements

    def _try_load(self, span: Span, outer: str, chain: tuple[str, ...]) -> list[Statement | Binding]:
        """`outer` is the loader's own prefix, and `chain` the modules that are being loaded."""
        with self._faults.recovering():
            return self._load(read_load(span), outer, chain)
        self._catalog.is_complete = False
        if isinstance(span.source, Instance):
            span.source.is_complete = False
        return []

    def _load(self, load: Load, outer: str, chain: tuple[str, ...]) -> list[Statement | Binding]:
        prefix, loader = f"{outer}{load.instance}_", load.instance.span.source
        if prefix.lower() in self._prefixes:
            raise Refusal(load.instance.span, f"A module is already loaded as {prefix[:-1]}. Choose another name.")
        self._prefixes.add(prefix.lower())
        instance = self._instantiate(load, chain)
        statements: list[Statement | Binding] = []
        for span in split_statements(instance, self._faults):
            self.spans.append(span)
            if opening_word(span) == "LOAD":
                statements += self._try_load(span, prefix, (*chain, load.module.text))
            elif opening_word(span) != "DECLARE":
                statements += self._adopt(read_statement(span, self._faults), load, prefix, instance)
        self._refuse_others(load.inputs, instance.bindings, load, "input")
        if isinstance(loader, Instance):
            own = (name for short, name in instance.names.items() if short not in instance.bindings)
            loader.names |= {name[len(outer) :].lower(): name for name in own}
            loader.is_complete &= instance.is_complete
        self._catalog.is_complete &= instance.is_complete
        return statements

    def _instantiate(self, load: Load, chain: tuple[str, ...]) -> Instance:
        file, text = self._file(load.module, chain)
        self._spend(load, characters=len(text))
        self.sources[file] = text
        place, module = load.instance.span.source, Source(file, text)
        here = place.fault(load.instance.span.tokens[0].start, 1, "")
        within = f", within {place.loaded_as}" if isinstance(place, Instance) else ""
        unfilled = Instance(module, (), f"{load.instance} at {here.file}:{here.line}{within}")
        spans = list(split_statements(unfilled, self._faults))
        self._spend(load, statements=len(spans))
        if unfilled.unreadable_from is not None:
            raise Abandoned
        if not spans:
            raise Refusal(load.module.span, f"The module {load.module} is empty.")
        values = self._values(load, [span for span in spans if opening_word(span) == "DECLARE"])
        splices = [splice for span in spans if opening_word(span) != "DECLARE" for splice in _splices(span, values)]
        self._spend(load, characters=sum(len(splice.text) for splice in splices))
        instance = Instance(module, splices, unfilled.loaded_as)
        instance.parameters = set(values)
        return instance

    def _file(self, module: Name, chain: tuple[str, ...]) -> tuple[str, str]:
        if module.text not in self._files:
            hint = did_you_mean(module.text, self._files)
            raise Refusal(module.span, f"There is no file modules/{module}.sql.{hint}")
        if module.text in chain:
            loop = " loads ".join((*chain[chain.index(module.text) :], module.text))
            raise Refusal(module.span, f"A module cannot load itself: {loop}.")
        if len(chain) == LOADS_NESTING_MAX:
            raise Refusal(module.span, f"Modules can load one another {LOADS_NESTING_MAX} deep, and this is deeper.")
        return self._files[module.text]

    def _spend(self, load: Load, characters: int = 0, statements: int = 0) -> None:
        """Each load counts in full against the program's limits. Past one, compiling stops."""
        self._characters += characters
        self._statements += statements
        for size, limit, unit in (
            (self._characters, PROGRAM_CHARACTERS_MAX, "characters"),
            (self._statements, STATEMENTS_MAX, "statements"),
        ):
            if size > limit:
                self._faults.add(load.module.span, f"With this load the program has over {limit:,} {unit}. Split it.")
                self._faults.raise_if_any()

    def _values(self, load: Load, declarations: Sequence[Span]) -> dict[str, Value]:
        given = {name.folded: value for name, value in load.parameters}
        declared: set[str] = set()
        values: dict[str, Value] = {}
        for parameter in map(read_parameter, declarations):
            name = parameter.name
            if name.folded in declared:
                raise Refusal(name.span, f"The parameter {name} is already declared. Choose another name.")
            declared.add(name.folded)
            with self._faults.recovering():
                kind = parameter_type(parameter.type)
                choices = [
                    parameter_value(name, kind, each) for each in (parameter.default, given.get(name.folded)) if each
                ]
                if not choices:
                    cure = f"Add PARAMETERS ({name} = ...)."
                    raise Refusal(load.instance.span, f"The parameter {name} of {load.module} has no default. {cure}")
                values[name.folded] = choices[-1]
        self._refuse_others(load.parameters, declared, load, "parameter")
        if len(values) < len(declared):
            raise Abandoned
        return values

    def _adopt(self, statement: Statement, load: Load, prefix: str, instance: Instance) -> list[Statement | Binding]:
        if isinstance(statement, Unreadable):
            instance.is_complete = False
        if not isinstance(statement, Declaration | View | CheckDefinition):
            return [statement]
        name = statement.name
        full_name = FullName(prefix + name.text, name.span)
        if not isinstance(statement, CheckDefinition):
            instance.names[name.folded] = full_name.text
        if not isinstance(statement, Declaration) or statement.access is not Access.INPUT:
            return [replace(statement, name=full_name)]
        for own, target in load.inputs:
            if own.folded == name.folded:
                instance.bindings[name.folded] = Binding(full_name, statement, target, instance)
                return [instance.bindings[name.folded]]
        self._faults.add(load.instance.span, f"The input {name} of {load.module} is not bound. Add IN ({name} = ...).")
        return [Unreadable([full_name.folded])]

    def _refuse_others(
        self, given: Sequence[tuple[Name, object]], known: Collection[str], load: Load, kind: str
    ) -> None:
        for name, _ in given:
            if name.folded not in known:
                self._faults.add(name.span, f"{load.module} has no {kind} {name}.{did_you_mean(name.text, known)}")


def _splices(statement: Span, values: Mapping[str, Value]) -> Iterator[Splice]:
    """For each `:name`. An option and another module's parameter take a bare literal, and a query an expression."""
    tokens, words = statement.tokens, statement.words
    takes_literals, depth = words[0] == "LOAD", 0
    for index in range(1, len(words) - 1):
        before, word, after = words[index - 1 : index + 2]
        depth += (word == "(") - (word == ")")
        if depth == 0 and words[0] != "LOAD":
            takes_literals = (word, after) == ("WITH", "(")
        colon, name = tokens[index], tokens[index + 1]
        if word != ":" or name.start != colon.end + 1 or not _WORD.fullmatch(after):
            continue
        if after.lower() not in values:
            hint = did_you_mean(after, values) or " Add a DECLARE PARAMETER."
            span = Span(statement.source, statement.first + index, statement.first + index + 1)
            raise Refusal(span, f"This module has no parameter {name.text}.{hint}")
        value = values[after.lower()]
        text = value.literal if takes_literals and before == "=" else value.expression
        is_touched = tokens[index - 1].end + 1 == colon.start and before != "("
        yield Splice(colon.start, name.end + 1, f" {text}" if is_touched else text)
