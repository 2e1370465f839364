"""Redis: windows out, and Streams in and out, beside redis-py's asyncio client."""

import asyncio
from datetime import datetime
from decimal import Decimal

import msgspec
from redis.asyncio import Redis

from benchmarks.ways.harness import BALANCES, JOURNAL, Case, Payment
from benchmarks.ways.rigs import serving
from tests.servers.redis import RedisServer

_FETCH_ENTRIES = 8192


def _fields(payment):
    return {"id": payment.id, "account": payment.account, "amount": str(payment.amount), "at": payment.at.isoformat()}


async def _stage(server, client, batch):
    """Gather the entries under another key, so that they all appear at once, and making them is not timed."""
    commands = (  # Inline, since redis-py takes several times as long to write these as Redis does to run them.
        f"XADD staged {each.id}-0 id {each.id} account {each.account} amount {each.amount} at {each.at.isoformat()}\n"
        for each in batch.records()
    )
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    writer.write("".join(["CLIENT REPLY OFF\n", *commands, "CLIENT REPLY ON\n"]).encode())
    await reader.readline()
    writer.close()
    await client.execute_command("XSETID", "staged", f"{batch.ids[-1]}-0", "ENTRIESADDED", batch.ids[-1])


async def streams_in(trial):
    with RedisServer(trial.folder / "redis") as server:
        settings = {"type": "redis", "url": server.url, "inputs": {"payments": {"stream": "payments"}}}
        async with Redis.from_url(server.url) as client, serving(trial, settings) as rig:
            for batch in trial.batches():
                await _stage(server, client, batch)
                with trial.timed():
                    await client.rename("staged", "payments")
                    await rig.committed()


async def plain_streams_in(trial):
    with RedisServer(trial.folder / "redis") as server:
        async with Redis.from_url(server.url, protocol=2, socket_timeout=None) as client:
            last = b"0-0"
            for batch in trial.batches():
                await _stage(server, client, batch)
                with trial.timed():
                    await client.rename("staged", "payments")
                    payments = []
                    while len(payments) < trial.size:
                        ((_, entries),) = await client.xread({"payments": last}, count=_FETCH_ENTRIES, block=1000)
                        last = entries[-1][0]
                        payments += [_payment(fields) for _, fields in entries]
                    trial.sync(msgspec.msgpack.encode(payments))


def _payment(fields):
    amount, at = Decimal(fields[b"amount"].decode()), datetime.fromisoformat(fields[b"at"].decode())
    return Payment(int(fields[b"id"]), fields[b"account"].decode(), amount, at)


def _out(output, sql):
    async def ours(trial):
        with RedisServer(trial.folder / "redis") as server:
            async with serving(trial, {"type": "redis", "url": server.url, "outputs": {output: {}}}, sql=sql) as rig:
                for batch in trial.batches():
                    deliver = rig.outbound(batch)
                    with trial.timed():
                        await deliver()

    return ours


def _plain_out(write):
    async def plain(trial):
        with RedisServer(trial.folder / "redis") as server:
            async with Redis.from_url(server.url, socket_timeout=None) as client:
                for batch in trial.batches():
                    payments, lines = batch.payments, batch.json_lines()
                    with trial.timed():
                        trial.sync(lines)
                        async with client.pipeline() as pipeline:
                            write(pipeline, payments)
                            await pipeline.set("place", batch.ids[-1]).execute()

    return plain


def _add_entries(pipeline, payments):
    for each in payments:
        pipeline.xadd("journal", _fields(each))


def _set_rows(pipeline, payments):
    encode = msgspec.json.Encoder().encode
    pipeline.mset(
        {f"balances:{each.account}": encode({"account": each.account, "balance": each.amount}) for each in payments}
    )


CASES = [
    Case("redis streams in", streams_in, plain_streams_in, with_bad_records=True),
    Case("redis streams out", _out("journal", JOURNAL), _plain_out(_add_entries)),
    Case("redis windows out", _out("balances", BALANCES), _plain_out(_set_rows)),
]
