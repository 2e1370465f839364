"""Arrow arrays, read in place by compiled code."""

from collections.abc import Iterable

import pyarrow as pa

from postline.views.plan.types import Kind, Type
from postline.views.runtime.datum import Datum
from postline.views.runtime.text import Text
from postline.views.staging import ARGUMENT_BYTES, FALSE, Arguments, Bool, Int, Packed, Span, Var, when

ARRAY_BYTES = 4 * ARGUMENT_BYTES


def pack_arrays(arrays: Iterable[pa.Array]) -> Packed:
    """Pass flat arrays to compiled code, which takes each as an Array."""
    arguments: list[int | pa.Buffer | None] = []
    for array in arrays:
        validity, values, *data = array.buffers()
        arguments += (array.offset, validity if array.null_count else None, values, data[0] if data else None)
    return Packed(arguments)


def unpack_arrays(packed: Span, count: int) -> list["Array"]:
    arguments = Arguments(packed, 4 * count)
    return [Array(arguments) for _ in range(count)]


class Array:
    def __init__(self, arguments: Arguments) -> None:
        self._offset = arguments.integer()
        self._validity, self._values, self.data = arguments.span(), arguments.span(), arguments.span()

    def is_null(self, index: Int) -> Bool:
        null = Var(FALSE)
        with when(self._validity.length != 0, likely=False):
            null.value = ~self._validity.bit(self._offset + index)
        return null.value

    def item(self, index: Int, width: int) -> Span:
        """The bytes of a value of fixed width."""
        return self._values.item(self._offset + index, width)

    def extent(self, index: Int) -> tuple[Int, Int]:
        """Where a string or binary value starts in `data`, and its length."""
        offsets = self._values.part((self._offset + index) * 4, 8)
        start = offsets.get(0, 32).unsigned(64)
        return start, offsets.get(1, 32).unsigned(64) - start

    def datum(self, index: Int, kind: Type, *, nullable: bool = True) -> Datum:
        null = self.is_null(index) if nullable else FALSE
        if kind.is_bytes:
            return Datum.of_text(Text.within(self.data, *self.extent(index)), null, kind)
        if kind.kind is Kind.BOOLEAN:
            return Datum.of_bool(self._values.bit(self._offset + index), null)
        bits = kind.arrow.bit_width
        return Datum(kind, (self.item(index, bits // 8).load(0, bits).signed(max(bits, 64)),), null)
