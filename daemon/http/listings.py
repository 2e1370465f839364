"""The rejects or the parked events that pass a filter, a page at a time. Only a page is ever in memory.

They are those of one commit. But a parked event's reason is the engine's to give, which it does between passes, so one
that posts before its page is reached is left out.
"""

import re
import sys
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import pyarrow as pa
from aiohttp import web

from postline.daemon.books import Books
from postline.daemon.commit_loop import CommitLoop
from postline.daemon.http.filters import Filter, apply_filter
from postline.daemon.http.replies import Refusal
from postline.daemon.piles import Chunk
from postline.daemon.register import PARKED_COLUMNS, REJECT_COLUMNS, Filed, of_others, with_reasons
from postline.daemon.surroundings import run_on
from postline.views.plan.types import Column

Kind = Literal["rejects", "parked"]
KINDS: tuple[Kind, ...] = ("rejects", "parked")
PAGE_ROWS = 4096


def columns_of(kind: Kind) -> Sequence[Column]:
    return REJECT_COLUMNS if kind == "rejects" else PARKED_COLUMNS


def filterable(kind: Kind) -> Sequence[Column]:
    return [column for column in columns_of(kind) if not column.name.startswith("original")]


def asked_in(request: web.Request) -> tuple[int, int, list[tuple[str, str]]]:
    """A URL's offset, its limit, and the pairs of its filter."""

    def count(name: str, default: int) -> int:
        if not re.fullmatch("[0-9]{1,19}", text := request.query.get(name, str(default))):
            raise Refusal(400, f"{name} must be a count of rows.")
        return int(text)

    pairs = [(name, value) for name, value in request.query.items() if name not in ("offset", "limit")]
    return count("offset", 0), count("limit", sys.maxsize), pairs


@dataclass(frozen=True)
class Listing:
    loop: CommitLoop
    kind: Kind
    commit: int
    filed: Filed

    @staticmethod
    async def begin(loop: CommitLoop, kind: Kind) -> "Listing":
        return Listing(loop, kind, *await loop.read(lambda books: books.register.filed()))

    async def pages(self, wanted: Filter) -> AsyncIterator[pa.Table]:
        """Rows as the register has them. No page is empty."""
        is_parked, background = self.kind == "parked", self.loop.executors.background
        chunks = (self.filed.parked if is_parked else self.filed.rejects).chunks
        late = {name: values for name, values in wanted.items() if is_parked and name == "reason"}
        early = {name: values for name, values in wanted.items() if name not in late}
        if is_parked and chunks:
            await run_on(background, self.loop.engine.compile_parked)
        for chunk in chunks:
            rows = await run_on(background, partial(_passing, chunk, early, self.loop.books.unlisted))
            for start in range(0, rows.num_rows, PAGE_ROWS):
                page = rows.slice(start, PAGE_ROWS)
                if is_parked:
                    _, page = await self.loop.read(partial(_explained, page, late))
                if page.num_rows:
                    yield page


def _passing(chunk: Chunk, wanted: Filter, unlisted: Collection[str]) -> pa.Table:
    return of_others(apply_filter(chunk.rows(), wanted), unlisted)


def _explained(evidence: pa.Table, wanted: Filter, books: Books) -> pa.Table:
    return apply_filter(with_reasons(evidence, books.engine.parked(evidence["event"].combine_chunks())), wanted)
