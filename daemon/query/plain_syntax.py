"""Recognises the queries that are plain reads of one window, as far as their text can show:

    SELECT * | column [AS name], … FROM window [[AS] alias] [WHERE test AND …] [LIMIT n]
    test:  column = | <> | < | <= | > | >= literal,  column IN (literal, …),
           column BETWEEN literal AND literal,  column IS [NOT] NULL

It is strict, and reports no faults: any other text is left to DuckDB. A general parser would accept some that DuckDB
refuses or reads otherwise.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from sqlglot.dialects.duckdb import DuckDB

T = TypeVar("T")
_LENGTH_MAX = 16 << 10
_TOKEN = re.compile(
    r"""[A-Za-z_]\w*|-?\d+(?:\.\d+)?(?![\w.])|'(?:[^'\0]|'')*'|"(?:[^"\0]|"")+"|[-<>=!*]+|[^ \t\r\n]""", re.ASCII
)
_WORD = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_RESERVED = {word.lower() for word in DuckDB.generator_class.RESERVED_KEYWORDS}
_COMPARISONS = ("=", "<>", "!=", "<", "<=", ">", ">=")
_TYPE_WORDS = ("date", "timestamp", "timestamptz")


class NotPlain(Exception):
    """DuckDB must answer."""


@dataclass(frozen=True)
class Reference:
    table: str | None
    column: str


@dataclass(frozen=True)
class Literal:
    kind: str  # "number", "boolean", "text", or the name of the type that came before a text.
    text: str


@dataclass(frozen=True)
class Test:
    subject: Reference
    operator: str  # A comparison, "in", "null" or "not null".
    operands: tuple[Literal, ...] = ()


@dataclass(frozen=True)
class PlainSelect:
    selected: list[tuple[Reference, str | None]] | None  # Each with its alias. None is for a star.
    window: str
    alias: str | None
    tests: list[Test]
    limit: int | None


def parse(sql: str) -> PlainSelect:
    if len(sql) > _LENGTH_MAX:
        raise NotPlain
    return _Parser(_TOKEN.findall(sql)).select()


class _Parser:
    def __init__(self, tokens: list[str]) -> None:
        self._tokens = ["", *reversed(tokens)]

    def select(self) -> PlainSelect:
        self._expect("select")
        selected = None if self._take("*") else self._several(self._selected, ",")
        self._expect("from")
        window = self._name()
        alias = self._name() if self._take("as") or self._is_at_name() else None
        tests = [test for each in self._several(self._tests, "and") for test in each] if self._take("where") else []
        limit = self._count() if self._take("limit") else None
        self._take(";")
        self._expect("")
        return PlainSelect(selected, window, alias, tests, limit)

    def _selected(self) -> tuple[Reference, str | None]:
        return self._reference(), self._name() if self._take("as") else None

    def _tests(self) -> list[Test]:
        subject = self._reference()
        if self._take("is"):
            operator = "not null" if self._take("not") else "null"
            self._expect("null")
            return [Test(subject, operator)]
        if self._take("between"):
            low, _, high = self._literal(), self._expect("and"), self._literal()
            return [Test(subject, ">=", (low,)), Test(subject, "<=", (high,))]
        if self._take("in"):
            _, operands, _ = self._expect("("), self._several(self._literal, ","), self._expect(")")
            return [Test(subject, "in", tuple(operands))]
        return [Test(subject, self._expect(*_COMPARISONS), (self._literal(),))]

    def _literal(self) -> Literal:
        if word := self._take("true", "false"):
            return Literal("boolean", word)
        kind, token = self._take(*_TYPE_WORDS), self._next()
        if len(token) > 1 and token[0] == "'":
            return Literal(kind or "text", token[1:-1].replace("''", "'"))
        if kind or not re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", token):
            raise NotPlain
        return Literal("number", token)

    def _count(self) -> int:
        if not re.fullmatch(r"[0-9]{1,15}", token := self._next()):
            raise NotPlain
        return int(token)

    def _reference(self) -> Reference:
        first = self._name()
        return Reference(first, self._name()) if self._take(".") else Reference(None, first)

    def _is_at_name(self) -> bool:
        token = self._tokens[-1]
        return (len(token) > 1 and token[0] == '"') or bool(_WORD.fullmatch(token) and token.lower() not in _RESERVED)

    def _name(self) -> str:
        if not self._is_at_name():
            raise NotPlain
        token = self._next()
        return token[1:-1].replace('""', '"') if token[0] == '"' else token

    def _several(self, one: Callable[[], T], separator: str) -> list[T]:
        found = [one()]
        while self._take(separator):
            found.append(one())
        return found

    def _next(self) -> str:
        if not self._tokens[-1]:
            raise NotPlain
        return self._tokens.pop()

    def _take(self, *words: str) -> str | None:
        return self._tokens.pop().lower() if self._tokens[-1].lower() in words else None

    def _expect(self, *words: str) -> str:
        if (word := self._take(*words)) is None:
            raise NotPlain
        return word
