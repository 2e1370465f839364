"""Growable memory. Compiled code never allocates: it gives FULL, Python grows the buffer, and the call is repeated.

A staged function that can fail gives a status: OK, FULL, PARKED or a reject's Code.
"""

import mmap
import sys
from collections.abc import Callable
from contextlib import suppress
from copy import copy

import pyarrow as pa

from postline.views.staging import Address, Arguments, Cell, Cells, Int, Kernel, Packed, Span, give, when

OK, FULL, PARKED = 0, -1, -2
HUGE_PAGE_BYTES = 2 << 20
_LIKELY_ROW_BYTES = 128


def attempt(status: Int) -> None:
    """Pass a failure on to the caller."""
    with when(status != OK, likely=False):
        give(status)


class Memory:
    """Where bytes come from. They start as zeros, and cost nothing until they are used."""

    def new(self, size: int) -> mmap.mmap:
        return _advised(mmap.mmap(-1, _whole_pages(size), flags=mmap.MAP_PRIVATE))

    def grown(self, old: mmap.mmap, size: int) -> mmap.mmap:
        if sys.platform == "linux":
            old.resize(_whole_pages(size))  # Moves page tables, not bytes.
            return _advised(old)
        (larger := self.new(size)).write(old)
        return larger

    def kept(self, table: pa.Table) -> pa.Table:
        """The same rows, to be kept for long."""
        return table


class Arena:
    """The memory of one engine. `capacity` is the number of rows that its structures start with."""

    def __init__(self, capacity: int, seed: int, cold_memory: Memory | None = None) -> None:
        self.capacity, self.memory = capacity, Memory()
        self.cells = Cells()
        self.buffers: list[Buffer] = []
        self.seed = self.cell(seed)
        self.scratch_size = self.cell()
        self.scratch = Buffer(self, capacity)  # For text that is computed, until its event or its reader is done.
        self.full_buffer, self.wanted_bytes = self.cell(), self.cell()
        # How far the event that wants room had fanned out. It starts again each time, so buffers grow by that at once.
        self.event_rows = self.cell()
        self.cold = copy(self)  # For what may grow large and is seldom used. Only its memory is its own.
        self.cold.memory = cold_memory or self.memory

    def cell(self, initial: int = 0) -> Cell:
        return Cell(self.cells, initial)

    def take_scratch(self, length: Int) -> Span:
        """May give FULL."""
        start = self.scratch_size.value
        self.scratch.require(start + length)
        self.scratch_size.value = start + length
        return self.scratch.span.part(start, length)

    def kernel(self, body: Callable[[Arguments], Int | None]) -> Kernel:
        return Kernel(body, self.cells)

    def run(self, kernel: Kernel, *arguments: int | pa.Buffer | bytes | Packed | None) -> int:
        """Call until there has been room. The kernel must take up its work where it left off."""
        while (status := kernel(*arguments)) == FULL:
            self.buffers[self.full_buffer.held].make_room(self.wanted_bytes.held)
            self.event_rows.held = 0
        return status


class Buffer:
    """Bytes that start as zeros. An owner that must do more than grow it passes its own `make_room`."""

    def __init__(self, arena: Arena, capacity: int, make_room: Callable[[int], None] | None = None) -> None:
        self._arena, self._number = arena, len(arena.buffers)
        self._address, self.capacity = arena.cell(), arena.cell()
        self.make_room = make_room or self.grow
        arena.buffers.append(self)
        self.replace(capacity)

    @property
    def span(self) -> Span:
        return Span(Address.from_int(self._address.value), self.capacity.value)

    def require(self, size: Int) -> None:
        """Give FULL unless it has this many bytes."""
        with when(size > self.capacity.value, likely=False):
            self.give_full(size)

    def give_full(self, wanted_bytes: Int) -> None:
        self._arena.full_buffer.value = Int.of(self._number)
        self._arena.wanted_bytes.value = wanted_bytes
        give(FULL)

    def grow(self, wanted_bytes: int) -> None:
        self.resize(max(wanted_bytes + _LIKELY_ROW_BYTES * self._arena.event_rows.held, 2 * self.capacity.held))

    def resize(self, capacity: int) -> None:
        """To more than it has."""
        self.adopt(self._arena.memory.grown(self.memory, capacity), capacity)

    def replace(self, capacity: int) -> None:
        """Start again with zeros."""
        self.adopt(self._arena.memory.new(capacity), capacity)

    def adopt(self, memory: mmap.mmap, capacity: int) -> None:
        self.memory: mmap.mmap = memory
        self._address.held, self.capacity.held = pa.py_buffer(memory).address, capacity

    def take_over(self, old: "Buffer") -> None:
        self.adopt(old.memory, old.capacity.held)

    def view(self) -> pa.Buffer:
        """For a kernel. It keeps this memory alive, and must be dropped before the buffer grows."""
        return pa.py_buffer(self.memory).slice(0, self.capacity.held)


def _whole_pages(size: int) -> int:
    page = HUGE_PAGE_BYTES if size >= HUGE_PAGE_BYTES else mmap.PAGESIZE
    return max(-(-size // page), 1) * page


def _advised(memory: mmap.mmap) -> mmap.mmap:
    if sys.platform == "linux" and len(memory) >= HUGE_PAGE_BYTES:
        with suppress(OSError):  # A kernel may be built without them.
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memory
