"""Whatever operators retry and drop, an id posts once, the counts explain the register, and recovery agrees."""

import json
from functools import cache

import msgspec
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postline.adapters.arrivals import Arrival
from postline.daemon import piles
from postline.daemon.corrections import Correction, retry_of
from postline.daemon.interventions import Intervention
from postline.daemon.register import with_reasons
from postline.daemon.status import _inputs
from postline.daemon.storage import entries
from postline.daemon.storage.disk_memory import DiskMemory
from postline.daemon.storage.id_shelf import IdShelf
from postline.daemon.testing.driver import Driver
from postline.views.events import Time
from tests.daemon.harness import SQL, account, move, part

RECENT = SQL.replace("amount BIGINT NOT NULL)", "amount BIGINT NOT NULL, at TIMESTAMP NOT NULL) WITH (KEPT)").replace(
    "KEPT", "event_time = at, retention = INTERVAL '1' DAY"
)


@cache
def drivers(sql):
    return Driver(sql, capacity=1, seed=1), Driver(sql, capacity=1, seed=1)


class Desk:
    """Books, and others that follow them through the log's spelling."""

    def __init__(self, sql=SQL):
        for driver in drivers(sql):
            driver.reset()
        self.books, self.again = (driver.books for driver in drivers(sql))
        self.journal = []

    def run(self, arrival):
        entry, parts = self.books.post(arrival, Time(1)), {}
        for name, batch in entries.parts_of(entry):
            parts.setdefault(name, []).append(batch)
        self.again.replay(entries.entry_from(entries.notes_of(entry), parts))
        if "journal" in entry.streams:
            self.journal += entry.streams["journal"].select(["id", "amount"]).to_pylist()
        return entry.answers["outcome"].to_pylist()

    def post(self, name, *records):
        return self.run(Arrival({name: part(name, records, self.books.program)}))

    def chosen(self, kind):
        filed = self.books.register.filed()
        if kind == "rejects":
            return filed.rejects.whole()
        return with_reasons(filed.parked.whole(), self.books.engine.parked())

    def retry(self, kind, is_whole=False, **values):
        fields = {name: msgspec.Raw(json.dumps(value)) for name, value in values.items()}
        correction = Correction(fields, is_whole) if fields else None
        return retry_of(self.books.program, self.books.register.filed(), self.chosen(kind), correction)

    def plainly(self, kind, is_retry):
        return Intervention({}, chosen=self.chosen(kind), is_retry=is_retry)

    def codes(self):
        return self.books.rejects()["code"].to_pylist()


@pytest.mark.parametrize("is_spilled", [False, True])
def test_a_retry_posts_once_and_its_id_follows_it(tmp_path, is_spilled):
    desk = Desk()
    if is_spilled:
        desk.books.spills.shelves, desk.books.spills.hot_ids = {"moves": IdShelf(tmp_path, "0" * 32, "moves", 0)}, 1
    desk.post("accounts", account("A"))
    desk.post("moves", move(1, amount=-5), move(2, "B"))
    desk.post("moves", move(3, amount=9))
    (first, _), (second, _) = desk.retry("rejects"), desk.retry("rejects")
    assert (desk.run(first), desk.run(second), desk.codes()) == ([], [], [])
    desk.run(desk.retry("parked", account="A", amount=2)[0])
    assert desk.post("moves", move(1, amount=-5), move(2, amount=2), move(2, "B")) == [1, 1, 3]
    desk.post("accounts", account("B"))
    assert [tuple(each.values()) for each in desk.journal] == [(3, 9), (1, -5), (2, 2)]
    assert desk.codes() == ["id_reused"]
    desk.books.spills.shelves = {}


def test_a_dropped_event_does_not_come_back():
    desk = Desk()
    desk.post("moves", move(1))
    desk.run(desk.plainly("parked", is_retry=False))
    desk.post("accounts", account("A"))
    assert (desk.post("moves", move(1)), desk.journal, desk.codes()) == ([3], [], [])


@pytest.mark.parametrize(
    ("record", "values", "is_whole", "said"),
    [
        (b"{", {}, False, "could not be read"),
        (b"{", {"amount": 4}, False, "needs a whole record"),
        (b"{", move(1, amount=4), True, None),
        (move(1, amount="four"), {"AMOUNT": "4"}, False, None),
        ({"id": 1, "acct": "A", "amount": "four"}, {"amount": 4}, False, "needs a whole record"),
        (move(1, amount=None), {"amount": 4}, False, None),
        (move(1, amount=-1), {"amount": "four"}, False, "four"),
        (move(1, amount=-1), {"amuont": 4}, False, "no column amuont"),
        (move(1, amount=-1), {"id": 2, "amount": 4}, False, "keeps its id"),
    ],
)
def test_corrections(record, values, is_whole, said):
    desk = Desk()
    desk.post("accounts", account("A"))
    desk.post("moves", record)
    intervention, unfit = desk.retry("rejects", is_whole, **values)
    desk.run(intervention)
    assert (desk.journal, len(desk.codes())) == (([], 1) if said else ([{"id": 1, "amount": 4}], 0))
    assert said in unfit[1] if said else not unfit


def test_a_corrected_update_sets_only_what_it_set_before():
    desk = Desk()
    desk.post("accounts", account("A"), {"account": "a", "_op": "update"})
    desk.run(desk.retry("rejects", account="A")[0])
    assert (desk.codes(), desk.books.engine.rows("accounts").to_pylist()) == ([], [account("A")])


names, kinds = st.sampled_from("AB"), st.sampled_from(["rejects", "parked"])
moves = st.builds(move, st.integers(0, 7), names, st.integers(-3, 3)).map(lambda each: each | {"at": "1970-01-01"})
accounts = st.builds(account, names, _op=st.sampled_from(["insert", "delete"]))
steps = st.one_of(
    st.tuples(st.just("moves"), st.lists(moves | st.just(b"?"), min_size=1, max_size=5)),
    st.tuples(st.just("accounts"), st.lists(accounts, min_size=1, max_size=2)),
    st.tuples(st.sampled_from(["retry", "correct", "drop", "wake", "again", "restore"]), kinds),
)


@pytest.mark.parametrize("sql", [SQL, RECENT], ids=["lasting", "recent"])
@settings(max_examples=15)
@given(st.lists(steps, min_size=10, max_size=25))
def test_any_steps_keep_the_books(sql, steps):
    desk, last = Desk(sql), Arrival({})
    for step, what in steps:
        if step in ("moves", "accounts"):
            desk.post(step, *what)
        elif step == "restore":
            desk.again.restore(desk.books.snapshot())
        else:
            if step in ("drop", "wake"):
                last = desk.plainly("parked" if step == "wake" else what, is_retry=step == "wake")
            elif step != "again":
                last, _ = desk.retry(what, **({"amount": 1} if step == "correct" else {}))
            desk.run(last)
    inputs = _inputs(desk.books, 0)
    assert len({each["id"] for each in desk.journal}) == len(desk.journal)
    assert len(desk.journal) == inputs["moves"].posted + inputs["moves"].retries_posted
    assert sum(n.posted + n.duplicate + n.parked + n.rejected for n in inputs.values()) == desk.books.engine.next_event
    for name, n in inputs.items():
        ended = n.retries_posted + n.retries_rejected + n.parked_corrected + n.parked_dropped
        assert n.still_parked == n.parked - n.parked_repeats - ended
        dealt_with = n.rejects_retried + n.rejects_dropped
        assert n.still_rejected == n.rejected + n.retries_rejected - n.rejected_repeats - dealt_with
        assert n.still_rejected == desk.books.rejects()["input"].to_pylist().count(name)
        assert n.still_parked + n.still_rejected == desk.books.register.filed().records[name].whole().num_rows
    assert _inputs(desk.again, 0) == inputs
    assert (desk.again.rejects(), desk.again.parked()) == (desk.books.rejects(), desk.books.parked())


@settings(max_examples=30)
@given(st.lists(st.integers(1, 150) | st.sets(st.integers(0, 400)) | st.builds(range, st.integers(0, 400))))
def test_a_pile_holds_what_was_added_and_not_removed(tmp_path_factory, steps):
    schema, model, top = pa.schema([("key", pa.int64()), ("text", pa.string())]), [], 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(piles, "CHUNK_BYTES", 1024)
        pile = piles.Pile(schema, DiskMemory(tmp_path_factory.getbasetemp()).kept)
        for step in steps:
            if isinstance(step, int):
                keys, top = range(top, top + step), top + step
                pile.add(pa.table([keys, [*map(str, keys)]], schema=schema))
                model += keys
            else:
                keys = pa.array(sorted(step), pa.int64())
                assert pile.now.find(keys)["key"].to_pylist() == [key for key in model if key in step]
                pile.remove(keys)
                model = [key for key in model if key not in step]
    assert pile.now.whole().to_pydict() == {"key": model, "text": [*map(str, model)]}


def test_a_large_pile_takes_little_memory(tmp_path):
    rows = pa.table({"key": pa.arange(0, 50_000), "text": pa.repeat("x" * 1000, 50_000)})
    pile, before = piles.Pile(rows.schema, DiskMemory(tmp_path).kept), pa.total_allocated_bytes()
    for start in range(0, 50_000, 500):
        pile.add(rows.slice(start, 500))
    assert pa.total_allocated_bytes() - before < 2 * piles.CHUNK_BYTES
    assert pile.now.whole().equals(rows)
