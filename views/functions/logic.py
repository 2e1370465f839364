"""Conditions, and the functions that choose among their arguments."""

from postline.views.functions.comparison import COMPARISONS, compare
from postline.views.functions.numbers import exactly
from postline.views.functions.step import Computation, Evaluate
from postline.views.plan.expressions import Call, Function
from postline.views.runtime.datum import Datum, DatumVar
from postline.views.staging import FALSE, Bool, Var, block, when


def _comparison(evaluate: Evaluate, call: Call) -> Datum:
    left, right = call.arguments
    if left.type.is_exact:
        (a, a_null), (b, b_null) = exactly(evaluate, left), exactly(evaluate, right)
        return Datum.of_bool(COMPARISONS[call.function](*a.comparable(b)), a_null | b_null)
    first, second = evaluate(left), evaluate(right)
    return Datum.of_bool(compare(call.function, first, second), first.null | second.null)


def _connective(evaluate: Evaluate, call: Call) -> Datum:
    decisive = call.function is Function.OR
    truth, null = Var(Bool.of(decisive)), Var(FALSE)
    with block() as deciding:
        unknown = FALSE
        for argument in call.arguments:
            term = evaluate(argument)
            deciding.leave(term.is_true if decisive else term.is_false)
            unknown |= term.null
        truth.value, null.value = Bool.of(not decisive), unknown
    return Datum.of_bool(truth.value, null.value)


def _not(evaluate: Evaluate, call: Call) -> Datum:
    truth = evaluate(call.arguments[0])
    return Datum.of_bool(truth.number == 0, truth.null)


def _coalesce(evaluate: Evaluate, call: Call) -> Datum:
    result = DatumVar(call.type)
    with block() as choosing:
        for argument in call.arguments:
            result.value = choice = evaluate(argument)
            choosing.leave(~choice.null)
    return result.value


def _case(evaluate: Evaluate, call: Call) -> Datum:
    result = DatumVar(call.type)
    with block() as choosing:
        for condition, choice in zip(call.arguments[:-1:2], call.arguments[1::2], strict=True):
            with when(evaluate(condition).is_true):
                result.value = evaluate(choice)
                choosing.leave()
        result.value = evaluate(call.arguments[-1])
    return result.value


def _extreme(evaluate: Evaluate, call: Call) -> Datum:
    beats = Function.GREATER if call.function is Function.GREATEST else Function.LESS
    best = DatumVar(call.type)
    best.value = evaluate(call.arguments[0])
    for argument in call.arguments[1:]:
        rival, held = evaluate(argument), best.value
        with when(~rival.null & (held.null | compare(beats, rival, held))):
            best.value = rival
    return best.value


COMPUTATIONS: dict[Function, Computation] = {
    **dict.fromkeys(COMPARISONS, _comparison),
    Function.AND: _connective,
    Function.OR: _connective,
    Function.NOT: _not,
    Function.IS_NULL: lambda evaluate, call: Datum.of_bool(evaluate(call.arguments[0]).null),
    Function.COALESCE: _coalesce,
    Function.CASE: _case,
    Function.GREATEST: _extreme,
    Function.LEAST: _extreme,
}
