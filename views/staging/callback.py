"""Python that compiled code calls. It takes the GIL, and may itself call kernels that have the same cells."""

import ctypes
from collections.abc import Callable

from postline.views.staging.control import ensure
from postline.views.staging.function import CELLS, current
from postline.views.staging.memory import Address, Span
from postline.views.staging.values import Int, listed

_Words = ctypes.POINTER(ctypes.c_int64)
_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, _Words)


class Callback:
    """The function must raise nothing, and must keep its reply alive for as long as compiled code may read it."""

    def __init__(self, function: Callable[[bytes], bytes]) -> None:
        def answer(_cells: int, address: int, length: int, words: "ctypes._Pointer[ctypes.c_int64]") -> None:
            reply = function(ctypes.string_at(address, length))
            words[0], words[1] = ctypes.cast(ctypes.c_char_p(reply), ctypes.c_void_p).value or 0, len(reply)

        self._entry = _SIGNATURE(answer)

    def __call__(self, request: Span) -> Span:
        function, words = current(), Span.scratch(16)
        entry = Address.from_int(Int.of(ctypes.cast(self._entry, ctypes.c_void_p).value or 0))
        words.set(1, Int.of(-1))
        # The cells are passed so that LLVM knows that they may change.
        function.do(f"call void {entry.ir}({listed([Address(CELLS), request.address, request.length, words.address])})")
        function.forget_cells()
        ensure(words.get(1) >= 0)
        return Span(Address.from_int(words.get(0)), words.get(1))
