"""The function that this thread is writing."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from llvmlite import ir

BYTE, WORD, POINTER, VOID = ir.IntType(8), ir.IntType(64), ir.PointerType(), ir.VoidType()

_writing = threading.local()


class Function:
    def __init__(self, function: ir.Function, module: Any) -> None:
        self.ir, self.module = function, module
        self._slots = ir.IRBuilder(function.append_basic_block())
        self._start = function.append_basic_block()
        self.builder = ir.IRBuilder(self._start)

    def stack_slot(self, kind: ir.Type) -> ir.Value:
        slot = self._slots.alloca(kind)
        slot.type = POINTER
        return slot

    @cached_property
    def trap(self) -> ir.Block:
        """Where a broken invariant goes: the process stops, and recovers from its log."""
        trap = ir.IRBuilder(self.ir.append_basic_block())
        trap.call(declare("llvm.trap", VOID, []), [])
        trap.unreachable()
        return trap.block

    @contextmanager
    def writing(self) -> Iterator[None]:
        outer = getattr(_writing, "function", None)
        _writing.function = self
        try:
            yield
            self._slots.branch(self._start)
        finally:
            _writing.function = outer


def current() -> Function:
    function: Function = _writing.function
    return function


def builder() -> ir.IRBuilder:
    return _writing.function.builder


def declare(name: str, result: ir.Type, parameters: Sequence[ir.Type]) -> ir.Function:
    module = current().ir.module
    return module.globals.get(name) or ir.Function(module, ir.FunctionType(result, parameters), name)


def call(name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Call an LLVM intrinsic, or a function that is compiled elsewhere."""
    return builder().call(declare(name, result, [argument.type for argument in arguments]), arguments)
