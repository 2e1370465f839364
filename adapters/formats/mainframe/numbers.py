"""Staged readers of numbers: zoned, edited, packed, binary and floating. Each leaves its routine if one is wrong."""

from dataclasses import dataclass

from postline.adapters.formats.mainframe.characters import Mark
from postline.adapters.formats.mainframe.pictures import NUMBER_BYTES_MAX
from postline.adapters.formats.mainframe.steps import NULL, WRONG, StagedStep, Trait, Way
from postline.views.staging import (
    FALSE,
    TRUE,
    Bool,
    Float,
    Int,
    Span,
    Var,
    block,
    count,
    either,
    give,
    libc,
    loop,
    select,
    when,
)

_DIGITS_BYTES = NUMBER_BYTES_MAX + 2
_HALF = 0xFFFFFFFF


def give_wrong(condition: Bool) -> None:
    with when(condition, likely=False):
        give(WRONG)


@dataclass(frozen=True)
class _Number:
    digits: Span  # As text, from `start` to `end`.
    start: Var[Int]
    end: Var[Int]
    scale: Var[Int]
    is_negative: Var[Bool]

    def append(self, digit: Int) -> None:
        self.digits.set_byte(self.end.value, digit + ord("0"))
        self.end.value += 1


def read_exact(step: StagedStep, table: Span, field: Span, blank: Int, out: Span) -> Int:
    number = _Number(Span.scratch(2 * _DIGITS_BYTES), Var(Int.of(0)), Var(Int.of(0)), Var(step.scale), Var(FALSE))
    with block() as read:
        with when(step.way == Way.BINARY):
            _binary(step, field, number)
            read.leave()
        with when(_is_empty(field, blank), likely=False):
            with when(~step.has(Trait.BLANK_IS_ZERO)):
                give(NULL)
            number.append(Int.of(0))
            read.leave()
        with either(step.way == Way.ZONED) as (zoned, packed):
            with zoned:
                _zoned(step, table, field, blank, number)
            with packed:
                _packed(step, field, number)
    return _write(number, out)


def _is_empty(field: Span, blank: Int) -> Bool:
    """All blanks, or all low values."""
    first, at = field.byte(0), Var(Int.of(0))
    with when((first == blank) | (first == 0)), loop() as alike:
        alike.leave(at.value == field.length)
        alike.leave(field.byte(at.value) != first)
        at.value += 1
    return at.value == field.length


def _zoned(step: StagedStep, table: Span, field: Span, blank: Int, number: _Number) -> None:
    point, signs, is_closed = Var(Int.of(-1)), Var(Int.of(0)), Var(FALSE)
    with count(step.size) as at, block() as character:
        byte = Var(blank)  # A line may have lost its trailing blanks.
        with when(at < field.length, likely=True):
            byte.value = field.byte(at)
        mark = table.byte(at << 8 | byte.value)
        with when(mark < Mark.NEGATIVE_DIGITS, likely=True):
            give_wrong(is_closed.value)
            number.append(mark)
            character.leave()
        has_begun = (number.end.value > 0) | (point.value >= 0)
        with when(mark < Mark.LEADING):
            give_wrong(is_closed.value)
            number.append(mark - Mark.NEGATIVE_DIGITS)
            number.is_negative.value, signs.value = TRUE, signs.value + 1
            character.leave()
        is_inner = (mark == Mark.POINT) | (mark == Mark.GROUPING)
        is_misplaced = (mark == Mark.LEADING) & has_begun | is_inner & (is_closed.value | (point.value >= 0))
        give_wrong((mark == Mark.WRONG) | is_misplaced)
        point.value = select(mark == Mark.POINT, number.end.value, point.value)
        signs.value += (mark >= Mark.PLUS).as_int()
        number.is_negative.value |= mark == Mark.MINUS
        is_closed.value |= has_begun & ~is_inner
    give_wrong((signs.value > 1) | (number.end.value == 0))
    with when(step.has(Trait.PRINTS_POINT)):
        give_wrong(point.value < 0)
        number.scale.value = number.end.value - point.value


def _packed(step: StagedStep, field: Span, number: _Number) -> None:
    give_wrong(field.length < step.size)
    with count(2 * step.size - 1) as at:
        digit = field.byte(at >> 1) >> (~at & 1) * 4 & 15
        give_wrong(digit > 9)
        number.append(digit)
    sign = field.byte(step.size - 1) & 15
    number.is_negative.value = (sign == 0xD) | (sign == 0xB)
    number.start.value = number.end.value - step.digits  # An even count of digits has a zero before it.
    is_overlong = (number.start.value > 0) & (field.byte(0) > 15)
    give_wrong((sign <= 9) | is_overlong | number.is_negative.value & ~step.has(Trait.SIGNED))


def _big_endian(field: Span, before: Int) -> Int:
    number = Var(before)
    with count(field.length) as at:
        number.value = number.value << 8 | field.byte(at).unsigned(before.bits)
    return number.value


def _binary(step: StagedStep, field: Span, number: _Number) -> None:
    give_wrong(field.length < step.size)
    number.is_negative.value = step.has(Trait.SIGNED) & (field.byte(0) > 127)
    value = _big_endian(field, -number.is_negative.value.as_int(128))
    size = select(number.is_negative.value, -value, value)
    high, low = Var((size >> 64).signed(64)), Var(size.signed(64))
    number.start.value = number.end.value = Int.of(_DIGITS_BYTES)
    with loop() as digits:
        with either(high.value == 0, likely=True) as (narrow, wide):
            with narrow:
                low.value, digit = low.value.divided(10)
                number.digits.set_byte(number.start.value - 1, digit + ord("0"))
            with wide:  # Long division in halves of words, since one of 128 bits is slow to compile.
                high.value, carried = high.value.divided(10)
                upper, carried = (carried << 32 | low.value >> 32).divided(10)
                lower, digit = (carried << 32 | low.value & _HALF).divided(10)
                low.value = upper << 32 | lower
                number.digits.set_byte(number.start.value - 1, digit + ord("0"))
        number.start.value -= 1
        digits.leave((high.value | low.value == 0) & (number.end.value - number.start.value >= step.digits))


def _write(number: _Number, out: Span) -> Int:
    """Leading zeros are kept, for a column of TEXT."""
    out.set_byte(0, ord("-"))
    at, scale = Var(number.is_negative.value.as_int()), number.scale.value
    places = scale.max(0).min(number.end.value - number.start.value)
    whole = number.end.value - number.start.value - places

    def copy(start: Int, length: Int) -> None:
        out.write(at.value, number.digits.part(start, _DIGITS_BYTES))
        at.value += length

    def repeat(character: str, times: Int) -> None:
        with count(times):
            out.set_byte(at.value, ord(character))
            at.value += 1

    copy(number.start.value, whole)
    repeat("0", select(whole == 0, Int.of(1), -scale))
    with when(scale > 0):
        out.set_byte(at.value, ord("."))
        at.value += 1
        repeat("0", scale - places)
        copy(number.start.value + whole, places)
    return at.value


def read_float(step: StagedStep, field: Span, out: Span) -> Int:
    """The shortest decimal that stands for the same bits."""
    is_single, is_ibm = step.size == 4, step.way == Way.IBM_FLOAT
    width, bits = 8 * step.size, _big_endian(field, Int.of(0))
    places = select(is_ibm, width - 8, select(is_single, Int.of(23), Int.of(52)))
    exponent_max = (Int.of(1) << width - 1 - places) - 1
    exponent, fraction = bits >> places & exponent_max, bits & (Int.of(1) << places) - 1
    give_wrong(~is_ibm & (exponent == exponent_max))
    hidden_bit = (~is_ibm & (exponent != 0)).as_int() << places
    power = select(is_ibm, 4 * (exponent - 64), exponent.max(1) - (exponent_max >> 1)) - places
    unit = libc.mathematical("exp2", power.as_float())
    size = (fraction | hidden_bit).as_float() * unit
    value, digits = select(bits >> width - 1 != 0, -size, size), Var(select(is_single, Int.of(6), Int.of(15)))
    with loop() as search:
        libc.write_float(value, digits.value, out)
        error = abs(libc.read_float(out.part(0, libc.FLOAT_TEXT_BYTES)) - value)
        search.leave((error == Float.of(0)) | is_single & (error + error < unit) | (digits.value == 17))
        digits.value += 1
    return out.matches(0, libc.FLOAT_TEXT_BYTES, any_of=b"\0").trailing_zeros()
