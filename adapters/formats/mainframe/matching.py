"""Finds the item of a copybook that each column reads: by its name, or by what `columns` says.

`columns` spells an item as GROUP.ITEM, with as many of its groups as make it unique, and ITEM(2) picks an occurrence.
For a list it may go on to name the items of its struct's fields, as in `LEG: amount = LEG-AMT, account = LEG-ACCT`.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from postline.adapters.contract import SettingsError
from postline.adapters.formats.fields import OP_FIELD
from postline.adapters.formats.mainframe.copybook import Copybook, Item, spelled
from postline.views.faults import did_you_mean
from postline.views.plan.program import Element
from postline.views.plan.types import TEXT, Column, Kind

_REFERENCE = re.compile(r"([^()]*)(?:\(((?:\s*[0-9]{1,9}\s*,)*\s*[0-9]{1,9}\s*)\))?")


@dataclass(frozen=True)
class Match:
    column: Column
    item: Item
    offset: int
    fields: Sequence["Match"] = ()  # For a list.
    counter: "Match | None" = None  # For a list of varying length.


class Matcher:
    """Raises SettingsError, or ProgramError to point at an item."""

    def __init__(self, copybook: Copybook, columns: Mapping[str, str]) -> None:
        self._copybook = copybook
        self._unused: dict[str, tuple[str, str]] = {}  # By column, or COLUMN.FIELD: its setting, and its item.
        for name, value in columns.items():
            item, _, fields = value.partition(":")
            self._unused[name.lower()] = name, item
            for pair in re.findall(r"(?:\([^()]*\)|[^,])+", fields):
                field, _, item = pair.partition("=")
                self._unused[f"{name}.{field.strip()}".lower()] = name, item

    def slots(self, element: Element) -> list[Match | None]:
        matches = [self._match(column, column.name, None) for column in (*element.columns, Column(OP_FIELD, TEXT))]
        for key, (name, _) in self._unused.items():
            raise SettingsError(f"{element.name} has no column or field {key}.", "columns", name)
        for column, match in zip(element.columns, matches, strict=False):
            if match is None and (column in element.key_columns or not column.nullable or not any(matches)):
                raise SettingsError(
                    f"The copybook has no item for the column {column.name}.{self._hint(column.name)} "
                    f'Name one, as in columns.{column.name} = "ITEM-NAME".',
                    "copybook",
                )
        return matches

    def _hint(self, name: str) -> str:
        names = [item.name for item in self._copybook.leaves()]
        ending = [each for each in names if each.endswith(f"-{spelled(name)}")]
        return f" Did you mean {ending[0]}?" if ending else did_you_mean(spelled(name), names)

    def _match(self, column: Column, key: str, table: Match | None) -> Match | None:
        given, reference = self._unused.pop(key.lower(), ("", column.name))
        path = ("columns", given) if given else ("copybook",)
        parts = _REFERENCE.fullmatch(reference.strip())
        found = self._copybook.find(parts[1].split(".")) if parts else []
        if table:
            found = [item for item in found if table.item in (*item.groups, item)]
            if not found and not given and not table.item.members and len(table.column.type.fields) == 1:
                found = [table.item]
        if not parts or not found:
            if given:
                within = f" in {table.item.name}" if table else ""
                raise SettingsError(f"The copybook has no item {reference}{within}.{self._hint(reference)}", *path)
            return None
        if len(found) > 1:
            raise SettingsError(
                f'{key} could be {found[0].path} or {found[1].path}. Say which in columns, as in "{found[0].path}".',
                *path,
            )
        item, subscripts = found[0], [int(each) for each in re.findall("[0-9]+", parts[2] or "")]
        tables = item.tables[len(table.item.tables) if table else 0 :]
        if column.type.kind is not Kind.LIST:
            shift = table.offset - table.item.offset if table else 0
            return Match(column, item, shift + _offset(item, tables, subscripts, key))
        if not item.entry.occurs:
            raise item.entry.word.error(f"{key} is a list, and this item has no OCCURS.")
        return self._list(Match(column, item, _offset(item, tables[:-1], subscripts, key)))

    def _list(self, table: Match) -> Match:
        column, item = table.column, table.item
        fields = [
            each for field in column.type.fields if (each := self._match(field, f"{column.name}.{field.name}", table))
        ]
        if not fields:
            raise item.entry.word.error(f"No item in this is named as a field of {column.name} is.")
        if not (names := item.entry.depending_on):
            return Match(column, item, table.offset, fields)
        found = self._copybook.find([name.text for name in reversed(names)])
        if len(found) != 1 or not found[0].picture.digits or found[0].tables:
            raise names[0].error("This must name one number in the record, outside any table.")
        counter = Match(Column(column.name, TEXT), found[0], _offset(found[0], [], [], column.name))
        return Match(column, item, table.offset, fields, counter)


def _offset(item: Item, tables: Sequence[Item], subscripts: Sequence[int], key: str) -> int:
    refuse = item.entry.word.error
    if item.follows:
        raise refuse(f"{key} cannot be read: its place varies with the length of {item.follows.name}.")
    for table in item.tables:
        if table.entry.depending_on and table in tables:
            raise refuse(f"{table.name} varies in length, so read it as a list of structs and not as {key}.")
        if any(each.entry.depending_on for each in _inside(table)):
            raise refuse(f"{key} cannot be read: the occurrences of {table.name} vary in length.")
    if len(subscripts) != len(tables):
        example = f"{item.name}({', '.join('1' for _ in tables)})" if tables else item.name
        raise refuse(
            f"This is in {len(tables)} OCCURS, and {key} picks from {len(subscripts)}. "
            f'Name it in columns as "{example}", or read a table as a list of structs.'
        )
    for table, subscript in zip(tables, subscripts, strict=True):
        if not 1 <= subscript <= (table.entry.occurs or 1):
            raise table.entry.word.error(f"{key} picks occurrence {subscript}, of {table.entry.occurs}.")
    return item.offset + sum((subscript - 1) * table.size for table, subscript in zip(tables, subscripts, strict=True))


def _inside(group: Item) -> list[Item]:
    return [each for member in group.members for each in (member, *_inside(member))]
