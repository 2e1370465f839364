"""Tests of a program, with no broker, no disk and a fake clock: from Python by `Driver`, or as scenario files."""

from postline.daemon.testing.driver import START, Driver, Verdict
from postline.daemon.testing.scenarios import ScenarioFailed, run_scenario

__all__ = ["START", "Driver", "ScenarioFailed", "Verdict", "run_scenario"]
