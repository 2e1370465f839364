"""An engine that traces a row, judged by how the row moves when the same events are posted one at a time."""

from collections import Counter, defaultdict
from functools import cache, partial

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from postline.views.engine import Engine
from postline.views.events import Events, Time
from postline.views.sql import compile_program
from postline.views.tracing.dataflow import Target, TracingDataflow
from postline.views.tracing.trails import REFERENCES_MAX
from tests.daemon.harness import part

PROGRAM = compile_program(
    {
        "views.sql": """
CREATE WINDOW accounts (account BIGINT PRIMARY KEY, rate BIGINT NOT NULL);
CREATE STREAM pays (id BIGINT NOT NULL, account BIGINT NOT NULL, amount BIGINT NOT NULL);
CREATE STREAM day_end (day BIGINT);
CREATE LOCAL STREAM journal (account BIGINT NOT NULL, amount BIGINT);
CREATE LOCAL WINDOW holds (id BIGINT PRIMARY KEY, account BIGINT NOT NULL, amount BIGINT) WITH (retention_rows = 2);
CREATE VIEW balances AS SELECT account, SUM(amount) AS amount FROM journal GROUP BY account;
CREATE VIEW branches AS SELECT account % 2 AS branch, SUM(amount) AS amount FROM balances GROUP BY ALL;
INSERT INTO holds SELECT id, account, amount FROM pays WHERE amount < 0;
INSERT INTO journal SELECT p.account, p.amount FROM pays p JOIN accounts a ON a.account = p.account;
INSERT INTO journal SELECT account, -amount FROM changes(holds) WHERE _op = 'expire';
INSERT INTO journal SELECT b.account, CAST(sign(b.amount) * a.rate AS BIGINT)
FROM day_end d CROSS JOIN balances b JOIN accounts a ON a.account = b.account;
CREATE CHECK is_covered ON balances (amount > -50);
"""
    }
)
ACCOUNTS = st.integers(0, 3)
EVENTS = st.one_of(
    st.tuples(st.just("accounts"), st.fixed_dictionaries({"account": ACCOUNTS, "rate": st.integers(1, 3)})),
    *[st.tuples(st.just("pays"), st.fixed_dictionaries({"account": ACCOUNTS, "amount": st.integers(-40, 40)}))] * 2,
    st.just(("day_end", {"day": 1})),
)


@cache
def compiled(view):
    dataflow = partial(TracingDataflow, Target(PROGRAM[view], [pa.array([1])]))
    engine = Engine(PROGRAM, outputs=(), capacity=1, new_dataflow=dataflow)
    return engine, engine.snapshot()


def emptied(view):
    engine, empty = compiled(view)
    engine.restore(empty)
    return engine


def traced(engine, events):
    """The changes, each with its references by window."""
    names = [*dict.fromkeys(name for name, _ in events)]
    records = {name: part(name, [r for n, r in events if n == name], PROGRAM).decoded.records for name in names}
    engine.post(Events(records, pa.array([names.index(name) for name, _ in events], pa.uint16()), Time()))
    references = defaultdict(lambda: defaultdict(list))
    for name, each in engine.dataflow.trails.references.items():
        for row in rows.to_pylist() if (rows := each.outbox.take()) else ():
            references[row.pop("_change")][name].append(row)
    changes = engine.dataflow.changes.take()
    return [
        change | {"references": references[change["_change"]]} for change in (changes.to_pylist() if changes else ())
    ]


@settings(max_examples=40, deadline=None)
@given(st.sampled_from(["balances", "branches"]), st.lists(EVENTS, min_size=10, max_size=40))
def test_changes_are_the_moves_of_the_row_and_name_only_rows_that_bear_on_it(view, events):
    events = [(name, record | {"id": number}) for number, (name, record) in enumerate(events)]
    changes, engine, total = traced(emptied(view), events), emptied(view), 0
    added = Counter()
    for change in changes:
        added[change["_event"]] += change["amount"]
        accounts = {row["account"] for rows in change["references"].values() for row in rows}
        assert accounts and accounts <= ({1} if view == "balances" else {1, 3})
        assert ("holds" if change["_by_clock"] else "accounts") in change["references"]
    for event in events:
        total += sum(change["amount"] for change in traced(engine, [event]))
        assert total == sum(row["amount"] for row in engine.rows(view).to_pylist() if next(iter(row.values())) == 1)
    assert added.total() == total


def test_a_day_end_shows_a_balance_its_own_rows_and_a_total_a_bounded_number():
    events = [("accounts", {"account": number, "rate": 2}) for number in range(300)]
    events += [("pays", {"id": number, "account": number, "amount": 5}) for number in range(300)]
    events += [("day_end", {"day": 1})]
    pay, interest = traced(emptied("balances"), events)
    assert (pay["_event"], pay["amount"], interest["_event"], interest["amount"]) == (301, 5, 600, 2)
    assert interest["references"] == {
        "balances": [{"account": 1, "amount": 5}],
        "accounts": [{"account": 1, "rate": 2}],
    }
    interest = traced(emptied("branches"), events)[-1]
    assert (interest["amount"], interest["_has_more"]) == (300, True)
    assert sum(map(len, interest["references"].values())) == REFERENCES_MAX
