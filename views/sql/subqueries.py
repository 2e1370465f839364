"""EXISTS, IN and scalar subqueries, each as a value computed from aggregates of the subquery's rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sqlglot import exp

from postline.views.plan.expressions import Call, ColumnRef, Expression, Function, columns_read
from postline.views.plan.selects import AggregateFunction, SortKey, values_of
from postline.views.sql import operations
from postline.views.sql.aggregates import Aggregates, Use
from postline.views.sql.conversions import NULL, is_faulty
from postline.views.sql.from_clause import FromClause, bind_from
from postline.views.sql.joins import plan_rows
from postline.views.sql.literals import integer
from postline.views.sql.outputs import bind_outputs, bind_where, holds_aggregate, own_nodes
from postline.views.sql.parser import span_of
from postline.views.sql.probes import Probe
from postline.views.sql.query_binder import QueryBinder
from postline.views.sql.rewrites import substituted
from postline.views.sql.source import Abandoned, Name, Refusal
from postline.views.sql.tops import order_by, row_limit
from postline.views.sql.unsupported import only, other_parts

_PLAIN = ("expressions", "from_", "joins", "where", "with_")


def bind_subquery(node: exp.Expr, subject: Expression | None, outer: QueryBinder) -> Expression:
    query = node.args["query"] if subject else node
    if type(node) is exp.Exists:
        only(node, "this")
        query = node.this
    while type(query) is exp.Subquery and not other_parts(query, "this"):
        query = query.this
    subquery = _Subquery(query, outer, node)
    if type(node) is exp.Exists:
        return subquery.any_row()
    if len(subquery.values) != 1:
        raise Refusal(subquery.span, f"This subquery has {len(subquery.values)} columns. Select one.")
    return subquery.holds(subject, _only_truth_counts(node)) if subject else subquery.scalar()


def _only_truth_counts(node: exp.Expr) -> bool:
    """Whether NULL does what FALSE does."""
    while type(node.parent) in (exp.And, exp.Or, exp.Paren) and node.parent:
        node = node.parent
    return type(node.parent) in (exp.Where, exp.Having)


class _Subquery:
    """Only a SELECT of FROM and WHERE can read the outer query's columns. Any other is a part, and is read whole."""

    def __init__(self, query: exp.Expr, outer: QueryBinder, node: exp.Expr) -> None:
        self.span, self._sql, self._outer = span_of(node), str(span_of(node)), outer
        self._binder = binder = QueryBinder(outer.queries, outer)
        self._start = binder.numbering.count  # The outer query's columns have lower numbers.
        self._order: tuple[SortKey, ...] = ()
        terms: list[Expression] = []
        if _is_plain(query, type(node) is exp.Subquery):
            clause = bind_from(query, binder)
            outputs = bind_outputs(query, binder)
            self.values = [output.value for output in outputs]
            terms = bind_where(query, binder)
            if query.args.get("order"):
                self._order = order_by(query, outputs, binder.value)
        else:
            _refuse_correlation(query, outer)
            clause = FromClause(binder.scope.add(Name("subquery", self.span), outer.queries.table(query, {})), [])
            self.values = [value for _, value in binder.scope.expand(None)]
        if is_faulty(*self.values, *terms, *(key.value for key in self._order)):
            raise Abandoned
        self._terms = [term for term in terms if self._reaches_out(term)]
        self._rows = plan_rows(clause, [term for term in terms if term not in self._terms], binder)

    def _reaches_out(self, value: Expression) -> bool:
        return any(0 <= index < self._start for index in self._binder.numbering.roots(value))

    def _outer_columns(self, value: Expression) -> list[Expression]:
        if isinstance(value, Call):
            return [column for argument in value.arguments for column in self._outer_columns(argument)]
        return [value] if isinstance(value, ColumnRef) and value.index < self._start else []

    def any_row(self) -> Expression:
        return self._probe(lambda totals: self._is_positive(totals.count(Use((), self._sql))))

    def holds(self, subject: Expression, only_truth_counts: bool) -> Expression:
        [value] = self.values
        equal = operations.compare(Function.EQUAL, subject, value, self._sql)
        found = self._probe(lambda totals: self._is_positive(totals.count(Use((), self._sql))), [equal])
        if only_truth_counts or not equal.nullable:
            return found

        def is_unknown(totals: Aggregates) -> Expression:
            count = totals.count(Use((), self._sql))
            has_null = operations.compare(Function.GREATER, count, totals.count(Use([value], self._sql)), self._sql)
            is_null = operations.logic(Function.AND, (operations.is_null(subject), self._is_positive(count)))
            return operations.logic(Function.OR, (has_null, is_null))

        return operations.case([(found, operations.TRUE), (self._probe(is_unknown), NULL)], operations.FALSE, self._sql)

    def scalar(self) -> Expression:
        [value] = self.values
        if not self._binder.saw_aggregate:
            use = Use([value], self._sql, order=self._order)
            return self._probe(lambda totals: totals.first(use), needs_one_row=not self._order)
        if self._binder.aggregates.levels or any(index >= self._start for index in columns_read(value)):
            raise Refusal(self.span, "This subquery selects a column outside its aggregates. Put it in one.")
        return self._deferred(value, self._binder.aggregates, ())

    def _is_positive(self, count: Expression) -> Expression:
        return operations.compare(Function.GREATER, count, integer(0), self._sql)

    def _probe(
        self, build: Callable[[Aggregates], Expression], terms: Sequence[Expression] = (), needs_one_row: bool = False
    ) -> Expression:
        totals = Aggregates()
        return self._deferred(build(totals), totals, terms, needs_one_row)

    def _deferred(
        self, value: Expression, totals: Aggregates, more_terms: Sequence[Expression], needs_one_row: bool = False
    ) -> Expression:
        terms, aggregates = [*self._terms, *more_terms], list(totals.references)
        read = [*terms, *(each for aggregate in aggregates for each in values_of(aggregate))]
        if self._binder.numbering.deferred_in(*read):
            raise Refusal(
                self.span,
                "A subquery can hold another only in a term of its WHERE that does not read the outer query. "
                "Compute the inner one in a LOCAL VIEW.",
            )
        outer_columns = [column for each in read for column in self._outer_columns(each)]
        probe = Probe(self._rows, terms, aggregates, outer_columns, self.span, needs_one_row)
        results = [replace(result, nullable=True) for result in totals.references.values()]
        known: dict[Expression, Expression] = {}
        for aggregate, result in zip(aggregates, self._outer.defer(probe, results, self.span), strict=True):
            is_count = aggregate.function is AggregateFunction.COUNT  # A row that finds no group counts none.
            known[totals.references[aggregate]] = operations.coalesce((result, integer(0)), "") if is_count else result
        return substituted(value, known)


def _is_plain(query: exp.Expr, is_scalar: bool) -> bool:
    if type(query) is not exp.Select:
        return False
    nodes = (node for item in query.expressions for node in own_nodes(item))
    if any(
        type(node) is exp.Window or (type(node) is exp.Anonymous and node.name.lower() == "allocate") for node in nodes
    ):
        return False
    if holds_aggregate(query):
        return is_scalar and not other_parts(query, *_PLAIN)
    takes_first = is_scalar and query.args.get("order") and row_limit(query) == 1
    return not other_parts(query, *_PLAIN, *(("order", "limit") if takes_first else ()))


def _refuse_correlation(query: exp.Expr, outer: QueryBinder) -> None:
    inner = {node.alias_or_name.lower() for node in query.find_all(exp.Table, exp.Subquery)}
    names = {member.alias.lower() for member in outer.scope.members} - inner
    for column in query.find_all(exp.Column):
        if column.table.lower() in names:
            raise Refusal(
                span_of(column),
                "A subquery that reads the outer query has only SELECT, FROM and WHERE, and aggregates only where it "
                "gives one value. Move the rest to a subquery in its FROM.",
            )
