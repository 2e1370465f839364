"""The rows that one event has produced so far. Those from `start` on belong to the round under way."""

from collections.abc import Iterator
from contextlib import contextmanager

from postline.views.runtime.buffer import Arena, Buffer
from postline.views.runtime.layout import Layout, Record
from postline.views.staging import Int, count


class Spool:
    def __init__(self, arena: Arena, layout: Layout) -> None:
        self._layout = layout
        self._buffer = Buffer(arena, min(arena.capacity, 16) * layout.width)
        self.count, self.start = arena.cell(), arena.cell()

    def at(self, index: Int | int) -> Record:
        return Record(self._layout, self._buffer.span.item(index, self._layout.width))

    def reserve(self) -> None:
        self._buffer.require((self.count.value + 1) * self._layout.width)

    def append(self) -> Record:
        """May give FULL."""
        self.reserve()
        index = self.count.value
        self.count.value = index + 1
        return self.at(index)

    def pop(self) -> Record:
        """The oldest row not yet taken, for a spool that serves as a queue."""
        index = self.start.value
        self.start.value = index + 1
        return self.at(index)

    @contextmanager
    def each_of_round(self) -> Iterator[Record]:
        with count(self.count.value, start=self.start.value) as index:
            yield self.at(index)

    @contextmanager
    def each_of_event(self) -> Iterator[Record]:
        with count(self.count.value) as index:
            yield self.at(index)

    def end_round(self) -> None:
        self.start.value = self.count.value

    def clear(self) -> None:
        self.count.value = self.start.value = Int.of(0)
