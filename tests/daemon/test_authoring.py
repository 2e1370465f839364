"""The test driver, scenario files, and the examples of docs/authoring.md."""

import re
import shlex
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest

from postline.daemon.cli import main
from postline.daemon.errors import UserError
from postline.daemon.testing import Driver, ScenarioFailed, Verdict, run_scenario

SQL = """
CREATE STREAM moves (id TEXT PRIMARY KEY, account TEXT, amount DECIMAL(9,2), ts TIMESTAMP) WITH (event_time = ts);
CREATE WINDOW accounts (account TEXT PRIMARY KEY, note TEXT, is_open BOOLEAN, opened DATE);
CREATE VIEW journal AS SELECT id, amount FROM moves JOIN accounts USING (account);
CREATE LOCAL VIEW pipe AS SELECT id FROM moves;
CREATE VIEW recent WITH (retention = INTERVAL '1 day') AS SELECT id FROM moves;
CREATE VIEW hourly WITH (emit = 'final') AS SELECT date_trunc('hour', ts) AS hour, COUNT(*) AS n FROM moves GROUP BY 1;
CREATE CHECK positive ON moves (amount > 0);
"""
ACCOUNT = '> accounts {"account": "a"}\n'


@pytest.fixture(scope="module")
def compiled():
    return Driver(SQL, capacity=1)


@pytest.fixture
def driver(compiled):
    compiled.reset()
    return compiled


def move(name, amount=1, ts=datetime(2026, 3, 1, 10, 30, tzinfo=UTC)):
    return {"id": name, "account": "a", "amount": amount, "ts": ts}


def test_each_record_gets_its_verdict_and_a_restart_loses_nothing(driver):
    verdicts = driver.post("MOVES", move("1", Decimal("1E+1")), "not JSON\n\n{}\n")
    assert list(map(str, verdicts[:2])) == ["parked", "rejected unreadable"]
    assert (verdicts[2].event, verdicts[2].code, "id is missing" in verdicts[2].reason) == (2, "bad_value", True)
    engine = driver.engine
    driver.restart()
    assert driver.engine is not engine
    assert [each["original"] for each in driver.rejects()] == ["not JSON", "{}"]
    assert [each["event"] for each in driver.parked()] == [0]
    assert driver.post("accounts", {"account": "a", "opened": date(2026, 1, 2)}) == [Verdict(3)]
    assert (driver.retried, driver.parked()) == ([Verdict(0)], [])
    assert driver.rows("journal") == [{"id": "1", "amount": Decimal(10)}]
    driver.reset()
    assert (driver.rows("journal"), driver.rows("accounts"), driver.rejects()) == ([], [], [])


def test_only_the_test_moves_the_clock(driver):
    driver.set_time("2026-03-01T11:30+01:00")
    driver.post("accounts", {"account": "a"})
    driver.post("moves", move("1"))
    driver.advance(timedelta(minutes=29))
    assert (driver.rows("hourly"), driver.now) == ([], datetime(2026, 3, 1, 10, 59, tzinfo=UTC))
    driver.set_time("2026-03-02 10:29:59.999999")
    assert ([row["n"] for row in driver.rows("hourly")], driver.rows("recent")) == ([1], [{"id": "1"}])
    driver.advance(timedelta(microseconds=1))
    assert driver.rows("recent") == []
    with pytest.raises(UserError, match="cannot go back"):
        driver.set_time("2026-03-01")


def test_a_scenario_that_holds_passes(driver, tmp_path):
    (path := tmp_path / "a.scenario").write_bytes(
        b"""
> accounts {"account": "a", "note": "x -> y | it's", "is_open": true}\r
> accounts {"account": "b",
    "note": "NULL"} -> posted
> accounts {"account": "c", "note": ""}
? Accounts: NOTE | is_open
    'x -> y | it''s' | true
# Between rows.
    'NULL'           | NULL
    ''               | NULL
> moves {"id": "1", "account": "a", "amount": 0} -> rejected
> moves {"id": "2", "account": "a", "amount": 2, "ts": "2026-03-01T10:00:00Z"}
? /rejects: code
    check_failed
? /parked: event
? hourly: n
! finish
? hourly: hour | n
    2026-03-01T10:00:00Z | 1
! advance 23 hours 60 minutes
? recent: id
"""
    )
    run_scenario(driver, path)
    assert driver.rows("journal") == [{"id": "2", "amount": 2}]


@pytest.mark.parametrize(
    ("steps", "line", "words"),
    [
        ('> moves {"id": "1", "account": "a", "amount": 0}', 2, "wanted: posted\n  got:    rejected check_failed: "),
        ('> moves {"id": "1", "account": "a", "amount": 0} -> rejected bad_value', 2, "wanted: rejected bad_value"),
        ("? accounts: account\n  b", 2, "wanted: b\n  got:    a"),
        ("? accounts: account\n  a\n  a", 2, "wanted: a\n  got:    (nothing more)\n  besides 1 as wanted"),
        ("? accounts: note\n  'NULL'", 2, "wanted: 'NULL'\n  got:    NULL"),
        ("\n? accounts: account", 3, "got:    a"),
        ("? journal: amont", 2, "Did you mean amount?"),
        ("? journl: id", 2, "Did you mean journal?"),
        ("? pipe: id", 2, "only with --show-local"),
        ("? moves: id", 2, "input stream"),
        ("? accounts", 2, "Name a view and its columns"),
        ("? accounts: account\n  a | b", 3, "This row has 2"),
        ("> journal {}", 2, "not an input"),
        ("> moves", 2, "give a record"),
        ("> moves {} -> parkd", 2, "Did you mean parked?"),
        ("! kill", 2, "Use ! restart"),
        ("! time noon", 2, "ISO 8601"),
        ("! time 2026-01-01", 2, "cannot go back"),
        ("! advance 1 month", 2, "whole numbers"),
        ("! advance 9999999 days", 2, "year 9999"),
        (f"! advance {'9' * 5000} days", 2, "year 9999"),
        ("accounts {}", 2, "A step starts with"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_failure_gives_its_line(driver, tmp_path, steps, line, words):
    (path := tmp_path / "a.scenario").write_text(ACCOUNT + steps)
    with pytest.raises(ScenarioFailed, match=f"^{re.escape(str(path))}:{line}: ") as caught:
        run_scenario(driver, path)
    assert words in str(caught.value)


def test_the_command_passes_only_if_something_was_checked_and_all_held(tmp_path, capsys):
    assert main(["init", str(tmp_path)]) == 0
    starter = tmp_path / "transfers.scenario"
    (tmp_path / "again.scenario").write_text(starter.read_text())
    (tmp_path / "idle.scenario").write_text("# Nothing yet.\n! restart\n")
    (tmp_path / "latin.scenario").write_bytes(b"# caf\xe9")
    (tmp_path / "escape.scenario").write_text("? \x1b[2J: a")
    assert main(["test", str(tmp_path)]) == 3
    said = capsys.readouterr().out
    assert said.endswith(f"ok   {starter}\n2 passed, 3 failed\n")
    assert ("checks nothing" in said, "not UTF-8" in said, "\x1b" in said) == (True, True, False)
    for path in tmp_path.glob("*.scenario"):
        path.unlink()
    assert main(["test", str(tmp_path)]) == 1
    assert "no *.scenario file" in capsys.readouterr().err


def test_the_manual_s_examples_run(tmp_path, monkeypatch, capsys):
    manual = (Path(__file__).parents[2] / "docs" / "authoring.md").read_text()
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", manual, re.DOTALL | re.MULTILINE)
    assert {kind for kind, _ in blocks} == {"sql", "text", "console", "python"}
    for kind, text in blocks:
        first, _, rest = text.partition("\n")
        if kind == "console":
            assert (main(shlex.split(first)[2:]), capsys.readouterr().out) == (0, rest)
        elif kind == "python":
            exec(text, defined := {})
            [test] = [value for name, value in defined.items() if name.startswith("test_")]
            test()
        else:
            (path := Path(first.split()[1])).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
