"""A SQL value in compiled code: its type, whether it is NULL, and its content as machine words."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from postline.views.plan.types import BIGINT, BOOLEAN, QUOTIENT_BITS, TEXT, Kind, Type
from postline.views.runtime.text import Text
from postline.views.staging import FALSE, TRUE, Bool, Float, Int, Var, all_of, select

RANK_MIN = -(2**63)


def word_bits(kind: Type) -> tuple[int, ...]:
    """The width of each word of a value."""
    if kind.is_bytes:
        return 64, 64
    if kind.kind is Kind.QUOTIENT:
        return QUOTIENT_BITS, QUOTIENT_BITS
    return (128 if kind.is_wide else 64,)


@dataclass(frozen=True, eq=False)
class Datum:
    """The words of a NULL mean nothing, but are safe to use. `null` is FALSE itself where NULL is impossible."""

    type: Type
    words: tuple[Int, ...]
    null: Bool = FALSE

    @staticmethod
    def null_of(kind: Type) -> Datum:
        return Datum(kind, tuple(Int.of(0, bits) for bits in word_bits(kind)), TRUE)

    @staticmethod
    def of_int(number: Int | int, null: Bool = FALSE) -> Datum:
        return Datum(BIGINT, (Int.of(number),), null)

    @staticmethod
    def of_bool(truth: Bool, null: Bool = FALSE) -> Datum:
        return Datum(BOOLEAN, (truth.as_int(),), null)

    @staticmethod
    def of_text(text: Text, null: Bool = FALSE, kind: Type = TEXT) -> Datum:
        return Datum(kind, (text.head, text.tail), null)

    @property
    def number(self) -> Int:
        """An integer, an unscaled decimal, a date's days, a timestamp's microseconds, or 0 or 1 for a boolean."""
        return self.words[0]

    @property
    def double(self) -> Float:
        return Float.from_bits(self.words[0])

    @property
    def text(self) -> Text:
        return Text(*self.words)

    @property
    def is_true(self) -> Bool:
        return ~self.null & (self.number != 0)

    @property
    def is_false(self) -> Bool:
        return ~self.null & (self.number == 0)

    def null_if(self, condition: Bool) -> Datum:
        return Datum(self.type, self.words, self.null | condition)

    def not_null(self) -> Datum:
        """The same value, where it is known not to be NULL."""
        return Datum(self.type, self.words)

    def canonical(self) -> Datum:
        """The same value in the one form that it is stored, hashed and matched in."""
        words = ((self.double + Float.of(0)).to_bits(),) if self.type.kind is Kind.DOUBLE else self.words  # No -0.
        return Datum(self.type, tuple(select(self.null, Int.of(0, word.bits), word) for word in words), self.null)

    def same_as(self, other: Datum) -> Bool:
        """IS NOT DISTINCT FROM, for canonical values of one type."""
        nulls_agree = TRUE if self.null is FALSE and other.null is FALSE else ~(self.null ^ other.null)
        return nulls_agree & (self.text.equals(other.text) if self.type.is_bytes else self.number == other.number)

    def compare(self, other: Datum) -> Int:
        """Negative, zero or positive, for values of one type. NULLs are the caller's business."""
        if self.type == TEXT:
            return self.text.compare(other.text)
        if self.type.kind is Kind.DOUBLE:
            return (other.double < self.double).as_int() - (self.double < other.double).as_int()
        return (other.number < self.number).as_int() - (self.number < other.number).as_int()

    def rank(self) -> Int:
        """A word that never falls as the value rises. Values of one rank must be compared in full."""
        if self.type == TEXT:
            return self.text.leading_bytes().swapped() ^ RANK_MIN
        if self.type.kind is Kind.DOUBLE:
            return select(self.number < 0, self.number ^ ~RANK_MIN, self.number)
        return self.number.max(RANK_MIN).min(~RANK_MIN).signed(64) if self.number.bits > 64 else self.number


Row = Sequence[Datum]


class LazyRow(Row):
    """A row whose values are staged where they are used, and so never crowd the registers."""

    def __init__(self, length: int, get: Callable[[int], Datum]) -> None:
        self._length, self._get = length, get

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        chosen = range(self._length)[index]
        return self._get(chosen) if isinstance(chosen, int) else LazyRow(len(chosen), lambda n: self._get(chosen[n]))


def joined(left: Row, right: Row) -> Row:
    return LazyRow(len(left) + len(right), lambda n: left[n] if n < len(left) else right[n - len(left)])


def same_rows(left: Row, right: Row) -> Bool:
    return all_of(a.same_as(b) for a, b in zip(left, right, strict=True))


class DatumVar:
    """Carries a value out of a branch. It starts as NULL."""

    def __init__(self, kind: Type, *, nullable: bool = True) -> None:
        self._type = kind
        self._words = [Var(word) for word in Datum.null_of(kind).words]
        self._null = Var(TRUE) if nullable else None

    @property
    def value(self) -> Datum:
        return Datum(self._type, tuple(word.value for word in self._words), self._null.value if self._null else FALSE)

    @value.setter
    def value(self, datum: Datum) -> None:
        for variable, word in zip(self._words, datum.words, strict=True):
            variable.value = word
        if self._null:
            self._null.value = datum.null
