"""What the families of functions have in common: how one asks for its arguments, and how it fails."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from postline.views.functions.reason import Phrase
from postline.views.functions.site import Site
from postline.views.plan.expressions import Call, Expression, Literal
from postline.views.runtime.datum import Datum, DatumVar
from postline.views.staging import Block, Bool, any_of, block


class Evaluate(Protocol):
    site: Site

    def __call__(self, expression: Expression) -> Datum: ...


Computation = Callable[[Evaluate, Call], Datum]


def fail(site: Site, condition: Bool, call: Call, *fault: Phrase) -> Bool:
    """As `Site.fail`, naming the call."""
    return site.fail(condition, f"{call.sql or 'a value'} ", *fault)


def constant(call: Call, position: int) -> int | str:
    """An argument that is always a literal."""
    argument = call.arguments[position]
    if not isinstance(argument, Literal) or not isinstance(argument.value, int | str):
        raise TypeError(f"argument {position} of {call.function.name} is not a literal")
    return argument.value


@dataclass(frozen=True)
class Step:
    """The computing of one call, none of whose arguments is NULL."""

    site: Site
    call: Call
    computing: Block

    def fail(self, condition: Bool, *fault: Phrase) -> None:
        """Nothing after this runs if the condition holds."""
        self.computing.leave(fail(self.site, condition, self.call, *fault))

    def integer(self, position: int) -> int:
        return int(constant(self.call, position))

    def word(self, position: int) -> str:
        return str(constant(self.call, position))


def strict(compute: Callable[..., Datum]) -> Computation:
    """A function that gives NULL for a NULL. `compute` takes a Step and the arguments, and never sees one."""

    def computation(evaluate: Evaluate, call: Call) -> Datum:
        arguments = [evaluate(argument) for argument in call.arguments]
        result = DatumVar(call.type)
        with block() as computing:
            computing.leave(any_of(argument.null for argument in arguments))
            result.value = compute(Step(evaluate.site, call, computing), *(each.not_null() for each in arguments))
        return result.value

    return computation
