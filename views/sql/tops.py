"""The first few rows of each partition: QUALIFY with row_number(), and ORDER BY with LIMIT."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from sqlglot import exp

from postline.views.plan.expressions import Call, ColumnRef, Expression, Function, Literal, columns_read
from postline.views.plan.program import Top
from postline.views.plan.selects import SortKey
from postline.views.plan.types import BIGINT, Column
from postline.views.sql.aggregate_calls import sort_keys
from postline.views.sql.conversions import settle
from postline.views.sql.outputs import Branch, Output
from postline.views.sql.parser import span_of, terms
from postline.views.sql.parts import draft, references_to
from postline.views.sql.rewrites import rewritten_order, substituted
from postline.views.sql.rows import Rows
from postline.views.sql.source import Refusal
from postline.views.sql.unsupported import only

PLACE = ColumnRef(-1, BIGINT, nullable=False)  # Stands for a row's place until there is a column for it.
_LIMIT_DIGITS_MAX = 9


def _whole_number(node: exp.Expr | None) -> int | None:
    is_whole = type(node) is exp.Literal and not node.is_string and node.this.isdecimal()
    return int(node.this) if node and is_whole and len(node.this) <= _LIMIT_DIGITS_MAX else None


def constant_count(node: exp.Expr | None) -> int | None:
    """A whole number as it is written, or as a module's parameter gives it."""
    while node and (type(node) is exp.Paren or (type(node) is exp.Cast and node.to.is_type("bigint", "int"))):
        node = node.this
    return _whole_number(node)


def row_limit(query: exp.Expr) -> int | None:
    """The n of a query's ORDER BY ... LIMIT n."""
    order, limit = query.args.get("order"), query.args.get("limit")
    if order and not limit:
        span = span_of(order).keyword_before("ORDER BY")
        raise Refusal(span, "ORDER BY needs a LIMIT. A view's rows have no order; sort them where you read them.")
    if limit is None:
        return None
    span = span_of(limit).keyword_before("LIMIT")
    if not order:
        raise Refusal(span, "LIMIT needs an ORDER BY, to say which rows to keep. For the latest, use retention_rows.")
    only(limit, "expression")
    only(order, "expressions")
    if not (count := constant_count(limit.expression)):
        raise Refusal(span, f"LIMIT takes a whole number from 1, of at most {_LIMIT_DIGITS_MAX} digits.")
    return count


def column_limits(condition: exp.Expr | None) -> dict[str, int]:
    """The greatest value that a condition lets through, for each column that it bounds, as it is spelt there."""
    limits = {}
    for term in terms(condition) if condition else ():
        column, bound = term.this, term.args.get("high" if type(term) is exp.Between else "expression")
        if type(term) in (exp.GT, exp.GTE):
            column, bound = bound, column
        elif type(term) not in (exp.LT, exp.LTE, exp.EQ, exp.Between):
            continue
        if type(column) is exp.Column and (count := constant_count(bound)):
            limits[".".join(part.name.lower() for part in column.parts)] = count - (type(term) in (exp.LT, exp.GT))
    return limits


def upper_bound(term: Expression, rank: Expression) -> tuple[int, bool] | None:
    """The last place that a term lets through, and whether it lets through all before it."""
    if isinstance(term, Call) and len(term.arguments) == 2 and rank in term.arguments:
        is_first = term.arguments[0] == rank
        bound = term.arguments[is_first]
        if isinstance(bound, Literal) and bound.type == BIGINT and isinstance(bound.value, int):
            if term.function is Function.EQUAL:
                return bound.value, bound.value == 1
            if term.function is (Function.LESS_OR_EQUAL if is_first else Function.GREATER_OR_EQUAL):
                return bound.value, bound.value >= 1
            if term.function is (Function.LESS if is_first else Function.GREATER):
                return bound.value - 1, bound.value > 1
    return None


def ranked(rows: Rows, top: Top, values: Sequence[Expression]) -> tuple[Rows, list[Expression]]:
    """The rows that have a place, and the values as they read those. All that is given reads the actual row."""
    key = [rows.columns[index] for index in rows.key] if rows.source.is_window else [rows.number()]
    read = [rows.columns[index] for value in values for index in columns_read(value) if index >= 0]
    kept = list(dict.fromkeys((*key, *top.partition, *(each.value for each in top.order), *read)))
    selected = dict(zip(kept, references_to(kept), strict=True))
    top = Top(
        tuple(map(selected.__getitem__, top.partition)), rewritten_order(top.order, selected.__getitem__), top.limit
    )
    is_shown = top.limit > 1 and any(PLACE.index in columns_read(value) for value in values)
    element = draft([rows.select(kept)], range(len(key)))
    place = Column("place", BIGINT, nullable=False, hidden=not is_shown)
    result = Rows(
        rows.parts, rows.numbering, rows.parts.add(replace(element, columns=(*element.columns, place), top=top))
    )
    result.is_summary = True
    if top.limit == 1:
        result.key = tuple(dict.fromkeys(index for value in top.partition for index in columns_read(value)))
    known: dict[Expression, Expression] = {
        value: column for value, column in zip(kept, result.columns, strict=False) if not isinstance(value, Literal)
    }
    known[PLACE] = result.columns[-1] if is_shown else Literal(1, BIGINT)
    return result, [substituted(value, known) for value in values]


def order_by(query: exp.Expr, outputs: Sequence[Output], bind: Callable[[exp.Expr], Expression]) -> tuple[SortKey, ...]:
    """A key is a selected column, by its name or its position, or else what `bind` makes of it."""

    def value_of(node: exp.Expr) -> Expression:
        position = _whole_number(node)
        if type(node) is exp.Var or (position is not None and not 1 <= position <= len(outputs)):
            raise Refusal(span_of(node), "ORDER BY takes expressions, or the names or positions of selected columns.")
        if position:
            return outputs[position - 1].value
        name = node.name.lower() if type(node) is exp.Column and not node.table else None
        return next((output.value for output in outputs if output.name.folded == name), None) or bind(node)

    return sort_keys(query.args["order"], lambda *nodes: list(map(value_of, nodes)))


def limited(branch: Branch, order: Iterable[SortKey], limit: int) -> Branch:
    top = Top((), rewritten_order(order, settle), limit)
    rows, values = ranked(branch.rows, top, [output.value for output in branch.outputs])
    return Branch(branch.span, rows, [replace(o, value=value) for o, value in zip(branch.outputs, values, strict=True)])
