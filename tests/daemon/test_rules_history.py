"""Python rules in a real service: recovery, verifying and applying, with an exit that never answers the same twice."""

import pytest

from postline.adapters.arrivals import Arrival
from postline.daemon.configuration import Configuration
from postline.daemon.errors import UserError
from postline.daemon.verification import verify
from postline.views.sql import compile_program
from tests.daemon.harness import in_loop, part, running

SQL = """
CREATE STREAM pays (id BIGINT PRIMARY KEY, account TEXT NOT NULL, amount BIGINT NOT NULL) WITH (common_key = account);
CREATE WINDOW accounts (account TEXT PRIMARY KEY);
CREATE OUTPUT WINDOW fees (account TEXT PRIMARY KEY, total BIGINT NOT NULL) WITH (common_key = account);
CREATE OUTPUT WINDOW weights (account TEXT PRIMARY KEY, weight BIGINT) WITH (common_key = account);
CREATE OUTPUT STREAM draws (account TEXT, luck BIGINT);
CREATE VIEW luck AS SELECT d.account, SUM(d.luck) AS luck FROM draws d JOIN accounts a USING (account) GROUP BY ALL;
"""
RULES = """
import secrets
from postline.views.rules import rule

FEE = 2

@rule(on="pays")
def charge(pay, fees):
    row = fees.get() or fees.insert(total=0)
    row.total += pay.amount * FEE

@rule(on="pays")
def weigh(pay, weights):
    weights.upsert(weight=pay.amount + 1)

@rule(on="pays", compiled=False)
def draw(pay, weights, draws):
    with open(CALLS, "a") as calls:
        calls.write(".")
    draws.post(luck=secrets.randbits(40) * weights.get().weight // pay.amount, account=pay.account)
"""


def pay(number, account="A", amount=10):
    return {"id": number, "account": account, "amount": amount}


async def post(service, name, *records):
    await (await service.loop.submit(Arrival({name: part(name, records, service.program)})))


async def state(service, *windows):
    _, tables = await service.loop.read(lambda books: [books.engine.rows(name) for name in windows])
    return [sorted(tuple(row.values()) for row in table.to_pylist()) for table in tables]


@in_loop
async def test_no_replay_calls_an_exit(tmp_path):
    calls, data = tmp_path / "calls", tmp_path / "data"

    def program(*edits, sql=SQL):
        rules = f"CALLS = {str(calls)!r}\n{RULES}"
        for old, new in edits:
            rules = rules.replace(old, new)
        return compile_program({"views.sql": sql, "rules.py": rules})

    async def apply(service, changed, history):
        return await service.reviser.apply(Configuration(changed, {}), history, is_dry=False)

    async with running(data, program=program(), crash=True) as service:
        await post(service, "accounts", {"account": "A"})
        await post(service, "pays", pay(1), pay(2, "B"), pay(3, amount=0), pay(4))
        await post(service, "accounts", {"account": "B"})
        [luck] = await state(service, "luck")
    assert (len(luck), calls.read_text()) == (2, "." * 5)  # The event that parked was posted twice.

    dearer, newer = ("FEE = 2", "FEE = 3"), ("randbits(40)", "randbits(41)")
    async with running(data, program=program(), crash=True) as service:
        assert await state(service, "luck", "fees") == [luck, [("A", 40), ("B", 20)]]
        with pytest.raises(UserError, match="This changes fees"):
            await apply(service, program(dearer), None)
        await apply(service, program(dearer), "rebuild")
        assert await state(service, "luck", "fees") == [luck, [("A", 60), ("B", 30)]]
        for edit in (newer, ("amount + 1", "amount + 2")):
            with pytest.raises(
                UserError, match=r"(?s)event 1 of pays .* in draw, the exit would have to be called again"
            ):
                await apply(service, program(dearer, edit), "rebuild")
        assert calls.read_text() == "." * 5

        await apply(service, program(newer), "keep")
        await post(service, "pays", pay(5))
        last = program(
            newer, sql=SQL + "CREATE VIEW again AS SELECT account, SUM(luck) AS luck FROM draws GROUP BY ALL"
        )
        await apply(service, last, None)
        luck, again, fees = final = await state(service, "luck", "again", "fees")
        assert (again, fees) == (luck, [("A", 80), ("B", 30)])

    async with running(data, program=last) as service:
        assert await state(service, "luck", "again", "fees") == final
    verify(data)
    assert calls.read_text() == "." * 6
