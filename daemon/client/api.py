"""The client's calls."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import date
from decimal import Decimal
from http.client import HTTPResponse, IncompleteRead
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import quote

import msgspec

from postline.daemon.client.changes import Change, follow
from postline.daemon.client.jobs import Jobs
from postline.daemon.client.transport import ClientError, Refused, Transport, Unreachable
from postline.daemon.client.values import Row, Where, filter_pairs, json_lines, row_type, typed_rows
from postline.daemon.http.address import DEFAULT_URL
from postline.daemon.http.tokens import checked, tokens_in
from postline.daemon.program_files import read_all

AsOf = int | str | date | None  # A commit, a time, or the end of a day.


class Answer(msgspec.Struct):
    """What became of a record that did not post."""

    line: int  # From 1.
    outcome: Literal["duplicate", "parked", "rejected"]
    code: str | None
    reason: str | None


class Receipt(msgspec.Struct):
    commit: int
    posted: int
    duplicate: int
    parked: int
    rejected: int
    outcomes: list[Answer]


class Rows(list[Row]):
    """Rows that are all from one commit."""

    commit: int


class Client:
    """Threads may share one. What is not given comes from POSTLINE_URL, POSTLINE_TOKEN(_FILE) and POSTLINE_CA."""

    def __init__(
        self, url: str | None = None, *, token: str | None = None, ca: str | Path | None = None, timeout: float = 300
    ) -> None:
        tokens = tokens_in(os.environ, "POSTLINE_TOKEN") if token is None else [checked(token, "a Client")]
        url = url or os.environ.get("POSTLINE_URL") or DEFAULT_URL
        self._transport = Transport(url, next(iter(tokens), None), ca or os.environ.get("POSTLINE_CA"), timeout)
        self.jobs = Jobs(self._fetch)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._transport.close()

    def post(self, name: str, records: Iterable[Mapping[str, object]] | bytes) -> Receipt:
        """Post records, or JSON Lines, in one commit, and wait until that is durable."""
        body = records if isinstance(records, bytes) else json_lines(records)
        with self._transport.request("POST", _target(["inputs", name]), body) as response:
            return msgspec.json.decode(response.read(), type=Receipt)

    def read(self, name: str, where: Where | None = None, *, as_of: AsOf = None) -> Rows:
        return self._rows(["views", name], _with_moment(where, as_of))

    def query(self, sql: str, *, as_of: AsOf = None) -> Rows:
        commit, types, lines = self.query_lines(sql, as_of=as_of)
        rows = Rows(typed_rows(types, lines))
        rows.commit = commit
        return rows

    def query_lines(self, sql: str, *, as_of: AsOf = None) -> tuple[int, dict[str, str], bytes]:
        """The commit that answered a query, each column's SQL type, and the rows as JSON Lines."""
        body, headers = msgspec.json.encode({"sql": sql, "as_of": as_of}), {"Postline-Types": "first"}
        with self._transport.request("POST", "/v1/query", body, headers) as response:
            types, _, lines = response.read().partition(b"\n")
            return int(response.headers["Postline-Commit"]), msgspec.json.decode(types, type=dict[str, str]), lines

    def trace(self, name: str, *values: object, where: Where | None = None) -> Iterator[dict[str, Any]]:
        """Each change to one row, as it comes, and last `{"total": …}`. Amounts that were added are numbers.

        Give the key as values in order, or by column in `where`, where None is NULL.
        """
        named = {column: value for column, value in (where or {}).items() if value is not None}
        unnamed = {"_key": values, "_null": [column for column in where or () if column not in named]}
        for text in self.trace_lines(name, named | {word: each for word, each in unnamed.items() if each}):
            line = msgspec.json.decode(text)
            amounts = line["total"]["sum"] if "total" in line else line["added"]
            amounts |= {column: Decimal(amount) for column, amount in amounts.items() if isinstance(amount, str)}
            yield line

    def trace_lines(self, name: str, key: Where) -> Iterator[bytes]:
        for line in self.lines(["trace", name], key):
            if line.startswith(b'{"error"'):
                raise Refused(409, msgspec.json.decode(line)["error"])
            yield line

    def rejects(self, where: Where | None = None) -> Rows:
        return self._rows(["rejects"], where)

    def parked(self, where: Where | None = None) -> Rows:
        return self._rows(["parked"], where)

    def retry(
        self,
        kind: Literal["rejects", "parked"],
        events: Iterable[int] = (),
        where: Where | None = None,
        *,
        everything: bool = False,
        values: Mapping[str, object] | None = None,
        record: Mapping[str, object] | msgspec.Raw | None = None,
    ) -> dict[str, Any]:
        """Post the chosen events again: as they were, with some `values` corrected, or one as a whole new `record`."""
        corrections = {
            name: fields if isinstance(fields, msgspec.Raw) else msgspec.Raw(json_lines([fields]))
            for name, fields in (("values", values), ("record", record))
            if fields is not None
        }
        return self.admin(f"{kind}/retry", **_choice(events, where, everything), **corrections)

    def drop(
        self,
        kind: Literal["rejects", "parked"],
        events: Iterable[int] = (),
        where: Where | None = None,
        *,
        everything: bool = False,
    ) -> dict[str, Any]:
        return self.admin(f"{kind}/drop", **_choice(events, where, everything))

    def subscribe(
        self,
        name: str,
        where: Where | None = None,
        *,
        after: int | str | None = None,
        raw: bool = False,
        on_break: Callable[[ClientError], None] | None = None,
    ) -> Generator[Change, None, None]:
        """A snapshot and then every change, or the changes `after` a commit or a Change's id.

        It connects when the first is asked for. If the connection breaks later, it tells `on_break` and resumes.
        With `raw`, decimals, dates and times stay strings.
        """
        target = _target(["changes", name], where)

        def request(last: str | None) -> AbstractContextManager[HTTPResponse]:
            return self._transport.request("GET", target, headers={"Last-Event-ID": _escaped(last)} if last else {})

        return follow(request, None if after is None else str(after), raw, on_break)

    def apply(
        self,
        folder: str | Path,
        history: Literal["rebuild", "keep"] | None = None,
        dry_run: bool = False,
        on_progress: Callable[[Mapping[str, Any]], None] | None = None,
    ) -> dict[str, Any]:
        """Send a program's folder, and give the report once it is live."""
        body = msgspec.json.encode({"files": read_all(Path(folder)), "history": history, "dry_run": dry_run})
        with self._transport.request("POST", _target(["admin", "apply"]), body) as response:
            for line in map(msgspec.json.decode, response):
                if "error" in line:
                    raise Refused(409, line["error"])
                if "report" in line:
                    return dict(line["report"])
                if on_progress and line["progress"]:
                    on_progress(line["progress"])
        raise Unreachable("The service went away. `postline status` shows which version of the program it has.")

    def status(self) -> dict[str, Any]:
        with self._transport.request("GET", "/v1/status") as response:
            return msgspec.json.decode(response.read(), type=dict)

    def admin(self, call: str, **arguments: object) -> dict[str, Any]:
        target = _target(["admin", *call.split("/")])
        with self._transport.request("POST", target, msgspec.json.encode(arguments)) as response:
            return msgspec.json.decode(response.read(), type=dict)

    def lines(self, path: Sequence[str], where: Where | None = None, *, as_of: AsOf = None) -> Iterator[bytes]:
        """The JSON Lines under /v1/ at this path, as they come."""
        with self._transport.request("GET", _target(path, _with_moment(where, as_of))) as response:
            rest = b""
            while piece := response.read(1 << 20):
                *lines, rest = (rest + piece).split(b"\n")
                yield from lines
            if response.length:  # Only a chunked reply fails by itself when it is cut short.
                raise IncompleteRead(rest, response.length)

    def _fetch(self, method: str, path: Sequence[str], body: bytes | None) -> bytes:
        with self._transport.request(method, _target(path), body) as response:
            return response.read()

    def _rows(self, path: Sequence[str], where: Where | None) -> Rows:
        with self._transport.request("GET", _target(path, where), headers={"Postline-Types": "first"}) as response:
            types, _, lines = response.read().partition(b"\n")
            row = row_type(msgspec.json.decode(types, type=dict[str, str]))
            rows = Rows(msgspec.json.Decoder(row, strict=False).decode_lines(lines))
            rows.commit = int(response.headers["Postline-Commit"])
            return rows


def _with_moment(where: Where | None, as_of: AsOf) -> Where | None:
    return where if as_of is None else {**(where or {}), "_as_of": as_of}


def _choice(events: Iterable[int], where: Where | None, everything: bool) -> dict[str, object]:
    texts: dict[str, list[str]] = {}
    for column, text in filter_pairs(where):
        texts.setdefault(column, []).append(text)
    return {"events": list(events), "where": texts, "all": everything}


def _target(path: Sequence[str], where: Where | None = None) -> str:
    query = "&".join(f"{_escaped(column)}={_escaped(value)}" for column, value in filter_pairs(where))
    return f"/v1/{'/'.join(map(_escaped, path))}{'?' if query else ''}{query}"


def _escaped(word: str) -> str:
    return quote(word, safe="", errors="surrogateescape")
