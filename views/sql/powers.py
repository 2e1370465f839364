"""Powers, roots and logarithms. Only a whole power of an exact number is exact, and the rest are of DOUBLEs."""

from collections.abc import Sequence

from postline.views.plan.expressions import Expression, Function, Literal
from postline.views.plan.types import BIGINT, DIGITS_MAX, DOUBLE, HUGEINT, QUOTIENT, Kind, decimal
from postline.views.sql import operations
from postline.views.sql.conversions import convert, digits, is_inexact_as_double
from postline.views.sql.literals import Mistyped, integer
from postline.views.sql.operations import call, require_number

_EXPONENT_MAX = 64
_CARRIED_DIGITS_MAX = 76  # Of each side of a quotient.


def of_doubles(function: Function, values: Sequence[Expression], sql: str) -> Expression:
    for value in values:
        require_number(value)
        if is_inexact_as_double(value):
            unless = ", unless its exponent is a whole literal" if function is Function.POWER else ""
            raise Mistyped(f"{function.name} is not exact{unless}. CAST its arguments to DOUBLE, and the result back.")
    return call(function, tuple(convert(value, DOUBLE) for value in values), DOUBLE, sql)


def power(values: Sequence[Expression], sql: str) -> Expression:
    base, exponent = values
    count = exponent.value if isinstance(exponent, Literal) and exponent.type == BIGINT else None
    if not base.type.is_exact or not isinstance(count, int):
        return of_doubles(Function.POWER, values, sql)
    if abs(count) > _EXPONENT_MAX or abs(count) * base.type.scale > _CARRIED_DIGITS_MAX:
        raise Mistyped("This power has too many digits to carry exactly. CAST its base to DOUBLE, and the result back.")
    if count == 0:
        return operations.case([(operations.inverse(operations.is_null(base)), integer(1))], Literal(None, BIGINT), sql)
    length, scale = digits(base) * abs(count), base.type.scale * abs(count)
    if base.type.kind is Kind.INTEGER:
        result = BIGINT if length < BIGINT.precision else HUGEINT
    elif base.type.kind is Kind.DECIMAL and (length <= DIGITS_MAX or scale <= DIGITS_MAX // 2):
        result = decimal(min(length, DIGITS_MAX), scale)
    else:
        result = QUOTIENT
    raised = call(Function.POWER, (base, integer(abs(count))), result, sql)
    return raised if count > 0 else operations.arithmetic(Function.DIVIDE, integer(1), raised, sql)
