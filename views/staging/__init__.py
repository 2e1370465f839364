"""Staged programming: Python that writes machine code. The only package that knows LLVM.

Python's `if` and `for` run while compiling. `with when(...)`, `with loop()` and `with count(...)` run in the compiled
code, on values such as Int and Bool. Memory is reached only through a Span, whose bounds are always checked.

    def body(arguments: Arguments) -> Int:
        numbers, total = arguments.span(), Var(Int.of(0))
        with count(numbers.length >> 3) as n:
            total.value += numbers.get(n)
        return total.value

    Kernel(body)(array.buffers()[1])
"""

from postline.views.staging.callback import Callback
from postline.views.staging.control import Block, Var, block, count, either, ensure, give, loop, when
from postline.views.staging.machine_code import keep_code_in
from postline.views.staging.memory import ARGUMENT_BYTES, Address, Arguments, Packed, Span
from postline.views.staging.module import Cell, Cells, Kernel, compile_quickly, routine, shared
from postline.views.staging.values import FALSE, TRUE, Bool, Float, Int, Value, all_of, any_of, select

__all__ = [
    "ARGUMENT_BYTES",
    "FALSE",
    "TRUE",
    "Address",
    "Arguments",
    "Block",
    "Bool",
    "Callback",
    "Cell",
    "Cells",
    "Float",
    "Int",
    "Kernel",
    "Packed",
    "Span",
    "Value",
    "Var",
    "all_of",
    "any_of",
    "block",
    "compile_quickly",
    "count",
    "either",
    "ensure",
    "give",
    "keep_code_in",
    "loop",
    "routine",
    "select",
    "shared",
    "when",
]
