"""Values that exist only when the compiled code runs."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from typing import NoReturn, TypeVar

from llvmlite import ir

from postline.views.staging.function import builder, call

_BIT, _DOUBLE = ir.IntType(1), ir.DoubleType()
_FRACTION_BITS, _EXPONENT_BIAS = 52, 1023  # Of a double.


class Value:
    __slots__ = ("ir",)

    def __init__(self, value: ir.Value) -> None:
        self.ir = value

    def __bool__(self) -> NoReturn:
        raise TypeError("a staged value is not known while compiling: use `with when(...)`, `&`, `|` or `~`")


class Bool(Value):
    """Both sides of `&` and `|` are always evaluated."""

    __slots__ = ()

    @staticmethod
    def of(truth: bool) -> Bool:
        return TRUE if truth else FALSE

    def __and__(self, other: Bool) -> Bool:
        if self is TRUE or other is FALSE:
            return other
        return self if self is FALSE or other is TRUE else Bool(builder().and_(self.ir, other.ir))

    def __or__(self, other: Bool) -> Bool:
        if self is FALSE or other is TRUE:
            return other
        return self if self is TRUE or other is FALSE else Bool(builder().or_(self.ir, other.ir))

    def __xor__(self, other: Bool) -> Bool:
        return Bool(builder().xor(self.ir, other.ir))

    def __invert__(self) -> Bool:
        return FALSE if self is TRUE else TRUE if self is FALSE else Bool(builder().not_(self.ir))

    def as_int(self, bits: int = 64) -> Int:
        return Int(builder().zext(self.ir, ir.IntType(bits)))


TRUE, FALSE = Bool(ir.Constant(_BIT, 1)), Bool(ir.Constant(_BIT, 0))


def all_of(conditions: Iterable[Bool]) -> Bool:
    return reduce(Bool.__and__, conditions, TRUE)


def any_of(conditions: Iterable[Bool]) -> Bool:
    return reduce(Bool.__or__, conditions, FALSE)


class Int(Value):
    """A signed integer that wraps around. Both sides of an operator have one width, which a Python int takes on."""

    __slots__ = ()

    @staticmethod
    def of(number: Int | int, bits: int = 64) -> Int:
        return number if isinstance(number, Int) else Int(ir.Constant(ir.IntType(bits), int(number)))

    @property
    def bits(self) -> int:
        return int(self.ir.type.width)

    def _like(self, other: Int | int) -> ir.Value:
        return other.ir if isinstance(other, Int) else ir.Constant(self.ir.type, int(other))

    def _compare(self, operator: str, other: Int | int) -> Bool:
        return Bool(builder().icmp_signed(operator, self.ir, self._like(other)))

    def __add__(self, other: Int | int) -> Int:
        return Int(builder().add(self.ir, self._like(other)))

    def __sub__(self, other: Int | int) -> Int:
        return Int(builder().sub(self.ir, self._like(other)))

    def __rsub__(self, other: int) -> Int:
        return Int(builder().sub(self._like(other), self.ir))

    def __mul__(self, other: Int | int) -> Int:
        return Int(builder().mul(self.ir, self._like(other)))

    def __and__(self, other: Int | int) -> Int:
        return Int(builder().and_(self.ir, self._like(other)))

    def __or__(self, other: Int | int) -> Int:
        return Int(builder().or_(self.ir, self._like(other)))

    def __xor__(self, other: Int | int) -> Int:
        return Int(builder().xor(self.ir, self._like(other)))

    def __lshift__(self, other: Int | int) -> Int:
        return Int(builder().shl(self.ir, self._like(other)))

    def __rshift__(self, other: Int | int) -> Int:
        """Shifts in zeros. As with `<<`, the distance must be below the width."""
        return Int(builder().lshr(self.ir, self._like(other)))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Int:
        return 0 - self

    def __invert__(self) -> Int:
        return self ^ -1

    def __abs__(self) -> Int:
        return select(self < 0, -self, self)

    def __eq__(self, other: Int | int) -> Bool:  # type: ignore[override]
        return self._compare("==", other)

    def __ne__(self, other: Int | int) -> Bool:  # type: ignore[override]
        return self._compare("!=", other)

    def __lt__(self, other: Int | int) -> Bool:
        return self._compare("<", other)

    def __le__(self, other: Int | int) -> Bool:
        return self._compare("<=", other)

    def __gt__(self, other: Int | int) -> Bool:
        return self._compare(">", other)

    def __ge__(self, other: Int | int) -> Bool:
        return self._compare(">=", other)

    def below(self, other: Int | int) -> Bool:
        """Less than, with both sides taken as unsigned."""
        return Bool(builder().icmp_unsigned("<", self.ir, self._like(other)))

    def between(self, lowest: int, highest: int) -> Bool:
        return (self >= lowest) & (self <= highest)

    def min(self, other: Int | int) -> Int:
        return select(self < other, self, Int.of(other, self.bits))

    def max(self, other: Int | int) -> Int:
        return select(self > other, self, Int.of(other, self.bits))

    def divided(self, divisor: Int | int) -> tuple[Int, Int]:
        """The quotient and remainder, with both sides taken as unsigned. The divisor must not be zero."""
        dividend, by = self, Int.of(divisor, self.bits)
        if self.bits > 64:
            dividend, by = (_kept_wide(side.unsigned(max(self.bits, 192))) for side in (dividend, by))
        quotient = Int(builder().udiv(dividend.ir, by.ir)).signed(self.bits)
        return quotient, self - quotient * divisor

    def floored(self, divisor: int) -> tuple[Int, Int]:
        """As Python's divmod, for a positive divisor."""
        sign = -(self < 0).as_int(self.bits)
        quotient = (self ^ sign).divided(divisor)[0] ^ sign
        return quotient, self - quotient * divisor

    def add_overflows(self, other: Int) -> Bool:
        total = self + other
        return ((total ^ self) & (total ^ other)) < 0

    def signed(self, bits: int) -> Int:
        """Cut to a width, or extended to it with the sign."""
        if bits == self.bits:
            return self
        return Int((builder().sext if bits > self.bits else builder().trunc)(self.ir, ir.IntType(bits)))

    def unsigned(self, bits: int) -> Int:
        """Cut to a width, or extended to it with zeros."""
        return Int(builder().zext(self.ir, ir.IntType(bits))) if bits > self.bits else self.signed(bits)

    def trailing_zeros(self) -> Int:
        return Int(call(f"llvm.cttz.i{self.bits}", self.ir.type, self.ir, FALSE.ir))

    def leading_zeros(self) -> Int:
        return Int(call(f"llvm.ctlz.i{self.bits}", self.ir.type, self.ir, FALSE.ir))

    def ones(self) -> Int:
        return Int(call(f"llvm.ctpop.i{self.bits}", self.ir.type, self.ir))

    def as_float(self) -> Float:
        """The nearest. On ARM64 LLVM converts nothing wider than a word, so a wide number is cut to one and scaled."""
        if self.bits <= 64:
            return Float(builder().sitofp(self.ir, _DOUBLE))
        size = abs(self)
        cut = (self.bits - 63 - size.leading_zeros()).max(0)
        word = (size >> cut).signed(64) | (size >> cut << cut != size).as_int()  # The last bit settles a seeming tie.
        scale = Float.from_bits((cut.signed(64) + _EXPONENT_BIAS) << _FRACTION_BITS)
        return select(self < 0, -word, word).as_float() * scale


def _kept_wide(number: Int) -> Int:
    """The same number, of a size that LLVM cannot work out.

    It divides numbers of over 128 bits by itself, but for those that it knows to fit 128 it calls a C
    library that the JIT lacks.
    """
    zero = Int.of(0).ir
    opaque = Int(builder().asm(ir.FunctionType(zero.type, [zero.type]), "", "=r,0", [zero], False))
    return number ^ opaque.unsigned(number.bits) << (number.bits - 64)


class Float(Value):
    __slots__ = ()

    @staticmethod
    def of(number: float) -> Float:
        return Float(ir.Constant(_DOUBLE, float(number)))

    @staticmethod
    def from_bits(bits: Int) -> Float:
        return Float(builder().bitcast(bits.ir, _DOUBLE))

    def to_bits(self) -> Int:
        return Int(builder().bitcast(self.ir, ir.IntType(64)))

    def __add__(self, other: Float) -> Float:
        return Float(builder().fadd(self.ir, other.ir))

    def __sub__(self, other: Float) -> Float:
        return Float(builder().fsub(self.ir, other.ir))

    def __mul__(self, other: Float) -> Float:
        return Float(builder().fmul(self.ir, other.ir))

    def __truediv__(self, other: Float) -> Float:
        return Float(builder().fdiv(self.ir, other.ir))

    def __neg__(self) -> Float:
        return Float(builder().fneg(self.ir))

    def __abs__(self) -> Float:
        return Float(call("llvm.fabs.f64", _DOUBLE, self.ir))

    def __lt__(self, other: Float) -> Bool:
        return Bool(builder().fcmp_ordered("<", self.ir, other.ir))

    def __eq__(self, other: Float) -> Bool:  # type: ignore[override]
        return Bool(builder().fcmp_ordered("==", self.ir, other.ir))

    def rounded(self, *, to_even: bool) -> Float:
        return Float(call("llvm.rint.f64" if to_even else "llvm.round.f64", _DOUBLE, self.ir))

    def truncated(self, bits: int) -> Int:
        """The whole part, which must fit."""
        if bits <= 64:
            return Int(builder().fptosi(self.ir, ir.IntType(bits)))
        cut = ((abs(self).to_bits() >> _FRACTION_BITS) - _EXPONENT_BIAS - 62).max(0)  # As in `Int.as_float`.
        word = Float.from_bits(self.to_bits() - (cut << _FRACTION_BITS)).truncated(64)
        return word.signed(bits) << cut.signed(bits)


V = TypeVar("V", bound=Value)


def select(condition: Bool, yes: V, no: V) -> V:
    if condition is TRUE or condition is FALSE:
        return yes if condition is TRUE else no
    return type(yes)(builder().select(condition.ir, yes.ir, no.ir))
