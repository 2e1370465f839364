"""Some characters inside one SQL token, as a source of their own, so that a span can point at them."""

from lark import Token, Tree
from sqlglot import tokenizer_core

from postline.views.faults import Fault
from postline.views.sql.source import Name, Refusal, Source, Span

Node = Tree[Token]


class Passage(Source):
    """Its one token is all of its text."""

    def __init__(self, file: Source, start: int, end: int) -> None:
        self.name, self.text, self.unreadable_from = file.name, file.text[start:end], None
        self.tokens = [tokenizer_core.Token(tokenizer_core.TokenType.VAR, "", end=len(self.text) - 1)]
        self._file, self._start = file, start

    @property
    def file(self) -> Source:
        return self._file

    def raw(self, token: tokenizer_core.Token) -> str:
        return " ".join(self.text.split())

    def full_name(self, name: Name) -> Name:
        return self._file.full_name(name)

    def fault(self, offset: int, length: int, message: str) -> Fault:
        return self._file.fault(self._start + offset, length, message)

    def between(self, start: int, end: int) -> Span:
        return Span(Passage(self._file, self._start + start, self._start + end), 0, 0)

    def span(self, part: Node | Token) -> Span:
        if isinstance(part, Token):
            return self.between(part.start_pos or 0, part.end_pos or 0)
        return self.between(part.meta.start_pos, part.meta.end_pos)

    def names(self, reference: Node) -> list[Name]:
        """The one or two that open a reference."""
        [token] = tokens(reference)
        texts, end = token[1:].strip().split("."), token.end_pos or 0
        starts = (end - len(".".join(texts)), end - len(texts[-1]))
        return [Name(text, self.between(at, at + len(text))) for text, at in zip(texts, starts, strict=False)]

    def refusal(self, part: Node | Token, message: str) -> Refusal:
        return Refusal(self.span(part), message)


def nodes(node: Node) -> list[Node]:
    return [child for child in node.children if isinstance(child, Tree)]


def tokens(node: Node) -> list[Token]:
    return [child for child in node.children if isinstance(child, Token)]
