"""`POST /v1/pages/{name}`: a page of a window, filtered and sorted."""

from concurrent.futures import Executor
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa
from aiohttp import web

from postline.daemon.http.query import answered
from postline.daemon.http.replies import Refusal, json_response, parse_body, read_body
from postline.daemon.query.standpoint import present
from postline.daemon.service import Service
from postline.views.plan.program import Access, Element

if TYPE_CHECKING:
    from postline.daemon.query.pager import Pager, Read

_BODY_BYTES_MAX = 1 << 20
_ROOM_PER_BYTE = 2  # For a window's copy, and the rows and orders that are picked from it.


class PagesPath:
    def __init__(self) -> None:
        self._pager: Pager | None = None

    async def handle(self, service: Service, request: web.Request, window: Element) -> web.Response:
        if self._pager and service.memory.problem:
            self._pager.forget()
        background, read = service.loop.executors.background, partial(_read, service, window)
        return await self.serve(request, window, background, service.loop.durable, read)

    async def serve(
        self, request: web.Request, window: Element, background: Executor, latest_commit: int, read: "Read"
    ) -> web.Response:
        from postline.daemon.query.pager import Pager
        from postline.daemon.query.paging import Asked

        if window.access is Access.LOCAL:
            raise Refusal(400, f"{window.name} is LOCAL, so it has no pages. Read it whole, or page a view of it.")
        body = await read_body(request, _BODY_BYTES_MAX, "Filter by shorter values.")
        asked = parse_body(body, Asked, "The body does not describe a page")
        self._pager = self._pager or Pager(background)
        return json_response(await answered(request, self._pager.page(window, asked, latest_commit, read)))


async def _read(service: Service, window: Element) -> tuple[int, pa.Table]:
    """A copy is kept, so one that would take memory to its limit would stop intake for as long as it was watched."""
    if service.program.find(window.name) is not window:
        raise Refusal(503, "The program changed as the page was asked for. Ask again.")
    standpoint, memory = present(service), service.memory
    if memory.used and memory.limit and service.loop.engine.is_large(window.name):
        _, sizes = await service.loop.read(lambda books: books.engine.window_sizes())
        if memory.used + _ROOM_PER_BYTE * sizes.get(window.name, (0, 0))[1] > memory.limit:
            raise Refusal(503, f"There is no room under the memory limit for a copy of {window.name}. Read it by key.")
    commit, tables = await standpoint.source([window.name])
    return commit, tables[window.name]
