"""What is remembered of an id, and the ways in which many such entries are kept. Entries are stored.

An entry is three words: two that are the id's fingerprint, and the id's verdict. A fingerprint has 126 bits of keyed
hash, with its lowest bit set and its highest clear. Recent entries lie in an IdTable, in the order of their
fingerprints but for collisions. Older ones are in sorted runs, each with a filter that rules out nearly all others.
"""

from functools import reduce

import pyarrow as pa

from postline.views.runtime.buffer import Arena, Buffer, Memory
from postline.views.runtime.datum import Row
from postline.views.runtime.hashing import hash_row, mix
from postline.views.staging import Arguments, Bool, Int, Kernel, Span, Var, block, count, loop, select, when

FINGERPRINT_BYTES, ENTRY_BYTES = 16, 24
ENTRY = pa.binary(ENTRY_BYTES)
FILTER_BITS = 22  # For each entry. About one other id in 4,000 passes.
_FILTER_BLOCK_BYTES = 32
_OVERFLOW_SLOTS = 4096  # Past the last home, so that probing never wraps around.
_AHEAD = 32
_LEAP_BITS, _HOT_BITS = 18, 21  # A busy table goes straight to the size that spills keep it at, while moving is quick.


def fingerprint(key: Int, values: Row) -> Int:
    low, high = hash_row(key, values) | 1, hash_row(mix(key, Int.of(1)), values) >> 1
    return high.unsigned(128) << 64 | low.unsigned(128)


def _high(mark: Int) -> Int:
    return (mark >> 64).unsigned(64)


def as_array(entries: pa.Buffer | bytes) -> pa.Array:
    return pa.Array.from_buffers(ENTRY, len(entries) // ENTRY_BYTES, [None, pa.py_buffer(entries)])


def as_buffer(entries: pa.Array) -> pa.Buffer:
    return entries.buffers()[1].slice(entries.offset * ENTRY_BYTES, len(entries) * ENTRY_BYTES)


class IdTable:
    """Linear probing, at most 5 parts in 8 full. An entry is never removed, except that all are at once."""

    def __init__(self, arena: Arena) -> None:
        self.count, self._bits = arena.cell(), arena.cell(arena.capacity.bit_length() + 1)
        self._slots = Buffer(arena, self._size_bytes(), self._grow)

    def _size_bytes(self) -> int:
        homes = 1 << self._bits.held
        return ENTRY_BYTES * (homes + min(homes, _OVERFLOW_SLOTS))

    @property
    def size_bytes(self) -> int:
        return self._slots.capacity.held

    def reserve(self) -> None:
        with when(8 * self.count.value + 8 > Int.of(5) << self._bits.value, likely=False):
            self._slots.give_full(self.count.value + 1)

    def find(self, mark: Int) -> Span:
        """Its entry, or else the empty one that it would take."""
        return _find(self._slots.span, self._bits.value, mark)

    def set(self, entry: Span, mark: Int, verdict: Int) -> None:
        self.count.value += (entry.get(0) == 0).as_int()
        entry.store(0, mark)
        entry.set(2, verdict)

    def prefetch(self, mark: Int) -> None:
        offset = _home(self._bits.value, mark) * ENTRY_BYTES
        self._slots.span.prefetch(offset)
        self._slots.span.prefetch(offset + 64)

    def entries(self) -> pa.Buffer:
        """A copy, sorted."""
        entries = pa.py_buffer(Memory().new(ENTRY_BYTES * (self.count.held + 1)))  # Huge pages fault less.
        _gather(self._slots.view(), entries)
        return entries.slice(0, ENTRY_BYTES * self.count.held)

    def clear(self) -> None:
        _wipe(self._slots.view())
        self.count.held = 0

    def add(self, entries: pa.Buffer) -> None:
        """An id that is here already keeps its verdict."""
        self._grow(self.count.held + entries.size // ENTRY_BYTES)
        self.count.held += _add(self._slots.view(), self._bits.held, entries)

    def take_over(self, old: "IdTable") -> None:
        self._slots.take_over(old._slots)
        self.count.held, self._bits.held = old.count.held, old._bits.held

    def _grow(self, wanted: int) -> None:
        """In place, since fresh memory costs more than moving the entries does."""
        if 8 * wanted > 5 << self._bits.held:
            old_bytes, bits = self.size_bytes, (8 * wanted // 5).bit_length()
            self._bits.held = max(bits, _HOT_BITS) if bits > _LEAP_BITS else bits
            first = self._slots.memory[: min(old_bytes, 2 * _OVERFLOW_SLOTS * ENTRY_BYTES)]
            self._slots.memory[: len(first)] = bytes(len(first))
            self._slots.resize(self._size_bytes())
            _spread(self._slots.view(), self._bits.held, len(first) // ENTRY_BYTES, old_bytes // ENTRY_BYTES)
            _add(self._slots.view(), self._bits.held, first)


def _home(bits: Int, mark: Int) -> Int:
    return _high(mark) >> 63 - bits


def _find(slots: Span, bits: Int, mark: Int) -> Span:
    position = Var(_home(bits, mark))
    with loop() as probing:
        entry = slots.item(position.value, ENTRY_BYTES)
        probing.leave((entry.get(0) == 0) | (entry.load(0, 128) == mark))
        position.value += 1
    return slots.item(position.value, ENTRY_BYTES)


def _length(entries: Span) -> Int:
    return entries.length.divided(ENTRY_BYTES)[0]


@Kernel
def _add(arguments: Arguments) -> Int:
    slots, bits, entries, added = arguments.span(), arguments.integer(), arguments.span(), Var(Int.of(0))
    with count(_length(entries)) as n, when((entry := entries.item(n, ENTRY_BYTES)).get(0) != 0):
        with when((slot := _find(slots, bits, entry.load(0, 128))).get(0) == 0):
            slot.write(0, entry)
            added.value += 1
    return added.value


@Kernel
def _spread(arguments: Arguments) -> None:
    """Move the entries in some slots to their homes in a table that has grown, the last first.

    No entry lies as far as _OVERFLOW_SLOTS from its home. So from twice that on, each new home lies among moved ones.
    """
    slots, bits, start, stop = arguments.span(), *(arguments.integer() for _ in range(3))
    with count(start - 1, start=stop - 1, step=-1) as n, when((entry := slots.item(n, ENTRY_BYTES)).get(0) != 0):
        mark, verdict = entry.load(0, 128), entry.get(2)
        entry.fill()
        (slot := _find(slots, bits, mark)).store(0, mark)
        slot.set(2, verdict)


@Kernel
def _wipe(arguments: Arguments) -> None:
    arguments.span().fill()


@Kernel
def _gather(arguments: Arguments) -> None:
    """Close the gaps without a branch, and then mend the little disorder that collisions have left."""
    slots, entries, total = arguments.span(), arguments.span(), Var(Int.of(0))
    with count(_length(slots)) as n:
        entries.item(total.value, ENTRY_BYTES).write(0, slot := slots.item(n, ENTRY_BYTES))
        total.value += slot.get(0) & 1
    with count(total.value, start=1) as n:
        entry, place = entries.item(n, ENTRY_BYTES), Var(n)
        mark, verdict = entry.load(0, 128), entry.get(2)
        with loop() as sinking:
            sinking.leave((before := entries.item(place.value - 1, ENTRY_BYTES)).load(0, 128) < mark)
            entries.item(place.value, ENTRY_BYTES).write(0, before)
            place.value -= 1
            sinking.leave(place.value == 0)
        (entry := entries.item(place.value, ENTRY_BYTES)).store(0, mark)
        entry.set(2, verdict)


def merged(older: pa.Buffer, newer: pa.Buffer) -> pa.Buffer:
    """Of two sorted runs. An id that is in both has the newer verdict."""
    entries = pa.allocate_buffer(older.size + newer.size)
    return entries.slice(0, _merge(older, newer, entries))


@Kernel
def _merge(arguments: Arguments) -> Int:
    older, newer, entries = arguments.span(), arguments.span(), arguments.span()
    left, right, written = Var(Int.of(0)), Var(Int.of(0)), Var(Int.of(0))
    with loop() as merging:
        merging.leave((left.value == older.length) | (right.value == newer.length))
        a, b = older.part(left.value, ENTRY_BYTES), newer.part(right.value, ENTRY_BYTES)
        is_first, is_second = a.load(0, 128) < b.load(0, 128), b.load(0, 128) < a.load(0, 128)
        entries.write(written.value, Span(select(is_first, a.address, b.address), ENTRY_BYTES))
        left.value += ENTRY_BYTES * (~is_second).as_int()
        right.value += ENTRY_BYTES * (~is_first).as_int()
        written.value += ENTRY_BYTES
    for rest in (older.rest(left.value), newer.rest(right.value)):
        entries.write(written.value, rest)
        written.value += rest.length
    return written.value


def filter_bytes(entries: int) -> int:
    return (entries * FILTER_BITS // (8 * _FILTER_BLOCK_BYTES) + 1) * _FILTER_BLOCK_BYTES


def _block_offset(bits: Span, mark: Int) -> Int:
    """A Bloom filter in blocks, which lie in the order of the fingerprints."""
    return ((_high(mark) >> 31) * (bits.length >> 5) >> 32) * _FILTER_BLOCK_BYTES


def _masks(mark: Int) -> list[Int]:
    low = mark.unsigned(64)
    return [Int.of(1) << (low >> shift & 63) | Int.of(1) << (low >> shift + 6 & 63) for shift in (4, 16, 28, 40)]


@Kernel
def add_to_filter(arguments: Arguments) -> None:
    """Takes a filter and entries."""
    bits, entries = arguments.span(), arguments.span()
    with count(_length(entries)) as n:
        mark = entries.item(n, ENTRY_BYTES).load(0, 128)
        words = bits.part(_block_offset(bits, mark), _FILTER_BLOCK_BYTES)
        for word, mask in enumerate(_masks(mark)):
            words.set(word, words.get(word) | mask)


def _passes(bits: Span, mark: Int) -> Bool:
    words = bits.part(_block_offset(bits, mark), _FILTER_BLOCK_BYTES)
    return reduce(Int.__or__, (mask & ~words.get(word) for word, mask in enumerate(_masks(mark)))) == 0


def candidates(bits: pa.Buffer, fingerprints: pa.Buffer) -> set[bytes]:
    """The fingerprints that pass a filter."""
    passed = pa.allocate_buffer(fingerprints.size)
    found = passed.slice(0, _sift(bits, fingerprints, passed)).to_pybytes()
    return {found[start : start + FINGERPRINT_BYTES] for start in range(0, len(found), FINGERPRINT_BYTES)}


@Kernel
def _sift(arguments: Arguments) -> Int:
    bits, marks, passed, written = arguments.span(), arguments.span(), arguments.span(), Var(Int.of(0))
    with count(total := marks.length >> 4) as n:
        with block() as ahead:
            ahead.leave(n + _AHEAD >= total, likely=False)
            bits.prefetch(_block_offset(bits, marks.get(n + _AHEAD, 128)))
        with when(_passes(bits, mark := marks.get(n, 128)), likely=False):
            passed.store(written.value, mark)
            written.value += FINGERPRINT_BYTES
    return written.value


def compile_for_runs() -> None:
    """So that the first run does not hold up a pass."""
    for kernel in (_wipe, _gather, add_to_filter, _sift):
        kernel.compile()
