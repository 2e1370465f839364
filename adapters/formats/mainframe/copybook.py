"""A copybook as a list of items, each with its place in the record. Sizes and alignment are those of IBM's COBOL.

Several records at level 01 are layouts of the same bytes, as they are in a file's description.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from postline.adapters.formats.fields import RECORD_BYTES_MAX
from postline.adapters.formats.mainframe.clauses import FILLER, Entry, Sign, Usage, read_entry
from postline.adapters.formats.mainframe.pictures import Picture
from postline.adapters.formats.mainframe.source import entries
from postline.views.faults import Fault, ProgramError

_FAULTS_MAX = 20
_SIZES = {Usage.SINGLE: 4, Usage.DOUBLE: 8, Usage.ADDRESS: 4}


@dataclass(eq=False)
class Item:
    entry: Entry
    groups: tuple["Item", ...]  # Those that it is in, from the outside in.
    usage: Usage
    sign: Sign
    members: list["Item"] = field(default_factory=list)
    offset: int = 0  # In the record. This and the size are of its first occurrence.
    size: int = 0
    follows: "Item | None" = None  # A table of varying length that moves it.

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def picture(self) -> Picture:
        return self.entry.picture or Picture(self.size)

    @property
    def tables(self) -> list["Item"]:
        return [item for item in (*self.groups, self) if item.entry.occurs]

    @property
    def path(self) -> str:
        return ".".join(item.name for item in (*self.groups, self) if item.name != FILLER)


def spelled(name: str) -> str:
    """Letter case does not count, and an underscore stands for a hyphen."""
    return name.strip().upper().replace("_", "-")


class Copybook:
    """Raises ProgramError."""

    def __init__(self, text: str, file: str) -> None:
        self.items: list[Item] = []
        records = self._nest(_read_entries(text, file))
        self._named: dict[str, list[Item]] = {}
        for item in self.items:
            self._named.setdefault(spelled(item.name), []).append(item)
        self._named.pop(FILLER, None)
        if records[0].entry.level == 1:
            self.size = max(_place([record], 0, None)[0] for record in records)
        else:
            self.size = _place(records, 0, None)[0]

    def _nest(self, listed: Sequence[Entry]) -> list[Item]:
        records: list[Item] = []
        groups: list[Item] = []
        for entry in listed:
            while groups and groups[-1].entry.level >= entry.level:
                groups.pop()
            if groups and groups[-1].entry.picture:
                raise entry.word.error(f"{groups[-1].name} has a picture, so nothing can be inside it.")
            if entry.level == 1 and listed[0].level != 1:
                raise entry.word.error("The items before this record belong to none. Give them a level 01.")
            usage, sign = (groups[-1].usage, groups[-1].sign) if groups else (Usage.DISPLAY, Sign())
            item = Item(entry, tuple(groups), entry.usage or usage, entry.sign or sign)
            (groups[-1].members if groups else records).append(item)
            groups.append(item)
            self.items.append(item)
        return records

    def find(self, names: Sequence[str]) -> list[Item]:
        """The items of the last name that are inside groups of the others, in that order."""

        def is_inside(item: Item) -> bool:
            around = (spelled(group.name) for group in item.groups)
            return all(spelled(name) in around for name in names[:-1])

        return list(filter(is_inside, self._named.get(spelled(names[-1]), [])))

    def leaves(self) -> Iterator[Item]:
        return (item for item in self.items if not item.members and item.name != FILLER)


def _read_entries(text: str, file: str) -> list[Entry]:
    listed, faults = [], []
    for words in entries(text, file):
        try:
            if entry := read_entry(words):
                listed.append(entry)
        except ProgramError as error:
            faults += error.faults
            if len(faults) == _FAULTS_MAX:
                break
    if faults or not listed:
        raise ProgramError(faults or [Fault(file, 1, 1, "This describes no item, such as 05 AMOUNT PIC S9(7)V99.")])
    return listed


def _place(items: Sequence[Item], start: int, varying: Item | None) -> tuple[int, int, Item | None]:
    """Lay out a group's members. Gives their end, their strictest alignment, and a table of varying length so far."""
    end, strictest, area, sharing = start, 1, start, set[str]()
    before_area = varying
    for item in items:
        entry = item.entry
        if not entry.redefines or entry.level == 1:
            area, sharing, before_area = end, set(), varying
        elif entry.redefines.text not in sharing:
            raise entry.redefines.error("REDEFINES must name the item just before it, at the same level.")
        sharing.add(item.name)
        item.offset, item.follows, inside = area, before_area, None
        if item.members:
            members_end, alignment, inside = _place(item.members, area, before_area)
            item.size = members_end - area
            item.size += -item.size % alignment if entry.occurs else 0
        else:
            item.size = _size(item)
            alignment = _alignment(item)
            item.offset = area = area + -area % alignment
        varying = item if entry.depending_on else inside or varying
        end, strictest = max(end, area + item.size * (entry.occurs or 1)), max(strictest, alignment)
        if end > RECORD_BYTES_MAX:
            raise entry.word.error(f"A record can be at most {RECORD_BYTES_MAX >> 20} MiB long.")
    return end, strictest, varying


def _size(item: Item) -> int:
    picture, word = item.entry.picture, item.entry.word
    if item.usage in _SIZES:
        if picture:
            raise word.error("An item of this USAGE takes no picture.")
        return _SIZES[item.usage]
    if picture is None:
        raise word.error(f"{item.name} needs a picture, or items inside it.")
    if item.usage is Usage.DISPLAY:
        has_sign = picture.is_signed or item.entry.sign is not None
        return picture.width + bool(picture.digits and has_sign and item.sign.is_separate)
    if not picture.digits or picture.editing:
        raise word.error("A packed or binary item needs a picture of only S, 9, V and P.")
    if item.usage is Usage.PACKED:
        return picture.digits // 2 + 1
    words = (size for digits, size in ((4, 2), (9, 4), (18, 8)) if picture.digits <= digits)
    return next(words, int(10**picture.digits).bit_length() // 8 + 1)


def _alignment(item: Item) -> int:
    is_aligned = any(each.entry.is_aligned for each in (*item.groups, item))
    if not is_aligned or item.usage in (Usage.DISPLAY, Usage.PACKED):
        return 1
    return 8 if item.usage is Usage.DOUBLE else min(item.size, 4)
