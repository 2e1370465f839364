"""A subscription's server-sent events, as whole changes. Nothing is handed over until its `commit` event has come."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager
from http.client import HTTPResponse
from typing import Any

import msgspec

from postline.daemon.client.transport import ClientError, Refused, Unreachable
from postline.daemon.client.values import Row, row_type

_PAUSE_SECONDS_MIN, _PAUSE_SECONDS_MAX = 0.05, 2.0


class Change(msgspec.Struct, kw_only=True):
    """To apply one: forget every row if it `is_snapshot`, remove the `deleted` keys, then write the `rows`."""

    commit: int = 0
    id: str = ""  # The commit and its log. Give this as `after` to resume.
    key: list[str]  # The columns that tell a window's rows apart.
    is_snapshot: bool = False
    reason: str | None = None  # Why a snapshot came in place of changes.
    deleted: list[Row] = []
    rows: list[Row] = []  # Or a stream's records, in order.


class _Start(msgspec.Struct):
    key: list[str]
    columns: dict[str, str]


def follow(
    request: Callable[[str | None], AbstractContextManager[HTTPResponse]],
    after: str | None,
    is_raw: bool,
    on_break: Callable[[ClientError], None] | None,
) -> Generator[Change, None, None]:
    """The first change even if it is empty, then each that is not. Once subscribed, it reconnects for ever."""
    has_begun, pause = False, _PAUSE_SECONDS_MIN
    while True:
        try:
            with request(after) as response:
                for change in _changes(response, is_raw):
                    after, pause = change.id, _PAUSE_SECONDS_MIN
                    if change.is_snapshot or change.deleted or change.rows or not has_begun:
                        yield change
                    has_begun = True
        except (Unreachable, Refused) as error:
            if not has_begun or (isinstance(error, Refused) and error.status not in (429, 503)):
                raise
            if on_break and pause == _PAUSE_SECONDS_MIN:
                on_break(error)
        time.sleep(pause)
        pause = min(2 * pause, _PAUSE_SECONDS_MAX)


def _changes(response: HTTPResponse, is_raw: bool) -> Iterator[Change]:
    events = _events(response)
    start = msgspec.json.decode(next(events).get(b"data", b""), type=_Start)
    row: Any = Row if is_raw else row_type(start.columns)
    decoder, change = msgspec.json.Decoder(list[row], strict=False), Change(key=start.key)
    for event in events:
        match event.get(b"event"):
            case b"snapshot":
                change.is_snapshot, change.reason = True, msgspec.json.decode(event[b"data"])["reason"]
            case b"deleted":
                change.deleted += decoder.decode(event[b"data"])
            case b"rows":
                change.rows += decoder.decode(event[b"data"])
            case b"commit":
                change.commit, change.id = msgspec.json.decode(event[b"data"])["commit"], event[b"id"].decode()
                yield change
                change = Change(key=start.key)
            case b"failure":
                raise Refused(410, msgspec.json.decode(event[b"data"])["error"])


def _events(response: HTTPResponse) -> Iterator[dict[bytes, bytes]]:
    """The service writes each field on one line, and ends lines with LF."""
    event: dict[bytes, bytes] = {}
    while (line := response.readline()).endswith(b"\n"):
        if line == b"\n":
            yield event
            event = {}
        else:
            field, _, value = line[:-1].partition(b": ")
            event[field] = value
    raise Unreachable("The service ended the subscription.")
