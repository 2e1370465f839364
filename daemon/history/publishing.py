"""Puts the last revision's adjustments in the log, and so sends them to sinks. Each slice has whole events.

The first slice is in the revision's own commit. The log counts the frames that are out, for a restart.
"""

import asyncio
from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from postline.adapters.adjustments import REPLACEMENT, REVERSAL
from postline.daemon.books import Books
from postline.daemon.commit_loop import CommitLoop
from postline.daemon.commits import size_of
from postline.daemon.entry import Entry
from postline.daemon.history.adjustments import AdjustmentFiles, published
from postline.daemon.storage.folder import DataFolder
from postline.daemon.surroundings import run_on
from postline.views.plan.program import Program

SLICE_BYTES = 4 << 20
Slice = tuple[dict[str, pa.Table], int]  # The records, and the frames that are out with them.


class Publisher:
    def __init__(self, loop: CommitLoop, folder: DataFolder) -> None:
        self._loop, self._files = loop, AdjustmentFiles(folder)
        self._publishing = asyncio.Lock()

    @property
    def frames_left(self) -> int:
        return self._loop.books.frames_left

    def first_slice(self, books: Books, _commit: int, _now_us: int) -> Entry:
        """The work that follows a swap, or its failure."""
        return books.adjust(*next(self._slices(books))) if books.frames_left else books.nothing()

    async def publish(self) -> None:
        async with self._publishing:
            _, slices = await self._loop.read(self._slices)
            while piece := await run_on(self._loop.executors.background, partial(next, slices, None)):
                await self._loop.perform(partial(_adjust, piece))

    def _slices(self, books: Books) -> Iterator[Slice]:
        revisions, left = books.timeline.revisions, books.frames_left
        return self._read(books.program, len(revisions) - 1, revisions[-1].frames, left) if left else iter(())

    def _read(self, program: Program, number: int, frames: int, left: int) -> Iterator[Slice]:
        streams: dict[str, list[pa.Table]] = {}
        size, path = 0, self._files.path(number)
        found = self._files.read(path, frames, (REVERSAL, REPLACEMENT), skipped=frames - left)
        for done, parts in enumerate(found, frames - left + 1):
            for name, records in published(program, parts).items():
                streams.setdefault(name, []).append(records)
                size += size_of(records)
            if size >= SLICE_BYTES or done == frames:
                yield {name: pa.concat_tables(tables).combine_chunks() for name, tables in streams.items()}, done
                streams, size = {}, 0


def _adjust(piece: Slice, books: Books, _commit: int, _now_us: int) -> Entry:
    return books.adjust(*piece)
