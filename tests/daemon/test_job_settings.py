"""Faults in [jobs], each at its line."""

import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postline.daemon.configuration import Home, configured
from postline.views.faults import ProgramError
from tests.daemon.job_rig import declared, steps
from tests.fuzz_inputs.mangling import mangled_words

ROOT = Path(__file__).parents[2]


def faults(settings):
    with pytest.raises(ProgramError) as caught:
        declared(Path("p"), settings)
    return [str(fault) for fault in caught.value.faults]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ('shedule = "* * * * *"', "Did you mean schedule?"),
        ('schedule = "61 * * * *"', "Bad minute"),
        ('schedule = "* * * * * *"', "It takes five fields"),
        ('schedule = "0 0 31 2 *"', "Bad day-of-month"),
        ('timezone = "Europe/Londn"', "Did you mean Europe/London?"),
        ('timezone = "../../etc/passwd"', "There is no time zone"),
        ('on_file = "*/rates.csv"', "Give a folder and a pattern"),
        ('missed = "some"', "This must be one of all, latest, skip"),
        ("timeout_seconds = 0", "> 0"),
        ("timeout_seconds = nan", "> 0"),
        ('values.date = "today"', "has a value date already"),
        ('values.file = "a.csv"', "kept for the file that `on_file` finds"),
        ('values.PATH = "."', "cannot name a value"),
    ],
)
def test_faults_of_a_job(setting, message):
    (fault,) = faults(steps('a.run = ":"', top=setting))
    assert fault.startswith("p/postline.toml:3:") and message in fault


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ('rnu = "true"', "Did you mean run?"),
        ('after = ["first"]', "A step has one of"),
        ('run = ":", post = "moves"', "A step has one of"),
        ('run = ":", into = "moves"', "This goes with load"),
        ('load = "{file}", into = "moves"', "Only a job with `on_file` has it"),
        ("run = []", "This is empty"),
        ("steps = {}", "Give it a step"),
        ('run = ":", after = ["frist"]', "Did you mean first?"),
        ('run = ":", after = ["it"]', "It would wait for itself: it after it"),
        ('steps = { a = { run = ":", after = ["b"] }, b = { run = ":", after = ["a"] } }', "a after b after a"),
        ('steps.b.steps.c.steps.d.steps.e.run = ":"', "4 levels deep"),
        ("steps = {" + ", ".join(f's{n}.run = ":"' for n in range(200)) + "}", "200 steps"),
        ('steps."../up".run = ":"', "A name has up to 40 letters"),
        ('wait.exclusive = ["a"], steps.b.wait.exclusive = ["b"]', "could deadlock"),
        ('wait.free_disk = "lots"', 'such as "500M"'),
        ('wait.source = "bus"', "no adapter bus with inputs"),
        ('wait.sql = "SELECT balanse > 0 FROM balances"', "Did you mean balance?"),
        ('check = "SELECT true FROM balanses"', "Did you mean balances?"),
        ('check = "SELECT SUM(balance) FROM balances"', "must be true or false"),
        ('check = "DELETE FROM balances"', "one SELECT"),
        ('check = "SELECT \'oops"', "not closed"),
        ('check = "SELECT $dat IS NULL"', "Did you mean date?"),
        ("check = \"SELECT '{date}' IS NULL\"", "In SQL, write $date"),
        ('query = "SELECT 1 AS one", gives = ["two"]', "no column two"),
        ('run = ":", gives = ["total"]', "has a value total already"),
        ('run = ["echo", "{total}"]', "must be after the one that gives total"),
        ('run = ["awk", "{print}"]', "write {{print}}"),
        ('run = "echo {date}"', 'write "$date"'),
        ('run = ["/bin/bash", "-ec", "echo {date}"]', "bash would run date as code"),
        ('run = ["ssh", "host", "cat", "{date}"]', "Put ssh and its host in via"),
        ('run = ["{date}"]', "The program to run cannot be"),
        ('run = ":", error_patterns = ["(oops"]', "not a pattern"),
        ('load = "a.csv"', "into is missing"),
        ('load = "a.csv", into = "balances"', "not an INPUT"),
        ('load = "a.txt", into = "moves"', "does not tell its format"),
        ('load = "a.csv", into = "moves", reading.watch = "."', "no setting watch"),
        ('post = "move", record.amount = 1', "Did you mean moves?"),
        ('post = "moves", record.amuont = 1', "Did you mean amount?"),
        ('post = "moves", record.amount = 0.1', "Put it in quotes"),
        ('export = "balance", to = "b.csv"', "Did you mean balances?"),
        ('export = "balances", to = "b.xlsx"', "must end in .csv"),
        ('export = "transfers", to = "t.csv"', "only a .parquet file"),
        ('export = "journal", to = "b.csv", where = "dai = $date"', "no column dai"),
    ],
)
def test_faults_of_a_step(step, message):
    (fault,) = faults(steps('first = { run = ":", gives = ["total"] }', f"it = {{ {step} }}"))
    assert fault.startswith("p/postline.toml:6:") and message in fault


def test_the_faults_of_all_steps_and_jobs_are_told_together():
    found = faults(steps('a.rnu = ":"', 'b.lode = ":"') + steps('c.run = ["{x}", "{y}"]', job="k") + "[jobs.l]\n")
    assert [fault.split(":")[1] for fault in found] == ["5", "6", "11", "12"]


def example(settings):
    files = {"views.sql": (ROOT / "examples/day_end/views.sql").read_text(), "postline.toml": settings}
    return configured(files, Home(Path("p"), {"WAREHOUSE_PASSWORD": "a long secret"}))


MANUAL = "\n".join(re.findall(r"```toml\n(.*?)```", (ROOT / "docs/jobs.md").read_text(), re.S))


def test_the_manuals_jobs_are_sound():
    assert example(MANUAL).jobs.keys() == set(re.findall(r"\[jobs\.(\w+)", MANUAL)) != set()


@settings(max_examples=25)
@given(st.randoms(use_true_random=True))
def test_mangled_jobs_are_taken_or_refused_in_words(random):
    """Any other exception fails it."""
    with suppress(ProgramError):
        example(mangled_words(random, MANUAL.encode()).decode(errors="replace"))
