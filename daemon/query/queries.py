"""Admits queries, and has the engine or a worker answer each.

A read by key costs little, and is answered at once. Any other query takes its turn, since it copies windows or runs
DuckDB. A result is whole before any of it is sent, so an error never follows rows.
"""

import asyncio
import os
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from postline.daemon.commits import size_of
from postline.daemon.query.limits import RUNNING_MAX, SQL_BYTES_MAX, WAITING_MAX, Limits, QueryError
from postline.daemon.query.messages import Answered, Begin, Extent, Learned, Lines, Need, Question, Table, Wanted
from postline.daemon.query.plain_reads import PlainRead
from postline.daemon.query.plain_syntax import NotPlain
from postline.daemon.query.standpoint import Standpoint, catalog_of
from postline.daemon.query.workers import Worker
from postline.daemon.surroundings import run_on


@dataclass(frozen=True)
class Result:
    commit: int
    types: dict[str, str]
    pieces: list[bytes]  # Of JSON Lines.


class Queries:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._running = asyncio.Semaphore(RUNNING_MAX)
        self._admitted = 0
        self._warm: Worker | None = None
        self._extents: dict[tuple[str, Table], dict[int, Extent]] = defaultdict(dict)  # By log and stream.

    async def answer(self, sql: str, standpoint: Standpoint) -> Result:
        """Raises QueryError. Cancelling it ends the work."""
        if len(sql.encode()) > SQL_BYTES_MAX:
            raise QueryError(f"A query may be {SQL_BYTES_MAX >> 10} KiB long.", 413)
        if "\0" in sql:
            raise QueryError("A query may hold no NUL character. Write chr(0).")
        try:
            async with asyncio.timeout(self.limits.seconds):
                with suppress(NotPlain):
                    read = await run_on(standpoint.background, partial(PlainRead, sql, standpoint.program))
                    return await self._read(read, standpoint)
                async with self._turn(), self._worker(standpoint) as worker:
                    return await self._ask(worker, sql, standpoint)
        except TimeoutError:
            raise self.limits.too_slow() from None

    async def _read(self, read: PlainRead, standpoint: Standpoint) -> Result:
        name = read.window.name
        if standpoint.find and (keys := read.keys()) is not None:
            commit, rows = await standpoint.find(name, keys)
            return Result(commit, read.types, await run_on(standpoint.background, partial(self._spell, read, rows)))
        async with self._turn():
            commit, tables = await standpoint.source([name])
            spell = partial(self._spell, read, tables[name])
            return Result(commit, read.types, await run_on(standpoint.background, spell))

    def _spell(self, read: PlainRead, rows: pa.Table) -> list[bytes]:
        pieces, size = [], 0
        for lines in read.lines(rows):
            self.limits.check_result(size := size + len(lines))
            pieces.append(lines)
        return pieces

    async def _ask(self, worker: Worker, sql: str, standpoint: Standpoint) -> Result:
        tables, unreadable = catalog_of(standpoint.program)
        await worker.send(Question(sql, list(tables.values()), unreadable, self.limits))
        commit, pieces = 0, []
        while True:
            match await worker.receive():
                case Wanted(needs):
                    commit = await self._supply(worker, {tables[name]: needs[name] for name in needs}, standpoint)
                case Learned(stream, segment, extent):
                    self._extents[standpoint.log_id, tables[stream]][segment] = extent
                case Lines(data):
                    pieces.append(data)
                case Answered(types, is_bloated):
                    worker.is_idle = not is_bloated
                    return Result(commit, types, pieces)

    async def _supply(self, worker: Worker, tables: dict[Table, Need], standpoint: Standpoint) -> int:
        windows = [table.name for table in tables if table.is_window]
        if standpoint.gather:
            commit, rows = await standpoint.gather(windows, {t.name: tables[t] for t in tables if not t.is_window})
        else:
            commit, rows = await standpoint.source(windows)
        shown = {t.name: rows[t.name].select([each.name for each in t.columns]) for t in tables if t.name in rows}
        if sum(map(size_of, shown.values())) > self.limits.memory_mib << 20:
            raise self.limits.too_hungry()
        await worker.send_windows(shown)
        extents = {table.name: self._extents[standpoint.log_id, table] for table in tables if not table.is_window}
        await worker.send(Begin(commit, os.fsencode(standpoint.log_folder), standpoint.log_id, extents))
        return commit

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        if self._admitted >= RUNNING_MAX + WAITING_MAX:
            raise QueryError(f"{RUNNING_MAX} queries are running and {WAITING_MAX} are waiting. Ask again later.", 429)
        self._admitted += 1
        try:
            async with self._running:
                yield
        finally:
            self._admitted -= 1

    @asynccontextmanager
    async def _worker(self, standpoint: Standpoint) -> AsyncIterator[Worker]:
        worker, self._warm = self._warm, None
        if worker is None or not worker.is_alive:
            try:
                worker = await run_on(standpoint.background, partial(Worker, self.limits))
            except OSError as error:
                raise QueryError(f"No process could be started for the query: {error.strerror}.", 503) from None
        try:
            yield worker
        finally:
            if worker.is_idle and self._warm is None:
                self._warm = worker
            else:
                worker.kill()
