"""CAST."""

from postline.views.functions import numbers, times
from postline.views.functions.comparison import micros
from postline.views.functions.step import Computation, Evaluate
from postline.views.plan.expressions import Call, Function
from postline.views.runtime.datum import Datum


def _cast(evaluate: Evaluate, call: Call) -> Datum:
    if numbers.is_numeric(call):
        return numbers.number(evaluate, call)
    source = evaluate(call.arguments[0])
    return source if source.type == call.type else times.time_at(micros(source), call.type).null_if(source.null)


COMPUTATIONS: dict[Function, Computation] = {Function.CAST: _cast}
