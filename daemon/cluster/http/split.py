"""The usual paths, for a program that is split. What one shard has is passed on to it, and the rest is gathered."""

from functools import partial
from typing import NoReturn

import msgspec
import pyarrow as pa
from aiohttp import web
from aiohttp.typedefs import Handler

from postline.daemon.cluster import gathering
from postline.daemon.cluster.http import listings
from postline.daemon.cluster.http.dispatch import Dispatcher
from postline.daemon.cluster.http.joining import joined
from postline.daemon.cluster.http.status import ask_each, combined
from postline.daemon.cluster.layout import Layout
from postline.daemon.cluster.peers import together
from postline.daemon.entry import NO_ANSWERS
from postline.daemon.http import changes
from postline.daemon.http.console import Outlines
from postline.daemon.http.filters import parse_filter
from postline.daemon.http.listings import KINDS
from postline.daemon.http.names import input_named, published_named, window_named
from postline.daemon.http.pages import PagesPath
from postline.daemon.http.posts import receive_post
from postline.daemon.http.query import AS_OF, QueryPath, answered
from postline.daemon.http.replies import Refusal, json_response
from postline.daemon.http.trace_keys import given_key
from postline.daemon.surroundings import run_on
from postline.views.plan.program import Element
from postline.views.split.places import Place

_ASK_ONE = "Ask for one common key, or put /shards/SHARD in front of the path to ask one shard."


class SplitApi:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._context = dispatcher, dispatcher.context
        self._pages, self._outlines = PagesPath(), Outlines(self._context.background)
        self._queries = QueryPath(_no_past, partial(gathering.standpoint, self._context))

    @property
    def _layout(self) -> Layout:
        return self._context.programs.layout

    def handlers(self) -> dict[str, Handler]:
        """By path. Any other is the head's to answer."""
        context = self._context
        return {
            "/v1/inputs/{name}": self._post,
            "/v1/views/{name}": self._view,
            "/v1/pages/{name}": self._page,
            "/v1/query": self._queries.handle,
            "/v1/trace/{name}": self._trace,
            "/v1/changes/{name}": self._changes,
            "/v1/traffic": self._traffic,
            "/v1/program": lambda _: self._outlines.reply(self._layout.program),
            "/v1/admin/snapshot": self._snapshot,
            "/v1/admin/backup": _no_backup,
            **{f"/v1/{kind}": partial(listings.listing, context, kind) for kind in KINDS},
            **{
                f"/v1/admin/{kind}/{verb}": partial(listings.intervene, context, kind, verb)
                for kind in KINDS
                for verb in ("retry", "drop")
            },
        }

    async def _post(self, request: web.Request) -> web.Response:
        element, background = input_named(self._layout.program, request.match_info["name"]), self._context.background
        post = await receive_post(request, element, background)
        (part,) = post.arrival.parts.values()
        posted = await gathering.post(self._context, element, part) if len(post.lines) else {}
        commit = sum(receipt.commit for receipt, _ in posted.values())
        body = await run_on(background, lambda: post.reply(commit, _answers(posted)))
        return web.Response(body=body, content_type="application/json")

    async def _view(self, request: web.Request) -> web.StreamResponse:
        window = window_named(self._layout.program, request.match_info["name"])
        shards = await self._holders(window, request, AS_OF)
        if len(shards) == 1:
            return await self._dispatcher.passed_on(shards[0], request, can_repeat=True)
        if AS_OF in request.query:
            _no_past()
        return await joined(self._context, request, dict.fromkeys(shards, request.raw_path), window.visible_columns)

    async def _page(self, request: web.Request) -> web.StreamResponse:
        window, context = window_named(self._layout.program, request.match_info["name"]), self._context
        if not self._layout.is_sharded(window.name):
            return await self._dispatcher.passed_on(context.settings.head, request, can_repeat=True)

        async def read() -> tuple[int, pa.Table]:
            commit, tables = await gathering.standpoint(context).source([window.name])
            return commit, tables[window.name]

        latest = await answered(request, gathering.latest_commit(context, window.name))
        return await self._pages.serve(request, window, context.background, latest, read)

    async def _trace(self, request: web.Request) -> web.StreamResponse:
        layout = self._layout
        window = window_named(layout.program, request.match_info["name"])
        if layout.split and layout.split.places[window.name] is Place.MERGED:
            reason = f"{window.name} is made across shards, so no one log holds its events."
            raise Refusal(400, f"{reason} Trace a row that has a common key, or query the stream that feeds it.")
        key = await run_on(self._context.background, partial(given_key, window, [*request.query.items()]))
        return await self._to_one(window, gathering.holders(layout, window.name, pa.record_batch(key)), request)

    async def _changes(self, request: web.Request) -> web.StreamResponse:
        element = published_named(self._layout.program, request.match_info["name"])
        return await self._to_one(element, await self._holders(element, request, changes.AFTER), request)

    async def _to_one(self, element: Element, shards: list[str], request: web.Request) -> web.StreamResponse:
        if len(shards) > 1:
            raise Refusal(400, f"Each shard has its own part of {element.name}, with commits of its own. {_ASK_ONE}")
        return await self._dispatcher.passed_on(shards[0], request, can_repeat=True)

    async def _holders(self, element: Element, request: web.Request, option: str) -> list[str]:
        """Those whose rows may pass the request's filter."""
        pairs = [pair for pair in request.query.items() if pair[0] != option]

        def find() -> list[str]:
            wanted = parse_filter(element.visible_columns, pairs)
            single = {name: values for name, values in wanted.items() if len(values) == 1}
            return gathering.holders(self._layout, element.name, pa.record_batch(single))

        return await run_on(self._context.background, find)

    async def _traffic(self, _: web.Request) -> web.Response:
        found, _reasons = await ask_each(self._context, "/v1/traffic")
        counts = [{(each["view"], each["window"]): each["count"] for each in own["lookups"]} for own in found.values()]
        lookups = [
            {"view": view, "window": window, "count": n} for (view, window), n in combined([{}, *counts]).items()
        ]
        return json_response(
            {"records": combined([{}, *(each["records"] for each in found.values())]), "lookups": lookups}
        )

    async def _snapshot(self, _: web.Request) -> web.Response:
        peers, shards = self._context.peers, self._context.settings.shards
        replies = await together(peers.ask(shard, "/v1/admin/snapshot", b"") for shard in shards)
        return json_response(combined([*map(msgspec.json.decode, replies)]))


def _answers(posted: gathering.Posted) -> pa.Table:
    """By their rows in the request. A record that every shard was given has the worst of their answers."""
    import pyarrow.compute as pc

    tables = [NO_ANSWERS]
    for receipt, rows in posted.values():
        own = (answers := receipt.answered()).filter(answers["row"].is_valid())
        tables.append(own if rows is None else own.set_column(2, "row", rows.take(own["row"])))
    if not (answers := pa.concat_tables(tables)).num_rows:
        return answers
    answers = answers.sort_by([("row", "ascending"), ("outcome", "descending")])
    rows = answers["row"].combine_chunks()
    return answers.filter(pc.not_equal(pc.pairwise_diff(rows), 0).fill_null(True))


def _no_past() -> NoReturn:
    raise Refusal(400, f"Each shard numbers its own commits, so there is no one past. {_ASK_ONE}")


async def _no_backup(_: web.Request) -> NoReturn:
    raise Refusal(400, "Each shard has a log of its own. Back up each one's folder, under shards/ in a data folder.")
