"""Hashes of values. An index seeds them at random; digests are stored, so this arithmetic is part of a format."""

import hashlib

from postline.views.runtime.datum import Row
from postline.views.staging import Int, Span, Var, count, shared, when

_MULTIPLIER = 0x9E3779B97F4A7C15


def mix(state: Int, word: Int) -> Int:
    product = (state ^ word).unsigned(128) * _MULTIPLIER
    return product.unsigned(64) ^ (product >> 64).unsigned(64)


def hash_row(seed: Int, row: Row) -> Int:
    """Of canonical values. A NULL hashes as a zero does."""
    state = seed
    for datum in row:
        if datum.type.is_bytes:
            tail = Var(datum.text.tail)
            with when(datum.text.is_long, likely=False):
                tail.value = _hash_long(state, datum.text.long_bytes)
            state = mix(mix(state, datum.text.head), tail.value)
        else:
            for shift in range(0, datum.number.bits, 64):
                state = mix(state, (datum.number >> shift).unsigned(64))
    return mix(state, seed)


def digest(name: str, row: Row) -> Int:
    """A hash that is the same in every process."""
    return hash_row(Int.of(int.from_bytes(hashlib.sha256(name.lower().encode()).digest()[:8], "little")), row)


@shared
def _hash_long(seed: Int, text: Span) -> Int:
    state = Var(seed)
    with count(text.length - 8, step=8) as offset:
        state.value = mix(state.value, text.load(offset))
    return mix(state.value, text.load(text.length - 8))
