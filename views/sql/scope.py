"""The columns that a SELECT can name: one wide row, made of its source's columns and then each lookup's."""

from dataclasses import dataclass, field

from postline.views.faults import did_you_mean
from postline.views.plan.expressions import ColumnRef
from postline.views.plan.program import Element
from postline.views.sql.source import Abandoned, Name, Refusal


@dataclass
class Member:
    """One element of a FROM. It has no `element` if that has a fault, and then it might have any column."""

    alias: str
    element: Element | None
    offset: int
    outer: bool
    merged: set[str] = field(default_factory=set)  # Columns that USING made one with an earlier member's.

    def __post_init__(self) -> None:
        columns = self.element.visible_columns if self.element else ()
        self.names = [column.name for column in columns]
        self.indexes = {name.lower(): index for index, name in enumerate(self.names)}

    def reference(self, index: int) -> ColumnRef:
        if not self.element:
            raise Abandoned
        column = self.element.columns[index]
        return ColumnRef(self.offset + index, column.type, column.nullable or self.outer)

    def resolve(self, name: Name) -> ColumnRef:
        if self.element and name.folded not in self.indexes:
            hint = did_you_mean(name.text, self.names)
            raise Refusal(name.span, f"{self.element.name} has no column {name}.{hint}")
        return self.reference(self.indexes.get(name.folded, 0))


class Scope:
    def __init__(self) -> None:
        self.members: list[Member] = []
        self._width = 0

    def add(self, alias: Name, element: Element | None, *, outer: bool = False) -> Member:
        if any(member.alias.lower() == alias.folded for member in self.members):
            raise Refusal(alias.span, f"This SELECT already reads something as {alias}. Give this one another alias.")
        self.members.append(Member(alias.text, element, self._width, outer))
        self._width += len(element.columns) if element else 0
        return self.members[-1]

    def member(self, alias: Name) -> Member:
        for member in self.members:
            if member.alias.lower() == alias.folded:
                return member
        hint = did_you_mean(alias.text, (member.alias for member in self.members))
        for member in self.members:
            if member.element and member.element.name.lower() == alias.folded:
                hint = f" Did you mean {member.alias}?"
        raise Refusal(alias.span, f"Nothing is read as {alias} at this point.{hint}")

    def find(self, name: Name) -> ColumnRef | None:
        owners = [
            member for member in self.members if name.folded in member.indexes and name.folded not in member.merged
        ]
        if len(owners) > 1:
            choices = " or ".join(f"{member.alias}.{name}" for member in owners)
            raise Refusal(name.span, f"The column {name} is ambiguous. Write {choices}.")
        return owners[0].resolve(name) if owners else None

    def spelling(self, name: str, alias: str) -> str:
        """A column's name as it was declared."""
        for member in self.members:
            if alias.lower() in ("", member.alias.lower()) and name.lower() in member.indexes:
                return member.names[member.indexes[name.lower()]]
        return name

    def missing(self, name: Name, aliases: list[str]) -> Exception:
        if any(member.element is None for member in self.members):
            return Abandoned()
        places = " or ".join(dict.fromkeys(member.element.name for member in self.members if member.element))
        hint = did_you_mean(name.text, [*aliases, *(known for member in self.members for known in member.names)])
        if not hint and name.span.text.startswith('"'):
            hint = " Text goes in single quotes."
        return Refusal(name.span, f"There is no column {name} in {places}.{hint}")

    def expand(self, alias: Name | None) -> list[tuple[str, ColumnRef]]:
        """The columns of `*`, or of `alias.*`."""
        members = [self.member(alias)] if alias else self.members
        if any(member.element is None for member in members):
            raise Abandoned
        return [
            (name, member.reference(index))
            for member in members
            for index, name in enumerate(member.names)
            if alias or name.lower() not in member.merged
        ]
