"""The operators, and the functions that have a grammar of their own, by their class in sqlglot."""

from collections.abc import Callable

from sqlglot import exp

from postline.views.plan.expressions import Expression, Function
from postline.views.sql import operations
from postline.views.sql.conversions import cast
from postline.views.sql.parser import span_of
from postline.views.sql.type_names import type_named
from postline.views.sql.unsupported import only

Bind = Callable[..., list[Expression]]
_ARITHMETIC: dict[type[exp.Expr], Function] = {
    exp.Add: Function.ADD,
    exp.Sub: Function.SUBTRACT,
    exp.Mul: Function.MULTIPLY,
    exp.Div: Function.DIVIDE,
}


def _arithmetic(node: exp.Expr, bind: Bind, sql: str) -> Expression:
    only(node, "this", "expression")
    left, right = bind(node.this, node.expression)
    return operations.arithmetic(_ARITHMETIC[type(node)], left, right, sql)


def _cast(node: exp.Expr, bind: Bind, sql: str) -> Expression:
    only(node, "this", "to")
    target = type_named(span_of(node.args["to"]))
    return cast(bind(node.this)[0], target, sql)


SYNTAX: dict[type[exp.Expr], Callable[[exp.Expr, Bind, str], Expression]] = {
    **dict.fromkeys(_ARITHMETIC, _arithmetic),
    exp.Cast: _cast,
}
