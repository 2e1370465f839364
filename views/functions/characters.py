"""Code points in UTF-8. Offsets count bytes, and positions count code points from 0.

Text is valid UTF-8, but nothing here would read outside text that was not.
"""

from functools import cache

from postline.views.functions.tables import floor_entry
from postline.views.staging import Bool, Int, Span, Var, count, either, give, loop, select, shared, when

_CASED_END = 0x20000  # Only the first two planes have letters with case.


def _continues(byte: Int) -> Bool:
    return byte & 0xC0 == 0x80


@shared
def length_of(text: Span) -> Int:
    total = Var(text.length)
    with count(text.length) as at:
        total.value -= _continues(text.byte(at)).as_int()
    return total.value


@shared
def offset_of(text: Span, position: Int) -> Int:
    """A position outside the text counts as its nearer end."""
    passed = Var(Int.of(0))
    with count(text.length) as at, when(~_continues(text.byte(at))):
        with when(passed.value >= position):
            give(at)
        passed.value += 1
    return text.length


def end_of_character(text: Span, start: Int) -> Int:
    """`start` is inside the text."""
    end = Var(start + 1)
    with loop() as passing:
        passing.leave(end.value >= text.length)
        passing.leave(~_continues(text.byte(end.value)))
        end.value += 1
    return end.value


def start_of_character(text: Span, end: Int) -> Int:
    """`end` is past the text's start."""
    start = Var(end - 1)
    with loop() as passing:
        passing.leave((start.value == 0) | ~_continues(text.byte(start.value)))
        start.value -= 1
    return start.value


@shared
def change_case(text: Span, out: Span, upwards: bool) -> Int:
    """Gives the length written. `out` is half as long again as the text, since two bytes may become three."""
    at, written = Var(Int.of(0)), Var(Int.of(0))
    with loop() as characters:
        characters.leave(at.value >= text.length)
        first = text.byte(at.value)
        with either(first < 0x80, likely=True) as (in_ascii, beyond):
            with in_ascii:
                is_letter = (first - ord("a" if upwards else "A")).below(26)
                out.set_byte(written.value, first ^ is_letter.as_int() << 5)
                at.value, written.value = at.value + 1, written.value + 1
            with beyond:
                end, spelling = end_of_character(text, at.value), Var(Int.of(0))
                with count(end, start=at.value) as offset:
                    spelling.value = spelling.value << 8 | text.byte(offset)
                cased, other = floor_entry(_other_case(upwards), spelling.value)
                is_cased = cased == spelling.value
                width = select(is_cased, 8 - (other.leading_zeros() >> 3), (end - at.value).min(4))
                with count(width) as n:
                    out.set_byte(written.value + n, select(is_cased, other, spelling.value) >> 8 * (width - 1 - n))
                at.value, written.value = end, written.value + width
    return written.value


@cache
def _other_case(upwards: bool) -> list[tuple[int, int]]:
    """Each letter and the one letter that it becomes, as their bytes, which sort as the letters do."""
    change = str.upper if upwards else str.lower
    others = {letter: other for letter in map(chr, range(0x80, _CASED_END)) if (other := change(letter)) != letter}
    # Python gives some letters several, where Unicode's simple mapping gives one or none.
    others |= {letter: letter.title() if upwards else other[0] for letter, other in others.items() if len(other) > 1}
    if upwards:
        others["\N{LATIN SMALL LETTER SHARP S}"] = "\N{LATIN CAPITAL LETTER SHARP S}"
    return [(int.from_bytes(a.encode()), int.from_bytes(b.encode())) for a, b in others.items() if len(b) == 1]
