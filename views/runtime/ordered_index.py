"""Rows in order: a forest of treaps, whose owner keeps the roots.

A row's node holds its two children, the link that leads to it, and its rank: one word that settles most comparisons
without a visit to the row. Its priority is a hash of its number. Row 0 has no
children, so link 0 serves to hold the root while a tree is changed. Only the search for a new row's place compares
rows, so the rest is compiled once for all indexes.
"""

from collections.abc import Callable

from postline.views.runtime.buffer import Arena, Buffer
from postline.views.runtime.hashing import mix
from postline.views.staging import Bool, Int, Span, Var, loop, routine, select, shared, when

_DEPTH_MAX = 256  # Of a tree of 2 ** 31 rows, with random priorities: deeper than this is never seen.
_NODE_BYTES, _ABOVE, _RANK = 20, 8, 12


class _Nodes:
    """A link is 2r for row r's left child, and 2r + 1 for its right."""

    def __init__(self, span: Span) -> None:
        self.span = span

    def at(self, row: Int) -> Span:
        return self.span.item(row, _NODE_BYTES)

    def child(self, row: Int, side: Int | int) -> Int:
        return self.at(row).get(side, 32).unsigned(64)

    def above(self, row: Int) -> Int:
        return self.at(row).load(_ABOVE, 32).unsigned(64)

    def hang(self, link: Int, row: Int) -> None:
        self.at(link >> 1).set(link & 1, row.unsigned(32))
        self.at(row).store(_ABOVE, link.unsigned(32))


def _priority(seed: Int, row: Int) -> Int:
    return mix(mix(seed, row), seed)


@shared
def _add_leaf(span: Span, seed: Int, root: Int, link: Int, row: Int) -> Int:
    """Hang a row at an empty link, and rotate it up past the rows that it outranks."""
    nodes, priority = _Nodes(span), _priority(seed, row)
    nodes.at(row).store(0, Int.of(0))
    nodes.hang(Int.of(0), root)
    nodes.hang(link, row)
    with loop() as rising:
        above = nodes.above(row)
        parent, side = above >> 1, above & 1
        rising.leave((parent == 0) | (_priority(seed, parent) >= priority))
        nodes.hang(above, nodes.child(row, side ^ 1))
        nodes.hang(nodes.above(parent), row)
        nodes.hang(2 * row + (side ^ 1), parent)
    return nodes.child(Int.of(0), 0)


@shared
def _remove(span: Span, seed: Int, root: Int, row: Int) -> Int:
    """Merge its two subtrees in its place."""
    nodes = _Nodes(span)
    nodes.hang(Int.of(0), root)
    link, left, right = Var(nodes.above(row)), Var(nodes.child(row, 0)), Var(nodes.child(row, 1))
    with loop() as merging:
        merging.leave((left.value == 0) | (right.value == 0))
        left_rises = _priority(seed, left.value) > _priority(seed, right.value)
        nodes.hang(link.value, risen := select(left_rises, left.value, right.value))
        link.value, inner = 2 * risen + left_rises.as_int(), nodes.child(risen, left_rises.as_int())
        left.value, right.value = select(left_rises, inner, left.value), select(left_rises, right.value, inner)
    nodes.hang(link.value, left.value | right.value)
    nodes.at(row).set(0, row.unsigned(32))
    return nodes.child(Int.of(0), 0)


class OrderedIndex:
    def __init__(
        self, arena: Arena, precedes: Callable[[Int, Int], Bool], rank: Callable[[Int], Int] = lambda _: Int.of(0)
    ) -> None:
        """`precedes` must put any two rows of a tree in a strict order, along which `rank` never falls."""
        self._arena, self.precedes, self._rank = arena, precedes, rank
        self._buffer = Buffer(arena, _NODE_BYTES * arena.capacity)

    def reserve(self, top: Int) -> None:
        """Make sure of room for the rows below this number."""
        self._buffer.require(top * _NODE_BYTES)

    def take_over(self, old: "OrderedIndex") -> None:
        self._buffer.take_over(old._buffer)

    @staticmethod
    def size_bytes(top: int) -> int:
        return top * _NODE_BYTES

    def child(self, row: Int, side: Int | int) -> Int:
        return _Nodes(self._buffer.span).child(row, side)

    def prefetch(self, row: Int) -> None:
        self._buffer.span.prefetch(row * _NODE_BYTES)

    @routine
    def insert(self, root: Int, row: Int) -> Int:
        """Gives the new root."""
        nodes, rank = _Nodes(self._buffer.span), self._rank(row)
        nodes.at(row).store(_RANK, rank)
        link, node = Var(Int.of(0)), Var(root)
        with loop() as descending:
            descending.leave((passed := node.value) == 0)
            self.prefetch(left := nodes.child(passed, 0))
            self.prefetch(right := nodes.child(passed, 1))
            is_earlier = Var((its_rank := nodes.at(passed).load(_RANK)) < rank)
            with when(its_rank == rank):
                is_earlier.value = self.precedes(passed, row)
            link.value, node.value = 2 * passed + is_earlier.value.as_int(), select(is_earlier.value, right, left)
        return _add_leaf(nodes.span, self._arena.seed.value, root, link.value, row)

    def remove(self, root: Int, row: Int) -> Int:
        """Gives the new root."""
        return _remove(self._buffer.span, self._arena.seed.value, root, row)

    def was_removed(self, row: Int) -> Bool:
        """Such a row is its own child, until it is inserted again."""
        return self.child(row, 0) == row

    def split(self, root: Int, is_early: Callable[[Int], Bool]) -> tuple[Int, Int]:
        """The last row that is early and the first that is not, or 0. No early row may follow one that is not."""
        node, last, first = Var(root), Var(Int.of(0)), Var(Int.of(0))
        with loop() as descending:
            descending.leave(node.value == 0)
            self.prefetch(node.value)
            early = is_early(node.value)
            last.value, first.value = select(early, node.value, last.value), select(early, first.value, node.value)
            node.value = self.child(node.value, early.as_int())
        return last.value, first.value


class Cursor:
    """Walks a tree in order, or in the reverse."""

    def __init__(self, index: OrderedIndex, root: Int, *, backwards: bool = False) -> None:
        self._index, self._path, self._first_side = index, Span.scratch(4 * _DEPTH_MAX), int(backwards)
        self._depth, self._node = Var(Int.of(0)), Var(root)

    def next(self) -> Int:
        """The next row, or 0 from the end on."""
        with loop() as descending:
            descending.leave(self._node.value == 0)
            self._path.set(self._depth.value, self._node.value.unsigned(32))
            self._depth.value += 1
            self._node.value = self._index.child(self._node.value, self._first_side)
        row = Var(Int.of(0))
        with when(self._depth.value != 0):
            self._depth.value -= 1
            row.value = self._path.get(self._depth.value, 32).unsigned(64)
            self._node.value = self._index.child(row.value, 1 - self._first_side)
        return row.value
