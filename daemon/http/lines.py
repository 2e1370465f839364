"""Rows as a reply of JSON Lines. A short one is sent whole, and a long one as fast as its reader takes it."""

from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import aclosing, suppress
from itertools import islice

import msgspec
import pyarrow as pa
from aiohttp import web

from postline.daemon.http.replies import types_of
from postline.daemon.surroundings import run_on
from postline.views.plan.types import Column

Pieces = AsyncGenerator[pa.Buffer, None]
_FEW = 2


def headers_at(commit: int) -> dict[str, str]:
    return {"Content-Type": "application/x-ndjson", "Postline-Commit": str(commit), "Cache-Control": "no-store"}


def types_line(request: web.Request, types: Mapping[str, str]) -> bytes:
    """It is empty unless it was asked for."""
    return msgspec.json.encode(types) + b"\n" if request.headers.get("Postline-Types") == "first" else b""


async def made_on(executor: Executor, pieces: Iterator[pa.Buffer]) -> Pieces:
    while True:
        ready = await run_on(executor, lambda: list(islice(pieces, _FEW)))
        for piece in ready:
            yield piece
        if len(ready) < _FEW:
            return


async def json_lines(
    request: web.Request, commit: int, columns: Sequence[Column], pieces: Pieces
) -> web.StreamResponse:
    headers, ready = headers_at(commit), [types_line(request, types_of(columns))]
    async with aclosing(pieces):
        async for piece in pieces:
            ready.append(piece)
            if len(ready) > _FEW + 1:
                break
        else:
            return web.Response(body=b"".join(ready), headers=headers)
        response = web.StreamResponse(headers=headers)
        with suppress(ConnectionError):
            await response.prepare(request)
            await response.write(b"".join(ready))
            async for piece in pieces:
                await response.write(bytes(piece))
        return response
