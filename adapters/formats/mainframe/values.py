"""Staged readers of one field. Each writes the value as the text that the conversion to declared types takes."""

from postline.adapters.formats.mainframe.characters import LENGTH_SHIFT, PADDING_BIT
from postline.adapters.formats.mainframe.numbers import give_wrong, read_exact, read_float
from postline.adapters.formats.mainframe.pictures import NUMBER_BYTES_MAX
from postline.adapters.formats.mainframe.steps import NULL, StagedStep, Trait, Way
from postline.views.staging import (
    Int,
    Span,
    Var,
    block,
    count,
    give,
    loop,
    routine,
    when,
)

SPARE_BYTES = 4 * NUMBER_BYTES_MAX  # Any number's text fits, with what is written beyond its end.
_EACH_BYTE = 0x0101010101010101
_DB2_TIME = ((10, "-", " "), (13, ".", ":"), (16, ".", ":"))


@routine
def read_field(words: Span, tables: Span, bytes_on: Span, blank: Int, out: Span) -> Int:
    """The length of the text written, NULL or WRONG. `bytes_on` is the record from the field to its end."""
    step = StagedStep(words)
    field, table = bytes_on.part(0, step.size.min(bytes_on.length)), tables.rest(step.table)
    length = Var(Int.of(NULL))
    with block() as read:
        with when(step.way == Way.TEXT):
            length.value = _text(step, table.part(0, 8 * 256), field, blank, out)
            read.leave()
        read.leave(field.length == 0)
        with when((step.way == Way.IEEE_FLOAT) | (step.way == Way.IBM_FLOAT)):
            give_wrong(field.length < step.size)
            give(read_float(step, field, out))
        length.value = read_exact(step, table, field, blank, out)
    with when(step.has(Trait.IS_TIME) & (length.value > 0)):
        give(_time(out, length.value))
    return length.value


def _text(step: StagedStep, table: Span, field: Span, blank: Int, out: Span) -> Int:
    start, end, length = Var(Int.of(0)), Var(field.length), Var(Int.of(0))
    with loop() as blanks:
        blanks.leave(end.value < 8)
        blanks.leave(field.load(end.value - 8) != blank * _EACH_BYTE)
        end.value -= 8
    with loop() as padding:
        padding.leave(end.value == 0)
        padding.leave(table.get(field.byte(end.value - 1)) & PADDING_BIT == 0)
        end.value -= 1
    with when(~step.has(Trait.KEEPS_BLANKS)):
        with when(end.value == 0):
            give(NULL)
        with loop() as leading:
            leading.leave(field.byte(start.value) != blank)
            start.value += 1
    with count(end.value, start=start.value) as at:
        character = table.get(field.byte(at))
        give_wrong(character == 0)
        out.store(length.value, character)
        length.value += character >> LENGTH_SHIFT & 7
    return length.value


def _time(text: Span, length: Int) -> Int:
    """Respells YYYYMMDD, YYYY/MM/DD and Db2's YYYY-MM-DD-hh.mm.ss as ISO 8601. A date of zeros is NULL."""
    with when(length == 8):
        digits = text.load(0)
        with when(digits == ord("0") * _EACH_BYTE):
            give(NULL)
        with when(digits & 0x70 * _EACH_BYTE == ord("0") * _EACH_BYTE):
            text.store(4, ord("-") * 0x01000001 + ((digits >> 32 & 0xFFFF) << 8 | digits >> 48 << 32))
            give(10)
    with when((length >= 10) & (text.byte(4) == ord("/")) & (text.byte(7) == ord("/"))):
        text.set_byte(4, ord("-"))
        text.set_byte(7, ord("-"))
    with when(length >= 19), block() as db2:
        for place, old, _ in _DB2_TIME:
            db2.leave(text.byte(place) != ord(old))
        for place, _, new in _DB2_TIME:
            text.set_byte(place, ord(new))
    return length
