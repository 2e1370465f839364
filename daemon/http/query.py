"""`POST /v1/query`: `{"sql": …}` in, JSON Lines out. A query, or a replay for it, ends when its client goes away."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import msgspec
import pyarrow as pa
from aiohttp import web

from postline.daemon.http.lines import headers_at, types_line
from postline.daemon.http.patience import while_connected
from postline.daemon.http.replies import Refusal, cut_off, parse_body, read_body
from postline.daemon.query.limits import SQL_BYTES_MAX, Limits, QueryError
from postline.daemon.query.moments import Moment, Moments
from postline.daemon.query.standpoint import Standpoint, present
from postline.daemon.service import Service
from postline.views.plan.program import Element

if TYPE_CHECKING:
    from postline.daemon.query.queries import Queries, Result

T = TypeVar("T")
AS_OF = "_as_of"  # In a URL, where any other name is a column's.
_BODY_BYTES_MAX = 1 << 20


class _Body(msgspec.Struct, forbid_unknown_fields=True):
    sql: str
    as_of: int | str | None = None


class QueryPath:
    def __init__(self, service: Callable[[], Service], latest: Callable[[], Standpoint] | None = None) -> None:
        """The service is asked for the past, and also for the present unless that is `latest`."""
        self._service, self._limits = service, Limits.of(os.environ)
        self._latest = latest or (lambda: present(service()))

    @cached_property
    def _queries(self) -> "Queries":
        from postline.daemon.query.queries import Queries

        return Queries(self._limits)

    @cached_property
    def _moments(self) -> Moments:
        return Moments(self._service())

    async def handle(self, request: web.Request) -> web.StreamResponse:
        body = await read_body(request, _BODY_BYTES_MAX, f"A query may be {SQL_BYTES_MAX >> 10} KiB long.")
        asked = parse_body(body, _Body, 'The body must be JSON, as in {"sql": "SELECT 1"}')
        return await self._reply(request, await answered(request, self._answer(asked)))

    async def _answer(self, body: _Body) -> "Result":
        if body.as_of is None:
            return await self._queries.answer(body.sql, self._latest())
        moment = await self._moments.find(str(body.as_of))
        return await self._queries.answer(body.sql, await self._moments.standpoint(moment, body.sql))

    async def moment(self, request: web.Request) -> Moment | None:
        """That which a URL asks for, if any."""
        if len(texts := request.query.getall(AS_OF, [])) > 1:
            raise Refusal(400, f"Give {AS_OF} once.")
        return await answered(request, self._moments.find(texts[0])) if texts else None

    async def rows_at(self, request: web.Request, moment: Moment, window: Element) -> pa.Table:
        return (await answered(request, self._moments.windows(moment, [window.name])))[window.name]

    async def _reply(self, request: web.Request, result: "Result") -> web.StreamResponse:
        headers, pieces = headers_at(result.commit), [types_line(request, result.types), *result.pieces]
        if len(result.pieces) < 2:
            return web.Response(body=b"".join(pieces), headers=headers)
        response = web.StreamResponse(headers=headers)
        try:
            async with asyncio.timeout(self._limits.seconds):  # Or a client that stops reading would keep the result.
                await response.prepare(request)
                for piece in filter(None, pieces):
                    await response.write(piece)
        except (ConnectionError, TimeoutError):
            cut_off(request)
        return response


async def answered(request: web.Request, work: Awaitable[T]) -> T:
    try:
        return await while_connected(request, work)
    except QueryError as error:
        raise Refusal(error.status, str(error)) from None
