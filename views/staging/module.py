"""From staged functions to machine code that Python can call.

Every compiled function returns one 64-bit Int, which is 0 if its body returns None.
"""

from __future__ import annotations

import ctypes
import itertools
import re
import threading
from array import array
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec

import pyarrow as pa

from postline.views.staging.control import give
from postline.views.staging.function import BRANCH_WEIGHTS, CELLS, Function, current
from postline.views.staging.machine_code import MachineCode
from postline.views.staging.memory import NULL, Address, Arguments, Packed, Span
from postline.views.staging.values import Int, Value, call, listed

P = ParamSpec("P")
Body = Callable[[Arguments], Int | None]

_compiling = threading.RLock()
_is_optimising = True
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)  # Releases the GIL.


@contextmanager
def compile_quickly() -> Iterator[None]:
    """For the length of the block, on every thread. Compiling takes a third of the time, and the code runs several
    times slower. What is needed again after the block is compiled again."""
    global _is_optimising
    was_optimising, _is_optimising = _is_optimising, False
    try:
        yield
    finally:
        _is_optimising = was_optimising


class Module:
    """Functions that are compiled together."""

    def __init__(self, cells: Cells | None = None) -> None:
        self.globals = {"llvm.trap": "declare void @llvm.trap()"}  # The text of each, by name.
        self.routines: dict[Hashable, str] = {}
        self.cells = cells or Cells()
        self.code: MachineCode
        self._numbers = itertools.count()  # Its own, so that the same functions always give the same text.

    def define(self, name: str, arguments: Sequence[object], body: Callable[..., Int | None], linkage: str = "") -> str:
        """Write a function for arguments like these: staged ones become its parameters, others are built in."""
        name, registers = re.sub(r"[^\w.]", "", f"{name}.{next(self._numbers)}"), (f"%p{n}" for n in itertools.count())

        def parameter(argument: object) -> object:
            if isinstance(argument, Span):
                return Span(Address(next(registers)), Int(next(registers)))
            return argument.at(next(registers)) if isinstance(argument, Value) else argument

        function, parameters = Function(self), [*map(parameter, arguments)]
        with function.writing():
            result = body(*parameters)
            give(0 if result is None else result)
        heading = listed([Address(f"noalias {CELLS}"), *_staged(parameters)])
        self.globals[name] = function.text(f"{linkage} i64 @{name}({heading}) nounwind")
        return name

    def entry(self, body: Body) -> Entry:
        """A function that Python can call, once the module is compiled."""
        name = getattr(body, "__name__", "entry")
        return Entry(self, self.define(name, [Span(NULL, 0)], lambda given: body(Arguments(given))))

    def text(self) -> str:
        return "\n".join([*self.globals.values(), BRANCH_WEIGHTS])

    def compile(self) -> None:
        with _compiling:
            self.code = MachineCode(self.text(), is_optimised=_is_optimising)
        self.globals, self.routines = {}, {}


class Entry:
    def __init__(self, module: Module, name: str) -> None:
        self._module, self._name = module, name
        self._function: Callable[..., int] | None = None

    def __call__(self, *arguments: int | pa.Buffer | bytes | Packed | None) -> int:
        if self._function is None:
            self._function = _ENTRY(self._module.code.address_of(self._name))
        packed = Packed(arguments)
        return self._function(self._module.cells.words.buffer_info()[0], packed.address, packed.size)


class Kernel:
    """A function that Python calls, compiled when first needed. Threads can share one that has no cells."""

    def __init__(self, body: Body, cells: Cells | None = None) -> None:
        self._body, self._cells = body, cells
        self._entries: dict[bool, Entry] = {}  # By whether we are optimising. Optimised code serves for both.

    def compile(self) -> Entry:
        if (is_optimising := _is_optimising) not in self._entries:
            with _compiling:
                if is_optimising not in self._entries:
                    module = Module(self._cells)
                    entry = module.entry(self._body)
                    module.compile()
                    self._entries = {False: entry, is_optimising: entry} | self._entries
        return self._entries[is_optimising]

    def ir(self) -> str:
        """The code as it is staged, before LLVM optimises it."""
        with _compiling:
            module = Module(self._cells)
            module.entry(self._body)
            return module.text()

    def __call__(self, *arguments: int | pa.Buffer | bytes | Packed | None) -> int:
        return self.compile()(*arguments)


class Cells:
    """The numbers that some kernels share with each other and with Python."""

    def __init__(self) -> None:
        self.words = array("q")


class Cell:
    """A number that outlives a call. Compiled code uses `value`, and Python uses `held`."""

    def __init__(self, cells: Cells, initial: int = 0) -> None:
        self._cells, self._index = cells, len(cells.words)
        cells.words.append(initial)

    def _place(self) -> Span:
        if current().module.cells is not self._cells:
            raise TypeError("this kernel was not given the cell")
        return Span(Address(CELLS) + 8 * self._index, 8)

    @property
    def value(self) -> Int:
        held = current().held
        if self._index not in held:
            held[self._index] = self._place().load(0)
        number: Int = held[self._index]
        return number

    @value.setter
    def value(self, value: Int) -> None:
        self._place().store(0, value)
        current().held[self._index] = value

    @property
    def held(self) -> int:
        return self._cells.words[self._index]

    @held.setter
    def held(self, number: int) -> None:
        self._cells.words[self._index] = number


def _staged(arguments: Sequence[object]) -> list[Value]:
    values = [
        part for item in arguments for part in ((item.address, item.length) if isinstance(item, Span) else [item])
    ]
    return [value for value in values if isinstance(value, Value)]


def _signature(arguments: Sequence[object]) -> Hashable:
    return tuple(Span if isinstance(a, Span) else a.type if isinstance(a, Value) else a for a in arguments)


def routine(body: Callable[P, Int | None]) -> Callable[P, Int]:
    """Write a staged function once in each module, and call it, instead of repeating it at each use.

    Pass arguments by position. Those that are not staged must be hashable, and select a specialisation.
    """

    @wraps(body)
    def caller(*arguments: Any) -> Int:
        function, key = current(), (body, _signature(arguments))
        module = function.module
        if not function.is_reached:
            return Int("poison")
        if key not in module.routines:
            module.routines[key] = module.define(body.__qualname__, arguments, body, "internal")
        function.forget_cells()
        return Int(
            function.result(f"call i64 @{module.routines[key]}({listed([Address(CELLS), *_staged(arguments)])})")
        )

    return caller  # type: ignore[return-value]


def shared(body: Callable[P, Int | None]) -> Callable[P, Int]:
    """As `routine`, but compiled once in the process and never inlined. For large or rarely run code with no cells."""
    compiled: dict[Hashable, tuple[str, Module]] = {}

    @wraps(body)
    def caller(*arguments: Any) -> Int:
        key = _signature(arguments), _is_optimising
        with _compiling:
            if key not in compiled:
                module = Module()
                name = module.define(body.__qualname__, arguments, body)
                module.compile()
                compiled[key] = module.code.export(name), module
        return Int(call(compiled[key][0], "i64", NULL, *_staged(arguments)))

    return caller  # type: ignore[return-value]
