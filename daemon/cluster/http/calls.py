"""What only members ask of a shard's owner. Each is `POST /shards/SHARD/NAME`, and speaks MessagePack."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import msgspec
import pyarrow as pa
from aiohttp import web

from postline.daemon.cluster.context import Context
from postline.daemon.cluster.gathering import Given, Wanted
from postline.daemon.cluster.http import applying
from postline.daemon.cluster.http.dispatch import Dispatcher, until_whole
from postline.daemon.cluster.jobs import Inquiry
from postline.daemon.cluster.owner import Owner
from postline.daemon.cluster.portions import Portion, Receipt
from postline.daemon.commits import size_of
from postline.daemon.http.access import Right, Route
from postline.daemon.http.query import answered
from postline.daemon.http.replies import Refusal
from postline.daemon.packing import packed, unpacked
from postline.daemon.query.limits import Limits
from postline.daemon.query.log_prefix import LogPrefix
from postline.daemon.query.messages import Need, Table
from postline.daemon.query.records import Records
from postline.daemon.query.standpoint import catalog_of, present
from postline.daemon.surroundings import run_on

Call = Callable[[Context, Owner, bytes], Awaitable[object]]
_TOTALS_SECONDS_MAX = 1.0  # A post is answered by then, even if the format shard has yet to show it.


def routes(dispatcher: Dispatcher) -> list[Route]:
    calls: dict[str, Call] = {
        "portion": _portion,
        "board": _board,
        "receipt": _receipt,
        "totals": lambda _, owner, body: owner.totals.take(body),
        "rows": _rows,
        "inquiry": _inquiry,
        "trial": applying.trial,
        "outcome": applying.outcome,
    }

    async def handle(call: Call, request: web.Request) -> web.Response:
        body = await request.content.read()  # It has no limit: a shard's totals come whole.
        work = dispatcher.owned(request, lambda owner: call(dispatcher.context, owner, body))
        reply = await (answered(request, work) if call in (_rows, applying.trial) else work)
        return web.Response(body=msgspec.msgpack.encode(reply), content_type="application/vnd.msgpack")

    return [Route("POST", f"/shards/{{shard}}/{name}", Right.ADMIN, partial(handle, calls[name])) for name in calls]


async def _portion(_: Context, owner: Owner, body: bytes) -> Receipt:
    _check_memory(owner)
    return await _with_totals(owner, await owner.poster.post(msgspec.msgpack.decode(body, type=Portion), {}))


async def _board(context: Context, head: Owner, body: bytes) -> dict[str, Receipt]:
    """It is answered once every shard has posted it. One that changes hands just then has lost its receipt."""
    _check_memory(head)
    portion = msgspec.msgpack.decode(body, type=Portion)
    async with head.in_turn:
        while True:
            receipts = await _receipts(context, await head.board_writer.write(portion))
            if not (lost := [shard for shard in context.settings.shards if shard not in receipts]):
                return receipts
            if not portion.job:  # A job's part posts only once, so it can be sent again for its answers.
                raise Refusal(
                    502,
                    f"Every shard has taken this, but the answers of shard {lost[0]} were lost as it changed hands. "
                    "See the rejects and the parked events.",
                )


async def _receipts(context: Context, offset: int) -> dict[str, Receipt]:
    receipts: dict[str, Receipt | None]
    try:
        receipts = await context.peers.call_each(context.settings.shards, "/receipt", offset, Receipt | None)
    except Refusal as refusal:
        raise Refusal(502, f"This will be posted on every shard, but one has yet to do so. {refusal}") from None
    return {shard: receipt for shard, receipt in receipts.items() if receipt}


async def _receipt(_: Context, owner: Owner, body: bytes) -> Receipt | None:
    receipt = await owner.board.receipt(msgspec.msgpack.decode(body, type=int))
    return receipt and await _with_totals(owner, receipt)


async def _with_totals(owner: Owner, receipt: Receipt) -> Receipt:
    """So that whoever posted can read its effect on the totals."""
    with suppress(TimeoutError):
        await asyncio.wait_for(owner.await_totals(receipt.commit), _TOTALS_SECONDS_MAX)
    return receipt


def _check_memory(owner: Owner) -> None:
    if problem := owner.service.memory.problem:
        raise Refusal(503, f"{problem} Nothing in this request was posted.")


async def _rows(context: Context, owner: Owner, body: bytes) -> Given:
    await until_whole(owner.service)
    wanted, standpoint = msgspec.msgpack.decode(body, type=Wanted), present(owner.service)
    if wanted.fingerprint != standpoint.program.fingerprint:
        raise Refusal(503, f"Shard {owner.shard} runs another program, as it may during an apply. Ask again.")
    if wanted.keys and standpoint.find:
        commit, rows = await standpoint.find(wanted.windows[0], unpacked(wanted.keys))
        return Given(commit, {wanted.windows[0]: packed(rows)})
    (commit, windows), layout = await standpoint.source(wanted.windows), context.programs.layout

    def give() -> Given:
        log, (catalog, _) = LogPrefix(standpoint.log_folder, standpoint.log_id, commit), catalog_of(standpoint.program)
        streams = {
            name: _records(catalog[name], log, need, len(layout.holders_of(name)))
            for name, need in wanted.streams.items()
        }
        return Given(commit, {name: packed(rows) for name, rows in {**windows, **streams}.items()})

    return await run_on(context.background, give)


def _records(stream: Table, log: LogPrefix, need: Need, holders: int) -> pa.Table:
    """Each of the shards that hold it has its share of the query's memory."""
    records, batches, limits = Records(stream, log, need, {}, lambda *_: None), [], Limits.of(os.environ)
    room = (limits.memory_mib << 20) // holders
    for batch in records:
        if (room := room - size_of(batch)) < 0:
            raise limits.too_hungry()
        batches.append(batch)
    return pa.Table.from_batches(batches, records.schema)


async def _inquiry(_: Context, owner: Owner, body: bytes) -> str | None:
    inquiry, service = msgspec.msgpack.decode(body, type=Inquiry), owner.service
    if inquiry.about == "posted":
        return "has posted" if inquiry.token and await owner.poster.ledger.has_posted(inquiry.token) else None
    if inquiry.about == "backlog":
        has_source = any(feed.name == inquiry.source for feed in service.intake.feeds)
        return await owner.poster.ledger.backlog(inquiry.source) if has_source else None
    is_there = await owner.await_totals(service.loop.durable)
    return None if is_there else f"The totals of shard {owner.shard} cannot reach the format shard."
