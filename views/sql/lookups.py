"""A stream's row finds rows of a window: the conditions are taken apart into keys, the as-of term and the rest.

They read the stream's row so far and then, from `offset` on, the window's.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from postline.views.plan.expressions import Call, ColumnRef, Expression, Function, columns_read
from postline.views.plan.program import Element
from postline.views.plan.selects import AsOf, Lookup
from postline.views.plan.types import DATE, QUOTIENT, TIMESTAMP
from postline.views.sql.conversions import convert, settle
from postline.views.sql.rows import all_of
from postline.views.sql.source import Refusal, Span

_MIRRORED = {
    Function.EQUAL: Function.EQUAL,
    Function.LESS: Function.GREATER,
    Function.LESS_OR_EQUAL: Function.GREATER_OR_EQUAL,
    Function.GREATER: Function.LESS,
    Function.GREATER_OR_EQUAL: Function.LESS_OR_EQUAL,
}


@dataclass(frozen=True)
class Bound:
    """A term of the form `value <comparison> window[column]`."""

    term: int
    value: Expression
    comparison: Function
    column: int


def plan_lookup(window: Element, conditions: Sequence[Expression], offset: int, as_of: Span | None = None) -> Lookup:
    """An inner lookup. `as_of` is where the ASOF JOIN stands, if it is one."""
    bounds = list(bounds_in(conditions, offset))
    equal = {bound.column: bound for bound in reversed(bounds) if bound.comparison is Function.EQUAL}
    nearest = _nearest(bounds, equal, window, as_of) if as_of else None
    if set(window.key) <= equal.keys():
        nearest = None  # There is one row at most, and its term is tested like any other.
    columns = [column for column in window.key if column in equal]
    if not set(window.key) <= {*equal, *([nearest.column] if nearest else [])}:
        columns += sorted(equal.keys() - set(window.key))
    keys = tuple((column, _key_value(equal[column], window)) for column in columns)
    # Where a value had to be rounded or cut to probe the key, its term is still tested.
    used = {equal[column].term for column in columns if not _is_lossy(equal[column], window)}
    used |= {nearest.term} if nearest else set()
    rest = all_of(condition for term, condition in enumerate(conditions) if term not in used)
    moment = AsOf(nearest.column, nearest.comparison, _key_value(nearest, window)) if nearest else None
    return Lookup(window.name, keys, moment, rest, outer=False)


def moment_in(window: Element, conditions: Sequence[Expression], offset: int, as_of: Span) -> Expression:
    """The value, as it was written, to which an ASOF JOIN seeks the nearest row."""
    bounds = list(bounds_in(conditions, offset))
    equal = {bound.column: bound for bound in bounds if bound.comparison is Function.EQUAL}
    return _nearest(bounds, equal, window, as_of).value


def finds_one_row(lookup: Lookup, window: Element) -> bool:
    return lookup.as_of is not None or set(window.key) <= {column for column, _ in lookup.keys}


def bounds_in(conditions: Sequence[Expression], offset: int) -> Iterator[Bound]:
    for term, condition in enumerate(conditions):
        if not isinstance(condition, Call) or condition.function not in _MIRRORED:
            continue
        left, right = condition.arguments
        for value, function, other in ((left, condition.function, right), (right, _MIRRORED[condition.function], left)):
            if isinstance(other, ColumnRef) and max(columns_read(value), default=-1) < offset <= other.index:
                yield Bound(term, value, function, other.index - offset)


def _nearest(bounds: list[Bound], equal: dict[int, Bound], window: Element, span: Span) -> Bound:
    candidates = [bound for bound in bounds if bound.column not in equal]
    candidates = [bound for bound in candidates if bound.column in window.key] or candidates
    if len(candidates) != 1:
        key = ", ".join(column.name for column in window.key_columns if not column.hidden)
        raise Refusal(
            span,
            f"ASOF JOIN needs exactly one >=, >, <= or < on a column of the key of {window.title} ({key}), "
            "or else on one of its other columns.",
        )
    [bound] = candidates
    # Cutting an instant to its day keeps the answer only for >= and <.
    is_cut = (bound.value.type, window.columns[bound.column].type) == (TIMESTAMP, DATE)
    if is_cut and bound.comparison in (Function.GREATER, Function.LESS_OR_EQUAL):
        name = window.columns[bound.column].name
        raise Refusal(span, f"This compares a TIMESTAMP with the DATE {name}. CAST the TIMESTAMP AS DATE.")
    return bound


def _is_lossy(bound: Bound, window: Element) -> bool:
    return bound.value.type == QUOTIENT or (bound.value.type, window.columns[bound.column].type) == (TIMESTAMP, DATE)


def _key_value(bound: Bound, window: Element) -> Expression:
    column_type = window.columns[bound.column].type
    return settle(bound.value) if column_type.is_exact else convert(bound.value, column_type)
