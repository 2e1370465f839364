"""Each example's scenarios, as a user runs them."""

import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", sorted({path.parent.name for path in EXAMPLES.glob("*/*.scenario")}))
def test_the_scenarios_pass(name):
    command = [Path(sys.executable).with_name("postline"), "test", EXAMPLES / name]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{len(list((EXAMPLES / name).glob('*.scenario')))} passed" in done.stdout
