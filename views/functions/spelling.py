"""Values as text, in compiled code: `true`, `-42`, `1250.00`, `2025-06-30`, `2025-06-30T12:00:00.250000Z`.

Digits are made eight at a time, in one word. The work is in shared functions, so that a use costs little to compile.
"""

from postline.views.functions.calendar import civil
from postline.views.plan.types import DIGITS_IN_64_BITS, MICROS_PER_DAY, Kind
from postline.views.runtime.datum import Datum
from postline.views.staging import Bool, Int, Span, Var, count, either, loop, select, shared, when

SPELLING_BYTES_MAX = 48  # A sign, 39 digits and a point, and room to write whole words.

_ZEROS = int.from_bytes(b"00000000", "little")


def spell(datum: Datum, out: Span) -> Int:
    """Write a value that is not NULL at the start of `out`, and give its length.

    `out` holds at least SPELLING_BYTES_MAX bytes, and any of those may be overwritten.
    """
    out, kind = out.part(0, SPELLING_BYTES_MAX), datum.type.kind
    if kind is Kind.BOOLEAN:
        out.store(0, select(datum.number != 0, Int.of(_word(b"true")), Int.of(_word(b"false"))))
        return 5 - datum.number
    if kind is Kind.DATE:
        return _date(datum.number, out)
    if kind is Kind.TIMESTAMP:
        return _timestamp(datum.number, out)
    if kind in (Kind.INTEGER, Kind.DECIMAL):
        return _number(datum.number, datum.type.scale, out)
    raise TypeError(f"a {datum.type} has no spelling here")


def _word(text: bytes) -> int:
    return int.from_bytes(text, "little")


def _number(unscaled: Int, scale: int, out: Span) -> Int:
    if unscaled.bits == 64:
        return _narrow_number(unscaled, scale, out)
    if scale > DIGITS_IN_64_BITS:
        return _wide_number(unscaled, Int.of(scale), out)
    length, narrow = Var(Int.of(0)), unscaled.signed(64)
    with either(narrow.signed(128) == unscaled, likely=True) as (fits, otherwise):
        with fits:
            length.value = _narrow_number(narrow, scale, out)
        with otherwise:
            length.value = _wide_number(unscaled, Int.of(scale), out)
    return length.value


@shared
def _narrow_number(unscaled: Int, scale: int, out: Span) -> Int:
    out.set_byte(0, ord("-"))
    sign = (unscaled < 0).as_int()
    whole, fraction = abs(unscaled).divided(10**scale)
    point = sign + _digits(whole, 1, out.rest(sign))
    if not scale:
        return point
    out.set_byte(point, ord("."))
    if scale <= 2:  # Most money.
        out.store(point + 1, ((_pairs(fraction) | _ZEROS) >> 8 * (2 - scale)).unsigned(16))
    else:
        _digits(fraction, scale, out.rest(point + 1))
    return point + 1 + scale


@shared
def _wide_number(unscaled: Int, scale: Int, out: Span) -> Int:
    # Long division in pieces of 32 bits, since a division of 128 takes far longer to compile.
    digits, rest = Span.scratch(40), Var(abs(unscaled))
    with count(-8, start=32, step=-8) as place:
        quotient, remainder = Int.of(0, 128), Int.of(0)
        for shift in (96, 64, 32, 0):
            piece, remainder = (remainder << 32 | (rest.value >> shift).unsigned(32).unsigned(64)).divided(10**8)
            quotient |= piece.unsigned(128) << shift
        digits.store(place, _eight(remainder) | _ZEROS)
        rest.value = quotient
    point, first = 40 - scale, Var(Int.of(0))
    with loop() as zeros:
        zeros.leave((first.value == point - 1) | (digits.byte(first.value) != ord("0")))
        first.value += 1
    out.set_byte(0, ord("-"))
    sign, whole = (unscaled < 0).as_int(), digits.part(first.value, point - first.value)
    out.write(sign, whole)
    out.set_byte(sign + whole.length, ord("."))
    out.write(sign + whole.length + 1, digits.rest(point))
    return sign + whole.length + (scale != 0).as_int() + scale


def _digits(number: Int, least: int, out: Span) -> Int:
    """Write an unsigned number, with leading zeros up to `least` digits."""
    length = Var(Int.of(0))
    with either(number.below(10**8) & Bool.of(least <= 8), likely=True) as (one_word, more):
        with one_word:
            length.value = _leading(number, Int.of(least), out)
        with more:
            length.value = _many_digits(number, Int.of(least), out)
    return length.value


@shared
def _many_digits(number: Int, least: Int, out: Span) -> Int:
    upper, low = number.divided(10**8)
    high, middle = upper.divided(10**8)
    three_words = (high != 0) | (least > 16)
    length = Var(_leading(select(three_words, high, middle), least - 8 - 8 * three_words.as_int(), out))
    with when(three_words):
        out.store(length.value, _eight(middle) | _ZEROS)
        length.value += 8
    out.store(length.value, _eight(low) | _ZEROS)
    return length.value + 8


def _leading(number: Int, least: Int, out: Span) -> Int:
    digits = _eight(number)
    zeros = (digits.trailing_zeros() >> 3).min(8 - least.max(1))
    out.store(0, (digits | _ZEROS) >> (zeros << 3))
    return 8 - zeros


def _eight(number: Int) -> Int:
    """The digits of a number below 10^8, a byte each, with the first in the lowest byte."""
    high, low = number.divided(10_000)
    halves = high | low << 32
    hundreds = (halves * 10_486 >> 20) & 0x7F_0000_007F  # Both halves at once, divided by multiplying.
    return _pairs(hundreds | (halves - hundreds * 100) << 16)


def _pairs(numbers: Int) -> Int:
    """Turn each 16 bits, a number below 100, into its two digits."""
    tens = (numbers * 103 >> 10) & 0x000F_000F_000F_000F
    return tens | (numbers - tens * 10) << 8


@shared
def _date(days: Int, out: Span) -> Int:
    full_year, month, day = civil(days)
    century, year = full_year.divided(100)
    digits = _pairs(century | year << 16 | month << 32 | day << 48) | _ZEROS
    out.store(0, digits & 0xFFFF_FFFF | (digits >> 32 & 0xFFFF) << 40 | _word(b"\0\0\0\0-\0\0-"))
    out.store(8, (digits >> 48).unsigned(16))
    return Int.of(10)


@shared
def _timestamp(micros: Int, out: Span) -> Int:
    days, of_day = micros.floored(MICROS_PER_DAY)
    seconds, fraction = of_day.divided(1_000_000)
    minutes, second = seconds.divided(60)
    hour, minute = minutes.divided(60)
    _date(days, out)
    out.set_byte(10, ord("T"))
    clock = _pairs(hour | minute << 16 | second << 32)
    out.store(11, clock & 0xFFFF | (clock >> 16 & 0xFFFF) << 24 | clock >> 32 << 48 | _word(b"00:00:00"))
    out.store(19, select(fraction == 0, Int.of(ord("Z")), _eight(fraction) >> 8 | _word(b".000000Z")))
    return select(fraction == 0, Int.of(20), Int.of(27))
