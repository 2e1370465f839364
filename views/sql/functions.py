"""The scalar functions that a program can call by name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlglot import exp

from postline.views.faults import did_you_mean
from postline.views.plan.expressions import Expression, Function
from postline.views.plan.selects import AggregateFunction
from postline.views.sql import operations, times
from postline.views.sql.intervals import is_interval, read_interval
from postline.views.sql.limits import EXPRESSION_SIZE_MAX
from postline.views.sql.parser import span_of
from postline.views.sql.source import Name, Refusal


@dataclass(frozen=True)
class Scalar:
    usage: str
    arguments_min: int
    arguments_max: int
    build: Callable[[Sequence[Expression], str], Expression]


_SCALARS = {
    "ABS": Scalar("ABS(x)", 1, 1, lambda values, sql: operations.absolute(values[0], sql)),
    "ROUND": Scalar("ROUND(x, places)", 1, 2, lambda values, sql: operations.rounded(Function.ROUND, values, sql)),
    "ROUND_EVEN": Scalar(
        "ROUND_EVEN(x, places)", 1, 2, lambda values, sql: operations.rounded(Function.ROUND_EVEN, values, sql)
    ),
    "COALESCE": Scalar("COALESCE(x, y, ...)", 1, EXPRESSION_SIZE_MAX, operations.coalesce),
    "IFNULL": Scalar("IFNULL(x, y)", 2, 2, operations.coalesce),
    "NULLIF": Scalar("NULLIF(x, y)", 2, 2, lambda values, sql: operations.null_if(values[0], values[1], sql)),
    "IF": Scalar(
        "IF(condition, x, y)", 3, 3, lambda values, sql: operations.case([(values[0], values[1])], values[2], sql)
    ),
    "DATE_TRUNC": Scalar("DATE_TRUNC('month', time)", 2, 2, times.date_trunc),
}
_CURES = {
    "AVG": "Use SUM(x) / COUNT(x).",
    "COUNT_IF": "Use COUNT(*) FILTER (WHERE condition).",
    "NOW": "A result may not depend on the wall clock; use a column of the record.",
    **dict.fromkeys(("MIN", "MAX", "ARG_MIN", "ARG_MAX"), "The aggregates are SUM and COUNT."),
    **dict.fromkeys(("LEAST", "GREATEST", "SIGN"), "Use CASE."),
    **dict.fromkeys(("FLOOR", "CEIL", "CEILING", "TRUNC"), "Use ROUND or ROUND_EVEN."),
    **dict.fromkeys(("DATE", "DATE_TRUNC", "TIME_BUCKET"), "CAST(x AS DATE) gives the day."),
}


def scalar_named(name: Name) -> Scalar:
    upper = name.text.upper()
    if upper in _SCALARS:
        return _SCALARS[upper]
    known = sorted((*_SCALARS, *AggregateFunction.__members__, "CAST"))
    cure = f" {_CURES[upper]}" if upper in _CURES else did_you_mean(upper, known)
    listing = f" The functions are {', '.join(known)}."
    raise Refusal(name.span, f"The function {name} is not supported.{cure or listing}")


def call_scalar(name: Name, node: exp.Expr, bind: Callable[..., list[Expression]], sql: str) -> Expression:
    if name.folded == "time_bucket" and len(node.expressions) in (2, 3):
        width, time, *rest = node.expressions
        anchor = None if not rest else read_interval(rest[0]) if is_interval(rest[0]) else bind(rest[0])[0]
        return times.time_bucket(read_interval(width), bind(time)[0], anchor, sql)
    scalar = scalar_named(name)
    if not scalar.arguments_min <= len(node.expressions) <= scalar.arguments_max:
        raise Refusal(span_of(node), f"This call has the wrong number of arguments. Write {scalar.usage}.")
    return scalar.build(bind(*node.expressions), sql)
