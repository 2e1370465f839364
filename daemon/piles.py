"""A pile: a table that grows at its end, in the order of its first column, and from which any rows may be removed.

It is a row of chunks that never change, so any thread may read those that it has been given. Small additions merge
like the carries of a counter, and a chunk that is full goes to disk. Removing a row only marks it, until few are left.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

CHUNK_BYTES = 4 << 20
_SPARSE = 8  # A chunk with under one row in so many left is written again.


@dataclass(frozen=True)
class Chunk:
    stored: pa.Table
    keys: Sequence[int]
    size: int  # In bytes.
    count: int
    live: pa.ChunkedArray | None = None  # None until a row is removed.

    def rows(self) -> pa.Table:
        return self.stored if self.live is None else self.stored.filter(self.live)

    def among(self, keys: pa.Array) -> pa.ChunkedArray:
        """For each stored row, whether it is live and has one of these keys."""
        import pyarrow.compute as pc

        found = pc.is_in(self.stored.column(0), value_set=keys)
        return found if self.live is None else pc.and_(found, self.live)


@dataclass(frozen=True)
class Standing:
    """A pile as it stood at one moment. Keys are int64, and are given in order."""

    nothing: pa.Table
    chunks: tuple[Chunk, ...] = ()

    def slices(self) -> Iterator[pa.Table]:
        yield self.nothing
        yield from (chunk.rows() for chunk in self.chunks)

    def whole(self) -> pa.Table:
        return pa.concat_tables([*self.slices()])

    def find(self, keys: pa.Array) -> pa.Table:
        found = (self.chunks[n].stored.filter(self.chunks[n].among(own)) for n, own in self.shares(keys))
        return pa.concat_tables([self.nothing, *found])

    def shares(self, keys: pa.Array) -> Iterator[tuple[int, pa.Array]]:
        """The number of each chunk that may have some of these keys, and which."""
        numbers, start = _numbers(keys), 0
        while start < len(numbers):
            n = bisect_left(self.chunks, numbers[start], key=lambda chunk: chunk.keys[-1])
            if n == len(self.chunks):
                return
            stop = bisect_right(numbers, self.chunks[n].keys[-1], start)
            yield n, keys[start:stop]
            start = stop


class Pile:
    def __init__(self, schema: pa.Schema, kept: Callable[[pa.Table], pa.Table]) -> None:
        """`kept` gives the same rows, on disk."""
        self.now, self._kept = Standing(schema.empty_table()), kept

    def add(self, rows: pa.Table) -> None:
        if not rows.num_rows:
            return
        chunks, parts, size = self.now.chunks, [rows], rows.nbytes
        while chunks and chunks[-1].size < min(2 * size, CHUNK_BYTES // 2):
            parts, size, chunks = [chunks[-1].rows(), *parts], size + chunks[-1].size, chunks[:-1]
        rows = pa.concat_tables(parts)
        step = -(-rows.num_rows // (size // CHUNK_BYTES + 1))
        is_full = size >= CHUNK_BYTES // 2
        chunks += tuple(self._chunk(rows.slice(start, step), is_full) for start in range(0, rows.num_rows, step))
        self.now = replace(self.now, chunks=chunks)

    def remove(self, keys: pa.Array) -> None:
        import pyarrow.compute as pc

        chunks = list(self.now.chunks)
        for n, own in reversed([*self.now.shares(keys)]):
            gone = (chunk := chunks[n]).among(own)
            live = pc.invert(gone) if chunk.live is None else pc.and_not(chunk.live, gone)
            chunks[n] = chunk = replace(chunk, live=live, count=pc.sum(live).as_py())
            if not chunk.count:
                del chunks[n]
            elif _SPARSE * chunk.count < len(chunk.keys):
                rows = chunk.rows()
                chunks[n] = self._chunk(rows, rows.nbytes >= CHUNK_BYTES // _SPARSE**2)
        self.now = replace(self.now, chunks=tuple(chunks))

    def load(self, rows: pa.Table) -> None:
        """Replace the rows."""
        self.now = Standing(self.now.nothing)
        for batch in rows.to_batches():
            self.add(pa.table(batch))

    def _chunk(self, rows: pa.Table, is_cold: bool) -> Chunk:
        rows = self._kept(rows.combine_chunks()) if is_cold else rows.combine_chunks()
        return Chunk(rows, _numbers(rows.column(0).chunk(0)), rows.nbytes, rows.num_rows)


def _numbers(keys: pa.Array) -> Sequence[int]:
    return memoryview(keys.buffers()[1].slice(8 * keys.offset, 8 * len(keys))).cast("q") if len(keys) else ()
