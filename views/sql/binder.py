"""Turns one of sqlglot's expression trees into a typed expression.

Binding never fails: a part with a fault is recorded and becomes FAULTY, as does whatever is computed from it.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sqlglot import exp

from postline.views.plan.expressions import Call, ColumnRef, Expression, Function, Literal
from postline.views.plan.types import BOOLEAN, TEXT, Kind
from postline.views.sql import operations
from postline.views.sql.aggregate_calls import call_aggregate, is_aggregate
from postline.views.sql.aggregates import Aggregates, has_aggregate
from postline.views.sql.catalog import Catalog
from postline.views.sql.conversions import FAULTY, NULL, is_faulty, storable
from postline.views.sql.functions import SCALARS, call_scalar, scalar_named
from postline.views.sql.limits import EXPRESSION_DEPTH_MAX
from postline.views.sql.literals import Mistyped, number
from postline.views.sql.parser import span_of, terms
from postline.views.sql.scope import Scope
from postline.views.sql.selection import Selection
from postline.views.sql.sizes import TOO_DEEP, Sizes
from postline.views.sql.source import Abandoned, Name, Refusal, Span
from postline.views.sql.syntax import SYNTAX
from postline.views.sql.unsupported import only, unsupported

_COMPARISONS = {
    exp.EQ: Function.EQUAL,
    exp.NEQ: Function.NOT_EQUAL,
    exp.LT: Function.LESS,
    exp.LTE: Function.LESS_OR_EQUAL,
    exp.GT: Function.GREATER,
    exp.GTE: Function.GREATER_OR_EQUAL,
}


class Binder:
    def __init__(self, catalog: Catalog, scope: Scope, aggregates: Aggregates) -> None:
        self.catalog = catalog
        self.scope = scope
        self.aggregates = aggregates
        self.aliases: dict[str, Expression] = {}  # Of the columns selected so far.
        self.selection = Selection()
        self.group_keys: list[Expression] | None = None  # In HAVING, where an alias hides any other column.
        self.saw_aggregate = False
        self.calls_can_be_null = False  # As in a lenient element, or in a key that a subtotal leaves out.
        self._sizes = Sizes()
        self._root: exp.Expr = exp.Null()
        self.depth = 0

    def value(self, node: exp.Expr) -> Expression:
        self._root = node
        value = self.attempt(span_of(node), storable, self._bind(node))
        self.spend(value, span_of(node))
        return value

    def condition(self, node: exp.Expr) -> Expression:
        value = self.value(node)
        return self.attempt(span_of(node), operations.condition, value)

    def without_aggregate(self, value: Expression, span: Span, place: str) -> Expression:
        if not has_aggregate(value):
            return value
        self.catalog.faults.add(span, f"An aggregate cannot be used in {place}. Use HAVING, or a second view.")
        return FAULTY

    def attempt(self, span: Span, build: Callable[..., Expression], *values: Expression) -> Expression:
        """Build on values that may have faults, and record a new fault at the span."""
        try:
            return FAULTY if is_faulty(*values) else build(*values)
        except Mistyped as error:
            self.catalog.faults.add(span, str(error))
            return FAULTY

    def mention(self, value: Expression, span: Span, spelling: str = "") -> Expression:
        """A copy of a column that can be traced to where it was written."""
        if isinstance(value, ColumnRef):
            value = replace(value)
            self.scope.numbering.mentions[id(value)] = (value, Name(spelling or str(span), span))
        return value

    def bounded(self, built: Expression, span: Span) -> Expression:
        """A value that has just been built, unless it is past the limits."""
        self._sizes.check(built, span)
        return replace(built, nullable=True) if self.calls_can_be_null and isinstance(built, Call) else built

    def spend(self, value: Expression, span: Span) -> None:
        self.catalog.spend(self._sizes.measure(value)[0], span)

    def overwrite(self, index: int, value: Expression) -> None:
        """Give a selected column, and its alias, another value."""
        self.selection.columns[index] = column = replace(self.selection.columns[index], value=value)
        if column.alias:
            self.aliases[column.alias] = value

    def _bind(self, node: exp.Expr) -> Expression:
        span = span_of(node)
        if self.depth == EXPRESSION_DEPTH_MAX:
            self.catalog.faults.add(span_of(self._root), TOO_DEEP)
            return FAULTY
        value: Expression = FAULTY
        self.depth += 1
        with self.catalog.faults.recovering():
            try:
                built = self._build(node, str(span))
            except Mistyped as error:
                raise Refusal(span, str(error)) from None
            value = self.bounded(built, span)
        self.depth -= 1
        return value

    def _bind_all(self, *nodes: exp.Expr) -> list[Expression]:
        values = list(map(self._bind, nodes))
        if is_faulty(*values):
            raise Abandoned
        for node, value in zip(nodes, values, strict=True):
            if value.type.kind is Kind.LIST:
                raise Refusal(span_of(node), "A list can only be passed on whole. To read its fields, UNNEST it.")
        return values

    def _build(self, node: exp.Expr, sql: str) -> Expression:
        kind: Any = type(node)  # The exact class, since some of sqlglot's subclasses mean other things.
        if kind in SYNTAX:
            return SYNTAX[kind](node, self._bind_all, sql)
        if kind in _COMPARISONS or kind in (exp.NullSafeEQ, exp.NullSafeNEQ):
            only(node, "this", "expression")
            left, right = self._bind_all(node.this, node.expression)
            if kind in _COMPARISONS:
                return operations.compare(_COMPARISONS[kind], left, right, sql)
            same = operations.is_not_distinct(left, right, sql)
            return same if kind is exp.NullSafeEQ else operations.inverse(same)
        if kind in (exp.And, exp.Or):
            return operations.logic(
                Function.AND if kind is exp.And else Function.OR, self._bind_all(*terms(node, kind))
            )
        if kind in (exp.Paren, exp.Not, exp.Neg):
            only(node, "this")
            [value] = self._bind_all(node.this)
            if kind is exp.Neg:
                return operations.negate(value, sql)
            return operations.inverse(value) if kind is exp.Not else value
        if kind in _BUILDERS:
            return _BUILDERS[kind](self, node, sql)
        if isinstance(node, exp.Func) and span_of(node).words[1:2] == ["("] and kind is not exp.Exists:
            scalar_named(_called(node))  # For its refusal, which knows cures.
        raise unsupported(node)

    def _literal(self, node: exp.Expr, sql: str) -> Expression:
        if isinstance(node, exp.Null):
            return NULL
        if isinstance(node, exp.Boolean):
            return Literal(bool(node.this), BOOLEAN)
        return number(node.this) if node.is_number else Literal(node.this, TEXT)

    def _column(self, node: exp.Expr, sql: str) -> Expression:
        only(node, "this", "table")
        if not isinstance(node.this, exp.Identifier):
            raise unsupported(node.this)
        span = span_of(node)
        name = Name(node.name, span.at(span.last))
        if table := node.args.get("table"):
            return self.mention(self.scope.member(Name(table.name, span.at(span.first))).resolve(name), span)
        reference = self.scope.find(name)
        is_hidden = self.group_keys is not None and reference not in self.group_keys
        if name.folded in self.aliases and (reference is None or is_hidden):
            return self.aliases[name.folded]
        if reference is None:
            raise self.scope.missing(name, list(self.aliases))
        return self.mention(reference, span)

    def _is(self, node: exp.Expr, sql: str) -> Expression:
        only(node, "this", "expression")
        if not isinstance(node.expression, exp.Null | exp.Boolean):
            raise Refusal(span_of(node), "IS takes NULL, TRUE, FALSE or DISTINCT FROM. To compare values, use =.")
        [value] = self._bind_all(node.this)
        if isinstance(node.expression, exp.Null):
            return operations.is_null(value)
        return operations.is_true(value if node.expression.this else operations.inverse(value))

    def _in(self, node: exp.Expr, sql: str) -> Expression:
        if not node.expressions and not node.args.get("query"):
            raise Refusal(span_of(node), "IN takes one or more values in parentheses.")
        only(node, "this", "expressions")
        value, *choices = self._bind_all(node.this, *node.expressions)
        tests = [operations.compare(Function.EQUAL, value, choice, sql) for choice in choices]
        return operations.logic(Function.OR, tests)

    def _between(self, node: exp.Expr, sql: str) -> Expression:
        only(node, "this", "low", "high")
        value, low, high = self._bind_all(node.this, node.args["low"], node.args["high"])
        above = operations.compare(Function.GREATER_OR_EQUAL, value, low, sql)
        return operations.logic(Function.AND, (above, operations.compare(Function.LESS_OR_EQUAL, value, high, sql)))

    def _case(self, node: exp.Expr, sql: str) -> Expression:
        only(node, "this", "ifs", "default")
        subject, default = node.this, node.args.get("default")
        parts = [part for branch in node.args["ifs"] for part in (branch.this, branch.args["true"])]
        values = self._bind_all(*parts, *filter(None, (default, subject)))
        tests, results = values[0 : len(parts) : 2], values[1 : len(parts) : 2]
        if subject:
            tests = [operations.compare(Function.EQUAL, values[-1], test, sql) for test in tests]
        return operations.case(list(zip(tests, results, strict=True)), values[len(parts)] if default else NULL, sql)

    def _function(self, node: exp.Expr, sql: str) -> Expression:
        if is_aggregate(node):
            self.saw_aggregate = True
            return self._aggregate(node, self.aggregates, sql)
        if type(node) is exp.Filter:
            self._bind_all(node.this)
            raise Refusal(span_of(node), "FILTER follows an aggregate. Elsewhere, use CASE.")
        if node.name.upper() == "LOGIC":
            from postline.views.logic.embedding import bind_logic  # Only a program that needs lark pays to load it.

            return bind_logic(node, self, self._bind_all)
        only(node, "this", "expressions")
        name = _called(node)
        if library := self.catalog.libraries.get(name.span.source.file):
            if name.text.upper() in library.functions:
                from postline.views.rules.planning import call_function

                return call_function(library, name, self._bind_all(*node.expressions), self.catalog, sql)
            if not library.is_complete and name.text.upper() not in SCALARS:
                raise Abandoned
        return call_scalar(name, node, self._bind_all, sql)

    def _aggregate(self, node: exp.Expr, aggregates: Aggregates, sql: str) -> Expression:
        group_keys, self.group_keys = self.group_keys, None
        try:
            return call_aggregate(node, aggregates, self._bind_arguments, sql)
        finally:
            self.group_keys = group_keys

    def _bind_arguments(self, *nodes: exp.Expr) -> list[Expression]:
        """Values that are computed in a step of their own, and so are no part of the expression around them."""
        values = list(map(storable, self._bind_all(*nodes)))
        for node, value in zip(nodes, values, strict=True):
            self.spend(value, span_of(node))
        return values


def _called(node: exp.Expr) -> Name:
    span = span_of(node)
    first = span.at(span.first)
    return Name(node.name if isinstance(node, exp.Anonymous) else first.text, first)


_BUILDERS: dict[type[exp.Expr], Callable[[Binder, exp.Expr, str], Expression]] = {
    **dict.fromkeys((exp.Null, exp.Boolean, exp.Literal, exp.RawString), Binder._literal),
    exp.Column: Binder._column,
    exp.Is: Binder._is,
    exp.In: Binder._in,
    exp.Between: Binder._between,
    exp.Case: Binder._case,
    exp.Anonymous: Binder._function,
    exp.Filter: Binder._function,
}
