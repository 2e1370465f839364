"""Commands in Redis's wire format. Compiled code frames a window's rows, so none becomes a Python object."""

import re
from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from postline.adapters.contract import WindowChange
from postline.adapters.formats import encode
from postline.views.functions.spelling import SPELLING_BYTES_MAX, spell
from postline.views.plan.program import Element
from postline.views.runtime.arrays import Array, pack_arrays
from postline.views.runtime.datum import Datum
from postline.views.staging import Arguments, Int, Kernel, Span, Var, count

Command = tuple[bytes | memoryview, ...]  # In pieces, to save a copy.

_ROWS_PER_COMMAND = 8192
_FRAME_BYTES_MAX = len(b"$2147483647\r\n\r\n")


def command(*words: bytes) -> Command:
    return (b"*%d\r\n" % len(words) + b"".join(map(_framed, words)),)


def _framed(word: bytes) -> bytes:
    return b"$%d\r\n%b\r\n" % (len(word), word)


def _frame_rows(width: int, arguments: Arguments) -> Int:
    arrays = arguments.packed()
    columns = [Array(arrays) for _ in range(width)]
    rows, out, at = arguments.integer(), arguments.span(), Var(Int.of(0))

    def write(piece: Span) -> None:
        out.write(at.value, piece)
        at.value += piece.length

    with count(rows) as row:
        for column in columns:
            start, length = column.extent(row)
            write(Span.constant(b"$"))
            at.value += spell(Datum.of_int(length), out.rest(at.value))
            write(Span.constant(b"\r\n"))
            write(column.data.part(start, length))
            write(Span.constant(b"\r\n"))
    return at.value


_FRAME_ROWS = {width: Kernel(partial(_frame_rows, width)) for width in (1, 2)}


def _commands(verb: bytes, *columns: pa.ChunkedArray) -> Iterator[Command]:
    """The verb, with the columns' values as its arguments, row by row."""
    for batch in pa.Table.from_arrays(columns, ["key", "value"][: len(columns)]).to_batches():
        words = batch.num_rows * len(columns)
        out = pa.allocate_buffer(batch.nbytes + words * _FRAME_BYTES_MAX + SPELLING_BYTES_MAX)
        length = _FRAME_ROWS[len(columns)](pack_arrays(batch.columns), batch.num_rows, out)
        yield b"*%d\r\n%b" % (words + 1, _framed(verb)), memoryview(out).cast("B")[:length]


def _slices(table: pa.Table) -> Iterator[pa.Table]:
    return (table.slice(first, _ROWS_PER_COMMAND) for first in range(0, table.num_rows, _ROWS_PER_COMMAND))


class WindowKeys:
    """Where a window's rows lie in Redis, and the commands that change them."""

    def __init__(self, prefix: str, window: Element) -> None:
        self._columns, self._key = window.visible_columns, window.key_columns
        name = window.name.replace("%", "%25").replace(":", "%3A")
        self._stem = f"{prefix}:{name}{':' if self._key else ''}".encode()

    @property
    def pattern(self) -> bytes:
        """For SCAN: it matches the keys of this window alone."""
        return re.sub(rb"[\\*?\[\]]", rb"\\\g<0>", self._stem) + (b"*" if self._key else b"")

    def prepare(self) -> None:
        encode.prepare(self._columns, self._key)
        for kernel in _FRAME_ROWS.values():
            kernel.compile()

    def commands(self, change: WindowChange) -> Iterator[Command]:
        if self._key:
            for deleted in _slices(change.deleted):
                yield from _commands(b"DEL", encode.keys(self._key, deleted, self._stem))
        elif change.refill:  # That is how the row of a window with no key leaves.
            yield command(b"DEL", self._stem)
        for rows in _slices(change.rows):
            keys = encode.keys(self._key, rows, self._stem)
            yield from _commands(b"MSET", keys, encode.json_rows(self._columns, rows))
