"""Rows as CSV, with values spelled as in JSON.

NULL is an empty cell, and empty text is `""`. Text that a spreadsheet would run as a formula gets an apostrophe first.
"""

from collections.abc import Sequence
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from postline.views.functions.spelling import SPELLING_BYTES_MAX, spell
from postline.views.plan.types import Column, Kind, Type
from postline.views.runtime.arrays import Array, pack_arrays
from postline.views.staging import Arguments, Int, Kernel, Var, count, when

_FORMULA = r"^(\s*[-+=@]|[\t\r])"
_SIGNED_NUMBER = r"^-[0-9]+(\.[0-9]+)?$"
_NEEDS_QUOTES = r'^$|^ | $|[",;\t\r\n]'  # Some locales split at semicolons, which could lay a formula bare.


def csv_header(columns: Sequence[Column]) -> bytes:
    return ",".join(_text_cells(pa.array([column.name for column in columns])).to_pylist()).encode() + b"\n"


def csv_lines(columns: Sequence[Column], rows: pa.RecordBatch) -> pa.Buffer:
    *cells, last = (_cells(column.type, rows[column.name]).fill_null("") for column in columns)
    lines = pc.binary_join_element_wise(*cells, pc.binary_join_element_wise(last, "\n", ""), ",")
    _, offsets, data = lines.buffers()
    return data.slice(0, memoryview(offsets).cast("i")[len(lines)])


def _cells(kind: Type, values: pa.Array) -> pa.Array:
    if kind.kind is Kind.TEXT:
        return _text_cells(values)
    if kind.kind is Kind.DOUBLE:
        return values.cast(pa.string())
    offsets, data = pa.allocate_buffer(4 * (len(values) + 1)), pa.allocate_buffer(SPELLING_BYTES_MAX * len(values))
    _speller(kind)(pack_arrays([values]), len(values), offsets, data)
    return pa.Array.from_buffers(pa.string(), len(values), [None, offsets, data])


def _text_cells(texts: pa.Array) -> pa.Array:
    if not pc.match_substring_regex(texts, f"{_FORMULA}|{_NEEDS_QUOTES}").true_count:
        return texts
    is_formula = pc.and_not(pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _SIGNED_NUMBER))
    texts = pc.if_else(is_formula, pc.binary_join_element_wise("'", texts, ""), texts)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(texts, _NEEDS_QUOTES), quoted, texts)


@cache
def _speller(kind: Type) -> Kernel:
    def spell_all(arguments: Arguments) -> None:
        values, rows, offsets, data = Array(arguments.packed()), arguments.integer(), arguments.span(), arguments.span()
        end = Var(Int.of(0))
        offsets.set(0, Int.of(0, 32))
        with count(rows) as row:
            with when(~values.is_null(row)):
                end.value += spell(values.datum(row, kind, nullable=False), data.part(end.value, SPELLING_BYTES_MAX))
            offsets.set(row + 1, end.value.signed(32))

    return Kernel(spell_all)
