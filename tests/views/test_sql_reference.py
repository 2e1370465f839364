"""The examples in the language reference make one program, and its scenarios pass."""

import re
from pathlib import Path

from postline.daemon.testing import Driver, run_scenario

REFERENCE = (Path(__file__).parents[2] / "docs/language.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", REFERENCE, re.DOTALL)


def test_the_scenarios_of_the_reference(tmp_path):
    driver, scenarios = Driver("".join(blocks("sql"))), blocks("text")
    assert scenarios
    for number, scenario in enumerate(scenarios):
        (path := tmp_path / f"{number}.scenario").write_text(scenario)
        driver.reset()
        run_scenario(driver, path)
