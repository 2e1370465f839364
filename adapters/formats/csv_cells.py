"""Turns the columns that Arrow has split a block into, straight into fields, less the spaces around each value."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from postline.adapters.formats.fields import Fields, Form, field_word
from postline.views.staging import Arguments, Int, Kernel, Var, count, loop, select


def fields_of(names: Sequence[str], cells: Mapping[int, pa.Array]) -> Fields | None:
    """`cells` has large strings with no NULL, by slot. Gives None if some row has nothing in any of them."""
    rows = len(next(iter(cells.values())))
    _, offsets, data = pa.concat_arrays(list(cells.values())).buffers()
    fields, filled = Fields(names, rows, data), bytearray(8 * rows)
    fields.text_bytes, empty_rows = data.size, 0
    for place, slot in enumerate(cells):
        empty_rows = _PLACE(data, offsets.slice(8 * place * rows), rows, fields.of_slot(slot), pa.py_buffer(filled))
    for slot in set(range(len(names))) - cells.keys():
        memoryview(fields.words).cast("B")[8 * slot * rows : 8 * (slot + 1) * rows] = bytes(8 * rows)
    return None if empty_rows else fields


def _place(arguments: Arguments) -> Int:
    """Returns how many rows have had only empty cells so far."""
    data, offsets, rows = arguments.span(), arguments.span(), arguments.integer()
    words, filled, empty_rows = arguments.span(), arguments.span(), Var(Int.of(0))
    with count(rows) as row:
        start, end = Var(offsets.get(row)), Var(offsets.get(row + 1))
        with loop() as leading:
            leading.leave(start.value >= end.value)
            leading.leave(data.byte(start.value) != ord(" "), likely=True)
            start.value += 1
        with loop() as trailing:
            trailing.leave(start.value >= end.value)
            trailing.leave(data.byte(end.value - 1) != ord(" "), likely=True)
            end.value -= 1
        length = end.value - start.value
        word = field_word(Int.of(int(Form.SCALAR)), start.value, length)
        words.set(row, select(length > 0, word, Int.of(int(Form.ABSENT))))
        filled.set(row, filled.get(row) + length)
        empty_rows.value += (filled.get(row) == 0).as_int()
    return empty_rows.value


_PLACE = Kernel(_place)
