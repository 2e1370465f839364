"""TigerBeetle's own test tables, through the program in tigerbeetle/: every status, balance and amount must agree.

The rules are all in the program. This file only reads the tables and sends their rows.
"""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from postline.daemon.testing import Driver

TABLES = Path(__file__).parents[3] / "shared/data/tigerbeetle/state_machine_tables.txt"
pytestmark = pytest.mark.skipif(not TABLES.exists(), reason=f"There is no {TABLES}.")

LEFT_OUT = (
    *("linked accounts", "linked_event_chain_open"),  # Chains of new accounts, which move no money.
    "imported events",  # They test the stamps, in nanoseconds, that TigerBeetle gives its own records.
    *("get_", "query_"),  # They test its query filters.
    *("create_accounts: empty", "create_transfers: empty"),  # No rows.
)
LARGEST, END_OF_TIME = 10**18, datetime(2200, 1, 1, tzinfo=UTC)
BALANCES = ("debits_pending", "debits_posted", "credits_pending", "credits_posted")
USER_DATA = ("user_data_128", "user_data_64", "user_data_32")
ACCOUNT = ("id", *BALANCES, *USER_DATA, "reserved", "ledger", "code")
TRANSFER = ("id", "debit", "credit", "amount", "pending_id", *USER_DATA, "timeout", "ledger", "code")


def tables():
    text = TABLES.read_text() if TABLES.exists() else ""
    found = [table.strip().splitlines() for table in text.split("\n# ")[1:]]
    return [pytest.param(rows, id=title) for title, *rows in found if not title.startswith(LEFT_OUT)]


def number(cell):
    """A letter in front is only a label, and -n is n short of the largest."""
    digits = int(cell.lstrip("ATULCP_-") or 0)
    return LARGEST - digits if cell.startswith("-") else digits


def request(columns, cells):
    *flags, padding, stamp = cells[len(columns) :]
    numbers = dict(zip(columns, map(number, cells), strict=False))
    return numbers | {"flags": " ".join(flags), "padding": number(padding), "stamp": number(stamp)}


def post(driver, name, record):
    assert [verdict.reason for verdict in driver.post(name, record)] == [None]


def statuses(driver, links):
    chain = [link | {"place": place} for place, link in enumerate(links, 1)]
    (verdict,) = driver.post("chains", {"ts": driver.now, "length": len(chain), "links": chain})
    if verdict.outcome == "posted":
        return [row["status"] for row in driver.rows("verdicts")[-len(chain) :]]
    assert verdict.code == "check_failed", verdict.reason
    found = re.search(r"for status = '(\w+)', link = (\d+)", verdict.reason)
    status, place = found[1], int(found[2])
    post(driver, "answers", {"id": chain[place - 1]["id"], "status": status})
    return [status if link["place"] == place else "linked_event_failed" for link in chain]


def balance(driver, account):
    rows = [row for row in driver.rows("balances") if row["account"] == account]
    return [value for row in rows for value in (*(row[name] for name in BALANCES), row["is_closed"])]


@pytest.fixture(scope="module")
def driver():
    return Driver(Path(__file__).with_name("tigerbeetle"))


@pytest.mark.parametrize("rows", tables())
def test_a_table(driver, rows):
    driver.reset()
    links, wanted = [], []
    for row in rows:
        match row.split():
            case ["account", *cells, status]:
                post(driver, "new_accounts", request(ACCOUNT, cells))
                assert driver.rows("account_verdicts")[-1]["status"] == status, row
            case ["transfer", *cells, status]:
                links.append(request(TRANSFER, cells))
                wanted.append(status)
                if "LNK" not in cells:
                    assert statuses(driver, links) == wanted, row
                    links, wanted = [], []
            case ["setup", *cells]:
                post(driver, "moves", dict(zip(("account", *BALANCES), map(number, cells), strict=True)))
            case ["tick", count, "seconds"]:
                duration = timedelta(seconds=int(count))
                driver.set_time((END_OF_TIME if count.startswith("-") else driver.now) + duration)
            case ["lookup_account", account, *amounts, flag]:
                expected = [*map(number, amounts), flag == "CLSD"] if amounts else []
                assert balance(driver, number(account)) == expected, row
            case ["lookup_transfer", transfer, "exists" | "amount" as what, value]:
                amounts = [each["amount"] for each in driver.rows("transfers") if each["id"] == number(transfer)]
                assert bool(amounts) == (value == "true") if what == "exists" else amounts == [number(value)], row
            case ["commit", _]:
                assert not links
            case _:
                pytest.fail(f"Not understood: {row}")


def test_the_tables_were_found():
    assert len(tables()) == 21
