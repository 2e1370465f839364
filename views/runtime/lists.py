"""A list of structs as one run of bytes, so that compiled code can pass it on, park it and digest it as it does text.

The bytes are a count, a row for each struct, and then their long text, to which the rows point by offset.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import pyarrow as pa

from postline.views.plan.types import TEXT, Type
from postline.views.runtime.arrays import Array, pack_arrays
from postline.views.runtime.datum import Datum, DatumVar, Row
from postline.views.runtime.layout import Layout, Record
from postline.views.runtime.text import Text
from postline.views.staging import Arguments, Int, Kernel, Span, Var, count, select, when

_HEADER_BYTES = 16  # More than fits inline, so a list is always long text.


def as_bytes(lists: pa.Array, kind: Type) -> pa.Array:
    """A binary array, NULL where the list is. A NULL struct has NULL fields."""
    fields = lists.values.flatten()
    size = _HEADER_BYTES * len(lists) + Layout(kind.fields).width * len(lists.values)
    size += sum(field.buffers()[2].size for field in fields if field.type == TEXT.arrow and field.buffers()[2])
    offsets, data = pa.allocate_buffer(4 * (len(lists) + lists.offset + 1)), pa.allocate_buffer(size)
    _packer(kind)(len(lists), offsets.slice(4 * lists.offset), data, pack_arrays([lists.offsets, *fields]))
    return pa.Array.from_buffers(pa.binary(), len(lists), [lists.buffers()[0], offsets, data], offset=lists.offset)


@cache
def _packer(kind: Type) -> Kernel:
    layout = Layout(kind.fields)

    def pack(arguments: Arguments) -> None:
        lists, offsets, data, arrays = arguments.integer(), arguments.span(), arguments.span(), arguments.packed()
        bounds, *fields = (Array(arrays) for _ in range(1 + len(kind.fields)))
        end = Var(Int.of(0))
        offsets.set(0, Int.of(0, 32))
        with count(lists) as index:
            first, stop = (bounds.item(index + n, 4).load(0, 32).unsigned(64) for n in (0, 1))
            out, size = data.rest(end.value), Var(_HEADER_BYTES + (stop - first) * layout.width)
            out.store(0, (stop - first).unsigned(128))
            with count(stop - first) as n:
                record = Record(layout, out.part(_HEADER_BYTES + n * layout.width, layout.width))
                for number, (array, field) in enumerate(zip(fields, kind.fields, strict=True)):
                    value = array.datum(first + n, field.type).canonical()
                    record.set(number, _kept(value, out, size) if field.type == TEXT else value)
            end.value += size.value
            offsets.set(index + 1, end.value.signed(32))

    return Kernel(pack)


def _kept(value: Datum, out: Span, size: Var[Int]) -> Datum:
    text, offset = value.text, size.value
    with when(text.is_long):
        out.write(offset, text.long_bytes)
        size.value += text.length
    return Datum.of_text(Text(text.head, select(text.is_long, offset, text.tail)), value.null)


@contextmanager
def each_struct(items: Datum, kind: Type, *, at_least_one: bool) -> Iterator[Row]:
    """With `at_least_one`, an empty or NULL list gives one row of NULLs."""
    layout, content, length = Layout(kind.fields), items.canonical().text.long_bytes, Var(Int.of(0))
    with when(~items.null):
        length.value = content.get(0)
    with count(length.value.max(int(at_least_one))) as n:
        row = [DatumVar(field.type) for field in kind.fields]
        with when(n < length.value):
            record = Record(layout, content.part(_HEADER_BYTES + n * layout.width, layout.width))
            for variable, value in zip(row, record.in_place(), strict=True):
                variable.value = value
                if value.type == TEXT:
                    with when(value.text.is_long):
                        address = content.part(value.text.tail, value.text.length).address
                        variable.value = Datum.of_text(Text(value.text.head, address.as_int()))
        yield [variable.value for variable in row]
