"""Memory as compiled code sees it. Only this file follows pointers, and it checks the bounds of every access."""

from __future__ import annotations

import struct
from collections.abc import Sequence

import pyarrow as pa
from llvmlite import ir

from postline.views.staging.control import ensure
from postline.views.staging.function import BYTE, POINTER, VOID, WORD, builder, call, current
from postline.views.staging.values import FALSE, TRUE, Bool, Int, Value

_I32 = ir.IntType(32)
ARGUMENT_BYTES = 16


class Address(Value):
    __slots__ = ()

    @staticmethod
    def from_int(number: Int) -> Address:
        return Address(builder().inttoptr(number.ir, POINTER))

    def as_int(self) -> Int:
        return Int(builder().ptrtoint(self.ir, WORD))

    def __add__(self, offset: Int | int) -> Address:
        if isinstance(offset, int) and not offset:
            return self
        return Address(builder().gep(self.ir, [Int.of(offset).ir], source_etype=BYTE))


class Span:
    """A run of bytes. Access outside it stops the process, so test lengths that come from input with `holds`.

    Numbers are little-endian, and need no alignment. Checks within a length known while compiling cost nothing.
    """

    def __init__(self, address: Address, length: Int | int) -> None:
        self.address, self._length = address, length

    @staticmethod
    def scratch(length: int) -> Span:
        """Uninitialised bytes that last as long as the compiled function runs."""
        return Span(Address(current().stack_slot(ir.ArrayType(WORD, (length + 7) // 8))), length)

    @staticmethod
    def constant(data: bytes) -> Span:
        module, name = current().ir.module, f"bytes.{data.hex()}"
        if name not in module.globals:
            content = ir.Constant(ir.ArrayType(BYTE, len(data)), bytearray(data))
            variable = ir.GlobalVariable(module, content.type, name)
            variable.initializer, variable.global_constant, variable.linkage = content, True, "private"
            variable.type = POINTER
        return Span(Address(module.globals[name]), len(data))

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
        return Int(builder().load(self.part(offset, bits // 8).address.ir, align=1, typ=ir.IntType(bits)))

    def store(self, offset: Int | int, value: Int) -> None:
        builder().store(value.ir, self.part(offset, value.bits // 8).address.ir, align=1)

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
        call("llvm.memcpy.p0.p0.i64", VOID, target.ir, source.address.ir, source.length.ir, FALSE.ir)

    def fill(self, byte: int = 0) -> None:
        call("llvm.memset.p0.i64", VOID, self.address.ir, BYTE(byte), self.length.ir, FALSE.ir)

    def compare(self, other: Span) -> Int:
        """Negative, zero or positive, as the bytes that the two have in common sort."""
        return Int(call("memcmp", _I32, self.address.ir, other.address.ir, self.length.min(other.length).ir)).signed(64)

    def matches(self, offset: Int | int, width: int, *, any_of: bytes, below: int = 0) -> Int:
        """Test up to 64 bytes at once: bit n says that byte n is one of these or, taken as signed, is below that."""
        vector, code = ir.VectorType(BYTE, width), builder()
        data = code.load(self.part(offset, width).address.ir, align=1, typ=vector)
        found = code.icmp_signed("<", data, vector([below] * width)) if below else None
        for wanted in any_of:
            equal = code.icmp_signed("==", data, vector([wanted] * width))
            found = equal if found is None else code.or_(found, equal)
        return Int(code.bitcast(found, ir.IntType(width))).unsigned(64)

    def common_prefix(self, other: Span, width: int) -> Int:
        """How many bytes the two start with alike, out of fewer than 64 that are compared at once."""
        vector, code = ir.VectorType(BYTE, width), builder()
        left, right = (code.load(span.part(0, width).address.ir, align=1, typ=vector) for span in (self, other))
        unlike = Int(code.bitcast(code.icmp_signed("!=", left, right), ir.IntType(width))).unsigned(64)
        return (unlike | 1 << width).trailing_zeros()

    def prefetch(self, offset: Int | int) -> None:
        """A hint, which is harmless at any offset."""
        call("llvm.prefetch.p0", VOID, (self.address + offset).ir, _I32(0), _I32(3), _I32(1))


class Packed:
    """Arguments for compiled code, which stay alive as long as this does. None is an empty span."""

    def __init__(self, arguments: Sequence[int | pa.Buffer | bytes | Packed | None]) -> None:
        self._arguments = [pa.py_buffer(item) if isinstance(item, bytes) else item for item in arguments]
        words: list[int] = []
        for item in self._arguments:
            words += (item or 0, 0) if item is None or isinstance(item, int) else (item.address, item.size)
        self._words = pa.py_buffer(struct.pack(f"{len(words)}q", *words))
        self.address: int = self._words.address
        self.size: int = self._words.size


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
