"""A JOIN from a stream to a window: its ON is taken apart into the window's key, the as-of term and the rest."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from sqlglot import exp

from postline.views.plan.expressions import Call, ColumnRef, Expression, Function, columns_read
from postline.views.plan.program import Element
from postline.views.plan.selects import AsOf, Lookup
from postline.views.plan.types import DATE, QUOTIENT, TIMESTAMP
from postline.views.sql import operations
from postline.views.sql.binder import Binder, terms
from postline.views.sql.conversions import UNKNOWN, convert, is_faulty, settle
from postline.views.sql.parser import name_of, span_of
from postline.views.sql.scope import Member
from postline.views.sql.source import Abandoned, Refusal, Span
from postline.views.sql.unsupported import only

_MIRRORED = {
    Function.EQUAL: Function.EQUAL,
    Function.LESS: Function.GREATER,
    Function.LESS_OR_EQUAL: Function.GREATER_OR_EQUAL,
    Function.GREATER: Function.LESS,
    Function.GREATER_OR_EQUAL: Function.LESS_OR_EQUAL,
}


@dataclass(frozen=True)
class _Bound:
    """A term of the form `value <comparison> window[column]`."""

    term: int
    value: Expression
    comparison: Function
    column: int


def plan_lookup(join: exp.Expr, member: Member, binder: Binder) -> Lookup:
    """`member` is the window, already last in the binder's scope."""
    span = span_of(join)
    _check_kind(join, span)
    is_as_of = join.text("method").upper() == "ASOF"
    conditions = list(_using(join, member, binder, is_as_of) if join.args.get("using") else _on(join, binder))
    source, window = binder.scope.members[0].element, member.element
    if source is None or window is None:
        raise Abandoned
    _check_sides(source, window, span_of(join.this))
    if is_as_of and window.name not in binder.catalog.back_dated:
        binder.catalog.faults.add(
            span_of(join.this),
            f"ASOF JOIN needs {window.name} to say what a late or corrected row does to events already posted. "
            "Give it WITH (back_dated = 'keep').",
        )
    if is_faulty(*conditions) or any(column.type == UNKNOWN for column in window.key_columns):
        raise Abandoned

    bounds = [bound for bound in _bounds(conditions, member.offset) if bound.column in window.key]
    equal = {bound.column: bound for bound in reversed(bounds) if bound.comparison is Function.EQUAL}
    nearest = _nearest(bounds, equal, window, span) if is_as_of else None
    _check_whole_key(window, {*equal, *([nearest.column] if nearest else [])}, span)
    keys = tuple((column, _key_value(equal[column], window)) for column in window.key if column in equal)
    # Where a value had to be rounded or cut to probe the key, its term is still tested.
    used = {bound.term for bound in equal.values() if not _is_lossy(bound, window)}
    used |= {nearest.term} if nearest else set()
    rest = [condition for term, condition in enumerate(conditions) if term not in used and condition != operations.TRUE]
    as_of = AsOf(nearest.column, nearest.comparison, _key_value(nearest, window)) if nearest else None
    return Lookup(window.name, keys, as_of, operations.logic(Function.AND, rest) if rest else None, member.outer)


def _check_kind(join: exp.Expr, span: Span) -> None:
    only(join, "this", "on", "using", "side", "kind", "method")
    for part, supported in (("method", ("ASOF",)), ("side", ("LEFT",)), ("kind", ("INNER", "OUTER"))):
        if (word := join.text(part).upper()) not in ("", *supported) and word in span.words:
            raise Refusal(span, f"{word} JOIN is not supported. Use JOIN or LEFT JOIN, with ON over the window's key.")
    if join.text("kind").upper() == ("INNER" if join.text("side") else "OUTER"):
        raise Refusal(span, "This join is neither inner nor outer. Write JOIN or LEFT JOIN.")
    if not join.args.get("on") and not join.args.get("using"):
        raise Refusal(span, "A join without a condition is not supported. Use JOIN, with ON over the window's key.")


def _check_sides(source: Element, window: Element, span: Span) -> None:
    if not window.is_window:
        raise Refusal(
            span,
            f"{window.name} is a stream, and only a window can be looked up. "
            "Put the stream after FROM, or JOIN a view that groups it by a key.",
        )
    if source.is_window:
        raise Refusal(
            span,
            f"A JOIN of two windows, {source.name} and {window.name}, is not supported. "
            "Put a stream after FROM, and look both up.",
        )


def _on(join: exp.Expr, binder: Binder) -> Iterator[Expression]:
    for node in terms(join.args["on"]):
        condition = binder.without_aggregate(binder.condition(node), span_of(node), "ON")
        if isinstance(condition, Call) and condition.function is Function.AND:  # From a BETWEEN.
            yield from condition.arguments
        else:
            yield condition


def _using(join: exp.Expr, member: Member, binder: Binder, is_as_of: bool) -> Iterator[Expression]:
    """As in DuckDB, the last column of an ASOF JOIN's USING is compared by >=."""
    names = [name_of(node) for node in join.args["using"]]
    for name in names:
        right, left = member.resolve(name), binder.scope.find(name)
        if left is None:
            raise Refusal(name.span, f"Nothing before this JOIN has a column {name}. Use ON.")
        function = Function.GREATER_OR_EQUAL if is_as_of and name is names[-1] else Function.EQUAL
        yield binder.attempt(name.span, partial(operations.compare, function, sql=name.text), left, right)


def _bounds(conditions: list[Expression], offset: int) -> Iterator[_Bound]:
    for term, condition in enumerate(conditions):
        if not isinstance(condition, Call) or condition.function not in _MIRRORED:
            continue
        left, right = condition.arguments
        for value, function, other in ((left, condition.function, right), (right, _MIRRORED[condition.function], left)):
            if isinstance(other, ColumnRef) and max(columns_read(value), default=0) < offset <= other.index:
                yield _Bound(term, value, function, other.index - offset)


def _nearest(bounds: list[_Bound], equal: dict[int, _Bound], window: Element, span: Span) -> _Bound:
    candidates = [bound for bound in bounds if bound.column not in equal]
    if len(candidates) != 1:
        key = ", ".join(column.name for column in window.key_columns if not column.hidden)
        raise Refusal(
            span,
            f"ASOF JOIN needs exactly one >=, >, <= or < on a column of the key of {window.name} ({key}), "
            "and = on the others.",
        )
    [bound] = candidates
    # Cutting an instant to its day keeps the answer only for >= and <.
    is_cut = (bound.value.type, window.columns[bound.column].type) == (TIMESTAMP, DATE)
    if is_cut and bound.comparison in (Function.GREATER, Function.LESS_OR_EQUAL):
        name = window.columns[bound.column].name
        raise Refusal(span, f"This compares a TIMESTAMP with the DATE {name}. CAST the TIMESTAMP AS DATE.")
    return bound


def _check_whole_key(window: Element, given: set[int], span: Span) -> None:
    absent = [window.columns[index] for index in window.key if index not in given]
    if any(column.hidden for column in absent):
        raise Refusal(
            span, f"{window.name} cannot be looked up, since it leaves out part of its key. SELECT all of it."
        )
    if absent:
        raise Refusal(
            span,
            f"A lookup needs the whole key of {window.name}. In ON, set {' and '.join(c.name for c in absent)} equal "
            "to a value of the same type from the stream or an earlier lookup.",
        )


def _is_lossy(bound: _Bound, window: Element) -> bool:
    return bound.value.type == QUOTIENT or (bound.value.type, window.columns[bound.column].type) == (TIMESTAMP, DATE)


def _key_value(bound: _Bound, window: Element) -> Expression:
    column_type = window.columns[bound.column].type
    return settle(bound.value) if column_type.is_exact else convert(bound.value, column_type)
