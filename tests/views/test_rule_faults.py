"""What is refused in Python rules, and where."""

import pytest

from postline.views.faults import ProgramError
from postline.views.sql import compile_program
from postline.views.sql.versions import Version

VIEWS = """
CREATE STREAM s (k TEXT, n BIGINT, d DECIMAL(9, 2), x DOUBLE) WITH (common_key = k);
CREATE STREAM keyless (n BIGINT);
CREATE WINDOW rates (n BIGINT PRIMARY KEY, d DECIMAL(9, 2));
CREATE OUTPUT WINDOW w (k TEXT, n BIGINT, d DECIMAL(9, 2) NOT NULL, PRIMARY KEY (k, n)) WITH (common_key = k);
CREATE OUTPUT STREAM o (d DECIMAL(9, 2));
"""
HEADING = """import random
from decimal import Decimal
from postline.views.rules import Reject, rule
TWICE = 1
TWICE = 2
def again(n):
    return again(n)
"""


def fault_of(rules, views=VIEWS):
    with pytest.raises(ProgramError) as raised:
        compile_program({"views.sql": views, "rules.py": HEADING + rules})
    [fault] = raised.value.faults
    return fault.text_of_line[fault.column - 1 :][: fault.length], fault.message


@pytest.mark.parametrize(
    ("body", "at", "words"),
    [
        ("'é'; print(r)", "print(r)", "Calling print is not compiled"),
        ("n = random.random()", "random.random()", "Calling random.random"),
        ("n = [1]", "[1]", "Use a tuple"),
        ("with r: pass", "with r: pass", "kind of statement"),
        ("return; yield", "yield", "Generators"),
        ("raise ValueError('no')", "raise ValueError('no')", "raise Reject"),
        ("n = TWICE", "TWICE", "Only running the file"),
        ("n = Decimel(1)", "Decimel", "Did you mean Decimal?"),
        ("again(1)", "again(n)", "calls itself"),
        ("n = r.nn", "r.nn", "s has no column nn"),
        ("n = r.n / 2", "r.n / 2", "makes a float"),
        ("n = r.d / 3 * 3", "r.d / 3 * 3", "Divide last"),
        ("n = r.d * 0.5", "r.d * 0.5", 'Decimal("0.5")'),
        ("n = (r.d or 1) // 2", "(r.d or 1) // 2", "An int divides otherwise"),
        ("n = Decimal(r.x)", "Decimal(r.x)", "not a float"),
        ("n = str(r.d)", "str(r.d)", "Making text of a Decimal"),
        ("n = r.k.upper()", "r.k.upper()", "Use UPPER in a view"),
        ("n = r.k == 1", "r.k == 1", "Comparing a str with an int"),
        ("n = r.k or 1", "r.k or 1", "may be a str or an int"),
        ("if r.n: n = 1\n    o.post(d=n)", "n", "may have no value"),
        ("n = r.d\n    while n: n *= r.d", "n *= r.d", "Round a factor"),
        ("o.post(d=r.d / 100)", "o.post(d=r.d / 100)", "d has 2 places, and this value can have 4"),
        ("o.post(d=r.x)", "o.post(d=r.x)", "not a float"),
        ("w.insert(n=1)", "w.insert(n=1)", "leaves out d"),
        ("w.insert(k='B', n=1, d=1)", "w.insert(k='B', n=1, d=1)", "comes from the record"),
        ("w.get()", "w.get()", "get(n)"),
        ("w.first().n = 2", "w.first().n = 2", "part of the key"),
        ("w.delete(rates.first())", "w.delete(rates.first())", "not a row of w"),
        ("rates.upsert(n=1)", "rates.upsert(n=1)", "Declare it OUTPUT"),
        ("r.n = 1", "r.n = 1", "Only a row of a window"),
        ("n = " + "-" * 70 + "1", "-" * 11 + "1", "60 inside one another"),
    ],
)
def test_what_is_outside_the_subset_is_located_and_names_the_exit(body, at, words):
    place, message = fault_of(f'@rule(on="s")\ndef f(r, w, o, rates):\n    {body}')
    assert (place, words in message, "compiled=False" in message) == (at, True, True), message


@pytest.mark.parametrize(
    ("rules", "at", "words"),
    [
        ("def f(:", ":", "This is not Python"),
        ("break", "b", "This is not Python"),
        ("@rule\ndef f(r): pass", "rule", 'Write @rule(on="stream")'),
        ('@other.rule(on="s")\ndef f(r): pass', "other.rule", "from postline.views.rules import rule"),
        ('@rule(on="ss")\ndef f(r): pass', '"ss"', "Did you mean s?"),
        ('@rule(on="w")\ndef f(r): pass', '"w"', 'on="changes(w)"'),
        ('@rule(on="s")\ndef f(r, ww): pass', "ww", "named ww"),
        ('@rule(on="s")\ndef f(r, keyless): pass', "keyless", "is an INPUT"),
        ('@rule(on="keyless")\ndef f(r, w): pass', "w", "Give keyless a common_key"),
        ('@rule(on="o")\ndef f(r, o): o.post()', '"o"', "max_depth"),
        ('@rule(on="changes(w)", compiled=False)\ndef f(r, w): pass', '"changes(w)"', "max_depth"),
        ("X = " + "-" * 300 + "1", "-" * 102 + "1", "200 levels"),
        ("random.seed(1)", "random.seed(1)", "would never run"),
    ],
)
def test_a_rule_that_does_not_fit_its_program(rules, at, words):
    place, message = fault_of(rules)
    assert (place, words in message) == (at, True), message


@pytest.mark.parametrize(
    ("rules", "call", "at", "words"),
    [
        ("def f(a, b): return a", "f(n)", "f(n)", "missing a required argument: 'b'"),
        ("def f(a): return a, a", "f(n)", "f(n)", "returns a tuple"),
        ("def f(a): return a.real", "f(n)", "a.real", "compiled=False"),
        ("def sign(a): return a", "sign(n)", "sign(n)", "in SQL itself"),
    ],
)
def test_a_function_that_sql_cannot_call(rules, call, at, words):
    place, message = fault_of(rules, f"{VIEWS} CREATE VIEW v AS SELECT {call} AS y FROM s;")
    assert (place, words in message) == (at, True), message


def test_helpers_that_multiply_are_refused_quickly():
    helpers = "".join(f"def h{n + 1}(x): return h{n}(x) + h{n}(x)\n" for n in range(16))
    assert "20,000 operations" in fault_of(f'def h0(x): return x\n{helpers}@rule(on="s")\ndef f(r): h16(r.n)')[1]


def test_a_unit_changes_with_the_code_that_it_uses_and_no_other():
    files = {
        "views.sql": VIEWS + "CREATE VIEW v AS SELECT twice(n) AS n FROM s;",
        "rules/a.py": 'from postline.views.rules import rule\nfrom .b import fee\n@rule(on="s")\n'
        "def f(r, o):\n    o.post(d=fee())",
        "rules/b.py": "RATE = 1\ndef fee():\n    return RATE\ndef twice(n):\n    return 2 * n",
    }

    def changed(old, new):
        before, after = Version(files), Version({name: text.replace(old, new) for name, text in files.items()})
        names = {unit.name for unit, words in before.words.items() if after.words[unit] != words}
        return names, before.compile().fingerprint != after.compile().fingerprint

    assert changed("RATE = 1", "RATE = 2") == ({"f"}, True)
    assert changed("2 * n", "3 * n") == ({"v"}, True)
    assert changed("import rule", "import Reject, rule") == (set(), True)
    assert changed("    return RATE", '    """Flat."""\n\n    return (RATE)  # For now.') == (set(), False)
