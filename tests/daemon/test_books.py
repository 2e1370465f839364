"""Every event is accounted for, whatever the batches, and again after a replay or a restore."""

from dataclasses import replace

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postline.adapters.arrivals import Arrival
from postline.daemon.books import Diverged
from postline.daemon.register import as_text
from postline.daemon.service import new_books
from postline.views.events import Outcome, Time
from tests.daemon.harness import PROGRAM, account, arrival, move, part


@pytest.fixture
def books():
    return new_books(PROGRAM, {})


def standing(books):
    tables = [books.rejects(), books.parked(), books.engine.rows("balances").sort_by("account")]
    counts = [{name: +each for name, each in counter.items()} for counter in (books.outcomes, books.retries)]
    return [table.to_pylist() for table in tables], counts, books.ignored_fields, books.parked_summary()


def test_refusals_and_answers_merge_in_event_order(books):
    parts = {
        "moves": part("moves", [move(1), b"{", move(2, amount=-9)]),
        "accounts": part("accounts", [account("A"), b"["]),
    }
    entry = books.post(Arrival(parts, order=pa.array([1, 0, 1, 0, 0], pa.uint16())), Time(7))
    assert entry.answers.select(["event", "row"]).to_pydict() == {"event": [2, 3, 4], "row": [1, 1, 2]}
    assert books.rejects().select(["input", "code", "position"]).to_pydict() == {
        "input": ["accounts", "moves", "moves"],
        "code": ["unreadable", "unreadable", "check_failed"],
        "position": ["accounts:2", "moves:2", "moves:3"],
    }


def test_a_parked_event_is_filed_once_and_keeps_its_evidence_when_rejected(books):
    original = b'{"id": 1,  "account": "A", "amount": -5}'
    books.post(arrival("moves", original, move(2)), Time(100))
    books.post(arrival("moves", original), Time(200))
    assert books.parked()["position"].to_pylist() == ["moves:1", "moves:2"]
    assert books.parked_summary() == {"moves": (2, 100)}
    books.post(arrival("accounts", account("A")), Time(300))
    books.post(arrival("moves", original), Time(400))
    rejects = books.rejects()
    assert (rejects["original"].to_pylist(), rejects["time"][0].value, books.parked().num_rows) == ([original], 100, 0)
    assert +books.outcomes["moves"] == {Outcome.PARKED: 3, Outcome.REJECTED: 1}
    assert books.retries["moves"] == {Outcome.POSTED: 1, Outcome.REJECTED: 1}


def test_bytes_that_are_not_text_survive(books):
    books.post(arrival("moves", b"\xff\xfe"), Time(0))
    (reject,) = as_text(books.rejects()).to_pylist()
    assert (reject["original"], reject["original_base64"]) == ("\ufffd\ufffd", "//4=")


def test_a_replay_stops_if_the_answers_differ(books):
    entry = books.post(arrival("moves", move(1)), Time(0))
    forged = replace(entry, posting=replace(entry.posting, answers=entry.posting.answers.slice(0, 0)))
    with pytest.raises(Diverged):
        new_books(PROGRAM, {}).replay(forged)


names = st.sampled_from("ABC")
moves = st.lists(st.builds(move, st.integers(0, 9), names, st.integers(-3, 3)) | st.just(b"?"), min_size=1, max_size=6)
accounts = st.lists(
    st.builds(account, names, note=st.just(1), _op=st.sampled_from(["upsert", "delete"])), min_size=1, max_size=2
)
arrivals = st.tuples(st.just("moves"), moves) | st.tuples(st.just("accounts"), accounts)


@settings(max_examples=5)
@given(st.lists(arrivals, min_size=8, max_size=30), st.integers(0, 8))
def test_a_snapshot_and_a_replay_give_the_same_books(batches, cut):
    books, again, entries = new_books(PROGRAM, {}), new_books(PROGRAM, {}), []
    for time, (name, records) in enumerate([*batches, ("moves", [move(99)])]):
        if time == cut:
            again.restore(books.snapshot())
        entries.append(books.post(arrival(name, *records), Time(time)))
    for entry in entries[cut:]:
        again.replay(entry)
    assert standing(again) == standing(books)
    assert sum(each.total() for each in books.outcomes.values()) == 1 + sum(len(records) for _, records in batches)
    assert None not in [*books.rejects()["original"].to_pylist(), *books.parked()["original"].to_pylist()]
