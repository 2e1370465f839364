"""The two statements that modules add to the language.

LOAD MODULE fees AS card_fees IN (charges = payments) PARAMETERS (rate = 0.015)
DECLARE PARAMETER rate DECIMAL(6, 4) DEFAULT 0.01
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from postline.views.sql.cursor import Cursor
from postline.views.sql.source import Name, Refusal, Span

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Load:
    module: Name
    instance: Name
    inputs: list[tuple[Name, Name]]
    parameters: list[tuple[Name, Span]]


@dataclass(frozen=True)
class Parameter:
    name: Name
    type: Span
    default: Span | None


def opening_word(span: Span) -> str:
    return span.source.word(span.source.tokens[span.first])


def read_load(span: Span) -> Load:
    cursor = Cursor(span)
    cursor.expect("LOAD")
    cursor.expect("MODULE")
    module = cursor.name("a module's name, without quotes or .sql")
    cursor.expect("AS")
    instance = cursor.name("a name for this load")
    inputs = _read_pairs(cursor, "IN", "an input", lambda: cursor.name("a stream, a window or a view"))
    parameters = _read_pairs(cursor, "PARAMETERS", "a parameter", lambda: _read_value(cursor))
    cursor.expect_end(*(() if parameters else ("PARAMETERS",) if inputs else ("IN", "PARAMETERS")))
    return Load(module, instance, inputs, parameters)


def read_parameter(span: Span) -> Parameter:
    cursor = Cursor(span)
    cursor.expect("DECLARE")
    cursor.expect("PARAMETER")
    name, start = cursor.name("a name"), cursor.here
    if cursor.word in ("", "DEFAULT"):
        raise cursor.expected("a type")
    while cursor.word not in ("", "DEFAULT", "="):
        cursor.advance()
    spelling = cursor.since(start)
    default = _read_value(cursor) if cursor.take("DEFAULT") else None
    cursor.expect_end(*(() if default else ("DEFAULT",)))
    return Parameter(name, spelling, default)


def _read_pairs(cursor: Cursor, keyword: str, what: str, read: Callable[[], _Value]) -> list[tuple[Name, _Value]]:
    seen = set()

    def read_pair() -> tuple[Name, _Value]:
        name = cursor.name(f"the name of {what} of the module")
        if name.folded in seen:
            raise Refusal(name.span, f"{name} is given twice. Keep one.")
        seen.add(name.folded)
        cursor.expect("=")
        return name, read()

    return cursor.list_of(read_pair) if cursor.take(keyword) else []


def _read_value(cursor: Cursor) -> Span:
    if cursor.word in ("", ",", ")"):
        raise cursor.expected("a value")
    start = cursor.here
    cursor.skip_item()
    return cursor.since(start)
