"""Staged readers of one value's text: exact numbers and keywords. None of them guesses, or rounds unasked."""

from collections.abc import Mapping
from enum import IntEnum

from postline.views.plan.types import DIGITS_MAX
from postline.views.staging import FALSE, TRUE, Block, Bool, Int, Span, Var, give, loop, routine, select, when

_DIGITS_IN_A_WORD = 19
_EXPONENT_MAX = 1 << 40  # Beyond the length of any text, so no run of zeros can make up for it.
_EACH_BYTE = 0x0101010101010101
_POWERS = b"".join((10**n).to_bytes(16, "little") for n in range(DIGITS_MAX + 1))


class Flaw(IntEnum):
    NONE = 0
    SPELLING = 1
    PLACES = 2  # It has digits, other than zeros, that are finer than the type.
    RANGE = 3


def digit_bits(text: Span, width: int) -> Int:
    """Bit n says that byte n is a digit."""
    return text.matches(0, width, any_of=b"", below=ord(":")) & ~text.matches(0, width, any_of=b"", below=ord("0"))


def read_short_number(text: Span, length: Int, scale: Int, otherwise: Block) -> Int:
    """A peeked number times ten to the `scale`. Leaves `otherwise` unless it is plain, and that fits 64 bits."""
    otherwise.leave(length > _DIGITS_IN_A_WORD + 2, likely=False)
    first = (text.byte(0) == ord("-")).as_int()
    others = (~digit_bits(text, 32) | Int.of(1) << length) & ~first
    point = others.trailing_zeros() & 31
    whole = point - first
    otherwise.leave((whole <= 0) | (whole + scale > _DIGITS_IN_A_WORD), likely=False)
    digits, zeros = Var(append_digits(Int.of(0), text, first, whole)), Var(scale)
    with when(point != length):
        places = length - point - 1
        otherwise.leave((text.byte(point) != ord(".")) | (places > scale), likely=False)
        otherwise.leave((others & others - 1).trailing_zeros() != length, likely=False)
        digits.value, zeros.value = append_digits(digits.value, text, point + 1, places), scale - places
    otherwise.leave(zeros.value < 0, likely=False)
    magnitude = digits.value * power_of_ten(zeros.value, 64)
    otherwise.leave(magnitude < 0, likely=False)
    return (magnitude ^ -first) + first


def power_of_ten(exponent: Int, bits: int) -> Int:
    return Span.constant(_POWERS).item(exponent, 16).load(0, bits)


def append_digits(before: Int, text: Span, start: Int, length: Int) -> Int:
    """Of the first 32 bytes. Takes eight digits at a step, by summing pairs of them, then pairs of pairs."""
    number, at, end = Var(before), Var(start), start + length
    with loop() as steps:
        steps.leave(at.value >= end)
        taken = (end - at.value).min(8)
        lanes = (text.load(at.value & 31) & 0x0F * _EACH_BYTE) << 64 - 8 * taken
        lanes = (lanes * 10 + (lanes >> 8)) & 0x00FF00FF00FF00FF
        lanes = (lanes * 100 + (lanes >> 16)) & 0x0000FFFF0000FFFF
        number.value = number.value * power_of_ten(taken, 64) + ((lanes * 10_000 + (lanes >> 32)) & 0xFFFFFFFF)
        at.value += 8
    return number.value


class _Cursor:
    """Reads text a byte at a time. Past its end, every byte is zero."""

    def __init__(self, text: Span) -> None:
        self._text, self._at = text, Var(Int.of(0))

    @property
    def byte(self) -> Int:
        byte = Var(Int.of(0))
        with when(self._text.holds(self._at.value, 1)):
            byte.value = self._text.byte(self._at.value)
        return byte.value

    @property
    def ended(self) -> Bool:
        return self._at.value == self._text.length

    def step(self, condition: Bool) -> Bool:
        self._at.value += condition.as_int()
        return condition

    def take_sign(self) -> Bool:
        """Whether it is a minus."""
        byte = self.byte
        self.step((byte == ord("-")) | (byte == ord("+")))
        return byte == ord("-")


def fail(condition: Bool, flaw: Flaw = Flaw.SPELLING) -> None:
    """Return a flaw from the routine."""
    with when(condition, likely=False):
        give(flaw)


@routine
def read_number(text: Span, scale: Int, result: Span, rounds: bool = False) -> None:
    """Gives a Flaw, and sets `result` to the number times ten to the `scale`, in 128 bits.

    Zeros are held back until a digit follows, so any number of them is fine.
    """
    result.store(0, Int.of(0, 128))
    cursor = _Cursor(text)
    negative = cursor.take_sign()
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
            number.value = number.value * power_of_ten((zeros.value + 1).min(DIGITS_MAX), 128) + digit.unsigned(128)
            zeros.value = Int.of(0)
    with when(cursor.step(cursor.byte | 0x20 == ord("e"))):
        shift.value += _exponent(cursor)
    fail(~any_digit.value | ~cursor.ended)
    with when(digits.value > 0):
        shift.value += zeros.value
        if rounds:
            with when((shift.value < 0) & (digits.value + shift.value <= DIGITS_MAX)):
                number.value = _first_digits(text, digits.value + shift.value)
                digits.value, shift.value = digits.value + shift.value, Int.of(0)
        fail((shift.value < 0) & Bool.of(not rounds), Flaw.PLACES)
        fail(digits.value + shift.value > DIGITS_MAX, Flaw.RANGE)
        magnitude = number.value * power_of_ten(shift.value, 128)
        result.store(0, select(negative, -magnitude, magnitude))


def _first_digits(text: Span, wanted: Int) -> Int:
    """Of a number that has more after its leading zeros, rounded by the next."""
    cursor, number, left = _Cursor(text), Var(Int.of(0, 128)), Var(wanted)
    with loop() as digits:
        digits.leave(left.value < 0)
        digit = cursor.byte - ord("0")
        cursor.step(TRUE)
        digits.repeat(~digit.below(10) | (digit == 0) & (left.value == wanted))
        longer, rounded = number.value * 10 + digit.unsigned(128), number.value + (digit >= 5).as_int(128)
        number.value = select(left.value > 0, longer, rounded)
        left.value -= 1
    return number.value


def _exponent(cursor: _Cursor) -> Int:
    negative = cursor.take_sign()
    exponent = Var(Int.of(-1))
    with loop() as digits:
        digit = cursor.byte - ord("0")
        digits.leave(~cursor.step(digit.below(10)))
        exponent.value = (exponent.value.max(0) * 10 + digit).min(_EXPONENT_MAX)
    fail(exponent.value < 0)
    return select(negative, -exponent.value, exponent.value)


def keywords(meanings: Mapping[str, int]) -> bytes:
    """A table for `read_keyword`. The words are in lower case, and have at most seven letters."""
    return b"".join(word.encode().ljust(7, b"\0") + bytes([len(word), number]) for word, number in meanings.items())


TRUTHS = keywords(dict.fromkeys(["true", "t", "yes", "y", "1"], 1) | dict.fromkeys(["false", "f", "no", "n", "0"], 0))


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
