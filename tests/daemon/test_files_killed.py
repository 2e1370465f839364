"""The real daemon, from files to files, killed again and again. No input has a key, so a repeat would show."""

import gzip
import shutil
import signal

import duckdb

from tests.daemon.process import Daemon
from tests.kafka_client import eventually

VIEWS = """
CREATE STREAM dropped (n BIGINT, day DATE);
CREATE STREAM logged (n BIGINT, day DATE);
CREATE VIEW lines AS SELECT * FROM dropped UNION ALL SELECT * FROM logged;
CREATE VIEW totals AS SELECT day, COUNT(*) AS events FROM lines GROUP BY day;
"""
FORMATS, EVENTS = ("jsonl", "csv", "parquet"), 30_000
SETTINGS = """
[adapters.in]
type = "files"
inputs.dropped = { watch = "inbox", settle_seconds = 0.05 }
inputs.logged = { follow = "app.log", format = "jsonl", settle_seconds = 0.05 }
""" + "".join(
    f"""
[adapters.{format}]
type = "files"
outputs.lines = {{ folder = "{format}", format = "{format}", partition_by = "day", roll_seconds = 0.05 }}
outputs.totals = {{ folder = "{format}", format = "{format}", roll_seconds = 0.05 }}
"""
    for format in FORMATS
)


def test_each_record_goes_from_files_to_files_once(tmp_path):
    (tmp_path / "views.sql").write_text(VIEWS)
    (tmp_path / "postline.toml").write_text(SETTINGS)
    (tmp_path / "inbox").mkdir()
    log, numbers = tmp_path / "app.log", iter(range(7 * EVENTS))

    def events(spelling='{"n": %d, "day": "2026-06-0%d"}\n'):
        return "".join(spelling % (n := next(numbers), 1 + n % 3) for _ in range(EVENTS))

    def posted(daemon):
        return sum(row["events"] for row in daemon.rows("/v1/views/totals"))

    with Daemon(tmp_path) as daemon:
        log.write_text(events()[:-1])
        (tmp_path / "inbox/a.csv").write_text("n,day\n" + events("%d,2026-06-0%d\n"))
        eventually(lambda: posted(daemon))
    log.rename(tmp_path / "app.log.2")
    log.write_text(events())
    (tmp_path / "inbox/a.csv").rename(tmp_path / "inbox/b.csv")
    (tmp_path / "inbox/c.jsonl.gz").write_bytes(gzip.compress(events().encode(), 1))
    with Daemon(tmp_path) as daemon:
        eventually(lambda: posted(daemon) > 2.5 * EVENTS and any(tmp_path.glob("parquet/date=*/*")))
    with log.open("a") as file:
        file.write(events())
    shutil.copy(log, tmp_path / "app.log.1")
    log.write_text(events())
    (tmp_path / "inbox/a.csv").write_text("n,day\n" + events("%d,2026-06-0%d\n"))
    with Daemon(tmp_path) as daemon:
        eventually(lambda: posted(daemon) > 5 * EVENTS)
    with Daemon(tmp_path) as daemon:
        eventually(lambda: posted(daemon) >= 7 * EVENTS)
        shown = f"SELECT COUNT(*) FROM '{tmp_path}/parquet/date=*/*.parquet'"
        eventually(lambda: duckdb.sql(shown).fetchall()[0][0] >= 7 * EVENTS)
        assert daemon.stop(signal.SIGTERM) == 0
    for format in FORMATS:
        lines = f"'{tmp_path}/{format}/date=*/*.{format}'"
        found = duckdb.sql(f"SELECT COUNT(*), COUNT(DISTINCT n), BOOL_AND(day = date) FROM {lines}").fetchall()
        assert found == [(7 * EVENTS, 7 * EVENTS, True)]
        assert duckdb.sql(f"SELECT events FROM '{tmp_path}/{format}/totals.{format}'").fetchall() == [(70_000,)] * 3
