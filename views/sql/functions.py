"""The scalar functions that a program can call by name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from sqlglot import exp

from postline.views.faults import did_you_mean
from postline.views.plan.expressions import Expression, Function
from postline.views.plan.selects import AggregateFunction
from postline.views.plan.types import BIGINT, BOOLEAN, DATE, TEXT, Type
from postline.views.sql import operations, powers, texts, time_formats, times
from postline.views.sql.conversions import cast
from postline.views.sql.intervals import is_interval, read_interval
from postline.views.sql.limits import EXPRESSION_SIZE_MAX
from postline.views.sql.operations import quoted_text
from postline.views.sql.parser import span_of
from postline.views.sql.source import Name, Refusal
from postline.views.sql.syntax import Bind, plus_interval
from postline.views.sql.texts import Build


@dataclass(frozen=True)
class Signature:
    """The parameters are as a message shows them. One in brackets may be left out, and `...` stands for any more."""

    parameters: str

    def takes(self, count: int) -> bool:
        names = self.parameters.split(", ")
        needed = sum(name[0] not in "[." for name in names)
        return needed <= count <= (EXPRESSION_SIZE_MAX if names[-1] == "..." else len(names))


@dataclass(frozen=True)
class Scalar(Signature):
    build: Build


@dataclass(frozen=True)
class OfIntervals(Signature):
    """It reads its arguments as they were written, since an INTERVAL is not a value."""

    read: Callable[[list[exp.Expr], Bind, str], Expression]


def _unary(parameter: str, build: Callable[[Expression, str], Expression]) -> Scalar:
    return Scalar(parameter, lambda values, sql: build(values[0], sql))


def _binary(build: Callable[[Expression, Expression, str], Expression]) -> Scalar:
    return Scalar("x, y", lambda values, sql: build(values[0], values[1], sql))


def _of_text(function: Function, result: Type, **parameters: Type) -> Scalar:
    return Scalar(", ".join(parameters), texts.plain(function, result, *parameters.values()))


def _time_bucket(nodes: list[exp.Expr], bind: Bind, sql: str) -> Expression:
    width, time, *rest = nodes
    anchor = None if not rest else read_interval(rest[0]) if is_interval(rest[0]) else bind(rest[0])[0]
    return times.time_bucket(read_interval(width), bind(time)[0], anchor, sql)


_NUMBERS = {
    "ABS": _unary("x", operations.absolute),
    "SIGN": _unary("x", operations.sign),
    "ROUND": Scalar("x, [places]", partial(operations.rounded, Function.ROUND)),
    "ROUND_EVEN": Scalar("x, [places]", partial(operations.rounded, Function.ROUND_EVEN)),
    "TRUNC": Scalar("x, [places]", partial(operations.rounded, Function.TRUNC)),
    "FLOOR": Scalar("x", partial(operations.rounded, Function.FLOOR)),
    "CEIL CEILING": Scalar("x", partial(operations.rounded, Function.CEIL)),
    "MOD": _binary(partial(operations.arithmetic, Function.MODULO)),
    "POWER POW": Scalar("x, y", powers.power),
    "SQRT": Scalar("x", partial(powers.of_doubles, Function.SQRT)),
    "LN": Scalar("x", partial(powers.of_doubles, Function.LN)),
    "LOG10": Scalar("x", partial(powers.of_doubles, Function.LOG10)),
    "EXP": Scalar("x", partial(powers.of_doubles, Function.EXP)),
}
_CHOICES = {
    "COALESCE": Scalar("x, ...", operations.coalesce),
    "IFNULL": Scalar("x, y", operations.coalesce),
    "NULLIF": _binary(operations.null_if),
    "IF": Scalar("condition, x, y", lambda values, sql: operations.case([(values[0], values[1])], values[2], sql)),
    "TRY": _unary("x", operations.tried),
    "GREATEST": Scalar("x, ...", partial(operations.extreme, Function.GREATEST)),
    "LEAST": Scalar("x, ...", partial(operations.extreme, Function.LEAST)),
}
_TEXTS = {
    "CONCAT": Scalar("x, ...", texts.concat),
    "LENGTH LEN CHAR_LENGTH": _of_text(Function.LENGTH, BIGINT, text=TEXT),
    "UPPER": _of_text(Function.UPPER, TEXT, text=TEXT),
    "LOWER": _of_text(Function.LOWER, TEXT, text=TEXT),
    "LTRIM": Scalar("text, [characters]", texts.trim(Function.LTRIM)),
    "RTRIM": Scalar("text, [characters]", texts.trim(Function.RTRIM)),
    "SUBSTR": Scalar("text, start, [length]", texts.substring),
    "LEFT": _of_text(Function.LEFT, TEXT, text=TEXT, length=BIGINT),
    "RIGHT": _of_text(Function.RIGHT, TEXT, text=TEXT, length=BIGINT),
    "LPAD": _of_text(Function.LPAD, TEXT, text=TEXT, length=BIGINT, filler=TEXT),
    "RPAD": _of_text(Function.RPAD, TEXT, text=TEXT, length=BIGINT, filler=TEXT),
    "REPLACE": _of_text(Function.REPLACE, TEXT, text=TEXT, old=TEXT, new=TEXT),
    "SPLIT_PART": _of_text(Function.SPLIT_PART, TEXT, text=TEXT, separator=TEXT, number=BIGINT),
    "STRPOS INSTR": _of_text(Function.STRPOS, BIGINT, text=TEXT, wanted=TEXT),
    "CONTAINS": _of_text(Function.CONTAINS, BOOLEAN, text=TEXT, wanted=TEXT),
    "STARTS_WITH": _of_text(Function.STARTS_WITH, BOOLEAN, text=TEXT, wanted=TEXT),
    "ENDS_WITH": _of_text(Function.ENDS_WITH, BOOLEAN, text=TEXT, wanted=TEXT),
}
_TIMES: dict[str, Scalar | OfIntervals] = {
    **{name.upper(): _unary("time", partial(times.date_part, name)) for name in times.PART_NAMES},
    "DATE_PART DATEPART": Scalar(
        "'part', time", lambda values, sql: times.date_part(quoted_text(values[0], "part", "year"), values[1], sql)
    ),
    "DATE_TRUNC DATETRUNC": Scalar("'unit', time", times.date_trunc),
    "DATE_DIFF DATEDIFF": Scalar("'unit', start, end", times.date_diff),
    "DATE_ADD": OfIntervals("time, interval", lambda nodes, bind, sql: plus_interval(nodes[0], nodes[1], 1, bind, sql)),
    "TIME_BUCKET": OfIntervals("interval, time, [origin or offset or zone]", _time_bucket),
    "LAST_DAY": Scalar("time", times.last_day),
    "MAKE_DATE": Scalar("year, month, day", times.make_date),
    "DATE": _unary("time", lambda value, sql: cast(value, DATE, sql)),
    "TIMEZONE": Scalar("'zone', time", lambda values, sql: times.at_time_zone(values[1], values[0], sql)),
    "EPOCH_MS": _unary("x", times.epoch_ms),
    "EPOCH_US": _unary("time", partial(times.since_1970, "microsecond")),
    "TO_TIMESTAMP": _unary("seconds", times.to_timestamp),
    "STRFTIME": Scalar("time, 'format'", time_formats.strftime),
    "DAYNAME": _unary("time", lambda value, sql: time_formats.formatted(value, "%A", sql)),
    "MONTHNAME": _unary("time", lambda value, sql: time_formats.formatted(value, "%B", sql)),
}
SCALARS = {name: scalar for names, scalar in (_NUMBERS | _CHOICES | _TEXTS | _TIMES).items() for name in names.split()}
_WITH_GRAMMAR = ("CAST", "TRY_CAST", "EXTRACT", "POSITION", "SUBSTRING", "TRIM")
_CURES = {
    "COUNT_IF": "Use COUNT(*) FILTER (WHERE condition).",
    "LOG": "Use LOG10 or LN.",
    "CONCAT_WS": "Use CONCAT or ||.",
    "STRPTIME": "CAST text in ISO 8601, or use MAKE_DATE.",
    **dict.fromkeys(("AGE", "DATE_SUB"), "Use DATE_DIFF, or subtract an INTERVAL."),
    **dict.fromkeys(("NOW", "TODAY"), "A result may not depend on the wall clock; use a column of the record."),
    **dict.fromkeys(("RANDOM", "UUID"), "A result depends only on the records; send the value as a field."),
    **dict.fromkeys(("REGEXP_MATCHES", "REGEXP_EXTRACT", "REGEXP_REPLACE"), "Use LIKE, SPLIT_PART or REPLACE."),
}


def scalar_named(name: Name) -> Scalar | OfIntervals:
    upper = name.text.upper()
    if upper in SCALARS:
        return SCALARS[upper]
    known = sorted((*SCALARS, *AggregateFunction.__members__, *_WITH_GRAMMAR))
    cure = f" {_CURES[upper]}" if upper in _CURES else did_you_mean(upper, known)
    raise Refusal(name.span, f"The function {name} is not supported.{cure or ' See docs/functions.md.'}")


def call_scalar(name: Name, node: exp.Expr, bind: Bind, sql: str) -> Expression:
    scalar = scalar_named(name)
    if not scalar.takes(len(node.expressions)):
        usage = f"{name.text.upper()}({scalar.parameters})"
        raise Refusal(span_of(node), f"This call has the wrong number of arguments. Write {usage}.")
    if isinstance(scalar, OfIntervals):
        return scalar.read(node.expressions, bind, sql)
    return scalar.build(bind(*node.expressions), sql)
