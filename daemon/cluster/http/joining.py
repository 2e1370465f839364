"""One reply of JSON Lines, made of those of several shards. None of it is sent until each has begun to answer."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack

import aiohttp
from aiohttp import web

from postline.daemon.cluster.context import Context
from postline.daemon.cluster.http.dispatch import Gone, send
from postline.daemon.cluster.peers import check
from postline.daemon.http.lines import headers_at, types_line
from postline.daemon.http.replies import Refusal, cut_off, types_of
from postline.views.plan.types import Column

Answers = dict[str, aiohttp.ClientResponse]


async def in_turn(answers: Answers) -> AsyncIterator[bytes]:
    for answer in answers.values():
        async for piece in answer.content.iter_any():
            yield piece


async def joined(
    context: Context,
    request: web.Request,
    paths: Mapping[str, str],
    columns: Sequence[Column],
    pieces: Callable[[Answers], AsyncIterator[bytes]] = in_turn,
) -> web.StreamResponse:
    response = web.StreamResponse()
    try:
        async with AsyncExitStack() as stack:
            answers: Answers = {}
            for shard, path in paths.items():
                answers[shard] = await stack.enter_async_context(
                    context.peers.open(shard, "GET", path, can_repeat=True)
                )
                await check(answers[shard])
            response.headers.update(headers_at(sum(int(each.headers["Postline-Commit"]) for each in answers.values())))
            await response.prepare(request)
            if types := types_line(request, types_of(columns)):
                await send(response, types)
            async for piece in pieces(answers):
                await send(response, piece)
    except (Refusal, Gone):
        if not response.prepared:
            raise
        cut_off(request)
    return response
