"""From staged functions to machine code that Python can call.

Every compiled function returns one 64-bit Int, which is 0 if its body returns None.
"""

from __future__ import annotations

import ctypes
import itertools
import threading
from array import array
from collections.abc import Callable, Hashable, Sequence
from functools import cache, wraps
from typing import Any, ParamSpec

import pyarrow as pa
from llvmlite import binding, ir

from postline.views.staging.function import POINTER, WORD, Function, builder, call, current
from postline.views.staging.memory import Address, Arguments, Packed, Span
from postline.views.staging.values import Int, Value

P = ParamSpec("P")
Body = Callable[[Arguments], Int | None]

_compiling = threading.RLock()
_numbers = itertools.count()
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)  # Releases the GIL.


@cache
def _host() -> tuple[Any, str, str]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target, binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()


def _optimise(code: binding.ModuleRef, machine: binding.TargetMachine) -> None:
    """Staging has already specialised and inlined. LLVM's full pipeline takes ten times as long, to gain little."""
    passes = binding.create_new_module_pass_manager()
    passes.add_simplify_cfg_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(code, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=2)))


class Module:
    """Functions that are compiled together."""

    def __init__(self, cells: Cells | None = None) -> None:
        self.ir = ir.Module()
        self.routines: dict[Hashable, ir.Function] = {}
        self.cells = cells or Cells()
        self._engine: Any = None

    def define(self, name: str, arguments: Sequence[object], body: Callable[..., Int | None]) -> ir.Function:
        """Write a function for arguments like these: staged ones become its parameters, others are built in."""
        kinds = [POINTER, *(value.type for value in _staged(arguments))]
        function = ir.Function(self.ir, ir.FunctionType(WORD, kinds), f"{name}.{next(_numbers)}")
        function.attributes.add("nounwind")
        function.args[0].add_attribute("noalias")  # The cells.
        parameters = iter(function.args[1:])

        def parameter(argument: object) -> object:
            if isinstance(argument, Span):
                return Span(Address(next(parameters)), Int(next(parameters)))
            return type(argument)(next(parameters)) if isinstance(argument, Value) else argument

        with Function(function, self).writing():
            result = body(*map(parameter, arguments))
            builder().ret(WORD(0) if result is None else result.ir)
        return function

    def entry(self, body: Body) -> Entry:
        """A function that Python can call, once the module is compiled."""
        words = Span(Address(POINTER(None)), 0)
        name = getattr(body, "__name__", "entry")
        return Entry(self, self.define(name, [words], lambda given: body(Arguments(given))).name)

    def compile(self) -> None:
        with _compiling:
            target, cpu, features = _host()
            machine = target.create_target_machine(cpu=cpu, features=features, opt=2, jit=True)
            self.ir.triple, self.ir.data_layout = machine.triple, str(machine.target_data)
            code = binding.parse_assembly(str(self.ir))
            code.verify()
            _optimise(code, machine)
            self._engine = binding.create_mcjit_compiler(code, machine)
            self._engine.finalize_object()
        self.ir, self.routines = None, {}

    def address_of(self, name: str) -> int:
        return int(self._engine.get_function_address(name))


class Entry:
    def __init__(self, module: Module, name: str) -> None:
        self._module, self._name = module, name
        self._function: Callable[..., int] | None = None

    def __call__(self, *arguments: int | pa.Buffer | bytes | Packed | None) -> int:
        if self._function is None:
            self._function = _ENTRY(self._module.address_of(self._name))
        packed = Packed(arguments)
        return self._function(self._module.cells.words.buffer_info()[0], packed.address, packed.size)


class Kernel:
    """A function that Python calls, compiled when first needed. Threads can share one that has no cells."""

    def __init__(self, body: Body, cells: Cells | None = None) -> None:
        self._body, self._cells = body, cells
        self._entry: Entry | None = None

    def compile(self) -> Entry:
        if self._entry is None:
            with _compiling:
                if self._entry is None:
                    module = Module(self._cells)
                    entry = module.entry(self._body)
                    module.compile()
                    self._entry = entry
        return self._entry

    def ir(self) -> str:
        """The code as it is staged, before LLVM optimises it."""
        with _compiling:
            module = Module(self._cells)
            module.entry(self._body)
            return str(module.ir)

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
        return Span(Address(current().ir.args[0]) + 8 * self._index, 8)

    @property
    def value(self) -> Int:
        return self._place().get(0)

    @value.setter
    def value(self, value: Int) -> None:
        self._place().set(0, value)

    @property
    def held(self) -> int:
        return self._cells.words[self._index]

    @held.setter
    def held(self, number: int) -> None:
        self._cells.words[self._index] = number


def _staged(arguments: Sequence[object]) -> list[ir.Value]:
    values = [
        part for item in arguments for part in ((item.address, item.length) if isinstance(item, Span) else [item])
    ]
    return [value.ir for value in values if isinstance(value, Value)]


def _signature(arguments: Sequence[object]) -> Hashable:
    return tuple(Span if isinstance(a, Span) else str(a.ir.type) if isinstance(a, Value) else a for a in arguments)


def routine(body: Callable[P, Int | None]) -> Callable[P, Int]:
    """Write a staged function once in each module, and call it, instead of repeating it at each use.

    Pass arguments by position. Those that are not staged must be hashable, and select a specialisation.
    """

    @wraps(body)
    def caller(*arguments: Any) -> Int:
        module, key = current().module, (body, _signature(arguments))
        if key not in module.routines:
            module.routines[key] = module.define(body.__qualname__, arguments, body)
            module.routines[key].linkage = "internal"
        return Int(builder().call(module.routines[key], [current().ir.args[0], *_staged(arguments)]))

    return caller  # type: ignore[return-value]


def shared(body: Callable[P, Int | None]) -> Callable[P, Int]:
    """As `routine`, but compiled once in the process and never inlined. For large or rarely run code with no cells."""
    compiled: dict[Hashable, tuple[str, Module]] = {}

    @wraps(body)
    def caller(*arguments: Any) -> Int:
        key = _signature(arguments)
        with _compiling:
            if key not in compiled:
                module = Module()
                name = module.define(body.__qualname__, arguments, body).name
                module.compile()
                binding.add_symbol(name, module.address_of(name))
                compiled[key] = name, module
        return Int(call(compiled[key][0], WORD, POINTER(None), *_staged(arguments)))

    return caller  # type: ignore[return-value]
