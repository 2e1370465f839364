"""Commands in Redis's wire format. Compiled code frames a window's rows, so none becomes a Python object."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa

from postline.adapters.contract import WindowChange
from postline.adapters.formats import encode
from postline.adapters.shares import Share
from postline.views.functions.spelling import SPELLING_BYTES_MAX, spell
from postline.views.plan.program import Element
from postline.views.runtime.arrays import Array, pack_arrays
from postline.views.runtime.datum import Datum
from postline.views.staging import Arguments, Int, Kernel, Span, Var, count

Command = tuple[bytes | memoryview, ...]  # In pieces, to save a copy. One whose reply is not parsed may be several.

_ROWS_PER_COMMAND = 8192
FRAME_BYTES_MAX = len(b"$2147483647\r\n\r\n")


def command(*words: bytes) -> Command:
    return (b"*%d\r\n" % len(words) + b"".join(map(framed, words)),)


def framed(word: bytes) -> bytes:
    return b"$%d\r\n%b\r\n" % (len(word), word)


class Wire:
    """Staged: commands as they are written. `out` has SPELLING_BYTES_MAX to spare."""

    def __init__(self, out: Span) -> None:
        self._out, self.at = out, Var(Int.of(0))

    def write(self, piece: Span | bytes) -> None:
        span = Span.constant(piece) if isinstance(piece, bytes) else piece
        self._out.write(self.at.value, span)
        self.at.value += span.length

    def header(self, kind: bytes, number: Int) -> None:
        self.write(kind)
        self.at.value += spell(Datum.of_int(number), self._out.rest(self.at.value))
        self.write(b"\r\n")

    def word(self, text: Span) -> None:
        self.header(b"$", text.length)
        self.write(text)
        self.write(b"\r\n")


def _frame_rows(width: int, arguments: Arguments) -> Int:
    arrays = arguments.packed()
    columns = [Array(arrays) for _ in range(width)]
    rows, before, after, wire = arguments.integer(), arguments.span(), arguments.span(), Wire(arguments.span())
    with count(rows) as row:
        wire.write(before)
        for column in columns:
            wire.word(column.data.part(*column.extent(row)))
        wire.write(after)
    return wire.at.value


_FRAME_ROWS = {width: Kernel(partial(_frame_rows, width)) for width in (1, 2)}
_PUBLISH, _GONE = b"*3\r\n" + framed(b"PUBLISH"), framed(b"null")


def _framed_rows(
    columns: Sequence[pa.ChunkedArray], before: bytes = b"", after: bytes = b""
) -> Iterator[tuple[int, memoryview]]:
    """The columns' values row by row, in pieces, each with its count of them."""
    for batch in pa.Table.from_arrays(columns, ["key", "value"][: len(columns)]).to_batches():
        rows, words = batch.num_rows, batch.num_rows * len(columns)
        out = pa.allocate_buffer(
            batch.nbytes + words * FRAME_BYTES_MAX + rows * len(before + after) + SPELLING_BYTES_MAX
        )
        length = _FRAME_ROWS[len(columns)](pack_arrays(batch.columns), rows, before, after, out)
        yield words, memoryview(out).cast("B")[:length]


def slices(table: pa.Table) -> Iterator[pa.Table]:
    return (table.slice(first, _ROWS_PER_COMMAND) for first in range(0, table.num_rows, _ROWS_PER_COMMAND))


class WindowKeys:
    """Where a window's rows lie in Redis, and the commands that change them."""

    def __init__(self, prefix: str, window: Element, *, notifies: bool) -> None:
        self._window, self._notifies = window, notifies
        self._columns, self._key = window.visible_columns, window.key_columns
        name = window.name.replace("%", "%25").replace(":", "%3A")
        self._name = f"{prefix}:{name}".encode()
        self._stem = self._name + b":" * bool(self._key)

    @property
    def pattern(self) -> bytes:
        """For SCAN: it matches the keys of this window alone."""
        return re.sub(rb"[\\*?\[\]]", rb"\\\g<0>", self._stem) + (b"*" if self._key else b"")

    def own(self, keys: Sequence[bytes], share: Share) -> list[bytes]:
        """Those of the keys that match its pattern which are a shard's."""
        return [self._stem + key for key in share.own(self._window, [key.removeprefix(self._stem) for key in keys])]

    def prepare(self) -> None:
        encode.prepare(self._columns, self._key)
        for kernel in _FRAME_ROWS.values():
            kernel.compile()

    def commands(self, change: WindowChange) -> Iterator[Command]:
        for former in change.former:
            if not former.columns:
                yield from self.deletions(pa.chunked_array([[self._name]]))
                continue
            for deleted in slices(former.keys):
                yield from self.deletions(encode.keys(former.columns, deleted, self._name + b":"))
        if self._key:
            for deleted in slices(change.deleted):
                yield from self.deletions(encode.keys(self._key, deleted, self._stem))
        elif change.refill and not change.rows.num_rows:  # That is how the row of a window with no key leaves.
            yield from self.deletions(pa.chunked_array([[self._stem]]))
        for rows in slices(change.rows):
            columns = encode.keys(self._key, rows, self._stem), encode.json_rows(self._columns, rows)
            yield from self._commands(b"MSET", columns, b"")

    def deletions(self, keys: pa.ChunkedArray) -> Iterator[Command]:
        return self._commands(b"DEL", [keys], _GONE)

    def _commands(self, verb: bytes, columns: Sequence[pa.ChunkedArray], message: bytes) -> Iterator[Command]:
        for words, piece in _framed_rows(columns):
            yield b"*%d\r\n%b" % (words + 1, framed(verb)), piece
        if self._notifies:
            yield from ((piece,) for _, piece in _framed_rows(columns, _PUBLISH, message))
