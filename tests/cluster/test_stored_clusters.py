"""What earlier releases left in a cluster's topic and storage must still be read. Add a folder for each format.

`python -m tests.cluster.test_stored_clusters` runs a cluster to write that of today's format, if there is none.
"""

import asyncio
import shutil
import signal
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import msgspec
import pytest

from postline.adapters.kafka.access import read_access
from postline.adapters.kafka.lasting import LastingPartition, lasting_topic
from postline.daemon.cluster.board import BoardReader, read_notice
from postline.daemon.cluster.mirror import POSITION, Mirror, Position, read_chunk
from postline.daemon.cluster.programs import APPLIED, Programs
from postline.daemon.cluster.shared_storage import SharedStorage
from postline.daemon.configuration import Home, configured
from postline.daemon.http.replies import Refusal
from postline.daemon.storage.files import FORMAT, read_json
from postline.daemon.storage.folder import lay_out
from postline.daemon.verification import verify
from tests.cluster.rig import ENVIRONMENT, Cluster
from tests.daemon.harness import in_loop
from tests.servers import KafkaServer

CLUSTERS = Path(__file__).with_name("stored_clusters")
FIRST = """
CREATE STREAM pays (id BIGINT, account TEXT, amount DECIMAL(9, 2), PRIMARY KEY (account, id))
WITH (common_key = account);
CREATE WINDOW rates (currency TEXT PRIMARY KEY, rate DECIMAL(6, 2) NOT NULL);
CREATE VIEW journal AS SELECT id, account, amount * 1 AS usd FROM pays;
CREATE VIEW total AS SELECT SUM(usd) AS usd FROM journal;
"""
SECOND = FIRST.replace("* 1", "* 2")
SETTINGS = """
[cluster]
group = "bank"
brokers = "${BROKERS}"
storage = "shared"
shards = 2

[jobs.open.steps]
rate = { post = "rates", record = { currency = "GBP", rate = 3 } }
"""
SHARDS, BOARD = ["0", "1", "format"], "board"
each_stored = pytest.mark.parametrize("stored", sorted(CLUSTERS.glob("format-*")), ids=lambda path: path.name)


def records_of(stored, partition):
    return msgspec.msgpack.decode((stored / f"{partition}.records").read_bytes())


@each_stored
@pytest.mark.parametrize("shard", SHARDS)
def test_a_shards_records_make_a_sound_folder_at_the_position_that_was_noted(tmp_path, stored, shard):
    noted = read_json(stored / f"{shard}.{POSITION}", Position)
    lay_out(tmp_path)
    mirror = Mirror(tmp_path, "topic", noted.topic_id)
    mirror.write([(read_chunk(key, tmp_path), [value]) for key, value, _ in records_of(stored, shard)], noted.offset)
    mirror.close()
    assert mirror.position == msgspec.structs.replace(noted, format=FORMAT)
    assert verify(tmp_path).last_commit == noted.commit > 3


@each_stored
def test_the_notices_on_the_board_give_their_records(stored):
    posted, of_job = (read_notice(value) for _, value, _ in records_of(stored, BOARD))
    decoded = posted.part().decoded
    assert (posted.input, posted.job, decoded.refusals["row"].to_pylist()) == ("rates", None, [1])
    assert decoded.records.select(["currency", "rate"]).to_pylist()[0] == {"currency": "EUR", "rate": 2}
    assert (of_job.part().decoded.records["currency"].to_pylist(), of_job.job.rows) == (["GBP"], 0)


@each_stored
@in_loop
async def test_a_member_on_the_first_program_finds_the_one_that_was_applied(tmp_path, stored):
    (tmp_path / "bank").mkdir()
    shutil.copy(stored / APPLIED, tmp_path / "bank")
    own = configured({"views.sql": FIRST, "postline.toml": SETTINGS}, Home(tmp_path, {"BROKERS": "localhost:1"}))
    await (programs := Programs(own, SharedStorage(str(tmp_path), "bank"))).begin()
    assert (programs.layout.files["views.sql"], programs.last.history) == (SECOND, "rebuild")


@pytest.mark.parametrize(("notice", "told"), [({"format": FORMAT + 1}, "Run a newer release"), (7, "did not write")])
@in_loop
async def test_a_notice_that_cannot_be_read_halts_the_board_and_its_poster_is_told(notice, told):
    async def read(*_):
        return [(b"last", msgspec.msgpack.encode(notice), 1)], 1, 1

    await (board := BoardReader(SimpleNamespace(read=read, close=lambda: None), {}, None)).run()
    with pytest.raises(Refusal, match=told):
        await board.receipt(1)


def test_there_is_one_of_todays_format():
    assert (CLUSTERS / f"format-{FORMAT}" / APPLIED).exists()


async def save_topic(brokers, target):
    access, topic = read_access(brokers, None, None), "postline-bank-log"
    _, topic_id = await lasting_topic(access, topic, len(SHARDS) + 1)
    for number, name in enumerate([*SHARDS, BOARD]):
        partition, records, offset, end = LastingPartition(access, topic, topic_id, number), [], 0, 1
        while offset < end:
            more, offset, end = await partition.read(offset, 100)
            records += more
        partition.close()
        (target / f"{name}.records").write_bytes(msgspec.msgpack.encode(records))


def write(target, folder):
    with KafkaServer(folder / "kafka") as kafka, Cluster(folder, kafka.address, FIRST) as cluster:
        ENVIRONMENT["BROKERS"], cluster.table = kafka.address, SETTINGS
        cluster.write(cluster.program, FIRST)
        cluster.start("a")
        member = cluster.members["a"]
        member.post("rates", {"currency": "EUR", "rate": 2}, {"currency": "USD", "rate": "none"})
        member.post("pays", *({"id": n, "account": f"A{n}", "amount": n} for n in range(8)))
        member.command("job", "run", "open").check_returncode()
        member.command("apply", cluster.write(folder / "second", SECOND), "--history", "rebuild").check_returncode()
        cluster.kill("a", signal.SIGTERM)
        target.mkdir(parents=True)
        asyncio.run(save_topic(kafka.address, target))
        shutil.copy(cluster.program / "shared/bank" / APPLIED, target)
        for shard in SHARDS:
            shutil.copy(member.data / "shards" / shard / POSITION, target / f"{shard}.{POSITION}")


if __name__ == "__main__" and not (today := CLUSTERS / f"format-{FORMAT}").exists():
    with TemporaryDirectory() as scratch:
        write(today, Path(scratch))
