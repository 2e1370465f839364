"""What a PICTURE says: how many characters or digits an item has, and where its point and sign are."""

import re
from dataclasses import dataclass

from postline.adapters.formats.fields import RECORD_BYTES_MAX
from postline.adapters.formats.mainframe.source import Word
from postline.views.plan.types import DIGITS_MAX

NUMBER_BYTES_MAX = 64
CURRENCIES = "$£€¥"

_SYMBOL = re.compile(rf"(CR|DB|[AXNG9SVPZBE0/,.+*{CURRENCIES}-])(?:\(0*([1-9][0-9]{{0,8}})\))?")
_PLAIN = re.compile(r"S?(?:9*V?9*|V?(?P<before>P+)9+|9+(?P<after>P+)V?)")
_EDITED = re.compile(rf"S?[B+{CURRENCIES}-]*[9Z*,.V+{CURRENCIES}-]+[B{CURRENCIES}]*(?:[+-]|CR|DB)?B*")


@dataclass(frozen=True)
class Picture:
    """Text, unless it has `digits`."""

    width: int  # In bytes, as characters, without a separate sign.
    digits: int = 0
    scale: int = 0  # Of an implied point. It is negative if zeros are implied after the digits.
    is_signed: bool = False  # By S.
    editing: str = ""  # The symbol for each character, if the number is laid out for printing.
    point: str = ""  # If one is printed.
    is_wide: bool = False  # Two bytes a character.


def read_picture(word: Word) -> Picture:
    symbols = _written_out(word)
    if "N" in symbols or "G" in symbols:
        return Picture(2 * len(symbols), is_wide=True)
    printed = re.sub("[SVP]", "", symbols)
    if not printed:
        raise word.error("This picture holds no digit or character.")
    if len(symbols) > NUMBER_BYTES_MAX or printed.count("9") > DIGITS_MAX:
        if printed != symbols:
            raise word.error(f"A number can have at most {DIGITS_MAX} digits.")
        return Picture(len(printed))
    is_signed = symbols.startswith("S")
    if plain := _PLAIN.fullmatch(symbols):
        before, after = len(plain["before"] or ""), len(plain["after"] or "")
        scale = before + len(printed) if before else -after or len(symbols.partition("V")[2])
        return Picture(len(printed), len(printed), scale, is_signed)
    point = _point(printed)
    if _EDITED.fullmatch(symbols) and symbols.count("V") + (printed.count(point) if point else 0) <= 1:
        fraction = re.sub(r"(?<=[9Z*])[B$]*[+-]B*$", "", symbols.partition("V")[2])
        return Picture(len(printed), len(printed), len(re.findall("[9Z*$+-]", fraction)), is_signed, printed, point)
    if printed != symbols:
        raise word.error("S must come first, V only once, and P only at one end of the nines of a plain number.")
    return Picture(len(printed))


def _written_out(word: Word) -> str:
    """With each repetition, such as 9(3), in full."""
    pieces, at, length = [], 0, 0
    while at < len(word.text):
        found = _SYMBOL.match(word.text, at)
        if found is None:
            raise word.error(f"This is not a picture, from {word.text[at : at + 12]!r} on. One is like S9(7)V99.")
        at, length = found.end(), length + int(found[2] or 1)
        if length > RECORD_BYTES_MAX:
            raise word.error(f"A record can be at most {RECORD_BYTES_MAX >> 20} MiB long.")
        pieces.append(found[1] * int(found[2] or 1))
    return "".join(pieces)


def _point(printed: str) -> str:
    """DECIMAL-POINT IS COMMA is said outside the copybook, but shows in a comma that cannot be grouping thousands."""
    if re.fullmatch(r"[^,]*\.[^,]*,[^,.]*|[^,.]*,[9Z*]{1,2}[^9Z*,.]*", printed):
        return ","
    return "." if "." in printed else ""
