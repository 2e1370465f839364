"""Python rules in the engine: compiled code against the same text run as an exit, and what only one of them does."""

from datetime import timedelta
from decimal import Decimal
from functools import cache
from pathlib import Path
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postline.daemon.testing import Driver
from postline.views.excerpts import gates
from postline.views.explain.elements import describe
from postline.views.explain.listing import listing
from postline.views.explain.refusals import refusals
from postline.views.faults import ProgramError
from postline.views.functions import site, statements
from postline.views.sql import compile_program
from postline.views.staging import compile_quickly
from tests.views.random_rules import VIEWS, both_ways, compare, random_record, random_rule

EXAMPLES = Path(__file__).parents[2] / "examples"
IMPORTS = "from decimal import Decimal\nfrom postline.views.rules import Reject, rule\n"


@pytest.fixture(autouse=True)
def quickly():
    with compile_quickly():
        yield


def driver_of(views, rules, files=None, **options):
    return Driver(compile_program({"views.sql": views, "rules.py": IMPORTS + rules, **(files or {})}), **options)


def values(driver, name):
    return [tuple(row.values()) for row in driver.rows(name)]


@cache
def example(name):
    return both_ways(*((EXAMPLES / name / file).read_text() for file in ("views.sql", "rules.py")))


@pytest.mark.parametrize("seed", range(3))
def test_a_random_rule_equals_its_exit(seed):
    drivers, chance = both_ways(VIEWS, random_rule(seed, 6)), Random(seed)
    assert sum(compare(drivers, [random_record(chance, 6) for _ in range(40)]) for _ in range(3)) > 40


TRADE = st.tuples(st.sampled_from("AB"), st.integers(-30, 30).filter(bool), st.integers(1, 99_999))
SPLIT = st.tuples(st.integers(1, 3), st.integers(1, 3))


@settings(max_examples=40)
@given(st.lists(st.lists(TRADE, min_size=1, max_size=12) | SPLIT, max_size=6))
def test_fifo_equals_its_exit_and_loses_no_cent(steps):
    results, cash = [], Decimal(0)
    for driver in example("fifo"):
        driver.reset()
        verdicts, cash, numbers = [], Decimal(0), iter(range(100))
        for step in steps:
            if isinstance(step, tuple):
                verdicts += driver.post("splits", {"symbol": "S", "new_shares": step[0], "old_shares": step[1]})
                continue
            trades = [
                {"id": next(numbers), "account": account, "symbol": "S", "quantity": n, "price": Decimal(cents) / 100}
                for account, n, cents in step
            ]
            verdicts += driver.post("trades", *trades)
            cash -= sum(trade["quantity"] * trade["price"] for trade in trades)
        results.append([verdicts, *(driver.rows(name) for name in ("lots", "realised", "positions", "profits"))])
    assert results[0] == results[1]
    _, lots, realised, *_ = results[0]
    assert sum(row["profit"] for row in realised) == cash + sum(lot["cost"] for lot in lots)


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.sampled_from("ddddaos"), st.sampled_from("AB"), st.sampled_from([0, 1, 2, 900])), max_size=25)
)
def test_the_patterns_equal_their_exits(steps):
    results = []
    for driver in example("patterns"):
        driver.reset()
        moment, verdicts = driver.now - timedelta(days=99), []
        for number, (kind, name, minutes) in enumerate(steps):
            moment += timedelta(minutes=minutes)
            stream = {"o": "orders", "s": "shipments"}.get(kind, "attempts")
            record = {"card": name, "order_id": name, "approved": kind == "a", "ts": moment}
            verdicts += driver.post(stream, record | {"id": name if kind == "o" else number})
        driver.advance(timedelta(days=2))
        results.append([verdicts, driver.rows("alerts"), driver.rows("unshipped")])
    assert results[0] == results[1]
    assert results[0][2] == []


CHAIN = """
CREATE STREAM s (k TEXT, what TEXT NOT NULL, n BIGINT NOT NULL) WITH (common_key = k);
CREATE WINDOW known (n BIGINT PRIMARY KEY);
CREATE OUTPUT WINDOW w (k TEXT, n BIGINT, note TEXT, PRIMARY KEY (k, n)) WITH (common_key = k);
CREATE OUTPUT STREAM down (k TEXT, n BIGINT) WITH (common_key = k, max_depth = 3);
CREATE OUTPUT STREAM seen (n BIGINT, total BIGINT);
CREATE VIEW total AS SELECT COUNT(*) AS held FROM w;
CREATE LOCAL VIEW waits AS SELECT d.n FROM down d JOIN known k ON k.n = d.n WHERE d.n < 0;
CREATE CHECK not_13 ON w (n <> 13);
"""
CHAIN_RULES = """
@rule(on="s")
def first(record, w, down):
    w.upsert(n=record.n)
    if record.what == "grow":
        for row in w:
            if row.n < record.n + 3:
                w.upsert(n=row.n + 1, note="ahead")
            w.upsert(n=-row.n, note="behind")
            w.delete(row)
    elif record.what == "down":
        down.post(n=record.n)
    elif record.what == "refuse":
        raise Reject(f"{record.n} is refused")
    while record.what == "spin" and record.n:
        pass

@rule(on="down")
def second(record, down, total, seen):
    seen.post(n=record.n, total=total.get().held)
    if record.n > 0:
        down.post(n=record.n - 1)
"""


@pytest.fixture(scope="module", params=["compiled", "exit"])
def chain(request):
    with pytest.MonkeyPatch.context() as patch, compile_quickly():
        patch.setattr(site, "FAN_OUT_ROWS_MAX", 10_000)
        rules = (
            CHAIN_RULES if request.param == "compiled" else CHAIN_RULES.replace('")\ndef', '", compiled=False)\ndef')
        )
        return driver_of(CHAIN, rules, capacity=1)


def send(driver, *records):
    return [str(each) for each in driver.post("s", *({"k": "A", "what": what, "n": n} for what, n in records))]


def test_a_loop_meets_rows_that_it_inserts_ahead_and_not_those_behind(chain):
    chain.reset()
    chain.post("s", {"k": "B", "what": "", "n": 2})
    assert send(chain, ("grow", 1)) == ["posted"]
    assert values(chain, "w") == [*(("A", -n, "behind") for n in (4, 3, 2, 1)), ("B", 2, None)]


def test_posts_reach_views_and_rules_in_the_same_event_as_deep_as_allowed(chain):
    chain.reset()
    assert send(chain, ("down", 3), ("down", 4)) == ["posted", "rejected too_deep"]
    assert values(chain, "seen") == [(3, 1), (2, 1), (1, 1), (0, 1)]


def test_an_event_that_does_not_post_leaves_nothing(chain):
    chain.reset()
    verdicts = send(chain, ("", 1), ("refuse", 2), ("grow", 13), ("down", -5), ("", 3))
    assert verdicts == ["posted", "rejected raised", "posted", "parked", "posted"]
    assert send(chain, ("", 13)) == ["rejected check_failed"]
    assert str(*chain.post("s", {"what": "", "n": 1})) == "rejected bad_value"
    assert chain.rejects()[0]["reason"] == "in first, 2 is refused"
    before = values(chain, "w")
    assert {2, 13}.isdisjoint(n for _, n, _ in before)
    chain.post("known", {"n": -5})
    assert values(chain, "seen") == [(-5, len(before))]


@pytest.mark.parametrize("chain", ["compiled"], indirect=True)
def test_an_endless_loop_rejects_its_event(chain):
    chain.reset()
    assert send(chain, ("spin", 1), ("", 2)) == ["rejected too_large", "posted"]
    assert values(chain, "w") == [("A", 2, None)]


def test_explain_tells_of_rules():
    program = compile_program({"views.sql": CHAIN, "rules.py": IMPORTS + CHAIN_RULES})
    described = {each.name: each for each in describe(program)}
    assert described["seen"].posted_from == ["down by the rule second (which reads total)"]
    assert "by (k), in order of key" in described["w"].indexes
    found = {(each.verdict, each.element, each.when) for each in refusals(program) if "s" in each.inputs}
    assert {("raised", "first", "... is refused"), ("parked", "waits", "known has no row for it")} <= found
    assert "Python rule first(w, down) on s" in listing(program)
    fifo = example("fifo")[0].program  # It reads a row only once it has seen that there is one.
    assert [each.when for each in refusals(fifo) if "None" in each.when] == []


def test_functions_are_called_from_sql(monkeypatch):
    monkeypatch.setattr(statements, "COMPUTED_TEXT_BYTES_MAX", 1 << 20)
    views = """
    CREATE STREAM s (k TEXT, n BIGINT);
    CREATE VIEW v AS SELECT STEPS(n) AS steps, TRY(third(n)) AS third, one() AS one, grown(k) AS k FROM s;
    CREATE VIEW held WITH (retention_rows = 2) AS SELECT n FROM s;
    CREATE VIEW totals AS SELECT third(COUNT(*)) AS third FROM held WHERE n > 0;
    """
    rules = """
from .more import THREE

def steps(n):
    if n is None:
        return None
    if n < 0:
        raise Reject("it is negative")
    count = 0
    while n != 1:
        n, count = 3 * n + 1 if n % 2 else n // 2, count + 1
    return count

def third(n: Decimal):
    return round(THREE / n, 2)

def one():
    return 1

def grown(text):
    while text and text.startswith("!"):
        text += "!"
    return text
"""
    driver = driver_of(views, rules, {"rules/more.py": "THREE = 3"}, capacity=1)
    verdicts = driver.post("s", {"n": 27}, {"n": -1}, {"n": 0}, {"k": "!"}, {"k": "a"})
    assert [each.code for each in verdicts] == [None, "raised", "too_large", "too_large", None]
    assert values(driver, "v") == [(111, Decimal("0.11"), 1, None), (None, None, 1, "a")]
    assert values(driver, "totals") == [(Decimal(3),)]
    driver.post("s", {})  # The last row expires, which cannot be refused.
    assert values(driver, "totals") == [(None,)]


def test_an_exit_is_called_once_for_each_record_and_its_exception_rejects_one_event(tmp_path):
    views = """
    CREATE STREAM s (n BIGINT);
    CREATE OUTPUT WINDOW w (n BIGINT PRIMARY KEY, note TEXT, amount DECIMAL(4, 2)) WITH (retention_rows = 2);
    CREATE OUTPUT STREAM gone (n BIGINT);
    CREATE CHECK not_2 ON gone (n <> 2);
    """
    rules = """
import sys
from .notes import note

@rule(on="s", compiled=False)
def arrive(record, w):
    note(f"s{record.n}")
    w.insert(n=record.n, note="x" * 100 * record.n, amount={5: 0.5, 6: Decimal("0.001"), 7: 100}.get(record.n))
    if record.n == 8:
        sys.exit(1)
    1 / (record.n - 3)

@rule(on="changes(w)", compiled=False)
def leave(change, gone):
    if change._op == "expire":
        note(f"w{change.n}")
        gone.post(n=change.n)
"""
    notes = f"def note(word):\n    with open({str(tmp_path / 'calls')!r}, 'a') as file:\n        print(word, file=file)"
    driver = driver_of(views, rules, {"rules/notes.py": notes}, capacity=1)
    verdicts = driver.post("s", *({"n": n} for n in range(1, 11)))
    assert " ".join(each.code or "-" for each in verdicts) == "- - raised - raised bad_value arithmetic raised - -"
    assert (tmp_path / "calls").read_text().replace("\n", " ") == "s1 s2 s3 s4 w1 s5 s6 s7 s8 s9 w2 s10 w4 "
    assert values(driver, "gone") == [(1,), (4,)]
    assert 'rules.py", line 13, in arrive\n    1 / (record.n - 3)' in verdicts[2].reason
    assert verdicts[2].reason.endswith("ZeroDivisionError: division by zero")
    assert "exits.py" not in verdicts[2].reason


def test_only_an_exit_imports_the_file():
    views, rules = (
        "CREATE STREAM s (n BIGINT);",
        'import no_such_library\n@rule(on="s")\ndef check(record): assert record.n',
    )
    assert [str(each) for each in driver_of(views, rules).post("s", {"n": 1}, {"n": 0})] == [
        "posted",
        "rejected raised",
    ]
    program = compile_program({"views.sql": views, "rules.py": IMPORTS + rules.replace('"s"', '"s", compiled=False')})
    with pytest.raises(ProgramError, match=r"(?s)rules.py:3:1: The exit check cannot be imported.*no_such_library"):
        Driver(program)


def test_the_manuals_rule_and_a_gate_behind_it():
    manual = (EXAMPLES.parent / "docs" / "rules.md").read_text()
    views, rules = (manual.split(f"```{kind}\n")[1].split("```")[0] for kind in ("sql", "python"))
    views += """
    CREATE STREAM buys (account TEXT, number BIGINT, quantity BIGINT);
    INSERT INTO lots SELECT * FROM buys;
    CREATE CHECK is_open ON taken (lot > 0);
    """
    driver = driver_of(views, rules)
    driver.post("buys", *({"account": "A", "number": n, "quantity": 5} for n in (2, 1)))
    verdicts = driver.post("sales", {"account": "A", "quantity": 7}, {"account": "A", "quantity": 4})
    assert [each.reason for each in verdicts] == [None, "in sell, A is short by 1"]
    assert (values(driver, "taken"), values(driver, "lots")) == ([("A", 1, 5), ("A", 2, 2)], [("A", 2, 3)])

    excerpt, windows, _ = gates(driver.program, ["taken"])
    judge = Driver(excerpt)
    judge.post("lots as kept", {"account": "A", "number": 0, "quantity": 5})
    assert (windows, str(*judge.post("sales", {"account": "A", "quantity": 1}))) == (["lots"], "rejected check_failed")


def test_a_rule_on_its_own_windows_changes_and_the_types_that_are_rarer():
    views = """
    CREATE STREAM s (n BIGINT, x DOUBLE, d DECIMAL(9, 4));
    CREATE OUTPUT WINDOW w (x DOUBLE PRIMARY KEY, n BIGINT, d DECIMAL(9, 2), b BOOLEAN) WITH (max_depth = 2);
    """
    rules = """
@rule(on="s")
def start(record, w):
    cent = round(Decimal(1), 2)
    w.insert(x=-record.x * 2 / 4, n=record.n, d=record.d.quantize(cent), b=record.x > 0)

@rule(on="changes(w)")
def count_down(change, w):
    if change.n:
        w.get(change.x).n -= 1
"""
    for driver in both_ways(views, IMPORTS + rules):
        records = ({"n": n, "x": x, "d": "1.005"} for n, x in ((2, 3), (3, 1), (0, 0), (0, -0.0)))
        assert [each.code for each in driver.post("s", *records)] == [None, "too_deep", None, "key_exists"]
        assert values(driver, "w") == [(-1.5, 0, Decimal("1.00"), True), (0, 0, Decimal("1.00"), False)]
