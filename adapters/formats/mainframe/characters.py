"""What each byte means in a code page, as tables for compiled code: in text, and at each place in a number."""

import codecs
import json
import re
import unicodedata
from enum import IntEnum
from functools import cache

from postline.adapters.contract import SettingsError
from postline.adapters.formats.mainframe.copybook import Item
from postline.adapters.formats.mainframe.pictures import CURRENCIES

LENGTH_SHIFT, PADDING_BIT = 48, 1 << 56  # In a word of a table for text, above the character's bytes.
CHARACTER_BYTES_MAX = len(r"\u0000")

_AFTER_DIGITS = re.compile(r"(?<=[9Z*])[^9Z*,.]+$|B*(CR|DB|(?<![-+,.])[-+])B*$")
_NAMES = {"ebcdic": "cp037", "ibm1047": "cp1047", "ibm-1047": "cp1047"}
_SWAPPED_IN_1047 = ((0x5F, 0xB0), (0xAD, 0xBA), (0xBD, 0xBB))  # Python lacks it, and it is otherwise cp037.


class Mark(IntEnum):
    """In a number. Below these, 0 to 9 are digits."""

    NEGATIVE_DIGITS = 10  # Ten of them.
    LEADING = 20  # A blank or a filler, which may only come before the digits.
    OUTER = 21  # The same, but it may also come after them.
    GROUPING = 22
    POINT = 23
    PLUS = 24
    MINUS = 25
    WRONG = 26


class CodePage:
    def __init__(self, encoding: str) -> None:
        self.name = _NAMES.get(encoding.lower(), encoding.lower())
        try:
            self.codec = codecs.lookup("cp037" if self.name == "cp1047" else self.name).name
            self.characters = [bytes([byte]).decode(self.codec, "ignore") for byte in range(256)]
        except (LookupError, ValueError):
            self.characters = [""] * 256
        if self.name == "cp1047":
            for one, other in _SWAPPED_IN_1047:
                self.characters[one], self.characters[other] = self.characters[other], self.characters[one]
        self.is_ebcdic = self.characters[0xF0] == "0"
        if not self.is_ebcdic and self.characters[ord("0")] != "0":
            raise SettingsError(
                f"Records cannot be read as {encoding}. Name a code page such as cp037, cp500, cp1047 or cp1140 "
                "for EBCDIC, or ascii, latin-1 or utf-8.",
                "encoding",
            )
        self.blank = self.characters.index(" ")

    def text_table(self, *, is_json: bool) -> bytes:
        """A word for each byte. It is zero if the byte is no character by itself."""
        words = []
        for character in self.characters:
            data = (json.dumps(character, ensure_ascii=False)[1:-1] if is_json else character).encode()
            is_padding = character == " " or (len(character) == 1 and unicodedata.category(character) == "Cc")
            words.append(int.from_bytes(data, "little") | len(data) << LENGTH_SHIFT | is_padding * PADDING_BIT)
        return b"".join(word.to_bytes(8, "little") for word in words)

    def number_tables(self, item: Item) -> bytes:
        """For each byte of a zoned or edited number, the digit or Mark of each value that it might have."""
        picture, sign = item.picture, item.sign
        is_separate = item.size > picture.width
        is_signed = picture.is_signed or is_separate or any(each in picture.editing for each in "+-CD")
        after_digits = _AFTER_DIGITS.search(picture.editing)
        trailing = len(after_digits[0] if after_digits else "") + (is_separate and not sign.is_leading)
        anywhere = {" ": Mark.OUTER if picture.point else Mark.LEADING}
        if is_signed:
            anywhere |= {"+": Mark.PLUS, "-": Mark.MINUS}
        if picture.editing:
            anywhere |= dict.fromkeys(CURRENCIES, Mark.OUTER) | {"*": Mark.LEADING}
            anywhere |= {each: Mark.GROUPING for each in ",." if each in picture.editing}
        if picture.point:
            anywhere[picture.point] = Mark.POINT
        punched = None if is_separate or not picture.is_signed else 0 if sign.is_leading else item.size - 1
        tables = []
        for place in range(item.size):
            marks, symbol = dict(anywhere), picture.editing[place : place + 1]
            if place >= item.size - trailing:
                marks[" "] = Mark.OUTER
            elif not picture.point and place >= item.size - trailing - 1:  # Or the last digit would be missing.
                marks = {}
            if picture.editing[max(place - 1, 0) : place + 1] in ("CR", "DB"):
                marks[symbol] = Mark.MINUS
            elif symbol in ("C", "D"):
                marks[symbol] = Mark.OUTER
            has_digits = not is_separate or place != (0 if sign.is_leading else item.size - 1)
            key = tuple(self.characters), tuple(marks.items())
            tables.append(_table(*key, has_digits=has_digits, is_punched=place == punched))
        return b"".join(tables)


@cache
def _table(
    characters: tuple[str, ...], marks: tuple[tuple[str, Mark], ...], *, has_digits: bool, is_punched: bool
) -> bytes:
    meanings: dict[str, int] = dict(marks)
    rows = {"0123456789": 0} if has_digits else {}
    if is_punched and characters[0xF0] == "0":
        rows |= {"".join(characters[0xC0:0xCA]): 0, "".join(characters[0xD0:0xDA]): Mark.NEGATIVE_DIGITS}
    elif is_punched:  # As EBCDIC's signs are translated, and as compilers for ASCII write a minus.
        rows |= {"{ABCDEFGHI": 0, "}JKLMNOPQR": Mark.NEGATIVE_DIGITS, "pqrstuvwxy": Mark.NEGATIVE_DIGITS}
    for row, first in rows.items():
        meanings |= {character: first + digit for digit, character in enumerate(row)}
    return bytes(meanings.get(character, Mark.WRONG) for character in characters)
