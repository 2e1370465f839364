"""Where one table keeps its long text. Text is appended during a pass, and the garbage is dropped between passes."""

from array import array
from collections.abc import Sequence

import pyarrow as pa

from postline.views.runtime.buffer import Arena, Buffer, attempt
from postline.views.runtime.text import Text
from postline.views.staging import Arguments, Int, Kernel, Span, Var, count, give, routine, select, shared, when


class Heap:
    def __init__(self, arena: Arena) -> None:
        self._buffer = Buffer(arena, arena.capacity)
        self.size = arena.cell()
        self._size_when_compact = 0

    def reserve(self, texts: Sequence[Text]) -> None:
        if texts:
            self._buffer.require(sum((select(text.is_long, text.length, Int.of(0)) for text in texts), self.size.value))

    def store(self, place: Span, text: Text) -> None:
        """Replace the text in sixteen bytes of a row. May give FULL, leaving them as they were."""
        attempt(self._store(place, text.head, text.tail))

    @routine
    def _store(self, place: Span, head: Int, tail: Int) -> None:
        size = _keep(self._buffer.span, self.size.value, place, head, tail)
        self._buffer.require(size)
        self.size.value = size

    def fetch(self, stored: Text) -> Text:
        return _fetch(self._buffer.span, stored)

    def compact(self, rows: Buffer, row_count: int, width: int, text_offsets: Sequence[int]) -> None:
        """Copy out the text of the live rows, whose first byte is 1, once enough has been added to pay for it."""
        if self.size.held <= 2 * self._size_when_compact + row_count * width // 4 + 4096:
            return
        old = self._buffer.view()
        self._buffer.replace(old.size)
        offsets = pa.py_buffer(array("q", text_offsets))
        self.size.held = _compact(old, self._buffer.view(), rows.view(), row_count, width, offsets)
        self._size_when_compact = self.size.held


def _fetch(heap: Span, stored: Text) -> Text:
    tail = Var(stored.tail)
    with when(stored.is_long, likely=False):
        tail.value = heap.part(stored.tail, stored.length).address.as_int()
    return Text(stored.head, tail.value)


@shared
def _keep(heap: Span, size: Int, place: Span, head: Int, tail: Int) -> Int:
    """Gives the heap's new size. If it cannot hold that, nothing has changed."""
    text, words = Text(head, tail), place.part(0, 16)
    added = select(text.is_long, text.length, Int.of(0))
    with when(text.is_long):
        with when(_fetch(heap, Text(words.get(0), words.get(1))).equals(text)):
            give(size)
        with when(~heap.holds(size, added)):
            give(size + added)
        heap.write(size, text.long_bytes)
    words.set(0, head)
    words.set(1, select(text.is_long, size, tail))
    return size + added


@Kernel
def _compact(arguments: Arguments) -> Int:
    old, new, rows = arguments.span(), arguments.span(), arguments.span()
    row_count, width, offsets = arguments.integer(), arguments.integer(), arguments.span()
    size = Var(Int.of(0))
    with count(row_count) as row, when(rows.byte(row * width) == 1), count(offsets.length >> 3) as column:
        words = rows.part(row * width + offsets.get(column), 16)
        text = Text(words.get(0), words.get(1))
        with when(text.is_long):
            new.write(size.value, old.part(text.tail, text.length))
            words.set(1, size.value)
            size.value += text.length
    return size.value
