"""The functions of text, each lowered to the few that the plan has."""

import re
import unicodedata
from collections.abc import Callable, Sequence

from postline.views.plan.expressions import Call, Expression, Function, Literal
from postline.views.plan.types import BIGINT, BOOLEAN, TEXT, Type
from postline.views.sql import operations
from postline.views.sql.conversions import NULL, cast, convert, describe
from postline.views.sql.literals import Mistyped, integer
from postline.views.sql.operations import call, quoted_text, whole

Build = Callable[[Sequence[Expression], str], Expression]
_SPACES = "".join(space for space in map(chr, range(0x3001)) if unicodedata.category(space) == "Zs")
_PLAIN_PATTERN = re.compile(r"(%?)([^%_]*)(%?)")
_BY_OPEN_ENDS = {
    ("", ""): Function.EQUAL,
    ("", "%"): Function.STARTS_WITH,
    ("%", ""): Function.ENDS_WITH,
    ("%", "%"): Function.CONTAINS,
}


def as_text(value: Expression) -> Expression:
    if value is not NULL and value.type != TEXT:
        raise Mistyped(f"This needs TEXT, not {describe(value.type)}. CAST it to TEXT.")
    return convert(value, TEXT)


def plain(function: Function, result: Type, *parameters: Type) -> Build:
    """A function whose arguments are text and whole numbers, which the plan takes as they are."""

    def build(values: Sequence[Expression], sql: str) -> Expression:
        pairs = zip(parameters, values, strict=True)
        return call(
            function, tuple(as_text(value) if kind == TEXT else whole(value) for kind, value in pairs), result, sql
        )

    return build


def join(values: Sequence[Expression], sql: str) -> Expression:
    """`||`, which spells whatever is not text."""
    parts: list[Expression] = []
    for text in (cast(value, TEXT, sql) for value in values):
        parts += text.arguments if isinstance(text, Call) and text.function is Function.CONCAT else (text,)
    return parts[0] if len(parts) == 1 else call(Function.CONCAT, tuple(parts), TEXT, sql)


def concat(values: Sequence[Expression], sql: str) -> Expression:
    return join([operations.coalesce((cast(value, TEXT, sql), Literal("", TEXT)), sql) for value in values], sql)


def trim(*ends: Function) -> Build:
    def build(values: Sequence[Expression], sql: str) -> Expression:
        text, unwanted, *_ = (*map(as_text, values), Literal(_SPACES, TEXT))
        for end in ends:
            text = call(end, (text, unwanted), TEXT, sql)
        return text

    return build


def substring(values: Sequence[Expression], sql: str) -> Expression:
    return plain(Function.SUBSTRING, TEXT, TEXT, BIGINT, BIGINT)((*values, integer(2**63 - 1))[:3], sql)


def like(text: Expression, pattern: Expression, escape: Expression | None, sql: str, *, any_case: bool) -> Expression:
    text, pattern = as_text(text), as_text(pattern)
    character = quoted_text(escape, "ESCAPE", "!") if escape else ""
    if len(character.encode()) > 1 or (any_case and character.isalpha()):
        raise Mistyped("An ESCAPE is one ASCII character, such as '!'. For ILIKE it is not a letter.")
    written = pattern.value if isinstance(pattern, Literal) and isinstance(pattern.value, str) else None
    if written and character and (len(written) - len(written.rstrip(character))) % 2:
        raise Mistyped("This pattern ends with its ESCAPE. Write that twice to match it.")
    simple = _PLAIN_PATTERN.fullmatch(written) if written and not character else None
    if simple:
        pattern = Literal(simple[2], TEXT)
    if any_case:
        text, pattern = (call(Function.LOWER, (each,), TEXT, sql) for each in (text, pattern))
    if simple:
        return call(_BY_OPEN_ENDS[simple[1], simple[3]], (text, pattern), BOOLEAN, sql)
    return call(Function.LIKE, (text, pattern, integer(ord(character) if character else -1)), BOOLEAN, sql)
