"""Sorted tables of pairs of numbers, made while compiling and searched by the compiled code."""

import struct
from collections.abc import Iterable

from postline.views.staging import Int, Span, Var, loop, select


def floor_entry(pairs: Iterable[tuple[int, int]], key: Int) -> tuple[Int, Int]:
    """The last pair that starts with at most `key`, or else the first."""
    entries = [struct.pack("<qq", *pair) for pair in pairs]
    table, first, left = Span.constant(b"".join(entries)), Var(Int.of(0)), Var(Int.of(len(entries)))
    with loop() as halving:
        halving.leave(left.value <= 1)
        half = left.value >> 1
        first.value += select(table.get(2 * (first.value + half)) <= key, half, Int.of(0))
        left.value -= half
    return table.get(2 * first.value), table.get(2 * first.value + 1)
