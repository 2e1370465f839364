"""Tests of a program, with no broker, no disk and a fake clock: from Python by `Driver`, or as scenario files."""

from postline.daemon.testing.driver import START, Driver, Verdict

__all__ = ["START", "Driver", "Verdict"]
