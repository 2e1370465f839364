"""A FROM as written: its members, put in the binder's scope, and how each is joined to those before it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from sqlglot import exp

from postline.views.plan.expressions import Expression, Function, Literal
from postline.views.plan.program import Access, Element
from postline.views.plan.types import Kind
from postline.views.sql import operations
from postline.views.sql.conversions import FAULTY, is_faulty
from postline.views.sql.leniency import changes_unrefusably
from postline.views.sql.limits import JOINS_MAX
from postline.views.sql.parser import name_of, span_of, terms
from postline.views.sql.query_binder import QueryBinder
from postline.views.sql.rows import conjuncts
from postline.views.sql.scope import Member
from postline.views.sql.source import Name, Refusal, Span
from postline.views.sql.tables import alias_of, plan_table
from postline.views.sql.tops import column_limits
from postline.views.sql.unsupported import only

_CURES = {
    "NATURAL": "Name the columns with USING.",
    "SEMI": "Use WHERE EXISTS.",
    "ANTI": "Use WHERE NOT EXISTS.",
}


@dataclass
class Joined:
    """A member after the first. `side` is LEFT, RIGHT, FULL or nothing. For an UNNEST, `items` is the list."""

    member: Member
    span: Span
    table_span: Span
    side: str
    is_cross: bool
    is_as_of: bool
    items: Expression | None = None
    conditions: list[Expression] = field(default_factory=lambda: [FAULTY])


@dataclass(frozen=True)
class FromClause:
    first: Member
    joins: list[Joined]


def bind_from(select: exp.Expr, binder: QueryBinder) -> FromClause:
    if not select.args.get("from_") or not select.expressions:
        whole = span_of(select)
        raise Refusal(whole.at(whole.first), "A SELECT needs columns, and FROM with a stream, a window or a view.")
    nodes = select.args.get("joins") or []
    if len(nodes) > JOINS_MAX:
        raise Refusal(span_of(nodes[JOINS_MAX]), f"A SELECT has at most {JOINS_MAX} joins. Move some to a LOCAL VIEW.")
    limits = column_limits(select.args["where"].this if select.args.get("where") else None)
    clause = FromClause(_add_table(select.args["from_"].this, binder, limits), [])
    for node in nodes:
        side, span, items = node.text("side").upper(), span_of(node), None
        if type(node.this) is exp.Unnest:
            member, items = _add_unnest(node.this, binder)
        else:
            on_limits = column_limits(None if side in ("RIGHT", "FULL") else node.args.get("on"))
            member = _add_table(node.this, binder, {} if node.text("method") else limits | on_limits)
        member.merged.update(column.name.lower() for column in node.args.get("using") or ())
        is_cross = span.words[0] == "," or "CROSS" in span.words[:3]  # sqlglot also says so of a JOIN with no ON.
        joined = Joined(member, span, span_of(node.this), side, is_cross, node.text("method").upper() == "ASOF", items)
        with binder.catalog.faults.recovering():
            _check_kind(node, joined, clause)
            joined.conditions = [*_using(node, joined, binder), *_on(node, binder)]
        member.on, member.as_of = joined.conditions, span if joined.is_as_of else None
        member.outer |= side in ("LEFT", "FULL")
        for earlier in binder.scope.members[:-1]:
            earlier.outer |= side in ("RIGHT", "FULL")
        clause.joins.append(joined)
    return clause


def _add_table(node: exp.Expr, binder: QueryBinder, limits: Mapping[str, int]) -> Member:
    """`limits` lets a subquery that ranks its rows keep only those that this query can use."""
    element, alias = None, alias_of(node)
    prefix = f"{alias.folded}."
    with binder.catalog.faults.recovering():
        element = plan_table(node, binder.queries, {name.removeprefix(prefix): n for name, n in limits.items()})
        binder.catalog.spend(len(element.columns), span_of(node))
    member = binder.scope.add(alias, element)
    first = binder.scope.members[0].element
    if element and first and first.is_window and changes_unrefusably(element):
        binder.calls_can_be_null = True
    return member


def _add_unnest(node: exp.Expr, binder: QueryBinder) -> tuple[Member, Expression]:
    """`UNNEST(legs) AS t(leg)` and `UNNEST(legs) AS leg` both name each struct `leg`."""
    only(node, "expressions", "alias")
    span, alias = span_of(node), node.args.get("alias")
    if len(node.expressions) != 1 or not alias or len(alias.columns) > 1:
        raise Refusal(span, "UNNEST takes one list, and a name for its items: UNNEST(legs) AS t(leg).")
    name = Name((alias.columns[0] if alias.columns else alias).name, span)
    items, struct = binder.value(node.expressions[0]), None
    if items.type.kind is Kind.LIST:
        struct = Element(name.text, Access.LOCAL, False, items.type.fields)
    elif not is_faulty(items):
        binder.catalog.faults.add(span, "UNNEST takes a column that is declared STRUCT(...)[].")
    member = binder.scope.add(name, struct)
    member.is_struct = True
    return member, items


def _check_kind(node: exp.Expr, joined: Joined, clause: FromClause) -> None:
    only(node, "this", "on", "using", "side", "kind", "method")
    span, kind = joined.span, node.text("kind").upper()
    for word, supported in ((node.text("method").upper(), ("ASOF",)), (kind, ("INNER", "OUTER", "CROSS"))):
        if word not in ("", *supported) and word in span.words:
            raise Refusal(span, f"{word} JOIN is not supported. {_CURES.get(word, 'Use JOIN, with ON.')}")
    if kind == ("INNER" if joined.side else "OUTER"):
        raise Refusal(span, "This join is neither inner nor outer. Write JOIN or LEFT JOIN.")
    has_condition = bool(node.args.get("on") or node.args.get("using"))
    if joined.is_cross and (has_condition or joined.side or joined.is_as_of):
        raise Refusal(span, "A CROSS JOIN pairs all rows. For anything else, use JOIN with ON.")
    if not joined.is_cross and not has_condition:
        raise Refusal(span, "This join has no condition. Give it ON or USING, or write CROSS JOIN.")
    if joined.side in ("RIGHT", "FULL") and any(earlier.span.words[0] == "," for earlier in clause.joins):
        raise Refusal(span, f"A {joined.side} JOIN cannot follow a comma. Write CROSS JOIN for the comma.")


def _on(node: exp.Expr, binder: QueryBinder) -> Iterator[Expression]:
    for term in terms(node.args["on"]) if node.args.get("on") else ():
        condition = binder.of_one_row(binder.condition(term), span_of(term), "ON")
        if binder.numbering.deferred_in(condition):
            raise Refusal(
                span_of(term),
                "A subquery cannot be used in ON, nor PRIOR or a dated lookup. Move it to WHERE, or JOIN it.",
            )
        yield from conjuncts(condition)


def _using(node: exp.Expr, joined: Joined, binder: QueryBinder) -> Iterator[Expression]:
    """As in DuckDB, the last column of an ASOF JOIN's USING is compared by >=."""
    names = [name_of(identifier) for identifier in node.args.get("using") or ()]
    for name in names:
        right, left = joined.member.resolve(name), binder.scope.find(name)
        if left is None:
            raise Refusal(name.span, f"Nothing before this JOIN has a column {name}. Use ON.")
        function = Function.GREATER_OR_EQUAL if joined.is_as_of and name is names[-1] else Function.EQUAL
        condition = binder.attempt(name.span, partial(operations.compare, function, sql=name.text), left, right)
        if joined.side in ("RIGHT", "FULL") and not is_faulty(condition):
            either = [replace(value, nullable=True) for value in (left, right) if not isinstance(value, Literal)]
            binder.scope.merged[name.folded] = operations.coalesce(either[joined.side == "RIGHT" :], name.text)
        yield condition
