"""Each promise in docs/guarantees.md names a test, and each test that it names exists."""

import re
from pathlib import Path

TESTS = Path(__file__).parent
PAGE = (TESTS.parent / "docs" / "guarantees.md").read_text()


def test_the_tests_that_the_page_names_exist():
    defined = {name for path in TESTS.rglob("test_*.py") for name in re.findall(r"def (test_\w+)", path.read_text())}
    assert set(re.findall(r"`(test_\w+)`", PAGE)) - defined == set()


def test_each_promise_names_a_test():
    tables = re.findall(r"\| Promise \| Tests \|\n\|---\|---\|\n((?:\|.*\n)+)", PAGE)
    promises = [row for table in tables for row in table.splitlines()]
    assert promises and [row for row in promises if "`test_" not in row] == []
