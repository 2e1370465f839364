"""Subscriptions and the client, on a service in a thread of this process. Each test keeps to elements of its own."""

import asyncio
import functools
import itertools
import queue
import socket
import threading
import time
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postline.daemon.client import Client, Refused
from postline.daemon.http import replies, selection
from postline.daemon.http.access import Gate
from postline.daemon.http.address import Address
from postline.daemon.http.api import Api
from postline.daemon.http.server import Listener, listening
from postline.daemon.storage.log import SegmentLog
from postline.daemon.subscriptions import history, hub, logged
from postline.views.sql import compile_program
from tests.daemon.harness import running

PROGRAM = compile_program(
    {
        "views.sql": """
        CREATE WINDOW items (k BIGINT PRIMARY KEY, colour TEXT, n BIGINT);
        CREATE VIEW colours AS SELECT colour FROM items;
        CREATE VIEW crowd AS SELECT COUNT(*) AS n FROM items HAVING COUNT(*) > 1;
        CREATE VIEW edits AS SELECT k, colour FROM changes(items);
        CREATE WINDOW notes (k BIGINT PRIMARY KEY, note TEXT);
        CREATE VIEW noted AS SELECT k, note FROM changes(notes);
        CREATE WINDOW typed (amount DECIMAL(38, 10) PRIMARY KEY, day DATE, seen TIMESTAMP, ok BOOLEAN, x DOUBLE);
        """
    }
)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    started, address = queue.Queue(), Address("127.0.0.1", 0)

    async def serve():
        async with running(tmp_path_factory.mktemp("data"), program=PROGRAM) as service:
            api, stop = Api(PROGRAM, service.loop.executors.background, False), asyncio.Event()
            api.service = service
            async with listening(api.routes(), Listener(address, Gate(address, {}))) as url:
                started.put((url, functools.partial(asyncio.get_running_loop().call_soon_threadsafe, stop.set)))
                await stop.wait()

    thread = threading.Thread(target=asyncio.run, args=[serve()], daemon=True)
    thread.start()
    url, stop = started.get(timeout=200)
    yield url
    stop()
    thread.join()


@pytest.fixture(scope="module")
def client(served):
    with Client(served) as client:
        yield client


def wait_for_subscribers(client, count):
    while client.status()["subscribers"] != count:
        time.sleep(0.02)


def apply(held, change):
    if change.is_snapshot:
        held.clear()
    for key in change.deleted:
        held.pop(tuple(key[name] for name in change.key), None)
    held.update({tuple(row[name] for name in change.key): row for row in change.rows})


def test_values_keep_their_types_when_posted_filtered_read_and_followed(client):
    row = {
        "amount": Decimal("-1234567890123456789012345678.0000000001"),
        "day": date(1, 2, 3),
        "seen": datetime(2026, 6, 30, 14, 5, 0, 250, UTC),
        "ok": True,
        "x": 0.1,
    }
    blank = dict.fromkeys(row) | {"amount": Decimal("1E+3")}
    with closing(client.subscribe("typed", row)) as followed:
        assert next(followed).rows == []
        receipt = client.post("typed", [row, blank, {"amount": "many"}])
        assert (receipt.posted, [(each.line, each.code) for each in receipt.outcomes]) == (2, [(3, "bad_value")])
        assert next(followed).rows == client.read("typed", row) == [row]
        client.post("typed", [row | {"_op": "delete"}])
        assert next(followed).deleted == [{"amount": row["amount"]}]
    rows = client.read("typed", {"amount": [1000, 7]})
    assert (rows, rows.commit) == ([blank], receipt.commit + 1)
    assert client.rejects({"input": "typed"})[0]["time"].tzinfo == UTC
    with pytest.raises(ValueError, match="NaN"):
        client.post("typed", [row | {"x": float("nan")}])
    with pytest.raises(ValueError, match="at least one value"):
        client.read("typed", {"amount": []})


def test_each_commit_is_a_change_of_its_own_however_fast_they_come(client):
    with closing(client.subscribe("items", {"k": 99})) as followed:
        next(followed)
        posted = []

        def post(numbers):
            posted.extend((client.post("items", [{"k": 99, "n": n}]).commit, n) for n in numbers)

        posters = [threading.Thread(target=post, args=[range(start, start + 25)]) for start in (0, 100, 200)]
        for poster in posters:
            poster.start()
        for poster in posters:
            poster.join()
        for commit in sorted({commit for commit, _ in posted}):
            change = next(followed)
            assert (change.commit, len(change.rows)) == (commit, 1)
            assert (commit, change.rows[0]["n"]) in posted


EDITS = st.fixed_dictionaries(
    {"k": st.integers(0, 3), "colour": st.sampled_from(["red", "blue", None]), "_op": st.sampled_from([None, "delete"])}
)
FOLLOWED = [("items", {}), ("items", {"colour": "red"}), ("items", {"k": [1, 9]}), ("colours", {"colour": "red"})]
MARKS = itertools.count()


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.lists(EDITS, min_size=1, max_size=4), st.booleans()), min_size=1, max_size=6),
    st.sampled_from(FOLLOWED),
    st.sampled_from([1, 5_000, 1 << 20]),
)
def test_a_subscriber_who_comes_and_goes_holds_what_a_read_shows(client, posts, followed, room):
    """The model is the edits themselves. A row that every filter lets through marks the end of each round."""
    (name, where), held, records = followed, {}, []
    with pytest.MonkeyPatch.context() as patch:
        for module, limit in [(history, "KEPT_BYTES_MAX"), (logged, "KEPT_BYTES_MAX"), (selection, "HELD_BYTES_MAX")]:
            patch.setattr(module, limit, room)
        patch.setattr(hub, "SUBSCRIBERS_MAX", 1000)
        model = {row["k"]: row["colour"] for row in client.read("items")}
        subscription = client.subscribe(name, where)
        apply(held, last := next(subscription))
        start = last.commit
        for edits, is_away in posts:
            if is_away:
                subscription.close()
                subscription = client.subscribe(name, where, after=last.id)
            for edit in [*edits, {"k": 9, "colour": "red", "n": next(MARKS), "_op": None}]:
                if edit["_op"] and edit["k"] in model:
                    records.append({"k": edit["k"], "colour": model.pop(edit["k"])})
                elif not edit["_op"]:
                    if edit["k"] == 9 or model.get(edit["k"], "absent") != edit["colour"]:
                        records.append({"k": edit["k"], "colour": edit["colour"]})
                    model[edit["k"]] = edit["colour"]
                commit = client.post("items", [{key: value for key, value in edit.items() if value is not None}]).commit
            if name == "colours":  # It does not show `n`, so only a row that goes and comes again is a change.
                client.post("items", [{"k": 9, "_op": "delete"}])
                commit = client.post("items", [{"k": 9, "colour": "red"}]).commit
                records += [{"k": 9, "colour": "red"}] * 2
            while last.commit < commit:
                apply(held, last := next(subscription))
            shown = {(k,): c for k, c in model.items() if c == where.get("colour", c) and k in where.get("k", [k])}
            assert {key: row["colour"] for key, row in held.items()} == shown
        subscription.close()
        with closing(client.subscribe("edits", after=start)) as stream:
            got = []
            while len(got) < len(records):
                got += next(stream).rows
        assert got == records


def test_the_one_row_of_a_window_with_no_key_comes_and_goes(client):
    client.post("items", [{"k": row["k"], "_op": "delete"} for row in client.read("items")])
    with closing(client.subscribe("crowd")) as followed:
        assert next(followed).rows == []
        for edits in [{"k": 1}, {"k": 2}], [{"k": 2, "n": 5}], [{"k": 2, "_op": "delete"}]:
            client.post("items", edits)
        assert [(each.deleted, each.rows) for each in itertools.islice(followed, 2)] == [([], [{"n": 2}]), ([{}], [])]


@pytest.mark.parametrize(("after", "reason"), [(10**9, "There is no commit"), ("0-abc", "another log")])
def test_a_place_that_is_not_in_this_log_gets_a_snapshot_and_the_reason(client, after, reason):
    with closing(client.subscribe("items", after=after)) as followed:
        change = next(followed)
    assert (change.is_snapshot, reason in change.reason, change.rows) == (True, True, client.read("items"))


def test_a_place_that_retention_has_removed_is_named(client, monkeypatch):
    commit = client.post("items", [{"k": 7}]).commit
    monkeypatch.setattr(SegmentLog, "first_commit", property(lambda _: commit + 1), raising=False)
    with pytest.raises(Refused, match=f"Commit {commit} has been removed by log retention.* after commit {commit}"):
        next(client.subscribe("edits", after=commit - 1))
    with closing(client.subscribe("items", after=commit - 1)) as followed:
        assert "log retention" in next(followed).reason


def test_a_log_that_cannot_be_read_ends_a_stream_and_gives_a_window_a_snapshot(client, monkeypatch):
    def unreadable(*_):
        raise OSError("the disk is gone")

    wait_for_subscribers(client, 0)
    monkeypatch.setattr(SegmentLog, "outbound", unreadable)
    before = client.post("items", [{"k": 7}]).commit
    client.post("items", [{"k": 7, "_op": "delete"}])
    with pytest.raises(Refused, match="the disk is gone"):
        list(client.subscribe("edits", after=before))
    with closing(client.subscribe("items", after=before)) as followed:
        _, change = itertools.islice(followed, 2)
    assert (change.is_snapshot, "cannot be read" in change.reason, change.rows) == (True, True, client.read("items"))


@contextmanager
def never_reading(url, name):
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect(("127.0.0.1", int(url.rpartition(":")[2])))
        connection.sendall(f"GET /v1/changes/{name} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        yield


def test_slow_subscribers_hold_up_nobody_are_kept_little_for_and_miss_nothing(client, monkeypatch):
    for module in history, logged:
        monkeypatch.setattr(module, "KEPT_BYTES_MAX", 2 << 20)
    slow, stream, quick = (client.subscribe(name) for name in ("notes", "noted", "notes"))
    with closing(slow), closing(stream), closing(quick):
        for each in slow, stream, quick:
            next(each)
        before = pa.total_allocated_bytes()
        for number in range(60):
            commit = client.post("notes", [{"k": k, "note": f"{number:10000}"} for k in range(100)]).commit
            assert next(quick).commit == commit
        assert pa.total_allocated_bytes() - before < 30 << 20  # Of the 120 MB that they have yet to read.
        held, seen = {}, [next(slow)]
        while seen[-1].commit < commit:
            seen.append(next(slow))
        for change in seen:
            apply(held, change)
        assert sorted(held.values(), key=lambda row: row["k"]) == client.read("notes")
        assert ["no longer known" in each.reason for each in seen if each.is_snapshot] == [True]
        records = [(int(row["note"]), row["k"]) for change in itertools.islice(stream, 60) for row in change.rows]
        assert records == list(itertools.product(range(60), range(100)))


def test_subscribers_are_limited_and_one_that_leaves_or_stalls_frees_its_seat(served, client, monkeypatch):
    wait_for_subscribers(client, 0)
    monkeypatch.setattr(hub, "SUBSCRIBERS_MAX", 1)
    monkeypatch.setattr(replies, "STALL_SECONDS_MAX", 0.05)
    with never_reading(served, "noted"):
        wait_for_subscribers(client, 1)
        with pytest.raises(Refused, match="the limit") as refusal:
            next(client.subscribe("items"))
        assert refusal.value.status == 429
        for number in range(12):
            client.post("notes", [{"k": k, "note": f"{number:<10000}"} for k in range(100)])
        wait_for_subscribers(client, 0)
