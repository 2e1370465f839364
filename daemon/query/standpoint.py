"""What a query reads: a program's windows at one commit, and its streams in the log up to that commit."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import cast

import pyarrow as pa

from postline.daemon.copying import nothing, read_window, read_windows
from postline.daemon.query.limits import QueryError
from postline.daemon.query.log_prefix import LogPrefix
from postline.daemon.query.messages import Need, Table
from postline.daemon.service import Service
from postline.daemon.storage.log import SegmentLog
from postline.daemon.surroundings import run_on
from postline.views.plan.program import Access, Element, Program
from postline.views.plan.types import BIGINT, TEXT, TIMESTAMP, Column

Source = Callable[[Collection[str]], Awaitable[tuple[int, Mapping[str, pa.Table]]]]
Gatherer = Callable[[Collection[str], Mapping[str, Need]], Awaitable[tuple[int, Mapping[str, pa.Table]]]]
Finder = Callable[[str, pa.RecordBatch], Awaitable[tuple[int, pa.Table]]]
_STAMPS = (
    Column("_commit", BIGINT),
    Column("_logged_at", TIMESTAMP),
    Column("_event", BIGINT),
    Column("_adjustment", TEXT),
)


@dataclass(frozen=True)
class Standpoint:
    """`source` gives a durable commit, and all the rows of the named windows at it. It may be given no name."""

    program: Program
    source: Source
    log_folder: Path
    log_id: str
    background: Executor
    find: Finder | None = None  # The rows that have some whole keys. Without it, they are picked from all.
    gather: Gatherer | None = None  # As `source`, with the records of streams too, where they are in no log here.


def present(service: Service) -> Standpoint:
    """The latest commit."""
    program, loop = service.program, service.loop

    def check_program() -> None:
        if service.program is not program:
            raise QueryError("The program changed as the query began. Ask again.", 503)

    async def source(names: Collection[str]) -> tuple[int, Mapping[str, pa.Table]]:
        try:
            commit, tables, _ = await read_windows(loop, names, nothing)
        finally:
            check_program()
        return commit, tables

    async def find(name: str, keys: pa.RecordBatch) -> tuple[int, pa.Table]:
        try:
            commit, rows, _ = await read_window(loop, name, keys, nothing)
        finally:
            check_program()
        return commit, rows

    return Standpoint(program, source, *_place_of_log(service), loop.executors.background, find)


async def commit_at(service: Service, time: datetime) -> int:
    """The last commit that was logged at or before a time, or 0 if none was. A time with no zone is in UTC."""
    since_1970 = time.replace(tzinfo=time.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
    place = *_place_of_log(service), service.loop.durable
    time_us = since_1970 // timedelta(microseconds=1)
    return await run_on(service.loop.executors.background, lambda: LogPrefix(*place).commit_at(time_us))


def catalog_of(program: Program) -> tuple[dict[str, Table], dict[str, str]]:
    """The tables by name, and why each other element cannot be read."""
    tables, unreadable = {}, {}
    targets = {rule.target for rule in program.rules}
    for element in program.elements:
        name = element.name
        if element.access is Access.LOCAL:
            unreadable[name.lower()] = f"{name} is LOCAL, so it cannot be read. Declare it without LOCAL."
        elif element.access is Access.INPUT and not element.is_window and name in targets:
            cure = f"Declare it OUTPUT, or query a view of it: CREATE VIEW all_{name} AS SELECT * FROM {name}."
            unreadable[name.lower()] = f"{name} is an INPUT, so the log lacks what INSERT INTO writes to it. {cure}"
        else:
            tables[name] = _table_of(element)
    return tables, unreadable


def _table_of(element: Element) -> Table:
    columns = element.visible_columns + (() if element.is_window else _STAMPS)
    return Table(element.name, columns, element.is_window, element.access is Access.INPUT)


def _place_of_log(service: Service) -> tuple[Path, str]:
    log = cast(SegmentLog, service.loop.log)
    return log.folder, log.log_id
