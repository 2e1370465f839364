"""A place in one statement's tokens, for the parts of the grammar that are not SQL's own."""

import re
from collections.abc import Callable
from typing import TypeVar

from sqlglot.tokenizer_core import TokenType

from postline.views.faults import did_you_mean
from postline.views.sql.source import Name, Refusal, Span, quoted

_Item = TypeVar("_Item")
_BARE_NAME = re.compile(r"[^\W\d]\w*")


class Cursor:
    def __init__(self, span: Span) -> None:
        self._span = span
        self._words = span.words
        self._index = span.first

    @property
    def word(self) -> str:
        """The next word, or nothing at the end."""
        return self._words[self._index - self._span.first] if self._index <= self._span.last else ""

    @property
    def here(self) -> Span:
        return self._span.at(self._index)

    def since(self, start: Span) -> Span:
        return Span(start.source, start.first, self._index - 1)

    def advance(self) -> Span:
        here = self.here
        self._index += 1
        return here

    def take(self, *phrase: str) -> bool:
        """Pass these words, if they come next."""
        start = self._index - self._span.first
        found = tuple(self._words[start : start + len(phrase)]) == phrase
        self._index += len(phrase) if found else 0
        return found

    def expect(self, *choices: str) -> str:
        if (word := self.word) not in choices:
            raise self.expected(one_of(choices), *choices)
        self.advance()
        return word

    def expect_end(self, *instead: str) -> None:
        if self.word:
            raise self.expected(one_of((*instead, ";")), *instead)

    def expected(self, what: str, *keywords: str) -> Refusal:
        found = quoted(str(self.here))
        if not self.word:
            return Refusal(self.here, f"Expected {what} after {found}.")
        return Refusal(self.here, f"Expected {what}, not {found}.{did_you_mean(self.word, keywords)}")

    def name(self, what: str) -> Name:
        token = self.here.tokens[0]
        if self.word and token.token_type is TokenType.IDENTIFIER:
            return Name(token.text, self.advance())
        if not _BARE_NAME.fullmatch(self.here.text) or self.word in ("", "AS", "ON", "SELECT"):
            raise self.expected(what)
        return Name(self.here.text, self.advance())

    def list_of(self, read: Callable[[], _Item]) -> list[_Item]:
        """One or more items in parentheses. As in DuckDB, a comma may follow the last."""
        self.expect("(")
        items = [read()]
        while self.expect(",", ")") == "," and not self.take(")"):
            items.append(read())
        return items

    def skip_item(self) -> None:
        """Move to the comma or parenthesis that ends this item of a list."""
        while self.word not in ("", ",", ")"):
            if self.word == "(":
                self.parenthesised()
            else:
                self.advance()

    def parenthesised(self) -> Span:
        start = self.here
        self.expect("(")
        depth = 1
        while depth:
            if not self.word:
                raise Refusal(start, "This ( has no ).")
            depth += (self.word == "(") - (self.word == ")")
            self.advance()
        return self.since(start)

    def starts_query(self) -> bool:
        rest = self._words[self._index - self._span.first :]
        return next((word for word in rest if word != "("), "") in ("SELECT", "FROM", "WITH", "VALUES")

    def rest(self) -> Span:
        start = self.here
        self._index = self._span.last + 1
        return self.since(start)


def one_of(choices: tuple[str, ...]) -> str:
    spelt = list(map(quoted, choices))
    return " or ".join(filter(None, (", ".join(spelt[:-1]), spelt[-1])))
