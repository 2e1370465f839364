"""How a call of an aggregate is written: `name([DISTINCT] arguments [ORDER BY ...]) [FILTER (WHERE ...)]`."""

from collections.abc import Callable

from sqlglot import exp

from postline.views.plan.expressions import Expression
from postline.views.plan.selects import SortKey
from postline.views.sql import operations
from postline.views.sql.aggregates import AGGREGATES, Aggregates, Use, has_aggregate
from postline.views.sql.conversions import settle
from postline.views.sql.parser import span_of
from postline.views.sql.source import Refusal
from postline.views.sql.unsupported import only

Bind = Callable[..., list[Expression]]


def is_aggregate(node: exp.Expr) -> bool:
    call = node.this if type(node) is exp.Filter else node
    return type(call) is exp.Anonymous and call.name.upper() in AGGREGATES


def sort_keys(order: exp.Expr, bind: Bind) -> tuple[SortKey, ...]:
    """NULLs come last in either direction, unless it says NULLS FIRST."""
    for item in order.expressions:
        only(item, "this", "desc", "nulls_first")
    values = bind(*(item.this for item in order.expressions))
    return tuple(
        SortKey(settle(value), bool(item.args.get("desc")), bool(item.args.get("nulls_first")))
        for item, value in zip(order.expressions, values, strict=True)
    )


def call_aggregate(node: exp.Expr, aggregates: Aggregates, bind: Bind, sql: str) -> Expression:
    call, where = node, []
    if type(node) is exp.Filter:
        only(node, "this", "expression")
        call, where = node.this, [node.expression.this]
    only(call, "this", "expressions")
    name, span, arguments = call.name.upper(), span_of(call), list(call.expressions)
    form, order = AGGREGATES[name], None
    if arguments and type(arguments[-1]) is exp.Order:
        order = arguments.pop()
        only(order, "this", "expressions")
        arguments += filter(None, [order.this])
        if not form.takes_order:
            raise Refusal(span, f"{name} takes no ORDER BY. Leave it out, or use FIRST or LAST.")
    if distinct := len(arguments) == 1 and type(arguments[0]) is exp.Distinct:
        only(arguments[0], "expressions")
        arguments = arguments[0].expressions
        if not form.takes_distinct:
            raise Refusal(span, f"{name} takes no DISTINCT. Leave it out.")
        if aggregates.in_check and where:
            raise Refusal(span, "In a check, DISTINCT takes no FILTER. Check a view that has the filter in its WHERE.")
    counts_rows = name == "COUNT" and not distinct and [type(each) for each in arguments] in ([], [exp.Star])
    if counts_rows and arguments:
        only(arguments.pop())
    if not counts_rows and len(arguments) != form.arguments:
        raise Refusal(span, f"{name} takes {'one argument' if form.arguments == 1 else 'two arguments'}.")
    values = bind(*arguments, *where)
    keys = sort_keys(order, bind) if order else ()
    if any(map(has_aggregate, (*values, *(key.value for key in keys)))):
        raise Refusal(span, "An aggregate cannot hold another. Compute the inner one in a view.")
    condition = operations.condition(values.pop()) if where else None
    return form.build(aggregates, Use(values, sql, condition, distinct, keys))
