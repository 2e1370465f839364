"""A member's routes. With one shard, its owner answers them all, and its standby those that only read."""

from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

from postline.daemon.cluster.http import applying, calls, status
from postline.daemon.cluster.http.dispatch import DURABLE_HEADER, Dispatcher
from postline.daemon.cluster.http.split import SplitApi
from postline.daemon.http.access import Right, Route

_APPLY = "/v1/admin/apply"
_OWNERS_ALONE = ("/v1/changes/", "/v1/jobs", "/v1/traffic")  # A standby publishes nothing, and runs no job.
_FOLLOWING_SECONDS_MAX = 2.0


def routes(dispatcher: Dispatcher) -> list[Route]:
    context = dispatcher.context
    own: dict[str, Handler] = {
        "/v1/status": partial(status.status, dispatcher),
        "/metrics": partial(status.scrape, dispatcher),
        "/readyz": partial(status.ready, dispatcher),
        _APPLY: partial(_apply, dispatcher),
    }
    own |= SplitApi(dispatcher).handlers() if context.settings.is_split else {}
    usual = [
        route._replace(handler=own.get(route.path) or partial(_to_head, dispatcher, route))
        if route.path in own or route.right is not Right.NONE
        else route
        for route in dispatcher.template
    ]
    of_shards = [route for route in dispatcher.routes() if not route.path.endswith((_APPLY, "/metrics"))]
    applied = Route("POST", f"/shards/{{shard}}{_APPLY}", Right.ADMIN, partial(_apply_here, dispatcher))
    return [*usual, *of_shards, applied, *calls.routes(dispatcher)]


async def _to_head(dispatcher: Dispatcher, route: Route, request: web.Request) -> web.StreamResponse:
    head, is_read = dispatcher.context.settings.head, route.right is Right.READ
    shard = dispatcher.shards.get(head)
    needs_owner = not is_read or route.path.startswith(_OWNERS_ALONE)
    if shard and not shard.stop.is_set() and (shard.owner if needs_owner else shard.service):
        return await dispatcher.here(shard, route, request)
    response = await dispatcher.passed_on(head, request, can_repeat=is_read)
    if shard and shard.service and (commit := response.headers.get(DURABLE_HEADER)):
        loop = shard.service.loop  # So that whoever wrote through the standby can read it there.
        await loop.changed.within(_FOLLOWING_SECONDS_MAX, lambda: loop.durable >= int(commit))
    return response


async def _apply(dispatcher: Dispatcher, request: web.Request) -> web.StreamResponse:
    return await dispatcher.passed_on(dispatcher.context.settings.head, request, can_repeat=False)


async def _apply_here(dispatcher: Dispatcher, request: web.Request) -> web.StreamResponse:
    return await dispatcher.owned(request, lambda head: applying.apply(dispatcher.context, head, request))
