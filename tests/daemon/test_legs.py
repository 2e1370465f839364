"""An entry's legs survive parking, the log and a snapshot."""

import pytest

from postline.adapters.arrivals import Arrival
from postline.views.events import Code, Outcome
from postline.views.sql import compile_program
from tests.daemon.harness import in_loop, part, running

SQL = """
CREATE STREAM entries (id BIGINT PRIMARY KEY,
    legs STRUCT(account TEXT, amount DECIMAL(38, 2), ok BOOLEAN, rate DOUBLE)[]);
CREATE WINDOW accounts (account TEXT PRIMARY KEY);
CREATE VIEW balances AS
SELECT a.account, SUM(leg.amount) AS balance
FROM entries e CROSS JOIN UNNEST(e.legs) AS t(leg) JOIN accounts a ON a.account = leg.account GROUP BY 1;
"""
LEGGED = compile_program({"views.sql": SQL})
LONG = "an account whose name is too long to be held inline"


async def post(service, name, *records):
    _, entry = await (await service.loop.submit(Arrival({name: part(name, records, LEGGED)})))
    return [(each["outcome"], each["code"]) for each in entry.answers.to_pylist()]


@pytest.mark.parametrize("crash", [True, False], ids=["from the log", "from a snapshot"])
@in_loop
async def test_a_parked_entry_posts_after_a_restart_and_its_repeat_is_known(tmp_path, crash):
    legs = [{"account": "A", "amount": -5, "ok": True}, {"account": LONG, "amount": 5, "rate": 0.5}]
    entry, bad = {"id": 1, "legs": legs}, {"id": 4, "legs": [{"account": LONG}, {"amount": "x"}]}
    async with running(tmp_path, program=LEGGED, crash=crash) as service:
        await post(service, "accounts", {"account": "A"})
        assert await post(service, "entries", {"id": 2}) == await post(service, "entries", {"id": 3, "legs": []}) == []
        assert await post(service, "entries", bad, entry) == [
            (Outcome.REJECTED, Code.BAD_VALUE),
            (Outcome.PARKED, None),
        ]
    async with running(tmp_path, program=LEGGED) as service:
        assert await post(service, "accounts", {"account": LONG}) == [(Outcome.POSTED, None)]
        others = [{"id": 1, "legs": legs[::-1]}, {"id": 2, "legs": []}]
        answers = await post(service, "entries", entry, *others)
        assert answers == [(Outcome.DUPLICATE, None), *[(Outcome.REJECTED, Code.ID_REUSED)] * 2]
        _, rows = await service.loop.read(lambda books: books.engine.rows("balances").to_pylist())
        assert {row["account"]: row["balance"] for row in rows} == {"A": -5, LONG: 5}
