"""What a cluster does without a broker: its settings, the copy of a log, and which keys a shard may remove."""

import os

import msgspec
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from postline.adapters.formats import encode
from postline.adapters.sharding import shards_of
from postline.adapters.shares import Share
from postline.daemon.cluster import mirror
from postline.daemon.cluster.mirror import Chunk, Mirror, chunks_of, read_chunk
from postline.daemon.configuration import Home, configured
from postline.daemon.errors import UserError
from postline.daemon.storage.folder import lay_out
from postline.views.faults import ProgramError
from postline.views.sql import compile_program
from tests.cluster.rig import ENVIRONMENT
from tests.daemon.process import postline

VIEWS = """
CREATE STREAM moves (id BIGINT, book TEXT, desk TEXT, PRIMARY KEY (book, id)) WITH (common_key = book);
CREATE VIEW lines AS SELECT * FROM moves;
CREATE VIEW counts AS SELECT desk, book, count(*) AS n FROM moves GROUP BY desk, book;
CREATE VIEW total AS SELECT count(*) AS n FROM moves;
"""
CLUSTER = '[cluster]\ngroup = "g"\nbrokers = "localhost:1"\nstorage = "shared"\nshards = 2\n'
SEGMENT = f"log/{1:020d}.log"


@pytest.mark.parametrize(
    ("views", "settings", "told"),
    [
        (VIEWS, CLUSTER.replace('"g"', '"a/b"'), "postline.toml:2:1: cluster.group"),
        (VIEWS, CLUSTER.replace("= 2", "= 257"), "postline.toml:5:1: cluster.shards"),
        (VIEWS, CLUSTER.replace("shards", "shard"), "Did you mean shards?"),
        (VIEWS, CLUSTER + "[log]\nretention_days = 1", "keeps the whole of its log"),
        (VIEWS.replace("(book, id)", "(id)"), CLUSTER, "PRIMARY KEY (book, id)"),
        (VIEWS, CLUSTER + '[adapters.x]\ntype = "files"\ninputs.moves = { watch = "in" }', "Only Kafka can feed"),
        (VIEWS, CLUSTER + '[adapters.x]\ntype = "files"\noutputs.lines = { folder = "out" }', "only Kafka and Redis"),
        (VIEWS, CLUSTER + '[adapters.x]\ntype = "redis"\nurl = "redis://x"\noutputs.lines = {}', "Publish it to Kafka"),
    ],
)
def test_what_shards_cannot_do_is_refused_with_its_line(tmp_path, views, settings, told):
    with pytest.raises(ProgramError) as refusal:
        configured({"views.sql": views, "postline.toml": settings}, Home(tmp_path, {}))
    assert told in str(refusal.value)


def test_one_shard_takes_any_program_and_adapter_and_the_format_shard_any_sink(tmp_path):
    files = '[adapters.x]\ntype = "files"\noutputs.total = { folder = "out" }\n'
    layout = configured({"views.sql": VIEWS, "postline.toml": CLUSTER + files}, Home(tmp_path, {})).cluster
    assert [list(layout.adapters_of(shard)) for shard in layout.settings.shards] == [[], [], ["x"]]
    settings = CLUSTER.replace("= 2", "= 1") + files + 'inputs.moves = { watch = "in" }'
    whole = {"views.sql": VIEWS.replace("(book, id)", "(id)"), "postline.toml": settings}
    assert configured(whole, Home(tmp_path, {})).cluster.adapters_of("0")["x"].source


@pytest.mark.parametrize(
    ("environment", "options", "told"),
    [
        (os.environ, [], "Members know each other by POSTLINE_ADMIN_TOKEN"),
        (ENVIRONMENT, ["--listen", "0.0.0.0:0"], "Set cluster.url"),
    ],
)
def test_a_member_that_the_others_could_not_work_with_does_not_start(tmp_path, environment, options, told):
    (tmp_path / "views.sql").write_text(VIEWS)
    (tmp_path / "postline.toml").write_text(CLUSTER)
    result = postline("run", tmp_path, *options, env=environment)
    assert (result.returncode, told in result.stderr) == (1, True), result.stderr


@given(st.lists(st.lists(st.binary(max_size=30), min_size=1, max_size=4), min_size=1, max_size=6), st.data())
def test_a_copy_is_whole_wherever_it_is_taken_up_again(tmp_path_factory, writes, data):
    lay_out(folder := tmp_path_factory.mktemp("copy"))
    records, content = [], b""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mirror, "VALUE_BYTES_MAX", 7)
        for commit, buffers in enumerate(writes, 1):
            records += chunks_of(Chunk(1, 1, SEGMENT, len(content), commit), buffers)
            content += b"".join(buffers)
    assert all(sum(map(len, pieces)) <= 7 for _, pieces in records)
    saved, reached = sorted(data.draw(st.integers(0, len(records))) for _ in range(2))
    first = Mirror(folder, "topic", "id")
    first.write(records[:saved], saved)
    first.save()
    first.write(records[saved:reached], reached)
    first.close()
    second = Mirror(folder, "topic", "id")
    second.write(records[second.position.offset :], len(records))
    second.close()
    assert ((folder / SEGMENT).read_bytes(), second.position.commit) == (content, len(writes))


def test_a_copy_takes_nothing_of_another_topic_and_writes_only_its_own_files(tmp_path):
    Mirror(tmp_path, "topic", "one id")
    with pytest.raises(UserError, match="may be the only copy"):
        Mirror(tmp_path, "topic", "another")
    for key in (b"junk", msgspec.msgpack.encode(Chunk(1, 1, "../elsewhere"))):
        with pytest.raises(UserError, match="did not write"):
            read_chunk(key, tmp_path)


@given(st.lists(st.tuples(*2 * [st.none() | st.text("a:%0é", max_size=4)]), unique=True), st.booleans())
def test_a_shard_knows_its_own_keys_among_those_at_a_sink(keys, is_composite):
    window = compile_program({"views.sql": VIEWS.replace(", PRIMARY KEY (book, id)", "")})["counts"]
    holders = ("book", "desk")[: 1 + is_composite]
    rows = pa.table([pa.array([key[n] for key in keys], pa.string()) for n in (0, 1)], names=["desk", "book"])
    spelled, shards = encode.keys(window.key_columns, rows).to_pylist(), shards_of(rows, holders, 3).to_pylist()
    for number in range(3):
        own = Share("cluster", str(number), number, 3, (), lambda _: holders).own(window, spelled)
        assert own == [key for key, shard in zip(spelled, shards, strict=True) if shard == number]
