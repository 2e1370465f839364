"""The statements of a file. Their outer grammar is read here, and their queries and conditions by sqlglot."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from postline.views.faults import did_you_mean
from postline.views.plan.program import Access
from postline.views.plan.types import Type
from postline.views.sql.conversions import UNKNOWN
from postline.views.sql.cursor import Cursor
from postline.views.sql.limits import STATEMENT_TOKENS_MAX
from postline.views.sql.parser import parse_expression, parse_group_by, parse_query
from postline.views.sql.source import Faults, Name, Refusal, Source, Span
from postline.views.sql.type_names import type_named

_PREFIX_CURES = {
    "OR": "OR REPLACE is not supported. A program defines each name once; leave it out.",
    "TEMP": "TEMP is not supported. Use LOCAL.",
    "TEMPORARY": "TEMPORARY is not supported. Use LOCAL.",
    "MATERIALIZED": "MATERIALIZED is not supported. Every view is kept up to date; leave it out.",
    "TABLE": "TABLE is not supported. Use WINDOW for keyed rows, or STREAM for events.",
}
_CONSTRAINT_CURES = {
    "DEFAULT": "Use COALESCE in a view.",
    "UNIQUE": "Use PRIMARY KEY.",
    "REFERENCES": "JOIN the window in a view; an event that finds no row is parked.",
    "FOREIGN KEY": "JOIN the window in a view; an event that finds no row is parked.",
    "CHECK": "Use CREATE CHECK.",
    "CONSTRAINT": "Write PRIMARY KEY without a name, or use CREATE CHECK.",
    "COLLATE": "Text is compared byte by byte; leave it out.",
    "GENERATED": "Compute the column in a view.",
    "AS": "Compute the column in a view.",
}


@dataclass(frozen=True)
class Option:
    name: Name
    value: Span


@dataclass(frozen=True)
class ColumnDefinition:
    name: Name
    type: Type
    not_null: bool


@dataclass
class Declaration:
    """CREATE STREAM or CREATE WINDOW. `keys` has an entry for each PRIMARY KEY written."""

    name: Name
    access: Access
    is_window: bool
    columns: list[ColumnDefinition] = field(default_factory=list)
    keys: list[tuple[Span, list[Name]]] = field(default_factory=list)
    options: list[Option] = field(default_factory=list)


@dataclass(frozen=True)
class View:
    name: Name
    access: Access
    options: list[Option]
    query: exp.Expr


@dataclass(frozen=True)
class Insert:
    target: Name
    columns: list[Name] | None
    query: exp.Expr


@dataclass(frozen=True)
class CheckDefinition:
    name: Name
    element: Name
    condition: exp.Expr
    group_by: exp.Expr | None


@dataclass(frozen=True)
class Unreadable:
    """A statement with a fault in its grammar, and the names that it may have meant to define."""

    names: list[str]


Statement = Declaration | View | Insert | CheckDefinition | Unreadable


def split_statements(source: Source, faults: Faults) -> Iterator[Span]:
    first = 0
    for index, token in enumerate(source.tokens):
        if token.token_type is TokenType.SEMICOLON:
            if index > first:
                yield Span(source, first, index - 1)
            first = index + 1
        elif index > first and _starts_statement(source, index):
            faults.add(Span(source, index - 1, index - 1), "Expected ';' to end this statement.")
            yield Span(source, first, index - 1)
            first = index
        elif index > first and token.token_type is TokenType.VAR:
            before = source.tokens[index - 1]
            if before.token_type is TokenType.NUMBER and before.end + 1 == token.start:  # Else it would be an alias.
                span = Span(source, index - 1, index)
                faults.add(span, f"{span} is not a number. Write it in decimal digits.")
    if source.unreadable_from is not None:
        faults.record(source.fault(source.unreadable_from, 1, "This quote or comment is never closed."))
    elif first < len(source.tokens):
        yield Span(source, first, len(source.tokens) - 1)


def _starts_statement(source: Source, index: int) -> bool:
    if source.tokens[index].text.upper() not in ("CREATE", "INSERT", "LOAD", "DECLARE"):
        return False
    words = Span(source, index, index + 1).words
    if words[0] not in ("CREATE", "INSERT"):
        return words in (["LOAD", "MODULE"], ["DECLARE", "PARAMETER"])
    return words[-1] in ("INTO", "INPUT", "LOCAL", "OUTPUT", "STREAM", "WINDOW", "VIEW", "CHECK")


def read_statement(span: Span, faults: Faults) -> Statement:
    cursor = Cursor(span)
    with faults.recovering():
        if span.last - span.first >= STATEMENT_TOKENS_MAX:
            raise Refusal(cursor.here, f"This statement has over {STATEMENT_TOKENS_MAX:,} words and signs. Split it.")
        return _read_create(cursor, faults) if cursor.expect("CREATE", "INSERT") == "CREATE" else _read_insert(cursor)
    heading = []
    for token in span.tokens:
        if token.token_type in (TokenType.L_PAREN, TokenType.ALIAS, TokenType.ON, TokenType.INTO):
            break
        heading.append(token.text.lower())
    return Unreadable(heading)


def _read_create(cursor: Cursor, faults: Faults) -> Statement:
    start = cursor.here
    access = Access[cursor.expect(*Access.__members__)] if cursor.word in Access.__members__ else None
    if cursor.word in _PREFIX_CURES:
        raise Refusal(cursor.here, _PREFIX_CURES[cursor.word])
    kind = cursor.expect("STREAM", "WINDOW", "VIEW", *(() if access else ("CHECK", *Access.__members__)))
    if cursor.word == "IF":
        raise Refusal(cursor.here, "IF NOT EXISTS is not supported. A program defines each name once; leave it out.")
    name = cursor.name("a name")
    if kind == "CHECK":
        return _read_check(cursor, name)
    if kind == "VIEW":
        if access is Access.INPUT:
            faults.add(start, "A view cannot be INPUT, since its rows are computed. Use a STREAM or a WINDOW.")
        if cursor.word == "(":
            raise Refusal(cursor.here, "A list of column names is not supported here. Name each column with AS.")
        options = _read_options(cursor)
        cursor.expect("AS", *(() if options else ("WITH",)))
        return View(name, access or Access.OUTPUT, options, _read_query(cursor))
    if cursor.word == "AS":
        raise Refusal(cursor.here, f"A {kind} declares its columns. To compute them, use CREATE VIEW.")
    declaration = Declaration(name, access or Access.INPUT, kind == "WINDOW")
    cursor.list_of(lambda: _read_definition(cursor, declaration, faults))
    declaration.options = _read_options(cursor)
    cursor.expect_end(*(() if declaration.options else ("WITH",)))
    return declaration


def _read_definition(cursor: Cursor, declaration: Declaration, faults: Faults) -> None:
    """One column, or the key."""
    start = cursor.here
    if cursor.take("PRIMARY KEY"):
        declaration.keys.append((start, cursor.list_of(lambda: cursor.name("a column"))))
        return
    if cursor.word in ("UNIQUE", "FOREIGN KEY", "CHECK", "CONSTRAINT"):
        faults.add(start, f"{cursor.word} is not supported. {_CONSTRAINT_CURES[cursor.word]}")
        cursor.skip_item()
        return
    name = cursor.name("a column")
    spelling = _read_type(cursor)
    column_type = UNKNOWN
    with faults.recovering():
        column_type = type_named(spelling)
    said = set()
    while cursor.word not in ("", ",", ")"):
        here = cursor.here
        if cursor.take("PRIMARY KEY"):
            declaration.keys.append((here, [name]))
            said.add("NOT NULL")
        elif cursor.take("NOT", "NULL") or cursor.take("NULL"):
            said.add(" ".join(cursor.since(here).words))
        elif cursor.word in _CONSTRAINT_CURES:
            faults.add(here, f"{cursor.word} is not supported. {_CONSTRAINT_CURES[cursor.word]}")
            while cursor.word not in ("", ",", ")", "PRIMARY KEY"):
                cursor.parenthesised() if cursor.word == "(" else cursor.advance()
        else:
            hint = did_you_mean(cursor.word, ("NOT NULL", "PRIMARY KEY"))
            raise Refusal(here, f"Expected NOT NULL, PRIMARY KEY, ',' or ')', not {here}.{hint}")
    if len(said) > 1:
        faults.add(name.span, f"{name} cannot be NULL as well as NOT NULL or a key. Leave NULL out.")
    declaration.columns.append(ColumnDefinition(name, column_type, "NOT NULL" in said))


def _read_type(cursor: Cursor) -> Span:
    if cursor.word in ("", ",", ")", "PRIMARY KEY", "NOT"):
        raise cursor.expected("a type")
    start = cursor.advance()
    if cursor.word == "(":
        cursor.parenthesised()
    while cursor.take("WITH", "TIME", "ZONE") or cursor.take("WITHOUT", "TIME", "ZONE") or cursor.take("[", "]"):
        pass
    return cursor.since(start)


def _read_options(cursor: Cursor) -> list[Option]:
    def read_option() -> Option:
        name = cursor.name("an option")
        cursor.expect("=")
        if cursor.word in ("", ",", ")"):
            raise cursor.expected("a value")
        start = cursor.here
        cursor.skip_item()
        return Option(name, cursor.since(start))

    return cursor.list_of(read_option) if cursor.take("WITH") else []


def _read_check(cursor: Cursor, name: Name) -> CheckDefinition:
    cursor.expect("ON")
    element = cursor.name("a stream, a window or a view")
    condition = parse_expression(cursor.parenthesised())
    if cursor.word == "GROUP BY":
        return CheckDefinition(name, element, condition, parse_group_by(cursor.rest()))
    cursor.expect_end("GROUP BY")
    return CheckDefinition(name, element, condition, None)


def _read_insert(cursor: Cursor) -> Insert:
    cursor.expect("INTO")
    target = cursor.name("a stream")
    has_columns = cursor.word == "(" and not cursor.starts_query()
    columns = cursor.list_of(lambda: cursor.name("a column")) if has_columns else None
    return Insert(target, columns, _read_query(cursor))


def _read_query(cursor: Cursor) -> exp.Expr:
    if cursor.word == "VALUES":
        raise Refusal(cursor.here, "VALUES is not supported. A program holds no data; post the records to an input.")
    if not cursor.starts_query():
        raise cursor.expected("SELECT", "SELECT")
    return parse_query(cursor.rest())
