"""Turns the columns that Arrow has split a block into, straight into fields, less the spaces around each value."""

from array import array
from collections.abc import Mapping, Sequence

import pyarrow as pa

from postline.adapters.formats.fields import Fields, Form, field_word
from postline.views.staging import Arguments, Int, Kernel, Span, Var, count, loop, when


def fields_of(names: Sequence[str], cells: Mapping[int, pa.Array]) -> Fields | None:
    """`cells` has large strings with no NULL, by slot. Gives None if some row has nothing in any of them."""
    rows = len(next(iter(cells.values())))
    _, offsets, data = pa.concat_arrays(list(cells.values())).buffers()
    fields = Fields(names, rows, data)
    fields.text_bytes = data.size
    memoryview(fields.words).cast("B")[:] = bytes(fields.words.size)  # Form.ABSENT
    slots = pa.py_buffer(array("q", cells))
    return None if _PLACE(data, offsets, rows, len(cells), slots, fields.words) else fields


def _place(arguments: Arguments) -> Int:
    """Returns how many rows have only empty cells."""
    data, offsets, rows, columns = arguments.span(), arguments.span(), arguments.integer(), arguments.integer()
    slots, words, empty_rows = arguments.span(), arguments.span(), Var(Int.of(0))
    with count(rows) as row:
        filled = Var(Int.of(0))
        with count(columns) as column:
            start, end = _trimmed(data, offsets.get(column * rows + row), offsets.get(column * rows + row + 1))
            with when(end > start):
                words.set(slots.get(column) * rows + row, field_word(Int.of(int(Form.SCALAR)), start, end - start))
                filled.value += 1
        empty_rows.value += (filled.value == 0).as_int()
    return empty_rows.value


def _trimmed(data: Span, first: Int, stop: Int) -> tuple[Int, Int]:
    start, end = Var(first), Var(stop)
    with loop() as leading:
        leading.leave(start.value >= stop)
        leading.leave(data.byte(start.value) != ord(" "), likely=True)
        start.value += 1
    with loop() as trailing:
        trailing.leave(start.value >= end.value)
        trailing.leave(data.byte(end.value - 1) != ord(" "), likely=True)
        end.value -= 1
    return start.value, end.value


_PLACE = Kernel(_place)
