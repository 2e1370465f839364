"""DuckDB's values as JSON, spelled by DuckDB itself, and as the rest of Postline would spell them.

Decimals are strings at full scale, however deeply nested. Integers of any size are numbers. Times and intervals are
ISO 8601. A value that JSON has no form for, such as NaN, is its text.
"""

import json
from collections.abc import Iterable, Sequence

from duckdb.sqltypes import DuckDBPyType

_INTEGERS = ("tinyint", "smallint", "integer", "bigint", "hugeint")
_BARE = {"boolean", "bignum", *_INTEGERS, *(f"u{name}" for name in _INTEGERS)}


def distinct(names: Iterable[str]) -> list[str]:
    """A JSON object cannot have a name twice, so a repeat gets a number."""
    found: dict[str, None] = {}
    for name in names:
        spelled, repeats = name, 0
        while spelled in found:
            spelled = f"{name}_{(repeats := repeats + 1)}"
        found[spelled] = None
    return list(found)


def type_name(kind: DuckDBPyType) -> str:
    """As the view language has it, where it has the type."""
    if kind.id.startswith("timestamp"):
        return "TIMESTAMP"
    if kind.id == "decimal":
        return str(kind).replace(",", ", ")
    return {"VARCHAR": "TEXT", "FLOAT": "DOUBLE"}.get(str(kind), str(kind))


def json_object(names: Sequence[str], values: Sequence[str], kinds: Sequence[DuckDBPyType], depth: int = 0) -> str:
    """SQL for the JSON text of an object, given SQL for its values."""
    members = (
        f"{_literal(json.dumps(name, ensure_ascii=False) + ':')}, {_json(value, kind, depth)}"
        for name, value, kind in zip(names, values, kinds, strict=True)
    )
    return "concat('{', " + ", ',', ".join(members) + ", '}')"


def _json(value: str, kind: DuckDBPyType, depth: int) -> str:
    return f"CASE WHEN {value} IS NULL THEN 'null' ELSE {_present(value, kind, depth)} END"


def _present(value: str, kind: DuckDBPyType, depth: int) -> str:
    text = f"{value}::VARCHAR"
    if kind.id in _BARE:
        return text
    if kind.id == "decimal":  # With no digit before the point, DuckDB writes no zero there.
        is_fraction = kind.children[0][1] == kind.children[1][1]
        return _quoted(f"replace({text}, '.', '0.')" if is_fraction else text)
    if kind.id in ("double", "float"):
        word = f"CASE WHEN isnan({value}) THEN 'nan' ELSE {text} END"
        return f"CASE WHEN isfinite({value}) THEN regexp_replace({text}, '\\.0$', '') ELSE {_quoted(word)} END"
    if kind.id.startswith("timestamp"):
        return _quoted(_instant(value, kind))
    if kind.id == "interval":
        return _quoted(_duration(value))
    if kind.id in ("list", "array", "map", "struct", "tuple"):
        return _nested(value, kind, depth)
    return f"to_json({text})::VARCHAR"


def _nested(value: str, kind: DuckDBPyType, depth: int) -> str:
    names = [name for name, _ in kind.children]
    kinds = [child for _, child in kind.children if isinstance(child, DuckDBPyType)]
    item, items = f"item{depth}", f"map_entries({value})" if kind.id == "map" else value
    fields = [f"struct_extract_at({item if kind.id == 'map' else value}, {n + 1})" for n in range(len(kinds))]
    if kind.id == "struct":
        return json_object(names, fields, kinds, depth)
    if kind.id == "tuple":
        spelled = "[" + ", ".join(_json(field, each, depth) for field, each in zip(fields, kinds, strict=True)) + "]"
    else:
        each = json_object(names, fields, kinds, depth + 1) if kind.id == "map" else _json(item, kinds[0], depth + 1)
        spelled = f"list_transform({items}, lambda {item}: {each})"
    return f"concat('[', array_to_string({spelled}, ','), ']')"


def _instant(value: str, kind: DuckDBPyType) -> str:
    """One with no zone is in UTC, as everywhere."""
    plain, digits = (value, "%n") if kind.id == "timestamp_ns" else (f"{value}::TIMESTAMP", "%f")
    spelled = f"regexp_replace(strftime({plain}, '%Y-%m-%dT%H:%M:%S.{digits}Z'), '\\.0+Z', 'Z')"
    return f"CASE WHEN isfinite({plain}) THEN {spelled} ELSE {value}::VARCHAR END"


def _duration(value: str) -> str:
    """Such as P1Y2M3DT4H5M6.5S. Each part has its own sign, since they may differ."""

    def part(number: str, letter: str) -> str:
        return f"nullif({number}, 0) || '{letter}'"

    days = ", ".join(part(f"date_part('{unit}', {value})", unit[0].upper()) for unit in ("year", "month", "day"))
    hours = ", ".join(part(f"date_part('{unit}', {value})", unit[0].upper()) for unit in ("hour", "minute"))
    seconds = f"(nullif(date_part('microsecond', {value}), 0)::DECIMAL(18, 0) * 0.000001)::VARCHAR"
    clock = f"concat({hours}, regexp_replace({seconds}, '\\.?0*$', '') || 'S')"
    return f"'P' || coalesce(nullif(concat({days}, 'T' || nullif({clock}, '')), ''), 'T0S')"


def _quoted(text: str) -> str:
    return f"""concat('"', {text}, '"')"""


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
