"""From a hash to row numbers, by linear probing.

A slot is zero, or holds the top half of a hash over a row number. Slots lie in the order of their hashes, so growing
the index reads no row and writes in sequence. A large one is copied ahead of need, a slice between each two passes,
and meanwhile each change to the part that has been copied is made to the copy too.
"""

from collections.abc import Callable
from dataclasses import dataclass

from postline.views.runtime.buffer import Arena, Buffer
from postline.views.staging import Arguments, Bool, Int, Kernel, Span, Var, loop, select, shared, when

_ROW = 0xFFFFFFFF
_SPARSE_BYTES_MAX = 1 << 16
_BYTES_A_ROW_MIN, _BYTES_A_ROW_AHEAD = 13, 15


def _home(slots: Span, hashed: Int) -> Int:
    return hashed >> (slots.length.leading_zeros() + 4)  # As many of the top bits as it takes to number the slots.


def _after(slots: Span, position: Int) -> Int:
    return (position + 1) & ((slots.length >> 3) - 1)


@dataclass(frozen=True, eq=False)
class Probe:
    """The row that was found, or 0 and the slot that a new one would take."""

    hashed: Int
    row: Int
    position: Int


class HashIndex:
    def __init__(self, arena: Arena) -> None:
        self._event_rows = arena.event_rows
        self._buffer = Buffer(arena, 8 << arena.capacity.bit_length(), self._grow)
        self._slice_slots = arena.capacity << 8
        self._larger, self._copied_slots, self._rows = Buffer(arena, 0), 0, 0
        self._copied = arena.cell()  # The copy has the entries whose top halves are below this.

    @property
    def size_bytes(self) -> int:
        return self._buffer.capacity.held + self._larger.capacity.held

    def probe(self, hashed: Int, is_wanted: Callable[[Int], Bool]) -> Probe:
        slots = self._buffer.span
        position, row = Var(_home(slots, hashed)), Var(Int.of(0))
        with loop() as probing:
            entry = slots.get(position.value)
            row.value = entry & _ROW
            probing.leave(entry == 0)
            with when((entry ^ hashed) >> 32 == 0):
                probing.leave(is_wanted(row.value), likely=True)
            position.value = _after(slots, position.value)
        return Probe(hashed, row.value, position.value)

    def reserve(self, rows: Int) -> None:
        """A large index is at most 8 parts in 13 full. A small one is sparser, so that a first probe seldom misses."""
        self._buffer.require((rows * _BYTES_A_ROW_MIN).max((rows * 64).min(_SPARSE_BYTES_MAX)))

    def add(self, missed: Probe, row: Int) -> None:
        """The index must not have changed since the probe."""
        self._buffer.span.set(missed.position, entry := missed.hashed & ~_ROW | row)
        with when(entry >> 32 < self._copied.value, likely=False):
            _add(self._larger.span, entry)

    def remove(self, hashed: Int, row: Int) -> None:
        _remove(self._buffer.span, hashed, row)
        with when(hashed >> 32 < self._copied.value, likely=False):
            _remove(self._larger.span, hashed, row)

    def prefetch(self, hashed: Int) -> None:
        offset = _home(self._buffer.span, hashed) << 3
        self._buffer.span.prefetch(offset)
        self._buffer.span.prefetch(offset + 24)

    def guess(self, hashed: Int) -> Int:
        """The row that `probe` would most likely give, without a branch."""
        slots = self._buffer.span
        position, row = _home(slots, hashed), Int.of(0)
        for _ in range(3):
            entry = slots.get(position)
            row = select((entry ^ hashed) >> 32 == 0, entry & _ROW, row)
            position = _after(slots, position)
        return row

    def take_over(self, old: "HashIndex") -> None:
        """The hashes must have one seed."""
        self._buffer.take_over(old._buffer)

    def grow_ahead(self, rows: int) -> None:
        """Copy enough to be done before the index is full, at the pace at which it is filling."""
        size = self._buffer.capacity.held
        if not self._copied_slots:
            if rows * _BYTES_A_ROW_AHEAD < size or size < 8 * self._slice_slots:
                return
            self._larger.replace(2 * size)
            self._rows = rows
        slots, self._rows = self._slice_slots + 16 * max(rows - self._rows, 0), rows
        self._copy(min(self._copied_slots + slots, size // 8))

    def _copy(self, stop: int) -> None:
        _refill(self._buffer.view(), self._larger.view(), self._copied_slots, stop)
        total = self._buffer.capacity.held // 8
        self._copied_slots, self._copied.held = stop % total, (stop % total << 32) // total
        if stop == total:
            self._buffer.adopt(self._larger.memory, self._larger.capacity.held)
            self._larger.replace(0)

    def _grow(self, wanted_bytes: int) -> None:
        wanted_bytes += min(7 * wanted_bytes, 8 * self._event_rows.held)  # Unlike rows, unused slots cost memory.
        if not self._copied_slots:
            self._larger.replace(1 << (wanted_bytes - 1).bit_length())
        self._copy(self._buffer.capacity.held // 8)


@shared
def _remove(slots: Span, hashed: Int, row: Int) -> None:
    """Later entries of the run move back into the gap, so no tombstone is left."""
    gap = Var(_home(slots, hashed))
    with loop() as probing:
        probing.leave(slots.get(gap.value) & _ROW == row)
        gap.value = _after(slots, gap.value)
    position, mask = Var(gap.value), (slots.length >> 3) - 1
    with loop() as shifting:
        position.value = _after(slots, position.value)
        entry = slots.get(position.value)
        shifting.leave(entry == 0)
        with when((position.value - _home(slots, entry)) & mask >= (position.value - gap.value) & mask):
            slots.set(gap.value, entry)
            gap.value = position.value
    slots.set(gap.value, Int.of(0))


def _place(slots: Span, entry: Int) -> None:
    position = Var(_home(slots, entry))
    with loop() as probing:
        probing.leave(slots.get(position.value) == 0)
        position.value = _after(slots, position.value)
    slots.set(position.value, entry)


_add = shared(_place)


@Kernel
def _refill(arguments: Arguments) -> None:
    """Copy the entries whose homes are in a range. They lie from its start up to the first gap after its end."""
    old, new, start, stop = arguments.span(), arguments.span(), arguments.integer(), arguments.integer()
    place, mask = Var(start), (old.length >> 3) - 1
    with loop() as copying:
        entry = old.get(place.value & mask)
        copying.leave((entry == 0) & (place.value >= stop))
        home = place.value - (place.value - _home(old, entry) & mask)  # Below 0 for one that has wrapped around.
        with when((entry != 0) & (home >= start) & (home < stop)):
            _place(new, entry)
        place.value += 1
