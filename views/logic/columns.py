"""A column's type is that of the values assigned to it, as in a CASE, unless its call gives a width or places."""

from postline.views.logic import dates, texts
from postline.views.logic.choices import Leaf, Tree, computed, leaves, over
from postline.views.logic.dates import Value
from postline.views.logic.texts import Fill
from postline.views.plan.expressions import Expression, Function, Literal
from postline.views.plan.types import BOOLEAN, DIGITS_MAX, DOUBLE, QUOTIENT, TEXT, Type, decimal
from postline.views.sql import operations
from postline.views.sql.conversions import NULL, TIMES, common_type, convert, describe, digits
from postline.views.sql.literals import Mistyped, integer
from postline.views.sql.operations import call
from postline.views.sql.selection import Shape
from postline.views.sql.source import Refusal


def fitted(value: Value | Fill, shape: Shape, sql: str, *, undated: bool = False) -> Expression:
    """As it is stored by an assignment. A column that is `undated` takes a date's digits."""
    if isinstance(value, Fill):
        if shape.width is not None:
            return value.of_width(integer(shape.width), sql)
        if value.pattern.strip(" "):
            raise Mistyped(
                "ALL fills a column's width. Give it one, as in logic($$ ... $$, width := 8), or use REPEAT."
            )
        return Literal("", TEXT)
    if shape.width is not None:
        return _of_width(value, shape.width, sql)
    day = dates.dated(value) if undated or shape.places is not None else None
    stored = day.digits(sql) if day else dates.plain(value, sql)
    return stored if shape.places is None else _of_places(stored, shape.places, sql)


def _of_width(value: Value, width: int, sql: str) -> Expression:
    if (day := dates.dated(value)) and len(day.format) > width:
        raise Mistyped(f"A date in the format {day.format} does not fit a width of {width}.")
    stored = day.text(sql) if day else dates.plain(value, sql)
    if (text := texts.written(stored)) is not None:
        if len(text) > width:
            raise Mistyped(f"This text has {len(text)} characters, and the column's width is {width}.")
        return Literal(text.ljust(width), TEXT)
    if stored.type == TEXT:
        return call(Function.RPAD, (stored, integer(width), texts.BLANK), TEXT, sql)
    if not stored.type.is_exact or stored.type.scale or stored.type == QUOTIENT:
        raise Mistyped(f"A column of text stores whole digits, not {describe(stored.type)}. CAST it, in SQL.")
    number = texts.spelt(convert(stored, decimal(min(width, DIGITS_MAX), 0), sql), sql)
    unsigned = call(Function.DIGITS, (number,), TEXT, sql)
    return call(Function.LPAD, (unsigned, integer(width), Literal("0", TEXT)), TEXT, sql)


def _of_places(value: Expression, places: int, sql: str) -> Expression:
    number = texts.as_number(value, sql) if value.type == TEXT else value
    number = operations.rounded(Function.ROUND_EVEN, (number, integer(places)), sql)
    if number.type.scale == places or number.type == DOUBLE:
        return number
    return convert(number, decimal(min(DIGITS_MAX, digits(number) - number.type.scale + places), places), sql)


def column_value(assigned: Tree, before: Leaf, shape: Shape) -> Expression:
    """The value from before has its say in the type, even if it is always overwritten."""
    tree, sql = over(assigned, before), str(before.span)
    given = {leaf: leaf.value for leaf in (before, *leaves(tree)) if leaf and leaf.value}
    if any(value.type in TIMES for value in given.values()):
        given = {leaf: _as_date(leaf, value) for leaf, value in given.items()}
    unshaped = Literal("", TEXT) if shape.places is None else _of_places(integer(0), shape.places, sql)
    kind = _common_type(given) if given else unshaped.type
    blank = _blank(kind, shape)
    return computed(tree, lambda leaf: convert(given.get(leaf, blank) if leaf else blank, kind, sql), sql)


def _as_date(leaf: Leaf, value: Expression) -> Expression:
    """Among dates, a constant is CCYYMMDD, and zeros or blanks are no date."""
    if not isinstance(value, Literal) or value.type in TIMES or value.nullable:
        return value
    try:
        return dates.constant(str(value.value)).day if str(value.value).strip(" 0") else NULL
    except Mistyped as error:
        raise Refusal(leaf.span, str(error)) from None


def _common_type(given: dict[Leaf, Expression]) -> Type:
    """A fault stands at the first value of another type than the first."""
    try:
        return common_type(list(given.values()))
    except Mistyped as error:
        first, *others = given
        odd = next((leaf for leaf in others if given[leaf].type != given[first].type), first)
        cure = " Or give the column a width." if TEXT in (given[odd].type, given[first].type) else ""
        raise Refusal(odd.span, f"{error}{cure}") from None


def _blank(kind: Type, shape: Shape) -> Expression:
    if kind == TEXT:
        return Literal(" " * (shape.width or 0), TEXT)
    return operations.FALSE if kind == BOOLEAN else NULL if kind in TIMES else integer(0)
