"""One shard's own API, under `/shards/SHARD`. Anyone who may read can read there. Only members can write."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

import aiohttp
from aiohttp import web

from postline.daemon.cluster.context import Context
from postline.daemon.cluster.owner import Owner
from postline.daemon.cluster.peers import MEMBER_HEADER, NOT_HERE
from postline.daemon.cluster.shard import Shard
from postline.daemon.commit_loop import Stopping
from postline.daemon.http.access import Right, Route
from postline.daemon.http.address import BODY_BYTES_MAX
from postline.daemon.http.api import Api
from postline.daemon.http.replies import Refusal, cut_off, read_body
from postline.daemon.service import Service
from postline.daemon.surroundings import unless

T = TypeVar("T")
DURABLE_HEADER = "Postline-Durable"  # The owner's last commit, as it answered a write.
_ASKING_HEADERS = ("Content-Type", "Postline-Types", "Accept", "Last-Event-ID")
_OF_ROWS = ("/v1/views/", "/v1/pages/", "/v1/query", "/v1/changes/")
_WHOLE_SECONDS_MAX = 20.0
_HOP_HEADERS = frozenset(["connection", "date", "keep-alive", "server", "transfer-encoding"])


class Dispatcher:
    def __init__(self, context: Context, shards: Mapping[str, Shard], shows_local: bool) -> None:
        """`shards` are those that this member runs, at any moment."""
        self.context, self.shards, self._shows_local = context, shards, shows_local
        self.template = self._routes_of(None)

    def routes(self) -> list[Route]:
        own = (route for route in self.template if route.right is not Right.NONE)
        return [
            Route(each.method, "/shards/{shard}" + each.path, _right(each), partial(self._addressed, each))
            for each in own
        ]

    async def owned(self, request: web.Request, call: Callable[[Owner], Awaitable[T]]) -> T:
        """For a member's request, to the shard that its path names."""
        if MEMBER_HEADER not in request.headers:
            raise Refusal(403, "Only members write to one shard. Use the same path without /shards.")
        shard = self.shards.get(self._named(request))
        if not shard or not shard.owner or shard.stop.is_set():
            raise Refusal(NOT_HERE, "This member does not own that shard now.")
        try:
            return await _while_held(shard, call(shard.owner))
        except Stopping:
            raise Refusal(503, f"The owner of shard {shard.name} is stopping.") from None

    async def here(self, shard: Shard, route: Route, request: web.Request) -> web.StreamResponse:
        if (service := shard.service) is None:
            raise Refusal(503, f"Shard {shard.name} is being restored.")
        if route.path.startswith("/v1/jobs") and shard.owner and shard.owner.jobs_problem:
            raise Refusal(503, shard.owner.jobs_problem)
        if route.path.startswith(_OF_ROWS):
            await until_whole(service)
        shard.routes = shard.routes or self._routes_of(service)
        response = await _while_held(shard, shard.routes[self.template.index(route)].handler(request))
        if route.right is not Right.READ and not response.prepared:
            response.headers[DURABLE_HEADER] = str(service.loop.durable)
        return response

    async def passed_on(self, shard: str, request: web.Request, *, can_repeat: bool) -> web.StreamResponse:
        """The owner's answer to the same request. A write's is whole, and not yet sent."""
        response: web.StreamResponse | None = None
        try:
            async with self.opened(shard, request, can_repeat=can_repeat) as answer:
                headers = {name: value for name, value in answer.headers.items() if name.lower() not in _HOP_HEADERS}
                if DURABLE_HEADER in headers:
                    return web.Response(body=await answer.read(), status=answer.status, headers=headers)
                response = web.StreamResponse(status=answer.status, headers=headers)
                await response.prepare(request)
                async for piece in answer.content.iter_any():
                    await send(response, piece)
        except (Refusal, Gone):
            if response is None:
                raise
            cut_off(request)
        return response

    @asynccontextmanager
    async def opened(
        self, shard: str, request: web.Request, path: str | None = None, *, can_repeat: bool = True
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        body = await read_body(request, BODY_BYTES_MAX, "Send less at once.") if request.method == "POST" else None
        headers = {name: request.headers[name] for name in _ASKING_HEADERS if name in request.headers}
        path = path or "/" + request.raw_path.split("/", 3 if "shard" in request.match_info else 1)[-1]
        async with self.context.peers.open(shard, request.method, path, body, headers, can_repeat=can_repeat) as answer:
            yield answer

    async def _addressed(self, route: Route, request: web.Request) -> web.StreamResponse:
        name = self._named(request)
        if MEMBER_HEADER in request.headers or route.right is not Right.READ:
            return await self.owned(request, lambda _: self.here(self.shards[name], route, request))
        if (shard := self.shards.get(name)) and shard.owner:
            return await self.here(shard, route, request)
        return await self.passed_on(name, request, can_repeat=True)

    def _named(self, request: web.Request) -> str:
        if (name := request.match_info["shard"]) not in (shards := self.context.settings.shards):
            raise Refusal(404, f"There is no shard {name}. The shards are {', '.join(shards)}.")
        return name

    def _routes_of(self, service: Service | None) -> list[Route]:
        api = Api(self.context.programs.layout.program, self.context.background, self._shows_local)
        api.service = service
        return api.routes()


class Gone(Exception):
    """Whoever asked has hung up. It is no ConnectionError, which would be blamed on the shard's owner."""


async def send(response: web.StreamResponse, piece: bytes) -> None:
    try:
        await response.write(piece)
    except ConnectionError:
        raise Gone from None


async def until_whole(service: Service) -> None:
    if not await service.loop.changed.within(_WHOLE_SECONDS_MAX, service.loop.is_whole):
        raise Refusal(503, "A program has been applied, and not every shard has sent its new totals yet.")


def _right(route: Route) -> Right:
    return Right.READ if route.right is Right.READ else Right.ADMIN


async def _while_held(shard: Shard, work: Awaitable[T]) -> T:
    dropped = shard.dropped
    try:
        return await unless(dropped, work)
    except asyncio.CancelledError:
        if dropped.is_set():
            raise Refusal(502, f"What became of this is not known: shard {shard.name} has changed hands.") from None
        raise
