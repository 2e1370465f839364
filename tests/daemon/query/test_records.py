"""Streams, read from a log of many segments, against a model of what posted."""

import random
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postline.adapters.arrivals import Arrival
from postline.daemon.commits import Commit
from postline.daemon.entry import Entry
from postline.daemon.query import log_prefix, records
from postline.daemon.query.limits import QueryError
from postline.daemon.query.log_prefix import LogPrefix
from postline.daemon.service import new_books
from postline.daemon.storage import log
from postline.daemon.storage.files import Damaged
from postline.daemon.storage.folder import open_folder
from postline.views.events import ANSWERS, Events, Posting, Time
from postline.views.sql import compile_program
from tests.daemon.harness import part
from tests.daemon.query.asking import ask

PROGRAM = compile_program(
    {
        "views.sql": """CREATE WINDOW accounts (account BIGINT PRIMARY KEY);
        CREATE STREAM notes (account BIGINT);
        CREATE STREAM Moves (id BIGINT PRIMARY KEY, account BIGINT, day DATE);
        CREATE VIEW noted AS SELECT n.account FROM notes n JOIN accounts a ON a.account = n.account;
        CREATE VIEW journal AS SELECT m.id, m.day FROM moves m JOIN accounts a ON a.account = m.account;
        CREATE CHECK lucky ON journal (id % 13 <> 0);"""
    }
)
COMMITS = 60


def time_of(commit):
    return commit // 2 * 1_000_000  # Two commits share each time.


class History:
    """Events that post, repeat, park, fail and are unreadable, in entries of several inputs."""

    def __init__(self, folder):
        self.posted, self._parked, self._accounts, self._ids, self._event = [], [], set(), set(), 0
        self._random = random.Random(7)
        books = new_books(PROGRAM, {})
        with open_folder(folder, PROGRAM) as data, pytest.MonkeyPatch.context() as patch:
            patch.setattr(log, "SEGMENT_BYTES", 20_000)
            for number in range(1, COMMITS + 1):
                entries = [books.post(self._arrival(number), Time(time_of(number))) for _ in range(1 + number % 2)]
                data.log.append([Commit(number, entries, {})])
            self.folder, self.log_id = folder / "log", data.log_id

    def at(self, commit):
        return LogPrefix(self.folder, self.log_id, commit)

    def _arrival(self, commit):
        pick = self._random
        kinds = pick.choices(["Moves", "notes", "accounts"], [8, 1, 1], k=pick.randrange(8))
        names = list(dict.fromkeys(pick.sample(kinds, len(kinds))))
        if not (is_ordered := pick.random() < 0.5):
            kinds.sort(key=names.index)
        given = {name: [] for name in names}
        for kind in kinds:
            record = {"account": pick.randrange(10)}
            if kind == "Moves":
                day = None if pick.random() < 0.1 else str(date(2026, 1, 1) + timedelta(commit - pick.randrange(3)))
                record |= {"id": pick.choice([self._event] * 8 + [self._event - 1, "bad"]), "day": day}
            given[kind].append(record)
            self._model(kind, record, commit)
        order = pa.array(map(names.index, kinds), pa.uint16()) if is_ordered and kinds else None
        return Arrival({name: part(name, given[name], PROGRAM) for name in names}, order=order)

    def _model(self, kind, record, commit):
        if kind == "accounts":
            self._accounts.add(record["account"])
        elif kind == "Moves" and record["id"] != "bad" and record["id"] not in self._ids:
            self._ids.add(record["id"])
            self._parked.append(record | {"_event": self._event, "arrived": commit})
        self._event += 1
        for each in [each for each in self._parked if each["account"] in self._accounts]:
            self._parked.remove(each)
            if each["id"] % 13:
                time = datetime.fromtimestamp(time_of(commit) / 1e6, UTC)
                self.posted.append(each | {"_commit": commit, "_logged_at": time})


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    history = History(tmp_path_factory.mktemp("data"))
    assert len(list(history.folder.glob("*.log"))) > 6
    assert max(each["_commit"] - each["arrived"] for each in history.posted) > 20
    return history


@pytest.fixture(scope="module")
def extents(history):
    learned = {}
    ask(
        "SELECT count(*) FROM (SELECT id FROM moves UNION SELECT id FROM journal)",
        PROGRAM,
        history.at(COMMITS),
        learned,
    )
    return learned


@pytest.fixture
def opened(monkeypatch):
    """The segments from which records are read."""
    paths, batches = set(), log_prefix.FrameReader.batches
    monkeypatch.setattr(log_prefix.FrameReader, "batches", lambda *given: paths.add(given[0].path) or batches(*given))
    return paths


def judged(sql, history, commit):
    with closing(duckdb.connect(config={"threads": 1})) as judge:
        judge.register("model", pa.Table.from_pylist(history.posted))
        judge.execute("SET TimeZone = 'UTC'")
        for name in ("moves", "journal"):
            judge.execute(
                f"CREATE TABLE {name} AS SELECT * REPLACE (day::DATE AS day) FROM model WHERE _commit <= {commit}"
            )
        return judge.sql(sql).to_arrow_table().to_pylist()


@pytest.mark.parametrize("chunk_bytes", [1, records.CHUNK_BYTES])
@pytest.mark.parametrize(("stream", "commit"), [("moves", COMMITS), ("moves", 23), ("journal", 41), ("moves", 0)])
def test_a_stream_has_what_posted_up_to_the_commit(history, monkeypatch, stream, commit, chunk_bytes):
    monkeypatch.setattr(records, "CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(records, "PARKED_BYTES_MAX", chunk_bytes)
    sql = f"SELECT id, day::TEXT AS day, _commit, _event, epoch_us(_logged_at) AS us FROM {stream} ORDER BY _event"
    assert ask(sql, PROGRAM, history.at(commit)) == judged(sql, history, commit)


@st.composite
def ranges(draw):
    number = draw(st.integers(0, COMMITS))
    day, time = f"'{date(2026, 1, 1) + timedelta(number)}'", f"TIMESTAMP '1970-01-01 00:00:{number // 2:02}'"
    pairs = [("_commit", number), ("_event", 5 * number), ("day", day), ("_logged_at", time)]
    column, value = draw(st.sampled_from([*pairs, ("day::TIMESTAMP", day), ("_logged_at::DATE", "'1970-01-01'")]))
    form = draw(st.sampled_from(["= {}", "< {}", "<= {}", "> {}", ">= {}", "<> {}", "IN ({}, NULL)", "IS NULL"]))
    return f"{column} {form.format(value)}"


SHAPES = [
    "SELECT id FROM {s} WHERE {a} AND {b}",
    "SELECT id FROM {s} WHERE {a} OR {b}",
    "SELECT id FROM {s} WHERE {a} UNION ALL SELECT id FROM {s} WHERE {b}",
    "SELECT id FROM (SELECT *, count(*) OVER () AS n FROM {s}) WHERE {a} AND n > 100",
    "SELECT l.id FROM (FROM {s} WHERE {a}) l ASOF JOIN {s} r ON l._event > r._event WHERE r._commit < 30",
    "WITH m AS (FROM {s} WHERE {a}) SELECT id FROM m WHERE id NOT IN (SELECT id FROM m WHERE {b})",
]


@settings(max_examples=50)
@given(
    st.sampled_from(SHAPES), st.sampled_from(["moves", "journal"]), ranges(), ranges(), st.sampled_from([37, COMMITS])
)
def test_skipping_changes_no_result(history, extents, shape, stream, first, second, commit):
    sql = f"FROM ({shape.format(s=stream, a=first, b=second)}) ORDER BY id"
    assert ask(sql, PROGRAM, history.at(commit), extents) == judged(sql, history, commit)


@pytest.mark.parametrize(
    "condition",
    [
        "_commit BETWEEN 30 AND 31",
        "_commit IN (30, 31)",
        "_logged_at = TIMESTAMP '1970-01-01 00:00:10' + INTERVAL 5 SECOND",
        "day = '2026-02-27'",
    ],
)
def test_segments_outside_a_range_are_not_read(history, extents, opened, condition):
    known = extents if "day" in condition else {}
    sql = f"SELECT id FROM (FROM journal) WHERE {condition} ORDER BY id"
    assert ask(sql, PROGRAM, history.at(COMMITS), known) == judged(sql, history, COMMITS) != []
    assert 1 <= len(opened) <= 2


def test_the_commit_at_a_time(history):
    for second in range(-1, COMMITS // 2 + 2):
        for last in (17, COMMITS):
            wanted = max((n for n in range(1, last + 1) if time_of(n) <= second * 1_000_000), default=0)
            assert history.at(last).commit_at(second * 1_000_000) == wanted


def test_log_that_is_gone_is_never_passed_over(history, tmp_path):
    _, second, _, *rest = sorted(history.folder.glob("*.log"))
    for path in (second, *rest):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    holed = LogPrefix(tmp_path, history.log_id, COMMITS)
    with pytest.raises(QueryError, match=f"removed.*_commit >= {int(second.stem)}"):
        ask("FROM journal", PROGRAM, holed)
    with pytest.raises(Damaged, match="it ends before commit"):
        ask(f"FROM journal WHERE _commit >= {int(second.stem)}", PROGRAM, holed)
    sql = f"SELECT id FROM journal WHERE _commit >= {int(rest[0].stem)} ORDER BY id"
    assert ask(sql, PROGRAM, holed) == judged(sql, history, COMMITS)


def test_records_of_other_programs_and_adjustments(tmp_path):
    logged = [
        {"ID": [Decimal("1.00")], "gone": ["x"], "_event": [0]},
        {"day": ["2026-01-01"], "id": [1], "_event": [0], "_adjustment": ["reversal"]},
        {"id": [2], "day": ["soon"], "_event": [1]},
    ]
    with open_folder(tmp_path, PROGRAM) as data:
        for number, columns in enumerate(logged, 1):
            posting = Posting(0, ANSWERS.empty_table(), {"JOURNAL": pa.table(columns)}, {})
            data.log.append([Commit(number, [Entry(Events({}), posting)], {})])
        whole = LogPrefix(tmp_path / "log", data.log_id, 3)
    rows = ask("SELECT id, day, _adjustment FROM journal WHERE _commit < 3 ORDER BY _commit", PROGRAM, whole)
    assert [list(row.values()) for row in rows] == [[1, None, None], [1, "2026-01-01", "reversal"]]
    assert ask("SELECT sum(id) AS total FROM journal", PROGRAM, whole) == [{"total": 4}]
    with pytest.raises(QueryError, match=r"Between commits 3 and 3, journal\.day was logged with another type"):
        ask("FROM journal", PROGRAM, whole)
