"""The console's files, and two things that it asks before any data: what its token may do, and what the program is.

The files hold no data, so they need no token. All else that the console shows comes through the API.
"""

from concurrent.futures import Executor
from functools import cache, partial
from pathlib import Path

import msgspec
from aiohttp import web

from postline.daemon.http.access import Right, Route
from postline.daemon.http.replies import json_response
from postline.daemon.http.server import RIGHTS
from postline.daemon.surroundings import run_on
from postline.views.plan.program import Program

_FOLDER = Path(__file__).parents[1] / "console"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def routes() -> list[Route]:
    return [
        Route("GET", "/", Right.NONE, _file),
        Route("GET", "/console/{file:.+}", Right.NONE, _file),
        Route("GET", "/v1/rights", Right.NONE, _rights),
    ]


class Outlines:
    """Keeps that of the latest program, since making one reads all of its text."""

    def __init__(self, background: Executor) -> None:
        self._background = background
        self._latest: tuple[Program, msgspec.Raw] | None = None

    async def reply(self, program: Program) -> web.Response:
        if self._latest is None or self._latest[0] is not program:
            self._latest = program, await run_on(self._background, partial(_spelled, program))
        return json_response(self._latest[1])


def _spelled(program: Program) -> msgspec.Raw:
    from postline.daemon.outline import outline_of

    return msgspec.Raw(msgspec.json.encode(outline_of(program)))


@cache
def _files() -> dict[str, bytes]:
    """A URL is looked up among these, and never made into a path."""
    paths = (path for path in _FOLDER.rglob("*") if path.suffix in _TYPES)
    return {path.relative_to(_FOLDER).as_posix(): path.read_bytes() for path in paths}


async def _file(request: web.Request) -> web.Response:
    name = request.match_info.get("file", "index.html")
    if name not in _files():
        raise web.HTTPNotFound
    return web.Response(body=_files()[name], headers=_HEADERS, content_type=_TYPES[Path(name).suffix], charset="utf-8")


async def _rights(request: web.Request) -> web.Response:
    return json_response({"rights": [str(right.name).lower() for right in request[RIGHTS]]})
