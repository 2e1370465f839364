"""Finding text in text. In UTF-8 a match of bytes is a match of code points.

Where the work is the product of two lengths, the second is limited to PATTERN_BYTES_MAX.
"""

from postline.views.functions.characters import end_of_character, length_of, offset_of, start_of_character
from postline.views.staging import Int, Span, Var, give, loop, select, shared, when
from postline.views.staging.libc import find

PATTERN_BYTES_MAX = 1_000
DANGLING_ESCAPE = -1


@shared
def like(text: Span, pattern: Span, escape: Int) -> Int:
    """1, 0 or DANGLING_ESCAPE. Only the latest % is tried again, since it can take whatever an earlier one could."""
    at, place = Var(Int.of(0)), Var(Int.of(0))
    with loop() as checking:
        checking.leave((escape < 0) | (place.value == pattern.length))
        place.value += 1 + (pattern.byte(place.value) == escape).as_int()
        with when(place.value > pattern.length):
            give(DANGLING_ESCAPE)
    place.value = Int.of(0)
    retry_at, retry_place = Var(Int.of(0)), Var(Int.of(-1))
    with loop() as matching:
        with when((place.value == pattern.length) & ((at.value == text.length) | (retry_place.value == place.value))):
            give(1)
        with when(place.value < pattern.length):
            is_escaped = pattern.byte(place.value) == escape
            place.value += 1 + is_escaped.as_int()
            symbol = pattern.byte(place.value - 1)
            with when((symbol == ord("%")) & ~is_escaped):
                retry_at.value, retry_place.value = at.value, place.value
                matching.repeat()
            with when(at.value == text.length):
                give(0)
            with when((symbol == ord("_")) & ~is_escaped):
                at.value = end_of_character(text, at.value)
                matching.repeat()
            at.value += 1
            matching.repeat(text.byte(at.value - 1) == symbol)
        with when(retry_place.value < 0):
            give(0)
        at.value = retry_at.value = end_of_character(text, retry_at.value)
        place.value = retry_place.value
    return Int.of(0)


@shared
def trimmed_start(text: Span, unwanted: Span) -> Int:
    start = Var(Int.of(0))
    with loop() as trimming:
        trimming.leave(start.value == text.length)
        end = end_of_character(text, start.value)
        trimming.leave(find(unwanted, text.part(start.value, end - start.value)) < 0)
        start.value = end
    return start.value


@shared
def trimmed_end(text: Span, unwanted: Span) -> Int:
    end = Var(text.length)
    with loop() as trimming:
        trimming.leave(end.value == 0)
        start = start_of_character(text, end.value)
        trimming.leave(find(unwanted, text.part(start, end.value - start)) < 0)
        end.value = start
    return end.value


@shared
def occurrences(text: Span, wanted: Span) -> Int:
    """Those that do not overlap, from the left. Empty text never occurs."""
    at, total = Var(Int.of(0)), Var(Int.of(0))
    with loop() as seeking:
        found = find(text.rest(at.value), wanted)
        seeking.leave((found < 0) | (wanted.length == 0))
        at.value += found + wanted.length
        total.value += 1
    return total.value


@shared
def write_replaced(out: Span, text: Span, old: Span, new: Span) -> None:
    at, written = Var(Int.of(0)), Var(Int.of(0))
    with loop() as seeking:
        found = find(text.rest(at.value), old)
        seeking.leave((found < 0) | (old.length == 0))
        out.write(written.value, text.part(at.value, found))
        out.write(written.value + found, new)
        at.value += found + old.length
        written.value += found + new.length
    out.write(written.value, text.rest(at.value))


@shared
def part_start(text: Span, separator: Span, number: Int) -> Int:
    """Or the text's end. Parts count from 1, or back from -1. An empty separator cuts everywhere."""
    skipped = Var(number - 1)
    with when(number < 0):
        skipped.value = number + select(separator.length == 0, length_of(text), occurrences(text, separator) + 1)
    with when(skipped.value < 0):
        give(text.length)
    with when(separator.length == 0):
        give(offset_of(text, skipped.value))
    at = Var(Int.of(0))
    with loop() as skipping:
        skipping.leave(skipped.value == 0)
        found = find(text.rest(at.value), separator)
        with when(found < 0):
            give(text.length)
        at.value += found + separator.length
        skipped.value -= 1
    return at.value


@shared
def first_part_length(text: Span, separator: Span) -> Int:
    with when(separator.length == 0):
        give(offset_of(text, Int.of(1)))
    found = find(text, separator)
    return select(found < 0, text.length, found)
