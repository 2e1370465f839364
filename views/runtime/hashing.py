"""Hashes of values. An index seeds them at random; digests are stored, so this arithmetic is part of a format."""

import hashlib
from itertools import zip_longest

from postline.views.runtime.datum import Datum, Row
from postline.views.staging import Int, Span, Var, count, shared, when

_MULTIPLIER = 0x9E3779B97F4A7C15


def _fold(left: Int, right: Int | int) -> Int:
    product = left.unsigned(128) * Int.of(right).unsigned(128)
    return product.unsigned(64) ^ (product >> 64).unsigned(64)


def mix(state: Int, word: Int) -> Int:
    return _fold(state ^ word, _MULTIPLIER)


def hash_row(seed: Int, row: Row) -> Int:
    """Of canonical values. A NULL hashes as a zero does.

    Each two words take one multiplication, which waits for no other, and each place has its own masks.
    """
    words = [word for datum in row for word in _words(seed, datum)]
    masked = [word ^ (seed + (place + 1) * _MULTIPLIER % 2**64) for place, word in enumerate(words)]
    pairs = zip_longest(masked[::2], masked[1::2], fillvalue=_MULTIPLIER)
    return mix(seed, sum((_fold(Int.of(left), right) for left, right in pairs), Int.of(0)))


def _words(seed: Int, datum: Datum) -> list[Int]:
    if datum.type.is_bytes:
        tail = Var(datum.text.tail)
        with when(datum.text.is_long, likely=False):
            tail.value = _hash_long(seed, datum.text.long_bytes)
        return [datum.text.head, tail.value]
    return [(datum.number >> shift).unsigned(64) for shift in range(0, datum.number.bits, 64)]


def digest(name: str, row: Row) -> Int:
    """A hash that is the same in every process."""
    return hash_row(Int.of(int.from_bytes(hashlib.sha256(name.lower().encode()).digest()[:8], "little")), row)


@shared
def _hash_long(seed: Int, text: Span) -> Int:
    state = Var(seed)
    with count(text.length - 8, step=8) as offset:
        state.value = mix(state.value, text.load(offset))
    return mix(state.value, text.load(text.length - 8))
