"""The type of each operation's result, and the conversions that its arguments need.

Each function takes typed arguments that have no fault, and `sql`, the spelling for the reason of a reject.
"""

from collections.abc import Sequence

from postline.views.plan.expressions import Call, Expression, Function, Literal
from postline.views.plan.types import BIGINT, BOOLEAN, DIGITS_MAX, DOUBLE, HUGEINT, QUOTIENT, Kind, Type, decimal
from postline.views.sql.conversions import NULL, TIMES, common_type, convert, describe, digits, is_number, is_time
from postline.views.sql.literals import Mistyped, integer

TRUE, FALSE = Literal(True, BOOLEAN), Literal(False, BOOLEAN)


def arithmetic(function: Function, left: Expression, right: Expression, sql: str) -> Expression:
    require_number(left)
    require_number(right)
    types = {left.type, right.type}
    if DOUBLE in types:
        result = common_type((left, right))
        left, right = convert(left, result), convert(right, result)
    elif function is Function.DIVIDE or QUOTIENT in types:
        result = QUOTIENT
    elif types <= {BIGINT, HUGEINT}:
        result = HUGEINT if HUGEINT in types else BIGINT
    elif function is Function.MODULO:
        result = common_type((left, right))
    elif function is Function.MULTIPLY:
        scale = left.type.scale + right.type.scale
        if scale > DIGITS_MAX:
            raise Mistyped(f"This product would have {scale} places, and the limit is {DIGITS_MAX}. ROUND a factor.")
        result = _decimal(digits(left) + digits(right) - scale, scale)
    else:
        whole_digits = max(digits(value) - value.type.scale for value in (left, right))
        result = _decimal(whole_digits + 1, max(left.type.scale, right.type.scale))
    return call(function, (left, right), result, sql)


def divide_whole(left: Expression, right: Expression, sql: str) -> Expression:
    """`//`, which drops the fraction of integers and is `/` for other numbers."""
    quotient = arithmetic(Function.DIVIDE, left, right, sql)
    if not {left.type, right.type} <= {BIGINT, HUGEINT}:
        return quotient
    return call(Function.TRUNC, (quotient, integer(0)), left.type, sql)


def negate(value: Expression, sql: str) -> Expression:
    require_number(value)
    if isinstance(value, Literal) and isinstance(value.value, int | float):
        return integer(-int(value.value)) if value.type.kind is Kind.INTEGER else Literal(-value.value, value.type)
    return call(Function.NEGATE, (value,), value.type, sql)


def absolute(value: Expression, sql: str) -> Expression:
    require_number(value)
    return call(Function.ABS, (value,), value.type, sql)


def sign(value: Expression, sql: str) -> Expression:
    require_number(value)
    return call(Function.SIGN, (value,), BIGINT, sql)


def rounded(function: Function, arguments: Sequence[Expression], sql: str) -> Expression:
    value, places, *_ = (*arguments, integer(0))
    require_number(value)
    count = places.value if isinstance(places, Literal) and places.type == BIGINT else None
    if not isinstance(count, int) or abs(count) > DIGITS_MAX:
        raise Mistyped(f"Write the places of {function.name} as a whole number from -{DIGITS_MAX} to {DIGITS_MAX}.")
    result = value.type
    if value.type == QUOTIENT:
        result = decimal(DIGITS_MAX, max(count, 0))
    elif value.type.is_exact and count >= value.type.scale:
        return value
    elif value.type.kind is Kind.DECIMAL:
        result = _decimal(value.type.precision - value.type.scale + 1, max(count, 0))  # 9.99 carries to 10.0.
    return call(function, (value, places), result, sql)


def compare(function: Function, left: Expression, right: Expression, sql: str) -> Expression:
    mix_freely = (left.type.is_exact and right.type.is_exact) or (left.type in TIMES and right.type in TIMES)
    if not mix_freely:
        common = common_type((left, right))
        left, right = convert(left, common), convert(right, common)
    return call(function, (left, right), BOOLEAN, sql)


def logic(function: Function, terms: Sequence[Expression]) -> Expression:
    """AND, OR or NOT."""
    conditions = tuple(map(condition, terms))
    if len(conditions) == 1 and function is not Function.NOT:
        return conditions[0]
    return call(function, conditions, BOOLEAN)


def inverse(value: Expression) -> Expression:
    return logic(Function.NOT, (value,))


def is_null(value: Expression) -> Expression:
    return Call(Function.IS_NULL, (value,), BOOLEAN, nullable=False)


def is_true(value: Expression) -> Expression:
    return coalesce((condition(value), FALSE), "")


def is_not_distinct(left: Expression, right: Expression, sql: str) -> Expression:
    equal = compare(Function.EQUAL, left, right, sql)
    if left.nullable and right.nullable:
        return coalesce((equal, logic(Function.AND, (is_null(left), is_null(right)))), sql)
    return is_true(equal)


def coalesce(values: Sequence[Expression], sql: str) -> Expression:
    result = common_type(values)
    arguments = tuple(convert(value, result, sql) for value in values)
    if len(arguments) == 1 or not arguments[0].nullable:
        return arguments[0]
    return Call(Function.COALESCE, arguments, result, all(value.nullable for value in values), sql)


def tried(value: Expression, sql: str) -> Expression:
    return Call(Function.TRY, (value,), value.type, nullable=True) if isinstance(value, Call) else value


def extreme(function: Function, values: Sequence[Expression], sql: str) -> Expression:
    result = common_type(values)
    arguments = tuple(convert(value, result, sql) for value in values)
    return Call(function, arguments, result, all(value.nullable for value in values), sql)


def case(branches: Sequence[tuple[Expression, Expression]], otherwise: Expression, sql: str) -> Expression:
    results = [*(value for _, value in branches), otherwise]
    result = common_type(results)
    arguments = [part for test, value in branches for part in (condition(test), convert(value, result, sql))]
    nullable = any(value.nullable for value in results)
    return Call(Function.CASE, (*arguments, convert(otherwise, result, sql)), result, nullable, sql)


def null_if(left: Expression, right: Expression, sql: str) -> Expression:
    return case([(compare(Function.EQUAL, left, right, sql), NULL)], left, sql)


def condition(value: Expression) -> Expression:
    if value is not NULL and value.type != BOOLEAN:
        raise Mistyped(f"A condition must be BOOLEAN, not {describe(value.type)}. Compare the value with something.")
    return convert(value, BOOLEAN)


def require_number(value: Expression) -> None:
    if is_time(value.type):
        raise Mistyped(f"This needs a number, not a {value.type}. Add an INTERVAL, or use date_diff or EXTRACT.")
    if not is_number(value.type):
        raise Mistyped(f"This needs a number, not {value.type}. CAST it, or declare the column as a number.")


def whole(value: Expression) -> Expression:
    """A count or a position."""
    if not value.type.is_exact or value.type.scale or value.type == QUOTIENT:
        raise Mistyped(f"This needs a whole number, not {describe(value.type)}. CAST it to BIGINT.")
    return convert(value, BIGINT)


def quoted_text(value: Expression, what: str, example: str) -> str:
    if not isinstance(value, Literal) or not isinstance(value.value, str):
        raise Mistyped(f"Write the {what} as quoted text, such as '{example}'.")
    return value.value


def _decimal(whole_digits: int, scale: int) -> Type:
    return decimal(min(DIGITS_MAX, whole_digits + scale), scale)


def call(function: Function, arguments: tuple[Expression, ...], result: Type, sql: str = "") -> Call:
    return Call(function, arguments, result, any(argument.nullable for argument in arguments), sql)
