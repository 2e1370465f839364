"""The operators, and the functions that have a grammar of their own, by their class in sqlglot."""

from collections.abc import Callable

from sqlglot import exp

from postline.views.plan.expressions import LOCAL_TIME, Expression, Function
from postline.views.plan.types import BIGINT, TEXT, TIMESTAMP
from postline.views.sql import operations, powers, texts, times
from postline.views.sql.conversions import cast, convert, is_time, try_cast
from postline.views.sql.intervals import is_interval, read_interval, unit_named
from postline.views.sql.literals import Mistyped
from postline.views.sql.parser import span_of
from postline.views.sql.type_names import type_named
from postline.views.sql.unsupported import only

Bind = Callable[..., list[Expression]]  # Binds nodes, and gives up if any has a fault.
Builder = Callable[[exp.Expr, Bind, str], Expression]
_ARITHMETIC: dict[type[exp.Expr], Function] = {
    exp.Add: Function.ADD,
    exp.Sub: Function.SUBTRACT,
    exp.Mul: Function.MULTIPLY,
    exp.Div: Function.DIVIDE,
    exp.Mod: Function.MODULO,
}
_ENDS = {"LEADING": (Function.LTRIM,), "TRAILING": (Function.RTRIM,)}


def _of_parts(build: texts.Build, *parts: str) -> Builder:
    """For a node whose parts are all values. The last may be missing."""

    def builder(node: exp.Expr, bind: Bind, sql: str) -> Expression:
        only(node, *parts, "safe")
        return build(bind(*(node.args[part] for part in parts if node.args.get(part))), sql)

    return builder


def _arithmetic(node: exp.Expr, bind: Bind, sql: str) -> Expression:
    only(node, "this", "expression")
    function = _ARITHMETIC[type(node)]
    is_sum = function in (Function.ADD, Function.SUBTRACT)
    if is_sum and is_interval(node.expression):
        return plus_interval(node.this, node.expression, 1 if function is Function.ADD else -1, bind, sql)
    if function is Function.ADD and is_interval(node.this):
        return plus_interval(node.expression, node.this, 1, bind, sql)
    left, right = bind(node.this, node.expression)
    if is_sum and (is_time(left.type) or is_time(right.type)):
        return times.add_or_subtract(function, left, right, sql)
    return operations.arithmetic(function, left, right, sql)


def plus_interval(time: exp.Expr, interval: exp.Expr, sign: int, bind: Bind, sql: str) -> Expression:
    """The interval is a literal, `INTERVAL (n) DAY`, or a literal times a whole number."""
    interval = interval.unnest()
    if type(interval) is exp.Mul:
        count, literal = sorted((interval.this, interval.expression), key=is_interval)
        unit = read_interval(literal)
    elif isinstance(interval, exp.Interval) and not isinstance(interval.this, exp.Literal):
        count, unit = interval.this, unit_named(interval.text("unit"))
    else:
        return times.shifted(bind(time)[0], read_interval(interval) * sign, sql)
    start, how_many = bind(time, count)
    return times.shifted(start, unit * sign, sql, how_many)


def _interval(node: exp.Expr, bind: Bind, sql: str) -> Expression:
    raise Mistyped(
        "An INTERVAL is not a value. Add it to a time, or subtract it from one, as in a < b + INTERVAL '1 hour'."
    )


def _cast(node: exp.Expr, bind: Bind, sql: str) -> Expression:
    only(node, "this", "to", "safe")
    if is_interval(node):
        return _interval(node, bind, sql)
    target = type_named(span_of(node.args["to"]))
    return (try_cast if type(node) is exp.TryCast else cast)(bind(node.this)[0], target, sql)


def _like(node: exp.Expr, bind: Bind, sql: str) -> Expression:
    like, escape = (node.this, bind(node.expression)[0]) if type(node) is exp.Escape else (node, None)
    if type(like) not in (exp.Like, exp.ILike):
        raise Mistyped("ESCAPE follows LIKE or ILIKE.")
    only(like, "this", "expression", "negate")
    text, pattern = bind(like.this, like.expression)
    matches = texts.like(text, pattern, escape, sql, any_case=type(like) is exp.ILike)
    return operations.inverse(matches) if like.args.get("negate") else matches


def _substring(node: exp.Expr, bind: Bind, sql: str) -> Expression:
    if not node.args.get("start"):
        raise Mistyped("This call has the wrong number of arguments. Write SUBSTRING(text, start, [length]).")
    return _of_parts(texts.substring, "this", "start", "length")(node, bind, sql)


def _trim(node: exp.Expr, bind: Bind, sql: str) -> Expression:
    only(node, "this", "expression", "position")
    ends = _ENDS.get(str(node.args.get("position")), (Function.LTRIM, Function.RTRIM))
    return texts.trim(*ends)(bind(*filter(None, (node.this, node.expression))), sql)


def _at_time_zone(node: exp.Expr, bind: Bind, sql: str) -> Expression:
    only(node, "this", "zone", "session_zone")
    time, zone = bind(node.this, node.args["zone"])
    written = node.this
    while type(written) in (exp.Paren, exp.Add, exp.Sub):
        written = written.this
    if type(written) is exp.Cast and time.type == TIMESTAMP:  # As in DuckDB, the type's spelling says which it is.
        if span_of(written.args["to"]).words in (["TIMESTAMP"], ["DATETIME"]):
            time = convert(time, LOCAL_TIME)
        elif not written.args["to"].is_type("date"):
            return times.to_local(time, zone, sql)
    return times.at_time_zone(time, zone, sql)


def _extract(node: exp.Expr, bind: Bind, sql: str) -> Expression:
    only(node, "this", "expression")
    if not (isinstance(node.this, exp.Var) or node.this.is_string):
        raise Mistyped("Write EXTRACT(part FROM time), with a part such as year.")
    source = node.expression.unnest()
    if node.name.lower() == "epoch" and type(source) is exp.Sub and not is_interval(source.expression):
        end, start = map(times.as_time, bind(source.this, source.expression))
        return times.seconds_between(start, end, sql)
    return times.date_part(node.name, bind(node.expression)[0], sql)


SYNTAX: dict[type[exp.Expr], Builder] = {
    **dict.fromkeys(_ARITHMETIC, _arithmetic),
    exp.Interval: _interval,
    exp.IntDiv: _of_parts(lambda pair, sql: operations.divide_whole(pair[0], pair[1], sql), "this", "expression"),
    exp.Pow: _of_parts(powers.power, "this", "expression"),
    **dict.fromkeys((exp.Cast, exp.TryCast), _cast),
    **dict.fromkeys((exp.Like, exp.ILike, exp.Escape), _like),
    exp.DPipe: _of_parts(texts.join, "this", "expression"),
    exp.StrPosition: _of_parts(texts.plain(Function.STRPOS, BIGINT, TEXT, TEXT), "this", "substr"),
    exp.Substring: _substring,
    exp.Trim: _trim,
    exp.AtTimeZone: _at_time_zone,
    exp.Extract: _extract,
}
