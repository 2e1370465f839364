"""Pages of a window, judged by plain Python, and the copies that they are cut from."""

import asyncio
import json
import operator
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Context, Decimal, localcontext
from unittest.mock import patch

import aiohttp
import msgspec
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postline.daemon.client import Client
from postline.daemon.query import pager, paging
from postline.daemon.query.limits import WAITING_MAX, QueryError
from postline.daemon.query.paging import Arrangement, Asked, Order, Term, choice_of
from postline.views.sql import compile_program
from tests.daemon.harness import arrival, eventually, in_loop
from tests.daemon.test_past import served

SQL = """
CREATE WINDOW w (
    id BIGINT PRIMARY KEY, ".name" TEXT, small DECIMAL(6, 2), big DECIMAL(38, 8), day DATE, ok BOOLEAN, rate DOUBLE
)
"""
WINDOW = compile_program({"views.sql": SQL})["w"]
SCHEMA = pa.schema(column.arrow for column in WINDOW.columns)
VALUES = {
    ".name": st.sampled_from(["", "a", "A%", "é", "CAFÉ", "a.b", "(", "z"]),
    "small": st.sampled_from(["-9999.99", "0.00", "2.50", "10.00"]).map(Decimal),
    "big": st.sampled_from(["9" * 30 + ".99999999", "9" * 30 + ".99999998", "-1.00000000"]).map(Decimal),
    "day": st.sampled_from([date(1969, 12, 31), date(2026, 4, 1)]),
    "ok": st.booleans(),
    "rate": st.sampled_from([-1.5, -0.0, 0.0, 1e300]),
}
TESTS = {"=": operator.eq, "<>": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
TESTS["contains"] = lambda value, sought: sought.lower() in value.lower()
columns = st.sampled_from([*VALUES])
terms = columns.flatmap(
    lambda name: (
        st.tuples(
            st.just(name), st.sampled_from([t for t in TESTS if name == ".name" or t != "contains"]), VALUES[name]
        )
        | st.tuples(st.just(name), st.sampled_from(["null", "not null"]), st.none())
    )
)


def passes(value, test, sought):
    if sought is None:
        return (value is None) == (test == "null")
    return value is not None and TESTS[test](value, sought)


@settings(max_examples=300)
@given(
    st.lists(st.fixed_dictionaries({name: st.none() | each for name, each in VALUES.items()}), max_size=20),
    st.lists(terms, max_size=2),
    st.lists(st.builds(Order, columns, st.booleans()), max_size=3),
    st.integers(1, 7),
    st.randoms(),
)
def test_the_pages_hold_each_row_that_passes_once_and_in_order(records, where, sort, limit, chance):
    rows = [{"id": number, **record} for number, record in enumerate(records)]
    expected = [row for row in rows if all(passes(row[name], test, sought) for name, test, sought in where)]
    for each in reversed(sort):
        known = [row for row in expected if row[each.column] is not None]
        known.sort(key=operator.itemgetter(each.column), reverse=each.descending)
        expected = known + [row for row in expected if row[each.column] is None]
    chance.shuffle(rows)
    table = pa.concat_tables(pa.Table.from_pylist(part, SCHEMA) for part in (rows[:3], [], rows[3:]))
    asked = Asked(tuple(Term(n.upper(), test, None if v is None else str(v)) for n, test, v in where), tuple(sort))
    arrangement = Arrangement(table, choice_of(WINDOW, asked))
    with patch.object(paging, "_HEAD_ROWS", 7):
        pages = [arrangement.page(offset, limit) for offset in range(0, len(rows) + 1, limit)]
    assert [json.loads(bytes(row))["id"] for page in pages for row in page] == [row["id"] for row in expected]
    with localcontext(Context(prec=60)):
        sums = {name: sum(row[name] or 0 for row in expected) for name in ("small", "big")}
    assert {name: Decimal(text) for name, text in arrangement.sums.items()} == sums
    assert arrangement.count == len(expected)


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"sort": [{"column": "smal"}]}, "Did you mean small"),
        ({"where": [{"column": "small", "test": ">", "value": "lots"}]}, "Cannot filter on small"),
        ({"where": [{"column": "small", "test": "contains", "value": "1"}]}, "is for TEXT"),
        ({"where": [{"column": "day", "test": "="}]}, "takes a value"),
        ({"where": [{"column": "day", "test": "null", "value": "x"}]}, "takes no value"),
    ],
)
def test_a_faulty_choice_is_explained(asked, words):
    with pytest.raises(QueryError, match=words):
        choice_of(WINDOW, msgspec.convert(asked, Asked))


class Source:
    """A window whose copy costs a second, on a clock of its own."""

    def __init__(self):
        self.now, self.commit, self.copies = 0.0, 1, 0
        self.is_open = asyncio.Event()
        self.is_open.set()
        self.pager = pager.Pager(ThreadPoolExecutor(1), lambda: self.now)

    async def read(self):
        await self.is_open.wait()
        self.now, self.copies = self.now + 1, self.copies + 1
        return self.commit, pa.Table.from_pylist([{"id": number} for number in range(self.commit)], SCHEMA)

    async def page(self, window=WINDOW, **asked):
        return await self.pager.page(window, Asked(**asked), self.commit, self.read)


@in_loop
async def test_a_small_window_is_always_at_the_latest_commit():
    source = Source()
    await source.page()
    source.commit = 2
    page = await source.page()
    assert (page.commit, page.renewed_in_seconds) == (2, 0)


@in_loop
async def test_a_copy_is_shared_and_renewed_no_faster_than_its_cost_allows(monkeypatch):
    monkeypatch.setattr(pager, "SMALL_BYTES", 0)
    source = Source()
    first, *_ = await asyncio.gather(*(source.page() for _ in range(5)))
    assert (source.copies, first.renewed_in_seconds) == (1, 9)
    source.now, source.commit = 9.9, 2
    assert (await source.page(sort=(Order("day"),))).commit == 1
    source.now = 10
    assert (await source.page(commit=1)).commit == 1
    assert ((await source.page()).matching, source.copies) == (2, 2)
    source.now = 1000
    assert ((await source.page()).commit, source.copies) == (2, 2)  # Nothing has been committed since.
    await source.page(compile_program({"views.sql": SQL})["w"])
    assert source.copies == 3


@in_loop
async def test_a_copy_that_nobody_reads_is_given_up(monkeypatch):
    monkeypatch.setattr(pager, "KEPT_SECONDS", 0)
    source = Source()
    await source.page()
    await asyncio.sleep(0.01)
    await source.page()
    assert source.copies == 2


@in_loop
async def test_too_many_readers_are_refused_and_those_who_leave_hold_up_nobody():
    source = Source()
    source.is_open.clear()
    readers = [asyncio.ensure_future(source.page()) for _ in range(WAITING_MAX + 2)]
    await eventually(readers[-1].done)
    assert readers.pop().exception().status == 429
    for reader in readers[:-1]:
        reader.cancel()
    source.is_open.set()
    assert ((await readers[-1]).matching, source.copies) == (1, 1)


SHAPES = """
CREATE WINDOW accounts (account TEXT PRIMARY KEY, owner TEXT);
CREATE VIEW owners AS SELECT owner FROM accounts;
CREATE VIEW pairs AS SELECT a.owner, b.account FROM accounts a LEFT JOIN accounts b ON b.owner = a.owner;
CREATE VIEW firsts AS SELECT account FROM accounts ORDER BY owner LIMIT 3;
CREATE VIEW rolled AS SELECT owner, COUNT(*) AS n FROM accounts GROUP BY ROLLUP (owner);
CREATE VIEW total AS SELECT COUNT(*) AS n FROM accounts;
"""


@in_loop
async def test_windows_of_every_shape_are_paged_while_there_is_room_for_a_copy(tmp_path, monkeypatch):
    async with served(tmp_path, SHAPES) as bank, aiohttp.ClientSession(bank.url) as session:
        service = bank.service

        async def page(name, **body):
            async with session.post(f"/v1/pages/{name}", json=body) as response:
                return await response.json()

        async def post(*accounts):
            await (await service.loop.submit(arrival("accounts", *accounts)))

        await post(*({"account": f"A{number}", "owner": ["x", "y", None][number % 3]} for number in range(7)))
        for name in "owners", "pairs", "firsts", "rolled", "total":
            whole = await asyncio.to_thread(lambda name=name: [*Client(bank.url).read(name)])
            paged = [row for at in range(0, 20, 2) for row in (await page(name, offset=at, limit=2))["rows"]]
            assert (sorted(map(repr, paged)), bool(whole)) == (sorted(map(repr, whole)), True)

        monkeypatch.setattr(service.loop.engine, "is_large", lambda _: True)
        service.memory.used, service.memory.limit = 100, 101
        assert "no room under the memory limit" in (await page("accounts"))["error"]
        service.memory.limit = 1 << 30
        assert (await page("accounts"))["matching"] == 7
