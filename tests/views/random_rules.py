"""Random Python rules in the compiled subset, and a comparison of each with the same text run as an exit.

python -m tests.views.random_rules FIRST_SEED COUNT
"""

import random
import sys

from postline.daemon.testing import Driver
from postline.views.faults import ProgramError
from postline.views.sql import compile_program
from postline.views.staging import compile_quickly

VIEWS = """
CREATE STREAM s (k TEXT NOT NULL, which BIGINT NOT NULL, i BIGINT NOT NULL, j BIGINT, d DECIMAL(9, 2) NOT NULL,
    e DECIMAL(30, 3), t TEXT NOT NULL, u TEXT, day DATE NOT NULL, ts TIMESTAMP NOT NULL, b BOOLEAN,
    legs STRUCT(n BIGINT, t TEXT)[]) WITH (common_key = k);
CREATE OUTPUT WINDOW w (k TEXT, n BIGINT, d DECIMAL(30, 2) NOT NULL, t TEXT, PRIMARY KEY (k, n)) WITH (common_key = k);
CREATE OUTPUT STREAM o (i BIGINT, d DECIMAL(38, 3), t TEXT, b BOOLEAN, day DATE, ts TIMESTAMP);
CREATE VIEW totals WITH (common_key = k) AS SELECT k, SUM(d) AS d, MAX(t) || k AS t FROM w GROUP BY k;
CREATE VIEW changed AS SELECT k, n, d, t, _op AS op FROM changes(w);
"""
OUTPUTS = ("w", "o", "totals", "changed")
HEADING = """
import math
from datetime import date, timedelta
from decimal import ROUND_CEILING, ROUND_DOWN, ROUND_FLOOR, ROUND_HALF_EVEN, ROUND_HALF_UP, ROUND_UP, Decimal
from postline.views.rules import Reject, rule

def clamp(x, low=0, *, high=5):
    if x < low:
        return low
    return high if x > high else x

def pair(a, b):
    return b, a
"""

# A capital letter in braces stands for an expression of that kind. The first line of each kind has no such holes.
EXPRESSIONS = {
    "I": """r.i ; i1 ; i2 ; 0 ; 1 ; -2 ; 3 ; 7 ; (r.j or 4) ; len(w)
        ({I} + {I}) ; ({I} - {I}) ; ({I} * {I} % 1000) ; ({I} // {I}) ; ({I} % {I}) ; ({I} // -3) ; ({I} % -3) ; -{I}
        abs({I}) ; min({I}, {I}) ; max({I}, {I}, {I}) ; ({I} if {B} else {I}) ; ({I} or {I}) ; ({I} and {I}) ; r.j
        int({D}) ; round({D}) ; math.floor({D}) ; math.ceil({D} / {D}) ; round({I} * 5, -1) ; len({T}) ; clamp({I})
        {T}.find({T}) ; {Y}.year ; {Y}.weekday() ; {S}.hour ; {S}.day ; ({Y} - {Y}).days ; ({S} - {S}).days
        sum(x.n for x in w if x.d > {D}) ; clamp({I}, -3, high={I}) ; (({S} - {S}) // timedelta(hours=7)) ; {I} ** 2""",
    "D": """r.d ; d1 ; d2 ; Decimal("0.5") ; Decimal("-1.25") ; Decimal(3) ; Decimal("0.00") ; (r.e or Decimal(1))
        ({D} + {D}) ; ({D} - {I}) ; round({D} * {D}, 3) ; ({I} * {D}) ; round({D} / {D}, 2) ; round({I} / {D}, 1) ; r.e
        ({D} // {D}) ; ({D} % {D}) ; ({I} % {D}) ; ({D} // {I}) ; -{D} ; abs({D}) ; max({D}, {D}) ; Decimal({I})
        ({D} if {B} else {D}) ; (row.d if row else r.d) ; ({D} or {D}) ; round({D} / 8, 3)
        {D}.quantize(Decimal("0.1"), {R}) ; round({D}, -1)
        ({D} / {I}).quantize(Decimal("1"), rounding={R}) ; sum((x.d for x in reversed(w)), Decimal(0))
        Decimal(min({D}, {I})) ; (totals.get().d if totals else Decimal(2)) ; Decimal(clamp({D}))""",
    "T": """r.t ; t1 ; "" ; "a" ; "é b" ; (r.u or "a text of more than twelve bytes")
        ({T} + {T})[:40] ; {T}[{I}:{I}] ; {T}[{I}:] ; {T}[:r.j] ; {T}.strip() ; {T}.lstrip({T}) ; {T}.rstrip("ab")
        {T}.replace("a", {T})[-30:] ; str({I}) ; f"<{{r.j}}{{r.u}}{{i1}}>" ; ({T} or {T}) ; max({T}, {T}) ; r.u
        {Y}.isoformat() ; ({T} if {B} else {T}) ; ("has" if totals.first() else "") ; (totals.last().t or "")""",
    "B": """True ; bool(w) ; bool(r.b) ; (r.j is None) ; (r.u is not None) ; (r.b is True) ; (r.j == r.e)
        ({I} < {I}) ; ({I} <= {D} < {I}) ; ({D} == {D}) ; ({D} != {I}) ; ({T} >= {T}) ; ({T} == r.u) ; (r.j != {I})
        ({T} in {T}) ; ({I} in (1, 3, None)) ; ({T} not in ["a", {T}]) ; {T}.startswith(({T}, "b")) ; (not {D})
        {T}.endswith({T}) ; ({B} and {B}) ; ({B} or {B}) ; (not {T}) ; ({Y} > {Y}) ; ({S} <= {S}) ; bool({I} and {T})
        any(x.n == {I} for x in w) ; all(x.t for x in w) ; (w.get({I}) is w.first()) ; (w.get({D}) is None)
        ({S} - {S} < timedelta(minutes={I})) ; (row is None or row.n > {I}) ; (True if row and {B} else row.n > 0)""",
    "Y": """r.day ; date(2024, 2, 29)
        ({Y} + timedelta(days={I})) ; ({Y} - timedelta(hours={I} * 11)) ; {S}.date() ; date(2026, {I}, 30)""",
    "S": """r.ts
        ({S} + timedelta(hours={I}, microseconds={I})) ; ({S} - timedelta({I}) * 2)""",
    "R": "ROUND_CEILING ; ROUND_DOWN ; ROUND_FLOOR ; ROUND_HALF_EVEN ; ROUND_HALF_UP ; ROUND_UP",
}
SIMPLE = """i1 = {I} ; i2 += {I} ; i1, i2 = pair(i1, i2) ; d1 = {D} ; d2 -= {D} ; d1, d2 = d2, d1 ; t1 = {T}
    o.post(i={I}, d={D}) ; o.post(t={T}, b={B}) ; o.post(day={Y}, ts={S}, i=r.j) ; o.post(i={I}, d={I}, b={B})
    w.upsert(n={I} % 9, d=round({D}, 2), t={T}) ; w.upsert(n={I} % 5, d={I}) ; row = w.insert(n={I} % 30, d=r.d)
    row = w.get(n={I}) ; row = w.last() ; row = w.first() or row"""
OF_ROW = "ROW.d += r.d ; ROW.t = {T} ; w.delete(ROW) ; o.post(i=ROW.n, d=ROW.d, t=ROW.t) ; w.upsert(n=ROW.n % 4, d=1)"
ENDINGS = "return ; raise Reject(f'no {{i1}} {{t1}}')"


def choices(text):
    return [choice.strip() for line in text.split("\n") for choice in line.split(" ; ")]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def fill(self, text, depth=2):
        return text.format_map(type("Holes", (), {"__getitem__": lambda _, kind: self.expression(kind, depth)})())

    def expression(self, kind, depth):
        text = EXPRESSIONS[kind]
        chosen = self.random.choice(choices(text if depth and self.random.random() < 0.7 else text.split("\n")[0]))
        return f"({self.fill(chosen, depth - 1)})"

    def block(self, depth, rows=(), in_loop=False):
        return [line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth, rows, in_loop)]

    def statement(self, depth, rows, in_loop):
        def nested(heading, more=(), loops=in_loop, first=()):
            return [
                self.fill(heading),
                *(f"    {line}" for line in [*first, *self.block(depth - 1, (*rows, *more), loops)]),
            ]

        pick, x = self.random.choice, f"x{depth}"
        match self.random.randrange(13) if depth else self.random.randrange(7, 13):
            case 0 | 1:
                return nested("if {B}:") + pick([[], nested("elif {I}:"), nested("else:")])
            case 2 | 3:
                return nested(f"for {x} in {pick(['w', 'reversed(w)'])}:", [x], True) + pick([[], [], nested("else:")])
            case 4:
                items = pick(["range({I} % 4)", "range(2, -{I} % 3 - 2, -2)", "(1, {I})"])
                return nested(f"for i1 in {items}:", loops=True)
            case 5:
                return [f"{x} = 0", *nested(f"while {x} < 3 and {{B}}:", loops=True, first=[f"{x} += 1"])]
            case 6:
                return nested(f"for {x} in r.legs:", loops=True, first=[f"o.post(i={x}.n, t={x}.t)"])
            case 7:
                ending = pick(choices(ENDINGS) + ["break", "continue"] * 3 * in_loop)
                return [self.fill("if {B} and {B}:"), f"    {self.fill(ending)}"]
            case 8 | 9:
                line = self.fill(pick(choices(OF_ROW))).replace("ROW", row := pick([*rows, *rows, "row"]))
                return [f"if {row} or r.i == 7:", f"    {line}"]
        return [self.fill(pick(choices(SIMPLE)))]

    def function(self, name):
        start = ["i1, i2, d1, d2, t1, row = r.i, 2, r.d, Decimal(1), r.t, None"]
        end = ["o.post(i=i1 + i2, d=d1 - d2, t=t1)"]
        return "\n    ".join([f"\ndef {name}(r, w, o, totals):", *start, *self.block(2), *self.block(1), *end])


def random_rule(seed, functions):
    """A rule that runs one of so many functions, as each record's `which` says."""
    writer, names = Writer(seed), [f"f{n}" for n in range(functions)]
    calls = "".join(f"\n    if r.which == {n}: {name}(r, w, o, totals)" for n, name in enumerate(names))
    return "\n".join([HEADING, *map(writer.function, names), f'\n@rule(on="s")\ndef each(r, w, o, totals):{calls}\n'])


def both_ways(views, rules):
    """Every structure starts with room for one row, so events start again all the time."""
    texts = rules, rules.replace('")\ndef ', '", compiled=False)\ndef ')
    assert texts[0] != texts[1]
    with compile_quickly():
        return [Driver(compile_program({"views.sql": views, "rules.py": text}), capacity=1) for text in texts]


def random_record(chance, functions):
    def text():
        return "".join(chance.choices("aab é\u2003", k=chance.choice([0, 1, 2, 4, 15])))

    def maybe(value):
        return None if chance.random() < 0.15 else value

    return {
        "k": chance.choice(["A", "A", "a key of more than twelve bytes"]),
        "which": chance.randrange(functions),
        "i": chance.randint(-9, 9),
        "j": maybe(chance.randint(-3, 6)),
        "d": f"{chance.randint(-400, 400) * chance.choice([1, 5, 25])}e-2",
        "e": maybe(f"{chance.randint(-40, 40) * chance.choice([1, 125, 500])}e-3"),
        "t": text(),
        "u": maybe(text()),
        "day": f"{chance.choice([1969, 2024, 2026])}-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}",
        "ts": f"{chance.choice([1969, 2026])}-12-31T{chance.randrange(24):02}:30:00.5Z",
        "b": maybe(chance.random() < 0.5),
        "legs": maybe([{"n": maybe(n), "t": maybe(text())} for n in range(chance.randrange(3))]),
    }


def compare(drivers, records):
    """Gives how many posted. Compiled code alone rejects a number that is too large for it, and that ends a trial."""
    compiled, as_exit = drivers
    posted = 0
    for driver in drivers:
        driver.reset()
    with compile_quickly():
        for record in records:
            (ours,), (theirs,) = compiled.post("s", record), as_exit.post("s", record)
            if "does not fit" in (ours.reason or "") and theirs.outcome == "posted":
                return posted
            assert ours.outcome == theirs.outcome, (record, ours, theirs)
            if theirs.code and "Traceback" not in theirs.reason and "does not fit" not in ours.reason:
                assert ours.code == theirs.code, (ours, theirs)
                assert theirs.reason.removeprefix("in each, ") in ours.reason
            posted += ours.outcome == "posted"
        for name in OUTPUTS:
            assert compiled.rows(name) == as_exit.rows(name), name
    return posted


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        try:
            drivers, chance = both_ways(VIEWS, random_rule(seed, 6)), random.Random(seed)
        except ProgramError as error:
            print(seed, error)
            continue
        print(seed, sum(compare(drivers, [random_record(chance, 6) for _ in range(40)]) for _ in range(5)), "posted")
