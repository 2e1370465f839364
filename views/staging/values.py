"""Values that exist only when the compiled code runs."""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Iterable
from functools import reduce
from typing import NoReturn, Self, TypeVar

from postline.views.staging.function import Operand, current, pure

_FRACTION_BITS, _EXPONENT_BIAS = 52, 1023  # Of a double.


class Value:
    """`ir` and `type` are as LLVM spells them."""

    __slots__ = ("ir",)
    type: str

    def __init__(self, operand: Operand) -> None:
        self.ir = operand

    def at(self, register: str) -> Self:
        """Another value of this type."""
        return type(self)(register)

    def __bool__(self) -> NoReturn:
        raise TypeError("a staged value is not known while compiling: use `with when(...)`, `&`, `|` or `~`")


def listed(values: Iterable[Value]) -> str:
    return ", ".join(f"{value.type} {value.ir}" for value in values)


def call(name: str, result: str, *arguments: Value) -> str:
    """Call an LLVM intrinsic, or a function that is compiled elsewhere."""
    function, instruction = current(), f"call {result} @{name}({listed(arguments)})"
    function.module.globals.setdefault(name, f"declare {result} @{name}({', '.join(a.type for a in arguments)})")
    if result != "void":
        return function.result(instruction)
    function.do(instruction)
    return ""


class Bool(Value):
    """Both sides of `&` and `|` are always evaluated."""

    __slots__ = ()
    type = "i1"

    @staticmethod
    def of(truth: bool) -> Bool:
        return TRUE if truth else FALSE

    def __and__(self, other: Bool) -> Bool:
        if self is TRUE or other is FALSE:
            return other
        return self if self is FALSE or other is TRUE else Bool(pure(f"and i1 {self.ir}, {other.ir}"))

    def __or__(self, other: Bool) -> Bool:
        if self is FALSE or other is TRUE:
            return other
        return self if self is TRUE or other is FALSE else Bool(pure(f"or i1 {self.ir}, {other.ir}"))

    def __xor__(self, other: Bool) -> Bool:
        if self is FALSE or other is FALSE:
            return other if self is FALSE else self
        return Bool(pure(f"xor i1 {self.ir}, {other.ir}"))

    def __invert__(self) -> Bool:
        return FALSE if self is TRUE else TRUE if self is FALSE else self ^ TRUE

    def as_int(self, bits: int = 64) -> Int:
        if self is TRUE or self is FALSE:
            return Int(int(self is TRUE), bits)
        return Int(pure(f"zext i1 {self.ir} to i{bits}"), bits)


TRUE, FALSE = Bool("true"), Bool("false")


def all_of(conditions: Iterable[Bool]) -> Bool:
    return reduce(Bool.__and__, conditions, TRUE)


def any_of(conditions: Iterable[Bool]) -> Bool:
    return reduce(Bool.__or__, conditions, FALSE)


class Int(Value):
    """A signed integer that wraps around. Both sides of an operator have one width, which a Python int takes on."""

    __slots__ = ("bits", "type")

    def __init__(self, operand: Operand, bits: int = 64) -> None:
        self.ir, self.bits, self.type = operand, bits, f"i{bits}"

    def at(self, register: str) -> Self:
        return type(self)(register, self.bits)

    @staticmethod
    def of(number: Int | int, bits: int = 64) -> Int:
        return number if isinstance(number, Int) else Int(_wrapped(number, bits), bits)

    def _like(self, other: Int | int) -> Operand:
        if not isinstance(other, Int):
            return _wrapped(other, self.bits)
        if other.bits != self.bits:
            raise TypeError(f"{self.type} and {other.type} differ in width")
        return other.ir

    def _compare(self, name: str, known: Callable[[int, int], bool], other: Int | int) -> Bool:
        left, right = self.ir, self._like(other)
        if isinstance(left, int) and isinstance(right, int):
            return Bool.of(known(left, right))
        return Bool(pure(f"icmp {name} {self.type} {left}, {right}"))

    def _combine(self, name: str, known: Callable[[int, int], int], other: Int | int, *, neutral: int = 0) -> Int:
        left, right = self.ir, self._like(other)
        if isinstance(left, int) and isinstance(right, int):
            return Int.of(known(left, right), self.bits)
        return self if right == neutral else Int(pure(f"{name} {self.type} {left}, {right}"), self.bits)

    def _unsigned(self, number: int) -> int:
        return number & ((1 << self.bits) - 1)

    def __add__(self, other: Int | int) -> Int:
        return self._combine("add", operator.add, other)

    def __sub__(self, other: Int | int) -> Int:
        return self._combine("sub", operator.sub, other)

    def __rsub__(self, other: int) -> Int:
        return Int.of(other, self.bits) - self

    def __mul__(self, other: Int | int) -> Int:
        return self._combine("mul", operator.mul, other, neutral=1)

    def __and__(self, other: Int | int) -> Int:
        return self._combine("and", operator.and_, other, neutral=-1)

    def __or__(self, other: Int | int) -> Int:
        return self._combine("or", operator.or_, other)

    def __xor__(self, other: Int | int) -> Int:
        return self._combine("xor", operator.xor, other)

    def __lshift__(self, other: Int | int) -> Int:
        return self._combine("shl", lambda a, b: a << b % self.bits, other)

    def __rshift__(self, other: Int | int) -> Int:
        """Shifts in zeros. As with `<<`, the distance must be below the width."""
        return self._combine("lshr", lambda a, b: self._unsigned(a) >> b % self.bits, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Int:
        return 0 - self

    def __invert__(self) -> Int:
        return self ^ -1

    def __abs__(self) -> Int:
        return select(self < 0, -self, self)

    def __eq__(self, other: Int | int) -> Bool:  # type: ignore[override]
        return self._compare("eq", operator.eq, other)

    def __ne__(self, other: Int | int) -> Bool:  # type: ignore[override]
        return self._compare("ne", operator.ne, other)

    def __lt__(self, other: Int | int) -> Bool:
        return self._compare("slt", operator.lt, other)

    def __le__(self, other: Int | int) -> Bool:
        return self._compare("sle", operator.le, other)

    def __gt__(self, other: Int | int) -> Bool:
        return self._compare("sgt", operator.gt, other)

    def __ge__(self, other: Int | int) -> Bool:
        return self._compare("sge", operator.ge, other)

    def below(self, other: Int | int) -> Bool:
        """Less than, with both sides taken as unsigned."""
        return self._compare("ult", lambda a, b: self._unsigned(a) < self._unsigned(b), other)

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
        quotient = dividend.at(pure(f"udiv {by.type} {dividend.ir}, {by.ir}")).signed(self.bits)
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
        if isinstance(self.ir, int):
            return Int.of(self.ir, bits)
        return Int(pure(f"{'sext' if bits > self.bits else 'trunc'} {self.type} {self.ir} to i{bits}"), bits)

    def unsigned(self, bits: int) -> Int:
        """Cut to a width, or extended to it with zeros."""
        if isinstance(self.ir, int):
            return Int.of(self._unsigned(self.ir), bits)
        return Int(pure(f"zext {self.type} {self.ir} to i{bits}"), bits) if bits > self.bits else self.signed(bits)

    def trailing_zeros(self) -> Int:
        return self.at(call(f"llvm.cttz.{self.type}", self.type, self, FALSE))

    def leading_zeros(self) -> Int:
        return self.at(call(f"llvm.ctlz.{self.type}", self.type, self, FALSE))

    def ones(self) -> Int:
        return self.at(call(f"llvm.ctpop.{self.type}", self.type, self))

    def swapped(self) -> Int:
        """With its bytes in the reverse order."""
        return self.at(call(f"llvm.bswap.{self.type}", self.type, self))

    def as_float(self) -> Float:
        """The nearest. On ARM64 LLVM converts nothing wider than a word, so a wide number is cut to one and scaled."""
        if self.bits <= 64:
            return Float(pure(f"sitofp {self.type} {self.ir} to double"))
        size = abs(self)
        cut = (self.bits - 63 - size.leading_zeros()).max(0)
        word = (size >> cut).signed(64) | (size >> cut << cut != size).as_int()  # The last bit settles a seeming tie.
        scale = Float.from_bits((cut.signed(64) + _EXPONENT_BIAS) << _FRACTION_BITS)
        return select(self < 0, -word, word).as_float() * scale


def _wrapped(number: int, bits: int) -> int:
    half = 1 << bits - 1
    return (number + half & 2 * half - 1) - half


def _kept_wide(number: Int) -> Int:
    """The same number, of a size that LLVM cannot work out.

    It divides numbers of over 128 bits by itself, but for those that it knows to fit 128 it calls a C
    library that the JIT lacks.
    """
    opaque = Int(pure('call i64 asm "", "=r,0"(i64 0)'))
    return number ^ opaque.unsigned(number.bits) << (number.bits - 64)


class Float(Value):
    __slots__ = ()
    type = "double"

    @staticmethod
    def of(number: float) -> Float:
        return Float(f"0x{struct.pack('>d', number).hex()}")

    @staticmethod
    def from_bits(bits: Int) -> Float:
        return Float(pure(f"bitcast i64 {bits.ir} to double"))

    def to_bits(self) -> Int:
        return Int(pure(f"bitcast double {self.ir} to i64"))

    def __add__(self, other: Float) -> Float:
        return Float(pure(f"fadd double {self.ir}, {other.ir}"))

    def __sub__(self, other: Float) -> Float:
        return Float(pure(f"fsub double {self.ir}, {other.ir}"))

    def __mul__(self, other: Float) -> Float:
        return Float(pure(f"fmul double {self.ir}, {other.ir}"))

    def __truediv__(self, other: Float) -> Float:
        return Float(pure(f"fdiv double {self.ir}, {other.ir}"))

    def __neg__(self) -> Float:
        return Float(pure(f"fneg double {self.ir}"))

    def __abs__(self) -> Float:
        return Float(call("llvm.fabs.f64", "double", self))

    def __lt__(self, other: Float) -> Bool:
        return Bool(pure(f"fcmp olt double {self.ir}, {other.ir}"))

    def __eq__(self, other: Float) -> Bool:  # type: ignore[override]
        return Bool(pure(f"fcmp oeq double {self.ir}, {other.ir}"))

    def rounded(self, *, to_even: bool) -> Float:
        return Float(call("llvm.rint.f64" if to_even else "llvm.round.f64", "double", self))

    def truncated(self, bits: int) -> Int:
        """The whole part, which must fit."""
        if bits <= 64:
            return Int(pure(f"fptosi double {self.ir} to i{bits}"), bits)
        cut = ((abs(self).to_bits() >> _FRACTION_BITS) - _EXPONENT_BIAS - 62).max(0)  # As in `Int.as_float`.
        word = Float.from_bits(self.to_bits() - (cut << _FRACTION_BITS)).truncated(64)
        return word.signed(bits) << cut.signed(bits)


V = TypeVar("V", bound=Value)


def select(condition: Bool, yes: V, no: V) -> V:
    if condition is TRUE or condition is FALSE:
        return yes if condition is TRUE else no
    return yes.at(pure(f"select i1 {condition.ir}, {yes.type} {yes.ir}, {no.type} {no.ir}"))
