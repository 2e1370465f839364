"""Python's values as the API spells them, and back."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from math import isfinite
from typing import Any, TypedDict, cast

import msgspec

Row = dict[str, Any]
Where = Mapping[str, object]  # By column: a value, or a list of values of which any will do.
_TYPES = {"DECIMAL": Decimal, "HUGEINT": int, "DOUBLE": float, "DATE": date, "TIMESTAMP": datetime}
_ENCODER = msgspec.json.Encoder()


def row_type(columns: Mapping[str, str]) -> Any:
    """What msgspec is to decode a row as, given its columns' SQL types."""
    return _row_type(tuple(columns.items()))


@lru_cache(256)
def _row_type(columns: tuple[tuple[str, str], ...]) -> Any:
    kinds = {name: _TYPES.get(sql.partition("(")[0]) for name, sql in columns}
    fields = {name: Any if kind is None else kind | None for name, kind in kinds.items()}
    fields.setdefault("_adjustment", Any)  # The mark that some of a stream's records have.
    return cast(Callable[..., Any], TypedDict)("Row", fields, total=False)  # A deleted row has only its key.


def typed_rows(columns: Mapping[str, str], lines: bytes) -> list[Row]:
    """The rows of a query. A date or a time that Python has no value for, such as infinity, stays text."""
    kind = row_type({name: sql for name, sql in columns.items() if not sql.endswith("]")})
    rows: list[Row] = msgspec.json.Decoder().decode_lines(lines)
    for name, wanted in kind.__annotations__.items():
        for row in rows if wanted is not Any else ():
            with suppress(msgspec.ValidationError):
                row[name] = msgspec.convert(row[name], wanted, strict=False)
    return rows


def json_lines(records: Iterable[Mapping[str, object]]) -> bytes:
    if isinstance(records, Mapping | str):
        raise TypeError("Post a list of records, or JSON Lines as bytes.")
    listed = [record if isinstance(record, dict) else dict(record) for record in records]
    lines = _ENCODER.encode_lines(listed)
    if b"null" in lines and not _is_finite(listed):  # JSON has no NaN, and msgspec would post it as NULL.
        raise ValueError("A float is NaN or infinite. Nothing was posted.")
    return lines


def _is_finite(value: object) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or isfinite(value)


def filter_pairs(where: Where | None) -> list[tuple[str, str]]:
    pairs = []
    for column, wanted in (where or {}).items():
        values = list(wanted) if isinstance(wanted, list | tuple | set | frozenset) else [wanted]
        if not values or None in values:
            raise ValueError(f"The filter on {column} needs at least one value, and None is not one.")
        for value in map(msgspec.to_builtins, values):
            pairs.append((column, value if isinstance(value, str) else _ENCODER.encode(value).decode()))
    return pairs
