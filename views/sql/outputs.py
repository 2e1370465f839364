"""The columns that a SELECT gives, and its WHERE, as bound."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from postline.views.plan.expressions import Expression
from postline.views.sql.aggregate_calls import is_aggregate
from postline.views.sql.binder import Binder
from postline.views.sql.conversions import is_faulty
from postline.views.sql.limits import COLUMNS_MAX
from postline.views.sql.parser import name_of, span_of, terms
from postline.views.sql.query_binder import QueryBinder
from postline.views.sql.rows import Rows, conjuncts
from postline.views.sql.selection import Selected, Shape
from postline.views.sql.source import Name, Refusal, Span
from postline.views.sql.unsupported import only


@dataclass(frozen=True)
class Output:
    """A selected column. A quotient is still a fraction here. `span` leaves the alias out."""

    name: Name
    value: Expression
    span: Span

    @property
    def spelling(self) -> str:
        """A WRITE's columns have no text of their own."""
        return self.name.text if self.span.source is not self.span.source.file else str(self.span)


@dataclass(frozen=True)
class Branch:
    """A SELECT that is flat: its outputs read the actual row."""

    span: Span
    rows: Rows
    outputs: list[Output]


def own_nodes(node: exp.Expr) -> Iterator[exp.Expr]:
    """An expression's nodes, down to its subqueries and its OVERs."""
    return node.walk(prune=lambda each: isinstance(each, exp.Query | exp.Window))


def holds_aggregate(select: exp.Expr) -> bool:
    return any(is_aggregate(node) for item in select.expressions for node in own_nodes(item))


def bind_where(select: exp.Expr, binder: QueryBinder) -> list[Expression]:
    nodes = terms(select.args["where"].this) if select.args.get("where") else ()
    conditions = [binder.of_one_row(binder.condition(node), span_of(node), "WHERE") for node in nodes]
    return [term for condition in conditions for term in conjuncts(condition)]


def bind_outputs(select: exp.Expr, binder: Binder) -> list[Output]:
    binder.saw_aggregate = False
    outputs: list[Output] = []
    selection = binder.selection
    for item in select.expressions:
        node = item.this if type(item) is exp.Alias else item
        span = span_of(node)
        if type(item) is exp.Star or (type(item) is exp.Column and type(item.this) is exp.Star):
            table = item.args.get("table")
            only(item, *(("this", "table") if table else ()))
            only(item.this if table else item)
            for text, column in binder.scope.expand(Name(table.name, span) if table else None):
                outputs.append(Output(Name(text, span), binder.mention(column, span, text), span))
                selection.columns.append(Selected(outputs[-1].value))
        else:
            selection.is_open, selection.shape = True, Shape()
            value = binder.value(node)
            selection.is_open = False
            selection.columns.append(Selected(value, item.alias.lower() if node is not item else "", selection.shape))
            outputs.append(Output(_output_name(item, value, binder), value, span))
            if type(item) is exp.Alias:
                binder.aliases[item.alias.lower()] = value
        if len(outputs) > COLUMNS_MAX:
            raise Refusal(span, f"A SELECT has at most {COLUMNS_MAX:,} columns. Split it.")
    return with_values(outputs, [column.value for column in selection.columns])


def with_values(outputs: Sequence[Output], values: Sequence[Expression]) -> list[Output]:
    return [replace(output, value=value) for output, value in zip(outputs, values, strict=False)]


def _output_name(item: exp.Expr, value: Expression, binder: Binder) -> Name:
    if type(item) is exp.Alias:
        return name_of(item.args["alias"])
    span = span_of(item)
    if type(item) is not exp.Subquery and type(column := item.unnest()) is exp.Column:
        return Name(binder.scope.spelling(column.name, column.table), span)
    if is_faulty(value):
        return Name(f"column {span.first}", span)
    return Name(item.sql("duckdb", copy=False, comments=False, normalize_functions="lower"), span)
