"""Staged readers of one value's text: exact numbers, instants and keywords. None of them rounds or guesses."""

from collections.abc import Mapping
from enum import IntEnum

from postline.adapters.formats.peek import peek
from postline.views.plan.types import DIGITS_MAX, MICROS_PER_DAY
from postline.views.staging import FALSE, TRUE, Bool, Int, Span, Var, block, give, loop, routine, select, when

_DIGITS_IN_A_WORD = 19
_EXPONENT_MAX = 1 << 40  # Beyond the length of any text, so no run of zeros can make up for it.
_EACH_BYTE = 0x0101010101010101
_POWERS = b"".join((10**n).to_bytes(16, "little") for n in range(DIGITS_MAX + 1))
_MONTH_DAYS = bytes([31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])


class Flaw(IntEnum):
    NONE = 0
    SPELLING = 1
    PLACES = 2  # It has digits, other than zeros, that are finer than the type.
    RANGE = 3


def read_number(data: Span, start: Int, length: Int, scale: Int) -> tuple[Int, Int]:
    """A Flaw, and the number times ten to the `scale`, in 128 bits."""
    flaw, number = Var(Int.of(Flaw.NONE)), Var(Int.of(0, 128))
    with block() as done:
        with block() as usual:  # A sign, digits and a point, which fit one word even when scaled.
            usual.leave(length > _DIGITS_IN_A_WORD + 2, likely=False)
            text = peek(data, start)
            negative = text.byte(0) == ord("-")
            first = negative.as_int()
            others = text.matches(0, 32, any_of=b"", below=ord("0")) | ~text.matches(0, 32, any_of=b"", below=ord(":"))
            others = (others | Int.of(1) << length) & ~first
            point = others.trailing_zeros()
            places = (length - point - 1).max(0)
            whole, fraction_end = point - first, (others & others - 1).trailing_zeros()
            plain = (point == length) | (text.byte(point) == ord(".")) & (fraction_end == length)
            fits = (whole > 0) & (places <= scale) & (whole + scale <= _DIGITS_IN_A_WORD)
            usual.leave(~(plain & fits), likely=False)
            digits = _append_digits(_append_digits(Int.of(0), text, first, whole), text, point + 1, places)
            magnitude = (digits * _power(scale - places, 64)).unsigned(128)
            number.value = select(negative, -magnitude, magnitude)
            done.leave()
        result = Span.scratch(16)
        flaw.value = read_any_number(data.part(start, length), scale, result)
        number.value = result.load(0, 128)
    return flaw.value, number.value


def _power(exponent: Int, bits: int) -> Int:
    return Span.constant(_POWERS).load(16 * exponent, bits)


def _append_digits(before: Int, text: Span, start: Int, length: Int) -> Int:
    """Takes eight digits at a step, by summing pairs of them, then pairs of pairs."""
    number, at, end = Var(before), Var(start), start + length
    with loop() as steps:
        steps.leave(at.value >= end)
        taken = (end - at.value).min(8)
        lanes = (text.load(at.value) & 0x0F * _EACH_BYTE) << 64 - 8 * taken
        lanes = (lanes * 10 + (lanes >> 8)) & 0x00FF00FF00FF00FF
        lanes = (lanes * 100 + (lanes >> 16)) & 0x0000FFFF0000FFFF
        number.value = number.value * _power(taken, 64) + ((lanes * 10_000 + (lanes >> 32)) & 0xFFFFFFFF)
        at.value += 8
    return number.value


class _Cursor:
    """Reads text a byte at a time. Past its end, every byte is zero."""

    def __init__(self, text: Span, start: int = 0) -> None:
        self._text, self._at = text, Var(Int.of(start))

    @property
    def byte(self) -> Int:
        byte = Var(Int.of(0))
        with when(self._text.holds(self._at.value, 1)):
            byte.value = self._text.byte(self._at.value)
        return byte.value

    @property
    def ended(self) -> Bool:
        return self._at.value == self._text.length

    def step(self, condition: Bool = TRUE) -> Bool:
        self._at.value += condition.as_int()
        return condition

    def take_sign(self) -> tuple[Bool, Bool]:
        """Whether there is one, and whether it is a minus."""
        byte = self.byte
        return self.step((byte == ord("-")) | (byte == ord("+"))), byte == ord("-")

    def take_two_digits(self) -> Int:
        """Over 99 if they are not there."""
        number = Var(Int.of(100))
        with when(self._text.holds(self._at.value, 2)):
            number.value = _two_digits(self._text.part(self._at.value, 2), 0)
        self._at.value += 2
        return number.value


def _two_digits(text: Span, at: int) -> Int:
    tens, units = text.byte(at) - ord("0"), text.byte(at + 1) - ord("0")
    return select(tens.below(10) & units.below(10), tens * 10 + units, Int.of(100))


def _fail(condition: Bool, flaw: Flaw = Flaw.SPELLING) -> None:
    with when(condition, likely=False):
        give(flaw)


@routine
def read_any_number(text: Span, scale: Int, result: Span) -> None:
    """As `read_number`, in any spelling. Zeros are held back until a digit follows, so any number of them is fine."""
    result.store(0, Int.of(0, 128))
    cursor = _Cursor(text)
    _, negative = cursor.take_sign()
    number, digits, zeros, shift = Var(Int.of(0, 128)), Var(Int.of(0)), Var(Int.of(0)), Var(scale)
    any_digit, past_point = Var(FALSE), Var(FALSE)
    with loop() as mantissa:
        byte = cursor.byte
        with when(cursor.step((byte == ord(".")) & ~past_point.value)):
            past_point.value = TRUE
            mantissa.repeat()
        digit = byte - ord("0")
        mantissa.leave(~cursor.step(digit.below(10)))
        any_digit.value = TRUE
        shift.value -= past_point.value.as_int()
        zeros.value += (digits.value > 0).as_int() & (digit == 0).as_int()
        with when(digit != 0):
            digits.value += zeros.value + 1
            number.value = number.value * _power((zeros.value + 1).min(DIGITS_MAX), 128) + digit.unsigned(128)
            zeros.value = Int.of(0)
    with when(cursor.step(cursor.byte | 0x20 == ord("e"))):
        shift.value += _exponent(cursor)
    _fail(~any_digit.value | ~cursor.ended)
    with when(digits.value > 0):
        shift.value += zeros.value
        _fail(shift.value < 0, Flaw.PLACES)
        _fail(digits.value + shift.value > DIGITS_MAX, Flaw.RANGE)
        magnitude = number.value * _power(shift.value, 128)
        result.store(0, select(negative, -magnitude, magnitude))


def _exponent(cursor: _Cursor) -> Int:
    _, negative = cursor.take_sign()
    exponent = Var(Int.of(-1))
    with loop() as digits:
        digit = cursor.byte - ord("0")
        digits.leave(~cursor.step(digit.below(10)))
        exponent.value = (exponent.value.max(0) * 10 + digit).min(_EXPONENT_MAX)
    _fail(exponent.value < 0)
    return select(negative, -exponent.value, exponent.value)


@routine
def read_instant(text: Span, result: Span) -> None:
    """ISO 8601. Gives a Flaw, and sets `result` to the days since 1970, and the microseconds from then in UTC."""
    _fail(text.length < 10)
    result.set(0, _days(text.part(0, 10)))
    result.set(1, Int.of(0))
    with when(text.length > 10):
        _fail(text.length < 16)
        head = text.part(0, 16)
        hour, minute = _two_digits(head, 11), _two_digits(head, 14)
        parted = (head.byte(10) | 0x20 == ord("t")) | (head.byte(10) == ord(" "))
        _fail(~parted | (head.byte(13) != ord(":")) | (hour > 23) | (minute > 59))
        cursor = _Cursor(text, 16)
        micros, finer = _seconds(cursor)
        minutes = hour * 60 + minute - _offset_minutes(cursor)
        _fail(~cursor.ended)
        _fail(finer, Flaw.PLACES)
        result.set(1, minutes * (MICROS_PER_DAY // 1440) + micros)


def _days(text: Span) -> Int:
    century, of_century, month, day = (_two_digits(text, at) for at in (0, 2, 5, 8))
    dashed = (text.byte(4) == ord("-")) & (text.byte(7) == ord("-"))
    year = century * 100 + of_century
    _fail(~dashed | (century > 99) | (of_century > 99) | (year == 0) | ~month.between(1, 12))
    leap_day = (month == 2) & (select(of_century == 0, century, of_century) & 3 == 0)
    _fail(~(day - 1).below(Span.constant(_MONTH_DAYS).byte(month - 1) + leap_day.as_int()))
    early = (month <= 2).as_int()  # Years are counted from March, which puts the leap day last.
    years, months = year - early, month + 12 * early - 3
    centuries = years.divided(100)[0]
    return years * 365 + (years >> 2) - centuries + (centuries >> 2) + (months * 153 + 2).divided(5)[0] + day - 719_469


def _seconds(cursor: _Cursor) -> tuple[Int, Bool]:
    """In microseconds, and whether anything finer was given."""
    number, places, finer = Var(Int.of(0)), Var(Int.of(0)), Var(FALSE)
    with when(cursor.step(cursor.byte == ord(":"))):
        number.value = cursor.take_two_digits()
        _fail(number.value > 59)
        with when(cursor.step(cursor.byte == ord("."))):
            with loop() as fraction:
                digit = cursor.byte - ord("0")
                fraction.leave(~cursor.step(digit.below(10)))
                with when(places.value == 6, likely=False):
                    finer.value |= digit != 0
                    fraction.repeat()
                number.value = number.value * 10 + digit
                places.value += 1
            _fail(places.value == 0)
    return number.value * _power(6 - places.value, 64), finer.value


def _offset_minutes(cursor: _Cursor) -> Int:
    offset = Var(Int.of(0))
    with when(~cursor.step(cursor.byte | 0x20 == ord("z")) & ~cursor.ended):
        signed, negative = cursor.take_sign()
        hours, minutes = cursor.take_two_digits(), Var(Int.of(0))
        with when(~cursor.ended):
            cursor.step(cursor.byte == ord(":"))
            minutes.value = cursor.take_two_digits()
        _fail(~signed | (hours > 23) | (minutes.value > 59))
        total = hours * 60 + minutes.value
        offset.value = select(negative, -total, total)
    return offset.value


def keywords(meanings: Mapping[str, int]) -> bytes:
    """A table for `read_keyword`. The words are in lower case, and have at most seven letters."""
    return b"".join(word.encode().ljust(7, b"\0") + bytes([len(word), number]) for word, number in meanings.items())


@routine
def read_keyword(text: Span, table: Span) -> Int:
    """The meaning of a word in any letter case, or -1."""
    with when(text.length <= 7):
        word, at = Var(text.length << 56), Var(Int.of(0))
        with loop() as letters:
            letters.leave(at.value >= text.length)
            word.value |= lower_case(text.byte(at.value)) << 8 * at.value
            at.value += 1
        at.value = Int.of(0)
        with loop() as entries:
            entries.leave(at.value >= table.length)
            with when(table.load(at.value) == word.value):
                give(table.byte(at.value + 8))
            at.value += 9
    return Int.of(-1)


def lower_case(byte: Int) -> Int:
    return select((byte - ord("A")).below(26), byte | 0x20, byte)
