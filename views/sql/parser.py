"""sqlglot's DuckDB parser, made to keep each node's span and to forgive less.

sqlglot is built to translate valid SQL, so it passes over some missing words and rewrites the functions that it knows.
Here every call stays as it was written. This is the only file that touches the parser's private methods.
"""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, ClassVar, TypeVar

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ParseError
from sqlglot.parsers.duckdb import DuckDBParser
from sqlglot.tokenizer_core import Token, TokenType

from postline.views.faults import did_you_mean
from postline.views.sql.limits import NESTING_MAX
from postline.views.sql.source import Name, Refusal, Span, quoted

_Item = TypeVar("_Item")
_KEYWORDS = (
    *("SELECT", "FROM", "WHERE", "GROUP", "HAVING", "JOIN", "LEFT", "ASOF", "USING", "UNION"),
    *("CASE", "WHEN", "THEN", "ELSE", "END", "BETWEEN", "FILTER"),
)
_READINGS_PER_TOKEN_MAX = 100  # sqlglot backtracks, and on some nested input exponentially.
_TOO_DEEP = f"This is nested too deeply (the limit is {NESTING_MAX} levels). Move a part into a LOCAL VIEW."


def parse_query(span: Span) -> exp.Expr:
    return _Parser(span).read(lambda parser: parser._parse_statement())


def parse_expression(span: Span) -> exp.Expr:
    return _Parser(span).read(lambda parser: parser._parse_disjunction())


def parse_group_by(span: Span) -> exp.Expr:
    return _Parser(span).read(lambda parser: parser._parse_group())


def span_of(node: exp.Expr) -> Span:
    """Where a node was written. One that sqlglot made up stands at its parent."""
    while "span" not in node.meta and node.parent:
        node = node.parent
    span: Span = node.meta["span"]
    return span


def name_of(identifier: exp.Expr) -> Name:
    return Name(identifier.name, span_of(identifier))


def terms(node: exp.Expr, connective: type[exp.Expr] = exp.And) -> Iterator[exp.Expr]:
    """The terms of a chain of ANDs or ORs, from left to right, however long it is."""
    pending = [node]
    while pending:
        node = pending.pop()
        if type(node) is connective:
            pending += (node.expression, node.this)
        elif type(node) is exp.Paren:
            pending.append(node.this)
        else:
            yield node


def _spanned(parse: Callable[..., Any]) -> Callable[..., Any]:
    """Give a method's node all the tokens that the method took, its leading keywords included."""

    @wraps(parse)
    def parse_with_span(parser: "_Parser", *arguments: Any, **options: Any) -> Any:
        first = parser._index
        node = parse(parser, *arguments, **options)
        if isinstance(node, exp.Expr):
            parser.mark(node, parser.span.first + first)
        return node

    return parse_with_span


class _Parser(DuckDBParser):
    FUNCTIONS: ClassVar[dict[str, Any]] = {}
    EXTRACT_FUNCTIONS: ClassVar[dict[str, Any]] = {}
    FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
        name: DuckDBParser.FUNCTION_PARSERS[name]
        for name in (
            "CAST",
            "TRY_CAST",
            "EXTRACT",
            "POSITION",
            "SUBSTRING",
            "TRIM",
        )  # They have a grammar of their own.
    }
    NO_PAREN_FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {"CASE": lambda parser: parser._parse_case()}

    _parse_unary = _spanned(DuckDBParser._parse_unary)
    _parse_atom = _spanned(DuckDBParser._parse_atom)
    _parse_column = _spanned(DuckDBParser._parse_column)
    _parse_id_var = _spanned(DuckDBParser._parse_id_var)
    _parse_in = _spanned(DuckDBParser._parse_in)
    _parse_cube_or_rollup = _spanned(DuckDBParser._parse_cube_or_rollup)
    _parse_function = _spanned(DuckDBParser._parse_function)
    _parse_types = _spanned(DuckDBParser._parse_types)
    _parse_table = _spanned(DuckDBParser._parse_table)
    _parse_join = _spanned(DuckDBParser._parse_join)
    _parse_select = _spanned(DuckDBParser._parse_select)

    def __init__(self, span: Span) -> None:
        super().__init__(dialect=DuckDB())
        self.span = span
        self._readings_left = _READINGS_PER_TOKEN_MAX * (span.last - span.first + 10)

    def read(self, parse: Callable[[Any], exp.Expr | None]) -> exp.Expr:
        _check_nesting(self.span)
        try:
            [node] = self._parse(parse, self.span.tokens, self.span.source.text)
        except ParseError as error:
            if isinstance(error.__cause__, RecursionError):
                raise Refusal(self.span.at(self.span.first), _TOO_DEEP) from None
            raise self._unexpected() from None
        except (AttributeError, LookupError, TypeError, ValueError):  # How sqlglot fails on some malformed input.
            raise self._unexpected() from None
        if node is None:
            raise self._unexpected()
        node.meta["span"] = self.span
        return node

    def mark(self, node: exp.Expr, first: int) -> None:
        last = self.span.first + max(self._index - 1, 0)
        first = min(first, last, node.meta["span"].first if "span" in node.meta else last)
        node.meta["span"] = Span(self.span.source, first, last)

    def expression(self, instance: Any, token: Token | None = None, comments: list[str] | None = None) -> Any:
        starts = (child.meta["span"].first for child in instance.iter_expressions() if "span" in child.meta)
        self.mark(instance, min(starts, default=self.span.last))
        return super().expression(instance, token, comments)

    def _parse_window(self, this: exp.Expr | None, alias: bool = False) -> exp.Expr | None:
        """A call that FILTER or OVER wraps starts at its name too."""
        if type(this) is exp.Anonymous and self._curr.token_type in (TokenType.FILTER, TokenType.OVER):
            index, depth = self._index - 1, 1
            while depth:
                index -= 1
                kind = self._tokens[index].token_type
                depth += (kind is TokenType.R_PAREN) - (kind is TokenType.L_PAREN)
            self.mark(this, self.span.first + index - 1)
        return super()._parse_window(this, alias)

    def _advance(self, times: int = 1) -> None:
        self._readings_left -= 1
        if self._readings_left < 0:
            raise Refusal(self.span.at(self.span.first), "This is too involved to read. Give each JOIN its own ON.")
        super()._advance(times)

    def _parse_csv(self, parse_method: Callable[[], _Item | None], sep: TokenType = TokenType.COMMA) -> list[_Item]:
        def parse_item() -> _Item | None:
            item = parse_method()
            if item is None and self._curr.token_type is sep:
                self.raise_error("An item is missing")
            return item

        return super()._parse_csv(parse_item, sep)

    def _unexpected(self) -> Refusal:
        index = self.span.first + self._index
        if index > self.span.last:
            return Refusal(self.span.at(index), f"Something is missing after {self.span.at(index)}.")
        # A misspelt keyword is taken for an alias, so the parser stops one token later.
        for suspect in (self.span.at(index - 1), self.span.at(index)):
            is_word = suspect.tokens[0].token_type is TokenType.VAR and suspect.words[0] not in _KEYWORDS
            if is_word and len(suspect.text) > 2 and (hint := did_you_mean(suspect.text, _KEYWORDS)):
                return Refusal(suspect, f"Unexpected {suspect}.{hint}")
        found = self.span.at(index)
        return Refusal(found, f"Unexpected {quoted(str(found))}.")


def _check_nesting(span: Span) -> None:
    """Pair up parentheses, CASE with END, WHEN with THEN and BETWEEN with AND, which sqlglot does not insist on."""
    closers = {"(": ")", "CASE": "END", "WHEN": "THEN", "BETWEEN": "AND"}
    opened: list[tuple[str, int]] = []
    depth = 0
    words = span.words
    for index, (before, word, after) in enumerate(zip(["", *words], words, [*words[1:], ""], strict=False), span.first):
        if before in (".", "AS") and word.isalpha():
            continue  # A name.
        if word == "AS" and after in ("", ",", ")", "FROM"):
            raise Refusal(span.at(index), "Expected a name after AS.")
        if word in ("GROUP", "ORDER"):  # With its BY it is one token. Alone it would pass for an alias.
            raise Refusal(span.at(index), f"Expected BY after {word}. As a name, it needs double quotes.")
        if word in closers:
            opened.append((word, index))
            depth += word in ("(", "CASE")
            if depth > NESTING_MAX:
                raise Refusal(span.at(index), _TOO_DEEP)
        elif opened and word == closers[opened[-1][0]]:
            depth -= opened.pop()[0] in ("(", "CASE")
        elif opened and word in (")", "END", "THEN"):
            break
    if opened:
        word, index = opened[-1]
        raise Refusal(span.at(index), f"This {word} has no {closers[word]}.")
