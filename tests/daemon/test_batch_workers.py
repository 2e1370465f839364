"""`postline batch --workers` and `--spark`: the files and the control report are those of one process."""

import csv
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from random import Random

import psutil
import pytest

from postline.adapters.formats import blocks
from postline.daemon.batch.exchange import packed_piece, unpacked_piece
from postline.daemon.batch.pieces import Cut
from postline.daemon.batch.shards import Shards
from postline.daemon.batch.threads import Threads
from postline.daemon.cli import main
from postline.views.split import split
from postline.views.sql import compile_program
from tests.servers.spark import SparkMaster, SparkWorker
from tests.views.random_driver import NOW, Driver
from tests.views.test_split import ACCEPTED, BASE, random_event

SQL = """
CREATE STREAM moves (id BIGINT, account TEXT, currency TEXT, amount DECIMAL(9, 2), ts TIMESTAMP,
PRIMARY KEY (account, id)) WITH (common_key = account, event_time = ts);
CREATE STREAM openings (account TEXT NOT NULL, region TEXT) WITH (common_key = account);
CREATE WINDOW rates (currency TEXT PRIMARY KEY, rate DECIMAL(6, 2) NOT NULL);
CREATE STREAM day_end (day BIGINT PRIMARY KEY, currency TEXT, days BIGINT);
CREATE LOCAL VIEW accounts WITH (missing = 'park') AS SELECT account, MAX(region) AS region FROM openings GROUP BY 1;
CREATE VIEW journal AS SELECT id, account, region, ts, ROUND(amount * rate, 2) AS usd
FROM moves JOIN accounts USING (account) JOIN rates USING (currency);
CREATE VIEW balances AS SELECT account, SUM(usd) AS usd FROM journal GROUP BY account;
CREATE CHECK covered ON balances (usd > -200);
CREATE VIEW regions AS SELECT region, SUM(usd) AS usd, AVG(usd) AS mean FROM journal GROUP BY ROLLUP (region);
CREATE VIEW richest AS SELECT account FROM balances ORDER BY usd DESC LIMIT 3;
CREATE VIEW hourly WITH (emit = 'final') AS
SELECT account, date_trunc('hour', ts) AS hour, COUNT(*) AS n FROM journal GROUP BY ALL;
CREATE VIEW interest AS SELECT day, account, ROUND(usd * rate / days, 2) AS usd
FROM day_end JOIN rates USING (currency) CROSS JOIN balances;
CREATE VIEW days AS SELECT day FROM day_end;
CREATE CHECK is_a_day ON day_end (day > 0);
"""
FILES = ["moves=early.jsonl", "openings=openings.jsonl", "moves=late.jsonl", "day_end=days.jsonl", "rates=rates.csv"]


def write(name, records):
    Path(name).write_text("".join(f"{each if isinstance(each, str) else json.dumps(each)}\n" for each in records))


def moves(random, count):
    for _ in range(count):
        move = {"id": random.randrange(count), "account": f"A{random.randrange(20)}", "amount": random.randint(-60, 60)}
        move |= {"currency": random.choice(["EUR"] * 9 + ["XXX"]), "ts": f"2026-01-01T0{random.randrange(4)}:00:00Z"}
        yield from [move] * random.choice([1, 1, 1, 2]) if random.random() < 0.98 else ["{broken", {"id": 1}]


@pytest.fixture
def books(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = Random(1)
    Path("views.sql").write_text(SQL)
    Path("rates.csv").write_text("currency,rate\nEUR,1.25\nGBP,\n")
    write("early.jsonl", moves(random, 200))
    write("openings.jsonl", ({"account": f"A{n}", "region": random.choice(["n", "s", None])} for n in range(18)))
    write("late.jsonl", moves(random, 900))
    days = [(1, "EUR"), (1, "EUR"), (0, "EUR"), (2, "XXX"), (3, "EUR")]
    write("days.jsonl", ({"day": day, "currency": currency, "days": 360} for day, currency in days))
    return ["batch", ".", *FILES, "--out", "out", "--json", "--sort", "interest=day,account"]


def results(report):
    """All but when each reject arrived."""
    files = {path.name: [*csv.DictReader(path.open())] for path in Path("out").iterdir()}
    return json.loads(report), {name: [row | {"time": None} for row in rows] for name, rows in files.items()}


@pytest.mark.parametrize("options", [["--workers", "2"], ["--workers", "5", "--show-local"]])
def test_threads_give_the_files_and_the_report_of_one(books, capsys, monkeypatch, options):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 9000)
    assert main([*books, *options[2:]]) == 3
    report, files = expected = results(capsys.readouterr().out)
    assert main([*books, *options]) == 3
    assert results(capsys.readouterr().out) == expected
    assert all(files.values())
    assert all(report["inputs"][0][outcome] for outcome in ("posted", "duplicate", "parked", "rejected"))


class InTurn:
    map = staticmethod(map)


@pytest.mark.parametrize("name", ["keyed", "shared events"])
def test_shared_and_keyed_events_of_one_pass_keep_their_order(name):
    random, program = Random(name), compile_program({"views.sql": BASE + ACCEPTED[name]})
    phases, whole = split(program), Driver(random, program)
    streams = [each for each in ("journal", "statement", "ended") if program.find(each)]
    shards = Shards(program, phases, streams, Threads(phases, [s for s in streams if s in phases.sharded], 3, InTurn))
    for size in [1, 3, 60, 7, 60, 60]:
        events = whole.batch([random_event(random) for _ in range(size)], NOW)
        piece = Cut(events, 5, phases.keys, 2).piece(1)
        assert unpacked_piece(packed_piece(piece)) == piece
        ours, theirs = shards.post(events), whole.engine.post(events)
        assert ours.streams == {name: rows for name, rows in theirs.streams.items() if name in streams}
        assert sorted(map(str, ours.answers.to_pylist())) == sorted(map(str, theirs.answers.to_pylist()))


def test_a_program_that_cannot_be_split_is_refused_unless_it_has_one_worker(books, capsys):
    Path("more.sql").write_text("\nCREATE CHECK solvent ON regions (usd IS NULL OR usd > -9000)")
    assert main([*books, "--workers", "2"]) == 1
    assert capsys.readouterr().err.startswith("more.sql:2:14: regions spans keys")
    assert not Path("out").exists()
    assert main(["explain", ".", "--json"]) == 0
    assert [(each["file"], each["line"]) for each in json.loads(capsys.readouterr().out)["split"]["faults"]] == [
        ("more.sql", 2)
    ]
    assert main([*books, "--workers", "1"]) == 3


def test_explain_shows_both_phases(books, capsys):
    assert main(["explain", "."]) == 0
    extract, format = capsys.readouterr().out.partition("\nSplit\n")[2].split("Format phase")
    assert all(
        words in extract for words in ("moves by (account)", "all of rates", "own rows of journal", "of regions")
    )
    assert all(words in format for words in ("all of day_end", "publishes regions", "publishes days"))


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        (
            "CREATE VIEW v AS SELECT 1 / strpos(account, 'B') AS n FROM day_end, balances WHERE account = 'A10'",
            "of day_end, is for all keys, but was rejected arithmetic for only some",
        ),
        ("CREATE VIEW v AS SELECT CAST(COUNT(*) AS DECIMAL(1, 0)) AS n FROM openings", "does not fit its type"),
    ],
)
def test_a_failure_that_only_one_process_can_settle_stops_the_batch(books, capsys, sql, words):
    Path("more.sql").write_text(sql)
    assert main([*books, "--workers", "3"]) == 1
    assert words in capsys.readouterr().err
    assert not [*Path("out").iterdir()]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--workers", "0"], "from 1 to 256"),
        (["--workers", "257"], "from 1 to 256"),
        (["--spark-folder", "x"], "is for --spark"),
        (["--spark", "local"], "pip install 'postline[spark]'"),
    ],
)
def test_bad_options_are_refused(books, capsys, monkeypatch, options, words):
    monkeypatch.setitem(sys.modules, "pyspark.sql", None)
    assert main([*books, *options]) == 1
    assert words in capsys.readouterr().err


# The first task to meet an opening stays there until its worker is killed, so the job can end only by a retry.
STALLS = """
import os, time
from postline.views.rules import rule

@rule(on="openings", compiled=False)
def stall(opening):
    if folder := os.environ.get("STALL_IN"):
        try:
            os.symlink(str(os.getpid()), f"{folder}/stalled")
        except FileExistsError:
            return
        time.sleep(600)
"""


def test_spark_gives_the_results_of_one_process_although_a_worker_is_killed(books, capsys, tmp_path, monkeypatch):
    Path("rules.py").write_text(STALLS)
    assert main(books) == 3
    expected = results(capsys.readouterr().out)
    for path in Path("out").iterdir():
        path.unlink()
    monkeypatch.setenv("STALL_IN", str(tmp_path))
    with (
        SparkMaster(tmp_path / "master") as master,
        SparkWorker(tmp_path / "first", master) as first,
        SparkWorker(tmp_path / "second", master) as second,
        subprocess.Popen(
            [Path(sys.executable).with_name("postline"), *books, "--spark", master.url, "--workers", "3"],
            env=os.environ | master.environment,
            stdout=subprocess.PIPE,
            stderr=(tmp_path / "driver.log").open("w"),
        ) as driver,
    ):
        try:
            while not Path("stalled").is_symlink():
                assert driver.poll() is None, Path("driver.log").read_text()[-3000:]
                time.sleep(0.05)
            above = {each.pid for each in psutil.Process(int(Path("stalled").readlink().name)).parents()}
            (victim,) = (worker for worker in (first, second) if worker.process.pid in above)
            victim.kill()
            report, _ = driver.communicate(timeout=240)
        finally:
            driver.kill()
    assert driver.returncode == 3, Path("driver.log").read_text()[-3000:]
    assert results(report) == expected
