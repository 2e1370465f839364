"""Everything that is decided about an input's records before any is read. Nothing here compiles."""

import json
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from postline.adapters.contract import SettingsError
from postline.adapters.formats.fields import RECORD_BYTES_MAX
from postline.adapters.formats.mainframe.characters import CHARACTER_BYTES_MAX, CodePage
from postline.adapters.formats.mainframe.clauses import Usage
from postline.adapters.formats.mainframe.copybook import Copybook, Item
from postline.adapters.formats.mainframe.framing import Framing
from postline.adapters.formats.mainframe.matching import Match, Matcher
from postline.adapters.formats.mainframe.steps import Step, Trait, Way
from postline.adapters.formats.mainframe.values import SPARE_BYTES
from postline.views.faults import ProgramError
from postline.views.plan.program import Element
from postline.views.plan.types import Kind

Floats = Literal["ibm", "ieee"]
COPYBOOK_BYTES_MAX = 1 << 20

_LIST_BYTES_MAX = 4 * RECORD_BYTES_MAX - 1  # As JSON. A field's word has room for no more.


class Plan:
    """Raises SettingsError."""

    def __init__(
        self,
        element: Element,
        copybook: Path,
        encoding: str,
        columns: Mapping[str, str],
        framing: Framing | None = None,
        floats: Floats | None = None,
    ) -> None:
        self.element, self.code_page, self._floats = element, CodePage(encoding), floats
        self.steps: list[tuple[Step, Match | None, str]] = []  # With the name of its list, if it is in one.
        self.tables = bytearray(self.code_page.text_table(is_json=False))
        self._json_table = self._add_table(self.code_page.text_table(is_json=True))
        self.text_bytes_max = 0  # Of one record.
        try:
            layout = Copybook(_text_of(copybook), copybook.name)
            slots = Matcher(layout, columns).slots(element)
            self._read = [each for slot in slots if slot for each in slot.fields or [slot]]
            for slot in slots:
                self._add_slot(slot)
        except ProgramError as error:
            raise SettingsError(str(error), "copybook") from None
        is_text = all(item.usage is Usage.DISPLAY for item in layout.items)
        self.framing: Framing = framing or ("lines" if is_text and not self.code_page.is_ebcdic else "fixed")
        if self.framing == "lines" and not is_text:
            cure = 'Use "fixed", with a FILLER for any line end after each record.'
            raise SettingsError(f"A packed or binary number may hold the bytes of a line end. {cure}", "framing")
        self.record_bytes = layout.size
        varying = [item.offset for item in layout.items if item.entry.depending_on]
        self.record_bytes_min = min(varying, default=layout.size) if self.framing == "fixed" else 0
        wanted = {match.item for match in self._read}
        self.ignored = [item.name for item in layout.leaves() if wanted.isdisjoint((item, *item.groups))]
        self.absent = [column.name for column, slot in zip(element.columns, slots, strict=False) if slot is None]

    def packed_steps(self) -> bytes:
        return b"".join(struct.pack(f"{len(step)}q", *step) for step, _, _ in self.steps)

    def _add_table(self, table: bytes) -> int:
        self.tables += table
        return len(self.tables) - len(table)

    def _add_slot(self, match: Match | None) -> None:
        if match is None or not match.fields:
            self.steps.append((self._step(match, 0) if match else Step(Way.ABSENT), match, ""))
            self.text_bytes_max += _text_bytes_max([match] if match else [])
            return
        item, occurs = match.item, match.item.entry.occurs or 1
        self.steps.append((Step(Way.LIST, match.offset, item.size, occurs, len(match.fields)), match, ""))
        self.steps.append((self._step(match.counter, 0) if match.counter else Step(Way.ABSENT), match.counter, ""))
        for field in match.fields:
            label = f'{json.dumps(field.column.name, ensure_ascii=False)}:"'.encode()
            step = self._step(field, self._json_table)._replace(label=self._add_table(label), label_bytes=len(label))
            self.steps.append((step, field, match.column.name))
        text_bytes = SPARE_BYTES + occurs * _text_bytes_max(match.fields)
        if text_bytes > _LIST_BYTES_MAX:
            raise item.entry.word.error("This table is too large to read as a list. Read fewer of its fields.")
        self.text_bytes_max += text_bytes

    def _step(self, match: Match, text_table: int) -> Step:
        item, picture, kind = match.item, match.item.picture, match.column.type.kind
        traits = {
            Trait.SIGNED: picture.is_signed,
            Trait.BLANK_IS_ZERO: item.entry.is_blank_when_zero or bool(picture.editing and "9" not in picture.editing),
            Trait.PRINTS_POINT: bool(picture.point),
            Trait.KEEPS_BLANKS: kind is Kind.TEXT,
            Trait.IS_TIME: kind in (Kind.DATE, Kind.TIMESTAMP),
            Trait.IS_ALTERNATIVE: any(_are_alternatives(match, other) for other in self._read),
        }
        way = self._way(item)
        table = self._add_table(self.code_page.number_tables(item)) if way is Way.ZONED else text_table
        held = Trait(sum(trait for trait, holds in traits.items() if holds))
        return Step(way, match.offset, item.size, picture.digits, picture.scale, held, table)

    def _way(self, item: Item) -> Way:
        refuse = item.entry.word.error
        if item.picture.is_wide or item.usage is Usage.ADDRESS:
            raise refuse("Addresses and double-byte text cannot be read. Leave its column out.")
        if item.members or item.usage is Usage.DISPLAY:
            return Way.ZONED if item.picture.digits else Way.TEXT
        if item.usage is Usage.NATIVE and not self.code_page.is_ebcdic:
            raise refuse("Off a mainframe, COMP-5 may be in either byte order. If it is big-endian, write COMP.")
        if item.usage in (Usage.SINGLE, Usage.DOUBLE):
            if self._floats is None:
                raise refuse(
                    'The bytes do not show how this is coded. Set floats = "ibm" for the hexadecimal floating '
                    'point that z/OS COBOL writes, or floats = "ieee" for big-endian IEEE 754.'
                )
            return Way.IBM_FLOAT if self._floats == "ibm" else Way.IEEE_FLOAT
        return Way.PACKED if item.usage is Usage.PACKED else Way.BINARY


def _text_of(copybook: Path) -> str:
    try:
        with copybook.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(COPYBOOK_BYTES_MAX + 1)
    except OSError as error:
        raise SettingsError(f"{copybook} cannot be read: {error.strerror}.", "copybook") from None
    if len(text) > COPYBOOK_BYTES_MAX:
        raise SettingsError(f"{copybook} is over {COPYBOOK_BYTES_MAX >> 20} MiB long. Is it the data?", "copybook")
    return text


def _text_bytes_max(matches: Sequence[Match]) -> int:
    return sum(SPARE_BYTES + CHARACTER_BYTES_MAX * (match.item.size + len(match.column.name)) for match in matches)


def _are_alternatives(one: Match, other: Match) -> bool:
    """Whether they lie in different definitions of the same bytes, so that only one of them may hold a value."""
    for mine, theirs in zip((*one.item.groups, one.item), (*other.item.groups, other.item), strict=False):
        if mine is not theirs:
            return mine.offset == theirs.offset
    return False
