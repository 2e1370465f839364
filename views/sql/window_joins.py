"""Joins of two windows. Their conditions read a row of the left and then, from `offset` on, one of the right."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from postline.views.plan import derived
from postline.views.plan.expressions import Call, ColumnRef, Expression, Function, columns_read
from postline.views.plan.program import Element, Join
from postline.views.plan.types import DOUBLE, QUOTIENT
from postline.views.sql.conversions import common_type, convert, digits
from postline.views.sql.rewrites import shifted
from postline.views.sql.rows import Rows, all_of

Pair = tuple[Expression, Expression]


def split_equalities(conditions: Iterable[Expression], offset: int) -> tuple[list[Pair], list[Expression]]:
    """Values of the left row and of the right row alone that must be equal, in one type, and the other terms."""
    pairs = {term: _pair(term, offset) for term in conditions}
    return [pair for pair in pairs.values() if pair], [term for term, pair in pairs.items() if not pair]


def _pair(term: Expression, offset: int) -> Pair | None:
    if not isinstance(term, Call) or term.function is not Function.EQUAL:
        return None
    for left, right in (term.arguments, reversed(term.arguments)):
        if max(columns_read(left), default=offset) < offset <= min(columns_read(right), default=-1):
            common = common_type((left, right))
            if common != QUOTIENT and all(
                digits(value) - value.type.scale <= common.precision - common.scale for value in (left, right)
            ):
                return convert(left, common), shifted(convert(right, common), -offset)
    return None


def join_window(
    rows: Rows,
    right: Element,
    equal: Sequence[Pair],
    rest: Iterable[Expression],
    *,
    keeps_left: bool,
    keeps_right: bool = False,
    matches_once: bool = False,
) -> range:
    """Make the rows those of the join, and say where the right's columns stand. Their filters apply after it."""
    parts, left = rows.parts, rows.source
    join = Join(left.name, right.name, tuple(equal), all_of(rest), keeps_left, keeps_right)
    element = derived.joined("", parts.owner, left, right, join)
    rows.source = parts.add(replace(element, key=left.key) if matches_once else element)
    rows.columns = list(derived.references(rows.source))
    rows.key = rows.key if matches_once else rows.source.key
    return range(len(left.columns), len(left.columns) + len(right.columns))


def prefer_key_columns(rows: Rows, equal: Sequence[Pair], offset: int) -> None:
    """Of two columns that an inner join has made equal, read the one in its key, so that either shows the key."""
    for left, right in equal:
        if isinstance(left, ColumnRef) and isinstance(right, ColumnRef) and left.type != DOUBLE:
            for kept, other in ((left.index, right.index + offset), (right.index + offset, left.index)):
                if kept in rows.key and other not in rows.key:
                    rows.places = {number: kept if index == other else index for number, index in rows.places.items()}
