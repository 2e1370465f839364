"""A FROM and its WHERE as rows: lookups if it starts with a stream, and joins if it starts with a window."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from postline.views.plan.expressions import Call, Expression, Function
from postline.views.plan.program import Element
from postline.views.plan.selects import Allocate, Lookup, Share, Step, Unnest
from postline.views.sql import operations
from postline.views.sql.catalog import Catalog
from postline.views.sql.conversions import UNKNOWN, is_faulty
from postline.views.sql.from_clause import FromClause, Joined
from postline.views.sql.lookups import finds_one_row, plan_lookup
from postline.views.sql.query_binder import Portion, Previous, QueryBinder
from postline.views.sql.rows import Rows, conjuncts
from postline.views.sql.source import Abandoned, Refusal
from postline.views.sql.window_joins import join_window, prefer_key_columns, split_equalities


class _Where:
    """The terms that have not been applied yet."""

    def __init__(self, rows: Rows, terms: Iterable[Expression]) -> None:
        self._rows = rows
        self.terms = [part for term in terms if not is_faulty(term) for part in conjuncts(term)]

    def apply_known(self) -> None:
        self._rows.filter(self._take(self._rows.knows))

    def take_equalities(self, rows: Rows) -> list[Expression]:
        def is_wanted(term: Expression) -> bool:
            is_equality = isinstance(term, Call) and term.function is Function.EQUAL
            return is_equality and rows.knows(term) and not rows.numbering.deferred_in(term)

        return self._take(is_wanted)

    def _take(self, is_wanted: Callable[[Expression], bool]) -> list[Expression]:
        taken = list(filter(is_wanted, self.terms))
        self.terms = [term for term in self.terms if not is_wanted(term)]
        return taken


def plan_rows(clause: FromClause, terms: Iterable[Expression], binder: QueryBinder) -> Rows:
    source = clause.first.element
    if source is None:
        raise Abandoned
    rows = Rows(binder.queries.parts, binder.numbering, source)
    rows.place(clause.first.offset, range(len(source.columns)))
    where = _Where(rows, terms)
    if source.is_window:
        _join_windows(rows, clause.joins, where)
    else:
        _extend_stream(rows, clause, where)
    rows.filter(where.terms)
    return rows


def _join_windows(rows: Rows, joins: Sequence[Joined], where: _Where) -> None:
    for number, join in enumerate(joins):
        right, offset = join.member.element, len(rows.columns)
        if right is None or is_faulty(*join.conditions):
            raise Abandoned
        if not right.is_window:
            raise Refusal(
                join.table_span,
                f"{join.member.title} is a stream, and a window cannot be joined to one. Put the stream after FROM, "
                "or JOIN a view of it that has a retention or a GROUP BY.",
            )
        if join.is_as_of:
            raise Refusal(join.span, "ASOF JOIN is a lookup. Put a stream after FROM, or JOIN on a range of dates.")
        rows.place(join.member.offset, rows.widen(right.columns))
        can_filter = not join.side and not any(later.side in ("RIGHT", "FULL") for later in joins[number:])
        conditions = [*join.conditions, *(where.take_equalities(rows) if can_filter else ())]
        equal, rest = split_equalities(map(rows.read, conditions), offset)
        keeps_left, keeps_right = join.side in ("LEFT", "FULL"), join.side in ("RIGHT", "FULL")
        join_window(rows, right, equal, rest, keeps_left=keeps_left, keeps_right=keeps_right)
        if not join.side:
            prefer_key_columns(rows, equal, offset)


def _extend_stream(rows: Rows, clause: FromClause, where: _Where) -> None:
    """Terms on the record's own columns go first, so that a record which they leave out is never parked."""
    numbering = rows.numbering
    own = (deferred for number, deferred in numbering.deferred.items() if number > clause.first.offset)
    portions = [deferred for deferred in own if isinstance(deferred, Portion)]
    amounts: dict[Portion, tuple[int, Expression]] = {}  # With the count of steps before each.
    for deferred, results in numbering.results.items():
        if isinstance(deferred, Previous) and rows.knows(deferred.value):
            rows.read(results[0])
    is_own = True
    for join in clause.joins:
        due = [portion for portion in portions if portion not in amounts and rows.knows(portion.amount)]
        if due or is_own:
            where.apply_known()
        for portion in due:
            amount = rows.read(portion.amount)
            amounts[portion] = len(rows.steps), amount
        is_own &= join.items is not None
        if element := join.member.element:
            offset = len(rows.columns)
            rows.place(join.member.offset, rows.widen(element.columns, outer=join.side == "LEFT"))
            with rows.parts.catalog.faults.recovering():
                rows.steps.append(
                    _unnest(join, rows.read(join.items)) if join.items else _lookup(join, element, offset, rows, where)
                )
    if not all(join.member.element for join in clause.joins):
        where.terms = list(filter(rows.knows, where.terms))
    if portions:
        where.apply_known()
        _allocate(rows, portions, amounts)


def _unnest(join: Joined, items: Expression) -> Unnest:
    is_plain = all(term == operations.TRUE or is_faulty(term) for term in join.conditions)
    if join.side not in ("", "LEFT") or join.is_as_of or not is_plain:
        raise Refusal(join.span, "UNNEST follows a comma or CROSS JOIN, or is a LEFT JOIN ON TRUE. Filter with WHERE.")
    return Unnest(items, join.side == "LEFT")


def _lookup(join: Joined, window: Element, offset: int, rows: Rows, where: _Where) -> Lookup:
    catalog = rows.parts.catalog
    if not window.is_window:
        raise Refusal(
            join.table_span,
            f"{join.member.title} is a stream, and only a window can be looked up. JOIN a view of it that has a "
            "retention, such as WITH (retention = INTERVAL '1 hour'), or that groups it by a key.",
        )
    if join.side in ("RIGHT", "FULL"):
        raise Refusal(
            join.span, f"A stream has no {join.side} JOIN. Use LEFT JOIN, or read a view of it that has a retention."
        )
    if join.is_as_of and not _says_back_dated(window, catalog):
        catalog.faults.add(
            join.table_span,
            f"ASOF JOIN needs {join.member.title} to say what a late or corrected row does to events already posted. "
            "Give it WITH (back_dated = 'keep') or 'restate'.",
        )
    conditions = [*join.conditions, *(where.take_equalities(rows) if join.is_cross else ())]
    if is_faulty(*conditions) or any(column.type == UNKNOWN for column in window.key_columns):
        raise Abandoned
    lookup = plan_lookup(window, list(map(rows.read, conditions)), offset, join.span if join.is_as_of else None)
    return replace(lookup, outer=join.side == "LEFT", cross=join.is_cross)


def _says_back_dated(window: Element, catalog: Catalog) -> bool:
    """A subquery or a CTE has no options, and so the windows that it reads speak for it."""
    if window.part_of and window.name not in catalog.back_dated:
        return all(_says_back_dated(catalog[source], catalog) for source in window.sources)
    return window.name in catalog.back_dated


def _allocate(rows: Rows, portions: Sequence[Portion], amounts: dict[Portion, tuple[int, Expression]]) -> None:
    """Gather the steps after the last that an amount needs, since the rows that they give are those that share it."""

    def fan_out(steps: Sequence[Step]) -> bool:
        lookups = (step for step in steps if isinstance(step, Lookup) and not step.aggregates)
        return any(isinstance(step, Unnest) for step in steps) or not all(
            finds_one_row(lookup, rows.parts.catalog[lookup.window]) for lookup in lookups
        )

    start = max((count for count, _ in amounts.values()), default=0)
    for portion in portions:
        is_too_late = portion not in amounts or (fan_out(rows.steps[:start]) and not fan_out(rows.steps[start:]))
        if is_too_late or fan_out(rows.steps[amounts[portion][0] : start]):
            raise Refusal(
                portion.span,
                "allocate splits an amount over the rows of a later join. JOIN the weights, after all that gives "
                "this SELECT's amounts.",
            )
    shares = tuple(Share(amounts[portion][1], rows.read(portion.weight)) for portion in portions)
    rows.steps[start:] = [Allocate(tuple(rows.steps[start:]), shares)]
    for portion, index in zip(portions, rows.widen(share.amount for share in shares), strict=True):
        rows.place(rows.numbering.results[portion][0].index, [index])
