"""Expressions, staged. A value that cannot be computed rejects the event `arithmetic`.

Each family of functions has a file, with a table of how they are computed.
"""

from dataclasses import dataclass, field, replace

from postline.views.events import Code
from postline.views.functions import casts, logic, numbers, padded, texts, times
from postline.views.functions.reason import Phrase
from postline.views.functions.site import Site
from postline.views.functions.statements import call_function
from postline.views.functions.step import Computation
from postline.views.plan.expressions import Call, ColumnRef, Expression, Function, Literal
from postline.views.plan.types import DOUBLE
from postline.views.runtime.datum import Datum, DatumVar, Row, word_bits
from postline.views.runtime.text import Text
from postline.views.staging import FALSE, Block, Bool, Float, Int, block

_COMPUTATIONS: dict[Function, Computation] = {
    **casts.COMPUTATIONS,
    **logic.COMPUTATIONS,
    **numbers.COMPUTATIONS,
    **padded.COMPUTATIONS,
    **texts.COMPUTATIONS,
    **times.COMPUTATIONS,
}


class Evaluator:
    def __init__(self, site: Site, row: Row) -> None:
        self.site, self._row = site, row

    def __call__(self, expression: Expression) -> Datum:
        if isinstance(expression, ColumnRef):
            return self._row[expression.index]
        if isinstance(expression, Literal):
            return _constant(expression)
        datum = self._call(expression)
        return datum if expression.nullable else datum.not_null()

    def _call(self, call: Call) -> Datum:
        first = call.arguments[0]
        if call.body:
            return call_function(self.site, call.body, [*map(self, call.arguments)], Evaluator)
        if call.function is Function.TRY:
            return self._tried(first, self._row)
        if call.function is Function.TRY_CAST:
            cast = replace(call, function=Function.CAST, arguments=(ColumnRef(0, first.type, first.nullable),))
            return self._tried(cast, [self(first)])
        return _COMPUTATIONS[call.function](self, call)

    def _tried(self, expression: Expression, row: Row) -> Datum:
        result = DatumVar(expression.type)
        with block() as trying:
            result.value = Evaluator(_Trial(self.site.workspace, self.site.owner, trying=trying), row)(expression)
        return result.value


@dataclass(frozen=True, eq=False)
class _Trial(Site):
    """Where a failure only ends the attempt."""

    trying: Block = field(kw_only=True)

    def fail(self, condition: Bool, *fault: Phrase, code: Code = Code.ARITHMETIC) -> Bool:
        self.trying.leave(condition, likely=False)
        return FALSE


def _constant(literal: Literal) -> Datum:
    value, kind = literal.value, literal.type
    if value is None:
        return Datum.null_of(kind)
    if isinstance(value, str):
        return Datum.of_text(Text.of(value))
    if kind == DOUBLE:
        return Datum(kind, (Float.of(value).to_bits(),))
    return Datum(kind, (Int.of(int(value), word_bits(kind)[0]),))
