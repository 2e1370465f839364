"""A copybook's text, cut into entries of located words.

In fixed format, columns 1 to 6 and from 73 on are not code, and column 7 marks comments. A copybook is taken to be in
fixed format unless some line of it cannot be.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from postline.views.faults import Fault, ProgramError

_INDICATOR, _CODE_END, _CARD_END = 6, 72, 80
_LEVEL_FIRST = re.compile(r"\s*[0-9]{1,2}(\s|$)")
_DIRECTIVE = re.compile(r"\s*(>>|\$SET\b|\*>|$)", re.IGNORECASE)
_WORD = re.compile(r"""\*>.*|[A-Za-z]{0,2}(?:"[^"]*"?|'[^']*'?)|(?:[^\s.,;]|[.,;](?=\S))+|\.""")
_FOR_THE_PRINTER = {"EJECT", "SKIP1", "SKIP2", "SKIP3"}


@dataclass(frozen=True)
class Word:
    text: str  # In upper case.
    file: str
    line: int
    column: int
    text_of_line: str

    def error(self, message: str) -> ProgramError:
        return ProgramError([Fault(self.file, self.line, self.column, message, self.text_of_line, len(self.text))])


def entries(text: str, file: str) -> Iterator[list[Word]]:
    """The words between one full stop and the next."""
    entry: list[Word] = []
    for word in _words(text, file):
        if word.text != ".":
            entry.append(word)
        elif entry:
            yield entry
            entry = []
    if entry:
        yield entry


def _words(text: str, file: str) -> Iterator[Word]:
    lines = {
        number: line.expandtabs().rstrip()
        for number, line in enumerate(text.replace("\x1a", "").split("\n"), 1)
        if not _DIRECTIVE.match(line) and not line.lstrip().startswith("*")
    }
    is_fixed = all(map(_may_be_fixed, lines.values()))
    if is_fixed:
        lines = {number: line for number, line in lines.items() if line[_INDICATOR : _INDICATOR + 1] in (" ", "-")}
    tails = [line[_CODE_END:] for line in (line.partition("*>")[0].rstrip() for line in lines.values())]
    has_margin = is_fixed and not any(tail.endswith(".") or len(tail) > _CARD_END - _CODE_END for tail in tails)
    for number, line in lines.items():
        for found in _WORD.finditer(line, _INDICATOR + 1 if is_fixed else 0, _CODE_END if has_margin else len(line)):
            if not found[0].startswith("*>") and found[0].upper() not in _FOR_THE_PRINTER:
                yield Word(found[0].upper(), file, number, found.start() + 1, line)


def _may_be_fixed(line: str) -> bool:
    indicator = line[_INDICATOR : _INDICATOR + 1]
    return indicator in " *-/Dd" and not _LEVEL_FIRST.match(line[:_INDICATOR])
