"""Functions of text. A piece of some text shares its bytes, and new text is written in the arena's scratch."""

from collections.abc import Callable
from functools import reduce

from postline.views.functions import searches
from postline.views.functions.characters import change_case, length_of, offset_of
from postline.views.functions.step import Computation, Step, strict
from postline.views.plan.expressions import Function
from postline.views.runtime.datum import Datum
from postline.views.runtime.text import INLINE_BYTES, Text
from postline.views.staging import Int, Span, Var, loop, select, shared, when
from postline.views.staging.libc import find

TEXT_BYTES_MAX = 16 << 20
_FAR = 1 << 40  # Beyond any text, and small enough to add without overflow.


def piece(data: Span, start: Int, end: Int) -> Datum:
    return Datum.of_text(Text.within(data, start, end - start))


def new_text(step: Step, room: Int, write: Callable[[Span], Int]) -> Datum:
    """`write` gives the length that it used. Short text holds its own bytes, so it keeps no scratch."""
    arena = step.site.arena
    taken = arena.scratch_size.value
    out = arena.take_scratch(room + INLINE_BYTES)
    length = write(out)
    arena.scratch_size.value = taken + select(length > INLINE_BYTES, length, Int.of(0))
    return piece(out, Int.of(0), length)


def _limit(step: Step, length: Int) -> Int:
    step.fail(length > TEXT_BYTES_MAX, f"would be over the limit of {TEXT_BYTES_MAX >> 20} MiB for computed text")
    return length


def _pattern(step: Step, pattern: Datum) -> Span:
    limit = searches.PATTERN_BYTES_MAX
    step.fail(pattern.text.length > limit, f"looks for text that is over the limit of {limit:,} bytes")
    return pattern.text.bytes


def _near(position: Datum, limit: int = _FAR) -> Int:
    return position.number.max(-limit).min(limit)


def _concat(step: Step, *parts: Datum) -> Datum:
    def write(out: Span) -> Int:
        return reduce(lambda at, part: _append(out, at, *part.words), parts, Int.of(0))

    return new_text(step, _limit(step, reduce(Int.__add__, (part.text.length for part in parts))), write)


@shared
def _append(out: Span, at: Int, head: Int, tail: Int) -> Int:
    text = Text(head, tail)
    out.write(at, text.bytes)
    return at + text.length


def _change_case(step: Step, text: Datum) -> Datum:
    data, upwards = text.text.bytes, step.call.function is Function.UPPER
    changed = new_text(step, data.length + (data.length >> 1), lambda out: change_case(data, out, upwards))
    _limit(step, changed.text.length)
    return changed


def _trim(step: Step, text: Datum, unwanted: Datum) -> Datum:
    data, characters = text.text.bytes, _pattern(step, unwanted)
    if step.call.function is Function.LTRIM:
        return piece(data, searches.trimmed_start(data, characters), data.length)
    return piece(data, Int.of(0), searches.trimmed_end(data, characters))


@shared
def _position(text: Span, from_either_end: Int) -> Int:
    position = Var(from_either_end)
    with when(from_either_end < 0):
        position.value += length_of(text)
    return position.value


def _substring(_: Step, text: Datum, start: Datum, length: Datum) -> Datum:
    data, extent = text.text.bytes, _near(length, 2 * _FAR)
    first = _position(data, _near(start)) - (start.number >= 0).as_int()
    return piece(data, offset_of(data, first + extent.min(0)), offset_of(data, first + extent.max(0)))


def _left(_: Step, text: Datum, length: Datum) -> Datum:
    data = text.text.bytes
    return piece(data, Int.of(0), offset_of(data, _position(data, _near(length))))


def _right(_: Step, text: Datum, length: Datum) -> Datum:
    data = text.text.bytes
    first = select(length.number == 0, data.length, _position(data, -_near(length)))
    return piece(data, offset_of(data, first), data.length)


def _pad(step: Step, text: Datum, length: Datum, filler: Datum) -> Datum:
    data, fill, wanted = text.text.bytes, filler.text.bytes, length.number.max(0).min(TEXT_BYTES_MAX + 1)
    kept, in_fill = data.part(0, offset_of(data, wanted)), length_of(fill)
    missing = wanted - length_of(kept)
    step.fail((missing > 0) & (in_fill == 0), "has nothing to pad with")
    repeats, rest = missing.divided(in_fill.max(1))
    padding = repeats * fill.length + offset_of(fill, rest)

    def write(out: Span) -> Int:
        is_before = step.call.function is Function.LPAD
        _repeat(out.part(0 if is_before else kept.length, padding), fill)
        out.write(padding if is_before else 0, kept)
        return padding + kept.length

    return new_text(step, _limit(step, padding + kept.length), write)


@shared
def _repeat(out: Span, fill: Span) -> None:
    at = Var(Int.of(0))
    with loop() as filling:
        filling.leave(at.value >= out.length)
        out.write(at.value, fill.part(0, fill.length.min(out.length - at.value)))
        at.value += fill.length


def _replace(step: Step, *texts: Datum) -> Datum:
    data, old, new = (each.text.bytes for each in texts)
    length = _limit(step, data.length + searches.occurrences(data, old) * (new.length - old.length))

    def write(out: Span) -> Int:
        searches.write_replaced(out, data, old, new)
        return length

    return new_text(step, length, write)


def _split_part(_: Step, text: Datum, separator: Datum, number: Datum) -> Datum:
    data, between = text.text.bytes, separator.text.bytes
    start = searches.part_start(data, between, number.number)
    return piece(data, start, start + searches.first_part_length(data.rest(start), between))


def _strpos(_: Step, text: Datum, wanted: Datum) -> Datum:
    data = text.text.bytes
    found = find(data, wanted.text.bytes)
    return Datum.of_int(length_of(data.part(0, found.max(0))) + (found >= 0).as_int())


def _at_an_end(step: Step, text: Datum, wanted: Datum) -> Datum:
    data, end = text.text.bytes, wanted.text.bytes
    spare = data.length - end.length
    compared = data if step.call.function is Function.STARTS_WITH else data.rest(spare.max(0))
    return Datum.of_bool((spare >= 0) & (compared.compare(end) == 0))


def _like(step: Step, text: Datum, pattern: Datum, escape: Datum) -> Datum:
    verdict = searches.like(text.text.bytes, _pattern(step, pattern), escape.number)
    if step.integer(2) >= 0:
        step.fail(verdict == searches.DANGLING_ESCAPE, "has a pattern that ends with its escape: ", pattern)
    return Datum.of_bool(verdict == 1)


COMPUTATIONS: dict[Function, Computation] = {
    Function.CONCAT: strict(_concat),
    Function.LENGTH: strict(lambda _, text: Datum.of_int(length_of(text.text.bytes))),
    Function.UPPER: strict(_change_case),
    Function.LOWER: strict(_change_case),
    Function.LTRIM: strict(_trim),
    Function.RTRIM: strict(_trim),
    Function.SUBSTRING: strict(_substring),
    Function.LEFT: strict(_left),
    Function.RIGHT: strict(_right),
    Function.LPAD: strict(_pad),
    Function.RPAD: strict(_pad),
    Function.REPLACE: strict(_replace),
    Function.SPLIT_PART: strict(_split_part),
    Function.STRPOS: strict(_strpos),
    Function.CONTAINS: strict(lambda _, text, wanted: Datum.of_bool(find(text.text.bytes, wanted.text.bytes) >= 0)),
    Function.STARTS_WITH: strict(_at_an_end),
    Function.ENDS_WITH: strict(_at_an_end),
    Function.LIKE: strict(_like),
}
