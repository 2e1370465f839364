"""A stream's records as XADD commands, written by compiled code.

The nth record that an output ever had gets the id `n-0`. So if Redis loses entries and is given them again, they have
the ids that they had before, and a reader that goes on from its last id sees none twice.
"""

from collections.abc import Iterator
from functools import cache, cached_property, partial

import pyarrow as pa

from postline.adapters import formats
from postline.adapters.adjustments import ADJUSTMENT, is_marked
from postline.adapters.formats.encode_row import comes_as_text
from postline.adapters.redis.commands import FRAME_BYTES_MAX, Command, Wire, command, framed, slices
from postline.adapters.redis.settings import Output
from postline.views.functions.spelling import SPELLING_BYTES_MAX, spell
from postline.views.plan.program import Element
from postline.views.plan.types import TEXT, Column
from postline.views.runtime.arrays import Array, pack_arrays
from postline.views.runtime.datum import Datum
from postline.views.staging import Arguments, Int, Kernel, Span, count, when

_NO_FIELDS = framed(b"_op") + framed(b"insert")  # An entry must have a field, and a NULL gets none.
_VALUE_BYTES = FRAME_BYTES_MAX + SPELLING_BYTES_MAX  # Apart from text.


class OutputStream:
    def __init__(self, element: Element, key: str, settings: Output) -> None:
        self.key, self.may_block = key.encode(), settings.registry is not None
        self._element, self._settings = element, settings
        self._columns = (Column(settings.field, TEXT),) if settings.field else tuple(element.visible_columns)
        self._start = framed(b"XADD") + framed(self.key)
        names = sum(len(framed(column.name.encode())) for column in (*self._columns, ADJUSTMENT))
        self._entry_bytes = len(self._start + _NO_FIELDS) + names + _VALUE_BYTES * (len(self._columns) + 3)

    @cached_property
    def _encoder(self) -> formats.Encoder:
        return formats.encoder(self._element, self._settings, f"{self.key.decode()}-value")

    def prepare(self) -> None:
        _kernel(self._columns).compile()
        if self._settings.field:
            self._encoder.encode(pa.schema(column.arrow for column in self._element.visible_columns).empty_table())

    def commands(self, records: pa.Table, before: int) -> Iterator[Command]:
        """`before` is how many records the output has had."""
        marks = (ADJUSTMENT,) if is_marked(records) else ()
        kernel = _kernel(self._columns + marks)
        for rows in slices(records):
            if self._settings.field:
                fields = pa.table([self._encoder.encode(rows)], [self._settings.field])
            else:
                fields = rows.select([column.name for column in self._columns]).combine_chunks()
            if marks:
                fields = fields.append_column(ADJUSTMENT.name, rows[ADJUSTMENT.name].combine_chunks())
            for batch in fields.to_batches():
                arrays = [each.cast(pa.string()) if each.type == pa.float64() else each for each in batch.columns]
                out = pa.allocate_buffer(batch.nbytes + (batch.num_rows + 1) * self._entry_bytes)
                length = kernel(pack_arrays(arrays), batch.num_rows, before + 1, self._start, out)
                before += batch.num_rows
                yield (memoryview(out).cast("B")[:length],)
        if self._settings.maxlen:
            yield command(b"XTRIM", self.key, b"MAXLEN", b"%d" % self._settings.maxlen)


@cache
def _kernel(columns: tuple[Column, ...]) -> Kernel:
    return Kernel(partial(_write_entries, columns))


def _write_entries(columns: tuple[Column, ...], arguments: Arguments) -> Int:
    packed = arguments.packed()
    arrays = [Array(packed) for _ in columns]
    rows, first, start, wire = arguments.integer(), arguments.integer(), arguments.span(), Wire(arguments.span())
    spelling = Span.scratch(SPELLING_BYTES_MAX)
    with count(rows) as row:
        given = [~array.is_null(row) for array in arrays]
        fields = sum((each.as_int() for each in given), Int.of(0))
        wire.header(b"*", 3 + 2 * fields.max(1))
        wire.write(start)
        wire.word(spelling.part(0, spell(Datum.of_int(first + row), spelling)))  # Redis adds the -0.
        for column, array, is_given in zip(columns, arrays, given, strict=True):
            with when(is_given):
                wire.write(framed(column.name.encode()))
                if comes_as_text(column):
                    wire.word(array.data.part(*array.extent(row)))
                else:
                    wire.word(spelling.part(0, spell(array.datum(row, column.type, nullable=False), spelling)))
        with when(fields == 0, likely=False):
            wire.write(_NO_FIELDS)
    return wire.at.value
