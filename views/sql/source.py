"""A file as tokens, spans of them, and the faults found at those spans."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import TokenError
from sqlglot.tokenizer_core import Token, TokenType

from postline.views.faults import Fault, ProgramError
from postline.views.sql.limits import FAULTS_MAX

_SPELLING_LENGTH_MAX = 80
_BLANKS_AND_COMMENTS = re.compile(r"(?:\s+|--[^\n]*|/\*.*?\*/)*", re.DOTALL)


class Source:
    """If a quote or a comment is never closed, `unreadable_from` is its offset and `tokens` stop before it."""

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.text = text.removeprefix("\N{BYTE ORDER MARK}")
        self.unreadable_from: int | None = None
        tokenizer = DuckDB().tokenizer()
        try:
            self.tokens: list[Token] = tokenizer.tokenize(self.text)
        except TokenError:
            self.tokens = tokenizer.tokens
            skipped = _BLANKS_AND_COMMENTS.match(self.text, self.tokens[-1].end + 1 if self.tokens else 0)
            self.unreadable_from = skipped.end() if skipped else 0

    @property
    def file(self) -> "Source":
        """The one that the program's statements were read from. It differs only for a passage of Logic Text."""
        return self

    def raw(self, token: Token) -> str:
        return self.text[token.start : token.end + 1]

    def word(self, token: Token) -> str:
        """A token in a form that compares with keywords. What is quoted keeps its quotes, and so matches none."""
        raw = self.raw(token)
        return raw if raw.endswith(("'", '"', "$")) else " ".join(raw.upper().split())

    def full_name(self, name: "Name") -> "Name":
        """What the whole program calls an element that is named so here. It differs only in a module."""
        return name

    def fault(self, offset: int, length: int, message: str) -> Fault:
        start = self.text.rfind("\n", 0, offset) + 1
        text_of_line = self.text[start:].partition("\n")[0].rstrip("\r")
        column = offset - start + 1
        length = max(1, min(length, len(text_of_line) - column + 1))
        return Fault(self.name, self.text.count("\n", 0, start) + 1, column, message, text_of_line, length)


@dataclass(frozen=True)
class Span:
    """The tokens from `first` to `last`, inclusive."""

    source: Source
    first: int
    last: int

    def __deepcopy__(self, memo: object) -> "Span":
        return self  # sqlglot copies a node's annotations with the node.

    def __str__(self) -> str:
        """A short spelling, for a message."""
        text = Span(self.source, self.first, min(self.last, self.first + _SPELLING_LENGTH_MAX)).text
        return text if len(text) <= _SPELLING_LENGTH_MAX else text[: _SPELLING_LENGTH_MAX - 3] + "..."

    @property
    def tokens(self) -> list[Token]:
        return self.source.tokens[self.first : self.last + 1]

    @property
    def text(self) -> str:
        """As written, on one line and without comments."""
        parts: list[str] = []
        end = None
        for token in self.tokens:
            parts.append(("" if end in (None, token.start - 1) else " ") + self.source.raw(token))
            end = token.end
        return "".join(parts)

    @property
    def words(self) -> list[str]:
        return [self.source.word(token) for token in self.tokens]

    def at(self, index: int) -> "Span":
        """The one token at this index of the file, or the nearest that the span has."""
        index = max(self.first, min(index, self.last))
        return Span(self.source, index, index)

    def keyword_before(self, keyword: str) -> "Span":
        """The keyword that introduces this span, where the statement has it."""
        for index in range(self.first, -1, -1):
            token = self.source.tokens[index]
            if token.token_type is TokenType.SEMICOLON:
                break
            if self.source.word(token) == keyword:
                return Span(self.source, index, index)
        return self


@dataclass(frozen=True)
class Name:
    text: str
    span: Span

    def __str__(self) -> str:
        return self.text

    @property
    def folded(self) -> str:
        return self.text.lower()


def quoted(word: str) -> str:
    """A word for a message, where bare punctuation would be hard to see."""
    return word if word[-1].isalnum() or word[-1] in "'\"" else f"'{word}'"


class Refusal(Exception):
    """A fault that ends the work on the construct around it."""

    def __init__(self, span: Span, message: str) -> None:
        super().__init__(message)
        self.span = span


class Abandoned(Exception):
    """The construct cannot be compiled, because of a fault that is already recorded."""


class Faults:
    def __init__(self) -> None:
        self._found: dict[Fault, None] = {}

    def add(self, span: Span, message: str) -> None:
        start, end = span.source.tokens[span.first].start, span.source.tokens[span.last].end
        self.record(span.source.fault(start, end + 1 - start, message))

    def record(self, fault: Fault) -> None:
        if len(self._found) == FAULTS_MAX:
            last = Fault(fault.file, fault.line, fault.column, f"Stopped after {FAULTS_MAX} faults.")
            raise ProgramError([*self._in_order(), last])
        self._found[fault] = None

    @contextmanager
    def recovering(self) -> Iterator[None]:
        """Record a refusal in the block, and go on after the block."""
        try:
            yield
        except Refusal as refusal:
            self.add(refusal.span, str(refusal))
        except Abandoned:
            if not self._found:
                raise

    def raise_if_any(self) -> None:
        if self._found:
            raise ProgramError(self._in_order())

    def _in_order(self) -> list[Fault]:
        return sorted(self._found, key=lambda fault: (fault.file, fault.line, fault.column))
