"""One entry of a copybook: a level, a name and clauses. Clauses that do not bear on the bytes are passed over."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from postline.adapters.formats.mainframe.pictures import Picture, read_picture
from postline.adapters.formats.mainframe.source import Word
from postline.views.faults import did_you_mean

FILLER = "FILLER"


class Usage(Enum):
    DISPLAY = auto()
    PACKED = auto()
    BINARY = auto()
    NATIVE = auto()  # Binary, in the byte order of the machine that wrote it.
    SINGLE = auto()
    DOUBLE = auto()
    ADDRESS = auto()


_COMPUTATIONAL = {"": Usage.BINARY, "-0": Usage.BINARY, "-1": Usage.SINGLE, "-2": Usage.DOUBLE}
_COMPUTATIONAL |= {"-3": Usage.PACKED, "-4": Usage.BINARY, "-5": Usage.NATIVE}
_USAGES = {stem + suffix: usage for stem in ("COMP", "COMPUTATIONAL") for suffix, usage in _COMPUTATIONAL.items()}
_USAGES |= dict.fromkeys(["DISPLAY", "DISPLAY-1", "NATIONAL"], Usage.DISPLAY)
_USAGES |= {"BINARY": Usage.BINARY, "PACKED-DECIMAL": Usage.PACKED, "INDEX": Usage.ADDRESS, "POINTER": Usage.ADDRESS}
_WITH_OPERANDS = {"VALUE", "VALUES", "INDEXED", "ASCENDING", "DESCENDING"}
_IDLE = {"USAGE", "SIGN", "IS", "JUST", "JUSTIFIED", "LEFT", "RIGHT", "GLOBAL", "EXTERNAL"}
_CLAUSES = {"PIC", "PICTURE", "REDEFINES", "OCCURS", "LEADING", "TRAILING", "BLANK", "SYNC", "SYNCHRONIZED"}
_KEYWORDS = _CLAUSES | _IDLE | _WITH_OPERANDS | set(_USAGES)
_WITHOUT_BYTES = (66, 78, 88)  # Other names for items, constants, and conditions.
_NUMBER = re.compile("[0-9]{1,9}")


@dataclass(frozen=True)
class Sign:
    is_leading: bool = False
    is_separate: bool = False


@dataclass
class Entry:
    level: int
    name: str
    word: Word  # Where to point for a fault in the whole of it.
    picture: Picture | None = None
    usage: Usage | None = None
    sign: Sign | None = None
    redefines: Word | None = None
    occurs: int | None = None  # At most.
    depending_on: list[Word] | None = None  # A name, then groups that it is in, from the inside out.
    is_blank_when_zero: bool = False
    is_aligned: bool = False


class _Words:
    def __init__(self, words: list[Word]) -> None:
        self._last, self._left = words[0], words[::-1]

    @property
    def ahead(self) -> str:
        return self._left[-1].text if self._left else ""

    def take(self, wanted: str) -> Word:
        if not self._left:
            raise self._last.error(f"This must be followed by {wanted}.")
        self._last = self._left.pop()
        return self._last

    def skip(self, *texts: str) -> bool:
        return self.ahead in texts and bool(self._left.pop())

    def number(self, wanted: str) -> int:
        word = self.take(wanted)
        if word.text == "COPY":
            raise word.error("COPY is not followed. Put the other copybook's text in its place.")
        if not _NUMBER.fullmatch(word.text):
            raise word.error(f"There must be {wanted} here.")
        return int(word.text)


def read_entry(given: list[Word]) -> Entry | None:
    """None for an entry that describes no bytes."""
    words = _Words(given)
    level = words.number("a level number, such as 05,")
    if level in _WITHOUT_BYTES:
        _refuse_swallowed(given[1:])
        return None
    if not 1 <= level <= 49 and level != 77:
        raise given[0].error("A level is from 01 to 49, or 66, 77, 78 or 88.")
    name = words.take("a name") if words.ahead and words.ahead not in _KEYWORDS else None
    entry = Entry(1 if level == 77 else level, name.text if name else FILLER, name or given[0])
    while words.ahead:
        _read_clause(entry, words.take("a clause"), words)
    return entry


def _refuse_swallowed(words: list[Word]) -> None:
    for word in words:
        if word.text in ("PIC", "PICTURE"):
            raise word.error("The entry before this one must end with a full stop.")


def _read_clause(entry: Entry, word: Word, words: _Words) -> None:
    match word.text:
        case "PIC" | "PICTURE":
            _refuse_swallowed([word] if entry.picture else [])
            words.skip("IS")
            entry.picture = read_picture(words.take("a picture, such as X(10)"))
        case "REDEFINES":
            entry.redefines = words.take("a name")
        case "OCCURS":
            _read_occurs(entry, word, words)
        case "LEADING" | "TRAILING":
            entry.sign = Sign(word.text == "LEADING", words.skip("SEPARATE"))
            words.skip("CHARACTER")
        case "BLANK":
            words.skip("WHEN")
            entry.is_blank_when_zero = words.skip("ZERO", "ZEROS", "ZEROES")
        case "SYNC" | "SYNCHRONIZED":
            entry.is_aligned = True
        case text if text in _USAGES:
            entry.usage = _USAGES[text]
        case text if text in _WITH_OPERANDS:
            while words.skip("IS", "ARE", "BY", "KEY", "ALL"):
                pass
            words.take("a value or a name")
            while words.ahead and words.ahead not in _KEYWORDS and not _NUMBER.fullmatch(words.ahead):
                words.take("a value or a name")
        case text if _NUMBER.fullmatch(text):
            raise word.error("The entry before this one must end with a full stop.")
        case text if text not in _IDLE:
            raise word.error(f"This is not a clause that Postline reads.{did_you_mean(text, _KEYWORDS)}")


def _read_occurs(entry: Entry, word: Word, words: _Words) -> None:
    entry.occurs = words.number("a count")
    if words.skip("TO"):
        entry.occurs = words.number("a count")
    if not entry.occurs:
        raise word.error("An item must be able to occur at least once.")
    words.skip("TIMES")
    if words.skip("DEPENDING"):
        words.skip("ON")
        entry.depending_on = [words.take("a name")]
        while words.skip("OF", "IN"):
            entry.depending_on.append(words.take("a name"))
