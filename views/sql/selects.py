"""A query as a list of branches, one for each SELECT of its UNION ALL."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlglot import exp

from postline.views.plan.expressions import Expression, Function, columns_read
from postline.views.plan.program import Element
from postline.views.plan.selects import Filter, Lookup, Select
from postline.views.sql import operations
from postline.views.sql.aggregates import Aggregates
from postline.views.sql.binder import Binder, terms
from postline.views.sql.catalog import Catalog
from postline.views.sql.conversions import is_faulty, settle
from postline.views.sql.grouping import Group, group_keys
from postline.views.sql.limits import BRANCHES_MAX, COLUMNS_MAX, JOINS_MAX
from postline.views.sql.lookups import plan_lookup
from postline.views.sql.parser import name_of, span_of
from postline.views.sql.scope import Member, Scope
from postline.views.sql.source import Abandoned, Name, Refusal, Span
from postline.views.sql.unsupported import only, other_parts, unsupported


@dataclass(frozen=True)
class Output:
    """A selected column. A quotient is still a fraction here. `span` leaves the alias out."""

    name: Name
    value: Expression
    span: Span


@dataclass(frozen=True)
class Branch:
    """`outputs` and `having` read the source's row, extended by the steps, and the binder's aggregates."""

    span: Span
    source: Element
    steps: tuple[Filter | Lookup, ...]
    outputs: list[Output]
    group: Group | None
    having: Expression | None
    binder: Binder

    def select(self, columns: list[Expression]) -> Select:
        return Select(self.source.name, self.steps, tuple(columns))


def names_read(query: exp.Expr) -> list[Name]:
    return [Name(table.name, span_of(table)) for table in query.find_all(exp.Table, bfs=False)]


def plan_branches(query: exp.Expr, catalog: Catalog) -> list[Branch]:
    nodes = list(_selects(query, catalog))
    if len(nodes) > BRANCHES_MAX:
        raise Refusal(span_of(nodes[BRANCHES_MAX]), f"A UNION ALL has at most {BRANCHES_MAX} SELECTs. Split it.")
    branches = []
    for node in nodes:
        with catalog.faults.recovering():
            branches.append(_plan_branch(node, catalog))
    if len(branches) < len(nodes):
        raise Abandoned
    return branches


def _selects(query: exp.Expr, catalog: Catalog) -> Iterator[exp.Expr]:
    pending = [query]
    while pending:
        node = pending.pop()
        if node.args.get("with_"):
            only(node, *(part for part in node.args if part != "with_"))  # Its names would all be unknown.
        if type(node) is exp.Select:
            refusals = other_parts(node, "expressions", "from_", "joins", "where", "group", "having")
            yield node
        elif type(node) is exp.Subquery:
            refusals = other_parts(node, "this")
            pending.append(node.this)
        elif type(node) is exp.Union:
            refusals = other_parts(node, "this", "expression", "distinct")
            if node.args.get("distinct"):
                span = span_of(node.expression).keyword_before("UNION")
                refusals.append(Refusal(span, "UNION without ALL is not supported. Use UNION ALL."))
            pending += (node.expression, node.this)
        else:
            raise unsupported(node)
        for refusal in refusals:
            catalog.faults.add(refusal.span, str(refusal))


def _plan_branch(node: exp.Expr, catalog: Catalog) -> Branch:
    whole = span_of(node)
    span = whole.at(whole.first)
    if not node.args.get("from_") or not node.expressions:
        raise Refusal(span, "A SELECT needs columns, and FROM with a stream, a window or a view.")
    joins = node.args.get("joins") or []
    if len(joins) > JOINS_MAX:
        raise Refusal(span_of(joins[JOINS_MAX]), f"A SELECT has at most {JOINS_MAX} joins. Move some to a LOCAL VIEW.")
    group_by, having = node.args.get("group"), node.args.get("having")
    binder = Binder(catalog, Scope(), Aggregates(in_check=False))
    source = _add_member(node.args["from_"].this, binder, outer=False).element
    lookups = []
    for join in joins:
        member = _add_member(join.this, binder, outer=join.text("side").upper() == "LEFT")
        member.merged.update(column.name.lower() for column in join.args.get("using") or ())
        with catalog.faults.recovering():
            lookups.append(plan_lookup(join, member, binder))
    conditions = list(terms(node.args["where"].this)) if node.args.get("where") else []

    binder.saw_aggregate = False
    binder.aggregates.has_keys = _has_keys(node)
    outputs = _plan_outputs(node, binder)
    is_grouped = bool(group_by or having or binder.saw_aggregate)
    filters = [binder.without_aggregate(binder.condition(term), span_of(term), "WHERE") for term in conditions]
    keys = list(group_keys(group_by, binder, [settle(output.value) for output in outputs]))
    binder.group_keys = keys
    kept = binder.condition(having.this) if having else None
    if source is None:
        raise Abandoned
    steps = _order_steps(filters, lookups, len(source.columns))
    return Branch(span, source, steps, outputs, Group(keys, binder) if is_grouped else None, kept, binder)


def _has_keys(select: exp.Expr) -> bool:
    """Known before binding, because whether a SUM can be NULL decides that of whatever is computed from it."""
    group_by = select.args.get("group")
    if group_by is None:
        return False
    if not group_by.args.get("all"):
        return any(type(item) is not exp.Tuple or item.expressions for item in group_by.expressions)
    aliases = set()
    for item in select.expressions:
        if type(column := item.unalias()) is exp.Column and column.name.lower() not in aliases:
            return True
        aliases.add(item.alias.lower())
    return False


def _add_member(table: exp.Expr, binder: Binder, *, outer: bool) -> Member:
    if type(table) is not exp.Table:
        raise unsupported(table)
    span = span_of(table)
    if not isinstance(table.this, exp.Identifier):
        raise Refusal(span, f"{span.at(span.first)} is not supported in FROM. Name a stream, a window or a view.")
    only(table, "this", "alias")
    name = alias = Name(table.name, span.at(span.first))
    if table.args.get("alias"):
        only(table.args["alias"], "this")
        alias = Name(table.alias, span.at(span.last))
    element = None
    with binder.catalog.faults.recovering():
        element = binder.catalog.find(name)
        binder.catalog.spend(len(element.columns), span)
    return binder.scope.add(alias, element, outer=outer)


def _plan_outputs(select: exp.Expr, binder: Binder) -> list[Output]:
    outputs: list[Output] = []
    for item in select.expressions:
        node = item.this if type(item) is exp.Alias else item
        span = span_of(node)
        if type(item) is exp.Star or (type(item) is exp.Column and type(item.this) is exp.Star):
            table = item.args.get("table")
            only(item, *(("this", "table") if table else ()))
            only(item.this if table else item)
            for text, reference in binder.scope.expand(Name(table.name, span) if table else None):
                outputs.append(Output(Name(text, span), binder.mention(reference, span, text), span))
        else:
            value = binder.value(node)
            outputs.append(Output(_output_name(item, value, binder), value, span))
            if type(item) is exp.Alias:
                binder.aliases[item.alias.lower()] = value
        if len(outputs) > COLUMNS_MAX:
            raise Refusal(span, f"A SELECT has at most {COLUMNS_MAX:,} columns. Split it.")
    return outputs


def _output_name(item: exp.Expr, value: Expression, binder: Binder) -> Name:
    if type(item) is exp.Alias:
        return name_of(item.args["alias"])
    span = span_of(item)
    if type(column := item.unnest()) is exp.Column:
        return Name(binder.scope.spelling(column.name, column.table), span)
    if is_faulty(value):
        return Name(f"column {span.first}", span)
    return Name(item.sql("duckdb", copy=False, comments=False, normalize_functions="lower"), span)


def _order_steps(filters: list[Expression], lookups: list[Lookup], width: int) -> tuple[Filter | Lookup, ...]:
    """Terms on the source's own columns go first, so that a record which they leave out is never parked."""
    early: list[Expression] = []
    late: list[Expression] = []
    for term in filters:
        if not is_faulty(term):
            (early if all(index < width for index in columns_read(term)) else late).append(term)
    before, after = ([Filter(operations.logic(Function.AND, part))] if part else [] for part in (early, late))
    return (*before, *lookups, *after)
