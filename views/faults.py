"""Faults in a program's text. They are collected as values, so that one run reports them all."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass

EXCERPT_WIDTH_MAX = 120
_WORD_LENGTH_MAX = 200  # Comparing spellings takes quadratic time.


@dataclass(frozen=True)
class Fault:
    """Lines and columns count from 1. `length` is how many characters are at fault."""

    file: str
    line: int
    column: int
    message: str
    text_of_line: str = ""
    length: int = 1

    def __str__(self) -> str:
        heading = f"{self.file}:{self.line}:{self.column}: {self.message}"
        if not self.text_of_line.strip():
            return heading
        start = 0 if len(self.text_of_line) <= EXCERPT_WIDTH_MAX else max(0, self.column - EXCERPT_WIDTH_MAX // 2)
        shown = self.text_of_line[start : start + EXCERPT_WIDTH_MAX]
        # A tab would shift the marker, and a control character would reach the terminal.
        excerpt = "".join(character if character.isprintable() else " " for character in shown).rstrip()
        indent = self.column - 1 - start
        marker = " " * indent + "^" * max(1, min(self.length, len(excerpt) - indent))
        return f"{heading}\n  {self.line} | {excerpt}\n  {' ' * len(str(self.line))} | {marker}"


class ProgramError(Exception):
    """A program does not compile."""

    def __init__(self, faults: Iterable[Fault]) -> None:
        self.faults = list(faults)
        super().__init__(self.faults)

    def __str__(self) -> str:
        return "\n".join(map(str, self.faults))


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message, with its leading space, or nothing when no choice is close."""
    spellings = {choice.lower(): choice for choice in choices}
    closest = difflib.get_close_matches(word[:_WORD_LENGTH_MAX].lower(), spellings, n=1, cutoff=0.65)
    return f" Did you mean {spellings[closest[0]]}?" if closest else ""
