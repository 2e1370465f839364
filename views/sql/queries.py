"""The queries of one statement: unions of SELECTs, and the CTEs and subqueries that those hold."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from sqlglot import exp

from postline.views.plan.derived import references
from postline.views.plan.expressions import Expression
from postline.views.plan.program import Element
from postline.views.sql.limits import BRANCHES_MAX, QUERY_DEPTH_MAX
from postline.views.sql.outputs import Branch
from postline.views.sql.parser import span_of
from postline.views.sql.parts import Parts, draft, grouped
from postline.views.sql.query_binder import QueryBinder
from postline.views.sql.rows import Numbering, Rows
from postline.views.sql.selects import plan_select
from postline.views.sql.source import Abandoned, Refusal
from postline.views.sql.subqueries import bind_subquery
from postline.views.sql.tables import check_ctes
from postline.views.sql.tops import limited, order_by, row_limit
from postline.views.sql.unions import in_common_types, united
from postline.views.sql.unsupported import other_parts, unsupported


def plan_query(query: exp.Expr, parts: Parts) -> list[Branch]:
    """A branch for each SELECT of the query's UNION ALL."""
    for refusal in check_ctes(query):
        parts.catalog.faults.add(refusal.span, str(refusal))
    return _Planner(parts).branches(query, {})


class _Planner:
    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        self._tables: dict[tuple[int, frozenset[tuple[str, int]]], Element | None] = {}  # So a CTE is planned once.
        self._depth = 0

    def table(self, query: exp.Expr, limits: Mapping[str, int]) -> Element:
        ranks = {alias.alias.lower() for alias in query.find_all(exp.Alias) if type(alias.this) is exp.Window}
        limits = {name: limit for name, limit in limits.items() if name in ranks}
        identity = id(query), frozenset(limits.items())
        if identity not in self._tables:
            self._tables[identity] = None
            with self._nested(query):
                branches = self.branches(query, limits)
            self.parts.catalog.check_distinct_names(output.name for output in branches[0].outputs)
            self._tables[identity] = self.parts.add(united(branches))
        if (element := self._tables[identity]) is None:
            raise Abandoned
        return element

    def subquery(self, node: exp.Expr, subject: Expression | None, outer: QueryBinder) -> Expression:
        with self._nested(node):
            return bind_subquery(node, subject, outer)

    @contextmanager
    def _nested(self, query: exp.Expr) -> Iterator[None]:
        if self._depth == QUERY_DEPTH_MAX:
            raise Refusal(span_of(query), f"Queries read one another over {QUERY_DEPTH_MAX} deep. Use a LOCAL VIEW.")
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def branches(self, query: exp.Expr, limits: Mapping[str, int]) -> list[Branch]:
        return self._each(list(self._operands([query], under_distinct=False)), limits)

    def _each(self, nodes: Sequence[exp.Expr], limits: Mapping[str, int]) -> list[Branch]:
        if len(nodes) > BRANCHES_MAX:
            raise Refusal(span_of(nodes[BRANCHES_MAX]), f"A UNION ALL has at most {BRANCHES_MAX} SELECTs. Split it.")
        planned = []
        for node in nodes:
            with self.parts.catalog.faults.recovering():
                planned.append(plan_select(node, self, limits) if type(node) is exp.Select else [self._whole(node)])
        if len(planned) < len(nodes):
            raise Abandoned
        return [branch for branches in planned for branch in branches]

    def _operands(self, nodes: list[exp.Expr], *, under_distinct: bool) -> Iterator[exp.Expr]:
        """The SELECTs, and the unions that must be made whole before their rows join the others."""
        pending = nodes[::-1]
        while pending:
            node = pending.pop()
            if type(node) not in (exp.Select, exp.Subquery, exp.Union):
                raise unsupported(node)
            is_cut = node.args.get("order") or node.args.get("limit")
            if type(node) is exp.Select or is_cut or (node.args.get("distinct") and not under_distinct):
                yield node
            else:
                pending += reversed(self._children(node))

    def _children(self, node: exp.Expr) -> list[exp.Expr]:
        for refusal in other_parts(node, "this", "expression", "distinct", "with_", "order", "limit"):
            self.parts.catalog.faults.add(refusal.span, str(refusal))
        return [node.this, node.expression] if type(node) is exp.Union else [node.this]

    def _whole(self, node: exp.Expr) -> Branch:
        """A UNION without ALL, or one with ORDER BY and LIMIT."""
        limit, is_distinct = row_limit(node), bool(node.args.get("distinct"))
        with self._nested(node):
            branches = self._each(list(self._operands(self._children(node), under_distinct=is_distinct)), {})
        element = self.parts.add(_without_repeats(branches) if is_distinct else united(branches))
        rows = Rows(self.parts, Numbering(), element)
        if is_distinct:
            rows.groups, rows.is_summary = element, True
        outputs = [replace(each, value=value) for each, value in zip(branches[0].outputs, rows.columns, strict=False)]
        branch = Branch(branches[0].span, rows, outputs)
        return limited(branch, order_by(node, outputs, _refuse_key), limit) if limit else branch


def _without_repeats(branches: Sequence[Branch]) -> Element:
    columns = in_common_types(branches)
    every = draft([b.rows.select(values[n] for values in columns) for n, b in enumerate(branches)], None)
    return replace(grouped(every.selects[0], references(every), ()), selects=every.selects)


def _refuse_key(node: exp.Expr) -> Expression:
    raise Refusal(span_of(node), "After a UNION, ORDER BY takes the names or positions of selected columns.")
