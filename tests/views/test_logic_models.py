"""Random statements, and text of every length, judged by what Python makes of them."""

from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from postline.daemon.testing import Driver

OPERANDS = st.sampled_from(["{a}", "{b}", "{w.x}", "COL.1", "COL.2", "1", "2"])
SUMS = st.lists(OPERANDS, min_size=1, max_size=2)
CONDITIONS = st.recursive(
    st.tuples(st.sampled_from(["<", "<>"]), SUMS, SUMS),
    lambda inner: st.tuples(st.just("NOT"), inner) | st.tuples(st.sampled_from(["AND", "OR"]), inner, inner),
    max_leaves=2,
)
SIMPLE = st.tuples(st.sampled_from(["COL.1", "COL.2"]), SUMS) | st.just(("WRITE",))


def blocks(depth):
    if not depth:
        return st.lists(SIMPLE, max_size=2)
    return st.lists(SIMPLE | st.tuples(st.just("IF"), CONDITIONS, blocks(depth - 1), blocks(depth - 1)), max_size=3)


def spelt(part):
    match part:
        case list():
            return " + ".join(part)
        case ("IF", test, then, otherwise):
            return f"IF {spelt(test)} THEN {' '.join(map(spelt, then))} ELSE {' '.join(map(spelt, otherwise))} ENDIF"
        case ("WRITE",):
            return "WRITE()"
        case ("NOT", test):
            return f"NOT {spelt(test)}"
        case (operator, left, right):
            return f"({spelt(left)} {operator} {spelt(right)})"
        case (target, terms):
            return f"{target} = {spelt(terms)}"


def total(terms, known):
    values = [int(term) if term.isdigit() else known[term] for term in terms]
    return None if None in values else sum(values)


def holds(test, known):
    operator, *parts = test
    if operator in ("NOT", "AND", "OR"):
        truths = [holds(part, known) for part in parts]
        return {"NOT": not truths[0], "AND": all(truths), "OR": any(truths)}[operator]
    left, right = (total(terms, known) for terms in parts)
    return None not in (left, right) and (left < right if operator == "<" else left != right)


def run(block, known):
    for kind, *parts in block:
        if kind == "WRITE":
            yield [known["COL.1"], known["COL.2"]]
        elif kind == "IF":
            yield from run(parts[1] if holds(parts[0], known) else parts[2], known)
        else:
            known[kind] = total(parts[0], known) or 0


@settings(max_examples=6, deadline=None)
@given(st.lists(blocks(2), min_size=4, max_size=4))
def test_statements_do_what_running_them_in_order_does(programs):
    programs = [[*block, ("WRITE",)] for block in programs]
    views = (
        f"""CREATE VIEW v{n} AS SELECT a AS p, b AS q FROM s LEFT JOIN w ON w.k = s.a
            QUALIFY logic($$ {" ".join(map(spelt, block))} $$);"""
        for n, block in enumerate(programs)
    )
    driver = Driver(
        f"CREATE STREAM s (a BIGINT, b BIGINT); CREATE WINDOW w (k BIGINT PRIMARY KEY, x BIGINT); {''.join(views)}"
    )
    found, records = {0: 3, 2: -1}, list(product(range(4), repeat=2))
    driver.post("w", *({"k": k, "x": x} for k, x in found.items()))
    driver.post("s", *({"a": a, "b": b} for a, b in records))
    for n, block in enumerate(programs):
        knowns = ({"{a}": a, "{b}": b, "{w.x}": found.get(a), "COL.1": a, "COL.2": b} for a, b in records)
        expected = [row for known in knowns for row in run(block, known)]
        assert [list(row.values()) for row in driver.rows(f"v{n}")] == expected


def test_text_compares_as_if_padded_with_blanks():
    driver = Driver("""CREATE STREAM s (a TEXT, b TEXT); CREATE VIEW v AS
        SELECT logic($$ SELECTIF({a} = {b}) $$) AS same, logic($$ SELECTIF({a} < {b}) $$) AS less FROM s""")
    endings = st.text(" \0\tzé", max_size=3)

    @settings(max_examples=60, deadline=None)
    @given(
        st.sampled_from(["", "abc", "abcd", " " * 11, "abcdefghijk", "abcdefghijklm"]), st.lists(endings, max_size=6)
    )
    def check(start, ends):
        driver.reset()
        pairs = list(product([start + end for end in ("", " " * 13, *ends)], repeat=2))
        driver.post("s", *({"a": a, "b": b} for a, b in pairs))
        padded = [(a.ljust(40), b.ljust(40)) for a, b in pairs]
        assert driver.rows("v") == [{"same": a == b, "less": a < b} for a, b in padded]

    check()
