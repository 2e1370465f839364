"""`GET /v1/changes/NAME`: a subscription, as server-sent events.

    start, then for each change: [snapshot] deleted* rows* commit

Only `commit` has an id, so a client that reconnects resumes from the last change that it got whole.
"""

import re
from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from contextlib import aclosing
from functools import partial

import msgspec
import pyarrow as pa
from aiohttp import web

from postline.adapters.contract import Writer
from postline.adapters.formats import encode
from postline.daemon.errors import UserError
from postline.daemon.http.filters import Filter, only_key
from postline.daemon.http.replies import WRITE_BYTES, Refusal, cut_off, types_of, write_or_stall
from postline.daemon.http.selection import Selection
from postline.daemon.service import Service
from postline.daemon.storage.restores import lineage_of
from postline.daemon.storage.segments import Removed
from postline.daemon.subscriptions import Change, hub
from postline.daemon.surroundings import run_on
from postline.views.plan.program import Element
from postline.views.plan.types import Column

AFTER = "_after"  # No column's name starts with an underscore.
HEARTBEAT_SECONDS = 15.0
_ROWS_PER_EVENT = 1024
_LOG_MARK_LENGTH = 8
_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-store", "X-Accel-Buffering": "no"}


async def subscribe(service: Service, request: web.Request, element: Element, wanted: Filter) -> web.StreamResponse:
    subscriptions, log_mark = service.subscriptions, _log_mark(service.writer)
    if service.is_stopping:
        raise Refusal(503, "It is stopping.")
    if subscriptions.is_finishing or service.program.find(element.name) is not element:
        raise Refusal(503, "The program is changing.", {"Retry-After": "1"})
    if subscriptions.count >= hub.SUBSCRIBERS_MAX:
        raise Refusal(429, f"There are {hub.SUBSCRIBERS_MAX} subscribers already, which is the limit.")
    cursor, problem = _cursor(request, log_mark, service.loop.durable, service.loop.log.first_commit)
    if element.is_window:
        changes = subscriptions.rows(element, cursor, only_key(element, wanted), problem)
    elif problem:
        raise Refusal(409, f"{problem} Subscribe from now on, or after commit {service.loop.log.first_commit - 1}.")
    else:
        changes = subscriptions.records(element, service.loop.durable if cursor is None else cursor)
    response = web.StreamResponse(headers=_HEADERS)
    with subscriptions.seat(element):
        try:
            await response.prepare(request)
            await _send(service, request, response, _Events(element, wanted, log_mark), changes)
        except (ConnectionError, TimeoutError):
            cut_off(request)
    return response


def _log_mark(writer: Writer) -> str:
    """A restore changes it, since the numbers of the commits that were lost are used again."""
    lineage = lineage_of(writer.epoch)
    return writer.log_id[:_LOG_MARK_LENGTH] + (f"{lineage:x}" if lineage else "")


def _cursor(request: web.Request, log_mark: str, durable: int, first_commit: int) -> tuple[int | None, str | None]:
    """The commit to resume after, or why that cannot be. A browser reconnects to the same URL, so the header wins."""
    given = request.headers.get("Last-Event-ID") or request.query.get(AFTER)
    if given is None:
        return None, None
    if not (found := re.fullmatch(r"([0-9]{1,19})(?:-([0-9a-f]+))?", given)):
        raise Refusal(400, f"Last-Event-ID and {AFTER} take a commit's number, or the id of a commit event.")
    commit = int(found[1])
    if found[2] not in (None, log_mark):
        return None, f"That commit {commit} is of another log, or from before a restore."
    if commit > durable:
        return None, f"There is no commit {commit}: the log ends at {durable}."
    if commit + 1 < first_commit:
        return None, str(Removed(commit + 1, first_commit))
    return commit, None


class _Events:
    """Spells changes. A commit that brings the subscriber nothing is left out, until `commit` is asked for."""

    def __init__(self, element: Element, wanted: Filter, log_mark: str) -> None:
        self._element, self._selection, self._log_mark = element, Selection(element, wanted), log_mark.encode()
        self._commit: int | None = None
        self._is_open = False  # Whether a part of a change has been given.

    def start(self) -> bytes:
        selection, kind = self._selection, "window" if self._element.is_window else "stream"
        key, columns = [column.name for column in selection.key], types_of(selection.columns)
        return _event(b"start", {"name": self._element.name, "kind": kind, "key": key, "columns": columns})

    def commit(self) -> bytes:
        if self._is_open or self._commit is None:
            return b": waiting\n\n"
        return b'event: commit\nid: %d-%b\ndata: {"commit":%d}\n\n' % (self._commit, self._log_mark, self._commit)

    def of(self, changes: Iterable[Change]) -> Iterator[bytes]:
        for change in changes:
            for event in self._parts(change):
                self._is_open = True
                yield event
            if change.rows is not None:
                is_news = self._is_open or self._commit is None
                self._commit, self._is_open = change.commit, False
                if is_news:
                    yield self.commit()

    def _parts(self, change: Change) -> Iterator[bytes]:
        selection = self._selection
        if change.is_snapshot:
            selection.restart()
            yield _event(b"snapshot", {"reason": change.reason})
        for keys in change.deleted if selection.key else ():
            yield from _listed(b"deleted", selection.key, selection.of_deleted(keys))
        for table in change.rows or ():
            gone, rows = selection.of_rows(table, change.is_snapshot)
            if gone is not None:
                yield from _listed(b"deleted", selection.key, gone)
            yield from _listed(b"rows", selection.columns, rows)


async def _send(
    service: Service,
    request: web.Request,
    response: web.StreamResponse,
    events: _Events,
    changes: AsyncGenerator[list[Change], None],
) -> None:
    steady = service.loop.clock.steady
    written_at = steady()

    async def write(data: bytes) -> None:
        nonlocal written_at
        await write_or_stall(response, data)
        written_at = steady()

    await write(events.start())
    async with aclosing(changes):
        try:
            async for some in changes:
                pieces, has_more = events.of(some), bool(some)
                while has_more:
                    data, has_more = await run_on(service.subscriptions.executor, partial(_gather, pieces))
                    if data:
                        await write(data)
                if request.transport is None:
                    return
                if steady() - written_at >= HEARTBEAT_SECONDS:
                    await write(events.commit())
        except (ConnectionError, TimeoutError):
            raise
        except (UserError, OSError) as error:
            await write(_event(b"failure", {"error": f"The log cannot be read. {error}"}))
        else:
            await write(events.commit())


def _gather(pieces: Iterator[bytes]) -> tuple[bytes, bool]:
    """Enough for a write, and whether there may be more."""
    gathered, size = [], 0
    for piece in pieces:
        gathered.append(piece)
        if (size := size + len(piece)) >= WRITE_BYTES:
            break
    return b"".join(gathered), size >= WRITE_BYTES


def _event(kind: bytes, content: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind, msgspec.json.encode(content))


def _listed(kind: bytes, columns: Sequence[Column], rows: pa.Table) -> Iterator[bytes]:
    if rows.num_rows and not columns:
        yield _event(kind, [{}])
        return
    for start in range(0, rows.num_rows, _ROWS_PER_EVENT):
        for lines in encode.json_lines(columns, rows.slice(start, _ROWS_PER_EVENT)):
            yield b"event: %b\ndata: [%b]\n\n" % (kind, lines.to_pybytes()[:-1].replace(b"\n", b","))
