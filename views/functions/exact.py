"""Exact arithmetic. Each number carries a bound known while compiling, and is computed wide enough to hold it.

So nothing overflows unnoticed, and the only tests at run time are where a result is narrowed to a type.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum, auto

from postline.views.plan.types import BIGINT, QUOTIENT_BITS, Kind, Type
from postline.views.runtime.datum import Datum, word_bits
from postline.views.staging import FALSE, TRUE, Bool, Float, Int, Span, Var, either, select, shared

_QUOTIENT_BOUND = 2 ** (QUOTIENT_BITS - 1) - 1


class Rounding(Enum):
    HALF_AWAY = auto()
    HALF_EVEN = auto()
    DOWN = auto()  # Towards zero.
    FLOOR = auto()
    CEILING = auto()


def _bits_for(bound: int) -> int:
    return (bound.bit_length() // 64 + 1) * 64


def _bound_of(kind: Type) -> int:
    return 2**63 if kind == BIGINT else int(10**kind.precision) - 1


@dataclass(frozen=True, eq=False)
class Whole:
    """An integer whose magnitude is at most `bound`."""

    value: Int
    bound: int

    @staticmethod
    def of(number: int) -> Whole:
        return Whole(Int.of(number, _bits_for(abs(number))), abs(number))

    def __add__(self, other: Whole) -> Whole:
        bits = _bits_for(bound := self.bound + other.bound)
        return Whole(self.value.signed(bits) + other.value.signed(bits), bound)

    def __mul__(self, other: Whole) -> Whole:
        if self is ONE or other is ONE:
            return other if self is ONE else self
        bits = _bits_for(bound := self.bound * other.bound)
        return Whole(self.value.signed(bits) * other.value.signed(bits), bound)

    def __neg__(self) -> Whole:
        return Whole(-self.value.signed(_bits_for(self.bound)), self.bound)

    def __abs__(self) -> Whole:
        return Whole(abs(self.value.signed(_bits_for(self.bound))), self.bound)

    def divided(self, divisor: Whole) -> tuple[Whole, Whole]:
        """The quotient and remainder of numbers that are not negative."""
        quotient = Whole(_divide(self, divisor, Rounding.DOWN).signed(_bits_for(self.bound)), self.bound)
        return quotient, Whole((self + -(quotient * divisor)).value.signed(_bits_for(divisor.bound)), divisor.bound)

    def shifted(self, places: int) -> Whole:
        return self * Whole.of(10**places) if places > 0 else self

    def within(self, bound: int) -> tuple[Whole, Bool]:
        """The same number under a tighter bound, and whether it really is."""
        if self.bound <= bound:
            return self, TRUE
        value = self.value.signed(max(self.value.bits, _bits_for(bound)))
        return Whole(value.signed(_bits_for(bound)), bound), value.between(-bound, bound)


ONE = Whole.of(1)


@dataclass(frozen=True, eq=False)
class Exact:
    """`numerator / denominator / 10 ** scale`. The denominator is positive, and ONE except in a quotient."""

    numerator: Whole
    scale: int = 0
    denominator: Whole = ONE

    @staticmethod
    def of(datum: Datum) -> Exact:
        if datum.type.kind is Kind.QUOTIENT:
            return Exact(Whole(datum.words[0], _QUOTIENT_BOUND), 0, Whole(datum.words[1], _QUOTIENT_BOUND))
        return Exact(Whole(datum.number, _bound_of(datum.type)), datum.type.scale)

    def _over_one_denominator(self, other: Exact) -> tuple[Whole, Whole]:
        left = self.numerator.shifted(other.scale - self.scale) * other.denominator
        return left, other.numerator.shifted(self.scale - other.scale) * self.denominator

    def __add__(self, other: Exact) -> Exact:
        left, right = self._over_one_denominator(other)
        return Exact(left + right, max(self.scale, other.scale), self.denominator * other.denominator)

    def __sub__(self, other: Exact) -> Exact:
        return self + -other

    def __mul__(self, other: Exact) -> Exact:
        return Exact(self.numerator * other.numerator, self.scale + other.scale, self.denominator * other.denominator)

    def __truediv__(self, other: Exact) -> Exact:
        """The result means nothing if the divisor is zero."""
        top, bottom = self._over_one_denominator(other)
        negated = -top
        signed = select(bottom.value < 0, negated.value, top.value.signed(negated.value.bits))
        return Exact(Whole(signed, top.bound), 0, abs(bottom))

    def __mod__(self, other: Exact) -> Exact:
        """It has the sign of the dividend, and means nothing if the divisor is zero."""
        top, bottom = self._over_one_denominator(other)
        rest = abs(top).divided(abs(bottom))[1]
        signed = Whole(select(top.value < 0, -rest.value, rest.value), rest.bound)
        return Exact(signed, max(self.scale, other.scale), self.denominator * other.denominator)

    def __neg__(self) -> Exact:
        return replace(self, numerator=-self.numerator)

    def __abs__(self) -> Exact:
        return replace(self, numerator=abs(self.numerator))

    def comparable(self, other: Exact) -> tuple[Int, Int]:
        """Two integers that compare as these numbers do."""
        left, right = (side.value for side in self._over_one_denominator(other))
        bits = max(left.bits, right.bits)
        return left.signed(bits), right.signed(bits)

    def rounded(self, places: int, rounding: Rounding = Rounding.HALF_AWAY) -> Exact:
        if self.denominator is ONE and places >= self.scale:
            return self
        top, bottom = self.numerator.shifted(places - self.scale), self.denominator.shifted(self.scale - places)
        bound = top.bound // 10 ** max(self.scale - places, 0) + 1
        whole = Whole(_divide(top, bottom, rounding).signed(_bits_for(bound)), bound)
        return Exact(whole.shifted(-places), max(places, 0))

    def narrowed(self, kind: Type) -> tuple[Exact, Bool]:
        """Rounded to a type's scale and cut to its range, and whether it was in range."""
        if kind.kind is Kind.QUOTIENT:
            top, top_fits = self.numerator.within(_QUOTIENT_BOUND)
            bottom, bottom_fits = self.denominator.within(_QUOTIENT_BOUND)
            return Exact(top, self.scale, bottom), top_fits & bottom_fits
        rounded = self.rounded(kind.scale)
        whole = rounded.numerator.shifted(kind.scale - rounded.scale)
        if kind == BIGINT:
            narrow = whole.value.signed(64)
            fits = TRUE if whole.value.bits == 64 else narrow.signed(whole.value.bits) == whole.value
            return Exact(Whole(narrow, min(whole.bound, _bound_of(BIGINT)))), fits
        whole, fits = whole.within(_bound_of(kind))
        return Exact(whole, kind.scale), fits

    def as_datum(self, kind: Type, null: Bool = FALSE) -> tuple[Datum, Bool]:
        """As `narrowed`."""
        if kind.kind is Kind.QUOTIENT:
            exact, fits = Exact(self.numerator, 0, self.denominator.shifted(self.scale)).narrowed(kind)
        else:
            exact, fits = self.narrowed(kind)
        wholes = zip((exact.numerator, exact.denominator), word_bits(kind), strict=False)
        return Datum(kind, tuple(whole.value.signed(bits) for whole, bits in wholes), null), fits

    def as_float(self) -> Float:
        return self.numerator.value.as_float() / (self.denominator.value.as_float() * Float.of(10**self.scale))


def _divide(top: Whole, bottom: Whole, rounding: Rounding) -> Int:
    bits = _bits_for(max(top.bound, bottom.bound))
    dividend, divisor = top.value.signed(bits), bottom.value.signed(bits)
    if bits == 64:
        return _rounded_quotient(dividend, divisor, rounding)
    quotient = Var(dividend)
    with either((abs(dividend) | divisor).below(2**63), likely=True) as (small, large):
        with small:
            quotient.value = _rounded_quotient(dividend.signed(64), divisor.signed(64), rounding).signed(bits)
        with large:
            wide = max(192, bits)
            result = Span.scratch(wide // 8)
            _divide_wide(result, dividend.signed(wide), divisor.signed(wide), rounding)
            quotient.value = result.load(0, bits)
    return quotient.value


def _rounded_quotient(dividend: Int, divisor: Int, rounding: Rounding) -> Int:
    divisor = divisor.max(1)  # That of a NULL can be anything.
    quotient, remainder = abs(dividend).divided(divisor)
    rest = divisor - remainder
    if rounding in (Rounding.FLOOR, Rounding.CEILING):
        is_outwards = dividend < 0 if rounding is Rounding.FLOOR else dividend > 0
        quotient += (is_outwards & (remainder != 0)).as_int(quotient.bits)
    elif rounding is not Rounding.DOWN:
        tie_goes_up = quotient & 1 == 1 if rounding is Rounding.HALF_EVEN else TRUE
        quotient += ((remainder > rest) | (remainder == rest) & tie_goes_up).as_int(quotient.bits)
    return select(dividend < 0, -quotient, quotient)


@shared
def _divide_wide(result: Span, dividend: Int, divisor: Int, rounding: Rounding) -> None:
    result.store(0, _rounded_quotient(dividend, divisor, rounding))
