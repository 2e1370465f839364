"""A parameter's value: one literal of its declared type.

The literal is read here and spelled afresh, so nothing else that a loader wrote can reach the module. In a query it
stands inside a CAST, where it has its type and cannot be taken for a name or for a column's position.
"""

from dataclasses import dataclass

from sqlglot.tokenizer_core import TokenType

from postline.views.plan.types import BIGINT, BOOLEAN, DATE, DOUBLE, TEXT, TIMESTAMP, Kind, Type
from postline.views.sql.conversions import convert
from postline.views.sql.literals import Mistyped, moment, number
from postline.views.sql.source import Name, Refusal, Span
from postline.views.sql.type_names import type_named

_EXAMPLES = {
    BOOLEAN: "TRUE",
    BIGINT: "10",
    TEXT: "'EUR'",
    DATE: "DATE '2026-01-31'",
    TIMESTAMP: "TIMESTAMP '2026-01-31 09:30:00'",
    None: "INTERVAL '7 days'",
}


@dataclass(frozen=True)
class Value:
    literal: str  # For an option, or for another module's parameter.
    expression: str


def parameter_type(spelling: Span) -> Type | None:
    """None for INTERVAL, which no column has."""
    if spelling.words == ["INTERVAL"]:
        return None
    if (declared := type_named(spelling)).kind is Kind.LIST:
        raise Refusal(spelling, "A parameter cannot be a list. Bind a WINDOW of the values.")
    return declared


def parameter_value(name: Name, declared: Type | None, given: Span) -> Value:
    try:
        literal = "NULL" if declared and given.words == ["NULL"] else _literal(declared, given)
    except Mistyped as error:
        raise Refusal(given, f"For the parameter {name}: {error}") from None
    if literal is None:
        wanted = f"one {declared or 'INTERVAL'} literal, such as {_EXAMPLES.get(declared, '0.5')}"
        raise Refusal(given, f"The parameter {name} takes {wanted}.")
    spelling = "TIMESTAMPTZ" if declared == TIMESTAMP else declared  # So that AT TIME ZONE takes it for an instant.
    return Value(literal, f"CAST({literal} AS {spelling})" if declared else literal)


def _literal(declared: Type | None, given: Span) -> str | None:
    *prefix, word = given.words
    last = given.tokens[-1]
    if declared == BOOLEAN:
        return word if not prefix and word in ("TRUE", "FALSE") else None
    if declared and (declared.is_exact or declared == DOUBLE):
        is_number = last.token_type is TokenType.NUMBER and prefix in ([], ["-"], ["+"])
        return _number("".join(prefix) + last.text, declared) if is_number else None
    if last.token_type is not TokenType.STRING:
        return None
    quoted = "'" + last.text.replace("'", "''") + "'"
    if declared is None:
        return f"INTERVAL {quoted}" if prefix == ["INTERVAL"] else None
    if declared == TEXT:
        return None if prefix else quoted
    if prefix not in ([], ["DATE"] if declared == DATE else ["TIMESTAMP"]):
        return None
    moment(last.text, declared)
    return quoted


def _number(text: str, declared: Type) -> str:
    value = number(text)
    if declared != DOUBLE and type(convert(value, declared)) is not type(value):  # Only a literal that fits stays one.
        raise Mistyped(f"{declared} cannot hold {text} exactly.")
    return text.removeprefix("+")
