"""Answers a plain read of a window from the engine's rows, with what DuckDB would give.

A literal is taken only if its column can hold it exactly and DuckDB has just one way to read it. Then comparing the
two involves no cast that could round or fail. Anything else raises NotPlain.
"""

import json
import re
from collections.abc import Iterator
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import product
from math import prod

import pyarrow as pa
import pyarrow.compute as pc

from postline.adapters.formats import encode
from postline.daemon.query.comparisons import satisfies
from postline.daemon.query.plain_syntax import Literal, NotPlain, Reference, Test, parse
from postline.views.plan.program import Access, Program
from postline.views.plan.types import BIGINT, Column, Kind, Type

_KEYS_MAX = 1024
_ROWS_PER_PIECE = 1 << 13
_LITERAL_DIGITS_MAX = 18
_DAY = r"\d{4}-\d\d-\d\d"
_TIME = r"[T ]\d\d:\d\d:\d\d(\.\d{1,6})?"
_INSTANT = f"{_DAY}({_TIME}(Z|[-+](0\\d|1[0-4]):[0-5]\\d)?)?"
_SPELLINGS = {
    (Kind.DATE, "text"): _DAY,
    (Kind.DATE, "date"): _DAY,
    (Kind.TIMESTAMP, "date"): _DAY,
    (Kind.TIMESTAMP, "text"): _INSTANT,
    (Kind.TIMESTAMP, "timestamptz"): _INSTANT,
    (Kind.TIMESTAMP, "timestamp"): f"{_DAY}({_TIME})?",
}


class PlainRead:
    def __init__(self, sql: str, program: Program) -> None:
        select = parse(sql)
        window = program.find(select.window)
        if window is None or not (window.is_window and window.access is not Access.LOCAL and select.window.isascii()):
            raise NotPlain
        self.window, self._limit = window, select.limit
        self._alias = select.alias or window.name
        if select.selected is None:
            self._shown = {column.name: column for column in window.visible_columns}
        else:
            pairs = [(alias, self._column(reference)) for reference, alias in select.selected]
            self._shown = {alias or column.name: column for alias, column in pairs}
            if len(self._shown) < len(pairs):
                raise NotPlain
        self._tests = [self._bound(test) for test in select.tests]

    @property
    def types(self) -> dict[str, str]:
        return {name: str(column.type) for name, column in self._shown.items()}

    def keys(self) -> pa.RecordBatch | None:
        """The whole keys that can pass, if they are few."""
        listed = {name: values for name, operator, values in self._tests if operator in ("=", "in")}
        columns = self.window.key_columns
        if not columns or any(column.name not in listed for column in columns):
            return None
        choices = [dict.fromkeys(listed[column.name].to_pylist()) for column in columns]
        if prod(map(len, choices)) > _KEYS_MAX:
            return None
        values = [list(each) for each in zip(*product(*choices), strict=True)]
        return pa.record_batch(values, pa.schema(column.arrow for column in columns))

    def lines(self, rows: pa.Table) -> Iterator[bytes]:
        """Those of the rows that pass, as JSON Lines."""
        for name, operator, values in self._tests:
            if rows.num_rows:
                rows = rows.filter(satisfies(rows[name], operator, values))
        rows = rows.slice(0, self._limit)
        for start in range(0, rows.num_rows, _ROWS_PER_PIECE):
            yield b"".join(self._spelled(rows.slice(start, _ROWS_PER_PIECE)))

    def _spelled(self, rows: pa.Table) -> Iterator[pa.Buffer]:
        """An encoder is compiled and kept for each list of columns, so a query's own list must not get one."""
        if list(self._shown.items()) == [(column.name, column) for column in self.window.visible_columns]:
            yield from encode.json_lines(self.window.visible_columns, rows)
            return
        parts: list[bytes | pa.ChunkedArray] = []
        for name, column in self._shown.items():
            objects = encode.json_rows([Column("", column.type)], pa.table({"": rows[column.name]}))
            label = ("," if parts else "{") + json.dumps(name, ensure_ascii=False) + ":"
            parts += [label.encode(), pc.binary_slice(objects, len('{"":'), -1)]
        for lines in pc.binary_join_element_wise(*parts, b"}\n", b"").chunks:
            _, offsets, data = lines.buffers()
            ends = memoryview(offsets).cast("i")
            yield data[ends[lines.offset] : ends[lines.offset + len(lines)]]

    def _column(self, reference: Reference) -> Column:
        if reference.table is None or _same(reference.table, self._alias):
            for column in self.window.visible_columns:
                if _same(reference.column, column.name):
                    return column
        raise NotPlain

    def _bound(self, test: Test) -> tuple[str, str, pa.Array]:
        column = self._column(test.subject)
        if len({literal.kind for literal in test.operands}) > 1:
            raise NotPlain
        try:
            values = [_value(literal, column.type) for literal in test.operands]
            return column.name, test.operator, pa.array(values, column.type.arrow)
        except (ValueError, OverflowError):
            raise NotPlain from None


def _same(first: str, second: str) -> bool:
    return first.encode().lower() == second.encode().lower()  # DuckDB folds the case of ASCII alone.


def _value(literal: Literal, kind: Type) -> object:
    text = literal.text
    if (kind.kind, literal.kind) == (Kind.TEXT, "text"):
        return text
    if (kind.kind, literal.kind) == (Kind.BOOLEAN, "boolean"):
        return text == "true"
    if kind.is_exact and literal.kind == "number":
        whole, _, fraction = text.lstrip("-").partition(".")
        room = _LITERAL_DIGITS_MAX if kind == BIGINT else min(_LITERAL_DIGITS_MAX, kind.precision - kind.scale)
        if len(fraction) <= kind.scale <= _LITERAL_DIGITS_MAX and len(whole) <= room:
            return int(text) if kind == BIGINT else Decimal(text)
    if (spelling := _SPELLINGS.get((kind.kind, literal.kind))) and re.fullmatch(spelling, text, re.ASCII):
        if kind.kind is Kind.DATE:
            return date.fromisoformat(text)
        time = datetime.fromisoformat(text)
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    raise NotPlain
