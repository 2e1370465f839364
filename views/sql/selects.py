"""One SELECT, bound whole and then lowered clause by clause to a flat branch over the parts that it needs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sqlglot import exp

from postline.views.plan.expressions import Expression, Literal
from postline.views.plan.program import Top
from postline.views.sql.aggregate_calls import is_aggregate
from postline.views.sql.conversions import settle
from postline.views.sql.from_clause import bind_from
from postline.views.sql.grouping import SUBTOTALS, bind_group_by, fold, group_rows
from postline.views.sql.joins import plan_rows
from postline.views.sql.outputs import Branch, bind_outputs, bind_where, holds_aggregate, own_nodes, with_values
from postline.views.sql.parser import span_of
from postline.views.sql.query_binder import Queries, QueryBinder, Rank, RunningTotal
from postline.views.sql.rewrites import rewritten_order
from postline.views.sql.rows import Rows, conjuncts
from postline.views.sql.source import Refusal
from postline.views.sql.tops import PLACE, limited, order_by, ranked, row_limit, upper_bound
from postline.views.sql.unsupported import other_parts
from postline.views.sql.writes import plan_filter_writes, plan_writes

_CLAUSES = ("with_", "distinct", "expressions", "from_", "joins", "where", "group", "having", "qualify")


def plan_select(node: exp.Expr, queries: Queries, limits: Mapping[str, int]) -> list[Branch]:
    """One branch, unless it has WRITEs. Of the columns that `limits` names, no greater value is needed."""
    whole, binder, limit = span_of(node), QueryBinder(queries), None
    span, faults = whole.at(whole.first), binder.catalog.faults
    distinct = node.args.get("distinct")
    for refusal in (*other_parts(node, *_CLAUSES, "order", "limit"), *(other_parts(distinct) if distinct else ())):
        faults.add(refusal.span, str(refusal))
    with faults.recovering():
        limit = row_limit(node)
    clause = bind_from(node, binder)
    _foresee_nulls(node, binder)
    outputs = bind_outputs(node, binder)
    is_grouped = bool(node.args.get("group") or node.args.get("having") or binder.saw_aggregate)
    where = bind_where(node, binder)
    group_by = bind_group_by(node.args.get("group"), binder, [settle(output.value) for output in outputs])
    for deferred in binder.numbering.deferred_in(*group_by.keys):
        if isinstance(deferred, RunningTotal | Rank):
            raise Refusal(binder.numbering.spans[deferred], "OVER cannot be a key. Compute it in a subquery.")
    binder.group_keys = list(group_by.keys) if is_grouped else None
    binder.saw_aggregate = False
    having, qualify = (_condition(node.args.get(part), binder) for part in ("having", "qualify"))
    outputs = with_values(outputs, [column.value for column in binder.selection.columns])  # After output logic.
    order = order_by(node, outputs, binder.value) if limit else ()
    is_grouped |= binder.saw_aggregate

    rows = plan_rows(clause, where, binder)
    if writes := plan_filter_writes(clause, binder):
        if is_grouped or distinct or limit:
            raise Refusal(writes[0].span, "WRITE makes records one at a time. Group or rank them in a second view.")
        return plan_writes(writes, Branch(span, rows, outputs), qualify)
    if is_grouped:
        rows = group_rows(rows, group_by, binder.aggregates, span)
        rows.filter(having)
    values = [*(output.value for output in outputs), *(key.value for key in order)]
    values = [settle(value) if settle(value) in rows.computed else value for value in values]  # A quotient as a key.
    bounds = {output.value: limits[output.name.folded] for output in outputs if output.name.folded in limits}
    rows, values = _qualified(rows, qualify, values, {} if limit else bounds)  # LIMIT chooses among all the rows.
    branch = Branch(span, rows, with_values(outputs, values))
    order = tuple(replace(key, value=value) for key, value in zip(order, values[len(outputs) :], strict=True))
    if distinct:
        before, branch = [settle(output.value) for output in branch.outputs], distinct_rows(branch)
        if any(key.value not in before for key in order):
            raise Refusal(span_of(node.args["order"]), "Under DISTINCT, ORDER BY takes only selected columns.")
        order = rewritten_order(order, lambda value: branch.outputs[before.index(value)].value)
    return [limited(branch, order, limit) if limit else branch]


def distinct_rows(branch: Branch) -> Branch:
    values = [settle(output.value) for output in branch.outputs]
    keys = list(dict.fromkeys(values))
    groups = fold(branch.rows, keys, ())
    values = [value if isinstance(value, Literal) else groups.columns[keys.index(value)] for value in values]
    return Branch(branch.span, groups, with_values(branch.outputs, values))


def _condition(clause: exp.Expr | None, binder: QueryBinder) -> list[Expression]:
    return conjuncts(binder.condition(clause.this)) if clause else []


def _qualified(
    rows: Rows, terms: Sequence[Expression], values: Sequence[Expression], bounds: Mapping[Expression, int]
) -> tuple[Rows, list[Expression]]:
    """The rows that pass QUALIFY, and the values as they read those. Each OVER sees the rows that fail it too."""
    top, numbering = None, rows.numbering
    for rank in (each for each in numbering.deferred_in(*terms, *values) if isinstance(each, Rank)):
        [place] = numbering.results[rank]
        found = {term: bound for term in terms if (bound := upper_bound(term, place))}
        if lasts := [*(last for last, _ in found.values()), *([bounds[place]] if place in bounds else [])]:
            partition, order = tuple(map(rows.read, rank.partition)), rewritten_order(rank.order, rows.read)
            top = Top(partition, order, max(1, min(lasts)))
            terms = [term for term in terms if term not in found or not found[term][1]]
            rows.computed[place] = PLACE
            break
    read = list(map(rows.read, (*values, *terms)))
    if top:
        rows, read = ranked(rows, top, read)
    rows.keep(read[len(values) :])
    return rows, read[: len(values)]


def _foresee_nulls(select: exp.Expr, binder: QueryBinder) -> None:
    """Settled before binding, because whether a value can be NULL decides what is made of whatever reads it."""
    group_by, source = select.args.get("group"), binder.scope.members[0].element
    has_keys = group_by is not None and _has_keys(select, group_by)
    has_subtotals = group_by is not None and any(type(item) in SUBTOTALS for item in group_by.expressions)
    is_grouped = bool(group_by or select.args.get("having") or holds_aggregate(select))
    clauses = [*select.expressions, *filter(None, map(select.args.get, ("where", "having", "qualify")))]
    joins_subquery = (is_grouped or bool(source and source.is_window)) and any(c.find(exp.Select) for c in clauses)
    binder.calls_can_be_null |= has_subtotals or joins_subquery or (is_grouped and not has_keys)
    binder.aggregates.sums_can_be_null = binder.calls_can_be_null
    for member in binder.scope.members:
        member.outer |= has_subtotals


def _has_keys(select: exp.Expr, group_by: exp.Expr) -> bool:
    if not group_by.args.get("all"):
        return any(type(item) is not exp.Tuple or item.expressions for item in group_by.expressions)
    aliases: set[str] = set()
    for item in select.expressions:
        names = {node.name.lower() for node in own_nodes(item) if type(node) is exp.Column}
        if names and names.isdisjoint(aliases) and not any(map(is_aggregate, own_nodes(item))):
            return True
        aliases.add(item.alias.lower())
    return False
