"""Conditions, which are never NULL: a comparison is false if a lookup in it finds no row, or if it meets a NULL."""

from postline.views.logic import dates, texts
from postline.views.logic.dates import Dated, Value
from postline.views.logic.functions import TESTS, called
from postline.views.logic.passage import Node, nodes, tokens
from postline.views.logic.texts import Fill
from postline.views.logic.values import Values
from postline.views.plan.expressions import Call, Expression, Function, Literal
from postline.views.plan.types import BOOLEAN, TEXT
from postline.views.sql import operations
from postline.views.sql.conversions import is_number
from postline.views.sql.literals import Mistyped
from postline.views.sql.operations import FALSE, inverse, is_null, is_true, logic
from postline.views.sql.probes import could_fail
from postline.views.sql.rewrites import references_in

_COMPARISONS = {
    "=": Function.EQUAL,
    "<>": Function.NOT_EQUAL,
    "<": Function.LESS,
    "<=": Function.LESS_OR_EQUAL,
    ">": Function.GREATER,
    ">=": Function.GREATER_OR_EQUAL,
}
_SEARCHES = {"CONTAINS": Function.CONTAINS, "BEGINS_WITH": Function.STARTS_WITH, "ENDS_WITH": Function.ENDS_WITH}


def condition(values: Values, node: Node) -> Expression:
    with values.at(node) as sql:
        built = _build(values, node, sql)
    values.take_found()
    return values.binder.bounded(built, values.passage.span(node))


def _build(values: Values, node: Node, sql: str) -> Expression:
    parts = nodes(node)
    match node.data:
        case "any":
            return logic(Function.OR, [condition(values, part) for part in parts])
        case "all":
            return _in_order(values, [condition(values, part) for part in parts])
        case "inverse":
            return inverse(condition(values, parts[0]))
        case "comparison":
            operator = tokens(node)[0].upper()
            if operator in _COMPARISONS:
                left, right = map(values.operand, parts)
                return is_true(_compare(_COMPARISONS[operator], left, right, sql))
            text, sought = (texts.spelt(values.value(part), sql) for part in parts)
            if operator in _SEARCHES:
                return is_true(operations.call(_SEARCHES[operator], (text, sought), BOOLEAN, sql))
            return is_true(texts.like(text, sought, sql))
        case "call" if called(node)[0] in TESTS:
            return _test(values, called(node)[0], parts[0], sql)
    values.operand(node)
    raise Mistyped("A value is not a condition. Compare it with something.")


def _in_order(values: Values, terms: list[Expression]) -> Expression:
    """WHERE tests the record's own terms before any lookup, which must not part a term from the one that guards it."""
    source = values.binder.scope.members[0]
    own = next((n for n, term in enumerate(terms) if not all(map(source.has, references_in(term)))), len(terms))
    if any(map(could_fail, terms[own + 1 :])):
        rest = logic(Function.AND, terms[own:])
        terms = [*terms[:own], Call(Function.COALESCE, (rest, FALSE), BOOLEAN, nullable=False)]
    return logic(Function.AND, terms)


def _compare(function: Function, left: Value | Fill, right: Value | Fill, sql: str) -> Expression:
    first, second = _beside(left, right, sql), _beside(right, left, sql)
    if isinstance(first, Dated) and isinstance(second, Dated):
        return dates.compare(function, first, second, sql)
    first, second = dates.plain(first, sql), dates.plain(second, sql)
    if first.type == second.type == TEXT:
        return texts.compare(function, first, second, sql)
    return operations.compare(function, first, second, sql)


def _beside(value: Value | Fill, other: Value | Fill, sql: str) -> Value:
    """One side of a comparison, as a date if both are, as text if both are, and otherwise as a number."""
    if isinstance(other, Fill):
        if isinstance(value, Fill):
            raise Mistyped("ALL takes its width from the other side. Use REPEAT.")
        return texts.spelt(value, sql)
    if isinstance(value, Fill):
        return value.beside(texts.spelt(other, sql), sql)
    day, other_day = dates.dated(value), dates.dated(other)
    mine, theirs = dates.plain(value, sql), dates.plain(other, sql)
    if day:
        if other_day or _spells_date(theirs):
            return day
        return day.text(sql) if theirs.type == TEXT else day.digits(sql)
    if other_day:
        return dates.constant(texts.written(mine) or "", other_day.format) if _spells_date(mine) else mine
    if mine.type == TEXT and is_number(theirs.type):
        if isinstance(theirs, Literal) and not isinstance(mine, Literal):
            raise Mistyped("A numeric constant cannot meet text. Put it in quotes, or read the digits with <ZONED>.")
        return texts.as_number(mine, sql)
    return mine


def _spells_date(value: Expression) -> bool:
    """Blanks, zeros and nines are the usual marks for no date and for the end of time, and are compared as text."""
    return set(texts.written(value) or "") not in (set(), {" "}, {"0"}, {"9"})


def _test(values: Values, name: str, argument: Node, sql: str) -> Expression:
    test, is_negated = name.removeprefix("IS").removeprefix("NOT"), name.startswith("ISNOT")
    if test == "FOUND":
        holds = values.is_found(argument)
        return inverse(holds) if is_negated else holds
    value = dates.plain(values.value(argument), sql)
    if value.type != TEXT:
        present = inverse(is_null(value)) if value.type != BOOLEAN else FALSE
        holds = {"SPACES": FALSE, "NULL": is_null(value), "NUMERIC": present}[test]
    elif test == "SPACES":
        holds = is_true(texts.compare(Function.EQUAL, value, texts.BLANK, sql))
    elif test == "NULL":
        holds = logic(Function.OR, (is_null(value), is_true(texts.consists_of(value, "\0", sql))))
    else:
        holds = is_true(texts.consists_of(value, "0123456789", sql))
    return logic(Function.AND, [*values.take_found(), inverse(holds) if is_negated else holds])
