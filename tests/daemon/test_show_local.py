"""--show-local: what it shows, and that it leaves the books as they would be without it."""

import json
import signal
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postline.daemon.cli import main
from postline.daemon.errors import UserError
from postline.daemon.local_books import RECORDS_KEPT
from postline.daemon.storage.folder import open_folder
from postline.daemon.testing import Driver
from postline.views.sql import compile_program
from tests.daemon.process import Daemon

PLAIN = """
CREATE STREAM moves (account TEXT, amount BIGINT);
CREATE LOCAL VIEW pipe AS SELECT account, amount * 2 AS amount FROM moves;
CREATE LOCAL VIEW totals AS SELECT account, SUM(amount) AS total FROM pipe GROUP BY account;
CREATE LOCAL VIEW large AS SELECT account, total FROM totals WHERE total > 4;
CREATE VIEW tally AS SELECT COUNT(*) AS accounts FROM large;
CREATE CHECK solvent ON totals (total >= 0);
"""
JOINED = f"""{PLAIN}
CREATE WINDOW owners (account TEXT PRIMARY KEY, owner TEXT);
CREATE LOCAL VIEW owned AS SELECT o.owner, l.total FROM large l FULL JOIN owners o ON o.account = l.account;
CREATE LOCAL VIEW best AS SELECT account, total FROM totals QUALIFY row_number() OVER (ORDER BY total DESC) <= 2;
CREATE LOCAL VIEW matched AS SELECT l.account FROM pipe p LEFT JOIN large l ON l.total = p.amount;
CREATE LOCAL VIEW doubled AS SELECT accounts * 2 AS n FROM tally;
"""
ACCOUNTS = st.sampled_from(["a", "b", "an account with a long name", None])
RECORDS = {
    "moves": {"account": ACCOUNTS, "amount": st.integers(-3, 4)},
    "owners": {"account": ACCOUNTS, "owner": ACCOUNTS, "_op": st.sampled_from(["upsert", "delete"])},
}


@pytest.fixture(scope="module")
def drivers():
    return Driver(JOINED, show_local=True), Driver(JOINED), Driver(JOINED.replace("LOCAL ", ""))


@settings(max_examples=5, derandomize=True, deadline=None)
@given(st.lists(st.one_of(st.tuples(st.just(n), st.fixed_dictionaries(f)) for n, f in RECORDS.items()), min_size=25))
def test_each_reads_as_if_it_were_an_output_and_the_state_is_unchanged(drivers, records):
    shown, plain, public = drivers
    for driver in drivers:
        driver.reset()
    for name, record in records:
        assert shown.post(name, record) == plain.post(name, record) == public.post(name, record)
    for name in ("pipe", "totals", "large", "owned", "best", "matched", "doubled"):
        assert shown.rows(name) == public.rows(name)
    assert shown.books.snapshot() == plain.books.snapshot()


def test_what_cannot_be_shown_is_refused_with_the_reason():
    driver = Driver(
        """
        CREATE STREAM entries (amount BIGINT, legs STRUCT(n BIGINT)[]);
        CREATE LOCAL VIEW listed AS SELECT legs FROM entries;
        CREATE VIEW recent WITH (retention = INTERVAL '1 hour') AS SELECT amount FROM entries;
        CREATE VIEW tally AS SELECT SUM(amount) AS n FROM recent;
        CREATE LOCAL VIEW share AS SELECT ROUND(10 / n, 2) AS x FROM tally;
        """,
        show_local=True,
    )
    with pytest.raises(UserError, match="listed is LOCAL and holds a list"):
        driver.rows("listed")
    driver.post("entries", {"amount": 5})
    driver.advance(timedelta(minutes=30))
    driver.post("entries", {"amount": 0})
    assert driver.rows("share") == [{"x": 2}]
    driver.advance(timedelta(minutes=30))
    with pytest.raises(UserError, match=r"share keeps no rows.*divides by zero.*Leave LOCAL out"):
        driver.rows("share")


def test_a_batch_writes_them_only_if_asked(tmp_path, capsys):
    (tmp_path / "views.sql").write_text(PLAIN)
    (tmp_path / "moves.csv").write_text("account,amount\na,1\nb,3\n")
    words = ["batch", str(tmp_path), f"moves={tmp_path}/moves.csv", "--out", str(out := tmp_path / "out")]
    assert main([*words, "--only", "pipe"]) == 1
    assert "only with --show-local" in capsys.readouterr().err
    assert main([*words, "--show-local"]) == 0
    assert sorted(path.stem for path in out.iterdir()) == ["large", "pipe", "rejects", "tally", "totals"]
    assert (out / "pipe.csv").read_text().split() == ["account,amount", "a,2", "b,6"]
    assert (out / "large.csv").read_text().split() == ["account,total", "b,6"]


def test_a_service_restarts_with_it_and_without_it(tmp_path):
    (tmp_path / "views.sql").write_text(PLAIN)
    with Daemon(tmp_path) as daemon:
        daemon.post("moves", {"account": "a", "amount": 3})
        status, body = daemon.request("/v1/views/large")
        assert (status, "--show-local" in json.loads(body)["error"]) == (400, True)
        assert daemon.stop(signal.SIGTERM) == 0
    with Daemon(tmp_path, "--show-local") as daemon:
        assert daemon.rows("/v1/views/pipe") == []
        daemon.post("moves", *({"account": "b", "amount": n} for n in range(RECORDS_KEPT + 1)))
        daemon.post("moves", {"account": "c", "amount": 1}, {"account": "c", "amount": -9})
        amounts = [row["amount"] for row in daemon.rows("/v1/views/pipe")]
        assert list(map(int, amounts)) == [*range(4, 2 * RECORDS_KEPT + 1, 2), 2]
        assert [int(row["total"]) for row in daemon.rows("/v1/views/large?account=a")] == [6]
        assert len(daemon.rows("/v1/views/totals")) == 3
    with open_folder(tmp_path / "data", compile_program({"views.sql": PLAIN})) as folder:
        entries = [entry for commit, _ in folder.log.replay(folder.snapshots.last_commit) for entry in commit.entries]
    assert [entry.posting.streams for entry in entries] == [{}, {}]
    with Daemon(tmp_path) as daemon:
        assert daemon.rows("/v1/views/tally") == [{"accounts": 2}]
