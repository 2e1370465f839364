"""The first seeds of every target."""

import pytest

from tests.fuzz_inputs.targets import TARGETS, case, is_taken


@pytest.mark.parametrize("name", TARGETS)
def test_mangled_input_is_taken_or_refused_in_words(tmp_path, name):
    target = TARGETS[name](tmp_path)
    assert any(is_taken(target, sample) for sample in target.samples)
    for seed in range(20):
        is_taken(target, case(target, seed))
