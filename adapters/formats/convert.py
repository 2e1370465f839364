"""Gives fields their declared types. A value is taken exactly, or its record is refused with a reason."""

from collections.abc import Sequence

import pyarrow as pa

from postline.adapters.arrivals import REFUSALS, Decoded
from postline.adapters.formats.columns import CONVERT, FLAWED, TALLY, TEXT_SLACK_BYTES, TILE_ROWS, Reading, Step
from postline.adapters.formats.fields import RECORD_BYTES_MAX, Fields, Form, Refusal, slot_names
from postline.adapters.formats.reasons import bad_op, bad_values
from postline.views.events import Code, Op, record_schema
from postline.views.functions.scalars import Flaw
from postline.views.plan.program import Access, Element
from postline.views.plan.types import BIGINT, DAY_MAX, DAY_MIN, MICROS_PER_DAY, Column, Kind

_NO_REFUSALS = REFUSALS.empty_table()
_MICROS_MIN, _MICROS_MAX = DAY_MIN * MICROS_PER_DAY, (DAY_MAX + 1) * MICROS_PER_DAY - 1
_UNIT_SCALES = {"s": 6, "ms": 3, "us": 0, "ns": -3}


class Converter:
    """The output is one buffer: the ops, then `_given`, then each column's validity and values, then all text."""

    def __init__(self, element: Element) -> None:
        self._element, self._schema = element, record_schema(element)
        self._tile_bytes = TILE_ROWS * (1 + element.is_window * len(element.columns))
        self._steps = []
        for index, column in enumerate(element.columns):
            self._steps.append(_step(column, self._tile_bytes, index in element.key, element.timestamp_unit))
            self._tile_bytes += 8 + self._steps[-1].reading.tile_bytes
        self._plan = pa.py_buffer(b"".join(step.pack() for step in self._steps))
        self._types = [field.type for field in self._schema]
        self._layouts = [
            (step.place, step.reading.tile_bytes, step.reading <= Reading.DOUBLE, pa.string() if is_double else kind)
            for step, kind in zip(self._steps, self._types, strict=False)
            for is_double in [step.reading is Reading.DOUBLE]
        ]
        self._doubles = [slot for slot, step in enumerate(self._steps) if step.reading is Reading.DOUBLE]
        self._reasons = [bad_values(column, element.timestamp_unit) for column in element.columns]
        self._reasons.append(lambda text, _: bad_op(element, text))
        CONVERT.compile()

    def convert(self, fields: Fields) -> Decoded:
        rows, columns = fields.rows, len(self._steps)
        if fields.text_bytes >= 2**31:
            raise ValueError("Arrow cannot hold 2 GiB of text in one batch: decode fewer records at a time")
        tiles = rows // TILE_ROWS + 1
        text_start = tiles * self._tile_bytes
        output = pa.allocate_buffer(text_start + fields.text_bytes + (TEXT_SLACK_BYTES + 8) * columns)
        notes = pa.allocate_buffer(TALLY.size * columns + FLAWED.size * rows)
        rewritten = pa.py_buffer(fields.rewritten) if fields.rewritten else None
        is_window = self._element.is_window
        flaws = CONVERT(self._plan, is_window, rows, fields.words, fields.data, rewritten, output, text_start, notes)
        tallies, flawed = memoryview(notes)[: TALLY.size * columns], memoryview(notes)[TALLY.size * columns :]

        arrays = []
        for (place, tile_bytes, is_text, kind), (valid, start, length) in zip(
            self._layouts, TALLY.iter_unpack(tallies), strict=True
        ):
            buffers = [
                None if valid == rows else output.slice(place * tiles, 8 * tiles),
                output.slice((place + 8) * tiles, tile_bytes * tiles),
            ]
            if is_text:
                buffers.append(output.slice(start, length))
            arrays.append(pa.Array.from_buffers(kind, rows, buffers, rows - valid))
        arrays.append(pa.Array.from_buffers(self._types[columns], rows, [None, output.slice(0, rows)], 0))
        if is_window:
            given = output.slice(tiles * TILE_ROWS, rows * columns)
            arrays.append(pa.Array.from_buffers(self._types[-1], rows, [None, given], 0))

        found = list(FLAWED.iter_unpack(flawed[: FLAWED.size * flaws])) if flaws else []
        for slot in self._doubles:
            arrays[slot], infinite = _doubles(arrays[slot])
            found += [(row, slot, Flaw.RANGE) for row in infinite if _refuse_anew(output, row)]
        records = pa.RecordBatch.from_arrays(arrays, schema=self._schema)
        return Decoded(records, self._refusals(fields, found), fields.ignored)

    def _refusals(self, fields: Fields, flawed: Sequence[tuple[int, int, int]]) -> pa.Table:
        if not flawed and not fields.refusals:
            return _NO_REFUSALS
        code, reasons = Code.BAD_VALUE, self._reasons
        refusals = fields.refusals + [(row, code, reasons[n](fields.text(n, row), flaw)) for row, n, flaw in flawed]
        return pa.table(list(map(list, zip(*sorted(refusals), strict=True))), schema=REFUSALS)


def from_text(column: Column, texts: list[str]) -> pa.Array:
    """Values of a column, read as a record's would be. Raises ValueError with the reason for the first bad one."""
    element = Element(column.name, Access.INPUT, is_window=False, columns=(column,))
    fields = Fields(slot_names(element), len(texts))
    for row, text in enumerate(texts):
        data = text.encode()
        if len(data) > RECORD_BYTES_MAX:
            raise ValueError(Refusal.too_long().reason)
        fields.put_record(row, [(column.name, Form.SCALAR, data)])
    decoded = Converter(element).convert(fields)
    if decoded.refusals.num_rows:
        raise ValueError(decoded.refusals["reason"][0].as_py())
    return decoded.records.column(0)


def _step(column: Column, place: int, is_key: bool, timestamp_unit: str | None) -> Step:
    kind = column.type
    if kind == BIGINT:
        return Step(Reading.NUMBER, place, is_key, 0, -(2**63), 2**63 - 1)
    if kind.is_exact:
        reading, highest = Reading.WIDE_NUMBER if kind.is_wide else Reading.NUMBER, 10**kind.precision - 1
        return Step(reading, place, is_key, kind.scale, -highest, highest)
    if kind.kind is Kind.TIMESTAMP and timestamp_unit:
        return Step(Reading.TIMESTAMP_OR_NUMBER, place, is_key, _UNIT_SCALES[timestamp_unit], _MICROS_MIN, _MICROS_MAX)
    return Step(Reading[kind.kind.name], place, is_key, 0, _MICROS_MIN, _MICROS_MAX)


def _doubles(texts: pa.Array) -> tuple[pa.Array, list[int]]:
    """The numbers, and the rows of those that are too large, which become NULL."""
    import pyarrow.compute as pc

    numbers = texts.cast(pa.float64())
    infinite = pc.is_inf(numbers)
    if not infinite.true_count:
        return numbers, []
    return pc.if_else(infinite, None, numbers), pc.indices_nonzero(infinite).to_pylist()


def _refuse_anew(ops: pa.Buffer, row: int) -> bool:
    view = memoryview(ops)
    before, view[row] = view[row], Op.REFUSED
    return before != Op.REFUSED
