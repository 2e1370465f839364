"""Columns that hold lists of structs. In every format a list is JSON text until it gets here.

The record is converted with the list as text. That text is split into its items, and these are decoded as records
of their own, so a field of a struct means just what a column does.
"""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace
from enum import IntEnum
from typing import Protocol

import pyarrow as pa

from postline.adapters.arrivals import REFUSALS, Decoded, Messages
from postline.adapters.formats.convert import Converter
from postline.adapters.formats.fields import FORM_MASK, NESTING_MAX, OP_FIELD, Fields, Form
from postline.adapters.formats.json_syntax import skip_nested, skip_space
from postline.adapters.formats.peek import peek
from postline.adapters.formats.reasons import shown
from postline.views.events import Code, Op, record_schema
from postline.views.plan.program import Access, Element
from postline.views.plan.types import TEXT, Column, Kind
from postline.views.runtime.arrays import Array, pack_arrays
from postline.views.staging import Arguments, Block, Bool, Int, Kernel, Span, Var, block, count, either, loop, when

BATCH_FIELDS_MAX = 1 << 25  # An item may be as short as {}, so the length of the text is no bound on their memory.
_ITEM_BYTES_MIN = len("{},")
_FAULTED = struct.Struct("3q")  # A row, its _Fault, and the number of the item.
_NULL, _NO_FIELDS = (int.from_bytes(text, "little") for text in (b"null", b"{  }"))


class _Fault(IntEnum):
    NOT_A_LIST = 0
    NOT_AN_OBJECT = 1
    TOO_DEEP = 2
    TOO_MANY = 3


class _Finder(Protocol):
    def find_fields(self, messages: Messages) -> Fields: ...


class ListConverter(Converter):
    def __init__(self, element: Element, finder_of: Callable[[Element], _Finder]) -> None:
        self._lists = {
            slot: _List(column, element.timestamp_unit, finder_of)
            for slot, column in enumerate(element.columns)
            if column.type.kind is Kind.LIST
        }
        columns = (replace(each, type=TEXT) if n in self._lists else each for n, each in enumerate(element.columns))
        super().__init__(replace(element, columns=tuple(columns)))
        self._full_schema = record_schema(element)
        for kernel in (_AS_TEXT, _CLEAR_OPS, _SPLIT):
            kernel.compile()

    def convert(self, fields: Fields) -> Decoded:
        for slot in self._lists:
            _AS_TEXT(fields.of_slot(slot))
        decoded = super().convert(fields)
        arrays, ignored, refused = decoded.records.columns, decoded.ignored_fields, []
        ops = bytearray(decoded.records[OP_FIELD].buffers()[1])
        for slot, column in self._lists.items():
            arrays[slot], ignored_here, refusals = column.convert(arrays[slot])
            ignored += ignored_here
            for row, code, reason in refusals:
                if ops[row] != Op.REFUSED:
                    ops[row] = Op.REFUSED
                    refused.append({"row": row, "code": code, "reason": reason})
        all_refusals = decoded.refusals
        if refused:
            place = self._full_schema.get_field_index(OP_FIELD)
            arrays[place] = pa.Array.from_buffers(pa.uint8(), fields.rows, [None, pa.py_buffer(ops)])
            all_refusals = pa.concat_tables([all_refusals, pa.Table.from_pylist(refused, REFUSALS)]).sort_by("row")
        return Decoded(pa.RecordBatch.from_arrays(arrays, schema=self._full_schema), all_refusals, ignored)


class _List:
    def __init__(self, column: Column, timestamp_unit: str | None, finder_of: Callable[[Element], _Finder]) -> None:
        item = Element(column.name, Access.INPUT, False, column.type.fields, timestamp_unit=timestamp_unit)
        self._column, self._finder, self._converter = column, finder_of(item), Converter(item)
        self._items_max = BATCH_FIELDS_MAX // (len(item.columns) + 1)

    def convert(self, texts: pa.Array) -> tuple[pa.Array, int, Iterator[tuple[int, Code, str]]]:
        """The lists, the count of fields ignored, and refusals. A row may have several."""
        rows, data, kind = len(texts), texts.buffers()[2], self._column.type.arrow
        room = min(data.size // _ITEM_BYTES_MIN, self._items_max)
        starts, ends = pa.allocate_buffer(8 * room), pa.allocate_buffer(8 * room)
        offsets, faults = pa.allocate_buffer(4 * (rows + 1)), pa.allocate_buffer(_FAULTED.size * rows)
        faulted = _SPLIT(rows, pack_arrays([texts]), offsets, starts, ends, faults)
        firsts = memoryview(offsets).cast("i")
        bounds = (pa.Array.from_buffers(pa.int64(), firsts[rows], [None, each]) for each in (starts, ends))
        fields = self._finder.find_fields(Messages(data, *bounds))
        fields.ignored += _CLEAR_OPS(fields.of_slot(len(self._column.type.fields)))
        items = self._converter.convert(fields)
        structs = pa.StructArray.from_arrays(items.records.columns[:-1], fields=list(kind.value_type))

        def refusals() -> Iterator[tuple[int, Code, str]]:
            for row, fault, number in _FAULTED.iter_unpack(faults.slice(0, _FAULTED.size * faulted)):
                yield row, *self._explain(_Fault(fault), number, texts[row].as_buffer())
            places, index = items.refusals["row"].to_pylist(), 0
            while index < len(places):
                row = bisect_right(firsts, places[index]) - 1
                code, reason = (items.refusals[name][index].as_py() for name in ("code", "reason"))
                item = f"{self._column.name}[{places[index] - firsts[row] + 1}]"
                yield row, Code.BAD_VALUE, f"{item}.{reason}" if code == Code.BAD_VALUE else f"{item}: {reason}"
                index = bisect_left(places, firsts[row + 1], index)

        lists = pa.Array.from_buffers(kind, rows, [texts.buffers()[0], offsets], texts.null_count, children=[structs])
        return lists, items.ignored_fields, refusals()

    def _explain(self, fault: _Fault, number: int, text: pa.Buffer) -> tuple[Code, str]:
        name, example = self._column.name, f'{{"{self._column.type.fields[0].name}": ...}}'
        match fault:
            case _Fault.NOT_A_LIST:
                return Code.BAD_VALUE, f"{name}: {shown(bytes(text))} is not a list: write [{example}, ...]"
            case _Fault.NOT_AN_OBJECT:
                return Code.BAD_VALUE, f"{name}[{number}] is not an object: write {example}"
            case _Fault.TOO_DEEP:
                return Code.TOO_LARGE, f"{name}[{number}] is nested more than {NESTING_MAX} levels deep: flatten it"
            case _Fault.TOO_MANY:
                return Code.TOO_LARGE, f"{name}: over {self._items_max:,} items came at once: send fewer at a time"


def _clear_ops(arguments: Arguments) -> Int:
    """In an item, `_op` is just one more field that is not declared."""
    words, cleared = arguments.span(), Var(Int.of(0))
    with count(words.length >> 3) as n, when((words.get(n) != 0) & (words.get(n) & FORM_MASK != Form.REFUSED)):
        words.set(n, Int.of(0))
        cleared.value += 1
    return cleared.value


def _as_text(arguments: Arguments) -> None:
    words = arguments.span()
    with count(words.length >> 3) as n, when(words.get(n) & FORM_MASK == Form.OTHER):
        words.set(n, words.get(n) & ~FORM_MASK | Form.SCALAR)


def _split(arguments: Arguments) -> Int:
    """Finds each list's items, and leaves it to their decoder to judge them. A faulty list has none, and is noted."""
    rows, texts = arguments.integer(), Array(arguments.packed())
    offsets, starts, ends, faults = (arguments.span() for _ in range(4))
    items, faulted = Var(Int.of(0)), Var(Int.of(0))
    offsets.set(0, Int.of(0, 32))
    with count(rows) as row:
        first, fault = items.value, Var(Int.of(_Fault.NOT_A_LIST))
        with block() as done:
            done.leave(texts.is_null(row))
            start, length = texts.extent(row)
            with block() as faulty:
                _find_items(texts.data, start, start + length, starts, ends, items, fault, faulty)
                done.leave()
            for index, number in enumerate((row, fault.value, items.value - first + 1)):
                faults.item(faulted.value, _FAULTED.size).set(index, number)
            items.value, faulted.value = first, faulted.value + 1
        offsets.set(row + 1, items.value.signed(32))
    return faulted.value


def _find_items(
    data: Span, start: Int, end: Int, starts: Span, ends: Span, items: Var[Int], fault: Var[Int], faulty: Block
) -> None:
    at = Var(start)

    def refuse(condition: Bool, why: _Fault = _Fault.NOT_A_LIST) -> None:
        fault.value = Int.of(why)
        faulty.leave(condition, likely=False)

    def next_mark() -> Int:
        at.value = skip_space(data, at.value, end)
        refuse(at.value >= end)
        return data.byte(at.value)

    refuse(next_mark() != ord("["))
    at.value += 1
    with when(next_mark() != ord("]")), loop() as listing:
        mark, item = next_mark(), at.value
        with either(mark == ord("{"), likely=True) as (an_object, otherwise):
            with an_object:
                at.value = skip_nested(data, item, end)
                refuse(at.value < 0, _Fault.TOO_DEEP)
            with otherwise:
                refuse((item + 4 > end) | (peek(data, item).load(0, 32) != _NULL), _Fault.NOT_AN_OBJECT)
                data.store(item, Int.of(_NO_FIELDS, 32))  # The text is the converter's own copy.
                at.value = item + 4
        stop, mark = at.value, next_mark()
        refuse(items.value == starts.length >> 3, _Fault.TOO_MANY)
        starts.set(items.value, item)
        ends.set(items.value, stop)
        items.value += 1
        listing.leave(mark == ord("]"))
        refuse(mark != ord(","))
        at.value += 1
    refuse(skip_space(data, at.value + 1, end) != end)


_AS_TEXT, _CLEAR_OPS, _SPLIT = Kernel(_as_text), Kernel(_clear_ops), Kernel(_split)
