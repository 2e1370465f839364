"""The columns that a SELECT can name: those of each member of its FROM and, in a subquery, of the outer query."""

from __future__ import annotations

from dataclasses import dataclass, field

from postline.views.faults import did_you_mean
from postline.views.plan.expressions import ColumnRef, Expression
from postline.views.plan.program import Element
from postline.views.sql.rows import Numbering
from postline.views.sql.source import Abandoned, Name, Refusal, Span


@dataclass
class Member:
    """One element of a FROM. It has no `element` if that has a fault, and then it might have any column."""

    alias: str
    element: Element | None
    offset: int  # The binder's number for its first column.
    outer: bool  # Whether all its columns can be NULL.
    is_struct: bool = False  # Its fields give way to other members' columns.
    merged: set[str] = field(default_factory=set)  # Columns that USING made one with an earlier member's.
    on: list[Expression] = field(default_factory=list)  # The terms that join it.
    as_of: Span | None = None  # Where its ASOF JOIN stands.

    def __post_init__(self) -> None:
        columns = self.element.visible_columns if self.element else ()
        self.names = [column.name for column in columns]
        self.indexes = {name.lower(): index for index, name in enumerate(self.names)}

    @property
    def title(self) -> str:
        return self.element.name if self.element and not self.element.part_of else self.alias

    def has(self, column: ColumnRef) -> bool:
        return self.element is not None and 0 <= column.index - self.offset < len(self.element.columns)

    def reference(self, index: int) -> ColumnRef:
        if not self.element:
            raise Abandoned
        column = self.element.columns[index]
        return ColumnRef(self.offset + index, column.type, column.nullable or self.outer)

    def resolve(self, name: Name) -> ColumnRef:
        if self.element and name.folded not in self.indexes:
            hint = did_you_mean(name.text, self.names)
            raise Refusal(name.span, f"{self.title} has no column {name}.{hint}")
        return self.reference(self.indexes.get(name.folded, 0))


class Scope:
    def __init__(self, outer: Scope | None = None) -> None:
        self.members: list[Member] = []
        self.merged: dict[str, Expression] = {}  # What a column of a RIGHT or FULL JOIN's USING stands for.
        self.numbering: Numbering = outer.numbering if outer else Numbering()
        self._outer = outer

    def add(self, alias: Name, element: Element | None, *, outer: bool = False) -> Member:
        if any(member.alias.lower() == alias.folded for member in self.members):
            raise Refusal(alias.span, f"This SELECT already reads something as {alias}. Give this one another alias.")
        offset = self.numbering.allot(len(element.columns) if element else 0)
        self.members.append(Member(alias.text, element, offset, outer))
        return self.members[-1]

    @property
    def _reachable(self) -> list[Member]:
        return [*self.members, *(self._outer._reachable if self._outer else ())]

    def member(self, alias: Name) -> Member:
        for member in self._reachable:
            if member.alias.lower() == alias.folded:
                return member
        hint = did_you_mean(alias.text, (member.alias for member in self.members))
        for member in self.members:
            if member.element and member.element.name.lower() == alias.folded:
                hint = f" Did you mean {member.alias}?"
        raise Refusal(alias.span, f"Nothing is read as {alias} at this point.{hint}")

    def find(self, name: Name) -> Expression | None:
        owners = [
            member for member in self.members if name.folded in member.indexes and name.folded not in member.merged
        ]
        owners = [member for member in owners if not member.is_struct] or owners
        if not owners:
            is_known = all(member.element for member in self.members)
            return self._outer.find(name) if self._outer and is_known else None
        if len(owners) > 1:
            choices = " or ".join(f"{member.alias}.{name}" for member in owners)
            raise Refusal(name.span, f"The column {name} is ambiguous. Write {choices}.")
        return self.merged.get(name.folded) or owners[0].resolve(name)

    def spelling(self, name: str, alias: str) -> str:
        """A column's name as it was declared."""
        for member in self.members:
            if alias.lower() in ("", member.alias.lower()) and name.lower() in member.indexes:
                return member.names[member.indexes[name.lower()]]
        return name

    def missing(self, name: Name, aliases: list[str]) -> Exception:
        if any(member.element is None for member in self._reachable):
            return Abandoned()
        places = " or ".join(dict.fromkeys(member.title for member in self.members))
        hint = did_you_mean(name.text, [*aliases, *(known for member in self.members for known in member.names)])
        if not hint and name.span.text.startswith('"'):
            hint = " Text goes in single quotes."
        return Refusal(name.span, f"There is no column {name} in {places}.{hint}")

    def expand(self, alias: Name | None) -> list[tuple[str, Expression]]:
        """The columns of `*`, or of `alias.*`."""
        members = [self.member(alias)] if alias else self.members
        if any(member.element is None for member in members):
            raise Abandoned
        return [
            (name, (None if alias else self.merged.get(name.lower())) or member.reference(index))
            for member in members
            for index, name in enumerate(member.names)
            if alias or name.lower() not in member.merged
        ]
