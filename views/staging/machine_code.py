"""From LLVM's assembly language to code that is loaded in this process. One thread at a time may make some."""

import hashlib
from functools import cache
from typing import Any, Protocol

from llvmlite import binding

_PASSES = ("simplify_cfg", "sroa", "instruction_combine", "simplify_cfg")


class CodeStore(Protocol):
    """Keeps object files by a digest of all that they were made from. It may forget any, and never fails."""

    def get(self, digest: str) -> bytes | None: ...

    def put(self, digest: str, code: bytes) -> None: ...


_store: CodeStore | None = None


def keep_code_in(store: CodeStore | None) -> None:
    """From now on, for the whole process."""
    global _store
    _store = store


@cache
def _host() -> tuple[Any, str, str]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target, binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()


class MachineCode:
    def __init__(self, text: str, *, is_optimised: bool) -> None:
        target, cpu, features = _host()
        machine = target.create_target_machine(cpu=cpu, features=features, opt=2 * is_optimised, jit=True)
        heading = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
        passes = _PASSES * is_optimised
        recipe = repr((binding.llvm_version_info, cpu, features, passes, heading))
        self._digest = hashlib.sha256((recipe + text).encode()).hexdigest()
        if (code := _store and _store.get(self._digest)) is None:
            code = _object_file(heading + text, machine, passes)
            if _store:
                _store.put(self._digest, code)
        self._code = code  # The engine reads it where it lies.
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(heading), machine)
        self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address_of(self, name: str) -> int:
        return int(self._engine.get_function_address(name))

    def export(self, name: str) -> str:
        """Let later code call a function, by the name that this gives. That changes whenever the function does."""
        binding.add_symbol(symbol := f"{name}.{self._digest[:32]}", self.address_of(name))
        return symbol


def _object_file(text: str, machine: binding.TargetMachine, passes: tuple[str, ...]) -> bytes:
    """Staging has already specialised and inlined. LLVM's full pipeline takes ten times as long, to gain little."""
    module = binding.parse_assembly(text)
    module.verify()
    if passes:
        manager = binding.create_new_module_pass_manager()
        for name in passes:
            getattr(manager, f"add_{name}_pass")()
        manager.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=2)))
    return bytes(machine.emit_object(module))
