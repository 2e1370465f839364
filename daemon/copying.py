"""Large copies of one commit. They are made in slices, between passes, and one at a time."""

from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

import pyarrow as pa

from postline.daemon.books import Books
from postline.daemon.commit_loop import CommitLoop
from postline.daemon.surroundings import run_on
from postline.views.runtime.transfer import Copy

T = TypeVar("T")


@asynccontextmanager
async def copying(
    loop: CommitLoop, begin: Callable[[Books], tuple[Mapping[str, Copy], T]]
) -> AsyncIterator[tuple[int, Mapping[str, Copy], T]]:
    """`begin` is a reader. Within the block, take the slices on the engine's thread."""
    copies: dict[str, Copy] = {}

    def read(books: Books) -> T:
        begun, result = begin(books)
        copies.update(begun)
        return result

    def close() -> None:
        for copy in copies.values():
            copy.close()

    async with loop.copying:
        try:
            commit, result = await loop.read(read)
            yield commit, copies, result
        finally:
            loop.executors.engine.submit(close)


async def read_windows(
    loop: CommitLoop, windows: Collection[str], also: Callable[[Books], T]
) -> tuple[int, dict[str, pa.Table], T]:
    """Every row of some windows, and what another reader gives at the same commit."""
    if not any(map(loop.engine.is_large, windows)):
        commit, (rows, result) = await loop.read(lambda b: ({each: b.engine.rows(each) for each in windows}, also(b)))
        return commit, rows, result
    for window in windows:
        await run_on(loop.executors.background, partial(loop.engine.compile_copy, window))
    async with copying(loop, lambda b: ({each: b.engine.copy(each) for each in windows}, also(b))) as begun:
        (commit, copies, result), rows = begun, {}
        for window, copy in copies.items():
            slices = []
            while (piece := await run_on(loop.executors.engine, copy.next)) is not None:
                slices.append(piece)
            rows[window] = pa.concat_tables(slices)
    return commit, rows, result


async def read_window(
    loop: CommitLoop, window: str, keys: pa.RecordBatch | None, also: Callable[[Books], T]
) -> tuple[int, pa.Table, T]:
    """As `read_windows`, for the rows of one that have these keys, or else all."""
    if keys is None:
        commit, rows, result = await read_windows(loop, [window], also)
        return commit, rows[window], result
    commit, (found, result) = await loop.read(lambda books: (books.engine.find(window, keys), also(books)))
    return commit, found, result


def nothing(_: Books) -> None:
    """The reader for those who want no more than the rows."""
