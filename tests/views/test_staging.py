"""Wide arithmetic, which LLVM leaves to libraries that the JIT lacks, or cannot do at all on ARM64."""

import struct

import pyarrow as pa
from hypothesis import example, given
from hypothesis import strategies as st
from llvmlite import binding

from postline.views.engine import Engine
from postline.views.sql import compile_program
from postline.views.staging import Kernel, compile_quickly, machine_code, shared


@Kernel
def there_and_back(arguments):
    number, out = arguments.span().load(0, 192), arguments.span()
    out.store(0, (nearest := number.as_float()).to_bits())
    out.store(8, nearest.truncated(192))


@given(st.integers(0, 190).flatmap(lambda bits: st.integers(-(2**bits), 2**bits)))
@example(2**100 + 2**47)
@example(2**100 + 2**47 + 1)
def test_wide_integers_and_doubles_convert_as_in_python(number):
    out = pa.allocate_buffer(32)
    there_and_back(number.to_bytes(24, "little", signed=True), out)
    assert struct.unpack_from("d", out)[0] == float(number)
    assert int.from_bytes(out[8:], "little", signed=True) == int(float(number))


def test_code_that_was_compiled_quickly_is_optimised_before_it_runs_outside_the_block(monkeypatch):
    optimised = []
    make = machine_code._object_file
    monkeypatch.setattr(machine_code, "_store", None)
    monkeypatch.setattr(machine_code, "_object_file", lambda *given: optimised.extend(given[2][:1]) or make(*given))
    double = shared(lambda number: number * 2)
    kernel = Kernel(lambda arguments: double(arguments.span().length))
    with compile_quickly():
        assert (kernel(b"abc"), len(optimised)) == (6, 0)
    assert (kernel(b"abcd"), len(optimised)) == (8, 2)
    assert (kernel(b"a"), len(optimised)) == (2, 2)


def test_the_pass_compiles_for_arm64_and_needs_no_compiler_library():
    sql = """
        CREATE STREAM s (a DECIMAL(38,2), b DECIMAL(38,4), x DOUBLE, t TEXT);
        CREATE VIEW v AS SELECT t, SUM(ROUND(a * b / b, 2)) AS p, SUM(CAST(x AS DECIMAL(38,2))) AS q,
            SUM(CAST(a AS DOUBLE) * x) AS r, SUM(a % 7) AS m FROM s GROUP BY t;
    """
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine(opt=2)
    code = binding.parse_assembly(Engine(compile_program({"views.sql": sql})).ir())
    code.triple, code.data_layout = machine.triple, str(machine.target_data)
    assembly = machine.emit_assembly(code)
    assert "umulh" in assembly
    assert "bl\t__" not in assembly
