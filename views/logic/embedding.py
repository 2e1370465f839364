"""A call of `logic`. What its text holds, and where the call stands, say which of SAFR's five contexts it is."""

from sqlglot import exp

from postline.views.faults import did_you_mean
from postline.views.logic import dates
from postline.views.logic.columns import fitted
from postline.views.logic.parser import parse, words
from postline.views.logic.passage import Node, Passage, tokens
from postline.views.logic.statements import OwnColumn, Statements
from postline.views.logic.values import Calendar
from postline.views.plan.expressions import Expression, Literal
from postline.views.plan.types import BIGINT, DIGITS_MAX
from postline.views.sql.binder import Binder
from postline.views.sql.limits import LOGIC_WIDTH_MAX
from postline.views.sql.literals import Mistyped
from postline.views.sql.parser import span_of
from postline.views.sql.selection import Shape, Stage
from postline.views.sql.source import Refusal, Span
from postline.views.sql.syntax import Bind
from postline.views.sql.unsupported import only

_STAGES: dict[type, Stage] = {exp.Where: Stage.FILTER, exp.Select: Stage.COLUMN, exp.Qualify: Stage.OUTPUT}
_OPTIONS = ("width", "places", "run_date", "fiscal_date")
_OF_A_COLUMN = ("", "width", "places")  # The first stands for the value that the column starts with.


def bind_logic(call: exp.Expr, binder: Binder, bind: Bind) -> Expression:
    only(call, "this", "expressions")
    passage, options, sql = _passage(call), _options(call), str(span_of(call))
    block, stage = parse(passage), _stage(call)
    skips, is_column = _survey(block, passage, stage)
    if (select := call.parent_select) and select.parent:
        for write in block.find_data("write"):
            raise passage.refusal(write, "WRITE stands only in a statement's one SELECT. Make this a LOCAL VIEW.")
    for name, node in options.items():
        if name in _OF_A_COLUMN and not is_column:
            raise Refusal(span_of(node), "This belongs to column logic, and the text assigns no COLUMN. Leave it out.")
    given = dict(zip(options, bind(*options.values()), strict=True))
    shape = Shape(_count(given, "width", 1, LOGIC_WIDTH_MAX), _count(given, "places", 0, DIGITS_MAX))
    if shape.width is not None and shape.places is not None:
        raise Mistyped("A column is text of some width, or a number of some places. Give one of the two.")
    run_date, fiscal_date = (dates.as_day(given[name], sql) if name in given else None for name in _OPTIONS[2:])
    own = OwnColumn(shape, fitted(given[""], shape, sql) if "" in given else None)
    statements = Statements(binder, passage, Calendar(run_date, fiscal_date), own, stage, skips=skips)
    statements.run(block)
    if stage is Stage.COLUMN:
        binder.selection.shape = shape
    return statements.column() if is_column else statements.keeps


def words_of(text: Span) -> str:
    """The quoted text of a call that compiled, less its comments and layout."""
    return " ".join(words(_between_quotes(text).text))


def _passage(call: exp.Expr) -> Passage:
    first = call.expressions[0] if call.expressions else call
    if type(first) is not exp.RawString or not span_of(first).text.startswith("$"):
        raise Refusal(span_of(first), "Logic Text goes between dollar quotes: logic($$ ... $$).")
    return _between_quotes(span_of(first))


def _between_quotes(text: Span) -> Passage:
    token = text.tokens[0]
    quote = text.source.raw(token).index("$", 1) + 1
    return Passage(text.source, token.start + quote, token.end + 1 - quote)


def _options(call: exp.Expr) -> dict[str, exp.Expr]:
    options: dict[str, exp.Expr] = {}
    for position, node in enumerate(call.expressions[1:]):
        is_named = type(node) in (exp.PropertyEQ, exp.Kwarg)
        name = node.this.name.lower() if is_named else ""
        if name in options or (name not in _OPTIONS and (is_named or position)):
            cure = did_you_mean(name, set(_OPTIONS) - set(options))
            usage = "the column's value, and then width, places, run_date or fiscal_date, each once and with :="
            raise Refusal(span_of(node), f"After its text, logic takes {usage}.{cure}")
        options[name] = node.expression if is_named else node
    return options


def _count(given: dict[str, Expression], name: str, least: int, most: int) -> int | None:
    if (value := given.get(name)) is None:
        return None
    count = value.value if isinstance(value, Literal) and value.type == BIGINT else None
    if not isinstance(count, int) or not least <= count <= most:
        raise Mistyped(f"Write {name} as a whole number from {least} to {most:,}.")
    return count


def _stage(call: exp.Expr) -> Stage | None:
    """None if the call is only a part of a column or a clause, and so may do nothing but give its value."""
    parent = call.parent
    while parent and type(parent) in (exp.Alias, exp.Paren):
        parent = parent.parent
    is_of_aggregate = parent is not None and type(parent.parent) is exp.Filter and type(parent) is exp.Where
    return None if is_of_aggregate else _STAGES.get(type(parent))


def _survey(block: Node, passage: Passage, stage: Stage | None) -> tuple[bool, bool]:
    """Refuse statements that do not belong here. Says whether its leaves are SKIPs, and whether it is column logic."""
    statements = sorted(
        (node for node in block.iter_subtrees() if node.data in ("verdict", "assignment", "write")),
        key=lambda node: node.meta.start_pos,
    )
    verdicts = [tokens(node)[0] for node in statements if node.data == "verdict"]
    targets = [tokens(node)[-2] for node in statements if node.data == "assignment"]
    skips = bool(verdicts) and verdicts[0].type.startswith("SKIP")
    for verdict in verdicts:
        if verdict.type.startswith("SKIP") != skips:
            cure = "A record that reaches neither gets the other, so leave this branch out."
            raise passage.refusal(verdict, f"A filter has SELECTs or SKIPs, not both. {cure}")
    for target in targets:
        if verdicts:
            raise passage.refusal(target, "A filter cannot assign. Give the column a logic() of its own.")
        if target.type == "COLUMN" and stage in (Stage.FILTER, Stage.OUTPUT):
            cure = "Use SELECTIF or SKIPIF." if stage is Stage.FILTER else "In output logic, use COL.n."
            raise passage.refusal(target, f"COLUMN is assigned only in a column's logic. {cure}")
        if target.type == "COL" and stage not in (Stage.COLUMN, Stage.OUTPUT):
            raise passage.refusal(target, "COL.n is assigned only by a logic() that is a whole column, or a QUALIFY.")
    for write in (node for node in statements if node.data == "write"):
        if verdicts and stage is not Stage.FILTER:
            raise passage.refusal(write, "Only a filter that is the whole WHERE can WRITE. Elsewhere, use IF.")
    return skips, not verdicts and (stage is Stage.COLUMN or any(target.type == "COLUMN" for target in targets))
