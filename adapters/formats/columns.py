"""The compiled conversion from fields to Arrow's buffers.

It is compiled once and serves every input, which it knows by a plan: a Step for each slot. Records go through in
tiles, so that a tile's text stays in the cache for all its columns, and a tile's validity bits make one word.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import partial

from postline.adapters.formats.fields import FORM_MASK, Form, field_extent
from postline.adapters.formats.peek import peek
from postline.views.events import Op
from postline.views.functions.instants import read_instant
from postline.views.functions.scalars import TRUTHS, Flaw, keywords, read_keyword, read_number, read_short_number
from postline.views.plan.types import MICROS_PER_DAY
from postline.views.staging import Arguments, Block, Bool, Int, Kernel, Span, Var, block, count, either, select, when

TILE_ROWS = 64
TEXT_SLACK_BYTES = 32  # Short text is copied this much at a time, so each column of text needs as much spare room.
TALLY = struct.Struct("3q")  # For each slot: how many values are not NULL, where its text starts, and its length.
FLAWED = struct.Struct("iHH")  # A row, a slot and a Flaw.

_WINDOW_OPS = keywords({op.name.lower(): op for op in (Op.UPSERT, Op.INSERT, Op.UPDATE, Op.DELETE)})
_STREAM_OPS = keywords({"upsert": Op.UPSERT, "insert": Op.UPSERT})


class Reading(IntEnum):
    TEXT = 0
    DOUBLE = 1  # Its spelling is checked, and it is kept as text.
    NUMBER = 2
    WIDE_NUMBER = 3
    TIMESTAMP = 4
    TIMESTAMP_OR_NUMBER = 5
    DATE = 6
    BOOLEAN = 7

    @property
    def tile_bytes(self) -> int:
        """The size of a tile's values, or of its offsets."""
        bits = {Reading.TEXT: 32, Reading.DOUBLE: 32, Reading.DATE: 32, Reading.WIDE_NUMBER: 128, Reading.BOOLEAN: 1}
        return bits.get(self, 64) * TILE_ROWS // 8


@dataclass(frozen=True)
class Step:
    """How to read a column. Its validity starts at `place` times the number of tiles, and its values follow."""

    reading: Reading
    place: int
    is_key: bool
    scale: int = 0
    lowest: int = 0
    highest: int = 0

    def pack(self) -> bytes:
        bounds = (bound.to_bytes(16, "little", signed=True) for bound in (self.lowest, self.highest))
        return struct.pack("4q", self.reading, self.place, self.is_key, self.scale) + b"".join(bounds)


_STEP_BYTES = 64


@dataclass(frozen=True, eq=False)
class _Field:
    """A value's text, and the way out if it has a flaw."""

    data: Span
    start: Int
    length: Int
    flaw: Var[Int]
    flawed: Block

    @property
    def text(self) -> Span:
        return self.data.part(self.start, self.length)

    @property
    def peeked(self) -> Span:
        return peek(self.data, self.start)

    def refuse(self, condition: Bool, flaw: Int | Flaw) -> None:
        with when(condition, likely=False):
            self.flaw.value = Int.of(flaw)
            self.flawed.leave()


_Read = Callable[[_Field], Int]


class _Conversion:
    def __init__(self, arguments: Arguments) -> None:
        self._plan, self._is_window, self._rows = arguments.span(), arguments.integer() != 0, arguments.integer()
        self._words, self._data, self._rewritten = arguments.span(), arguments.span(), arguments.span()
        self._output, text_start = arguments.span(), arguments.integer()
        self._columns = self._plan.length.divided(_STEP_BYTES)[0]
        self._tiles = self._rows.divided(TILE_ROWS)[0] + 1
        notes = arguments.span()
        self._tallies = notes.part(0, TALLY.size * self._columns)
        self._flawed, self.flaws = notes.rest(self._tallies.length), Var(Int.of(0))
        self._ops = self._output.part(0, self._rows)
        self._share_out_text(text_start)

    def _step(self, slot: Int) -> Span:
        return self._plan.part(slot * _STEP_BYTES, _STEP_BYTES)

    def _tally(self, slot: Int) -> Span:
        return self._tallies.part(slot * TALLY.size, TALLY.size)

    def _share_out_text(self, start: Int) -> None:
        end = Var(start)
        with count(self._columns) as slot:
            for index, number in enumerate((Int.of(0), end.value, Int.of(0))):
                self._tally(slot).set(index, number)
            with when(self._step(slot).get(0) <= Reading.DOUBLE):
                with count(self._rows) as row:
                    end.value += field_extent(self._words.get(slot * self._rows + row))[1]
                end.value = end.value + TEXT_SLACK_BYTES + 7 & -8

    def run(self) -> None:
        with count(self._tiles) as tile:
            first = tile * TILE_ROWS
            rows = (self._rows - first).min(TILE_ROWS)
            with count(first + rows, start=first) as row:
                self._read_op(row)
            with count(self._columns) as slot:
                self._read_tile(slot, tile, rows)
        with when(self._is_window):
            given = self._output.rest(self._tiles * TILE_ROWS)
            with count(self._rows) as row, count(self._columns) as slot:
                given.set_byte(row * self._columns + slot, (self._words.get(slot * self._rows + row) != 0).as_int())

    def _locate(self, word: Int) -> tuple[Span, Int, Int]:
        start, length = field_extent(word)
        address, size, at = Var(self._data.address), Var(self._data.length), Var(start)
        with when(start >= self._data.length, likely=False):
            address.value, size.value = self._rewritten.address, self._rewritten.length
            at.value = start - self._data.length
        return Span(address.value, size.value), at.value, length

    def _refuse(self, row: Int, slot: Int, flaw: Int | Flaw) -> None:
        self._ops.set_byte(row, Op.REFUSED)
        self._flawed.set(self.flaws.value, row | slot << 32 | Int.of(flaw) << 48)
        self.flaws.value += 1

    def _read_op(self, row: Int) -> None:
        word = self._words.get(self._columns * self._rows + row)
        form = word & FORM_MASK
        self._ops.set_byte(row, select(form == Form.REFUSED, Int.of(Op.REFUSED), Int.of(Op.UPSERT)))
        with when((form > Form.NULL) & (form != Form.REFUSED), likely=False):
            data, start, length = self._locate(word)
            of_window, of_stream = Span.constant(_WINDOW_OPS), Span.constant(_STREAM_OPS)
            table = Span(
                select(self._is_window, of_window.address, of_stream.address),
                select(self._is_window, of_window.length, of_stream.length),
            )
            op = read_keyword(data.part(start, length), table)
            self._ops.set_byte(row, op)
            with when((op < 0) | (form != Form.SCALAR)):
                self._refuse(row, self._columns, Flaw.SPELLING)

    def _read_tile(self, slot: Int, tile: Int, rows: Int) -> None:
        step, tally, first = self._step(slot), self._tally(slot), tile * TILE_ROWS
        reading, validity = step.get(0), self._output.rest(step.get(1) * self._tiles)
        values = validity.rest(8 * self._tiles)
        words, ops = self._words.part(8 * (slot * self._rows + first), 8 * rows), self._ops.part(first, rows)
        needless = select(step.get(2) != 0, Int.of(Op.REFUSED), Int.of(Op.DELETE))  # A delete needs only its key.
        valid = Var(Int.of(0))

        def each_value(read: _Read, keep: Callable[[Int, Int], None], bits: int) -> None:
            """Calls `read` on each field that has a value, and `keep` on each row."""
            with count(rows) as n:
                word, flaw, value = words.get(n), Var(Int.of(Flaw.SPELLING)), Var(Int.of(0, bits))
                with block() as field:
                    field.leave(ops.byte(n) >= needless, likely=False)
                    with block() as flawed:
                        flawed.leave(word & FORM_MASK != Form.SCALAR, likely=False)
                        value.value = read(_Field(*self._locate(word), flaw, flawed))
                        valid.value |= Int.of(1) << n
                        field.leave()
                    with when(word & FORM_MASK > Form.NULL):
                        self._refuse(first + n, slot, flaw.value)
                keep(first + n, value.value)

        with block() as done:
            with when(reading <= Reading.DOUBLE):
                text, text_end = self._output.rest(tally.get(1)), Var(tally.get(2))
                values.set(first, text_end.value.signed(32))
                each_value(
                    partial(_copy_text, reading, text, text_end),
                    lambda row, _: values.set(row + 1, text_end.value.signed(32)),
                    64,
                )
                tally.set(2, text_end.value)
                done.leave()
            with when(reading == Reading.NUMBER):
                each_value(partial(_number, step, 64), values.set, 64)
                done.leave()
            with when(reading == Reading.TIMESTAMP):
                each_value(partial(_timestamp, step), values.set, 64)
                done.leave()
            each_value(partial(_other_scalar, step, reading), partial(_keep_other_scalar, values, reading), 128)
        validity.set(tile, valid.value)
        tally.set(0, tally.get(0) + valid.value.ones())


def _copy_text(reading: Int, text: Span, end: Var[Int], field: _Field) -> Int:
    with when(reading == Reading.DOUBLE, likely=False):
        field.flawed.leave(read_number(field.text, Int.of(0), Span.scratch(16)) == Flaw.SPELLING)
    with either(field.length <= TEXT_SLACK_BYTES, likely=True) as (short, long):
        with short:
            text.write(end.value, field.peeked.part(0, TEXT_SLACK_BYTES))
        with long:
            text.write(end.value, field.text)
    end.value += field.length
    return field.length


def _in_range(step: Span, field: _Field, value: Int) -> Int:
    lowest, highest = (step.part(at, 16).get(0, value.bits) for at in (32, 48))
    field.refuse((value < lowest) | (value > highest), Flaw.RANGE)
    return value


def _number(step: Span, bits: int, field: _Field) -> Int:
    value = Var(Int.of(0, bits))
    with block() as read:
        with block() as otherwise:
            value.value = read_short_number(field.peeked, field.length, step.get(3), otherwise).signed(bits)
            read.leave()
        result = Span.scratch(16)
        flaw = read_number(field.text, step.get(3), result)
        field.refuse(flaw != Flaw.NONE, flaw)
        value.value = _in_range(step, field, result.get(0, 128)).signed(bits)
    return _in_range(step, field, value.value)


def _instant(field: _Field) -> tuple[Int, Int, Int]:
    """A Flaw, the days and the microseconds."""
    result = Span.scratch(16)
    return read_instant(field.peeked, field.length, result), result.get(0), result.get(1)


def _timestamp(step: Span, field: _Field) -> Int:
    flaw, days, micros = _instant(field)
    field.refuse(flaw != Flaw.NONE, flaw)
    return _in_range(step, field, days * MICROS_PER_DAY + micros)


def _other_scalar(step: Span, reading: Int, field: _Field) -> Int:
    value = Var(Int.of(0, 128))
    with block() as read:
        with when(reading == Reading.BOOLEAN):
            truth = read_keyword(field.text, Span.constant(TRUTHS))
            field.refuse(truth < 0, Flaw.SPELLING)
            value.value = truth.signed(128)
            read.leave()
        with when(reading != Reading.WIDE_NUMBER), block() as as_instant:
            (flaw, days, micros), is_date = _instant(field), reading == Reading.DATE
            as_instant.leave(~is_date & (flaw == Flaw.SPELLING))
            field.refuse(flaw != Flaw.NONE, flaw)
            field.refuse(is_date & (micros != 0), Flaw.PLACES)
            value.value = _in_range(step, field, select(is_date, days, days * MICROS_PER_DAY + micros)).signed(128)
            read.leave()
        value.value = _number(step, 128, field)
    return value.value


def _keep_other_scalar(values: Span, reading: Int, row: Int, value: Int) -> None:
    for each, bits in ((Reading.WIDE_NUMBER, 128), (Reading.TIMESTAMP_OR_NUMBER, 64), (Reading.DATE, 32)):
        with when(reading == each):
            values.set(row, value.signed(bits))
    with when(reading == Reading.BOOLEAN):
        values.set_bit(row, value != 0)


def _convert(arguments: Arguments) -> Int:
    conversion = _Conversion(arguments)
    conversion.run()
    return conversion.flaws.value


CONVERT = Kernel(_convert)
