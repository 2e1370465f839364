"""`POST /v1/query`: `{"sql": …}` in, JSON Lines out. A query ends when its client goes away."""

import asyncio
import os
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec
from aiohttp import web

from postline.daemon.http.replies import Refusal, read_body
from postline.daemon.query.limits import SQL_BYTES_MAX, Limits, QueryError
from postline.daemon.query.standpoint import present
from postline.daemon.service import Service

if TYPE_CHECKING:
    from postline.daemon.query.queries import Queries, Result

_BODY_BYTES_MAX = 1 << 20
_CLIENT_CHECK_SECONDS = 0.1


class _Body(msgspec.Struct, forbid_unknown_fields=True):
    sql: str


class QueryPath:
    def __init__(self, service: Callable[[], Service]) -> None:
        self._service, self._limits = service, Limits.of(os.environ)

    @cached_property
    def _queries(self) -> "Queries":
        from postline.daemon.query.queries import Queries

        return Queries(self._limits)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        body = await _body(request)
        answering = asyncio.ensure_future(self._queries.answer(body.sql, present(self._service())))
        try:
            while not (await asyncio.wait([answering], timeout=_CLIENT_CHECK_SECONDS))[0]:
                if request.transport is None:
                    raise ConnectionResetError
            result = answering.result()
        except QueryError as error:
            raise Refusal(error.status, str(error)) from None
        finally:
            answering.cancel()
        return await self._reply(request, result)

    async def _reply(self, request: web.Request, result: "Result") -> web.StreamResponse:
        headers = {
            "Content-Type": "application/x-ndjson",
            "Postline-Commit": str(result.commit),
            "Cache-Control": "no-store",
        }
        first = [msgspec.json.encode(result.types) + b"\n"] if request.headers.get("Postline-Types") == "first" else []
        if len(result.pieces) < 2:
            return web.Response(body=b"".join(first + result.pieces), headers=headers)
        response = web.StreamResponse(headers=headers)
        try:
            async with asyncio.timeout(self._limits.seconds):  # Or a client that stops reading would keep the result.
                await response.prepare(request)
                for piece in first + result.pieces:
                    await response.write(piece)
        except (ConnectionError, TimeoutError):
            if request.transport:
                request.transport.abort()
        return response


async def _body(request: web.Request) -> _Body:
    body = await read_body(request, _BODY_BYTES_MAX, f"A query may be {SQL_BYTES_MAX >> 10} KiB long.")
    try:
        return msgspec.json.decode(body, type=_Body)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refusal(400, f'The body must be JSON, as in {{"sql": "SELECT 1"}}. {error}.') from None
