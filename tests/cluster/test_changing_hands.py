"""Moments too brief to meet with real members: an answer or a report is lost just as it was due."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pyarrow as pa
import pytest

from postline.adapters.contract import Unavailable
from postline.adapters.kafka.access import read_access
from postline.adapters.kafka.lasting import LastingPartition, lasting_topic
from postline.daemon.cluster import jobs, shard_log
from postline.daemon.cluster.http import applying, calls
from postline.daemon.cluster.mirror import Mirror
from postline.daemon.cluster.portions import JobPart, Portion, Receipt
from postline.daemon.cluster.replica import Replica
from postline.daemon.configuration import Home, configured
from postline.daemon.errors import UserError
from postline.daemon.history.reports import Report
from postline.daemon.http.posts import read_post
from postline.daemon.http.replies import Refusal
from postline.daemon.jobs.ledger import Tally, Token
from postline.daemon.query.limits import RUNNING_MAX, WAITING_MAX
from postline.daemon.query.standpoint import Standpoint
from postline.daemon.storage.folder import lay_out
from postline.views.sql import compile_program
from tests.cluster.test_parts import CLUSTER, VIEWS
from tests.daemon.harness import in_loop
from tests.kafka_client import unique


class Forgetful(LastingPartition):
    """Kafka commits the next write, but its answer does not arrive."""

    forgets = False

    async def write(self, records):
        offset = await super().write(records)
        if self.forgets:
            self.forgets = False
            raise Unavailable("The connection was lost.")
        return offset


@in_loop
async def test_adjustments_stay_whole_when_the_answer_to_their_first_part_is_lost(cluster_kafka, tmp_path, monkeypatch):
    monkeypatch.setattr(shard_log, "_TRANSACTION_BYTES", 20_000)
    access, topic = read_access(cluster_kafka.address, None, None), unique("log")
    _, topic_id = await lasting_topic(access, topic, 1)
    membership = SimpleNamespace(confirm=lambda _: asyncio.sleep(0, True))
    name, content, partition = (
        f"history/{1:020d}.adjustments",
        os.urandom(50_000),
        Forgetful(access, topic, topic_id, 0),
    )
    with ThreadPoolExecutor(1) as disk:

        def replica(folder):
            lay_out(folder)
            return Replica("0", partition, Mirror(folder, topic, topic_id), membership, disk)

        owner, standby = replica(tmp_path / "owner"), replica(tmp_path / "standby")
        await shard_log.begin_log(owner, compile_program({"views.sql": VIEWS}))
        (tmp_path / "owner" / name).write_bytes(content)
        partition.forgets = True
        await asyncio.to_thread(shard_log.ShardLog(owner, asyncio.get_running_loop())._send_adjustments)
        while standby.mirror.position.offset < owner.mirror.position.offset:
            await standby.pull()
    for each in (owner, standby):
        each.close()
        each.mirror.close()
        assert (each.mirror.folder / name).read_bytes() == content


async def to_the_board(job):
    """Shard 1 changes hands between posting the first notice and being asked for its receipt."""
    notices = []

    async def write(portion):
        notices.append(portion)
        return len(notices)

    async def call_each(shards, *_):
        return {shard: None if (shard, len(notices)) == ("1", 1) else Receipt(1, failure=shard) for shard in shards}

    peers = SimpleNamespace(call_each=call_each)
    context = SimpleNamespace(settings=SimpleNamespace(shards=["0", "1", "format"]), peers=peers)
    service = SimpleNamespace(memory=SimpleNamespace(problem=None))
    head = SimpleNamespace(service=service, in_turn=asyncio.Lock(), board_writer=SimpleNamespace(write=write))
    return await calls._board(context, head, msgspec.msgpack.encode(Portion("rates", b"", b"", 0, job)))


@in_loop
async def test_a_lost_receipt_is_asked_for_again_by_a_job_and_never_passes_for_success():
    receipts = await to_the_board(JobPart(Token("close.fees", 1), 0, 0, {}))
    assert [each.failure for each in receipts.values()] == ["0", "1", "format"]
    with pytest.raises(Refusal, match="the answers of shard 1 were lost") as refusal:
        await to_the_board(None)
    assert refusal.value.status == 502


@in_loop
async def test_a_job_counts_what_one_shard_rejected_of_an_earlier_part_of_a_shared_input(monkeypatch):
    async def post(_context, _input, _part, next_of):
        job = next_of("format")

        def receipt(outcome):
            counts = dict.fromkeys(jobs.OUTCOMES, 0) | job.counts
            return Receipt(1, tally=Tally(counts | {outcome: counts[outcome] + 1}, [])), None

        return {"0": receipt("posted" if job.rows else "rejected"), "format": receipt("posted")}

    monkeypatch.setattr(jobs.gathering, "post", post)
    days = compile_program({"views.sql": "CREATE STREAM days (day INT);"})["days"]
    parts = iter(2 * [read_post(days, b'{"day": 1}').arrival.parts["days"]])
    tally = await jobs._SplitLedger(SimpleNamespace(background=None)).post(Token("close.days", 1), 0, days, parts)
    assert (tally.counts["posted"], tally.counts["rejected"]) == (1, 1)


@in_loop
async def test_a_job_has_more_queries_side_by_side_than_may_wait(monkeypatch):
    async def source(_names):
        await asyncio.sleep(0.05)
        return 7, {"days": pa.table({"day": [1]})}

    async def call_each(*_):
        return {}

    program = compile_program({"views.sql": "CREATE WINDOW days (day BIGINT PRIMARY KEY);"})
    monkeypatch.setattr(jobs.gathering, "standpoint", lambda _: Standpoint(program, source, Path(), "", None))
    context = SimpleNamespace(settings=SimpleNamespace(shards=[]), peers=SimpleNamespace(call_each=call_each))
    ledger, count = jobs._SplitLedger(context), 2 * (RUNNING_MAX + WAITING_MAX)
    answers = await asyncio.gather(*(ledger.query("SELECT * FROM days", {}) for _ in range(count)))
    assert answers == [(7, b'{"day":1}\n')] * count


def test_the_reports_of_some_shards_do_not_pass_for_that_of_all(tmp_path):
    layout = configured({"views.sql": VIEWS, "postline.toml": CLUSTER}, Home(tmp_path, {})).cluster
    reports = dict.fromkeys(layout.settings.shards, Report(1, 2, [], [], [], 5, {}, {}))
    assert applying._merged(layout, reports).events_replayed == 15
    with pytest.raises(UserError, match="is live, but its report was lost"):
        applying._merged(layout, reports | {"1": None})
