"""Each phase of a split is a program like any other to a service: it is recovered, applied to and traced."""

from pathlib import Path

import pytest

from postline.adapters.arrivals import Arrival
from postline.daemon.configuration import Configuration, Home
from postline.daemon.history import reviser
from postline.views.split import SHARD, split
from postline.views.sql import compile_program
from tests.daemon.harness import in_loop, move, part, running
from tests.daemon.test_past import served

SQL = """
CREATE STREAM moves (id BIGINT, account TEXT, amount BIGINT NOT NULL, PRIMARY KEY (account, id))
WITH (common_key = account);
CREATE VIEW balances AS SELECT account, SUM(amount) AS balance FROM moves GROUP BY account;
CREATE VIEW sizes AS SELECT amount > 5 AS is_large, SUM(amount) AS total FROM moves GROUP BY 1;
"""
DOUBLED = SQL.replace("SUM(amount) AS total", "SUM(amount * 2) AS total")
WIDENED = (
    SQL
    + """
CREATE VIEW lines AS SELECT COUNT(*) AS n FROM moves;
CREATE VIEW richest AS SELECT account FROM balances ORDER BY balance DESC LIMIT 1;
CREATE VIEW everything AS SELECT SUM(total) AS total FROM sizes;
"""
)


@pytest.fixture(autouse=True)
def no_patience(monkeypatch):
    monkeypatch.setattr(reviser, "QUIET_SECONDS", 0.001)


def input_of(partial):
    return split(compile_program({"views.sql": WIDENED})).partials[partial]


def phase(sql, name):
    return getattr(split(compile_program({"views.sql": sql})), name)


async def post(service, name, *records):
    await (await service.loop.submit(Arrival({name: part(name, records, service.program)})))


async def apply(service, program, history):
    await service.reviser.apply(Configuration(program, {}, home=Home(Path(), {})), history, is_dry=False)


async def rows(service, window):
    _, found = await service.loop.read(lambda books: books.engine.rows(window).to_pylist())
    return sorted(tuple(row.values()) for row in found)


@pytest.mark.parametrize(("history", "small"), [("keep", 5), ("rebuild", 8)])
@in_loop
async def test_a_changed_total_changes_each_shards_partial(tmp_path, history, small):
    async with running(tmp_path, program=phase(SQL, "extract")) as service:
        await post(service, "moves", move(1, "A", 1), move(2, "B", 2))
        await apply(service, phase(DOUBLED, "extract"), history)
        await post(service, "moves", move(3, "A", 1))
        assert await rows(service, "_sizes_partial") == [(False, small)]
    async with running(tmp_path, program=phase(DOUBLED, "extract")) as service:
        assert await rows(service, "_sizes_partial") == [(False, small)]


@in_loop
async def test_new_partials_are_filled_from_a_shards_log(tmp_path):
    async with running(tmp_path, program=phase(SQL, "extract"), crash=True) as service:
        await post(service, "moves", move(1, "A", 1), move(2, "B", 2))
        await apply(service, phase(WIDENED, "extract"), None)
        partials = split(compile_program({"views.sql": WIDENED})).feeding
        (ranked,) = partials["richest"]
        assert (await rows(service, "_lines_partial"), len(await rows(service, ranked))) == ([(2,)], 2)
    async with running(tmp_path, program=phase(WIDENED, "extract")) as service:
        assert await rows(service, "_lines_partial") == [(2,)]


@in_loop
async def test_the_format_phase_takes_new_partials_and_views(tmp_path):
    async with running(tmp_path, program=phase(SQL, "format"), crash=True) as service:
        await post(service, input_of("_sizes_partial"), *({SHARD: n, "column1": True, "column2": 7} for n in (0, 1)))
        await apply(service, phase(WIDENED, "format"), None)
        await post(service, input_of("_lines_partial"), *({SHARD: n, "column1": 2} for n in (0, 1)))
    async with running(tmp_path, program=phase(WIDENED, "format")) as service:
        assert [await rows(service, name) for name in ("sizes", "everything", "lines")] == [
            [(True, 14)],
            [(14,)],
            [(4,)],
        ]


@in_loop
async def test_a_row_of_each_phase_is_traced_across_an_apply(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.daemon.test_past.compiled", lambda sql: phase(sql, "extract"))
    async with served(tmp_path / "shard", SQL) as shard:
        await shard.post(moves=[move(1, "A", 1), move(2, "B", 2)])
        await shard.apply(DOUBLED, "keep")
        await shard.post(moves=[move(3, "A", 4)])
        for window, key, changes in (("balances", "A", 2), ("_sizes_partial", "false", 3)):
            assert len((await shard.trace(window, key))[0]) == changes
    monkeypatch.setattr("tests.daemon.test_past.compiled", lambda sql: phase(sql, "format"))
    async with served(tmp_path / "format", SQL) as merging:
        await merging.post(**{input_of("_sizes_partial"): [{SHARD: n, "column1": True, "column2": 7} for n in (0, 1)]})
        await merging.apply(WIDENED, None)
        assert len((await merging.trace("everything"))[0]) == 2
