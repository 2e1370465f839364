"""Where one table keeps its long text: in chunks that never move, so a row holds the text's address.

Text is appended to the latest chunk. To drop the garbage, the live rows' text is appended once more, a slice between
each two passes, and then the chunks from before are let go.
"""

import mmap
from array import array
from collections.abc import Sequence

import pyarrow as pa

from postline.views.runtime.buffer import Arena, Buffer, attempt
from postline.views.runtime.text import Text
from postline.views.staging import Arguments, Int, Kernel, Span, Var, count, give, routine, select, shared, when

SLICE_BYTES = 16 << 20  # Of rows, and again of text. More than a pass adds, so that compacting keeps ahead.


class Heap:
    def __init__(self, arena: Arena) -> None:
        self._chunk, self._used = Buffer(arena, arena.capacity, self._add_chunk), arena.cell()
        self._slice_bytes = min(SLICE_BYTES, arena.capacity << 14)
        self._full: list[mmap.mmap] = []
        self._full_bytes = self._bytes_when_compact = 0
        self._condemned: list[mmap.mmap] = []
        self._condemned_bytes = self._next_row = 0

    @property
    def size_bytes(self) -> int:
        return self._condemned_bytes + self._full_bytes + self._used.held

    def reserve(self, texts: Sequence[Text]) -> None:
        if texts:
            self._chunk.require(sum((select(text.is_long, text.length, Int.of(0)) for text in texts), self._used.value))

    def store(self, place: Span, text: Text) -> None:
        """Replace the text in sixteen bytes of a row. May give FULL, leaving them as they were."""
        attempt(self._store(place, text.head, text.tail))

    @routine
    def _store(self, place: Span, head: Int, tail: Int) -> None:
        used = _keep(self._chunk.span, self._used.value, place, head, tail)
        self._chunk.require(used)
        self._used.value = used

    def take_over(self, old: "Heap") -> None:
        self._chunk.take_over(old._chunk)
        self._used.held, self._bytes_when_compact = old._used.held, old._bytes_when_compact
        self._full, self._full_bytes = [*old._full, *old._condemned], old._full_bytes + old._condemned_bytes

    def _add_chunk(self, wanted_bytes: int) -> None:
        """Each is larger than the last, since an event that starts again must find room for all its text."""
        self._retire(max(wanted_bytes, 2 * self._chunk.capacity.held))

    def _retire(self, next_bytes: int) -> None:
        self._full.append(self._chunk.memory)
        self._full_bytes, self._used.held = self._full_bytes + self._used.held, 0
        self._chunk.replace(next_bytes)

    def compact(self, rows: Buffer, row_count: int, width: int, text_offsets: Sequence[int]) -> None:
        """Do a slice, once enough text has been added to pay for it. A live row's first byte is 1."""
        if not self._condemned:
            if self.size_bytes <= 2 * self._bytes_when_compact + row_count * width // 4 + 4096:
                return
            self._retire(self.size_bytes)
            self._condemned, self._condemned_bytes, self._next_row = self._full, self._full_bytes, 0
            self._full, self._full_bytes = [], 0
        stop = min(row_count, self._next_row + self._slice_bytes // width + 1)
        places, offsets = array("q", [self._next_row, self._used.held]), pa.py_buffer(array("q", text_offsets))
        enough = self._used.held + self._slice_bytes
        wanted = _move(self._chunk.view(), rows.view(), pa.py_buffer(places), stop, enough, width, offsets)
        self._next_row, self._used.held = places
        if wanted:
            self._add_chunk(wanted)
        elif self._next_row == row_count:
            self._condemned, self._condemned_bytes = [], 0
            self._bytes_when_compact = self.size_bytes


def _append(chunk: Span, used: Int, text: Text) -> Int:
    """Gives the copy's address."""
    chunk.write(used, text.long_bytes)
    return chunk.address.as_int() + used


@shared
def _keep(chunk: Span, used: Int, place: Span, head: Int, tail: Int) -> Int:
    """Gives the bytes of the chunk that are now used. If it cannot hold those, nothing has changed."""
    text, words, stored_tail = Text(head, tail), place.part(0, 16), Var(tail)
    added = select(text.is_long, text.length, Int.of(0))
    with when(text.is_long):
        with when(Text(words.get(0), words.get(1)).equals(text)):
            give(used)
        with when(~chunk.holds(used, added)):
            give(used + added)
        stored_tail.value = _append(chunk, used, text)
    words.set(0, head)
    words.set(1, stored_tail.value)
    return used + added


@Kernel
def _move(arguments: Arguments) -> None:
    """`places` holds the next row and the bytes used. Gives the length of a text that the chunk has no room for."""
    chunk, rows, places = arguments.span(), arguments.span(), arguments.span()
    stop, enough, width, offsets = arguments.integer(), arguments.integer(), arguments.integer(), arguments.span()
    with count(stop, start=places.get(0)) as row:
        with when(places.get(1) > enough):
            give(0)
        with when(rows.byte(row * width) == 1), count(offsets.length >> 3) as column:
            words = rows.part(row * width + offsets.get(column), 16)
            with when((text := Text(words.get(0), words.get(1))).is_long):
                with when(~chunk.holds(used := places.get(1), text.length)):
                    give(text.length)
                words.set(1, _append(chunk, used, text))
                places.set(1, used + text.length)
        places.set(0, row + 1)
