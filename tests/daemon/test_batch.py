"""`postline batch`, from the command line to the files that it leaves."""

import csv
import json
import os
import pty
import random
import runpy
import subprocess
import sys
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import pytest

from postline.daemon.cli import main

ROOT = Path(__file__).parents[2]
ECB = ROOT.parent / "shared/data/ecb/eurofxref-hist.csv"
SHOP = """
CREATE STREAM sales (id BIGINT PRIMARY KEY, item TEXT NOT NULL, quantity BIGINT NOT NULL);
CREATE WINDOW prices (item TEXT PRIMARY KEY, price DECIMAL(9, 2) NOT NULL);
CREATE VIEW lines AS SELECT s.id, s.item, s.quantity * p.price AS amount FROM sales s JOIN prices p ON p.item = s.item;
CREATE VIEW takings AS SELECT SUM(amount) AS amount FROM lines GROUP BY item;
"""
SALES = "id,item,quantity\n1,tea,2\n2,tea,-1\n"


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("views.sql").write_text(SHOP)
    Path("prices.jsonl").write_text('{"item": "tea", "price": 1.50, "colour": "green"}\n')
    Path("sales.csv").write_text(SALES)
    return ["batch", ".", "sales=sales.csv", "Prices=prices.jsonl", "--out", "out"]


def outputs():
    return {path.name: path.read_text() for path in Path("out").iterdir()}


def test_windows_load_first_and_each_output_gets_a_file(shop, capsys):
    assert main(shop) == 0
    assert outputs() == {
        "lines.csv": "id,item,amount\n1,tea,3.00\n2,tea,-1.50\n",
        "takings.csv": "amount\n1.50\n",
        "rejects.csv": "event,input,code,reason,position,time,original,original_base64\n",
    }
    report = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["sales", "2", "2", "0", "0", "0", "0"] in report
    assert ["takings", "1", "out/takings.csv"] in report


def test_the_control_report_accounts_for_every_record(shop, capsys):
    Path("more.csv").write_text("id,item,quantity,till\n1,tea,2,a\n1,tea,3,a\n3,jam,1,a\n4,tea,=two,a\n5,tea\n")
    assert main([*shop, "sales=more.csv", "--json", "--only", "LINES,prices"]) == 3
    report = json.loads(capsys.readouterr().out)
    assert {each.pop("input"): each for each in report["inputs"]} == {
        "sales": {"read": 7, "posted": 2, "duplicate": 1, "parked": 1, "rejected": 3, "ignored_fields": 4},
        "prices": {"read": 1, "posted": 1, "duplicate": 0, "parked": 0, "rejected": 0, "ignored_fields": 1},
    }
    assert report["lookups"] == [{"view": "lines", "window": "prices", "found": 2, "not_found": 1}]
    assert {each["view"]: each["rows"] for each in report["views"]} == {"prices": 1, "lines": 2}
    assert report["notes"] == ["more.csv: columns ignored: till"]
    rejects, parked = (list(csv.DictReader(outputs()[name].splitlines())) for name in ("rejects.csv", "parked.csv"))
    assert [(each["code"], each["position"], each["original"]) for each in rejects] == [
        ("id_reused", "more.csv:3", "1,tea,3,a"),
        ("bad_value", "more.csv:5", "4,tea,=two,a"),
        ("unreadable", "more.csv:6", "5,tea"),
    ]
    assert [(each["position"], each["original"]) for each in parked] == [("more.csv:4", "3,jam,1,a")]

    assert main(shop) == 0
    assert "parked.csv" not in outputs()


def test_an_event_that_waited_and_then_posted_counts_as_posted(shop, capsys):
    Path("views.sql").write_text("""
        CREATE STREAM sales (id BIGINT PRIMARY KEY, item TEXT NOT NULL);
        CREATE STREAM prices (item TEXT NOT NULL);
        CREATE VIEW known WITH (missing = 'park') AS SELECT item, COUNT(*) AS n FROM prices GROUP BY item;
        CREATE VIEW lines AS SELECT s.id FROM sales s JOIN known k ON k.item = s.item;
    """)
    assert main([*shop[:3], "sales=sales.csv", *shop[3:], "--json"]) == 0
    sales = next(each for each in json.loads(capsys.readouterr().out)["inputs"] if each["input"] == "sales")
    assert [sales[name] for name in ("read", "posted", "duplicate", "parked", "rejected")] == [4, 2, 2, 0, 0]
    assert outputs()["lines.csv"] == "id\n1\n2\n"


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["sale=sales.csv"], "Did you mean sales?"),
        (["lines=sales.csv"], "lines is not an input"),
        (["sales.csv"], "NAME=FILE"),
        (["sales=nowhere.csv"], "nowhere.csv: there is no such file"),
        (["--only", "taking"], "Did you mean takings?"),
        (["sales=out/lines.csv"], "would be replaced"),
        (["sales=open.csv", "--format", "parquet"], "open.csv:2: a quote is not closed"),
    ],
)
def test_a_run_that_fails_leaves_the_last_outputs_alone(shop, capsys, more, message):
    Path("open.csv").write_text(SALES.replace("tea", '"tea', 1))
    Path("out").mkdir()
    Path("out/lines.csv").write_text("from before")
    assert main([*shop, *more]) == 1
    assert message in capsys.readouterr().err
    assert outputs() == {"lines.csv": "from before"}


def test_a_terminal_gets_a_progress_bar(shop):
    ours, theirs = pty.openpty()
    command = [Path(sys.executable).with_name("postline"), *shop]
    subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}, check=True)
    os.set_blocking(ours, False)
    assert b"Posting" in os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("format", ["jsonl", "csv", "parquet"])
def test_the_bank_equals_duckdb(tmp_path, format):
    runpy.run_path(ROOT / "benchmarks/bank/generate.py")["generate"](tmp_path, events=30_000, accounts=500, seed=1)
    oracle = runpy.run_path(ROOT / "benchmarks/bank/oracle.py")
    for name, columns in oracle["INPUTS"].items() if format != "jsonl" else ():
        duckdb.sql(
            f"COPY (FROM read_json('{tmp_path}/{name}.jsonl', columns={{{columns}}})) TO '{tmp_path}/{name}.{format}'"
        )
    files = [f"{name}={tmp_path}/{name}.{format}" for name in oracle["INPUTS"]]
    assert main(["batch", str(ROOT / "examples/bank"), *files, "--out", f"{tmp_path}/out", "--format", "parquet"]) == 0
    judge = oracle["compute"](tmp_path)
    assert oracle["differences"](judge, tmp_path / "out") == 0
    journals = (judge.sql(f"FROM {source} ORDER BY ALL") for source in ("journal", f"'{tmp_path}/out/journal.parquet'"))
    wanted, got = (journal.fetchall() for journal in journals)
    assert len(wanted) > 40_000
    assert got == wanted


PRICED = """
SELECT p.id, r.valid_from, r.rate, ROUND(CAST(p.eur AS DECIMAL(20, 2)) * r.rate, 3) AS amount
FROM payments p ASOF JOIN rates r ON r.currency = p.currency AND p.day >= r.valid_from
"""


@pytest.mark.skipif(not ECB.exists(), reason="the public data is not beside the checkout")
def test_payments_at_the_rates_of_the_ecb_equal_duckdb(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    judge = duckdb.connect()
    judge.sql(f"""
        CREATE TABLE rates AS SELECT currency, CAST("Date" AS DATE) AS valid_from, CAST(rate AS DECIMAL(18, 6)) AS rate
        FROM (UNPIVOT read_csv('{ECB}', all_varchar = true) ON COLUMNS('^[A-Z]{{3}}$') INTO NAME currency VALUE rate)
        WHERE rate <> 'N/A' ORDER BY valid_from DESC;
        COPY rates TO 'rates.csv'
    """)
    currencies, rng = (
        [row[0] for row in judge.sql("SELECT DISTINCT currency FROM rates ORDER BY 1").fetchall()],
        random.Random(1),
    )
    payments = [("2013-03-21", "USD", 10), ("2010-11-21", "USD", 10)] + [
        (date(1999, 1, 1) + timedelta(day), rng.choice(currencies), Decimal(rng.randrange(-(10**7), 10**7)) / 100)
        for day in [*range(10_000)] * 2
    ]
    with Path("payments.csv").open("w") as file:
        csv.writer(file).writerows([("id", "day", "currency", "eur"), *((n, *each) for n, each in enumerate(payments))])
    judge.sql("CREATE TABLE payments AS FROM read_csv('payments.csv', types = {eur: 'DECIMAL(12, 2)'})")
    Path("views.sql").write_text(f"""
        CREATE STREAM payments (id BIGINT PRIMARY KEY, day DATE NOT NULL, currency TEXT NOT NULL, eur DECIMAL(12, 2));
        CREATE WINDOW rates (currency TEXT, valid_from DATE, rate DECIMAL(18, 6), PRIMARY KEY (currency, valid_from))
        WITH (back_dated = 'keep');
        CREATE VIEW priced AS {PRICED};
    """)
    arguments = [
        "batch",
        ".",
        "payments=payments.csv",
        "rates=rates.csv",
        "--out",
        "out",
        "--format",
        "parquet",
        "--json",
    ]
    assert main(arguments) == 3  # Some payments are older than their currency's first rate.

    got = judge.sql("FROM 'out/priced.parquet' ORDER BY id").fetchall()
    assert got == judge.sql(f"{PRICED} ORDER BY id").fetchall()
    assert got[0][3] == Decimal("12.910")
    assert got[1][1:3] == (date(2010, 11, 19), Decimal("1.3674"))
    report = next(each for each in json.loads(capsys.readouterr().out)["inputs"] if each["input"] == "payments")
    assert (report["posted"], report["parked"], report["rejected"]) == (len(got), len(payments) - len(got), 0)
    assert len(got) > 15_000


@pytest.mark.skipif(not ECB.exists(), reason="the public data is not beside the checkout")
def test_the_file_of_the_ecb_is_read_as_published(tmp_path):
    (tmp_path / "views.sql").write_text("CREATE WINDOW rates (date DATE PRIMARY KEY, usd DECIMAL(9, 4) NOT NULL)")
    assert main(["batch", str(tmp_path), f"rates={ECB}", "--out", str(tmp_path), "--only", "rates"]) == 0
    lines = (tmp_path / "rates.csv").read_text().splitlines()
    assert len(lines) == 1 + 6983
    assert "2013-03-21,1.2910" in lines
