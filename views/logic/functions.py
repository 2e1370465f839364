"""The functions that give a value."""

from postline.views.faults import did_you_mean
from postline.views.logic import dates, texts
from postline.views.logic.dates import Value
from postline.views.logic.passage import Node, nodes, tokens
from postline.views.logic.texts import Fill
from postline.views.logic.values import NOT_A_VALUE, Values
from postline.views.plan.expressions import Function, Literal
from postline.views.plan.types import BIGINT, TEXT
from postline.views.sql import operations, times
from postline.views.sql.limits import LOGIC_WIDTH_MAX
from postline.views.sql.literals import Mistyped, integer

_SHIFT_MAX = 99_999
_LENGTH_MAX = 1 << 24
TESTS = tuple(f"IS{word}{test}" for test in ("SPACES", "NULL", "NUMERIC", "FOUND") for word in ("", "NOT"))
PARAMETERS = {
    **dict.fromkeys(("CURRENT", "PRIOR", *TESTS), "{field}"),
    **dict.fromkeys(("ISFOUND", "ISNOTFOUND"), "{path}"),
    "ALL": '"text"',
    "REPEAT": '"text", count',
    **dict.fromkeys(("LEFT", "RIGHT"), "text, length"),
    "SUBSTR": "text, start, length",
    "DATE": '"digits", FORMAT',
    **dict.fromkeys(dates.RUN_FUNCTIONS, "[count]"),
    **dict.fromkeys(("Q1", "Q2", "Q3", "Q4"), "[year]"),
    **dict.fromkeys(("DAYSBETWEEN", "MONTHSBETWEEN", "YEARSBETWEEN"), "start, end"),
}


def called(node: Node) -> tuple[str, list[Node]]:
    """A known function's name, and the right number of arguments."""
    name, arguments = tokens(node)[0].upper(), nodes(node)
    if name not in PARAMETERS:
        raise Mistyped(f"Logic Text has no function {name[:40]}.{did_you_mean(name, PARAMETERS)}")
    parameters = PARAMETERS[name]
    if len(arguments) != parameters.count(",") + 1 and (arguments or parameters[0] != "["):
        raise Mistyped(f"This call has the wrong number of arguments. Write {name}({parameters}).")
    return name, arguments


def call(values: Values, node: Node) -> Value | Fill:
    (name, arguments), sql = called(node), str(values.passage.span(node))
    if name in TESTS:
        raise Mistyped(NOT_A_VALUE)
    if name in ("CURRENT", "PRIOR"):
        if (
            arguments[0].data != "reference"
            or nodes(arguments[0])
            or len(names := values.passage.names(arguments[0])) > 1
        ):
            raise Mistyped(f"{name} takes a field of the source, as in {name}({{amount}}).")
        current = dates.plain(values.value(arguments[0]), names[0].text)
        return current if name == "CURRENT" else values.prior(current, node, sql)
    if name in ("ALL", "REPEAT"):
        return _repetition(values, name, arguments)
    if name in ("LEFT", "RIGHT", "SUBSTR"):
        return _piece(values, name, arguments, sql)
    if name == "DATE":
        if arguments[1].data != "word":
            raise Mistyped('Write the format without quotes, as in DATE("20260131", CCYYMMDD).')
        return dates.constant(_text(values, arguments[0]), str(tokens(arguments[1])[0]))
    if name in dates.RUN_FUNCTIONS:
        count = _whole(values, arguments[0], -_SHIFT_MAX, _SHIFT_MAX) if arguments else 0
        today = values.today(node, is_fiscal=name.startswith("FISCAL"))
        return dates.moved(today, dates.RUN_FUNCTIONS[name], count, sql)
    if name.endswith("BETWEEN"):
        start, end = map(values.value, arguments)
        return dates.between(name.removesuffix("SBETWEEN").lower(), start, end, sql)
    if arguments:
        return dates.quarter(int(name[1]), integer(_whole(values, arguments[0], 1, 9999)), sql)
    return dates.quarter(int(name[1]), times.date_part("year", values.today(node), sql), sql)


def _repetition(values: Values, name: str, arguments: list[Node]) -> Value | Fill:
    if not 0 < len(text := _text(values, arguments[0])) <= LOGIC_WIDTH_MAX:
        raise Mistyped(f"{name} repeats 1 to {LOGIC_WIDTH_MAX:,} characters.")
    if name == "ALL":
        return Fill(text)
    return Literal(text * _whole(values, arguments[1], 0, LOGIC_WIDTH_MAX // len(text)), TEXT)


def _piece(values: Values, name: str, arguments: list[Node], sql: str) -> Value:
    text = texts.spelt(values.value(arguments[0]), sql)
    numbers = [_whole(values, argument, 1, _LENGTH_MAX) for argument in arguments[1:]]
    if (given := texts.written(text)) is not None and sum(numbers) - (name == "SUBSTR") > len(given):
        raise Mistyped(f"This reaches outside its text, which has {len(given)} characters.")
    function = Function.SUBSTRING if name == "SUBSTR" else Function[name]
    return operations.call(function, (text, *map(integer, numbers)), TEXT, sql)


def _text(values: Values, node: Node) -> str:
    if (text := texts.written(values.value(node))) is None:
        raise values.passage.refusal(node, "Write this as text in double quotes.")
    return text


def _whole(values: Values, node: Node, least: int, most: int) -> int:
    value = values.value(node)
    count = value.value if isinstance(value, Literal) and value.type == BIGINT else None
    if not isinstance(count, int) or not least <= count <= most:
        raise values.passage.refusal(node, f"Write this as a whole number from {least:,} to {most:,}.")
    return count
