"""The programs that a log has had, and the rules that hold for each stretch of it.

An era is such a stretch. It has the definitions of the program that was then in force, except for those that later
programs have added or rebuilt. Inputs are always as the latest program declares them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from postline.daemon.errors import UserError
from postline.daemon.history.revision import Revision
from postline.views.faults import ProgramError
from postline.views.plan.program import Access, Element, Program
from postline.views.plan.types import Column
from postline.views.sql.versions import Role, Unit, Version, compile_mixed


@dataclass(frozen=True)
class Era:
    start: int  # Its first commit.
    base: Version
    overrides: Mapping[Unit, Version | None]  # None leaves the unit out.

    @property
    def words(self) -> dict[Unit, object]:
        versions = dict.fromkeys(self.base.words, self.base) | dict(self.overrides)
        return {unit: version.words[unit] for unit, version in versions.items() if version}


@dataclass(frozen=True)
class Changes:
    """Between two versions."""

    added: set[Unit]  # They are filled from the log, whatever the choice of history.
    changed: set[Unit]  # These alter an element that exists.
    removed: set[Unit]
    inputs: set[Unit]
    checks: set[Unit]  # And the Python rules that write nothing.
    elements: dict[Unit, set[str]]  # Those that each unit which differs decides.

    @staticmethod
    def between(old: Version, new: Version) -> "Changes":
        differing = {unit for unit in old.words.keys() | new.words.keys() if old.words.get(unit) != new.words.get(unit)}
        before, after = (
            {unit.name for unit in each.words if unit.role not in (Role.CHECK, Role.PYTHON)} for each in (old, new)
        )
        elements = {unit: old.elements_of(unit) | new.elements_of(unit) for unit in differing}
        inputs = {unit for unit in differing if unit.role is Role.INPUT}
        checks = {unit for unit in differing if not elements[unit]}
        rest = differing - inputs - checks
        added, removed = ({unit for unit in rest if elements[unit].isdisjoint(names)} for names in (before, after))
        added = {unit for unit in added if not new.is_exit(unit)}  # No replay calls one, so it can only begin now.
        return Changes(added, rest - added - removed, removed, inputs, checks, elements)


@dataclass(frozen=True)
class Timeline:
    first_texts: Mapping[str, str]
    revisions: tuple[Revision, ...] = ()

    def then(self, revision: Revision) -> "Timeline":
        return Timeline(self.first_texts, (*self.revisions, revision))

    @property
    def applies(self) -> list[Revision]:
        return [revision for revision in self.revisions if revision.texts]

    @property
    def cut(self) -> int:
        return max((revision.cut for revision in self.revisions), default=0)

    def can_start_at(self, commit: int, next_event: int) -> bool:
        """Whether a replay can use a snapshot: every revision since must have left the events before it alone."""
        later = [each for each in self.revisions if each.commit > commit and each.kind != "refused"]
        is_early = not self.revisions or commit < self.revisions[-1].commit
        return is_early and all(not each.texts and next_event <= each.first_affected for each in later)

    @cached_property
    def versions(self) -> list[Version]:
        return [Version(texts) for texts in (self.first_texts, *(revision.texts for revision in self.applies))]

    @cached_property
    def program(self) -> Program:
        return self._in_order(self.versions[-1].compile())

    def _in_order(self, program: Program) -> Program:
        """The log knows an input by its place among the inputs, so a new one goes last.

        Nobody declares a format phase's partials, so those that it no longer reads are kept here.
        """
        units = {unit: each for v in self.versions for unit, each in v.words.items() if unit.role is Role.INPUT}
        retired = [each for each in units.values() if isinstance(each, Element) and not program.find(each.name)]
        places, elements = {unit.name: place for place, unit in enumerate(units)}, (*retired, *program.elements)
        inputs = iter(sorted((*retired, *program.inputs), key=lambda each: places.get(each.name.lower(), len(places))))
        return replace(program, elements=tuple(next(inputs) if e.access is Access.INPUT else e for e in elements))

    @cached_property
    def eras(self) -> list[Era]:
        eras = [Era(0, self.versions[0], {})]
        for revision, old, new in zip(self.applies, self.versions, self.versions[1:], strict=False):
            changes = Changes.between(old, new)
            past = changes.added | changes.inputs
            if revision.kind == "rebuild":
                past |= changes.changed | (changes.checks & old.words.keys())
            overrides = {unit: new if unit in new.words else None for unit in past}
            eras = [replace(era, overrides={**era.overrides, **overrides}) for era in eras]
            if revision.kind == "rebuild" and changes.removed:
                eras = [_without(era, changes.removed) for era in eras]
            eras.append(Era(revision.commit, new, {}))
            for later in reversed(range(1, len(eras))):
                if eras[later - 1].words == eras[later].words:
                    eras[later - 1 : later + 1] = [replace(eras[later], start=eras[later - 1].start)]
        return eras

    def program_of(self, era: Era) -> Program:
        if era is self.eras[-1]:
            return self.program
        try:
            return self._in_order(compile_mixed(era.base, era.overrides))
        except ProgramError as error:
            raise UserError(
                f"The new views do not fit the rules that were in force from commit {max(era.start, 1)}, so "
                f"they cannot be filled from the log. Rebuild the views that they read too.\n{error}"
            ) from None

    def version_at(self, element: str, commit: int) -> int:
        """The number, from 1, of the first program that had the element's rule as it holds at a commit."""
        words = next(era for era in reversed(self.eras) if era.start <= commit).words
        own = {
            unit: each
            for unit, each in words.items()
            if any(element.lower() in v.elements_of(unit) for v in self.versions)
        }
        alike = (n for n, version in enumerate(self.versions, 1) if own.items() <= version.words.items())
        return next(alike, len(self.versions))


def _without(era: Era, units: set[Unit]) -> Era:
    """Unless a rule of that time needs them."""
    smaller = replace(era, overrides={**era.overrides, **dict.fromkeys(units)})
    try:
        compile_mixed(smaller.base, smaller.overrides)
    except ProgramError:
        return era
    return smaller


def input_faults(old: Program, new: Program) -> Iterator[str]:
    """The log's records must still be this program's."""
    for before in old.inputs:
        after = new.find(before.name)
        if after is None or after.access is not Access.INPUT or after.is_window != before.is_window:
            yield f"The input {before.name} has gone, but the log holds its records. Declare it, even unread."
        elif after.name != before.name:
            yield f"The input {before.name} is now spelt {after.name}. Keep its spelling."
        else:
            yield from (f"In the input {before.name}, {fault}" for fault in _declaration_faults(before, after))


def _declaration_faults(before: Element, after: Element) -> Iterator[str]:
    old, new = ({column.name.lower(): column for column in each.columns} for each in (before, after))
    for name, column in old.items():
        if name not in new or new[name].type != column.type or new[name].nullable < column.nullable:
            yield f"{column.name} has gone or changed, but the log holds its values. Add another column instead."
    for name, column in new.items():
        if name not in old and not column.nullable:
            yield f"the new column {column.name} must allow NULL, which earlier records have there."
    if _names(before.key_columns) != _names(after.key_columns):
        yield "the key has changed. Declare another input instead."
    if not before.is_window and bool(before.retention) != bool(after.retention):
        yield "ids are kept another way with a retention than without. Declare another input instead."


def _names(columns: Sequence[Column]) -> list[str]:
    return [column.name.lower() for column in columns]
