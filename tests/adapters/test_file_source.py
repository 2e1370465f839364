"""Watching a folder and following a file: each record once, whatever is done to the files and whenever it restarts."""

import gzip
import os
import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postline.adapters.files import following, settling
from postline.adapters.files.following import Follower
from postline.adapters.files.names import CODECS
from postline.adapters.files.reading import Reader
from postline.adapters.files.settings import Input
from postline.adapters.files.watching import Watcher
from postline.adapters.formats import blocks
from tests.adapters.decoding import declared, results

EVENTS = declared("CREATE STREAM e (n BIGINT, day DATE, note TEXT)")
RATES = declared("CREATE WINDOW r (n BIGINT PRIMARY KEY)")


class Feed:
    """A watcher or a follower, with the progress that a log would hold."""

    def __init__(self, kind, path, element=EVENTS, **options):
        self._make = lambda: kind(Reader(element, Input(**{"settle_seconds": 0} | options)), path, self._progress)
        self._element, self._progress = element, {}
        self._feed = self._make()
        self.reasons, self.positions = [], []

    def restart(self):
        self._feed.close()
        self._feed = self._make()

    def poll(self, crash_after=None):
        found = []
        arrivals = self._feed.poll()
        for count, arrival in enumerate(arrivals):
            if count == crash_after:
                arrivals.close()
                self.restart()
                break
            self._progress |= arrival.progress
            for part in arrival.parts.values():
                found += [row if isinstance(row, str) else row["n"] for row in results(self._element, part.decoded)]
                self.reasons += part.decoded.refusals["reason"].to_pylist()
                self.positions += part.positions(pa.arange(0, part.decoded.records.num_rows)).to_pylist()
        return found

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._feed.close()


def lines(*numbers):
    return b"".join(b'{"n": %d}\n' % n for n in numbers)


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = 0

        def monotonic(self):
            return self.now

    monkeypatch.setattr(settling, "time", fake := Clock())
    return fake


def test_a_file_is_posted_only_once_it_is_finished(tmp_path, clock):
    feed = Feed(Watcher, tmp_path, settle_seconds=2)
    (tmp_path / "b.jsonl.part").write_bytes(lines(9))
    (tmp_path / ".c.jsonl").write_bytes(lines(9))
    with (tmp_path / "a.jsonl").open("wb", buffering=0) as file:
        file.write(lines(1) + b'{"n": ')
        for clock.now in (0, 100):
            assert feed.poll() == []
        file.write(b"2}")
    for clock.now, wanted in ((101, []), (102.5, []), (103, [1, 2]), (200, [])):
        assert feed.poll() == wanted


def test_a_file_is_known_by_its_content(tmp_path):
    feed = Feed(Watcher, tmp_path)
    (tmp_path / "10.jsonl").write_bytes(lines(3))
    (tmp_path / "9.jsonl").write_bytes(lines(1, 2))
    assert feed.poll() == [1, 2, 3]
    (tmp_path / "9.jsonl").rename(tmp_path / "old.jsonl")
    (tmp_path / "copy.jsonl.gz").write_bytes(gzip.compress(lines(3)))
    feed.restart()
    assert feed.poll() == []
    (tmp_path / "10.jsonl").write_bytes(lines(44))
    (tmp_path / "longer.jsonl").write_bytes(lines(3, 5))
    assert feed.poll() == [44, 3, 5]
    append(tmp_path / "10.jsonl", b'nonsense\n{"n": ')
    assert feed.poll() == ["unreadable"] * 2
    append(tmp_path / "10.jsonl", b"7}\n")
    assert (feed.poll(), Path(feed.positions[-1]).name) == ([7], "10.jsonl:3")


def test_a_file_that_grows_while_it_is_half_posted(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1)
    feed = Feed(Watcher, tmp_path)
    (tmp_path / "a.jsonl").write_bytes(lines(1, 2, 3) + b'{"n": ')
    assert feed.poll(crash_after=2) == [1, 2]
    append(tmp_path / "a.jsonl", b"4}")
    assert feed.poll() == [3, 4]


def test_a_window_can_go_back_to_earlier_rows(tmp_path):
    feed = Feed(Watcher, tmp_path, RATES)
    for time, (n, wanted) in enumerate([(1, [1]), (22, [22]), (1, [1]), (1, [])]):
        (tmp_path / "rates.jsonl").write_bytes(lines(n))
        os.utime(tmp_path / "rates.jsonl", (time, time))
        assert feed.poll() == wanted


@pytest.mark.parametrize("suffix", ["", *CODECS])
@pytest.mark.parametrize("format", ["jsonl", "csv", "parquet"])
def test_a_file_is_resumed_where_a_crash_left_it(tmp_path, monkeypatch, format, suffix):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 16)
    with pa.output_stream(tmp_path / f"a.{format}{suffix}", CODECS.get(suffix)) as file:
        if format == "parquet":
            pq.write_table(pa.table({"n": range(30)}), file)
        else:
            file.write(lines(*range(30)) if format == "jsonl" else "\n".join(map(str, ["n", *range(30)])).encode())
    feed = Feed(Watcher, tmp_path)
    assert feed.poll(crash_after=1) + feed.poll(crash_after=1) + feed.poll() == list(range(30))


@pytest.mark.parametrize(
    ("name", "data", "reason"),
    [
        ("a.csv", b"n,day\n" + b"1,2026-01-01\n" * 9 + b"2,01/02/2026\n", "a.csv:11: .*two ways.*date_order"),
        ("a.jsonl.gz", gzip.compress(lines(*range(999)))[:-9], "cannot be read as .jsonl.gz"),
        ("a.csv", "n\n1\n".encode("utf-16"), "UTF-16"),
        ("a.xlsx", b"PK", "must end in"),
    ],
    ids=range(4),
)
def test_a_file_that_cannot_be_read_is_one_reject_and_posts_nothing(tmp_path, monkeypatch, name, data, reason):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 16)
    (tmp_path / name).write_bytes(data)
    (tmp_path / "b.jsonl").write_bytes(lines(7))
    feed = Feed(Watcher, tmp_path)
    assert feed.poll() == ["unreadable", 7]
    assert re.search(reason, feed.reasons[0])
    feed.restart()
    assert feed.poll() == []


def test_columns_are_mapped_and_text_is_decoded(tmp_path):
    (tmp_path / "a.csv").write_text("n;Größe\n0;1\n", "utf-16")
    assert Feed(Watcher, tmp_path, pattern="*.csv", columns={"n": "größe"}, encoding="utf-16").poll() == [1]
    pq.write_table(pa.table({"n": [0], "a": [{"b": {"c": 2}, "d": 5}]}), tmp_path / "b.parquet")
    assert Feed(Watcher, tmp_path, pattern="b.p*", columns={"n": "a.b.c"}).poll() == [2]


def test_the_other_formats(tmp_path):
    (inbox := tmp_path / "in").mkdir()
    with (inbox / "a.arrow").open("wb") as file, pa.ipc.new_file(file, pa.schema({"m": pa.string()})) as writer:
        writer.write(pa.table({"m": ["1", "x"]}))
    with gzip.open(inbox / "b.avro.gz", "wb") as file:
        fastavro.writer(file, {"type": "record", "name": "e", "fields": [{"name": "m", "type": "long"}]}, [{"m": 2}])
    (inbox / "c.jsonl").write_text('{"m": 3}')
    (inbox / "d.avro").write_text("nonsense")
    assert Feed(Watcher, inbox, columns={"n": "m"}).poll() == [1, "bad_value", 2, 3, "unreadable"]

    (tmp_path / "e.cpy").write_text("       01 E.\n           05 N PIC S9(3) COMP-3.\n")
    (inbox / "e.dat").write_bytes(b"\x12\x3d\x00\x4c")
    assert Feed(Watcher, inbox, pattern="*.dat", copybook=tmp_path / "e.cpy").poll() == [-123, 4]

    changes = ['{"op": "c", "after": {"n": 5}}', "null", '{"op": "u", "before": {"n": 5}, "after": {"n": 6}}']
    (inbox / "f.log").write_text("\n".join(changes) + "\n")
    with Feed(Follower, inbox / "f.log", RATES, format="debezium") as feed:
        assert (feed.poll(), [each[-1] for each in feed.positions]) == ([5, 5, 6], ["1", "3", "3"])


def test_a_followed_line_waits_for_its_end(tmp_path, clock):
    path = tmp_path / "e.csv"
    with Feed(Follower, path, settle_seconds=2) as feed:
        for data, wanted in ((b"n,no", []), (b"te\n1,a\n2", [1]), (b'0,"a\n', []), (b'b"\n3,5" pipe\n4,', [20, 3])):
            append(path, data)
            assert feed.poll() == wanted
            clock.now += 9
            assert feed.poll() == []
        path.rename(tmp_path / "elsewhere")
        path.write_bytes(b"note,n\nx,5\n")
        feed.restart()
        assert feed.poll() == []
        append(tmp_path / "elsewhere", b"late")
        for clock.now, wanted in ((100, []), (102, [4, 5])):
            assert feed.poll() == wanted
        assert [Path(each).name for each in feed.positions[1:]] == ["e.csv:3", "e.csv:5", "elsewhere:6", "e.csv:2"]


def test_lines_that_only_the_follower_saw_and_lines_of_a_deleted_file(tmp_path):
    path = tmp_path / "e.jsonl"
    with Feed(Follower, path) as feed:
        path.write_bytes(lines(1))
        shutil.copy(path, tmp_path / "e.jsonl.1")
        append(path, lines(2))
        assert feed.poll() == [1, 2]
        path.write_bytes(bytes(40) + lines(3))  # As a writer leaves it that does not append.
        assert feed.poll() == [3]
        (tmp_path / "e.jsonl.2.gz").write_bytes(gzip.compress(lines(1)))
        append(path, lines(4))
        path.unlink()
        path.write_bytes(b'{"n": 5}')
        assert feed.poll() == [4, 5]
        append(path, b"\n")
        path.rename(tmp_path / "e.jsonl.3")
        path.write_bytes(lines(5))
        assert feed.poll() == [5]


STEPS = st.sampled_from(["write", "write", "half", "rename", "copytruncate", "compress", "poll", "crash", "restart"])


@settings(max_examples=120)
@given(st.lists(STEPS, max_size=25), st.sampled_from(["jsonl", "csv"]), st.sampled_from([5, 40, 1 << 20]))
def test_a_followed_file_is_posted_once_and_in_order_through_any_rotation(steps, format, block_bytes):
    header, spelling = (b"", b'{"n": %d}') if format == "jsonl" else (b"Title\nn,note\n", b'%d,"a\nb"')
    with TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(following, "BLOCK_BYTES", block_bytes)
        path, written, found, rest = Path(folder, f"e.{format}"), 0, [], b""
        path.write_bytes(header)
        with Feed(Follower, path) as feed:
            for time, step in enumerate([*steps, "write"], 1):
                rotated = Path(f"{path}.{100 - time}")
                if step in ("write", "half"):
                    line, written = spelling % written + b"\n", written + 1
                    append(path, rest + (line if step == "write" else line[:-3]))
                    rest = b"" if step == "write" else line[-3:]
                elif step in ("rename", "copytruncate"):
                    append(path, rest[:-1])  # The last line has no end.
                    (os.rename if step == "rename" else shutil.copy)(path, rotated)
                    path.write_bytes(header)
                    rest = b""
                elif step == "compress":
                    for plain in Path(folder).glob("*[0-9]"):
                        Path(f"{plain}.gz").write_bytes(gzip.compress(plain.read_bytes()))
                        shutil.copystat(plain, f"{plain}.gz")
                        plain.unlink()
                elif step == "restart":
                    feed.restart()
                else:
                    found += feed.poll(crash_after=1 if step == "crash" else None)
            assert found + feed.poll() == list(range(written))
