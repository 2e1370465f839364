"""One load of a module: its text with the parameters' values in place, and the names that it can see.

A fault is reported where it stands in the module's own file, with the loads that led there.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from postline.views.faults import Fault, did_you_mean
from postline.views.sql.source import Abandoned, Name, Refusal, Source
from postline.views.sql.statements import Declaration


@dataclass(frozen=True)
class FullName(Name):
    """A name as the whole program knows it, wherever it was written."""


@dataclass(frozen=True)
class Splice:
    """Replaces the module's characters from `start` up to `end`."""

    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Binding:
    """A module's input, under its full `name`, and the element of the loader that it stands for."""

    name: FullName
    declaration: Declaration
    target: Name
    instance: Instance


class Instance(Source):
    def __init__(self, module: Source, splices: Sequence[Splice], loaded_as: str) -> None:
        """`splices` are in order."""
        ends = [0, *(splice.end for splice in splices)]
        pieces = (module.text[end : splice.start] + splice.text for end, splice in zip(ends, splices, strict=False))
        super().__init__(module.name, "".join(pieces) + module.text[ends[-1] :])
        self._module, self._splices, self.loaded_as = module, splices, loaded_as
        self.names: dict[str, str] = {}  # Each one's full name, by its own in lower case.
        self.bindings: dict[str, Binding] = {}
        self.parameters: set[str] = set()
        self.is_complete = True  # Whether all that it defines is known.

    def full_name(self, name: Name) -> Name:
        if isinstance(name, FullName):
            return name
        if name.folded in self.names:
            return FullName(self.names[name.folded], name.span)
        if not self.is_complete:
            raise Abandoned
        hint = did_you_mean(name.text, self.names) or " To read one of the loader's, declare an input and bind it."
        raise Refusal(name.span, f"This module has no stream, window or view named {name}.{hint}")

    def fault(self, offset: int, length: int, message: str) -> Fault:
        start, end = self._written_at(offset)[0], self._written_at(offset + length - 1)[1]
        word = self._module.text[start:end]
        if word.lower() in self.parameters and message.startswith("There is no column"):
            message += f" For the parameter, write :{word}."
        fault = self._module.fault(start, end - start, message)
        return replace(fault, message=f"{message} (Loaded as {self.loaded_as}.)")

    def _written_at(self, offset: int) -> tuple[int, int]:
        """The characters of the module that became this one."""
        for splice in self._splices:
            if offset < splice.start:
                break
            if offset < splice.start + len(splice.text):
                return splice.start, splice.end
            offset -= len(splice.text) - (splice.end - splice.start)
        return offset, offset + 1


def full_names(names: Iterable[Name]) -> Iterator[Name]:
    """Of those that their modules know."""
    for name in names:
        with suppress(Refusal, Abandoned):
            yield name.span.source.full_name(name)
