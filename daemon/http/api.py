"""The API's paths. Whatever takes time in proportion to a body runs off the event loop."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import cast

import pyarrow as pa
from aiohttp import web

from postline.adapters.formats import encode
from postline.daemon import metrics
from postline.daemon.commit_loop import Stopping
from postline.daemon.copying import nothing, read_window
from postline.daemon.http import admin, changes, console, jobs
from postline.daemon.http.access import Right, Route
from postline.daemon.http.filters import Filter, apply_filter, only_key, parse_filter
from postline.daemon.http.lines import Pieces, json_lines, made_on
from postline.daemon.http.listings import KINDS, Kind, Listing, asked_in, columns_of, filterable
from postline.daemon.http.names import input_named, published_named, window_named
from postline.daemon.http.pages import PagesPath
from postline.daemon.http.posts import receive_post
from postline.daemon.http.query import AS_OF, QueryPath
from postline.daemon.http.replies import Refusal, json_response
from postline.daemon.http.server import RIGHTS
from postline.daemon.http.trace import Traces
from postline.daemon.local_books import LocalBooks
from postline.daemon.register import as_text
from postline.daemon.service import Service
from postline.daemon.status import status_of
from postline.daemon.surroundings import run_on
from postline.daemon.traffic import traffic_of
from postline.views.events import ANSWERS
from postline.views.locals import CannotShow
from postline.views.plan.program import Access, Element, Program
from postline.views.plan.types import Column

_RECOVERING = "It is still recovering."


class Api:
    def __init__(self, program: Program, background: Executor, show_local: bool) -> None:
        self.service: Service | None = None  # Until recovery ends.
        self._first_program = program
        self._background = background
        self._show_local = show_local  # Then the service has LocalBooks.
        self._queries, self._traces = QueryPath(self._recovered), Traces()
        self._pages, self._outlines = PagesPath(), console.Outlines(background)

    @property
    def _program(self) -> Program:
        return self.service.program if self.service else self._first_program

    def routes(self) -> list[Route]:
        return [
            Route("POST", "/v1/inputs/{name}", Right.POST, self._post),
            Route("GET", "/v1/views/{name}", Right.READ, self._view),
            Route("POST", "/v1/pages/{name}", Right.READ, self._page),
            Route("POST", "/v1/query", Right.READ, self._queries.handle),
            Route("GET", "/v1/trace/{name}", Right.READ, self._trace),
            Route("GET", "/v1/changes/{name}", Right.READ, self._changes),
            *(Route("GET", f"/v1/{kind}", Right.READ, partial(self._unposted, kind)) for kind in KINDS),
            Route("GET", "/v1/status", Right.READ, self._status),
            Route("GET", "/v1/traffic", Right.READ, self._traffic),
            Route("GET", "/v1/program", Right.READ, self._outline),
            *console.routes(),
            *jobs.routes(self._recovered),
            Route("GET", "/metrics", Right.READ, self._metrics),
            *(Route(method, "/healthz", Right.NONE, self._health) for method in ("GET", "HEAD")),
            *(Route(method, "/readyz", Right.NONE, self._ready) for method in ("GET", "HEAD")),
            *(
                Route("POST", f"/v1/admin/{name}", Right.ADMIN, partial(self._admin, call))
                for name, call in admin.CALLS.items()
            ),
        ]

    async def _admin(self, call: admin.Call, request: web.Request) -> web.StreamResponse:
        return await call(self._recovered(), request)

    async def _health(self, _: web.Request) -> web.Response:
        return json_response({"alive": True})

    async def _ready(self, request: web.Request) -> web.Response:
        return readiness(request, self.service.obstacles() if self.service else [_RECOVERING])

    async def _metrics(self, _: web.Request) -> web.Response:
        return web.Response(body=await metrics.scrape(self.service), headers={"Content-Type": metrics.CONTENT_TYPE})

    async def _status(self, _: web.Request) -> web.Response:
        return json_response(await status_of(self._recovered()))

    async def _traffic(self, _: web.Request) -> web.Response:
        return json_response(await traffic_of(self._recovered()))

    async def _outline(self, _: web.Request) -> web.Response:
        return await self._outlines.reply(self._recovered().program)

    async def _page(self, request: web.Request) -> web.Response:
        service = self._recovered()
        return await self._pages.handle(service, request, self._window(request.match_info["name"], service.program))

    async def _post(self, request: web.Request) -> web.Response:
        element, loop = input_named(self._program, request.match_info["name"]), self._recovered().loop
        if problem := self._recovered().memory.problem:
            raise Refusal(503, f"{problem} Nothing in this request was posted.", {"Retry-After": "5"})
        post = await receive_post(request, element, self._background)
        commit, answers = loop.durable, ANSWERS.empty_table()
        if len(post.lines):
            try:
                commit, entry = await (await loop.submit(post.arrival))
            except Stopping:
                raise Refusal(503, "It is stopping. Nothing in this request was posted.") from None
            answers = entry.answers
        reply = partial(post.reply, commit, answers)
        body = await run_on(self._background, reply) if answers.num_rows else reply()
        return web.Response(body=body, content_type="application/json")

    async def _view(self, request: web.Request) -> web.StreamResponse:
        moment = await self._queries.moment(request)
        window = self._window(request.match_info["name"], moment.program if moment else self._program)
        wanted = await self._filter(window.visible_columns, [p for p in request.query.items() if p[0] != AS_OF])
        if window.access is Access.LOCAL:
            if moment:
                raise Refusal(400, f"{window.name} is LOCAL, so it can be read only as it is now.")
            commit, rows = await self._local_rows(window)
        elif moment:
            commit, rows = moment.commit, await self._queries.rows_at(request, moment, window)
        else:
            commit, rows, _ = await read_window(self._recovered().loop, window.name, only_key(window, wanted), nothing)

        def pieces() -> Iterator[pa.Buffer]:
            yield from encode.json_lines(window.visible_columns, apply_filter(rows, wanted))

        return await json_lines(request, commit, window.visible_columns, made_on(self._background, pieces()))

    async def _trace(self, request: web.Request) -> web.StreamResponse:
        if (element := self._program.find(request.match_info["name"])) and element.access is Access.LOCAL:
            raise Refusal(400, f"{element.name} is LOCAL, so it cannot be traced. Trace a view of it.")
        return await self._traces.handle(
            self._recovered(), request, self._window(request.match_info["name"], self._program)
        )

    async def _changes(self, request: web.Request) -> web.StreamResponse:
        element = published_named(self._program, request.match_info["name"])
        pairs = [(name, value) for name, value in request.query.items() if name != changes.AFTER]
        wanted = await self._filter(element.visible_columns, pairs)
        return await changes.subscribe(self._recovered(), request, element, wanted)

    async def _local_rows(self, element: Element) -> tuple[int, pa.Table]:
        try:
            commit, read = await self._recovered().loop.read(lambda books: cast(LocalBooks, books).reader(element))
            return commit, await run_on(self._background, read)
        except CannotShow as error:
            raise Refusal(400, str(error)) from None

    async def _unposted(self, kind: Kind, request: web.Request) -> web.StreamResponse:
        start, limit, pairs = asked_in(request)
        wanted, columns = await self._filter(filterable(kind), pairs), columns_of(kind)
        listing = await Listing.begin(self._recovered().loop, kind)

        def encoded(page: pa.Table) -> Iterator[pa.Buffer]:
            yield from encode.json_lines(columns, as_text(page))

        async def pieces() -> Pieces:
            to_skip, to_send = start, limit
            async for page in listing.pages(wanted):
                rows = page.slice(min(to_skip, page.num_rows), min(to_send, page.num_rows))
                to_skip, to_send = max(0, to_skip - page.num_rows), to_send - rows.num_rows
                if rows.num_rows:
                    async for piece in made_on(self._background, encoded(rows)):
                        yield piece
                if not to_send:
                    return

        return await json_lines(request, listing.commit, columns, pieces())

    async def _filter(self, columns: Sequence[Column], pairs: Collection[tuple[str, str]]) -> Filter:
        return await run_on(self._background, partial(parse_filter, columns, pairs)) if pairs else {}

    def _window(self, name: str, program: Program) -> Element:
        return window_named(program, name, shows_local=self._show_local)

    def _recovered(self) -> Service:
        if self.service is None:
            raise Refusal(503, _RECOVERING)
        return self.service


def readiness(request: web.Request, problems: list[str]) -> web.Response:
    shown = problems if Right.READ in request[RIGHTS] else []
    return json_response({"ready": not problems, "problems": shown}, 503 if problems else 200)
