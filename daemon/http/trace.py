"""`GET /v1/trace/{name}`: the events behind one row, as JSON Lines. The last is the `total`, or else an `error`.

Traces run one at a time, as fast as their readers take them.
"""

import asyncio
from collections.abc import Iterator
from functools import partial

import msgspec
import pyarrow as pa
from aiohttp import web

from postline.daemon.copying import read_window
from postline.daemon.errors import UserError
from postline.daemon.http.lines import headers_at
from postline.daemon.http.patience import while_connected
from postline.daemon.http.replies import Refusal, cut_off, write_or_stall
from postline.daemon.http.trace_keys import key_of
from postline.daemon.query.limits import WAITING_MAX
from postline.daemon.service import Service
from postline.daemon.storage.files import Damaged
from postline.daemon.surroundings import run_on
from postline.views.plan.program import Element


class Traces:
    def __init__(self) -> None:
        self._turn, self._admitted = asyncio.Lock(), 0

    async def handle(self, service: Service, request: web.Request, window: Element) -> web.StreamResponse:
        key = await key_of(service.loop, window, [*request.query.items()])
        if self._admitted > WAITING_MAX:
            raise Refusal(429, f"A trace is running and {WAITING_MAX} are waiting. Ask again later.")
        self._admitted += 1
        try:
            return await while_connected(request, self._in_turn(service, request, window, key))
        finally:
            self._admitted -= 1

    async def _in_turn(
        self, service: Service, request: web.Request, window: Element, key: dict[str, pa.Array]
    ) -> web.StreamResponse:
        async with self._turn:
            commit, pieces = await _begin(service, window, key)
            response, background = web.StreamResponse(headers=headers_at(commit)), service.loop.executors.background
            try:
                await response.prepare(request)
                while (piece := await run_on(background, partial(next, pieces, None))) is not None:
                    await write_or_stall(response, piece)
            except (ConnectionError, TimeoutError):
                cut_off(request)
            return response


async def _begin(service: Service, window: Element, key: dict[str, pa.Array]) -> tuple[int, Iterator[bytes]]:
    from postline.daemon.history.trace import Trace
    from postline.views.tracing.dataflow import Target

    def check_program() -> None:
        if service.program.find(window.name) != window:
            raise Refusal(503, "The program changed as the trace began. Ask again.")

    if problem := service.memory.problem:
        raise Refusal(503, f"There is no room for a replay. {problem}")
    loop, keys = service.loop, pa.record_batch(key) if key else None
    try:
        commit, row, timeline = await read_window(loop, window.name, keys, lambda books: books.timeline)
    finally:
        check_program()
    begin = partial(Trace, service.folder, timeline, commit, Target(window, [*key.values()]), loop.books.workshop.seed)
    try:
        trace = await run_on(loop.executors.background, begin)
    except UserError as error:
        raise Refusal(500 if isinstance(error, Damaged) else 409, f"{window.name} cannot be traced. {error}") from None
    return commit, _with_error(trace.pieces(row))


def _with_error(pieces: Iterator[bytes]) -> Iterator[bytes]:
    try:
        yield from pieces
    except (UserError, OSError) as error:
        yield msgspec.json.encode({"error": str(error)}) + b"\n"
