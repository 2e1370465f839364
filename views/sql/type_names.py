"""Types as a program spells them, in a column's declaration or in a CAST."""

import re

from postline.views.faults import did_you_mean
from postline.views.plan.types import (
    BIGINT,
    BOOLEAN,
    DATE,
    DIGITS_MAX,
    DOUBLE,
    TEXT,
    TIMESTAMP,
    Column,
    Kind,
    Type,
    decimal,
)
from postline.views.sql.cursor import Cursor
from postline.views.sql.limits import COLUMNS_MAX
from postline.views.sql.source import Refusal, Span

_NAMES = {
    **dict.fromkeys(("BOOLEAN", "BOOL"), BOOLEAN),
    **dict.fromkeys(("BIGINT", "INTEGER", "INT", "INT4", "INT8"), BIGINT),
    **dict.fromkeys(("DECIMAL", "NUMERIC"), decimal(18, 3)),
    **dict.fromkeys(("DOUBLE", "DOUBLE PRECISION", "FLOAT8"), DOUBLE),
    **dict.fromkeys(("TEXT", "VARCHAR", "STRING"), TEXT),
    "DATE": DATE,
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMPTZ", "TIMESTAMP WITH TIME ZONE", "DATETIME"), TIMESTAMP),
}
_INSTEAD = {
    **dict.fromkeys(("SMALLINT", "TINYINT", "UBIGINT", "UINTEGER"), "BIGINT"),
    **dict.fromkeys(("FLOAT", "REAL"), "DOUBLE, or DECIMAL(p, s) for money"),
    **dict.fromkeys(("VARCHAR", "CHAR", "TEXT", "UUID", "JSON", "BLOB"), "TEXT, which takes any length"),
    **dict.fromkeys(("STRUCT", "MAP", "LIST"), "a column for each field, or STRUCT(name type, ...)[] for a list"),
    "HUGEINT": "DECIMAL(38, 0)",
    "TIME": "TIMESTAMP",
}
_DECIMAL = re.compile(r"(?:DECIMAL|NUMERIC) \( ([0-9]{1,9})(?: , ([0-9]{1,9}))? \)")


def type_named(span: Span) -> Type:
    words = span.words
    spelling = " ".join(words)
    if words[:2] == ["STRUCT", "("] and words[-3:] == [")", "[", "]"]:
        return _list_named(Cursor(Span(span.source, span.first + 1, span.last - 2)))
    if spelling in _NAMES:
        return _NAMES[spelling]
    if match := _DECIMAL.fullmatch(spelling):
        precision, scale = int(match[1]), int(match[2] or 0)
        if not 1 <= precision <= DIGITS_MAX or scale > precision:
            raise Refusal(span, f"DECIMAL(p, s) takes 1 to {DIGITS_MAX} digits p, of which 0 to p are places s.")
        return decimal(precision, scale)
    if words[0] in _INSTEAD and words[-1] != "]":
        raise Refusal(span, f"The type {span} is not supported. Use {_INSTEAD[words[0]]}.")
    hint = "" if words[0] in _NAMES else did_you_mean(words[0], _NAMES)
    listing = " The types are BOOLEAN, BIGINT, DECIMAL(p, s), DOUBLE, TEXT, DATE and TIMESTAMP."
    raise Refusal(span, f"The type {span} is not supported.{hint or listing}")


def _list_named(cursor: Cursor) -> Type:
    fields: dict[str, Column] = {}

    def read_field() -> None:
        name = cursor.name("a field")
        if cursor.word in ("", ",", ")"):
            raise cursor.expected("a type")
        if cursor.word == "STRUCT":
            raise Refusal(cursor.here, "A list's structs are flat. Give each inner field a field of its own.")
        if name.folded in fields or name.text.startswith("_") or not name.text or len(fields) == COLUMNS_MAX:
            raise Refusal(name.span, f"A struct has up to {COLUMNS_MAX:,} different names, none starting with _.")
        start = cursor.here
        cursor.skip_item()
        fields[name.folded] = Column(name.text, type_named(cursor.since(start)))

    cursor.list_of(read_field)
    cursor.expect_end()
    return Type(Kind.LIST, fields=tuple(fields.values()))
