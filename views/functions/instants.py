"""A staged reader of ISO 8601: a date, then perhaps a time, its seconds, their fraction and an offset."""

from postline.views.functions.calendar import days_of, month_length
from postline.views.functions.scalars import Flaw, append_digits, digit_bits, fail, power_of_ten
from postline.views.staging import FALSE, Int, Span, Var, give, routine, select, when

INSTANT_BYTES = 64  # The reader looks at this many, however short the text.
_DATE_END, _MINUTES_END, _SECONDS_END, _FRACTION_START = 10, 16, 19, 20
_LENGTH_MAX = INSTANT_BYTES - 8
_PLACES = 6


@routine
def read_instant(peeked: Span, length: Int, result: Span) -> None:
    """Gives a Flaw, and sets `result` to the date's days since 1970, and the microseconds from then in UTC.

    What follows the text is arbitrary, so it may decide nothing.
    """
    text, result = peeked.part(0, INSTANT_BYTES), result.part(0, 16)
    fail((length < _DATE_END) | (length > _LENGTH_MAX))
    result.set(0, _days(text))
    with when(length == _DATE_END):
        result.set(1, Int.of(0))
        give(Flaw.NONE)
    hour, minute = _pairs(text, _DATE_END + 1, "99:99")
    fail(((text.byte(_DATE_END) | 0x20 != ord("t")) & (text.byte(_DATE_END) != ord(" "))) | (hour > 23) | (minute > 59))
    micros, at, finer = Var(Int.of(0)), Var(Int.of(_MINUTES_END)), Var(FALSE)
    with when((length > _MINUTES_END) & (text.byte(_MINUTES_END) == ord(":"))):
        (second,) = _pairs(text, _MINUTES_END + 1, "99")
        fail(second > 59)
        micros.value, at.value = second * 10**_PLACES, Int.of(_SECONDS_END)
        with when((length > _SECONDS_END) & (text.byte(_SECONDS_END) == ord("."))):
            fraction = text.part(_FRACTION_START, 40)
            places = (~digit_bits(fraction, 32)).trailing_zeros().min(length - _FRACTION_START)
            fail(places == 0)
            kept = places.min(_PLACES)
            micros.value += append_digits(Int.of(0), fraction, Int.of(0), kept) * power_of_ten(_PLACES - kept, 64)
            with when(places > _PLACES):
                finer.value = (~fraction.matches(0, 32, any_of=b"0") >> _PLACES).trailing_zeros() < places - _PLACES
            at.value = _FRACTION_START + places
    minutes = hour * 60 + minute - _offset_minutes(text.part(at.value, 12), length - at.value)
    result.set(1, minutes * 60 * 10**_PLACES + micros.value)
    fail(finer.value, Flaw.PLACES)


def _pairs(text: Span, at: Int | int, picture: str) -> list[Int]:
    """The two-digit numbers in up to eight bytes, which must be as pictured, with a digit for each 9."""

    def word(digit: int, other: int | None) -> int:
        lanes = [digit if each == "9" else ord(each) if other is None else other for each in picture]
        return int.from_bytes(bytes(lanes), "little")

    lanes = (text.load(at) ^ word(ord("0"), None)) & word(0xFF, 0xFF)
    fail((lanes | lanes + word(0x80 - 10, 0x80 - 1)) & word(0x80, 0x80) != 0)  # A lane that is too large carries.
    tens_and_units = lanes * 10 + (lanes >> 8)
    return [tens_and_units >> 8 * place & 0xFF for place, each in enumerate(picture.replace("99", "<>")) if each == "<"]


def _days(text: Span) -> Int:
    (century, of_century, month), (day,) = _pairs(text, 0, "9999-99-"), _pairs(text, 8, "99")
    year = century * 100 + of_century
    fail((year == 0) | ~month.between(1, 12))
    with when(~day.between(1, 28)):
        fail(~(day - 1).below(month_length(year, month)))
    return days_of(year, month, day)


def _offset_minutes(text: Span, length: Int) -> Int:
    """From nothing, Z, +05, +0530 or +05:30."""
    offset, sign = Var(Int.of(0)), text.byte(0)
    with when((length != 0) & ((length != 1) | (sign | 0x20 != ord("z")))):
        (hours,), minutes = _pairs(text, 1, "99"), Var(Int.of(0))
        with when(length != 3):
            fail((length != 5) & ((length != 6) | (text.byte(3) != ord(":"))))
            (minutes.value,) = _pairs(text, length - 2, "99")
        fail(((sign != ord("+")) & (sign != ord("-"))) | (hours > 23) | (minutes.value > 59))
        total = hours * 60 + minutes.value
        offset.value = select(sign == ord("-"), -total, total)
    return offset.value
