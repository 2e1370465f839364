"""Rolling files: what is in view is what the stored place says, wherever the writer stops."""

import asyncio
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postline.adapters.contract import Halted, Place, SettingsError, Unavailable, WindowChange, Writer
from postline.adapters.files import build, rolling
from postline.views.sql import compile_program

PROGRAM = compile_program(
    {
        "views.sql": """
        CREATE STREAM e (n BIGINT, at TIMESTAMP, k DECIMAL(4, 1));
        CREATE VIEW s AS SELECT n, at FROM e;
        CREATE VIEW w AS SELECT k, MAX(n) AS n FROM e GROUP BY k;
        """
    }
)
WRITER = Writer("log", 1, 99)


def sink_of(folder, output="s", **options):
    return build("f", {"outputs": {output: {"folder": str(folder)} | options}}, PROGRAM, Path()).sink


def table(columns, rows):
    return pa.Table.from_pylist(rows, pa.schema(column.arrow for column in columns))


async def publish(sink, commit, *days):
    rows = [{"n": commit, "at": day and datetime(1969, 12, day, 23, tzinfo=UTC)} for day in days]
    await sink.send("s", table(PROGRAM["s"].columns, rows))
    await sink.publish({"s": commit}, [])


def shown(folder):
    paths = sorted(map(str, folder.glob("date=*/*")))
    return sorted(duckdb.sql(f"SELECT n, date::TEXT FROM '{folder}/date=*/*.{paths[0].partition('.')[2]}'").fetchall())


@pytest.mark.parametrize("options", [{"format": "parquet"}, {"format": "csv"}, {"compression": "gzip"}], ids=str)
def test_records_show_at_a_roll_in_their_dates_folders(tmp_path, monkeypatch, options):
    monkeypatch.setattr(rolling, "_OPEN_FILES_MAX", 2)
    first = [(1, "1969-12-30"), (1, "1969-12-31"), (1, "1969-12-31")]

    async def run():
        sink = sink_of(tmp_path, partition_by="AT", roll_seconds=9999, **options)
        assert await sink.connect(WRITER) == {"s": Place(0)}
        await publish(sink, 1, 31, 30, 31)
        await publish(sink, 2, 30, 29, None)
        assert (shown(tmp_path), sink.stored_commit) == (first, 1)
        await sink.send("s", table(PROGRAM["s"].columns, [{"n": 3}]))
        assert await sink.connect(WRITER) == {"s": Place(1)}
        await publish(sink, 2, 29)
        await publish(sink, 3, None)
        await sink.close()

    asyncio.run(run())
    assert shown(tmp_path) == [*first, (2, "1969-12-29"), (3, None)]


@pytest.mark.parametrize("renames", range(3))
def test_a_roll_that_is_cut_short_is_finished_or_undone(tmp_path, monkeypatch, renames):
    replace, left = Path.replace, iter(range(renames))

    def failing(path, target):
        if next(left, None) is None:
            raise OSError(28, "No space left on device")
        return replace(path, target)

    async def run():
        sink = sink_of(tmp_path, partition_by="at")
        await sink.connect(WRITER)
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", failing)
            with pytest.raises(Unavailable, match="No space"):
                await publish(sink, 1, 30, 31)
        if await sink.connect(WRITER) == {"s": Place(0)}:
            await publish(sink, 1, 30, 31)
        await sink.close()

    asyncio.run(run())
    assert shown(tmp_path) == [(1, "1969-12-30"), (1, "1969-12-31")]


def test_files_have_one_writer(tmp_path):
    async def run():
        sink, other = sink_of(tmp_path), sink_of(tmp_path)
        await sink.connect(WRITER)
        await publish(sink, 5, 1)
        with pytest.raises(Unavailable, match="another process"):
            await other.connect(Writer("log", 2, 99))
        await sink.close()
        for writer, message in ((Writer("b", 1, 99), "belongs to the log log"), (Writer("log", 1, 4), "ahead")):
            with pytest.raises(Halted, match=message):
                await other.connect(writer)
        (tmp_path / ".s.postline/place").unlink()
        with pytest.raises(Halted, match="no place accounts for it"):
            await other.connect(WRITER)

    asyncio.run(run())


KEYS = st.sampled_from([None, *map(Decimal, ["-1.5", "2.0", "10.0"])])


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sets(KEYS), st.dictionaries(KEYS, st.integers(0, 9))), min_size=1, max_size=6))
def test_a_windows_file_holds_its_rows_in_key_order(changes):
    window, model = PROGRAM["w"], {}

    async def run(sink):
        await sink.connect(WRITER)
        for commit, (deleted, rows) in enumerate(changes, 1):
            for key in deleted:
                model.pop(key, None)
            model.update(rows)
            keys = table(window.key_columns, [{"k": key} for key in deleted])
            changed = table(window.columns, [{"k": key, "n": n} for key, n in rows.items()])
            await sink.publish({"w": commit}, [WindowChange("w", keys, changed, refill=commit == 1)])
        await sink.close()

    with TemporaryDirectory() as folder:
        asyncio.run(run(sink_of(folder, "w", format="csv")))
        wanted = [f"{key or ''},{model[key]}" for key in sorted(model, key=lambda key: key or 99)]
        assert Path(folder, "w.csv").read_text().split() == ["k,n", *wanted]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"inputs": {"e": {}}}, "either watch"),
        ({"inputs": {"e": {"follow": "a.log"}}}, "Set format"),
        ({"inputs": {"e": {"watch": "a", "columns": {"x": "y"}}}}, "no column x"),
        ({"outputs": {"s": {"folder": "a", "partition_by": "n"}}}, "no DATE or TIMESTAMP column n"),
        ({"inputs": {"e": {"watch": "a"}}, "outputs": {"w": {"folder": "./a"}}}, "posted again"),
    ],
)
def test_faulty_settings(table, message):
    with pytest.raises(SettingsError, match=message):
        build("f", table, PROGRAM, Path())
