"""The operator benchmark divides by the rows that an event changes, so it must count them rightly."""

import pytest

from benchmarks.operator_cases import CASES, DAY_END, hundred_views
from benchmarks.operators import Run
from postline.views.sql import compile_program


@pytest.mark.parametrize(("title", "rows"), [("Keyed SUM", 1), ("allocate over ten", 10), ("Retention", 2)])
def test_the_rows_that_an_event_changes(title, rows):
    (case,) = (case for case in CASES if case.title == title)
    assert Run(case, 100).rows_an_event() == rows


@pytest.mark.parametrize("case", [*CASES, DAY_END], ids=lambda case: case.title)
def test_a_case_gives_records_for_all_its_inputs(case):
    program = compile_program({"views.sql": case.sql.replace("{keys}", "1000")})
    assert {element.name for element in program.inputs} == {*case.fill, *case.timed}


def test_the_program_whose_compiling_is_timed_has_a_hundred_views():
    program = compile_program({"views.sql": hundred_views()})
    assert len({element.title for element in program.elements}) - len(program.inputs) == 100
