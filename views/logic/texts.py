"""Text, which has no declared width here: it is compared as if padded with blanks, and otherwise taken as it is."""

from dataclasses import dataclass

from postline.views.logic.dates import Value, dated, plain
from postline.views.plan.expressions import Expression, Function, Literal
from postline.views.plan.types import BIGINT, BOOLEAN, HUGEINT, TEXT
from postline.views.sql import operations, texts
from postline.views.sql.conversions import cast
from postline.views.sql.literals import Mistyped, integer
from postline.views.sql.operations import call

BLANK = Literal(" ", TEXT)
_ESCAPE = "!"
_TO_SQL_PATTERN = ((_ESCAPE, _ESCAPE * 2), ("%", _ESCAPE + "%"), ("_", _ESCAPE + "_"), (".", "_"), ("*", "%"))


@dataclass(frozen=True)
class Fill:
    """ALL("s"), which takes its width from what it meets."""

    pattern: str

    def of_width(self, width: Expression, sql: str) -> Expression:
        if isinstance(width, Literal) and isinstance(width.value, int):
            return Literal((self.pattern * width.value)[: width.value], TEXT)
        return call(Function.RPAD, (Literal("", TEXT), width, Literal(self.pattern, TEXT)), TEXT, sql)

    def beside(self, text: Expression, sql: str) -> Expression:
        """Empty text counts as one blank."""
        length = call(Function.LENGTH, (text,), BIGINT)
        return self.of_width(operations.extreme(Function.GREATEST, (length, integer(1)), sql), sql)


def written(value: object) -> str | None:
    return value.value if isinstance(value, Literal) and isinstance(value.value, str) else None


def spelt(value: Value, sql: str) -> Expression:
    day = dated(value)
    return day.text(sql) if day else cast(plain(value, sql), TEXT, sql)


def as_number(text: Expression, sql: str) -> Expression:
    if written(text) is not None:
        raise Mistyped("A text constant cannot meet a number. Leave its quotes out.")
    return cast(call(Function.DIGITS, (text,), TEXT, sql), HUGEINT, sql)


def compare(function: Function, left: Expression, right: Expression, sql: str) -> Expression:
    if function not in (Function.EQUAL, Function.NOT_EQUAL):
        return operations.compare(function, call(Function.PADDED_ORDER, (left, right), BIGINT), integer(0), sql)
    equal = call(Function.PADDED_EQUAL, (left, right), BOOLEAN)
    return equal if function is Function.EQUAL else operations.inverse(equal)


def consists_of(text: Expression, characters: str, sql: str) -> Expression:
    """Of one or more of them."""
    rest = texts.trim(Function.LTRIM)((text, Literal(characters, TEXT)), sql)
    tests = ((Function.NOT_EQUAL, text), (Function.EQUAL, rest))
    return operations.logic(Function.AND, [operations.compare(*test, Literal("", TEXT), sql) for test in tests])


def like(text: Expression, pattern: Expression, sql: str) -> Expression:
    """`.` is one character and `*` any run. The match is always whole, so `^` and `$` add nothing."""
    escape: Expression | None = Literal(_ESCAPE, TEXT)
    if (given := written(pattern)) is not None:
        given = given.rstrip(" ").lstrip("^").rstrip("$")
        for old, new in _TO_SQL_PATTERN:
            given = given.replace(old, new)
        pattern, escape = Literal(given, TEXT), escape if _ESCAPE in given else None
    else:
        for end, unwanted in ((Function.RTRIM, " "), (Function.LTRIM, "^"), (Function.RTRIM, "$")):
            pattern = texts.trim(end)((pattern, Literal(unwanted, TEXT)), sql)
        for old, new in _TO_SQL_PATTERN:
            pattern = call(Function.REPLACE, (pattern, Literal(old, TEXT), Literal(new, TEXT)), TEXT, sql)
    return texts.like(texts.trim(Function.RTRIM)((text, BLANK), sql), pattern, escape, sql, any_case=False)
