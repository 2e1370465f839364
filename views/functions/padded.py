"""Text as a field of fixed width holds it: the shorter of two is compared as if blanks filled it out."""

from postline.views.functions.searches import trimmed_start
from postline.views.functions.step import Computation, Step, strict
from postline.views.plan.expressions import Function
from postline.views.runtime.datum import Datum
from postline.views.runtime.text import INLINE_BYTES, Text
from postline.views.staging import Int, Span, Var, give, loop, select, shared, when

_BLANKS = bytes(INLINE_BYTES) + b" " * INLINE_BYTES


def _filled(text: Text) -> tuple[Int, Int]:
    """The first four bytes and, of text that is not long, the next eight."""
    blanks = Span.constant(_BLANKS).part(INLINE_BYTES - text.length.min(INLINE_BYTES), INLINE_BYTES)
    return text.head >> 32 | blanks.load(0, 32).unsigned(64), text.tail | blanks.load(4)


def _equal(_: Step, left: Datum, right: Datum) -> Datum:
    (left_start, left_rest), (right_start, right_rest) = _filled(left.text), _filled(right.text)
    alike = left_start == right_start
    equal = Var(alike & (left_rest == right_rest))
    with when(alike & (left.text.is_long | right.text.is_long), likely=False):
        equal.value = _order(left.text.bytes, right.text.bytes) == 0
    return Datum.of_bool(equal.value)


@shared
def _order(left: Span, right: Span) -> Int:
    order, at = left.compare(right), Var(left.length.min(right.length))
    with when(order != 0):
        give(order)
    is_left = left.length > right.length
    longer = Span(select(is_left, left.address, right.address), left.length.max(right.length))
    with loop() as blanks:
        blanks.leave(at.value == longer.length)
        with when((excess := longer.byte(at.value) - ord(" ")) != 0):
            give(select(is_left, excess, -excess))
        at.value += 1
    return Int.of(0)


def _digits(step: Step, text: Datum) -> Datum:
    data = text.text.bytes
    digits = trimmed_start(data, Span.constant(b"0123456789"))
    step.fail((digits == 0) | (digits != data.length), "needs unsigned whole digits, not ", text)
    return text


COMPUTATIONS: dict[Function, Computation] = {
    Function.PADDED_EQUAL: strict(_equal),
    Function.PADDED_ORDER: strict(lambda _, left, right: Datum.of_int(_order(left.text.bytes, right.text.bytes))),
    Function.DIGITS: strict(_digits),
}
