"""Rows in order: a forest of treaps, whose owner keeps the roots.

Row r's two children are links 2r and 2r + 1, and its priority is a hash of r, so a row costs eight bytes. Row 0 has
no children, so link 0 serves to hold the root while a tree is changed.
"""

from collections.abc import Callable

from postline.views.runtime.buffer import Arena, Buffer
from postline.views.runtime.hashing import mix
from postline.views.staging import Bool, Int, Span, Var, loop, routine, select, when

_DEPTH_MAX = 256  # Of a tree of 2 ** 31 rows, with random priorities: deeper than this is never seen.


class OrderedIndex:
    def __init__(self, arena: Arena, precedes: Callable[[Int, Int], Bool]) -> None:
        """`precedes` must put any two rows of a tree in a strict order."""
        self._arena, self.precedes = arena, precedes
        self._links = Buffer(arena, 8 * arena.capacity)

    def reserve(self, top: Int) -> None:
        """Make sure of room for the rows below this number."""
        self._links.require(top << 3)

    def link(self, position: Int | int) -> Int:
        return self._links.span.get(position, 32).unsigned(64)

    def _set_link(self, position: Int | int, row: Int | int) -> None:
        self._links.span.set(position, Int.of(row).unsigned(32))

    def _outranks(self, row: Int, other: Int) -> Bool:
        seed = self._arena.seed.value
        return mix(mix(seed, row), seed) > mix(mix(seed, other), seed)

    @routine
    def insert(self, root: Int, row: Int) -> Int:
        """Gives the new root."""
        self._set_link(0, root)
        position, node = Var(Int.of(0)), Var(root)
        with loop() as descending:
            descending.leave((node.value == 0) | self._outranks(row, node.value))
            position.value = 2 * node.value + self.precedes(node.value, row).as_int()
            node.value = self.link(position.value)
        self._set_link(position.value, row)
        left, right = Var(2 * row), Var(2 * row + 1)
        with loop() as splitting:
            splitting.leave(node.value == 0)
            goes_left = self.precedes(node.value, row)
            self._set_link(select(goes_left, left.value, right.value), node.value)
            inner = 2 * node.value + goes_left.as_int()
            left.value, right.value = select(goes_left, inner, left.value), select(goes_left, right.value, inner)
            node.value = self.link(inner)
        self._set_link(left.value, 0)
        self._set_link(right.value, 0)
        return self.link(0)

    @routine
    def remove(self, root: Int, row: Int) -> Int:
        """Gives the new root."""
        self._set_link(0, root)
        position = Var(Int.of(0))
        with loop() as descending:
            node = self.link(position.value)
            descending.leave(node == row)
            position.value = 2 * node + self.precedes(node, row).as_int()
        left, right = Var(self.link(2 * row)), Var(self.link(2 * row + 1))
        with loop() as merging:
            merging.leave((left.value == 0) | (right.value == 0))
            left_rises = self._outranks(left.value, right.value)
            risen = select(left_rises, left.value, right.value)
            self._set_link(position.value, risen)
            position.value = 2 * risen + left_rises.as_int()
            inner = self.link(position.value)
            left.value, right.value = select(left_rises, inner, left.value), select(left_rises, right.value, inner)
        self._set_link(position.value, left.value | right.value)
        self._set_link(2 * row, row)
        return self.link(0)

    def was_removed(self, row: Int) -> Bool:
        """Such a row is its own child, until it is inserted again."""
        return self.link(2 * row) == row

    def split(self, root: Int, is_early: Callable[[Int], Bool]) -> tuple[Int, Int]:
        """The last row that is early and the first that is not, or 0. No early row may follow one that is not."""
        node, last, first = Var(root), Var(Int.of(0)), Var(Int.of(0))
        with loop() as descending:
            descending.leave(node.value == 0)
            early = is_early(node.value)
            last.value, first.value = select(early, node.value, last.value), select(early, first.value, node.value)
            node.value = self.link(2 * node.value + early.as_int())
        return last.value, first.value


class Cursor:
    """Walks a tree in order."""

    def __init__(self, index: OrderedIndex, root: Int) -> None:
        self._index, self._path = index, Span.scratch(4 * _DEPTH_MAX)
        self._depth, self._node = Var(Int.of(0)), Var(root)

    def next(self) -> Int:
        """The next row, or 0 from the end on."""
        with loop() as descending:
            descending.leave(self._node.value == 0)
            self._path.set(self._depth.value, self._node.value.unsigned(32))
            self._depth.value += 1
            self._node.value = self._index.link(2 * self._node.value)
        row = Var(Int.of(0))
        with when(self._depth.value != 0):
            self._depth.value -= 1
            row.value = self._path.get(self._depth.value, 32).unsigned(64)
            self._node.value = self._index.link(2 * row.value + 1)
        return row.value
