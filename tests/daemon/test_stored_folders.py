"""Data folders that earlier releases wrote must open whole. Never write one of them again: add one for each format.

`python -m tests.daemon.test_stored_folders` writes the folder of today's format, if there is none.
"""

import asyncio
import shutil
from decimal import Decimal
from pathlib import Path

import pytest

from postline.daemon import spills
from postline.daemon.storage.files import FORMAT
from postline.daemon.verification import verify
from postline.views.events import Outcome
from tests.daemon.harness import in_loop
from tests.daemon.test_history import bank, pay, rate

FOLDERS = Path(__file__).with_name("stored_folders")
FIRST = """
CREATE STREAM pays (id BIGINT PRIMARY KEY, account TEXT NOT NULL, day DATE NOT NULL, amount DECIMAL(12, 2) NOT NULL);
CREATE WINDOW rates (since DATE PRIMARY KEY, rate DECIMAL(6, 2) NOT NULL) WITH (back_dated = 'restate');
CREATE WINDOW accounts (account TEXT PRIMARY KEY, branch TEXT);
CREATE VIEW journal AS SELECT p.id, p.account, ROUND(p.amount * r.rate, 2) AS usd
FROM pays p JOIN accounts a ON a.account = p.account ASOF JOIN rates r ON p.day >= r.since;
CREATE VIEW balances AS SELECT account, SUM(usd) AS usd FROM journal GROUP BY account;
CREATE VIEW rich AS SELECT account, usd FROM balances WHERE usd > 100;
CREATE VIEW branches AS SELECT a.branch, MAX(b.usd) AS most FROM balances b JOIN accounts a USING (account) GROUP BY 1;
CREATE VIEW latest WITH (retention_rows = 2) AS SELECT id FROM pays;
CREATE CHECK covered ON balances (usd >= 0);
"""
SECOND = FIRST.replace("* r.rate", "* r.rate * 2")
THIRD = SECOND + "CREATE VIEW total AS SELECT SUM(usd) AS usd FROM journal;"
LONG = "a branch with a long name"


async def write(folder):
    spills.HOT_IDS = 4
    async with bank(folder, FIRST, crash=True) as books:
        await books.post("rates", rate(1, 1))
        await books.post("accounts", {"account": "A", "branch": LONG}, {"account": "B", "branch": LONG})
        await books.post("pays", pay(1), pay(2, "B"), pay(3, "C"), pay(4, amount=-99), b"not JSON")
        await books.apply(SECOND, "keep")
        await books.post("pays", pay(5), pay(6, "B", on=20))
        await books.apply(THIRD)
        await books.post("rates", rate(15, 5))
        await books.settled()
        await books.service.snapshotter.take()
        await books.post("pays", pay(7), pay(1))


@pytest.mark.parametrize("keeps_snapshots", [True, False])
@pytest.mark.parametrize("stored", sorted(FOLDERS.iterdir()) if FOLDERS.exists() else [], ids=lambda path: path.name)
@in_loop
async def test_a_stored_folder_opens_whole(tmp_path, stored, keeps_snapshots):
    folder = shutil.copytree(stored, tmp_path / "data")
    if keeps_snapshots:
        assert verify(folder).snapshots
    else:
        shutil.rmtree(folder / "snapshots")
    async with bank(folder, THIRD) as books:
        assert await books.settled() == {"A": 50, "B": 110}
        assert await books.rows("branches") == [(LONG, 110)]
        assert [row[0] for row in await books.rows("latest")] == [6, 7]
        again = await books.post("pays", pay(1), pay(3, "C"), pay(4, amount=-99), pay(5, amount=1))
        outcomes = [Outcome.DUPLICATE, Outcome.PARKED, Outcome.REJECTED, Outcome.REJECTED]
        assert again.answers["outcome"].to_pylist() == outcomes
        _, rejects = await books.service.loop.read(lambda books: books.rejects())
        assert rejects["code"].to_pylist() == ["check_failed", "unreadable", "id_reused"]
        await books.post("accounts", {"account": "C"})
        await books.post("rates", rate(1, 3))
        assert await books.settled() == {"A": 150, "B": 130, "C": 60}
        assert await books.rows("total") == [(Decimal(340),)]


def test_there_is_one_of_todays_format():
    assert (FOLDERS / f"format-{FORMAT}" / "identity.json").exists()


if __name__ == "__main__" and not (today := FOLDERS / f"format-{FORMAT}").exists():
    asyncio.run(write(today))
