"""Memory as compiled code sees it. Only this file follows pointers, and it checks the bounds of every access."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from functools import reduce

import pyarrow as pa

from postline.views.staging.control import ensure
from postline.views.staging.function import current, pure
from postline.views.staging.values import FALSE, TRUE, Bool, Int, Value, call

ARGUMENT_BYTES = 16


class Address(Value):
    __slots__ = ()
    type = "ptr"

    @staticmethod
    def from_int(number: Int) -> Address:
        return Address(pure(f"inttoptr i64 {number.ir} to ptr"))

    def as_int(self) -> Int:
        return Int(pure(f"ptrtoint ptr {self.ir} to i64"))

    def __add__(self, offset: Int | int) -> Address:
        distance = offset if isinstance(offset, int) else offset.ir
        return self if distance == 0 else Address(pure(f"getelementptr i8, ptr {self.ir}, i64 {distance}"))


NULL = Address("null")


class Span:
    """A run of bytes. Access outside it stops the process, so test lengths that come from input with `holds`.

    Numbers are little-endian, and need no alignment. Checks within a length known while compiling cost nothing.
    """

    def __init__(self, address: Address, length: Int | int) -> None:
        self.address, self._length = address, length

    @staticmethod
    def scratch(length: int) -> Span:
        """Uninitialised bytes that last as long as the compiled function runs."""
        return Span(Address(current().stack_slot(f"[{(length + 7) // 8} x i64]")), length)

    @staticmethod
    def constant(data: bytes) -> Span:
        name, spelt = f"bytes.{data.hex()}", "".join(f"\\{byte:02x}" for byte in data)
        current().module.globals[name] = f'@{name} = private constant [{len(data)} x i8] c"{spelt}"'
        return Span(Address(f"@{name}"), len(data))

    @property
    def length(self) -> Int:
        return Int.of(self._length)

    def holds(self, offset: Int | int, length: Int | int) -> Bool:
        """Whether `part` would stay inside. Negative numbers do not."""
        if isinstance(offset, int) and isinstance(length, int) and isinstance(self._length, int):
            return Bool.of(0 <= offset <= offset + length <= self._length)
        if isinstance(length, int) and length == 1:
            return Int.of(offset).below(self._length)
        if isinstance(length, int):
            return self.length - length - offset | offset >= 0
        end = Int.of(length) + offset
        return self.length - end | end | offset | length >= 0

    def part(self, offset: Int | int, length: Int | int) -> Span:
        ensure(self.holds(offset, length))
        return Span(self.address + offset, length)

    def item(self, index: Int | int, width: int) -> Span:
        """A part of the span taken as an array, which is cheaper to check."""
        offset = index * width
        if isinstance(offset, int):
            return self.part(offset, width)
        ensure((offset + (width - 1)).below(self._length))
        return Span(self.address + offset, width)

    def rest(self, offset: Int | int) -> Span:
        ensure(~self.length.below(offset))
        return Span(self.address + offset, self.length - offset)

    def load(self, offset: Int | int, bits: int = 64) -> Int:
        """The number of that width at a byte offset."""
        return Int(current().result(f"load i{bits}, ptr {self.part(offset, bits // 8).address.ir}, align 1"), bits)

    def store(self, offset: Int | int, value: Int) -> None:
        current().do(f"store {value.type} {value.ir}, ptr {self.part(offset, value.bits // 8).address.ir}, align 1")

    def get(self, index: Int | int, bits: int = 64) -> Int:
        """An item of the span taken as an array."""
        return self.item(index, bits // 8).load(0, bits)

    def set(self, index: Int | int, value: Int) -> None:
        self.item(index, value.bits // 8).store(0, value)

    def byte(self, offset: Int | int) -> Int:
        """From 0 to 255, in 64 bits."""
        return self.load(offset, 8).unsigned(64)

    def set_byte(self, offset: Int | int, value: Int | int) -> None:
        self.store(offset, Int.of(value, 8).unsigned(8))

    def bit(self, index: Int) -> Bool:
        return (self.byte(index >> 3) >> (index & 7)) & 1 != 0

    def set_bit(self, index: Int, value: Bool = TRUE) -> None:
        others = self.byte(index >> 3) & ~(Int.of(1) << (index & 7))
        self.set_byte(index >> 3, others | (value.as_int() << (index & 7)))

    def write(self, offset: Int | int, source: Span) -> None:
        """Copy bytes in. The two must not overlap. A length known while compiling avoids a call."""
        target = self.part(offset, source._length).address
        call("llvm.memcpy.p0.p0.i64", "void", target, source.address, source.length, FALSE)

    def fill(self, byte: int = 0) -> None:
        call("llvm.memset.p0.i64", "void", self.address, Int.of(byte, 8), self.length, FALSE)

    def compare(self, other: Span) -> Int:
        """Negative, zero or positive, as the bytes that the two have in common sort."""
        return Int(call("memcmp", "i32", self.address, other.address, self.length.min(other.length)), 32).signed(64)

    def matches(self, offset: Int | int, width: int, *, any_of: bytes, below: int = 0) -> Int:
        """Test up to 64 bytes at once: bit n says that byte n is one of these or, taken as signed, is below that."""
        data, tests = self._vector(offset, width), [("slt", below)] * bool(below) + [("eq", byte) for byte in any_of]
        found = [pure(f"icmp {test} <{width} x i8> {data}, splat (i8 {Int.of(byte, 8).ir})") for test, byte in tests]
        return _as_bits(reduce(lambda left, right: pure(f"or <{width} x i1> {left}, {right}"), found), width)

    def common_prefix(self, other: Span, width: int) -> Int:
        """How many bytes the two start with alike, out of fewer than 64 that are compared at once."""
        unlike = pure(f"icmp ne <{width} x i8> {self._vector(0, width)}, {other._vector(0, width)}")
        return (_as_bits(unlike, width) | 1 << width).trailing_zeros()

    def _vector(self, offset: Int | int, width: int) -> str:
        return current().result(f"load <{width} x i8>, ptr {self.part(offset, width).address.ir}, align 1")

    def prefetch(self, offset: Int | int) -> None:
        """A hint, which is harmless at any offset."""
        call("llvm.prefetch.p0", "void", self.address + offset, Int.of(0, 32), Int.of(3, 32), Int.of(1, 32))


def _as_bits(truths: str, width: int) -> Int:
    return Int(pure(f"bitcast <{width} x i1> {truths} to i{width}"), width).unsigned(64)


class Packed:
    """Arguments for compiled code, which stay alive as long as this does. None is an empty span."""

    def __init__(self, arguments: Sequence[int | pa.Buffer | bytes | Packed | None]) -> None:
        alive: list[object] = [*arguments]
        words: list[int] = []
        for item in arguments:
            if isinstance(item, int) or item is None:
                words += item or 0, 0
            elif isinstance(item, bytes):
                alive.append(buffer := pa.py_buffer(item))
                words += buffer.address, buffer.size
            else:
                words += item.address, item.size
        self._alive, self._words = alive, array("q", words)
        self.address: int = self._words.buffer_info()[0]
        self.size: int = 8 * len(words)


class Arguments:
    """The staged side of a Packed. Take each argument in the order in which it was packed."""

    def __init__(self, words: Span, at_least: int = 0) -> None:
        """Saying how many will be taken checks the bounds once."""
        self._words, self._taken = words.part(0, at_least * ARGUMENT_BYTES) if at_least else words, 0

    def _take(self) -> Span:
        self._taken += 1
        return self._words.item(self._taken - 1, ARGUMENT_BYTES)

    def integer(self) -> Int:
        return self._take().get(0)

    def span(self) -> Span:
        words = self._take()
        return Span(Address.from_int(words.get(0)), words.get(1))

    def packed(self) -> Arguments:
        return Arguments(self.span())
