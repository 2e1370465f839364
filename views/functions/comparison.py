"""The order of values. NULLs are the caller's business."""

import operator
from collections.abc import Callable

from postline.views.functions.exact import Exact
from postline.views.plan.expressions import Function
from postline.views.plan.types import DATE, DOUBLE, MICROS_PER_DAY, TEXT
from postline.views.runtime.datum import Datum
from postline.views.staging import Bool, Int

COMPARISONS: dict[Function, Callable[[Int, Int], Bool]] = {
    Function.EQUAL: operator.eq,
    Function.NOT_EQUAL: operator.ne,
    Function.LESS: operator.lt,
    Function.LESS_OR_EQUAL: operator.le,
    Function.GREATER: operator.gt,
    Function.GREATER_OR_EQUAL: operator.ge,
}


def micros(moment: Datum) -> Int:
    """Of a timestamp, or of the midnight that starts a date."""
    return moment.number * MICROS_PER_DAY if moment.type == DATE else moment.number


def compare(function: Function, left: Datum, right: Datum) -> Bool:
    holds = COMPARISONS[function]
    if left.type == TEXT:
        if function in (Function.EQUAL, Function.NOT_EQUAL):
            return holds(left.text.equals(right.text).as_int(), Int.of(1))
        return holds(left.text.compare(right.text), Int.of(0))
    if left.type == DOUBLE:
        return holds(left.compare(right), Int.of(0))
    if left.type.is_exact:
        return holds(*Exact.of(left).comparable(Exact.of(right)))
    return holds(left.number, right.number) if left.type == right.type else holds(micros(left), micros(right))
