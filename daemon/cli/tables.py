"""Rows as aligned text. Values come from events, so no control character in one may reach the terminal."""

import re
from collections.abc import Mapping, Sequence

_NUMBER = re.compile(r" *[-<>]?[\d,]+(\.\d+)?( (ms|s|min|h|d|[KMGT]iB))?|NULL|-")
_PADDED_WIDTH_MAX = 100  # One long value must not widen every row.


def printable(value: object) -> str:
    if value is None:
        return "NULL"
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return text if text.isprintable() else "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def table(rows: Sequence[Mapping[str, object]]) -> str:
    """A heading, then a line for each row. Columns of numbers are aligned to the right."""
    columns = []
    for name in rows[0]:
        cells = [printable(row[name]) for row in rows]
        width = min(_PADDED_WIDTH_MAX, max(len(name), *map(len, cells)))
        align = str.rjust if all(map(_NUMBER.fullmatch, cells)) else str.ljust
        columns.append([align(cell, width) for cell in (printable(name), *cells)])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))
